//! The rules of `messages.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use super::finding::{Certainty, Finding, Kind};
use super::frame::{as_on_linux, module_name};
use super::rules::{COMPILER_PROGRAMS, matches};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    #[serde(rename = "message")]
    pub messages: Vec<Rule>,
    #[serde(rename = "remark")]
    pub remarks: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// The line has one of `any`, each of `all`, and none of `unless`.
    pub any: Vec<String>,
    #[serde(default)]
    all: Vec<String>,
    #[serde(default)]
    unless: Vec<String>,
    /// Whether the line must be MIOpen's.
    #[serde(default)]
    needs_miopen: bool,
    /// The extension of the database that MIOpen must have named last.
    database: Option<String>,
    /// For a remark, whether it is left out of a finding that names no library, as a build's does not.
    #[serde(default)]
    pub is_for_library: bool,

    pub kind: Kind,
    pub component: Option<Component>,
    #[serde(default)]
    pub is_compiler: bool,
    /// `sure` by default.
    certainty: Option<Certainty>,
    /// Whether it is reported only if nothing else explains the log.
    #[serde(default)]
    pub is_fallback: bool,
    /// Whether to add the GPU and the targets that the log names.
    #[serde(default)]
    pub names_gpu: bool,
    pub meaning: Option<String>,
    /// A step for Linux only begins with one of `context::LINUX_COMMANDS`.
    #[serde(default)]
    pub steps: Vec<String>,
    /// A file in `corpus/logs` with a line that matches.
    #[cfg_attr(not(test), expect(dead_code))]
    sample: String,
}

#[derive(Deserialize)]
pub enum Component {
    /// The first shared library in the line.
    #[serde(rename = "{library}")]
    Library,
    /// The compiler that the line names. The rule matches only if there is one.
    #[serde(rename = "{program}")]
    Program,
    #[serde(rename = "{program}?")]
    ProgramIfAny,
    #[serde(untagged)]
    Named(String),
}

pub static RULES: LazyLock<Rules> =
    LazyLock::new(|| toml::from_str(include_str!("messages.toml")).expect("a test reads it"));

impl Rule {
    pub fn applies_to(&self, text: &str, database: Option<&str>) -> bool {
        let has = |words: &String| text.contains(words);
        let is_miopens =
            || ["MIOpen", "miopen", "accessing SQLite database"].iter().any(|it| text.contains(it));
        self.any.iter().any(has)
            && self.all.iter().all(has)
            && !self.unless.iter().any(has)
            && (!self.needs_miopen || is_miopens())
            && (self.database.is_none() || self.database.as_deref() == database)
            && (!matches!(self.component, Some(Component::Program)) || program_in(text).is_some())
    }

    pub fn component_in(&self, text: &str) -> Option<String> {
        match self.component.as_ref()? {
            Component::Named(name) => Some(name.clone()),
            Component::Library => {
                let library = file_names(text).map(as_on_linux).find(|name| name.contains(".so"));
                library.map(|name| module_name(&name).into())
            }
            Component::Program | Component::ProgramIfAny => program_in(text).map(String::from),
        }
    }

    pub fn finding(&self, text: &str) -> Finding {
        let certainty = self.certainty.unwrap_or(Certainty::Sure);
        let meaning = self.meaning.clone().unwrap_or_default();
        Finding {
            is_compiler: self.is_compiler,
            is_fallback: self.is_fallback,
            names_gpu: self.names_gpu,
            next_steps: self.steps.clone(),
            ..Finding::new(self.kind, self.component_in(text).as_deref(), certainty, meaning)
        }
    }
}

fn file_names(text: &str) -> impl Iterator<Item = &str> {
    text.split([' ', '\t', ':', '(', ')', '"', ','])
        .filter_map(|path| path.rsplit(['/', '\\']).next())
}

pub fn program_in(text: &str) -> Option<&str> {
    let mut names = file_names(text).map(|name| module_name(name.trim_end_matches(".exe")));
    Some(match names.find(|name| matches(name, COMPILER_PROGRAMS))? {
        name if name.contains("clang") => "clang",
        "ld.lld" => "lld",
        name => name,
    })
}

/// The extension of a database of MIOpen's that the line names.
pub fn database_in(text: &str) -> Option<&'static str> {
    [".udb", ".ukdb"].into_iter().find(|extension| text.contains(extension))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(rule: &Rule) -> String {
        let path = format!("{}/corpus/logs/{}", env!("CARGO_MANIFEST_DIR"), rule.sample);
        std::fs::read_to_string(&path).expect(&path)
    }

    #[test]
    fn each_rule_is_the_first_to_match_a_line_of_its_sample() {
        for (index, rule) in RULES.messages.iter().enumerate() {
            let log = sample(rule);
            let first =
                |line| RULES.messages.iter().position(|it| it.applies_to(line, database_in(&log)));
            assert!(log.lines().any(|line| first(line) == Some(index)), "{:?}", rule.any);
            assert!(rule.meaning.is_some(), "{:?}", rule.any);
        }
        for rule in &RULES.remarks {
            assert!(sample(rule).lines().any(|line| rule.applies_to(line, None)), "{:?}", rule.any);
        }
    }
}
