//! The parsing state of one process's lines, and the findings so far.

use super::blame::{blame, is_waiting, library_of};
use super::finding::{Certainty, Evidence, Finding, Kind};
use super::formats::{self, Item};
use super::frame::{Format, Frame, as_on_linux};
use super::messages::{RULES, Rule, database_in};
use super::rules::{self, COMGR, matches};
use super::trace::Trace;
use crate::job::normalize;

/// How many lines may lie between two that belong together.
const NEAR_FRAMES: u64 = 12;
const NEAR_CRASH: u64 = 6;
const NEAR_BACKTRACE: u64 = 60;
const INTERRUPTIONS: [&str; 4] = ["SIGINT", "SIGSTOP", "SIGTSTP", "SIGQUIT"];

#[derive(Default)]
pub struct Session {
    pub findings: Vec<Finding>,
    trace: Option<Trace>,
    signal: String,
    stopped_thread: Option<String>,
    thread: Option<String>,
    /// A message that a following backtrace or exit may belong to, and its last line.
    message: Option<(Finding, u64)>,
    /// A process exit that nothing has explained yet.
    death: Option<Finding>,
    awaits_python_frame: bool,
    /// What MIOpen's or comgr's log says the process was doing, and the last line of that.
    activity: Option<Activity>,
    last_logged: u64,
    /// The last line in which clang's driver spoke of a crash.
    last_of_driver: Option<u64>,
    /// The extension of the database that MIOpen named last.
    database: Option<&'static str>,
}

enum Activity {
    Action(Evidence),
    MiopenCompile(Evidence, String),
    Gemm(Evidence, &'static str),
    Kernel(Evidence, String),
}

impl Session {
    /// Whether the next line may go on with a frame, whatever it holds.
    pub fn is_in_trace(&self, line: u64) -> bool {
        self.trace.as_ref().is_some_and(|trace| line <= trace.last_line() + NEAR_FRAMES)
    }

    pub fn read(&mut self, line: u64, text: &str) {
        self.database = database_in(text).or(self.database);
        if self.read_logs(line, text) {
            return;
        }
        match formats::parse(text) {
            Some(Item::Frame(format, frame)) => self.frame(
                format,
                Frame { line, file: frame.file.as_deref().map(as_on_linux), ..frame },
                text,
            ),
            Some(item) => self.heading(item, line, text),
            None => match RULES.messages.iter().find(|rule| rule.applies_to(text, self.database)) {
                Some(rule) => self.message(rule, line, text),
                None if rules::CRASH_MESSAGES.iter().any(|words| says(text, words)) => {
                    self.died(line, text)
                }
                None if self.is_in_trace(line) => {
                    if let Some(trace) = &mut self.trace {
                        trace.continue_line(text);
                    }
                }
                None => {}
            },
        }
    }

    /// Returns whether the line says nothing else.
    fn read_logs(&mut self, line: u64, text: &str) -> bool {
        let evidence = || Evidence::new(line, text);
        if text.trim() == "amd_comgr_do_action:" || text.contains("ActionKind: AMD_COMGR_ACTION_") {
            self.activity = Some(Activity::Action(evidence()));
        } else if text.contains("ReturnStatus: AMD_COMGR_") {
            self.activity = None;
            return false;
        } else if let Some((_, said)) = text
            .split_once("MIOpen(")
            .filter(|_| !matches!(self.activity, Some(Activity::Action(_))))
        {
            let name_after = |mark| {
                said.split_once(mark).and_then(|(_, rest): (_, &str)| {
                    rest.trim_start_matches('"').split(['"', ';', ',']).next()
                })
            };
            if let Some(name) = name_after("Unable to load binary for: ") {
                self.activity = Some(Activity::MiopenCompile(evidence(), name.into()));
            } else if let Some(name) =
                name_after("kernel_name = ").filter(|_| said.contains("global_work_dim"))
            {
                self.activity = Some(Activity::Kernel(evidence(), name.into()));
            } else if said.contains("CallGemm") {
                self.activity = Some(Activity::Gemm(evidence(), "librocblas"));
            } else if let (Some(Activity::Gemm(_, library)), true) =
                (&mut self.activity, said.contains("hipBLASLt"))
            {
                *library = "libhipblaslt";
            } else if said.contains("] ")
                && !(matches!(self.activity, Some(Activity::MiopenCompile(..)))
                    && said.contains("Version"))
            {
                self.activity = None;
            }
            self.last_logged = line;
            return !said.contains("Error") && !said.contains("Warning");
        } else {
            return false;
        }
        true
    }

    fn frame(&mut self, format: Format, frame: Frame, text: &str) {
        // Ordinary text can look like Julia's frames of source files.
        if format == Format::Julia
            && frame.file.is_none()
            && self.death.is_none()
            && !self.is_in_trace(frame.line)
        {
            return;
        }
        let is_near = self.is_in_trace(frame.line) || frame.number.is_some();
        match &mut self.trace {
            Some(trace) if is_near && trace.goes_on_with(format, &frame) => trace.push(frame, text),
            _ => {
                self.end_trace();
                self.trace = Some(Trace::new(format, frame, text));
            }
        }
    }

    fn heading(&mut self, item: Item, line: u64, text: &str) {
        if item != Item::PythonFrame {
            self.end_trace();
        }
        match item {
            Item::Stop { signal, thread } => {
                if !signal.is_empty() {
                    self.signal = signal;
                }
                (self.stopped_thread, self.thread) = (thread, None);
                if !INTERRUPTIONS.contains(&&*self.signal) {
                    self.died(line, text);
                }
            }
            Item::Current(thread) => self.stopped_thread = Some(thread),
            Item::Thread(thread) => self.thread = Some(thread),
            Item::FirstThread(thread) => {
                self.stopped_thread.get_or_insert(thread.clone());
                self.thread = Some(thread);
            }
            Item::PythonThread => self.awaits_python_frame = true,
            Item::PythonFrame if std::mem::take(&mut self.awaits_python_frame) => {
                self.innermost_python_frame(line, text)
            }
            Item::CgoCall(function) => self.cgo_call(&function, line, text),
            Item::PythonFrame | Item::Frame(..) => {}
        }
    }

    /// The first that follows a signal is in the goroutine that got it.
    fn cgo_call(&mut self, function: &str, line: u64, text: &str) {
        let is_bare = |death: &&mut Finding| death.component.is_none() && death.evidence.len() == 1;
        if let Some(death) = self.death.as_mut().filter(is_bare) {
            death.reasons = vec![format!(
                "it died in C code under {function:.80}, and Go prints no frames of that"
            )];
            if let Some(library) = library_of(function) {
                (death.component, death.certainty) = (Some(library.into()), Certainty::Likely);
            }
            death.cite([Evidence::new(line, text)]);
            death.next_steps = vec![rules::BACKTRACE.into(), rules::LOG_HIP.into()];
        }
    }

    fn innermost_python_frame(&mut self, line: u64, text: &str) {
        let latest = self.death.as_mut().or(self.message.as_mut().map(|(finding, _)| finding));
        let Some(finding) = latest else { return };
        finding.cite([Evidence::new(line, text)]);
        if finding.is_compiler
            && finding.certainty < Certainty::Sure
            && let Some((_, library)) =
                rules::PYTHON_COMPILERS.iter().find(|(path, _)| text.contains(path))
        {
            let reason = "LLVM gave up inside a package that has its own, and does not use comgr";
            finding.component = Some((*library).into());
            finding.reasons = vec![reason.into()];
            finding.next_steps = vec![rules::NOT_COMGR.into()];
        }
    }

    fn message(&mut self, rule: &Rule, line: u64, text: &str) {
        self.end_trace();
        let mut finding = rule.finding(text);
        let words = text
            .split_once("LLVM ERROR: ")
            .or(text.split_once("error in backend: "))
            .filter(|_| rule.is_compiler);
        finding.message = words.map(|(_, words)| {
            normalize(&format!(
                "LLVM ERROR: {}",
                words.split("); ").next().unwrap_or(words).trim_end()
            ))
        });
        finding.cite([Evidence::new(line, text)]);
        if rule.is_fallback && rule.is_compiler {
            // The driver has two lines for one crash.
            finding.count = u64::from(self.last_of_driver.replace(line) != Some(line - 1));
        }
        if rule.is_fallback {
            return self.findings.push(finding);
        }
        if let (true, Some(Activity::Action(evidence) | Activity::MiopenCompile(evidence, _))) =
            (rule.is_compiler, self.activity.take())
        {
            (finding.certainty, finding.reasons) = (
                Certainty::Sure,
                vec!["LLVM gave up during a compile that comgr had begun".into()],
            );
            finding.evidence.insert(0, evidence);
        }
        match &mut self.message {
            // LLVM's crash report says which program the error before it was in.
            Some((earlier, last))
                if earlier.is_compiler
                    && finding.is_compiler
                    && line <= *last + NEAR_CRASH
                    && earlier.certainty < finding.certainty =>
            {
                earlier.absorb(finding);
                *last = line;
            }
            Some((earlier, last))
                if earlier.repeats(&finding)
                    && line <= *last + NEAR_BACKTRACE
                    && !finding.is_compiler =>
            {
                earlier.absorb(finding);
                *last = line;
            }
            _ => self
                .findings
                .extend(self.message.replace((finding, line)).map(|(earlier, _)| earlier)),
        }
    }

    fn died(&mut self, line: u64, text: &str) {
        let is_explained = self.message.as_ref().is_some_and(|(message, last)| {
            line <= last + NEAR_BACKTRACE
                && (!message.is_survivable()
                    || (message.kind == Kind::Error && line <= last + NEAR_CRASH)
                    || text.contains("bort")
                    || text.contains("ABRT"))
        });
        let is_recent = line <= self.last_logged + NEAR_CRASH;
        let activity = self
            .activity
            .take()
            .filter(|activity| is_recent || matches!(activity, Activity::Action(_)));
        if is_explained || self.is_in_trace(line) {
            return;
        }
        let mut finding = activity.map(Activity::finding).unwrap_or_else(|| {
            let mut finding = Finding::new(
                Kind::Crash,
                None,
                Certainty::CannotTell,
                "the process died, and no native frame shows where",
            );
            finding.advise([rules::BACKTRACE, rules::RUN]);
            finding
        });
        finding.cite([Evidence::new(line, text)]);
        // A shell reports again what the process has just said itself.
        match &self.death {
            Some(earlier)
                if earlier.evidence.iter().any(|it| line <= it.line + NEAR_BACKTRACE)
                    && finding.component.is_none() => {}
            _ => self.findings.extend(self.death.replace(finding)),
        }
    }

    fn end_trace(&mut self) {
        let Some(trace) = self.trace.take().map(Trace::finished) else { return };
        if trace.frames[0].0.function.as_ref().is_some_and(|name| matches(name, rules::EXCEPTIONS))
        {
            return;
        }
        let is_interrupted =
            INTERRUPTIONS.contains(&&*self.signal) && trace.format != Format::Kernel;
        let mut finding = blame(&trace, is_interrupted);
        if trace.is_stop_location() {
            // One frame says less than any backtrace or message that follows.
            let is_told = finding.certainty > Certainty::CannotTell;
            if let Some(death) = self.death.as_mut().filter(|it| is_told && it.component.is_none())
            {
                finding.evidence.splice(..0, death.evidence.drain(..));
                finding.advise([rules::BACKTRACE]);
                *death = Finding { is_fallback: true, ..finding };
            }
            return;
        }
        let is_bystander = match (&self.stopped_thread, &self.thread) {
            (Some(stopped), Some(thread)) => stopped != thread,
            (None, Some(_)) => is_waiting(&trace),
            _ => false,
        };
        // An interrupt stops whichever thread it finds, but only one may be compiling.
        if is_bystander
            && !(is_interrupted && finding.is_compiler)
            && trace.format != Format::Kernel
        {
            return;
        }
        let first = trace.frames[0].0.line;
        if let Some(death) = self
            .death
            .take_if(|death| death.component.is_none() || death.component == finding.component)
        {
            finding.advise(
                death
                    .next_steps
                    .iter()
                    .map(String::as_str)
                    .filter(|step| step.starts_with("MIOPEN_")),
            );
        }
        let is_about = |(message, last): &mut (Finding, u64)| {
            (*last..=*last + NEAR_BACKTRACE).contains(&first)
                && (!message.is_survivable() || self.signal == "SIGABRT")
        };
        match self.message.take_if(is_about) {
            // The backtrace says whose LLVM it was. Any other message says more than an abort's frames.
            Some((message, _)) if message.is_compiler && finding.is_compiler => {
                finding.message = message.message;
                finding.evidence.splice(..0, message.evidence.into_iter().take(2));
            }
            Some((mut message, _)) => {
                message.cite(finding.evidence.into_iter().take(1));
                finding = message;
            }
            None => {}
        }
        self.findings.push(finding);
    }

    pub fn finish(mut self) -> Vec<Finding> {
        self.end_trace();
        let cut_off = self
            .activity
            .filter(|activity| matches!(activity, Activity::Action(_)))
            .map(Activity::finding);
        let cut_off = cut_off.map(|finding| Finding { certainty: Certainty::Likely, ..finding });
        self.findings
            .into_iter()
            .chain(self.message.map(|(finding, _)| finding))
            .chain(self.death)
            .chain(cut_off)
            .collect()
    }
}

/// Whether the text contains the words outside of quotes.
fn says(text: &str, words: &str) -> bool {
    text.split_once(words).is_some_and(|(before, _)| !before.ends_with(['"', '\'', '`']))
}

impl Activity {
    /// The finding for a process that died during this activity.
    fn finding(self) -> Finding {
        let (component, certainty, reason, evidence, name) = match self {
            Self::Action(evidence) => (
                Some(COMGR),
                Certainty::Sure,
                "comgr's log ends inside an action",
                evidence,
                String::new(),
            ),
            Self::MiopenCompile(evidence, name) => (
                Some(COMGR),
                Certainty::Likely,
                "MIOpen had just set out to compile a kernel",
                evidence,
                name,
            ),
            Self::Gemm(evidence, library) => (
                Some(library),
                Certainty::Likely,
                "the last call that MIOpen logged goes into it",
                evidence,
                "CallGemm".into(),
            ),
            Self::Kernel(evidence, name) => (
                None,
                Certainty::CannotTell,
                "MIOpen had just launched a kernel, and was not compiling",
                evidence,
                name,
            ),
        };
        let mut finding = Finding {
            is_compiler: component == Some(COMGR),
            ..Finding::new(Kind::Crash, component, certainty, reason)
        };
        finding.cite([evidence]);
        finding.advise(finding.is_compiler.then_some(rules::RUN));
        finding.advise(
            rules::HINTS
                .iter()
                .filter(|(patterns, _)| matches(&name, patterns))
                .map(|(_, hint)| *hint),
        );
        finding.advise((!finding.is_compiler).then_some(if component.is_some() {
            rules::COMPARE
        } else {
            rules::BACKTRACE
        }));
        finding
    }
}
