//! Says whether a function can be inlined so far that no call of Flan code is left in it.
//!
//! Only then may its frame go. A backtrace can start in it only at a `fail_if`, which names the
//! inlined frames itself. It may call C, unless that reports an error or is handed Flan code.

use flan_plugin_api::ir::{Callee, Function, Op, Opcode, SymbolId, Value};

use crate::Context;

/// What must be inlined along with a function.
#[derive(Debug, Default)]
pub(crate) struct Leaf {
    /// The size of the functions that it calls by name.
    pub callees_size: u32,
    /// The parameters that it calls, once for each call.
    pub called_parameters: Vec<u32>,
}

/// More calls of parameters than this would not fit any caller.
const MAX_CALLED_PARAMETERS: usize = 16;

impl Leaf {
    pub fn of(body: &Function, context: &dyn Context) -> Option<Self> {
        let mut leaf = Self::default();
        let (mut calls_c, mut names_code) = (false, false);
        for block in &body.blocks {
            let never_returns =
                body.insts[block.terminator().index()].opcode == Opcode::UNREACHABLE;
            for value in block.body() {
                if let Op::SymbolAddress(symbol) = body.op(value) {
                    names_code |= context.callee(symbol).is_some();
                }
                let Op::Call(call) = body.op(value) else { continue };
                match call.callee {
                    Callee::Address(address) => leaf.add_closure(body, address, context)?,
                    Callee::Symbol(symbol) if let Some(callee) = context.callee(symbol) => {
                        let callee = callee.inlinable()?;
                        let inner = callee.leaf.as_ref()?;
                        leaf.callees_size += callee.size + inner.callees_size;
                        for &position in &inner.called_parameters {
                            leaf.add_closure(
                                body,
                                *call.arguments.get(position as usize)?,
                                context,
                            )?;
                        }
                    }
                    _ if call.convention.is_c() && !never_returns => calls_c = true,
                    _ => return None,
                }
            }
        }
        (!(calls_c && names_code) && leaf.called_parameters.len() <= MAX_CALLED_PARAMETERS)
            .then_some(leaf)
    }

    fn add_closure(
        &mut self,
        body: &Function,
        closure: Value,
        context: &dyn Context,
    ) -> Option<()> {
        match body.op(closure) {
            Op::SymbolAddress(symbol) => self.callees_size += closure_size(symbol, context)?,
            _ if closure.0 < body.blocks[0].parameter_count => {
                self.called_parameters.push(closure.0)
            }
            _ => return None,
        }
        Some(())
    }
}

/// The whole size of a function that is called through a pointer, if that call can be inlined.
pub(crate) fn closure_size(symbol: SymbolId, context: &dyn Context) -> Option<u32> {
    let closure = context.callee(symbol)?.inlinable()?;
    let leaf = closure.leaf.as_ref().filter(|leaf| leaf.called_parameters.is_empty())?;
    Some(closure.size + leaf.callees_size)
}
