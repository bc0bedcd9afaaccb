//! Goes through a log once, keeping each process's lines apart, and folds what repeats.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::finding::{Certainty, Evidence, Finding, Kind};
use super::formats::gdb::PAGER_PROMPTS;
use super::prefix;
use super::rules::{CRASH_MESSAGES, MESSAGES, REMARKS};
use super::session::Session;
use crate::util::lines::Stream;

const MAX_PROCESSES: usize = 1_024;
const MAX_FINDINGS: usize = 50;

/// Every line that a parser takes has one of these. Most lines of a large log have none.
const MARKS: [&str; 15] = [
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

static TELLING: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let messages = MESSAGES
        .iter()
        .flat_map(|rule| rule.words.0)
        .chain(CRASH_MESSAGES)
        .chain(REMARKS.iter().map(|(_, words, _)| words));
    AhoCorasick::new(messages.chain(&MARKS)).expect("the patterns are few")
});

/// The likeliest cause first.
pub fn read(mut stream: Stream) -> io::Result<Vec<Finding>> {
    let mut sessions: BTreeMap<String, Session> = BTreeMap::new();
    let mut findings = Vec::new();
    let mut remarks = BTreeMap::new();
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
        let (rank, text) = prefix::split(&plain);
        let rank =
            if sessions.len() < MAX_PROCESSES || sessions.contains_key(rank) { rank } else { "" };
        let session = sessions.entry(rank.into()).or_default();
        session.read(line.number, text);
        session.findings.drain(..).for_each(|finding| fold(&mut findings, finding));
        is_in_trace = session.is_in_trace(line.number + 1)
            || (is_in_trace && sessions.values().any(|it| it.is_in_trace(line.number + 1)));
        for (index, _) in
            REMARKS.iter().enumerate().filter(|(_, (_, words, _))| text.contains(words))
        {
            remarks.entry(index).or_insert_with(|| Evidence::new(line.number, text));
        }
    }
    sessions
        .into_values()
        .flat_map(Session::finish)
        .for_each(|finding| fold(&mut findings, finding));

    // A job's other processes die as a consequence of the first.
    if findings.iter().any(|finding| {
        finding.certainty > Certainty::CannotTell && finding.kind != Kind::CompileError
    }) {
        findings
            .retain(|finding| finding.certainty > Certainty::CannotTell || !finding.top.is_empty());
    }
    for (index, evidence) in remarks {
        let (kind, _, step) = REMARKS[index];
        for finding in findings
            .iter_mut()
            .filter(|it| it.kind == kind && (kind != Kind::Crash || it.is_compiler))
        {
            finding.evidence.truncate(4);
            finding.cite([evidence.clone()]);
            finding.evidence.sort_by_key(|evidence| evidence.line);
            finding.advise([step]);
        }
    }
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
    Ok(findings)
}

fn fold(findings: &mut Vec<Finding>, finding: Finding) {
    match findings.iter().position(|earlier| earlier.repeats(&finding)) {
        Some(earlier) => {
            let count = findings[earlier].count
                + if findings[earlier].is_same_event(&finding) { 0 } else { finding.count };
            findings[earlier].absorb(finding);
            findings[earlier].count = count;
        }
        None if findings.len() < MAX_FINDINGS => findings.push(finding),
        None => {}
    }
}
