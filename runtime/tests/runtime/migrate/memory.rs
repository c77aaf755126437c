//! Lays a world out as compiled code would, with rubbish in all padding, and checks memory against
//! one.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use flan_runtime::abi::{FINGERPRINT_SHIFT, Site, hash_step};
use flan_runtime::storage::{self, Kind};

use super::model::{Schema, Type};
use super::world::{Form, Object, Reference, Step, Value, World};
use crate::compiled::*;

pub fn bytes<'a>(address: usize, len: usize) -> &'a mut [u8] {
    // SAFETY: these tests give only addresses of values.
    unsafe { std::slice::from_raw_parts_mut(address.max(1) as *mut u8, len) }
}

fn integer(address: usize, size: usize) -> u64 {
    bytes(address, size).iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

pub fn word(address: usize, index: usize) -> usize {
    integer(address + 8 * index, 8) as usize
}

pub fn set_words(address: usize, words: &[usize]) {
    let all: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    bytes(address, all.len()).copy_from_slice(&all);
}

/// The bytes of a number.
pub fn number(value: &Value, size: usize) -> Vec<u8> {
    match *value {
        Value::Integer(integer) => integer.to_le_bytes()[..size].into(),
        Value::Float(float) if size == 4 => (float as f32).to_le_bytes().into(),
        Value::Float(float) => float.to_le_bytes().into(),
        _ => panic!("{value:?} is no number"),
    }
}

/// Where objects are, by their indices.
pub type Addresses = BTreeMap<usize, usize>;

impl Schema {
    /// The offset of a part of a value, and its type.
    fn step(&self, ty: &Type, step: &Step) -> (usize, Type) {
        let Step::Field(variant, name) = step else {
            let &Step::Element(index) = step else { unreachable!() };
            return (index * self.size(&ty.element()), ty.element());
        };
        let variants = self.variants(ty);
        let tag = variants.iter().position(|it| it.0 == *variant).unwrap();
        let index = variants[tag].1.iter().position(|it| it.0 == *name).unwrap();
        (self.layout(ty).2[tag][index], variants[tag].1[index].1.clone())
    }

    fn tag(&self, ty: &Type, variant: &str) -> usize {
        self.variants(ty).iter().position(|it| it.0 == variant).unwrap()
    }

    /// The hash of the key that is at `address`, and that is `key` but for its pointers.
    fn hash(&self, hash: u64, ty: &Type, key: &Value, address: usize) -> u64 {
        match key {
            Value::Text(text) => {
                // SAFETY: it is a string.
                hash_step(hash, unsafe { flan_hash_bytes(text.as_ptr(), text.len()) })
            }
            Value::Record(variant, _) => {
                let hash = if self.is_enum(ty) {
                    hash_step(hash, self.tag(ty, variant) as u64)
                } else {
                    hash
                };
                let take = |hash, (step, part, value): (Step, Type, &Value)| {
                    self.hash(hash, &part, value, address + self.step(ty, &step).0)
                };
                self.parts(ty, key).into_iter().fold(hash, take)
            }
            _ => hash_step(hash, integer(address, self.size(ty))),
        }
    }

    /// What the table of a Map must hold for the entry at `index`, and where it is looked for.
    fn slot(
        &self,
        map: &Object,
        header: &[usize],
        index: usize,
    ) -> (usize, impl Iterator<Item = usize> + use<>) {
        let Type::Entry(key, _) = &map.ty else { unreachable!() };
        let (address, seed) =
            (header[0] + index * self.size(&map.ty), flan_hash_seed.load(Ordering::Relaxed));
        let fingerprint =
            (self.hash(seed, key, map.items[index].key(), address) >> FINGERPRINT_SHIFT) as usize;
        let (table, len) = (header[4], 2 * header[2]);
        (
            fingerprint << 32 | (index + 1),
            (fingerprint..).map(move |position| table + 8 * (position % len)),
        )
    }
}

impl World {
    /// How far into its object a reference leads.
    pub fn offset(&self, reference: &Reference) -> usize {
        let mut ty = self.objects[reference.object].ty.clone();
        let mut offset = reference.index * self.schema.size(&ty);
        for step in &reference.route {
            let (skipped, part) = self.schema.step(&ty, step);
            (offset, ty) = (offset + skipped, part);
        }
        offset
    }

    /// Allocates an object, and gives the header that leads to it. The first word is its address.
    fn allocate(&self, object: &Object) -> [usize; 6] {
        let (ty, len) = (self.schema.registered(&object.ty), object.items.len());
        let (element, mut header) = (Kind::of(ty).element(), [0; 6]);
        match object.form {
            Form::Root(index) if index % 2 == 0 => {
                header[0] = vec![0u64; ty.size() / 8 + 1].leak().as_mut_ptr() as usize
            }
            Form::Root(_) => header[0] = storage::lend(ty).unwrap(),
            Form::Single => header[0] = flan_dev_allocate(Site(0), element),
            Form::Elements => header[0] = flan_dev_allocate_zeroed(Site(0), len, element),
            Form::Vec => {
                let mut vec = VecHeader::default();
                flan_vec_reserve(Site(0), &mut vec, len as i64, element);
                header[..4].copy_from_slice(&[vec.items, 0, vec.capacity, vec.allocator as usize]);
            }
            Form::Map => {
                while header[2] < len {
                    flan_map_grow(Site(0), &mut header, element);
                }
            }
        }
        header[1] = len;
        bytes(header[0], len.max(header[2]) * ty.size()).fill(0xA5);
        header
    }

    /// Lays out the one object of a root that has just been added.
    pub fn store_root(&self, object: usize, addresses: &mut Addresses) {
        addresses.insert(object, self.allocate(&self.objects[object])[0]);
        let Object { ty, items, .. } = &self.objects[object];
        self.store(ty, &items[0], addresses[&object], &|object| [addresses[&object]; 6]);
    }

    pub fn store_all(&self, arena: &mut u64) -> Addresses {
        let mut doomed = 0;
        let allocate = |object: &Object| match object.in_arena {
            true => with_arena(if object.is_dead { &mut doomed } else { arena }, || {
                self.allocate(object)
            }),
            false => self.allocate(object),
        };
        let headers = Vec::from_iter(self.objects.iter().map(allocate));
        for (object, header) in self.objects.iter().zip(&headers) {
            for (index, item) in object.items.iter().enumerate() {
                self.store(
                    &object.ty,
                    item,
                    header[0] + index * self.schema.size(&object.ty),
                    &|object| headers[object],
                );
                if object.form == Form::Map {
                    let (slot, mut probes) = self.schema.slot(object, header, index);
                    set_words(probes.find(|&at| word(at, 0) == 0).unwrap(), &[slot]);
                }
            }
            if object.is_given {
                flan_dev_give(header[0], self.schema.size(&object.ty));
            }
        }
        for (_, header) in self.objects.iter().zip(&headers).filter(|(object, _)| object.is_dead) {
            // SAFETY: nothing reads it again.
            unsafe { flan_dev_free(header[0]) };
        }
        flan_arena_reset(&mut doomed);
        headers.iter().map(|header| header[0]).enumerate().collect()
    }

    pub fn store(
        &self,
        ty: &Type,
        value: &Value,
        address: usize,
        header: &dyn Fn(usize) -> [usize; 6],
    ) {
        let (schema, size) = (&self.schema, self.schema.size(ty));
        match value {
            Value::Integer(_) | Value::Float(_) => {
                bytes(address, size).copy_from_slice(&number(value, size))
            }
            Value::Text(text) => {
                set_words(address, &[text.clone().leak().as_ptr() as usize, text.len()])
            }
            Value::Nil => bytes(address, size).fill(0),
            &Value::Storage(object) => set_words(address, &header(object)[..size / 8]),
            Value::Reference(it) => {
                set_words(address, &[header(it.object)[0] + self.offset(it), it.len][..size / 8])
            }
            Value::Record(variant, _) => {
                let size = schema.tag_size(ty);
                bytes(address, size)
                    .copy_from_slice(&schema.tag(ty, variant).to_le_bytes()[..size]);
            }
            Value::Items(_) => {}
        }
        for (step, part, value) in schema.parts(ty, value) {
            self.store(&part, value, address + schema.step(ty, &step).0, header);
        }
    }

    /// Checks all that can be reached from the objects whose addresses are `known`, and adds the
    /// addresses of the rest. Whatever leads to one object must agree on where it is.
    pub fn check(&self, known: &mut Addresses) -> Result<(), String> {
        self.check_following(known, &|_| true)
    }

    pub fn check_following(
        &self,
        known: &mut Addresses,
        follows: &dyn Fn(&Reference) -> bool,
    ) -> Result<(), String> {
        let mut waiting = Vec::from_iter(known.keys().copied());
        while let Some(index) = waiting.pop() {
            let (Object { ty, items, .. }, mut found) = (&self.objects[index], Vec::new());
            for (item, at) in items.iter().zip(0..) {
                let checked = self.check_value(
                    ty,
                    item,
                    known[&index] + at * self.schema.size(ty),
                    follows,
                    &mut found,
                );
                checked.map_err(|error| format!("object {index}, item {at}: {error}"))?;
            }
            for (object, address) in found {
                match known.insert(object, address) {
                    None => waiting.push(object),
                    Some(other) if other != address => {
                        return Err(format!("object {index} has another address for {object}"));
                    }
                    Some(_) => {}
                }
            }
        }
        Ok(())
    }

    fn check_value(
        &self,
        ty: &Type,
        value: &Value,
        address: usize,
        follows: &dyn Fn(&Reference) -> bool,
        found: &mut Vec<(usize, usize)>,
    ) -> Result<(), String> {
        let (schema, size) = (&self.schema, self.schema.size(ty));
        let is_right = match value {
            Value::Integer(_) | Value::Float(_) => bytes(address, size) == number(value, size),
            Value::Text(text) => bytes(word(address, 0), word(address, 1)) == text.as_bytes(),
            Value::Nil => bytes(address, size).iter().all(|&byte| byte == 0),
            Value::Record(variant, _) => {
                integer(address, schema.tag_size(ty)) == schema.tag(ty, variant) as u64
            }
            Value::Items(_) => true,
            Value::Reference(it) => {
                let object = &self.objects[it.object];
                if !object.is_dead && !object.items.is_empty() && follows(it) {
                    found.push((it.object, word(address, 0).wrapping_sub(self.offset(it))));
                }
                size == 8 || word(address, 1) == it.len
            }
            &Value::Storage(index) => {
                let (object, header) = (
                    &self.objects[index],
                    Vec::from_iter((0..size / 8).map(|at| word(address, at))),
                );
                found.push((index, header[0]));
                let is_filed = |index| {
                    let (slot, probes) = schema.slot(object, &header, index);
                    probes.map(|at| word(at, 0)).take_while(|&it| it != 0).any(|it| it == slot)
                };
                let filled = || (0..2 * header[2]).filter(|&at| word(header[4], at) != 0).count();
                (header[1], header[3] != 0) == (object.items.len(), object.in_arena)
                    && (object.form != Form::Map
                        || (filled() == header[1] && (0..header[1]).all(is_filed)))
            }
        };
        if !is_right {
            return Err(format!("{:?} is not the {ty:?} {value:?}", bytes(address, size)));
        }
        let mut parts = schema.parts(ty, value).into_iter();
        parts.try_for_each(|(step, part, value)| {
            self.check_value(&part, value, address + schema.step(ty, &step).0, follows, found)
        })
    }
}
