//! Asks the driver inside comgr about options that we do not know. The answers are kept in the store.

use std::cell::Cell;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::{Error, Settings};
use crate::clang::log;
use crate::clang::options::Group;
use crate::engine::{Engine, Request};
use crate::job::{Action, ActionKind, DataKind, Input, Job, Language};
use crate::sandbox::Run;
use crate::store::MemoKind;
use crate::util::{Contents, Text};

const VALUE_COUNTS: MemoKind<usize> = MemoKind::new("option values");
const VERDICTS: MemoKind<Verdict> = MemoKind::new("options");

/// One more than any option takes.
const PROBES_AFTER_AN_OPTION: usize = 4;

/// For each word, how many of the next ones the driver takes as its values.
pub fn count_values(engine: &Engine, words: &[Text]) -> Result<Vec<usize>, Error> {
    let compiler = engine.toolchain().compiler.content;
    let memo = |name: &Text| engine.store().memo(VALUE_COUNTS, &(compiler, name));
    let names = Vec::from_iter(words.iter().map(without_value));
    let known = names.iter().map(|name| memo(name).get());
    let known: Vec<Option<usize>> = known.collect::<Result<_, _>>()?;
    if let Some(counts) = known.iter().copied().collect() {
        return Ok(counts);
    }

    // The driver complains of each unknown option that it has not taken as a value.
    let probe = |index: usize, place: usize| format!("-~comgr-sandbox-{index}-{place}~");
    let with_probes = names.iter().enumerate().flat_map(|(index, name)| {
        let probes = (0..PROBES_AFTER_AN_OPTION).map(move |place| probe(index, place).into());
        [name.clone()].into_iter().chain(probes)
    });
    let mut contents = Contents::default();
    let inputs = vec![Input::named(DataKind::Source, "probe.cl", contents.add(*b"\n"))];
    let compile = Action::new(ActionKind::CompileToBitcode, &Vec::from_iter(with_probes));
    let job = Job { language: Some(Language::OpenCl20), inputs, ..Job::of([compile]) };
    let said = log::diagnostics(&engine.trial("/", &job, &contents, &Default::default())?.log);
    let complaints =
        Vec::from_iter(said.lines().filter(|line| line.contains_str("unknown argument")));
    let count = |(index, name): (usize, &Text)| {
        let is_left =
            |place: &usize| complaints.iter().any(|it| it.contains_str(probe(index, *place)));
        let advice = "clang's driver does not tell where this option ends";
        let count = (0..PROBES_AFTER_AN_OPTION).find(is_left);
        let count = count.ok_or(Error::BadOption { option: words[index].clone(), advice })?;
        if known[index].is_none() {
            memo(name).set(&count)?;
        }
        Ok(count)
    };
    names.iter().enumerate().map(count).collect()
}

/// No option's name goes on after one of these, so the rest cannot change how it is parsed.
fn without_value(word: &Text) -> Text {
    let before_value = word.find_byteset(b"=,/").filter(|at| at + 1 < word.len());
    before_value.map_or(word.clone(), |at| Text::concat(&[&word[..=at], b"x"]))
}

pub struct Checked {
    /// The user's options for a back end that runs by itself. Its driver is not HIP's, and would
    /// apply the host's options to the GPU.
    pub for_back_end: Vec<Text>,
    /// An option with which even an empty source fails.
    pub failing_option: Option<Text>,
}

/// Refuses an option with which the compiler would not write what the job expects.
pub fn check_options(engine: &Engine, settings: &Settings, job: &Job) -> Result<Checked, Error> {
    let Settings { flags, working_dir, options, .. } = settings;
    if flags.suit_every_stage() {
        return Ok(Checked { for_back_end: flags.words(), failing_option: None });
    }
    let groups = Vec::from_iter(flags.groups());
    // Such a comgr gives the driver `-nogpulib`, and then the driver silently ignores these.
    let names_library = |it: &&Group| {
        ["--gpu-instrument-lib=", "--hip-device-lib="]
            .iter()
            .any(|name| it.value_of(name).is_some())
    };
    if job.actions.iter().any(|it| it.kind == ActionKind::AddDeviceLibraries)
        && let Some(option) = groups.iter().find(names_library)
    {
        let advice = "this comgr links only its own device libraries; give others with --link";
        return Err(Error::BadOption { option: option.text(), advice });
    }
    let has_back_end = job.actions.iter().any(|it| it.kind == ActionKind::CodegenToRelocatable);
    let is_split_hip = job.language == Some(Language::Hip) && has_back_end;
    let request = Request::new(job.clone(), Contents::default(), working_dir, options);
    let verdict = examine(engine, &request, &groups, is_split_hip)?;
    if let Some(at) = verdict.changes_product {
        let advice =
            "with it, clang writes something else or nothing; choose what to build with --emit";
        return Err(Error::BadOption { option: groups[at].text(), advice });
    }
    let kept = groups.iter().enumerate().filter(|(at, _)| !verdict.for_host.contains(at));
    let own_arch = format!("-Xarch_{}", job.target.processor);
    let for_gpu = |(_, group): (usize, &Group)| match group.0 {
        [prefix, option] if is_split_hip && (prefix == "-Xarch_device" || *prefix == *own_arch) => {
            vec![option.clone()]
        }
        words => words.to_vec(),
    };
    let failing_option = verdict.fails.map(|at| groups[at].text());
    Ok(Checked { for_back_end: kept.flat_map(for_gpu).collect(), failing_option })
}

/// What the driver makes of some options.
#[derive(Default, Serialize, Deserialize)]
struct Verdict {
    /// The position of one with which the compiler writes something else, or nothing.
    changes_product: Option<usize>,
    /// The position of one with which the compiler reports an error, or crashes.
    fails: Option<usize>,
    /// The positions of those that do not reach the device's `clang -cc1`, if that was asked.
    for_host: Vec<usize>,
}

/// How a compile of an empty source went.
#[derive(PartialEq)]
struct Answer {
    commands: Vec<String>,
    /// The result's magic number, which is empty with no result. `None` if the compiler said why
    /// it has none: the real compile will say so too.
    product: Option<Vec<u8>>,
}

/// `request` has the options, and shows what is to be built.
fn examine(
    engine: &Engine,
    request: &Request,
    options: &[Group],
    finds_host_options: bool,
) -> Result<Verdict, Error> {
    let is_in_doubt = |group: &Group| !group.allows_shortcuts();
    let Some((source, first)) = request.job.source().zip(request.job.first_reader()) else {
        return Ok(Verdict::default());
    };
    // These may need the real source's headers, and would make each file's question a new one.
    // A plugin is the user's code, and runs only for the real compile.
    let is_for_source = |it: &Group| {
        it.macro_name().is_some()
            || it.search_dir().is_some()
            || it.forces_header()
            || ["-fplugin", "-fpass-plugin"].iter().any(|name| it.flag().starts_with_str(name))
            || it.is_for_linker()
    };
    let mut contents = Contents::default();
    let name = if source.kind == DataKind::Bitcode { "probe.ll" } else { "probe.s" };
    let inputs = vec![Input::named(source.kind, name, contents.add(*b"\n"))];
    let job_with = |kept: &[usize]| {
        let own = Text::words("-Qunused-arguments -nogpuinc -cuid=0");
        let kept = kept.iter().flat_map(|at| options[*at].0).cloned();
        let action = Action {
            options: own.into_iter().chain(kept).collect(),
            ..request.job.actions[first].clone()
        };
        Job { actions: vec![action], inputs: inputs.clone(), ..request.job.clone() }
    };
    let all = Vec::from_iter((0..options.len()).filter(|at| !is_for_source(&options[*at])));
    let compiler = engine.toolchain().compiler.content;
    let memo = engine.store().memo(VERDICTS, &(compiler, job_with(&all), &all, finds_host_options));
    if let Some(known) = memo.get()? {
        return Ok(known);
    }

    let is_certain = Cell::new(true);
    let ask = |kept: &[usize]| {
        let run =
            engine.trial(&request.working_dir, &job_with(kept), &contents, &request.options)?;
        // It may have hit a limit that the next build does not have.
        is_certain.set(is_certain.get() && run.outcome.crash().is_none());
        Ok::<_, Error>(Answer::of(&run))
    };
    let (doubted, plain): (Vec<usize>, Vec<usize>) =
        all.iter().partition(|at| is_in_doubt(&options[**at]));
    let (with_all, expected) = (ask(&all)?, ask(&plain)?.product);
    let is_other = |answer: &Answer| {
        answer.product.is_some() && expected.is_some() && answer.product != expected
    };
    let mut verdict = Verdict::default();
    if with_all.product.is_none() && expected.is_some() {
        let mut fewer = all.clone();
        for at in doubted.iter().rev() {
            fewer.retain(|other| other != at);
            if ask(&fewer)?.product.is_some() {
                verdict.fails = Some(*at);
                break;
            }
        }
    }
    let mut kept = all;
    // Options cancel each other, so each is taken from those that are left, and not tried alone.
    for at in doubted.into_iter().filter(|_| is_other(&with_all) || finds_host_options) {
        let fewer = Vec::from_iter(kept.iter().copied().filter(|other| *other != at));
        let answer = ask(&fewer)?;
        if is_other(&with_all) && !is_other(&answer) {
            verdict.changes_product = Some(at);
            break;
        } else if is_other(&with_all) || (answer == with_all && !answer.commands.is_empty()) {
            verdict.for_host.push(at);
            kept = fewer;
        }
    }
    if is_certain.get() {
        memo.set(&verdict)?;
    }
    Ok(verdict)
}

impl Answer {
    fn of(run: &Run) -> Self {
        // comgr names its own directory at random.
        let own_dir = format!("{}/comgr-", log::TEMPORARY_DIR);
        let pieces = run.log.split_str(&own_dir).enumerate().map(|(index, piece)| {
            &piece[piece.find_byte(b'/').filter(|_| index > 0).unwrap_or(0)..]
        });
        let commands = log::commands(&bstr::concat(pieces));
        let has_said_why =
            run.outcome.crash().is_some() || log::diagnostics(&run.log).contains_str("error: ");
        let magic = |result: &[u8]| result.iter().copied().take(4).collect();
        let product = (!has_said_why).then(|| magic(run.result().unwrap_or_default()));
        Self { commands, product }
    }
}
