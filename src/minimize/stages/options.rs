//! Finds the fewest stages and the fewest options under which a text still crashes.

use reduce::shortest_list;

use crate::minimize::oracle::Oracle;
use crate::minimize::setup::{Depth, Setup};

pub fn reduce_depth(oracle: &Oracle, setup: Setup, text: &str) -> Setup {
    let shallower = oracle.depths(&setup).into_iter().filter(|depth| *depth < setup.depth);
    oracle
        .first_crashing(&Vec::from_iter(shallower.map(|depth| setup.at(depth))), text)
        .unwrap_or(setup)
}

pub fn reduce_options(oracle: &Oracle, setup: Setup, text: &str) -> Setup {
    let mut setup = reduce_depth(oracle, setup, text);
    let mut take_first = |simpler: &dyn Fn(&Setup) -> Vec<Setup>| {
        if let Some(simpler) = oracle.first_crashing(&simpler(&setup), text) {
            setup = simpler;
        }
    };
    // Unoptimized, the code need not compute anything to stay, and so reduces much further.
    take_first(&Setup::lower_levels);
    take_first(&|setup| {
        let needs_it = !setup.has_opencl_header || setup.depth == Depth::Whole;
        if needs_it {
            Vec::new()
        } else {
            vec![Setup { has_opencl_header: false, ..setup.clone() }]
        }
    });
    take_first(&|setup| {
        setup
            .precompiled_header
            .iter()
            .map(|_| Setup { precompiled_header: None, ..setup.clone() })
            .collect()
    });
    let with = |options: &[_]| Setup { options: options.to_vec(), ..setup.clone() };
    with(&shortest_list(&setup.options, oracle.threads, |options| {
        oracle.verdict(&with(options), text)
    }))
}
