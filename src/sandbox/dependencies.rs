//! Turns what a worker saw into a manifest, checking that nothing moved while it compiled.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use super::Task;
use super::protocol::Event;
use crate::deps::{Aliases, Answer, Gap, Manifest, Observation, Question, Stamp};
use crate::job::{Job, Outcome};
use crate::util::{Contents, Digest};

/// A larger file still counts in the key, but is not copied into the store.
const LARGEST_KEPT_FILE: u64 = 64 << 20;

/// A package manager replaces the files here, and nobody edits them, so all are known by stamp.
const INSTALLED: [&str; 3] = ["/usr/include", "/usr/lib", "/opt/rocm"];

/// Also adds the files that were read to `contents`.
pub fn manifest(
    events: &[Event],
    task: Task,
    outcome: &Outcome,
    contents: &mut Contents,
) -> Manifest {
    let mut manifest = Manifest::default();
    if !hooks_fired(events, task.job, outcome) {
        manifest.gap = Some(Gap::Untracked("a library that cannot be hooked".into()));
    }
    let mut aliases = Aliases::default();
    for event in events {
        match event {
            Event::Gap(gap) => _ = manifest.gap.get_or_insert_with(|| gap.clone()),
            Event::Asked { path, question, answer, stamp } => {
                let file = task.working_folder.join(path.as_path());
                // Asked before reading: an edit in the same tick as the last would leave the stamp as it is.
                let lasting = stamp.filter(|stamp| {
                    let is_installed =
                        INSTALLED.iter().any(|root| path.starts_with(root.as_bytes()));
                    matches!(answer, Answer::Content(_))
                        && (stamp.may_stand_for_content() || (is_installed && stamp.is_settled()))
                });
                let is_unchanged = match answer {
                    Answer::Unstable => false,
                    // Confinement may deny the worker what we can read.
                    Answer::Denied => true,
                    // The stamp catches an edit that was undone, the digest one within a tick.
                    Answer::Content(digest) => {
                        keep(&file, contents) == Some(*digest) && Stamp::of(&file) == *stamp
                    }
                    _ => question.ask(&file).0 == *answer,
                };
                if !is_unchanged {
                    manifest.gap.get_or_insert_with(|| Gap::Unstable(path.clone()));
                }
                let same_as = aliases.note(manifest.observations.len(), *stamp);
                let (path, question, answer) = (path.clone(), *question, answer.clone());
                manifest.observations.push(Observation {
                    path,
                    question,
                    answer,
                    same_as,
                    stamp: lasting,
                });
            }
            _ => {}
        }
    }
    manifest
}

/// clang's driver always looks for files, and comgr reads back what it wrote. If the hooks saw
/// neither, they would have missed a header too.
fn hooks_fired(events: &[Event], job: &Job, outcome: &Outcome) -> bool {
    let saw =
        |question| events.iter().any(|it| matches!(it, Event::Hooked(seen) if *seen == question));
    let runs_driver = job.actions.iter().any(|action| action.kind.runs_driver());
    !runs_driver || (saw(Question::Stat) && (saw(Question::Read) || *outcome != Outcome::Ok))
}

fn keep(file: &Path, contents: &mut Contents) -> Option<Digest> {
    let metadata = fs::metadata(file).ok()?;
    if metadata.is_file() && metadata.len() <= LARGEST_KEPT_FILE {
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        File::open(file).ok()?.take(LARGEST_KEPT_FILE).read_to_end(&mut bytes).ok()?;
        return Some(contents.add(bytes));
    }
    match Question::Read.ask(file).0 {
        Answer::Content(digest) => Some(digest),
        _ => None,
    }
}
