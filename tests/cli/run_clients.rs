//! Real, unmodified programs get what they would have got without us.

use crate::support::miopen::{read_cache, workload};
use crate::support::processes::spawn;
use crate::support::{Comgr, PROGRAM, Project, Ran, elf, in_checkout, installed_program};

const TEMPLATE: &str = "#warning mind the gap\n\
    template <int N> __global__ void scale(float *x) { x[threadIdx.x] = sinf(x[0]) * N; }\n";

#[test]
fn hiprtc_gives_the_same_code_names_and_log() {
    for project in Project::each() {
        project.write("k.hip", TEMPLATE);
        let line =
            format!("{} 1 k.hip --gpu-architecture=gfx90a name=scale<3>", project.hiprtc_client());
        Ran::of(&mut project.plain(&line))
            .exits(0)
            .prints("mind the gap")
            .prints("_Z5scaleILi3EEvPf");
        let plain = elf::substance(&project.read("k.hip.co"));
        let calls = project.under_run("", &line).exits(0).summary()["compiled"].as_u64().unwrap();
        assert!(calls >= 2 && elf::substance(&project.read("k.hip.co")) == plain);
        let warm = project.under_run("", &line).exits(0).counts(0, calls);
        warm.prints(":1:2: warning: mind the gap").prints("_Z5scaleILi3EEvPf");
        assert!(elf::substance(&project.read("k.hip.co")) == plain);
        assert_eq!(project.litter(), 0);
    }
}

#[test]
fn a_linked_program_is_caught_however_it_was_linked() {
    for project in Project::each() {
        project.kernel("k.hip", "");
        for (value, linking) in
            [(111111, "-Wl,-z,lazy"), (222222, "-Wl,-z,now"), (333333, "-fno-plt")]
        {
            let line =
                format!("{} k.hip -nogpuinc -O3 -DVALUE={value}", project.comgr_client(&[linking]));
            Ran::of(&mut project.plain(&line)).exits(0);
            let plain = elf::substance(&project.read("out"));
            project.under_run("", &format!("{line} fork")).exits(0).counts(3, 3);
            assert!(
                elf::stores(&project.read("out"), value)
                    && elf::substance(&project.read("out")) == plain
            );
        }
    }
}

#[test]
fn python_is_caught_through_ctypes() {
    let (Some(python), Some(project)) = (installed_program("python3"), Project::with(Comgr::V2_8))
    else {
        return;
    };
    project.write("k.s", "v_mov_b32 v0, A + B\n");
    let mut command = project.command(&["run", "--json", "--"]);
    command
        .arg(python)
        .arg(in_checkout("tests/cli/fixtures/ctypes_client.py"))
        .arg(project.comgr.library());
    command.args(["k.s", "-Wa,-defsym,A=111000 -Wa,-defsym,B=111"]);
    Ran::of(&mut command).exits(0).counts(1, 0);
    Ran::of(&mut command).exits(0).counts(0, 1);
    assert!(elf::stores(&project.read("out"), 111111));
}

#[test]
fn miopen_fills_its_cache_with_the_same_objects() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let mixed = std::fs::read_to_string(workload("mixed.txt")).unwrap();
    let short =
        mixed.lines().filter(|line| line.starts_with("activ") || line.starts_with("layernorm"));
    project.write("short.txt", short.collect::<Vec<_>>().join("\n"));
    let jit = |cache, wrapper: &[&str]| {
        Ran::of(project.rig(&["jit", cache, "gfx1030", "short.txt"]).args(wrapper)).exits(0)
    };
    jit("plain", &[]);
    let wrapper = [PROGRAM, "run", "--json", "--"];
    jit("cold", &wrapper).counts(12, 0);
    jit("warm", &wrapper).counts(0, 12);
    let [plain, warm] =
        ["plain", "warm"].map(|cache| read_cache(&project.path(cache).join("gfx1030_36.ukdb")));
    assert_eq!(plain.len(), 4);
    assert!(plain.iter().all(|(key, object)| elf::substance(object) == elf::substance(&warm[key])));
}

#[test]
fn the_programs_folder_headers_and_variables_count() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    let client = project.comgr_client(&[]);
    project.kernel("a/k.hip", "#include <value.h>");
    for (folder, value) in [("one", 111111), ("other", 222222), ("one", 333333)] {
        project.write(format!("a/{folder}/value.h"), format!("#define VALUE {value}"));
        let ran =
            project.under_run("", &format!("env -C a CPATH={folder} {client} k.hip -nogpuinc"));
        ran.exits(0).counts(3, 0);
        assert!(elf::stores(&project.read("a/out"), value));
    }
}

#[test]
fn a_setter_with_no_getter_is_recorded() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    project.kernel("k.hip", "extern \"C\" __attribute__((device)) float __ocml_sin_f32(float);\n#define VALUE __ocml_sin_f32(*out)");
    let line = format!("{} k.hip -nogpuinc -O3", project.comgr_client(&[]));
    for more in ["", "libs"] {
        let plain = Ran::of(&mut project.plain(&format!("{line} {more}")));
        assert_eq!(plain.code == 0, more == "libs");
        project.under_run("", &format!("{line} {more}")).exits(plain.code);
    }
}

#[test]
fn a_call_with_an_unknown_setting_goes_to_comgr_and_is_counted() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let novel = project.cc("novel_setter.c", "libamd_comgr_novel.so", &["-shared"]);
    let client = project.comgr_client(&["-Wl,--no-as-needed", &novel]);
    project.kernel("k.hip", "#define VALUE 111111");
    project
        .run(&format!("run -- {client} k.hip -nogpuinc novel"))
        .exits(0)
        .says("3 calls went to comgr directly");
    assert!(elf::stores(&project.read("out"), 111111));
}

#[test]
fn ranks_that_ask_at_once_compile_once() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.write("k.hip", TEMPLATE);
    let line = format!(
        "run --json -- {} 2 k.hip k.hip --gpu-architecture=gfx90a",
        project.hiprtc_client()
    );
    let ranks = [(); 3].map(|()| spawn(&mut project.command(&line.split(' ').collect::<Vec<_>>())));
    let summaries =
        ranks.map(|rank| Ran::from(rank.wait_with_output().unwrap()).exits(0).summary());
    let total =
        |name: &str| summaries.iter().map(|summary| summary[name].as_u64().unwrap()).sum::<u64>();
    assert_eq!((total("compiled"), total("hits")), (2, 10));
}
