//! Code that is cut out of a function into one of its own.
//!
//! A `fn` or a handler may run while it is already running, so it has its own frame. A `defer`'s
//! action and the body of a `restart-case` cannot, so they share their function's.

use flan_check::tree::{self, Node};
use flan_plugin_api::ir::{self, Convention, Op, SymbolId};
use flan_syntax::Position;

use crate::Key;
use crate::control::{Escapes, Exit};
use crate::emit::{Lowerer, Operand};
use crate::frames::FrameBase;
use crate::places::Place;

impl<'a> Lowerer<'_, 'a> {
    pub fn nested_symbol(&mut self) -> SymbolId {
        self.nested_count += 1;
        let owner = self.nesting_symbol();
        self.symbol(Key::Nested(owner, self.nested_count))
    }

    pub fn lambda(&mut self, code: &tree::Function<'a>, node: Node<'a>) -> Operand {
        if node.ty.is_closure() {
            if let Some(value) = self.needless_closure() {
                return value;
            }
            let symbol = self.lambda_code(code, node);
            self.resumable_closure(symbol, node);
            return Operand::pair(self.symbol_address(symbol), self.environment());
        }
        let symbol = self.stored_code(*code, |lowerer| {
            let symbol = lowerer.lambda_code(code, node);
            lowerer.note_anonymous(symbol, node);
            symbol
        });
        self.entry_address(symbol, node.ty).into()
    }

    fn lambda_code(&mut self, code: &tree::Function<'a>, node: Node<'a>) -> SymbolId {
        let symbol = self.nested_symbol();
        self.private_function(symbol, *code, node.ty.is_closure(), |lowerer, code| {
            let outer = lowerer.parameter(ir::Type::PTR);
            let parameters = lowerer.parameters_of(code);
            lowerer.run(code, parameters, Some(outer), node.position);
        });
        symbol
    }

    /// A C function of an environment and the address of a condition.
    pub fn handler(&mut self, code: tree::Function<'a>) -> SymbolId {
        let symbol = self.nested_symbol();
        self.function(symbol, Convention::C, |lowerer| {
            let (outer, condition) =
                (lowerer.parameter(ir::Type::PTR), lowerer.parameter(ir::Type::PTR));
            let condition = lowerer.read(
                &Place::Memory(condition.into()),
                lowerer.locals[code.parameters[0].index()].ty,
            );
            lowerer.run(code, smallvec::smallvec![condition], Some(outer), code.body.position);
            Vec::new()
        });
        symbol
    }

    /// A C function of the innermost frame, whose code `write` emits.
    fn sharing_frame(&mut self, position: Position, write: impl FnOnce(&mut Self)) -> SymbolId {
        let symbol = self.nested_symbol();
        // It cannot save the locals around it, which its points show too.
        self.save_locals();
        self.function(symbol, Convention::C, |lowerer| {
            lowerer.current.style = lowerer.first_style();
            lowerer.current.frame_base = FrameBase::Shared(lowerer.parameter(ir::Type::PTR));
            lowerer.start_notes(position);
            write(lowerer);
            Vec::new()
        });
        symbol
    }

    pub fn deferred_action(&mut self, action: Node<'a>) -> SymbolId {
        self.sharing_frame(action.position, |lowerer| {
            if lowerer.discard(action).is_ok() {
                lowerer.effect(Op::Return(&[]));
            }
        })
    }

    /// Cuts out a body that leaves its value, of type `ty`, at the offset `value` of the frame, and
    /// how it ended at `code`. Returns it with the exits that it may ask for.
    pub fn cut_out(
        &mut self,
        body: Node<'a>,
        ty: flan_check::Type,
        value: u32,
        code: u32,
    ) -> (SymbolId, Vec<Exit>) {
        let mut exits = Vec::new();
        let symbol = self.sharing_frame(body.position, |lowerer| {
            lowerer.current.escapes = Some(Escapes { code, exits: Vec::new() });
            let to = lowerer.frame().plus(value);
            if let Ok(result) = lowerer.value_for(body, ty, Some(to)) {
                if let Operand::Scalars(_) = result {
                    lowerer.store_value(to, ty, &result);
                }
                lowerer.escape(0);
            }
            exits = lowerer.current.escapes.take().expect("it was set").exits;
        });
        (symbol, exits)
    }
}
