//! `defer`, handlers, restarts and arenas: records on the runtime's chain. Code that uses none of
//! them pays nothing.

use flan_check::tree::{self, Clause, ExprKind, Node};
use flan_check::{Field, Type};
use flan_plugin_api::ir::{self, SymbolId, Value};
use flan_runtime::abi::{RECORD_SIZE, type_id};
use flan_syntax::{Name, Position};

use crate::control::Cleanup;
use crate::describe::parameters_descriptor;
use crate::emit::{Address, Lowerer, Operand};
use crate::places::Place;
use crate::runtime;
use crate::ssa::{Diverged, Flow};

/// Lays out a restart's arguments one after another. Returns them and their size.
fn packed(arguments: impl Iterator<Item = (Option<Name>, Type)>) -> (Vec<Field>, u32) {
    let mut size = 0u32;
    let fields = arguments.map(|(name, ty)| {
        let offset = size.next_multiple_of(ty.align());
        size = offset + ty.size();
        Field::new(name.unwrap_or_else(|| Name::new("_")), ty, offset)
    });
    (fields.collect(), size)
}

impl<'a> Lowerer<'_, 'a> {
    /// The number by which the runtime tells these types from others.
    fn kind_of(&mut self, types: impl Iterator<Item = Type>) -> Value {
        self.word(type_id(&types.map(|ty| format!("{ty:#}")).collect::<Vec<_>>().join(" ")))
    }

    /// Room for a record, which the caller puts on the chain. The enclosing [`Self::cleaned`] takes it off.
    fn chain_record(&mut self, action: Option<SymbolId>) -> Value {
        let record = self.stack(RECORD_SIZE, 8).base;
        self.current.cleanups.push(Cleanup { record, action });
        record
    }

    pub fn defer(&mut self, action: Node<'a>) {
        let action = self.deferred_action(action);
        let (code, environment) = (self.symbol_address(action), self.environment());
        let record = self.chain_record(Some(action));
        self.call_runtime(runtime::flan_defer_push, [record, code, environment]);
    }

    pub fn with_arena(
        &mut self,
        arena: Node<'a>,
        body: Node<'a>,
        destination: Option<Address>,
    ) -> Flow<Operand> {
        let arena = self.scalar(arena)?;
        self.cleaned(|lowerer| {
            let record = lowerer.chain_record(None);
            lowerer.call_runtime(runtime::flan_arena_push, [record, arena]);
            lowerer.value_for(body, body.ty, destination)
        })
    }

    pub fn handler_bind(
        &mut self,
        handlers: &[tree::Function<'a>],
        body: Node<'a>,
        destination: Option<Address>,
    ) -> Flow<Operand> {
        let mut words = Vec::new();
        for &handler in handlers {
            let (code, ty) = (self.handler(handler), self.locals[handler.parameters[0].index()].ty);
            words.extend([self.kind_of([ty].into_iter()), self.symbol_address(code)]);
        }
        let (table, count) = (self.table(&words), self.word(handlers.len() as u64));
        let environment = self.environment();
        self.cleaned(|lowerer| {
            let record = lowerer.chain_record(None);
            lowerer.call_runtime(runtime::flan_handler_push, [record, table, count, environment]);
            lowerer.value_for(body, body.ty, destination)
        })
    }

    /// `handler-case` or `restart-case`. The runtime calls the body, and says how it ended.
    pub fn catch(
        &mut self,
        body: Node<'a>,
        clauses: &[Clause<'a>],
        ty: Type,
        position: Position,
        destination: Option<Address>,
    ) -> Flow<Operand> {
        let locals = self.locals;
        let parameters = |clause: &Clause<'_>| {
            packed(
                clause.parameters.iter().map(|id| (locals[id.index()].name, locals[id.index()].ty)),
            )
        };
        let parameters: Vec<_> = clauses.iter().map(parameters).collect();
        let mut words = Vec::new();
        for (clause, (fields, size)) in clauses.iter().zip(&parameters) {
            let kind = self.kind_of(fields.iter().map(|field| field.ty));
            match clause.restart.map(Name::text) {
                None => words.extend([kind, self.word(*size)]),
                Some(name) => {
                    let descriptor = self.bytes(&parameters_descriptor(name, fields, *size));
                    words.extend([
                        self.bytes(name.as_bytes()),
                        self.word(name.len() as u64),
                        kind,
                        descriptor,
                    ]);
                }
            }
        }
        let (value, code) = (self.reserve(ty.size(), ty.align()), self.reserve(8, 8));
        let (function, exits) = self.cut_out(body, ty, value, code);
        let received = self.stack(parameters.iter().map(|&(_, size)| size).max().unwrap_or(0), 8);
        self.mark(position);
        let arguments = [
            self.symbol_address(function),
            self.environment(),
            self.table(&words),
            self.word(clauses.len() as u64),
            received.base,
        ];
        let restarts = clauses.iter().any(|clause| clause.restart.is_some());
        let run = if restarts { runtime::flan_restart_case } else { runtime::flan_handler_case };
        let outcome = self.call_runtime(run, arguments);

        let join = self.start_join(ty, destination);
        self.numbered_cases(outcome, clauses.len(), |lowerer, case| match case {
            None => {
                let frame = lowerer.frame();
                let ending = lowerer.load(ir::Type::I64, frame.plus(code));
                lowerer.numbered_cases(ending, exits.len(), |lowerer, exit| match exit {
                    Some(exit) => lowerer.exit(exits[exit]),
                    None if body.ty == Type::NEVER => lowerer.unreachable(),
                    None => {
                        let result = lowerer.read(&Place::Memory(frame.plus(value)), ty);
                        lowerer.arm_value(&join, result)
                    }
                })
            }
            Some(index) => lowerer.scope(|lowerer| {
                for (&local, field) in clauses[index].parameters.iter().zip(&parameters[index].0) {
                    let argument =
                        lowerer.read(&Place::Memory(received.plus(field.offset)), field.ty);
                    lowerer.bind_in_place(local, argument);
                }
                lowerer.arm(&join, clauses[index].body)
            }),
        });
        self.end_join(join)
    }

    /// Switches on a number that is 0, for `None`, or one more than an index below `count`.
    pub fn numbered_cases(
        &mut self,
        number: Value,
        count: usize,
        mut case: impl FnMut(&mut Self, Option<usize>) -> Diverged,
    ) -> Diverged {
        if count == 0 {
            return case(self, None);
        }
        let labels: Vec<_> = (0..=count).map(|_| self.label()).collect();
        self.switch(number, (1..).zip(labels[1..].iter().copied()).collect(), labels[0]);
        for (index, &label) in labels.iter().enumerate() {
            if self.reach(label).is_ok() {
                case(self, index.checked_sub(1));
            }
        }
        Diverged
    }

    pub fn signal(&mut self, condition: Node<'a>) -> Flow<()> {
        let value = self.value(condition)?;
        self.mark(condition.position);
        let arguments =
            [self.kind_of([condition.ty].into_iter()), self.spill(&value, condition.ty)];
        self.call_runtime(runtime::flan_signal, arguments);
        Ok(())
    }

    fn error_if(
        &mut self,
        failed: Option<Value>,
        condition: Node<'a>,
        position: Position,
    ) -> Flow<()> {
        let (value, ty) = (self.value(condition)?, condition.ty);
        let address = if ty.size() == 0 { self.bytes(&[0]) } else { self.spill(&value, ty) };
        let arguments = [self.kind_of([ty].into_iter()), address, self.descriptor(ty)];
        let failed = failed.unwrap_or_else(|| self.constant(ir::Type::I8, 1));
        // Unlike a call, this leaves the function fit for inlining, with its backtrace whole.
        self.fail_if(failed, runtime::flan_error, position, arguments);
        Ok(())
    }

    pub fn error(&mut self, condition: Node<'a>, position: Position) -> Diverged {
        self.error_if(None, condition, position).map_or(Diverged, |()| self.unreachable())
    }

    pub fn require(&mut self, test: Node<'a>, condition: Node<'a>, position: Position) -> Flow<()> {
        if matches!(condition.kind, ExprKind::Aggregate { fields: [], .. })
            && condition.ty.size() == 0
        {
            let holds = self.scalar(test)?;
            let failed = self.not(holds);
            return self.error_if(Some(failed), condition, position);
        }
        let (holds, failed) = (self.label(), self.label());
        self.branch(test, holds, failed);
        if self.current.ssa.place(failed, true).is_ok() {
            self.error(condition, position);
        }
        self.reach(holds)
    }

    pub fn invoke_restart(
        &mut self,
        name: Name,
        arguments: &[Node<'a>],
        position: Position,
    ) -> Diverged {
        let (fields, size) = packed(arguments.iter().map(|argument| (None, argument.ty)));
        let packed = self.stack(size, 8);
        for (argument, field) in arguments.iter().zip(&fields) {
            if self.value_into(argument, packed.plus(field.offset)).is_err() {
                return Diverged;
            }
        }
        self.mark(position);
        let arguments = [
            self.site(position),
            self.null(),
            // A handler may keep the name that a `BadRestart` holds.
            self.lasting_bytes(name.text().as_bytes()),
            self.word(name.text().len() as u64),
            self.kind_of(fields.iter().map(|field| field.ty)),
            packed.base,
            self.word(size),
        ];
        self.call_runtime(runtime::flan_invoke_restart, arguments);
        self.unreachable()
    }
}
