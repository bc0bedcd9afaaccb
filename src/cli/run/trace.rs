//! `run --trace`: the calls in Chrome's JSON format, which Perfetto opens.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cli::describe;
use crate::intercept::{TimedCall, Timeline};
use crate::util::Text;
use crate::util::write::Unwritable;

/// The rows of processes with no rank come after those of the ranks.
const FIRST_PROCESS_ROW: u32 = 1 << 24;
const START: &[u8] = br#"{"traceEvents":"#;

pub struct TraceFile {
    file: File,
    path: Text,
    opened: SystemTime,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Trace {
    trace_events: Vec<Value>,
    /// In microseconds since 1970, like the events.
    #[serde(default)]
    written_at: u64,
}

fn microseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

impl TraceFile {
    /// Before the program starts, so that a bad path wastes no run.
    pub fn open(path: &Path) -> Result<Self, Unwritable> {
        let open = || {
            let file =
                File::options().read(true).write(true).create(true).truncate(false).open(path)?;
            let mut start = Vec::new();
            if file.metadata()?.is_file() {
                (&file).take(START.len() as u64).read_to_end(&mut start)?;
            }
            match START.starts_with(&start) {
                true => Ok(file),
                false => Err(io::Error::other("it is not a trace, and would be overwritten")),
            }
        };
        let file = open().map_err(|source| Unwritable { path: path.into(), source })?;
        Ok(Self { file, path: path.into(), opened: SystemTime::now() })
    }

    /// Keeps what was written while the program ran, since a launcher starts one `run` for each rank.
    pub fn write(mut self, timeline: &Timeline) -> Result<(), Unwritable> {
        let mut write = || {
            let mut trace = Trace::default();
            if self.file.metadata()?.is_file() {
                // Some network file systems have no locks.
                let _ = self.file.lock();
                self.file.rewind()?;
                let old = serde_json::from_reader::<_, Trace>(io::BufReader::new(&self.file)).ok();
                trace =
                    old.filter(|it| it.written_at >= microseconds(self.opened)).unwrap_or_default();
                self.file.set_len(0).and_then(|()| self.file.rewind())?;
            }
            trace.trace_events.extend(events(timeline));
            trace.written_at = microseconds(SystemTime::now());
            self.file.write_all(&serde_json::to_vec(&trace)?)
        };
        write().map_err(|source| Unwritable { path: self.path, source })
    }
}

fn events(timeline: &Timeline) -> Vec<Value> {
    let mut calls = Vec::from_iter(timeline.calls.iter().flatten());
    calls.sort_by_key(|call| call.started);
    let mut events = Vec::new();
    // When each lane of a row is free. The calls on one lane must not overlap.
    let mut rows = BTreeMap::<u32, Vec<u64>>::new();
    for &TimedCall { chain, job, action, ending, pid, rank, started, elapsed } in calls {
        // Perfetto gives the IDs 0 and 1 a meaning of their own.
        let row = rank.map_or(FIRST_PROCESS_ROW + pid as u32, |rank| rank + 2);
        let lanes = rows.entry(row).or_insert_with(|| {
            let name = rank.map_or(format!("process {pid}"), |rank| format!("rank {rank}"));
            events.push(
                json!({ "ph": "M", "name": "process_name", "pid": row, "args": { "name": name } }),
            );
            Vec::new()
        });
        let (start, length) =
            (microseconds(started), elapsed.max(Duration::from_micros(1)).as_micros() as u64);
        let lane = lanes.iter().position(|free| *free <= start).unwrap_or_else(|| {
            lanes.push(0);
            lanes.len() - 1
        });
        lanes[lane] = start + length;
        let chain = &timeline.chains[chain];
        events.push(json!({
            "ph": "X", "name": describe::kernels_or_source(&chain.kernels, &chain.source), "cat": ending,
            "ts": start, "dur": length, "pid": row, "tid": lane + 1,
            "args": { "action": action, "outcome": ending, "job": job.short(), "source": chain.source.lossy(), "pid": pid },
        }));
    }
    events
}
