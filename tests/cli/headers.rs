//! Each style of source gets the headers that it was written for.

use object::{Object, ObjectSection, ObjectSymbol};

use crate::support::{Comgr, Project, Ran, corpus, elf};

const WHICH: &str = "#if defined(__HIPCC_RTC__)\n#define VALUE 1001\n\
    #elif defined(HIP_INCLUDE_HIP_HIP_RUNTIME_H)\n#define VALUE 1002\n#else\n#define VALUE 1003\n#endif";

#[test]
#[ignore = "slow; CI runs it"]
fn auto_tells_the_styles_apart() {
    let [builtin, system, none] = [1001, 1002, 1003];
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.write("common.h", "#include <hip/hip_runtime.h>");
    for (preamble, flags, expected) in [
        ("", "", builtin),
        ("// #include <hip/hip_runtime.h>", "", builtin),
        ("#include \"common.h\"", "", system),
        ("#include <cstdint>", "", system),
        ("", "-nogpuinc", none),
        ("", "--headers none", none),
        ("#include \"common.h\"", "--headers builtin", builtin),
        ("", "--headers system", system),
    ] {
        project.kernel("k.hip", &format!("{preamble}\n{WHICH}"));
        project.run(&format!("build k.hip {flags}")).exits(0);
        assert!(elf::stores(&project.read("k.hsaco"), expected), "{preamble} {flags}");
    }
}

#[test]
fn a_whole_hipcc_program_builds_where_there_are_system_headers() {
    for project in Project::each() {
        let ran = Ran::of(&mut project.command(&[
            "build",
            "--hermetic",
            &corpus("hip/saxpy_program.cpp"),
        ]));
        if project.comgr == Comgr::V2_8 {
            ran.exits(1).says("headers are not installed with this comgr");
            project.kernel("k.hip", "");
            project.run("build k.hip --arch gfx90a --headers system").refuses(5, "clang 19");
        } else {
            ran.exits(0);
            assert_eq!(elf::kernels(&project.read("saxpy_program.hsaco")), ["_Z5saxpyfPKfPfm"]);
        }
    }
}

/// Writes out the file that this release's libMIOpen embeds under the path's name, and the headers
/// that it includes. As in a checkout, those are in `src/kernels`.
fn extract_from_miopen(project: &Project, library: &object::File, path: &str) {
    let (stem, extension) = path.rsplit('/').next().unwrap().split_once('.').unwrap_or_default();
    let suffix = if extension.starts_with('h') { "_INCLUDE" } else { "" };
    let wanted = format!("MIOPEN_KERNEL_{}{suffix}", stem.to_uppercase());
    let symbol = library.dynamic_symbols().find(|symbol| symbol.name() == Ok(&wanted));
    let Some(symbol) = symbol.filter(|_| !project.path(path).exists()) else { return };
    let section = library.section_by_index(symbol.section_index().unwrap()).unwrap();
    let text = section.data_range(symbol.address(), symbol.size()).unwrap().unwrap();
    project.write(path, text.strip_suffix(b"\0").unwrap_or(text));
    for line in project.text(path).lines().filter(|line| line.starts_with("#include")) {
        let name = line.split(['"', '<', '>']).nth(1).unwrap();
        extract_from_miopen(project, library, &format!("MIOpen/src/kernels/{name}"));
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn miopens_own_naive_conv_builds_in_a_checkout_with_no_flag() {
    use Comgr::*;
    for (comgr, with_miopen) in [(V2_8, V3_0), (V3_0, V3_0), (Rocm7_2, Rocm7_2)] {
        let Some(project) = with_miopen.installed().and(Project::with(comgr)) else { continue };
        let library = std::fs::File::open(with_miopen.beside("libMIOpen.so.1")).unwrap();
        // SAFETY: nothing writes to an installed library.
        #[allow(unsafe_code)]
        let library = unsafe { memmap2::Mmap::map(&library) }.unwrap();
        let dir = "MIOpen/src/kernels/gpu_reference_kernel";
        extract_from_miopen(
            &project,
            &object::File::parse(&*library).unwrap(),
            &format!("{dir}/naive_conv.cpp"),
        );
        Ran::of(project.command(&["build", "naive_conv.cpp"]).current_dir(project.path(dir)))
            .exits(0);
        let kernels = elf::kernels(&project.read(format!("{dir}/naive_conv.hsaco")));
        assert!(kernels.len() > 50 && kernels.iter().all(|name| name.starts_with("naive_conv_")));
    }
}

/// Our stand-in, which 2.8 from conda needs, must agree with the header that 2.4 has.
#[test]
fn opencls_constants_are_the_same_on_every_version() {
    let stand_in =
        std::fs::read_to_string(crate::support::in_checkout("src/recipe/opencl_stub.h")).unwrap();
    let macros =
        stand_in.lines().filter_map(|line| line.strip_prefix("#define ")?.split(' ').next());
    let constants: Vec<&str> = macros
        .filter(|name| !name.starts_with("__") && !name.contains('(') && *name != "NULL")
        .collect();
    let source = format!(
        "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\nconstant double table[] = {{{}}};\n\
        kernel void k(global double *out) {{ *out = table[get_global_id(0)]; }}",
        constants.join(", ").replace(", NAN", "")
    );
    let tables: Vec<String> = Project::each()
        .map(|project| {
            project.write("k.cl", &source);
            let ir = project.run("build k.cl --emit ir -o -").exits(0).stdout;
            ir.lines()
                .find(|line| line.starts_with("@table"))
                .unwrap()
                .split_once("x double]")
                .unwrap()
                .1
                .to_owned()
        })
        .collect();
    assert!(
        constants.len() > 50 && tables.windows(2).all(|pair| pair[0] == pair[1]),
        "{tables:#?}"
    );
}
