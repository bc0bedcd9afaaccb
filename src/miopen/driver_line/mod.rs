//! `MIOpenDriver` command lines, as `MIOPEN_ENABLE_LOGGING_CMD=1` prints them and people write them.

mod convolution;
mod options;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use derive_more::Display;

pub use convolution::{Convolution, DataType, Search, Solution};

use crate::util::lines::Line;
use crate::util::{Text, counted};
use options::{Options, long_name};
use words::{before_numbers, is_option, is_variable, uncommented, words};

const PROGRAM: &str = "MIOpenDriver";
const MAX_NAMED: usize = 5;
const MAX_JOINED: usize = 16 << 10;
/// How many lines after a convolution are searched for options that it may have lost.
const LINES_WATCHED: u8 = 3;
/// How the names of the driver's commonest other operations begin.
const OTHER_OPERATIONS: [&str; 10] =
    ["convfp8", "convbfp8", "bnorm", "pool", "activ", "softmax", "lrn", "gemm", "rnn", "CBAInfer"];
const ABOUT_VARIABLES: &str = "shell variables are not expanded: pipe the file through `envsubst`, or give \
    the output of `sh -x`";

#[derive(Clone, Display)]
#[display("line {line} of {path}")]
pub struct Place {
    pub path: Text,
    pub line: u64,
}

/// The distinct lines of some inputs.
#[derive(Default)]
pub struct DriverLines {
    pub convolutions: BTreeMap<Convolution, Place>,
    /// The count of lines for each other operation.
    others: BTreeMap<String, u64>,
    unusable: Remarks,
    /// Lines that are used without some of their words.
    incomplete: Remarks,
    has_variables: bool,
    /// The next line may continue it.
    pending: Option<(String, Place)>,
    latest: Option<Latest>,
}

/// A convolution that was taken, and may yet prove to have been cut short.
struct Latest {
    place: Place,
    given: BTreeSet<&'static str>,
    lines_left: u8,
}

/// A count of lines, and the first few with their reasons.
#[derive(Default)]
struct Remarks {
    count: u64,
    first: Vec<String>,
}

impl Remarks {
    fn add(&mut self, place: &Place, reason: &str) {
        self.extend(Self { count: 1, first: vec![format!("{place} ({reason})")] });
    }

    fn extend(&mut self, other: Self) {
        self.count += other.count;
        self.first.extend(other.first);
        self.first.truncate(MAX_NAMED);
    }

    fn sentence(&self, before: &str, after: &str) -> Option<String> {
        let more = if self.count > self.first.len() as u64 { ", and more" } else { "" };
        let (count, first) =
            (counted(self.count, "MIOpenDriver line"), Text::from(self.first.join(", ")));
        (self.count > 0).then(|| format!("{before} {count}{after}: {first}{more}"))
    }
}

/// Cheap enough to try on every line of a log.
fn may_have_command(line: &[u8]) -> bool {
    static MARKS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        AhoCorasick::new([
            PROGRAM, "conv ", "conv\t", "conv\"", "conv'", "convfp", "convbfp", "convint",
        ])
        .expect("they are few")
    });
    MARKS.is_match(line)
        || OTHER_OPERATIONS.iter().any(|it| line.trim_ascii_start().starts_with(it.as_bytes()))
}

/// Whether a script, a terminal or a mail has broken one command into these two lines.
fn continues(start: &str, next: &str) -> bool {
    let is_known = |word: Option<&String>| word.is_some_and(|word| long_name(word).is_some());
    let lacks_value = is_known(words(start).last()) && !may_have_command(next.as_bytes());
    start.len() < MAX_JOINED
        && !next.contains(PROGRAM)
        && (start.ends_with('\\')
            || next.is_empty()
            || (next.starts_with("# ") && !may_have_command(next.as_bytes()))
            || lacks_value
            || is_known(words(next).first()))
}

impl DriverLines {
    /// Takes each line of an input in turn. [`Self::finish`] must follow the last.
    pub fn add(&mut self, line: &Line, path: &Text) {
        if self.pending.is_none() && self.latest.is_none() && !may_have_command(line.text) {
            return;
        }
        let text = line.plain().replace("&nbsp;", " ").replace("<br>", " ");
        match &mut self.pending {
            Some((start, _)) if continues(start.trim_end(), text.trim()) => {
                *start = format!("{} {text}", uncommented(start))
            }
            _ => {
                self.take_pending();
                if may_have_command(line.text) {
                    self.pending = Some((text, Place { path: path.clone(), line: line.number }));
                    self.latest = None;
                } else {
                    self.look_for_lost_options(&text);
                }
            }
        }
    }

    pub fn finish(&mut self) {
        self.take_pending();
        self.latest = None;
    }

    /// No list of the ways to break a command is complete, so any option nearby that it lacks is named.
    fn look_for_lost_options(&mut self, text: &str) {
        let Some(latest) = self.latest.take() else { return };
        let mut lost = before_numbers(text);
        lost.retain(|word| long_name(word).is_some_and(|name| !latest.given.contains(name)));
        if !lost.is_empty() {
            self.incomplete
                .add(&latest.place, &format!("it seems to go on with {}", lost.join(" ")));
        } else if let Some(lines_left) = latest.lines_left.checked_sub(1) {
            self.latest = Some(Latest { lines_left, ..latest });
        }
    }

    fn take_pending(&mut self) {
        let Some((line, place)) = self.pending.take() else { return };
        let is_comment = line.trim_start().starts_with('#');
        let (mut given, mut first_taken) = (BTreeSet::new(), None);
        for (words, is_interrupted) in commands(&line) {
            given.extend(words.iter().filter_map(|it| long_name(it)));
            let Some((operation, rest)) = words.split_first() else { continue };
            let has_options = rest.first().is_some_and(|it| is_option(it) || is_variable(it));
            let data_type = DataType::of_operation(operation);
            let is_name = operation.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let result = match data_type {
                None if is_variable(operation) => Err(format!("its operation is {operation}")),
                None if !has_options && rest.iter().filter_map(|it| long_name(it)).count() < 3 => {
                    continue;
                }
                _ if is_comment => Err("it is commented out".into()),
                None if is_name && has_options => {
                    *self.others.entry(operation.clone()).or_default() += 1;
                    continue;
                }
                None => Err(format!("`{operation}` is not an operation")),
                // A logged line has `-t` near its end.
                Some(_) if is_interrupted && !rest.contains(&"-t".into()) => {
                    Err("another message interrupts it".into())
                }
                Some(_) if !rest.iter().any(|it| is_option(it)) => Err("it has no options".into()),
                Some(data_type) => self.add_convolution(data_type, rest, &place),
            };
            if let Err(reason) = result {
                self.has_variables |= words.iter().any(|it| is_variable(it));
                self.unusable.add(&place, &reason);
            } else {
                first_taken = first_taken.or(line.find(operation));
            }
        }
        if let Some(start) = first_taken {
            self.latest = Some(Latest { place, given, lines_left: LINES_WATCHED });
            // A launcher's options come before it.
            self.look_for_lost_options(&line[line.find(PROGRAM).unwrap_or(start)..]);
        }
    }

    fn add_convolution(
        &mut self,
        data_type: DataType,
        words: &[String],
        place: &Place,
    ) -> Result<(), String> {
        let Options { values, skipped } = Options::parse(words)?;
        self.convolutions.entry(Convolution::parse(data_type, &values)?).or_insert(place.clone());
        if !skipped.is_empty() {
            self.has_variables |= skipped.iter().any(|it| is_variable(it));
            self.incomplete.add(place, &skipped.join(" "));
        }
        Ok(())
    }

    pub fn extend(&mut self, other: Self) {
        self.convolutions.extend(other.convolutions);
        for (name, count) in other.others {
            *self.others.entry(name).or_default() += count;
        }
        self.unusable.extend(other.unusable);
        self.incomplete.extend(other.incomplete);
        self.has_variables |= other.has_variables;
    }

    pub fn is_empty(&self) -> bool {
        self.convolutions.is_empty() && self.others.is_empty() && self.unusable.count == 0
    }

    /// Names the lines that give no keys, and the words that are not used.
    pub fn left_out(&self) -> Vec<String> {
        let others = (!self.others.is_empty()).then(|| {
            let counts = Vec::from_iter(self.others.iter().map(|(name, count)| format!("{count} {name}")));
            format!(
                "leaving out {} of other operations ({}), which only `capture` or a log of level 6 can give",
                counted(self.others.values().sum::<u64>(), "MIOpenDriver line"),
                counts.join(", ")
            )
        });
        let remarks = [
            others,
            self.unusable.sentence("leaving out", " that cannot be used"),
            self.incomplete.sentence("ignoring part of", ""),
            self.has_variables.then(|| ABOUT_VARIABLES.into()),
        ];
        remarks.into_iter().flatten().collect()
    }
}

/// The words of each command from its operation on, and whether another of MIOpen's messages follows it.
fn commands(line: &str) -> Vec<(Vec<String>, bool)> {
    let after_program = |text: &str| {
        let text = text.strip_prefix(".exe").unwrap_or(text);
        let (own, other) = text.split_once("MIOpen(").unzip();
        let is_whole_name = text.starts_with(|c: char| c.is_whitespace() || "\"'`,”’".contains(c));
        is_whole_name.then(|| (words(own.unwrap_or(text).trim_start_matches('`')), other.is_some()))
    };
    let named = Vec::from_iter(line.split(PROGRAM).skip(1).filter_map(after_program));
    if !named.is_empty() {
        return named;
    }
    // The program may be left out, or be a variable.
    let bare = |cell: &str| {
        let mut words = words(cell.trim_start_matches(['#', ' ']));
        let is_start = |at: &usize| {
            let is_other = *at == 0 && OTHER_OPERATIONS.iter().any(|it| words[0].starts_with(it));
            (is_other || DataType::of_operation(&words[*at]).is_some()) && is_option(&words[at + 1])
        };
        let start = (0..words.len().saturating_sub(1)).find(is_start)?;
        Some((words.split_off(start), false))
    };
    line.split(['|', '`', ';']).filter_map(bare).collect()
}

#[cfg(test)]
mod tests;
