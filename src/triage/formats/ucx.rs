//! ` 1  /lib/a.so(f+0x12) [0x7f12]`, or ` 1 0x12 f()  a.c:3`.

use super::{Item, addressed, glibc, word};
use crate::triage::frame::{Format, Frame, known};

pub fn parse(line: &str) -> Option<Item> {
    if let Some((_, rest)) = line.split_once("Caught signal ") {
        return Some(Item::Stop {
            signal: crate::job::signal_name(word(rest).0.parse().ok()?),
            thread: None,
        });
    }
    let (number, rest) = word(line);
    let number = Some(number.parse().ok()?);
    let frame = glibc::frame(rest).or_else(|| with_source(rest))?;
    Some(Item::Frame(Format::Ucx, Frame { number, ..frame }))
}

fn with_source(text: &str) -> Option<Frame> {
    let (address, rest) = addressed(text)?;
    let (function, place) = rest.rsplit_once("() ")?;
    let place = known(place.rsplit_once(':')?.0);
    let (file, source) = if place.as_ref().is_some_and(|place| place.contains(".so")) {
        (place, None)
    } else {
        (None, place)
    };
    Some(Frame {
        file,
        function: known(function),
        source,
        address: Some(address),
        ..Frame::default()
    })
}
