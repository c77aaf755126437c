//! Makes the nodes that a rewritten body is built of.

use flan_check::Type;
use flan_check::tree::{
    Comparison, Expr, ExprKind, Local, LocalId, Node, Reentry, Resumption, Unary,
};
use flan_syntax::Position;

use super::rewrite::{Places, Rewriter};

impl<'a> Rewriter<'_, 'a> {
    /// A node with no position, so that a debugger never stops on it.
    pub(super) fn node(&self, kind: ExprKind<'a>, ty: Type) -> Node<'a> {
        self.arena.alloc(Expr { kind, ty, position: Position::NONE })
    }

    /// `original`, with other parts.
    pub(super) fn like(&self, original: Node<'a>, kind: ExprKind<'a>) -> Node<'a> {
        self.arena.alloc(Expr { kind, ..*original })
    }

    pub(super) fn list<T: Copy>(&self, items: &[T]) -> &'a [T] {
        self.arena.alloc_slice_copy(items)
    }

    pub(super) fn zero(&self, ty: Type) -> Node<'a> {
        self.node(ExprKind::Zero, ty)
    }

    pub(super) fn number(&self, number: impl Into<u64>) -> Node<'a> {
        self.node(ExprKind::Bits(number.into()), Type::I64)
    }

    pub(super) fn truth(&self, holds: bool) -> Node<'a> {
        self.node(ExprKind::Bits(holds.into()), Type::BOOL)
    }

    pub(super) fn new_local(&mut self, ty: Type) -> LocalId {
        self.locals.push(Local {
            name: None,
            ty,
            writable: false,
            assigned: false,
            address_taken: false,
            captured: false,
        });
        LocalId(self.locals.len() as u32 - 1)
    }

    /// A local that is assigned. It lives in the frame, so loops and cut-out bodies need not know.
    pub(super) fn new_variable(&mut self, ty: Type) -> LocalId {
        let id = self.new_local(ty);
        let local = &mut self.locals[id.index()];
        (local.writable, local.assigned, local.captured) = (true, true, true);
        id
    }

    pub(super) fn local(&self, id: LocalId) -> Node<'a> {
        self.node(ExprKind::Local(id), self.locals[id.index()].ty)
    }

    pub(super) fn bind(&self, id: LocalId, value: Node<'a>) -> Node<'a> {
        self.node(ExprKind::Let(id, value), Type::UNIT)
    }

    pub(super) fn set(&self, id: LocalId, value: Node<'a>) -> Node<'a> {
        self.node(ExprKind::Set(self.local(id), value), Type::UNIT)
    }

    pub(super) fn block(&self, statements: &[Node<'a>], ty: Type) -> Node<'a> {
        self.node(ExprKind::Block(self.list(statements)), ty)
    }

    pub(super) fn either(&self, test: Node<'a>, [a, b]: [Node<'a>; 2], ty: Type) -> Node<'a> {
        self.node(ExprKind::If(self.list(&[(test, a)]), b), ty)
    }

    pub(super) fn when(&self, test: Node<'a>, statement: Node<'a>) -> Node<'a> {
        self.either(test, [statement, self.zero(Type::UNIT)], Type::UNIT)
    }

    pub(super) fn compare(&self, how: Comparison, operands: &[Node<'a>]) -> Node<'a> {
        self.node(ExprKind::Compare(how, self.list(operands)), Type::BOOL)
    }

    pub(super) fn not(&self, test: Node<'a>) -> Node<'a> {
        self.node(ExprKind::Unary(Unary::Not, test), Type::BOOL)
    }

    pub(super) fn any(&self, tests: &[Node<'a>]) -> Node<'a> {
        self.node(ExprKind::Or(self.list(tests)), Type::BOOL)
    }

    pub(super) fn ask(&self, question: Reentry<'a>, ty: Type) -> Node<'a> {
        self.node(ExprKind::Reentry(question), ty)
    }

    /// Whether the frame is running, and not on its way to a place.
    pub(super) fn is_running(&self) -> Node<'a> {
        self.compare(Comparison::Equal, &[self.local(self.target), self.number(0u32)])
    }

    pub(super) fn heads_for(&self, places: &Places) -> Node<'a> {
        if places.is_empty() {
            return self.truth(false);
        }
        let operands =
            [self.number(places.start), self.local(self.target), self.number(places.end - 1)];
        self.compare(Comparison::LessOrEqual, &operands)
    }

    /// Whether code that has these places must run.
    pub(super) fn enters(&self, places: &Places) -> Node<'a> {
        self.any(&[self.is_running(), self.heads_for(places)])
    }

    pub(super) fn lost(&self) -> Node<'a> {
        match self.is_yielding() {
            true => self.step(Resumption::Unreachable, Type::NEVER),
            false => self.ask(Reentry::Lost, Type::NEVER),
        }
    }

    /// `body`, which a frame that is being entered has gone astray to reach.
    pub(super) fn once_entered(&self, body: Node<'a>) -> Node<'a> {
        if self.is_yielding() {
            return self.block(&[self.give_up_place(), body], body.ty);
        }
        self.block(&[self.when(self.local(self.is_entering), self.lost()), body], body.ty)
    }

    /// `body`, unless the frame is on its way to a place that is not among these.
    pub(super) fn only_for(&self, places: &Places, body: Node<'a>) -> Node<'a> {
        self.block(&[self.when(self.not(self.enters(places)), self.lost()), body], body.ty)
    }
}
