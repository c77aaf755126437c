//! Atomic accesses and thread variables.

use flan_runtime::abi::ATOMIC_PREFIX;
use flan_syntax::{Form, Kind, Name, Span};

use super::Want;
use crate::checker::{Checked, Checker};
use crate::tree::{Callee, ExprKind, Instance, Node};
use crate::{Type, TypeKind};

impl<'a> Checker<'a> {
    /// False only if the program has no way to start a thread: it declares and exports no C symbol, not even by
    /// importing `std:thread`, and cannot come to.
    pub(super) fn may_have_threads(&self) -> bool {
        self.is_live() || self.program.crosses_to_c()
    }

    /// The running thread's copy of the thread variable `global`, as a place.
    pub(super) fn own_copy(&mut self, global: Node<'a>, span: Span) -> Checked<Node<'a>> {
        let (ty, definition) = (global.ty, self.prelude("own-copy").id);
        self.declaration(definition, span)?;
        let address = self.node(ExprKind::Address(global), ty.pointer(), span)?;
        let instance = Instance { definition, arguments: Type::list(&[ty]) };
        let copy = self.call_node(instance, self.nodes([address]), ty.pointer(), span)?;
        self.node(ExprKind::Deref(copy), ty, span)
    }

    /// Every operation but `:store` gives the old value.
    pub(super) fn atomic(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        const USAGE: &str = "(%atomic :operation pointer operands...)";
        let Some([_, Form { kind: Kind::Keyword(name), .. }, pointer, operands @ ..]) = form.list()
        else {
            return Err(self.malformed(form, USAGE));
        };
        let operation = match (name.text(), operands.len()) {
            (operation @ "load", 0) | (operation @ ("store" | "add" | "swap"), 1) => operation,
            ("compare-swap", 2) => "compare_swap",
            _ => return Err(self.malformed(form, USAGE)),
        };
        let pointer = self.infer(pointer, Want::Any)?;
        let Some(ty) = pointer.ty.pointee() else { return Err(self.malformed(form, USAGE)) };
        if ty == Type::BOOL && operation == "add" {
            let hint = "use `store`, `swap` or `compare-swap`";
            return Err(self.error(form.span, "a bool cannot be added to", hint));
        }
        if !matches!(ty.kind(), TypeKind::Int(_) | TypeKind::Ptr(_)) && ty != Type::BOOL {
            let message = format!("an Atomic holds an integer, a bool or a pointer, not {ty}");
            return Err(self.error(form.span, message, "guard other values with a Mutex"));
        }
        let want = Want::exactly(if operation == "add" { Type::I64 } else { ty });
        let mut arguments = vec![pointer];
        arguments.extend(operands.iter().map(|operand| self.expr(operand, want)));
        let symbol = Name::new(&[ATOMIC_PREFIX, operation].concat());
        let callee = Callee::C { symbol, variadic: false };
        let call = ExprKind::Call(callee, self.arena.alloc_slice_copy(&arguments));
        self.node(call, if operation == "store" { Type::UNIT } else { ty }, form.span)
    }
}
