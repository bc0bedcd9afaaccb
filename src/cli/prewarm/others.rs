//! Compiles into the store what a captured program compiled without MIOpen.

use std::path::Path;

use super::Prewarm;
use crate::cli::build::replay::report;
use crate::cli::common::Common;
use crate::cli::failure::Exit;
use crate::miopen::KernelPlanner;
use crate::recording::{ReplayOptions, Replayed, replay};
use crate::util::counted;

impl Prewarm {
    pub(super) fn replay_others(&self, planner: &KernelPlanner, report: impl FnMut(Replayed)) {
        let options = ReplayOptions {
            working_dir: Path::new("/"),
            shard: self.shard,
            threads: self.threads(),
            compile: &planner.options,
            is_dry_run: self.dry_run,
        };
        let chains = planner.miopen.captures.iter().flat_map(|capture| capture.other_chains());
        replay(planner.engine, chains.collect(), &options, report);
    }

    /// Returns a line for the summary, if there were any.
    pub(super) fn build_others(
        &self,
        common: &Common,
        planner: &KernelPlanner,
    ) -> (Option<String>, Exit) {
        let (mut stored, mut total) = (0_u64, 0_u64);
        let mut exit = Exit::Done;
        self.replay_others(planner, |replayed| {
            let is_stored = replayed.result.as_ref().is_ok_and(|it| it.result.is_some());
            // A program may probe the compiler, and go on after the error.
            let is_expected = replayed.recorded_outcome == "error"
                && replayed.result.as_ref().is_ok_and(|it| it.record.outcome.name() == "error");
            if is_expected {
                return;
            }
            total += 1;
            stored += u64::from(is_stored);
            if common.json || !is_stored {
                exit = exit.max(report(common, replayed));
            }
        });
        let line =
            format!("{stored} of {} stored, for `run` and `env`", counted(total, "other compile"));
        ((total > 0).then_some(line), exit)
    }
}
