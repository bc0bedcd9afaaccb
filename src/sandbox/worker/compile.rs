//! The worker's main function: sets up, confines itself, runs the actions and reports the result.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use bstr::ByteSlice;
use rustix::process::{self, Pid, Signal};

use super::prefault::Prefault;
use super::{confine, events, faults, libraries, side_outputs, streams, variables, watch};
use crate::comgr::numbering::all_data_kinds;
use crate::comgr::{Comgr, DataSet, Status};
use crate::job::{Action, ActionKind, DataKind, Input, Job, Language};
use crate::sandbox::protocol::{Event, JobDir, JobSpec, Reply};
use crate::util::Text;

/// comgr copies its input to a temporary directory, where quoted includes do not resolve and
/// `__FILE__` is wrong. So a source with a path is passed as an option, as it would be to clang,
/// and comgr's copy gets this suffix, which makes the driver treat it as an unused linker input.
const UNUSED_SUFFIX: &[u8] = b".unused";

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Comgr(#[from] Status),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn run(
    comgr: &Comgr,
    server: Pid,
    dir: &JobDir,
    log: OwnedFd,
    mut orders: File,
    prefault: &Prefault,
) {
    if let Err(error) = set_up(server, log) {
        return report(Err(error.into()));
    }
    prefault.until_ordered(&orders);
    let mut is_first = true;
    while orders.read_exact(&mut [0]).is_ok() {
        let done = run_job(comgr, dir, std::mem::take(&mut is_first));
        let awaits_next_stage = done.as_ref().is_ok_and(|spec| spec.awaits_next_stage);
        // Once the job is reported, the worker may be killed at any moment.
        prefault.note_used();
        report(done.map(drop));
        if !awaits_next_stage || orders.write_all(&[0]).is_err() {
            break;
        }
    }
    events::hang_up();
}

/// A later job has the first one's variables and confinement.
fn run_job(comgr: &Comgr, dir: &JobDir, is_first: bool) -> Result<JobSpec, Failure> {
    let spec: JobSpec = serde_json::from_slice(&fs::read(dir.spec())?).map_err(io::Error::from)?;
    std::env::set_current_dir(spec.working_dir.as_path())?;
    variables::report_asked();
    let inputs = read_inputs(comgr, &spec.job, dir)?;
    watch::start(dir.0, &spec);
    if is_first {
        // SAFETY: a worker has one thread until the compiler starts.
        unsafe { variables::set(dir.0, &spec) };
        side_outputs::start(dir, &spec);
        confine::confine(dir.0, &spec)?;
    }
    run_actions(comgr, &spec, inputs, dir)?;
    Ok(spec)
}

fn report(done: Result<(), Failure>) {
    events::send(&match done {
        Ok(()) => Event::Done(Reply::Success),
        Err(Failure::Comgr(Status::OutOfResources)) => Event::Done(Reply::OutOfMemory),
        Err(Failure::Comgr(_)) => Event::Done(Reply::Rejected),
        Err(Failure::Io(error)) => match error.raw_os_error() {
            Some(code @ (libc::ENOSPC | libc::EDQUOT)) => Event::DiskFull(code),
            _ => Event::SetUpFailed(error.to_string()),
        },
    });
}

fn set_up(server: Pid, log: OwnedFd) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != Some(server) {
        return Err(io::Error::other("the fork server is gone"));
    }
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(&log)?;
    rustix::stdio::dup2_stderr(&log)?;
    faults::install()?;
    // When memory runs out, the kernel should kill the compile and not the user's program.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    shift_heap();
    Ok(())
}

/// Workers inherit the server's addresses. Without this shift, a crash that depends on pointer
/// hashes would occur in all of them or none, and would not be detected as flaky.
fn shift_heap() {
    let steps = std::process::id().wrapping_mul(0x9e37_79b9) >> 20;
    std::mem::forget(std::hint::black_box(Vec::<u8>::with_capacity(16 * steps as usize)));
}

fn read_inputs<'a>(comgr: &'a Comgr, job: &Job, dir: &JobDir) -> Result<DataSet<'a>, Failure> {
    let inputs = DataSet::new(comgr)?;
    for input in &job.inputs {
        let suffix = if input.path.is_some() { UNUSED_SUFFIX } else { b"" };
        let bytes = fs::read(dir.input(input.content))?;
        inputs.add(input.kind, &[&input.name, suffix].concat(), &bytes)?;
    }
    Ok(inputs)
}

fn run_actions<'a>(
    comgr: &'a Comgr,
    spec: &JobSpec,
    mut data: DataSet<'a>,
    dir: &JobDir,
) -> Result<(), Failure> {
    let job = &spec.job;
    let mut written = 0;
    for (index, action) in job.actions.iter().enumerate() {
        let mut action = action.clone();
        let source = job.source().filter(|_| job.first_reader() == Some(index));
        let in_place = source.and_then(|source| in_place_options(source, &action, job.language));
        action.options.splice(..0, in_place.clone().unwrap_or_default());

        events::send(&Event::Began(index));
        watch::set_in_driver(true);
        let library_use =
            spec.library_use.filter(|_| action.kind == ActionKind::CompileWithDeviceLibs);
        libraries::start(library_use, dir);
        let ran = comgr.run(&action, job.language, &job.target, &data, library_use.is_some());
        streams::flush();
        data = ran?;

        let kinds = match action.kind.output() {
            Some(kind) if data.all(kind)?.is_empty() => return Err(Status::Error.into()),
            Some(kind) => vec![kind],
            // Keep the files that an action only adds, if the program asked for just that action.
            None => Vec::from_iter(all_data_kinds().filter(|_| index + 1 == job.actions.len())),
        };
        let mut names = Vec::new();
        for kind in kinds {
            for output in data.all(kind)? {
                names.push(output.name()?);
                if in_place.is_some() {
                    output.set_name(&output.name()?.replace(UNUSED_SUFFIX, ""))?;
                }
                fs::write(dir.output(written), output.bytes()?)?;
                events::send(&Event::Wrote {
                    action: index,
                    kind,
                    name: output.name()?[..].into(),
                });
                written += 1;
            }
        }
        side_outputs::send(&names, dir)?;
    }
    Ok(())
}

fn in_place_options(
    source: &Input,
    action: &Action,
    language: Option<Language>,
) -> Option<Vec<Text>> {
    let language = match language {
        _ if source.kind == DataKind::Bitcode => "ir",
        _ if action.kind == ActionKind::Assemble && source.name.ends_with(b".S") => {
            "assembler-with-cpp"
        }
        _ if action.kind == ActionKind::Assemble => "assembler",
        Some(Language::OpenCl12 | Language::OpenCl20) => "cl",
        _ => "hip",
    };
    let path = source.path.clone()?;
    Some(
        [Text::words("-Qunused-arguments -x"), vec![language.into(), path], Text::words("-x none")]
            .concat(),
    )
}
