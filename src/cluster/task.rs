//! One task of a job array as `squeue` shows it, and what its state and reason mean for us.

/// The fields that [`Task::parse`] reads.
pub const FORMAT: &str = "--format=%F|%K|%T|%r";

/// A job in any other state, known or not, may still run.
const ENDED: [&str; 10] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
];

/// Substrings of pending reasons that never clear, each with its remedy.
const BLOCKED: [(&str, &str); 9] = [
    ("PartitionTimeLimit", "give a shorter `-- --time=MINUTES`, or another --partition"),
    ("WallDurationPerJob", "give a shorter `-- --time=MINUTES`, or another --qos"),
    ("DependencyNeverSatisfied", "the job that --dependency names has failed; leave that out"),
    ("PerJob", "ask for less with -j, `-- --mem-per-cpu=SIZE` or `-- --time=MINUTES`"),
    (
        "BadConstraints",
        "no node fits; check --constraint, or ask for less with -j or `-- --mem=SIZE`",
    ),
    ("QOSMin", "this QOS is for larger jobs; give another `-- --qos=NAME` or --partition"),
    ("InvalidAccount", "give another `-- --account=NAME`"),
    ("InvalidQOS", "give another `-- --qos=NAME`"),
    ("NotAllowed", "give a `-- --partition=NAME` that takes your account and QOS"),
];

/// Pending reasons that clear when someone acts, or when a node comes back.
const DELAYED: [(&str, &str); 6] = [
    ("JobHeldUser", "`scontrol release` starts it"),
    ("JobHeldAdmin", "ask the cluster's administrator to release it"),
    ("PartitionDown", "wait for the partition, or give another `-- --partition=NAME`"),
    ("PartitionInactive", "wait for the partition, or give another `-- --partition=NAME`"),
    ("PartitionNodeLimit", "check `sinfo`, and that the partition takes jobs of one node"),
    ("PartitionConfig", "no node that is up fits; ask for less with -j or `-- --mem-per-cpu=SIZE`"),
];

pub struct Task {
    pub array: u32,
    pub index: u32,
    pub state: String,
    /// Why it is in that state.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Running,
    Waiting,
    Delayed {
        remedy: &'static str,
    },
    Blocked {
        remedy: &'static str,
    },
    /// Slurm has requeued it and holds it. On another node it may start.
    FailedToStart,
    Ended,
}

impl Task {
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.trim().splitn(4, '|');
        let array = fields.next()?.parse().ok()?;
        let index = fields.next()?.parse().ok()?;
        Some(Self { array, index, state: fields.next()?.into(), reason: fields.next()?.into() })
    }

    pub fn status(&self) -> Status {
        let reason = self.reason.replace('_', " ");
        let remedy_in = |table: &[(&str, &'static str)]| {
            table.iter().find(|(part, _)| reason.contains(part)).map(|(_, remedy)| *remedy)
        };
        match &*self.state {
            state if ENDED.contains(&state) => Status::Ended,
            "REQUEUE_HOLD" | "SPECIAL_EXIT" => Status::FailedToStart,
            "PENDING" if reason == "JobHoldMaxRequeue" => Status::FailedToStart,
            "PENDING" if reason.contains("requeued") && reason.contains("held") => {
                Status::FailedToStart
            }
            "PENDING" => (remedy_in(&BLOCKED).map(|remedy| Status::Blocked { remedy }))
                .or_else(|| remedy_in(&DELAYED).map(|remedy| Status::Delayed { remedy }))
                .unwrap_or(Status::Waiting),
            "REQUEUED" | "REQUEUE_FED" | "RESV_DEL_HOLD" => Status::Waiting,
            _ => Status::Running,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(fields: &str) -> Status {
        Task::parse(&format!("7|1|{fields}")).unwrap().status()
    }

    #[test]
    fn a_held_job_is_told_from_one_that_waits_its_turn() {
        for fields in [
            "PENDING|launch failed requeued held",
            "PENDING|user_env_retrieval_failed_requeued_held",
            "REQUEUE_HOLD|JobHoldMaxRequeue",
        ] {
            assert_eq!(status(fields), Status::FailedToStart, "{fields}");
        }
        for reason in ["Priority", "Dependency", "QOSMaxCpuPerUserLimit", "AssocMaxJobsLimit"] {
            assert_eq!(status(&format!("PENDING|{reason}")), Status::Waiting, "{reason}");
        }
        assert!(matches!(status("PENDING|QOSMaxCpuPerJobLimit"), Status::Blocked { .. }));
        assert!(matches!(status("PENDING|JobHeldUser"), Status::Delayed { .. }));
    }
}
