//! The memory of a local that is off the stack.

use std::cell::Cell;
use std::ptr;
use std::rc::Rc;

use crate::abi::Site;
use crate::native::conditions::out_of_memory;
use crate::storage::{self, Found, Type};

/// One value in typed storage, so that a migration finds the pointers into it.
pub struct Block {
    pub address: usize,
    ty: Cell<Type>,
    /// Whether dropping this frees the memory. While a migration can be undone, it is not the owner
    /// of the new memory, and once it is committed, not of the old.
    is_owner: Cell<bool>,
}

impl Block {
    pub fn zeroed(ty: Type) -> Rc<Self> {
        let address = storage::lend(ty).unwrap_or_else(|| out_of_memory(Site(0), ty.size() as i64));
        Rc::new(Self { address, ty: Cell::new(ty), is_owner: Cell::new(true) })
    }

    /// # Safety
    /// A value of that type is at `address`.
    pub unsafe fn copy_of(address: usize, ty: Type) -> Rc<Self> {
        let block = Self::zeroed(ty);
        // SAFETY: as the caller promises, and the block is new.
        unsafe { ptr::copy_nonoverlapping(address as *const u8, block.address as _, ty.size()) };
        block
    }

    /// Where a migration that is not yet committed has put a value.
    pub fn migrated(address: usize, ty: Type) -> Rc<Self> {
        Rc::new(Self { address, ty: Cell::new(ty), is_owner: Cell::new(false) })
    }

    pub fn ty(&self) -> Type {
        self.ty.get()
    }

    pub fn set_owner(&self, is_owner: bool) {
        self.is_owner.set(is_owner);
    }

    /// Asked straight after a migration is committed, before its memory can have been used again.
    pub fn is_still_there(&self) -> bool {
        match storage::find(self.address) {
            Found::Block(block) if block.start == self.address => self.ty.set(block.kind.ty()),
            _ => self.is_owner.set(false),
        }
        self.is_owner.get()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.is_owner.get() {
            // SAFETY: the frames that used it have ended.
            unsafe { storage::take_back(self.address) }
        }
    }
}
