//! Compiles for a captured program, whose files are not all ours: what it writes stays in its own mounts.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::Errno;

use crate::deps::{Dependency, FileOp, FileState, Manifest};
use crate::engine::{Engine, Error, Finished, Overlay, Request};
use crate::job::Job;
use crate::toolchain::Toolchain;
use crate::util::Text;
use crate::util::file_system::{by_descriptor, identity};

pub struct Captured {
    /// It holds the program's `TMPDIR`, and ends with the capture.
    scratch: PathBuf,
    /// If so, no file may be written for it either.
    pub(super) is_confined: bool,
    libraries: Mutex<Vec<Text>>,
}

impl Captured {
    pub fn new(scratch: &Path, is_confined: bool) -> Self {
        Self { scratch: scratch.into(), is_confined, libraries: Mutex::default() }
    }

    pub(super) fn note_toolchain(&self, toolchain: &Toolchain) {
        *self.libraries.lock() = toolchain.library_paths();
    }

    pub(super) fn libraries(&self) -> Vec<Text> {
        self.libraries.lock().clone()
    }

    /// The worker would save its temporary files in the real working directory.
    pub(super) fn harmless(&self, job: Job) -> Job {
        if self.is_confined { job.with_options(|group| !group.saves_temps()) } else { job }
    }

    /// Fills the overlay with the files that `prewarm` will not find.
    pub(super) fn compile(
        &self,
        engine: &Engine,
        request: &Request,
        pid: i32,
        overlay: &mut Overlay,
    ) -> Result<Finished, Error> {
        let extend = |overlay: &mut _, manifest: &_| self.extend(overlay, manifest, request, pid);
        if request.working_dir.is_dir() {
            let finished = engine.compile(request)?;
            if !extend(overlay, &finished.record.manifest) {
                return Ok(finished);
            }
        }
        engine.compile_with_overlay(request, overlay, extend)
    }

    /// Returns whether the compiler found something otherwise than the program has it.
    fn extend(
        &self,
        overlay: &mut Overlay,
        manifest: &Manifest,
        request: &Request,
        pid: i32,
    ) -> bool {
        let absolute = |path: &Text| request.working_dir.join(path.as_path());
        let is_temporary = |path: &Text| absolute(path).starts_with(&self.scratch);
        let reads_temporary = manifest.files().any(|(path, _)| is_temporary(path));
        let mut has_grown = false;
        for Dependency { path, op, state, .. } in &manifest.dependencies {
            if !matches!(op, FileOp::Stat | FileOp::Read) || overlay.has(path) {
                continue;
            }
            let real = absolute(path);
            let opened = open_as(pid, &real);
            let theirs = match &opened {
                Ok(file) => Some(by_descriptor(file)),
                Err(Errno::NOENT | Errno::NOTDIR) => None,
                Err(_) => continue,
            };
            let differs = match &theirs {
                None => *state != FileState::Absent,
                Some(file) if !file.is_file() && !file.is_dir() => false,
                Some(_) if reads_temporary && is_temporary(path) => true,
                Some(_) if *state == FileState::Absent => true,
                Some(file) => identity(file) != identity(&real) && op.query(file).0 != *state,
            };
            has_grown |= differs && overlay.add(path, theirs.as_deref()).is_ok();
        }
        has_grown
    }
}

/// Follows links as the process would.
fn open_as(pid: i32, path: &Path) -> Result<OwnedFd, Errno> {
    let (root, flags) =
        (PathBuf::from(format!("/proc/{pid}/root")), OFlags::PATH | OFlags::CLOEXEC);
    // A process that has ended tells nothing about its files.
    let opened = open(&root, flags, Mode::empty()).map_err(|_| Errno::SRCH)?;
    match openat2(opened, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
        Err(Errno::NOSYS | Errno::AGAIN) => {
            open(root.join(path.strip_prefix("/").unwrap_or(path)), flags, Mode::empty())
        }
        result => result,
    }
}
