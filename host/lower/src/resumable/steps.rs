//! The steps of a resumable form: suspending, going on, and calls that can yield.

use flan_check::Type;
use flan_check::tree::{self, ExprKind, Node, Resumption};
use flan_plugin_api::ir::{self, Callee, Condition, Convention, Op, SymbolId, Value};
use flan_runtime::abi::resumable::{
    FRAME_CALLEE, FRAME_IS_CANCELLED, FRAME_PLACE, FRAME_ROUTINE, NOWHERE, PASSED_ARGUMENTS,
    PASSED_ENVIRONMENT, PASSED_FRAME, PASSED_RESULT, PASSED_SITE, ROUTINE_CODE,
};
use flan_syntax::Position;

use super::homes::word_offset;
use crate::control::Exit;
use crate::emit::{Address, Lowerer, Operand};
use crate::places::Place;
use crate::ssa::{Diverged, Flow};
use crate::{Key, runtime};

/// The `Passed` of a call, on the caller's stack.
pub(super) struct PassedOnStack {
    pub start: Address,
    /// Where each argument goes.
    offsets: Vec<u32>,
}

impl<'a> Lowerer<'_, 'a> {
    pub fn resumption(
        &mut self,
        step: Resumption<'a>,
        node: Node<'a>,
        destination: Option<Address>,
    ) -> Flow<Operand> {
        match step {
            Resumption::Place => {
                let frame = self.heap_frame();
                let place = self.load(ir::Type::I32, frame.plus(FRAME_PLACE));
                return Ok(self.resize(place, ir::Type::I64, false).into());
            }
            Resumption::Argument(index) => {
                let argument = self.argument(index as usize, node.ty);
                return Ok(self.owned(argument, node.ty, destination));
            }
            Resumption::Home(id) => return Ok(self.present_home(id).into()),
            Resumption::Call { place, is_new, call } => {
                let result = self.destination(destination, call.ty);
                return self.releasing(|it| it.yielding_call(place, is_new, call, result));
            }
            Resumption::Follow { early, place } => {
                let (early, path) = (self.value(early)?, self.path(place)?);
                return Ok(self.follow_growth(&early, node.ty, &path));
            }
            Resumption::Reserve(_) => {}
            Resumption::Keep(id, setup) => {
                setup.map(|setup| self.discard(setup)).transpose()?;
                if self.locals[id.index()].ty == Type::NEVER {
                    return Err(self.unreachable());
                }
                let address = self.present_home(id);
                self.alias(id, address);
            }
            Resumption::Suspend(place) => {
                self.resumable_frame().expect("the code is a resumable form").reach(place, None);
                let frame = self.heap_frame();
                self.end_stray_callee(frame);
                self.set_place(frame, place);
                return Err(self.suspend());
            }
            Resumption::Resume => {
                let frame = self.heap_frame();
                let flag = self.load(ir::Type::I32, frame.plus(FRAME_IS_CANCELLED));
                let is_cancelled = self.compare_with(Condition::NE, flag, 0);
                self.fail_if(is_cancelled, runtime::flan_cancelled, node.position, []);
            }
            Resumption::EndCallee => {
                let frame = self.heap_frame();
                self.call_runtime(runtime::flan_end_callee, [frame.base]);
            }
            Resumption::Unreachable => return Err(self.unreachable()),
        }
        Ok(Operand::unit())
    }

    pub(super) fn set_place(&mut self, frame: Address, place: u32) {
        let place = self.constant(ir::Type::I32, place.into());
        self.store(frame.plus(FRAME_PLACE), place);
    }

    /// Edited code may have left the way to the call that the frame was suspended in.
    fn end_stray_callee(&mut self, frame: Address) {
        if self.is_live() {
            let callee = self.load(ir::Type::PTR, frame.plus(FRAME_CALLEE));
            let condition = self.compare_with(Condition::NE, callee, 0);
            self.call_runtime_if(condition, runtime::flan_end_callee, [frame.base]);
        }
    }

    /// Leaves the function with its records off the chain, but with no `defer` run.
    pub fn suspend(&mut self) -> Diverged {
        let cleanups = std::mem::take(&mut self.current.cleanups);
        cleanups
            .iter()
            .rev()
            .for_each(|cleanup| self.call_runtime(runtime::flan_pop, [cleanup.record]));
        if self.current.escapes.is_some() {
            self.escape_to(Exit::Suspend);
        } else {
            self.leave_frame();
            self.effect(Op::Return(&[]));
        }
        self.current.cleanups = cleanups;
        Diverged
    }

    /// Ends a resumable form that has run to its end. `values` are its result, unless that is in memory.
    pub fn return_resumed(&mut self, values: &[Value]) -> Diverged {
        if let Some(to) = self.current.result_address.filter(|_| !values.is_empty()) {
            let ty = self.innermost_frame().result;
            self.store_value(to, ty, &Operand::Scalars(values.into()));
        }
        let frame = self.heap_frame();
        self.set_place(frame, NOWHERE);
        self.leave_frame();
        self.effect(Op::Return(&[]));
        Diverged
    }

    /// The offset in a `Passed` of each argument, and its size.
    fn passed_offsets(&mut self, types: impl Iterator<Item = Type>) -> (Vec<u32>, u32) {
        let mut end = PASSED_ARGUMENTS;
        let offsets = types.map(|ty| {
            let size = self.scratch.scalars(ty).map_or(8, |_| ty.size().next_multiple_of(8));
            end += size;
            end - size
        });
        (offsets.collect(), end)
    }

    fn argument(&mut self, index: usize, ty: Type) -> Operand {
        let (locals, frame) =
            (self.locals, self.resumable_frame().expect("it is a resumable form"));
        let types = frame.code.parameters.iter().map(|id| locals[id.index()].ty);
        let (offsets, _) = self.passed_offsets(types);
        let passed = self.current.heap_entry.passed.expect("parameters are bound first");
        let at = Address::from(passed).plus(offsets[index]);
        match self.scratch.scalars(ty) {
            Some(_) => self.read(&Place::Memory(at), ty),
            None => Operand::Memory(self.load(ir::Type::PTR, at).into()),
        }
    }

    pub(super) fn passing(&mut self, parameters: &[Type], result: Value) -> PassedOnStack {
        let (offsets, size) = self.passed_offsets(parameters.iter().copied());
        let start = self.stack(size, 8);
        self.store(start.plus(PASSED_RESULT), result);
        PassedOnStack { start, offsets }
    }

    pub(super) fn pass(
        &mut self,
        passing: &PassedOnStack,
        index: usize,
        ty: Type,
        value: &Operand,
    ) {
        let to = passing.start.plus(passing.offsets[index]);
        match *value {
            Operand::Scalars(_) => self.store_value(to, ty, value),
            Operand::Memory(address) => {
                let pointer = self.pointer(address);
                self.store(to, pointer);
            }
        }
    }

    /// A new frame for a call of a Fn, a Closure or a Callback, or nil if that cannot yield.
    pub(super) fn frame_for_value(
        &mut self,
        function: &Operand,
        ty: Type,
        passing: &PassedOnStack,
        position: Position,
    ) -> Value {
        let (code, environment) = match *function.scalars() {
            [code, environment] => (code, environment),
            [handle] if ty.is_callback() => {
                let code = self.symbol(Key::FnClosure(ty));
                (self.symbol_address(code), self.bitcast(handle, ir::Type::PTR))
            }
            ref pointer => (pointer[0], self.null()),
        };
        self.store(passing.start.plus(PASSED_ENVIRONMENT), environment);
        self.frame_for_code(code, passing, position)
    }

    fn frame_for_code(
        &mut self,
        code: Value,
        passing: &PassedOnStack,
        position: Position,
    ) -> Value {
        let (site, passed) = (self.site(position), passing.start.base);
        if self.is_live() {
            return self.call_runtime(runtime::flan_dev_heap_frame_for, [site, code, passed]);
        }
        let leads = self.symbol(Key::Leads);
        let leads = self.symbol_address(leads);
        self.call_runtime(runtime::flan_heap_frame_for, [site, code, passed, leads])
    }

    pub(super) fn new_heap_frame(&mut self, code: SymbolId, position: Position) -> Address {
        let routine = self.symbol(Key::Routine(code));
        let arguments = [self.site(position), self.symbol_address(routine)];
        self.call_runtime(runtime::flan_heap_frame, arguments).into()
    }

    /// Runs the callee of `frame`, whose code is `known` or else its routine's. Says whether it yielded.
    pub(super) fn run_callee(
        &mut self,
        frame: Address,
        passing: &PassedOnStack,
        known: Option<SymbolId>,
    ) -> Value {
        let callee = Address::from(self.load(ir::Type::PTR, frame.plus(FRAME_CALLEE)));
        self.store(passing.start.plus(PASSED_FRAME), callee.base);
        let code = known.map(Callee::Symbol).unwrap_or_else(|| {
            let routine = Address::from(self.load(ir::Type::PTR, callee.plus(FRAME_ROUTINE)));
            Callee::Address(self.load(ir::Type::PTR, routine.plus(ROUTINE_CODE)))
        });
        self.call(code, Convention::C, &[passing.start.base]);
        let place = self.load(ir::Type::I32, callee.plus(FRAME_PLACE));
        self.compare_with(Condition::NE, place, NOWHERE.into())
    }

    fn yielding_call(
        &mut self,
        place: u32,
        is_new: Node<'a>,
        call: Node<'a>,
        result: Address,
    ) -> Flow<Operand> {
        let ExprKind::Call(callee, arguments) = call.kind else { unreachable!("it is a call") };
        let ty = match callee {
            tree::Callee::Function(instance) => self.lowering.function_type(instance),
            tree::Callee::Value(function) => function.ty,
            tree::Callee::C { .. } => unreachable!("C has no places"),
        };
        let signature =
            self.is_live().then(|| self.lowering.live().fingerprints.of_all(ty.kind().parts()));
        self.resumable_frame().expect("the code is a resumable form").reach(place, signature);
        // In a live program any function may come to yield, or cease to.
        let known = match callee {
            tree::Callee::Function(instance) if !self.is_live() => {
                let body = self.symbol(Key::Body(instance));
                Some(self.symbol(Key::Resumable(body)))
            }
            _ => None,
        };
        let result_pointer = if call.ty.size() > 0 { self.pointer(result) } else { self.null() };
        let passing = self.passing(ty.callable().expect("it is a function").0, result_pointer);
        if let tree::Callee::Function(instance) = callee
            && self.lowering.in_prelude(instance.definition)
        {
            let site = self.site(call.position);
            self.store(passing.start.plus(PASSED_SITE), site);
        }

        let join = self.start_join(call.ty, Some(result));
        let (starting, going_on, running) = (self.label(), self.label(), self.label());
        self.branch(is_new, starting, going_on);
        if self.reach(starting).is_ok()
            && let Ok(usual) = self.start_call(call, known, &passing, running, result)
        {
            self.arm_value_at(&join, usual, call.ty);
        }
        if self.reach(going_on).and_then(|()| self.pass_again(callee, arguments, &passing)).is_ok()
        {
            self.jump(running);
        }
        if self.reach(running).is_ok() {
            self.mark(call.position);
            let frame = self.heap_frame();
            self.set_place(frame, place);
            let has_yielded = self.run_callee(frame, &passing, known);
            let has_returned = self.label();
            if self.unless_jump(has_yielded, has_returned).is_ok() {
                self.suspend();
            }
            self.reach(has_returned)?;
            self.call_runtime(runtime::flan_end_callee, [frame.base]);
            let value = self.read(&Place::Memory(result), call.ty);
            self.arm_value_at(&join, value, call.ty);
        }
        self.end_join(join)
    }

    /// Jumps to the join with a result, which is already in its place if it lives in memory.
    fn arm_value_at(&mut self, join: &crate::control::Join, value: Operand, ty: Type) -> Diverged {
        match value {
            _ if ty == Type::NEVER => self.unreachable(),
            Operand::Memory(_) => self.arm_value(join, Operand::unit()),
            Operand::Scalars(_) => self.arm_value(join, value),
        }
    }

    /// Gives the frame a callee, and jumps to `running`. If what is called turns out to have no resumable
    /// form, it calls the usual one instead, and goes on with its result.
    fn start_call(
        &mut self,
        call: Node<'a>,
        known: Option<SymbolId>,
        passing: &PassedOnStack,
        running: crate::ssa::Label,
        result: Address,
    ) -> Flow<Operand> {
        let ExprKind::Call(callee, arguments) = call.kind else { unreachable!("it is a call") };
        let function = match callee {
            tree::Callee::Value(function) => Some((self.value(function)?, function.ty)),
            _ => None,
        };
        let (operands, position) = (self.arguments(arguments, true)?, call.position);
        self.mark(position);
        let frame = self.heap_frame();
        self.end_stray_callee(frame);
        let new = match (known, callee, &function) {
            (Some(form), ..) => self.new_heap_frame(form, position).base,
            (None, _, Some((value, ty))) => self.frame_for_value(value, *ty, passing, position),
            (None, tree::Callee::Function(instance), None) => {
                let code = match self.lowering.in_prelude(instance.definition) {
                    true => {
                        let body = self.symbol(Key::Body(instance));
                        self.symbol_address(body)
                    }
                    false => self.current_body(instance),
                };
                self.frame_for_code(code, passing, position)
            }
            (None, ..) => unreachable!("C has no places"),
        };
        let usual = self.label();
        if known.is_none() {
            let can_yield = self.compare_with(Condition::NE, new, 0);
            self.unless_jump(can_yield, usual)?;
        }
        self.store(frame.plus(FRAME_CALLEE), new);
        for (index, (argument, operand)) in arguments.iter().zip(&operands).enumerate() {
            self.pass(passing, index, argument.ty, operand);
        }
        self.jump(running);

        self.reach(usual)?;
        Ok(match (callee, function) {
            (tree::Callee::Function(instance), _) => {
                self.call_instance(instance, &operands, call.ty, position, Some(result))
            }
            (_, function) => {
                let (value, ty) = function.expect("the callee is a value");
                self.call_value(&value, ty, &operands, position, Some(result))
            }
        })
    }

    /// Passes a suspended callee its closures, and the arguments for parameters that an edit has given it.
    fn pass_again(
        &mut self,
        callee: tree::Callee<'a>,
        arguments: &[Node<'a>],
        passing: &PassedOnStack,
    ) -> Flow<()> {
        if let tree::Callee::Value(closure) = callee
            && closure.ty.is_closure()
        {
            let environment = self.value(closure)?.scalars()[1];
            self.store(passing.start.plus(PASSED_ENVIRONMENT), environment);
        }
        let mut words = (0..).map(word_offset);
        for (index, &argument) in arguments.iter().enumerate() {
            if !argument.ty.is_closure() && !self.is_live() {
                continue;
            }
            let passed = self.label();
            if !argument.ty.is_closure() {
                let frame = self.heap_frame();
                let callee = self.load(ir::Type::PTR, frame.plus(FRAME_CALLEE));
                let block = self.held_at(callee.into(), words.next().expect("they are endless"));
                let is_new = self.compare_with(Condition::EQ, block, 0);
                self.unless_jump(is_new, passed)?;
            }
            if let Ok(value) = self.value(argument) {
                self.pass(passing, index, argument.ty, &value);
                self.jump(passed);
            }
            self.reach(passed)?;
        }
        Ok(())
    }
}
