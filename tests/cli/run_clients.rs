//! Real, unmodified programs get what they would have got without us.

use crate::support::miopen::{read_cache, workload};
use crate::support::processes::spawn;
use crate::support::{Comgr, PROGRAM, Project, Ran, elf, in_checkout, installed_program};

const TEMPLATE: &str = "#warning mind the gap\n\
    template <int N> __global__ void scale(float *x) { x[threadIdx.x] = sinf(x[0]) * N; }\n";

#[test]
fn hiprtc_gives_the_same_code_names_and_log() {
    for project in Project::among(Comgr::ALL) {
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
        // Each hiprtc's own options are known, so its second kernel has the header precompiled.
        let other = line.replace("scale<3>", "scale<4>");
        project.under_run("", &other).exits(0).prints("_Z5scaleILi4EEvPf");
        assert!(project.store().join("unpacked").exists());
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
    command.args(["10", "1", "7", "k.s", "-Wa,-defsym,A=111000 -Wa,-defsym,B=111"]);
    Ran::of(&mut command).exits(0).counts(1, 0);
    Ran::of(&mut command).exits(0).counts(0, 1);
    assert!(elf::stores(&project.read("out"), 111111));
}

#[test]
#[ignore = "slow; CI runs it"]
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
    // Two kernels have one source, and adding OpenCL's header ignores their macros.
    jit("cold", &wrapper).counts(11, 1);
    jit("warm", &wrapper).counts(0, 12);
    let [plain, warm] =
        ["plain", "warm"].map(|cache| read_cache(&project.path(cache).join("gfx1030_36.ukdb")));
    assert_eq!(plain.len(), 4);
    assert!(plain.iter().all(|(key, object)| elf::substance(object) == elf::substance(&warm[key])));
}

#[test]
fn the_programs_directory_headers_and_variables_count() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    let client = project.comgr_client(&[]);
    project.kernel("a/k.hip", "#include <value.h>");
    for (dir, value) in [("one", 111111), ("other", 222222), ("one", 333333)] {
        project.write(format!("a/{dir}/value.h"), format!("#define VALUE {value}"));
        let ran = project.under_run("", &format!("env -C a CPATH={dir} {client} k.hip -nogpuinc"));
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

#[test]
fn block_sizes_reach_the_worker_and_count_in_the_key() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let client = project.ctypes_client(project.wrapped_comgr(&["-DNEWEST"]).as_ref());
    project.write("k.s", "v_mov_b32 v0, 111111\n");
    for (last, compiled) in [(128, 1), (256, 1), (128, 0)] {
        let ran = project.under_run("", &format!("{client} 10 1 7 k.s -w 64 {last}")).exits(0);
        ran.counts(compiled, 1 - compiled)
            .says(&format!("block size 64\nnote: block size {last}\n"));
    }
}

#[test]
fn bundles_archives_and_spirv_are_sandboxed() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    project.kernel("k.hip", "#define VALUE 111111");
    project.build("k.hip --emit bc -o k.bc").exits(0);
    let bundle = "clang-offload-bundler-22 -type=bc -targets=hip-amdgcn-amd-amdhsa--gfx90a -input=k.bc -output=k.bundle";
    for line in [bundle, "llvm-ar-22 rc k.a k.bc"] {
        Ran::of(&mut project.plain(line)).exits(0);
    }
    let client = project.ctypes_client(&project.comgr.library());
    let act = |launcher: &str, line: &str| {
        Ran::of(project.plain(&format!("{launcher} {client} {line}")).arg(""))
    };
    let run = format!("{PROGRAM} run --json --");
    for link in ["3 0x12 6 k.bundle", "3 0x11 6 k.a"] {
        let (log, linked) = (act("", link).exits(0).stdout, project.read("out"));
        for hits in [0, 1] {
            assert_eq!(act(&run, link).exits(0).counts(1 - hits, hits).stdout, log);
            assert!(project.read("out") == linked, "{link}");
        }
    }
    // Debian builds comgr without the translator, so the most that it can do is to refuse.
    project.write("k.spv", 0x0723_0203_u32.to_le_bytes());
    for translate in ["0x13 0x15 6 k.spv", "0x10 0x15 7 k.spv"] {
        let (plain, ours) = (act("", translate), act(&run, translate));
        assert_eq!(
            (ours.code, &ours.summary()["errors"]),
            (plain.code, &1.into()),
            "{}",
            ours.stderr
        );
    }
}
