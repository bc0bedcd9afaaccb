//! Python's own dump, which from 3.14 on has native frames too.

use super::Item;
use crate::triage::frame::{Format, Frame, hex, known};

const SIGNALS: [(&str, &str); 5] = [
    ("Segmentation fault", "SIGSEGV"),
    ("Aborted", "SIGABRT"),
    ("Bus error", "SIGBUS"),
    ("Illegal instruction", "SIGILL"),
    ("Floating", "SIGFPE"),
];

pub fn parse(line: &str) -> Option<Item> {
    if let Some((_, cause)) = line.split_once("Fatal Python error: ") {
        let (_, signal) = SIGNALS.iter().find(|(words, _)| cause.starts_with(words))?;
        return Some(Item::Stop { signal: (*signal).into(), thread: None });
    }
    if line.starts_with("Current thread 0x") {
        return Some(Item::PythonThread);
    }
    if line.starts_with("File \"") && line.contains(" in ") {
        return Some(Item::PythonFrame);
    }
    let (file, rest) = line.strip_prefix("Binary file \"")?.split_once('"')?;
    let (symbol, address) = rest.strip_suffix(']')?.rsplit_once('[')?;
    let function = symbol.strip_prefix(", at ").and_then(|symbol| known(symbol.split('+').next()?));
    Some(Item::Frame(
        Format::Glibc,
        Frame { file: known(file), function, address: Some(hex(address)?), ..Frame::default() },
    ))
}
