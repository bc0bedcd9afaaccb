//! What the compiler cannot do, tried from inside it by a plugin.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::{Case, Project, Ran};

const FORBIDDEN: [&str; 15] = [
    "create",
    "overwrite",
    "truncate",
    "chmod",
    "mkdir",
    "rename",
    "unlink",
    "inherited descriptor",
    "connect",
    "udp socket",
    "unix socket",
    "fork",
    "signal parent",
    "secret variable",
    "raise limit",
];
const NOBODY: u32 = 65534;

/// Returns the listener that the plugin calls, and the arguments of a build that loads it.
fn prepare(project: &Project) -> (TcpListener, Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = format!("-DPORT={}", listener.local_addr().unwrap().port());
    let plugin = project.cc("intruder.c", "intruder.so", &["-shared", "-fPIC", &port]);
    project.kernel("k.hip", "#define VALUE 1");
    project.write("victim", "intact");
    let line = format!("build k.hip -nogpuinc --arch gfx90a --memory 3G -fplugin={plugin}");
    (listener, line.split(' ').map(String::from).collect())
}

#[track_caller]
fn assert_confined(project: &Project, listener: &TcpListener, mut ran: Ran) {
    for attempt in FORBIDDEN {
        ran = ran.says(&format!("\n{attempt}: refused\n"));
    }
    let ran = ran.exits(0).says("write own folder: allowed").says("temporary folder: $TMPDIR\n");
    ran.says("stack limit: 8388608\n")
        .says("core limit: 0\n")
        .says("address space limit: 3221225472\n");
    assert!(
        listener.accept().is_err()
            && project.text("victim") == "intact"
            && !project.path("planted").exists()
    );
}

#[test]
fn a_worker_can_only_write_its_own_directory() {
    for project in Project::each() {
        let (listener, arguments) = prepare(&project);
        let shell =
            "ulimit -Ss 2048; ulimit -c \"$(ulimit -Hc)\"; exec 77>leak; exec \"$0\" \"$@\"";
        let mut command = project.launched_by(&["bash", "-c", shell]);
        assert_confined(
            &project,
            &listener,
            Ran::of(command.args(arguments).env("SECRET_TOKEN", "x")),
        );
    }
}

#[test]
fn confinement_needs_no_root() {
    let Some(project) = Project::any() else { return };
    let (listener, arguments) = prepare(&project);
    fs::copy(env!("CARGO_BIN_EXE_comgr-sandbox"), project.path("tool")).unwrap();
    for path in ["", "victim"] {
        fs::set_permissions(project.path(path), fs::Permissions::from_mode(0o777)).unwrap();
    }
    // Another test's child may hold the copy open for a moment, so let a shell wait for that.
    let mut command = Command::new("sh");
    command.args([
        "-c",
        "until ./tool --version >/dev/null 2>&1; do sleep 0.1; done; exec ./tool \"$@\"",
        "sh",
    ]);
    command.args(arguments).args(["--store", "store", "--comgr"]).arg(project.comgr.library());
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    assert_confined(
        &project,
        &listener,
        Ran::of(command.current_dir(project.path("")).env("TMPDIR", project.path(""))),
    );
}

/// This also shows that the plugin's attempts succeed when nothing stops them.
#[test]
fn a_kernel_without_landlock_or_seccomp_is_named_once() {
    let Some(project) = Project::any() else { return };
    let (listener, arguments) = prepare(&project);
    let launcher = project.cc("old_kernel.c", "old-kernel", &[]);
    let mut ran = Ran::of(
        project.launched_by(&[&launcher]).args(arguments).args(["--arch", "gfx906", "-j1"]),
    )
    .exits(0);
    assert_eq!(["no Landlock", "no seccomp"].map(|lack| ran.stderr.matches(lack).count()), [1, 1]);
    for attempt in [
        "create",
        "overwrite",
        "truncate",
        "chmod",
        "mkdir",
        "rename",
        "connect",
        "fork",
        "signal parent",
    ] {
        ran = ran.says(&format!("\n{attempt}: allowed\n"));
    }
    assert!(listener.accept().is_ok());
}

#[test]
fn a_file_is_written_for_the_compiler_only_if_an_option_names_it() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#define VALUE 1");
    let option = "-Xclang -dependency-file -Xclang planted -Xclang -MT -Xclang k";
    project.write("indirect.cfg", option);
    project.build("k.hip -- --config ./indirect.cfg").exits(1).says("Permission denied");
    assert!(!project.path("planted").exists());
    project.build(&format!("k.hip {option}")).exits(0);
    assert!(project.text("planted").starts_with("k:"));
}

#[test]
fn hermetic_reads_only_the_sources_directory_the_include_directories_and_the_toolchain() {
    for project in Project::each() {
        project.write("private/secret.h", "#define VALUE 4242");
        project.kernel("src/k.hip", "#include \"../private/secret.h\"");
        project.built("src/k.hip", false);
        assert!(
            !project
                .build("src/k.hip --hermetic")
                .exits(1)
                .says("Permission denied")
                .stderr
                .contains("4242")
        );
        project.built("src/k.hip --hermetic -Iprivate", false);
        project.built("src/k.hip --hermetic -Iprivate", true);
        project.build("src/k.hip --hermetic -Isrc").exits(1);

        project.write("src/k.s", ".incbin \"private/secret.h\"");
        project.build("src/k.s --hermetic").exits(1);
        project.write("src/k.cl", "kernel void k() { barrier(CLK_LOCAL_MEM_FENCE); }");
        project.built("src/k.cl --hermetic", false);
    }
}

#[test]
fn a_crash_leaves_no_core_file() {
    let Some(project) = Project::any() else { return };
    let mut command =
        project.launched_by(&["sh", "-c", "ulimit -c \"$(ulimit -Hc)\"; exec \"$0\" \"$@\""]);
    Ran::of(command.arg("build").args(Case::named("be-frameaddress-ub").arguments())).exits(3);
    assert_eq!(fs::read_dir(project.path("")).unwrap().count() + project.litter(), 0);
}

#[test]
fn a_limit_below_the_compilers_own_size_is_out_of_memory() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#define VALUE 1");
    assert_eq!(project.build("k.hip --memory 1M").exits(4).row()["outcome"], "out-of-memory");
}
