//! Calls and operators with a place among their operands. What has been evaluated by then goes in
//! hidden locals, so that it is carried over like any other.

use flan_check::Type;
use flan_check::tree::{Callee, ExprKind, Instance, Node, Reentry, Sink, Write};
use flan_check::walk::for_each_child;
use flan_runtime::agent::waiting_abi::{Destination, Kept, LocalRole};

use super::rewrite::Rewriter;
use super::walk::{hash_of, leaves_loop};
use super::yielding::call_of;
use crate::operands::{has_conversions, is_fixed_collection, is_pure};

/// The statements that have to run ahead of an operation.
type Before<'a> = Vec<Node<'a>>;

impl<'a> Rewriter<'_, 'a> {
    pub(super) fn operation(&mut self, node: Node<'a>) -> Node<'a> {
        if let Some(simpler) = self.is_yielding().then(|| self.simplified(node)).flatten() {
            return self.rewritten(simpler);
        }
        let mut before = Vec::new();
        let Some(flat) = self.flattened(node, &mut before) else { return node };
        match flat.kind {
            ExprKind::Call(callee, arguments) if self.is_waiting_call(flat) => {
                self.landmarks.push(hash_of(("call", self.wording().of(node))));
                match self.is_yielding() {
                    true => self.yielding_call(flat, callee, arguments, before),
                    false => self.waiting_call(flat, callee, arguments, before),
                }
            }
            _ => {
                // A block's value is a copy, which must be taken before its locals are gone.
                before.push(flat);
                let block = self.block(&before, node.ty);
                self.rewritten(block)
            }
        }
    }

    /// A hidden local with the value of `node`. `name`, unless it is empty, finds it in a version
    /// where `node` has been edited.
    pub(super) fn hidden(
        &mut self,
        node: Node<'a>,
        name: String,
        before: &mut Before<'a>,
    ) -> Node<'a> {
        let id = self.new_local(node.ty);
        self.kept.insert(id, Kept::new(name, Some(self.wording().of(node)), LocalRole::Hidden));
        before.push(self.bind(id, node));
        self.local(id)
    }

    /// An equal node that can be evaluated later, and again.
    pub(super) fn settled(&mut self, node: Node<'a>, before: &mut Before<'a>) -> Node<'a> {
        let kind = match node.kind {
            ExprKind::Zero
            | ExprKind::Bits(_)
            | ExprKind::Str(_)
            | ExprKind::Function(_)
            | ExprKind::CFunction(_)
            | ExprKind::Lambda(_) => return node,
            ExprKind::Local(id)
                if !self.locals[id.index()].assigned && !self.locals[id.index()].address_taken =>
            {
                return node;
            }
            ExprKind::FnToClosure(function) => {
                ExprKind::FnToClosure(self.settled(function, before))
            }
            // It is made after the later operands in any case.
            ExprKind::Implicit(conversion)
                if let Some(place) = node.implicit_place().filter(|it| it.root().is_place()) =>
            {
                let place = self.settled_place(place, before);
                ExprKind::Implicit(self.like(
                    conversion,
                    match conversion.kind {
                        ExprKind::Address(_) => ExprKind::Address(place),
                        _ => ExprKind::Slice { of: place, from: None, to: None },
                    },
                ))
            }
            _ => return self.hidden(node, String::new(), before),
        };
        self.like(node, kind)
    }

    /// The same place, with its pointers and indices settled.
    pub(super) fn settled_place(&mut self, place: Node<'a>, before: &mut Before<'a>) -> Node<'a> {
        let kind = match place.kind {
            ExprKind::Local(_) | ExprKind::Global(_) | ExprKind::CGlobal(_) => return place,
            ExprKind::Field(whole, field) => {
                ExprKind::Field(self.settled_place(whole, before), field)
            }
            ExprKind::Deref(pointer) => ExprKind::Deref(self.settled(pointer, before)),
            ExprKind::Index(sequence, index) => ExprKind::Index(
                self.settled_sequence(sequence, before),
                self.settled(index, before),
            ),
            _ => {
                let copy = self.hidden(place, String::new(), before);
                // A slice may be taken of it.
                self.locals.last_mut().expect("it was just made").address_taken = true;
                return copy;
            }
        };
        self.like(place, kind)
    }

    /// An Array or Vec stays a place. A slice or string is a value, read now.
    pub(super) fn settled_sequence(&mut self, node: Node<'a>, before: &mut Before<'a>) -> Node<'a> {
        if node.ty.is_aggregate() {
            self.settled_place(node, before)
        } else {
            self.settled(node, before)
        }
    }

    /// The same operation with no place in its operands. None for those forms in which a frame
    /// that waits is not entered again: `update`, `assert`, the choice of a closure, and those with an
    /// operand that may have to be made again once a Vec has grown.
    fn flattened(&mut self, node: Node<'a>, before: &mut Before<'a>) -> Option<Node<'a>> {
        use ExprKind as E;
        let mut children = Vec::new();
        for_each_child(node, |child| children.push(child));
        if children.iter().any(|child| child.ty.is_closure() && !is_plain_closure(child)) {
            return None;
        }
        // Operands after the last that waits stay where they are.
        let early = children.iter().rposition(|child| self.waits(child)).map_or(0, |last| last + 1);
        let last_write = match self.is_yielding() {
            true => early.saturating_sub(1),
            false => children.iter().rposition(|child| !is_pure(child)).unwrap_or(0),
        };
        let is_read_late = matches!(node.kind, E::Write(_) | E::Compare(..)) && !self.is_yielding();
        let is_remade = |child: &Node<'a>| {
            (child.implicit_place().is_none() && has_conversions(child))
                || (is_read_late && is_fixed_collection(child))
        };
        if children[..last_write].iter().any(is_remade) {
            return None;
        }
        for (index, child) in children[..early].iter_mut().enumerate() {
            *child = match node.kind {
                E::Set(..) | E::Combine(..) | E::Field(..) | E::Address(_) if index == 0 => {
                    self.settled_place(child, before)
                }
                E::Index(..) | E::Slice { .. } | E::Len(_) if index == 0 => {
                    self.settled_sequence(child, before)
                }
                E::Call(..) | E::Coroutine(..) | E::Write(_) | E::Compare(..) => {
                    self.settled_operand(child, before)
                }
                _ => self.settled(child, before),
            };
        }
        let new = self.list(&children);
        let kind = match node.kind {
            E::Field(_, field) => E::Field(new[0], field),
            E::Deref(_) => E::Deref(new[0]),
            E::Address(_) => E::Address(new[0]),
            E::Len(_) => E::Len(new[0]),
            E::New(_) => E::New(new[0]),
            E::Alloc(_) => E::Alloc(new[0]),
            E::Free(_) => E::Free(new[0]),
            E::Hash(_) => E::Hash(new[0]),
            E::Coroutine(..) => E::Coroutine(new[0], &new[1..]),
            E::Unary(operator, _) => E::Unary(operator, new[0]),
            E::Convert(_) => E::Convert(new[0]),
            E::Reinterpret(_) => E::Reinterpret(new[0]),
            E::Return(_) => E::Return(new[0]),
            E::Signal(_) => E::Signal(new[0]),
            E::Error(_) => E::Error(new[0]),
            E::Index(..) => E::Index(new[0], new[1]),
            E::PointerAdd(..) => E::PointerAdd(new[0], new[1]),
            E::View { .. } => E::View { pointer: new[0], len: new[1] },
            E::Set(..) => E::Set(new[0], new[1]),
            E::Combine(operator, ..) => E::Combine(operator, new[0], new[1]),
            E::Slice { from, to, .. } => {
                let last = new[new.len() - 1];
                E::Slice { of: new[0], from: from.map(|_| new[1]), to: to.map(|_| last) }
            }
            E::Array(_) => E::Array(new),
            E::Binary(operator, _) => E::Binary(operator, new),
            E::Compare(comparison, _) => E::Compare(comparison, new),
            E::Lanewise(operation, _) => E::Lanewise(operation, new),
            E::InvokeRestart(name, _) => E::InvokeRestart(name, new),
            E::Quote(template, _) => E::Quote(template, new),
            E::Call(callee, _) => call_of(callee, new),
            E::Aggregate { tag, fields } => {
                let fields = fields.iter().zip(new).map(|(field, &value)| (field.0, value));
                E::Aggregate { tag, fields: self.arena.alloc_slice_fill_iter(fields) }
            }
            E::Write(&Write { sink, pieces, .. }) => E::Write(self.arena.alloc(match sink {
                Sink::Buffer(_) => {
                    Write { sink: Sink::Buffer(new[0]), arguments: &new[1..], pieces }
                }
                _ => Write { sink, arguments: new, pieces },
            })),
            // These have no operands.
            E::Zero
            | E::Bits(_)
            | E::Str(_)
            | E::Local(_)
            | E::Global(_)
            | E::CGlobal(_)
            | E::Function(_)
            | E::CFunction(_)
            | E::Lambda(_)
            | E::Callback(_)
            | E::Captured { .. }
            | E::Defer(_)
            | E::Break(_)
            | E::Continue(_)
            | E::Site
            | E::IsLive
            | E::Element(_) => return None,
            // `rewritten` takes these apart itself, or has made them.
            E::FrameBoundary
            | E::Yield
            | E::Implicit(_)
            | E::Block(_)
            | E::Let(..)
            | E::If(..)
            | E::And(_)
            | E::Or(_)
            | E::Match(..)
            | E::Loop(_)
            | E::Catch(..)
            | E::HandlerBind(..)
            | E::WithArena(..)
            | E::Reentry(_)
            | E::Resumption(_) => return None,
            // Where the places are yields, `simplified` has replaced these.
            E::Update(_) | E::Require { .. } => return None,
            // The call that takes the closure settles its Fn.
            E::FnToClosure(_) => return None,
            // Only the prelude and the checker write these, and with operands that cannot wait.
            E::Alias(..) | E::RequireBounds { .. } | E::Rarely { .. } => return None,
        };
        Some(self.like(node, kind))
    }

    /// The callee's frame has its own parameters, so on the way to it an argument is evaluated only
    /// for one that is new.
    fn waiting_call(
        &mut self,
        call: Node<'a>,
        mut callee: Callee<'a>,
        arguments: &[Node<'a>],
        mut before: Before<'a>,
    ) -> Node<'a> {
        let wordings = arguments.iter().map(|argument| self.wording().of(argument)).collect();
        let destination = match &mut callee {
            Callee::Function(instance) => self.destination_of(*instance),
            Callee::Value(value) => {
                *value = self.settled(value, &mut before);
                Destination::Value
            }
            Callee::C { .. } => unreachable!("C has no places"),
        };
        // A closure is passed again, so the Fn that one is made of is kept, in its turn.
        let is_wrapped = |argument: &Node<'a>| matches!(argument.kind, ExprKind::FnToClosure(_));
        let early = arguments.iter().rposition(is_wrapped).map_or(0, |last| last + 1);
        // A pointer into a Vec is made once every argument that might grow the Vec has been.
        let last_write = arguments.iter().rposition(|it| !is_pure(it)).unwrap_or(0);
        let is_late = arguments[..last_write].iter().any(|it| has_conversions(it));
        let early = if is_late { early.max(last_write + 1) } else { early };
        let mut arguments = arguments.to_vec();
        for argument in &mut arguments[..early] {
            *argument = self.settled(argument, &mut before);
        }
        self.after(before, call.ty, |rewriter| {
            let mut statements = Vec::new();
            for (argument, index) in arguments.iter_mut().zip(0..) {
                if !argument.ty.is_closure() {
                    let id = rewriter.new_local(argument.ty);
                    statements.push(rewriter.bind(id, rewriter.if_needed(argument, index)));
                    *argument = rewriter.local(id);
                }
            }
            let call = rewriter.like(call, ExprKind::Call(callee, rewriter.list(&arguments)));
            statements.push(rewriter.place(call, destination, wordings));
            rewriter.block(&statements, call.ty)
        })
    }

    pub(super) fn destination_of(&self, instance: Instance) -> Destination {
        let name = self.lowering.program.definition(instance.definition).name;
        let identity = self.lowering.instance_name(instance);
        Destination::Function { name: super::stem(name).into(), identity }
    }

    fn if_needed(&self, argument: Node<'a>, index: u32) -> Node<'a> {
        let (ty, is_new) = (argument.ty, self.ask(Reentry::IsNewParameter(index), Type::BOOL));
        if leaves_loop(argument) {
            let passed_over = self.either(is_new, [self.lost(), self.zero(ty)], ty);
            return self.either(self.is_running(), [argument, passed_over], ty);
        }
        self.either(self.any(&[self.is_running(), is_new]), [argument, self.zero(ty)], ty)
    }
}

pub(super) fn is_plain_closure(node: Node<'_>) -> bool {
    use ExprKind::{FnToClosure, Function, Lambda, Local};
    matches!(node.kind, Lambda(_) | Function(_) | Local(_) | FnToClosure(_))
}
