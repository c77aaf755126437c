//! Gives each known closure its own copy of the prelude functions that it is passed to, so that
//! `sort-by` and its like call it directly and can inline it.
//!
//! Such a function takes its first Closure's code once more, as its last parameter, and uses only
//! that. Making the parameter a constant then renumbers no value.

use flan_check::tree::Instance;
use flan_optimize::Body;
use flan_plugin_api::ir::{Callee, Function, Inst, Op, Opcode, SymbolId, Value};

use crate::{Content, Key, Lowering};

impl Lowering<'_> {
    /// Which of a prelude function's parameters is passed again.
    pub(crate) fn repeated_closure(&self, instance: Instance) -> Option<usize> {
        let parameters = &self.signature(instance.definition).parameters;
        parameters.iter().position(|parameter| parameter.ty.is_closure())
    }

    /// Defines the copies that calls have asked for. Every body must have been lowered.
    pub(crate) fn define_specialisations(&self) {
        // A copy may ask for more, which come after it.
        for symbol in (0..).map(SymbolId).take_while(|id| id.index() < self.symbols.count()) {
            let Key::Specialised { body, code } = self.symbols.get(symbol).key else { continue };
            let general = self.symbols.body(body).expect("what is called has been lowered");
            let function = Function { symbol, ..self.specialised(general.lowered(), code) };
            let body = Body::new(&function, true);
            self.symbols.define(symbol, Content::Function { body, notes: None });
        }
    }

    fn specialised(&self, mut function: Function, code: SymbolId) -> Function {
        let last = function.parameters().next_back().expect("it takes the code");
        function.blocks[0].parameter_count -= 1;
        let parameter = &mut function.insts[last.index()];
        *parameter = Inst { opcode: Opcode::SYMBOL_ADDRESS, a: code.0, ..*parameter };
        for index in 0..function.insts.len() {
            // No other call can end with a closure's code, since its environment comes after it.
            if let Op::Call(call) = function.op(Value(index as u32))
                && let Callee::Symbol(body) = call.callee
                && call.arguments.last() == Some(&last)
            {
                let call = &mut function.insts[index];
                call.a = self.symbols.intern(Key::Specialised { body, code }).0.0;
                call.c -= 1;
            }
        }
        function
    }
}
