//! Generated kernels, options, edits, moves, variables and installations give the same with every shortcut as with none.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Comgr, Project, Ran, Random, elf};

/// In each build. A fork server's later jobs may differ from its first.
const FILES: usize = 5;

/// Lets a kernel tell whether comgr has found its own include directory.
const PREAMBLE: &str = "#include \"near.h\"\n#include <far.h>\n\
    #if __has_include(<installed.h>)\n#include <installed.h>\n#else\n#define INSTALLED 7\n#endif\n\
    #define CAT(a, b) a##b\n\
    template <class T> constexpr int size_of_name(T) { return sizeof(__PRETTY_FUNCTION__); }\n\
    int host_only();\n\
    __attribute__((host, device)) inline int reaches_host() { return host_only(); }\n";

const TERMS: [&str; 8] = [
    "NEAR",
    "FAR",
    "INSTALLED",
    "GIVEN",
    "__LINE__",
    "__COUNTER__",
    "out[1]",
    "sizeof(__FILE_NAME__)",
];
/// These need the built-in header.
const HIP_TERMS: [&str; 7] = [
    "threadIdx.x",
    "sqrtf(out[2])",
    "__shfl(out[3], 1)",
    "atomicAdd(out, 1)",
    "(__syncthreads(), 1)",
    "__half2float(__float2half(out[4]))",
    "make_int2(out[5], 2).x",
];
/// What depends on where the tree is, or does not compile.
const RARE_TERMS: [&str; 9] = [
    "sizeof(__FILE__)",
    "sizeof(CAT(__BASE_, FILE__))",
    "__builtin_FILE()[out[6]]",
    "size_of_name([] {})",
    "HEADER_NAME",
    "(1 ? 2 : sizeof(__FILE__))",
    "(1 << 40)",
    "reaches_host()",
    "undeclared",
];
const OPTIONS: [&str; 12] = [
    "",
    "",
    "",
    "-O0",
    "-O1 -DUNUSED=1",
    "-ffast-math -DNDEBUG",
    "-std=c++20",
    "-Wall -Werror",
    "--emit asm",
    "--hermetic",
    "-g",
    "-funique-internal-linkage-names -O0",
];

/// Only the last changes what is read, and only from outside the tree.
const VARIABLES: [(&str, &str); 5] = [
    ("UNREAD", "1"),
    ("CPATH", "/nonexistent"),
    ("HIP_PATH", "/nonexistent"),
    ("CPLUS_INCLUDE_PATH", "."),
    ("CPATH", "elsewhere"),
];

struct Trial<'a> {
    project: &'a Project,
    /// The first is in use.
    installations: Vec<PathBuf>,
    variable: (&'static str, &'static str),
    random: Random,
    tree: String,
    has_header: bool,
    options: &'static str,
    given: u32,
    counts: BTreeMap<String, usize>,
}

impl Trial<'_> {
    fn write_kernel(&mut self, number: usize) {
        let usual = [&TERMS[..], if self.has_header { &HIP_TERMS } else { &[] }].concat();
        let mut terms: Vec<&str> = (0..4).map(|_| self.random.pick(&usual)).collect();
        if self.random.below(3) == 0 {
            terms.push(self.random.pick(&RARE_TERMS));
        }
        let (base, terms) = (100_000 + self.random.below(1000), terms.join(" + "));
        let kernel = format!(
            "extern \"C\" __attribute__((global)) void k(int *out) {{ *out = {base} + {terms}; }}"
        );
        self.project
            .write(format!("{}/src/k{number}.hip", self.tree), format!("{PREAMBLE}{kernel}\n"));
    }

    /// Few values, so that an edit is often undone. A `far.h` in `first` hides the other.
    fn edit_header(&mut self, which: usize) {
        let value = 1000 * self.random.below(3);
        let far = format!("#define FAR {value}\nconstexpr int HEADER_NAME = sizeof(__FILE__);\n");
        let (name, text) = match which {
            0 => ("src/near.h", format!("#define NEAR {value}\n")),
            1 => ("last/far.h", far),
            _ => ("first/far.h", far),
        };
        let path = self.project.path(&self.tree).join(name);
        if which < 2 || fs::remove_file(&path).is_err() {
            self.project.write(path, text);
        }
    }

    fn change_something(&mut self) {
        match self.random.below(14) {
            0..=3 => {
                let other = format!(
                    "tree-{}-{}",
                    self.random.below(1 << 32),
                    "x".repeat(self.random.below(4))
                );
                fs::rename(self.project.path(&self.tree), self.project.path(&other)).unwrap();
                self.tree = other;
            }
            4 | 5 => {
                let which = self.random.below(3);
                self.edit_header(which);
            }
            6 => {
                (self.options, self.given) =
                    (self.random.pick(&OPTIONS), self.random.below(3) as u32)
            }
            7 => {
                self.has_header = self.random.below(3) > 0;
                (0..FILES).for_each(|number| self.write_kernel(number));
            }
            8 => self.variable = self.random.pick(&VARIABLES),
            9 | 10 => self.installations.rotate_left(1),
            11 => self.given = self.random.below(3) as u32,
            _ => {
                let number = self.random.below(FILES);
                self.write_kernel(number);
            }
        }
    }

    fn build(&self, from_inside: bool, name: &str, more: &str) -> (Ran, BTreeMap<String, Value>) {
        let tree =
            if from_inside { String::new() } else { self.project.absolute(&self.tree) + "/" };
        let files: Vec<String> =
            (0..FILES).map(|number| format!("{tree}src/k{number}.hip")).collect();
        let line = format!(
            "build {} --headers {} -I{tree}first -I{tree}last -DGIVEN={} {} --arch gfx90a --json -o {}/ {more}",
            files.join(" "),
            if self.has_header { "builtin" } else { "none" },
            self.given,
            self.options,
            self.project.absolute(name),
        );
        let mut command = self.project.command(&line.split_whitespace().collect::<Vec<_>>());
        let dir = self.project.path(if from_inside { &self.tree } else { "" });
        command.env("COMGR_SANDBOX_COMGR", &self.installations[0]).envs([self.variable]);
        let ran = Ran::of(command.current_dir(dir));
        let rows: BTreeMap<_, _> =
            ran.rows().into_iter().map(|row| (row["source"].to_string(), row)).collect();
        assert_eq!(rows.len(), FILES, "{line}\n{}", ran.stderr);
        (ran, rows)
    }

    fn compare(&mut self) {
        let from_inside = self.random.below(3) == 0;
        let server = self.random.pick(&["", "", "--no-server"]);
        let (on, rows) = self.build(from_inside, "on", server);
        let plain = format!("--no-shortcuts --retry --store {}", self.project.absolute("plain"));
        let (off, expected) = self.build(from_inside, "off", &plain);
        assert_eq!((on.code, diagnostics(&on)), (off.code, diagnostics(&off)), "{}", self.options);
        for (row, expected) in rows.values().zip(expected.values()) {
            assert_eq!(row["outcome"], expected["outcome"], "{row}");
            let [on, off] = [row, expected]
                .map(|row| row["output"].as_str().map(|path| self.project.read(path)));
            // Debug information names comgr's temporary directory.
            let is_same = match on.zip(off) {
                Some((on, off)) if self.options == "-g" => {
                    elf::substance(&on) == elf::substance(&off)
                }
                Some((on, off)) => on == off,
                None => row["outcome"] != "ok",
            };
            assert!(
                is_same,
                "{row} {}\n{}",
                self.options,
                self.project.text(&format!("{}/src/k0.hip", self.tree))
            );

            let ending =
                if row["cached"] == true { "hit" } else { row["outcome"].as_str().unwrap() };
            for what in self
                .project
                .shortcuts(row["id"].as_str().unwrap())
                .into_iter()
                .chain([ending.into()])
            {
                *self.counts.entry(what).or_default() += 1;
            }
        }
    }
}

/// Those in the user's own files, in no particular order.
fn diagnostics(ran: &Ran) -> Vec<&str> {
    let is_own = |line: &&str| line.contains(": warning: ") || line.contains(": error: ");
    let mut lines: Vec<&str> =
        ran.stderr.lines().filter(is_own).filter(|line| !line.contains("$TMPDIR")).collect();
    lines.sort();
    lines
}

/// Copies of comgr 2.8 on tmpfs, where a library is mapped otherwise than from a disk. The first two
/// are the same byte for byte.
fn in_memory() -> (TempDir, Vec<PathBuf>) {
    let root = tempfile::tempdir_in("/dev/shm").unwrap();
    let install = |(name, value)| {
        let dir = root.path().join(name);
        Comgr::V2_8.install_copy(&dir);
        fs::create_dir(dir.join("include")).unwrap();
        fs::write(dir.join("include/installed.h"), format!("#define INSTALLED {value}\n")).unwrap();
        dir
    };
    let installations = [("a", 11), ("same", 11), ("other", 13)].map(install).into();
    (root, installations)
}

/// `None` stands for the copy on tmpfs.
fn compare(comgr: Option<Comgr>, jobs: usize) {
    let Some(project) = Project::with(comgr.unwrap_or(Comgr::V2_8)) else { return };
    let copy = comgr.is_none().then(in_memory);
    let mut trial = Trial {
        project: &project,
        installations: copy.as_ref().map_or(vec![project.comgr.library()], |(_, all)| all.clone()),
        variable: VARIABLES[0],
        random: Random::new(comgr.map_or(u8::MAX, |it| it as u8)),
        tree: "tree".into(),
        has_header: true,
        options: "",
        given: 0,
        counts: BTreeMap::new(),
    };
    project.write("elsewhere/installed.h", "#define INSTALLED 17\n");
    (0..2).for_each(|which| trial.edit_header(which));
    (0..FILES).for_each(|number| trial.write_kernel(number));
    // In a root of its own, each command has another mount namespace, and so shares no server.
    let has_server = project.comgr.root().is_none();
    if has_server {
        project.run("server start").exits(0);
    }
    for _ in 0..jobs / FILES {
        trial.compare();
        trial.change_something();
    }
    let place = if copy.is_some() { "2.8 on tmpfs" } else { project.comgr.version() };
    println!("comgr {place}: {jobs} jobs, {:?}", trial.counts);
    assert!(["ir-hit", "precompiled-header"].iter().all(|it| trial.counts.contains_key(*it)));
    assert!(!has_server || project.server_status()["builds"] != 0);
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_few_jobs_with_comgr_on_tmpfs() {
    compare(None, 40);
}

#[test]
#[ignore = "slow; CI runs it"]
fn some_jobs_with_each_comgr() {
    Comgr::ALL.into_iter().for_each(|comgr| compare(Some(comgr), 50));
}

mod soak {
    use super::*;

    #[test]
    #[ignore = "takes minutes; see scripts/soak"]
    fn two_thousand_jobs() {
        compare(None, 500);
        Comgr::ALL.into_iter().for_each(|comgr| compare(Some(comgr), 300));
    }
}
