//! Writes to the program's stderr and stdout.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sys::{self, address};

const SIGPIPE_SET: u64 = 1 << 12;

pub fn print(text: &[u8]) {
    print_to(2, text);
}

/// A closed pipe must not kill the program.
pub fn print_to(descriptor: usize, mut text: &[u8]) {
    while !text.is_empty() {
        // SAFETY: the pointer and the length are those of one slice. The second call takes the SIGPIPE
        // that the first has raised, without waiting.
        let written = sys::with_signals_blocked(SIGPIPE_SET, || unsafe {
            let written = sys::call(sys::WRITE, [descriptor, address(text), text.len()]);
            if written == Err(sys::EPIPE) {
                let (signals, no_time) = (address(&SIGPIPE_SET), address(&[0_u64; 2]));
                let _ = sys::call(sys::RT_SIGTIMEDWAIT, [signals, 0, no_time, 8]);
            }
            written
        });
        match written {
            Ok(length @ 1..) => text = text.get(length..).unwrap_or_default(),
            Err(sys::EINTR) => {}
            _ => return,
        }
    }
}

/// Remembers a few texts by their hashes.
pub fn print_once(text: &[u8]) {
    static PRINTED: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];
    let hash = text.iter().fold(1_u64, |hash, byte| hash.wrapping_mul(257) ^ u64::from(*byte)) | 1;
    let claim = |slot: &AtomicU64| match slot.compare_exchange(0, hash, Relaxed, Relaxed) {
        Ok(_) => Some(true),
        Err(other) => (other == hash).then_some(false),
    };
    if !text.is_empty() && PRINTED.iter().find_map(claim) == Some(true) {
        print(text);
    }
}

/// A short text on the stack. What does not fit is left out.
#[derive(Clone, Copy)]
pub struct Line {
    bytes: [u8; 512],
    length: usize,
}

impl Line {
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut line = Self { bytes: [0; 512], length: 0 };
        for (place, byte) in line.bytes.iter_mut().zip(parts.iter().copied().flatten()) {
            *place = *byte;
            line.length += 1;
        }
        line
    }

    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }
}
