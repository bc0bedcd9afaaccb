//! Makes a recorded source self-contained, with as little of its headers as will do.

use std::cell::LazyCell;
use std::collections::HashSet;

use reduce::Edit;
use reduce::passes::headers::Extent;
use reduce::passes::roots;
use reduce::syntax::{Syntax, Token, count_tokens, lex, lines};

use super::slice::{reached, slice};
use crate::clang::options::groups;
use crate::clang::scan::included_name;
use crate::engine::{Engine, Error, Replay};
use crate::job::{Record, Stage};
use crate::minimize::oracle::Oracle;
use crate::minimize::original::Original;
use crate::minimize::preprocessed::without_line_markers;
use crate::minimize::setup::Setup;
use crate::minimize::users_files::users_files;
use crate::recipe::Pipeline;
use crate::util::Text;

/// With more of a library's tokens than this, it pays to find the function that crashes first.
pub const LARGE: usize = 3_000;
/// The passes do better on the user's own code, until its size makes each test slow.
const LARGE_WITH_USERS_CODE: usize = 20_000;
/// Each is tried by itself, since the types of its captures are guesses.
const MAX_LAMBDAS: usize = 8;
/// Macros are left unexpanded if expanding them makes the user's code this many times longer.
const MAX_GROWTH: usize = 5;

pub fn is_large(tokens: &[Token]) -> bool {
    tokens.len() > LARGE_WITH_USERS_CODE || tokens.iter().filter(|it| it.is_system).count() > LARGE
}

pub struct Forms {
    /// Preprocessed, with every header. It is empty if that failed, or the source has no front end.
    whole: Vec<Token>,
    /// The user's files in one, as they wrote them.
    unexpanded: Vec<Token>,
}

impl Forms {
    pub fn of(original: &Original, setup: &Setup) -> Result<Self, Error> {
        let text = match original {
            Original::Command(failed, ..) => failed.text.clone(),
            Original::Job(engine, Replay { record, .. }) => {
                let source = record.job.source().map(|source| engine.store().blob(source.content));
                let source = source.transpose()?.unwrap_or_default();
                let inlined = || Inliner { engine, record, seen: HashSet::new() }.inline(&source);
                match setup.pipeline() {
                    Some(Pipeline::Assembly) => inlined(),
                    Some(Pipeline::Ir) if source.contains(&0) => {
                        original.ir(true)?.unwrap_or_default()
                    }
                    Some(Pipeline::Ir) => String::from_utf8_lossy(&source).into_owned(),
                    _ => definitions(record, setup) + &inlined(),
                }
            }
        };
        // IR is taken as it is written, in case our reading of it changes it.
        let unexpanded = if setup.has_front_end() { lex(&text) } else { lines(&text) };
        Ok(Self { whole: without_line_markers(&original.preprocessed()?), unexpanded })
    }

    pub fn original_tokens(&self) -> usize {
        count_tokens(if self.whole.is_empty() { &self.unexpanded } else { &self.whole })
    }

    pub fn preprocessed(&self) -> Option<&[Token]> {
        Some(&self.whole[..]).filter(|whole| !whole.is_empty())
    }

    pub fn unexpanded(&self) -> &[Token] {
        &self.unexpanded
    }

    /// The first form, cheapest first, for which `crashes` returns a value.
    pub fn first<T>(
        &self,
        oracle: &Oracle,
        setup: &Setup,
        crashes: impl Fn(&[Token]) -> Option<T>,
    ) -> Option<(Vec<Token>, T)> {
        let test = |tokens: Vec<Token>| crashes(&tokens).map(|answer| (tokens, answer));
        let unexpanded = || test(self.unexpanded.clone());
        let users = self.whole.iter().filter(|token| !token.is_system).count();
        if users == 0 {
            return unexpanded();
        }
        let syntax = Syntax::of(&self.whole);
        let sliced =
            |extent| (!oracle.must_stop()).then(|| test(slice(oracle, setup, &syntax, extent)))?;
        let has_grown = users > MAX_GROWTH * count_tokens(&self.unexpanded);
        let is_large = |extent| is_large(&reached(&syntax, extent, &HashSet::new()));
        let has_small_kernels = !setup.is_hip() || !is_large(Extent::Kernels);
        let uses_a_library = LazyCell::new(|| setup.is_hip() && is_large(Extent::All));
        let may_be_front_end = oracle.bug.stage == Stage::Compile;
        (has_grown.then(unexpanded).flatten())
            .or_else(|| has_small_kernels.then(|| sliced(Extent::Kernels))?)
            .or_else(|| {
                uses_a_library.then(|| users_functions(oracle, setup, &syntax).find_map(test))?
            })
            .or_else(|| (!has_small_kernels).then(|| sliced(Extent::Kernels))?)
            .or_else(|| {
                (*uses_a_library && may_be_front_end).then(|| sliced(Extent::NoHostCode))?
            })
            .or_else(|| sliced(Extent::All))
            .or_else(|| (!oracle.must_stop()).then(|| test(self.whole.clone()))?)
            .or_else(unexpanded)
    }
}

/// The user's device functions and lambdas without their callers. A crash in a library's kernel is
/// most often in the function that the user passed to it.
fn users_functions<'a>(
    oracle: &'a Oracle,
    setup: &'a Setup,
    syntax: &'a Syntax,
) -> impl Iterator<Item = Vec<Token>> + 'a {
    let functions = roots::functions(syntax, |it| {
        !syntax.tokens[it.span.end - 1].is_system && !syntax.is_kernel(it)
    });
    let together = (!functions.is_empty()).then(|| Edit::from_iter(functions));
    let edits = together.into_iter().chain(roots::lambdas(syntax).into_iter().take(MAX_LAMBDAS));
    edits.take_while(|_| !oracle.must_stop()).map(|edit| {
        let marked = edit.applied_to(syntax.tokens, 0..syntax.tokens.len());
        slice(oracle, setup, &Syntax::of(&marked), Extent::Marked)
    })
}

/// The job's `-D` options, and the few macros of HIP's that any kernel needs.
fn definitions(record: &Record, setup: &Setup) -> String {
    let attributes =
        ["global", "device", "host", "shared", "constant"].into_iter().filter(|_| setup.is_hip());
    let mut text: String =
        attributes.map(|name| format!("#define __{name}__ __attribute__(({name}))\n")).collect();
    let options = record
        .job
        .first_reader()
        .map(|first| &record.job.actions[first].options[..])
        .unwrap_or_default();
    for definition in
        groups(options).filter_map(|group| group.value_of("-D")).map(String::from_utf8_lossy)
    {
        let (name, value) = definition.split_once('=').unwrap_or((&definition, "1"));
        text += &format!("#define {name} {}\n", value.lines().next().unwrap_or_default());
    }
    text
}

/// Puts the user's files in place of the lines that include them, and drops other includes.
struct Inliner<'a> {
    engine: &'a Engine,
    record: &'a Record,
    seen: HashSet<Text>,
}

impl Inliner<'_> {
    fn inline(&mut self, source: &[u8]) -> String {
        let mut text = String::new();
        for line in
            String::from_utf8_lossy(source).lines().filter(|line| line.trim() != "#pragma once")
        {
            let in_assembly =
                line.trim_start().strip_prefix(".include").and_then(|rest| rest.split('"').nth(1));
            match in_assembly
                .map(str::as_bytes)
                .or(included_name(line.as_bytes()).map(|(name, _)| name))
            {
                Some(name) => {
                    text +=
                        &self.users_file(name).map(|file| self.inline(&file)).unwrap_or_default()
                }
                None => text.extend([line, "\n"]),
            }
        }
        text
    }

    fn users_file(&mut self, name: &[u8]) -> Option<Vec<u8>> {
        let name = Text::from(name);
        let mut files = users_files(self.record, self.engine.toolchain());
        let (path, digest) = files.find(|(path, _)| path.as_path().ends_with(name.as_path()))?;
        self.seen.insert(path.clone()).then(|| self.engine.store().blob(digest).ok())?
    }
}
