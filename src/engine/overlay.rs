//! Files that a compile is to find in place of the real ones.

use std::path::Path;
use std::{fs, io};

use super::Request;
use crate::deps::{Aliases, Dependency, FileOp, FileStat, FileState, Manifest};
use crate::util::{Contents, Text};

#[derive(Default)]
pub struct Overlay {
    pub manifest: Manifest,
    pub contents: Contents,
    pub(crate) aliases: Aliases,
}

impl Overlay {
    pub fn is_empty(&self) -> bool {
        self.manifest.dependencies.is_empty()
    }

    pub fn has(&self, path: &Text) -> bool {
        self.manifest.dependencies.iter().any(|it| it.path == *path)
    }

    /// Makes `path`, as the compiler spells it, show `file`. With none, it is absent.
    pub fn add(&mut self, path: &Text, file: Option<&Path>) -> io::Result<()> {
        let states = match file {
            None => [FileState::Absent, FileState::Absent],
            Some(dir) if dir.is_dir() => [FileState::Dir, FileState::Dir],
            Some(file) => [FileState::File, FileState::Content(self.contents.add(fs::read(file)?))],
        };
        let stat = file.and_then(FileStat::of);
        for (op, state) in [FileOp::Stat, FileOp::Read].into_iter().zip(states) {
            let same_as = self.aliases.note(self.manifest.dependencies.len(), stat);
            let path = path.clone();
            let dependency = Dependency { path, op, state, same_as, stat: None, by_driver: false };
            self.manifest.dependencies.push(dependency);
        }
        Ok(())
    }

    /// Whether the real files are now as an overlay showed them.
    pub fn is_real(manifest: &Manifest, request: &Request) -> bool {
        let mut all = manifest.dependencies.iter();
        all.all(|it| it.op.query(&request.working_dir.join(it.path.as_path())).0 == it.state)
    }
}
