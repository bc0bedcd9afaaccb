//! A program that uses the library, and has comgr loaded before the sandbox starts.

use std::fs;

use amd_comgr_sys::libloading::Library;
use comgr_sandbox::{Compiler, Outcome, Store};

/// `scripts/test` has seen to it that the distribution's is there.
const COMGR: &str = "/usr/lib/x86_64-linux-gnu/libamd_comgr.so";

fn main() {
    #[allow(unsafe_code)]
    // SAFETY: comgr's initialisers are those that any program linked to it runs.
    let comgr = unsafe { Library::new(COMGR) };
    comgr_sandbox::init();
    // Arguments choose among the other tests.
    if std::env::args().len() > 1 {
        return;
    }
    if comgr.is_err() && std::env::var_os("CI").is_none() {
        return eprintln!("SKIPPED preloaded: no {COMGR} (see scripts/toolchains)");
    }

    let dir = tempfile::tempdir().unwrap();
    let source = dir.path().join("k.hip");
    fs::write(
        &source,
        "#include \"value.h\"\n__attribute__((global)) void k(int *out) { *out = VALUE; }",
    )
    .unwrap();
    let store = Store::open(dir.path().join("store")).unwrap();
    let compiler = Compiler::new(&store, Some(COMGR.as_ref())).unwrap();
    for (value, cached) in [(111111_u32, false), (111111, true), (222222, false)] {
        fs::write(dir.path().join("value.h"), format!("#define VALUE {value}")).unwrap();
        let built = compiler.build(&source, "gfx90a", &["-nogpuinc"]).unwrap();
        let Outcome::Ok(object) = built.outcome else { panic!("{}", built.diagnostics) };
        assert!(built.cached == cached && object.chunks(4).any(|word| word == value.to_le_bytes()));
    }
}
