//! Splits what a worker writes to its pipe into comgr's log, stdout and stderr.

use std::collections::VecDeque;

use bstr::ByteSlice;

use super::protocol::{FRAME_MARK, Stream};

/// How much of each end of stdout and stderr is kept. A program may read them, so it is generous.
const PRINTED_END: usize = 32 << 20;
const HEADER: usize = FRAME_MARK.len() + 5;

pub struct Streams {
    pub log: Vec<u8>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub struct Splitter {
    all: Log,
    /// Indexed by [`Stream`].
    apart: [Log; 3],
    /// The frame that is being read, and how much of it is left.
    frame: (Stream, usize),
    /// It may be the start of a frame's header.
    pending: Vec<u8>,
}

impl Splitter {
    pub fn new(log_end: usize) -> Self {
        Self {
            all: Log::new(log_end),
            apart: [log_end, PRINTED_END, PRINTED_END].map(Log::new),
            frame: (Stream::Log, 0),
            pending: Vec::new(),
        }
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        let joined = [&self.pending, bytes].concat();
        let mut rest = &joined[..];
        loop {
            let (stream, left) = self.frame;
            let (framed, after) = rest.split_at(left.min(rest.len()));
            self.add(stream, framed);
            self.frame.1 -= framed.len();
            let undecided = after.len().saturating_sub(FRAME_MARK.len());
            let (plain, after) = after.split_at(after.find(FRAME_MARK).unwrap_or(undecided));
            self.add(Stream::Stderr, plain);
            let Some(([.., stream, a, b, c, d], after)) = after.split_first_chunk::<HEADER>()
            else {
                self.pending = after.into();
                return;
            };
            let stream = if *stream == Stream::Log as u8 { Stream::Log } else { Stream::Stdout };
            self.frame = (stream, u32::from_le_bytes([*a, *b, *c, *d]) as usize);
            rest = after;
        }
    }

    fn add(&mut self, stream: Stream, bytes: &[u8]) {
        self.all.extend(bytes);
        self.apart[stream as usize].extend(bytes);
    }

    /// All of it in order, and its parts if anything was written outside comgr's log.
    pub fn finish(mut self) -> (Vec<u8>, Option<Streams>) {
        let pending = std::mem::take(&mut self.pending);
        self.add(Stream::Stderr, &pending);
        let [log, stdout, stderr] = self.apart.map(Log::into_bytes);
        let has_printed = !stdout.is_empty() || !stderr.is_empty();
        (self.all.into_bytes(), has_printed.then_some(Streams { log, stdout, stderr }))
    }
}

/// The start and the end of a log of any length.
#[derive(Default)]
struct Log {
    end_size: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: u64,
}

impl Log {
    fn new(end_size: usize) -> Self {
        Self { end_size, ..Self::default() }
    }

    fn extend(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.end_size - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(self.end_size);
        self.tail.drain(..excess);
        self.left_out += excess as u64;
    }

    fn into_bytes(mut self) -> Vec<u8> {
        if self.left_out > 0 {
            self.head.extend(format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        self.head.extend(self.tail);
        self.head
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn streams_come_apart_however_the_pipe_is_read(
            writes in prop::collection::vec((0..3_usize, any::<Vec<u8>>()), 0..8),
            read_size in 1..40_usize,
        ) {
            let mut pipe = b"first".to_vec();
            let mut all = pipe.clone();
            let mut apart = [Vec::new(), Vec::new(), pipe.clone()];
            for (stream, bytes) in &writes {
                if *stream != Stream::Stderr as usize {
                    pipe.extend([&FRAME_MARK[..], &[*stream as u8], &(bytes.len() as u32).to_le_bytes()].concat());
                }
                [&mut pipe, &mut all, &mut apart[*stream]].into_iter().for_each(|it| it.extend(bytes));
            }
            let mut splitter = Splitter::new(1 << 20);
            pipe.chunks(read_size).for_each(|bytes| splitter.extend(bytes));
            let (joined, streams) = splitter.finish();
            prop_assert_eq!(joined, all);
            prop_assert_eq!(streams.map(|it| [it.log, it.stdout, it.stderr]), Some(apart));
        }
    }
}
