//! What a function names, noted once so that no search of the call graph reads instructions.

use flan_plugin_api::ir::{Call, Callee, Function, Op, Opcode, SymbolId};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mention {
    pub symbol: SymbolId,
    pub kind: MentionKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MentionKind {
    PrivateCall,
    CCall,
    /// It may become a call once the constant is passed on.
    Address,
}

impl Mention {
    fn of(op: Op<'_>) -> Option<Self> {
        let (symbol, kind) = match op {
            Op::Call(Call { callee: Callee::Symbol(symbol), convention, .. }) => {
                let is_c = convention.is_c();
                (symbol, if is_c { MentionKind::CCall } else { MentionKind::PrivateCall })
            }
            Op::SymbolAddress(symbol) => (symbol, MentionKind::Address),
            _ => return None,
        };
        Some(Self { symbol, kind })
    }

    pub fn all_in(function: &Function) -> Box<[Self]> {
        let mut mentions = smallvec::SmallVec::<[Mention; 32]>::new();
        for block in function.blocks.iter().rev() {
            // Few instructions name a symbol, and only those are decoded.
            for value in block.body() {
                if matches!(
                    function.insts[value.index()].opcode,
                    Opcode::CALL | Opcode::SYMBOL_ADDRESS
                ) {
                    mentions.extend(Mention::of(function.op(value)));
                }
            }
        }
        mentions.as_slice().into()
    }
}
