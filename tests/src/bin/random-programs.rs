//! A long run of random programs: `cargo run --release --bin random-programs -- --count 50000`.

use std::process::ExitCode;

use clap::Parser;
use flan_tests::{Backend, cross, random, signatures};
use rayon::prelude::*;

/// Enough programs in a file that starting `flan` costs little.
const BATCH: u64 = 50;

#[derive(Parser)]
#[command(about = "Checks random programs on every backend, or on those in FLAN_TEST_BACKENDS")]
struct Arguments {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,

    /// How many to check
    #[arg(long, default_value_t = 1000)]
    count: u64,

    /// Check random C signatures against gcc instead
    #[arg(long)]
    signatures: bool,

    /// Check them for the other targets, against the cross compilers
    #[arg(long, requires = "signatures")]
    cross: bool,

    /// Print this seed's program with its expected output, and run nothing
    #[arg(long, value_name = "SEED")]
    show: Option<u64>,
}

fn main() -> ExitCode {
    let Arguments { from, count, signatures, cross, show } = Arguments::parse();
    if let Some(seed) = show {
        print!("{}", random::show(seed));
        return ExitCode::SUCCESS;
    }
    let backends = Backend::selected();
    let check = |batch: u64| {
        let seeds = from + batch * BATCH..from + count.min((batch + 1) * BATCH);
        let dev = backends[batch as usize % backends.len()];
        let result = if cross {
            let check = |(target, backend)| {
                signatures::check_cross(seeds.start, seeds.clone().count(), target, backend)
            };
            cross::configurations().into_iter().try_for_each(check)
        } else if signatures {
            signatures::check(seeds.start, seeds.count(), &backends)
        } else {
            random::check(seeds, &backends, dev)
        };
        result.inspect_err(|report| println!("{report}")).is_err()
    };
    let batches = count.div_ceil(BATCH);
    let failures = (0..batches).into_par_iter().filter(|&batch| check(batch)).count();
    println!("{count} from seed {from}: {failures} of {batches} batches failed");
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
