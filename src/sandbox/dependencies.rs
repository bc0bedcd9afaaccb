//! Builds the manifest from a worker's file accesses, and checks that no file changed meanwhile.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use super::protocol::Event;
use crate::clang::commands;
use crate::deps::{Aliases, Dependency, FileOp, FileStat, FileState, Manifest, Uncacheable};
use crate::job::{Job, Outcome};
use crate::util::{Contents, Digest};

/// A larger file is still hashed, but is not copied into the store.
const MAX_KEPT_FILE: u64 = 64 << 20;

/// Also adds the files that were read to `contents`.
pub fn manifest(
    events: &[Event],
    job: &Job,
    working_dir: &Path,
    log: &[u8],
    outcome: &Outcome,
    contents: &mut Contents,
) -> Manifest {
    let mut manifest = Manifest::default();
    if !hooks_fired(events, job, outcome) {
        manifest.uncacheable =
            Some(Uncacheable::Untracked("a library that cannot be hooked".into()));
    }
    if !job.is_understood() {
        manifest.uncacheable = Some(Uncacheable::Untracked("an unknown action or language".into()));
    }
    let libraries = commands::bitcode_libraries(log);
    let mut aliases = Aliases::default();
    for event in events {
        match event {
            Event::Uncacheable(uncacheable) => {
                _ = manifest.uncacheable.get_or_insert_with(|| uncacheable.clone())
            }
            Event::Variable(name) => _ = manifest.variables.insert(name.clone()),
            Event::Accessed { path, op, state, stat, by_driver } => {
                let file = working_dir.join(path.as_path());
                let trusted = stat.filter(|stat| {
                    matches!(state, FileState::Content(_)) && stat.can_replace_hash(&file)
                });
                let is_unchanged = match state {
                    FileState::Unstable => false,
                    // Confinement may deny the worker what we can read.
                    FileState::Denied => true,
                    // The stat catches an edit that was undone, and the digest one within a clock
                    // tick.
                    FileState::Content(digest) => {
                        keep(&file, contents) == Some(*digest) && FileStat::of(&file) == *stat
                    }
                    _ => op.query(&file).0 == *state,
                };
                if !is_unchanged {
                    manifest.uncacheable.get_or_insert_with(|| Uncacheable::Unstable(path.clone()));
                }
                let same_as = aliases.note(manifest.dependencies.len(), *stat);
                let by_driver = *by_driver || libraries.contains(path);
                let (path, op, state, stat) = (path.clone(), *op, state.clone(), trusted);
                let dependency = Dependency { path, op, state, same_as, stat, by_driver };
                manifest.dependencies.push(dependency);
            }
            _ => {}
        }
    }
    manifest
}

/// clang's driver always looks for files, and comgr reads back what it wrote. If the hooks saw
/// neither, they would have missed a header too.
fn hooks_fired(events: &[Event], job: &Job, outcome: &Outcome) -> bool {
    let saw = |op| events.iter().any(|it| matches!(it, Event::Hooked(seen) if *seen == op));
    let runs_driver = job.actions.iter().any(|action| action.kind.runs_driver());
    !runs_driver || (saw(FileOp::Stat) && (saw(FileOp::Read) || *outcome != Outcome::Ok))
}

fn keep(file: &Path, contents: &mut Contents) -> Option<Digest> {
    let metadata = fs::metadata(file).ok()?;
    if metadata.is_file() && metadata.len() <= MAX_KEPT_FILE {
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        File::open(file).ok()?.take(MAX_KEPT_FILE).read_to_end(&mut bytes).ok()?;
        return Some(contents.add(bytes));
    }
    match FileOp::Read.query(file).0 {
        FileState::Content(digest) => Some(digest),
        _ => None,
    }
}
