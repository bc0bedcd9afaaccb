//! Under `run` a program gets what it gets alone, and the store learns nothing else about it.

use std::fs;

use bstr::ByteSlice;

use crate::support::{Comgr, PROGRAM, Project, Ran, elf, in_checkout};

const RUN: &str = "run --json --strict --";

/// Everything in the store, with its blobs unpacked.
fn stored(project: &Project) -> Vec<u8> {
    let files = fs::read_dir(project.store()).unwrap().map(|entry| fs::read(entry.unwrap().path()));
    let mut all = Vec::from_iter(files.flatten().flatten());
    let database = project.database();
    let mut blobs = database.prepare("SELECT data FROM blobs").unwrap();
    for frame in blobs.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap() {
        all.extend(zstd::decode_all(&frame.unwrap()[..]).unwrap());
    }
    all
}

#[test]
fn a_variable_counts_if_the_compiler_reads_it_and_is_not_stored_otherwise() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.kernel("k.hip", "#include <value.h>");
    let line = format!(
        "{PROGRAM} run --json --record calls -- {} 1 k.hip --offload-arch=gfx90a",
        project.hiprtc_client()
    );
    for (root, value, token, hits) in
        [("a", 111111, "SECRET1", 0), ("b", 222222, "SECRET1", 0), ("a", 111111, "SECRET2", 2)]
    {
        project.write(format!("{root}/usr/include/value.h"), format!("#define VALUE {value}"));
        let variables = [("CONDA_BUILD_SYSROOT", root), ("HF_TOKEN", token), ("HOME", token)];
        Ran::of(project.plain(&line).envs(variables)).exits(0).counts(2 - hits, hits);
        assert!(elf::stores(&project.read("k.hip.co"), value));
    }
    for kept in [stored(&project), project.read("calls")] {
        assert!(kept.contains_str("CONDA_BUILD_SYSROOT") && !kept.contains_str("SECRET"));
    }
}

#[test]
fn a_variable_that_only_some_compiles_read_is_passed_too() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let client = project.ctypes_client(project.wrapped_comgr(&["-DREADS_RARELY"]).as_ref());
    project.write("k.s", "s_endpgm\n");
    let line = format!("{PROGRAM} {RUN} {client} 10 1 7 k.s -w");
    for (value, hits) in [(None, 0), (Some("SECRET1"), 0), (Some("SECRET2"), 0), (None, 1)] {
        let ran = Ran::of(project.plain(&line).envs(value.map(|it| ("RARELY_READ", it))));
        let length = value.map_or(0, str::len);
        ran.exits(0).counts(1 - hits, hits).says(&format!("RARELY_READ has {length} bytes"));
    }
    assert!(!stored(&project).contains_str("SECRET"));
}

#[test]
fn ir_dumps_are_written_where_the_option_says() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.kernel("k.hip", "#define VALUE 111111");
    let options = "-mllvm -print-after=constmerge -mllvm -ir-dump-directory=dump";
    let client = project.hiprtc_client();
    project.run(&format!("{RUN} {client} 1 k.hip --offload-arch=gfx90a {options}")).exits(0);
    assert!(fs::read_dir(project.path("dump")).unwrap().count() > 0);
    project.build(&format!("k.hip {options}")).refuses(2, "-ir-dump-directory=dump");
}

#[test]
fn what_the_compiler_prints_reaches_the_programs_own_streams() {
    for project in Project::among([Comgr::V2_4, Comgr::V2_8, Comgr::Rocm7_2]) {
        project.kernel("k.hip", "struct Laid { int out; };\n#define VALUE sizeof(Laid)");
        let options =
            "--offload-arch=gfx90a -mllvm -print-after=constmerge -Xclang -fdump-record-layouts";
        let line = format!("{} 1 k.hip {options}", project.hiprtc_client());
        for is_warm in [false, true] {
            let ran =
                project.under_run("--strict", &line).exits(0).says("IR Dump").prints("struct Laid");
            assert_eq!(ran.summary()["compiled"] == 0, is_warm);
            assert!(!ran.stdout.contains("IR Dump") && !ran.stderr.contains("Record Layout"));
        }
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_reproducible_object_is_the_same_with_every_shortcut() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    let files = ["a.hip", "b.hip", "c.hip"];
    for (file, value) in files.iter().zip(111111..) {
        project.kernel(
            file,
            &format!("#if __has_include(\"hiprtc_runtime.h\")\n#define VALUE {value}\n#endif"),
        );
    }
    let line = format!("{} 1 {} --offload-arch=gfx90a", project.hiprtc_client(), files.join(" "));
    let objects = || files.map(|file| project.read(format!("{file}.co")));
    Ran::of(&mut project.plain(&line)).exits(0);
    let alone = objects();
    for options in ["", "--no-shortcuts"] {
        project.under_run(options, &line).exits(0);
        assert!(objects() == alone, "{options}");
    }
    assert!(stored(&project).contains_str("\"precompiled-header\""));
}

#[test]
fn a_file_that_an_option_names_is_written() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.kernel("k.hip", "#define VALUE 1");
    let line = format!(
        "{} 1 k.hip --offload-arch=gfx90a -foptimization-record-file=r.yaml",
        project.hiprtc_client()
    );
    for _ in 0..2 {
        project.under_run("--strict", &line).exits(0);
        assert!(project.text("r.yaml").contains("--- !Analysis"));
        fs::remove_file(project.path("r.yaml")).unwrap();
    }
}

#[test]
fn debug_information_has_the_working_directory_as_the_shell_spells_it() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.kernel("k.hip", "#define VALUE 1");
    std::os::unix::fs::symlink(".", project.path("link")).unwrap();
    let line =
        format!("{PROGRAM} {RUN} {} 1 k.hip --offload-arch=gfx90a -g", project.hiprtc_client());
    Ran::of(project.plain(&line).env("PWD", project.path("link"))).exits(0);
    assert!(project.read("k.hip.co").contains_str(project.absolute("link")));
}

#[test]
fn an_unknown_version_or_action_is_sandboxed_and_not_cached() {
    for (novelty, action) in [("-DMAJOR=4", 10), ("-DNEW_ACTION=77", 77)] {
        let Some(project) = Project::with(Comgr::V2_4) else { return };
        let library = project.wrapped_comgr(&[novelty]);
        let line = format!("{} {action} 1 7 k.s -w", project.ctypes_client(library.as_ref()));
        project.write("k.s", "v_mov_b32 v0, 111111\n");
        for _ in 0..2 {
            project.under_run("--strict", &line).exits(0).counts(1, 0);
            assert!(elf::stores(&project.read("out"), 111111));
        }
        project.write("k.s", "nonsense\n");
        project.under_run("--strict", &line).exits(1).prints("invalid instruction");
        project.write("k.s", ".rept 2000000000\n.rept 2000000000\n.endr\n.endr\n");
        let ran = project.under_run("--strict --timeout 1 --memory 2G", &line).exits(1);
        assert_eq!(ran.summary()["crashes"], 1);
        let id = project.run("crashes --json").id();
        project.run(&format!("minimize {id} --out crash")).refuses(2, "does not know");
        project.run(&format!("show {id} --temps temps")).exits(0);
        assert_eq!(project.read("temps/k.source.s"), project.read("k.s"));
    }
}

#[test]
fn an_isa_name_is_passed_on_as_the_program_spelled_it() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let client = project.ctypes_client(project.wrapped_comgr(&["-DNEW_TRIPLES"]).as_ref());
    project.write("k.s", "v_mov_b32 v0, 111111\n");
    let mut command = project.plain(&format!("{PROGRAM} {RUN} {client} 10 1 7 k.s -w"));
    command.env("ISA_NAME", "amdgpu9.0a-amd-amdhsa--gfx90a");
    for hits in [0, 1] {
        Ran::of(&mut command).exits(0).counts(1 - hits, hits);
        assert!(elf::stores(&project.read("out"), 111111));
    }
    assert_eq!(project.run("jobs --json").row()["arch"], "gfx90a");
    assert!(stored(&project).contains_str("amdgpu9.0a-amd"));
}

#[test]
fn the_store_has_a_programs_name_and_none_of_its_arguments() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project
        .write("train.py", fs::read(in_checkout("tests/cli/fixtures/ctypes_client.py")).unwrap());
    project.write("k.s", "s_endpgm\n");
    let library = project.comgr.library();
    for _ in 0..2 {
        let line =
            format!("python3 -u train.py {} 10 1 7 k.s -w --token=SECRET", library.display());
        project.under_run("", &line).exits(0);
        assert!(!stored(&project).contains_str("SECRET"));
    }
    assert_eq!(project.run("jobs --json").row()["program"], "python3 train.py");
}

#[test]
fn a_program_that_dies_of_a_failed_compile_does_not_clear_the_compiler() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.write("k.hip", "#pragma clang __debug crash\n");
    let script = format!(
        "ulimit -c 0; {} 1 k.hip --offload-arch=gfx90a || kill -ABRT $$",
        project.hiprtc_client()
    );
    let ran = Ran::of(&mut project.command(&["run", "--", "sh", "-c", &script]));
    let ran = ran.says("died of SIGABRT after the compiler had crashed");
    assert!(!ran.stderr.contains("not the cause"));
}
