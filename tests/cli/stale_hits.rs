//! Whatever changes the result makes a miss, and nothing else does.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use crate::support::processes::{children, spawn, wait_for};
use crate::support::{Comgr, Project, Ran, corpus, elf::stores, installed_program};

/// Builds twice and expects `before`; then, after `change`, twice more and expects `after`.
#[track_caller]
fn noticed(project: &Project, line: &str, [before, after]: [u32; 2], change: impl FnOnce()) {
    for cached in [false, true] {
        assert!(stores(&project.built(line, cached), before));
    }
    change();
    for cached in [false, true] {
        assert!(stores(&project.built(line, cached), after));
    }
}

#[test]
fn an_edited_header() {
    for project in Project::each() {
        project.kernel("k.hip", "#include \"a.h\"");
        project.write("a.h", "#include \"deep/b.h\"");
        project.write("deep/b.h", "#define VALUE 1000");
        noticed(&project, "k.hip", [1000, 2000], || {
            project.write("deep/b.h", "#define VALUE 2000")
        });
        project.write("deep/b.h", "#define VALUE 1000");
        assert!(stores(&project.built("k.hip", true), 1000));
    }
}

#[test]
fn an_edit_that_keeps_the_size_and_the_time() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#include \"a.h\"");
    project.write("a.h", "#define VALUE 1000");
    noticed(&project, "k.hip", [1000, 2000], || {
        let mut header = File::options().write(true).open(project.path("a.h")).unwrap();
        let modified = header.metadata().unwrap().modified().unwrap();
        header.write_all(b"#define VALUE 2000").unwrap();
        header.set_modified(modified).unwrap();
    });
}

#[test]
fn a_deleted_header() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#include \"a.h\"");
    project.write("a.h", "#define VALUE 1000");
    project.write("inc/a.h", "#define VALUE 2000");
    noticed(&project, "k.hip -Iinc", [1000, 2000], || {
        fs::remove_file(project.path("a.h")).unwrap()
    });
    fs::remove_file(project.path("inc/a.h")).unwrap();
    project.build("k.hip -Iinc").exits(1).says("'a.h' file not found");
}

#[test]
fn a_newly_shadowing_header() {
    for project in Project::each() {
        project.kernel("src/k.hip", "#include \"sub/a.h\"");
        project.write("last/sub/a.h", "#define VALUE 1000");
        // In a directory that did not exist, and then beside the source.
        noticed(&project, "src/k.hip -Ifirst -Ilast", [1000, 2000], || {
            project.write("first/sub/a.h", "#define VALUE 2000")
        });
        project.write("src/sub/a.h", "#define VALUE 3000");
        assert!(stores(&project.built("src/k.hip -Ifirst -Ilast", false), 3000));
    }
}

#[test]
fn a_header_that_has_include_looked_for() {
    for project in Project::each() {
        project.kernel(
            "k.hip",
            "#if __has_include(\"a.h\")\n#define VALUE 2000\n#else\n#define VALUE 1000\n#endif",
        );
        noticed(&project, "k.hip", [1000, 2000], || project.write("a.h", "never included"));
    }
}

#[test]
fn a_link_that_becomes_a_copy() {
    let Some(project) = Project::any() else { return };
    project.write("a.h", "#pragma once\n#ifdef VALUE\n#undef VALUE\n#define VALUE 2000\n#else\n#define VALUE 1000\n#endif");
    symlink("a.h", project.path("b.h")).unwrap();
    project.kernel("k.hip", "#include \"a.h\"\n#include \"b.h\"");
    noticed(&project, "k.hip", [1000, 2000], || {
        fs::remove_file(project.path("b.h")).unwrap();
        project.write("b.h", project.read("a.h"));
    });
}

#[test]
fn a_file_that_the_assembler_includes() {
    for project in Project::each() {
        project.write("k.s", ".text\n.incbin \"data.bin\"\n");
        project.write(
            "inline.hip",
            "extern \"C\" __attribute__((global)) void k() { asm(\".incbin \\\"data.bin\\\"\"); }",
        );
        for source in ["k.s", "inline.hip"] {
            project.write("data.bin", 1000_u32.to_le_bytes());
            noticed(&project, source, [1000, 2000], || {
                project.write("data.bin", 2000_u32.to_le_bytes())
            });
        }
    }
}

#[test]
fn the_clock_and_devices_are_never_a_hit() {
    for project in Project::each() {
        for preamble in [
            "#define VALUE __TIME__[7]",
            "#define VALUE __TIMESTAMP__[18]",
            "#define PASTE(a, b) a##b\n#define VALUE PASTE(__DA, TE__)[5]",
            "#include \"/dev/null\"\n#define VALUE 1",
        ] {
            project.kernel("k.hip", preamble);
            project.built("k.hip -w", false);
            project.built("k.hip -w", false);
        }
        project.kernel("k.hip", "#define UNUSED __TIME__\n#define VALUE 1");
        project.built("k.hip", false);
        project.built("k.hip", true);
    }
}

#[test]
fn a_variable_that_matters_and_one_that_does_not() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#include <a.h>");
    project.write("one/a.h", "#define VALUE 1000");
    project.write("two/a.h", "#define VALUE 2000");
    for (dir, noise, cached, value) in
        [("one", "a", false, 1000), ("one", "b", true, 1000), ("two", "b", false, 2000)]
    {
        let ran = Ran::of(project.build_command("k.hip").env("CPATH", dir).env("NOISE", noise));
        assert_eq!(ran.row()["cached"], cached);
        assert!(stores(&project.read("out"), value));
    }
}

#[test]
fn a_replaced_library() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("k.hip", "#define VALUE 1");
    let original = fs::read(project.comgr.library()).unwrap();
    let cached = || {
        let mut command = project.build_command("k.hip --comgr rocm/lib/libamd_comgr.so");
        Ran::of(command.env("LD_LIBRARY_PATH", project.path("rocm/lib"))).exits(0).row()["cached"]
            .clone()
    };
    let install = |last_byte: u8| {
        project.write("rocm/lib/libamd_comgr.so", [&original[..], &[last_byte]].concat());
        let library =
            File::options().write(true).open(project.path("rocm/lib/libamd_comgr.so")).unwrap();
        library.set_modified(std::time::UNIX_EPOCH).unwrap();
    };
    install(1);
    assert_eq!([cached(), cached(), cached()], [false, true, true]);
    install(2);
    assert_eq!([cached(), cached()], [false, true]);
    install(1);
    assert_eq!(cached(), true, "a reinstall of the same bytes");

    // A library that comgr loads, newly found ahead of the system's.
    let zlib = fs::read("/usr/lib/x86_64-linux-gnu/libz.so.1").unwrap();
    project.write("rocm/lib/libz.so.1", [&zlib[..], b"patched"].concat());
    assert_eq!([cached(), cached()], [false, true]);
}

#[test]
fn a_header_edited_during_the_compile() {
    let Some(project) = Project::any() else { return };
    // The compiler reads a.h, and then waits at the pipe for as long as we like.
    project.kernel("k.hip", "#include \"a.h\"\n#include \"pipe.h\"");
    project.write("a.h", "#define VALUE 1000");
    rustix::fs::mknodat(
        rustix::fs::CWD,
        project.path("pipe.h"),
        rustix::fs::FileType::Fifo,
        0o600.into(),
        0,
    )
    .unwrap();
    let build = spawn(&mut project.build_command("k.hip --timeout 60"));
    wait_for("a server", || children(build.id()).pop());
    let pipe = File::options().write(true).open(project.path("pipe.h")).unwrap();
    project.write("a.h", "#define VALUE 2000");
    drop(pipe);
    let row: serde_json::Value =
        serde_json::from_slice(&build.wait_with_output().unwrap().stdout).unwrap();
    assert!(stores(&project.read("out"), 1000));
    project
        .run(&format!("show {}", row["id"].as_str().unwrap()))
        .prints("a.h changed during the compile");
}

#[test]
fn a_hit_starts_no_process_and_loads_no_comgr() {
    let (Some(_), Some(project)) = (installed_program("strace"), Project::any()) else { return };
    let traced = || {
        let mut command =
            project.launched_by(&["strace", "-f", "-o", "trace", "-e", "trace=process,openat"]);
        Ran::of(command.args([
            "build",
            &corpus("hip/softmax.hip"),
            &corpus("opencl/transpose.cl"),
            "-j1",
        ]))
        .exits(0);
        let trace = project.text("trace");
        (trace.matches("execve(").count(), trace.contains("clone"), trace.contains("libamd_comgr"))
    };
    assert_eq!([traced(), traced()], [(2, true, true), (1, false, false)]);
}

/// The kernel's own account of a worker is the judge of its manifest.
#[test]
fn the_manifest_has_every_path_that_the_worker_asked_for() {
    let Some(_) = installed_program("strace") else { return };
    for project in Project::each() {
        let source = corpus("hip/histogram.cu");
        let inner = project.command(&["build", &source, "--json"]);
        let mut command = std::process::Command::new("strace");
        command
            .args(["-ff", "-s", "4096", "-o", "trace", "-e", "trace=%file,seccomp"])
            .current_dir(project.path(""));
        command.env_clear().envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Ran::of(command.arg(inner.get_program()).args(inner.get_args())).exits(0);

        let record: Vec<u8> = (project.database())
            .query_row("SELECT data FROM jobs JOIN blobs ON digest = record", [], |row| row.get(0))
            .unwrap();
        let record: serde_json::Value =
            serde_json::from_slice(&zstd::decode_all(&*record).unwrap()).unwrap();
        let observations = record["manifest"]["observations"].as_array().unwrap();
        let recorded: BTreeSet<&str> =
            observations.iter().map(|it| it["path"].as_str().unwrap()).collect();

        let traces = fs::read_dir(project.path(""))
            .unwrap()
            .map(|entry| project.text(entry.unwrap().file_name().to_str().unwrap()));
        let worker = traces
            .filter_map(|trace| Some(trace.split_once("\nseccomp(")?.1.to_owned()))
            .max_by_key(String::len)
            .unwrap();
        // `realpath` reads each link on its way, and is recorded as one question.
        let calls = worker
            .lines()
            .filter(|line| !line.starts_with("readlink(") && !line.starts_with("getcwd("));
        let asked: BTreeSet<&str> = calls.filter_map(|line| line.split('"').nth(1)).collect();
        let own =
            [project.temporary_dir().to_str().unwrap(), "/proc/self/", "/dev/urandom", "/dev/null"]
                .map(String::from);
        let missed = |path: &&&str| {
            !path.is_empty()
                && !recorded.contains(**path)
                && !own.iter().any(|it| path.starts_with(it))
        };
        assert!(asked.len() > 100);
        assert_eq!(asked.iter().filter(missed).collect::<Vec<_>>(), [&""; 0]);
    }
}

#[test]
fn a_large_header_that_is_edited_in_place_with_its_time_restored() {
    let Some(project) = Project::any() else { return };
    let header = |value| format!("#define VALUE {value}\n{}", "// padding\n".repeat(10_000));
    project.write("large.h", header(111111));
    project.kernel("k.hip", "#include \"large.h\"");
    project.built("k.hip", false);
    project.built("k.hip", true);
    let modified = std::fs::metadata(project.path("large.h")).unwrap().modified().unwrap();
    project.write("large.h", header(222222));
    std::fs::File::open(project.path("large.h")).unwrap().set_modified(modified).unwrap();
    assert!(crate::support::elf::stores(&project.built("k.hip", false), 222222));
}

#[test]
fn a_file_that_is_written_through_a_mapping() {
    let Some(project) = Project::any() else { return };
    project.write("k.s", ".text\n.incbin \"table.bin\"\n");
    project.write("table.bin", vec![0; 1 << 17]);
    let file = std::fs::File::options().read(true).write(true).open(project.path("table.bin"));
    // SAFETY: nothing else writes or truncates the file.
    #[allow(unsafe_code)]
    let mut table = unsafe { memmap2::MmapMut::map_mut(&file.unwrap()) }.unwrap();
    for value in [111111_u32, 222222, 333333] {
        table[..4].copy_from_slice(&value.to_le_bytes());
        // Past a tick of the file system's clock, the stat looks settled.
        std::thread::sleep(std::time::Duration::from_millis(50));
        assert!(crate::support::elf::stores(&project.built("k.s", false), value));
    }
}

#[test]
fn nothing_is_cached_for_a_comgr_that_the_hooks_do_not_reach() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let real = format!("-DREAL=\"{}\"", project.comgr.library().display());
    let comgr = project.cc(
        "hidden_comgr.c",
        "libamd_comgr.so",
        &["-shared", "-fPIC", "-D_GNU_SOURCE", &real],
    );
    project.kernel("k.hip", "#include \"value.h\"");
    for value in [111111, 222222] {
        project.write("value.h", format!("#define VALUE {value}"));
        assert!(stores(&project.built(&format!("k.hip --comgr {comgr}"), false), value));
    }
}
