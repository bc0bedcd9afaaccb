//! Identifies the faulty component from a backtrace.

use super::finding::{Certainty, Evidence, Finding, Kind};
use super::frame::{Format, Frame};
use super::rules::{self, COMGR, matches};
use super::trace::Trace;

/// No signal handler is deeper.
const HANDLER_FRAMES: usize = 10;
const TOP_FRAMES: usize = 3;

type Frames = [(Frame, Evidence)];

fn is_function(frame: &Frame, patterns: &[&str]) -> bool {
    frame.function.as_deref().is_some_and(|name| matches(name, patterns))
}

fn is_module(frame: &Frame, patterns: &[&str]) -> bool {
    frame.module().is_some_and(|name| matches(name, patterns))
}

fn is_runtime(frame: &Frame) -> bool {
    match (&frame.file, &frame.source) {
        (Some(_), _) => is_module(frame, rules::RUNTIME_MODULES),
        (None, source) => {
            is_function(frame, rules::RUNTIME_FUNCTIONS)
                || source.as_ref().is_some_and(|it| matches(it, rules::RUNTIME_SOURCES))
        }
    }
}

fn is_nowhere(frame: &Frame) -> bool {
    frame.file.is_none() && frame.function.is_none() && frame.source.is_none()
}

pub fn is_waiting(trace: &Trace) -> bool {
    trace
        .frames
        .iter()
        .take_while(|(frame, _)| is_runtime(frame) || is_function(frame, rules::WAITS))
        .any(|(it, _)| is_function(it, rules::WAITS))
}

fn below_handler(trace: &Trace) -> &Frames {
    let top = || trace.frames.iter().take(HANDLER_FRAMES).map(|(frame, _)| frame);
    let is_handler = |frame: &Frame| {
        is_function(frame, rules::HANDLER_FUNCTIONS) || is_module(frame, rules::HANDLER_MODULES)
    };
    let by_name = top().rposition(|frame| is_function(frame, rules::SIGNAL_RETURNS));
    // If it has no name, the signal return is the first libc frame other than the program's entry.
    let is_return =
        |frame: &Frame| frame.function.is_none() && is_module(frame, &["libc", "libpthread"]);
    let by_place = top()
        .take(5)
        .position(is_return)
        .filter(|at| trace.format.is_from_handler() && at + 3 < trace.frames.len());
    let handlers = top().take_while(|frame| is_handler(frame)).count();
    let start = by_name.or(by_place).map_or(handlers, |at| at + 1);
    trace.frames.get(start..).filter(|rest| !rest.is_empty()).unwrap_or(&trace.frames)
}

/// The libraries that may hold the frame.
fn owners(frame: &Frame) -> Vec<&str> {
    let names = || frame.source.iter().chain(&frame.function);
    let by_rule = || {
        names().find_map(|name| rules::OWNERS.iter().find(|(patterns, _)| matches(name, patterns)))
    };
    frame.module().map_or_else(
        || by_rule().map(|(_, owners)| owners.to_vec()).unwrap_or_default(),
        |module| vec![module],
    )
}

/// The likeliest library to have a function of this name.
pub fn library_of(function: &str) -> Option<&'static str> {
    rules::OWNERS
        .iter()
        .find(|(patterns, _)| matches(function, patterns))
        .map(|(_, owners)| owners[0])
}

fn owner(frames: &Frames) -> Option<&str> {
    let candidates = owners(&frames.first()?.0);
    let below = frames.iter().map(|(frame, _)| owners(frame)).find(|owners| owners != &candidates);
    let settled =
        below.and_then(|below| below.into_iter().find(|owner| candidates.contains(owner)));
    settled.or(candidates.first().copied())
}

pub fn blame(trace: &Trace, is_interrupted: bool) -> Finding {
    let all = below_handler(trace);
    let skipped =
        all.iter().take_while(|(frame, _)| is_runtime(frame) || is_nowhere(frame)).count();
    let (leaves, frames) = all.split_at(skipped);
    let kind = if is_interrupted { Kind::Hang } else { Kind::Crash };
    let Some((first, evidence)) = frames.first() else {
        let mut finding =
            Finding::new(kind, None, Certainty::CannotTell, "no frame lies outside the C runtime");
        finding.cite(all.first().map(|(_, evidence)| evidence.clone()));
        finding.advise([rules::BACKTRACE]);
        return finding;
    };
    let find = |test: &dyn Fn(&Frame) -> bool| frames.iter().find(|(frame, _)| test(frame));
    let mut finding = match (owner(frames), first.file.is_some()) {
        (Some(owner), true) => Finding::new(
            kind,
            Some(owner),
            Certainty::Sure,
            format!("the innermost frame of note is in {owner}"),
        ),
        (Some(owner), false) => Finding::new(
            kind,
            Some(owner),
            Certainty::Likely,
            format!("the frames name no library, but the innermost is {owner}'s by its name"),
        ),
        (None, _) => Finding::new(
            kind,
            None,
            Certainty::CannotTell,
            "the innermost frame is in no library that is known, and may be the program's own",
        ),
    };
    finding.cite([evidence.clone()]);
    finding.top = frames.iter().take(TOP_FRAMES).map(|(frame, _)| frame.clone()).collect();
    let has_leaf = |patterns| leaves.iter().any(|(frame, _)| is_function(frame, patterns));
    let is_heap_damaged = has_leaf(&["*abort"]) && has_leaf(rules::ALLOCATORS);
    match leaves.first() {
        Some((leaf, evidence)) if is_nowhere(leaf) && trace.format != Format::Ucx => {
            finding.reasons.push("it called an address that is in no library".into());
            finding.cite([evidence.clone()]);
            finding.advise(is_function(first, rules::COMGR_CALLS).then_some(rules::FIND_COMGR));
        }
        Some(_) if is_heap_damaged => {
            finding.certainty = finding.certainty.min(Certainty::Likely);
            finding.reasons[0].push_str(
                ", but malloc found its heap damaged, which any code may have done earlier",
            );
        }
        Some(_) => finding.reasons.push("the C runtime above it only did as it was told".into()),
        None => {}
    }
    if first.function.is_some()
        && first.source.is_none()
        && matches!(trace.format, Format::Ucx | Format::Glibc)
        && first.file.is_none()
    {
        finding.reasons.push("a stripped library's names are only the nearest exports, and do not say what it was doing".into());
    }

    let is_llvm = finding.component.as_deref().is_some_and(|name| {
        name == COMGR
            || matches(name, rules::LLVM_MODULES)
            || matches(name, rules::COMPILER_PROGRAMS)
    });
    if let Some((_, evidence)) = find(&|frame| is_function(frame, rules::GPU_FAULT_HANDLERS)) {
        finding = Finding::new(
            Kind::GpuFault,
            None,
            Certainty::Sure,
            "the runtime is only reporting a fault on the GPU",
        );
        finding.cite([evidence.clone()]);
        finding.advise([rules::SERIALIZE]);
    } else if is_llvm || is_function(first, rules::LLVM_FUNCTIONS) {
        judge_llvm(&mut finding, frames, trace.format);
    } else {
        if find(&|frame| owners(frame) == [COMGR]).is_some() {
            finding
                .reasons
                .push("comgr is further down the stack, but the fault is not in it".into());
        }
        finding.advise([if finding.component.is_some() {
            rules::COMPARE
        } else {
            rules::BACKTRACE
        }]);
    }
    let applies = |patterns: &[&str]| {
        find(&|frame| is_function(frame, patterns) || is_module(frame, patterns)).is_some()
    };
    let hints = rules::HINTS
        .iter()
        .filter(|(patterns, _)| applies(patterns))
        .map(|(_, hint)| (*hint).to_owned());
    let place = usize::from(finding.is_compiler);
    finding.next_steps.splice(place..place, hints);
    finding.advise(is_heap_damaged.then_some(rules::MEMCHECK));
    finding.evidence.sort_by_key(|evidence| evidence.line);
    finding
}

/// LLVM may be used by comgr, by another compiler or by a graphics driver, and comgr does more than
/// compile.
fn judge_llvm(finding: &mut Finding, frames: &Frames, format: Format) {
    let named = |patterns| frames.iter().rfind(|(frame, _)| is_function(frame, patterns));
    let has_comgr = frames.iter().any(|(frame, _)| owners(frame) == [COMGR]);
    let mut modules = frames.iter().filter_map(|(frame, _)| frame.module());
    let program =
        modules.find(|module| matches(module, rules::COMPILER_PROGRAMS)).filter(|_| !has_comgr);
    if has_comgr || program.is_some() {
        finding.component = Some(program.unwrap_or(COMGR).into());
        finding.certainty = finding.certainty.max(if program.is_some() {
            Certainty::Sure
        } else {
            Certainty::Likely
        });
        finding.reasons.truncate(1);
    }
    // The outermost of comgr's names is the one that was really called.
    let entry = named(&["amd_comgr_*"]).filter(|(frame, _)| !is_function(frame, rules::COMPILES));
    let compile = frames
        .iter()
        .find(|(frame, _)| is_function(frame, &rules::COMPILES[..1]))
        .or(named(rules::COMPILES));
    let is_starting = |(_, evidence): &&(Frame, Evidence)| {
        named(&["main", "main(*"]).is_none_or(|(_, main)| evidence.line < main.line)
    };
    let (reason, cited, step) = if let Some((_, evidence)) =
        compile.filter(|_| entry.is_none() || named(&rules::COMPILES[2..8]).is_some())
    {
        finding.is_compiler = true;
        ("a compile was under way", Some(evidence), rules::RUN)
    } else if let Some((_, evidence)) = entry {
        (
            "comgr was reading a code object or its own data, not compiling",
            Some(evidence),
            rules::COMPARE,
        )
    } else if let Some((_, evidence)) =
        named(rules::LOADS).filter(is_starting).filter(|_| program.is_none())
    {
        finding.kind = Kind::LoadConflict;
        (
            "it died while being loaded, as when two copies of LLVM meet",
            Some(evidence),
            rules::DOCTOR,
        )
    } else if let Some((_, evidence)) = named(rules::EXITS) {
        ("it died as the program exited, not while compiling", Some(evidence), rules::DOCTOR)
    } else if program.is_some() {
        finding.is_compiler = true;
        ("that program is a compiler", None, rules::REDUCE)
    } else {
        (finding.is_compiler, finding.certainty) = (true, Certainty::Likely);
        let reason = if format == Format::Kernel {
            "one address does not show a compile, but that is most of what it does"
        } else {
            "the stack does not show its caller"
        };
        (reason, None, rules::RUN)
    };
    finding.reasons.push(reason.into());
    finding.cite(cited.cloned());
    let is_caller = |name: &&str| {
        ![rules::LLVM_MODULES, rules::RUNTIME_MODULES].iter().any(|list| matches(name, list))
    };
    let caller = frames.iter().filter_map(|(frame, _)| frame.module()).find(is_caller);
    match caller
        .filter(|name| finding.is_compiler && !has_comgr && !matches(name, rules::COMGR_USERS))
    {
        _ if program.is_some() => finding.advise([rules::REDUCE]),
        Some(caller) => {
            finding.reasons.truncate(1);
            finding.reasons.push(format!("this LLVM works for {caller}, not for comgr"));
            finding.advise([rules::NOT_COMGR]);
        }
        // Julia compiles for the GPU with its own LLVM.
        None if format == Format::Julia && !has_comgr => finding.advise([rules::NOT_COMGR]),
        None => finding.advise([step]),
    }
}
