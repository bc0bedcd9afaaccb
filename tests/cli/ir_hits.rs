//! A result travels to another installation, store or environment, unless the compiler would differ.

use std::fs;

use serde_json::json;

use crate::support::{Comgr, PROGRAM, Project, Ran, elf};

/// Builds `k.hip` with these variables and options, and returns whether that was a hit.
fn is_hit(project: &Project, variables: &str, options: &str) -> bool {
    let line = format!(
        "env {variables} {PROGRAM} build k.hip -nogpuinc --arch gfx90a --json -o out {options}"
    );
    Ran::of(&mut project.plain(&line)).exits(0).row()["cached"] == true
}

/// Builds with the store, and then with no shortcut. Both must give the same code.
fn is_hit_and_right(project: &Project, variables: &str, options: &str) -> bool {
    let was_hit = is_hit(project, variables, options);
    let object = project.read("out");
    is_hit(project, variables, &format!("{options} --no-shortcuts --retry --store plain"));
    assert!(object == project.read("out"), "{variables} {options}");
    was_hit
}

/// Byte-identical installations, each with a header of its own in `include`.
fn install(project: &Project, names: [&str; 2]) {
    for name in names {
        project.write(format!("{name}/include/installed.h"), "#define INSTALLED 111111\n");
        project.comgr.install_copy(&project.path(name));
    }
}

#[test]
fn two_installations_share_a_result_only_if_the_compiler_reads_the_same() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    install(&project, ["a", "other"]);
    let build = |name: &str| is_hit_and_right(&project, "", &format!("--comgr {name}"));
    let has = "#if __has_include(<more.h>)\n#define MORE 1\n#else\n#define MORE 0\n#endif";
    let kernel = |value| {
        project.kernel("k.hip", &format!("#include <installed.h>\n{has}\n#define VALUE {value}"))
    };

    kernel("INSTALLED");
    assert_eq!([build("a"), build("other")], [false, true]);

    project.write("a/include/more.h", "");
    kernel("INSTALLED + MORE");
    assert_eq!([build("a"), build("other")], [false, false]);

    for name in ["a", "other"] {
        project.write(
            format!("{name}/include/installed.h"),
            "constexpr int INSTALLED = sizeof(__FILE__);",
        );
    }
    kernel("INSTALLED + 1000");
    assert_eq!([build("a"), build("other")], [false, false]);
}

#[test]
fn a_configuration_file_counts_for_every_stage() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    install(&project, ["a", "b"]);
    project.kernel("k.hip", "#define VALUE (out[1] > 2 ? out[2] * 3 : out[3])");
    let client = project.comgr_client(&[]);
    assert!(!is_hit(&project, "", "--comgr a"));
    let under_run = |variables: &str| {
        let ran = project.under_run("", &format!("env {variables} {client} k.hip -nogpuinc -O3"));
        (ran.exits(0).summary()["compiled"].as_u64().unwrap(), project.read("out"))
    };
    let plain = under_run("").1;
    // Only the drivers of the later stages read this file.
    let file = "b/llvm/bin/amdgcn-amd-amdhsa.cfg";
    for options in [
        "-Qunused-arguments -mllvm -amdgpu-sdwa-peephole=0",
        "-Qunused-arguments -Wl,--build-id=0x1234",
    ] {
        project.write(file, options);
        assert!(!is_hit_and_right(&project, "", "--comgr b"), "{options}");
        assert!(under_run(&format!("LLVM_PATH={}", project.absolute("b/llvm"))).0 > 0, "{options}");
    }
    assert_ne!(project.read("out"), plain);
    project.write(file, "# nothing");
    assert!(is_hit_and_right(&project, "", "--comgr b"));
}

#[test]
fn a_variable_costs_a_compile_only_if_it_changes_what_is_read() {
    for project in Project::among([Comgr::V2_8, Comgr::V2_4, Comgr::Rocm7_2]) {
        let value =
            "#if __has_include(<value.h>)\n#include <value.h>\n#else\n#define VALUE 111111\n#endif";
        project.kernel("k.hip", value);
        project.write("full/value.h", "#define VALUE 222222");
        assert!(!is_hit(&project, "", ""));
        for variable in [
            "CPATH=.",
            "HIP_PATH=/none",
            "ROCM_PATH=/none",
            "LLVM_PATH=/none",
            "SOURCE_DATE_EPOCH=1",
        ] {
            assert!(is_hit_and_right(&project, variable, ""), "{variable}");
        }
        assert!(!is_hit_and_right(&project, "CPATH=full", ""));
        assert!(elf::stores(&project.read("out"), 222222));
    }
}

#[test]
fn device_libraries_on_disk_count_by_their_content() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.write("k.cl", "kernel void k(global float *x) { *x = sqrt(*x); }");
    let libraries = project.comgr.beside("amdgcn/bitcode");
    let build = |dir: &str| {
        let mut command = project.command(&["build", "k.cl", "--arch", "gfx90a", "--json"]);
        Ran::of(command.env("HIP_DEVICE_LIB_PATH", project.path(dir))).exits(0).row()["cached"]
            == true
    };
    for dir in ["a", "b", "changed"] {
        Ran::of(&mut project.plain(&format!("cp -r {} {dir}", libraries.display()))).exits(0);
    }
    let flush = |setting: &str| project.path(format!("changed/oclc_daz_opt_{setting}.bc"));
    fs::copy(flush("on"), flush("off")).unwrap();
    assert_eq!(["a", "b", "changed"].map(build), [false, true, false]);
}

#[test]
fn a_random_name_is_a_hit_in_a_read_store_and_on_another_host() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.kernel("k.hip", "#include \"value.h\"");
    project.write("value.h", "#define VALUE 111111");
    fs::create_dir_all(project.path("shared/exchange")).unwrap();
    let client = project.hiprtc_client();
    let run = |host: &str, stores: &str| {
        fs::create_dir(project.path(host)).unwrap();
        let line = format!(
            "env TMPDIR={} {PROGRAM} run --json {stores} -- {client} 1 k.hip --gpu-architecture=gfx90a -I. as=/tmp/{host}/k.cu",
            project.absolute(host)
        );
        Ran::of(&mut project.plain(&line)).exits(0)
    };
    run("h1", "--store image").counts(2, 0);
    run("h2", "--store container --read-store image").counts(0, 2);
    run("h3", "--store shared").counts(2, 0);
    run("h4", "--store shared").counts(0, 2);
    // The shared store has no copy of the old header.
    project.write("value.h", "#define VALUE 222222");
    run("h5", "--store shared").counts(2, 0);
    assert!(elf::stores(&project.read("k.hip.co"), 222222));
}

#[test]
fn a_new_directory_in_opt_costs_no_compile() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("k.hip", "#define VALUE 111111");
    let client = project.hiprtc_client();
    let run = format!("$0 run --json -- {client} 1 k.hip --gpu-architecture=gfx90a");
    let script = format!(
        "mount -t tmpfs none /opt && {run} 2>/dev/null && mkdir /opt/miopen /opt/rocm-9.9 && {run}"
    );
    let Some(mut command) = project.mounting(&script) else { return };
    assert_eq!(Ran::of(&mut command).exits(0).summary()["compiled"], 0);
}

#[test]
fn a_later_stages_warning_is_never_lost() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    let body = "\n#pragma unroll\nfor (int i = 0; out[i]; i++) out[i]--;";
    let kernel = format!("__attribute__((global)) void k(int *out) {{ {body} }}");
    project.write("k.hip", &kernel);
    for options in ["-DA=1", "-DA=2", "-DA=3"] {
        project.build(&format!("k.hip {options}")).exits(0).says("loop not unrolled");
    }

    let pragma = |name, kind| {
        format!("#ifdef {name}\n#pragma clang diagnostic {kind} \"-Wpass-failed\"\n#endif\n")
    };
    project
        .write("k.hip", [pragma("QUIET", "ignored"), pragma("STRICT", "error"), kernel].concat());
    project.built("k.hip -DQUIET", false);
    project.built("k.hip -DQUIET -Ielsewhere", true);
    project.build("k.hip").exits(0).says("loop not unrolled");
    project.build("k.hip -DSTRICT").exits(1);
}

#[test]
fn a_macro_from_a_configuration_file_counts_whenever_the_file_came() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    install(&project, ["a", "b"]);
    let build = |options: &str, value| {
        project
            .run(&format!("build k.hip --arch gfx90a --headers builtin -o out {options}"))
            .exits(0);
        assert!(elf::stores(&project.read("out"), value), "{options}");
    };
    for (round, [plain, configured]) in [["a", "b"], ["a", "a"]].into_iter().enumerate() {
        let file = format!("{configured}/llvm/bin/clang.cfg");
        for is_first in [false, true] {
            project.kernel(
                "k.hip",
                &format!("// {round} {is_first}\n#ifndef VALUE\n#define VALUE 111111\n#endif"),
            );
            for has_file in [is_first, !is_first] {
                project.write(&file, if has_file { "-DVALUE=222222" } else { "" });
                let (comgr, value) = if has_file { (configured, 222222) } else { (plain, 111111) };
                build(&format!("--comgr {comgr}"), value);
            }
            fs::remove_file(project.path(&file)).unwrap();
            build(&format!("--comgr {configured} -DVALUE=222222"), 222222);
            build(&format!("--comgr {configured} -DOTHER"), 111111);
        }
    }
}

#[test]
fn assembly_follows_a_variable_that_changes_its_header() {
    let Some(project) = Project::any() else { return };
    project.write("k.S", "#include <value.h>\ns_mov_b32 s0, VALUE\n");
    project.write("k.s", "s_mov_b32 s0, 111111\n");
    for (value, is_first) in [(111111, true), (222222, false)] {
        project.write(format!("{value}/value.h"), format!("#define VALUE {value}"));
        Ran::of(project.build_command("k.S").env("CPATH", value.to_string())).exits(0);
        assert!(elf::stores(&project.read("out"), value));
        let plain = Ran::of(project.build_command("k.s").env("HIP_PATH", value.to_string()));
        assert_eq!(plain.exits(0).row()["cached"], !is_first);
    }
}

#[test]
fn each_kind_of_hit_is_counted() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#define VALUE 1");
    for (options, cached) in
        [("", false), ("", true), ("-DUNUSED", true), ("-DUNUSED", true), ("-O1", false)]
    {
        project.built(&format!("k.hip {options}"), cached);
    }
    project.run("cache stats").prints("2 direct, 1 by IR");
    for (line, counts) in [("--zero", json!([2, 1, 2, true])), ("", json!([0, 0, 0, false]))] {
        let row = project.run(&format!("cache stats --json {line}")).exits(0).row();
        let has_compiled = row["seconds_compiling"].as_f64().unwrap() > 0.0;
        assert_eq!(
            json!([row["direct_hits"], row["ir_hits"], row["misses"], has_compiled]),
            counts
        );
    }
}
