//! Compiles the interposer, which the program carries inside itself.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/intercept/interposer");
    let variable = |name| env::var_os(name).expect("cargo sets it");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([
        "src/intercept/interposer/lib.rs",
        "--crate-name=interposer",
        "--crate-type=cdylib",
        "--edition=2024",
    ]);
    rustc
        .args(["-Cpanic=abort", "-Copt-level=s", "-Clto", "-Cstrip=symbols", "--target"])
        .arg(variable("TARGET"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg("-o").arg(Path::new(&variable("OUT_DIR")).join("interposer.so"));
    assert!(rustc.status().expect("rustc runs").success(), "the interposer does not compile");
}
