//! The keys of an IR hit. Jobs are *similar* if they have the same compiler, sources and later
//! options, and so differ at most in names, in places, and in what only the front end sees.

use super::options::{Group, groups};
use crate::job::{
    Action, ActionKind, Compiler, Input, Job, Product, Record, Shortcut, Stage, Target,
};
use crate::util::{Digest, Text};

/// Their whole effect shows in the front end's IR.
const FRONT_END_OPTIONS: [&str; 6] =
    ["-include", "-std=", "--std=", "-cl-std=", "-cuid=", "--hip-version="];
/// They tell the driver where to look, so their effect shows in its commands.
const PLACE_OPTIONS: [&str; 3] = ["-resource-dir", "--rocm-path=", "--hip-path="];
const NO_WARNINGS: &str = "-Wno-everything";

pub fn names_place(group: Group) -> bool {
    PLACE_OPTIONS.iter().any(|name| group.value_of(name).is_some())
}

/// Whether the variable's effect shows in the driver's commands. Any other stays in the key.
fn is_for_driver(name: &str) -> bool {
    name.ends_with("PATH") || name.ends_with("SYSROOT") || name == "SOURCE_DATE_EPOCH"
}

/// `None` if the job cannot be an IR hit.
pub fn similar_key(job: &Job, compiler: &Compiler) -> Option<Digest> {
    let is_cut_short =
        |it: &Action| it.kind == ActionKind::Preprocess || it.plain_options() != it.options;
    if job.actions.iter().any(is_cut_short) || job.unsafe_option().is_some() {
        return None;
    }
    let mut job = job.clone();
    job.environment.retain(|name, _| !is_for_driver(name));
    let has_front_end = has_front_end(&job);
    // The driver goes by an input's extension, and would preprocess many.
    let is_binary = |it: &Input| it.name.ends_with(b".bc") || it.name.ends_with(b".o");
    let runs_driver = job.actions.iter().any(|it| it.kind.runs_driver());
    if has_front_end || !runs_driver || job.inputs.iter().all(is_binary) {
        for action in &mut job.actions {
            action.options = later_options(action, &job.target);
            action.include_dir.take_if(|_| has_front_end);
        }
        // Other products hold their source's path, where no search for it would find it.
        let is_object = matches!(job.product(), Some(Product::Object | Product::CodeObject));
        job.inputs.retain(|input| input.is_source() || !has_front_end);
        for input in
            job.inputs.iter_mut().filter(|it| it.path.is_none() || (is_object && has_front_end))
        {
            input.name = input.name.as_path().extension().unwrap_or_default().to_owned().into();
            input.path = input.path.take().map(|_| Text::default());
        }
    }
    Some(Digest::of_value(&(compiler.content, job)))
}

/// `ir` is `None` for a job with no front end, whose inputs stand for the IR, and for a job whose IR
/// is not known yet.
pub fn ir_key(similar: Digest, ir: Option<Digest>) -> Digest {
    Digest::of_value(&(similar, ir))
}

pub fn has_front_end(job: &Job) -> bool {
    job.actions.iter().any(|action| action.kind.runs_front_end())
}

/// The whole job, and then each action of a chain as a program would call it, with its position.
pub fn parts(record: &Record) -> impl Iterator<Item = (Job, Option<usize>)> {
    // A program's inputs have no path.
    let has_calls =
        record.job.actions.len() > 1 && record.job.inputs.iter().all(|it| it.path.is_none());
    let actions = if has_calls { 0..record.job.actions.len() } else { 0..0 };
    let calls = actions.filter_map(|action| Some((record.call(action)?, Some(action))));
    [(record.job.clone(), None)].into_iter().chain(calls)
}

/// The keys under which the record is found. Only what was really compiled has any, so that no hit
/// rests on another.
pub fn ir_keys(record: &Record) -> Vec<Digest> {
    if !record.is_reusable() || record.shortcuts.contains(&Shortcut::IrHit) {
        return Vec::new();
    }
    let keys = |(job, _): (Job, _)| match similar_key(&job, &record.compiler) {
        // The first key shows that a front end is worth running.
        Some(similar) if has_front_end(&job) => vec![similar, ir_key(similar, record.ir)],
        similar => Vec::from_iter(similar.map(|it| ir_key(it, None))),
    };
    parts(record).flat_map(keys).collect()
}

/// The options that may affect the stages after the front end, without repetitions that change nothing.
fn later_options(action: &Action, target: &Target) -> Vec<Text> {
    match action.kind {
        ActionKind::AddDeviceLibraries => return action.options.clone(),
        ActionKind::AddPrecompiledHeaders => return Vec::new(),
        _ => {}
    }
    let own_target = format!("--offload-arch={target}");
    let is_silent = action.silences_warnings();
    // An action with no front end warns of each option that it does not use, but for `-D`.
    let is_quiet = action.kind.runs_front_end()
        || is_silent
        || action.options.iter().any(|it| it == "-Qunused-arguments");
    let is_for_front_end = |group: &Group| match group.macro_name() {
        Some(_) if action.kind.stage() == Stage::Codegen => {
            is_quiet || group.value_of("-D").is_some()
        }
        name => {
            is_quiet
                && (name.is_some()
                    || group.search_dir().is_some()
                    || names_place(*group)
                    || *group.flag() == *"-nogpuinc"
                    || *group.flag() == *own_target
                    || FRONT_END_OPTIONS.iter().any(|name| group.value_of(name).is_some()))
        }
    };
    let all = || groups(&action.options).filter(|group| !is_for_front_end(group));
    let is_level = |group: &Group| group.flag().starts_with(b"-O");
    // `-Ofast` also sets math options, so its position matters.
    let level = all().filter(is_level).last().filter(|_| all().all(|it| *it.flag() != *"-Ofast"));
    let is_moved = |group: &Group| {
        (level.is_some() && is_level(group)) || (is_silent && group.flag().starts_with(b"-W"))
    };
    let moved =
        level.map(|it| it.flag().clone()).into_iter().chain(is_silent.then(|| NO_WARNINGS.into()));
    moved.chain(all().filter(|it| !is_moved(it)).flat_map(|group| group.0.to_vec())).collect()
}

impl Action {
    pub fn silences_warnings(&self) -> bool {
        let warnings = || groups(&self.options).map(Group::flag).filter(|it| it.starts_with(b"-W"));
        warnings().any(|it| it == NO_WARNINGS) && warnings().all(|it| it.starts_with(b"-Wno-"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn later(options: &str) -> Vec<Text> {
        let action = Action::new(ActionKind::CompileToRelocatable, &Text::words(options));
        later_options(&action, &"gfx90a".parse().unwrap())
    }

    #[test]
    fn only_what_the_back_end_cannot_see_is_left_out() {
        assert_eq!(
            later(
                "-O2 -DA=1 -I x -Wno-a --offload-arch=gfx90a -mcumode -O3 -Wno-everything -std=c++17"
            ),
            Text::words("-O3 -Wno-everything -mcumode")
        );
        for options in [
            "-Wno-everything -Wpass-failed",
            "-Wno-pass-failed -mcumode",
            "-fno-fast-math -Ofast",
            "--offload-arch=gfx908 -nogpulib",
        ] {
            assert_eq!(later(options), Text::words(options));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn code_generation_options_keep_their_order(
            words in prop::collection::vec("-f(no-)?fast-math|-m(no-)?cumode|-mllvm -D|-D A|-Ix|-O[0-3]", 0..8),
        ) {
            let level = words.iter().rfind(|word| word.starts_with("-O"));
            let others = words.iter().filter(|word| word.starts_with("-f") || word.starts_with("-m"));
            let expected: Vec<_> = level.into_iter().chain(others).cloned().collect();
            prop_assert_eq!(later(&words.join(" ")), Text::words(&expected.join(" ")));
        }
    }
}
