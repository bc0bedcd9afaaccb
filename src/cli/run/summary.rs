//! The summary of `run`, on stderr.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde_json::json;

use crate::cli::call_messages::next_step;
use crate::cli::common::Common;
use crate::cli::{describe, print};
use crate::intercept::{Counts, RunSummary};
use crate::job::signal_name;
use crate::miopen::FindCounts;
use crate::util::{Text, counted};

const MAX_CRASHES_NAMED: usize = 5;
const MAX_SLOWEST: usize = 3;
const MIN_SECONDS_SHOWN: f64 = 0.05;

fn say(text: impl std::fmt::Display) {
    print::stderr_line(format!("comgr-sandbox: {text}"));
}

pub fn print_json(
    RunSummary { tally, under_way, .. }: &RunSummary,
    status: ExitStatus,
    find: Option<FindCounts>,
) {
    let slowest = tally.timeline.slowest(MAX_SLOWEST).into_iter().map(|it| {
        json!({ "kernel_names": it.kernels, "source": it.source.lossy(), "seconds": it.compiling.as_secs_f64() })
    });
    let more = json!({
        "crash_ids": Vec::from_iter(tally.crashes.values()),
        "served_elsewhere": tally.served_elsewhere,
        "seconds_saved": tally.savings.seconds(),
        "seconds_compiling": tally.timeline.compiling().as_secs_f64(),
        "slowest": Vec::from_iter(slowest),
        "find_results_given": find.map(|it| it.given),
        "find_results_learned": find.map(|it| it.learned),
        "signal": status.signal(),
        "under_way": Vec::from_iter(under_way.iter().map(Text::lossy)),
    });
    print::stderr_line(print::json_line([json!(tally.counts), more]));
}

pub fn print(common: &Common, summary: &RunSummary, status: ExitStatus, find: Option<FindCounts>) {
    let tally = &summary.tally;
    let Counts { compiled, hits, remote_hits, errors, crashes, rescued, bypassed } = tally.counts;
    let remote = if remote_hits > 0 { format!("{remote_hits} remote; ") } else { String::new() };
    let saved =
        format!("{} ({remote}{:.1} s saved)", counted(hits, "hit"), tally.savings.seconds());
    let mut counts = vec![format!("{compiled} compiled"), saved];
    counts.extend((errors > 0).then(|| format!("{errors} rejected")));
    counts.push(counted(crashes, "crash"));
    counts.extend((rescued > 0).then(|| format!("{rescued} RESCUED")));
    if compiled + hits + errors + crashes + bypassed + tally.served_elsewhere > 0 {
        say(counts.join(", "));
    } else if summary.was_watched {
        say("the program finished no call to comgr");
    } else {
        say("no call to comgr was seen, but the program may not have loaded the interposer");
    }
    let seconds = tally.timeline.compiling().as_secs_f64();
    if seconds >= MIN_SECONDS_SHOWN {
        let named = tally.timeline.slowest(MAX_SLOWEST).into_iter().map(|it| {
            let name = describe::kernels_or_source(&it.kernels, &it.source);
            format!("\n  {:6.2} s  {name}", it.compiling.as_secs_f64())
        });
        say(format!("{seconds:.1} s compiling; the slowest:{}", String::from_iter(named)));
    }
    if let Some(FindCounts { given, learned }) = find {
        say(format!(
            "MIOpen's Find: {} from the store, {learned} learned",
            counted(given, "result")
        ));
    }
    for (why, count) in &tally.bypasses {
        say(format!(
            "{} went to comgr directly, unprotected and uncached: {why}",
            counted(*count, "call")
        ));
    }
    if tally.served_elsewhere > 0 {
        let calls = counted(tally.served_elsewhere, "call");
        say(format!("{calls} went to the per-user server instead, and the counts leave that out"));
    }
    for id in tally.crashes.values().take(MAX_CRASHES_NAMED) {
        say(next_step(common, *id));
    }
    let Some(signal) = status.signal().map(signal_name) else { return };
    say(match &summary.under_way {
        Some(source) => format!(
            "the program died of {signal} while {source} was compiling; the compiler was in another process"
        ),
        None if crashes > rescued => format!(
            "the program died of {signal} after the compiler had crashed; it may not have survived the failed compile"
        ),
        None if errors > 0 => format!(
            "the program died of {signal} after a compile had failed; it may not have survived that error"
        ),
        None if rescued > 0 => {
            format!(
                "the program died of {signal} after it was given rescued code, which may be the cause"
            )
        }
        None if tally.served_elsewhere > 0 => {
            format!("the program died of {signal}; the server may have been compiling for it")
        }
        None if bypassed > 0 || !summary.was_watched => format!(
            "the program died of {signal}; no sandboxed compile was under way, but it may have been compiling for itself"
        ),
        None => format!(
            "the program died of {signal}; no compile was under way, so the compiler is not the cause"
        ),
    });
}
