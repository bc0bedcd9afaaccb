//! What any line of a log may add to a finding: the GPU, the platform, and the compiler's own words.

use std::collections::{BTreeMap, BTreeSet};

use super::build::{self, Build};
use super::finding::{Certainty, Evidence, Finding, Kind};
use super::messages::{RULES, Rule};
use super::rules::{COMGR, RUN};

/// A line with one of these lists targets that there is code for.
const TARGET_MARKS: [&str; 7] = [
    "hipv4-",
    "code object targetID",
    "GPU_TARGETS",
    "ROCM_ARCH",
    "offload-arch",
    "supported types",
    "arch_list",
];
/// A line with one of these names the machine's GPU.
const GPU_MARKS: [&str; 12] = [
    "[Not Found]",
    "found for",
    "arch :",
    "arch:",
    "Cannot read",
    "Could not load",
    "gcnArchName",
    "gpu_type=",
    "compute=",
    "Device ",
    "device name",
    "compiling for",
];
const EXCEPTION: &str = "what():";
const MIOPEN_LOG: &str = "MIOpen's log";
const DRIVE: &str = ":\\";
const WINDOWS_MARKS: [&str; 7] = [
    ".dll+0x",
    ".exe: ",
    "Exception Code: 0x",
    "Exception code: 0x",
    "Exception 0xc0",
    "Faulting module name",
    "Windows fatal exception",
];
/// A text, and what it shows the log to hold.
const CONTENTS: [(&str, &str); 6] = [
    ("MIOpen(", MIOPEN_LOG),
    ("amd_comgr_do_action", "comgr's log"),
    ("Traceback (most recent call last)", "a Python traceback"),
    ("amdgpu", "lines about the amdgpu driver"),
    ("ggml", "ggml's log"),
    ("goroutine ", "a Go traceback"),
];
const LINUX_COMMANDS: [&str; 5] =
    ["comgr-sandbox ", "gdb ", "valgrind ", "dmesg ", "join the render"];
const WINDOWS_STEP: &str = "update AMD's driver for Windows; then set AMD_LOG_LEVEL=3 to log each HIP call, or HIP_VISIBLE_DEVICES to leave out an integrated GPU";
const COLLECT: [&str; 3] = [
    "AMD_LOG_LEVEL=3 MIOPEN_LOG_LEVEL=6 COMMAND    # then triage all of its stderr",
    "gdb -batch -ex run -ex bt --args COMMAND    # if it dies, for a native backtrace",
    "dmesg | comgr-sandbox triage -    # if the GPU hangs",
];
/// How many lines before a crash an error may be that led to it.
const NEAR_CRASH: u64 = 12;
const MAX_TARGETS: usize = 32;

#[derive(Default)]
pub struct Context {
    gpus: BTreeSet<String>,
    targets: BTreeSet<String>,
    is_windows: bool,
    contents: BTreeSet<&'static str>,
    build: Build,
    /// The message of the first C++ exception that nothing caught.
    exception: Option<Evidence>,
    /// The first line for each remark, by its position among the rules.
    remarks: BTreeMap<usize, Evidence>,
}

/// Every line that `Context::read` takes has one of these.
pub fn marks() -> impl Iterator<Item = &'static str> {
    let remarks = RULES.remarks.iter().flat_map(|rule| &rule.any).map(String::as_str);
    ["gfx", EXCEPTION, DRIVE]
        .into_iter()
        .chain(build::marks())
        .chain(WINDOWS_MARKS)
        .chain(CONTENTS.map(|(mark, _)| mark))
        .chain(remarks)
}

impl Context {
    pub fn read(&mut self, line: u64, text: &str) {
        let has = |marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
        self.is_windows |= is_of_windows(text);
        self.contents
            .extend(CONTENTS.iter().filter(|(mark, _)| text.contains(mark)).map(|(_, it)| *it));
        self.build.read(line, text);
        // LLVM throws nothing else.
        if self.exception.is_none() && text.contains(EXCEPTION) && !text.contains("bad_alloc") {
            self.exception = Some(Evidence::new(line, text));
        }
        for (index, _) in
            RULES.remarks.iter().enumerate().filter(|(_, it)| it.applies_to(text, None))
        {
            self.remarks.entry(index).or_insert_with(|| Evidence::new(line, text));
        }
        let named = BTreeSet::from_iter(processors(text));
        let is_listed_file = text.contains("TensileLibrary") && !text.contains("rror");
        let list = match () {
            () if named.len() > 2 || has(&TARGET_MARKS) || is_listed_file => &mut self.targets,
            () if has(&GPU_MARKS) => &mut self.gpus,
            () => return,
        };
        let room = MAX_TARGETS.saturating_sub(list.len());
        list.extend(named.into_iter().take(room).map(String::from));
    }

    /// The first error of a compiler or a linker, for a log that nothing else explains.
    pub fn unexplained_error(&self) -> Option<Finding> {
        let mut finding = self.build.finding()?;
        let of_miopen = self.contents.contains(MIOPEN_LOG).then(|| "libMIOpen".into());
        finding.component = finding.component.or(of_miopen);
        Some(finding)
    }

    pub fn explain(&self, finding: &mut Finding) {
        let mut is_explained = false;
        for (index, evidence) in &self.remarks {
            let rule = &RULES.remarks[*index];
            if !is_about(rule, finding) || (is_explained && rule.meaning.is_some()) {
                continue;
            }
            if let Some(meaning) = &rule.meaning {
                (finding.reasons, finding.next_steps) = (vec![meaning.clone()], Vec::new());
                is_explained = true;
            }
            finding.component = rule.component_in("").or(finding.component.take());
            finding.names_gpu |= rule.names_gpu;
            finding.advise(rule.steps.iter().map(String::as_str));
            finding.quote(evidence);
        }
        let start = finding.evidence.first().map_or(0, |it| it.line);
        let is_just_before =
            |error: &Evidence| (error.line..=error.line + NEAR_CRASH).contains(&start);
        let belongs = |error: &&Evidence| {
            finding.kind == Kind::CompileError || (finding.is_compiler && is_just_before(error))
        };
        if let Some(error) = self.build.first_error().filter(belongs) {
            finding.quote(error);
        }
        if let Some(exception) = &self.exception
            && (finding.kind, finding.certainty) == (Kind::Crash, Certainty::CannotTell)
        {
            finding.quote(exception);
            finding.next_steps.retain(|step| step != RUN);
        }
        self.build.advise(finding);
        if finding.names_gpu {
            finding.reasons.extend(self.gpu());
            let has_code = finding.kind != Kind::CompileError;
            finding.reasons.extend(listed("there is code for", &self.targets).filter(|_| has_code));
        }
        finding.next_steps = self.usable(&finding.next_steps);
    }

    fn gpu(&self) -> Option<String> {
        listed(if self.gpus.len() > 1 { "the GPUs are" } else { "the GPU is" }, &self.gpus)
    }

    /// The steps that can be taken on the machine that wrote the log.
    fn usable(&self, steps: &[String]) -> Vec<String> {
        if !self.is_windows {
            return steps.to_vec();
        }
        let portable =
            steps.iter().filter(|step| !LINUX_COMMANDS.iter().any(|it| step.starts_with(it)));
        let respelled = |step: &String| match step.split_once(" COMMAND ") {
            Some((variables, why)) => format!("set {} {why}", variables.replace(' ', " and ")),
            None => step.clone(),
        };
        portable.map(respelled).chain([WINDOWS_STEP.into()]).collect()
    }

    pub fn recognized(&self) -> Vec<String> {
        let platform = self.is_windows.then(|| "it is from Windows".into());
        let error =
            self.build.first_error().map(|it| format!("an error in line {}: {}", it.line, it.text));
        let contents = self.contents.iter().map(|it| it.to_string());
        contents.chain(self.gpu()).chain(platform).chain(error).collect()
    }

    pub fn what_to_collect(&self) -> Vec<String> {
        self.usable(&self.build.what_to_collect().unwrap_or(COLLECT.map(String::from).into()))
    }
}

/// A remark on a crash is for the compiler's, and renames only a guess at whose LLVM it was.
fn is_about(rule: &Rule, finding: &Finding) -> bool {
    let is_guess = finding.certainty < Certainty::Sure
        && finding.top.is_empty()
        && finding.component.as_deref() == Some(COMGR);
    finding.kind == rule.kind
        && (rule.kind != Kind::Crash || finding.is_compiler)
        && (rule.component.is_none() || is_guess)
        && (!rule.is_for_library
            || finding.component.as_ref().is_some_and(|it| it.starts_with("lib")))
}

fn listed(lead: &str, names: &BTreeSet<String>) -> Option<String> {
    (!names.is_empty())
        .then(|| format!("{lead} {}", Vec::from_iter(names.iter().cloned()).join(", ")))
}

/// A path with a drive, a frame in a DLL, or the system's own words. A DLL's name alone may be in any log.
fn is_of_windows(text: &str) -> bool {
    // `Q:\n` is a string with an escape in it.
    let is_drive = |(at, _): (usize, &str)| {
        let mut before = text[..at].chars().rev();
        before.next().is_some_and(|c| c.is_ascii_uppercase())
            && before.next().is_none_or(|c| !c.is_alphanumeric())
            && text[at + DRIVE.len()..]
                .trim_start_matches('\\')
                .starts_with(|c: char| c.is_alphabetic() && !"nrt".contains(c))
    };
    text.match_indices(DRIVE).any(is_drive) || WINDOWS_MARKS.iter().any(|it| text.contains(it))
}

fn processors(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices("gfx").filter_map(|(at, _)| {
        let rest = &text[at..];
        let model = rest[3..].bytes().take_while(u8::is_ascii_hexdigit).count();
        let generic = rest.get(..16.min(rest.len())).and_then(|it| it.find("-generic"));
        generic
            .map(|end| &rest[..end + "-generic".len()])
            .or((3..=4).contains(&model).then(|| &rest[..3 + model]))
    })
}
