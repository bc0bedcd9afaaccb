//! What `prewarm` builds, where it puts it, and the audit of a cache.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::support::tree::{LOG_HEAD, log_line};
use crate::support::{Comgr, Project, Ran, elf};

const CACHE: &str = "out/gfx90a68.ukdb";

fn project() -> Option<Project> {
    Project::any().map(Project::with_tree)
}

fn key(source: &str, options: &str) -> (String, String) {
    (format!("{source}.o"), format!("{options} -mcpu=gfx90a"))
}

#[test]
fn each_language_is_built_from_a_source_tree() {
    let kernels = [
        ("fill.cl", "-DVALUE=333333"),
        ("fill.cpp", "-DVALUE=333333"),
        ("fill.s", " -Wa,-defsym,VALUE=333333"),
    ];
    for project in Project::each().map(Project::with_tree) {
        project.write(
            "a.log",
            LOG_HEAD.to_owned()
                + &kernels.map(|(source, options)| log_line(source, options)).concat(),
        );
        project.prewarm("a.log").exits(0).prints("3 compiled");
        let cache = project.cache(CACHE);
        for (source, options) in kernels {
            let object = &cache[&key(source, options)];
            assert!(elf::stores(object, 333333) && elf::kernels(object).len() == 1, "{source}");
            // XNACK is off. SRAM ECC is on, but MIOpen leaves it open for OpenCL.
            assert_eq!(object[49], if source == "fill.cl" { 0x6 } else { 0xe }, "{source}");
        }
    }
}

#[test]
fn keys_that_come_to_the_same_source_compile_once() {
    let Some(project) = Project::with(Comgr::V2_4).map(Project::with_tree) else { return };
    // The preprocessor alone does not see the macros of comgr's precompiled header.
    let hidden = "kernel void k(global int *out) {\n#ifdef FLT_MAX\n*out = VALUE;\n#endif\n}";
    project.write("tree/src/kernels/hidden.cl", hidden);
    let lines = [
        log_line("fill.cpp", "-DVALUE=111111 -DUNUSED=1"),
        log_line("fill.cpp", "-DVALUE=111111 -DUNUSED=2"),
        log_line("fill.cpp", "-DVALUE=111111 -DUNUSED=2 -ffast-math"),
        log_line("fill.cpp", "-DVALUE=222222 -DUNUSED=1"),
        log_line("hidden.cl", "-DVALUE=111111"),
        log_line("hidden.cl", "-DVALUE=222222"),
    ];
    project.write("a.log", LOG_HEAD.to_owned() + &lines.concat());
    project.prewarm("a.log").exits(0).prints("5 compiled, 1 equal to another");
    for ((_, args), object) in project.cache(CACHE) {
        assert!(elf::stores(&object, args[8..14].parse().unwrap()), "{args}");
    }
    project.prewarm("a.log").exits(0).prints("6 from the store");
}

#[test]
fn a_failure_is_recorded_and_stops_nothing() {
    let Some(project) = project() else { return };
    project.write("tree/src/kernels/crash.cpp", "#include \"crash.hpp\"\nint unrelated;");
    project.write("tree/src/kernels/crash.hpp", "#pragma clang __debug parser_crash\n");
    project.write(
        "b.log",
        [log_line("crash.cpp", ""), log_line("fill.cl", ""), log_line("absent.cl", "")].concat(),
    );
    let ran = project
        .prewarm("a.log b.log --json --memory 4G")
        .exits(3)
        .says("no value")
        .says("has no absent.cl");
    assert_eq!((ran.rows().len(), project.cache(CACHE).len()), (5, 2));
    let crash = ran.rows().into_iter().find(|row| row["outcome"] == "crash").unwrap();
    project.run(&format!("minimize {} --out small", crash["id"].as_str().unwrap())).exits(0);
    assert_eq!(project.text("small/reduced.hip"), project.text("small/original/crash.hpp"));
}

#[test]
fn a_file_that_is_open_is_updated_in_place_and_keeps_its_rows() {
    let Some(project) = project() else { return };
    project.prewarm("a.log").exits(0);
    let running = rusqlite::Connection::open(project.path(CACHE)).unwrap();
    running.execute_batch("PRAGMA journal_mode = WAL").unwrap();
    let inode = fs::metadata(project.path(CACHE)).unwrap().ino();
    project.write("b.log", log_line("fill.cl", "-DVALUE=3"));
    project.prewarm("b.log").exits(2).says("give --cus");
    project.prewarm("b.log --cus 104").exits(0).prints("holds 3 kernels");
    assert_eq!(running.query_row("SELECT count(*) FROM kern_db", [], |row| row.get(0)), Ok(3));
    assert_eq!(fs::metadata(project.path(CACHE)).unwrap().ino(), inode);
}

#[test]
fn several_runs_create_one_cache_at_once() {
    let Some(project) = project() else { return };
    for rank in 0..6 {
        let key = log_line("fill.s", &format!("-Wa,-defsym,VALUE={rank}"));
        project.write(format!("{rank}.log"), LOG_HEAD.to_owned() + &key);
    }
    for round in 0..8 {
        let run = |rank| project.run(&format!("prewarm {rank}.log --miopen tree --out {round}"));
        std::thread::scope(|scope| {
            (0..6).for_each(|rank| _ = scope.spawn(move || run(rank).exits(0)))
        });
        assert_eq!(project.cache(&format!("{round}/gfx90a68.ukdb")).len(), 6);
    }
}

#[test]
fn the_file_is_named_for_the_gpu_and_placed_for_the_release() {
    let Some(project) = project() else { return };
    project.write("tree/CMakeLists.txt", "rocm_setup_version(VERSION 3.5.0)\n");
    project.write(
        "b.log",
        "MIOpen(HIP): Info [] MIOpen version 3.5.0.1a2b\n".to_owned() + &project.text("a.log"),
    );
    project.prewarm("b.log --arch gfx90a:xnack+ --cus 110").exits(0);
    for file in ["out/3.5.0.1a2b/gfx90a_xnack6e.ukdb", "out/gfx90a_xnack6e.ukdb"] {
        assert_eq!(
            project.cache(file).values().map(|object| object[49] & 3).collect::<Vec<_>>(),
            [3, 3]
        );
    }
}

#[test]
fn a_system_cache_keeps_the_vendors_files_in_sight() {
    let Some(project) = project() else { return };
    project.write("b.log", log_line("fill.cl", "-DVALUE=3"));
    project.run("prewarm b.log --miopen tree --cus 104 --out vendor").exits(0);
    fs::rename(project.path("vendor/gfx90a68.ukdb"), project.path("vendor/gfx90a68.kdb")).unwrap();
    project.write("vendor/gfx90a68.HIP.fdb.txt", "found");
    project.write("vendor/gfx908.kdb", "for another GPU");
    for _ in 0..2 {
        let mut command =
            project.command(&["prewarm", "a.log", "--miopen", "tree", "--system", "--out", "out"]);
        Ran::of(command.env("MIOPEN_SYSTEM_DB_PATH", "vendor"))
            .exits(0)
            .prints("export MIOPEN_SYSTEM_DB_PATH=/");
    }
    assert_eq!(project.cache("out/gfx90a.kdb").len(), 3);
    assert_eq!(
        fs::metadata(project.path("out/gfx90a.kdb")).unwrap().permissions().mode() & 0o222,
        0
    );
    assert_eq!(project.text("out/gfx90a68.HIP.fdb.txt"), "found");
    assert!(project.path("out/gfx908.kdb").exists() && !project.path("out/gfx90a68.kdb").exists());
}

#[test]
fn bad_rows_are_found_and_rebuilt_or_dropped() {
    let Some(project) = project() else { return };
    project.prewarm("a.log").exits(0);
    project.run("prewarm --check out").exits(0).prints("2 kernels, 0 problems");
    let spoil = "INSERT INTO kern_db SELECT NULL, 'gone.cl.o', ' -mcpu=gfx906', kernel_blob, kernel_hash, uncompressed_size
                 FROM kern_db WHERE id = 1;
                 UPDATE kern_db SET kernel_hash = upper(kernel_hash) WHERE id = 1;
                 UPDATE kern_db SET uncompressed_size = 9 WHERE id = 2";
    rusqlite::Connection::open(project.path(CACHE)).unwrap().execute_batch(spoil).unwrap();
    let spoiled = project.read(CACHE);
    project
        .run("prewarm --check out")
        .exits(2)
        .says("its hash")
        .says("stated size")
        .says("built for gfx90a");
    project
        .run("prewarm --check --repair out --miopen tree")
        .exits(0)
        .prints("rebuilt 2 and dropped 1");
    assert_eq!(project.read(format!("{CACHE}.bak")), spoiled);
    assert_eq!(project.run(&format!("prewarm --check {CACHE} --json")).exits(0).row()["rows"], 2);
    assert!(elf::stores(&project.cache(CACHE)[&key("fill.cl", " -DVALUE=111111")], 111111));
}

#[test]
fn a_truncated_cache_is_salvaged() {
    let Some(project) = project() else { return };
    project.write(
        "b.log",
        (0..12)
            .map(|value| log_line("fill.s", &format!("-Wa,-defsym,VALUE={value}")))
            .collect::<String>(),
    );
    project.prewarm("b.log --cus 104").exits(0);
    let whole = project.read(CACHE);
    project.write(CACHE, &whole[..whole.len() - 4096]);
    project.run("prewarm --check out").exits(2).says("the file is damaged");
    project.run("prewarm --check --repair out").exits(0);
    project.run("prewarm --check out").exits(0);
    assert!((1..12).contains(&project.cache(CACHE).len()));

    project.write(CACHE, "overwritten");
    project.prewarm("a.log").exits(2).says("--check --repair");
    project.run("prewarm --check --repair a.log").refuses(2, "is not a MIOpen kernel cache");
}

#[test]
fn keys_are_no_twins_if_a_pragma_or_a_later_file_tells_them_apart() {
    let Some(project) = Project::with(Comgr::V2_4).map(Project::with_tree) else { return };
    let kernel = "extern \"C\" __global__ void k(int *out) { *out = VALUE; }\n";
    let packed = "#pragma pack(push, N)\nstruct S { char c; int i; };\n#pragma pack(pop)\n#define VALUE (111100 + sizeof(S))\n";
    let optional = format!(
        "#if N == 4\n#if __has_include(\"{}\")\n#define VALUE 222222\n#endif\n#endif\n#ifndef VALUE\n#define VALUE 111111\n#endif\n",
        project.absolute("later.h")
    );
    project.write("tree/src/kernels/packed.cpp", packed.to_owned() + kernel);
    project.write("tree/src/kernels/optional.cpp", optional + kernel);
    let keys = ["optional.cpp", "packed.cpp"]
        .map(|name| log_line(name, "-DN=1") + &log_line(name, "-DN=4"));
    project.write("b.log", LOG_HEAD.to_owned() + &keys.concat());
    project.prewarm("b.log").exits(0).prints("3 compiled, 1 equal to another");
    project.write("later.h", "");
    project.prewarm("b.log").exits(0);
    let objects = project.cache("out/gfx90a68.ukdb");
    assert!(
        objects
            .values()
            .zip([111111, 222222, 111105, 111108])
            .all(|(object, value)| elf::stores(object, value))
    );
}
