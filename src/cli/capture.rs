//! `capture`: learn what a program compiles on a GPU that is not here.

use std::cell::Cell;
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::interruption::interruption;
use super::settings::seconds;
use super::{call_messages, print};
use crate::capture::{self, CaptureOptions, Card, Device, Ending, Harvest, Progress, Trust};
use crate::engine::EnginePool;
use crate::job::Target;
use crate::miopen::{CAPTURE_FORMAT, Description};
use crate::util::parallel::available_cores;
use crate::util::write::{AtomicFile, DEFAULT_MODE, Unwritable, dir_of, prepare_dir};
use crate::util::{Text, counted};

/// The program writes to the same terminal, so progress is printed as whole lines.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// Record the kernels that a program needs on a GPU that you do not have, for `prewarm`
///
/// The program sees that GPU, but no kernel runs, so it computes garbage. What it writes is
/// discarded, and it has no network. It is stopped once it asks for nothing new.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  comgr-sandbox capture --gpu MI250X --out resnet.capture -- python train.py\n  \
    comgr-sandbox prewarm resnet.capture --out miopen-cache/"
)]
pub struct Capture {
    /// The card, such as MI250X, MI300X or RX7900XTX
    #[arg(long, value_name = "NAME", required_unless_present = "arch", conflicts_with_all = ["arch", "cus"])]
    gpu: Option<Card>,
    /// The target ID of another card
    #[arg(long, value_name = "ID", requires = "cus")]
    arch: Option<Target>,
    /// Its compute units, as HIP counts them
    #[arg(long, value_name = "N", requires = "arch")]
    cus: Option<NonZeroU32>,
    /// The capture to write
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// How many such GPUs the program sees
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=64))]
    devices: u32,
    /// Let the program write files and use the network. It may save garbage over your checkpoints
    #[arg(long)]
    allow_writes: bool,
    /// Stop the program after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time_limit: Option<Duration>,
    /// Stop it when it has asked for nothing new for this long [default: as long as it had run by then, from 20 to 300]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    idle_limit: Option<Duration>,
    /// Save memory: do not run a second copy to find the keys that differ from run to run
    #[arg(long)]
    once: bool,
    /// Write no capture, and exit with 1, unless the program ran to a successful end
    #[arg(long)]
    strict: bool,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Capture {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let named = self.arch.clone().zip(self.cus).map(|(arch, cus)| Device::new(arch, cus));
        let device = self.gpu.map(Card::device).or(named).expect("clap requires one of them");
        if !CAPTURE_FORMAT.may_replace(&self.out) {
            let path = Text::from(&self.out);
            return Err(Failure::usage(format!(
                "{path} is not a capture, and would be overwritten"
            )));
        }
        prepare_dir(dir_of(&self.out))?;
        self.gpu.and_then(Card::override_note).into_iter().for_each(print::note);
        let store = Arc::new(common.optional_store(print::warning)?);
        let pool = EnginePool::new(store.clone(), available_cores());
        let last_shown = Cell::new(Instant::now());
        let report = |Progress { compiles, elapsed, time_left }| {
            if last_shown.get().elapsed() >= PROGRESS_INTERVAL {
                last_shown.set(Instant::now());
                print::stderr_line(format!(
                    "comgr-sandbox: {} captured in {} s; stopping in {} s unless more come",
                    counted(compiles, "compile"),
                    elapsed.as_secs(),
                    time_left.as_secs() + 1
                ));
            }
        };
        let options = CaptureOptions {
            command: &self.command,
            device: &device,
            devices: self.devices,
            trust: if self.allow_writes {
                Trust::AllowWrites
            } else {
                Trust::Confined { runs_twice: !self.once }
            },
            time_limit: self.time_limit,
            idle_limit: self.idle_limit,
            calls: common.call_options(),
            cancel: &interruption(),
            print: |text| print::diagnostics(text.as_bytes()),
            notify: &print::notice,
            report: &report,
        };
        let (harvest, ending) =
            capture::capture(pool, &options, call_messages::describer(common.clone(), false))?;
        store.finish_sending();
        harvest.warnings().into_iter().for_each(print::warning);
        if matches!(ending, Ending::Exited(status) if !status.success()) {
            likely_causes(&harvest).for_each(print::note);
        }
        let early_end = self.early_end(ending);
        if harvest.is_empty() {
            let reasons = Vec::from_iter(early_end.into_iter().chain([harvest.stage.to_string()]));
            return Err(Failure::usage(format!("nothing was captured: {}", reasons.join("; "))));
        }
        let lacks_calls = (!harvest.bypasses.is_empty()).then(|| "a call was not captured".into());
        if let Some(text) = early_end.clone().or(lacks_calls).filter(|_| self.strict) {
            let message = format!("{text}; with --strict, no capture is written");
            return Err(Failure::new(Exit::Rejected, message));
        }
        self.save(&harvest).map_err(|source| Unwritable { path: Text::from(&self.out), source })?;
        match (ending, early_end) {
            (Ending::Exited(_), Some(text)) => {
                print::warning(format!("{text}, so the capture may be incomplete"))
            }
            (_, text) => text.into_iter().for_each(print::note),
        }
        harvest.description.unstable_warning().into_iter().for_each(print::warning);
        self.print_result(common, &harvest, ending);
        Ok(Exit::Done)
    }

    fn save(&self, harvest: &Harvest) -> std::io::Result<()> {
        let mut file =
            AtomicFile::create(&self.out.canonicalize().unwrap_or(self.out.clone()), DEFAULT_MODE)?;
        harvest.write(&mut file)?;
        file.commit()
    }

    /// `None` if the program finished by itself.
    fn early_end(&self, ending: Ending) -> Option<String> {
        Some(match ending {
            Ending::Exited(status) if status.success() => return None,
            Ending::Exited(status) if self.allow_writes => format!("the program failed ({status})"),
            Ending::Exited(status) => {
                format!("the program failed ({status}; it has no network, and computes garbage)")
            }
            Ending::Idle(limit) => format!(
                "the program was stopped after {:.0} s with nothing new (see --idle-limit)",
                limit.as_secs_f64()
            ),
            Ending::TimeLimit => "the program was stopped at --time-limit".into(),
            Ending::Interrupted => "the program was interrupted".into(),
        })
    }

    fn print_result(&self, common: &Common, harvest: &Harvest, ending: Ending) {
        let Description { arch, cus, keys, variables, miopen, .. } = &harvest.description;
        let output = Text::from(&self.out);
        if common.json {
            let unstable = Vec::from_iter(harvest.description.unstable_keys());
            let ended = match ending {
                Ending::Exited(status) if status.success() => "finished",
                Ending::Exited(_) => "failed",
                Ending::Idle(_) => "idle",
                Ending::TimeLimit => "time-limit",
                Ending::Interrupted => "interrupted",
            };
            let variables = serde_json::Map::from_iter(
                variables.iter().map(|(name, it)| (name.clone(), it.lossy().into())),
            );
            return print::json([json!({
                "output": output.lossy(), "keys": keys.len(), "unstable_keys": unstable.len(), "unstable": unstable,
                "other_compiles": harvest.other_compiles, "arch": arch, "cus": cus, "ended": ended,
                "miopen": miopen.as_ref().and_then(|it| it.version.as_ref()).map(ToString::to_string),
                "variables": variables,
            })]);
        }
        let others = (harvest.other_compiles > 0)
            .then(|| format!(" and {}", counted(harvest.other_compiles, "other compile")));
        print::line(format!(
            "{output}: {}{} for {arch} with {cus} compute units",
            counted(keys.len(), "MIOpen kernel"),
            others.unwrap_or_default()
        ));
        let out = if keys.is_empty() { "" } else { " --out miopen-cache" };
        let next = common.suggest(&format!("prewarm {}{out}", output.shell_word()));
        print::line(format!("next: {next}"));
    }
}

/// Of a failure that the program may not have on a GPU.
fn likely_causes(harvest: &Harvest) -> impl Iterator<Item = String> {
    let names = Vec::from_iter(harvest.unsupported.iter().map(Text::to_string)).join(", ");
    let unsupported = (!names.is_empty())
        .then(|| format!("the null runtime answered \"not supported\" to {names}"));
    unsupported.into_iter().chain(harvest.missing_assembly())
}
