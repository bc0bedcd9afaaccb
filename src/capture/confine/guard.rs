//! Decides what becomes of each write, and tells the user of those that must fail.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, unlinkat};
use rustix::io::Errno;

use super::copy_up::Copies;
use super::notify::Answer;
use super::syscalls::{Access, Call, Effect, is_special};
use crate::util::Text;
use crate::util::file_system::{identity, is_writable_by_mode};

const SHARED_MEMORY: &str = "/dev/shm";
const MAX_NOTES: usize = 10;
/// How much of a tree is copied before the program needs it.
const ENTRIES_AHEAD: usize = 2_000;
const FILE_SIZE_AHEAD: u64 = 256 << 10;

pub struct Guard {
    scratch: PathBuf,
    policy: Policy,
    noted: HashSet<PathBuf>,
}

enum Policy {
    Discard(Copies),
    /// Python's multiprocessing needs `/dev/shm`, so new entries are allowed there, and removed later.
    Refuse {
        foreign: HashSet<PathBuf>,
        own: HashSet<PathBuf>,
    },
}

impl Guard {
    pub fn discarding(scratch: &Path, copies: Copies) -> Self {
        Self { scratch: scratch.into(), policy: Policy::Discard(copies), noted: HashSet::new() }
    }

    pub fn refusing(scratch: &Path) -> Self {
        let entries = fs::read_dir(SHARED_MEMORY).into_iter().flatten().flatten();
        let policy =
            Policy::Refuse { foreign: entries.map(|it| it.path()).collect(), own: HashSet::new() };
        Self { scratch: scratch.into(), policy, noted: HashSet::new() }
    }

    /// The directories for Landlock to allow.
    pub fn writable(&self) -> Vec<PathBuf> {
        let others = match &self.policy {
            Policy::Discard(copies) => copies.writable().collect(),
            Policy::Refuse { .. } => vec![SHARED_MEMORY.into()],
        };
        [others, vec![self.scratch.clone()]].concat()
    }

    /// `likely` is for a kernel that will not report the writes.
    pub fn before_start(&mut self, likely: &[PathBuf]) {
        let Policy::Discard(copies) = &mut self.policy else { return };
        for dir in likely {
            copies.copy_up_tree(dir, ENTRIES_AHEAD, |file| file.len() <= FILE_SIZE_AHEAD);
        }
        if !likely.is_empty() {
            note(format!(
                "seccomp cannot report the program's writes here, so those fail that change a large file, or \
                 go past the first {ENTRIES_AHEAD} entries of the directories that it is given"
            ));
        }
        // The old one lies under the copy.
        if let Some(dir) = std::env::current_dir().ok().filter(|dir| !is_special(dir)) {
            let _ = copies.copy_up_dir(&dir);
            let _ = std::env::set_current_dir(dir);
        }
    }

    pub fn answer(&mut self, call: &Call) -> Answer {
        let mut replacements = Vec::new();
        let is_found =
            |access: &Access| access.path.as_ref().is_some_and(|it| it.symlink_metadata().is_ok());
        // A rename must not cost its target's content if it is going to fail.
        if matches!(&call.accesses[..], [source, _] if source.effect == Effect::Move && source.path.is_some() && !is_found(source))
        {
            return Answer::Continue(replacements);
        }
        for access @ Access { effect, path, .. } in &call.accesses {
            let base = access.base.as_ref().and_then(|(_, link)| fs::read_link(link).ok());
            let Some(path) = path else {
                match (effect, &self.policy) {
                    (Effect::SetAttribute, Policy::Refuse { .. }) => return Answer::Return(Ok(())),
                    _ => continue,
                }
            };
            match (self.admit(path, *effect), effect) {
                (Ok(()), _) | (_, Effect::ChangeDir) => {}
                (Err(_), Effect::SetAttribute) => return Answer::Return(Ok(())),
                (Err(reason), _) => return self.refuse(path, reason),
            }
            if *effect == Effect::SetAttribute && self.cannot_set(call, access, path) {
                return Answer::Return(Ok(()));
            }
            match base.and_then(|dir| self.replacement(access, &dir)) {
                // `rm -r` would be confused if its descriptor changed.
                Some(_)
                    if *effect == Effect::Remove
                        && path.parent().is_some_and(|it| self.has_copy(it)) =>
                {
                    return Answer::Return(unlinkat(
                        CWD,
                        path,
                        AtFlags::from_bits_retain(call.unlink_flags),
                    ));
                }
                replacement => replacements.extend(replacement),
            }
        }
        Answer::Continue(replacements)
    }

    /// A user namespace knows no other owner or group, and a descriptor that was opened before the copy
    /// is read-only. Such a call is passed over, so that the program goes on.
    fn cannot_set(&self, call: &Call, access: &Access, path: &Path) -> bool {
        let is_stale = |link: &PathBuf| !link.is_dir() && identity(link) != identity(path);
        matches!(self.policy, Policy::Discard(_))
            && path.exists()
            && ((call.sets_owner && !rustix::process::geteuid().is_root())
                || access.base.as_ref().is_some_and(|(_, link)| is_stale(link)))
    }

    fn has_copy(&self, path: &Path) -> bool {
        matches!(&self.policy, Policy::Discard(copies) if copies.has(path))
    }

    /// For a descriptor that was opened before its directory was copied.
    fn replacement(&self, access: &Access, dir: &Path) -> Option<(RawFd, OwnedFd)> {
        let (descriptor, link) = access.base.as_ref()?;
        let is_stale = self.has_copy(dir) && dir.is_dir() && identity(link) != identity(dir);
        Some((*descriptor, is_stale.then(|| File::open(dir))?.ok()?.into()))
    }

    /// `Ok` also for a call that will fail by itself, as it would without us.
    fn admit(&mut self, path: &Path, effect: Effect) -> io::Result<()> {
        let found = path.symlink_metadata().ok();
        let dir = path.parent().unwrap_or(path);
        let is_futile = match (effect, &found) {
            (Effect::Create, Some(_)) => true,
            (Effect::Write { .. }, Some(_)) => !is_writable_by_mode(path),
            (Effect::SetAttribute | Effect::ChangeDir, Some(_)) => false,
            (Effect::Create | Effect::Replace | Effect::Write { creates: true, .. }, None)
            | (Effect::Remove | Effect::Move | Effect::Replace, Some(_)) => {
                !is_writable_by_mode(dir)
            }
            (_, None) => true,
        };
        if path.starts_with(&self.scratch) || is_futile {
            return Ok(());
        }
        match &mut self.policy {
            Policy::Discard(copies) => discard(copies, path, found, effect),
            Policy::Refuse { foreign, own } => {
                match path.ancestors().find(|it| it.parent() == Some(SHARED_MEMORY.as_ref())) {
                    Some(entry) if foreign.contains(entry) => {
                        Err(io::Error::other("the file was there before"))
                    }
                    Some(entry) => {
                        own.extend(found.is_none().then(|| entry.into()));
                        Ok(())
                    }
                    None => Err(io::Error::other(
                        "namespaces are not allowed here. Point it at $TMPDIR, or in a Dockerfile give --allow-writes",
                    )),
                }
            }
        }
    }

    fn refuse(&mut self, path: &Path, reason: io::Error) -> Answer {
        let dir = path.parent().unwrap_or(path);
        if !is_bytecode(path) && self.noted.len() < MAX_NOTES && self.noted.insert(dir.into()) {
            note(format!("the program cannot write to {}, because {reason}", Text::from(dir)));
        }
        Answer::Return(Err(Errno::ACCESS))
    }

    pub fn clean_up(&self) {
        if let Policy::Refuse { own, .. } = &self.policy {
            own.iter().for_each(|it| _ = fs::remove_file(it).or_else(|_| fs::remove_dir_all(it)));
        }
    }
}

fn discard(
    copies: &mut Copies,
    path: &Path,
    found: Option<fs::Metadata>,
    effect: Effect,
) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    if is_bytecode(path)
        && !copies.has(dir)
        && matches!(effect, Effect::Create | Effect::Write { .. })
    {
        return Err(io::ErrorKind::ReadOnlyFilesystem.into());
    }
    match found {
        // The paths of the mounts below it are about to change.
        Some(found) if found.is_dir() && effect == Effect::Move => {
            copies.copy_up_tree(path, ENTRIES_AHEAD, |_| false);
            copies.copy_up_dir(path)
        }
        Some(found) if found.is_dir() => copies.copy_up_dir(path),
        Some(_) if copies.has(path) || effect == Effect::ChangeDir => Ok(()),
        None if copies.has(dir) => Ok(()),
        None => copies.copy_up_dir(dir),
        Some(_) => {
            copies.copy_up_dir(dir)?;
            let loses_content = matches!(
                effect,
                Effect::Remove | Effect::Replace | Effect::Write { truncates: true, .. }
            );
            // A link or a pipe is copied with its directory.
            if copies.has(path) { Ok(()) } else { copies.copy_up_file(path, !loses_content) }
        }
    }
}

/// Python tries to write these all over its installation, and does without.
fn is_bytecode(path: &Path) -> bool {
    path.iter().any(|name| name == "__pycache__")
}

fn note(text: String) {
    let _ = io::stderr().write_all(format!("note: {text}\n").as_bytes());
}

/// The working directory, the usual temporary ones, and any that a variable or an argument names.
pub fn likely_dirs(command: &[OsString]) -> Vec<PathBuf> {
    let arguments =
        command.iter().flat_map(|word| word.as_bytes().split(|byte| b"= >".contains(byte)));
    let arguments = arguments.map(Text::from).filter(|word| word.contains(&b'/'));
    let values =
        std::env::vars_os().map(|(_, value)| Text::from(value)).filter(|it| it.starts_with(b"/"));
    let nearest_dir = |path: Text| {
        let path = std::path::absolute(path.as_path()).ok()?;
        let dir = path.ancestors().find(|dir| dir.is_dir())?.canonicalize().ok()?;
        (!is_special(&dir) && is_writable_by_mode(&dir)).then_some(dir)
    };
    let usual = [".", "/tmp", "/var/tmp", SHARED_MEMORY].map(Text::from);
    let mut seen = BTreeSet::new();
    let dirs = usual.into_iter().chain(arguments).chain(values).filter_map(nearest_dir);
    dirs.filter(|dir| seen.insert(dir.clone())).collect()
}
