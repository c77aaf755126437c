//! Blocks, branches, and the ways of leaving them.

use flan_check::Type;
use flan_check::tree::{ExprKind, LoopId, Node, Unary};
use flan_plugin_api::ir::{self, Callee, Convention, Op, SymbolId, Value};

use crate::debug::Row;
use crate::emit::{Address, Lowerer, Operand};
use crate::live::{Outcome, Style};
use crate::places::Place;
use crate::runtime;
use crate::ssa::{Diverged, Flow, Label};

/// A record on the runtime's chain, which must be taken off on every way out.
#[derive(Clone, Copy)]
pub(crate) struct Cleanup {
    pub record: Value,
    /// A `defer`'s action.
    pub action: Option<SymbolId>,
}

#[derive(Clone, Copy)]
pub(crate) struct OpenLoop {
    pub id: LoopId,
    pub next: Label,
    pub end: Label,
    pub cleanups: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Exit {
    Break(LoopId),
    Continue(LoopId),
    /// The value is in the frame.
    Return,
    /// A resumable form yields.
    Suspend,
}

/// How a cut-out body tells its function to go on leaving: it stores 0 if it ran to its end, or
/// else one more than the index of an exit.
pub(crate) struct Escapes {
    pub code: u32,
    pub exits: Vec<Exit>,
}

/// Where the arms of a branching form meet.
#[derive(Clone, Copy)]
pub(crate) struct Join {
    pub label: Label,
    ty: Type,
    pub memory: Option<Address>,
    row: Option<Row>,
}

/// Whether a node surely ends in an error or an exit from the program.
pub(crate) fn is_cold(node: Node<'_>) -> bool {
    match node.kind {
        ExprKind::Block([.., last]) => is_cold(last),
        ExprKind::Error(_) | ExprKind::InvokeRestart(..) => true,
        ExprKind::Call(..) => node.ty == Type::NEVER,
        _ => false,
    }
}

impl<'a> Lowerer<'_, 'a> {
    pub fn block(
        &mut self,
        statements: &[Node<'a>],
        ty: Type,
        destination: Option<Address>,
    ) -> Flow<Operand> {
        let (last, rest) = statements.split_last().expect("a block has a value");
        self.cleaned(|lowerer| {
            lowerer.scope(|lowerer| {
                lowerer.statements(rest)?;
                lowerer.value_for(last, ty, destination)
            })
        })
    }

    /// Runs `lower`, then the cleanups that it added.
    #[inline]
    pub fn cleaned<T>(&mut self, lower: impl FnOnce(&mut Self) -> Flow<T>) -> Flow<T> {
        let outer = self.current.cleanups.len();
        let result = lower(self);
        if result.is_ok() {
            self.clean_up_to(outer);
        }
        self.current.cleanups.truncate(outer);
        result
    }

    fn clean_up_to(&mut self, depth: usize) {
        for index in (depth..self.current.cleanups.len()).rev() {
            let Cleanup { record, action } = self.current.cleanups[index];
            self.call_runtime(runtime::flan_pop, [record]);
            if let Some(action) = action {
                self.save_locals();
                let environment = self.environment();
                self.call(Callee::Symbol(action), Convention::C, &[environment]);
                self.current.last_point = None;
            }
        }
    }

    pub fn start_join(&mut self, ty: Type, destination: Option<Address>) -> Join {
        let memory = self.scratch.scalars(ty).is_none().then(|| self.destination(destination, ty));
        Join { label: self.label(), ty, memory, row: self.noted_row() }
    }

    /// Evaluates one arm, and jumps to the join with its value.
    pub fn arm(&mut self, join: &Join, result: Node<'a>) -> Diverged {
        if let Ok(value) = self.value_for(result, join.ty, join.memory) {
            self.jump_with(join.label, value.scalars());
        }
        self.restore_row(join.row);
        Diverged
    }

    /// Jumps to the join with a value that is already there.
    pub fn arm_value(&mut self, join: &Join, value: Operand) -> Diverged {
        let value = self.owned(value, join.ty, join.memory);
        self.jump_with(join.label, value.scalars())
    }

    pub fn end_join(&mut self, join: Join) -> Flow<Operand> {
        let values = self.current.ssa.place(join.label, false)?;
        Ok(join.memory.map_or(Operand::Scalars(values), Operand::Memory))
    }

    pub fn conditional(
        &mut self,
        arms: &[(Node<'a>, Node<'a>)],
        otherwise: Node<'a>,
        ty: Type,
        destination: Option<Address>,
    ) -> Flow<Operand> {
        let join = self.start_join(ty, destination);
        let has_else =
            ty != Type::UNIT || !matches!(otherwise.kind, ExprKind::Zero) || arms.is_empty();
        let rest = arms.iter().enumerate().try_for_each(|(index, &(test, result))| {
            let is_last = index + 1 == arms.len();
            let next = (has_else || !is_last).then(|| self.label());
            let then = self.label();
            self.branch(test, then, next.unwrap_or(join.label));
            if self.current.ssa.place(then, is_cold(result)).is_ok() {
                self.arm(&join, result);
            }
            self.current.ssa.place(next.ok_or(Diverged)?, is_last && is_cold(otherwise)).map(drop)
        });
        if rest.is_ok() {
            self.arm(&join, otherwise);
        }
        self.end_join(join)
    }

    /// Evaluates a bool by jumping to one of two labels.
    pub fn branch(&mut self, test: Node<'a>, on_true: Label, on_false: Label) -> Diverged {
        if let Some(pace) = self.smooth_piece(test) {
            return self.guarded(pace, |lowerer| lowerer.branch(test, on_true, on_false));
        }
        // A plain build inlines what has been optimised, so its tests are never this deep.
        let is_inlined = !self.current.inlined.is_empty() && self.current.style != Style::AsWritten;
        match test.kind {
            ExprKind::Call(callee, arguments)
                if let Some(plan) = self.plan_to_inline(callee, arguments) =>
            {
                self.inlined_branch(&plan, test, arguments, Outcome::Branch(on_true, on_false))
            }
            ExprKind::Block([rest @ .., last]) if is_inlined => self.scope(|lowerer| {
                let done = lowerer.statements(rest);
                done.map_or(Diverged, |()| lowerer.branch(last, on_true, on_false))
            }),
            ExprKind::If(arms, otherwise) if is_inlined => {
                let rest = arms.iter().try_for_each(|&(test, result)| {
                    let (next, then) = (self.label(), self.label());
                    self.branch(test, then, next);
                    if self.current.ssa.place(then, is_cold(result)).is_ok() {
                        self.branch(result, on_true, on_false);
                    }
                    self.reach(next)
                });
                rest.map_or(Diverged, |()| self.branch(otherwise, on_true, on_false))
            }
            ExprKind::Bits(0) | ExprKind::Or([]) => self.jump(on_false),
            ExprKind::Bits(_) | ExprKind::And([]) => self.jump(on_true),
            ExprKind::Unary(Unary::Not, inner) => self.branch(inner, on_false, on_true),
            ExprKind::And([rest @ .., last]) | ExprKind::Or([rest @ .., last]) => {
                let undecided = rest.iter().try_for_each(|operand| {
                    let next = self.label();
                    match test.kind {
                        ExprKind::And(_) => self.branch(operand, next, on_false),
                        _ => self.branch(operand, on_true, next),
                    };
                    self.reach(next)
                });
                undecided.map_or(Diverged, |()| self.branch(last, on_true, on_false))
            }
            _ => self
                .scalar(test)
                .map_or(Diverged, |truth| self.current.ssa.branch(truth, on_true, on_false)),
        }
    }

    /// The value of an `and` or an `or`.
    pub fn truth(&mut self, test: Node<'a>) -> Flow<Value> {
        self.decided(|lowerer, on_true, on_false| lowerer.branch(test, on_true, on_false))
    }

    /// The bool that says which of two labels `decide` jumps to.
    pub fn decided(
        &mut self,
        decide: impl FnOnce(&mut Self, Label, Label) -> Diverged,
    ) -> Flow<Value> {
        let (join, on_true, on_false) = (self.label(), self.label(), self.label());
        decide(self, on_true, on_false);
        for (label, bits) in [(on_true, 1), (on_false, 0)] {
            if self.reach(label).is_ok() {
                let truth = self.constant(ir::Type::I8, bits);
                self.jump_with(join, &[truth]);
            }
        }
        Ok(self.current.ssa.place(join, false)?[0])
    }

    pub fn return_node(&mut self, value: Node<'a>) -> Diverged {
        if let Some(diverged) = self.inlined_return(value) {
            return diverged;
        }
        let ty = self.innermost_frame().result;
        if self.current.escapes.is_none() {
            let value = self.value_for(value, ty, self.current.result_address);
            return value.map_or(Diverged, |value| self.return_values(value.scalars()));
        }
        let known = self.innermost_frame().returned;
        let offset = known.unwrap_or_else(|| self.reserve(ty.size(), ty.align()));
        self.innermost_frame().returned = Some(offset);
        self.value_for(value, ty, None).map_or(Diverged, |value| {
            let to = self.frame().plus(offset);
            self.store_value(to, ty, &value);
            self.exit(Exit::Return)
        })
    }

    fn return_values(&mut self, values: &[Value]) -> Diverged {
        self.clean_up_to(0);
        if self.current.heap_entry.passed.is_some() {
            return self.return_resumed(values);
        }
        self.leave_frame();
        self.effect(Op::Return(values));
        Diverged
    }

    pub fn exit(&mut self, exit: Exit) -> Diverged {
        if exit == Exit::Suspend {
            return self.suspend();
        }
        let is_target =
            |open: &&OpenLoop| exit == Exit::Break(open.id) || exit == Exit::Continue(open.id);
        if let Some(&open) = self.current.loops.iter().rfind(is_target) {
            self.clean_up_to(open.cleanups);
            return self.jump(if let Exit::Break(_) = exit { open.end } else { open.next });
        }
        if self.current.escapes.is_none() {
            let frame = self.innermost_frame();
            let (ty, offset) = (frame.result, frame.returned.expect("a cut-out body has returned"));
            let returned = Place::Memory(self.frame().plus(offset));
            let value = self.read(&returned, ty);
            let value = self.owned(value, ty, self.current.result_address);
            return self.return_values(value.scalars());
        }
        self.escape_to(exit)
    }

    /// Ends a cut-out body, and has its function go on leaving.
    pub fn escape_to(&mut self, exit: Exit) -> Diverged {
        let exits = &mut self.current.escapes.as_mut().expect("the body is cut out").exits;
        if !exits.contains(&exit) {
            exits.push(exit);
        }
        let code = exits.iter().take_while(|&&known| known != exit).count() + 1;
        self.escape(code as u64)
    }

    /// Ends a cut-out body.
    pub fn escape(&mut self, code: u64) -> Diverged {
        self.clean_up_to(0);
        let offset = self.current.escapes.as_ref().expect("the body is cut out").code;
        let (frame, code) = (self.frame(), self.word(code));
        self.store(frame.plus(offset), code);
        self.effect(Op::Return(&[]));
        Diverged
    }
}
