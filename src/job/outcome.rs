//! How a compile ended.

use std::fmt;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::Stage;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[display("ok")]
    Ok,
    /// The compiler rejected its input.
    #[display("error in {_0}")]
    Error(Stage),
    /// The worker died before it replied.
    #[serde(rename = "died")]
    #[display("{} in {}", _0.kind, _0.stage)]
    Crashed(Crash),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Crash {
    #[serde(rename = "death")]
    pub kind: CrashKind,
    pub stage: Stage,
    /// The compiler's last error message, if any.
    pub message: Option<String>,
    /// Innermost first.
    pub backtrace: Vec<Frame>,
    /// The same for the same bug, and different between bugs.
    pub signature: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum CrashKind {
    /// LLVM's `report_fatal_error`.
    FatalError,
    #[display("{}", signal_name(*_0))]
    Signal(i32),
    StackOverflow,
    /// The library called `exit()`, with any status.
    #[display("exit({_0})")]
    Exit(i32),
    Timeout,
    OutOfMemory,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Frame {
    /// The library's file name, or `None` for an address outside every library.
    pub module: Option<String>,
    /// The address within the library, as `addr2line` takes it.
    pub offset: u64,
    pub function: Option<String>,
}

impl Outcome {
    /// The name in JSON output and in the store.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error(_) => "error",
            Self::Crashed(crash) => match crash.kind {
                CrashKind::Timeout => "timeout",
                CrashKind::OutOfMemory => "out-of-memory",
                _ => "crash",
            },
        }
    }

    pub fn stage(&self) -> Option<Stage> {
        match self {
            Self::Ok => None,
            Self::Error(stage) => Some(*stage),
            Self::Crashed(crash) => Some(crash.stage),
        }
    }

    pub fn is_limit(&self) -> bool {
        self.crash().is_some_and(|crash| crash.kind.is_limit())
    }

    pub fn crash(&self) -> Option<&Crash> {
        match self {
            Self::Crashed(crash) => Some(crash),
            _ => None,
        }
    }
}

impl CrashKind {
    /// Whether a higher limit might have let the job finish.
    pub fn is_limit(self) -> bool {
        matches!(self, Self::Timeout | Self::OutOfMemory)
    }
}

pub fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal)
        .map_or_else(|| format!("signal {signal}"), Into::into)
}

impl Frame {
    /// Whether this is the C or C++ runtime, which is where many unrelated bugs end.
    pub fn is_runtime(&self) -> bool {
        let runtimes = ["libc.so", "libc-", "libpthread", "libstdc++", "libgcc_s", "linux-vdso"];
        self.module
            .as_ref()
            .is_some_and(|module| runtimes.iter().any(|name| module.starts_with(name)))
    }

    pub fn place(&self) -> String {
        match &self.module {
            Some(module) => format!("{module}+{:#x}", self.offset),
            None => format!("{:#x}", self.offset),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.place())?;
        match &self.function {
            Some(function) => write!(f, " {function}"),
            None => Ok(()),
        }
    }
}
