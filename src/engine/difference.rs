//! Explains a miss: finds the stored job that is nearest to another, and what differs.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;
use serde::Serialize;

use super::key;
use crate::deps::{Dependency, FileState};
use crate::job::{Action, Outcome, Record};
use crate::util::Digest;

#[derive(Serialize)]
pub struct Difference {
    /// Such as `option -DN` or `header a.h`.
    pub what: String,
    /// In the earlier job. `None` where it had no such thing.
    pub there: Option<String>,
    pub here: Option<String>,
}

/// Everything about a job that can cause a miss, by name.
type Properties = BTreeMap<String, String>;

/// The earlier job with the fewest differences. Of equals, the first wins.
pub fn nearest(record: &Record, earlier: Vec<Record>) -> Option<(Record, Vec<Difference>)> {
    let compared = earlier.into_iter().map(|other| {
        let differences = differences(&other, record);
        (other, differences)
    });
    // Another stage of the same source is the least useful answer.
    let kinds = |record: &Record| Vec::from_iter(record.job.actions.iter().map(|it| it.kind));
    compared.min_by_key(|(other, differences)| (kinds(other) != kinds(record), differences.len()))
}

fn differences(there: &Record, here: &Record) -> Vec<Difference> {
    let mut found = compare(&properties(there), &properties(here));
    if found.iter().all(|it| !it.what.starts_with("option ")) {
        let order = |record: &Record| {
            let options = record.job.options().filter(|option| !option.starts_with(b"-cuid="));
            let options = bstr::join(" ", options.map(|option| &**option));
            Properties::from([("option order".into(), options.to_str_lossy().into())])
        };
        found.extend(compare(&order(there), &order(here)));
    }
    found.extend(changed_files(there, here));
    // These bring other actions, options and headers with them.
    found.sort_by_key(|difference| !["key", "compiler"].contains(&&*difference.what));
    if found.is_empty() {
        found = compare(&circumstances(there), &circumstances(here));
    }
    found
}

fn compare(there: &Properties, here: &Properties) -> Vec<Difference> {
    let names: BTreeSet<&String> = there.keys().chain(here.keys()).collect();
    let differing = names.into_iter().filter(|name| there.get(*name) != here.get(*name));
    let difference = |name: &String| Difference {
        what: name.clone(),
        there: there.get(name).cloned(),
        here: here.get(name).cloned(),
    };
    differing.map(difference).collect()
}

fn hashed(content: Digest) -> String {
    FileState::Content(content).to_string()
}

fn properties(Record { job, compiler, key, .. }: &Record) -> Properties {
    let mode = match [false, true].map(|is_hermetic| *key == key::key(job, compiler, is_hermetic)) {
        [true, _] => "ordinary",
        [_, true] => "--hermetic",
        _ => "stored by an earlier release",
    };
    let actions: Vec<Action> =
        job.actions.iter().map(|it| Action { options: Vec::new(), ..it.clone() }).collect();
    let mut properties = Properties::from([
        ("key".into(), mode.into()),
        ("target".into(), job.target.to_string()),
        ("actions".into(), serde_json::json!((job.language, actions)).to_string()),
        ("source name".into(), job.source_name().lossy().into()),
        (
            "compiler".into(),
            format!(
                "comgr {} (clang {}) with hash {}, {}",
                compiler.comgr,
                compiler.clang,
                compiler.content.short(),
                compiler.library.lossy()
            ),
        ),
    ]);
    for input in &job.inputs {
        let name = match input.is_source() {
            true if job.source() == Some(input) => "source".into(),
            true => format!("input {}", input.name.lossy()),
            false => format!("header {}", input.name.lossy()),
        };
        properties.insert(name, hashed(input.content));
    }
    for (name, value) in &job.environment {
        properties.insert(format!("variable {name}"), value.lossy().into());
    }
    let mut options: BTreeMap<String, Vec<String>> = BTreeMap::new();
    // `build` derives the ID of the compilation unit from the source.
    for group in job.groups().filter(|group| !group.flag().starts_with(b"-cuid=")) {
        let text = group.text().lossy().into_owned();
        let name = match (group.macro_name(), group.search_dir()) {
            (Some(name), _) => format!("-D{}", name.to_str_lossy()),
            (_, Some((option, _))) => option.to_str_lossy().into(),
            _ if text.starts_with("-O") => "-O".into(),
            _ => text.split('=').next().unwrap_or_default().into(),
        };
        let texts = options.entry(format!("option {name}")).or_default();
        if !texts.contains(&text) {
            texts.push(text);
        }
    }
    properties.extend(options.into_iter().map(|(name, texts)| (name, texts.join(" "))));
    properties
}

/// The paths that both compiles accessed, and that were not in the same state.
fn changed_files(there: &Record, here: &Record) -> Vec<Difference> {
    let states = |record: &Record| {
        let all = &record.manifest.dependencies;
        let state = |it: &Dependency| {
            let kind = if it.by_driver { "file" } else { "header" };
            let first = it.same_as.and_then(|first| all.get(first)).map(|first| &first.path);
            let twin = first.filter(|path| **path != it.path && it.state != FileState::Dir);
            let state = twin.map_or(it.state.to_string(), |it| format!("the same file as {it}"));
            ((format!("{kind} {}", it.path.lossy()), it.op as u8), state)
        };
        BTreeMap::from_iter(all.iter().map(state))
    };
    let before = states(there);
    // Of several kinds of access to one path, the last tells most.
    let changed = states(here).into_iter().filter_map(|(access, now)| {
        let then = before.get(&access).filter(|then| **then != now)?.clone();
        Some(((access.0.clone(), then), (access.0, now)))
    });
    let (before, after) = changed.unzip();
    compare(&before, &after)
}

/// The remaining reasons, for jobs that are otherwise equal.
fn circumstances(record: &Record) -> Properties {
    let limits = matches!(record.outcome, Outcome::Crashed(_)).then(|| {
        format!(" (limits: {} s, {})", record.limits.time.as_secs_f64(), record.limits.memory)
    });
    Properties::from([
        ("outcome".into(), format!("{}{}", record.outcome, limits.unwrap_or_default())),
        ("shortcuts".into(), serde_json::json!(record.shortcuts).to_string()),
        ("working directory".into(), record.working_dir.lossy().into()),
    ])
}
