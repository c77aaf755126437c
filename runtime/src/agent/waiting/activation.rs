//! The runtime's side of one call of a function that can wait.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::block::Block;
use super::entering;
use crate::agent::stack::RunningFrame;
use crate::agent::waiting_abi::{VIEW, Version};
use crate::guard::Landing;
use crate::native::machine;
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
    pub landing: Landing,
    has_storage: Cell<bool>,
}

thread_local! {
    /// By the address of each activation that has any. It is off the stack, so that it can still be
    /// freed once C has jumped over the frame.
    static STORAGE: ManuallyDrop<Table> = const { ManuallyDrop::new(RefCell::new(BTreeMap::new())) };
}

type Table = RefCell<BTreeMap<usize, Storage>>;

/// The way to the blocks that one thread's frames own.
#[derive(Clone, Copy)]
pub struct LastingLocals(usize);

impl LastingLocals {
    pub fn of_this_thread() -> Self {
        Self(STORAGE.with(|table| ptr::from_ref::<Table>(table) as usize))
    }

    /// # Safety
    /// The thread is this one, or is stopped for as long as the result is used.
    unsafe fn table(&self) -> &Table {
        // SAFETY: as the caller promises, and the table is never dropped.
        unsafe { &*(self.0 as *const Table) }
    }

    /// The address and the type of each block.
    ///
    /// # Safety
    /// The thread is this one, or is stopped.
    pub unsafe fn blocks(self) -> FxHashMap<usize, Type> {
        // SAFETY: as the caller promises.
        let all = unsafe { self.table() }.borrow();
        let blocks = all.values().flat_map(|it| it.blocks.values().chain(&it.inherited));
        blocks.map(|block| (block.address, block.ty())).collect()
    }

    /// Calls [`Storage::forget_moved`] for every frame.
    ///
    /// # Safety
    /// The thread is this one, or is stopped.
    pub unsafe fn forget_moved(self) {
        // SAFETY: as the caller promises.
        unsafe { self.table() }.borrow_mut().values_mut().for_each(Storage::forget_moved);
    }
}

/// Frees what is left when the thread ends.
pub fn release_all() {
    STORAGE.with(|all| all.take());
}

/// Frees the storage of the frames that were on this part of the stack.
pub fn release_within(stack: Range<usize>) {
    if stack.is_empty() {
        return;
    }
    // A signal handler may jump while this thread is in the middle of the table.
    let take_one =
        |all: &Table| all.try_borrow_mut().ok()?.extract_if(stack.clone(), |_, _| true).next();
    // Freeing may overflow the stack, so the table is not borrowed meanwhile.
    while let Some(storage) = STORAGE.with(|all| take_one(all)) {
        drop(storage);
    }
}

impl Activation {
    /// # Safety
    /// The frame is running for as long as the result is used.
    pub unsafe fn of(frame: &RunningFrame) -> Option<&'static Self> {
        let word = frame.record + frame.function.activation? as usize;
        // SAFETY: the frame wrote that word before its record could be found.
        Some(unsafe { *(word as *const &Self) })
    }

    pub fn with_storage<T>(&self, action: impl FnOnce(&mut Storage) -> T) -> T {
        STORAGE.with(|all| {
            let mut all = all.borrow_mut();
            let storage = all.entry(ptr::from_ref(self) as usize).or_default();
            // What is there was left by a frame on a fiber's stack that has been used again.
            if !self.has_storage.replace(true) {
                *storage = Storage::default();
            }
            action(storage)
        })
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
        let block = self.with_storage(|storage| storage.blocks.get(&number.into()).cloned());
        block.filter(|block| block.address == address)
    }

    pub extern "C" fn release(&self) {
        if self.has_storage.take() {
            let address = ptr::from_ref(self) as usize;
            release_within(address..address + 1);
        }
    }
}

/// Runs a function that can wait, and then each version that its frame is moved to.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn flan_dev_wait_in(version: &'static Version, arguments: usize) {
    // What follows takes locks, and the stack must not overflow inside one.
    machine::probe_stack();
    let activation = Activation {
        arguments,
        version: Cell::new(version),
        landing: Landing::default(),
        has_storage: Cell::new(false),
    };
    let (itself, release) = (&raw const activation as usize, Activation::release as *const ());
    entering::begin_frame(&activation);
    // SAFETY: a version's code takes its activation, as `release` does.
    while !unsafe { activation.landing.call(activation.version.get().code, release as _, itself) } {
        entering::begin_frame(&activation);
    }
    activation.release();
    entering::end_frame(&activation);
}

/// Where a local lives if the program can point to it. It is the same place on every turn of a loop.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_local(activation: &Activation, key: u64, ty: TypeId) -> usize {
    // The function's own frame may have used up the room that `flan_dev_wait_in` found.
    machine::probe_stack();
    let known = activation.with_storage(|storage| {
        storage.blocks.get(&key).filter(|block| block.ty().id() == ty).map(|block| block.address)
    });
    known.unwrap_or_else(|| {
        // The allocator probes the stack again, so the table must not be borrowed meanwhile.
        let carried =
            u32::try_from(key).ok().and_then(|number| entering::carried(activation, number));
        let block = carried.unwrap_or_else(|| Block::zeroed(Type::of(ty)));
        let address = block.address;
        activation.with_storage(|storage| {
            let replaced = storage.blocks.insert(key, block);
            storage.inherited.extend(replaced);
        });
        address
    })
}
