//! Locates the fault of a reduced source, reproduces it outside comgr, and looks for workarounds.

use std::path::Path;
use std::time::Duration;

use super::locate::{failing_component, locate};
use super::reproducer::{comgr_command, reproducer};
use super::source::{Unwatched, shrink};
use super::{ir, standalone, variants};
use crate::engine::{Replay, unless_cancelled};
use crate::job::Stage;
use crate::minimize::Error;
use crate::minimize::bug::Symptom;
use crate::minimize::findings::{Component, Findings, Ir};
use crate::minimize::oracle::Oracle;
use crate::minimize::setup::{NO_OPTIMIZER, text_of};
use crate::minimize::state::State;
use crate::minimize::tools::Tools;
use crate::minimize::users_files::PRECOMPILED_HEADER;
use crate::recipe::Pipeline;
use crate::sandbox::Scratch;
use crate::util::CancelToken;
use crate::workaround::{RunningPass, Search};

const FLAKY_RUNS: u32 = 20;
/// How long llvm-reduce gets before the source is reduced, and after.
const EARLY_IR_TIME: Duration = Duration::from_secs(8);
const FINAL_IR_TIME: Duration = Duration::from_secs(60);

pub struct Investigator<'a> {
    /// It is cancelled a little after `stop`, which leaves time for the reproducer.
    oracle: Oracle<'a>,
    /// Ends the work that a report can do without.
    stop: &'a CancelToken,
    replay: &'a Replay<'a>,
    search: Search<'a>,
    scratch: Scratch,
    pass: Option<RunningPass>,
}

impl<'a> Investigator<'a> {
    pub fn new(oracle: Oracle<'a>, replay: &'a Replay<'a>, state: &State) -> Result<Self, Error> {
        let search =
            Search::new(oracle.engine, replay, oracle.bug.prepared(replay.record.job.clone()));
        let is_in_a_pass = matches!(
            failing_component(&state.setup, state.bug.stage),
            Component::Optimizer | Component::BackEnd
        );
        let pass = match is_in_a_pass && state.bug.symptom != Symptom::Diagnostic {
            true => failing_pass(&search, oracle.attempts)?,
            false => None,
        };
        Ok(Self { oracle, stop: &replay.cancel, replay, search, scratch: Scratch::create()?, pass })
    }

    fn tools<'t>(&'t self, cancel: &'t CancelToken) -> Tools<'t> {
        Tools {
            scratch: &self.scratch,
            compiler: &self.oracle.engine.toolchain().compiler,
            bug: &self.oracle.bug,
            cancel,
        }
    }

    /// For a large source, whose own reduction will take a while.
    pub fn early_ir(&self, State { setup, text, bug, .. }: &State) -> Result<Option<Ir>, Error> {
        let (oracle, component) =
            (self.oracle.until(self.stop), failing_component(setup, bug.stage));
        let Some(mut ir) = ir::input_of(&oracle, setup, text, component) else { return Ok(None) };
        if let Some(function) = self
            .pass
            .as_ref()
            .and_then(|it| it.function.as_ref())
            .filter(|_| component == Component::BackEnd)
        {
            let extracted = ir::only_function(&ir, function);
            if oracle.crashes(&setup.for_ir().with_option(NO_OPTIMIZER), &extracted) {
                ir = extracted;
            }
        }
        let (tools, threads) = (self.tools(self.stop), oracle.threads.get());
        Ok(unless_cancelled(ir::reduce(&tools, setup, component, ir, threads, EARLY_IR_TIME))?)
    }

    /// If the source is IR, there is only one `reduced.ll`, so the state takes llvm-reduce's result.
    fn final_ir(&self, state: &mut State, component: Component) -> Result<Option<Ir>, Error> {
        let (oracle, tools) = (&self.oracle, self.tools(self.oracle.cancel()));
        let threads = oracle.threads.get();
        let reduce = |state: &State, text, time| {
            unless_cancelled(ir::reduce(&tools, &state.setup, component, text, threads, time))
        };
        let Some(input) = ir::input_of(oracle, &state.setup, &state.text, component)
            .filter(|_| state.is_isolated)
        else {
            return Ok(None);
        };
        let time = if self.stop.is_cancelled() { Duration::ZERO } else { FINAL_IR_TIME };
        let ir = reduce(state, input, time)?;
        let (Some(ir), Pipeline::Ir) = (&ir, state.setup.pipeline) else { return Ok(ir) };
        let setups = [state.setup.clone(), state.setup.with_option(NO_OPTIMIZER)];
        if let Some(setup) = oracle.first_crashing(&setups, &ir.text) {
            // One round of llvm-reduce leaves the instructions that it made dead.
            let shrunk =
                shrink(&oracle.until(self.stop), &setup, setup.tokens(&ir.text), &Unwatched);
            (state.setup, state.text) = (setup, text_of(&shrunk.reduced.tokens));
        }
        let checked = reduce(state, state.text.clone(), Duration::ZERO)?;
        Ok(checked.map(|it| Ir { text: state.text.clone(), ..it }))
    }

    /// All but the variants, which take longest.
    pub fn findings(
        &self,
        state: &mut State,
        retest_with: Option<&Path>,
    ) -> Result<Findings, Error> {
        let Self { oracle, scratch, .. } = self;
        let store = oracle.engine.store();
        let location = locate(oracle, &state.setup, &state.text);
        let ir = self.final_ir(state, location.component)?;

        let State { setup, text, bug, .. } = &*state;
        scratch.write(setup.file_name(), text.as_bytes())?;
        if let Some(header) = &setup.precompiled_header {
            scratch
                .write(format!("original/{PRECOMPILED_HEADER}"), &store.blob(header.content)?)?;
        }
        let tools = self.tools(oracle.cancel());
        let clang = tools.find("clang").filter(|_| bug.stage != Stage::Link);
        let reproducer = reproducer(oracle, &tools, clang.as_ref(), state)?;
        let tools = Tools { bug: &reproducer.bug, ..tools };
        let script = reproducer.command.script(tools.bug, &reproducer.clang_name, "");
        let script = scratch.write("repro.sh", script.as_bytes())?;
        let other_clang = retest_with
            .map(|path| tools.identify(path).ok_or(Error::NotClang(path.into())))
            .transpose()?;
        let attempt = |clang| {
            unless_cancelled(standalone::attempt(&tools, &clang, &script, oracle.attempts))
                .transpose()
        };

        let findings = Findings {
            foreign_header: self.replay.record.foreign_header(|header| store.blob(header).ok()),
            comgr_command: comgr_command(oracle, state),
            attempt: clang.and_then(attempt).transpose()?,
            retest: other_clang.and_then(attempt).transpose()?,
            rate: (oracle.attempts > 1)
                .then(|| oracle.until(self.stop).rate(setup, text, FLAKY_RUNS))
                .filter(|rate| rate.runs > 0),
            pass: self.pass.clone(),
            workarounds: Vec::new(),
            other_targets: Vec::new(),
            other_compilers: Vec::new(),
            is_cut_short: true,
            location,
            reproducer,
            ir,
        };
        oracle.check()?;
        Ok(findings)
    }

    pub fn add_variants(
        &self,
        findings: &mut Findings,
        State { setup, text, bug, is_isolated, .. }: &State,
    ) -> Result<(), Error> {
        let oracle = self.oracle.until(self.stop);
        if *is_isolated {
            findings.other_compilers =
                variants::other_compilers(&oracle, &self.search, setup, text);
        }
        if *is_isolated && !text.trim().is_empty() {
            findings.other_targets = variants::other_targets(&oracle, setup, text);
        }
        let component = findings.location.component;
        if bug.symptom != Symptom::Diagnostic && component != Component::InvalidIr {
            // No option of the optimizer's can help before it has run.
            let tries_options = !text.trim().is_empty()
                && failing_component(setup, bug.stage) != Component::FrontEnd;
            findings.workarounds =
                variants::workarounds(&oracle, &self.search, self.pass.as_ref(), tries_options)?;
        }
        findings.is_cut_short = oracle.must_stop();
        Ok(oracle.check()?)
    }
}

fn failing_pass(search: &Search, attempts: u32) -> Result<Option<RunningPass>, Error> {
    let attempt = |_| unless_cancelled(search.failing_pass()).map(Option::flatten).transpose();
    Ok((0..attempts).find_map(attempt).transpose()?)
}
