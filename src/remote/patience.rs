//! How long callers may still wait for a remote that gives them nothing.

use std::time::{Duration, Instant};

/// With the wait at the exit, this stays under two seconds.
const FULL: Duration = Duration::from_millis(1_300);
const FULL_AT_EXIT: Duration = Duration::from_millis(500);
/// For a remote that has just been too slow for another process.
const SHORT: Duration = Duration::from_millis(100);
/// A healthy server's answer takes no more, and so costs no patience.
const FREE: Duration = Duration::from_millis(50);

pub struct Patience {
    left: Duration,
    at_exit: Duration,
    /// Waits that overlap are charged once.
    charged_until: Instant,
}

impl Patience {
    pub fn new(was_slow: bool) -> Self {
        let (left, at_exit) = if was_slow { (SHORT, SHORT) } else { (FULL, FULL_AT_EXIT) };
        Self { left, at_exit, charged_until: Instant::now() }
    }

    pub fn is_used_up(&self) -> bool {
        self.left.is_zero()
    }

    /// When a wait that began at `started` must end.
    pub fn deadline(&self, started: Instant) -> Instant {
        (started + FREE).max(self.charged_until) + self.left
    }

    pub fn charge(&mut self, started: Instant, now: Instant) {
        let from = (started + FREE).max(self.charged_until);
        if now > from {
            self.left = self.left.saturating_sub(now - from);
            self.charged_until = now;
        }
    }

    /// A hit pays for the waiting, so a distant remote that has results stays in use.
    pub fn credit(&mut self, saved: Duration) {
        self.left = (self.left + saved).min(FULL);
    }

    /// How long to wait for the last uploads.
    pub fn at_exit(&self) -> Duration {
        self.left + self.at_exit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slow_waits_are_charged_and_overlapping_ones_once() {
        let mut patience = Patience::new(false);
        let start = Instant::now();
        let at = |milliseconds| start + Duration::from_millis(milliseconds);
        (0..100).for_each(|wait| patience.charge(at(wait * 40), at(wait * 40 + 40)));
        assert_eq!(patience.left, FULL);
        (0..16).for_each(|_| patience.charge(at(4_000), at(5_050)));
        assert_eq!(patience.deadline(at(6_000)), at(6_350));
        patience.charge(at(6_000), at(6_350));
        assert!(patience.is_used_up());
        patience.credit(Duration::from_secs(60));
        assert!(patience.left == FULL && FREE + patience.at_exit() < Duration::from_secs(2));
    }
}
