//! ` #1 0x7f12 f(int) (/bin/lld+0x12)`, and without a symbolizer `1  a.so 0x7f12 f(int) + 12`.

use super::{Item, addressed, numbered, word};
use crate::triage::frame::{Format, Frame, known};

pub fn parse(line: &str) -> Option<Item> {
    symbolized(line).or_else(|| bare(line)).map(|frame| Item::Frame(Format::Llvm, frame))
}

fn symbolized(line: &str) -> Option<Frame> {
    let (number, rest) = numbered(line)?;
    let (address, rest) = addressed(rest).filter(|(_, rest)| !rest.starts_with("in "))?;
    let frame = Frame { number: Some(number), address: Some(address), ..Frame::default() };
    let in_file = rest
        .strip_suffix(')')
        .and_then(|rest| rest.rsplit_once("+0x"))
        .and_then(|(rest, _)| rest.rsplit_once('('));
    Some(
        match (
            in_file,
            rest.rsplit_once(' ')
                .filter(|(_, source)| source.contains(':') && !source.ends_with(')')),
        ) {
            (Some((function, file)), _) => {
                Frame { file: known(file), function: known(function), ..frame }
            }
            (None, Some((function, source))) => {
                Frame { function: known(function), source: known(source), ..frame }
            }
            (None, None) => Frame { function: known(rest), ..frame },
        },
    )
}

fn bare(line: &str) -> Option<Frame> {
    let (number, rest) = word(line);
    let (number, (file, rest)) = (number.parse().ok()?, word(rest));
    let (address, rest) = addressed(rest).filter(|_| word(rest).0.len() == 18)?;
    let function = known(rest.rsplit_once(" + ").map_or(rest, |(function, _)| function));
    Some(Frame {
        number: Some(number),
        file: known(file),
        function,
        address: Some(address),
        ..Frame::default()
    })
}
