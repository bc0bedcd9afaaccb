//! A frame that someone shortened by hand: `#1  a::f(int)  /lib/a.so`, with no address.

use super::{Item, numbered, word};
use crate::triage::frame::{Format, Frame, known};

pub fn parse(line: &str) -> Option<Item> {
    let (number, rest) = numbered(line)?;
    let library = rest.rsplit_once(' ').filter(|(_, last)| last.contains(".so"));
    let call =
        library.map_or(rest, |(call, _)| call.trim_end().trim_end_matches(" from").trim_end());
    let name = word(call).0.split(['(', '<']).next()?;
    // A numbered remark has words after the first, and a step of a build is in capitals.
    let is_alone = name == call || call[name.len()..].starts_with(['(', '<']);
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_:~".contains(c))
        && name.contains(|c: char| c.is_ascii_lowercase())
        && name.get(1..)?.contains(|c: char| c.is_ascii_uppercase() || "_:".contains(c));
    let file = library.map(|(_, file)| file.trim_matches(['(', ')']).into());
    let frame = Frame { number: Some(number), file, function: known(call), ..Frame::default() };
    (is_alone && is_name && !name.ends_with(':')).then_some(Item::Frame(Format::Gdb, frame))
}
