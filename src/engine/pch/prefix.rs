//! Splits a job into its header and the rest. The header is hiprtc's built-in one, or the system's.
//!
//! comgr does not validate precompiled headers, so the header's job keeps every option except those
//! known not to affect it.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use bstr::ByteSlice;

use super::system::{self, Split};
use crate::clang::options::{Group, groups, unexpandable_macro};
use crate::clang::scan::{has_name, without_comments};
use crate::deps::Manifest;
use crate::engine::Request;
use crate::job::{Action, ActionKind, ClangVersion, DataKind, Input, Job, Language, Product};
use crate::recipe::{BUILTIN_HEADER, SYSTEM_WRAPPER};
use crate::util::{Contents, Text};

/// Stands for the job's own directories. Any search that would have reached those shows in the
/// manifest as a path below this one.
const SENTINEL_DIR: &str = "/./.";

pub struct Prefix<'a> {
    request: &'a Request,
    action: &'a Action,
    /// The job's inputs that the header may read.
    inputs: Vec<&'a Input>,
    /// The command-line macros that may affect the header.
    macros: BTreeSet<&'a [u8]>,
    has_search_dirs: bool,
    /// How many `-include` options the header covers.
    forced: usize,
    /// Set for the system's headers.
    source: Option<Split>,
}

impl<'a> Prefix<'a> {
    pub fn of(request: &'a Request, clang: ClangVersion) -> Option<Self> {
        let job = &request.job;
        let action = job.actions.first().filter(|action| {
            action.kind.runs_front_end()
                && clang.is_tested()
                && is_plain(job, action)
                && !merges_overloads(action, clang)
        })?;
        let forced =
            Vec::from_iter(groups(&action.options).filter_map(|it| it.value_of("-include")));
        let (inputs, macros) = Default::default();
        let mut prefix = Self {
            request,
            action,
            inputs,
            macros,
            has_search_dirs: false,
            forced: 1,
            source: None,
        };
        // Reserved names belong to the header, and HIP's macros never vary.
        prefix.macros = prefix
            .all_macros()
            .filter(|name| name.starts_with(b"__") || name.starts_with(b"HIP_"))
            .collect();
        if *forced.first()? == SYSTEM_WRAPPER.as_bytes() {
            return prefix.with_system_headers(&forced[1..]);
        }
        let builtin =
            job.inputs.iter().find(|it| it.name == *BUILTIN_HEADER && *it.name == *forced[0])?;
        let mut pending = vec![builtin];
        while let Some(input) = pending.pop() {
            let text = request.contents.get(&input.content)?;
            prefix.inputs.push(input);
            prefix.add_macros_named_in(&[text]);
            let is_new = |other: &&Input| {
                !other.is_source() && !prefix.inputs.contains(other) && !pending.contains(other)
            };
            let named: Vec<_> = job
                .inputs
                .iter()
                .filter(is_new)
                .filter(|other| text.contains_str(&*other.name))
                .collect();
            pending.extend(named);
        }
        Some(prefix)
    }

    fn with_system_headers(mut self, forced: &[&[u8]]) -> Option<Self> {
        let Request { job, contents, .. } = self.request;
        let [source] = &job.inputs[..] else { return None };
        (source.path.is_some() && self.action.product() != Some(Product::Preprocessed))
            .then_some(())?;
        let text = contents.get(&source.content)?;
        let installed = forced.iter().take_while(|name| system::is_installed(name)).count();
        self.forced += installed;
        self.source = Some(match installed == forced.len() {
            true => system::split(text),
            false => Split { includes: Vec::new(), rest: text.into() },
        });
        self.has_search_dirs = true;
        // The header gets any other macro with a value that cannot be expanded.
        let is_single_value = |name: &[u8]| {
            let own = groups(&self.action.options).filter(|it| it.macro_name() == Some(name));
            matches!(Vec::from_iter(own)[..], [only]
                if only.value_of("-D").is_some_and(|it| !it[name.len()..].starts_with(b"(")))
        };
        let is_for_header =
            |name: &&[u8]| name.starts_with(b"_") || name == b"NDEBUG" || !is_single_value(name);
        let for_header = Vec::from_iter(self.all_macros().filter(is_for_header));
        self.macros.extend(for_header);
        self.add_macros_named_in(&[]);
        Some(self)
    }

    pub fn is_system(&self) -> bool {
        self.source.is_some()
    }

    fn all_macros(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        groups(&self.action.options).filter_map(Group::macro_name)
    }

    /// Returns false if the header's job has the directories already.
    pub fn add_search_dirs(&mut self) -> bool {
        !std::mem::replace(&mut self.has_search_dirs, true)
    }

    pub fn leaves_out_a_macro(&self) -> bool {
        self.all_macros().any(|name| !self.macros.contains(name))
    }

    /// Returns whether any macro was added. One macro's value may name another.
    pub fn add_macros_named_in(&mut self, texts: &[&[u8]]) -> bool {
        let has_in_code = |has: &dyn Fn(&[u8]) -> bool| {
            texts.iter().any(|text| has(text) && has(&without_comments(text)))
        };
        // Token pasting can form a name that appears nowhere in the text. The system's headers would then
        // fail to compile.
        let pastes = !self.is_system() && has_in_code(&|text| text.contains_str("##"));
        let is_named = |name: &[u8]| match self.is_system() {
            true => has_in_code(&|text| has_name(text, name)),
            false => pastes || texts.iter().any(|text| has_name(text, name)),
        };
        let named = self.all_macros().filter(|name| !self.macros.contains(name) && is_named(name));
        let (mut pending, before): (Vec<_>, _) =
            (named.chain(self.macros.clone()).collect(), self.macros.len());
        while let Some(name) = pending.pop() {
            self.macros.insert(name);
            let values = groups(&self.action.options)
                .filter(|group| group.macro_name() == Some(name))
                .flat_map(|group| group.value_of("-D"));
            pending.extend(values.flat_map(|value| {
                self.all_macros().filter(|other| {
                    !self.macros.contains(other)
                        && (has_name(value, other) || value.contains_str("##"))
                })
            }));
        }
        self.macros.len() > before
    }

    /// The groups of `options`, each with whether the precompiled header covers it.
    fn sorted(&self, options: &'a [Text]) -> impl Iterator<Item = (Group<'a>, bool)> {
        let mut forced = 0;
        groups(options).map(move |group| {
            forced += usize::from(group.value_of("-include").is_some());
            let is_covered_include = group.value_of("-include").is_some() && forced <= self.forced;
            (
                group,
                is_covered_include
                    || group.macro_name().is_some_and(|name| self.macros.contains(name)),
            )
        })
    }

    pub fn header_request(&self) -> Request {
        let is_only_the_sources = |group: Group| {
            group.macro_name().is_some()
                || group.value_of("-include").is_some()
                || group.flag().starts_with(b"-cuid=")
                || (!self.has_search_dirs
                    && group.search_dir().is_some_and(|it| it.0 != b"-iquote"))
        };
        let kept = self
            .sorted(self.action.plain_options())
            .filter(|(group, is_covered)| *is_covered || !is_only_the_sources(*group));
        let mut options: Vec<Text> = kept.flat_map(|(group, _)| group.0.to_vec()).collect();
        options.extend((!self.has_search_dirs).then(|| format!("-I{SENTINEL_DIR}").into()));
        let mut contents = self.request.contents.clone();
        let mut text = b"\n".to_vec();
        if let Some(source) = &self.source {
            text.extend(&source.includes);
            for name in BTreeSet::from_iter(self.all_macros()).difference(&self.macros) {
                options.push(unexpandable_macro(name));
                text.extend([b"#undef ", *name, b"\n"].concat());
            }
        }
        let source = Input::named(DataKind::Source, "precompiled-header.hip", contents.add(text));
        let job = Job {
            actions: vec![Action::new(ActionKind::CompileToBitcode, &options)],
            inputs: [source].into_iter().chain(self.inputs.iter().copied().cloned()).collect(),
            ..self.request.job.clone()
        };
        let Request { working_dir, readable, options, .. } = self.request;
        Request {
            job: job.precompiling().expect("the job has a front end"),
            contents,
            working_dir: working_dir.clone(),
            readable: readable.clone(),
            options: options.clone(),
        }
    }

    /// Macros that the header has seen are not passed again, since it may have redefined them. Its
    /// text stays among the inputs: `__has_include` finds it, and comgr derives the `-cuid` from them.
    pub fn job_with(&self, header: &Path) -> (Job, Contents) {
        let rest = self
            .sorted(&self.action.options)
            .filter(|(_, is_covered)| !is_covered)
            .flat_map(|(group, _)| group.0.to_vec());
        let mut job = self.request.job.clone();
        let own =
            ["-include-pch".into(), header.into(), "-Xclang".into(), "-fno-validate-pch".into()];
        job.actions[0].options = own.into_iter().chain(rest).collect();
        let mut contents = self.request.contents.clone();
        if let Some(source) = &self.source {
            job.inputs[0].content = contents.add(&source.rest[..]);
        }
        (job, contents)
    }
}

/// Whether a header that was made without the job's directories would have looked in them.
pub fn searches(header: &Manifest) -> bool {
    let is_below =
        |path: &Text| path.len() > SENTINEL_DIR.len() && path.starts_with_str(SENTINEL_DIR);
    header.dependencies.iter().any(|it| is_below(&it.path))
}

fn is_plain(job: &Job, action: &Action) -> bool {
    job.language == Some(Language::Hip)
        && action.kind != ActionKind::Preprocess
        && action.include_dir.is_none()
        && job.inputs.iter().filter(|input| input.kind != DataKind::Include).count() == 1
        && !job.environment.contains_key("AMD_COMGR_DRIVER_OPTIONS_APPEND")
        && !has_irregular_macro(action)
}

/// With modules enabled, as from C++20, clang 15 and 19 merge a precompiled header's host and
/// device overloads of one signature. clang 21 does not.
fn merges_overloads(action: &Action, clang: ClangVersion) -> bool {
    let turns_modules_on = |option: &Text| option.contains_str("++2");
    clang.major < 21 && action.options.iter().any(turns_modules_on)
}

/// With a precompiled header, clang defines only the last value of each macro, and so warns of no
/// redefinition. It also takes `-DF(x)` and `-UF` for different macros, and loses their order, and
/// it does not guard the end of a value.
fn has_irregular_macro(action: &Action) -> bool {
    let is_quiet = action.silences_warnings();
    let mut last = HashMap::new();
    groups(&action.options).any(|group| {
        let Some(name) = group.macro_name() else { return false };
        let text = group.value_of("-D");
        let is_function =
            |text: Option<&[u8]>| text.is_some_and(|it| it[name.len()..].starts_with(b"("));
        text.is_some_and(|it| {
            it.find_byteset(b"\r\n").is_some() || it.trim_ascii_end().ends_with(b"\\")
        }) || last.insert(name, text).is_some_and(|earlier| {
            earlier != text && (!is_quiet || is_function(earlier) || is_function(text))
        })
    })
}
