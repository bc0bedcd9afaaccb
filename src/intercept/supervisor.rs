//! Serves the program's calls, each on its own thread.

use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::time::Instant;

use parking_lot::Mutex;
use rustix::net::sockopt::socket_peercred;
use tracing::debug;

use super::call::{Bypass, Call, DataObject, send_reply};
use super::libraries::Libraries;
use super::listener::Listener;
use super::recording::Recorder;
use super::rescue::{Rescued, rescue};
use super::wire;
use crate::comgr::numbering::{self, ERROR, LOG, SUCCESS};
use crate::engine::{CompileOptions, Engine, Finished, Request};
use crate::job::{Outcome, Record};
use crate::util::Text;

pub enum Event<'a> {
    Finished {
        finished: &'a Finished,
        started: Instant,
    },
    /// `subject` names the source that the chain of calls started from.
    Crashed {
        record: &'a Record,
        subject: &'a Text,
    },
    Rescued {
        record: &'a Record,
        how: &'a str,
    },
    NotRescued(&'a Record),
    /// A crash that could not be stored.
    Unrecorded(&'a crate::engine::Error),
    /// The compiler was stopped by a limit that is not the job's own, such as a `ulimit`.
    HitLimit(&'a crate::engine::Error),
    Bypassed(Bypass),
    /// The last event. `under_way` names the sources that were still being compiled.
    Exited {
        status: ExitStatus,
        under_way: &'a [Text],
    },
}

pub struct Supervisor<'a> {
    pub libraries: Libraries,
    pub options: &'a CompileOptions,
    pub rescues: bool,
    pub recorder: Option<&'a Recorder>,
    pub report: &'a (dyn Fn(Event) + Sync),
    /// The process and the source name of each call in progress.
    pub calls: Mutex<Vec<(i32, Text)>>,
}

impl Supervisor<'_> {
    /// Returns once the listener is closed and every call has been served.
    pub fn serve(&self, listener: &Listener) {
        std::thread::scope(|scope| {
            loop {
                match listener.socket.accept() {
                    // If no thread can be started, the stream closes and the program calls comgr
                    // itself.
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
        self.calls.lock().iter().map(|(_, name)| name.clone()).collect()
    }

    fn handle_connection(&self, stream: &UnixStream) {
        let started = Instant::now();
        let Ok(peer) = socket_peercred(stream) else { return };
        if peer.uid != rustix::process::geteuid() {
            return;
        }
        let reply = match Call::read(stream) {
            Ok(Some(call)) => self.answer(peer.pid.as_raw_pid(), call, started),
            Ok(None) => Err(Bypass::Protocol),
            // The caller has died.
            Err(_) => return,
        };
        if let Err(bypass) = &reply {
            debug!("bypassed: {bypass}");
            (self.report)(Event::Bypassed(bypass.clone()));
        }
        let _ = send_reply(stream, reply.ok());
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
        let engine = &library.engine;
        let logs = call.has(wire::LOGS);
        let request = call.into_request(engine.toolchain().compiler.comgr, self.options)?;
        let entry = (pid, request.job.source_name());
        self.calls.lock().push(entry.clone());
        let settled = self.compile(engine, &request, started);
        let mut calls = self.calls.lock();
        calls.iter().position(|other| *other == entry).map(|at| calls.remove(at));
        drop(calls);

        let (status, diagnostics, mut data) = match settled {
            // comgr has several statuses for a silent rejection, and repeating one in the program
            // is safe.
            Ok((Finished { record, diagnostics, .. }, _))
                if matches!(record.outcome, Outcome::Error(_)) && diagnostics.is_empty() =>
            {
                return Err(Bypass::Refused);
            }
            Ok((Finished { record, diagnostics, .. }, data)) => {
                (if record.outcome == Outcome::Ok { SUCCESS } else { ERROR }, diagnostics, data)
            }
            // The real comgr would crash too.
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

    /// Compiles the call, with a rescue if enabled. Returns the job and its outputs.
    fn compile(
        &self,
        engine: &Engine,
        request: &Request,
        started: Instant,
    ) -> Result<(Finished, Vec<DataObject>), crate::engine::Error> {
        let mut finished = engine.compile(request)?;
        (self.report)(Event::Finished { finished: &finished, started });
        if let Some(recorder) = &self.recorder {
            recorder.add(request, &finished.record);
        }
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
                self.rescues.then(|| rescue(engine, &joined, self.options).ok()).flatten().flatten()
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
