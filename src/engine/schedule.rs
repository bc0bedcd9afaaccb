//! Runs work on several threads, each of which waits for one worker at a time.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

/// Within this process's affinity mask and its cgroup's quota.
pub fn available_cores() -> NonZeroUsize {
    thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

/// The results in the items' order.
pub fn map_in_parallel<T: Sync, R: Send>(
    items: &[T],
    threads: NonZeroUsize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let numbered: Vec<(usize, &T)> = items.iter().enumerate().collect();
    let mut results = BTreeMap::new();
    in_parallel(
        &numbered,
        threads,
        |(_, item)| work(item),
        |(index, _), result| _ = results.insert(*index, result),
    );
    results.into_values().collect()
}

/// Starts the items in order, and gives each result to `report` on this thread as it comes.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    threads: NonZeroUsize,
    work: impl Fn(&T) -> R + Sync,
    mut report: impl FnMut(&T, R),
) {
    if threads.get().min(items.len()) <= 1 {
        return items.iter().for_each(|item| report(item, work(item)));
    }
    let (next, work) = (&AtomicUsize::new(0), &work);
    let (sender, results) = mpsc::sync_channel(threads.get().min(items.len()));
    thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, threads.get().min(items.len())) {
            scope.spawn(move || {
                while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
                    if sender.send((item, work(item))).is_err() {
                        break;
                    }
                }
            });
        }
        results.into_iter().for_each(|(item, result)| report(item, result));
    });
}
