//! Builds each input with the old compiler or flags, and with the new.

use std::sync::Arc;

use super::finding::{Comparison, Compile, Finding, Misfit, Subject, Verdict};
use super::pairing::{Listed, pair_up};
use super::{Error, Pair};
use crate::build::{Planner, Source, as_under_clang};
use crate::clang::code_object::{self, Kernel, demangle};
use crate::clang::log;
use crate::engine::{Finished, Port};
use crate::job::{Job, Outcome, Stage, Target};
use crate::miopen::{self, Gpu, KernelPlanner, Key};
use crate::recipe::{BUILTIN_HEADER, hip_version};
use crate::recording::{Chain, ReplayOptions};
use crate::util::Text;
use crate::util::parallel::in_parallel;

/// One side's compiler and flags.
pub struct Way<'a> {
    pub port: Port<'a>,
    /// They go after the options that a program gave.
    pub flags: Vec<Text>,
}

pub enum Input<'a> {
    Source {
        name: Text,
        args: Option<String>,
        source: &'a Source,
        target: &'a Target,
        planners: Box<Pair<Planner<'a>>>,
    },
    Key {
        key: Key,
        has_siblings: bool,
        gpu: &'a Gpu,
        planners: &'a Pair<KernelPlanner<'a>>,
    },
    Chain(Chain<'a>),
}

pub struct Builder<'a> {
    pub ways: Pair<Way<'a>>,
    pub options: ReplayOptions<'a>,
}

type Built = (Compile, Vec<Kernel>);

impl Input<'_> {
    pub fn subject(&self) -> Subject {
        let (source, args, arch) = match self {
            Self::Source { name, args, target, .. } => {
                (name.clone(), args.clone(), (*target).clone())
            }
            Self::Key { key, gpu, .. } => {
                (key.source_name().into(), Some(key.stable_args()), gpu.target.clone())
            }
            Self::Chain(chain) => {
                let job = chain.job();
                let options =
                    job.first_reader().map(|first| Text::joined(&job.actions[first].options));
                (job.source_name(), options, job.target)
            }
        };
        Subject { source, args, arch, compiles: Pair::default() }
    }
}

impl Builder<'_> {
    /// `progress` is told how many compiles have ended. An input that cannot be tried stops no other,
    /// and is returned with its error.
    pub fn compare(
        &self,
        inputs: &[Input],
        mut progress: impl FnMut(usize),
    ) -> (Comparison, Vec<(Subject, Error)>) {
        let mut results = Vec::from_iter(inputs.iter().map(|_| Pair { old: None, new: None }));
        let work = (0..inputs.len()).flat_map(|at| [(at, false), (at, true)]);
        let build = |(at, is_new)| (at, is_new, self.build(&inputs[at], is_new));
        let mut ended = 0;
        in_parallel(work, self.options.threads, build, |(at, is_new, result)| {
            let Pair { old, new } = &mut results[at];
            *(if is_new { new } else { old }) = Some(result);
            ended += 1;
            progress(ended);
        });
        let (mut findings, mut subjects, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        for (input, results) in inputs.iter().zip(results.into_iter().filter_map(Pair::both)) {
            match judge(input.subject(), results) {
                Ok((subject, found)) => {
                    subjects.push(subject);
                    findings.extend(found);
                }
                Err(error) => errors.push((input.subject(), error)),
            }
        }
        (Comparison::new(findings, subjects), errors)
    }

    fn build(&self, input: &Input, is_new: bool) -> Result<Built, Error> {
        fn side<T>(pair: &Pair<T>, is_new: bool) -> &T {
            if is_new { &pair.new } else { &pair.old }
        }
        let Way { port, flags } = side(&self.ways, is_new);
        let engine = port.engine;
        engine.toolchain().check(&input.subject().arch)?;
        let (finished, misfit) = match input {
            Input::Source { source, target, planners, .. } => {
                let plan = side(planners, is_new).plan(source, target)?;
                let finished = as_under_clang(engine, engine.compile(&plan.request)?)?;
                (finished, plan.lacks_system_headers.then_some(Misfit::NoSystemHeaders))
            }
            Input::Key { key, has_siblings, gpu, planners } => {
                let planner = side(planners, is_new);
                let mut request = planner.request_for(key, gpu)?.ok_or_else(|| {
                    miopen::Error::Usage(format!("{} has no kernel of this name", planner.miopen))
                })?;
                request.job = request.job.with_added_options(flags);
                request.options.expects_similar = *has_siblings;
                let misfit = planner.is_other_release().then_some(Misfit::MiopenSource);
                (engine.compile(&request)?, misfit)
            }
            Input::Chain(chain) => {
                (chain.compile_whole(port, &self.options, flags)?, misfit_of(chain, port))
            }
        };
        let Finished { id, record, result, .. } = &finished;
        let message =
            (result.is_none() && !record.outcome.is_limit()).then(|| first_error(&finished));
        let object = result.as_deref().filter(|it| code_object::is_code_object(it));
        let kernels = object.map_or(Some(Vec::new()), code_object::kernels);
        let lacks_metadata = kernels.is_none();
        // One compiler fits a source as well on one side as on the other.
        let compilers = self.ways.as_ref().map(|it| it.port.engine.toolchain().compiler.content);
        let misfit = misfit.filter(|_| compilers.old != compilers.new);
        let (outcome, duration) = (record.outcome.clone(), record.duration);
        Ok((
            Compile { id: *id, outcome, duration, message, misfit, lacks_metadata },
            kernels.unwrap_or_default(),
        ))
    }
}

fn first_error(finished: &Finished) -> String {
    let last_words = finished.record.outcome.crash().and_then(|crash| crash.message.as_deref());
    match last_words {
        Some(message) => Text::from(message).to_string(),
        None => log::reason(&finished.record.outcome, &finished.messages()),
    }
}

fn misfit_of(chain: &Chain, port: &Port) -> Option<Misfit> {
    let job = chain.job();
    let hip = hip_version::named_in(job.options());
    let has_builtin = job.inputs.iter().any(|input| input.name == *BUILTIN_HEADER);
    if !port.is_other_release(chain.compiler()?, hip) {
        None
    } else if is_miopens(&job) {
        Some(Misfit::MiopenSource)
    } else if has_builtin && port.own_builtin().is_none() {
        Some(Misfit::NoHiprtc)
    } else {
        job.precompiled_header().map(|_| Misfit::PrecompiledHeader)
    }
}

/// A recording does not say which library made a call.
fn is_miopens(job: &Job) -> bool {
    let macros = ["-DMIOPEN_", "-DMIO_", "-DMLO_"];
    job.options().any(|option| macros.iter().any(|start| option.starts_with(start.as_bytes())))
}

fn judge(
    subject: Subject,
    results: Pair<Result<Built, Error>>,
) -> Result<(Arc<Subject>, Vec<Finding>), Error> {
    if let Pair { old: Err(Error::Target(_)), new: Err(error) } = results {
        return Err(error);
    }
    let built = results.try_map(|result| match result {
        Err(Error::Target(_)) => Ok(None),
        other => other.map(Some),
    })?;
    let Pair { old: (old, old_kernels), new: (new, new_kernels) } = built.map(Option::unzip);
    let kernels = Pair { old: old_kernels, new: new_kernels }.map(Option::unwrap_or_default);
    let subject = Arc::new(Subject { compiles: Pair { old, new }, ..subject });
    let findings = match failure(&subject) {
        Some((verdict, reason)) => vec![Finding {
            verdict,
            subject: subject.clone(),
            kernel: None,
            usage: Pair::default(),
            kernel_names: kernels
                .old
                .iter()
                .chain(&kernels.new)
                .map(|it| demangle(&it.name))
                .collect(),
            reason: Some(reason),
            restored_by: None,
        }],
        None => {
            let list =
                |side: Vec<Kernel>| side.iter().map(|it| Listed::new(&subject, it)).collect();
            pair_up(kernels.map(list)).collect()
        }
    };
    Ok((subject, findings))
}

/// The verdict on a source that did not compile both ways, and its reason.
fn failure(subject: &Subject) -> Option<(Verdict, String)> {
    let Some(compiles) = subject.compiles.as_ref().map(Option::as_ref).both() else {
        let (verdict, side) = match &subject.compiles.old {
            Some(old) if old.outcome == Outcome::Ok => (Verdict::Broken, "new"),
            Some(_) => (Verdict::Skipped, "new"),
            None => (Verdict::Skipped, "old"),
        };
        return Some((verdict, format!("the {side} comgr does not know {}", subject.arch)));
    };
    let has_same_headers = compiles.old.misfit == Some(Misfit::NoSystemHeaders)
        && compiles.new.misfit == compiles.old.misfit;
    let may_be_misfit = !has_same_headers && compiles.new.outcome.crash().is_none();
    let sides = [("new", compiles.new), ("old", compiles.old)];
    for (side, compile) in sides.into_iter().filter(|_| may_be_misfit) {
        if let Compile { outcome: Outcome::Error(Stage::Compile), misfit: Some(misfit), .. } =
            compile
        {
            return Some((Verdict::Skipped, format!("does not fit the {side} comgr: {misfit}")));
        }
    }
    match (&compiles.old.outcome, &compiles.new.outcome) {
        (Outcome::Ok, Outcome::Ok) => (compiles.old.lacks_metadata || compiles.new.lacks_metadata)
            .then(|| {
                (Verdict::Skipped, "has no metadata of code object version 3 or later".into())
            }),
        (_, new) if subject.hit_limits() => Some((
            Verdict::Skipped,
            format!("hit a limit on both sides ({new}); raise --timeout or --memory"),
        )),
        (Outcome::Ok, new) => Some((Verdict::Broken, format!("no longer compiles: {new}"))),
        (old, Outcome::Ok) => Some((Verdict::Fixed, format!("compiles now; before: {old}"))),
        (_, new) => Some((Verdict::Same, format!("compiles neither way: {new}"))),
    }
}
