//! `#1   a.so+0x12 f(int)`, as `show` and `minimize` write it.

use super::{Item, numbered, word};
use crate::triage::frame::{Format, Frame, hex, known};

pub fn parse(line: &str) -> Option<Item> {
    let (number, rest) = numbered(line.strip_prefix("backtrace").unwrap_or(line).trim_start())?;
    let (place, function) = word(rest);
    let (file, offset) = place.rsplit_once("+0x").filter(|(file, _)| file.contains(".so"))?;
    let frame = Frame {
        number: Some(number),
        file: known(file),
        function: known(function),
        address: Some(hex(offset)?),
        ..Frame::default()
    };
    Some(Item::Frame(Format::Gdb, frame))
}
