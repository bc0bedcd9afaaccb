//! `build` leaves the meaning of an option to clang's driver.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Comgr, PROGRAM, Project, Ran, elf, installed_program};

const DEFAULT_VALUE: &str = "#ifndef VALUE\n#define VALUE 111111\n#endif";

fn write_database(project: &Project, entries: impl IntoIterator<Item = (String, String)>) {
    let entry = |(file, command)| json!({ "directory": project.path(""), "file": file, "command": command });
    project.write(
        "compile_commands.json",
        Value::from_iter(entries.into_iter().map(entry)).to_string(),
    );
}

fn entry_command(project: &Project, compiler: &str, options: &str) -> Command {
    let command =
        format!("{compiler} -x hip --offload-arch=gfx90a -nogpuinc {options} -c k.hip -o k.o");
    write_database(project, [("k.hip".into(), command)]);
    project.command(&["build", "--compile-commands", ".", "-o", "out"])
}

fn entry(project: &Project, compiler: &str, options: &str) -> Vec<u8> {
    Ran::of(&mut entry_command(project, compiler, options)).exits(0);
    project.read("out")
}

#[test]
fn an_option_keeps_its_own_value_and_no_more() {
    for project in Project::each() {
        project.kernel("k.hip", DEFAULT_VALUE);
        project.write("inc/none.h", "");
        for option in [
            "--param ssp-buffer-size=4",
            "-B /usr/bin",
            "-cxx-isystem inc",
            "--include-directory inc",
            "-z now",
            "-Xcuda-ptxas -O0",
        ] {
            let options = format!("{option} -DVALUE=222222");
            assert!(elf::stores(&entry(&project, "clang++", &options), 222222), "{option}");
            let separator = if option.starts_with("--") { "--" } else { "" };
            project.build(&format!("k.hip {separator} {options}")).exits(0);
            assert!(elf::stores(&project.read("out"), 222222), "{option}");
        }
        project.build("-pthread k.hip -B").refuses(2, "-B: its value is missing");
        project.build("k.hip -B -DVALUE=2").refuses(2, "-B: it takes the next word");
        project.build("k.hip -pthread -emit-ast").refuses(2, "-emit-ast: with it");
    }
}

#[test]
fn an_option_that_comgr_cannot_follow_is_named() {
    for project in Project::each() {
        project.kernel("k.hip", DEFAULT_VALUE);
        let ran = project.build("k.hip -fno-common -gmodules -pthread").exits(3);
        assert!(ran.stderr.contains("with -gmodules, this comgr fails"), "{}", ran.stderr);
    }
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("k.hip", DEFAULT_VALUE);
    project.build("k.hip -- --hip-device-lib=my.bc").refuses(2, "--hip-device-lib=my.bc: this");
}

#[test]
fn a_response_file_is_read_however_it_was_saved() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", DEFAULT_VALUE);
    let text = "\u{feff}-DVALUE=222222\r\n@empty.rsp k.hip\r\n";
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    project.write("empty.rsp", "");
    for saved in [text.as_bytes(), &utf16] {
        project.write("flags.rsp", saved);
        project.build("@flags.rsp").exits(0);
        assert!(elf::stores(&project.read("out"), 222222));
    }
    project.write("flags.rsp", "@flags.rsp");
    project.build("k.hip @flags.rsp").refuses(2, "does one name itself");
}

#[test]
fn an_entry_has_the_defaults_of_its_own_compiler() {
    for project in Project::each() {
        project.kernel(
            "k.hip",
            "#ifdef __OPTIMIZE__\n#define VALUE 111111\n#else\n#define VALUE 222222\n#endif",
        );
        assert!(elf::stores(&entry(&project, "/usr/bin/clang++", "-g"), 222222));
        assert!(elf::stores(&entry(&project, "hipcc", "-g"), 111111));
        let mut appended = entry_command(&project, "hipcc", "");
        Ran::of(appended.env("HIPCC_COMPILE_FLAGS_APPEND", "-O0")).exits(0);
        assert!(elf::stores(&project.read("out"), 222222));
        if project.comgr != Comgr::V2_4 {
            project.kernel("k.hip", "constexpr typeof(1) VALUE = __cplusplus;");
            assert!(elf::stores(&entry(&project, "hipcc", ""), 201703));
        }
    }
}

#[test]
fn the_hosts_options_leave_the_device_code_alone() {
    for project in Project::each() {
        project.kernel("k.hip", DEFAULT_VALUE);
        for more in ["", "--link"] {
            let [plain, with_lto] = ["", "-flto=thin"].map(|option| {
                project.build(&format!("k.hip -O1 {more} {option} --emit asm")).exits(0);
                Vec::from_iter(
                    project
                        .text("out")
                        .lines()
                        .filter(|it| it.starts_with("\ts_") || it.starts_with("\tv_"))
                        .map(String::from),
                )
            });
            assert!(!plain.is_empty() && plain == with_lto, "{more}");
        }
        let log =
            project.run(&format!("show --log {}", project.build("k.hip -flto=thin").id())).stdout;
        assert!(log.contains("\"-cc1\"") && !log.contains("\"-flto-unit\""), "{log}");
    }
}

#[test]
fn variants_of_one_source_link() {
    for project in Project::each() {
        let kernel = "#include \"value.h\"\nstatic __attribute__((global, used)) void k(int *o) { *o = VALUE; }";
        project.write("k.hip", kernel);
        for (output, options, header) in [
            ("a", "-DVALUE=111111", ""),
            ("b", "-DVALUE=222222", ""),
            ("c", "", "#define VALUE 333333"),
            ("d", "", "#define VALUE 444444"),
        ] {
            project.write("value.h", header);
            project.build(&format!("k.hip -fgpu-rdc {options} --emit bc -o {output}.bc")).exits(0);
        }
        project.build("a.bc b.bc c.bc d.bc --link").exits(0);
        assert_eq!(elf::kernels(&project.read("out")).len(), 4);
    }
}

#[test]
fn a_header_of_the_user_is_a_dependency_wherever_it_lies() {
    for project in Project::each() {
        project.kernel("k.hip", "#include \"vendor/own.h\"\n#include <system.h>");
        project.write("vendor/own.h", "#define VALUE 1");
        project.write("vendor/system.h", "\n");
        let vendor = project.absolute("vendor");
        project
            .build(&format!("{} -isystem {vendor} -MMD -MT k", project.absolute("k.hip")))
            .exits(0);
        assert_eq!(
            project.text("out.d"),
            format!("k: {} \\\n  {vendor}/own.h\n", project.absolute("k.hip"))
        );
    }
}

#[test]
fn a_dependency_file_never_replaces_an_input() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#include \"value.h\"");
    project.write("value.h", DEFAULT_VALUE);
    for input in ["k.hip", "./value.h"] {
        let before = project.read(input);
        project.build(&format!("k.hip -MMD -MF {input}")).exits(2).says("would be overwritten");
        assert_eq!(project.read(input), before);
    }
}

#[test]
fn an_undefined_symbol_fails_the_link() {
    for project in Project::each() {
        project.kernel("k.hip", DEFAULT_VALUE);
        project.build("k.hip -finstrument-functions").exits(1).says("undefined symbol");
    }
}

#[test]
fn ir_keeps_the_functions_that_no_kernel_calls() {
    for project in Project::each() {
        let start = "target triple = \"amdgcn-amd-amdhsa\"\ndefine";
        project.write("k.ll", format!("{start} i32 @f() {{ ret i32 111111 }}"));
        assert!(elf::stores(&project.built("k.ll", false), 111111));
        if project.comgr == Comgr::V3_0 {
            let body =
                "%x = load fp128, ptr %p\n%q = fdiv fp128 %x, %x\nstore fp128 %q, ptr %p\nret void";
            project.write("k.ll", format!("{start} void @f(ptr %p) {{\n{body}\n}}"));
            project.build("k.ll").exits(3).says("unsupported library call");
            let ran =
                project.run("minimize k.ll --arch gfx90a -O0 --time-limit 60 --out crash --json");
            assert_eq!(ran.exits(0).row()["workarounds"], json!([]));
        }
    }
}

#[test]
fn the_name_of_a_file_never_becomes_a_directory() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", DEFAULT_VALUE);
    let build = |more: &str| {
        project.run(&format!(
            "build k.hip -nogpuinc --offload-arch=gfx906 --offload-arch=gfx90a {more}"
        ))
    };
    for (options, output) in [("-c", "k.o"), ("-c", "k"), ("", "k.hipfb")] {
        build(&format!("{options} -o {output}")).refuses(2, "--emit bundle");
        assert!(!project.path(output).exists());
    }
    build("--genco -o k.hipfb").exits(0);
    build("--emit bundle -o expected").exits(0);
    assert!(project.read("k.hipfb") == project.read("expected"));
    build("-o rocm-6.4").exits(0);
    assert!(project.path("rocm-6.4/k.gfx906.hsaco").exists());
    project.build("k.hip -c").exits(0).says("host code is not compiled");
}

#[test]
fn a_file_that_an_option_asks_for_is_written_each_time() {
    for project in Project::each() {
        project.kernel("k.hip", DEFAULT_VALUE);
        for (option, file, text) in [
            ("-fsave-optimization-record", "out.opt.yaml", "--- !Analysis"),
            ("-foptimization-record-file=r.yaml", "r.yaml", "--- !Analysis"),
            ("-Wl,-Map=k.map", "k.map", ".text"),
        ] {
            for _ in 0..2 {
                project.built(&format!("k.hip {option}"), false);
                assert!(project.text(file).contains(text), "{option}");
                std::fs::remove_file(project.path(file)).unwrap();
            }
            entry(&project, "hipcc", &format!("{option} -ftime-trace"));
            assert!(!project.path(file).exists());
        }
        project.build("k.hip -ftime-trace=t.json").refuses(2, "-ftime-trace");
    }
}

#[test]
fn entries_share_the_built_in_header() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    project.write("k.hip", "__global__ void k() {}");
    let peak = "import resource, subprocess, sys\n\
        subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)\n\
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)";
    let [_, few, many] = [1, 10, 500].map(|count| {
        write_database(
            &project,
            vec![("k.hip".into(), "hipcc --offload-arch=gfx90a -c k.hip".into()); count],
        );
        let line =
            ["python3", "-c", peak, PROGRAM, "build", "--compile-commands", ".", "-o", "out/"];
        Ran::of(&mut project.program(&line)).exits(0).stdout.trim().parse::<u32>().unwrap()
    });
    assert!(many < few + 50, "{few} MB, and then {many} MB");
}

#[test]
fn selecting_entries_resolves_each_path_once() {
    let Some(project) = installed_program("strace").and(Project::any()) else { return };
    let files = Vec::from_iter((0..50).map(|number| format!("k{number}.hip")));
    files.iter().for_each(|file| project.write(file, "//"));
    write_database(&project, files.iter().map(|file| (file.clone(), format!("hipcc -c {file}"))));
    let mut command = project.launched_by(&["strace", "-e", "trace=%file", "-o", "trace"]);
    command.args(["build", "--compile-commands", "."]).args(&files).arg("trace");
    Ran::of(&mut command).refuses(2, "has no entry for trace");
    assert!((1..5).contains(&project.text("trace").matches("/k0.hip").count()));
}
