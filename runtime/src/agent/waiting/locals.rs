//! Taking the locals of frames that are entered again through a migration.

use std::rc::Rc;
use std::sync::Arc;

use super::Reentry;
use super::block::Block;
use super::entering::FrameEntry;
use crate::agent::waiting_abi::LocalRole;
use crate::migrate::{self, Root};
use crate::storage::{Type, TypeId};

/// A value that is carried over, as it was before the migration.
pub struct Carried {
    /// What to call it in an obstacle.
    name: String,
    block: Rc<Block>,
    /// Its entry's index, and its number and type there.
    entry: usize,
    number: u32,
    ty: TypeId,
}

/// What to call a local in an obstacle.
pub fn name_of_local(local: &str, function: &str) -> String {
    match local {
        "" => format!("a temporary of the running `{function}`"),
        _ => format!("`{local}` in the running `{function}`"),
    }
}

impl Carried {
    pub fn root(&self) -> Root<'_> {
        let Self { name, block, ty, .. } = self;
        let role = migrate::Role::Local { destination: None };
        Root { name, address: block.address, old: block.ty().id(), new: Some(*ty), role }
    }
}

impl Reentry {
    /// `thread` follows each name.
    pub fn carried(&self, thread: &str) -> Vec<Carried> {
        let mut carried = Vec::new();
        for (index, entry) in self.entries.iter().enumerate() {
            let function = &entry.function.frame.name;
            for (local, _) in entry.function.kept_at(entry.place).into_iter().flatten() {
                let Some(block) = entry.carried.get(&local.number).cloned() else { continue };
                let name = name_of_local(&local.name, function) + thread;
                carried.push(Carried {
                    name,
                    block,
                    entry: index,
                    number: local.number,
                    ty: local.ty,
                });
            }
        }
        carried
    }

    /// Whether a trial may run an initialiser, and so change the program's data.
    pub fn may_run_code(&self) -> bool {
        self.entries.iter().any(|entry| {
            entry.function.kept_at(entry.place).into_iter().flatten().any(|(local, _)| {
                let carried = entry.carried.get(&local.number);
                carried.is_none_or(|block| block.ty().name != Type::of(local.ty).name)
            })
        })
    }

    /// Takes the new address of each of `carried`. One that has none runs its initialiser.
    pub fn migrated(&mut self, carried: Vec<Carried>, address: impl Fn(usize) -> Option<usize>) {
        for (index, Carried { block: old, entry, number, ty, .. }) in
            carried.into_iter().enumerate()
        {
            let values = &mut self.entries[entry].carried;
            let new = address(index).map(|address| Block::migrated(address, Type::of(ty)));
            values.remove(&number);
            values.extend(new.clone().map(|new| (number, new)));
            self.moves.push((old, new));
        }
    }

    /// Gives up a migration. What it gives must outlast the undoing, which writes the old values back.
    pub fn into_originals(self) -> impl Sized {
        Vec::from_iter(self.moves.into_iter().map(|(old, _)| old))
    }

    /// Settles who owns the memory of locals, straight after a migration has been committed.
    pub fn settle_moves(&mut self) {
        for (old, new) in self.moves.drain(..) {
            old.set_owner(false);
            new.iter().for_each(|new| new.set_owner(true));
        }
        self.entries.iter_mut().for_each(|entry| entry.storage.forget_moved());
    }
}

impl FrameEntry {
    /// Converts the numbers that are still of another type, and lets each other such local run its
    /// initialiser. Gives the names of all that will.
    pub(super) fn fit_types(&mut self) -> Vec<String> {
        let (function, mut fresh) = (Arc::clone(&self.function), Vec::new());
        for (local, kept) in function.kept_at(self.place).into_iter().flatten() {
            let ty = Type::of(local.ty);
            let fitted = self.carried.remove(&local.number).and_then(|old| {
                if old.ty() == ty {
                    return Some(old);
                }
                self.storage.inherited.extend(kept.is_pointed_to.then(|| old.clone()));
                let new = Block::zeroed(ty);
                // SAFETY: each block holds a value of its type.
                unsafe { migrate::convert_number((old.address, old.ty()), (new.address, ty)) }
                    .map(|()| new)
            });
            match fitted {
                Some(block) => drop(self.carried.insert(local.number, block)),
                None => fresh.extend((kept.role != LocalRole::Hidden).then(|| kept.name.clone())),
            }
        }
        fresh
    }
}
