//! ``frame #1: 0x7f12 a.so`f(x) + 12 at a.c:3``.

use super::{Item, addressed};
use crate::triage::frame::{Format, Frame, known};

pub fn parse(line: &str) -> Option<Item> {
    if let Some((before, rest)) = line.split_once("frame #") {
        // Only the mark of the current frame, and perhaps a listing's line number, come first.
        before.chars().all(|c| c.is_ascii_digit() || " *".contains(c)).then_some(())?;
        let (number, rest) = rest.split_once(": ")?;
        let (address, rest) = addressed(rest)?;
        let (file, call) =
            rest.split_once('`').map_or((None, ""), |(file, call)| (Some(file), call));
        let (call, source) =
            call.rsplit_once(" at ").map_or((call, None), |(call, source)| (call, Some(source)));
        let frame = Frame {
            number: Some(number.parse().ok()?),
            file: file.map(String::from),
            function: known(call.rsplit_once(" + ").map_or(call, |(function, _)| function)),
            source: source.map(String::from),
            address: Some(address),
            ..Frame::default()
        };
        return Some(Item::Frame(Format::Lldb, frame));
    }
    let (number, rest) = line.split_once("thread #")?.1.split_once([',', ':'])?;
    number.parse::<u32>().ok()?;
    let signal = rest
        .split_once("stop reason = signal ")
        .and_then(|(_, rest)| rest.split([':', ' ']).next());
    Some(match signal.filter(|_| line.contains("* thread")) {
        Some(signal) => Item::Stop { signal: signal.into(), thread: Some(number.into()) },
        None => Item::Thread(number.into()),
    })
}
