//! Tracks the settings of each action info that cannot be read back from it.

use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

use crate::wire::HAS_UNKNOWN_SETTING;

/// These extend the flags of `wire`. comgr's getters crash on a string that was never set.
pub const HAS_ISA: u64 = 1 << 32;
pub const HAS_WORKING_DIRECTORY: u64 = 1 << 33;

/// Some programs never destroy an info. Pages that are not used cost nothing.
const COUNT: usize = 1 << 17;
const NEARBY_LINES: usize = 64;

type Mark = (AtomicUsize, AtomicU64);

static MARKS: [Mark; COUNT] = [const { (AtomicUsize::new(0), AtomicU64::new(0)) }; COUNT];
/// Once a setting has gone unrecorded, no call can be trusted.
pub static HAS_LOST_TRACK: AtomicBool = AtomicBool::new(false);

fn places(info: usize) -> impl Iterator<Item = &'static Mark> {
    let first = info.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (first..first + NEARBY_LINES).map(|place| &MARKS[place % COUNT])
}

fn find(info: usize) -> Option<&'static Mark> {
    places(info).find(|(owner, _)| owner.load(SeqCst) == info)
}

pub fn set(info: usize, flag: u64, is_on: bool) {
    let claim =
        || places(info).find(|(owner, _)| owner.compare_exchange(0, info, SeqCst, SeqCst).is_ok());
    match find(info).or_else(claim) {
        // comgr rejects a null handle, and here it would match every free entry.
        _ if info == 0 => {}
        Some((_, flags)) if is_on => _ = flags.fetch_or(flag, SeqCst),
        Some((_, flags)) => _ = flags.fetch_and(!flag, SeqCst),
        None => HAS_LOST_TRACK.store(true, SeqCst),
    }
}

pub fn flags(info: usize) -> u64 {
    let lost = if HAS_LOST_TRACK.load(SeqCst) { HAS_UNKNOWN_SETTING } else { 0 };
    lost | find(info).map_or(0, |(_, flags)| flags.load(SeqCst))
}

pub fn forget(info: usize) {
    if let Some((owner, flags)) = find(info).filter(|_| info != 0) {
        flags.store(0, SeqCst);
        owner.store(0, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_handle_has_none_of_the_old_settings() {
        [16, 32].into_iter().for_each(|info| set(info, HAS_ISA | HAS_WORKING_DIRECTORY, true));
        set(32, HAS_ISA, false);
        forget(16);
        assert_eq!([flags(16), flags(32)], [0, HAS_WORKING_DIRECTORY]);
    }
}
