//! `cache`: store maintenance.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::{print, settings};
use crate::store::{Counter, Evicted, Moved, Stats, Store, Verified};
use crate::util::signing::SigningKey;
use crate::util::write::Unwritable;
use crate::util::{Text, counted};

/// Inspect and maintain the store
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  comgr-sandbox cache gc --max-size 1G")]
pub enum Cache {
    /// Show the store's contents, its size, and its hits and misses
    #[command(after_help = "Example:\n  comgr-sandbox cache stats --json")]
    Stats {
        /// Then reset the counts of hits, misses, errors and seconds
        #[arg(long)]
        zero: bool,
    },
    /// Check every blob against its digest, and every job for missing parts
    #[command(after_help = "Example:\n  comgr-sandbox cache verify --repair")]
    Verify {
        /// Remove the damaged results, so that they are compiled again; crashes are kept
        #[arg(long)]
        repair: bool,
    },
    /// Evict down to --max-size, crashes last, and shrink the file
    #[command(after_help = "Example:\n  comgr-sandbox cache gc --max-size 1G")]
    Gc,
    /// Write the results and crashes into a bundle, with the sources that they were made from
    #[command(after_help = "Example:\n  comgr-sandbox cache export crash.bundle --job 3fa91c")]
    Export {
        file: PathBuf,
        /// Only this job
        #[arg(long, value_name = "ID")]
        job: Vec<String>,
        /// Only the crashes
        #[arg(long)]
        crashes: bool,
    },
    /// Send the remote all that was compiled or measured with this store
    #[command(after_help = "Example:\n  comgr-sandbox cache push --remote s3://team/kernels")]
    Push,
    /// Write a new private key for --sign-key, and print its public key for --trust
    #[command(after_help = "Example:\n  comgr-sandbox cache keygen ci.key > ci.pub")]
    Keygen { file: PathBuf },
    /// Import bundles, each atomically; trust a bundle only as you would a binary
    #[command(after_help = "Example:\n  comgr-sandbox cache import shard-*.bundle")]
    Import {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
}

impl Cache {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let store = || common.open_store();
        match self {
            Self::Stats { zero } => stats(common, zero),
            Self::Verify { repair } => verify(&*store()?, repair, common.json),
            Self::Gc => collect_garbage(&*store()?, common.json),
            Self::Push => push(common),
            Self::Keygen { file } => keygen(&file, common.json),
            Self::Export { file, job, crashes } => {
                let store = store()?;
                let mut chosen = if crashes { store.crash_jobs()? } else { Vec::new() };
                for id in &job {
                    chosen.push(store.find(id)?.record);
                }
                let moved = store.export(&file, (crashes || !job.is_empty()).then_some(&chosen))?;
                Ok(print_result("exported", &file, &moved, common.json))
            }
            Self::Import { files } => {
                let store = store()?;
                let import = |file: &PathBuf| match store.import(file) {
                    Ok(moved) => print_result("imported", file, &moved, common.json),
                    Err(error) => Failure::from(error).report(),
                };
                Ok(files.iter().map(import).fold(Exit::Done, Exit::max))
            }
        }
    }
}

fn print_result(
    verb: &str,
    file: &Path,
    Moved { results, crashes, damaged }: &Moved,
    json: bool,
) -> Exit {
    let file = Text::from(file);
    if results + crashes == 0 {
        print::warning(format!("{file} holds no job"));
    }
    if *damaged > 0 {
        print::warning(format!(
            "left out {}; see `cache verify`",
            counted(*damaged, "damaged job")
        ));
    }
    if json {
        print::json([json!({ "file": file.lossy(), "results": results, "crashes": crashes })]);
    } else {
        print::line(format!(
            "{file}: {verb} {} and {}",
            counted(*results, "result"),
            counted(*crashes, "crash")
        ));
    }
    Exit::Done
}

fn push(common: &Common) -> Result<Exit, Failure> {
    let Some(remote) = common.settings.remote.as_ref().filter(|it| !it.is_read_only) else {
        return Err(Failure::usage(
            "there is no remote to write to; give --remote, and not --remote-read-only",
        ));
    };
    let store = common.open_store()?;
    let (jobs, found) = store.push()?;
    if store.tiers().remote().is_some_and(|it| it.trouble().is_some()) {
        return Err(Failure::environment("not all results were sent"));
    }
    match common.json {
        true => print::json([json!({ "results": jobs, "find_results": found })]),
        false => print::line(format!(
            "sent {} and {found} of MIOpen's Find to {}",
            counted(jobs, "result"),
            remote.location
        )),
    }
    Ok(Exit::Done)
}

fn keygen(file: &Path, json: bool) -> Result<Exit, Failure> {
    let key = SigningKey::create(file).map_err(|source| {
        // The shell has just emptied the file that the public key is redirected to.
        if let Ok(Some(old)) = settings::sign_key(file.as_os_str(), !json) {
            print::line(old.public());
        }
        Unwritable { path: file.into(), source }
    })?;
    match json {
        true => print::json([
            json!({ "file": Text::from(file).lossy(), "public_key": key.public().to_string() }),
        ]),
        false => print::line(key.public()),
    }
    Ok(Exit::Done)
}

fn stats(common: &Common, zero: bool) -> Result<Exit, Failure> {
    let store = common.open_store()?;
    let remote = common.settings.remote.as_ref().map(|it| it.location.to_string());
    let Stats { jobs_by_outcome, blobs, uncompressed, size, max_size } = store.stats()?;
    let counters = store.usages().counters()?;
    let dir = Text::from(store.home());
    let jobs = jobs_by_outcome.values().sum::<u32>();
    if common.json {
        let field = |(counter, value): (&Counter, &f64)| match counter {
            Counter::SecondsCompiling | Counter::SecondsSaved => (counter.name(), json!(value)),
            _ => (counter.name(), json!(*value as u64)),
        };
        print::json([
            json!({
                "store": dir.lossy(), "jobs": jobs, "outcomes": jobs_by_outcome, "blobs": blobs,
                "bytes": size, "uncompressed_bytes": uncompressed, "max_bytes": max_size, "remote": remote,
            }),
            counters.iter().map(field).collect(),
        ]);
    } else {
        let outcomes: String =
            jobs_by_outcome.iter().map(|(outcome, count)| format!(", {count} {outcome}")).collect();
        print::line(format!("store  {dir}\njobs   {jobs} in all{outcomes}"));
        print::line(format!(
            "blobs  {blobs}, {uncompressed} uncompressed\nsize   {size} of at most {max_size}"
        ));
        let [direct, ir, remote_hits, misses, remote_errors, untrusted, compiling, saved] =
            Counter::ALL.map(|it| counters[&it]);
        print::line(format!("hits   {direct} direct, {ir} by IR; {saved:.1} s saved"));
        print::line(format!("misses {misses}; {compiling:.1} s compiling"));
        if remote.is_some() || remote_hits + remote_errors + untrusted > 0.0 {
            let errors = counted(remote_errors as u64, "error");
            let place = remote.map(|url| format!("; {url}")).unwrap_or_default();
            print::line(format!(
                "remote {remote_hits} of the hits, {untrusted} refused as untrusted, {errors}{place}"
            ));
        }
    }
    if zero {
        store.usages().zero_counters()?;
    }
    Ok(Exit::Done)
}

fn verify(store: &Store, repair: bool, json: bool) -> Result<Exit, Failure> {
    let mut verified = store.verify()?;
    if repair && !verified.problems.is_empty() {
        print::note(format!(
            "removed {}",
            counted(store.drop_damaged(&verified.problems)?, "damaged result")
        ));
        verified = store.verify()?;
    }
    let Verified { jobs, blobs, problems } = verified;
    let problems: Vec<String> = problems.iter().map(ToString::to_string).collect();
    if json {
        print::json([
            json!({ "ok": problems.is_empty(), "jobs": jobs, "blobs": blobs, "problems": problems }),
        ]);
    } else {
        problems.iter().for_each(print::error);
        let found = counted(problems.len(), "problem");
        let remedy =
            if problems.is_empty() || repair { "" } else { "; --repair removes damaged results" };
        print::line(format!(
            "checked {} and {}: {found}{remedy}",
            counted(jobs, "job"),
            counted(blobs, "blob")
        ));
    }
    Ok(if problems.is_empty() { Exit::Done } else { Exit::Environment })
}

fn collect_garbage(store: &Store, json: bool) -> Result<Exit, Failure> {
    let Evicted { results, crashes } = store.collect_garbage()?;
    let size = store.stats()?.size;
    if json {
        print::json([
            json!({ "evicted_results": results, "evicted_crashes": crashes, "bytes": size }),
        ]);
    } else {
        print::line(format!(
            "evicted {} and {}; the store holds {size}",
            counted(results, "result"),
            counted(crashes, "crash")
        ));
    }
    Ok(Exit::Done)
}
