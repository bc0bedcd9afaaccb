//! `frame #1: f(int) + 0x12 (0x7f12 in /lib/a.so)`, as PyTorch writes it.

use super::Item;
use crate::triage::frame::{Format, Frame, hex, known};

pub fn parse(line: &str) -> Option<Item> {
    let (number, rest) = line.strip_prefix("frame #")?.split_once(": ")?;
    let (call, place) = rest.strip_suffix(')')?.rsplit_once(" (0x")?;
    let (address, file) = place.split_once(" in ")?;
    let function = call.rsplit_once(" + 0x").map_or(call, |(function, _)| function);
    let frame = Frame {
        number: Some(number.parse().ok()?),
        file: known(file),
        function: known(function).filter(|name| name != "<unknown function>"),
        address: Some(hex(address)?),
        ..Frame::default()
    };
    Some(Item::Frame(Format::Glibc, frame))
}
