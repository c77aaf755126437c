//! Random loops do the same with vectors and without checks: the same results, failures and memory,
//! no stray read, and no write to a byte that they left alone.

use std::collections::HashSet;

use fastrand::Rng;
use flan_optimize::{Pass, Passes};
use flan_plugin_api::conformance::interpret::address_of;
use flan_plugin_api::ir::{self, Module, Type};

use crate::kernels::{self, Kernel, MEMORY_BYTES, MIRROR, REACH, TYPES};
use crate::outcome::{self, Observed};
use crate::program::{Settings, optimize_as};
use crate::random::seeds;

const RUNS: usize = 3;

pub fn random_memory(random: &mut Rng) -> Vec<u8> {
    // Random bytes are rarely equal, small or ordinary floats, so each run has its own kind.
    let word: fn(&mut Rng) -> u64 = match random.u8(..5) {
        0 => |random| random.u64(..) & 0x0301_0203_0100_0203,
        1 => |random| random.i64(-3..300) as u64,
        2 => |random| (random.f64() * 600.0 - 300.0).to_bits(),
        3 => |random| {
            [32, 0]
                .map(|shift| u64::from((random.f32() * 9e4 - 4e4).to_bits()) << shift)
                .iter()
                .sum()
        },
        _ => |random| random.u64(..),
    };
    (0..MEMORY_BYTES / 8).flat_map(|_| word(random).to_le_bytes()).collect()
}

pub fn random_scalars(random: &mut Rng) -> [u64; 6] {
    TYPES.map(|ty| match ty {
        Type::F32 => (random.f32() * 8.0 - 2.0).to_bits().into(),
        Type::F64 => (random.f64() * 8.0 - 2.0).to_bits(),
        _ if random.u8(..4) == 0 => ty.truncate(random.u64(..)),
        _ => ty.truncate(random.i64(-2..200) as u64),
    })
}

/// Memory that starts with the table of arrays, and arguments.
fn inputs(kernel: &Kernel, origin: u64, random: &mut Rng) -> (Vec<u8>, Vec<u64>) {
    let (start, limit) = kernel.fixed.unwrap_or_else(|| (random.i64(0..3), random.i64(0..MIRROR)));
    let mut memory = random_memory(random);
    let table = 16 * kernel.arrays.len() as i64;
    let (mut free, mut previous) = (table, table);
    for (index, array) in kernel.arrays.iter().enumerate() {
        let stride = i64::from(array.ty.bytes() * array.fields);
        let needed =
            if array.is_mirrored { MIRROR - start } else { limit - i64::from(kernel.step > 0) } + 1;
        let spare =
            [REACH + 1, REACH + 1, REACH + 1, REACH + 1, 1, 0, -random.i64(0..=needed.max(0))];
        let length = (needed + spare[random.usize(..if index == 0 { 7 } else { 5 })]).max(0);
        let last = i64::from(MEMORY_BYTES) - length * stride;
        let offset = match random.u8(..10) {
            0 => previous,
            1 => previous + random.i64(-40..40) * i64::from(array.ty.bytes()),
            2 => previous + random.i64(-9..9),
            3 | 4 => last,
            _ => free,
        };
        previous = offset.clamp(table, last);
        free = previous + length * stride;
        let entry = [origin + previous as u64, length as u64].map(u64::to_le_bytes).concat();
        memory[16 * index..][..16].copy_from_slice(&entry);
    }
    let counted = [start, limit].map(|number| kernel.counter.truncate(number as u64));
    (memory, [origin].into_iter().chain(counted).chain(random_scalars(random)).collect())
}

/// Runs the first function of both modules, and says whether the second used vectors.
pub fn compare(mut modules: [&mut Module; 2], memory: &[u8], arguments: &[u64], seed: u64) -> bool {
    let [(expected, before), (found, after)] = modules.each_mut().map(|module| {
        module.data[0].bytes = memory.into();
        outcome::observe(module, &module.functions[0], arguments)
    });
    let about = || format!("seed {seed}, with {arguments:x?}:\n{}\n{}", modules[0], modules[1]);
    let differs =
        expected.data[0].iter().zip(&found.data[0]).position(|(left, right)| left != right);
    assert_eq!((&expected.end, None), (&found.end, differs), "{}", about());
    let bytes = |observed: &Observed| -> HashSet<u64> {
        let memory = outcome::addresses(&modules[0].data[0]);
        observed.stores.iter().cloned().flatten().filter(|it| memory.contains(it)).collect()
    };
    assert!(bytes(&after).is_subset(&bytes(&before)), "a stray write: {}", about());
    after.made_vectors
}

/// Returns how many kernels ran in vectors, and how many got a second version at all.
fn check_kernels(settings: Settings, seeds: impl Iterator<Item = u64>) -> (usize, usize) {
    let (mut vectorized, mut versioned) = (0, 0);
    for seed in seeds {
        let kernel = kernels::kernel(seed);
        let mut module =
            ir::parse(&kernel.text).unwrap_or_else(|error| panic!("{error}\n{}", kernel.text));
        assert_eq!(ir::verify(&module), Ok(()), "seed {seed}:\n{module}");
        let mut optimized = optimize_as(&module, settings);
        let (mut random, origin) = (Rng::with_seed(!seed), address_of(module.data[0].symbol));
        let runs = [(); RUNS].map(|()| {
            let (memory, arguments) = inputs(&kernel, origin, &mut random);
            compare([&mut module, &mut optimized], &memory, &arguments, seed)
        });
        vectorized += usize::from(runs.contains(&true));
        let function = &optimized.functions[0];
        let back_edges = function.blocks.iter().enumerate().flat_map(|(index, block)| {
            function
                .op(block.terminator())
                .edges()
                .filter(move |&edge| function.target(edge).index() <= index)
        });
        versioned += usize::from(back_edges.count() > 1);
    }
    (vectorized, versioned)
}

#[test]
fn vectorised_loops_behave_the_same() {
    for (vector_bytes, first) in [(16, 0), (32, 1)] {
        let seeds = seeds().skip(first).step_by(8);
        let (vectorized, _) =
            check_kernels(Settings { vector_bytes, ..Settings::default() }, seeds.clone());
        assert!(vectorized > seeds.count() / 8, "only {vectorized} kernels ran in vectors");
    }
}

#[test]
fn unchecked_loops_behave_the_same() {
    let settings = Settings { passes: Passes::ALL.without(Pass::Vectorize), vector_bytes: 0 };
    let (_, versioned) = check_kernels(settings, seeds().skip(2).step_by(8));
    assert!(versioned > seeds().count() / 32, "only {versioned} kernels got a second version");
}
