//! Reads a log's lines, handling compression, byte order marks, colors and Docker's JSON.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use bstr::ByteSlice;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Text;

const HEAD_LENGTH: u64 = 4 << 10;
/// Of a longer line, such as a progress bar's, only the end is kept.
const MAX_LINE: usize = 1 << 20;

pub struct Stream {
    /// The start of the content.
    pub head: Vec<u8>,
    pub bytes: BufReader<Box<dyn Read>>,
    pub is_compressed: bool,
    /// Of the line that is read next.
    pub number: u64,
}

pub struct Line<'a> {
    pub text: &'a [u8],
    /// From 1, as an editor counts.
    pub number: u64,
    pub is_ended: bool,
}

/// The name of an input in messages.
pub fn name_of(path: &Path) -> Text {
    if path == Path::new("-") { "stdin".into() } else { path.into() }
}

/// A whole small file that an editor may have saved.
pub fn read_text(path: &Path, max_size: u64) -> io::Result<String> {
    let mut text = String::new();
    let mut file = File::open(path)?.take(max_size + 1);
    DecodeReaderBytesBuilder::new().strip_bom(true).build(&mut file).read_to_string(&mut text)?;
    let too_large = || io::Error::other(format!("it has more than {max_size} bytes"));
    if file.limit() == 0 { Err(too_large()) } else { Ok(text) }
}

fn peek(mut reader: Box<dyn Read>) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut head = Vec::new();
    reader.by_ref().take(HEAD_LENGTH).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(reader))))
}

impl Stream {
    /// `-` is stdin.
    pub fn open(path: &Path) -> io::Result<Self> {
        let (magic, raw) = peek(if path == Path::new("-") {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        })?;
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
        let decoder =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(content);
        let (head, content) = peek(Box::new(decoder))?;
        Ok(Self {
            head,
            bytes: BufReader::with_capacity(256 << 10, content),
            is_compressed,
            number: 1,
        })
    }

    /// Explains an input in which nothing was recognized, if it is binary or unmarked UTF-16.
    pub fn encoding_hint(&self) -> Option<&'static str> {
        self.head.contains(&0).then_some("is not UTF-8 text; save it as UTF-8")
    }

    /// Lines end in LF or CRLF, or in a lone CR as under a progress bar.
    pub fn next_line<'a>(&mut self, line: &'a mut Vec<u8>) -> io::Result<Option<Line<'a>>> {
        line.clear();
        let ending = loop {
            let available = self.bytes.fill_buf()?;
            let end = available.find_byteset(b"\r\n");
            if line.len() > MAX_LINE {
                line.drain(..MAX_LINE / 2);
            }
            line.extend_from_slice(&available[..end.unwrap_or(available.len())]);
            let ending = end.map(|end| available[end]);
            let length = end.map_or(available.len(), |end| end + 1);
            self.bytes.consume(length);
            if ending.is_some() || length == 0 {
                break ending;
            }
        };
        // An error here comes again with the next line.
        let has_feed = ending == Some(b'\r')
            && self.bytes.fill_buf().is_ok_and(|next| next.starts_with(b"\n"));
        self.bytes.consume(has_feed.into());
        let number = self.number;
        self.number += u64::from(has_feed || ending == Some(b'\n') || !self.head.contains(&b'\n'));
        Ok((ending.is_some() || !line.is_empty()).then_some(Line {
            text: line,
            number,
            is_ended: ending.is_some(),
        }))
    }
}

impl Line<'_> {
    /// Without Docker's JSON around it, and without the terminal's escape sequences.
    pub fn plain(&self) -> Cow<'_, str> {
        let json = self
            .text
            .starts_with(b"{\"log\"")
            .then(|| serde_json::from_slice::<serde_json::Value>(self.text).ok());
        let wrapped = json
            .flatten()
            .and_then(|json| Some(json["log"].as_str()?.trim_end_matches(['\r', '\n']).to_owned()));
        let text = wrapped.map_or_else(|| self.text.to_str_lossy(), Cow::Owned);
        if text.contains('\x1b') {
            anstream::adapter::strip_str(&text).to_string().into()
        } else {
            text
        }
    }
}
