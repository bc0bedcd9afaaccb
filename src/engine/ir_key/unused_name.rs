//! Shows that a source never saw its own name, by compiling it under a stand-in.
//!
//! A name can reach the code in four ways. The preprocessor's show in its output, and code generation's in
//! the IR. A search for a header could find the source itself, which the worker sees. And a constant
//! expression can read it through a few built-in words, which must not be among the tokens.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex_lite::Regex;

use super::renaming::is_ordinary;
use crate::clang::ir;
use crate::clang::scan::{has_raw_string, names};
use crate::deps::Manifest;
use crate::engine::runner::Runner;
use crate::engine::{Error, Request};
use crate::job::{ClangVersion, Job, Product};
use crate::sandbox::Task;
use crate::util::Text;

/// It has only letters, so that it is spelled the same in a symbol.
const STAND_IN: &str = "comgrSandboxStandInName";
/// A longer path may be more than the file system takes.
const MAX_NAME: usize = 200;

/// All that the tested clangs have. A function's name or a dump may hold a type, and clang names a
/// lambda or an unnamed struct after its file.
const NAME_READERS: [&str; 16] = [
    "__BASE_FILE__",
    "__FILE__",
    "__FILE_NAME__",
    "__FUNCDNAME__",
    "__FUNCSIG__",
    "__FUNCTION__",
    "__PRETTY_FUNCTION__",
    "__builtin_FILE",
    "__builtin_FILE_NAME",
    "__builtin_FUNCSIG",
    "__builtin_FUNCTION",
    "__builtin_dump_struct",
    "__builtin_source_location",
    "__func__",
    "L__FUNCSIG__",
    "L__FUNCTION__",
];

/// `assert`'s call of a function that is not constexpr. Its arguments can reach the code only through the IR.
static FAILED_ASSERTION: LazyLock<Regex> = LazyLock::new(|| {
    let parts = [
        r#"\b__assert_fail *\("(?:[^"\\]|\\.)*""#,
        r#"(?:"[^"]*"|__builtin_FILE *\(\))"#,
        r"(?:\d+|__builtin_LINE *\(\))",
        r"(?:__extension__ +)?__PRETTY_FUNCTION__\)",
    ];
    Regex::new(&parts.join(", *")).expect("the pattern is valid")
});

/// As hiprtc's name for a program that has none, or a file in a temporary directory.
pub fn looks_temporary(job: &Job) -> bool {
    job.source()
        .is_some_and(|it| it.name.starts_with(b"CompileSource") || it.name.starts_with(b"/"))
}

/// `None` unless the job is a program's call, whose source has a name that cannot make it fail.
pub fn under_stand_in(job: &Job, clang: ClangVersion) -> Option<Job> {
    let is_call = job.actions.len() == 1 && job.inputs.iter().all(|it| it.path.is_none());
    (is_call && clang.is_tested() && job.precompiled_header().is_none()).then_some(())?;
    let mut job = job.clone();
    let name = &mut job.inputs.iter_mut().find(|it| it.is_source())?.name;
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte);
    (is_ordinary(name) && name.len() <= MAX_NAME && name.iter().all(is_plain)).then_some(())?;
    let extension = name.as_path().extension().unwrap_or_default();
    *name = Text::from(STAND_IN).as_path().with_extension(extension).into();
    Some(job)
}

/// Preprocesses a job that has the stand-in name. Returns what that read, if nothing in it depends on the name.
pub fn files_if_unseen(runner: &Runner, request: &Request) -> Result<Option<Manifest>, Error> {
    let Some(job) = request.job.stopping_at(Product::Preprocessed) else { return Ok(None) };
    let job = &job.with_added_options(&Text::words("-Xclang -P -Xclang -dD"));
    let mut task = Task { job, takes_spare: false, ..request.task() };
    // A preprocessor that hangs will hang in the compile too, which has the whole limit.
    task.limits.time /= 4;
    let run = match runner.run(task) {
        Err(Error::Sandbox(error)) if error.is_limit() => return Ok(None),
        other => other?,
    };
    // Similar jobs have the same extension.
    let own = job.source_name();
    let is_own = |path: &Text| path.ends_with(&own);
    let may_find_source = |path: &Text| {
        let is_beside = path.contains_str("/input/") && !is_own(path);
        path.contains_str("..")
            || (is_beside && path.as_path().extension() == own.as_path().extension())
    };
    let is_unseen = run.beside_source.iter().any(is_own)
        && !run.beside_source.iter().any(may_find_source)
        && run.manifest.uncacheable.is_none()
        && run.result().is_some_and(|text| !may_read_name(text));
    Ok(is_unseen.then_some(run.manifest))
}

pub fn is_absent_from(ir: &[u8]) -> bool {
    ir::lines(ir).all(|line| !line.contains_str(STAND_IN))
}

/// For preprocessed text with its macros' definitions, of which only those count that a pragma leads to:
/// the preprocessor leaves a pragma's macros for the parser to expand.
fn may_read_name(text: &[u8]) -> bool {
    // A line within a raw string may look like a definition.
    let trusts_lines = !has_raw_string(text);
    let mut definitions: HashMap<&[u8], Vec<&[u8]>> = HashMap::new();
    let (mut code, mut expanded) = (Vec::new(), Vec::new());
    for line in text.lines() {
        let definition = line.strip_prefix(b"#define ");
        if let Some((name, rest)) = definition.and_then(|rest| Some((names(rest).next()?, rest))) {
            definitions.entry(name).or_default().push(rest);
        }
        if line.trim_ascii_start().starts_with(b"#pragma") {
            expanded.push(line);
        } else if definition.is_none() || !trusts_lines {
            code.push(line);
        }
    }
    let mut seen = HashSet::new();
    while let Some(line) = expanded.pop() {
        if line.contains_str("##") || line.contains_str("%:%:") {
            return true;
        }
        let new = names(line).filter(|name| seen.insert(*name));
        expanded.extend(new.filter_map(|name| definitions.get(name)).flatten());
        code.push(line);
    }
    let is_reader = |name: &[u8]| NAME_READERS.iter().any(|it| it.as_bytes() == name);
    let has_reader = |line: &[u8]| names(line).any(is_reader);
    let outside_assertions = |line: &[u8]| {
        has_reader(FAILED_ASSERTION.replace_all(&line.to_str_lossy(), " ").as_bytes())
    };
    text.contains_str(STAND_IN)
        || code.into_iter().any(|it| has_reader(it) && outside_assertions(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_counts_only_if_a_pragma_may_expand_it() {
        let unused = "#define A sizeof(__FILE__)\n#define B A\n#define C(x) x##LE__\n#define N 4\n";
        let reads = |rest: &str| may_read_name(format!("{unused}{rest}\n").as_bytes());
        assert!(!reads("#pragma unroll N\nint my__FILE__;"));
        let failure =
            "__assert_fail (\"a \\\"b\", __builtin_FILE (), 7, __extension__ __PRETTY_FUNCTION__)";
        assert!(!reads(failure) && reads(&format!("*__builtin_FILE() ? 0 : {failure}")));
        assert!(reads(&format!("my{failure}")));
        for rest in [
            "#pragma unroll B",
            "#pragma unroll sizeof(C(__FI))",
            "auto a = __builtin_FILE();",
            "auto a = \"/tmp/comgrSandboxStandInName\";",
            "auto a = R\"(\n#define D )\", b = __builtin_FILE();",
        ] {
            assert!(reads(rest), "{rest}");
        }
    }
}
