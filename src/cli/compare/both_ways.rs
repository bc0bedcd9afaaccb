//! `compare --old-comgr` and `--old-flags`.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::inputs::{Inputs, Side};
use super::{Compare, Compared};
use crate::build::{Planner, Settings, Source, SourceKind, count_values};
use crate::clang::log;
use crate::cli::common::Common;
use crate::cli::compile_flags::{CompileFlags, current_dir};
use crate::cli::failure::{Exit, Failure};
use crate::cli::progress::ProgressLine;
use crate::cli::{describe, print};
use crate::compare::{Builder, Comparison, Input, Misfit, Pair, Verdict, Way, find_flags};
use crate::engine::{Engine, Port};
use crate::job::{Compiler, Product, Target};
use crate::miopen::{self, KernelPlanner};
use crate::recording::{ReplayOptions, chains};
use crate::store::Store;
use crate::toolchain::discover;
use crate::util::Text;
use crate::util::parallel::available_cores;

impl Compare {
    pub(super) fn both_ways(&self, common: &Common) -> Result<Compared, Failure> {
        let (sides, paths) = self.sides(common, &common.open_store()?)?;
        let read = self.read_inputs(common, &paths, &sides)?;
        let options = &sides.new.settings.options;
        let planners = read.miopen.as_ref().map(|(_, miopen)| {
            sides.as_ref().map(|it| KernelPlanner::new(&it.engine, miopen, options.clone()))
        });
        let inputs = listed(&read, &sides, planners.as_ref())?;
        if self.old_flags.is_some() {
            check_flags(&sides, &inputs[0].subject().arch)?;
        }
        let builder = Builder {
            ways: (sides.as_ref())
                .map(|it| Way { port: Port::to(&it.engine), flags: it.settings.flags.words() }),
            options: ReplayOptions {
                working_dir: &sides.new.settings.working_dir,
                shard: None,
                threads: self.threads(),
                compile: options,
                is_dry_run: false,
            },
        };
        let line = ProgressLine::new();
        let (started, total) = (Instant::now(), 2 * inputs.len());
        let progress = |ended| {
            if started.elapsed().as_secs() > 0 {
                line.update(|| format!("{ended} of {total} compiles"));
            }
        };
        let (mut comparison, errors) = builder.compare(&inputs, progress);
        if self.find_flags {
            let progress = |source: &Text| line.update(|| format!("trying options on {source}"));
            find_flags(&mut comparison, &sides.new.engine, options, self.threads(), progress)?;
        }
        drop(line);
        let exits = errors.into_iter().map(|(subject, error)| {
            Failure::from(error).about(&format!("{} [{}]", subject.source, subject.arch)).report()
        });
        let exit = exits.max().unwrap_or(Exit::Done);
        describe::warn_if_unconfined(&sides.new.engine);
        self.explain(&comparison, &sides);
        Ok(Compared { comparison, sides: sides.as_ref().map(name), exit })
    }

    pub(super) fn threads(&self) -> NonZeroUsize {
        self.jobs.unwrap_or_else(available_cores)
    }

    /// Also returns the inputs, with those that stood among the flags.
    fn sides(
        &self,
        common: &Common,
        store: &Arc<Store>,
    ) -> Result<(Pair<Side>, Vec<PathBuf>), Failure> {
        let split = |flags: &String| {
            let words =
                shlex::split(flags).ok_or(Failure::usage("--old-flags has an open quote"))?;
            Ok::<_, Failure>(self.compile.with_clang_options(words))
        };
        let old_flags = self.old_flags.as_ref().map(split).transpose()?;
        let new = common.engine(store, None)?.0;
        let old = discover(Some(self.old_comgr.as_deref().unwrap_or(new.toolchain().library())))?;
        let old = Engine::new(store, &old.library)?;
        let side = |engine: Engine, flags: CompileFlags| {
            let ask = |words: &[Text]| Ok(count_values(&engine, words)?);
            let options = common.compile_options(self.retry);
            let (settings, files) =
                flags.settings_in(current_dir()?, Product::CodeObject, options, &ask)?;
            Ok::<_, Failure>((Side { settings: settings.unlinked_if_rdc(), engine, flags }, files))
        };
        let (new, files) = side(new, self.compile.clone())?;
        let (old, strays) = side(old, old_flags.clone().unwrap_or(self.compile.clone()))?;
        if let Some(stray) = strays.first().filter(|_| old_flags.is_some()) {
            return Err(Failure::usage(format!("{stray} in --old-flags is no option's value")));
        }
        let old_targets = &old.settings.flags.targets;
        if !old_targets.is_empty() && *old_targets != new.settings.flags.targets {
            return Err(Failure::usage("both sides have the same targets; name them with --arch"));
        }
        let files = files.iter().map(|file| file.as_path().into());
        Ok((Pair { old, new }, self.inputs.iter().cloned().chain(files).collect()))
    }

    /// Points out what would make the comparison misleading.
    fn explain(&self, comparison: &Comparison, sides: &Pair<Side>) {
        let compilers = sides.as_ref().map(|it| it.engine.toolchain().compiler.content);
        let flags = sides.as_ref().map(|it| it.settings.flags.words());
        if compilers.old == compilers.new && flags.old == flags.new {
            print::note(
                "both sides have the same compiler and flags; name the new comgr with --comgr",
            );
        }
        let has_other_headers =
            comparison.findings.iter().filter(|it| it.kernel.is_some()).any(|it| {
                let compiles = it.subject.compiles.as_ref().map(Option::as_ref).both();
                let lacks =
                    compiles.map(|it| it.map(|it| it.misfit == Some(Misfit::NoSystemHeaders)));
                lacks.is_some_and(|it| it.old != it.new)
            });
        if has_other_headers {
            print::note(
                "only one comgr has HIP's headers installed, and the other used hiprtc's; --headers builtin gives both the same kind",
            );
        }
        let is_any_fixed = comparison.findings.iter().any(|it| it.verdict == Verdict::Fixed);
        if is_any_fixed && self.old_flags.is_some() && !flags.new.is_empty() {
            print::note(
                "the old side got only --old-flags; repeat there the flags that both sides need",
            );
        }
    }
}

/// A mistyped flag on one side must not pass for a source that was broken or fixed.
fn check_flags(sides: &Pair<Side>, target: &Target) -> Result<(), Failure> {
    let empty = Source { path: "empty.hip".into(), kind: SourceKind::Hip, bytes: (*b"\n").into() };
    let complaint = |engine: &Engine, settings: &Settings| {
        let request = Planner::new(engine, settings).ok()?.plan(&empty, target).ok()?.request;
        // A header may need the real source's macros.
        let job = request.job.with_options(|it| !it.forces_header());
        let run =
            engine.trial(&request.working_dir, &job, &request.contents, &request.options).ok()?;
        run.result().is_none().then(|| log::reason(&run.outcome, &run.log))
    };
    for (name, side, other) in [("old", &sides.old, &sides.new), ("new", &sides.new, &sides.old)] {
        if let Some(reason) = complaint(&side.engine, &side.settings)
            && complaint(&side.engine, &other.settings).is_none()
        {
            return Err(Failure::usage(format!(
                "the {name} flags fail even on an empty source: {reason}"
            )));
        }
    }
    Ok(())
}

fn listed<'a>(
    read: &'a Inputs,
    sides: &'a Pair<Side>,
    kernel_planners: Option<&'a Pair<KernelPlanner>>,
) -> Result<Vec<Input<'a>>, Failure> {
    let mut inputs = Vec::new();
    let planners = sides.as_ref().try_map(|it| Planner::new(&it.engine, &it.settings))?;
    for unit in &read.units {
        let own = unit.settings.as_ref().map(Pair::as_ref);
        let settings = own.unwrap_or(sides.as_ref().map(|it| &it.settings));
        inputs.extend(unit.targets.iter().map(|target| Input::Source {
            name: unit.name.clone(),
            args: own.map(|it| Text::joined(&it.new.flags.words())),
            source: &unit.source,
            target,
            planners:
                planners.as_ref().zip(settings).map(|(planner, own)| planner.with(own)).into(),
        }));
    }
    let mut calls = Vec::from_iter(read.recordings.iter().flat_map(chains));
    if let Some(((keys, miopen), planners)) = read.miopen.as_ref().zip(kernel_planners) {
        keys.assign(None)?;
        for task in keys.worklist.tasks().map_err(miopen::Error::from)? {
            let task = task.map_err(miopen::Error::from)?;
            let (has_siblings, gpu) = (task.has_siblings, &keys.gpus[task.gpu]);
            inputs.push(Input::Key { key: task.key, has_siblings, gpu, planners });
        }
        calls.extend(miopen.captures.iter().flat_map(|capture| capture.other_chains()));
    }
    let wanted = [sides.new.flags.named_targets(), &sides.new.settings.flags.targets].concat();
    let is_wanted = |own: Target| wanted.is_empty() || wanted.iter().any(|gpu| own.runs_on(gpu));
    let seen = BTreeSet::from_iter(calls.iter().map(|it| it.job().target.to_string()));
    inputs.extend(calls.into_iter().filter(|it| is_wanted(it.job().target)).map(Input::Chain));
    if inputs.is_empty() {
        let seen = Vec::from_iter(seen).join(", ");
        let but = if seen.is_empty() { seen } else { format!(" for that target, only for {seen}") };
        return Err(Failure::usage(format!("the inputs have nothing to compile{but}")));
    }
    Ok(inputs)
}

fn name(side: &Side) -> String {
    let Compiler { comgr, clang, library, .. } = &side.engine.toolchain().compiler;
    let words = side.settings.flags.words();
    let flags = String::from_iter(words.iter().map(|it| format!(" {}", it.shell_word())));
    let with = if flags.is_empty() { "" } else { " with" };
    format!("comgr {comgr} (clang {clang}, {library}){with}{flags}")
}
