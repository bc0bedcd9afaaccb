//! Each style of source gets the headers that it was written for.

use object::{Object, ObjectSection, ObjectSymbol};

use crate::support::{Comgr, Project, Ran, corpus, elf};

const WHICH: &str = "#if defined(__HIPCC_RTC__)\n#define VALUE 1001\n\
    #elif defined(HIP_INCLUDE_HIP_HIP_RUNTIME_H)\n#define VALUE 1002\n#else\n#define VALUE 1003\n#endif";

#[test]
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

/// Writes out the files that the installed libMIOpen embeds under these names.
fn extract_from_miopen(project: &Project, names: &[&str]) {
    let library = std::fs::read(Comgr::V3_0.beside("libMIOpen.so.1")).unwrap();
    let library = object::File::parse(&*library).unwrap();
    for name in names {
        let (stem, extension) = name.split_once('.').unwrap();
        let suffix = if extension.starts_with('h') { "_INCLUDE" } else { "" };
        let wanted = format!("MIOPEN_KERNEL_{}{suffix}", stem.to_uppercase());
        let symbol =
            library.dynamic_symbols().find(|symbol| symbol.name() == Ok(&wanted)).expect(name);
        let section = library.section_by_index(symbol.section_index().unwrap()).unwrap();
        let text = section.data_range(symbol.address(), symbol.size()).unwrap().unwrap();
        project.write(name, text.strip_suffix(b"\0").unwrap_or(text));
    }
}

#[test]
fn miopens_own_naive_conv_builds_with_no_flag() {
    let Some(with_miopen) = Comgr::V3_0.installed() else { return };
    for project in [Comgr::V2_8, with_miopen].into_iter().filter_map(Project::with) {
        let headers = [
            "miopen_cstdint.hpp",
            "miopen_limits.hpp",
            "miopen_type_traits.hpp",
            "stride_array.hpp",
        ];
        extract_from_miopen(&project, &[&headers[..], &["naive_conv.cpp"]].concat());
        project.run("build naive_conv.cpp").exits(0);
        let kernels = elf::kernels(&project.read("naive_conv.hsaco"));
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
