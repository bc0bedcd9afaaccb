//! One run of the captured program: its scratch directory, its variables, and the service for its calls.

use std::ffi::OsString;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};

use super::confine::Confinement;
use super::launcher::{FAILURE_FILE, Launch};
use super::settings::{self, Settings};
use super::{Device, Error, topology};
use crate::intercept::{Interposer, Supervisor, Variables, install_library, wire};
use crate::miopen::user_db_dir;
use crate::sandbox::Scratch;
use crate::util::file_system::temporary_roots;
use crate::util::process::pass_on_inherited_state;
use crate::util::{Text, cannot};

const NULL_RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/null_hip.so"));
/// Programs make sockets in their `TMPDIR`, and a socket's name is short.
const MAX_SCRATCH_PATH: usize = 64;
const SOCKET: &str = "socket";
const TEMPORARY_DIR: &str = "tmp";
/// They are about this machine's GPUs.
const VISIBILITY_VARIABLES: [&str; 4] =
    ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];
/// A framework's own warm cache would hide its kernels.
const CACHE_VARIABLES: [(&str, &str); 3] = [
    ("CUPY_CACHE_DIR", "tmp/cupy"),
    ("PYTORCH_KERNEL_CACHE_PATH", "tmp"),
    ("ROCFFT_RTC_CACHE_PATH", "tmp/rocfft.db"),
];
const MAX_WAIT: Duration = Duration::from_secs(3);

/// The only directory in which the program's writes are kept, until the capture ends.
pub struct RunDir {
    scratch: Scratch,
    interposer: Interposer,
    null_runtime: PathBuf,
    listener: UnixListener,
}

pub struct Run {
    pub dir: RunDir,
    pub supervisor: Arc<Supervisor>,
    launcher: Child,
}

pub struct Start<'a> {
    pub command: &'a [OsString],
    pub device: &'a Device,
    pub devices: u32,
    pub confinement: Option<Confinement>,
    pub stdin: Stdio,
    pub is_silent: bool,
}

impl RunDir {
    pub fn create() -> Result<Self, Error> {
        let mut last_error = io::Error::other("its path is too long");
        for root in temporary_roots() {
            match Self::create_in(&root) {
                Ok(dir) => return Ok(dir),
                Err(error) => last_error = error,
            }
        }
        let what = "find a temporary directory from which libraries can be loaded";
        Err(cannot(what)(last_error).into())
    }

    fn create_in(root: &Path) -> io::Result<Self> {
        let scratch = Scratch::create_in(root)?;
        let dir = scratch.path();
        dir.to_str()
            .filter(|it| it.len() <= MAX_SCRATCH_PATH)
            .ok_or(io::ErrorKind::InvalidFilename)?;
        for name in
            [settings::CACHE_DIR, settings::DATABASE_DIR, settings::UNSUPPORTED_DIR, TEMPORARY_DIR]
        {
            fs::create_dir(dir.join(name))?;
        }
        Ok(Self {
            null_runtime: install_library(dir, "null-hip", NULL_RUNTIME)?,
            interposer: Interposer::install([dir.into()]).map_err(io::Error::other)?,
            listener: UnixListener::bind(dir.join(SOCKET))?,
            scratch,
        })
    }

    pub fn path(&self) -> &Path {
        self.scratch.path()
    }

    /// Why the launcher did not start its command.
    fn failure(&self) -> Option<Text> {
        fs::read(self.path().join(FAILURE_FILE)).ok().map(|text| text[..].into())
    }

    fn launch(&self, confinement: Option<Confinement>, variables: Variables) -> Launch {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Launch { confinement, scratch: self.path().into(), variables }
    }

    fn variables(&self, start: &Start) -> Variables {
        let inside = |name| Some(Text::from(self.path().join(name)));
        let settings = Settings {
            arch: start.device.target.to_string(),
            cus: start.device.cus.get(),
            memory_gib: start.device.memory_gib,
            chip_id: start.device.chip_id,
            devices: start.devices,
            dir: self.path().into(),
        };
        let mut variables = self.interposer.variables(&Default::default());
        for (_, list) in variables.iter_mut().filter(|(name, _)| *name == "LD_AUDIT") {
            let own = Text::from(&self.null_runtime);
            *list = list.take().map(|list| Text::concat(&[&list, b":", &own]));
        }
        variables.extend([
            (wire::SOCKET_VARIABLE, inside(SOCKET)),
            // No call may go to the per-user server, nor start one.
            (wire::PROGRAM_VARIABLE, None),
            (wire::RUN_VARIABLE, None),
            (wire::CAPTURE_VARIABLE, Some(settings.to_string().into())),
            (settings::CACHE_VARIABLE, inside(settings::CACHE_DIR)),
            (settings::DATABASE_VARIABLE, inside(settings::DATABASE_DIR)),
            (settings::DISABLING_VARIABLE, None),
            (settings::TUNING_VARIABLE, user_db_dir().map(Text::from)),
            ("TMPDIR", inside(TEMPORARY_DIR)),
        ]);
        variables.extend(VISIBILITY_VARIABLES.map(|name| (name, None)));
        // A program that may write is meant to fill its caches.
        if start.confinement.is_some() {
            variables.extend(CACHE_VARIABLES.map(|(name, file)| (name, inside(file))));
        }
        variables
    }
}

/// Tries each kind in a process of its own, since a failed attempt cannot be undone.
pub fn best_confinement() -> Result<Confinement, Error> {
    let mut reasons = Vec::new();
    for confinement in Confinement::ALL {
        let dir = RunDir::create()?;
        let mut trial = dir.launch(Some(confinement), Vec::new()).command(&[]);
        if trial.status().map_err(cannot("start a process"))?.success() {
            return Ok(confinement);
        }
        reasons.extend(dir.failure().map(|reason| reason.to_string()));
    }
    reasons.dedup();
    Err(Error::Unconfined(reasons.join("; ")))
}

impl Run {
    pub fn start(dir: RunDir, supervisor: Arc<Supervisor>, start: Start) -> Result<Self, Error> {
        topology::write(&dir.path().join(settings::KFD_DIR), start.device, start.devices)
            .map_err(cannot("use the temporary directory"))?;
        let listeners = [dir.listener.try_clone().map_err(cannot("listen"))?];
        let serving = supervisor.clone();
        std::thread::Builder::new()
            .spawn(move || serving.serve(&listeners, || true))
            .map_err(cannot("listen"))?;
        let mut command =
            dir.launch(start.confinement, dir.variables(&start)).command(start.command);
        pass_on_inherited_state(command.stdin(start.stdin));
        if start.is_silent {
            command.stdout(Stdio::null()).stderr(Stdio::null());
        } else {
            // Our own stdout is for the result.
            command.stdout(io::stderr());
        }
        let launcher = command.spawn().map_err(cannot("start a process"))?;
        Ok(Self { dir, supervisor, launcher })
    }

    /// `None` while the program runs.
    pub fn status(&mut self) -> Result<Option<ExitStatus>, Error> {
        let status = self.launcher.try_wait().map_err(cannot("wait for the program"))?;
        status
            .and_then(|_| self.dir.failure())
            .map_or(Ok(status), |why| Err(Error::NotStarted(why)))
    }

    /// The distinct calls so far, and how many of them began a compile.
    pub fn calls(&self) -> (usize, usize) {
        self.supervisor.handler.recorder.as_ref().map(|it| it.counts()).unwrap_or_default()
    }

    pub fn stop(&mut self) {
        if let Ok(None) = self.launcher.try_wait() {
            for signal in [Signal::TERM, Signal::CONT] {
                let _ = kill_process(Pid::from_child(&self.launcher), signal);
            }
            let _ = self.launcher.wait();
        }
        self.supervisor.close(MAX_WAIT);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.stop();
    }
}
