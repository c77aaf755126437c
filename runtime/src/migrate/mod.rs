//! Carries a live program's globals over to new layouts, or says what is in the way.
//!
//! [`prepare`] builds copies and changes nothing that exists, so its caller commits last. It has
//! three steps: `plan` compiles each pair of types to a list of moves and checks; `convert` runs
//! those over the data, once per allocation; and `references` searches the result, and all that it
//! reaches, for anything that still points into storage that has moved. The old storage is never
//! freed, since C may hold pointers into it.

mod address;
mod convert;
mod keys;
mod number;
mod path;
mod plan;
mod references;
mod snapshot;
mod types;

use std::collections::HashSet;
use std::fmt;

use self::address::Address;
use self::convert::{Allocations, Converter};
use self::references::Search;
pub use self::snapshot::Snapshot;
use self::types::{Comparer, Depth, Type};
use crate::abi::Descriptor;

/// A global of the live program.
#[derive(Clone, Copy, Debug)]
pub struct Global<'a> {
    /// What to call it in an [`Obstacle`].
    pub name: &'a str,
    /// Where its value is.
    pub address: usize,
    /// Its type now, with the targets of pointers.
    pub old: &'a Descriptor,
    /// Its type after the change, which may be the same.
    pub new: &'a Descriptor,
}

/// A value that stays as it is, such as a local of a running frame.
#[derive(Clone, Copy, Debug)]
pub struct Local<'a> {
    /// What to call it in an [`Obstacle`].
    pub name: &'a str,
    /// Where it is.
    pub address: usize,
    /// Its type.
    pub descriptor: &'a Descriptor,
}

/// A global's value in its new layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replacement {
    /// The global's index.
    pub global: usize,
    /// The value.
    pub bytes: Vec<u8>,
    /// Whether it needs new storage. Otherwise it must be written over the old value.
    pub moves: bool,
}

/// New values that the program has not seen yet. Dropping it frees their storage.
#[derive(Debug)]
pub struct Migration {
    replacements: Vec<Replacement>,
    allocations: Allocations,
}

impl Migration {
    /// The indices of the globals that get new values.
    pub fn replaced(&self) -> impl Iterator<Item = usize> {
        self.replacements.iter().map(|replacement| replacement.global)
    }

    /// Gives the new values, whose storage is the program's from now on.
    pub fn commit(self) -> Vec<Replacement> {
        self.allocations.hand_over();
        self.replacements
    }
}

/// Why a migration was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    /// The value that is in the way: `world.balls[3].mass`.
    pub path: String,
    /// The rest of a sentence about it.
    pub reason: String,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = if self.path.contains('`') { "" } else { "`" };
        write!(f, "{quote}{}{quote} {}", self.path, self.reason)
    }
}

impl std::error::Error for Obstacle {}

/// Whether a global whose type changes so needs new storage: a `Ball` may, a `(Vec Ball)` never.
pub fn moves(old: &Descriptor, new: &Descriptor) -> bool {
    !Comparer::default().same(Type::root(old), Type::root(new), Depth::Inline)
}

/// Builds the new value of each global that changes.
///
/// `globals` must be all of them, since any may point into another. `stale_function` is asked about
/// each Fn that is stored, and may give a reason to refuse, which follows "holds a Fn that".
///
/// # Safety
/// Each address holds a value of its type, and no thread changes what they reach meanwhile. A Vec
/// whose storage the program has freed may cause a fault.
pub unsafe fn prepare(
    globals: &[Global<'_>],
    locals: &[Local<'_>],
    stale_function: &dyn Fn(usize) -> Option<String>,
) -> Result<Migration, Obstacle> {
    // Equal descriptors become one, so that their types share plans.
    let mut distinct = HashSet::new();
    let mut root = |descriptor| {
        distinct.insert(descriptor);
        Type::root(distinct.get(descriptor).copied().unwrap_or(descriptor))
    };

    let mut converter = Converter::default();
    let mut replacements = Vec::new();
    let mut roots = Vec::new();
    for (index, global) in globals.iter().enumerate() {
        let (old, new) = (root(global.old), root(global.new));
        // SAFETY: as the caller promises.
        let mut address = unsafe { Address::new(global.address) };
        if let Some((mut bytes, moves)) = converter.global(global.name, address, old, new)? {
            // SAFETY: the bytes hold the new value, and stay where they are until this returns.
            address = unsafe { Address::new(bytes.as_mut_ptr() as usize) };
            replacements.push(Replacement { global: index, bytes, moves });
        }
        roots.push((global.name, address, new));
    }
    for local in locals {
        // SAFETY: as the caller promises.
        roots.push((local.name, unsafe { Address::new(local.address) }, root(local.descriptor)));
    }

    let mut search = Search::new(converter.moved(), stale_function);
    for (name, address, ty) in roots {
        search.root(name, address, ty)?;
    }
    Ok(Migration { replacements, allocations: converter.allocations })
}
