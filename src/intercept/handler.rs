//! Answers one call: compiles it, or decides that it fails or goes to the program's own comgr.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::debug;

use super::call::{Bypass, Call, DataObject, Reply};
use super::libraries::Libraries;
use super::rescue::{Rescue, rescue};
use super::{CallOptions, Captured, Event, caller, placeholders, wire};
use crate::clang::options::{Group, groups};
use crate::comgr::numbering::{self, ERROR, LOG, Numbering, SUCCESS};
use crate::engine::{self, CompileOptions, Engine, EnginePool, Finished, Overlay, Request};
use crate::job::{Outcome, Output, SideOutput, SidePlace};
use crate::recording::{Answer, Recorder};
use crate::sandbox;
use crate::util::write::{Unwritable, write_output};
use crate::util::{CancelToken, Text};

pub struct Handler {
    libraries: Arc<Libraries>,
    pub recorder: Option<Recorder>,
    pub(super) captured: Option<Captured>,
}

/// Everything about a call but what the program passed to comgr.
pub struct Context<'a> {
    pub pid: i32,
    pub started: Instant,
    pub options: &'a CallOptions,
    pub cancel: CancelToken,
    pub report: &'a dyn Fn(Event),
}

/// The caller has gone away, or we are leaving. It names the source.
pub struct Abandoned(pub Text);

enum Failure {
    Bypass(Bypass),
    /// The real comgr might take the program down, so the call fails with this message.
    Final(String),
    Abandoned(Text),
}

impl From<Bypass> for Failure {
    fn from(bypass: Bypass) -> Self {
        Self::Bypass(bypass)
    }
}

impl Handler {
    pub fn new(pool: EnginePool, recorder: Option<Recorder>) -> Self {
        Self { libraries: Libraries::new(pool).into(), recorder, captured: None }
    }

    /// Another handler with the same engines.
    pub fn for_capture(&self, recorder: Recorder, captured: Captured) -> Self {
        Self {
            libraries: self.libraries.clone(),
            recorder: Some(recorder),
            captured: Some(captured),
        }
    }

    /// The comgr that a captured program has used, and the libraries that it loads.
    pub fn captured_libraries(&self) -> Vec<Text> {
        self.captured.as_ref().map(Captured::libraries).unwrap_or_default()
    }

    pub fn pool(&self) -> &EnginePool {
        &self.libraries.pool
    }

    pub(super) fn answer(&self, call: Call, context: &Context) -> Result<Reply, Abandoned> {
        let wants_log = call.has(wire::LOGS);
        let failed = |message| (with_status(ERROR), format!("error: {message}\n").into_bytes());
        let (mut reply, log) = match self.sandboxed(call, context) {
            Ok(answer) => answer,
            Err(Failure::Final(message)) => failed(message),
            // A caller that has died cannot be inspected, and will not call comgr either.
            Err(Failure::Bypass(_)) if context.cancel.is_cancelled() => return Ok(Reply::default()),
            Err(Failure::Bypass(why)) if context.options.is_strict => {
                (context.report)(Event::Refused(&why));
                failed(format!(
                    "comgr-sandbox cannot sandbox this call, and --strict was given: {why}"
                ))
            }
            Err(Failure::Bypass(why)) => {
                debug!("bypassed: {why}");
                (context.report)(Event::Bypassed(&why));
                return Ok(Reply::default());
            }
            Err(Failure::Abandoned(source)) => return Err(Abandoned(source)),
        };
        reply.data.extend((wants_log && reply.status.is_some()).then(|| DataObject {
            kind: LOG,
            name: "comgr.log".into(),
            bytes: log,
        }));
        Ok(reply)
    }

    /// Returns the reply, and the log that the program may want in it.
    fn sandboxed(&self, call: Call, context: &Context) -> Result<(Reply, Vec<u8>), Failure> {
        let Context { pid, options, report, .. } = *context;
        let library = self.libraries.at(pid, call.address).map_err(Bypass::Error)?;
        if library.has_unknown_setter && call.has(wire::IS_LINKED) {
            return Err(Bypass::Setting.into());
        }
        let compile_options = CompileOptions {
            limits: options.limits,
            shortcuts: options.shortcuts,
            is_call: true,
            program: caller::program(pid),
            cancel: context.cancel.clone(),
            ..CompileOptions::default()
        };
        let engine = &library.engine;
        let toolchain = engine.toolchain();
        let numbering = Numbering::of_major(toolchain.compiler.comgr.major);
        if call.only_unpacks(numbering) {
            return Ok(Default::default());
        }
        let is_from_miopen = self.captured.is_some() && call.has(wire::IS_FROM_MIOPEN);
        let mut request = call.into_request(
            pid,
            numbering,
            &toolchain.variables,
            compile_options,
            engine.recent(),
        )?;
        let is_miopens =
            |it: Group| it.macro_name().is_some_and(|name| name.starts_with(b"MIOPEN_"));
        request.options.is_one_of_many = request.job.groups().any(is_miopens);
        if let Some(captured) = &self.captured {
            captured.note_toolchain(toolchain);
            request.job = captured.harmless(request.job);
        }
        if let Some((output, bytes)) = placeholders::answer(&request, is_from_miopen) {
            let data = vec![data_object(&output, bytes)];
            let (results, compiler, duration) = (vec![output], &toolchain.compiler, Duration::ZERO);
            let answer = Answer { results, outcome: &Outcome::Ok, duration, compiler };
            self.record(&request, &Overlay::default(), answer);
            return Ok((Reply { data, ..with_status(SUCCESS) }, Vec::new()));
        }
        let error = match self.compile(engine, &request, context) {
            Ok(Some(finished)) => {
                let status = if finished.record.outcome == Outcome::Ok { SUCCESS } else { ERROR };
                self.write_side_outputs(&finished).map_err(|it| Failure::Final(it.to_string()))?;
                let data = results(&finished);
                let (for_stdout, for_stderr) = (finished.stdout, finished.stderr);
                let reply = Reply { for_stdout, for_stderr, data, ..with_status(status) };
                return Ok((reply, finished.diagnostics));
            }
            Ok(None) => return Err(Bypass::Refused.into()),
            Err(error) => error,
        };
        match &error {
            engine::Error::Sandbox(sandbox::Error::Cancelled) => {
                return Err(Failure::Abandoned(request.job.source_name()));
            }
            engine::Error::Unrecorded { .. }
            | engine::Error::Replaced { has_crashed: true, .. } => {
                report(Event::Unrecorded(&error));
            }
            engine::Error::Sandbox(cause) if cause.may_be_the_compilers() => {
                report(Event::Stopped(&error))
            }
            _ => return Err(Bypass::Error(error.to_string()).into()),
        }
        Err(Failure::Final(error.to_string()))
    }

    /// Those beside the result would have gone with comgr's temporary directory.
    fn write_side_outputs(&self, finished: &Finished) -> Result<(), Unwritable> {
        for SideOutput { place, bytes } in &finished.side_outputs {
            if let SidePlace::Path(path) = place
                && self.captured.as_ref().is_none_or(|it| !it.is_confined)
            {
                write_output(&finished.record.working_dir.as_path().join(path.as_path()), bytes)?;
            }
        }
        Ok(())
    }

    fn record(&self, request: &Request, overlay: &Overlay, answer: Answer) {
        if let Some(recorder) = &self.recorder {
            let job = request.job.with_options(|group| !group.saves_temps());
            recorder.add(&Request { job, ..request.clone() }, overlay, answer);
        }
    }

    /// Compiles the call, with a rescue if enabled. Returns `None` if comgr rejected it with no
    /// message: it has several statuses for that, and repeating it in the program is safe.
    fn compile(
        &self,
        engine: &Engine,
        request: &Request,
        context: &Context,
    ) -> Result<Option<Finished>, engine::Error> {
        let Context { options, report, .. } = *context;
        let saves_temps = groups(&request.job.actions[0].options).any(|group| group.saves_temps());
        let mut overlay = Overlay::default();
        let mut finished = match &self.captured {
            _ if saves_temps => engine.compile_saving_temps(request),
            Some(captured) => captured.compile(engine, request, context.pid, &mut overlay),
            None => engine.compile(request),
        }?;
        self.record(request, &overlay, Answer::from(&finished.record));
        let record = &finished.record;
        if matches!(record.outcome, Outcome::Error(_))
            && finished.messages().is_empty()
            && !options.is_strict
        {
            return Ok(None);
        }
        report(Event::Finished { finished: &finished, elapsed: context.started.elapsed() });
        if let Some(error) = &finished.unstored {
            report(Event::Unstored(error));
        }
        if record.outcome == Outcome::Ok {
            return Ok(Some(finished));
        }
        let id = finished.id.short();
        let joined = engine.store().joined(record).unwrap_or_else(|_| record.clone());
        if let Some(crash) = record.outcome.crash() {
            report(Event::Crashed { record, subject: &joined.job.source_name() });
            let signature = &crash.signature;
            let note = format!(
                "error: the compiler died ({signature}); comgr-sandbox recorded it as job {id}\n"
            );
            finished.diagnostics.extend(note.bytes());
        }
        if !options.rescues {
            return Ok(Some(finished));
        }
        match rescue(engine, &joined, &request.options) {
            Ok(Rescue::Compiled { finished: mut other, how }) => {
                report(Event::Rescued { record, how: &how });
                let warning =
                    format!("warning: job {id} failed, so comgr-sandbox compiled it {how}\n");
                other.diagnostics.extend(warning.bytes());
                return Ok(Some(*other));
            }
            Ok(Rescue::NeedsComgr(other)) => {
                report(Event::NotRescued { record, other: Some(&other) })
            }
            _ if record.outcome.crash().is_some() => {
                report(Event::NotRescued { record, other: None })
            }
            _ => {}
        }
        Ok(Some(finished))
    }
}

fn with_status(status: u32) -> Reply {
    Reply { status: Some(status), ..Reply::default() }
}

fn data_object(output: &Output, bytes: Vec<u8>) -> DataObject {
    DataObject { kind: numbering::data_kind(output.kind), name: output.name.clone(), bytes }
}

fn results(finished: &Finished) -> Vec<DataObject> {
    let bytes =
        |output: &Output| finished.results.get(&output.content).expect("a job holds its results");
    finished.record.results().map(|output| data_object(output, bytes(output).into())).collect()
}
