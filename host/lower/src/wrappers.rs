//! The helpers that follow from their symbols' keys alone.

use flan_check::Type;
use flan_check::tree::Instance;
use flan_plugin_api::ir::{self, Callee, Convention, Data, Op, SymbolId, Value};
use flan_syntax::Position;

use crate::emit::{Lowerer, Operand};
use crate::scalars::scalar_type;
use crate::{Content, Key, runtime};

impl Lowerer<'_, '_> {
    /// Defines each helper that this lowerer was the first to name.
    pub fn define_derived(&mut self) {
        self.definition = None;
        while let Some(symbol) = self.derived.pop() {
            match self.lowering.symbols.get(symbol).key {
                Key::Entry(target, ty) => self.define_entry(symbol, target, ty, true),
                Key::Closure(instance, ty) => self.closure_code(symbol, ty, Some(instance)),
                Key::FnClosure(ty) => self.closure_code(symbol, ty, None),
                Key::Starter(ty) => self.define_starter(symbol, ty),
                Key::Equal(ty) => self
                    .function(symbol, Convention::PRIVATE, |lowerer| lowerer.equality_helper(ty)),
                Key::Hash(ty) => {
                    self.function(symbol, Convention::PRIVATE, |lowerer| lowerer.hash_helper(ty))
                }
                Key::Slot(_) => {
                    let word =
                        Data { symbol, size: 8, align: 8, writable: true, ..Data::default() };
                    self.lowering.symbols.define(symbol, Content::Data(word));
                }
                _ => unreachable!("only helpers are derived"),
            }
        }
    }

    /// The code that a named function's Fn value leads to.
    pub fn entry_of(&mut self, instance: Instance) -> SymbolId {
        let body = self.symbol(Key::Body(instance));
        self.symbol(Key::Entry(body, self.lowering.function_type(instance)))
    }

    /// The Fn value for a body or a `fn`.
    pub fn entry_address(&mut self, target: SymbolId, ty: Type) -> Value {
        let entry = self.symbol(Key::Entry(target, ty));
        self.lasting_address(entry)
    }

    /// With `may_visit`, a call of it by C is a visit.
    pub fn define_entry(&mut self, entry: SymbolId, target: SymbolId, ty: Type, may_visit: bool) {
        let convention = self.c_convention(ty.callable().expect("it is a Fn").1);
        self.function(entry, convention, |lowerer| lowerer.entry(target, ty, may_visit));
    }

    fn entry(&mut self, target: SymbolId, ty: Type, may_visit: bool) -> Vec<ir::Type> {
        let (_, result) = ty.callable().expect("it is a Fn");
        self.c_function(ty, |lowerer, operands| {
            let token =
                lowerer.is_live().then(|| lowerer.call_runtime(runtime::flan_dev_enter, []));
            if let Some(token) = token.filter(|_| lowerer.is_returned_in_memory(result)) {
                let size = lowerer.word(result.size());
                lowerer.call_runtime(runtime::flan_dev_result_in_memory, [token, size]);
            }
            let entry = lowerer.current.symbol;
            let run = |lowerer: &mut Self| match lowerer.lowering.symbols.get(target).key {
                Key::Body(instance) => {
                    lowerer.call_instance(instance, &operands, result, Position::NONE, None)
                }
                _ => {
                    let environment = Some(lowerer.null());
                    lowerer.call_private(
                        Callee::Symbol(target),
                        environment,
                        &operands,
                        &[],
                        result,
                        None,
                    )
                }
            };
            let value = if may_visit { lowerer.as_visit(entry, run) } else { run(lowerer) };
            let value = lowerer.as_host_knows(value, result);
            if let Some(token) = token {
                lowerer.call_runtime(runtime::flan_dev_leave, [token]);
            }
            value
        })
    }

    /// A closure's code that calls `instance`, or else the Fn or the Callback that is its environment.
    fn closure_code(&mut self, symbol: SymbolId, ty: Type, instance: Option<Instance>) {
        let (parameters, result) = ty.callable().expect("it is a function");
        self.function(symbol, Convention::PRIVATE, |lowerer| {
            let environment = lowerer.parameter(ir::Type::PTR);
            let operands = lowerer.private_parameters(parameters.iter().copied(), result);
            let destination = lowerer.current.result_address;
            let value: Operand = match instance {
                Some(instance) => {
                    lowerer.call_instance(instance, &operands, result, Position::NONE, destination)
                }
                None => {
                    let scalar = scalar_type(ty).expect("it is a Fn or a Callback");
                    let function = lowerer.bitcast(environment, scalar).into();
                    lowerer.call_value(&function, ty, &operands, Position::NONE, destination)
                }
            };
            lowerer.effect(Op::Return(value.scalars()));
            lowerer.private_results(result)
        });
    }
}
