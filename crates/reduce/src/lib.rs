//! A test-case reducer that knows nothing about compilers.

mod edit;
mod history;
pub mod ir;
pub mod passes;
mod scheduler;
pub mod syntax;

use std::num::NonZeroUsize;

pub use edit::Edit;
pub use scheduler::{Judge, Reduced, Verdict, reduce};

use syntax::Token;

/// The fewest of `items`, in their order, that still crash.
pub fn shortest_list<T: Clone + Sync>(
    items: &[T],
    threads: NonZeroUsize,
    judge: impl Fn(&[T]) -> Verdict + Sync,
) -> Vec<T> {
    struct Chosen<F>(F);
    impl<F: Fn(&[Token]) -> Verdict + Sync> Judge for Chosen<F> {
        fn judge(&self, lines: &[Token]) -> Verdict {
            self.0(lines)
        }
    }
    let chosen = |lines: &[Token]| -> Vec<T> {
        lines
            .iter()
            .map(|line| items[line.text.parse::<usize>().expect("each line is an index")].clone())
            .collect()
    };
    let indices =
        syntax::lines(&(0..items.len()).map(|index| format!("{index}\n")).collect::<String>());
    chosen(
        &reduce(
            indices,
            passes::FOR_LINES,
            threads,
            &Chosen(|lines: &[Token]| judge(&chosen(lines))),
        )
        .tokens,
    )
}

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
