//! Modules: symbols, and the data and functions that define them.

use abi_stable::StableAbi;
use abi_stable::std_types::{RString, RVec};

use super::types::codes;
use super::{Function, SymbolId};

codes! {
    /// What a symbol names.
    SymbolKind {
        /// Code.
        FUNCTION = 0 "function",
        /// Memory.
        DATA = 1 "data",
    }
}

codes! {
    /// Who can see a symbol, with ELF's meanings.
    Visibility {
        /// This module alone. It is always defined.
        LOCAL = 0 "local",
        /// The objects that are linked with this one. If undefined, one of them defines it.
        HIDDEN = 1 "hidden",
        /// As hidden, but also exported. It cannot be interposed.
        PROTECTED = 2 "protected",
        /// Exported or imported. It can be interposed, so it is reached through the GOT or PLT.
        DEFAULT = 3 "default",
    }
}

codes! {
    /// What the backend does with its marker, `flan.abi.<backend>`, in this module.
    MarkerUse {
        /// Nothing: another object of the same link carries it.
        NONE = 0 "none",
        /// Defines and exports it: a program or a macro module.
        DEFINE = 1 "define",
        /// Needs it, through a data relocation: a redefinition module.
        REQUIRE = 2 "require",
    }
}

/// A name. One that no function or data of the module defines is an import.
#[repr(C)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Symbol {
    /// The ELF name, unique in the module: any text but NUL, quotes and spaces included.
    pub name: RString,
    /// What it names.
    pub kind: SymbolKind,
    /// Who can see it.
    pub visibility: Visibility,
}

/// Eight bytes of data that hold `symbol`'s address plus `addend`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, StableAbi)]
pub struct Relocation {
    /// Where they are: a multiple of 8, within [`Data::bytes`]. Offsets ascend.
    pub offset: u32,
    /// Whose address they hold.
    pub symbol: SymbolId,
    /// What is added to it.
    pub addend: i64,
}

/// The definition of a data symbol.
#[repr(C)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Data {
    /// The symbol that it defines.
    pub symbol: SymbolId,
    /// The size in bytes, which may be 0.
    pub size: u32,
    /// The alignment: a power of two, at most 64.
    pub align: u32,
    /// Otherwise it is mapped read-only.
    pub writable: bool,
    /// Its first bytes. The rest is zero.
    pub bytes: RVec<u8>,
    /// The addresses in it.
    pub relocations: RVec<Relocation>,
}

/// What becomes one object file.
#[repr(C)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Module {
    /// What to do with the marker.
    pub marker: MarkerUse,
    /// Every name that it defines or uses.
    pub symbols: RVec<Symbol>,
    /// Its data.
    pub data: RVec<Data>,
    /// Its functions.
    pub functions: RVec<Function>,
}

impl Module {
    /// Looks up a symbol.
    #[inline]
    pub fn symbol(&self, id: SymbolId) -> &Symbol {
        &self.symbols.as_slice()[id.index()]
    }

    /// For each symbol, whether it is defined here rather than imported.
    pub fn defined(&self) -> Vec<bool> {
        let mut defined = vec![false; self.symbols.len()];
        let data = self.data.iter().map(|data| data.symbol);
        for symbol in data.chain(self.functions.iter().map(|function| function.symbol)) {
            defined[symbol.index()] = true;
        }
        defined
    }

    /// Adds a symbol.
    pub fn declare(&mut self, name: &str, kind: SymbolKind, visibility: Visibility) -> SymbolId {
        self.symbols.push(Symbol { name: name.into(), kind, visibility });
        SymbolId(self.symbols.len() as u32 - 1)
    }
}
