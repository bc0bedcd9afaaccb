//! Turns a confirmed crash into a self-contained source with a minimal setup.

use super::isolate::Forms;
use super::options::reduce_options;
use super::variants::option_variants;
use crate::engine::Error;
use crate::job::Record;
use crate::minimize::bug::Rate;
use crate::minimize::oracle::Oracle;
use crate::minimize::reduce::syntax::Token;
use crate::minimize::setup::{Depth, Setup, text_of};
use crate::minimize::state::State;
use crate::util::Text;

pub struct Isolated<'a> {
    pub oracle: Oracle<'a>,
    pub state: State,
    /// The state's text. Each token records whether it is the user's.
    pub tokens: Vec<Token>,
}

/// If the source does not crash by itself, it may with heap poisoning.
pub fn start<'a>(oracle: Oracle<'a>, record: &Record, rate: Rate) -> Result<Isolated<'a>, Error> {
    let (state, tokens) = isolate(&oracle, record, rate)?;
    if let Some(bug) = oracle.bug.poisoned().filter(|_| !state.is_isolated) {
        let oracle = oracle.with_bug(bug);
        let (state, tokens) = isolate(&oracle, record, rate)?;
        if state.is_isolated {
            return Ok(Isolated { oracle, state, tokens });
        }
    }
    Ok(Isolated { oracle, state, tokens })
}

fn isolate(oracle: &Oracle, record: &Record, rate: Rate) -> Result<(State, Vec<Token>), Error> {
    let setup = Setup::of(&record.job, oracle.bug.stage);
    let forms = Forms::of(oracle.engine, record, &setup, oracle.bug.limits)?;

    // Without their line markers, system headers draw warnings that are errors by default.
    let quiet = Setup {
        options: [&setup.options[..], &[Text::words("-Wno-everything")]].concat(),
        ..setup.clone()
    };
    let mut setups = vec![quiet.clone(), quiet.at(Depth::Whole), setup.at(Depth::Whole)];
    setups.dedup();
    let crashing = match oracle.crashes(&setup, &text_of(&[])) {
        true => Some((Vec::new(), &setup)),
        false => forms.first(oracle, &quiet, |tokens| {
            let text = text_of(tokens);
            setups.iter().find(|setup| oracle.crashes(setup, &text))
        }),
    };
    oracle.check()?;

    let is_isolated = crashing.is_some();
    let (tokens, setup) = crashing.unwrap_or_else(|| (forms.unexpanded().to_vec(), &setup));
    let text = text_of(&tokens);
    let has_source = is_isolated && !tokens.is_empty();
    let state = State {
        compiler: oracle.engine.toolchain().compiler.content,
        bug: oracle.bug.clone(),
        rate,
        setup: if is_isolated {
            reduce_options(oracle, setup.clone(), &text)
        } else {
            setup.at(Depth::Whole)
        },
        is_isolated,
        is_finished: !has_source,
        original_tokens: forms.original_tokens(),
        option_variants: if has_source {
            option_variants(oracle, setup, &text)
        } else {
            Vec::new()
        },
        text,
        result: None,
    };
    oracle.check()?;
    Ok((state, tokens))
}
