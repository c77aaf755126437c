//! Migration against a model: `model` has types and values as trees, `edits` changes the types and
//! says what should become of a value, and `memory` lays values out and reads them back.

mod edits;
mod memory;
pub mod model;
mod references;

use flan_runtime::migrate::{self, Global, Local, Obstacle};

use self::model::{Schema, Value};

/// Migrates the globals at `addresses`, and gives where each is afterwards.
fn migrate_with(
    [old, new]: [&Schema; 2],
    addresses: &[usize],
    locals: &[Local],
    stale_function: &dyn Fn(usize) -> Option<String>,
) -> Result<Vec<usize>, Obstacle> {
    let describe = |schema: &Schema| -> Vec<_> {
        schema.globals.iter().map(|(_, ty)| schema.describe(ty)).collect()
    };
    let (olds, news) = (describe(old), describe(new));
    let globals: Vec<_> = (0..addresses.len())
        .map(|index| Global {
            name: &old.globals[index].0,
            address: addresses[index],
            old: &olds[index],
            new: &news[index],
        })
        .collect();
    // SAFETY: the addresses hold values of the old types.
    let migration = unsafe { migrate::prepare(&globals, locals, stale_function) }?;
    let mut after = addresses.to_vec();
    for replacement in migration.commit() {
        let index = replacement.global;
        assert_eq!(replacement.moves, migrate::moves(&olds[index], &news[index]));
        if replacement.moves {
            after[index] = memory::rubbish(replacement.bytes.len());
        }
        memory::bytes(after[index], replacement.bytes.len()).copy_from_slice(&replacement.bytes);
    }
    Ok(after)
}

fn migrate(schemas: [&Schema; 2], addresses: &[usize]) -> Result<Vec<usize>, Obstacle> {
    migrate_with(schemas, addresses, &[], &|_| None)
}

#[test]
fn random_edits_of_random_data_agree_with_the_model() {
    let seeds = std::env::var("FLAN_MIGRATION_SEEDS").map_or(1500, |count| count.parse().unwrap());
    let (mut changed, mut refused) = (0, 0);
    for seed in 0..seeds {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut old = Schema::random(random);
        let mut values: Vec<Value> =
            old.globals.iter().map(|(_, ty)| old.random_value(ty, random, 4)).collect();
        let mut addresses = old.store_globals(&values);
        // Each round starts from what the last one made.
        for round in 0..4 {
            let new = old.edited(random);
            let context = || format!("seed {seed}, round {round}:\n{old:?}\n{new:?}\n{values:?}");
            let pairs = old.globals.iter().zip(&new.globals).zip(&values);
            let expected: Option<Vec<_>> = pairs
                .map(|((from, to), value)| edits::carry(value, (&old, &from.1), (&new, &to.1)))
                .collect();
            match (migrate([&old, &new], &addresses), expected) {
                (Ok(after), Some(expected)) => {
                    assert_eq!(new.load_globals(&after), expected, "{}", context());
                    changed += usize::from(expected != values);
                    (old, values, addresses) = (new, expected, after);
                }
                (Err(_), None) => {
                    assert_eq!(old.load_globals(&addresses), values, "{}", context());
                    refused += 1;
                }
                (actual, expected) => panic!("{actual:?} but expected {expected:?}, {}", context()),
            }
        }
    }
    assert!(
        changed > seeds as usize / 2 && refused > seeds / 4,
        "{changed} changed, {refused} refused"
    );
}
