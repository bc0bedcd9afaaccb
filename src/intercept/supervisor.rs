//! Answers the program's calls, each on a thread of its own.

use std::fs::File;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Instant;

use parking_lot::Mutex;
use rustix::net::sockopt::socket_peercred;

use super::call::{Call, DataObject, send_reply};
use super::inject::own_descriptor;
use super::libraries::{Libraries, Settings};
use super::rescue::{Rescued, rescue};
use super::{Error, Recorder, wire};
use crate::comgr::numbering::{self, ERROR, LOG, SUCCESS};
use crate::engine::{Engine, Finished, Request};
use crate::job::{Outcome, Record};
use crate::sandbox::Scratch;
use crate::store::Store;
use crate::util::Text;

/// A socket's address holds no longer a path.
const MAX_PATH: usize = 107;

/// A socket in a directory that only this user can enter.
pub struct Listener {
    pub path: PathBuf,
    socket: UnixListener,
    _dir: (Scratch, File),
}

/// Why a call was left to the program's own comgr.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Bypass {
    #[error("an action that is not known")]
    Action,
    #[error("a setting that is not known")]
    Setting,
    #[error("a kind of data that is not known")]
    Data,
    #[error("a comgr of an unknown version")]
    Library,
    #[error("comgr refused it without a word")]
    Refused,
    #[error("{0}")]
    Error(String),
}

pub enum Event<'a> {
    Finished {
        finished: &'a Finished,
        started: Instant,
    },
    /// `subject` names the source that the call goes back to.
    Crashed {
        record: &'a Record,
        subject: &'a Text,
    },
    Rescued {
        record: &'a Record,
        how: &'a str,
    },
    NotRescued(&'a Record),
    /// A crash that the store did not take.
    Unrecorded(&'a crate::engine::Error),
    /// The compiler was stopped by a limit that is not the job's own, such as a `ulimit`.
    HitLimit(&'a crate::engine::Error),
    Bypassed(Bypass),
}

pub struct Supervisor<'a> {
    libraries: Libraries<'a>,
    rescues: bool,
    recorder: Option<&'a Recorder>,
    report: &'a (dyn Fn(Event) + Sync),
    /// Each call under way: its process, and its source's name.
    under_way: Mutex<Vec<(i32, Text)>>,
}

impl Listener {
    pub fn bind() -> Result<Self, Error> {
        let scratch = Scratch::create().map_err(crate::engine::Error::from)?;
        let bind = || {
            let (dir, plain) = (File::open(scratch.path())?, scratch.path().join("socket"));
            let path = if plain.as_os_str().len() > MAX_PATH {
                own_descriptor(&dir).join("socket")
            } else {
                plain
            };
            Ok((UnixListener::bind(&path)?, path, dir))
        };
        let (socket, path, dir) =
            bind().map_err(Error::set_up("listen in the temporary directory"))?;
        Ok(Self { path, socket, _dir: (scratch, dir) })
    }

    /// Later calls go to the real comgr.
    pub fn close(&self) {
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
    }
}

impl<'a> Supervisor<'a> {
    pub fn new(
        store: &'a Store,
        settings: Settings,
        rescues: bool,
        recorder: Option<&'a Recorder>,
        report: &'a (dyn Fn(Event) + Sync),
    ) -> Self {
        Self {
            libraries: Libraries::new(store, settings),
            rescues,
            recorder,
            report,
            under_way: Mutex::default(),
        }
    }

    /// Returns once the listener is closed and every call has its answer.
    pub fn serve(&self, listener: &Listener) {
        std::thread::scope(|scope| {
            loop {
                match listener.socket.accept() {
                    // If no thread can be had, the stream closes and the program calls comgr itself.
                    Ok((stream, _)) => {
                        _ = std::thread::Builder::new()
                            .spawn_scoped(scope, move || self.handle_connection(&stream))
                    }
                    Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => break,
                    // Out of descriptors, until another call ends.
                    Err(_) => std::thread::sleep(std::time::Duration::from_millis(10)),
                }
            }
        });
    }

    pub fn under_way(&self) -> Vec<Text> {
        self.calls().iter().map(|(_, name)| name.clone()).collect()
    }

    /// Ends the workers, since nobody is left to wait for them.
    pub fn abandon(&self, mut visit: impl FnMut(&Engine)) {
        for library in self.libraries.all() {
            library.engine.stop();
            visit(&library.engine);
        }
    }

    fn calls(&self) -> parking_lot::MutexGuard<'_, Vec<(i32, Text)>> {
        self.under_way.lock()
    }

    fn handle_connection(&self, stream: &UnixStream) {
        let started = Instant::now();
        let peer =
            socket_peercred(stream).ok().filter(|peer| peer.uid == rustix::process::geteuid());
        // A caller that has died meanwhile needs no answer.
        let Some((peer, call)) = peer.and_then(|peer| Some((peer, Call::read(stream).ok()?)))
        else {
            return;
        };
        let answer = self.answer(peer.pid.as_raw_pid(), call, started);
        let _ = send_reply(
            stream,
            answer.map_err(|bypass| (self.report)(Event::Bypassed(bypass))).ok(),
        );
    }

    fn answer(
        &self,
        pid: i32,
        call: Call,
        started: Instant,
    ) -> Result<(u32, Vec<DataObject>), Bypass> {
        let library = self.libraries.at(pid, call.address).map_err(Bypass::Error)?;
        if library.has_unknown_setter && call.has(wire::IS_LINKED) {
            return Err(Bypass::Setting);
        }
        let (engine, logs) = (&library.engine, call.has(wire::LOGS));
        let request = call.into_request(engine.toolchain().compiler.comgr)?;
        let entry = (pid, request.job.source_name());
        self.calls().push(entry.clone());
        let settled = self.compile(engine, &request, started);
        let mut calls = self.calls();
        calls.iter().position(|other| *other == entry).map(|at| calls.remove(at));
        drop(calls);

        let (status, diagnostics, mut data) = match settled {
            // Such a refusal has several statuses, and cannot harm the program.
            Ok((Finished { record, diagnostics, .. }, _))
                if matches!(record.outcome, Outcome::Error(_)) && diagnostics.is_empty() =>
            {
                return Err(Bypass::Refused);
            }
            Ok((Finished { record, diagnostics, .. }, data)) => {
                (if record.outcome == Outcome::Ok { SUCCESS } else { ERROR }, diagnostics, data)
            }
            // The real comgr would die too.
            Err(error @ crate::engine::Error::Unrecorded { .. }) => {
                (self.report)(Event::Unrecorded(&error));
                (ERROR, format!("error: {error}\n").into_bytes(), Vec::new())
            }
            Err(crate::engine::Error::Sandbox(error)) if error.is_limit() => {
                let diagnostics = format!("error: {error}\n").into_bytes();
                (self.report)(Event::HitLimit(&error.into()));
                (ERROR, diagnostics, Vec::new())
            }
            Err(error) => return Err(Bypass::Error(error.to_string())),
        };
        data.extend(logs.then(|| DataObject {
            kind: LOG,
            name: "comgr.log".into(),
            bytes: diagnostics,
        }));
        Ok((status, data))
    }

    /// The job that answers the call, with what to say in its log, and its results.
    fn compile(
        &self,
        engine: &Engine,
        request: &Request,
        started: Instant,
    ) -> Result<(Finished, Vec<DataObject>), crate::engine::Error> {
        let mut finished = engine.compile(request)?;
        (self.report)(Event::Finished { finished: &finished, started });
        self.recorder.iter().for_each(|recorder| recorder.add(request, &finished.record));
        if finished.record.outcome != Outcome::Ok {
            let record = &finished.record;
            let joined = engine.store().joined(record).unwrap_or_else(|_| record.clone());
            if let Some(crash) = record.outcome.crash() {
                (self.report)(Event::Crashed { record, subject: &joined.job.source_name() });
                let note = format!(
                    "error: the compiler died ({}); comgr-sandbox recorded it as job {}\n",
                    crash.signature,
                    finished.id.short()
                );
                finished.diagnostics.extend(note.bytes());
            }
            if let Some(Rescued { finished: mut other, how }) =
                self.rescues.then(|| rescue(engine, &joined).ok()).flatten().flatten()
            {
                (self.report)(Event::Rescued { record, how: &how });
                let note = format!(
                    "warning: job {} failed, so comgr-sandbox compiled it {how}\n",
                    finished.id.short()
                );
                other.diagnostics.extend(note.bytes());
                finished = other;
            } else if self.rescues && record.outcome.crash().is_some() {
                (self.report)(Event::NotRescued(record));
            }
        }
        let mut data = Vec::new();
        for output in finished.record.results() {
            let passed_on = request.contents.get(&output.content).map(Vec::from);
            let at_hand = passed_on.or_else(|| {
                finished.result.take_if(|_| finished.record.result() == Some(output.content))
            });
            let bytes = at_hand.map_or_else(|| engine.store().blob(output.content), Ok)?;
            data.push(DataObject {
                kind: numbering::data_kind(output.kind),
                name: output.name.clone(),
                bytes,
            });
        }
        Ok((finished, data))
    }
}
