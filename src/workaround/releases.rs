//! Takes a job to another installed comgr.

use std::collections::{BTreeSet, HashSet};

use crate::engine::Engine;
use crate::job::{Job, Product};
use crate::recipe::{BUILTIN_HEADER, Pipeline, hip_version, optimize_once, optimizes_once};
use crate::toolchain::{compiler_environment, discover_all};
use crate::util::{CancelToken, Contents};

/// Each other comgr that loads, and is installed or has been used with this store.
pub fn other_engines(own: &Engine, cancel: &CancelToken) -> Vec<Engine> {
    let known = crate::engine::known_libraries(own.store()).unwrap_or_default();
    let known = known.iter().map(|library| library.as_path().to_owned());
    let libraries = BTreeSet::from_iter(discover_all().into_iter().chain(known));
    let mut seen = HashSet::from([own.toolchain().compiler.content]);
    libraries
        .iter()
        .filter(|library| *library != own.toolchain().library() && !cancel.is_cancelled())
        .filter_map(|library| Engine::new(own.store(), library).ok())
        .filter(|engine| seen.insert(engine.toolchain().compiler.content))
        .collect()
}

/// The job with that release's actions, built-in header and version macros.
pub fn ported(job: &Job, other: &Engine, contents: &mut Contents) -> Option<Job> {
    let toolchain = other.toolchain();
    toolchain.check(&job.target).ok().filter(|()| job.precompiled_header().is_none())?;
    let mut inputs = job.inputs.clone();
    let mut options = job.actions[job.first_reader()?].plain_options().to_vec();
    if let Some(input) = inputs.iter_mut().find(|input| input.name == *BUILTIN_HEADER) {
        let header = other.hip().builtin?;
        *input = other.builtin_input(&header, contents);
        options = hip_version::for_release(&options, header.version);
    }
    let environment = compiler_environment(toolchain);
    let mut whole = Pipeline::of(job).job(
        toolchain.compiler.comgr,
        &job.target,
        &options,
        inputs,
        &environment,
    );
    if optimizes_once(job) {
        whole = optimize_once(whole, toolchain.compiler.clang);
    }
    other.stub_opencl_header_if_needed(&mut whole, contents).ok()?;
    // Part of a program may not link by itself.
    if job.product() == Some(Product::CodeObject) {
        Some(whole)
    } else {
        whole.stopping_at(Product::Object)
    }
}
