//! Runs work on several threads, each of which waits for one worker at a time.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Condvar, Mutex, mpsc};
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
    let mut results = BTreeMap::new();
    in_parallel(
        items.iter().enumerate(),
        threads,
        |(index, item)| (index, work(item)),
        |(index, result)| _ = results.insert(index, result),
    );
    results.into_values().collect()
}

/// Starts the items in order, and gives each result to `report` on this thread as it comes.
pub fn in_parallel<T, R: Send>(
    items: impl Iterator<Item = T> + Send,
    threads: NonZeroUsize,
    work: impl Fn(T) -> R + Sync,
    report: impl FnMut(R),
) {
    let threads = threads.get().min(items.size_hint().1.unwrap_or(usize::MAX));
    if threads <= 1 {
        return items.map(work).for_each(report);
    }
    let (items, work) = (&Mutex::new(items.fuse()), &work);
    let next = move || items.lock().expect("no thread panics holding the lock").next();
    let (sender, results) = mpsc::sync_channel(threads);
    thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, threads) {
            scope.spawn(move || {
                std::iter::from_fn(next).try_for_each(|item| sender.send(work(item)))
            });
        }
        results.into_iter().for_each(report);
    });
}

/// Lets only so many threads through at once.
pub struct Gate {
    free: Mutex<usize>,
    freed: Condvar,
}

pub struct Pass<'a>(&'a Gate);

impl Gate {
    pub fn new(width: NonZeroUsize) -> Self {
        Self { free: width.get().into(), freed: Condvar::new() }
    }

    pub(super) fn enter(&self) -> Pass<'_> {
        let free = self.free.lock().and_then(|free| self.freed.wait_while(free, |free| *free == 0));
        *free.expect("no thread panics holding the lock") -= 1;
        Pass(self)
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        *self.0.free.lock().expect("no thread panics holding the lock") += 1;
        self.0.freed.notify_one();
    }
}
