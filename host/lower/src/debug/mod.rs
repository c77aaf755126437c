//! Notes, in a `--debug` build, where each instruction comes from and where each local lives.
//!
//! Such a build keeps every named local in memory, and the optimiser leaves its functions alone, so
//! the notes hold for the code that a backend is given. Each local opens a scope once it has its
//! value. A change of scope shows only in the next row: gdb gives a breakpoint a place in every
//! scope that has code for its line. `module` turns the notes into a module's side table.

mod module;
mod types;

use flan_check::Type;
use flan_check::tree::{self, ExprKind, LocalId, Node};
use flan_plugin_api::debug::MAX_SCOPE_DEPTH;
use flan_plugin_api::ir::{Inlining, Op, SlotId, Value};
use flan_runtime::agent::frame_abi::LINK;
use flan_syntax::{Name, Position};
use rustc_hash::FxHashSet;

use crate::emit::{Address, Lowerer};
use crate::frames::FrameBase;
use crate::scalars::scalar_type;

/// The most arguments that System V passes in general registers.
const MOST_PLAIN_PARAMETERS: usize = 6;

/// What is known of the source of one IR function.
pub struct Notes {
    position: Position,
    result: Type,
    is_plain: bool,
    rows: Vec<Row>,
    /// For each scope, the one around it and its own depth.
    scopes: Vec<(u32, usize)>,
    scope: u32,
    variables: Vec<Variable>,
    /// The slot that holds the environment, and how many frames there are from that one outward.
    environment: Option<(SlotId, u32)>,
    /// The indices of the locals that are among the variables.
    known: FxHashSet<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct Row {
    start: Value,
    position: Position,
    scope: u32,
}

struct Variable {
    name: Name,
    ty: Type,
    scope: u32,
    is_parameter: bool,
    slot: SlotId,
    offsets: Vec<u32>,
}

impl Notes {
    /// From the instruction `start` on, the code is at `position` in the current scope.
    fn add_row(&mut self, start: Value, position: Position) {
        self.push_row(Row { start, position, scope: self.scope });
    }

    fn push_row(&mut self, row: Row) {
        let key = |row: &Row| (row.position.file(), row.position.line(), row.scope);
        self.rows.pop_if(|last| last.start == row.start);
        if self.rows.last().is_none_or(|last| key(last) != key(&row)) {
            self.rows.push(row);
        }
    }

    /// Past the deepest nesting, variables share a scope.
    fn open_scope(&mut self) {
        let depth = self.scopes[self.scope as usize].1;
        if depth < MAX_SCOPE_DEPTH {
            self.scopes.push((self.scope, depth + 1));
            self.scope = self.scopes.len() as u32 - 1;
        }
    }
}

impl<'a> Lowerer<'_, 'a> {
    /// Starts the notes of the current function, if it has a source that a debugger could show.
    /// Its parameters must have been emitted, and its frame's base set, but no frame pushed for it.
    #[inline]
    pub fn start_notes(&mut self, position: Position) {
        if self.lowering.debug {
            self.start_debug_notes(position);
        }
    }

    fn start_debug_notes(&mut self, position: Position) {
        let Some(definition) = self.definition.filter(|it| module::has_source(it)) else { return };
        let environment = match self.current.frame_base {
            FrameBase::Shared(frame) => Some(frame),
            FrameBase::Own { outer, .. } => outer,
        };
        let environment = environment.map(|frame| (self.keep(frame), self.frames.len() as u32));
        // Only the optimiser can name an inlined function in the program's own backtraces.
        self.current.inlining = Inlining::NEVER;
        self.current.notes = Some(Box::new(Notes {
            position: if position == Position::NONE { definition.position } else { position },
            result: Type::UNIT,
            is_plain: false,
            rows: Vec::new(),
            scopes: vec![(0, 0)],
            scope: 0,
            variables: Vec::new(),
            environment,
            known: FxHashSet::default(),
        }));
    }

    /// Stores an address in a slot of its own, where a debugger can find it.
    fn keep(&mut self, address: Value) -> SlotId {
        let slot = self.current.ssa.builder.slot(8, 8);
        let to = self.slot_address(slot);
        self.store(to.into(), address);
        slot
    }

    pub fn note_signature(&mut self, code: tree::Function<'a>) {
        let Some(notes) = &mut self.current.notes else { return };
        let is_plain = |id: &LocalId| {
            let local = &self.locals[id.index()];
            local.name.is_some() && scalar_type(local.ty).is_some()
        };
        notes.result = code.result;
        notes.is_plain = notes.environment.is_none()
            && self.current.activation.is_none()
            && self.current.heap_entry.is_plain()
            && code.parameters.len() <= MOST_PLAIN_PARAMETERS
            && code.parameters.iter().all(is_plain)
            && (code.result == Type::UNIT || scalar_type(code.result).is_some());
    }

    /// Notes that the code of `node` starts here. The first node ends the prologue.
    #[inline(always)]
    pub fn note_node(&mut self, node: Node<'a>) {
        if let Some(notes) = &mut self.current.notes {
            let has_code = match node.kind {
                ExprKind::Block(_) => false,
                ExprKind::Zero => node.ty != Type::UNIT,
                _ => true,
            };
            let start = self.current.ssa.builder.next_value();
            if has_code && node.position != Position::NONE {
                notes.add_row(start, node.position);
            } else if notes.rows.is_empty() {
                notes.add_row(start, notes.position);
            }
        }
    }

    /// Notes that the code is back at `position`, after that of some operands.
    #[inline]
    pub fn note_position(&mut self, position: Position) {
        if let Some(notes) = &mut self.current.notes
            && !notes.rows.is_empty()
            && position != Position::NONE
        {
            notes.add_row(self.current.ssa.builder.next_value(), position);
        }
    }

    #[inline]
    pub fn noted_row(&self) -> Option<Row> {
        self.current.notes.as_ref()?.rows.last().copied()
    }

    /// Goes back to what [`Self::noted_row`] gave, as a branching form does after each arm.
    #[inline]
    pub fn restore_row(&mut self, row: Option<Row>) {
        if let (Some(row), Some(notes)) = (row, &mut self.current.notes) {
            notes.push_row(Row { start: self.current.ssa.builder.next_value(), ..row });
        }
    }

    #[inline]
    pub fn noted_scope(&self) -> Option<u32> {
        self.current.notes.as_ref().map(|notes| notes.scope)
    }

    /// Goes back to what [`Self::noted_scope`] gave.
    #[inline]
    pub fn restore_scope(&mut self, scope: Option<u32>) {
        if let (Some(scope), Some(notes)) = (scope, &mut self.current.notes) {
            notes.scope = scope;
        }
    }

    /// Whether a local must live in memory, for a debugger to read and write.
    #[inline]
    pub fn is_noted(&self, id: LocalId) -> bool {
        self.current.notes.is_some() && self.locals[id.index()].name.is_some()
    }

    /// Notes a local that has just been given its value, at `address`.
    pub fn note_local(&mut self, id: LocalId, address: Address) {
        let (slot, offsets) = match self.current.ssa.builder.op(address.base) {
            Op::SlotAddress(slot) => (slot, vec![address.offset]),
            _ => (self.keep(address.base), vec![0, address.offset]),
        };
        let local = &self.locals[id.index()];
        let (Some(notes), Some(name)) = (&mut self.current.notes, local.name) else { return };
        let is_parameter = notes.rows.is_empty();
        if !is_parameter {
            notes.open_scope();
        }
        notes.known.insert(id.index());
        let (ty, scope) = (local.ty, notes.scope);
        notes.variables.push(Variable { name, ty, scope, is_parameter, slot, offsets });
    }

    /// Notes a use of a local that is, or whose address is, at `offset` in the frame with index
    /// `frame`. A nested function shows those of the enclosing functions' locals that it uses.
    #[inline]
    pub fn note_capture(&mut self, id: LocalId, frame: u32, offset: u32, is_indirect: bool) {
        let local = &self.locals[id.index()];
        if let Some(notes) = &mut self.current.notes
            && let (Some(name), Some((slot, frames))) = (local.name, notes.environment)
            && notes.known.insert(id.index())
        {
            let links = (frame + 1..frames).map(|_| LINK);
            let offsets = [0]
                .into_iter()
                .chain(links)
                .chain([offset])
                .chain(is_indirect.then_some(0))
                .collect();
            let (ty, is_parameter) = (local.ty, false);
            notes.variables.push(Variable { name, ty, scope: 0, is_parameter, slot, offsets });
        }
    }
}
