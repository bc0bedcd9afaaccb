//! Writes to stdout and stderr. A closed pipe, as with `head`, is not an error.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::util::Notice;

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
    merged([json!({ "schema": SCHEMA })].into_iter().chain(parts))
}

/// Of two fields with one name, the later is kept.
pub fn merged(objects: impl IntoIterator<Item = Value>) -> Value {
    let fields = objects.into_iter().filter_map(|part| match part {
        Value::Object(fields) => Some(fields),
        _ => None,
    });
    Value::Object(fields.flatten().collect())
}

/// Replaces control characters, since a compiler may print arbitrary bytes.
pub fn harmless(bytes: &[u8]) -> Vec<u8> {
    let is_harmless = |byte: &u8| !byte.is_ascii_control() || b"\n\t".contains(byte);
    bytes.iter().map(|byte| if is_harmless(byte) { *byte } else { b'?' }).collect()
}

pub fn diagnostics(bytes: &[u8]) {
    let _ = io::stderr().write_all(&harmless(bytes));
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

pub fn notice(notice: Notice) {
    match notice {
        Notice::Note(text) => note(text),
        Notice::Warning(text) | Notice::Miss(text) => warning(text),
    }
}
