//! `#1  0x7f12 f (a.so + 0x12)`, as systemd writes it.

use super::{Item, addressed, numbered};
use crate::triage::frame::{Format, Frame, known};

pub fn parse(line: &str) -> Option<Item> {
    if let Some((_, thread)) = line.split_once("Stack trace of thread ") {
        return Some(Item::FirstThread(thread.trim_end_matches(':').into()));
    }
    if let Some(rest) = line.strip_prefix("Signal: ") {
        let name = rest.split_once('(')?.1.strip_suffix(')')?;
        return Some(Item::Stop { signal: format!("SIG{name}"), thread: None });
    }
    if line.contains("Process ") && line.contains(") of user ") && line.ends_with("dumped core.") {
        return Some(Item::Stop { signal: String::new(), thread: None });
    }
    let (number, rest) = numbered(line)?;
    let (address, rest) = addressed(rest).filter(|(_, rest)| !rest.starts_with("in "))?;
    let (function, place) = rest.strip_suffix(')')?.rsplit_once(" (")?;
    let file = place
        .split_once(" + 0x")
        .map_or(place.contains(".so").then_some(place), |(file, _)| Some(file));
    let file = file.filter(|file| !file.contains("+0x"))?;
    let frame = Frame {
        number: Some(number),
        file: known(file),
        function: known(function),
        address: Some(address),
        ..Frame::default()
    };
    Some(Item::Frame(Format::Coredumpctl, frame))
}
