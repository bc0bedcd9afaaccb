//! Turns a confirmed crash into a self-contained source with a minimal setup.

use reduce::syntax::Token;

use super::isolate::{Forms, is_large};
use super::options::{reduce_depth, reduce_options};
use crate::engine::Error;
use crate::minimize::bug::{Rate, Symptom, Validity};
use crate::minimize::findings::Ir;
use crate::minimize::oracle::Oracle;
use crate::minimize::original::Original;
use crate::minimize::setup::{Depth, Language, Setup, text_of};
use crate::minimize::state::State;
use crate::recipe::Pipeline;
use crate::util::Text;

/// clang accepts much that is not valid OpenCL with a warning. The first that the original passes is used.
const OPENCL_CHECKS: [&str; 2] = [
    "-pedantic-errors -Wno-empty-translation-unit -Wno-extra-semi -Wno-strict-prototypes -Wno-language-extension-token",
    "-Werror=implicit-int -Werror=implicit-function-declaration -Werror=int-conversion -Werror=incompatible-pointer-types",
];

pub struct Isolated<'a> {
    pub oracle: Oracle<'a>,
    pub state: State,
    /// The state's text. Each token records whether it is the user's.
    pub tokens: Vec<Token>,
}

pub fn start<'a>(
    mut oracle: Oracle<'a>,
    original: &Original,
    rate: Rate,
    ir: Option<Ir>,
) -> Result<Isolated<'a>, Error> {
    let recorded = original.setup(oracle.bug.stage);
    let forms = Forms::of(original, &recorded)?;
    let mut crashing = isolate(&oracle, &forms, &recorded);
    // If the source does not crash by itself, it may with heap poisoning.
    if let Some(bug) = oracle.bug.poisoned().filter(|_| crashing.is_none()) {
        let poisoned = oracle.with_bug(bug);
        crashing = isolate(&poisoned, &forms, &recorded).inspect(|_| oracle = poisoned);
    }
    let is_isolated = crashing.is_some();
    let (tokens, mut setup) =
        crashing.unwrap_or_else(|| match forms.preprocessed().filter(|_| oracle.must_stop()) {
            // There was no time to test it, but it has all that the compiler saw.
            Some(whole) => {
                (whole.to_vec(), recorded.with_option("-Wno-everything").at(Depth::Whole))
            }
            None => (forms.unexpanded().to_vec(), recorded.at(Depth::Whole)),
        });
    let text = text_of(&tokens);
    if is_isolated {
        (oracle, setup) = requiring_validity(oracle, setup, &text);
        let simplify =
            if is_large(&tokens) || setup.is_ir() { reduce_depth } else { reduce_options };
        setup = simplify(&oracle, setup, &text);
    }
    oracle.check()?;
    let state = State {
        compiler: oracle.backend.comgr(),
        bug: oracle.bug.clone(),
        rate,
        setup,
        is_isolated,
        is_finished: (!is_isolated || tokens.is_empty()) && !oracle.must_stop(),
        original_tokens: forms.original_tokens(),
        text,
        ir,
        unconfirmed: None,
        result: None,
    };
    Ok(Isolated { oracle, state, tokens })
}

fn isolate(oracle: &Oracle, forms: &Forms, setup: &Setup) -> Option<(Vec<Token>, Setup)> {
    if oracle.crashes(setup, &text_of(&[])) {
        return Some((Vec::new(), setup.clone()));
    }
    // Without their line markers, system headers draw warnings that are errors by default.
    let quiet = setup.with_option("-Wno-everything");
    let mut setups = vec![quiet.clone(), quiet.at(Depth::Whole), setup.at(Depth::Whole)];
    setups.dedup();
    if oracle.bug.symptom == Symptom::Diagnostic {
        setups.reverse();
    }
    forms.first(oracle, &quiet, |tokens| {
        let text = text_of(tokens);
        setups.iter().find(|setup| oracle.crashes(setup, &text)).cloned()
    })
}

fn requiring_validity<'a>(oracle: Oracle<'a>, setup: Setup, text: &str) -> (Oracle<'a>, Setup) {
    let checks = match setup.pipeline() {
        Some(Pipeline::OpenCl(_)) if oracle.bug.symptom != Symptom::Diagnostic => {
            OPENCL_CHECKS.map(|it| Validity::Options(Text::words(it))).into()
        }
        Some(Pipeline::Ir) => vec![Validity::Verifier],
        // C has no error for a call of a function that nothing declares, or for a missing type.
        None if setup.language == Language::C => {
            vec![Validity::Options(Text::words(OPENCL_CHECKS[1]))]
        }
        // clang does not check a declaration that names an intrinsic by an asm label.
        _ if text.contains("\"llvm.") && setup.depth > Depth::FrontEnd => vec![Validity::Verifier],
        _ => Vec::new(),
    };
    let warning = setup.with_default_warnings();
    let mut stricter = checks.into_iter().map(|validity| oracle.with_validity(validity));
    match stricter.find(|it| it.crashes(&warning, text)) {
        Some(stricter) => (stricter, warning),
        None => (oracle, setup),
    }
}
