//! An input's bytes and lines, whatever it was compressed or encoded with.

use std::io::{self, BufRead, BufReader, Cursor, Read};

const HEAD_LENGTH: u64 = 4 << 10;
/// Far longer than any key. Of a longer line, such as a progress bar's, only the end is kept.
const LONGEST_LINE: usize = 1 << 20;

pub struct Stream {
    /// The start of the content, without the marks of its encoding.
    pub head: Vec<u8>,
    pub bytes: BufReader<Box<dyn Read>>,
    pub is_compressed: bool,
    is_utf16: bool,
}

pub struct Line<'a> {
    pub text: &'a [u8],
    pub is_ended: bool,
}

fn peek(mut reader: Box<dyn Read>) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut head = Vec::new();
    reader.by_ref().take(HEAD_LENGTH).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(reader))))
}

impl Stream {
    pub fn open(raw: Box<dyn Read>) -> io::Result<Self> {
        let (magic, raw) = peek(raw)?;
        let raw = BufReader::new(raw);
        let (content, is_compressed): (Box<dyn Read>, _) = match &magic[..] {
            [0x1f, 0x8b, ..] => (Box::new(flate2::bufread::MultiGzDecoder::new(raw)), true),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => {
                (Box::new(lzma_rust2::XzReader::new(raw, true)), true)
            }
            [0x28, 0xb5, 0x2f, 0xfd, ..] => (Box::new(zstd::Decoder::with_buffer(raw)?), true),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
                (Box::new(bzip2::bufread::MultiBzDecoder::new(raw)), true)
            }
            _ => (Box::new(raw), false),
        };
        let (mut head, content) = peek(content)?;
        let mut bytes = BufReader::with_capacity(256 << 10, content);
        let (mark, is_utf16) = match &head[..] {
            [0xef, 0xbb, 0xbf, ..] => (3, false),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => (2, true),
            _ => (0, false),
        };
        bytes.read_exact(&mut head[..mark])?;
        head.drain(..mark);
        head.retain(|byte| !is_utf16 || *byte != 0);
        Ok(Self { head, bytes, is_compressed, is_utf16 })
    }

    /// Lines end in LF or CRLF, or in a lone CR as under a progress bar.
    pub fn next_line<'a>(&mut self, line: &'a mut Vec<u8>) -> io::Result<Option<Line<'a>>> {
        use bstr::ByteSlice;
        line.clear();
        let is_ended = loop {
            let available = self.bytes.fill_buf()?;
            let end = available.find_byteset(b"\r\n");
            if line.len() > LONGEST_LINE {
                line.drain(..LONGEST_LINE / 2);
            }
            line.extend_from_slice(&available[..end.unwrap_or(available.len())]);
            let Some(end) = end else {
                let length = available.len();
                self.bytes.consume(length);
                if length == 0 { break false } else { continue }
            };
            let is_return = available[end] == b'\r';
            self.bytes.consume(end + 1);
            // An error here comes again with the next line.
            let next = if is_return { self.bytes.fill_buf().unwrap_or_default() } else { &[] };
            let feed = [&b"\n"[..], b"\0\n"].into_iter().find(|feed| next.starts_with(feed));
            self.bytes.consume(feed.map_or(0, <[u8]>::len));
            break true;
        };
        // All that matters in a line is ASCII, which UTF-16 only pads.
        if self.is_utf16 {
            line.retain(|byte| *byte != 0);
        }
        Ok((is_ended || !line.is_empty()).then_some(Line { text: line, is_ended }))
    }
}
