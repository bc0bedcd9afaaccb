//! `reduced.ll`: the IR that crashes the optimizer or the back end, and the command to run.

use reduce::ir::{only_function, parts};
use reduce::syntax::{Token, count_tokens};

pub use super::ir_command::FILE;
use super::locate::{failing_pass, locate};
use super::options::{reduce_depth, reduce_options};
use super::source::{Watcher, shrink};
use super::{ir_command, llvm_reduce};
use crate::engine::{Error, unless_cancelled};
use crate::job::{Outcome, Stage};
use crate::minimize::bug::{Bug, Symptom, Validity};
use crate::minimize::command::Tool;
use crate::minimize::findings::{Check, Component, Ir};
use crate::minimize::oracle::{Backend, Oracle};
use crate::minimize::original::Original;
use crate::minimize::own_tool::OwnTool;
use crate::minimize::scrub::Scrubber;
use crate::minimize::setup::{Depth, NO_OPTIMIZER, Setup};
use crate::minimize::subject::Subject;
use crate::minimize::tools::{Program, Tools};
use crate::sandbox::Scratch;
use crate::util::CancelToken;
use crate::util::parallel::map_in_parallel;
use crate::workaround::RunningPass;

/// In bytes. The back end needs about a second for so much.
const LARGE_MODULE: usize = 1 << 20;
/// Each holds a copy of the module's lines.
const MAX_PARTS: usize = 8;

/// The IR of the compile that failed, if it shows the bug. No source need be isolated for that, and a
/// slow front end runs at most twice.
pub fn of_original(oracle: &Oracle, original: &Original) -> Result<Option<Ir>, Error> {
    let (bug, setup) = (&oracle.bug, original.setup(oracle.bug.stage));
    let may_be_in_a_pass = setup.has_front_end() && bug.stage != Stage::Link;
    if !may_be_in_a_pass || bug.is_limit() || bug.symptom == Symptom::Diagnostic {
        return Ok(None);
    }
    let (optimizing, plain) = (setup.for_ir(), setup.for_ir().with_option(NO_OPTIMIZER));
    let crashing = |setups: &[&Setup], text: String| {
        let (setup, text) =
            setups.iter().find_map(|it| Some((*it, extracted(oracle, it, &text)?)))?;
        let setup = if *setup == plain {
            plain.clone()
        } else {
            reduce_depth(oracle, setup.clone(), &text)
        };
        let location = locate(oracle, &setup, &text);
        // Invalid IR is the fault of what wrote it, which only the source can show.
        location.invalid_ir.is_none().then(|| of_text(oracle, setup, text, location.component))?
    };
    if let Some(bitcode) = original.stored_bitcode() {
        let text = oracle.ir(&optimizing.at(Depth::FrontEnd), &bitcode);
        let setups = [&plain, &optimizing];
        return Ok(text.and_then(|it| crashing(&setups[usize::from(!setup.optimizes_once)..], it)));
    }
    if bug.stage == Stage::Compile {
        let Some(unoptimized) = original.ir(false)? else { return Ok(None) };
        if let Some(ir) = crashing(&[&optimizing], unoptimized) {
            return Ok(Some(ir));
        }
    }
    Ok(original.ir(true)?.and_then(|text| crashing(&[&plain], text)))
}

/// The failing function with what it calls, or else the whole module, if that shows the bug. One run of a
/// library's module may take many seconds, so the first one also traces the passes.
fn extracted(oracle: &Oracle, setup: &Setup, text: &str) -> Option<String> {
    // The back end takes one function at a time, so each core can take some of them.
    let is_divisible = oracle.threads.get() > 1 && setup.with_option(NO_OPTIMIZER) == *setup;
    if is_divisible && text.len() > LARGE_MODULE {
        let stop = oracle.cancel().clone();
        let found = CancelToken::when(move || stop.is_cancelled());
        let search = |part: &Vec<Token>| {
            extracted_from(&oracle.until(&found), setup, &setup.text(part))
                .inspect(|_| found.cancel())
        };
        let parts = parts(&setup.tokens(text), oracle.threads.get().min(MAX_PARTS));
        if let Some(text) =
            map_in_parallel(&parts, oracle.threads, search).into_iter().flatten().next()
        {
            return Some(text);
        }
    }
    extracted_from(oracle, setup, text)
}

fn extracted_from(oracle: &Oracle, setup: &Setup, text: &str) -> Option<String> {
    let traced = oracle.run(&setup.with_option(oracle.backend.tool().tracing()), text)?;
    let alone = RunningPass::at_failure(&traced).and_then(|pass| alone(oracle, setup, text, &pass));
    // The trace changes the heap, and so may hide a crash or move it.
    let may_crash = oracle.bug.is_signal() || traced.outcome != Outcome::Ok;
    let crashes = || oracle.bug.shows_in(&traced) || (may_crash && oracle.crashes(setup, text));
    alone.or_else(|| crashes().then(|| text.into()))
}

fn alone(oracle: &Oracle, setup: &Setup, text: &str, pass: &RunningPass) -> Option<String> {
    let function = setup.text(&only_function(&setup.tokens(text), pass.function.as_ref()?));
    oracle.crashes(setup, &function).then_some(function)
}

/// What the component was given for this source, which may itself be IR.
pub fn of_source(oracle: &Oracle, setup: &Setup, text: &str, component: Component) -> Option<Ir> {
    if setup.is_ir() {
        return of_text(oracle, setup.clone(), text.into(), component);
    }
    let (before, after) = match (component, setup.depth) {
        (Component::Optimizer, Depth::Whole) => (setup.with_option(NO_OPTIMIZER), Depth::Optimizer),
        (Component::Optimizer, _) => (setup.at(Depth::FrontEnd), Depth::Optimizer),
        (Component::BackEnd, Depth::Whole) => (setup.clone(), Depth::Object),
        (Component::BackEnd, _) => (setup.at(Depth::Optimizer), Depth::Object),
        _ => return None,
    };
    let (setup, ir) = (setup.for_ir().at(after), oracle.ir(&before, text.as_bytes())?);
    of_text(oracle, setup.clone(), setup.rendered(&ir), component)
}

fn of_text(
    oracle: &Oracle,
    mut setup: Setup,
    mut text: String,
    component: Component,
) -> Option<Ir> {
    if !matches!(component, Component::Optimizer | Component::BackEnd) {
        return None;
    }
    let plain = setup.with_option(NO_OPTIMIZER);
    if component == Component::BackEnd && oracle.backend.tool() == Tool::Clang && plain != setup {
        // An old comgr's bitcode has all of the device libraries, until the optimizer drops them.
        let optimized = oracle.ir(&setup.at(Depth::Optimizer), text.as_bytes());
        if let Some(input) =
            optimized.into_iter().chain([text.clone()]).find(|it| oracle.crashes(&plain, it))
        {
            (setup, text) = (plain, input);
        }
    }
    // A hang is traced in the original, since each run takes the whole timeout.
    let pass = (oracle.bug.symptom != Symptom::Diagnostic && !oracle.bug.is_limit())
        .then(|| failing_pass(oracle, |tracing| oracle.run(&setup.with_options(tracing), &text)))
        .flatten();
    let command = ir_command::of(oracle.backend, &setup, component);
    Some(Ir { text, setup, component, pass, command, check: Check::NotRun, is_finished: false })
}

pub struct Reducer<'a> {
    pub subject: &'a Subject,
    pub scrubber: &'a Scrubber,
    pub watcher: &'a dyn Watcher,
    /// Ends the last check, a little after the oracle has been stopped.
    pub grace: &'a CancelToken,
}

impl Reducer<'_> {
    pub fn reduce(&self, oracle: &Oracle, mut ir: Ir) -> Result<Ir, Error> {
        let whole = ir.text.clone();
        // For a hang, each successful test would take the whole timeout.
        if !oracle.bug.is_limit() {
            let oracle = oracle.with_validity(Validity::Verifier);
            (ir.setup, ir.text) = self.smallest(&oracle, &ir, true)?;
        }
        ir.command = ir_command::of(oracle.backend, &ir.setup, ir.component);
        ir.text = self.scrubber.scrub(&ir.text);
        let tool = ir.tool();
        let program = self.subject.program(tool);
        ir.check = self.check(oracle, program.as_ref(), &ir, &ir.text)?;
        // The result may have come to rest on a difference between clang and the tool.
        if let Some(program) = program.filter(|_| ir.check == Check::DoesNotReproduce)
            && !oracle.bug.is_limit()
            && let Some(text) =
                self.with_tool(oracle, program, &Ir { text: whole, ..ir.clone() })?
        {
            (ir.text, ir.check) = text;
        }
        ir.is_finished = !oracle.must_stop();
        oracle.check()?;
        Ok(ir)
    }

    fn with_tool(
        &self,
        oracle: &Oracle,
        program: Program,
        ir: &Ir,
    ) -> Result<Option<(String, Check)>, Error> {
        if self.check(oracle, Some(&program), ir, &ir.text)? != Check::Reproduces {
            return Ok(None);
        }
        let own = OwnTool::plain(ir.tool(), program);
        let setup = Setup::of_flags(
            ir.setup.language,
            Vec::from_iter(ir.options().map(|it| vec![it.clone()])),
        );
        let oracle = oracle.with_backend(Backend::Tool(&own));
        let Some(run) = oracle.run(&setup, &ir.text) else { return Ok(None) };
        // A signal's signature holds for one program.
        let crash = run.outcome.crash().map(|it| Bug::of_crash(it, &run.log, oracle.bug.limits));
        let oracle = oracle.with_bug(crash.unwrap_or(oracle.bug.clone()));
        let text =
            self.scrubber.scrub(&self.smallest(&oracle, &Ir { setup, ..ir.clone() }, false)?.1);
        let check = self.check(&oracle, Some(&own.program), ir, &text)?;
        Ok(Some((text, check)))
    }

    /// Our passes do most of the work in few tests, and llvm-reduce has many that they lack. They take
    /// turns until neither gets further.
    fn smallest(
        &self,
        oracle: &Oracle,
        ir: &Ir,
        reduces_options: bool,
    ) -> Result<(Setup, String), Error> {
        let (mut setup, mut text) = (ir.setup.clone(), ir.text.clone());
        text = ir.pass.as_ref().and_then(|pass| alone(oracle, &setup, &text, pass)).unwrap_or(text);
        text = self.by_our_passes(oracle, &setup, text);
        if reduces_options {
            let skips_optimizer = setup.with_option(NO_OPTIMIZER) == setup;
            let fewer = reduce_options(oracle, setup.clone(), &text);
            let fewer = if skips_optimizer { fewer.with_option(NO_OPTIMIZER) } else { fewer };
            if fewer.depth == setup.depth && oracle.crashes(&fewer, &text) {
                setup = fewer;
            }
        }
        let reducer =
            (!oracle.must_stop()).then(|| self.subject.llvm().find("llvm-reduce")).flatten();
        let size = |text: &str| count_tokens(&setup.tokens(text));
        while let Some(reducer) = reducer.as_ref().filter(|_| !oracle.must_stop()) {
            let is_interesting = |text: &str| {
                self.watcher.tested();
                oracle.crashes(&setup, text)
            };
            let Some(reduced) = llvm_reduce::once(reducer, &text, oracle, &is_interesting)? else {
                break;
            };
            let reduced = self.by_our_passes(oracle, &setup, reduced);
            if size(&reduced) >= size(&text) {
                break;
            }
            text = reduced;
        }
        Ok((setup, text))
    }

    fn by_our_passes(&self, oracle: &Oracle, setup: &Setup, mut text: String) -> String {
        // Each round starts from what the last one repaired, such as its new arguments.
        loop {
            let tokens = setup.tokens(&text);
            if !oracle.crashes(setup, &setup.text(&tokens)) {
                return text;
            }
            let size = count_tokens(&tokens);
            self.watcher.shrunk(&tokens, false);
            text = setup.text(&shrink(oracle, setup, tokens, self.watcher).reduced.tokens);
            if count_tokens(&setup.tokens(&text)) >= size {
                return text;
            }
        }
    }

    fn check(
        &self,
        oracle: &Oracle,
        program: Option<&Program>,
        ir: &Ir,
        text: &str,
    ) -> Result<Check, Error> {
        let Some(program) = program else { return Ok(Check::NoTool) };
        let scratch = Scratch::create()?;
        scratch.write(FILE, text.as_bytes())?;
        let tools = Tools {
            scratch: &scratch,
            llvm: &program.llvm(),
            bug: &oracle.bug,
            cancel: self.grace,
        };
        for _ in 0..oracle.attempts {
            match unless_cancelled(tools.ending(&program.path, &ir.command[1..]))? {
                None => return Ok(Check::NotRun),
                Some((ending, _)) if ending.shows(&oracle.bug) => return Ok(Check::Reproduces),
                Some(_) => {}
            }
        }
        Ok(Check::DoesNotReproduce)
    }
}
