//! Programs that compile through comgr for themselves, and running them under `run`.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::{Comgr, Project, Ran, in_checkout};

impl Project {
    /// The start of a command line for `fixtures/hiprtc_client.c`, with this comgr's own hiprtc.
    pub fn hiprtc_client(&self) -> String {
        self.hiprtc_client_with(&[])
    }

    /// The options are for the C compiler.
    pub fn hiprtc_client_with(&self, options: &[&str]) -> String {
        let client = self.cc(
            "hiprtc_client.c",
            "hiprtc_client",
            &[&["-std=gnu11", "-pthread"], options].concat(),
        );
        format!("{client} {}", self.hiprtc().display())
    }

    pub fn hiprtc(&self) -> PathBuf {
        self.comgr.library().with_file_name(match self.comgr {
            Comgr::V2_4 => "libamdhip64.so.5",
            Comgr::Wheel => "libamdhip64.so",
            Comgr::Rocm7_2 => "libhiprtc.so.7",
            _ => "libhiprtc.so.6",
        })
    }

    /// `fixtures/ctypes_client.py`, and the library that it is to open.
    pub fn ctypes_client(&self, library: &Path) -> String {
        let client = in_checkout("tests/cli/fixtures/ctypes_client.py");
        format!("python3 {} {}", client.display(), library.display())
    }

    /// `fixtures/comgr_client.c`, linked to this comgr.
    pub fn comgr_client(&self, options: &[&str]) -> String {
        let (library, source) =
            (self.comgr.library(), in_checkout("tests/cli/fixtures/comgr_client.c"));
        let mut cc = self.program(&["cc", "-D_GNU_SOURCE", "-o", "comgr_client"]);
        if self.comgr == Comgr::V2_8 {
            let dir = library.parent().unwrap().display();
            cc.args([format!("-I{dir}/../include"), format!("-Wl,-rpath,{dir}")]);
        }
        Ran::of(cc.arg(source).arg(library).args(options)).exits(0);
        self.absolute("comgr_client")
    }

    /// The words are split at white space.
    pub fn plain(&self, line: &str) -> Command {
        self.program(&line.split_whitespace().collect::<Vec<_>>())
    }

    pub fn under_run(&self, options: &str, line: &str) -> Ran {
        self.run(&format!("run --memory 4G --json {options} -- {line}"))
    }
}

impl Ran {
    /// What `run --json` says at its end.
    pub fn summary(&self) -> Value {
        serde_json::from_str(
            self.stderr.lines().find(|line| line.starts_with('{')).expect(&self.stderr),
        )
        .unwrap()
    }

    /// Checks how many calls were compiled and how many were hits, and that no other was made.
    #[track_caller]
    pub fn counts(self, compiled: u64, hits: u64) -> Self {
        let summary = self.summary();
        let counts = ["compiled", "hits", "bypassed"].map(|name| summary[name].as_u64().unwrap());
        assert_eq!(counts, [compiled, hits, 0], "{}", self.stderr);
        self
    }
}
