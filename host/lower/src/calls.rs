//! Functions and calls in the private convention.
//!
//! The parameters are: a closure's environment; the address for a result that lives in memory; the
//! scalars of each argument, or the address of a copy that does not change during the call; and
//! for a prelude function, the position of the user's call, then what `specialise` needs.

use flan_check::tree::{self, Instance, Node};
use flan_check::{DefKind, Type};
use flan_plugin_api::ir::{self, Callee, Condition, Convention, Op, SymbolKind, Value};
use flan_syntax::Position;
use smallvec::SmallVec;

use crate::emit::{Address, Lowerer, Operand};
use crate::ssa::{Flow, Values};
use crate::stops::{Stops, stops};
use crate::{Key, runtime};

pub(crate) type Operands = SmallVec<[Operand; 4]>;

impl<'a> Lowerer<'_, 'a> {
    pub fn call_node(
        &mut self,
        node: Node<'a>,
        callee: tree::Callee<'a>,
        arguments: &[Node<'a>],
        destination: Option<Address>,
    ) -> Flow<Operand> {
        if let Some(plan) = self.plan_to_inline(callee, arguments) {
            return self.inlined_value(&plan, node, arguments, destination);
        }
        let function = if let tree::Callee::Value(function) = callee {
            Some((self.value(function)?, function.ty))
        } else {
            None
        };
        let operands = self.arguments(arguments, !matches!(callee, tree::Callee::C { .. }))?;
        let types = || arguments.iter().map(|argument| argument.ty).collect::<SmallVec<[_; 8]>>();
        // The user's functions show their parameters themselves.
        let is_users = matches!(callee, tree::Callee::Function(instance)
            if !self.lowering.in_prelude(instance.definition));
        let outer = self.shown_locals();
        if !is_users {
            self.hold_all(arguments, &operands);
        }
        let result = match (callee, function) {
            (tree::Callee::Function(instance), _) => {
                self.mark(node.position);
                self.call_instance(instance, &operands, node.ty, node.position, destination)
            }
            (tree::Callee::C { symbol, variadic }, _) => {
                self.check_arguments(symbol, arguments, &operands, node.position);
                self.marked_for_c(symbol, node.position, |lowerer| {
                    let callee =
                        Callee::Symbol(lowerer.symbol(Key::External(symbol, SymbolKind::FUNCTION)));
                    lowerer.give_to_c(arguments, &operands);
                    let result = lowerer.around_extern(symbol, |lowerer| {
                        lowerer.call_c(callee, variadic, &operands, &types(), node.ty, destination)
                    });
                    lowerer.take_back_from_c(arguments, &operands, node.ty);
                    lowerer.received_from_c(result, node.ty)
                })
            }
            (tree::Callee::Value(_), function) => {
                let (value, ty) = function.expect("the callee is a value");
                self.call_value(&value, ty, &operands, node.position, destination)
            }
        };
        self.hide_locals(outer);
        // An atomic access is no call in the IR, but another thread may tell of a change through one.
        self.current.ssa.facts.guard_holds = false;
        if node.ty == Type::NEVER { Err(self.unreachable()) } else { Ok(result) }
    }

    /// Calls a Fn, a Closure or a Callback.
    pub fn call_value(
        &mut self,
        function: &Operand,
        ty: Type,
        operands: &[Operand],
        position: Position,
        destination: Option<Address>,
    ) -> Operand {
        self.note_value_call();
        let (_, result) = ty.callable().expect("it is a function");
        match *function.scalars() {
            [code, environment] => {
                self.mark(position);
                let (code, environment) = (Callee::Address(code), Some(environment));
                self.call_private(code, environment, operands, &[], result, destination)
            }
            [handle] if ty.is_callback() => {
                self.call_callback(handle, operands, result, position, destination)
            }
            ref pointer => self.call_fn(pointer[0], ty, operands, position, destination),
        }
    }

    fn call_fn(
        &mut self,
        pointer: Value,
        ty: Type,
        operands: &[Operand],
        position: Position,
        destination: Option<Address>,
    ) -> Operand {
        let (parameters, result) = ty.callable().expect("it is a Fn");
        let is_nil = self.compare_with(Condition::EQ, pointer, 0);
        self.fail_if(is_nil, runtime::flan_nil_call, position, []);
        self.mark(position);
        let operands = operands.iter().zip(parameters);
        let operands: Operands =
            operands.map(|(operand, &ty)| self.as_host_knows(operand.clone(), ty)).collect();
        let value = self.around_fn(pointer, ty, |lowerer| {
            let callee = Callee::Address(pointer);
            lowerer.call_c(callee, false, &operands, parameters, result, destination)
        });
        self.up_to_date(value, result)
    }

    pub fn call_instance(
        &mut self,
        instance: Instance,
        operands: &[Operand],
        result: Type,
        position: Position,
        destination: Option<Address>,
    ) -> Operand {
        if !self.lowering.in_prelude(instance.definition) {
            let callee = match self.is_live() {
                true => Callee::Address(self.current_body(instance)),
                false => Callee::Symbol(self.symbol(Key::Body(instance))),
            };
            return self.call_private(callee, None, operands, &[], result, destination);
        }
        self.note_callee(instance);
        let (mut body, mut last) =
            (self.symbol(Key::Body(instance)), Values::from_slice(&[self.site(position)]));
        if let Some(index) = self.lowering.repeated_closure(instance) {
            self.note_value_call();
            let code = operands[index].scalars()[0];
            match self.current.ssa.builder.op(code) {
                Op::SymbolAddress(code) => body = self.symbol(Key::Specialised { body, code }),
                _ => last.push(code),
            }
        }
        self.call_private(Callee::Symbol(body), None, operands, &last, result, destination)
    }

    pub fn call_private(
        &mut self,
        callee: Callee,
        environment: Option<Value>,
        operands: &[Operand],
        last: &[Value],
        result: Type,
        destination: Option<Address>,
    ) -> Operand {
        let scalars = self.scratch.scalars(result);
        let memory = scalars.is_none().then(|| self.destination(destination, result));
        let mut arguments: SmallVec<[Value; 12]> = environment.into_iter().collect();
        for operand in memory.map(Operand::Memory).iter().chain(operands) {
            match operand {
                Operand::Scalars(values) => arguments.extend_from_slice(values),
                Operand::Memory(address) => arguments.push(self.pointer(*address)),
            }
        }
        arguments.extend_from_slice(last);
        self.call(callee, Convention::PRIVATE, &arguments);
        let results = scalars.unwrap_or_default().iter().enumerate();
        let values =
            results.map(|(index, (_, ty))| self.push(ty, Op::Result(index as u32))).collect();
        memory.map_or(Operand::Scalars(values), Operand::Memory)
    }

    /// Emits a private function's parameters, after any environment and before any site.
    pub fn private_parameters(
        &mut self,
        types: impl Iterator<Item = Type>,
        result: Type,
    ) -> Operands {
        if self.scratch.scalars(result).is_none() {
            self.current.result_address = Some(self.parameter(ir::Type::PTR).into());
        }
        let parameter = |ty| match self.scratch.scalars(ty) {
            Some(scalars) => Operand::Scalars(
                scalars.iter().map(|(_, ty)| self.parameter(ty)).collect::<Values>(),
            ),
            None => Operand::Memory(self.parameter(ir::Type::PTR).into()),
        };
        types.map(parameter).collect()
    }

    pub fn private_results(&mut self, result: Type) -> Vec<ir::Type> {
        self.scratch.scalars(result).unwrap_or_default().iter().map(|(_, ty)| ty).collect()
    }

    /// Emits the parameters of `code`.
    pub fn parameters_of(&mut self, code: tree::Function<'a>) -> Operands {
        let locals = self.locals;
        self.private_parameters(
            code.parameters.iter().map(|local| locals[local.index()].ty),
            code.result,
        )
    }

    /// Emits the rest of a function that has a frame of its own.
    pub fn run(
        &mut self,
        code: tree::Function<'a>,
        parameters: Operands,
        outer: Option<Value>,
        position: Position,
    ) {
        if self.is_live() {
            self.current.stops = stops(code.body);
        }
        self.early_exit(code, &parameters);
        self.start_frame(code.result, outer, position);
        self.note_signature(code);
        for (&local, value) in code.parameters.iter().zip(parameters) {
            self.bind_in_place(local, value);
        }
        // A recursion must be open to an interrupt, as a loop is.
        if self.current.stops == Stops::Anywhere && !self.is_smooth(code.body) {
            self.poll(position, &[]);
        }
        self.return_node(code.body);
    }

    pub fn body(&mut self, instance: Instance, code: tree::Function<'a>) {
        let (symbol, definition) =
            (self.symbol(Key::Body(instance)), self.definition.expect("it is a definition's"));
        self.outermost = symbol;
        self.private_function(symbol, code, false, |lowerer, code| {
            // A backtrace of a fault names only real frames, and should end at this one.
            if definition.is_main() {
                lowerer.current.inlining = ir::Inlining::NEVER;
            }
            let mut parameters = lowerer.parameters_of(code);
            if lowerer.in_prelude() {
                lowerer.current.site = Some(lowerer.parameter(ir::Type::I64));
                if let Some(index) = lowerer.lowering.repeated_closure(instance) {
                    let environment = parameters[index].scalars()[1];
                    parameters[index] =
                        Operand::pair(lowerer.parameter(ir::Type::PTR), environment);
                }
            }
            lowerer.run(code, parameters, None, definition.position);
        });
        if definition.kind == DefKind::Function && !self.in_prelude() {
            self.define_cell(instance, symbol);
        }
    }

    pub fn function_value(&mut self, instance: Instance, ty: Type) -> Operand {
        if ty.is_closure() {
            if let Some(value) = self.needless_closure() {
                return value;
            }
            self.note_callee(instance);
            let code = self.symbol(Key::Closure(instance, ty));
            return Operand::pair(self.symbol_address(code), self.null());
        }
        let body = self.symbol(Key::Body(instance));
        self.entry_address(body, ty).into()
    }
}
