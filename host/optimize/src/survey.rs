//! What a function names, noted once so that no search of the call graph reads instructions.

use flan_plugin_api::ir::{Convention, Function, Inst, Opcode, SymbolId};

#[derive(Debug)]
pub(crate) struct Survey {
    pub mentions: Box<[Mention]>,
}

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

impl MentionKind {
    #[inline]
    pub fn of(inst: &Inst) -> Option<Self> {
        match inst.opcode {
            Opcode::CALL if Convention(inst.mode) == Convention::C => Some(Self::CCall),
            Opcode::CALL => Some(Self::PrivateCall),
            Opcode::SYMBOL_ADDRESS => Some(Self::Address),
            _ => None,
        }
    }
}

impl Survey {
    pub fn of(function: &Function) -> Self {
        let mut mentions = smallvec::SmallVec::<[Mention; 32]>::new();
        for block in function.blocks.iter().rev() {
            for inst in &function.insts.as_slice()[block.start as usize..block.end as usize] {
                if let Some(kind) = MentionKind::of(inst) {
                    mentions.push(Mention { symbol: SymbolId(inst.a), kind });
                }
            }
        }
        Self { mentions: mentions.as_slice().into() }
    }
}
