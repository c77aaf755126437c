//! Assignment, and which places can be written or pointed to.

mod stored;
mod undecided;

use flan_syntax::{Form, Kind, Name, Span};

pub(super) use undecided::Undecided;

use super::dispatch::Head;
use super::{Reason, Want};
use crate::checker::{Checked, Checker};
use crate::tree::{Binary, Callee, Expr, ExprKind, Node, Update};
use crate::{DefKind, Program, Type, TypeKind};

impl Expr<'_> {
    /// Whether it is a place that can be written, for a root that is not a local.
    #[inline]
    pub(crate) fn is_writable_outside_frame(&self, program: &Program) -> bool {
        match self.kind {
            ExprKind::Global(id) => program.definition(id).kind == DefKind::Variable,
            ExprKind::Index(sequence, _) => sequence.ty != Type::STRING,
            kind => matches!(kind, ExprKind::Deref(_) | ExprKind::CGlobal(_)),
        }
    }
}

impl<'a> Checker<'a> {
    #[inline]
    pub(super) fn require_writable(&mut self, node: Node<'a>, span: Span) -> Checked<()> {
        let root = node.root();
        let is_writable = match root.kind {
            _ if root.ty.is_absent() => true,
            ExprKind::Local(local) => self.body.locals[local.index()].writable,
            _ => root.is_writable_outside_frame(self.program),
        };
        if is_writable {
            return Ok(());
        }
        Err(self.refuse_outer_write(root, span).unwrap_or_else(|| self.read_only(root, span)))
    }

    /// Notes that a place must be in memory.
    pub(super) fn take_address(&mut self, place: Node<'a>) {
        if let ExprKind::Field(_, field) = place.kind {
            _ = self.refuse_bit_field(field, place.position.into());
        }
        if let ExprKind::Local(local) = place.root().kind {
            self.body.locals[local.index()].address_taken = true;
        }
    }

    /// A sequence that a slice is about to be made of.
    pub(super) fn viewed(&mut self, sequence: Node<'a>) -> Checked<Node<'a>> {
        if !matches!(sequence.ty.kind(), TypeKind::Array(..)) {
            return Ok(sequence);
        }
        // A global outlives the stack of its initialiser, or of an expression that sets it, and so
        // must an Array literal that it views.
        let kind = self.definition.kind;
        let may_be_kept =
            kind.is_global() || (kind == DefKind::Expression && self.body.loops.is_empty());
        if may_be_kept && self.body.enclosing.is_empty() && !sequence.root().is_place() {
            let kept = self.node(
                ExprKind::New(sequence),
                sequence.ty.pointer(),
                sequence.position.into(),
            )?;
            return self.through_pointer(kept);
        }
        self.take_address(sequence);
        Ok(sequence)
    }

    /// Refuses a function's result if it plainly points into that function's own stack.
    pub(super) fn refuse_dangling(&mut self, result: Node<'a>) {
        if matches!(result.ty.kind(), TypeKind::Ptr(_) | TypeKind::Slice(_) | TypeKind::String) {
            result.each_source(false, 0, &mut |source, _| self.refuse_dangling_source(source));
        }
    }

    fn refuse_dangling_source(&mut self, result: Node<'a>) {
        let place = match result.kind {
            ExprKind::Reinterpret(inner) | ExprKind::Implicit(inner) => {
                return self.refuse_dangling(inner);
            }
            ExprKind::Slice { of, .. } if matches!(of.ty.kind(), TypeKind::Array(1.., _)) => of,
            ExprKind::Address(of) => of,
            _ => return,
        };
        let is_on_stack = match place.root().kind {
            ExprKind::Local(local) => self.body.belongs_to_innermost_function(local),
            _ => !place.root().is_place(),
        };
        if is_on_stack {
            let message = "this result points into the stack of the function that returns it";
            let hint = "return the value itself, or keep it in a global or in memory from `new` \
                        or `alloc`";
            self.error(result.position.into(), message, hint);
        }
    }

    pub(super) fn assigned_place(&mut self, form: &'a Form<'a>) -> Node<'a> {
        let mut place = self.expr(form, Want::Any);
        // The pointer that a call gives is no place, so what it points to is meant.
        if let ExprKind::Call(..) = place.kind {
            place = self.through_pointer(place).unwrap_or_else(|_| self.invalid());
        }
        if self.require_writable(place, form.span).is_ok()
            && let ExprKind::Local(local) = place.root().kind
        {
            self.body.locals[local.index()].assigned = true;
            self.body.locals[local.index()].address_taken |= Self::is_in_lanes(place);
            if !self.body.loops.is_empty() {
                self.body.assigned.push(local);
            }
        }
        place
    }

    fn value_for(place: Node<'a>) -> Want {
        match place.ty.is_absent() {
            true => Want::Any,
            false => Want::Exactly(place.ty, Reason(place.position, "the place has that type")),
        }
    }

    pub(super) fn set(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [place, value] = self.parts(form, "(set place value)")?;
        if place.vector().is_some() {
            return self.set_parts(place, value, form.span);
        }
        let place = self.assigned_place(place);
        let value = match (self.deciding_value(place, value)?, Self::value_for(place)) {
            (Some(node), Want::Exactly(ty, reason)) => self.coerce(node, ty, reason, value.span)?,
            (Some(node), _) => node,
            (None, want) => self.expr(value, want),
        };
        self.refuse_stored_address(value, Some(place));
        self.node(ExprKind::Set(place, value), Type::UNIT, form.span)
    }

    pub(super) fn compound_assignment(
        &mut self,
        operator: Binary,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
    ) -> Checked<Node<'a>> {
        let [place, value] = arguments else {
            return Err(self.malformed(form, "it with a place and a value"));
        };
        let place = self.assigned_place(place);
        if self.program.has_operator_methods()
            && let Some(node) = self.own_assignment(operator, place, value, form)?
        {
            return Ok(node);
        }
        self.require_operand(operator.into(), place.ty, form)?;
        let value = match place.ty.lanes() {
            Some((_, lane)) => {
                self.infer(value, Want::Like(lane)).and_then(|it| self.spread(it, place.ty))?
            }
            None => self.expr(value, Self::value_for(place)),
        };
        self.node(ExprKind::Combine(operator, place, value), Type::UNIT, form.span)
    }

    pub(super) fn update(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
    ) -> Checked<Node<'a>> {
        let [place_form, function, rest @ ..] = arguments else {
            return Err(self.malformed(form, "(update place function arguments...)"));
        };
        let place = self.assigned_place(place_form);
        let name =
            Form { span: place_form.span, kind: Kind::Symbol(Name::new("the current value")) };
        let items = self.arena.alloc_slice_copy(&[&[*function, name], rest].concat());
        let call = self.arena.alloc(Form { span: form.span, kind: Kind::List(items) });
        let (current, value) = self.scoped(|checker| {
            (checker.bind(&name, place.ty), checker.expr(call, Self::value_for(place)))
        });
        self.body.locals[current.index()].name = None;
        self.refuse_stored_address(value, Some(place));

        // The other arguments are evaluated before the place is read.
        let is_macro =
            matches!(self.head(function)?, Head::Definition(found) if found.kind == DefKind::Macro);
        let (arena, mut setup) = (self.arena, Vec::new());
        let mut hoist = |node: Node<'a>| -> Node<'a> {
            if node.ty.is_closure() {
                return node;
            }
            let local = self.temporary(node.ty);
            setup.push(&*self.arena.alloc(Expr {
                kind: ExprKind::Let(local, node),
                ty: Type::UNIT,
                ..*node
            }));
            self.arena.alloc(Expr { kind: ExprKind::Local(local), ..*node })
        };
        let kind = match value.kind {
            _ if is_macro => value.kind,
            ExprKind::Binary(operator, operands) => {
                ExprKind::Binary(operator, hoist_rest(arena, operands, hoist))
            }
            ExprKind::Call(Callee::Value(callee), operands) => {
                ExprKind::Call(Callee::Value(hoist(callee)), hoist_rest(arena, operands, hoist))
            }
            ExprKind::Call(callee, operands) => {
                ExprKind::Call(callee, hoist_rest(arena, operands, hoist))
            }
            other => other,
        };
        let (setup, value) = (arena.alloc_slice_copy(&setup), arena.alloc(Expr { kind, ..*value }));
        self.node(
            ExprKind::Update(arena.alloc(Update { place, setup, current, value })),
            Type::UNIT,
            form.span,
        )
    }
}

fn hoist_rest<'a>(
    arena: &'a flan_syntax::Bump,
    operands: &[Node<'a>],
    mut hoist: impl FnMut(Node<'a>) -> Node<'a>,
) -> &'a [Node<'a>] {
    arena.alloc_slice_fill_with(operands.len(), |index| {
        match operands[index] {
            first if index == 0 => first,
            // A later argument may yet move the place, so only its own operands are hoisted.
            operand if operand.implicit_place().is_some_and(Expr::is_place) => {
                hoist_operands(arena, operand, &mut hoist)
            }
            operand => hoist(operand),
        }
    })
}

/// Hoists the pointer and the indices of a place, or of the conversion of one.
fn hoist_operands<'a>(
    arena: &'a flan_syntax::Bump,
    node: Node<'a>,
    hoist: &mut impl FnMut(Node<'a>) -> Node<'a>,
) -> Node<'a> {
    let mut within = |inner| hoist_operands(arena, inner, hoist);
    let kind = match node.kind {
        ExprKind::Implicit(conversion) => ExprKind::Implicit(within(conversion)),
        ExprKind::Address(of) => ExprKind::Address(within(of)),
        ExprKind::Slice { of, from: None, to: None } if of.is_place() => {
            ExprKind::Slice { of: within(of), from: None, to: None }
        }
        ExprKind::Field(whole, field) => ExprKind::Field(within(whole), field),
        ExprKind::Index(whole, index) if whole.ty.is_aggregate() => {
            ExprKind::Index(within(whole), hoist(index))
        }
        ExprKind::Index(view, index) => ExprKind::Index(hoist(view), hoist(index)),
        ExprKind::Deref(pointer) => ExprKind::Deref(hoist(pointer)),
        _ => return node,
    };
    arena.alloc(Expr { kind, ..*node })
}
