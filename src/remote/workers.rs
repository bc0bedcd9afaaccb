//! A queue of tasks, with threads that live only while it has any.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

type Task = Box<dyn FnOnce() + Send>;

pub struct Workers {
    max_threads: usize,
    state: Mutex<State>,
    became_idle: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Task>,
    threads: usize,
}

impl Workers {
    pub fn new(max_threads: usize) -> Arc<Self> {
        Arc::new(Self { max_threads, state: Mutex::default(), became_idle: Condvar::new() })
    }

    /// An urgent task goes before those that are queued. Fails if there is no thread to run it.
    pub fn add(
        self: &Arc<Self>,
        is_urgent: bool,
        task: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.threads < self.max_threads {
            let workers = self.clone();
            match std::thread::Builder::new().spawn(move || workers.work()) {
                Ok(_) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        let position = if is_urgent { 0 } else { state.queue.len() };
        state.queue.insert(position, Box::new(task));
        Ok(())
    }

    fn work(&self) {
        let mut state = self.state.lock();
        while let Some(task) = state.queue.pop_front() {
            MutexGuard::unlocked(&mut state, task);
        }
        state.threads -= 1;
        self.became_idle.notify_all();
    }

    /// Returns whether every task has ended.
    pub fn wait_until(&self, deadline: Instant) -> bool {
        let mut state = self.state.lock();
        self.became_idle.wait_while_until(&mut state, |state| state.threads > 0, deadline);
        state.threads == 0
    }
}
