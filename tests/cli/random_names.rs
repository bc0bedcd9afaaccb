//! A source that never saw its name is a hit under any other, with no front end.

use crate::support::{Comgr, Project, Ran, elf};

const PREAMBLE: &str = "#define CAT(a, b) a##b\n\
    constexpr int count(const char *text) { return *text ? (*text == '+') + count(text + 1) : 0; }\n";

/// No random directory has a plus sign, so only the last name changes the code.
const NAMES: [&str; 3] = ["/tmp/a/k.cu", "/tmp/b/k.cu", "/tmp/+/+.cu"];
/// Pairs of declarations, and a statement that sets `n`.
const READERS: [(&str, &str); 9] = [
    ("", "constexpr int n = count(__FILE__);"),
    ("", "constexpr int n = count(CAT(__FILE_, NAME__));"),
    ("", "constexpr int n = count(CAT(__builtin_, FILE)());"),
    (
        "template <class T> constexpr int of(T) { return count(__PRETTY_FUNCTION__); }",
        "constexpr struct {} unnamed; constexpr int n = of(unnamed);",
    ),
    (
        "#define TIMES (count(__BASE_FILE__) ? 4 : 2)",
        "int n = 0;\n#pragma unroll TIMES\nfor (int i = 0; i < 8; i++) n ^= out[n & 7];",
    ),
    ("#if __has_include(\"+.cu\")\n#define N 1\n#else\n#define N 0\n#endif", "int n = N;"),
    ("#if __has_include(\"../+/+.cu\")\n#define N 1\n#else\n#define N 0\n#endif", "int n = N;"),
    (
        "#if __has_include(<../input/tmp/+/+.cu>)\n#define N 1\n#else\n#define N 0\n#endif",
        "int n = N;",
    ),
    ("", "int n = __builtin_FILE()[*out];"),
];

fn write(project: &Project, (declarations, statement): (&str, &str)) {
    let kernel =
        format!("extern \"C\" __global__ void k(int *out) {{ {statement} *out = 100000 + n; }}");
    project.write("k.hip", format!("{PREAMBLE}{declarations}\n{kernel}\n"));
}

/// Returns how many workers ran.
fn workers_for(project: &Project, client: &str, name: &str, options: &str) -> usize {
    let line = format!("{client} 1 k.hip as={name} --offload-arch=gfx90a");
    let ran = project.under_run(&format!("--debug-log - {options}"), &line).exits(0);
    ran.stderr.matches("worker ended").count()
}

#[test]
fn the_second_random_name_starts_no_worker() {
    for project in Project::among([Comgr::V2_8, Comgr::V2_4, Comgr::Rocm7_2]) {
        let client = project.hiprtc_client();
        for (value, names) in [(1, ["", ""]), (2, [NAMES[0], NAMES[2]])] {
            project
                .write("k.hip", format!("__global__ void k(int *out) {{ *out = 10000{value}; }}"));
            // ROCm 5.2's hiprtc makes up no name.
            let names = names.map(|it| {
                if it.is_empty() && project.comgr == Comgr::V2_4 { "CompileSource" } else { it }
            });
            assert!(workers_for(&project, &client, names[0], "") > 0);
            assert_eq!(workers_for(&project, &client, names[1], ""), 0, "{names:?}");
            assert!(elf::stores(&project.read("k.hip.co"), 100_000 + value));
        }
        assert!(workers_for(&project, &client, NAMES[1], "--no-shortcuts") > 0);
    }
}

#[test]
fn an_edit_to_a_header_ends_the_proof() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    let client = format!("{} 1 -Idir", project.hiprtc_client());
    write(&project, ("#include <n.h>", "constexpr int n = N;"));
    for (name, value, n) in [
        (NAMES[0], "0", 0),
        (NAMES[1], "count(__BASE_FILE__)", 0),
        (NAMES[2], "count(__BASE_FILE__)", 2),
    ] {
        project.write("dir/n.h", format!("#define N {value}\n"));
        project.under_run("", &format!("{client} k.hip as={name} --offload-arch=gfx90a")).exits(0);
        assert!(elf::stores(&project.read("k.hip.co"), 100_000 + n), "{name}");
    }
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_source_that_reads_its_name_gets_its_own_code() {
    for project in Project::among([Comgr::V2_8, Comgr::Rocm7_2]) {
        let client = project.hiprtc_client();
        let code = |under_run: bool, name: &str| {
            let line = format!("{client} 1 k.hip as={name} --offload-arch=gfx90a");
            match under_run {
                true => project.under_run("", &line),
                false => Ran::of(project.plain(&line).env("AMD_COMGR_CACHE", "0")),
            }
            .exits(0);
            project.read("k.hip.co")
        };
        for reader in READERS {
            write(&project, reader);
            let [first, _, last] = NAMES.map(|name| code(true, name));
            if reader.1.contains("[*out]") {
                assert!(last.windows(NAMES[2].len()).any(|it| it == NAMES[2].as_bytes()));
                continue;
            }
            let [first, last, alone] =
                [first, last, code(false, NAMES[2])].map(|it| elf::substance(&it));
            assert!(last == alone && last != first, "{reader:?}");
        }
    }
}
