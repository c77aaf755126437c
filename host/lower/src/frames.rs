//! Where locals live.
//!
//! A local that fits is SSA variables, and any other has a stack slot. One that is used from
//! another IR function is also, or only, in the *frame*: a single slot, whose address is what
//! closures, handlers and `defer`s take as their environment. In a live program the frame starts
//! with the record that the break loop reads, and holds a copy or the address of every local.

use flan_check::Type;
use flan_check::tree::{LocalId, Node};
use flan_plugin_api::ir::{self, Function, Op, Opcode, SlotId, SymbolId, SymbolKind, Value};
use flan_runtime::agent::frame_abi::{self, FRAME_MAGIC, FrameDescriptor, Point};
use flan_syntax::{Name, Position};

use crate::emit::{Address, Lowerer, Operand};
use crate::places::Place;
use crate::ssa::Flow;
use crate::symbols::read_only;
use crate::waiting::WaitingFrame;
use crate::{Content, Key, Target};

const RECORD_DESCRIPTOR: u32 = 8;
const RECORD_POINT: u32 = 16;
/// Where a frame holds the address of the enclosing function's.
pub(crate) const LINK: u32 = 24;

pub(crate) struct Frame {
    size: u32,
    /// The function's result type, and where a cut-out body leaves the value of a `return`.
    pub result: Type,
    pub returned: Option<u32>,
    record: Option<FrameDescriptor>,
    /// The record's index for the last local to have come into scope.
    pub innermost_local: Option<u32>,
    pub waiting: Option<WaitingFrame>,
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
    /// The index of a frame that holds its value, and the offset there.
    framed: Option<(u32, u32)>,
    /// Whether the frame holds its address instead, since it is off the stack.
    is_lasting: bool,
}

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
        let record = self.frame_identity();
        let has_record = record.is_some();
        self.frames.push(Frame {
            size: LINK + 8,
            result,
            returned: None,
            record,
            innermost_local: None,
            waiting: None,
        });
        if let Some(activation) = self.current.activation {
            let (offset, frame) = (self.reserve(8, 8), self.frame());
            self.store_volatile(frame.plus(offset), activation);
            let frame = self.innermost_frame();
            frame.waiting = Some(WaitingFrame::new(offset));
            frame.record.iter_mut().for_each(|record| record.activation = Some(offset));
        }
        if has_record {
            let (frame, symbol) = (self.frame(), self.symbol(Key::Frame(self.current.symbol)));
            let descriptor = self.symbol_address(symbol);
            self.store_volatile(frame.plus(RECORD_DESCRIPTOR), descriptor);
            self.mark(position);
            let address = self.bitcast(frame.base, ir::Type::I64);
            let seal = self.binary_with(Opcode::XOR, address, FRAME_MAGIC);
            self.store_volatile(frame, seal);
        }
    }

    /// Comes before each `return` of a function that has its own frame.
    pub fn leave_frame(&mut self) {
        if self.has_record() {
            let (frame, zero) = (self.frame(), self.word(0u64));
            self.store_volatile(frame, zero);
        }
    }

    pub fn finish_frame(&mut self, frame: Frame, base: FrameBase, function: &mut Function) {
        if let FrameBase::Own { slot: Some(slot), .. } = base {
            function.slots[slot.index()].size = frame.size;
        }
        if let Some(record) = frame.record {
            let symbol = self.symbol(Key::Frame(function.symbol));
            self.lowering
                .symbols
                .define(symbol, Content::Data(read_only(symbol, frame_abi::encode(&record))));
        }
    }

    #[inline]
    fn has_record(&self) -> bool {
        self.frames.last().is_some_and(|frame| frame.record.is_some())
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
        // A frame this large is refused when its function is finished.
        frame.size = (offset + size).min(1 << 30 | 8);
        offset
    }

    /// Notes in the frame record that the code is now at `position`.
    #[inline]
    pub fn mark(&mut self, position: Position) {
        self.note_position(position);
        if self.has_record() {
            self.mark_record(position);
        }
    }

    fn mark_record(&mut self, position: Position) {
        let Frame { innermost_local, ref waiting, .. } = *self.innermost_frame();
        let place = waiting.as_ref().and_then(|waiting| waiting.place);
        let point = Some((self.current.ssa.blocks, position.line(), innermost_local));
        if std::mem::replace(&mut self.current.last_point, point) != point {
            let site = self.lasting_site(position);
            let points =
                &mut self.innermost_frame().record.as_mut().expect("it has a record").points;
            let index = points.len() as u64;
            points.push(Point { site, innermost_local, place });
            let (frame, index) = (self.frame(), self.constant(ir::Type::I32, index));
            self.store_volatile(frame.plus(RECORD_POINT), index);
        }
    }

    /// Lets an interrupt, or a macro's time limit, stop the code here.
    pub fn poll(&mut self, position: Position) {
        // A thread that was unwound in the middle of `std:thread` could leave a lock held.
        let in_threads = || self.definition.is_some_and(|it| it.source().path == "std:thread");
        if matches!(self.lowering.target, Target::Program) || self.in_prelude() || in_threads() {
            return;
        }
        self.mark(position);
        let flag = self.symbol(Key::External(Name::new("flan_poll_flag"), SymbolKind::DATA));
        let flag = self.symbol_address(flag);
        let flag = self.load_volatile(ir::Type::I32, flag);
        let condition = self.compare_with(ir::Condition::NE, flag, 0);
        let (callee, site) = (self.external("flan_poll"), self.site(position));
        self.effect(Op::CallIf { condition, callee, arguments: &[site] });
    }

    /// Brings a local into scope with the value of `node`.
    pub fn initialise(&mut self, local: LocalId, node: Node<'a>) -> Flow<()> {
        if self.scratch.scalars(node.ty).is_some() {
            let value = self.value(node)?;
            self.bind(local, value);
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
        let needs_memory =
            local.address_taken || self.is_noted(id) || (local.captured && local.assigned);
        match &value {
            Operand::Scalars(values) if !needs_memory => {
                let direct = Some(Direct::Variables(self.current.ssa.declare(values)));
                let is_shown = self.has_record() && (local.name.is_some() || self.is_kept(id));
                let framed = (local.captured || is_shown).then(|| self.frame_home(local.ty));
                self.homes[id.index()] = self.home(direct, framed);
                if let Some((_, offset)) = framed {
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

    fn home(&self, direct: Option<Direct>, framed: Option<(u32, u32)>) -> Home {
        Home { function: self.current.symbol, direct, framed, is_lasting: false }
    }

    fn frame_home(&mut self, ty: Type) -> (u32, u32) {
        (self.frames.len() as u32 - 1, self.reserve(ty.size(), ty.align()))
    }

    fn allocate_home(&mut self, id: LocalId) -> Address {
        let local = &self.locals[id.index()];
        if let Some(address) = self.lasting_home(id) {
            let (framed, frame) = (self.frame_home(local.ty.pointer()), self.frame());
            self.store(frame.plus(framed.1), address);
            let home = self.home(Some(Direct::Memory(address.into())), Some(framed));
            self.homes[id.index()] = Home { is_lasting: true, ..home };
            return address.into();
        }
        let framed = local.captured.then(|| self.frame_home(local.ty));
        let address = match framed {
            Some((_, offset)) => self.frame().plus(offset),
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
                Home { framed: Some((_, offset)), .. } => self.frame().plus(offset),
                _ => unreachable!("a local that is noted is in memory"),
            };
            self.note_local(id, address);
        }
        let local = &self.locals[id.index()];
        if !self.has_record() || (local.name.is_none() && !self.is_kept(id)) {
            return;
        }
        let (offset, indirect) = match self.homes[id.index()] {
            Home { framed: Some((_, offset)), is_lasting, .. } => (offset, is_lasting),
            Home { direct: Some(Direct::Memory(address)), .. } => {
                let offset = self.reserve(8, 8);
                let (frame, pointer) = (self.frame(), self.pointer(address));
                self.store(frame.plus(offset), pointer);
                (offset, true)
            }
            _ => unreachable!("variables that are shown have a copy in the frame"),
        };
        let ty = self.type_id(local.ty);
        let frame = self.innermost_frame();
        let locals = &mut frame.record.as_mut().expect("it has a record").locals;
        let outer = frame.innermost_local.replace(locals.len() as u32);
        let name = local.name.map_or("", Name::text).into();
        locals.push(frame_abi::Local { name, number: id.0, outer, offset, indirect, ty });
    }

    /// Runs `lower`, then ends the scope of the locals that it bound.
    #[inline]
    pub fn scope<T>(&mut self, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.innermost_frame().innermost_local;
        let noted = self.noted_scope();
        let result = lower(self);
        self.innermost_frame().innermost_local = outer;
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
        let Home { function, direct, framed, is_lasting } = self.homes[id.index()];
        match direct.filter(|_| function == self.current.symbol) {
            Some(Direct::Variables(first)) => {
                let whole =
                    self.scratch.scalars(self.locals[id.index()].ty).expect("it is variables");
                Place::Variables { first, whole, offset: 0, copy: framed.map(|(_, offset)| offset) }
            }
            Some(Direct::Memory(address)) => Place::Memory(address),
            None => {
                let (frame, offset) = framed.expect("a captured local is in a frame");
                self.note_capture(id, frame, offset, is_lasting);
                let slot = self.frame_at(frame).plus(offset);
                Place::Memory(if is_lasting { self.load(ir::Type::PTR, slot).into() } else { slot })
            }
        }
    }
}
