//! Compiles the two libraries that the program carries inside itself. Stable cargo cannot
//! give a package the built file of another.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    // It must load under any glibc, and those before 2.36 know no packed relocations.
    let no_libc = ["-Clink-arg=-nostdlib", "-Clink-arg=-Wl,-z,defs,-z,nopack-relative-relocs"];
    compile("crates/interposer/src", "interposer", &no_libc);
    compile("crates/null-hip/src", "null_hip", &[]);
}

fn compile(dir: &str, name: &str, options: &[&str]) {
    println!("cargo::rerun-if-changed={dir}");
    let variable = |name| env::var_os(name).expect("cargo sets it");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(Path::new(dir).join("lib.rs")).args(options);
    rustc.args(["--crate-name", name, "--crate-type=cdylib", "--edition=2024"]);
    rustc
        .args(["-Cpanic=abort", "-Copt-level=s", "-Clto", "-Cstrip=symbols", "--target"])
        .arg(variable("TARGET"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg("-o").arg(Path::new(&variable("OUT_DIR")).join(format!("{name}.so")));
    assert!(rustc.status().expect("rustc runs").success(), "{dir} does not compile");
}
