//! Reduces a file for as long as the user's command exits with 0, as C-Vise does. No comgr is involved.

use std::collections::HashMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use reduce::passes::{FOR_LINES, FOR_SOURCE};
use reduce::syntax::{Token, count_tokens, lex, lines};
use reduce::{Judge, Verdict, reduce};

use super::preprocessed::{line_marker, without_line_markers};
use super::setup::text_of;
use super::{Error, Progress};
use crate::job::Limits;
use crate::sandbox::{self, Ended, Scratch};
use crate::util::{CancelToken, Digest, Text};

pub struct Test<'a> {
    /// A program, or a line for `sh`.
    pub command: &'a str,
    /// What the command calls the file.
    pub name: &'a Path,
    pub limits: Limits,
    pub threads: NonZeroUsize,
    pub stop: &'a CancelToken,
    pub report: &'a (dyn Fn(Progress) + Sync),
}

pub struct Reduction {
    pub bytes: Vec<u8>,
    pub tokens: usize,
    pub original_tokens: usize,
    pub is_finished: bool,
    pub tests: u64,
}

struct Runner<'a> {
    test: &'a Test<'a>,
    /// The files that the command names by relative paths, such as its own script.
    companions: Vec<PathBuf>,
    verdicts: Mutex<HashMap<Digest, Verdict>>,
    tests: AtomicU64,
    tokens: AtomicU64,
    fault: Mutex<Option<sandbox::Error>>,
}

impl Test<'_> {
    pub fn reduce(&self, original: &[u8], has_front_end: bool) -> Result<Reduction, Error> {
        let program = Path::new(self.command);
        if program.is_file() && rustix::fs::access(program, rustix::fs::Access::EXEC_OK).is_err() {
            return Err(Error::BadInput {
                path: program.into(),
                problem: "is not executable".into(),
            });
        }
        let is_below = |path: &PathBuf| {
            path.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
        };
        let words = shlex::split(self.command).unwrap_or_default().into_iter().map(PathBuf::from);
        let runner = Runner {
            test: self,
            companions: words.filter(|path| is_below(path) && path.is_file()).collect(),
            verdicts: Mutex::default(),
            tests: AtomicU64::default(),
            tokens: AtomicU64::default(),
            fault: Mutex::default(),
        };
        let ended = runner.run(original)?;
        if !ended.status.is_some_and(|it| it.success()) && !self.stop.is_cancelled() {
            let ending =
                ended.status.map_or("it hit the time limit".into(), |status| status.to_string());
            let said = ended
                .output
                .lines()
                .last()
                .map(|line| format!(" ({})", Text::from(line)))
                .unwrap_or_default();
            let how = format!(
                "{ending}{said}. It runs in an empty directory, with a copy of the file as $1"
            );
            return Err(Error::Uninteresting { name: self.name.into(), how });
        }

        let mut text = String::from_utf8_lossy(original).into_owned();
        let size = |text: &str| count_tokens(&if has_front_end { lex(text) } else { lines(text) });
        let original_tokens = size(&text);
        let mut bytes = original.to_vec();
        // Splitting into tokens loses comments and layout, which the test may need. Lines keep them.
        let by_tokens = |text: &str| match text.lines().any(|line| line_marker(line).is_some()) {
            true => (without_line_markers(text), FOR_SOURCE),
            false => (lex(text), FOR_SOURCE),
        };
        let by_lines = |text: &str| (lines(text), FOR_LINES);
        let splitters: [&dyn Fn(&str) -> _; 3] = [&by_tokens, &by_lines, &by_tokens];
        for split in &splitters[if has_front_end { 0..3 } else { 1..2 }] {
            let (tokens, passes) = split(&text);
            runner.accepted(&tokens);
            if runner.judge(&tokens) == Verdict::Crashes {
                text = text_of(&reduce(tokens, passes, self.threads, &runner).tokens);
                bytes = text.clone().into_bytes();
            }
        }
        runner.fault.into_inner().map_or(Ok(()), Err)?;
        Ok(Reduction {
            bytes,
            tokens: size(&text),
            original_tokens,
            is_finished: !self.stop.is_cancelled(),
            tests: runner.tests.into_inner(),
        })
    }
}

impl Runner<'_> {
    fn run(&self, candidate: &[u8]) -> Result<Ended, sandbox::Error> {
        let Test { command, name, limits, stop, .. } = self.test;
        let scratch = Scratch::create()?;
        for path in &self.companions {
            let copy = scratch.write(path, &[])?;
            fs::copy(path, copy)?;
        }
        scratch.write(name, candidate)?;
        let mut process = match Path::new(command).is_file() {
            true => Command::new(std::path::absolute(command)?),
            false => {
                let mut shell = Command::new("sh");
                shell.args(["-c", command, "sh"]);
                shell
            }
        };
        self.tests.fetch_add(1, Ordering::Relaxed);
        Ok(scratch
            .run(process.arg(name).current_dir(scratch.path()), *limits, &|| stop.is_cancelled())?)
    }
}

impl Judge for Runner<'_> {
    fn judge(&self, tokens: &[Token]) -> Verdict {
        let text = text_of(tokens);
        let digest = Digest::of(text.as_bytes());
        if let Some(verdict) =
            self.must_stop().then_some(Verdict::Stop).or(self.verdicts.lock().get(&digest).copied())
        {
            return verdict;
        }
        let verdict = match self.run(text.as_bytes()) {
            Ok(ended) if ended.status.is_some_and(|it| it.success()) => Verdict::Crashes,
            // An exit status does not tell a cure from a syntax error.
            Ok(_) => Verdict::Breaks,
            Err(error) => {
                self.fault.lock().get_or_insert(error);
                Verdict::Stop
            }
        };
        self.verdicts.lock().insert(digest, verdict);
        let [tokens, tests] =
            [&self.tokens, &self.tests].map(|count| count.load(Ordering::Relaxed));
        (self.test.report)(Progress::Reducing { tokens: tokens as usize, tests });
        verdict
    }

    fn must_stop(&self) -> bool {
        self.test.stop.is_cancelled()
    }

    fn accepted(&self, tokens: &[Token]) {
        self.tokens.store(count_tokens(tokens) as u64, Ordering::Relaxed);
    }
}
