//! What every form of the report says about a finding.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::compare::finding::{Comparison, Compile, Finding, Subject, Verdict};
use crate::compare::pair::Pair;
use crate::job::Outcome;
use crate::util::{Text, counted};

pub const CAVEAT: &str = "These figures name suspects and measure no speed: no kernel was run.";
/// Of the options that tell one compile of a source from the others.
const MAX_VARIANT: usize = 120;

pub struct Report<'a> {
    pub comparison: &'a Comparison,
    /// What was compared.
    pub sides: Pair<String>,
    /// Makes a whole command of a subcommand and its arguments.
    pub suggest: &'a dyn Fn(&str) -> String,
}

/// A finding that is listed. No text has a control character.
pub struct Entry<'a> {
    pub finding: &'a Finding,
    /// The kernel, or a source's kernels.
    pub kernel: Option<String>,
    /// `gemm.hip [gfx90a]`.
    pub place: String,
    /// What tells it from other compiles of the same source.
    pub variant: Option<String>,
    /// The figures that changed, or why a source has none. It holds no text of the user's.
    pub change: String,
    /// The compiler's.
    pub message: Option<&'a str>,
    pub next: Option<String>,
}

impl<'a> Report<'a> {
    /// All but the kernels that are the same.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'a>> {
        let findings = &self.comparison.findings;
        let common = common_options(findings);
        // MIOpen compiles one source in many variants, which often fare alike.
        let are_alike = |one: &Finding, other: &Finding| {
            one.verdict != Verdict::Broken
                && (one.names(), &one.reason) == (other.names(), &other.reason)
                && (one.usage, &one.restored_by) == (other.usage, &other.restored_by)
        };
        let groups = findings.chunk_by(are_alike);
        groups.filter(|it| it[0].verdict != Verdict::Same || it[0].reason.is_some()).map(
            move |group| {
                let finding = &group[0];
                let subject = &*finding.subject;
                let variant = match group.len() {
                    1 => variant(subject, &common),
                    count => Some(counted(count, "variant")),
                };
                let name = finding.kernel.clone().or(match &finding.kernel_names[..] {
                    [] => None,
                    [only] => Some(only.clone()),
                    [first, rest @ ..] => Some(format!("{first} and {} more", rest.len())),
                });
                let failed = [&subject.compiles.new, &subject.compiles.old].into_iter().flatten();
                Entry {
                    finding,
                    kernel: name.map(|name| Text::from(name).to_string()),
                    place: format!("{} [{}]", subject.source, subject.arch),
                    variant,
                    change: finding.reason.clone().unwrap_or_else(|| figures(finding)),
                    message: failed.filter_map(|it| it.message.as_deref()).next(),
                    next: minimize_arguments(finding).map(|it| (self.suggest)(&it)),
                }
            },
        )
    }
}

fn figures(finding: &Finding) -> String {
    match finding.usage {
        Pair { old: Some(only), new: None } | Pair { old: None, new: Some(only) } => {
            let spills = counted(only.vgpr_spills, "VGPR spill");
            format!("{} VGPRs, {spills}, {} B scratch", only.vgprs, only.scratch_bytes)
        }
        _ => Vec::from_iter(finding.changes().map(|it| it.to_string())).join(", "),
    }
}

/// The subcommand that reduces what no longer compiles.
pub fn minimize_arguments(finding: &Finding) -> Option<String> {
    let Compile { id, outcome, message, .. } = finding.subject.compiles.new.as_ref()?;
    let id = Some(id.short()).filter(|_| finding.verdict == Verdict::Broken)?;
    if !matches!(outcome, Outcome::Error(_)) {
        return Some(format!("minimize {id} --out crash-{id:.6}"));
    }
    // Without the place, which changes as the source shrinks.
    let message = message.as_deref()?;
    let words = message.split_once("error: ").map_or(message, |(_, words)| words);
    let pattern = Text::from(regex_lite::escape(words)).shell_word();
    Some(format!("minimize {id} --match={pattern} --out error-{id:.6}"))
}

type Options<'a> = HashMap<&'a Text, HashSet<&'a str>>;

/// For each source, the options that all its compiles have.
fn common_options(findings: &[Finding]) -> Options<'_> {
    let mut common = Options::new();
    // A subject may have hundreds of kernels, and as many options.
    let mut seen = HashSet::new();
    let subjects = findings.iter().map(|it| &it.subject).filter(|it| seen.insert(Arc::as_ptr(it)));
    for Subject { source, args, .. } in subjects.map(Arc::as_ref) {
        let Some(args) = args else { continue };
        let own = HashSet::from_iter(args.split_whitespace());
        common.entry(source).and_modify(|it| it.retain(|word| own.contains(word))).or_insert(own);
    }
    common
}

fn variant(subject: &Subject, common: &Options) -> Option<String> {
    let words = subject.args.as_ref()?.split_whitespace();
    let own = Vec::from_iter(words.filter(|word| !common[&subject.source].contains(word)));
    (!own.is_empty()).then(|| shortened(&Text::from(own.join(" ")).to_string(), MAX_VARIANT))
}

/// Keeps both ends, since long names tend to differ in their last part.
pub fn shortened(text: &str, max: usize) -> String {
    let characters = Vec::from_iter(text.chars());
    if characters.len() <= max {
        return text.into();
    }
    let end = (max - 3) / 3;
    let (start, end) = (&characters[..max - 3 - end], &characters[characters.len() - end..]);
    format!("{}...{}", String::from_iter(start), String::from_iter(end))
}
