//! Where locals live.
//!
//! A local that fits is SSA variables, and any other has a stack slot. One that is used from
//! another IR function is also, or only, in the *frame*: a single slot, whose address is what
//! closures, handlers and `defer`s take as their environment. In a live program the frame starts
//! with the record that the break loop reads, and has room for a copy or the address of every local.

use flan_check::Type;
use flan_check::tree::{LocalId, Node};
use flan_plugin_api::ir::{self, Function, SlotId, SymbolId, Value};
use flan_runtime::agent::frame_abi::{self, LINK};
use flan_syntax::Position;

use crate::emit::{Address, Lowerer, MAX_FRAME, Operand};
use crate::places::Place;
use crate::records::{Depth, FrameRecord, Storage};
use crate::ssa::Flow;
use crate::symbols::read_only;
use crate::waiting::WaitingFrame;
use crate::{Content, Key};

pub(crate) struct Frame {
    size: u32,
    align: u32,
    /// The function's result type, and where a cut-out body leaves the value of a `return`.
    pub result: Type,
    pub returned: Option<u32>,
    pub record: Option<FrameRecord>,
    pub waiting: Option<WaitingFrame>,
}

impl Frame {
    pub fn new(result: Type, record: Option<FrameRecord>) -> Self {
        // Every frame starts with room for a record and its link.
        Self {
            size: LINK + size_of::<u64>() as u32,
            align: 8,
            result,
            returned: None,
            record,
            waiting: None,
        }
    }
}

/// How the current IR function reaches the innermost frame.
#[derive(Clone, Copy)]
pub(crate) enum FrameBase {
    /// It is this function's slot, made on first use. `outer` is the enclosing function's frame.
    Own { slot: Option<SlotId>, outer: Option<Value> },
    /// This function was cut out of the frame's, and has its address.
    Shared(Value),
}

impl Default for FrameBase {
    fn default() -> Self {
        Self::Own { slot: None, outer: None }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Home {
    /// The IR function in which `direct` is valid.
    function: SymbolId,
    direct: Option<Direct>,
    framed: Option<Framed>,
    /// Whether the frame holds its address instead, since it is off the stack.
    is_lasting: bool,
    /// Absent unless the frame's record shows it.
    depth: Option<Depth>,
}

/// Where a frame holds a local.
#[derive(Clone, Copy)]
struct Framed {
    /// An index into [`Lowerer::frames`].
    frame: u32,
    offset: u32,
}

/// How the IR function that bound a local reaches it.
#[derive(Clone, Copy)]
enum Direct {
    Variables(u32),
    Memory(Address),
}

impl<'a> Lowerer<'_, 'a> {
    /// Gives the current IR function a frame of its own. Its parameters must have been emitted.
    pub fn start_frame(&mut self, result: Type, outer: Option<Value>, position: Position) {
        self.current.frame_base = FrameBase::Own { slot: None, outer };
        self.start_notes(position);
        self.current.style = self.first_style();
        let record = self.frame_identity().map(FrameRecord::new);
        let has_record = record.is_some();
        self.frames.push(Frame::new(result, record));
        if let Some(activation) = self.current.activation {
            let (offset, frame) = (self.reserve(8, 8), self.frame());
            self.store_volatile(frame.plus(offset), activation);
            let frame = self.innermost_frame();
            frame.waiting = Some(WaitingFrame::new(offset));
            frame.record.iter_mut().for_each(|record| record.descriptor.activation = Some(offset));
        }
        if has_record {
            outer.into_iter().for_each(|outer| self.link_record(outer));
            self.open_record(position);
        }
    }

    pub fn finish_frame(&mut self, frame: Frame, base: FrameBase, function: &mut Function) {
        if let FrameBase::Own { slot: Some(slot), .. } = base {
            function.slots[slot.index()] = ir::Slot { size: frame.size, align: frame.align };
        }
        if let Some(record) = frame.record {
            let symbol = self.symbol(Key::Frame(function.symbol));
            self.lowering.symbols.define(
                symbol,
                Content::Data(read_only(symbol, frame_abi::encode(&record.descriptor))),
            );
        }
    }

    pub fn innermost_frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the code is in a function")
    }

    /// The address of the innermost frame.
    pub fn frame(&mut self) -> Address {
        match &mut self.current.frame_base {
            FrameBase::Shared(address) => (*address).into(),
            FrameBase::Own { slot, .. } => {
                let slot = *slot.get_or_insert_with(|| self.current.ssa.builder.slot(0, 8));
                self.slot_address(slot).into()
            }
        }
    }

    /// The innermost frame, as the environment of a nested function.
    pub fn environment(&mut self) -> Value {
        let frame = self.frame();
        if let FrameBase::Own { outer: Some(outer), .. } = self.current.frame_base {
            self.store(frame.plus(LINK), outer);
        }
        frame.base
    }

    fn frame_at(&mut self, index: u32) -> Address {
        let mut steps = self.frames.len() as u32 - 1 - index;
        let mut frame = match self.current.frame_base {
            FrameBase::Own { outer: Some(outer), .. } if steps > 0 => {
                steps -= 1;
                outer.into()
            }
            _ => self.frame(),
        };
        for _ in 0..steps {
            frame = self.load(ir::Type::PTR, frame.plus(LINK)).into();
        }
        frame
    }

    /// Makes room in the innermost frame, and returns its offset.
    pub fn reserve(&mut self, size: u32, align: u32) -> u32 {
        let frame = self.innermost_frame();
        let offset = frame.size.next_multiple_of(align);
        frame.align = frame.align.max(align);
        // Any frame beyond the limit is refused when its function is finished, so the size need not
        // grow on until it overflows.
        frame.size = (offset + size).min(MAX_FRAME + 1);
        offset
    }

    /// Brings a local into scope with the value of `node`.
    pub fn initialise(&mut self, local: LocalId, node: Node<'a>) -> Flow<()> {
        if self.scratch.scalars(node.ty).is_some() {
            let value = self.value(node)?;
            self.bind(local, value);
            if node.ty.is_closure() {
                self.note_named_closure(local, node);
            }
        } else {
            let address = self.allocate_home(local);
            self.value_into(node, address)?;
            self.show(local);
        }
        Ok(())
    }

    /// Brings a local into scope with a copy of `value`.
    pub fn bind(&mut self, id: LocalId, value: Operand) {
        let local = &self.locals[id.index()];
        match &value {
            Operand::Scalars(values) if self.fits_variables(id) => {
                let direct = Some(Direct::Variables(self.current.ssa.declare(values)));
                let framed = local.captured.then(|| self.frame_home(local.ty));
                self.homes[id.index()] = self.home(direct, framed);
                if let Some(Framed { offset, .. }) = framed {
                    let copy = self.frame().plus(offset);
                    self.store_value(copy, local.ty, &value);
                }
            }
            _ => {
                let address = self.allocate_home(id);
                self.store_value(address, local.ty, &value);
            }
        }
        self.show(id);
    }

    /// Whether a local is SSA variables, and so has no address.
    #[inline]
    pub fn fits_variables(&mut self, id: LocalId) -> bool {
        let local = &self.locals[id.index()];
        // The break loop may assign it, and the turns of a loop round a boundary read it from the frame.
        let waits = || local.writable && self.frames.last().is_some_and(|it| it.waiting.is_some());
        !(local.address_taken
            || self.is_noted(id)
            || (local.captured && (local.assigned || waits())))
            && self.scratch.scalars(local.ty).is_some()
    }

    /// As [`Self::bind`], for a value that nothing else changes while the local is in scope.
    pub fn bind_in_place(&mut self, id: LocalId, value: Operand) {
        let local = &self.locals[id.index()];
        match value {
            Operand::Memory(address) if !local.captured && !local.address_taken => {
                let direct = Some(Direct::Memory(address));
                self.homes[id.index()] = self.home(direct, None);
                self.show(id);
            }
            _ => self.bind(id, value),
        }
    }

    fn home(&self, direct: Option<Direct>, framed: Option<Framed>) -> Home {
        Home { function: self.current.symbol, direct, framed, is_lasting: false, depth: None }
    }

    fn frame_home(&mut self, ty: Type) -> Framed {
        Framed { frame: self.frames.len() as u32 - 1, offset: self.reserve(ty.size(), ty.align()) }
    }

    /// Brings a local into scope as the value at `address`, which is not on the stack.
    pub fn alias(&mut self, id: LocalId, address: Value) {
        self.home_off_stack(id, address);
        self.show(id);
    }

    fn home_off_stack(&mut self, id: LocalId, address: Value) {
        let local = &self.locals[id.index()];
        let framed = (local.captured || self.has_record()).then(|| {
            let (framed, frame) = (self.frame_home(local.ty.pointer()), self.frame());
            self.store(frame.plus(framed.offset), address);
            framed
        });
        let home = self.home(Some(Direct::Memory(address.into())), framed);
        self.homes[id.index()] = Home { is_lasting: true, ..home };
    }

    fn allocate_home(&mut self, id: LocalId) -> Address {
        let local = &self.locals[id.index()];
        if let Some(address) = self.lasting_home(id) {
            self.home_off_stack(id, address);
            return address.into();
        }
        let framed = local.captured.then(|| self.frame_home(local.ty));
        let address = match framed {
            Some(Framed { offset, .. }) => self.frame().plus(offset),
            None => self.stack(local.ty.size(), local.ty.align()),
        };
        let direct = framed.is_none().then_some(Direct::Memory(address));
        self.homes[id.index()] = self.home(direct, framed);
        address
    }

    /// Adds a local to the frame record, and to a debugger's notes.
    #[inline]
    fn show(&mut self, id: LocalId) {
        if self.is_noted(id) {
            let address = match self.homes[id.index()] {
                Home { direct: Some(Direct::Memory(address)), .. } => address,
                Home { framed: Some(Framed { offset, .. }), .. } => self.frame().plus(offset),
                _ => unreachable!("a local that is noted is in memory"),
            };
            self.note_local(id, address);
        }
        let local = &self.locals[id.index()];
        let is_shown = self.has_record()
            && (local.name.is_some() || self.is_kept(id))
            && self.current.inlined.last().is_none_or(|call| call.symbol.is_some());
        if !is_shown {
            return;
        }
        let storage = match self.homes[id.index()] {
            Home { framed: Some(Framed { offset, .. }), is_lasting, .. } => {
                Storage::Frame { offset, indirect: is_lasting }
            }
            Home { direct: Some(Direct::Memory(address)), .. } => Storage::Memory(address),
            Home { direct: Some(Direct::Variables(first)), .. } => {
                let scalars = self.scratch.scalars(local.ty).expect("it is variables");
                Storage::Variables { first, scalars }
            }
            Home { direct: None, framed: None, .. } => unreachable!("a local is somewhere"),
        };
        self.homes[id.index()].depth = Some(self.show_in_record(id, storage));
    }

    /// Where the innermost frame's record shows a local, if it does.
    pub fn depth_of(&self, id: LocalId) -> Option<Depth> {
        self.homes[id.index()].depth.filter(|&depth| self.shows_at(depth, id))
    }

    /// Runs `lower`, then ends the scope of the locals that it bound.
    #[inline]
    pub fn scope<T>(&mut self, lower: impl FnOnce(&mut Self) -> T) -> T {
        let (outer, noted) = (self.shown_locals(), self.noted_scope());
        let result = lower(self);
        self.hide_locals(outer);
        self.restore_scope(noted);
        result
    }

    /// The number of a local's first variable, if it is variables here.
    #[inline]
    pub fn variables_of(&self, id: LocalId) -> Option<u32> {
        match self.homes[id.index()] {
            Home { function, direct: Some(Direct::Variables(first)), .. }
                if function == self.current.symbol =>
            {
                Some(first)
            }
            _ => None,
        }
    }

    #[inline]
    pub fn local_place(&mut self, id: LocalId) -> Place {
        let Home { function, direct, framed, is_lasting, depth } = self.homes[id.index()];
        match direct.filter(|_| function == self.current.symbol) {
            Some(Direct::Variables(first)) => {
                let whole =
                    self.scratch.scalars(self.locals[id.index()].ty).expect("it is variables");
                Place::Variables { first, whole, offset: 0, depth }
            }
            Some(Direct::Memory(address)) => Place::Memory(address),
            None => {
                let Framed { frame, offset } = framed.expect("a captured local is in a frame");
                self.note_capture(id, frame, offset, is_lasting);
                let slot = self.frame_at(frame).plus(offset);
                Place::Memory(if is_lasting { self.load(ir::Type::PTR, slot).into() } else { slot })
            }
        }
    }
}
