//! Sets a job's variables, and reports those that the compiler asks for.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::path::Path;
use std::sync::Mutex;

use super::events;
use crate::sandbox::protocol::{Event, JobSpec};
use crate::util::Text;

/// A worker inherits the fork server's.
static ASKED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub fn note(name: &CStr) {
    let name = name.to_string_lossy();
    let mut asked = ASKED.lock().expect("a panic in a hook aborts");
    if asked.insert(name.clone().into()) {
        events::send(&Event::Variable(name.into()));
    }
}

pub fn asked() -> BTreeSet<String> {
    ASKED.lock().expect("a panic in a hook aborts").clone()
}

/// comgr may remember what it has read, and not ask again.
pub fn report_asked() {
    asked().into_iter().for_each(|name| events::send(&Event::Variable(name)));
}

/// # Safety
/// The process has one thread.
pub unsafe fn set(own_dir: &Path, spec: &JobSpec) {
    // What the fork server was given stays, since that has our own settings for comgr.
    let of_job = spec.job.environment.iter().filter(|(name, _)| std::env::var_os(name).is_none());
    let of_job = of_job.map(|(name, value)| (&**name, value.as_path()));
    // LLVM prefers this spelling of the working directory, as in debug information.
    let is_another = |dir: &&Path| std::env::current_dir().is_ok_and(|real| real != *dir);
    let dir = Some(spec.working_dir.as_path()).filter(is_another);
    let own = [
        ("PWD", dir),
        ("TZ", spec.time_zone.as_ref().map(Text::as_path)),
        ("TMPDIR", Some(own_dir)),
    ];
    for (name, value) in of_job.chain(own.into_iter().filter_map(|(name, it)| Some((name, it?)))) {
        // SAFETY: as above.
        unsafe { std::env::set_var(name, value) };
    }
}
