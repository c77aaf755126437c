//! A quick run of each generator, from fixed seeds. The `random-programs` binary runs many more.

use flan_tests::{Backend, random, signatures};
use libtest_mimic::Trial;

const PROGRAMS_IN_A_BATCH: u64 = 15;
const SIGNATURES_IN_A_BATCH: usize = 40;

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (batch, dev) in (0..).zip(Backend::selected()) {
        let seeds = batch * PROGRAMS_IN_A_BATCH..(batch + 1) * PROGRAMS_IN_A_BATCH;
        let name = format!("random-programs/{seeds:?}");
        trials
            .push(Trial::test(name, move || Ok(random::check(seeds, &Backend::selected(), dev)?)));
    }
    for seed in 0..2 {
        let check =
            move || Ok(signatures::check(seed, SIGNATURES_IN_A_BATCH, &Backend::selected())?);
        trials.push(Trial::test(format!("c-signatures/{seed}"), check));
    }
    trials
}
