//! `doctor` on the real toolchains, and on installations that are broken in each known way.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Comgr, Project, Ran, stale_header};

fn doctor(project: &Project) -> Command {
    project.command(&["doctor", "--json"])
}

/// The problems that this check reports.
fn problems(command: &mut Command, check: &str) -> Vec<String> {
    let warnings = Ran::of(command).rows().into_iter().filter(|row| row["check"] == check);
    warnings
        .inspect(|row| assert_ne!(row["remedy"], ""))
        .map(|row| row["problem"].as_str().unwrap().into())
        .collect()
}

#[track_caller]
fn warns(command: &mut Command, check: &str, words: &str) {
    let found = problems(command, check);
    assert!(found.iter().any(|problem| problem.contains(words)), "no {words:?} in {found:?}");
}

/// A library with nothing of note in it.
fn library(project: &Project, name: &str, options: &[&str]) -> String {
    project.cc("odd_comgr.c", name, &[&["-shared", "-fPIC", "-DMAJOR=9"], options].concat())
}

/// An installation in `rocm` that has the project's real comgr.
fn installation(project: &Project) -> Command {
    fs::create_dir_all(project.path("rocm/lib")).unwrap();
    let _ = symlink(project.comgr.library(), project.path("rocm/lib/libamd_comgr.so"));
    let mut command = doctor(project);
    command.env("COMGR_SANDBOX_COMGR", project.path("rocm"));
    command
}

fn gpu_node(project: &Project, node: u32, version: u32) {
    let properties = format!(
        "cpu_cores_count 0\nsimd_count 416\nsimd_per_cu 4\nwave_front_size 64\narray_count 8\ndrm_render_minor 128\ngfx_target_version {version}\n"
    );
    for (name, text) in [("properties", &*properties), ("gpu_id", "1\n"), ("name", "gpu\n")] {
        project.write(format!("topology/nodes/{node}/{name}"), text);
    }
}

#[test]
fn the_real_toolchains_are_described_truly() {
    for (project, (clang, hip)) in
        Project::each().zip([("15.", "5.2."), ("19.", "6.3."), ("21.", "6.4.")])
    {
        let rows = Ran::of(&mut doctor(&project)).exits(0).rows();
        let first = |field: &str, value: &str| rows.iter().find(|row| row[field] == value).unwrap();
        let compiler = first("kind", "compiler");
        assert_eq!(
            json!([compiler["comgr"], compiler["works"]]),
            json!([project.comgr.version(), true])
        );
        assert!(compiler["clang"].as_str().unwrap().starts_with(clang));
        assert!(first("name", "libamdhip64")["version"].as_str().unwrap().starts_with(hip));
        let checks: Vec<&str> = rows.iter().filter_map(|row| row["check"].as_str()).collect();
        // conda has no clang.
        assert_eq!(
            checks,
            Vec::from_iter((project.comgr == Comgr::V2_8).then_some("clang-headers"))
        );
    }
}

#[test]
fn a_broken_library_is_reported_and_survived() {
    let Some(project) = Project::any() else { return };
    library(&project, "rocm/lib/libamd_comgr.so.2", &["-UMAJOR", "-DMAJOR=0"]);
    for name in ["libMIOpen.so.1", "libamdhip64.so.6", "librocblas.so.4"] {
        project.write(format!("rocm/lib/{name}"), b"\x7fELF\x02\x01\x01 and no more");
    }
    warns(doctor(&project).args(["--comgr", "rocm"]), "broken-comgr", "SIGABRT");
}

#[test]
#[ignore = "slow; CI runs it"]
fn gpus_are_listed_and_checked_against_comgr_and_rocblas() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    gpu_node(&project, 1, 90010);
    gpu_node(&project, 2, 120001);
    library(&project, "rocm/lib/librocblas.so.4", &[]);
    project.write("rocm/lib/rocblas/library/TensileLibrary_lazy_gfx90a.dat", "");
    let mut command = installation(&project);
    command.args(["--topology", "topology"]);
    Ran::of(&mut command).exits(0).prints(r#""arch":"gfx90a","cus":104"#);
    for check in ["unknown-gpu", "rocblas-kernels"] {
        let found = problems(&mut command, check);
        assert!(
            !found.is_empty() && found.iter().all(|problem| problem.contains("gfx1201")),
            "{found:?}"
        );
    }
    assert_eq!(problems(&mut command, "topology").len(), 0);
    project.write("topology/nodes/1/properties", "simd_count 416\n");
    fs::remove_file(project.path("topology/nodes/2/gpu_id")).unwrap();
    warns(&mut command, "topology", "nodes/1 is incomplete");
    warns(&mut command, "topology", "nodes/2 has no readable `gpu_id`");
}

#[test]
#[ignore = "slow; CI runs it"]
fn libraries_of_two_releases_and_two_llvms() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    library(&project, "rocm/lib/libamdhip64.so.5.2.21153", &[]);
    library(&project, "rocm/lib/librocblas.so.4.1.50200", &[]);
    assert_eq!(problems(&mut installation(&project), "mixed-releases").len(), 0);
    symlink(
        library(&project, "other/librocblas.so.4.3.60302", &[]),
        project.path("other/librocblas.so.4"),
    )
    .unwrap();
    warns(
        installation(&project).env("LD_LIBRARY_PATH", project.path("other")),
        "mixed-releases",
        "other/librocblas",
    );

    let llvm = library(&project, "other/libLLVM-13.so.1", &["-Wl,-soname,libLLVM-13.so.1"]);
    project.write(
        "vendors/other.icd",
        library(&project, "other/libOtherOpenCL.so", &["-Wl,--no-as-needed", &llvm]),
    );
    warns(
        doctor(&project).env("OCL_ICD_VENDORS", project.path("vendors")),
        "two-llvms",
        "LLVM 13 for",
    );
}

#[test]
#[ignore = "slow; CI runs it"]
fn an_embedded_header_from_another_clang() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let Some(_) = stale_header(&project, "old.pch") else { return };
    project.write(
        "embed.s",
        format!(".section .rodata\n.incbin \"{}\"\n", project.absolute("old.pch")),
    );
    library(
        &project,
        "rocm/lib/libamdhip64.so.5",
        &["-Wl,-z,noexecstack", &project.absolute("embed.s")],
    );
    warns(
        &mut installation(&project),
        "foreign-header",
        "clang 14 precompiled, but comgr has clang 15",
    );
}

#[test]
fn missing_cxx_headers_and_no_comgr_at_all() {
    let Some(project) = Project::with(Comgr::V3_0) else { return };
    let hiding =
        |script: &str| project.mounting(&format!("{script} && exec \"$0\" doctor --json")).unwrap();
    warns(
        &mut hiding("mount -t tmpfs none /usr/include/c++"),
        "c++-headers",
        "no C++ standard headers",
    );
    let mut bare =
        hiding("for file in /usr/lib/*/libamd_comgr.so.*.*; do mount --bind /dev/null $file; done");
    bare.env_remove("COMGR_SANDBOX_COMGR");
    Ran::of(&mut bare).exits(5).prints("no-comgr");
}

#[test]
fn an_old_kernel_and_unusable_directories() {
    let Some(project) = Project::any() else { return };
    let launcher = project.cc("old_kernel.c", "old-kernel", &[]);
    warns(
        project.launched_by(&[&launcher]).args(["doctor", "--json"]),
        "confinement",
        "no Landlock",
    );
    warns(
        doctor(&project).env("TMPDIR", project.path("gone")),
        "temporary-folder",
        "cannot be written",
    );
    project.write("file", "");
    warns(doctor(&project).args(["--store", "file"]), "store", "cannot use the store");
}

#[test]
fn miopens_cache_corrupt_or_shared() {
    let Some(project) = Project::with(Comgr::V2_4).map(Project::with_tree) else { return };
    project.run("prewarm a.log --miopen tree --out nfs").exits(0);
    let mut command = doctor(&project);
    command.env("MIOPEN_CUSTOM_CACHE_DIR", project.path("nfs"));
    assert!(Ran::of(&mut command).rows().iter().all(|row| row["kind"] != "warning"));
    let cache = rusqlite::Connection::open(project.path("nfs/gfx90a68.ukdb")).unwrap();
    cache.execute("UPDATE kern_db SET kernel_blob = x'00' WHERE id = 1", []).unwrap();
    warns(&mut command, "miopen-cache-corrupt", "gfx90a68.ukdb");
    warns(command.env("LD_PRELOAD", project.pretend_nfs()), "miopen-cache-shared", "on NFS");
}

#[test]
fn no_secret_is_printed() {
    let Some(project) = Project::any() else { return };
    let secret = "s3cr3tT0kenOfSomeLength";
    let url = format!("https://me:{secret}@example.org");
    let variables = [
        ("HF_TOKEN", secret),
        ("ROCM_API_KEY", secret),
        ("HIP_SOMETHING", secret),
        ("MIOPEN_MIRROR", &url),
        ("HIP_VISIBLE_DEVICES", "0,1"),
    ];
    let ran = Ran::of(project.command(&["doctor"]).envs(variables))
        .exits(0)
        .prints("HIP_VISIBLE_DEVICES=0,1");
    assert!(!(ran.stdout + &ran.stderr).contains(secret));
}

#[test]
fn a_comparison_shows_just_what_differs() {
    let Some(project) = Project::any() else { return };
    library(&project, "rocm/lib/librocblas.so.4.1", &[]);
    let good = Ran::of(&mut installation(&project)).exits(0).stdout;
    // As PowerShell's `>` saves it.
    project.write(
        "good.json",
        format!("\u{feff}{}", good.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    let differences = |command: &mut Command| {
        let rows = Ran::of(command.args(["--compare", "good.json"])).exits(0).rows();
        Value::from_iter(rows.iter().map(|row| json!([row["subject"], row["is_only_the_build"]])))
    };
    assert_eq!(differences(&mut installation(&project)), json!([]));
    library(&project, "rocm/lib/librocblas.so.4.1", &["-O2"]);
    assert_eq!(
        differences(installation(&project).env("HSA_XNACK", "1")),
        json!([["$HSA_XNACK", false], ["librocblas", true]])
    );
    project.write("notes.txt", "it works here\n");
    project.run("doctor --compare notes.txt").refuses(2, "doctor --json");
}

#[test]
#[ignore = "slow; CI runs it"]
fn an_older_hiprtc_that_cannot_compile_with_this_comgr() {
    let (Some(project), Some(old)) = (Project::with(Comgr::Rocm7_2), Project::with(Comgr::V3_0))
    else {
        return;
    };
    assert_eq!(problems(&mut doctor(&project), "broken-hiprtc"), [""; 0]);
    let mut command = installation(&project);
    let root = old.comgr.root_dir();
    let leftover = |name| root.join("usr/lib/x86_64-linux-gnu").join(name);
    let old_builtins = "libhiprtc-builtins.so.6";
    for name in ["libhiprtc.so.6", old_builtins] {
        fs::copy(leftover(name), project.path("rocm/lib").join(name)).unwrap();
    }
    project.write("copy", format!("cp {} rocm/lib", project.hiprtc().display()));
    Ran::of(&mut project.plain("sh copy")).exits(0);
    let found = problems(command.env("LD_LIBRARY_PATH", project.path("rocm/lib")), "broken-hiprtc");
    assert!(
        matches!(&found[..], [only] if only.contains("libhiprtc.so.6 cannot compile")),
        "{found:?}"
    );
}

#[test]
#[ignore = "slow; CI runs it"]
fn two_faulty_releases_are_named() {
    let (Some(old), Some(new)) =
        (Project::without_store(Comgr::Broken6_0), Project::without_store(Comgr::Broken6_1))
    else {
        return;
    };
    warns(&mut doctor(&old), "empty-hiprtc-header", "rocm60");
    old.kernel("k.hip", "#define VALUE 1");
    old.run("build k.hip --arch gfx90a").exits(5).says("is empty");
    warns(&mut doctor(&new), "broken-comgr", "exit(1)");
    warns(&mut doctor(&new), "broken-comgr", "-relink-builtin-bitcode-postop");
    assert_eq!(problems(&mut doctor(&new), "empty-hiprtc-header").len(), 0);
}

#[test]
#[ignore = "slow; CI runs it"]
fn each_gpu_is_compared_with_each_librarys_kernels() {
    // Their rocBLAS embeds plain bundles, and compressed ones.
    for project in Project::among([Comgr::V3_0, Comgr::Rocm7_2]) {
        let rocblas =
            if project.comgr == Comgr::V3_0 { "librocblas.so.4" } else { "librocblas.so.5" };
        gpu_node(&project, 1, 100305);
        library(&project, "rocm/lib/libhipblaslt.so.0", &[]);
        project.write("rocm/lib/hipblaslt/library/TensileLibrary_lazy_gfx942.dat", "");
        library(&project, "rocm/lib/libMIOpen.so.1", &[]);
        project.write("rocm/share/miopen/db/gfx90a.kdb", "");
        let real = project.comgr.library().with_file_name(rocblas);
        symlink(real, project.path("rocm/lib/libtorch_hip.so")).unwrap();
        let mut command = installation(&project);
        command.args(["--topology", "topology"]);
        let mut rows = |version: &str| {
            let rows = Ran::of(command.env("HSA_OVERRIDE_GFX_VERSION", version)).rows();
            move |check: &str| rows.iter().find(|row| row["check"] == check).map(Value::to_string)
        };

        let found = rows("");
        assert!(found("pytorch-kernels").unwrap().contains("HSA_OVERRIDE_GFX_VERSION=10.3.0"));
        assert!(found("hipblaslt-kernels").unwrap().contains("only for gfx942"));
        assert!(found("miopen-kernels").unwrap().contains("not for gfx1035"));
        let found = rows("10.3.0");
        assert_eq!(
            ["pytorch-kernels", "rocblas-kernels", "gfx-override"].map(found),
            [None, None, None]
        );
        assert!(rows("10.3")("gfx-override").unwrap().contains("not a version"));
        assert!(rows("11.0.0")("gfx-override").unwrap().contains("gfx1100 on a gfx1035"));
    }
}

#[test]
fn a_large_file_is_not_read_as_a_report() {
    let Some(project) = Project::any() else { return };
    project.write("weights", "{\"a\": 1, ".repeat(1_000));
    fs::File::options()
        .write(true)
        .open(project.path("weights"))
        .unwrap()
        .set_len(1 << 40)
        .unwrap();
    project.run("doctor --compare weights").refuses(2, "not one of doctor's");
}
