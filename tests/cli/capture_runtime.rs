//! The null HIP runtime answers as a GPU would, or says that it cannot.

use crate::support::{Comgr, Project, Ran, in_checkout};

const HIP_7: &str = "libamdhip64.so.7";

fn python(fixture: &str) -> String {
    format!("python3 -B {}", in_checkout("tests/cli/fixtures").join(fixture).display())
}

#[test]
fn every_hip_reports_the_card() {
    for (comgr, hip) in [(Comgr::V2_4, "HIP 5"), (Comgr::V2_8, "HIP 6"), (Comgr::Rocm7_2, "HIP 7")]
    {
        let Some(project) = Project::with(comgr) else { continue };
        let dir = project.comgr.library().parent().unwrap().display().to_string();
        let source = in_checkout("tests/cli/fixtures/hip_client.c").display().to_string();
        let paths = format!("-L{dir} -Wl,-rpath,{dir}");
        Ran::of(&mut project.plain(&format!("cc -w {source} -o client {paths} -lamdhip64")))
            .exits(0);
        for (gpu, seen) in [
            (
                "--gpu MI250X --devices 8",
                "8 x gfx90a:sramecc+:xnack-, 110 CUs, wave 64, 64 GiB, 9.0",
            ),
            ("--gpu 7900xtx", "1 x gfx1100, 48 CUs, wave 32, 24 GiB, 11.0"),
            (
                "--arch gfx942:xnack+ --cus 38",
                "1 x gfx942:sramecc+:xnack+, 38 CUs, wave 64, 64 GiB, 9.4",
            ),
        ] {
            let ran = project.run(&format!("capture {gpu} --out a.capture -- ./client")).exits(2);
            ran.says(seen)
                .says(hip)
                .says("all is well, and error 1 is hipErrorInvalidValue")
                .says("does not use comgr: its kernels are built in");
        }
    }
}

#[test]
fn frameworks_get_the_answers_that_they_insist_on() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    let capture = |options: &str, variable: &str| {
        let line =
            format!("capture {options} --out a.capture -- {} {HIP_7}", python("hip_answers.py"));
        let (name, value) = variable.split_once('=').unwrap();
        Ran::of(project.command(&Vec::from_iter(line.split(' '))).env(name, value)).exits(2)
    };
    capture("--gpu MI300X --devices 2", "HIP_VISIBLE_DEVICES=0")
        .says("2 x gfx942:sramecc+:xnack- and in the topology 90402 90402\n")
        .says("answered \"not supported\" to hipIpcGetMemHandle");
    capture("--gpu RX6700XT", "HSA_OVERRIDE_GFX_VERSION=10.3.0")
        .says("1 x gfx1030 and in the topology 100300\n")
        .says("makes the RX6700XT a gfx1030");
    capture("--arch gfx1010 --cus 20", "HSA_XNACK=0").says("1 x gfx1010:xnack- and");
}

#[test]
fn no_function_succeeds_and_leaves_its_output_untouched() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    let program =
        format!("{} {HIP_7} /usr/include/hip/hip_runtime_api.h", python("hip_outputs.py"));
    let ran = project.run(&format!("capture --gpu MI300X --once --out a.capture -- {program}"));
    let ran = ran.says("called many");
    assert!(!ran.stderr.contains("wrote nothing"), "{}", ran.stderr);
}

#[test]
fn it_tells_why_nothing_was_captured() {
    let Some(project) = Project::with(Comgr::Rocm7_2) else { return };
    let (allocate, load) = ("hip.hipMalloc(out, 8)", "hip.hipModuleLoadData(out, b'code')");
    let hiprtc = "c.CDLL('libhiprtc.so.7')";
    for (steps, said) in [
        (&[][..], "fallen back to the CPU"),
        (&[allocate], "does not use comgr: its kernels are built in"),
        (&[allocate, load], "it does not use comgr, as Triton"),
        (&[hiprtc, allocate, load], "own kernel cache was probably warm"),
    ] {
        let start =
            format!("import ctypes as c; hip = c.CDLL('{HIP_7}'); out = c.byref(c.c_void_p())");
        project.write("p.py", [&[&*start], steps].concat().join("\n"));
        project.run("capture --gpu MI300X --once --out a.capture -- python3 p.py").refuses(2, said);
    }
}
