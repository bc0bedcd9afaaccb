//! `env`'s variables reach every program and every user. Those that do not compile notice nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::comgr::{old_glibc, skip};
use crate::support::session::fork_servers;
use crate::support::{Comgr, PROGRAM, Project, Ran, Session, elf, installed_program};

const HELLO: &str = "#include <stdio.h>\nint main(void) { puts(\"hello\"); return 7; }";
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

#[track_caller]
fn assert_unchanged(project: &Project, line: &str) {
    let alone = Ran::of(&mut project.plain(line)).exits(7);
    let ours = Ran::of(project.shell_with_env("").args(line.split(' '))).exits(7);
    assert_eq!((ours.stdout, ours.stderr), (alone.stdout, alone.stderr), "{line}");
}

#[test]
fn a_musl_program_starts() {
    let Some((project, _)) = Project::any().zip(installed_program("musl-gcc")) else { return };
    project.write("hello.c", HELLO);
    Ran::of(&mut project.plain("musl-gcc hello.c -o hello")).exits(0);
    assert_unchanged(&project, "./hello");
}

#[test]
fn a_program_of_an_old_glibc_starts_and_is_protected() {
    let Some((project, root)) = Project::with(Comgr::V2_8).zip(old_glibc()) else { return };
    let options = format!(
        "--sysroot={root} -B{root}/usr/lib64 -L{root}/usr/lib64 -L{root}/lib64 -Wl,-rpath,{root}/lib64 \
         -Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2 -Wl,--disable-new-dtags"
    );
    project.write("hello.c", HELLO);
    Ran::of(&mut project.plain(&format!("cc hello.c -o hello {options}"))).exits(0);
    assert_unchanged(&project, "./hello");

    project.write("bad.hip", "#pragma clang __debug parser_crash");
    project.kernel("good.hip", "#define VALUE 111111");
    let client = project.comgr_client(&Vec::from_iter(
        options.split_whitespace().chain(["-ldl", "-Wl,--allow-shlib-undefined"]),
    ));
    let ran = |source| Ran::of(project.shell_with_env("").args([&*client, source, "-nogpuinc"]));
    ran("bad.hip").exits(1).says("minimize");
    ran("good.hip").exits(0);
    assert!(elf::stores(&project.read("out"), 111111));
    project.run("server stop").exits(0);
}

#[test]
fn valgrind_runs_programs_that_need_static_tls() {
    let Some((project, _)) = Project::any().zip(installed_program("valgrind")) else { return };
    project.write("hello.c", HELLO);
    for library in ["c", "gomp", ":libjemalloc.so.2"] {
        let line = format!("cc hello.c -o hello -Wl,--no-as-needed -l{library}");
        Ran::of(&mut project.plain(&line)).exits(0);
        assert_unchanged(&project, "valgrind -q ./hello");
    }
    // The program has not left valgrind.
    Ran::of(project.shell_with_env("").args(["valgrind", "./hello"])).exits(7).says("HEAP SUMMARY");
}

#[test]
fn a_disabled_program_compiles_by_itself() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    for (value, is_served) in [("1", false), ("0", true)] {
        let mut shell = project.shell_with_env("--strict");
        shell.env("COMGR_SANDBOX_DISABLE", value);
        Session::start(&mut shell, &project.comgr.library()).expect("asm(111111)", "ok");
        assert_eq!(project.server_status()["running"], is_served);
    }
    project.run("server stop").exits(0);
    let disabled = |line: &[&str]| Ran::of(project.command(line).env("COMGR_SANDBOX_DISABLE", "1"));
    disabled(&["run", "--", "true"]).exits(0).says("COMGR_SANDBOX_DISABLE is set");
    disabled(&["run", "--strict", "--", "true"]).refuses(2, "COMGR_SANDBOX_DISABLE is set");
}

#[test]
fn another_user_is_protected_by_roots_variables() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    if !rustix::process::geteuid().is_root() {
        return skip("root");
    }
    Ran::of(&mut project.plain(&format!("install {PROGRAM} comgr-sandbox"))).exits(0);
    project.write("bad.hip", "#pragma clang __debug parser_crash");
    let client = project.comgr_client(&[]);
    Ran::of(&mut project.plain("install -d -o 65534 nobody")).exits(0);
    Ran::of(&mut project.plain("install -d -m 700 closed old old/comgr-sandbox")).exits(0);
    fs::set_permissions(project.path("old"), fs::Permissions::from_mode(0o755)).unwrap();
    for setting in ["XDG_DATA_HOME=$PWD/new/share", "XDG_DATA_HOME=$PWD/old", "HOME=$PWD/closed"] {
        let script = format!(
            "mount -t tmpfs none /usr/local/lib; unset COMGR_SANDBOX_STORE TMPDIR
            eval \"$(umask 077; {setting} ./comgr-sandbox env)\"; export HOME=$PWD/nobody
            {AS_NOBODY} sh -c '{client} bad.hip -nogpuinc; echo exit $?; ./comgr-sandbox server stop'"
        );
        let ran = Ran::of(&mut project.program(&["unshare", "--mount", "sh", "-c", &script]));
        let ran = ran.exits(0).prints("exit 1\n").says("minimize");
        assert!(!ran.stderr.contains("ld.so"), "{setting}: {}", ran.stderr);
    }
}

#[test]
fn a_module_serves_everyone_and_unloads() {
    let Some((project, _)) = Project::any().zip(installed_program("lua")) else { return };
    let mut command = project.command(&["env", "--shell", "lmod", "--interposer-dir", "site"]);
    let odd = project.absolute("a \"b\" \\ $(c) ]] é");
    command.args(["--strict", "--read-store", &odd]).env("LD_AUDIT", "");
    project.write("modules/comgr-sandbox.lua", Ran::of(&mut command).exits(0).stdout);
    let script = "unset COMGR_SANDBOX_STORE; . /usr/share/lmod/lmod/init/bash; module use modules
        show() { env | grep -E '^(LD_|COMGR_SANDBOX_)' | grep -v _COMGR= | sort; echo =====; }
        module load comgr-sandbox; show; module unload comgr-sandbox; show";
    let ran = Ran::of(project.program(&["bash", "-c", script]).env("HOME", project.path("")));
    let (loaded, unloaded) = ran.stdout.split_once("=====\n").unwrap();
    let [program, store, strict, audit] = loaded.lines().collect::<Vec<_>>()[..] else {
        panic!("{loaded}{}", ran.stderr)
    };
    assert_eq!(program, format!("COMGR_SANDBOX_PROGRAM={PROGRAM}"));
    assert_eq!(store, format!("COMGR_SANDBOX_READ_STORE={odd}"));
    assert!(audit.starts_with(&format!("LD_AUDIT={}/", project.absolute("site"))), "{audit}");
    assert_eq!((strict, unloaded), ("COMGR_SANDBOX_STRICT=1", "=====\n"));

    Ran::of(&mut project.plain("install -d -m 700 closed")).exits(0);
    project.run("env --shell lmod --interposer-dir closed/lib").exits(0).says("cannot enter");
    project.run("env --shell lmod --unset").refuses(2, "module unload");
}

#[test]
fn a_compile_takes_nothing_from_the_servers_first_caller() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let session = |launcher: &[&str]| {
        Session::start(project.shell_with_env("").args(launcher), &project.comgr.library())
    };
    let hour = "__import__('re').search(rb'AT (\\d\\d)', act(CODEGEN, BITCODE, b'k.bc', \
        front_end('__attribute__((device, used)) char t[] = \"AT \" __TIME__;'), RELOCATABLE))[1]";
    let is_now = format!(
        "(now := lambda: __import__('time').strftime('%H').encode()) and now() == {hour} or now() == {hour}"
    );
    let mut nice = session(&["nice", "-n", "19"]);
    nice.expect("asm(111111)", "ok");
    for zone in ["TZ=UTC0", "TZ=JST-9", "TZ="] {
        session(&["env", zone]).expect(&is_now, "True");
    }
    let niceness = |pid| rustix::process::getpriority_process(rustix::process::Pid::from_raw(pid));
    assert_eq!(niceness(project.server_pid() as i32), niceness(0));
    Ran::of(project.launched_by(&["nice", "-n", "19"]).args(["server", "stop"])).prints("stopped");
    project.run("server stop").exits(0);
}

#[test]
fn loader_paths_do_not_make_the_server_grow() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let compile = |dir: &str, value: u32| {
        let mut shell = project.shell_with_env("");
        shell.env("LD_LIBRARY_PATH", project.path(dir));
        Session::start(&mut shell, &project.comgr.library()).expect(&format!("asm({value})"), "ok");
        fork_servers(project.server_pid()).len()
    };
    assert!((0..3).all(|run| compile(&format!("empty{run}"), 111111 + run) == 1));
    // As PyInstaller does, each run brings its own copy of a library that comgr needs.
    for run in 0..10 {
        let library = fs::read("/usr/lib/x86_64-linux-gnu/libtinfo.so.6").unwrap();
        project.write(format!("unpacked{run}/libtinfo.so.6"), library);
        let count = compile(&format!("unpacked{run}"), 222222 + run);
        assert!((2..=8).contains(&count), "{count}");
    }
    project.run("server stop").exits(0);
}
