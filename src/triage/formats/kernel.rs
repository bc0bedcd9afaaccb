//! The kernel's line in dmesg or the journal: `a[1]: segfault at 0 ip 7f12 sp 7f34 error 4 in a.so[7f00+1000]`.

use super::{Item, word};
use crate::triage::frame::{Format, Frame, Mapping, hex};

pub fn parse(line: &str) -> Option<Item> {
    let (_, rest) = line.split_once(" segfault at ").or(line.split_once("traps: "))?;
    let (_, rest) = rest.split_once(" ip ").or(rest.split_once(" ip:"))?;
    let address = hex(word(rest).0)?;
    let place = rest.split_once(" in ").and_then(|(_, place)| place.split_once('['));
    let mapping = place.and_then(|(_, range)| {
        // From Linux 6.9 on, the offset in the file comes first.
        let (start, size) = range.split_once(']')?.0.rsplit(',').next()?.split_once('+')?;
        Some(Mapping { offset: address.checked_sub(hex(start)?)?, size: hex(size)? })
    });
    let file = place.map(|(file, _)| file.trim_end_matches(" (deleted)").into());
    Some(Item::Frame(
        Format::Kernel,
        Frame { file, address: Some(address), mapping, ..Frame::default() },
    ))
}
