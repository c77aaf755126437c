//! Carries out a [`Plan`], so that it can be undone until it is committed.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, LazyLock};
use std::{mem, ptr, slice};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::plan::{Fate, Fit, FramePlan, Move, Plan, Value, why_lacking};
use crate::abi::resumable::{FRAME_LOCALS, HeapFrame, Routine};
use crate::agent::resumable_abi::Part;
use crate::migrate;
use crate::native::memory::Allocator;
use crate::native::resumable::frames;
use crate::native::resumable::holders::Holder;
use crate::native::tracking::{self, Ending};
use crate::storage::{self, Found, Type};

/// What a callback has from its earlier versions.
#[derive(Default)]
struct Leftovers {
    /// The copies that it has stopped using, by name. A later edit may use them again.
    spares: Vec<(String, usize)>,
    /// Its earlier frames, which a call on another thread may have been about to read.
    frames: Vec<usize>,
}

/// By the address of the callback's frame.
static LEFTOVERS: LazyLock<Mutex<FxHashMap<usize, Leftovers>>> = LazyLock::new(Mutex::default);
static HAS_LEFTOVERS: AtomicBool = AtomicBool::new(false);

/// The words of a live program's frame.
///
/// # Safety
/// It is one, and stays so while they are used.
pub unsafe fn words<'f>(frame: *mut HeapFrame) -> &'f [Cell<usize>] {
    // SAFETY: as the caller promises.
    unsafe {
        let count = ((*frame).routine.size - FRAME_LOCALS as usize) / size_of::<usize>();
        slice::from_raw_parts(frame.add(1).cast(), count)
    }
}

/// # Safety
/// The frame is being freed.
pub unsafe fn release_leftovers(frame: *mut HeapFrame) {
    let found = HAS_LEFTOVERS.load(Relaxed).then(|| LEFTOVERS.lock().remove(&(frame as usize)));
    if let Some(Leftovers { spares, frames }) = found.flatten() {
        // SAFETY: only the callback led to them.
        unsafe {
            spares.into_iter().for_each(|(_, block)| storage::take_back(block));
            frames
                .into_iter()
                .for_each(|frame| Allocator::HEAP.free(frame as *mut u8, Ending::Left));
        }
    }
}

/// A migration does not know of spare copies, and may have moved them.
pub fn forget_spares() {
    LEFTOVERS.lock().values_mut().for_each(|leftovers| leftovers.spares.clear());
}

/// Frees a block that a migration may just have moved, unless it has.
///
/// # Safety
/// Nothing has been allocated since that migration, and the block is not used again.
pub unsafe fn take_back_if_there(block: usize) {
    if matches!(storage::find(block), Found::Block(found) if found.start == block) {
        // SAFETY: as the caller promises.
        unsafe { storage::take_back(block) }
    }
}

/// Why a frame, by its depth, keeps its old code although the plan was to move it.
pub type Outcome = Result<(), (usize, Arc<str>)>;

/// A frame that has taken the place of another.
struct Replacement {
    old: *mut HeapFrame,
    new: *mut HeapFrame,
    /// The version that `old` is of, and the move.
    plan: FramePlan,
}

enum Write {
    Holder(*const Holder, *mut HeapFrame),
    Callee(*mut HeapFrame, *mut HeapFrame),
    Routine(*mut HeapFrame, &'static Routine),
}

#[derive(Default)]
pub struct Journal {
    replacements: Vec<Replacement>,
    /// What has been overwritten.
    writes: Vec<Write>,
    /// The blocks of numbers that have been converted: the old, if it can be freed, and the new.
    numbers: Vec<(Option<usize>, usize)>,
}

impl Journal {
    /// Moves all the frames that the plan moves, or none.
    ///
    /// # Safety
    /// The holder has been claimed, and the plan is for its frames as they are.
    pub unsafe fn apply(&mut self, holder: &Holder, plan: &Plan) -> Outcome {
        let (replacements, numbers) = (self.replacements.len(), self.numbers.len());
        // SAFETY: as the caller promises.
        unsafe {
            for (depth, (old, planned)) in
                frames::chain(holder.frame()).zip(&plan.frames).enumerate()
            {
                let Fate::Moves(moved) = &planned.fate else { continue };
                if is_only_new_code(planned, moved) {
                    self.writes.push(Write::Routine(old, set_routine(old, moved.to.routine)));
                } else if let Err(why) = self.replace(old, planned, moved) {
                    self.discard_from(replacements, numbers);
                    return Err((depth, why));
                }
            }
            self.link(holder, replacements);
        }
        Ok(())
    }

    /// Makes a new frame, and leaves the old one in force.
    unsafe fn replace(
        &mut self,
        old: *mut HeapFrame,
        planned: &FramePlan,
        moved: &Move,
    ) -> Result<(), Arc<str>> {
        let new = frames::allocate(tracking::site_of(old as usize), moved.to.routine);
        if new.is_null() {
            return Err("there is no memory for a new frame".into());
        }
        self.replacements.push(Replacement { old, new, plan: planned.clone() });
        // SAFETY: the old frame is as the plan has it, and the new one has just been made.
        unsafe {
            ((*new).place, (*new).callee) = (moved.place, (*old).callee);
            for value in &moved.values {
                let block = self.carried(old, planned, moved, value);
                if block.is_none() && !value.is_renewable {
                    return Err(why_lacking(&moved.to.description, value.word).into());
                }
                words(new)[value.word].set(block.unwrap_or(0));
            }
        }
        Ok(())
    }

    /// The block with a value's earlier self, if it had one that fits.
    unsafe fn carried(
        &mut self,
        old: *mut HeapFrame,
        planned: &FramePlan,
        moved: &Move,
        value: &Value,
    ) -> Option<usize> {
        let Some((source, fit)) = value.source else {
            let word = &moved.to.description.words[value.word];
            return spare(old, &word.kept.name, Type::of(word.ty));
        };
        // SAFETY: the caller gives a frame that has this word.
        let block = Some(unsafe { words(old) }[source].get()).filter(|&block| block != 0)?;
        let Fit::Number(from, to) = fit else { return Some(block) };
        let new = storage::lend(to)?;
        let is_pointed_to = planned.from.description.words[source].kept.is_pointed_to;
        // SAFETY: each block is of its type.
        unsafe {
            if migrate::convert_number((block, from), (new, to)).is_none() {
                storage::take_back(new);
                return None;
            }
        }
        self.numbers.push(((!is_pointed_to).then_some(block), new));
        Some(new)
    }

    /// Puts the replacements from `first` on in force. The holder's own word is written last.
    unsafe fn link(&mut self, holder: &Holder, first: usize) {
        let mut replacements = self.replacements[first..].iter().peekable();
        let (mut outermost, mut caller) = (None, ptr::null_mut::<HeapFrame>());
        // SAFETY: the holder's frames and the new ones are this thread's.
        unsafe {
            for old in frames::chain(holder.frame()) {
                let Some(&Replacement { new, .. }) = replacements.next_if(|it| it.old == old)
                else {
                    caller = old;
                    continue;
                };
                match caller.as_mut() {
                    Some(frame) => self
                        .writes
                        .push(Write::Callee(caller, mem::replace(&mut frame.callee, new))),
                    None => outermost = Some(new),
                }
                caller = new;
            }
        }
        if let Some(new) = outermost {
            self.writes.push(Write::Holder(holder, holder.frame()));
            holder.set_frame(new);
        }
    }

    unsafe fn discard_from(&mut self, replacements: usize, numbers: usize) {
        // SAFETY: nothing leads to them.
        unsafe {
            self.replacements.drain(replacements..).for_each(|it| frames::free_alone(it.new));
            self.numbers.drain(numbers..).for_each(|(_, new)| storage::take_back(new));
        }
    }

    /// # Safety
    /// The holders are still claimed, and no coroutine of theirs has run.
    pub unsafe fn undo(&mut self) {
        // SAFETY: as the caller promises.
        unsafe {
            for write in self.writes.drain(..).rev() {
                match write {
                    Write::Holder(holder, frame) => (*holder).set_frame(frame),
                    Write::Callee(frame, callee) => (*frame).callee = callee,
                    Write::Routine(frame, routine) => _ = set_routine(frame, routine),
                }
            }
            self.discard_from(0, 0);
        }
    }

    /// Frees the old frames, and the blocks that have no heirs and that nothing can point to.
    ///
    /// # Safety
    /// As for [`Self::undo`], and it comes straight after the commit of any migration.
    pub unsafe fn commit(&mut self) {
        self.writes.clear();
        // SAFETY: only the old frames led to them.
        unsafe {
            self.numbers.drain(..).filter_map(|(old, _)| old).for_each(|it| take_back_if_there(it));
            for Replacement { old, new, plan } in self.replacements.drain(..) {
                let Fate::Moves(moved) = &plan.fate else { unreachable!("it has moved") };
                let description = &plan.from.description;
                if let Part::Captures(_) = description.part {
                    keep_leftovers(old, new, &plan, moved);
                    continue;
                }
                let is_carried =
                    |word| moved.values.iter().any(|it| it.source.is_some_and(|it| it.0 == word));
                for (index, block) in words(old).iter().map(Cell::get).enumerate() {
                    let may_be_used = description.words[index].kept.is_pointed_to
                        && moved.dropped.contains(&index);
                    if block != 0 && !may_be_used && !is_carried(index) {
                        take_back_if_there(block);
                    }
                }
                frames::free_alone(old);
            }
        }
    }
}

/// Whether a callback's frame suits the new code as it is, as after most edits.
fn is_only_new_code(planned: &FramePlan, moved: &Move) -> bool {
    let is_in_place = |it: &Value| matches!(it.source, Some((word, Fit::Same | Fit::Migrated)) if word == it.word);
    matches!(planned.from.description.part, Part::Captures(_))
        && moved.dropped.is_empty()
        && moved.values.iter().all(is_in_place)
}

/// Gives the routine that it had. Another thread may be calling the callback.
unsafe fn set_routine(frame: *mut HeapFrame, routine: &'static Routine) -> &'static Routine {
    routine.frames.fetch_add(1, Relaxed);
    // SAFETY: the caller gives a frame, and the field is an aligned address of a routine.
    let old = unsafe {
        let field = AtomicPtr::from_ptr((&raw mut (*frame).routine).cast::<*mut Routine>());
        &*field.swap(ptr::from_ref(routine).cast_mut(), Release)
    };
    old.frames.fetch_sub(1, Release);
    old
}

/// The block of a copy that the callback with this frame has stopped using.
fn spare(frame: *mut HeapFrame, name: &str, ty: Type) -> Option<usize> {
    let all = HAS_LEFTOVERS.load(Relaxed).then(|| LEFTOVERS.lock())?;
    let (_, block) = all.get(&(frame as usize))?.spares.iter().rfind(|(known, _)| known == name)?;
    matches!(storage::find(*block), Found::Block(found) if found.kind.ty() == ty).then_some(*block)
}

unsafe fn keep_leftovers(old: *mut HeapFrame, new: *mut HeapFrame, plan: &FramePlan, moved: &Move) {
    HAS_LEFTOVERS.store(true, Relaxed);
    let mut all = LEFTOVERS.lock();
    let mut leftovers = all.remove(&(old as usize)).unwrap_or_default();
    // SAFETY: the caller gives the two frames of one callback.
    unsafe {
        leftovers.spares.retain(|(_, block)| words(new).iter().all(|word| word.get() != *block));
        let name = |word: usize| plan.from.description.words[word].kept.name.clone();
        leftovers
            .spares
            .extend(moved.dropped.iter().map(|&word| (name(word), words(old)[word].get())));
        (*old).routine.frames.fetch_sub(1, Release);
    }
    leftovers.frames.push(old as usize);
    all.insert(new as usize, leftovers);
}
