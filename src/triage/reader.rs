//! Goes through a log once, keeping each process's lines apart, and folds what repeats.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::context::{self, Context};
use super::finding::{Certainty, Finding, Kind};
use super::formats::gdb::PAGER_PROMPTS;
use super::messages::RULES;
use super::prefix;
use super::rules::CRASH_MESSAGES;
use super::session::Session;
use crate::util::lines::Stream;

const MAX_PROCESSES: usize = 1_024;
const MAX_FINDINGS: usize = 50;

/// Every line that a parser takes has one of these. Most lines of a large log have none.
const MARKS: [&str; 20] = [
    "._Cfunc_",
    "(unknown line)",
    " at /",
    ".udb",
    ".ukdb",
    "\u{a0}",
    "0x",
    "#",
    "segfault",
    "traps: ",
    "signal",
    "Signal",
    "hread",
    "dumped core",
    "Fatal Python",
    "File \"",
    "MIOpen(",
    "amd_comgr_do_action",
    "AMD_COMGR_",
    "\u{1b}",
];

/// A test is often named for the error that it provokes.
const PASSING_TESTS: [&str; 4] = ["[ RUN ", " OK ] ", " PASSED", " SKIPPED"];

static TELLING: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let messages = RULES.messages.iter().flat_map(|rule| &rule.any).map(String::as_str);
    let marks = messages.chain(CRASH_MESSAGES.iter().copied()).chain(MARKS).chain(context::marks());
    AhoCorasick::new(marks).expect("the patterns are few")
});

pub struct Analysis {
    /// The likeliest cause first.
    pub findings: Vec<Finding>,
    /// These two are for a log with no finding.
    pub recognized: Vec<String>,
    pub what_to_collect: Vec<String>,
}

pub fn read(mut stream: Stream) -> io::Result<Analysis> {
    let mut sessions: BTreeMap<String, Session> = BTreeMap::new();
    let mut findings = Vec::new();
    let mut context = Context::default();
    let mut buffer = Vec::new();
    let mut is_in_trace = false;
    // What came before a compressed log breaks off is still worth an answer.
    while let Some(line) = stream
        .next_line(&mut buffer)
        .or_else(|error| if stream.is_compressed { Ok(None) } else { Err(error) })?
    {
        if !is_in_trace && !TELLING.is_match(line.text) {
            continue;
        }
        let mut plain = line.plain();
        // A page in a browser gives these for spaces.
        if plain.contains('\u{a0}') {
            plain = plain.replace('\u{a0}', " ").into();
        }
        for prompt in PAGER_PROMPTS {
            if plain.contains(prompt) {
                plain = plain.replace(&format!("{prompt}c"), "").replace(prompt, "").into();
            }
        }
        if PASSING_TESTS.iter().any(|mark| plain.contains(mark)) {
            continue;
        }
        let (rank, text) = prefix::split(&plain);
        // A compiler quotes a line of source behind its number.
        if text.split_once(" | ").is_some_and(|(number, _)| number.trim().parse::<u32>().is_ok())
            && !text.contains(" 0x")
        {
            continue;
        }
        let rank =
            if sessions.len() < MAX_PROCESSES || sessions.contains_key(rank) { rank } else { "" };
        let session = sessions.entry(rank.into()).or_default();
        session.read(line.number, text);
        session.findings.drain(..).for_each(|finding| fold(&mut findings, finding));
        is_in_trace = session.is_in_trace(line.number + 1)
            || (is_in_trace && sessions.values().any(|it| it.is_in_trace(line.number + 1)));
        context.read(line.number, text);
    }
    sessions
        .into_values()
        .flat_map(Session::finish)
        .for_each(|finding| fold(&mut findings, finding));

    let is_cause = |it: &Finding| it.certainty > Certainty::CannotTell && !it.is_fallback;
    // clang's driver names a crash only in a fallback.
    if !findings.iter().any(|it| is_cause(it) || it.is_compiler) {
        findings.extend(context.unexplained_error());
    }
    if findings.iter().any(is_cause) {
        findings.retain(|it| !it.is_fallback);
    }
    // A job's other processes die as a consequence of the first.
    if findings.iter().any(|it| it.certainty > Certainty::CannotTell && !it.is_survivable()) {
        findings.retain(|it| it.certainty > Certainty::CannotTell || !it.top.is_empty());
    }
    findings.iter_mut().for_each(|finding| context.explain(finding));
    findings.sort_by_key(|it| {
        let is_told = it.certainty > Certainty::CannotTell;
        (
            Reverse((
                is_told,
                !it.is_of_another_program(),
                it.kind != Kind::CompileError,
                it.kind != Kind::Hang || it.is_compiler,
            )),
            it.evidence.first().map(|it| it.line),
        )
    });
    Ok(Analysis {
        findings,
        recognized: context.recognized(),
        what_to_collect: context.what_to_collect(),
    })
}

fn fold(findings: &mut Vec<Finding>, finding: Finding) {
    match findings.iter().position(|earlier| earlier.repeats(&finding)) {
        Some(earlier) => {
            let known = &findings[earlier];
            let count = match (known.is_fallback, finding.is_fallback) {
                // A fallback only says again what the other has shown.
                (true, false) => finding.count,
                (false, true) => known.count,
                _ if known.is_same_event(&finding) => known.count,
                _ => known.count + finding.count,
            };
            findings[earlier].absorb(finding);
            findings[earlier].count = count;
        }
        None if findings.len() < MAX_FINDINGS => findings.push(finding),
        None => {}
    }
}
