//! Notes when each data object was added to a set. comgr lists a set's objects only by kind, but
//! hashes and links them in the order in which they were added.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const COUNT: usize = 1 << 14;
const NEARBY: usize = 8;

/// A key and a time. Nothing is removed: a new entry replaces the oldest of those nearby.
type Entry = (AtomicUsize, AtomicUsize);

static ENTRIES: [Entry; COUNT] = [const { (AtomicUsize::new(0), AtomicUsize::new(0)) }; COUNT];
static CLOCK: AtomicUsize = AtomicUsize::new(1);

fn key(set: usize, data: usize) -> usize {
    (set.rotate_left(32) ^ data).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn places(key: usize) -> impl Iterator<Item = &'static Entry> {
    (0..NEARBY).map(move |offset| &ENTRIES[((key >> 48) + offset) % COUNT])
}

pub fn note(set: usize, data: usize) {
    let key = key(set, data);
    let place =
        places(key).min_by_key(|(own, time)| (own.load(Relaxed) != key, time.load(Relaxed)));
    if let Some((own, time)) = place {
        own.store(key, Relaxed);
        time.store(CLOCK.fetch_add(1, Relaxed), Relaxed);
    }
}

/// 0 if that is not known.
pub fn time_added(set: usize, data: usize) -> usize {
    let key = key(set, data);
    places(key).find(|(own, _)| own.load(Relaxed) == key).map_or(0, |(_, time)| time.load(Relaxed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_set_has_its_own_order() {
        [(1, 7), (1, 8), (2, 8), (2, 7)].into_iter().for_each(|(set, data)| note(set, data));
        assert!(time_added(1, 7) < time_added(1, 8) && time_added(2, 8) < time_added(2, 7));
        assert_eq!(time_added(3, 7), 0);
    }
}
