//! A small source tree in MIOpen's layout, and logs of its kernels.

use super::miopen::{Cache, read_cache};
use super::{Project, Ran, corpus};

pub const LOG_HEAD: &str = "MIOpen(HIP): Info [get_device_name] Raw device name: gfx90a:sramecc+:xnack-\n\
    MIOpen(HIP): Info2 [SQLiteBase] Initializing user database file \"/cache/gfx90a68.ukdb\"\n";

pub fn log_line(source: &str, options: &str) -> String {
    format!(
        "MIOpen(HIP): Info2 [LoadBinary] Loading binary for: \"{source}.o\"; args: {options} -mcpu=gfx90a\n"
    )
}

impl Project {
    /// Each kernel stores `VALUE`. Also writes `a.log`, with two keys of `fill.cl`.
    pub fn with_tree(self) -> Self {
        let store = "{ *out = VALUE; }\n";
        self.write("tree/CMakeLists.txt", "rocm_setup_version(VERSION 3.4.0)\n");
        self.write("tree/src/kernels/value.h", "#ifndef VALUE\n#error no value\n#endif\n");
        self.write(
            "tree/src/kernels/fill.cl",
            format!("#include \"value.h\"\nkernel void k(global int *out) {store}"),
        );
        self.write(
            "tree/src/kernels/deep/fill.cpp",
            format!("#include <value.h>\nextern \"C\" __global__ void k(int *out) {store}"),
        );
        let read = |name| std::fs::read_to_string(corpus(name)).unwrap();
        self.write("tree/src/kernels/kernel.inc", read("assembly/kernel.inc"));
        let assembly = read("assembly/negate.s")
            .replace("0x80000000", "VALUE")
            .replace("kernel.inc", "../kernel.inc");
        self.write("tree/src/kernels/asm/fill.s", assembly);
        self.write(
            "a.log",
            [
                LOG_HEAD,
                &log_line("fill.cl", " -DVALUE=111111"),
                &log_line("fill.cl", "-DVALUE=222222  -DB"),
            ]
            .concat(),
        );
        self
    }

    /// Into `out`, from the tree.
    pub fn prewarm(&self, line: &str) -> Ran {
        self.run(&format!("prewarm --miopen tree --out out {line}"))
    }

    pub fn cache(&self, name: &str) -> Cache {
        read_cache(&self.path(name))
    }
}
