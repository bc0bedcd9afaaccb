//! Cuts a library-sized source down to one function and the templates that it instantiates.
//!
//! The passes of `reduce` would need thousands of slow tests for what the compiler can tell in one.

use std::collections::HashSet;

use reduce::passes::headers::Extent;
use reduce::passes::instantiations::{self, Instantiation};
use reduce::passes::roots;
use reduce::syntax::{ItemKind, Syntax, Token, lex};
use reduce::{Edit, Verdict};

use super::isolate::LARGE;
use super::slice::{repaired, slice};
use crate::clang::log;
use crate::minimize::oracle::Oracle;
use crate::minimize::setup::{Depth, Setup, text_of};
use crate::util::parallel::map_in_parallel;

/// For the search of one function. Most are spent on groups that some other member breaks.
const MAX_SEARCH_TESTS: u64 = 120;
const FIRST_GROUP: usize = 16;
/// The roots' line numbers start here, past those of any source.
const FIRST_ROOT_LINE: usize = 1 << 30;

/// One way to have a function emitted with no caller.
#[derive(Clone)]
enum Root {
    Function(Edit),
    /// A declaration for the end of the source.
    Instantiation(Vec<Token>),
}

struct Narrower<'a> {
    oracle: &'a Oracle<'a>,
    setup: &'a Setup,
    /// Without the options that would silence the probes.
    quiet: Setup,
}

/// `shrunk` gets each smaller source that crashes.
pub fn narrow(
    oracle: &Oracle,
    setup: &Setup,
    mut tokens: Vec<Token>,
    shrunk: &dyn Fn(&[Token]),
) -> Vec<Token> {
    let quiet = setup.at(Depth::Syntax).with_default_warnings();
    let narrower = Narrower { oracle, setup, quiet: quiet.with_option(instantiations::OPTIONS) };
    for step in [
        Narrower::without_unused,
        Narrower::one_root,
        Narrower::without_unused,
        Narrower::without_unused,
    ] {
        if tokens.len() > LARGE / 4
            && !oracle.must_stop()
            && let Some(smaller) = step(&narrower, &tokens)
        {
            shrunk(&smaller);
            tokens = smaller;
        }
    }
    tokens
}

fn applied(edit: &Edit, tokens: &[Token]) -> Vec<Token> {
    edit.applied_to(tokens, 0..tokens.len())
}

/// With nothing flagged as the user's, only what is marked `used` keeps anything alive.
fn as_library(tokens: &[Token]) -> Vec<Token> {
    tokens.iter().map(|token| Token { is_system: true, ..token.clone() }).collect()
}

fn with_roots(base: &[Token], roots: &[Root]) -> Vec<Token> {
    let (mut marks, mut end) = (Vec::new(), Vec::new());
    for root in roots {
        match root {
            Root::Function(mark) => marks.push(mark.clone()),
            Root::Instantiation(declaration) => end.extend_from_slice(declaration),
        }
    }
    [applied(&Edit::from_iter(marks), base), end].concat()
}

impl Narrower<'_> {
    fn diagnostics(&self, tokens: &[Token]) -> Option<String> {
        self.oracle.run(&self.quiet, &text_of(tokens)).map(|run| log::last_diagnostics(&run.log))
    }

    fn instantiations(&self, syntax: &Syntax) -> Option<Vec<Instantiation>> {
        Some(instantiations::parse(&self.diagnostics(&instantiations::with_probes(syntax))?))
    }

    fn verdict(&self, tokens: &[Token]) -> Verdict {
        self.oracle.verdict(self.setup, &text_of(tokens))
    }

    fn if_crashing(&self, tokens: Vec<Token>) -> Option<Vec<Token>> {
        let verdict = self.verdict(&tokens);
        tracing::debug!(tokens = tokens.len(), "narrowing: {verdict:?}");
        (verdict == Verdict::Crashes).then_some(tokens)
    }

    fn sliced(&self, tokens: &[Token], extent: Extent) -> Vec<Token> {
        slice(self.oracle, self.setup, &Syntax::of(tokens), extent)
    }

    fn without_unused(&self, tokens: &[Token]) -> Option<Vec<Token>> {
        let syntax = Syntax::of(tokens);
        let found = self.instantiations(&syntax)?;
        let without = |is_named: &dyn Fn(&str) -> bool| {
            applied(&instantiations::without_unused(&syntax, &found, is_named), tokens)
        };
        // Losing an overload can change what a trait finds, with no error to show it.
        let fewest =
            || repaired(self.oracle, self.setup, |missed| without(&|name| missed.contains(name)));
        let declared = || without(&|_| true);
        let attempts: [&dyn Fn() -> Vec<Token>; 2] = [&fewest, &declared];
        let smaller =
            attempts.iter().find_map(|cut| self.if_crashing(self.sliced(&cut(), Extent::All)));
        smaller
            .or_else(|| self.if_crashing(declared()))
            .filter(|smaller| smaller.len() < tokens.len())
    }

    /// The source with only the smallest function that crashes by itself.
    fn one_root(&self, tokens: &[Token]) -> Option<Vec<Token>> {
        let library = as_library(tokens);
        let instances = self.instances(&Syntax::of(&library))?;
        // This drops the host code and the kernels, and keeps what any of the roots may need.
        let functions = |tokens| {
            Vec::from_iter(
                roots::functions(&Syntax::of(tokens), |_| true).into_iter().map(Root::Function),
            )
        };
        let everything = with_roots(&library, &[functions(&library), instances.clone()].concat());
        let base = without_marks(&self.sliced(&everything, Extent::Marked));
        let roots = [functions(&base), self.valid(&base, instances)?].concat();

        let budget = self.oracle.tests() + MAX_SEARCH_TESTS;
        let (mut rest, mut size) = (&roots[..], FIRST_GROUP);
        while !rest.is_empty() {
            let (group, later) = rest.split_at(size.min(rest.len()));
            if let Some(root) =
                self.search(&base, group, self.verdict(&with_roots(&base, group)), budget)
            {
                let alone = with_roots(&base, std::slice::from_ref(root));
                return self.if_crashing(self.sliced(&alone, Extent::Marked)).or(Some(alone));
            }
            // Later roots are larger, so their groups take longer.
            (rest, size) = (later, (2 * size).min(later.len().div_ceil(2)));
        }
        None
    }

    /// The device functions that are instantiated, those that need the fewest others first.
    fn instances(&self, syntax: &Syntax) -> Option<Vec<Root>> {
        let found = self.instantiations(syntax)?;
        let mut seen = HashSet::new();
        let mut sized = Vec::new();
        for (index, Instantiation { item, name, depth }) in found.iter().enumerate() {
            let Some(item) = syntax.items.get(*item) else { continue };
            let is_spellable = !name.is_empty() && !name.contains("(lambda at ");
            if item.kind == ItemKind::Function
                && roots::runs_on_device(syntax, item)
                && is_spellable
                && seen.insert(name)
            {
                let nested = found[index + 1..].iter().take_while(|it| it.depth > *depth).count();
                let is_kernel = syntax.is_kernel(item);
                sized.push((
                    (is_kernel, nested),
                    roots::instantiation(name, is_kernel, sized.len()),
                ));
            }
        }
        sized.sort_by_key(|(size, _)| *size);
        Some(sized.into_iter().map(|(_, declaration)| Root::Instantiation(declaration)).collect())
    }

    /// Leaves out those that clang rejects, such as constructors and private or overloaded functions.
    fn valid(&self, base: &[Token], roots: Vec<Root>) -> Option<Vec<Root>> {
        const LINES_EACH: usize = 1 << 12;
        let numbered = roots.iter().enumerate().flat_map(|(index, root)| {
            [
                Root::Instantiation(lex(&format!(
                    "#line {}",
                    FIRST_ROOT_LINE + index * LINES_EACH
                ))),
                root.clone(),
            ]
        });
        let said = self.diagnostics(&with_roots(base, &Vec::from_iter(numbered)))?;
        let root_of = |line: &str| {
            let number: usize = line.split_once(": error: ")?.0.rsplit(':').nth(1)?.parse().ok()?;
            Some(number.checked_sub(FIRST_ROOT_LINE)? / LINES_EACH)
        };
        let rejected = HashSet::<usize>::from_iter(said.lines().filter_map(root_of));
        Some(
            roots
                .into_iter()
                .enumerate()
                .filter(|(index, _)| !rejected.contains(index))
                .map(|(_, root)| root)
                .collect(),
        )
    }

    /// The first of the group that crashes alone. `verdict` is that of the whole group.
    fn search<'r>(
        &self,
        base: &[Token],
        group: &'r [Root],
        verdict: Verdict,
        budget: u64,
    ) -> Option<&'r Root> {
        tracing::debug!(functions = group.len(), "narrowing: {verdict:?}");
        match (verdict, group) {
            (Verdict::Crashes, [root]) => Some(root),
            (Verdict::Compiles | Verdict::Stop, _) | (_, [_]) => None,
            (Verdict::Breaks, _) if self.oracle.tests() > budget => None,
            _ => {
                let halves = Vec::from_iter(group.chunks(group.len().div_ceil(2)));
                let verdicts = map_in_parallel(&halves, self.oracle.threads, |half| {
                    self.verdict(&with_roots(base, half))
                });
                let mut halves = Vec::from_iter(halves.into_iter().zip(verdicts));
                halves.sort_by_key(|(_, verdict)| *verdict != Verdict::Crashes);
                halves
                    .into_iter()
                    .find_map(|(half, verdict)| self.search(base, half, verdict, budget))
            }
        }
    }
}

/// Undoes `with_roots` on a library that has been sliced since.
fn without_marks(tokens: &[Token]) -> Vec<Token> {
    let syntax = Syntax::of(tokens);
    let removal = |&at: &usize| match syntax.item_at(at) {
        _ if tokens[at].is_system || syntax.text(at.wrapping_sub(3)) != "__attribute__" => {
            Edit::default()
        }
        Some(item) if item.kind == ItemKind::Variable => Edit::delete(item.span.clone()),
        _ => Edit::delete(at - 3..syntax.after(at - 2)),
    };
    as_library(&applied(&syntax.occurrences("used").iter().map(removal).collect(), tokens))
}
