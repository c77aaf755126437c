//! Lays values out as compiled code would, with rubbish in all padding, and reads them back.

use std::sync::atomic::Ordering;

use flan_runtime::abi::{FINGERPRINT_SHIFT, Site, hash_step};

use super::model::{Schema, Type, Value};
use crate::compiled::{
    VecHeader, flan_allocate, flan_hash_bytes, flan_hash_seed, flan_vec_reserve,
};

pub fn bytes<'a>(address: usize, len: usize) -> &'a mut [u8] {
    // SAFETY: these tests give only addresses of values, whose storage is never freed.
    unsafe { std::slice::from_raw_parts_mut(address.max(1) as *mut u8, len) }
}

pub fn rubbish(size: usize) -> usize {
    let address = flan_allocate(Site(0), size) as usize;
    bytes(address, size).fill(0xA5);
    address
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

impl Schema {
    pub fn store_globals(&self, values: &[Value]) -> Vec<usize> {
        self.globals.iter().zip(values).map(|((_, ty), value)| self.store_new(ty, value)).collect()
    }

    pub fn load_globals(&self, addresses: &[usize]) -> Vec<Value> {
        self.globals.iter().zip(addresses).map(|((_, ty), &at)| self.load(ty, at)).collect()
    }

    pub fn store_new(&self, ty: &Type, value: &Value) -> usize {
        let address = rubbish(self.size(ty));
        self.store(ty, value, address);
        address
    }

    fn store(&self, ty: &Type, value: &Value, address: usize) {
        let (size, _, offsets) = self.layout(ty);
        let set = |data: &[u8]| bytes(address, data.len()).copy_from_slice(data);
        match value {
            Value::Integer(integer) => set(&integer.to_le_bytes()[..size]),
            Value::Float(float) if size == 4 => set(&(*float as f32).to_le_bytes()),
            Value::Float(float) => set(&float.to_le_bytes()),
            Value::Text(text) => {
                set_words(address, &[text.clone().leak().as_ptr() as usize, text.len()])
            }
            Value::Items(items) => self.store_items(ty, items, address),
            Value::Record(name, values) => {
                let variants = self.variants(ty);
                let tag = variants.iter().position(|it| it.0 == *name).unwrap();
                set(&tag.to_le_bytes()[..self.tag_size(ty)]);
                for ((field, ty), offset) in variants[tag].1.iter().zip(&offsets[tag]) {
                    self.store(ty, &values[field], address + offset);
                }
            }
        }
    }

    fn store_items(&self, ty: &Type, items: &[Value], address: usize) {
        let (element, mut start) = (ty.element(), address);
        let size = self.size(&element);
        if let Type::Vec(_) | Type::Map(..) = ty {
            let mut vec = VecHeader::default();
            if !items.is_empty() {
                flan_vec_reserve(Site(0), &mut vec, items.len().next_power_of_two() as i64, size);
            }
            bytes(vec.items, vec.capacity * size).fill(0xA5);
            set_words(address, &[vec.items, items.len(), vec.capacity, vec.allocator as usize]);
            start = vec.items;
        }
        items
            .iter()
            .enumerate()
            .for_each(|(index, item)| self.store(&element, item, start + index * size));
        if let Type::Map(key, _) = ty {
            let table = vec![0u64; 2 * word(address, 2)].leak();
            for (index, item) in items.iter().enumerate() {
                let fingerprint = self.fingerprint(key, item.key());
                let free = probes(fingerprint, table.len()).find(|&at| table[at] == 0).unwrap();
                table[free] = fingerprint << 32 | (index as u64 + 1);
            }
            set_words(address + 32, &[table.as_ptr() as usize, 1]);
        }
    }

    pub fn load(&self, ty: &Type, address: usize) -> Value {
        let (size, _, offsets) = self.layout(ty);
        let items = |start: usize, len: usize| -> Vec<_> {
            let (element, size) = (ty.element(), self.size(&ty.element()));
            (0..len).map(|index| self.load(&element, start + index * size)).collect()
        };
        match ty {
            Type::Signed(_) => Value::Integer(
                ((integer(address, size) << (64 - 8 * size)) as i64 >> (64 - 8 * size)).into(),
            ),
            Type::Bool | Type::Unsigned(_) | Type::Pointer(_) | Type::Function | Type::Slice(_) => {
                Value::Integer(integer(address, size.min(8)).into())
            }
            Type::Float(4) => Value::Float(f32::from_bits(integer(address, 4) as u32).into()),
            Type::Float(_) => Value::Float(f64::from_bits(integer(address, 8))),
            Type::String => Value::Text(
                String::from_utf8(bytes(word(address, 0), word(address, 1)).to_vec()).unwrap(),
            ),
            Type::Array(count, _) => Value::Items(items(address, *count)),
            Type::Vec(_) => Value::Items(items(word(address, 0), word(address, 1))),
            Type::Map(key, _) => {
                let entries = items(word(address, 0), word(address, 1));
                let table: Vec<_> =
                    (0..2 * word(address, 2)).map(|at| word(word(address, 4), at) as u64).collect();
                assert_eq!(table.iter().filter(|&&slot| slot != 0).count(), entries.len());
                for (index, entry) in entries.iter().enumerate() {
                    let fingerprint = self.fingerprint(key, entry.key());
                    let mut slots = probes(fingerprint, table.len())
                        .map(|at| table[at])
                        .take_while(|&it| it != 0);
                    assert!(
                        slots.any(|slot| slot == fingerprint << 32 | (index as u64 + 1)),
                        "{entry:?} is lost"
                    );
                }
                Value::Items(entries)
            }
            Type::Entry(..) | Type::Option(_) | Type::Named(_) => {
                let tag = integer(address, self.tag_size(ty)) as usize;
                let (name, fields) = self.variants(ty).remove(tag);
                let field =
                    |((name, ty), offset): (_, &usize)| (name, self.load(&ty, address + offset));
                Value::Record(name, fields.into_iter().zip(&offsets[tag]).map(field).collect())
            }
        }
    }

    fn fingerprint(&self, ty: &Type, key: &Value) -> u64 {
        self.hash(seed(), ty, key) >> FINGERPRINT_SHIFT
    }

    fn hash(&self, hash: u64, ty: &Type, key: &Value) -> u64 {
        match key {
            Value::Integer(integer) => {
                hash_step(hash, *integer as u64 & u64::MAX >> (64 - 8 * self.size(ty)))
            }
            Value::Text(text) => {
                // SAFETY: it is a string.
                hash_step(hash, unsafe { flan_hash_bytes(text.as_ptr(), text.len()) })
            }
            Value::Record(name, values) => {
                let variants = self.variants(ty);
                let tag = variants.iter().position(|it| it.0 == *name).unwrap();
                let hash = if self.is_enum(ty) { hash_step(hash, tag as u64) } else { hash };
                variants[tag]
                    .1
                    .iter()
                    .fold(hash, |hash, (field, ty)| self.hash(hash, ty, &values[field]))
            }
            Value::Float(_) | Value::Items(_) => panic!("{key:?} is no key"),
        }
    }
}

fn seed() -> u64 {
    // SAFETY: hashing a string, which the empty one is, chooses the seed if it has not been chosen.
    unsafe { flan_hash_bytes("".as_ptr(), 0) };
    flan_hash_seed.load(Ordering::Relaxed)
}

fn probes(fingerprint: u64, len: usize) -> impl Iterator<Item = usize> {
    (fingerprint as usize..).map(move |position| position % len)
}
