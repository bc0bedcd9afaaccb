//! Asks the installed MIOpen for the keys of `MIOpenDriver` command lines.

use std::collections::BTreeMap;
use std::fs;
use std::io::Seek;
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use super::driver::{self, PROBLEMS_FILE, RESULTS_FILE};
use super::session::{CaptureOptions, Ending, Trust, capture};
use super::{Device, Error};
use crate::engine::EnginePool;
use crate::intercept::CallOptions;
use crate::miopen::{Capture, Convolution, DriverLines, Place, Search};
use crate::sandbox::Scratch;
use crate::util::{CancelToken, Notice, Text, cannot, counted};

/// A long list may repeat kernels for minutes. Past this, MIOpen is taken to hang.
const IDLE_LIMIT: Duration = Duration::from_secs(1800);
const MAX_NAMED_LINES: usize = 5;

pub struct DriverOptions<'a> {
    pub library: &'a Path,
    pub device: &'a Device,
    /// Each line is repeated for these too.
    pub batches: &'a [NonZeroU32],
    /// Whether every line is tuned as PyTorch's `cudnn.benchmark` would.
    pub searches: bool,
    pub calls: CallOptions,
    pub notify: &'a dyn Fn(Notice),
    /// Gets the count of compiles so far.
    pub report: &'a dyn Fn(usize),
}

pub fn capture_driver_lines(
    pool: EnginePool,
    lines: &DriverLines,
    options: &DriverOptions,
) -> Result<Capture, Error> {
    let mut problems: BTreeMap<Convolution, &Place> = BTreeMap::new();
    for (convolution, place) in &lines.convolutions {
        for batch in options.batches.iter().map(|it| it.get()).chain([convolution.batch]) {
            let search = if options.searches { Search::Benchmark } else { convolution.search };
            problems.entry(Convolution { batch, search, ..convolution.clone() }).or_insert(place);
        }
    }
    let in_scratch = cannot("use the temporary directory");
    let work = Scratch::create().map_err(std::io::Error::other).map_err(&in_scratch)?;
    let list = serde_json::to_vec(&Vec::from_iter(problems.keys())).expect("it is plain data");
    fs::write(work.path().join(PROBLEMS_FILE), list).map_err(&in_scratch)?;
    let capture_options = CaptureOptions {
        command: &[
            "/proc/self/exe".into(),
            driver::ARGUMENT.into(),
            options.library.into(),
            work.path().into(),
        ],
        device: options.device,
        devices: 1,
        trust: Trust::Own,
        time_limit: None,
        idle_limit: Some(IDLE_LIMIT),
        calls: options.calls.clone(),
        cancel: &CancelToken::default(),
        print: |_| {},
        notify: options.notify,
        report: &|progress| (options.report)(progress.compiles),
    };
    let (harvest, ending) = capture(pool, &capture_options, Box::new(|_, _| None))?;

    let library = Text::from(options.library);
    let results = fs::read_to_string(work.path().join(RESULTS_FILE)).unwrap_or_default();
    let mut results = results.lines();
    match results.next() {
        Some("") => {}
        reason => {
            return Err(Error::Driver(format!(
                "cannot use {library}: {}",
                reason.unwrap_or("it died as it was loaded")
            )));
        }
    }
    let mut refused = Vec::new();
    for (problem, place) in &problems {
        match (results.next(), ending) {
            (Some(""), _) => {}
            (Some(reason), _) => {
                refused.push(format!("{place} with batch {} ({reason})", problem.batch))
            }
            (None, Ending::Exited(status)) => {
                return Err(Error::Driver(format!(
                    "{library} died of {place} ({status}); leave that line out"
                )));
            }
            (None, _) => {
                return Err(Error::Driver(format!(
                    "{library} hangs on {place}; leave that line out"
                )));
            }
        }
    }
    if !refused.is_empty() {
        let more = if refused.len() > MAX_NAMED_LINES { ", and more" } else { "" };
        let named = refused[..refused.len().min(MAX_NAMED_LINES)].join(", ");
        let text =
            format!("MIOpen refuses {}: {named}{more}", counted(refused.len(), "convolution"));
        [text]
            .into_iter()
            .chain(harvest.missing_assembly())
            .map(Notice::Warning)
            .for_each(options.notify);
    }
    harvest.warnings().into_iter().map(Notice::Warning).for_each(options.notify);
    if harvest.description.keys.is_empty() {
        return Err(Error::Miopen(crate::miopen::Error::Usage(format!(
            "{library} compiles no kernel through comgr for these lines on {}",
            options.device.target
        ))));
    }
    let mut file = tempfile::tempfile().map_err(&in_scratch)?;
    harvest.write(&file).and_then(|()| file.rewind()).map_err(&in_scratch)?;
    Ok(Capture::read(file, library)?)
}
