//! From a confirmed crash to the cheapest self-contained test of it.

use super::bug::Rate;
use super::cheapen::cheapest;
use super::isolate::{self, text_of};
use super::neighbours::nearby_options;
use super::oracle::Oracle;
use super::reduce::syntax::Token;
use super::setup::{Depth, Setup};
use super::state::State;
use crate::engine::Error;
use crate::job::{Record, Text};

/// Also returns the text as tokens, which know whether they are the user's.
pub fn start(oracle: &Oracle, record: &Record, rate: Rate) -> Result<(State, Vec<Token>), Error> {
    let setup = Setup::of(&record.job, oracle.bug.stage);
    let forms = isolate::forms(oracle.engine, record, &setup, oracle.bug.limits)?;

    // Without their line markers, system headers draw warnings that are errors by default.
    let quiet = Setup {
        options: [&setup.options[..], &[Text::words("-Wno-everything")]].concat(),
        ..setup.clone()
    };
    let mut setups = vec![quiet.clone(), quiet.at(Depth::Whole), setup.at(Depth::Whole)];
    setups.dedup();
    let empty = [Vec::new()];
    let mut pairs = empty.iter().map(|tokens| (tokens, &setup)).chain(
        forms.texts.iter().flat_map(|tokens| setups.iter().map(move |setup| (tokens, setup))),
    );
    let crashing = pairs.find(|(tokens, setup)| oracle.crashes(setup, &text_of(tokens)));
    oracle.check()?;

    let (tokens, setup) = crashing.unwrap_or((forms.texts.first().unwrap_or(&empty[0]), &setup));
    let text = text_of(tokens);
    let has_source = crashing.is_some() && !tokens.is_empty();
    let state = State {
        compiler: oracle.engine.toolchain().compiler.content,
        bug: oracle.bug.clone(),
        rate,
        setup: if crashing.is_some() {
            cheapest(oracle, setup.clone(), &text)
        } else {
            setup.at(Depth::Whole)
        },
        is_isolated: crashing.is_some(),
        is_finished: !has_source,
        original_tokens: forms.original_tokens,
        nearby_options: if has_source { nearby_options(oracle, setup, &text) } else { Vec::new() },
        text,
        result: None,
    };
    oracle.check()?;
    Ok((state, tokens.clone()))
}
