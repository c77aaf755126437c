//! Migration against a model: `model` has types, `world` has data as a graph, `edits` changes the
//! types, `rules` says what should become of the data, and `memory` lays it out and reads it back.
//!
//! `FLAN_MIGRATION_SEEDS=1000..3000` runs other seeds.

mod bit_fields;
mod edits;
mod memory;
pub mod model;
mod roots;
mod rules;
mod world;

use fastrand::Rng;
use flan_runtime::migrate::{self, FieldDefault, Migration, Obstacle, Request, Role, Root};
use flan_runtime::storage::{self, Kind};

use self::memory::Addresses;
use self::model::{Schema, Type};
use self::rules::Expected;
use self::world::{Form, Reference, World};
use crate::compiled::{flan_arena_reset, flan_dev_free, flan_dev_receive};

/// A world, and the memory that should agree with it.
struct Program {
    world: World,
    addresses: Addresses,
    arena: u64,
    /// The addresses that C was given at the start, each with its object.
    given: Vec<(usize, usize)>,
    /// The types that it has had.
    types: Vec<Type>,
}

#[derive(Debug, Default)]
struct Tally {
    moved: usize,
    refused: usize,
    undone: usize,
    locals_ended: usize,
    forwarded: usize,
}

fn types_of(world: &World) -> Vec<Type> {
    world.schema.register(world.objects.iter().map(|object| object.ty.clone()))
}

impl Program {
    fn start(world: World) -> Self {
        let (types, mut arena) = (types_of(&world), 0);
        let addresses = world.store_all(&mut arena);
        let given = addresses.iter().filter(|&(&object, _)| world.objects[object].is_given);
        let given = given.map(|(&object, &address)| (object, address)).collect();
        Self { world, addresses, arena, given, types }
    }

    fn migrate(&mut self, new: &Schema, runs_code: bool) -> Result<Migration, Vec<Obstacle>> {
        let old = &self.world.schema;
        self.types = old.register(self.types.iter().cloned().chain(types_of(&self.world)));
        let new_types = new
            .register(self.types.iter().cloned().chain(new.globals.iter().map(|it| it.1.clone())));
        let changes = self.types.iter().map(|ty| (old.id(ty), Some(new.id(ty))));
        let changes = Vec::from_iter(changes.filter(|&(old, new)| Some(old) != new));
        let mut defaults = Vec::new();
        for owner in &new_types {
            for (variant, (_, fields)) in new.variants(owner).iter().enumerate() {
                for (field, (name, ty)) in fields.iter().enumerate() {
                    let bytes = rules::default_of(owner, name, ty)
                        .map(|value| memory::number(&value, new.size(ty)));
                    defaults.extend(bytes.map(|bytes| FieldDefault {
                        owner: new.id(owner),
                        variant,
                        field,
                        bytes,
                    }));
                }
            }
        }
        let roots = self.world.roots.iter().zip(&old.globals).zip(&new.globals);
        let roots = roots.map(|((object, (name, from)), (_, to))| Root {
            name,
            address: self.addresses[object],
            old: old.id(from),
            new: Some(new.id(to)),
            role: if name.starts_with('l') {
                Role::Local { destination: None }
            } else {
                Role::Global
            },
        });
        let request = Request {
            roots: roots.collect(),
            changes: &changes,
            defaults,
            runs_code,
            ..Request::default()
        };
        // SAFETY: the roots hold values of their types, and the caller has the storage to itself.
        unsafe { migrate::migrate(&request) }
    }

    /// Where the roots are, and by C's old addresses the objects that it holds.
    fn entrances(&self, world: &World, root: impl Fn(usize) -> usize) -> Addresses {
        let given = self.given.iter().map(|&(object, old)| {
            (object, flan_dev_receive(old, world.schema.id(&world.objects[object].ty)))
        });
        world
            .roots
            .iter()
            .enumerate()
            .map(|(index, &object)| (object, root(index)))
            .chain(given)
            .collect()
    }

    /// What has been edited, and the objects.
    fn context(&self, new: &Schema) -> String {
        let (old, mut text) = (&self.world.schema, String::new());
        let listed = |it: &Schema| {
            let definitions = it.definitions.iter().zip(0..).map(|it| format!("{it:?}"));
            Vec::from_iter(definitions.chain(it.globals.iter().map(|it| format!("{it:?}"))))
        };
        for (old, new) in listed(old).into_iter().zip(listed(new)).filter(|(old, new)| old != new) {
            text += &format!("- {old}\n+ {new}\n");
        }
        for (index, object) in self.world.objects.iter().enumerate() {
            text += &format!("{index} at {:x?}: {object:?}\n", self.addresses.get(&index));
        }
        text + &format!("{:?}", old.definitions)
    }

    fn check_unchanged(&self) -> Result<(), String> {
        let mut found = self.entrances(&self.world, |root| self.addresses[&self.world.roots[root]]);
        self.world.check(&mut found)?;
        let has_moved = found.iter().find(|&(object, address)| self.addresses[object] != *address);
        has_moved.map_or(Ok(()), |(object, _)| Err(format!("object {object} has moved")))
    }

    fn round(
        &mut self,
        mut new: Schema,
        random: &mut Rng,
        tally: &mut Tally,
    ) -> Result<(), String> {
        let (after, ended) = loop {
            match rules::expect(&self.world, &new) {
                Expected::Migrated(after, ended) => break (after, ended),
                Expected::Refused(loss) => {
                    tally.refused += 1;
                    self.migrate(&new, false)
                        .err()
                        .ok_or_else(|| format!("{loss} was not refused"))?;
                    return self.check_unchanged();
                }
                Expected::Headless(object) => {
                    self.world.keep(object);
                    new.globals.extend(self.world.schema.globals.last().cloned());
                    types_of(&self.world);
                    self.world.store_root(self.world.objects.len() - 1, &mut self.addresses);
                }
            }
        };
        let (runs_code, fails) = (random.bool(), random.u8(..3) == 0);
        let migration =
            self.migrate(&new, runs_code).map_err(|obstacles| format!("{obstacles:?}"))?;
        if let Some(root) = (0..new.globals.len())
            .find(|root| migration.address(*root).is_none() != ended.contains(root))
        {
            return Err(format!("root {root} is at {:?}", migration.address(root)));
        }
        let afresh = |root: usize| storage::lend(new.registered(&new.globals[root].1)).unwrap();
        let mut found =
            self.entrances(&after, |root| migration.address(root).unwrap_or_else(|| afresh(root)));
        after.check(&mut found)?;
        if fails {
            if runs_code {
                self.wreck(&after, &found)?;
            }
            migration.undo();
            tally.undone += 1;
            return self.check_unchanged().map_err(|error| format!("after undoing, {error}"));
        }
        migration.commit();
        after.check(&mut found).map_err(|error| format!("after committing, {error}"))?;
        tally.forwarded += self.given.iter().filter(|(object, old)| found[object] != *old).count();
        tally.moved +=
            usize::from(found.iter().any(|(object, address)| self.addresses[object] != *address));
        tally.locals_ended += ended.len();
        (self.world, self.addresses) = (after, found);
        Ok(())
    }

    /// Does what a failing initialiser might to all that the changed roots lead to.
    fn wreck(&mut self, after: &World, found: &Addresses) -> Result<(), String> {
        let changed = after.roots.iter().filter(|&&root| {
            self.world.schema.id(&self.world.objects[root].ty)
                != after.schema.id(&after.objects[root].ty)
        });
        let mut reached = Addresses::from_iter(changed.map(|root| (*root, found[root])));
        // A pointer into a Vec does not lead to the rest of it, and an end leads to nothing.
        after.check_following(&mut reached, &|it: &Reference| {
            let object = &after.objects[it.object];
            !object.grows() && it.index < object.items.len()
        })?;
        for (&index, &address) in &reached {
            let object = &after.objects[index];
            memory::bytes(address, object.items.len() * after.schema.size(&object.ty)).fill(0xEE);
            if !matches!(object.form, Form::Root(_)) && after.schema.size(&object.ty) > 0 {
                // SAFETY: nothing reads it until the migration is undone.
                unsafe { flan_dev_free(address) };
            }
        }
        flan_arena_reset(&mut self.arena.clone());
        Ok(())
    }
}

#[test]
fn random_edits_of_random_graphs_agree_with_the_model() {
    let seeds = std::env::var("FLAN_MIGRATION_SEEDS").unwrap_or("0..400".into());
    let (first, end) = seeds.split_once("..").expect("it is a range");
    let (seeds, mut tally) = (first.parse().unwrap()..end.parse().unwrap(), Tally::default());
    for seed in seeds.clone() {
        let _alone = crate::storage::alone();
        let random = &mut Rng::with_seed(seed);
        let mut program = Program::start(World::random(random));
        // Each round starts from what the last one made.
        for round in 0..5 {
            if program.world.points_to_nothing() {
                break;
            }
            let new = program.world.schema.edited(random);
            if let Err(error) = program.round(new.clone(), random, &mut tally) {
                panic!("seed {seed}, round {round}: {error}\n{}", program.context(&new));
            }
        }
        flan_arena_reset(&mut program.arena);
        // SAFETY: no other test is using typed storage.
        unsafe { Kind::retire(&Kind::in_use(), &[]) };
    }
    println!("{tally:?}");
    let (count, Tally { moved, refused, undone, locals_ended, forwarded }) =
        (seeds.count(), &tally);
    assert!(
        [moved, refused, undone, forwarded].iter().all(|&&it| it > count / 4) && *locals_ended > 0,
        "{tally:?}"
    );
}
