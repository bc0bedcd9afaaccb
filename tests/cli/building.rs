//! Sources become code objects.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::UNIX_EPOCH;

use crate::support::{Comgr, Project, Ran, corpus, elf};

#[test]
fn naive_conv_builds_with_no_flag_and_is_then_a_hit() {
    for project in Project::each() {
        let build =
            || Ran::of(&mut project.command(&["build", &corpus("naive_conv.cpp")])).exits(0);
        let first = build().prints("naive_conv.hsaco (13 kernels, ").says("building for gfx90a");
        assert_eq!(first.stdout.lines().count(), 1);
        let object = project.read("naive_conv.hsaco");
        let kernels = elf::kernels(&object);
        assert_eq!(kernels.len(), 13);
        for pass in ["fwd", "bwd", "wrw"] {
            assert!(kernels.contains(&format!("naive_conv_{pass}_bf16")));
        }
        std::fs::remove_file(project.path("naive_conv.hsaco")).unwrap();
        build().prints("cached");
        assert_eq!(project.read("naive_conv.hsaco"), object);
        assert_eq!(project.litter(), 0);
    }
}

#[test]
fn every_language_builds() {
    let sources = [
        ("hip/softmax.hip", &["softmax"][..]),
        ("hip/histogram.cu", &["_Z13log_histogramPKfjPj"]),
        ("opencl/activations.cl", &["gelu", "softplus"]),
        ("opencl/transpose.cl", &["transpose"]),
        ("assembly/iota.s", &["iota"]),
        ("assembly/negate.s", &["negate"]),
        ("ir/count.ll", &["count_above"]),
        ("ir/scale.ll", &["scale"]),
    ];
    for project in Project::each() {
        let mut command = project.command(&["build", "--json", "--arch", "gfx90a", "-o", "out"]);
        let rows = Ran::of(command.args(sources.map(|(source, _)| corpus(source)))).exits(0).rows();
        for (source, kernels) in sources {
            let row = rows.iter().find(|row| row["source"] == corpus(source)).unwrap();
            assert_eq!(elf::kernels(&project.read(row["output"].as_str().unwrap())), kernels);
        }
    }
}

#[test]
fn each_target_gets_its_own_object() {
    for project in Project::each() {
        project.kernel("k.hip", "#define VALUE 1");
        let line = "build k.hip -nogpuinc --json --arch gfx1030,gfx90a:xnack- --offload-arch=gfx906:xnack+:sramecc-";
        let rows = project.run(line).exits(0).rows();
        assert_eq!(rows.len(), 3);
        for target in ["gfx1030", "gfx90a:xnack-", "gfx906:sramecc-:xnack+"] {
            let row = rows.iter().find(|row| row["arch"] == target).unwrap();
            let note = elf::section(&project.read(row["output"].as_str().unwrap()), ".note");
            assert!(String::from_utf8_lossy(&note).contains(&format!("amdhsa--{target}")));
        }
    }
}

#[test]
fn what_is_emitted_builds_to_the_same_kernel() {
    for project in Project::each() {
        project.kernel("k.hip", "#define VALUE 123456");
        for (emit, file) in
            [("asm", "k.s"), ("ir", "k.ll"), ("bc", "k.bc"), ("preprocessed", "k.i")]
        {
            project
                .run(&format!("build k.hip -nogpuinc --arch gfx90a --emit {emit}"))
                .exits(0)
                .prints(file);
            assert!(!project.text(file).contains("comgr-"), "{file} names a temporary folder");
            let language = if emit == "preprocessed" { "-x hip" } else { "" };
            assert!(elf::stores(&project.built(&format!("{language} {file}"), false), 123456));
        }
        assert!(
            project.text("k.s").contains("s_endpgm")
                && project.text("k.ll").contains("amdgpu_kernel")
        );
        project
            .run("build k.hip -nogpuinc --emit preprocessed -o -")
            .exits(0)
            .prints("*out = 123456;");
    }
}

#[test]
fn flags_are_spelled_as_for_clang_and_keep_their_order() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#include <value.h>\nstatic_assert(__cplusplus == 202002);");
    project.write("inc/value.h", "#ifndef __OPTIMIZE__\n#define VALUE (A + B)\n#endif");
    let line = "-D A=1 -UA -DA=100000 k.hip -I inc -std=c++20 -O0 -mllvm -amdgpu-early-inline-all -- -DB=7";
    assert!(elf::stores(&project.built(line, false), 100007));
    project.write("flags.rsp", "-I inc -std=c++20\r\n-O0 '-DA=(200 * 1000)'\r\n");
    assert!(elf::stores(&project.built("k.hip @flags.rsp -DB=7", false), 200007));
}

#[test]
fn verbose_and_show_give_each_kernels_resources() {
    for project in Project::each() {
        let mut command = project.command(&["build", "-v", &corpus("opencl/transpose.cl")]);
        Ran::of(&mut command)
            .exits(0)
            .prints("VGPRs, 1088 B LDS, 0 B scratch, 0 SGPR spills, 0 VGPR spills, occupancy ");
        let ran = Ran::of(command.arg("--json"));
        assert!(ran.row()["kernels"][0]["vgprs"].as_u64().unwrap() > 0);
        project
            .run(&format!("show {:.6}", ran.id()))
            .exits(0)
            .prints("transpose: ")
            .prints("1088 B LDS");
    }
}

#[test]
fn diagnostics_read_like_clangs() {
    for project in Project::each() {
        project.write("src/bad.h", "\nint broken = ;\n");
        project
            .write("src/k.hip", "#include \"bad.h\"\n__global__ void k() { __syncthreads(1); }\n");
        let ran = project.run("build src/k.hip --arch gfx90a --json").exits(1);
        assert_eq!(
            (&ran.row()["outcome"], &ran.row()["stage"]),
            (&"error".into(), &"compile".into())
        );
        assert!(
            ran.stderr
                .starts_with("In file included from src/k.hip:1:\nsrc/bad.h:2:14: error: expected")
        );
        assert!(
            !ran.stderr.contains("comgr-") && !ran.stderr.contains("amd_comgr"),
            "{}",
            ran.stderr
        );
        assert!(!project.path("k.hsaco").exists());

        project
            .kernel("link.hip", "__attribute__((device)) int missing();\n#define VALUE missing()");
        let ran = project.build("link.hip").exits(1).says("undefined hidden symbol: missing()");
        assert_eq!(ran.row()["stage"], "link");
        assert!(!ran.stderr.contains("comgr-") && !ran.stderr.contains("unused"), "{}", ran.stderr);
    }
}

#[test]
fn a_hit_repeats_the_warnings() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#warning mind the gap\n#define VALUE 1");
    for cached in [false, true] {
        assert_eq!(
            project.build("k.hip").says("k.hip:1:2: warning: mind the gap").row()["cached"],
            cached
        );
    }
}

#[test]
fn an_output_is_replaced_whole_and_a_failure_leaves_it_alone() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "");
    project.write("out", "old");
    std::fs::hard_link(project.path("out"), project.path("reader")).unwrap();
    project.build("k.hip").exits(1);
    assert_eq!(project.text("out"), "old");
    assert_eq!(elf::kernels(&project.built("k.hip -DVALUE=1", false)), ["k"]);
    assert_eq!(project.text("reader"), "old");
}

#[test]
fn an_output_that_is_already_right_ends_up_as_a_new_one_would() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#define VALUE 1");
    let object = project.built("k.hip", false);
    let is_old = |name| project.path(name).metadata().unwrap().modified().unwrap() == UNIX_EPOCH;
    let age = || fs::File::open(project.path("out")).unwrap().set_modified(UNIX_EPOCH).unwrap();
    age();
    project.built("k.hip", true);
    assert!(!is_old("out"));

    age();
    fs::hard_link(project.path("out"), project.path("link")).unwrap();
    project.built("k.hip", true);
    assert!(!is_old("out") && is_old("link"));

    let permissions = || project.path("out").metadata().unwrap().permissions();
    let usual = permissions();
    fs::set_permissions(project.path("out"), fs::Permissions::from_mode(0o700)).unwrap();
    project.built("k.hip", true);
    assert_eq!(permissions(), usual);

    project.write("out", vec![0; object.len()]);
    assert_eq!(project.built("k.hip", true), object);
}

#[test]
fn the_wave_size_reaches_the_device_libraries() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let declaration = "extern \"C\" __attribute__((constant)) const bool __oclc_wavefrontsize64;";
    project.kernel(
        "k.hip",
        &format!("{declaration}\n#define VALUE (__oclc_wavefrontsize64 ? 64000 : 32000)"),
    );
    for (flags, lanes) in [
        ("--arch gfx90a", 64000),
        ("--arch gfx1030", 32000),
        ("--arch gfx1030 -mwavefrontsize64", 64000),
    ] {
        project.run(&format!("build k.hip -nogpuinc {flags}")).exits(0);
        assert!(elf::stores(&project.read("k.hsaco"), lanes), "{flags}");
    }
}
