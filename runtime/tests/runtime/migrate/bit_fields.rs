//! A bit-field shares its bytes with others, so only its own bits say whether it is zero.

use flan_runtime::abi::{BitRange, Descriptor, Field, Node, Shape, type_id};
use flan_runtime::migrate::{self, Request, Role, Root};
use flan_runtime::storage::{TypeId, TypeTable};

/// The indices of the nodes that every table here ends with.
const U32: u32 = 2;
const STRING: u32 = 3;

fn field(name: &str, offset: u32, bits: Option<(u8, u8)>, node: u32) -> Field {
    let bits = bits.map(|(start, width)| BitRange { start, width });
    Field { name: name.into(), offset, bits, node }
}

/// Registers an Array of `count` structs.
fn array_of(label: &str, size: u32, fields: Vec<Field>, count: u32) -> [TypeId; 2] {
    let node = |name: &str, size: u32, shape| Node { name: name.into(), size, align: 1, shape };
    let nodes = vec![
        node("Array", count * size, Shape::Array { element: 1, count: count.into() }),
        node(label, size, Shape::Struct { label: label.into(), fields }),
        node("u32", 4, Shape::Unsigned),
        node("string", 16, Shape::String),
    ];
    let id = |from: usize| TypeId(type_id(&format!("{:?}", &nodes[from..])));
    let ids = Vec::from_iter((0..nodes.len()).map(id));
    TypeTable { ids: ids.clone(), nodes: Descriptor { nodes }.encode() }.register();
    [ids[0], ids[1]]
}

/// What is in the way of giving a global of these bytes another type.
fn obstacles(bytes: &mut [u8], old: TypeId, new: TypeId, edit: Option<[TypeId; 2]>) -> Vec<String> {
    let _alone = crate::storage::alone();
    let address = bytes.as_mut_ptr() as usize;
    let roots = vec![Root { name: "all", address, old, new: Some(new), role: Role::Global }];
    let changes = Vec::from_iter(edit.map(|[old, new]| (old, Some(new))));
    // SAFETY: the bytes are a value of the old type, and no other test is using typed storage.
    match unsafe { migrate::migrate(&Request { roots, changes: &changes, ..Request::default() }) } {
        Ok(migration) => {
            migration.undo();
            Vec::new()
        }
        Err(obstacles) => obstacles.iter().map(ToString::to_string).collect(),
    }
}

#[test]
fn a_zero_bit_field_may_take_any_type_whatever_lies_beside_it() {
    let both = vec![field("low", 0, Some((0, 4)), U32), field("high", 0, Some((4, 4)), U32)];
    let edited = vec![field("low", 0, None, STRING), field("high", 16, Some((0, 4)), U32)];
    let [old, old_element] = array_of("Flags", 4, both, 1);
    let [new, new_element] = array_of("Flags", 20, edited, 1);
    let with = |byte| obstacles(&mut [byte, 0, 0, 0], old, new, Some([old_element, new_element]));
    assert_eq!(with(0x50), [""; 0]);
    assert_eq!(
        with(0x51),
        ["`all[0].low` holds a value of type u32, which would be lost as string"]
    );
}

#[test]
fn a_zero_bit_field_needs_no_place_in_another_struct() {
    let both = vec![field("low", 0, Some((0, 4)), U32), field("high", 0, Some((4, 4)), U32)];
    let [old, _] = array_of("Both", 4, both, 1);
    let [new, _] = array_of("High", 4, vec![field("high", 0, Some((0, 4)), U32)], 1);
    let with = |byte| obstacles(&mut [byte, 0, 0, 0], old, new, None);
    assert_eq!(with(0x50), [""; 0]);
    assert_eq!(
        with(0x51),
        ["`all[0].low` holds a value that would be lost: High has no place for it"]
    );
}

#[test]
fn the_padding_around_a_bit_field_is_not_part_of_its_value() {
    let [old, new] = [2, 1]
        .map(|count| array_of("Padded", 4, vec![field("low", 0, Some((0, 4)), U32)], count)[0]);
    let with = |byte| obstacles(&mut [1, 0, 0, 0, byte, 0xA5, 0xA5, 0xA5], old, new, None);
    assert_eq!(with(0xA0), [""; 0]);
    assert_eq!(
        with(0xA1),
        ["`all[1]` holds a value that would be lost: Array has no place for it"]
    );
}
