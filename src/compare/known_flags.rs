//! Tries options that have cured regressions of other projects.

use std::num::NonZeroUsize;
use std::sync::Arc;

use super::finding::{Comparison, KnownFlags, Subject, Verdict};
use super::pairing::Listed;
use super::{Error, Pair};
use crate::clang::code_object;
use crate::engine::{self, CompileOptions, Engine, Replay};
use crate::util::Text;
use crate::util::parallel::map_in_parallel;

/// Each costs a compile for every entry of the list.
const MAX_SOURCES: usize = 10;

const fn known(flags: &'static str, reference: &'static str) -> KnownFlags {
    KnownFlags { flags, reference, condition: None }
}

static KNOWN: [KnownFlags; 7] = [
    known(
        "-mllvm -amdgpu-unroll-threshold-local=600",
        "https://github.com/ROCm/rocm-systems/issues/2865",
    ),
    known("-fno-offload-lto", "https://github.com/ROCm/llvm-project/issues/4434"),
    known(
        "-mllvm -amdgpu-use-amdgpu-trackers=1",
        "https://github.com/triton-lang/triton/pull/11663",
    ),
    known(
        "-mllvm -amdgpu-early-inline-all=true -mllvm -amdgpu-function-calls=false",
        "https://github.com/ROCm/hip/issues/2233",
    ),
    known("-mllvm -amdgpu-early-inline-all=false", "https://github.com/ROCm/aiter/pull/4591"),
    known("-fno-slp-vectorize", "https://github.com/ROCm/composable_kernel/pull/1008"),
    KnownFlags {
        condition: Some("no launch may have more than 256 threads in a block"),
        ..known("--gpu-max-threads-per-block=256", "https://github.com/Nek5000/nekRS/issues/319")
    },
];

/// Sets `restored_by` for the kernels of the worst sources. `engine` is the new side's.
pub fn find_flags(
    comparison: &mut Comparison,
    engine: &Engine,
    options: &CompileOptions,
    threads: NonZeroUsize,
    progress: impl Fn(&Text),
) -> Result<(), Error> {
    for _ in 0..MAX_SOURCES {
        let mut untried = (comparison.findings.iter_mut())
            .filter(|it| it.verdict == Verdict::Worse && it.restored_by.is_none())
            .peekable();
        let Some(subject) = untried.peek().map(|it| it.subject.clone()) else { break };
        progress(&subject.source);
        let trials = try_each(&subject, engine, options, threads)?;
        for finding in untried.filter(|it| Arc::ptr_eq(&it.subject, &subject)) {
            let is_restored = |it: &Listed| {
                let usage = Pair { new: Some(it.usage), ..finding.usage };
                finding.kernel.as_ref() == Some(&it.name) && Verdict::of(usage) != Verdict::Worse
            };
            let cures = KNOWN.iter().zip(&trials).filter(|(_, it)| it.iter().any(is_restored));
            finding.restored_by = Some(cures.map(|(flags, _)| flags).collect());
        }
    }
    Ok(())
}

/// Nothing is stored, since a compiler may exit on an option that it does not know.
fn try_each(
    subject: &Arc<Subject>,
    engine: &Engine,
    options: &CompileOptions,
    threads: NonZeroUsize,
) -> Result<Vec<Vec<Listed>>, engine::Error> {
    let Some(compile) = &subject.compiles.new else { return Ok(Vec::new()) };
    let record = engine.store().find(&compile.id.to_string())?.record;
    let replay = Replay::load(engine.store(), &record, options.limits, options.cancel.clone())?;
    let attempt = |known: &KnownFlags| {
        let run = replay.run(engine, &record.job.with_added_options(&Text::words(known.flags)))?;
        let kernels = run.result().and_then(code_object::kernels).unwrap_or_default();
        Ok(kernels.iter().map(|kernel| Listed::new(subject, kernel)).collect())
    };
    map_in_parallel(&KNOWN, threads, attempt).into_iter().collect()
}
