//! A stub header for a comgr that cannot read its own precompiled OpenCL header. Its name and text
//! are part of the cache key.

use crate::job::{ActionKind, DataKind, Input, Job};
use crate::util::{Contents, Text};

pub const STUB_HEADER: &str = "opencl-stand-in.h";

pub fn use_stub_header(job: &mut Job, contents: &mut Contents) {
    job.actions.retain(|action| action.kind != ActionKind::AddPrecompiledHeaders);
    let options = Text::words(&format!("-Xclang -fdeclare-opencl-builtins -include {STUB_HEADER}"));
    for action in job.actions.iter_mut().filter(|action| action.kind.runs_front_end()) {
        action.options.splice(..0, options.clone());
    }
    let content = contents.add(include_bytes!("opencl_stub.h").as_slice());
    job.inputs.push(Input::named(DataKind::Include, STUB_HEADER, content));
}
