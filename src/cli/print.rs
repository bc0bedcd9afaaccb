//! Writing to stdout and stderr. A reader that has gone away, as `head` does, is no error.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;

use serde_json::{Value, json};

const SCHEMA: u32 = 1;

static LOST_OUTPUT: OnceLock<io::Error> = OnceLock::new();

pub fn bytes(bytes: &[u8]) {
    let written = io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
    if let Some(error) = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        let _ = LOST_OUTPUT.set(error);
    }
}

/// The first failure to write to stdout.
pub fn lost_output() -> Option<&'static io::Error> {
    LOST_OUTPUT.get()
}

pub fn line(text: impl Display) {
    bytes(format!("{text}\n").as_bytes());
}

/// Prints the fields of these objects as one.
pub fn json(parts: impl IntoIterator<Item = Value>) {
    line(json_line(parts));
}

pub fn json_line(parts: impl IntoIterator<Item = Value>) -> Value {
    let fields =
        [json!({ "schema": SCHEMA })].into_iter().chain(parts).filter_map(|part| match part {
            Value::Object(fields) => Some(fields),
            _ => None,
        });
    Value::Object(fields.flatten().collect())
}

/// A compiler in trouble prints garbage, which must not drive the terminal.
pub fn diagnostics(bytes: &[u8]) {
    let is_harmless = |byte: &u8| !byte.is_ascii_control() || b"\n\t".contains(byte);
    let shown: Vec<u8> =
        bytes.iter().map(|byte| if is_harmless(byte) { *byte } else { b'?' }).collect();
    let _ = io::stderr().write_all(&shown);
}

pub fn stderr_line(text: impl Display) {
    diagnostics(format!("{text}\n").as_bytes());
}

pub fn note(text: impl Display) {
    stderr_line(format!("note: {text}"));
}

pub fn warning(text: impl Display) {
    stderr_line(format!("warning: {text}"));
}

pub fn error(text: impl Display) {
    stderr_line(format!("error: {text}"));
}

/// `1 job`, `2 jobs`.
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count if noun.ends_with("sh") => format!("{count} {noun}es"),
        count => format!("{count} {noun}s"),
    }
}
