//! Makes a recorded source self-contained, with as little of its headers as will do.

use std::collections::HashSet;

use super::slice::slice;
use crate::clang::options::groups;
use crate::clang::scan::included_name;
use crate::engine::{Engine, Error};
use crate::job::{Limits, Product, Record};
use crate::minimize::oracle::Oracle;
use crate::minimize::original::{is_users_header, users_files};
use crate::minimize::reduce::passes::headers::Extent;
use crate::minimize::reduce::syntax::{Syntax, Token, count_tokens, lex, lines};
use crate::minimize::setup::Setup;
use crate::recipe::Pipeline;
use crate::sandbox::Run;
use crate::util::Text;

/// Macros are left unexpanded if expanding them makes the user's code this many times longer.
const MAX_GROWTH: usize = 5;

pub struct Forms {
    /// Preprocessed, with every header. It is empty if that failed, or the source has no front end.
    whole: Vec<Token>,
    /// The user's files in one, as they wrote them.
    unexpanded: Vec<Token>,
}

impl Forms {
    pub fn of(
        engine: &Engine,
        record: &Record,
        setup: &Setup,
        limits: Limits,
    ) -> Result<Self, Error> {
        let derive = |product| -> Result<String, Error> {
            let run = record
                .job
                .stopping_at(product)
                .map(|job| engine.replay(record, &job, limits))
                .transpose()?;
            Ok(String::from_utf8_lossy(run.as_ref().and_then(Run::result).unwrap_or_default())
                .into_owned())
        };
        let source = record
            .job
            .source()
            .map(|source| engine.store().blob(source.content))
            .transpose()?
            .unwrap_or_default();
        let inlined = || Inliner { engine, record, seen: HashSet::new() }.inline(&source);
        let unexpanded = match setup.pipeline {
            Pipeline::Assembly => lines(&inlined()),
            Pipeline::Ir if source.contains(&0) => lines(&derive(Product::Ir)?),
            Pipeline::Ir => lines(&String::from_utf8_lossy(&source)),
            _ => lex(&(definitions(record, setup) + &inlined())),
        };
        Ok(Self { whole: without_line_markers(&derive(Product::Preprocessed)?), unexpanded })
    }

    pub fn original_tokens(&self) -> usize {
        count_tokens(if self.whole.is_empty() { &self.unexpanded } else { &self.whole })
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
        let sliced = |extent| test(slice(oracle, setup, &syntax, extent));
        let has_grown = users > MAX_GROWTH * count_tokens(&self.unexpanded);
        (has_grown.then(unexpanded).flatten())
            .or_else(|| sliced(Extent::Kernels))
            .or_else(|| sliced(Extent::All))
            .or_else(|| test(self.whole.clone()))
            .or_else(unexpanded)
    }
}

/// The markers say which tokens are the user's.
fn without_line_markers(preprocessed: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut region = String::new();
    let mut is_system = false;
    for line in preprocessed.lines().chain(["# 0 \"\""]) {
        let marker =
            line.strip_prefix("# ").filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        match marker.and_then(|rest| rest.split_once('"')?.1.rsplit_once('"')) {
            Some((file, flags)) => {
                tokens.extend(
                    lex(&std::mem::take(&mut region))
                        .into_iter()
                        .map(|token| Token { is_system, ..token }),
                );
                is_system = flags.contains('3') || !is_users_header(file);
            }
            None => region.extend([line, "\n"]),
        }
    }
    tokens
}

/// The job's `-D` options, and the few macros of HIP's that any kernel needs.
fn definitions(record: &Record, setup: &Setup) -> String {
    let is_hip = matches!(setup.pipeline, Pipeline::Hip | Pipeline::Hiprtc);
    let attributes =
        ["global", "device", "host", "shared", "constant"].into_iter().filter(|_| is_hip);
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
