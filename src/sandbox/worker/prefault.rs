//! Faults in a spare worker's memory while it waits for its job. `fork` copies no page table of a
//! library's code, and a small compile would spend a quarter of its time in those faults.
//!
//! A compile touches a third of the libraries, so workers leave each other a map of those parts.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};

use crate::sandbox::protocol::Module;

/// What the kernel maps for one fault.
const CHUNK: usize = 64 << 10;
/// A job waits for at most this many chunks.
const STEP: usize = 32;
const PAGE: usize = 4 << 10;

pub struct Prefault {
    /// The addresses of the libraries' chunks, in order.
    chunks: Vec<usize>,
    /// For each chunk. All workers share this memory, which can only change their speed.
    is_used: &'static [AtomicBool],
}

impl Prefault {
    pub fn new(modules: &[Module]) -> io::Result<Self> {
        let range = |it: &Module| (it.base as usize).next_multiple_of(CHUNK)..it.end as usize;
        let libraries = modules.iter().filter(|it| it.stat.is_some());
        let mut chunks = Vec::from_iter(libraries.flat_map(|it| range(it).step_by(CHUNK)));
        chunks.sort();
        // SAFETY: the mapping is new, zeroed, large enough and never unmapped.
        let is_used = unsafe {
            let access = ProtFlags::READ | ProtFlags::WRITE;
            let start =
                mmap_anonymous(std::ptr::null_mut(), chunks.len() + 1, access, MapFlags::SHARED)?;
            std::slice::from_raw_parts(start.cast(), chunks.len())
        };
        Ok(Self { chunks, is_used })
    }

    /// Stops as soon as `orders` can be read. Does nothing before Linux 5.14.
    pub fn until_ordered(&self, orders: &File) {
        let is_ordered =
            || poll(&mut [PollFd::new(orders, PollFlags::IN)], Some(&Timespec::default())) != Ok(0);
        if is_ordered() {
            return;
        }
        let maps = fs::read("/proc/self/maps").unwrap_or_default();
        let maps = String::from_utf8_lossy(&maps);
        let data =
            maps.lines().filter_map(writable_range).map(|it| (it, Advice::LinuxPopulateWrite));
        let used = self.chunks.iter().zip(self.is_used).filter(|(_, it)| it.load(Relaxed));
        let used = Vec::from_iter(used.map(|(chunk, _)| *chunk));
        let code =
            adjacent(&used).map(|it| (it[0]..it[0] + it.len() * CHUNK, Advice::LinuxPopulateRead));
        for (range, advice) in data.chain(code).take_while(|_| !is_ordered()) {
            // SAFETY: this advice changes no byte, and the kernel checks the range.
            let _ = unsafe { madvise(range.start as _, range.len(), advice) };
        }
    }

    /// Notes the chunks that this worker has mapped.
    pub fn note_used(&self) -> io::Result<()> {
        const ENTRY: usize = 8;
        const IS_PRESENT: u8 = 0x80;
        let page_map = File::open("/proc/self/pagemap")?;
        let mut is_used = self.is_used.iter();
        for run in adjacent(&self.chunks) {
            let mut entries = vec![0; run.len() * CHUNK / PAGE * ENTRY];
            page_map.read_exact_at(&mut entries, (run[0] / PAGE * ENTRY) as u64)?;
            for (pages, is_used) in entries.chunks(CHUNK / PAGE * ENTRY).zip(is_used.by_ref()) {
                is_used.fetch_or(pages[ENTRY - 1] & IS_PRESENT != 0, Relaxed);
            }
        }
        Ok(())
    }
}

fn adjacent(chunks: &[usize]) -> impl Iterator<Item = &[usize]> {
    chunks.chunk_by(|one, next| one + CHUNK == *next).flat_map(|run| run.chunks(STEP))
}

fn writable_range(line: &str) -> Option<Range<usize>> {
    let (range, _) = line.split_once(' ').filter(|(_, rest)| rest.starts_with("rw-p"))?;
    let (start, end) = range.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}
