//! A progress line on stderr. It is updated in place on a terminal, and printed periodically
//! otherwise.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub struct ProgressLine {
    is_terminal: bool,
    last_shown: Mutex<Option<Instant>>,
}

impl ProgressLine {
    pub fn new() -> Self {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        let takes_escapes = variable("NO_COLOR").is_empty() && variable("TERM") != "dumb";
        Self { is_terminal: takes_escapes && stderr().is_terminal(), last_shown: Mutex::default() }
    }

    pub fn show(&self, text: &str) {
        let _ = if self.is_terminal {
            write!(stderr(), "\r{text}\x1b[K")
        } else {
            writeln!(stderr(), "{text}")
        };
    }

    /// Clears the line before another message is printed.
    pub fn clear(&self) {
        if self.is_terminal {
            self.show("");
        }
    }

    /// Shows the text unless the last update was only a moment ago.
    pub fn update(&self, text: impl FnOnce() -> String) {
        let interval = Duration::from_millis(if self.is_terminal { 100 } else { 2_000 });
        let mut last_shown = self.last_shown.lock();
        if last_shown.is_none_or(|last| last.elapsed() >= interval) {
            *last_shown = Some(Instant::now());
            self.show(&text());
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.clear();
    }
}
