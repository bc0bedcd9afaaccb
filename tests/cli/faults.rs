//! A machine that lets us down.

use std::fs;
use std::process::Stdio;

use rustix::process::Signal;

use crate::support::processes::{children, send, spawn, wait_for};
use crate::support::{Case, Comgr, PROGRAM, Project, Ran, elf::stores};

#[test]
fn a_full_disk_loses_nothing_and_is_named() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "");
    fs::create_dir(project.path("disk")).unwrap();
    for (place, words) in [
        ("export COMGR_SANDBOX_STORE=disk/store", "5 cannot use the store"),
        ("export TMPDIR=$PWD/disk", "5 cannot use the temporary directory"),
        ("out=disk/out", "2 cannot write disk/out"),
    ] {
        let script = format!(
            "build() {{ \"$0\" build k.hip -nogpuinc --arch gfx90a -o $out -DVALUE=$1; }}
             mount -t tmpfs -o size=16m none disk; out=out; {place}
             build 111111 && cp $out before
             cat /dev/zero >disk/filler
             said=$(build 222222 2>&1); echo $? $(echo \"$said\" | grep -o 'cannot .*')
             cmp $out before && rm disk/filler && build 111111 && build 222222 && \"$0\" cache verify"
        );
        let Some(mut command) = project.mounting(&script) else { return };
        Ran::of(&mut command).exits(0).prints(words).prints("cached");
        fs::remove_dir_all(project.store()).ok();
    }
}

#[test]
fn a_read_only_store_is_refused_and_can_still_be_read() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#define VALUE 1");
    project.built("k.hip --store site", false);
    let build = |store| {
        format!(
            "mount --bind -o ro site site && exec \"$0\" build k.hip -nogpuinc --arch gfx90a {store} site"
        )
    };
    let Some((mut writing, mut reading)) =
        project.mounting(&build("--store")).zip(project.mounting(&build("--read-store")))
    else {
        return;
    };
    Ran::of(&mut writing).refuses(5, "not writable");
    Ran::of(&mut reading).exits(0).prints("cached");
}

#[test]
fn a_corrupt_store_is_set_aside_and_the_build_goes_on() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let crash = Case::named("be-asm-memory-operand").build(&project, "").id();
    project.write("k.s", ".text\n.long 111111\n.rodata\n.incbin \"noise\"\n");
    project.write("noise", &fs::read(PROGRAM).unwrap()[..600_000]);
    project.built("k.s", false);
    let root = |name| {
        project.database().query_row(
            "SELECT rootpage FROM sqlite_schema WHERE name = ?",
            [name],
            |row| row.get::<_, u32>(0),
        )
    };
    let (index, file) =
        ((root("jobs_by_key").unwrap() as usize - 1) * 4096, project.store().join("store.sqlite"));
    let good = fs::read(&file).unwrap();
    let spoiled = |at: usize| [&good[..at], &[0xff; 4096], &good[at + 4096..]].concat();
    let cases =
        [(good[..good.len() - 40_000].to_vec(), true), (spoiled(index), true), (spoiled(0), false)];
    for (number, (bytes, is_crash_readable)) in (1..).zip(cases) {
        fs::write(&file, &bytes).unwrap();
        let kept = format!("corrupt-{number}.sqlite");
        project.build("k.s").exits(0).says("the store was corrupt").says(&kept);
        assert!(stores(&project.built("k.s", true), 111111));
        assert!(
            fs::read(project.store().join(kept)).unwrap()[index..][..4096]
                == bytes[index..][..4096]
        );
        assert_eq!(
            project.run(&format!("show {crash}")).code == 0,
            is_crash_readable,
            "case {number}"
        );
    }
    fs::write(&file, spoiled(index)).unwrap();
    project.run("cache verify").exits(5);
    project.run("cache verify --repair").exits(0).says("corrupt-4.sqlite");
    fs::write(&file, spoiled(0)).unwrap();
    project.run("cache verify").exits(5).says("corrupt-5.sqlite");
}

#[test]
fn a_library_that_is_replaced_mid_run_gets_no_blame_and_no_credit() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.write("hang.hip", "#pragma clang __debug overflow_stack");
    project.kernel("k.hip", "#define VALUE 1");
    let library = fs::read(project.comgr.library()).unwrap();
    for is_in_place in [false, true] {
        project.write("libamd_comgr.so", &library);
        project.built("k.hip --comgr libamd_comgr.so --retry", false);
        let tool = spawn(&mut project.build_command(
            "hang.hip k.hip -o many/ -j1 --retry --timeout 1 --comgr libamd_comgr.so",
        ));
        wait_for("a worker", || children(*children(tool.id()).first()?).pop());
        // The time limit cannot pass before the library is replaced.
        send(tool.id(), Signal::STOP);
        if !is_in_place {
            fs::remove_file(project.path("libamd_comgr.so")).unwrap();
        }
        project.write("libamd_comgr.so", "another build");
        send(tool.id(), Signal::CONT);
        let ran = Ran::from(tool.wait_with_output().unwrap())
            .exits(5)
            .says("was replaced during this run");
        assert_eq!(ran.rows().len() + project.run("crashes --json").rows().len(), 0);
    }
}

#[test]
fn a_compiler_that_prints_without_end_is_stopped_and_its_log_capped() {
    let Some(project) = Project::any() else { return };
    let again = "#include \"k.hip\"\n".repeat(2);
    project.write(
        "k.hip",
        format!(
            "#pragma message \"{}\"\n#if __INCLUDE_LEVEL__ < 60\n{again}#endif\n",
            "x".repeat(50_000)
        ),
    );
    let ran = project.build("k.hip --timeout 2").exits(4);
    let log = project.run(&format!("show {} --log", ran.id())).prints("bytes left out").stdout;
    assert!(log.len() < 2_100_000 && ran.stderr.len() < 2_100_000);
}

#[test]
fn a_compiler_that_writes_without_end_is_stopped() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.write("k.s", ".rodata\n.byte 1\n.p2align 30\n.byte 1\n");
    project.build("k.s").refuses(4, "a file of more than 900 MiB");
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_one_is() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#define VALUE 1");
    for line in ["--help", "man", "cache stats", "build k.hip -nogpuinc --arch gfx90a -o -"] {
        let command = || project.command(&line.split(' ').collect::<Vec<_>>());
        let closed = || Stdio::from(std::io::pipe().unwrap().1);
        Ran::of(command().stdout(closed()).stderr(closed())).exits(0);
        if line != "--help" {
            Ran::of(command().stdout(fs::File::create("/dev/full").unwrap()))
                .exits(2)
                .says("No space left");
        }
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_shells_ulimit_is_named_and_is_no_crash_of_the_compilers() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("deep.hip", &format!("#define VALUE 1{}", " + out[1]".repeat(3000)));
    let doubled: String = (0..21).map(|n| format!("#define A{} A{n} A{n}\n", n + 1)).collect();
    project.write(
        "large.hip",
        format!("#define A0 1,\n{doubled}__attribute__((device)) int t[] = {{ A21 }};"),
    );
    for (file, flag, size) in [("deep.hip", "-s", 512), ("large.hip", "-v", 400_000)] {
        let script =
            format!("ulimit {flag} {size} && exec \"$0\" build {file} -nogpuinc --arch gfx90a");
        for _ in 0..2 {
            Ran::of(&mut project.launched_by(&["sh", "-c", &script]))
                .refuses(4, &format!("`ulimit {flag}`"));
        }
        project.built(file, false);
    }
    assert_eq!(project.run("crashes --json").rows().len(), 0);
}
