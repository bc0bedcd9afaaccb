//! Makes a recorded source self-contained, with as little of its headers as will do.

use std::collections::HashSet;

use super::reduce::Edit;
use super::reduce::syntax::{
    Item, ItemKind, Liveness, Syntax, Token, count_tokens, lex, lines, render,
};
use super::setup::Setup;
use crate::engine::{Engine, Error};
use crate::job::options::groups;
use crate::job::recipe::Pipeline;
use crate::job::skim::included_name;
use crate::job::{DataKind, Limits, Product, Record, Text};

/// Macros are left unexpanded if expanding them makes the user's code this many times longer.
const MOST_GROWTH: usize = 5;
/// The pragmas of system headers that change what code means.
const MEANINGFUL_PRAGMAS: [&str; 3] = ["force_cuda_host_device", "pack", "OPENCL"];

pub struct Forms {
    /// The cheapest to test first. Any of them may have lost the bug.
    pub texts: Vec<Vec<Token>>,
    /// The size of the source with all its headers.
    pub original_tokens: usize,
}

pub fn forms(
    engine: &Engine,
    record: &Record,
    setup: &Setup,
    limits: Limits,
) -> Result<Forms, Error> {
    let derive = |product| -> Result<Option<String>, Error> {
        let Some(job) = record.job.stopping_at(product) else { return Ok(None) };
        Ok(engine
            .replay(record, &job, limits)?
            .result()
            .map(|text| String::from_utf8_lossy(text).into_owned()))
    };
    let source = record
        .job
        .source()
        .map(|source| engine.store().blob(source.content))
        .transpose()?
        .unwrap_or_default();
    let inlined = || Inliner { engine, record, seen: HashSet::new() }.inline(&source);
    let texts = match setup.pipeline {
        Pipeline::Assembly => vec![lines(&inlined())],
        Pipeline::Ir if source.starts_with(b"BC") => {
            derive(Product::Ir)?.iter().map(|text| lines(text)).collect()
        }
        Pipeline::Ir => vec![lines(&String::from_utf8_lossy(&source))],
        _ => {
            let unexpanded = lex(&(definitions(record, setup) + &inlined()));
            let whole = derive(Product::Preprocessed)?
                .map(|text| without_line_markers(&text, record))
                .unwrap_or_default();
            let has_grown = whole.iter().filter(|token| !token.is_system).count()
                > MOST_GROWTH * count_tokens(&unexpanded);
            let mut texts = slices(&whole);
            texts.push(whole);
            texts.insert(if has_grown { 0 } else { texts.len() }, unexpanded);
            texts.retain(|text| !text.is_empty());
            texts.dedup_by_key(|text| text.len());
            texts
        }
    };
    let original_tokens = texts.iter().map(|text| count_tokens(text)).max().unwrap_or(0);
    Ok(Forms { texts, original_tokens })
}

/// The markers say which tokens are the user's.
fn without_line_markers(preprocessed: &str, record: &Record) -> Vec<Token> {
    let is_ours = |file: &str| {
        record.job.inputs.iter().any(|input| input.kind == DataKind::Include && input.name == *file)
    };
    let (mut tokens, mut region, mut is_system) = (Vec::new(), String::new(), false);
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
                is_system = flags.contains('3') || is_ours(file);
            }
            None => region.extend([line, "\n"]),
        }
    }
    tokens
}

/// The user's code with only the system's declarations that it reaches; then its kernels so, since
/// host code reaches far into the standard library.
fn slices(whole: &[Token]) -> Vec<Vec<Token>> {
    let syntax = Syntax::of(whole);
    let slice = |keeps: &dyn Fn(&Item) -> bool| {
        let is_root = |item: &Item| {
            let first = &whole[item.span.start];
            let is_nested =
                syntax.parent(item).is_some_and(|parent| parent.kind != ItemKind::Namespace);
            let is_pragma = item.kind == ItemKind::Directive
                && MEANINGFUL_PRAGMAS.iter().any(|word| first.text.contains(word));
            is_nested
                || is_pragma
                || syntax.text(item.span.start + 1) == "namespace"
                || (!first.is_system && keeps(item))
        };
        let unneeded: Edit =
            Liveness::unneeded(&syntax, &is_root).into_iter().map(Edit::delete).collect();
        unneeded.applied_to(whole, 0..whole.len())
    };
    let (all, kernels) =
        (slice(&|_| true), slice(&|item| syntax.is_kernel(item) || item.names.is_empty()));
    if kernels.len() * 2 < all.len() { vec![kernels, all] } else { vec![all, kernels] }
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
    engine: &'a Engine<'a>,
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
        let mut files = super::original::users_files(self.record, self.engine.toolchain());
        let (path, digest) = files.find(|(path, _)| path.as_path().ends_with(name.as_path()))?;
        self.seen.insert(path.clone()).then(|| self.engine.store().blob(digest).ok())?
    }
}

pub fn text_of(tokens: &[Token]) -> String {
    // comgr takes no empty source.
    Some(render(tokens)).filter(|text| !text.is_empty()).unwrap_or("\n".into())
}
