//! Where the locals of a heap frame are.
//!
//! In a whole program they are in the frame itself, and those whose scopes are apart share their room. In
//! a live one each has a typed block, and the frame a word that leads there. So a migration sees them as
//! it does any value, and a new version of the frame leaves them at their addresses.

use flan_check::Type;
use flan_check::tree::{self, ExprKind, LocalId, Node, Resumption};
use flan_check::walk::for_each_child;
use flan_plugin_api::ir::{self, Condition, Value};
use flan_runtime::abi::resumable::{FRAME_LOCALS, PASSED_FRAME};
use flan_runtime::agent::resumable_abi::{Renewal, Wait, Word};
use flan_runtime::agent::waiting_abi::{Kept, LocalRole};
use rustc_hash::FxHashMap;

use crate::emit::{Address, Lowerer};
use crate::runtime;
use crate::waiting::{Enterable, Wording};

const WORD: u32 = 8;

/// The room that has been given out in a heap frame.
#[derive(Clone, Copy)]
pub(super) struct Room {
    is_live: bool,
    end: u32,
    align: u32,
}

impl Room {
    pub fn new(is_live: bool) -> Self {
        Self { is_live, end: FRAME_LOCALS, align: WORD }
    }

    /// The heap aligns a block for any type of its size.
    pub fn size(self) -> u32 {
        self.end.next_multiple_of(self.align)
    }

    /// Makes room for a value, and gives its offset.
    pub fn add(&mut self, ty: Type) -> u32 {
        let (size, align) = if self.is_live { (WORD, WORD) } else { (ty.size(), ty.align()) };
        let offset = self.end.next_multiple_of(align);
        self.align = self.align.max(align);
        // The cap keeps later sums from overflowing. No frame that large can be allocated.
        self.end = offset.saturating_add(size).min(u32::MAX / 2);
        offset
    }
}

/// The index of the word at an offset of a live program's frame.
pub(super) fn word_index(offset: u32) -> u32 {
    (offset - FRAME_LOCALS) / WORD
}

pub(super) fn word_offset(index: u32) -> u32 {
    FRAME_LOCALS + index * WORD
}

/// The heap frame of a resumable form that is being lowered.
pub(super) struct ResumableFrame<'a> {
    pub enterable: &'a Enterable<'a>,
    /// As it was written.
    pub code: tree::Function<'a>,
    /// The index of its stack frame, and the offset at which that has the heap frame's address.
    depth: usize,
    link: Option<u32>,
    offsets: FxHashMap<LocalId, u32>,
    pub room: Room,
    /// In a live program, what each word is for.
    pub words: Vec<Word>,
    pub waits: Vec<Option<Wait>>,
}

impl ResumableFrame<'_> {
    /// Notes that some code leads to a place.
    pub fn reach(&mut self, place: u32, callee: Option<u64>) {
        let in_scope = self.enterable.contents.in_scope[place as usize - 1].iter();
        let offsets = in_scope.filter_map(|id| self.offsets.get(id));
        let in_scope = offsets.map(|&offset| word_index(offset)).collect();
        self.waits[place as usize - 1] = Some(Wait { in_scope, callee });
    }
}

impl<'a> Lowerer<'_, 'a> {
    pub(super) fn lay_out_frame(
        &mut self,
        enterable: &'a Enterable<'a>,
        code: tree::Function<'a>,
    ) -> ResumableFrame<'a> {
        let room = Room::new(self.is_live());
        let mut frame = ResumableFrame {
            enterable,
            code,
            depth: self.frames.len(),
            link: None,
            offsets: FxHashMap::default(),
            room,
            words: Vec::new(),
            waits: vec![None; enterable.places.len()],
        };
        self.place_locals(enterable.code.body, room, &mut frame);
        frame
    }

    /// Gives room to the locals that are kept within `node`, beyond what is `taken` around it.
    fn place_locals(&mut self, node: Node<'a>, mut taken: Room, frame: &mut ResumableFrame<'a>) {
        for_each_child(node, |child| {
            if let ExprKind::Resumption(&(Resumption::Reserve(id) | Resumption::Keep(id, _))) =
                child.kind
                && !frame.offsets.contains_key(&id)
            {
                let ty = self.locals[id.index()].ty;
                if self.is_live() {
                    taken = frame.room;
                    let (kept, renewal) = frame.enterable.contents.kept[&id].clone();
                    frame.words.push(Word { kept, ty: self.type_id(ty), renewal });
                }
                frame.offsets.insert(id, taken.add(ty));
                frame.room.end = frame.room.end.max(taken.end);
                frame.room.align = frame.room.align.max(taken.align);
            }
            self.place_locals(child, taken, frame);
        });
    }

    /// That of the current function, if it is a resumable form or is cut out of one.
    pub(super) fn resumable_frame(&mut self) -> Option<&mut ResumableFrame<'a>> {
        let is_own = self.is_resumable();
        self.resumables.frames.last_mut().filter(|_| is_own)
    }

    #[inline]
    pub fn is_resumable(&self) -> bool {
        self.resumables.frames.last().is_some_and(|frame| frame.depth + 1 == self.frames.len())
    }

    /// The address of the current function's heap frame.
    pub(super) fn heap_frame(&mut self) -> Address {
        let known = self.resumable_frame().expect("the code is a resumable form").link;
        if let Some(passed) = self.current.heap_entry.passed {
            let address = self.load(ir::Type::PTR, Address::from(passed).plus(PASSED_FRAME));
            if known.is_none() {
                // This is the form's first step. Code that is cut out of it finds the address here.
                let (link, frame) = (self.reserve(WORD, WORD), self.frame());
                self.store(frame.plus(link), address);
                self.resumable_frame().expect("it still is").link = Some(link);
            }
            return address.into();
        }
        let frame = self.frame();
        self.load(ir::Type::PTR, frame.plus(known.expect("the form has begun"))).into()
    }

    /// The address of the value at an offset of a heap frame. In a live program it is nil if there is none.
    pub(super) fn held_at(&mut self, frame: Address, offset: u32) -> Value {
        match self.is_live() {
            true => self.load(ir::Type::PTR, frame.plus(offset)),
            false => self.pointer(frame.plus(offset)),
        }
    }

    /// Likewise, for a value that is about to be written.
    pub(super) fn room_at(&mut self, frame: Address, offset: u32, ty: Type) -> Value {
        if self.is_live() {
            let block = self.held_at(frame, offset);
            let condition = self.compare_with(Condition::EQ, block, 0);
            let arguments = [self.pointer(frame.plus(offset)), self.element_word(ty)];
            self.call_runtime_if(condition, runtime::flan_dev_keep, arguments);
        }
        self.held_at(frame, offset)
    }

    /// Where a local is, if the current function keeps it in its heap frame.
    pub fn heap_home(&mut self, id: LocalId) -> Option<Value> {
        let offset = *self.resumable_frame()?.offsets.get(&id)?;
        let frame = self.heap_frame();
        Some(self.room_at(frame, offset, self.locals[id.index()].ty))
    }

    /// As [`Self::heap_home`], but gives it no block if it has none.
    pub(super) fn present_home(&mut self, id: LocalId) -> Value {
        let offset = self.resumable_frame().expect("the code is a resumable form").offsets[&id];
        let frame = self.heap_frame();
        self.held_at(frame, offset)
    }

    /// Room for a temporary that the program points to, and may still do after a `(yield)`.
    pub fn heap_temporary(&mut self, value: Node<'a>) -> Option<Address> {
        if !self.is_resumable() {
            return None;
        }
        let origin = Wording { program: self.lowering.program, locals: self.locals }.of(value);
        let word = self.is_live().then(|| Word {
            kept: Kept {
                is_pointed_to: true,
                ..Kept::new(String::new(), Some(origin), LocalRole::Hidden)
            },
            ty: self.type_id(value.ty),
            renewal: Renewal::Needless,
        });
        let frame = self.resumable_frame()?;
        frame.words.extend(word);
        let (offset, frame) = (frame.room.add(value.ty), self.heap_frame());
        Some(self.room_at(frame, offset, value.ty).into())
    }
}
