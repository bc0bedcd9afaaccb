//! Locates the fault of a reduced source, reproduces it outside comgr, and looks for workarounds.

use std::path::{Path, PathBuf};

use super::confirm::{FLAKY_RUNS, foreign_header};
use super::locate::{failing_component, failing_pass, locate};
use super::reproducer::{comgr_command, reproducer};
use super::{ir, place, standalone, variants};
use crate::engine::unless_cancelled;
use crate::job::Stage;
use crate::minimize::Error;
use crate::minimize::bug::Symptom;
use crate::minimize::command::Tool;
use crate::minimize::findings::{Component, Findings, Location};
use crate::minimize::oracle::{Backend, Oracle};
use crate::minimize::original::Original;
use crate::minimize::state::State;
use crate::minimize::tools::{Program, Tools};
use crate::minimize::users_files::PRECOMPILED_HEADER;
use crate::sandbox::Scratch;
use crate::util::CancelToken;
use crate::workaround::RunningPass;

pub struct Investigator<'a> {
    /// It is cancelled a little after `stop`, which leaves time for the reproducer.
    pub oracle: Oracle<'a>,
    /// Ends the work that a report can do without.
    pub stop: &'a CancelToken,
    pub original: &'a Original<'a>,
    pub reducer: &'a ir::Reducer<'a>,
}

impl Investigator<'_> {
    /// In the original. Its IR tells without another run of the front end.
    pub fn failing_pass(&self, State { ir, setup, bug, .. }: &State) -> Option<RunningPass> {
        let is_in_a_pass = matches!(
            failing_component(setup, bug.stage),
            Component::Optimizer | Component::BackEnd
        );
        let traced =
            || failing_pass(&self.oracle, |tracing| self.original.run(bug, &tracing).ok()?);
        let of_ir = ir.as_ref().and_then(|ir| ir.pass.clone());
        of_ir.or_else(|| (is_in_a_pass && bug.symptom != Symptom::Diagnostic).then(traced)?)
    }

    /// Also gives the state its IR, if that could not be had from the original.
    fn location(&self, state: &mut State) -> Result<Location, Error> {
        // The IR was taken only after the verifier had passed it.
        if let Some(ir) =
            state.ir.as_ref().filter(|ir| ir.component == Component::BackEnd || !state.is_isolated)
        {
            return Ok(Location { component: ir.component, invalid_ir: None });
        }
        if !state.is_isolated
            && matches!(self.oracle.backend, Backend::Tool(own) if own.tool == Tool::Clang)
        {
            return Ok(Location { component: Component::Unknown, invalid_ir: None });
        }
        let location = locate(&self.oracle, &state.setup, &state.text);
        if state.ir.is_none() && state.is_isolated {
            let input = ir::of_source(&self.oracle, &state.setup, &state.text, location.component);
            let reduce = |ir| self.reducer.reduce(&self.oracle.until(self.stop), ir);
            state.ir = input.map(reduce).transpose()?;
            state.take_ir_as_source();
        }
        Ok(location)
    }

    /// All but the variants, which take longest.
    pub fn findings(
        &self,
        state: &mut State,
        pass: Option<RunningPass>,
        retest_with: Option<&Path>,
    ) -> Result<Findings, Error> {
        let (oracle, ir::Reducer { subject, scrubber, .. }) = (&self.oracle, self.reducer);
        let location = self.location(state)?;
        let (setup, text) = state.reproduced();
        let scratch = Scratch::create()?;
        scratch.write(setup.file_name(), text.as_bytes())?;
        if let Some((header, job)) = setup.precompiled_header.as_ref().zip(subject.job()) {
            let bytes = job.engine.store().blob(header.content)?;
            scratch.write(format!("original/{PRECOMPILED_HEADER}"), &bytes)?;
        }
        let (llvm, tool) = (subject.llvm(), oracle.backend.tool());
        let tools =
            Tools { scratch: &scratch, llvm: &llvm, bug: &oracle.bug, cancel: oracle.cancel() };
        let program = subject.program(tool).filter(|_| state.bug.stage != Stage::Link);
        let reproducer = reproducer(oracle, &tools, scrubber, program.as_ref(), state)?;

        // From here on, what is tested is what the user gets.
        let tools = Tools { bug: &reproducer.bug, ..tools };
        let script = reproducer.command.script(tools.bug, &reproducer.program_name, "");
        let script = scratch.write("repro.sh", scrubber.scrub(&script).as_bytes())?;
        let named = retest_with.map(|path| Program::at(path).ok_or(Error::NotClang(path.into())));
        let attempt = |tools: &Tools, program: &Program| {
            unless_cancelled(standalone::attempt(tools, tool, program, &script, oracle.attempts))
                .transpose()
        };
        let is_worth_more = state.bug.stage != Stage::Link && !self.stop.is_cancelled();
        let optional = Tools { cancel: self.stop, ..tools };
        let newer = is_worth_more.then(|| Program::newer_than(llvm.major, &tool.to_string()));
        let is_in_front_end = location.component == Component::FrontEnd && setup.is_hip();
        let as_host =
            |clang| unless_cancelled(standalone::as_host(&optional, clang, setup)).transpose();
        let function = pass.as_ref().and_then(|pass| pass.function.as_deref());
        let files = subject.users_files();
        let is_ir = |(path, _): &(PathBuf, _)| path.extension().is_some_and(|it| it == "ll");
        // After a link, the IR is not in the words of the user's files.
        let is_alike = files.first().is_some_and(is_ir) == state.setup.is_ir();
        let reduced = (state.is_isolated && is_alike).then_some(&*state.text);

        let findings = Findings {
            foreign_header: foreign_header(subject),
            place: place::printed(&files, &subject.log()?)
                .or_else(|| place::find(&files, reduced, function)),
            comgr_command: subject.job().map(|_| comgr_command(oracle, setup, text)),
            attempt: program.as_ref().and_then(|it| attempt(&tools, it)).transpose()?,
            retest: named.transpose()?.and_then(|it| attempt(&tools, &it)).transpose()?,
            newer: newer
                .iter()
                .flatten()
                .filter_map(|it| attempt(&optional, it))
                .collect::<Result<_, _>>()?,
            as_host: program
                .as_ref()
                .filter(|_| is_in_front_end && state.is_isolated)
                .and_then(as_host)
                .transpose()?,
            rate: (oracle.attempts > 1)
                .then(|| oracle.until(self.stop).rate(setup, text, FLAKY_RUNS))
                .filter(|rate| rate.runs > 0),
            // A pass that dies of invalid IR is not at fault.
            pass: pass.filter(|_| location.invalid_ir.is_none()),
            workarounds: Vec::new(),
            other_targets: Vec::new(),
            other_compilers: Vec::new(),
            is_cut_short: true,
            location,
            reproducer,
        };
        oracle.check()?;
        Ok(findings)
    }

    pub fn add_variants(&self, findings: &mut Findings, state: &State) -> Result<(), Error> {
        let State { setup, text, bug, is_isolated, .. } = state;
        let oracle = self.oracle.until(self.stop);
        let variants = variants::Variants::new(&oracle, self.original);
        if *is_isolated {
            findings.other_compilers = variants.other_compilers(setup, text);
        }
        if *is_isolated && !text.trim().is_empty() {
            findings.other_targets = variants.other_targets(setup, text);
        }
        let component = findings.location.component;
        if bug.symptom != Symptom::Diagnostic && component != Component::InvalidIr {
            // No option of the optimizer's can help before it has run.
            let tries_options = !text.trim().is_empty()
                && failing_component(setup, bug.stage) != Component::FrontEnd;
            findings.workarounds = variants.workarounds(findings.pass.as_ref(), tries_options)?;
        }
        findings.is_cut_short = oracle.must_stop();
        Ok(oracle.check()?)
    }
}
