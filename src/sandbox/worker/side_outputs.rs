//! Collects the files that the compiler writes besides its result.
//!
//! A worker cannot write outside its directory, and comgr deletes its own as an action ends.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Mutex;

use bstr::ByteSlice;
use rustix::fs::{Access, access};

use super::events;
use crate::job::{Job, SidePlace};
use crate::sandbox::protocol::{Event, JobDir, JobSpec};
use crate::util::Text;
use crate::util::write::dir_of;

struct Collector {
    job: Job,
    own_dir: PathBuf,
    writes_working_dir: bool,
    /// Each is open, so that it outlives its directory. A suffix is a whole name until it is sent.
    files: Vec<(SidePlace, File)>,
    sent: usize,
}

impl Collector {
    /// The compiler is to report a path that it could not have written anyway.
    fn redirects(&self, path: &Text) -> bool {
        !self.writes_working_dir
            && !path.as_path().starts_with(&self.own_dir)
            && self.job.may_ask_for(path)
            && path.as_path().metadata().ok().is_none_or(|found| found.is_file())
            && access(dir_of(path.as_path()), Access::WRITE_OK).is_ok()
    }
}

static COLLECTOR: Mutex<Option<Collector>> = Mutex::new(None);

fn with_collector<T>(body: impl FnOnce(&mut Collector) -> Option<T>) -> Option<T> {
    COLLECTOR.lock().expect("a panic in a hook aborts").as_mut().and_then(body)
}

pub fn start(own_dir: &JobDir, spec: &JobSpec) {
    *COLLECTOR.lock().expect("no hook has run") = spec.job.unsafe_option().map(|_| Collector {
        job: spec.job.clone(),
        own_dir: own_dir.0.into(),
        writes_working_dir: spec.writes_working_dir,
        files: Vec::new(),
        sent: 0,
    });
}

/// Call this before the compiler creates a file that is not a temporary one. Returns the path to
/// create instead, if any.
pub fn note(path: &CStr) -> Option<CString> {
    let path = Text::from(path.to_bytes());
    with_collector(|collector| {
        let (place, file) = if path.as_path().starts_with(&collector.own_dir) {
            let (_, name) = path.rsplit_once_str("/output/")?;
            (SidePlace::Suffix(name.into()), path.as_path().to_owned())
        } else {
            let file = collector.own_dir.join(format!("redirected-{}", collector.files.len()));
            collector.redirects(&path).then_some((SidePlace::Path(path), file))?
        };
        let opened = File::options().read(true).append(true).create(true).open(&file).ok()?;
        collector.files.push((place, opened));
        CString::new(file.into_os_string().into_encoded_bytes()).ok()
    })
}

/// lld creates and removes a temporary file beside a file that it is to write, to learn whether it
/// can. Returns the path to create instead, if any.
pub fn in_place_of_temporary(path: &CStr) -> Option<CString> {
    let (wanted, _) = path.to_bytes().rsplit_once_str(".tmp")?;
    with_collector(|collector| {
        let name = Text::from(path.to_bytes()).as_path().file_name()?.to_owned();
        let file = collector.redirects(&wanted.into()).then(|| collector.own_dir.join(name))?;
        CString::new(file.into_os_string().into_encoded_bytes()).ok()
    })
}

/// Call this after each action, with the names of its results.
pub fn send(results: &[Vec<u8>], dir: &JobDir) -> io::Result<()> {
    let send_all = |collector: &mut Collector| {
        for (place, mut file) in std::mem::take(&mut collector.files) {
            let place = match place {
                SidePlace::Suffix(name) if results.iter().any(|it| it.ends_with(&name)) => continue,
                SidePlace::Suffix(name) => SidePlace::Suffix(suffix(&name, results)),
                path => path,
            };
            io::copy(&mut file, &mut File::create(dir.side_output(collector.sent))?)?;
            events::send(&Event::WroteBesides(place));
            collector.sent += 1;
        }
        Ok(())
    };
    with_collector(|collector| Some(send_all(collector))).unwrap_or(Ok(()))
}

fn suffix(name: &Text, results: &[Vec<u8>]) -> Text {
    let after_stem = |result: &Vec<u8>| name.strip_prefix(result.rsplit_once_str(".")?.0);
    results.iter().find_map(after_stem).map_or_else(|| Text::concat(&[b"-", name]), Text::from)
}
