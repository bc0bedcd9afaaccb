//! `compare OLD NEW` reads what is built already, with no comgr.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::spills::{HOT, PRESSURE};
use crate::support::{Comgr, Project, Ran};

fn compare(project: &Project, line: &str) -> Ran {
    project.run(&format!("compare {line} --json --comgr none --store /proc/none"))
}

/// Builds `old/NAME` without a spill, and `new/NAME` with one.
fn build(project: &Project, name: &str, options: &str) {
    project.write("k.hip", PRESSURE);
    for (dir, values) in [("old", 4), ("new", 200)] {
        fs::create_dir_all(project.path(dir)).unwrap();
        project
            .run(&format!("build k.hip -nogpuinc -DN={values} {options} -o {dir}/{name}"))
            .exits(0);
    }
}

#[test]
fn objects_bundles_and_directories_are_compared() {
    let Some(project) = Project::any() else { return };
    build(&project, "k.hsaco", "--arch gfx90a");
    build(&project, "k.bundle", "--arch gfx906,gfx908 --emit bundle");
    let one = [format!("worse {HOT}"), "same calm".into()];
    assert_eq!(compare(&project, "old/k.hsaco new/k.hsaco").exits(0).verdicts(), one);
    assert_eq!(compare(&project, "old/k.bundle new/k.bundle --arch gfx908").verdicts(), one);
    compare(&project, "new/k.bundle new/k.bundle --check").exits(0);

    project.write("new/notes.txt", "not code");
    project.write("new/empty", "");
    symlink("k.hsaco", project.path("new/link.hsaco")).unwrap();
    symlink("gone", project.path("new/dangling")).unwrap();
    fs::rename(project.path("old/k.hsaco"), project.path("old/3fa91c.co")).unwrap();
    let verdicts = compare(&project, "old new --check").exits(1).verdicts();
    assert_eq!(verdicts, [0, 0, 0, 1, 1, 1].map(|at| one[at].clone()));

    let apart = compare(&project, "old/k.bundle new/k.hsaco --check")
        .exits(0)
        .says("no kernel is on both sides");
    let rows = apart.rows();
    assert!(rows[0]["verdict"] == "removed" && rows[0]["new"].is_null());
    assert!(rows[5]["verdict"] == "added" && rows[5]["old"].is_null());
}

#[test]
fn libraries_and_their_compressed_bundles_are_read() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    project.write("a.hip", format!("#include <hip/hip_runtime.h>\n{PRESSURE}"));
    project
        .write("b.hip", "#include <hip/hip_runtime.h>\n__global__ void other(int *p) { *p = 2; }");
    for (name, options) in [("libk.so.1", "-DN=4"), ("libk.so.2", "-DN=200 --offload-compress")] {
        let line =
            format!("hipcc -shared -fPIC --offload-arch=gfx90a a.hip b.hip {options} -o {name}");
        Ran::of(&mut project.plain(&line)).exits(0);
    }
    let expected = [format!("worse {HOT}"), "same calm".into(), "same other(int*)".into()];
    assert_eq!(compare(&project, "libk.so.1 libk.so.2").exits(0).verdicts(), expected);
    for line in ["hipcc -c --offload-arch=gfx90a -DN=200 a.hip b.hip", "ar rc libk.a a.o b.o"] {
        Ran::of(&mut project.plain(line)).exits(0);
    }
    assert_eq!(compare(&project, "libk.so.1 libk.a").exits(0).verdicts(), expected);
    project.write("dir/a.o", &project.read("a.o")[..9000]);
    compare(&project, "libk.a dir").refuses(2, "dir/a.o is truncated");
}

#[test]
fn a_change_in_how_clang_counts_occupancy_is_no_finding() {
    let projects = [Comgr::V2_4, Comgr::V2_8, Comgr::V3_0, Comgr::Rocm7_2].map(Project::with);
    let Some(projects) = projects.into_iter().collect::<Option<Vec<_>>>() else { return };
    let kernel = |(number, (sizes, lds)): (usize, (&str, u32))| {
        format!(
            "extern \"C\" __attribute__((global, amdgpu_flat_work_group_size({sizes}))) void k{number}(int i) {{
               __attribute__((shared)) volatile char lds[{lds}]; lds[i] = 0; }}\n"
        )
    };
    let needs = [("1, 1024", 1), ("1024, 1024", 1), ("1, 256", 30_000), ("1, 128", 5_000)];
    for project in &projects {
        project.write("k.hip", String::from_iter(needs.into_iter().enumerate().map(kernel)));
        project.run("build k.hip -nogpuinc --arch gfx908").exits(0);
    }
    let mut counted_otherwise = 0;
    for (old, new) in projects.iter().flat_map(|old| projects.iter().map(move |new| (old, new))) {
        let files = [old, new].map(|it| it.absolute("k.hsaco")).join(" ");
        let rows = compare(&projects[0], &format!("{files} --check")).exits(0).rows();
        counted_otherwise +=
            rows.iter().filter(|it| it["old"]["occupancy"] != it["new"]["occupancy"]).count();
    }
    assert!(counted_otherwise > 0);
}

#[test]
fn a_file_that_is_no_whole_code_object_is_refused() {
    let Some(project) = Project::any() else { return };
    build(&project, "k.hsaco", "--arch gfx90a");
    build(&project, "k.bundle", "--arch gfx90a --emit bundle");
    for name in ["k.hsaco", "k.bundle"] {
        let whole = project.read(format!("new/{name}"));
        project.write(format!("cut/{name}"), &whole[..whole.len() - 200]);
    }
    project.write("empty/file", "");
    project.write("bad.ukdb", "SQLite format 3\0 and no more");
    for (file, words) in [
        ("k.hip", "k.hip is no code object"),
        ("/bin/sh", "/bin/sh is no code object"),
        ("empty/file", "empty/file is no code object"),
        ("empty", "empty holds no code object"),
        ("gone", "cannot read gone"),
        ("/dev/zero", "is not a regular file"),
        ("cut/k.hsaco", "cut/k.hsaco is truncated"),
        ("cut/k.bundle", "cut/k.bundle has an offload bundle that is truncated"),
        ("cut", "is truncated"),
        ("bad.ukdb", "bad.ukdb cannot be read"),
        ("new --find-flags", "--old-comgr or --old-flags"),
    ] {
        compare(&project, &format!("old/k.hsaco {file}")).refuses(2, words);
    }
}
