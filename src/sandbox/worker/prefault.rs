//! Faults in a spare worker's memory while it waits for its job. `fork` copies no page table of a
//! library's code, and a small compile would spend a quarter of its time in those faults.

use std::fs::{self, File};
use std::ops::Range;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mm::{Advice, madvise};

/// A job waits for at most one step.
const STEP: usize = 2 << 20;

/// Stops as soon as `orders` can be read. Does nothing before Linux 5.14.
pub fn until_ordered(orders: &File) {
    let is_ordered =
        || poll(&mut [PollFd::new(orders, PollFlags::IN)], Some(&Timespec::default())) != Ok(0);
    if is_ordered() {
        return;
    }
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let kinds = [
        ("rw-p", Advice::LinuxPopulateWrite),
        ("r-xp", Advice::LinuxPopulateRead),
        ("r--p", Advice::LinuxPopulateRead),
    ];
    for (permissions, advice) in kinds {
        for range in maps.lines().filter_map(|line| range_with(permissions, line)) {
            for start in range.clone().step_by(STEP) {
                if is_ordered() {
                    return;
                }
                // SAFETY: this advice changes no byte, and the kernel checks the range.
                let _ = unsafe { madvise(start as _, STEP.min(range.end - start), advice) };
            }
        }
    }
}

fn range_with(permissions: &str, line: &str) -> Option<Range<usize>> {
    let (range, _) = line.split_once(' ').filter(|(_, rest)| rest.starts_with(permissions))?;
    let (start, end) = range.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}
