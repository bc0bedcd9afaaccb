//! Spares workers their page faults, which would take a quarter of a small compile.
//!
//! Some workers note which parts of the libraries they have used, about a third. The fork server maps
//! those, and `fork` copies its page tables. A spare worker also faults in its data while it waits.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};

use crate::sandbox::protocol::Module;

const PAGE: usize = 4 << 10;
/// What the kernel maps for one fault.
const CHUNK: usize = 64 << 10;
/// Bits of an entry of `/proc/self/pagemap`.
const IS_PRESENT: u64 = 1 << 63;
const IS_FROM_FILE: u64 = 1 << 61;
/// These workers take notes, which costs a millisecond. A command with fewer would gain nothing.
const FIRST_SAMPLES: Range<u64> = 3..9;
const SAMPLE_PERIOD: u64 = 13;

pub struct Prefault {
    /// The libraries' read-only mappings.
    mappings: Vec<Range<usize>>,
    /// For each of their chunks. All workers share this memory, which can only change their speed.
    is_used: &'static [AtomicBool],
    /// For each chunk. Empty while the fork server has mapped none.
    is_mapped: Vec<bool>,
    forks: u64,
}

impl Prefault {
    pub fn new(modules: &[Module]) -> io::Result<Self> {
        let is_in_library = |range: &Range<usize>| {
            modules
                .iter()
                .any(|it| it.stat.is_some() && (it.base..it.end).contains(&(range.start as u64)))
        };
        // The kernel's own chunks are aligned.
        let aligned = |range: Range<usize>| range.start.next_multiple_of(CHUNK)..range.end;
        let read_only = mappings(&["r-xp", "r--p"]).into_iter().filter(is_in_library);
        let mappings = Vec::from_iter(read_only.map(aligned).filter(|it| !it.is_empty()));
        let count = chunks(&mappings).count();
        // SAFETY: the mapping is new, zeroed, large enough and never unmapped.
        let is_used = unsafe {
            let access = ProtFlags::READ | ProtFlags::WRITE;
            let start = mmap_anonymous(std::ptr::null_mut(), count + 1, access, MapFlags::SHARED)?;
            std::slice::from_raw_parts(start.cast(), count)
        };
        Ok(Self { mappings, is_used, is_mapped: Vec::new(), forks: 0 })
    }

    /// In the fork server: maps what workers have used since the last time.
    pub fn after_fork(&mut self) {
        self.forks += 1;
        if self.forks <= FIRST_SAMPLES.start + 1 {
            return;
        }
        if self.is_mapped.is_empty() && self.have_fork_copy_page_tables().is_ok() {
            self.is_mapped = vec![false; self.is_used.len()];
        }
        let states = self.is_used.iter().zip(&mut self.is_mapped);
        for (chunk, (is_used, is_mapped)) in chunks(&self.mappings).zip(states) {
            if !*is_mapped && is_used.load(Relaxed) {
                *is_mapped = true;
                populate(chunk, Advice::LinuxPopulateRead);
            }
        }
    }

    /// `fork` skips a file's mapping unless that has a private page. Writing a byte back makes one.
    fn have_fork_copy_page_tables(&self) -> io::Result<()> {
        let memory = File::options().read(true).write(true).open("/proc/self/mem")?;
        self.mappings.iter().try_for_each(|mapping| {
            let mut byte = [0];
            memory.read_exact_at(&mut byte, mapping.start as u64)?;
            memory.write_all_at(&byte, mapping.start as u64)
        })
    }

    pub fn holds_memory(&self) -> bool {
        !self.is_mapped.is_empty()
    }

    /// In an idle fork server: unmaps the libraries' pages again.
    pub fn release(&mut self) {
        self.is_mapped.clear();
        for mapping in &self.mappings {
            let mut start = mapping.start;
            let is_from_file = |entry: &u64| entry & IS_FROM_FILE != 0;
            let entries = page_map(mapping).unwrap_or_default();
            for run in entries.chunk_by(|one, next| is_from_file(one) == is_from_file(next)) {
                if is_from_file(&run[0]) {
                    // SAFETY: these pages are the file's own, so the next access maps the same bytes.
                    let _ = unsafe { madvise(start as _, run.len() * PAGE, Advice::LinuxDontNeed) };
                }
                start += run.len() * PAGE;
            }
        }
    }

    /// In a worker. Stops as soon as `orders` can be read.
    pub fn until_ordered(&self, orders: &File) {
        let is_ordered =
            || poll(&mut [PollFd::new(orders, PollFlags::IN)], Some(&Timespec::default())) != Ok(0);
        if !is_ordered() {
            let data = mappings(&["rw-p"]).into_iter().take_while(|_| !is_ordered());
            data.for_each(|mapping| populate(mapping, Advice::LinuxPopulateWrite));
        }
    }

    /// In a worker, after a job.
    pub fn note_used(&self) {
        if FIRST_SAMPLES.contains(&self.forks) || (self.forks + 1).is_multiple_of(SAMPLE_PERIOD) {
            let mut is_used = self.is_used.iter();
            for entries in self.mappings.iter().map_while(|it| page_map(it).ok()) {
                for (pages, is_used) in entries.chunks(CHUNK / PAGE).zip(is_used.by_ref()) {
                    is_used.fetch_or(pages.iter().any(|it| it & IS_PRESENT != 0), Relaxed);
                }
            }
        }
    }
}

fn chunks(mappings: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
    mappings.iter().flat_map(|it| it.clone().step_by(CHUNK).map(|at| at..it.end.min(at + CHUNK)))
}

/// Does nothing before Linux 5.14.
fn populate(range: Range<usize>, advice: Advice) {
    // SAFETY: populating changes no byte, and the kernel checks the range.
    let _ = unsafe { madvise(range.start as _, range.len(), advice) };
}

fn page_map(range: &Range<usize>) -> io::Result<Vec<u64>> {
    let mut bytes = vec![0; range.len() / PAGE * 8];
    File::open("/proc/self/pagemap")?.read_exact_at(&mut bytes, (range.start / PAGE * 8) as u64)?;
    Ok(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
}

fn mappings(permissions: &[&str]) -> Vec<Range<usize>> {
    let parse = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) =
            range.split_once('-').filter(|_| permissions.iter().any(|it| rest.starts_with(it)))?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().filter_map(parse).collect()
}
