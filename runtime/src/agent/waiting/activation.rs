//! The runtime's side of one call of a function that can wait.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::block::Block;
use super::entering;
use super::functions::Function;
use crate::agent::stack::RunningFrame;
use crate::agent::waiting_abi::{VIEW, Version};
use crate::guard::Landing;
use crate::storage::{Type, TypeId};

/// The blocks that a frame owns until it ends.
#[derive(Clone, Default)]
pub struct Storage {
    /// By a local's number, or by a key with the bit [`VIEW`].
    pub blocks: FxHashMap<u64, Rc<Block>>,
    /// Those that an earlier version of the function had, and that may still be pointed to.
    pub inherited: Vec<Rc<Block>>,
}

impl Storage {
    /// What a frame in another version starts with: all but the locals, whose numbers differ there.
    pub fn without_locals(&self) -> Self {
        let mut storage = self.clone();
        storage.blocks.retain(|key, _| key & VIEW != 0);
        storage
    }

    /// Lets go of the blocks that a migration has moved without being asked to. What pointed to them
    /// has followed, and the new blocks are never freed.
    pub fn forget_moved(&mut self) {
        self.blocks.retain(|_, block| block.is_still_there());
        self.inherited.retain(|block| block.is_still_there());
    }
}

#[repr(C)]
pub struct Activation {
    /// Compiled code reads this word.
    pub arguments: usize,
    pub version: Cell<&'static Version>,
    pub storage: RefCell<Storage>,
    pub landing: Landing,
    /// A version and a place that a trial has not got to, so that it is not tried for ever.
    failure: RefCell<Option<(Rc<Function>, u32)>>,
}

impl Activation {
    /// # Safety
    /// The frame is running for as long as the result is used.
    pub unsafe fn of(frame: &RunningFrame) -> Option<&'static Self> {
        let word = frame.record + frame.function.activation? as usize;
        // SAFETY: the frame wrote that word before its record could be found.
        Some(unsafe { *(word as *const &Self) })
    }

    pub fn note_failure(&self, function: Rc<Function>, place: u32) {
        self.failure.replace(Some((function, place)));
    }

    pub fn has_failed(&self, function: &Rc<Function>, place: u32) -> bool {
        let failure = self.failure.borrow();
        failure.as_ref().is_some_and(|failed| Rc::ptr_eq(&failed.0, function) && failed.1 == place)
    }

    /// The value of a local at `address`, in a block that outlasts the frame.
    ///
    /// # Safety
    /// It is this frame's local with that number and type.
    pub unsafe fn block_of(&self, number: u32, address: usize, ty: Type) -> Rc<Block> {
        // SAFETY: as the caller promises.
        self.lasting(number, address).unwrap_or_else(|| unsafe { Block::copy_of(address, ty) })
    }

    /// The block of a local at `address`, if the program may point to it.
    pub fn lasting(&self, number: u32, address: usize) -> Option<Rc<Block>> {
        let storage = self.storage.borrow();
        storage.blocks.get(&number.into()).filter(|block| block.address == address).cloned()
    }

    pub extern "C" fn release(&self) {
        self.storage.take();
        self.failure.take();
    }
}

/// Runs a function that can wait, and then each version that its frame is moved to.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn flan_dev_wait_in(version: &'static Version, arguments: usize) {
    let activation = Activation {
        arguments,
        version: Cell::new(version),
        storage: RefCell::default(),
        landing: Landing::default(),
        failure: RefCell::default(),
    };
    let (itself, release) = (&raw const activation as usize, Activation::release as *const ());
    entering::begin_frame(&activation);
    // SAFETY: a version's code takes its activation, as `release` does.
    while !unsafe { activation.landing.call(activation.version.get().code, release as _, itself) } {
        entering::begin_frame(&activation);
    }
}

/// Where a local lives if the program can point to it. It is the same place on every turn of a loop.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_local(activation: &Activation, key: u64, ty: TypeId) -> usize {
    let mut storage = activation.storage.borrow_mut();
    if let Some(block) = storage.blocks.get(&key).filter(|block| block.ty().id() == ty) {
        return block.address;
    }
    let carried = u32::try_from(key).ok().and_then(|number| entering::carried(activation, number));
    let block = carried.unwrap_or_else(|| Block::zeroed(Type::of(ty)));
    let address = block.address;
    let replaced = storage.blocks.insert(key, block);
    storage.inherited.extend(replaced);
    address
}
