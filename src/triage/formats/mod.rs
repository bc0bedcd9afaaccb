//! A parser for each format. Each takes one line, without its prefixes.

mod coredumpctl;
mod faulthandler;
pub mod gdb;
mod glibc;
mod go;
mod julia;
mod kernel;
mod lldb;
mod llvm;
mod own;
mod shortened;
mod torch;
mod ucx;
mod windows;

use super::frame::{Format, Frame};

#[derive(Debug, PartialEq)]
pub enum Item {
    Frame(Format, Frame),
    /// A process stopped or died of a signal, in this thread if that is told.
    Stop {
        signal: String,
        thread: Option<String>,
    },
    /// This thread is the one that stopped.
    Current(String),
    /// The frames that follow are this thread's.
    Thread(String),
    /// The same, and it is the one that stopped if no other was said to be.
    FirstThread(String),
    /// Python's frames of the thread that stopped follow.
    PythonThread,
    PythonFrame,
    /// Go called this C function.
    CgoCall(String),
}

/// The stricter formats come first, since several number their frames as gdb does.
const PARSERS: [fn(&str) -> Option<Item>; 14] = [
    kernel::parse,
    own::parse,
    torch::parse,
    lldb::parse,
    coredumpctl::parse,
    faulthandler::parse,
    ucx::parse,
    llvm::parse,
    gdb::parse,
    glibc::parse,
    windows::parse,
    julia::parse,
    go::parse,
    shortened::parse,
];

/// No prefix is longer.
const MAX_PREFIX: usize = 200;

pub fn parse(line: &str) -> Option<Item> {
    let line = line.trim();
    let whole = |text| PARSERS.iter().find_map(|parse| parse(text));
    let ends = line.match_indices([' ', '\t', ':', '|', ']']).map(|(at, _)| at + 1);
    let rests = ends.take_while(|at| *at < MAX_PREFIX).map(|at| &line[at..]);
    // Behind a prefix that we do not know, only a number and an address together make a frame.
    let frame = |text| match whole(text)? {
        Item::Frame(format, frame) if frame.number.is_some() && frame.address.is_some() => {
            Some(Item::Frame(format, frame))
        }
        _ => None,
    };
    let item = whole(line);
    // BuildKit's prefix looks like the number of a frame.
    if item
        .as_ref()
        .is_some_and(|it| !matches!(it, Item::Frame(_, frame) if frame.address.is_none()))
    {
        return item;
    }
    let is_number = |word: &str| word.parse::<u16>().is_ok();
    let may_begin = |text: &&str| {
        text.starts_with("frame #") || is_number(word(text).0.trim_start_matches('#'))
    };
    rests.filter(|_| line.contains("0x")).filter(may_begin).find_map(frame).or(item)
}

/// The first word, and what follows the spaces after it.
fn word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// `#3 rest`.
fn numbered(line: &str) -> Option<(u32, &str)> {
    let (number, rest) = word(line.strip_prefix('#')?);
    Some((number.parse().ok()?, rest))
}

/// `0x7f12 rest`.
fn addressed(text: &str) -> Option<(u64, &str)> {
    let (address, rest) = word(text.strip_prefix("0x")?);
    Some((super::frame::hex(address)?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
            #![proptest_config(crate::seeded())]

            #[test]
            fn every_format_gives_the_same_frame(name in "lib[a-z_]{1,8}", function in "[a-z]{1,5}_[a-z]{1,5}", offset in 1..0xfff_u64, prefix in "|#12 141[.]7 |Jun 02 21:40:11 node4 a\\[9\\]: |E0102 log[.]cc:7\\] ") {
                let file = format!("/opt/my rocm/lib/{name}.so.1");
    let address = 0x7f00_0000_0000 + offset;
                for line in [
                    format!("#2  {address:#018x} in {function} (a=0x0) from {file}"),
                    format!("    frame #2: {address:#018x} {name}.so.1`{function} + 12"),
                    format!("#2  {address:#018x} {function} ({name}.so.1 + {offset:#x})"),
                    format!(" #2 {address:#018x} {function} ({file}+{offset:#x})"),
                    format!(" 2  {file}({function}+0x1c) [{address:#x}]"),
                    format!(" 2 {offset:#018x} {function}()  {file}:0"),
                    format!("{file}({function}+0x1c)[{address:#x}]"),
                    format!("frame #2: {function} + 0x1c ({address:#x} in {file})"),
                    format!("backtrace  #2   {name}.so.1+{offset:#x} {function}"),
                    format!("  Binary file \"{file}\", at {function}+0x1c [{address:#x}]"),
                ] {
                    let is_numbered = line.trim_start().starts_with(['#', '2']);
                    let line = if is_numbered { format!("{prefix}{line}") } else { line };
                    let Some(Item::Frame(_, frame)) = parse(&line) else { panic!("{line}") };
                    prop_assert_eq!((frame.module(), frame.function.as_deref(), frame.in_page()), (Some(&*name), Some(&*function), Some(offset)), "{}", line);
                }
            }

            #[test]
            fn a_frame_is_never_made_of_more_than_its_line(
                line in "(#1|frame #|0x1f|segfault at| ip | in | from | at |Thread |1|[ ()\\[\\]+`:,é\"]|a\\.so)*",
            ) {
                if let Some(Item::Frame(_, frame)) = parse(&line) {
                    prop_assert!([frame.file, frame.function, frame.source].iter().flatten().all(|part| line.contains(part)));
                }
            }
        }
}
