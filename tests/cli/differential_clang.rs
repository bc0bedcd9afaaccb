//! For command lines drawn from clang's own list of options, `build` gives that clang's code and
//! dependency file, or refuses and names the option.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use bstr::ByteSlice;
use serde_json::json;

use crate::support::{Comgr, PROGRAM, Project, Ran, Random, elf};

/// Its code depends on the language options, the math options, the level and each header.
const SOURCE: &str = r#"
#include "near.h"
#include "system/quoted.h"
#include <angled.h>
#ifdef __OPTIMIZE__
#define LEVEL 100000
#else
#define LEVEL 200000
#endif
#ifdef __STRICT_ANSI__
#define DIALECT 400000
#else
#define DIALECT 800000
#endif
extern "C" __attribute__((device)) float __ocml_exp_f32(float);
struct Mixed { char narrow; enum { A } choice; wchar_t wide; int bits : 3; };
static __attribute__((device)) float scale(float x, int n) {
  for (int i = 0; i < n; i++) x = x * x + 1.f / (x + i);
  return x;
}
extern "C" __attribute__((global)) void k(float *f, int *out, Mixed *m) {
  float table[8];
  for (int i = 0; i < 8; i++) table[i] = scale(f[i], out[i]);
  f[0] = __ocml_exp_f32(table[out[9] & 7]) + (f[1] - f[1]);
  out[1] = m->narrow + m->bits + (out[2] + 1 > out[2]);
}
__attribute__((constant, used)) int sum =
    GIVEN + NEAR + QUOTED + ANGLED + EXTRA + LEVEL + DIALECT + __cplusplus + sizeof(Mixed) + (char)200;
"#;
const FILES: [(&str, &str); 5] = [
    (
        "near.h",
        "#define NEAR 1\n#ifndef EXTRA\n#define EXTRA 0\n#endif\n#ifndef GIVEN\n#define GIVEN 0\n#endif\n",
    ),
    ("system/quoted.h", "#define QUOTED 20\n"),
    ("system/angled.h", "#define ANGLED 300\n"),
    ("dir/angled.h", "#define ANGLED 600\n"),
    ("extra.h", "#define EXTRA 5000\n"),
];
const VALUES: [&str; 7] = ["1", "2", "64", "dir", "extra.h", "EXTRA=7000", "x"];
/// People use these far more often than a uniform draw would.
const COMMON: [&str; 24] = [
    "-O0",
    "-O1",
    "-O2",
    "-Os",
    "-g",
    "-fPIC",
    "-flto=thin",
    "-ffast-math",
    "-std=c++20",
    "-std=gnu++14",
    "-fno-unroll-loops",
    "-ffp-contract=off",
    "-funsigned-char",
    "-fwrapv",
    "-I dir",
    "-Idir",
    "-isystem dir",
    "-include extra.h",
    "--include=extra.h",
    "-B dir",
    "--param ssp-buffer-size=4",
    "-Xarch_device -O1",
    "-Xarch_host -DEXTRA=9",
    "-D EXTRA=8000",
];
/// The manual gives these another meaning: they go to the device's link, and not to the host's.
const FOR_LINKER: [&str; 2] = ["-Wl,", "-Xlinker"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Arguments,
    ResponseFile,
    Database,
}

struct Trial {
    project: Project,
    clang: String,
    /// Each as `--help-hidden` shows it, such as `-B <prefix>` or `-std=<value>`.
    options: Vec<String>,
    random: Random,
}

impl Trial {
    fn new(comgr: Comgr, clang: &str) -> Option<Self> {
        let project = Project::with(comgr)?;
        project.write("k.hip", SOURCE);
        let ask =
            |option| Ran::of(&mut project.plain(&format!("{clang} {option}"))).exits(0).stdout;
        let (help, all) = (ask("--help-hidden"), ask("--autocomplete=-"));
        let usage = |line: &str| {
            let mut words = line.strip_prefix("  ").filter(|it| it.starts_with('-'))?.split(' ');
            let name = words.next()?;
            Some(
                words
                    .next()
                    .filter(|it| it.starts_with('<'))
                    .map_or(name.into(), |_| format!("{name} <>")),
            )
        };
        let mut options = Vec::from_iter(help.lines().filter_map(usage));
        // The help leaves out aliases, and options with no description.
        let described =
            BTreeSet::from_iter(options.iter().flat_map(|it| it.split(['<', ' ']).next()));
        let names = all.lines().filter_map(|line| line.split('\t').next());
        let others =
            Vec::from_iter(names.filter(|it| !described.contains(it) && !it.starts_with("-W")));
        options.extend(
            others
                .iter()
                .map(|it| if it.ends_with('=') { format!("{it}<>") } else { it.to_string() }),
        );
        options.retain(|it| {
            it.starts_with('-') && it != "--" && !FOR_LINKER.iter().any(|own| it.starts_with(own))
        });
        assert!(options.len() > 1500, "{}", options.len());
        Some(Self { project, clang: clang.into(), options, random: Random::new(comgr as u8) })
    }

    /// Most options are for other targets or need a certain value, so few of those are kept.
    fn draw_usable_option(&mut self) -> Vec<String> {
        loop {
            let option = self.draw_option();
            let start = format!("{} -### --cuda-device-only -nogpuinc -nogpulib -c", self.clang);
            let words =
                start.split(' ').chain(option.iter().map(String::as_str)).chain(["-O1", "k.hip"]);
            let (ran, _) = self.run_in_new_tree(&Vec::from_iter(words));
            if !ran.stderr.contains("error:") || self.random.below(10) == 0 {
                return option;
            }
        }
    }

    fn listed_values(&self, name: &str) -> Vec<String> {
        let ran =
            Ran::of(&mut self.project.plain(&format!("{} --autocomplete={name}", self.clang)));
        let values = ran.stdout.lines().filter(|it| !it.is_empty() && !it.starts_with('-'));
        values.map(String::from).collect()
    }

    fn draw_option(&mut self) -> Vec<String> {
        if self.random.below(3) == 0 {
            return self.random.pick(&COMMON).split(' ').map(String::from).collect();
        }
        let usage = self.random.pick(&self.options);
        let Some((name, _)) = usage.split_once('<') else { return vec![usage] };
        let listed = self.listed_values(name);
        let listed = Vec::from_iter(listed.iter().map(String::as_str));
        let value = self.random.pick(if listed.is_empty() { &VALUES[..] } else { &listed });
        match name.strip_suffix(' ') {
            Some(name) if name.len() > 2 || self.random.below(2) == 0 => {
                vec![name.into(), value.into()]
            }
            _ => vec![format!("{}{value}", name.trim_end())],
        }
    }

    /// Runs it in a new tree. Returns the files that it added.
    fn run_in_new_tree(&self, words: &[&str]) -> (Ran, BTreeMap<PathBuf, Vec<u8>>) {
        let tree = self.project.path("tree");
        let _ = fs::remove_dir_all(&tree);
        self.project.write("tree/k.hip", self.project.read("k.hip"));
        FILES.iter().for_each(|(name, text)| self.project.write(format!("tree/{name}"), text));
        let files = || {
            let all = walkdir::WalkDir::new(&tree).into_iter().map(Result::unwrap);
            BTreeSet::from_iter(all.filter(|it| it.file_type().is_file()).map(|it| it.into_path()))
        };
        let before = files();
        let ran = Ran::of(
            self.project.program(&[&["timeout", "120"], words].concat()).current_dir(&tree),
        );
        let read =
            |path: &PathBuf| (path.strip_prefix(&tree).unwrap().into(), fs::read(path).unwrap());
        (ran, files().difference(&before).map(read).collect())
    }

    fn ours(&mut self, form: Form, words: &[&str]) -> (Ran, BTreeMap<PathBuf, Vec<u8>>) {
        let (file, options) = match form {
            Form::Arguments => {
                // As the manual says, others with two dashes go after `--`. These four are `build`'s own.
                let needs_separator = |it: &&str| {
                    it.starts_with("--")
                        || ["-v", "-h", "-j", "-o"].iter().any(|own| it.starts_with(own))
                };
                let separator = words.iter().any(needs_separator).then_some("--");
                ("k.hip", Vec::from_iter(separator.into_iter().chain(words.iter().copied())))
            }
            Form::ResponseFile => {
                let (start, quote, end) =
                    self.random.pick(&[("", "", " "), ("\u{feff}", "\"", "\r\n"), ("", "'", "\n")]);
                let text = String::from_iter(
                    words.iter().map(|word| format!("{quote}{word}{quote}{end}")),
                );
                self.project.write("flags.rsp", format!("{start}{text}"));
                ("k.hip", vec!["@../flags.rsp"])
            }
            Form::Database => {
                let line = [&[&*self.clang], words, &["-c", "k.hip", "-o", "k.o"]].concat();
                let mut entry = json!({ "directory": self.project.path("tree"), "file": "k.hip" });
                match self.random.below(2) {
                    0 => entry["arguments"] = json!(line),
                    _ => entry["command"] = json!(shlex::try_join(line).unwrap()),
                }
                self.project.write("compile_commands.json", json!([entry]).to_string());
                ("--compile-commands=..", Vec::new())
            }
        };
        self.run_in_new_tree(&[&[PROGRAM, "build", file, "-o", "k.out"], &options[..]].concat())
    }

    fn prerequisites(&self, rule: Option<&Vec<u8>>) -> Option<BTreeSet<PathBuf>> {
        let root = self.project.comgr.root_dir();
        // clang reaches GCC's headers by another way than comgr does.
        let real = |name: &str| {
            let inside = name.strip_prefix('/').map(|it| root.join(it.trim_start_matches("../")));
            inside
                .and_then(|it| it.canonicalize().ok())
                .unwrap_or(name.trim_start_matches("./").into())
        };
        let rule = String::from_utf8_lossy(rule?).replace("\\\n", "");
        Some(rule.lines().next()?.split_once(':')?.1.split_whitespace().map(real).collect())
    }

    fn draw_lines(&mut self, count: usize) -> Vec<Vec<Vec<String>>> {
        let line = |_| (0..=self.random.below(3)).map(|_| self.draw_usable_option()).collect();
        (0..count).map(line).collect()
    }

    /// Each option in the product's own table, which is taken on trust, with each listed value.
    fn known_options(&mut self) -> Vec<Vec<Vec<String>>> {
        let table = include_str!("../../src/clang/option_table.rs");
        let names = BTreeSet::from_iter(table.split(['"', ' ', '\n']));
        let is_known = |usage: &&String| {
            let name = usage.trim_end_matches(['<', '>', ' ']);
            names.contains(&*name.replacen("no-", "", 1))
                || names.contains(name)
                || name.starts_with("-cl-")
        };
        let known = self.options.iter().filter(is_known).flat_map(|usage| {
            let Some((name, _)) = usage.split_once('<') else { return vec![usage.clone()] };
            let values = self.listed_values(name);
            let values = if values.is_empty() { vec!["64".into()] } else { values };
            values.iter().map(|value| format!("{name}{value}")).collect()
        });
        known.map(|option| vec![option.split(' ').map(String::from).collect()]).collect()
    }

    /// How the two compare, or else what is wrong.
    fn compare(&mut self, drawn: &[Vec<String>]) -> Result<&'static str, String> {
        let form = self.random.pick(&[Form::Arguments, Form::ResponseFile, Form::Database]);
        let has_headers = self.random.below(10) == 0;
        let first = if has_headers { "#include <hip/hip_runtime.h>" } else { "" };
        self.project.write("k.hip", format!("{first}{SOURCE}"));
        let mut words = vec!["--offload-arch=gfx90a", "-isystem", "system"];
        words.extend((!has_headers).then_some("-nogpuinc"));
        words.extend((form != Form::Database).then(|| self.random.pick(&["-MD", "-MMD"])));
        // An option that swallowed the next word would lose this.
        words.extend(drawn.iter().flatten().map(String::as_str).chain(["-DGIVEN=3000000"]));

        let defaults = if form == Form::Database { "" } else { "-O3 -std=c++17" };
        // A later clang writes the dependency file only as it compiles for the host. Its `-cc1`
        // gets none of the other `-M` options either, so only the prerequisites are compared.
        let rule_file = drawn.iter().rev().find(|it| it[0] == "-MF").map_or("k.d", |it| &it[1]);
        let system = if words.contains(&"-MMD") { "" } else { "-Xclang -sys-header-deps" };
        let listing = match form == Form::Database || self.project.comgr == Comgr::V2_4 {
            true => String::new(),
            false => format!(
                "-Xclang -dependency-file -Xclang {rule_file} -Xclang -MT -Xclang k.out {system}"
            ),
        };
        // clang 15 takes a linker's option for an input, and a later one may not link with `-c`.
        let compile = if self.project.comgr == Comgr::V2_4 { "-c" } else { "" };
        let installed = self.project.comgr.clang_options();
        let start = format!(
            "{} {compile} --cuda-device-only --no-gpu-bundle-output {installed} {defaults} {listing}",
            self.clang
        );
        let line =
            [&Vec::from_iter(start.split_whitespace()), &words[..], &["k.hip", "-o", "k.out"]]
                .concat();
        let (clangs, mut its_files) = self.run_in_new_tree(&line);
        let (ours, mut our_files) = self.ours(form, &words);
        let wrong = |what: &str| {
            Err(format!(
                "{what}: {form:?} {}\n{:.600}{:.300}",
                words.join(" "),
                ours.stderr,
                clangs.stderr
            ))
        };

        let [its_code, our_code] =
            [&mut its_files, &mut our_files].map(|files| files.remove(&PathBuf::from("k.out")));
        let is_named = drawn.iter().any(|option| ours.stderr.contains(name_in(option)));
        let has_clang_failed = ["unable to execute command", "PLEASE submit a bug report"]
            .iter()
            .any(|it| clangs.stderr.contains(it));
        // The new offload driver bundles its one code object, even when it is told not to.
        let unbundled = |code: Vec<u8>| match code.starts_with(b"__CLANG_OFFLOAD_BUNDLE__") {
            true => code[code.find(b"\x7fELF").unwrap_or(0)..].to_vec(),
            false => code,
        };
        let its_code =
            its_code.map(unbundled).filter(|code| clangs.code == 0 && elf::is_code_object(code));
        let (its_code, our_code) = match (its_code, our_code, ours.code) {
            (None, None, 1..=3) => return Ok("both refuse"),
            (Some(_), None, 1 | 2) if is_named => return Ok("refused by name"),
            (Some(_), None, 3) if is_named => return Ok("crashes comgr, and is named"),
            (Some(its), Some(our), 0) => (its, our),
            (None, Some(_), 0)
                if drawn.iter().any(|it| is_documented(&it[0], form, self.project.comgr)) =>
            {
                return Ok("accepted, as the manual says");
            }
            (None, Some(_), 0) if has_clang_failed => {
                return Ok("clang crashes, or loses its linker");
            }
            (None, _, _) => return wrong("clang refuses"),
            _ => return wrong("not refused by name"),
        };
        // Then the code is optimized twice, so only what the front end computes can be compared.
        let is_same = match self.project.comgr == Comgr::V2_4 || words.contains(&"-fgpu-rdc") {
            true => elf::value(&its_code, "sum") == elf::value(&our_code, "sum"),
            false => elf::substance(&its_code) == elf::substance(&our_code),
        };
        let [its_rule, our_rule] = [&its_files, &our_files]
            .map(|it| self.prerequisites(it.get(&PathBuf::from(rule_file))));
        if !is_same {
            wrong("other code")
        } else if form == Form::Database {
            if our_files.is_empty() { Ok("same") } else { wrong("an entry's file was written") }
        } else if its_rule != our_rule {
            wrong(&format!(
                "other dependencies ({:?})",
                &its_rule.unwrap_or_default() ^ &our_rule.unwrap_or_default()
            ))
        } else if its_files.len() != our_files.len() {
            wrong(&format!("{:?} in place of {:?}", our_files.keys(), its_files.keys()))
        } else {
            Ok("same")
        }
    }
}

fn name_in(option: &[String]) -> &str {
    let word = if option[0] == "-Xclang" { &option[1] } else { &option[0] };
    word.split('=').next().unwrap()
}

/// Whether the manual says that `build` accepts it, where clang may object or write no code.
fn is_documented(option: &str, form: Form, comgr: Comgr) -> bool {
    let always = [
        "-fcf-protection",
        "-gen-reproducer",
        "-l",
        "-L",
        "--gpu-bundle-output",
        "--offload-compress",
        "--offload-host-device",
        "--cuda-compile-host-device",
        "-parallel-jobs",
        "--offload-jobs",
        "--rocm-path",
    ];
    always.iter().any(|it| option.starts_with(it))
        || (comgr == Comgr::V2_4 && option.contains("-device-lib-path"))
        || (form == Form::Database && (option.starts_with("-M") || option == "-fgpu-rdc"))
}

fn compare(comgr: Comgr, clang: &str, lines: impl Fn(&mut Trial) -> Vec<Vec<Vec<String>>>) {
    let Some(mut trial) = Trial::new(comgr, clang) else { return };
    let lines = lines(&mut trial);
    let mut counts = BTreeMap::new();
    let mut faults = Vec::new();
    for line in &lines {
        *counts
            .entry(trial.compare(line).map_err(|it| faults.push(it)).unwrap_or("WRONG"))
            .or_insert(0) += 1;
    }
    println!("comgr {} and {clang}: {counts:?}", comgr.version());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(counts["same"] > lines.len() / 2, "{counts:?}");
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_few_command_lines_on_the_newest_release() {
    compare(Comgr::Rocm7_2, "clang++-22", |it| it.draw_lines(40));
}

#[test]
#[ignore = "slow; CI runs it"]
fn each_spelling_of_fast_math_fuses_as_clang_does() {
    let options = "-ffast-math -Ofast -funsafe-math-optimizations -ffp-contract=fast \
                   -ffp-model=fast -cl-fast-relaxed-math -cl-unsafe-math-optimizations";
    let lines = Vec::from_iter(options.split(' ').map(|it| vec![vec![it.into()]]));
    compare(Comgr::Rocm7_2, "clang++-22", |_| lines.clone());
}

#[test]
#[ignore = "slow; CI runs it"]
fn the_new_offload_driver_gives_the_same_code() {
    compare(Comgr::Rocm7_2, "clang++-22", |_| vec![vec![vec!["--offload-new-driver".into()]]; 3]);
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_few_command_lines_on_the_oldest_release() {
    compare(Comgr::V2_4, "clang++-15", |it| it.draw_lines(20));
}

#[test]
#[ignore = "a soak"]
fn soak_of_command_lines_on_the_newest_release() {
    compare(Comgr::Rocm7_2, "clang++-22", |it| it.draw_lines(1000));
}

#[test]
#[ignore = "a soak"]
fn soak_of_command_lines_on_older_releases() {
    compare(Comgr::V2_4, "clang++-15", |it| it.draw_lines(300));
    compare(Comgr::V3_0, "clang++-21", |it| it.draw_lines(300));
}

#[test]
#[ignore = "a soak"]
fn soak_of_known_options() {
    compare(Comgr::Rocm7_2, "clang++-22", Trial::known_options);
}
