//! `/lib/a.so(f+0x12)[0x7f12]`, as `backtrace_symbols` writes it, and so Open MPI.

use super::Item;
use crate::triage::frame::{Format, Frame, hex, known};

pub fn parse(line: &str) -> Option<Item> {
    frame(line).map(|frame| Item::Frame(Format::Glibc, frame))
}

pub fn frame(text: &str) -> Option<Frame> {
    let (place, address) = text.strip_suffix(']')?.rsplit_once("[0x")?;
    let (file, symbol) = match place.trim_end().strip_suffix(')') {
        Some(place) => place.split_once('(')?,
        None if !place.trim().contains(' ') => (place.trim(), ""),
        None => return None,
    };
    let function = known(symbol.rsplit_once('+').map_or(symbol, |(function, _)| function));
    Some(Frame { file: known(file), function, address: Some(hex(address)?), ..Frame::default() })
}
