//! Taking the other threads' copies of thread variables through a migration.

use super::GlobalLayout;
use crate::migrate::{self, Role, Root};
use crate::native::threading::variables::{self, OwnCopy};
use crate::storage::{Type, TypeId};

/// One thread's copy of one variable.
struct ThreadCopy {
    name: String,
    old: OwnCopy,
    types: (TypeId, Option<TypeId>),
    /// The index of its variable among the roots.
    variable: usize,
    /// Zeroed memory for its new layout. It is freed with this, unless the thread has been given it.
    room: Option<variables::Room>,
}

pub struct Copies {
    all: Vec<ThreadCopy>,
    /// Each copy as it was and as it is, while the threads have the new ones.
    switched: Vec<(OwnCopy, OwnCopy)>,
    /// The addresses that variables have moved to.
    new_globals: Vec<usize>,
}

impl Copies {
    /// Those of the variables at these addresses, which are the first roots. None if there is no memory.
    pub fn of(globals: &[(&GlobalLayout, usize)]) -> Option<Self> {
        let (mut all, mut copies) = (Vec::new(), variables::all_copies());
        copies.sort_unstable_by_key(|copy| copy.global);
        for (variable, &(layout, address)) in globals.iter().enumerate() {
            let first = copies.partition_point(|copy| copy.global < address);
            for &old in copies[first..].iter().take_while(|copy| copy.global == address) {
                let room = layout.new.map(|ty| variables::Room::new(Type::of(ty).size()));
                all.push(ThreadCopy {
                    name: format!("`{}` on another thread", layout.name),
                    old,
                    types: (layout.old, layout.new),
                    variable,
                    room: room.map_or(Some(None), |room| room.map(Some))?,
                });
            }
        }
        Some(Self { all, switched: Vec::new(), new_globals: Vec::new() })
    }

    /// A copy moves as a constant does. Its old memory is kept, in case C has the address.
    pub fn roots(&self) -> impl Iterator<Item = Root<'_>> {
        self.all.iter().map(|ThreadCopy { name, old, types, room, .. }| {
            let destination = room.as_ref().map_or(old.address, variables::Room::address);
            let role = Role::Constant { destination, is_replaced: false };
            Root { name, address: old.address, old: types.0, new: types.1, role }
        })
    }

    /// Gives the threads their new copies. These are the roots of `data` from `first` on.
    ///
    /// # Safety
    /// The other threads are stopped until the migration is committed or undone.
    pub unsafe fn switch(&mut self, data: &migrate::Migration, first: usize, moved: Vec<usize>) {
        let switched = self.all.iter().zip(first..).filter_map(|(copy, index)| {
            let new =
                OwnCopy { global: data.address(copy.variable)?, address: data.address(index)? };
            (new != copy.old).then_some((copy.old, new))
        });
        (self.switched, self.new_globals) = (switched.collect(), moved);
        let successor = |copy| self.switched.iter().find(|it| it.0 == copy).map_or(copy, |it| it.1);
        // SAFETY: as the caller promises.
        unsafe { variables::replace_copies(|copy| Some(successor(copy))) };
    }

    pub fn commit(self) {
        let is_given = |room: &variables::Room| {
            self.switched.iter().any(|(_, new)| new.address == room.address())
        };
        self.all
            .into_iter()
            .filter_map(|copy| copy.room)
            .filter(is_given)
            .for_each(std::mem::forget);
    }

    /// Also forgets the copies that an initialiser has made for a layout that will not come to be.
    pub fn undo(self) {
        let earlier = |copy| match self.switched.iter().find(|it| it.1 == copy) {
            Some(&(old, _)) => Some(old),
            None => (!self.new_globals.contains(&copy.global)).then_some(copy),
        };
        // SAFETY: `switch` was promised that the threads are still stopped.
        unsafe { variables::replace_copies(earlier) };
    }
}
