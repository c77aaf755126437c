//! What trees cannot show: pointers, sharing, cycles, arenas and Fns; and what a refusal says.

use flan_runtime::migrate::Local;

use super::memory::{bytes, set_words, word};
use super::model::{Definition, Fields, Schema, Type, Value};
use super::{migrate, migrate_with};
use crate::compiled::{flan_arena_reset, with_arena};

const BALL: Type = Type::Named(0);
const LINK: Type = Type::Named(1);
const I64: Type = Type::Signed(8);

fn named<const N: usize>(fields: [(&str, Type); N]) -> Fields {
    fields.into_iter().map(|(name, ty)| (name.to_owned(), ty)).collect()
}

fn vec_of(element: Type) -> Type {
    Type::Vec(Box::new(element))
}

fn pointer(target: Type) -> Type {
    Type::Pointer(Box::new(target))
}

fn ball(fields: &[(&str, i128)]) -> Value {
    Value::Record(
        String::new(),
        fields.iter().map(|&(name, it)| (name.into(), Value::Integer(it))).collect(),
    )
}

/// A program with three balls in its first global, and zeros in the others, before and after Ball
/// gains a field.
struct Game {
    old: Schema,
    new: Schema,
    addresses: Vec<usize>,
}

impl Game {
    fn new<const N: usize>(others: [(&str, Type); N]) -> Self {
        let link = Definition::Struct(named([("next", pointer(LINK)), ("watched", pointer(I64))]));
        let old = Schema {
            definitions: vec![Definition::Struct(named([("x", I64)])), link],
            globals: [named([("balls", vec_of(BALL))]), named(others)].concat(),
        };
        let mut new = old.clone();
        new.definitions[0] = Definition::Struct(named([("mass", I64), ("x", I64)]));
        let mut values: Vec<_> = old.globals.iter().map(|(_, ty)| old.zero(ty)).collect();
        values[0] = Value::Items((1..=3).map(|x| ball(&[("x", x)])).collect());
        Self { addresses: old.store_globals(&values), old, new }
    }

    fn items(&self) -> usize {
        word(self.addresses[0], 0)
    }

    fn share_balls(&self, with: usize) {
        bytes(self.addresses[with], 32).copy_from_slice(bytes(self.addresses[0], 32));
    }

    fn migrate(&self) -> Result<Vec<usize>, String> {
        migrate([&self.old, &self.new], &self.addresses).map_err(|obstacle| obstacle.to_string())
    }

    fn refusal(&self) -> String {
        self.migrate().expect_err("it is refused")
    }

    fn assert_migrates(&self) {
        let balls = Value::Items((1..=3).map(|x| ball(&[("mass", 0), ("x", x)])).collect());
        assert_eq!(self.new.load(&vec_of(BALL), self.migrate().unwrap()[0]), balls);
    }
}

#[test]
fn a_pointer_to_a_changed_type_must_be_nil() {
    let game = Game::new([("chosen", Type::Array(2, Box::new(pointer(BALL))))]);
    set_words(game.addresses[1], &[0, game.old.store_new(&BALL, &ball(&[("x", 9)]))]);
    assert!(
        game.refusal()
            .starts_with("`chosen[1]` is a Pointer(Named(0)), and what it points to would change")
    );
    set_words(game.addresses[1], &[0, 0]);
    game.assert_migrates();
}

#[test]
fn a_view_of_any_type_into_moved_storage_is_refused_unless_empty() {
    for ty in [Type::String, Type::Slice(Box::new(I64))] {
        let game = Game::new([("view", ty)]);
        set_words(game.addresses[1], &[game.items() + 16, 1]);
        assert_eq!(game.refusal(), "`view` points into the storage of `balls`, which would move");
        set_words(game.addresses[1], &[game.items() + 16, 0]);
        game.assert_migrates();
    }
}

#[test]
fn a_pointer_into_a_global_that_moves_is_refused() {
    let game = Game::new([("player", BALL), ("x", pointer(I64))]);
    set_words(game.addresses[2], &[game.addresses[1]]);
    assert_eq!(game.refusal(), "`x` points into the storage of `player`, which would move");
}

#[test]
fn a_pointer_to_a_header_whose_elements_change_type_is_refused() {
    let mut game = Game::new([
        ("small", vec_of(Type::Signed(4))),
        ("alias", pointer(vec_of(Type::Signed(4)))),
    ]);
    game.new.globals[1].1 = vec_of(I64);
    set_words(game.addresses[2], &[game.addresses[1]]);
    assert_eq!(game.refusal(), "`alias` points into the storage of `small`, which would move");
}

#[test]
fn pointers_are_followed_through_the_heap() {
    let game = Game::new([("list", pointer(LINK))]);
    let links = vec![[0usize; 2]; 200_000].leak().as_mut_ptr() as usize;
    let last = links + 199_999 * 16;
    (links..last).step_by(16).for_each(|link| set_words(link, &[link + 16]));
    set_words(game.addresses[1], &[links]);

    set_words(links + 32, &[links + 48, game.items()]);
    assert_eq!(
        game.refusal(),
        "`list.next.next.watched` points into the storage of `balls`, which would move"
    );
    set_words(links + 32, &[links + 48, 0]);
    set_words(last, &[links, game.items()]);
    assert!(game.refusal().starts_with("`list.next.next.next.next.next(...).next"));
    set_words(last, &[links, 0]);
    game.assert_migrates();
}

#[test]
fn a_dangling_pointer_is_not_followed() {
    let game = Game::new([("list", pointer(LINK))]);
    set_words(game.addresses[1], &[0xDEAD_0000_0000]);
    game.assert_migrates();
}

#[test]
fn shared_storage_stays_shared_and_covers_the_longer_header() {
    let game = Game::new([("longer", vec_of(BALL))]);
    game.share_balls(1);
    set_words(game.addresses[1] + 8, &[4]);
    set_words(game.items() + 24, &[44]);
    game.assert_migrates();
    assert_eq!(word(game.addresses[1], 0), game.items());
    assert_eq!([word(game.items(), 6), word(game.items(), 7)], [0, 44]);
}

#[test]
fn shared_storage_cannot_take_two_types() {
    let mut game = Game::new([("other", vec_of(BALL))]);
    game.share_balls(1);
    game.new.definitions.push(Definition::Struct(named([("x", Type::Float(8))])));
    game.new.globals[1].1 = vec_of(Type::Named(2));
    assert!(game.refusal().starts_with("`other` shares its storage with another"));
    game.new.definitions[2] = game.old.definitions[0].clone();
    assert_eq!(game.refusal(), "`other` shares the storage of `balls`, which would move");
}

#[test]
fn a_vec_that_holds_itself_still_does() {
    let tree = |fields| Schema {
        definitions: vec![Definition::Struct(fields)],
        globals: named([("root", vec_of(BALL))]),
    };
    let old = tree(named([("children", vec_of(BALL))]));
    let new = tree(named([("depth", I64), ("children", vec_of(BALL))]));
    let root = old.store_new(&vec_of(BALL), &Value::Items(vec![old.zero(&BALL)]));
    let items = word(root, 0);
    bytes(items, 32).copy_from_slice(bytes(root, 32));
    assert_eq!(migrate([&old, &new], &[root]), Ok(vec![root]));
    assert_ne!(word(root, 0), items);
    assert_eq!(bytes(word(root, 0) + 8, 32), bytes(root, 32));
}

#[test]
fn a_vec_stays_in_its_arena() {
    let mut arena = 0;
    let game = with_arena(&mut arena, || Game::new([]));
    game.assert_migrates();
    assert_eq!(word(game.addresses[0], 3) as u64, arena);
}

#[test]
fn a_vec_whose_arena_was_reset_is_not_read() {
    let (game, mut arena) = (Game::new([]), 0);
    let in_arena = with_arena(&mut arena, || Game::new([]));
    set_words(game.addresses[0], &[8, 3, 4, word(in_arena.addresses[0], 3)]);
    flan_arena_reset(&mut arena);
    assert_eq!(game.migrate(), Ok(game.addresses.clone()));
    assert_eq!(game.items(), 8);
}

#[test]
fn a_stale_fn_or_a_frames_pointer_is_refused() {
    let game = Game::new([("hooks", Type::Array(3, Box::new(Type::Function)))]);
    let schemas = [&game.old, &game.new];
    set_words(game.addresses[1], &[0, 0x1000, 0x2000]);
    let stale = |function| (function == 0x2000).then(|| "uses the old Ball".to_owned());
    let refusal = migrate_with(schemas, &game.addresses, &[], &stale).unwrap_err();
    assert_eq!(refusal.to_string(), "`hooks[2]` holds a Fn that uses the old Ball");

    let address = game.old.store_new(&pointer(I64), &Value::Integer(game.items() as i128));
    let local = Local { name: "p", address, descriptor: &game.old.describe(&pointer(I64)) };
    assert_eq!(migrate_with(schemas, &game.addresses, &[local], &|_| None).unwrap_err().path, "p");
}

#[test]
fn a_union_that_changes_must_be_zero() {
    let mut game = Game::new([("event", LINK)]);
    for schema in [&mut game.old, &mut game.new] {
        schema.definitions[1] = Definition::Union(named([("ball", BALL), ("code", I64)]));
    }
    set_words(game.addresses[1], &[5]);
    assert!(game.refusal().starts_with("`event` is the union"));
    set_words(game.addresses[1], &[0]);
    game.assert_migrates();
}

#[test]
fn a_refusal_names_the_value_that_would_be_lost() {
    let mut game = Game::new([]);
    set_words(game.items() + 8, &[300]);
    game.new.definitions[0] = Definition::Struct(named([("x", Type::Unsigned(1))]));
    assert_eq!(game.refusal(), "`balls[1].x` is 300, which would be lost as Unsigned(1)");
}
