//! Checks stored manifests against the file system.

use std::collections::HashMap;

use rustix::io::Errno;

use super::Request;
use crate::deps::{Aliases, FileOp, FileStat, FileState, Manifest};
use crate::job::Shortcuts;
use crate::util::{OpenDirs, Text};

/// Caches the file system queries of one lookup.
pub struct Files<'a> {
    request: &'a Request,
    states: HashMap<(FileOp, Text), (FileState, Option<FileStat>)>,
}

impl<'a> Files<'a> {
    pub fn new(request: &'a Request) -> Self {
        Self { request, states: HashMap::new() }
    }

    /// The error is the first thing that the request's compiler would find changed.
    pub fn check(&mut self, manifest: &Manifest) -> Result<(), String> {
        let Request { job, working_dir, readable, options, .. } = self.request;
        if let Some(name) = manifest.unpassed(&job.environment, &options.variables).keys().next() {
            return Err(format!("it asked for {name}, which is now set"));
        }
        let trusts_stats = options.shortcuts != Shortcuts::None;
        let mut aliases = Aliases::default();
        let mut dirs = OpenDirs::default();
        self.states.reserve(manifest.dependencies.len());
        for (index, then) in manifest.dependencies.iter().enumerate() {
            let query = || {
                let file = working_dir.join(then.path.as_path());
                match dirs.stat(&file).map(|stat| FileStat::from(&stat)) {
                    Err(Errno::NOENT | Errno::NOTDIR) => (FileState::Absent, None),
                    Ok(stat) if trusts_stats && then.stat == Some(stat) => {
                        (then.state.clone(), Some(stat))
                    }
                    _ => then.op.query(&file),
                }
            };
            let (state, stat) =
                self.states.entry((then.op, then.path.clone())).or_insert_with(query);
            // A hermetic worker would be denied the same file again.
            let is_denied_again =
                then.state == FileState::Denied && readable.is_some() && stat.is_some();
            if *state != then.state && !is_denied_again {
                return Err(format!("{} was {}, and is {state}", then.path, then.state));
            }
            if aliases.note(index, *stat) != then.same_as {
                return Err(format!("{} was linked to or split from another file", then.path));
            }
        }
        Ok(())
    }

    /// Gives a manifest from elsewhere, which has just been checked, the stats of the files here.
    pub fn renew_stats(&self, manifest: &mut Manifest) {
        for dependency in &mut manifest.dependencies {
            let stat_here = || {
                let stat = self.states.get(&(dependency.op, dependency.path.clone()))?.1?;
                let file = self.request.working_dir.join(dependency.path.as_path());
                stat.can_replace_hash(&file).then_some(stat)
            };
            let is_hashed = matches!(dependency.state, FileState::Content(_));
            dependency.stat = is_hashed.then(stat_here).flatten();
        }
    }
}
