//! What the agent relies on for the locals of waiting frames.

use flan_runtime::migrate::{self, Migration, Obstacle, Request, Role, Root};
use flan_runtime::storage;

use super::memory::{set_words, word};
use super::model::{Definition, Schema, Type};

const BALL: Type = Type::Named(0);
const I64: Type = Type::Signed(8);

/// Before and after Ball gains a first field.
fn schemas(salt: u64) -> [Schema; 2] {
    [&["x", "y"][..], &["mass", "x", "y"]].map(|names| {
        let fields = names.iter().map(|&name| (name.to_owned(), I64)).collect();
        let schema =
            Schema { definitions: vec![Definition::Struct(fields)], globals: Vec::new(), salt };
        schema.register([BALL, pointer(), Type::Float(8), Type::Signed(1)]);
        schema
    })
}

fn pointer() -> Type {
    Type::Pointer(Box::new(I64))
}

/// Each root has its address, its types and its role.
fn run(
    [old, new]: &[Schema; 2],
    roots: &[(usize, Type, Type, Role)],
) -> Result<Migration, Vec<Obstacle>> {
    let roots =
        roots.iter().zip(["a", "b", "c"]).map(|(&(address, ref from, ref to, role), name)| Root {
            name,
            address,
            old: old.id(from),
            new: Some(new.id(to)),
            role,
        });
    let changes = [(old.id(&BALL), Some(new.id(&BALL)))];
    // SAFETY: the roots hold values of their types, and the caller has the storage to itself.
    unsafe {
        migrate::migrate(&Request {
            roots: roots.collect(),
            changes: &changes,
            ..Request::default()
        })
    }
}

const LOCAL: Role = Role::Local { destination: None };

#[test]
fn a_local_is_converted_or_else_left_out() {
    let (_alone, schemas, mut words) = (crate::storage::alone(), schemas(1), [3usize, 300, 4]);
    let at = words.as_mut_ptr() as usize;
    let roots = [
        (at, I64, Type::Float(8), LOCAL),
        (at + 8, I64, Type::Signed(1), LOCAL),
        (at + 16, I64, I64, LOCAL),
    ];
    let migration = run(&schemas, &roots).unwrap();
    assert_eq!(migration.address(0).map(|it| word(it, 0) as u64), Some(3f64.to_bits()));
    assert_eq!([migration.address(1), migration.address(2)], [None, Some(at + 16)]);
    migration.undo();
}

#[test]
fn a_local_moves_to_its_destination_and_pointers_follow() {
    let (_alone, schemas, mut words) =
        (crate::storage::alone(), schemas(2), [1usize, 2, 0, 0, 0, 0]);
    let at = words.as_mut_ptr() as usize;
    set_words(at + 16, &[at + 8]);
    let roots = [
        (at, BALL, BALL, Role::Local { destination: Some(at + 24) }),
        (at + 16, pointer(), pointer(), LOCAL),
    ];
    run(&schemas, &roots).unwrap().commit();
    assert_eq!([2, 3, 4, 5].map(|index| word(at, index)), [at + 40, 0, 1, 2]);
}

#[test]
fn a_fixed_local_may_not_change_or_point_to_what_moves() {
    let (_alone, schemas, mut words) = (crate::storage::alone(), schemas(3), [1usize, 2, 0]);
    let (at, ball) =
        (words.as_mut_ptr() as usize, storage::lend(schemas[0].registered(&BALL)).unwrap());
    set_words(at + 16, &[ball + 8]);
    let roots = [
        (at, BALL, BALL, Role::Fixed),
        (at + 16, pointer(), pointer(), Role::Fixed),
        (ball, BALL, BALL, LOCAL),
    ];
    let obstacles = run(&schemas, &roots).err().unwrap();
    let expected = ["`a` would have to move", "`b` points into storage that would move"];
    assert_eq!(Vec::from_iter(obstacles.iter().map(Obstacle::to_string)), expected);
    assert!(obstacles.iter().all(|obstacle| obstacle.is_fixed));
}
