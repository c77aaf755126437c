//! Random modules do the same before and after. Set `FLAN_OPTIMIZE_SEEDS` for a longer run.

use flan_optimize::{Pass, Passes};
use flan_plugin_api::conformance::interpret::address_of;
use flan_plugin_api::ir::{self, Module};

use crate::program::{Settings, optimize, optimize_in_order, optimize_with};
use crate::{generate, outcome};

pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("FLAN_OPTIMIZE_SEEDS").map_or(2000, |count| count.parse().expect("a number"))
}

fn outcomes(module: &Module, seed: u64) -> Vec<outcome::Outcome> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut run = |function| {
        let mut number =
            || if random.u8(..4) == 0 { random.u64(..) } else { random.i64(-2..6) as u64 };
        let mut arguments = generate::VARIABLES.map(|ty| ty.truncate(number())).to_vec();
        arguments.extend([module.data[1].symbol, module.functions[0].symbol].map(address_of));
        arguments.push(2);
        outcome::run(module, function, &arguments)
    };
    module
        .functions
        .iter()
        .flat_map(|function| [run(function), run(function), run(function)])
        .collect()
}

#[test]
fn optimised_modules_behave_the_same() {
    for seed in seeds() {
        check(seed, Passes::ALL);
    }
}

#[test]
fn each_pass_is_right_alone_after_those_before_it_and_when_left_out() {
    for (seed, &pass) in seeds().step_by(8).zip(Pass::ALL.iter().cycle()) {
        for passes in [Passes::NONE.with(pass), Passes::up_to(pass), Passes::ALL.without(pass)] {
            check(seed, passes);
        }
    }
}

fn check(seed: u64, passes: Passes) {
    let module = generate::module(seed);
    assert_eq!(ir::verify(&module), Ok(()), "seed {seed}:\n{module}");
    let optimized = optimize_with(&module, passes);
    let runs = outcomes(&module, seed).into_iter().zip(outcomes(&optimized, seed));
    for (run, (expected, found)) in runs.enumerate() {
        assert_eq!(expected, found, "seed {seed}, {passes:?}, run {run}:\n{module}\n{optimized}");
    }
}

#[test]
fn the_order_of_functions_does_not_matter() {
    for seed in 0..200 {
        let module = generate::module(seed);
        let text = |optimized: Module| -> Vec<String> {
            optimized
                .functions
                .iter()
                .map(|it| optimized.display_function(it).to_string())
                .collect()
        };
        let backwards =
            optimize_in_order(&module, Settings::default(), (0..module.functions.len()).rev());
        assert_eq!(text(optimize(&module)), text(backwards), "seed {seed}");
    }
}
