//! Keeps a live frame's record true wherever the frame can be found stopped: which function and line
//! it is at, through inlined calls too, and what its locals hold.
//!
//! Nothing is written until it may be read. A local that is bound or assigned is only *unsaved*, and
//! [`Lowerer::mark`] saves such locals before a call, a check or a use of a pointer. Inside a loop even
//! that would cost every turn. There a check takes the unsaved values along to its failing path
//! (`failing_paths`), a pointer is checked for nil, and only calls are marked. So any other bad
//! pointer in a loop finds the record as the loop's start left it, which [`frame_abi::Loop`] describes.

mod assignable;
mod early_exit;
mod failing_paths;
mod held;

use flan_check::Type;
use flan_check::tree::{LocalId, Loop};
use flan_plugin_api::ir::{self, Condition, Op, Opcode, Region, Value};
use flan_runtime::agent::frame_abi::{self, Access, FRAME_MAGIC, FrameDescriptor, Point};
use flan_syntax::{Name, Position};
use smallvec::SmallVec;

pub(crate) use assignable::Birthplace;
pub(crate) use early_exit::EarlyExit;
pub use failing_paths::FailingPath;

use crate::emit::{Address, Lowerer};
use crate::live::InlinedCall;
use crate::scalars::Scalars;
use crate::{Key, Target, runtime};

const RECORD_DESCRIPTOR: u32 = 8;
const RECORD_POINT: u32 = 16;
/// No address below this is mapped. Nor is any with its top bit set, so the test is a signed one.
const FIRST_MAPPED_ADDRESS: u64 = 4096;
/// With more unsaved scalars than this, a check saves them rather than keep them all in registers.
const MAX_CARRIED_SCALARS: usize = 48;
/// With more than this, they are saved before an inner loop, since each of its checks would carry them.
const MAX_UNSAVED_AT_LOOP: usize = 24;

pub(crate) struct FrameRecord {
    pub descriptor: FrameDescriptor,
    /// The locals that are in scope, outermost first. Those of inlined calls follow their callers'.
    scope: Vec<ShownLocal>,
    /// How many of them are in the descriptor.
    described: usize,
}

impl FrameRecord {
    pub fn new(descriptor: FrameDescriptor) -> Self {
        Self { descriptor, scope: Vec::new(), described: 0 }
    }
}

/// A local's place in [`FrameRecord::scope`].
#[derive(Clone, Copy)]
pub(crate) struct Depth(u32);

impl Depth {
    /// Its bit in `PathFacts::unsaved`. A deeper local has none, and is saved as soon as it changes.
    fn bit(self) -> Option<u64> {
        1u64.checked_shl(self.0)
    }
}

#[derive(Clone, Copy)]
struct ShownLocal {
    id: LocalId,
    name: Option<Name>,
    ty: Type,
    storage: Storage,
    access: Access,
    /// Whether it is the first of an inlined call, which does not see those before it.
    starts_call: bool,
    /// Its index in the descriptor, and where its copy is in the frame, once it is described.
    entry: u32,
    offset: u32,
}

/// Where a local's value is.
#[derive(Clone, Copy)]
pub(crate) enum Storage {
    /// The frame gets a copy of these SSA variables.
    Variables { first: u32, scalars: Scalars },
    /// The frame gets this address.
    Memory(Address),
    /// The frame holds the value in any case or, if `indirect`, its address.
    Frame { offset: u32, indirect: bool },
}

/// A call whose callee is being lowered in its place.
pub(crate) struct ShownCall {
    /// Absent for the prelude's functions, which are no part of a backtrace.
    pub name: Option<String>,
    pub version: Option<frame_abi::Version>,
    /// If the callee is a closure.
    pub enclosing: Option<frame_abi::Enclosing>,
    pub site: u64,
    /// How many locals were in scope at the call.
    pub outer_locals: usize,
    /// Its index in the descriptor, once it is described.
    pub entry: Option<u32>,
}

/// The outermost loop around the code that is being lowered.
#[derive(Clone, Copy)]
pub(crate) struct OuterLoop {
    /// Its index in the descriptor, and that of a point that stands for anywhere in it.
    entry: u32,
    point: u32,
}

/// What the frame's record was last made to show, and in which block.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct LastPoint {
    block: u32,
    line: u32,
    innermost_local: Option<u32>,
    inlined: Option<u32>,
}

type Copies = SmallVec<[(u32, Value); 16]>;

impl<'a> Lowerer<'_, 'a> {
    #[inline]
    pub fn has_record(&self) -> bool {
        self.frames.last().is_some_and(|frame| frame.record.is_some())
    }

    fn record(&mut self) -> &mut FrameRecord {
        self.innermost_frame().record.as_mut().expect("it has a record")
    }

    /// Makes the current function's record one that the agent will find.
    pub fn open_record(&mut self, position: Position) {
        let (frame, symbol) = (self.frame(), self.symbol(Key::Frame(self.current.symbol)));
        let descriptor = self.symbol_address(symbol);
        self.store_volatile(frame.plus(RECORD_DESCRIPTOR), descriptor);
        self.mark(position);
        let address = self.bitcast(frame.base, ir::Type::I64);
        let seal = self.binary_with(Opcode::XOR, address, FRAME_MAGIC);
        self.store_volatile(frame, seal);
    }

    /// Comes before each `return` of a function that has its own frame.
    pub fn leave_frame(&mut self) {
        if self.has_record() {
            let (frame, zero) = (self.frame(), self.word(0u64));
            self.store_volatile(frame, zero);
        }
    }

    /// Adds a local to those that the record shows.
    pub fn show_in_record(&mut self, id: LocalId, storage: Storage) -> Depth {
        let local = self.locals[id.index()];
        let access = match self.variables_of(id) {
            _ if !local.writable => Access::ReadOnly,
            Some(_) => Access::Copy,
            None => Access::Home,
        };
        self.show_as(id, local.name, local.ty, (storage, access))
    }

    fn show_as(
        &mut self,
        id: LocalId,
        name: Option<Name>,
        ty: Type,
        (storage, access): (Storage, Access),
    ) -> Depth {
        let count = self.shown_locals();
        let starts_call =
            self.current.inlined.last().is_some_and(|call| call.shown.outer_locals == count);
        let depth = Depth(count as u32);
        let shown = ShownLocal { id, name, ty, storage, access, starts_call, entry: 0, offset: 0 };
        self.record().scope.push(shown);
        self.note_change(depth);
        depth
    }

    /// How many locals the record shows here.
    #[inline]
    pub fn shown_locals(&self) -> usize {
        self.frames.last().and_then(|frame| frame.record.as_ref()).map_or(0, |it| it.scope.len())
    }

    /// Whether that is the place of this local, which may instead be an enclosing function's.
    pub fn shows_at(&self, depth: Depth, id: LocalId) -> bool {
        let record = self.frames.last().and_then(|frame| frame.record.as_ref());
        record.and_then(|record| record.scope.get(depth.0 as usize)).is_some_and(|it| it.id == id)
    }

    /// Ends the scope of all but the first `count` of them.
    #[inline]
    pub fn hide_locals(&mut self, count: usize) {
        if let Some(record) = &mut self.innermost_frame().record {
            record.scope.truncate(count);
            record.described = record.described.min(count);
        }
    }

    /// Comes after a shown local has been given a value.
    pub fn note_change(&mut self, depth: Depth) {
        match depth.bit() {
            Some(bit) => self.current.ssa.facts.unsaved |= bit,
            None => {
                self.describe_locals();
                let mut copies = Copies::new();
                self.add_copies(depth.0 as usize, &mut copies);
                self.store_copies(&copies);
            }
        }
    }

    /// Puts the locals in scope in the descriptor, and gives them room in the frame.
    fn describe_locals(&mut self) {
        for depth in self.record().described..self.shown_locals() {
            let ShownLocal { id, name, ty, storage, access, starts_call, .. } =
                self.record().scope[depth];
            let (offset, indirect) = match storage {
                Storage::Variables { .. } => (self.reserve(ty.size(), ty.align().min(8)), false),
                Storage::Memory(_) => (self.reserve(8, 8), true),
                Storage::Frame { offset, indirect } => (offset, indirect),
            };
            let (name, ty) = (name.map_or("", Name::text).into(), self.type_id(ty));
            let FrameRecord { descriptor, scope, described } = self.record();
            let outer = scope[..depth].last().filter(|_| !starts_call).map(|outer| outer.entry);
            (scope[depth].entry, scope[depth].offset) = (descriptor.locals.len() as u32, offset);
            let local =
                frame_abi::Local { name, number: id.0, outer, offset, indirect, ty, access };
            descriptor.locals.push(local);
            *described = depth + 1;
        }
    }

    fn add_copies(&mut self, depth: usize, copies: &mut Copies) {
        let ShownLocal { storage, offset, .. } = self.record().scope[depth];
        match storage {
            Storage::Variables { first, scalars } => {
                let values = (first..).map(|variable| self.current.ssa.get(variable));
                copies.extend(scalars.iter().map(|(within, _)| offset + within).zip(values));
            }
            Storage::Memory(address) => copies.push((offset, self.pointer(address))),
            Storage::Frame { .. } => {}
        }
    }

    /// What must be stored, and where in the frame, for it to hold every local in scope.
    fn unsaved_copies(&mut self) -> Copies {
        self.describe_locals();
        let (mut copies, mut unsaved) = (Copies::new(), self.current.ssa.facts.unsaved);
        while unsaved != 0 && (unsaved.trailing_zeros() as usize) < self.shown_locals() {
            self.add_copies(unsaved.trailing_zeros() as usize, &mut copies);
            unsaved &= unsaved - 1;
        }
        copies
    }

    fn store_copies(&mut self, copies: &[(u32, Value)]) {
        if !copies.is_empty() {
            let frame = self.frame();
            for &(offset, value) in copies {
                self.store(frame.plus(offset), value);
                // Only the agent reads a copy, so it is no sequence's header to any load.
                self.current.ssa.builder.set_region(Region::CONTENT);
            }
        }
    }

    /// Brings the frame's copies of its locals up to date.
    pub fn save_locals(&mut self) {
        if self.has_record() {
            let copies = self.unsaved_copies();
            self.store_copies(&copies);
            self.current.ssa.facts.unsaved = 0;
        }
    }

    /// The site that the record shows for `position`. In the prelude it is that of the user's call.
    pub fn shown_site(&self, position: Position) -> u64 {
        self.hidden_call().map_or(self.lasting_site(position), |call| call.shown.site)
    }

    /// The call by which the innermost function that is shown has led here, if this is not its own code.
    /// Calls further out may be hidden too, since the prelude calls the user's methods.
    fn hidden_call(&self) -> Option<&InlinedCall> {
        self.current.inlined.iter().rev().take_while(|call| call.shown.name.is_none()).last()
    }

    /// The innermost local in scope and the innermost inlined call, as the descriptor numbers them.
    /// The locals must be described.
    fn surroundings(&mut self) -> (Option<u32>, Option<u32>) {
        let record = self.frames.last_mut().and_then(|frame| frame.record.as_mut());
        let FrameRecord { descriptor, scope, .. } = record.expect("it has a record");
        let (mut first_local, mut inlined) = (0, None);
        for call in self.current.inlined.iter_mut().map(|call| &mut call.shown) {
            let Some(name) = &call.name else { continue };
            let innermost_local = scope[first_local..call.outer_locals].last().map(|it| it.entry);
            inlined = Some(*call.entry.get_or_insert_with(|| {
                let (name, version, enclosing) =
                    (name.clone(), call.version.take(), call.enclosing);
                let call = Point { site: call.site, innermost_local, inlined, ..Point::default() };
                descriptor.inlined.push(frame_abi::InlinedCall { name, version, call, enclosing });
                descriptor.inlined.len() as u32 - 1
            }));
            first_local = call.outer_locals;
        }
        (scope[first_local..].last().map(|local| local.entry), inlined)
    }

    fn add_point(&mut self, position: Position, in_loop: Option<u32>) -> u32 {
        let ((innermost_local, inlined), site) = (self.surroundings(), self.shown_site(position));
        let place = self.innermost_frame().waiting.as_ref().and_then(|waiting| waiting.place);
        let points = &mut self.record().descriptor.points;
        points.push(Point { site, innermost_local, place, inlined, in_loop });
        points.len() as u32 - 1
    }

    fn store_point(&mut self, point: u32) {
        let (frame, point) = (self.frame(), self.constant(ir::Type::I32, point.into()));
        self.store_volatile(frame.plus(RECORD_POINT), point);
        self.current.ssa.builder.set_region(Region::CONTENT);
    }

    /// Makes the record true for code at `position`.
    #[inline]
    pub fn mark(&mut self, position: Position) {
        self.note_position(position);
        if self.has_record() {
            self.mark_record(position);
        }
    }

    fn mark_record(&mut self, position: Position) {
        self.save_locals();
        let (innermost_local, inlined) = self.surroundings();
        let line = self.hidden_call().map_or(position, |call| call.position).line();
        let point = LastPoint { block: self.current.ssa.blocks, line, innermost_local, inlined };
        if self.current.last_point.replace(point) != Some(point) {
            let point = self.add_point(position, self.current.outer_loop.map(|it| it.entry));
            self.store_point(point);
        }
    }

    /// Comes before a use of memory that may not be there.
    #[inline]
    pub fn mark_access(&mut self, position: Position) {
        match self.current.outer_loop {
            None => self.mark(position),
            Some(_) => self.note_position(position),
        }
    }

    /// Comes before a use of the memory `offset` bytes past a pointer of the user's.
    pub fn mark_dereference(&mut self, pointer: Value, offset: u32, position: Position) {
        self.mark_access(position);
        if self.current.outer_loop.is_some() && self.may_be_nil(pointer) {
            let address = self.bitcast(pointer, ir::Type::I64);
            let is_bad = self.compare_with(Condition::LT, address, FIRST_MAPPED_ADDRESS);
            let offset = self.word(offset);
            self.fail_if(is_bad, runtime::flan_bad_pointer, position, [pointer, offset]);
        }
    }

    fn may_be_nil(&self, pointer: Value) -> bool {
        let op = self.current.ssa.builder.op(pointer);
        if let Op::Element { base, index, scale: 1 } = op
            && self.known(index).is_some()
        {
            return self.may_be_nil(base);
        }
        // The prelude's own pointers into a collection go with an index that it has checked.
        !matches!(op, Op::Element { .. } | Op::SlotAddress(_) | Op::SymbolAddress(_))
    }

    /// Runs `call`, which calls the C function `symbol`. A fault in the user's C is shown just as it is, in
    /// a loop too.
    pub fn marked_for_c<T>(
        &mut self,
        symbol: Name,
        position: Position,
        call: impl FnOnce(&mut Self) -> T,
    ) -> T {
        if self.has_record() && flan_check::tree::Callee::is_maths(symbol) {
            // It cannot fail.
            self.note_position(position);
            return call(self);
        }
        let Some(outer_loop) = self.current.outer_loop.filter(|_| !self.in_prelude()) else {
            self.mark(position);
            return call(self);
        };
        self.save_locals();
        let point = self.add_point(position, None);
        self.store_point(point);
        let result = call(self);
        self.store_point(outer_loop.point);
        self.current.last_point = None;
        result
    }

    /// Runs `lower`, which lowers a loop. Within another, locals stay unsaved through it, unless it
    /// `makes_calls` and would save them in every turn.
    pub fn recorded_loop<T>(
        &mut self,
        repeated: &Loop<'a>,
        position: Position,
        makes_calls: bool,
        lower: impl FnOnce(&mut Self) -> T,
    ) -> T {
        if !self.has_record() {
            return lower(self);
        }
        let outer = self.current.outer_loop;
        if outer.is_none() || makes_calls || self.unsaved_copies().len() > MAX_UNSAVED_AT_LOOP {
            self.save_locals();
        }
        if outer.is_none() && !self.lowering.debug {
            let assigned = repeated.assigned.iter().filter_map(|&id| self.depth_of(id));
            let assigned = Vec::from_iter(assigned.map(|depth| depth.0 as usize));
            let entry = self.record().descriptor.loops.len() as u32;
            let point = self.add_point(position, Some(entry));
            let FrameRecord { descriptor, scope, .. } = self.record();
            let changing = assigned.into_iter().map(|depth| scope[depth].entry).collect();
            descriptor.loops.push(frame_abi::Loop { start: point, changing });
            self.store_point(point);
            self.current.outer_loop = Some(OuterLoop { entry, point });
        }
        let result = lower(self);
        self.current.outer_loop = outer;
        result
    }

    /// At the top of a loop, what any turn assigns may be unsaved.
    pub fn note_assignments(&mut self, repeated: &Loop<'a>) {
        for &id in repeated.assigned {
            let depth = self.variables_of(id).and(self.depth_of(id));
            self.current.ssa.facts.unsaved |= depth.and_then(Depth::bit).unwrap_or(0);
        }
    }

    /// Emits a `fail_if` that leaves the record true if it fails.
    pub fn check(
        &mut self,
        condition: Value,
        callee: ir::SymbolId,
        arguments: &[Value],
        position: Position,
    ) {
        let Some(outer_loop) = self.current.outer_loop else {
            self.mark(position);
            return self.effect(Op::FailIf { condition, callee, arguments });
        };
        let mut copies = self.unsaved_copies();
        if copies.len() > MAX_CARRIED_SCALARS {
            self.save_locals();
            copies.clear();
        }
        let point = self.add_point(position, Some(outer_loop.entry));
        let arguments = self.with_failing_path(arguments, point, &copies);
        self.effect(Op::FailIf { condition, callee, arguments: &arguments });
    }

    /// Emits a `call_if`, with the record true if the call is made.
    pub fn call_rarely(
        &mut self,
        condition: Value,
        callee: ir::SymbolId,
        arguments: &[Value],
        position: Position,
    ) {
        let call = |lowerer: &mut Self| {
            lowerer.mark(position);
            lowerer.effect(Op::CallIf { condition, callee, arguments });
        };
        if self.has_record() { self.rarely(condition, call) } else { call(self) }
    }

    /// Emits code that is out of the way, and runs only if `condition` holds.
    pub fn rarely(&mut self, condition: Value, emit: impl FnOnce(&mut Self)) {
        let (after, rare) = (self.label(), self.label());
        self.current.ssa.branch(condition, rare, after);
        if self.current.ssa.place(rare, true).is_ok() {
            emit(self);
            self.jump(after);
        }
        self.reach(after).ok();
    }

    /// Lets an interrupt, or a macro's time limit, stop the code here. At the end of a loop's turn, the
    /// locals that the loop has `assigned` can then be assigned from the break loop too.
    pub fn poll(&mut self, position: Position, assigned: &[LocalId]) {
        // A thread that was unwound in the middle of `std:thread` could leave a lock held.

        if matches!(self.lowering.target, Target::Program)
            || self.in_prelude()
            || self.in_std_thread()
        {
            return;
        }
        self.current.ssa.facts.guard_holds = false;
        let is_asked = |lowerer: &mut Self| {
            let flag = lowerer.runtime_address(runtime::flan_poll_flag);
            let flag = lowerer.load_volatile(ir::Type::I32, flag);
            lowerer.compare_with(Condition::NE, flag, 0)
        };
        // A `call_if` saves the registers itself, which a plain call would make the loop do. Even in the rare
        // block it reads the flag again: given a condition known to hold, it would be made a plain call.
        let stop = |lowerer: &mut Self| {
            lowerer.mark(position);
            let (condition, site) = (is_asked(lowerer), lowerer.site(position));
            lowerer.call_runtime_if(condition, runtime::flan_poll, [site]);
        };
        if self.has_record() && !self.lowering.debug {
            let condition = is_asked(self);
            self.rarely(condition, |lowerer| {
                stop(lowerer);
                lowerer.reload_locals(assigned);
            });
        } else {
            stop(self);
        }
    }
}
