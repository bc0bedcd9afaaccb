//! What the program and the README tell users to type.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::miopen::{GFX90A, workload};
use crate::support::servers::Server;
use crate::support::{Case, Comgr, PROGRAM, Project, Ran, in_checkout, shell_blocks};

#[test]
fn every_command_has_an_example_a_manual_page_and_completions() {
    let Some(project) = Project::any() else { return };
    project.run("man --out man").exits(0);
    let completions = project.run("completions bash").exits(0).stdout;
    let (mut pending, mut seen) = (vec![String::new()], 0);
    while let Some(command) = pending.pop() {
        let help = project.run(&format!("{command} --help")).exits(0).prints("Example").stdout;
        assert!(
            !help.contains('\x1b') && completions.contains(command.rsplit(' ').next().unwrap())
        );
        assert!(
            project
                .text(&format!("man/comgr-sandbox{}.1", command.replace(' ', "-")))
                .contains("Example")
        );
        let listed = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .map_while(|line| line.split_whitespace().next());
        pending
            .extend(listed.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
        seen += 1;
    }
    assert!(seen > 15);
}

#[test]
#[ignore = "slow; CI runs it"]
fn every_command_in_the_readme_works() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    // The user's script: one that has real MIOpen compile, and one that real hiprtc dies in.
    project.write(
        "bad.hip",
        fs::read(Case::named("be-asm-memory-operand").file("kernel.hip")).unwrap(),
    );
    project.write(
        "one.txt",
        fs::read_to_string(workload("mixed.txt"))
            .unwrap()
            .lines()
            .find(|line| line.starts_with("softmax"))
            .unwrap(),
    );
    let (drive, client) = (project.drive(), project.hiprtc_client());
    let python = format!(
        "#!/bin/sh\n[ \"$COMGR_SANDBOX_CAPTURE\" ] && exec {drive} <one.txt\nexec {client} 1 bad.hip --gpu-architecture=gfx90a\n"
    );
    project.write("bin/python", python);
    fs::set_permissions(project.path("bin/python"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink(PROGRAM, project.path("bin/comgr-sandbox")).unwrap();
    symlink(in_checkout("corpus"), project.path("corpus")).unwrap();
    fs::copy(in_checkout("corpus/logs/gdb-comgr-hang.log"), project.path("crash.log")).unwrap();

    project.kernel("k.hip", "#define VALUE 1");
    project.write(
        "compile_commands.json",
        r#"[{"directory": ".", "file": "k.hip", "command": "hipcc -c k.hip"}]"#,
    );

    let (ci, mut id) = (fs::read_to_string(in_checkout(".ci/run")).unwrap(), String::new());
    for line in shell_blocks("README.md")
        .concat()
        .lines()
        .map(|line| line.split(" #").next().unwrap().trim())
    {
        if line.starts_with("scripts/") || line.starts_with("cargo ") {
            assert!(ci.lines().any(|step| step.ends_with(line)), "CI does not run `{line}`");
            continue;
        }
        let script = format!("PATH=$PWD/bin:$PATH; {}", line.replace(" ID", &format!(" {id}")));
        let ran = Ran::of(&mut project.program(&["sh", "-c", &script]));
        match ran.stderr.split_once("recorded as job ").filter(|_| line.contains(" run ")) {
            Some((_, rest)) => id = rest[..12].into(),
            None => _ = ran.exits(0),
        }
    }
    assert!(project.text("crash/report.md").contains("\"+m\""));
    assert!(!project.cache("miopen-cache/gfx90a6e.ukdb").is_empty());
}

/// Each block that has a `run` in it is for another machine.
#[test]
#[ignore = "slow; CI runs it"]
fn every_command_on_the_page_for_teams_works() {
    let page = fs::read_to_string(in_checkout("docs/teams.md")).unwrap();
    let location = page.split("```nginx").nth(1).unwrap().split("```").next().unwrap();
    let (Some(project), Some(nginx), Some(s3)) =
        (Project::with(Comgr::Rocm7_2), Server::nginx(location), Server::s3())
    else {
        return;
    };
    project.write("one.txt", "conv fp16 find 8 32 7 7 32 1 0 1 1 1\n");
    let capture = format!("[ \"$COMGR_SANDBOX_CAPTURE\" ] && exec {} <one.txt", project.drive());
    let rig = format!(
        "{} jit $(mktemp -d) {GFX90A} one.txt env MIOPEN_USER_DB_PATH=${{MIOPEN_USER_DB_PATH:-$(mktemp -d)}}",
        workload("run")
    );
    for (name, script) in [
        ("python", format!("{capture}\nexec {rig}")),
        ("srun", "SLURM_PROCID=0 exec \"$@\"".into()),
    ] {
        project.write(format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(project.path("bin").join(name), fs::Permissions::from_mode(0o755))
            .unwrap();
    }
    symlink(PROGRAM, project.path("bin/comgr-sandbox")).unwrap();
    let group = format!("-g {}", rustix::process::getgid().as_raw());
    let places = [
        ("https://cache.example.com/kernels", nginx.url()),
        ("s3://team/kernels", format!("'{}'", s3.url())),
        // The site's file is read-only here.
        ("/etc/comgr-sandbox.toml", "~/.config/comgr-sandbox/config.toml".into()),
        ("/shared", project.absolute("shared")),
        ("-g users", group),
    ];
    let run = |(number, block): (usize, String)| {
        let script = places.iter().fold(block, |script, (from, to)| script.replace(from, to));
        let mut shell = project.program(&["sh", "-ec", &format!("PATH=$PWD/bin:$PATH\n{script}")]);
        s3.serve(&mut shell).env_remove("COMGR_SANDBOX_REMOTE").env("HOME", project.path("home"));
        shell
            .env("RIG_BUILD", env!("CARGO_TARGET_TMPDIR"))
            .env("MIOPEN_DEBUG_GCN_ASM_KERNELS", "0");
        let ran =
            Ran::of(shell.env("COMGR_SANDBOX_STORE", project.path(format!("store-{number}"))))
                .exits(0);
        assert!(!ran.stderr.contains("warning: the remote"), "{}", ran.stderr);
        ran
    };
    let blocks = Vec::from_iter(shell_blocks("docs/teams.md").into_iter().enumerate().map(run));
    let [team, _, colleague, _, site] = blocks.try_into().ok().unwrap();
    team.prints("remote 0 of the hits, 0 refused as untrusted, 0 errors");
    assert!(!nginx.names().is_empty());
    colleague.says(" 0 compiled").says(" remote; ");
    site.prints("gfx90a68.HIP.fdb.txt holds 1 result");
    assert!(
        project.text("trace.json").contains("rank 0")
            && project.path("shared/kernels").read_dir().unwrap().count() > 1
    );
}
