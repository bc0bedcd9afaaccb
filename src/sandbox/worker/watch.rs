//! Reports the compiler's file accesses, and applies the overlay.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bstr::ByteSlice;

use super::{events, libraries};
use crate::deps::{FileOp, Uncacheable};
use crate::job::{Job, Language};
use crate::sandbox::protocol::{Event, JobSpec};
use crate::util::Text;

/// How comgr finds its own directory, which is in the key, and how LLVM names an open file.
const ABOUT_ITSELF: [&str; 2] = ["/proc/self/maps", "/proc/self/fd"];

struct Watch {
    own_dir: PathBuf,
    overlay: HashMap<Text, CString>,
    is_watched: bool,
    /// How the name of the target's own ISA library ends, unless an option names another target.
    isa_library: Option<String>,
    skips_opencl_library: bool,
    hooked: Mutex<HashSet<FileOp>>,
    asked: Mutex<HashSet<(FileOp, Text, bool)>>,
}

/// Of the current job. Hooks hand out its paths, so it is never freed.
static WATCH: Mutex<Option<&'static Watch>> = Mutex::new(None);
static IS_IN_DRIVER: AtomicBool = AtomicBool::new(true);

/// An action runs clang's driver first, and then logs and runs each command that the driver gave.
pub fn set_in_driver(is_in_driver: bool) {
    IS_IN_DRIVER.store(is_in_driver, Relaxed);
}

pub fn start(own_dir: &Path, spec: &JobSpec) {
    let entry =
        |(path, file): &(Text, Text)| Some((path.clone(), CString::new(file.to_vec()).ok()?));
    let overlay = spec.overlay.iter().filter_map(entry).collect();
    let watch = Watch {
        own_dir: own_dir.into(),
        overlay,
        is_watched: spec.is_watched,
        isa_library: isa_library(&spec.job).filter(|_| spec.skips_unused_libraries),
        skips_opencl_library: spec.skips_unused_libraries
            && spec.job.language == Some(Language::Hip),
        hooked: Mutex::default(),
        asked: Mutex::default(),
    };
    *WATCH.lock().expect("a panic in a hook aborts") = Some(Box::leak(Box::new(watch)));
}

fn current() -> Option<&'static Watch> {
    *WATCH.lock().expect("a panic in a hook aborts")
}

/// Records the access. Returns the overlay's replacement for `path`, if any.
pub fn query(op: FileOp, path: &CStr) -> Option<&'static CStr> {
    let watch = current()?;
    let path = Text::from(path.to_bytes());
    if ABOUT_ITSELF.iter().any(|own| path == **own) {
        return None;
    }
    if watch.hooked.lock().expect("a panic in a hook aborts").insert(op) {
        events::send(&Event::Hooked(op));
    }
    let stub = watch.overlay.get(&path).filter(|_| matches!(op, FileOp::Read | FileOp::Stat));
    // Files in our own directory are determined by the job. But `#include "../../../../x.h"` is
    // also tried from comgr's directory, and must not find unrelated files near ours.
    if let (None, Ok(relative)) = (stub, path.as_path().strip_prefix(&watch.own_dir)) {
        let text = Text::from(relative);
        if watch.is_watched && !IS_IN_DRIVER.load(Relaxed) && text.contains_str("/input") {
            events::send(&Event::BesideSource(text));
        }
        return climbs_out(relative).then_some(c"");
    }
    let by_driver = IS_IN_DRIVER.load(Relaxed);
    // Held while sending, so that two threads' lines cannot mix.
    let mut asked = watch.asked.lock().expect("a panic in a hook aborts");
    if watch.is_watched && asked.insert((op, path.clone(), by_driver)) {
        if stub.is_some() {
            events::send(&Event::Overlaid(op, path));
        } else {
            let (state, stat) = op.query(path.as_path());
            events::send(&Event::Accessed { path, op, state, stat, by_driver });
        }
    }
    stub.map(CString::as_c_str)
}

/// Before each compile, comgr writes out all its device libraries, of which a job reads few.
pub fn is_never_read(path: &CStr) -> bool {
    let name = path.to_bytes().rsplit_once_str(libraries::DIR).map(|(_, name)| name);
    let Some((name, watch)) = name.zip(current()) else { return false };
    match name.strip_prefix(b"oclc_isa_version_") {
        Some(name) => watch.isa_library.as_ref().is_some_and(|own| name != own.as_bytes()),
        // The driver insists that this one be there, even for HIP.
        None => {
            watch.skips_opencl_library
                && name == b"opencl.bc"
                && File::create(Text::from(path.to_bytes()).as_path()).is_ok()
        }
    }
}

fn isa_library(job: &Job) -> Option<String> {
    let model = job.target.processor.strip_prefix("gfx").filter(|model| !model.contains('-'))?;
    let names_another = |option: &Text| {
        option.find_iter("gfx").any(|at| !option[at + 3..].starts_with(model.as_bytes()))
    };
    (!job.options().chain(job.environment.values()).any(names_another))
        .then(|| format!("{model}.bc"))
}

pub fn uncacheable(uncacheable: Uncacheable) {
    events::send(&Event::Uncacheable(uncacheable));
}

fn climbs_out(relative: &Path) -> bool {
    let descend = |depth: usize, component| match component {
        Component::ParentDir => depth.checked_sub(1),
        _ => Some(depth + 1),
    };
    relative.components().try_fold(0, descend).is_none()
}
