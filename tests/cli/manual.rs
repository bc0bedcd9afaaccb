//! What the program and the README tell users to type.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::miopen::workload;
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
        "#!/bin/sh\n[ \"$MIOPEN_USER_DB_PATH\" ] && exec {drive} <one.txt\nexec {client} 1 bad.hip --gpu-architecture=gfx90a\n"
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
