//! Runs work on several threads, each of which waits for one worker at a time.
//!
//! Near `ulimit -u` a thread may fail to start. The work is then done on fewer.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use parking_lot::{Condvar, Mutex};

use super::CancelToken;

/// What a large kernel's compile may take.
const MEMORY_PER_JOB: u64 = 1 << 30;

/// How many jobs fit this process's affinity mask, its cgroup's quota, and the memory of both.
pub fn available_cores() -> NonZeroUsize {
    let cores = thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let fitting =
        memory_limit(Path::new("/sys/fs/cgroup"), &cgroups).min(machine_memory()) / MEMORY_PER_JOB;
    cores.min(NonZeroUsize::new(fitting as usize).unwrap_or(NonZeroUsize::MIN))
}

fn machine_memory() -> u64 {
    let machine = rustix::system::sysinfo();
    machine.totalram * u64::from(machine.mem_unit)
}

/// The lowest of the cgroup's and its ancestors', in either version of cgroups.
fn memory_limit(root: &Path, cgroups: &str) -> u64 {
    let places =
        cgroups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
            ("", own) => Some((root.join(own), "memory.max")),
            ("memory", own) => Some((root.join("memory").join(own), "memory.limit_in_bytes")),
            _ => None,
        });
    let lowest = |(own, name): (PathBuf, &str)| {
        let dirs = own.ancestors().take_while(|dir| dir.starts_with(root));
        dirs.filter_map(|dir| fs::read_to_string(dir.join(name)).ok()?.trim().parse().ok()).min()
    };
    places.filter_map(lowest).min().unwrap_or(u64::MAX)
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
    mut report: impl FnMut(R),
) {
    let threads = threads.get().min(items.size_hint().1.unwrap_or(usize::MAX));
    if threads <= 1 {
        return items.map(work).for_each(report);
    }
    let items = &Mutex::new(items.fuse());
    let work = &work;
    let next = move || items.lock().next();
    let (sender, results) = mpsc::sync_channel(threads);
    thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, threads) {
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                std::iter::from_fn(next).try_for_each(|item| sender.send(work(item)))
            });
        }
        results.into_iter().for_each(&mut report);
    });
    // Items are left only if no thread could start.
    std::iter::from_fn(next).map(work).for_each(report);
}

/// The same items, each of which `look` sees up to `distance` items before it is passed on.
pub fn looking_ahead<T>(
    items: impl Iterator<Item = T>,
    distance: usize,
    look: impl Fn(&T),
) -> impl Iterator<Item = T> {
    let count = items.size_hint().1.unwrap_or(usize::MAX);
    let mut items = items.inspect(move |item| _ = (distance > 0).then(|| look(item))).fuse();
    let mut seen = VecDeque::new();
    let next = move || {
        seen.extend(items.by_ref().take(distance + 1 - seen.len()));
        seen.pop_front()
    };
    // Callers start no more threads than there are items.
    std::iter::from_fn(next).take(count)
}

/// Runs the two at once.
pub fn both<A: Send, B>(one: impl Fn() -> A + Sync, other: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, &one);
        let other = other();
        let joined = thread.map_or_else(|_| Ok(one()), |thread| thread.join());
        (joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)), other)
    })
}

/// A counting semaphore.
pub struct Semaphore {
    free: Mutex<usize>,
    freed: Condvar,
}

pub struct Permit<'a>(&'a Semaphore);

impl Semaphore {
    pub fn new(count: NonZeroUsize) -> Self {
        Self { free: count.get().into(), freed: Condvar::new() }
    }

    pub fn free(&self) -> usize {
        *self.free.lock()
    }

    /// Returns `None` if cancelled while waiting.
    pub fn acquire(&self, cancel: &CancelToken) -> Option<Permit<'_>> {
        let mut free = self.free.lock();
        while *free == 0 {
            if cancel.is_cancelled() {
                return None;
            }
            self.freed.wait_for(&mut free, Duration::from_millis(100));
        }
        *free -= 1;
        Some(Permit(self))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *self.0.free.lock() += 1;
        self.0.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_bound_by_its_ancestors() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("job/step")).unwrap();
        fs::write(root.path().join("job/memory.max"), "4096\n").unwrap();
        fs::write(root.path().join("job/step/memory.max"), "max\n").unwrap();
        assert_eq!(memory_limit(root.path(), "3:cpu:/other\n0::/job/step\n"), 4096);
        assert_eq!(memory_limit(root.path(), "0::/\n"), u64::MAX);
    }
}
