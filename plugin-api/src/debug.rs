//! What a debugger is told about a module: a side table that refers to the IR by index.
//!
//! The host does not optimise a function that it describes, and keeps each of its variables in
//! memory. So a backend has only to note where each [`Row`]'s code and each slot end up. One that
//! encodes its own instructions then leaves the rest to the `dwarf` module.

use abi_stable::StableAbi;
use abi_stable::std_types::{ROption, RString, RVec};

use crate::ir::{SlotId, SymbolId, Value, codes};

/// No scope has more scopes than this around it, since debuggers read them by recursion.
pub const MAX_SCOPE_DEPTH: usize = 200;

/// The description of one module. A type or a file is named by its index here.
#[repr(C)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Info {
    /// The directory that relative paths start from.
    pub directory: RString,
    /// The paths of source files. There is at least one, and the first names the module.
    pub files: RVec<RString>,
    /// They may refer to each other in any order, and through pointers in cycles.
    pub types: RVec<Type>,
    /// The variables that are data.
    pub globals: RVec<Global>,
    /// An entry for each of the module's functions. One with no source has nothing.
    pub functions: RVec<ROption<Function>>,
}

/// A place in the source. Lines and columns count from 1.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Position {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

codes! {
    /// What a type is. One that a backend does not know is described as a struct.
    Kind {
        /// Members at offsets, which may overlap.
        STRUCT = 0 "struct",
        /// Members that all start at 0.
        UNION = 1 "union",
        /// 0 or 1.
        BOOL = 2 "bool",
        /// A signed integer.
        SIGNED = 3 "signed",
        /// An unsigned integer.
        UNSIGNED = 4 "unsigned",
        /// An IEEE 754 number.
        FLOAT = 5 "float",
        /// The address of an element, or of anything if there is none.
        POINTER = 6 "pointer",
        /// `count` elements.
        ARRAY = 7 "array",
        /// A signed integer whose values are named by the members.
        ENUMERATION = 8 "enumeration",
    }
}

/// How to show some bytes.
#[repr(C)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Type {
    /// What it is.
    pub kind: Kind,
    /// Empty if the debugger is to spell it.
    pub name: RString,
    /// The size in bytes.
    pub size: u32,
    /// See [`Kind`].
    pub element: ROption<u32>,
    /// An array's length.
    pub count: u64,
    /// See [`Kind`].
    pub members: RVec<Member>,
}

/// A field or a named value.
#[repr(C)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Member {
    /// Its name in the source.
    pub name: RString,
    /// A field's type.
    pub ty: u32,
    /// Where that starts, in bytes.
    pub offset: u32,
    /// The value that has this name. For a field it is 0, or what [`Self::bits`] reads.
    pub value: i64,
}

impl Member {
    /// Makes it a bit-field, which starts so many bits into the byte at its offset.
    pub fn with_bits(self, start: u8, width: u8) -> Self {
        Self { value: u16::from_le_bytes([width, start]).into(), ..self }
    }

    /// A bit-field's offset from the start of its struct, and its width, both in bits.
    pub fn bits(&self) -> Option<(u64, u8)> {
        let [width, start, ..] = self.value.to_le_bytes();
        (width > 0).then_some((8 * u64::from(self.offset) + u64::from(start), width))
    }
}

/// A variable that lasts as long as the program.
#[repr(C)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, StableAbi)]
pub struct Global {
    /// Its name in the source.
    pub name: RString,
    /// Where it is declared.
    pub position: Position,
    /// Its type.
    pub ty: u32,
    /// Data that the module defines.
    pub symbol: SymbolId,
    /// The data holds the variable's address, not its value.
    pub is_indirect: bool,
    /// Its name means this variable in other modules too.
    pub is_external: bool,
}

/// The source of a function.
#[repr(C)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Function {
    /// Its name in the source.
    pub name: RString,
    /// Where it is declared.
    pub position: Position,
    /// The type of its result in the source, if it has one.
    pub result: ROption<u32>,
    /// A debugger may call it, and read its result, as if it were C: each parameter and the
    /// result are one value in the IR as in the source, and there are at most six parameters.
    /// A backend whose convention then still differs from System V must ignore this.
    pub is_plain: bool,
    /// In the order of their instructions, and never empty. What comes before the first is the
    /// prologue, at whose end the parameters can be read.
    pub rows: RVec<Row>,
    /// For each scope, the earlier one that encloses it. Scope 0 is the function, and gives itself.
    pub scopes: RVec<u32>,
    /// The parameters come first, in order.
    pub variables: RVec<Variable>,
}

/// Says where the instructions from `start` up to the next row's come from.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Row {
    /// The first of them.
    pub start: Value,
    /// Their place.
    pub position: Position,
    /// The innermost scope whose variables have values there.
    pub scope: u32,
}

/// A parameter or a local.
#[repr(C)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, StableAbi)]
pub struct Variable {
    /// Its name in the source.
    pub name: RString,
    /// Its type.
    pub ty: u32,
    /// The scope that it belongs to.
    pub scope: u32,
    /// Whether it is a parameter, and so in scope 0.
    pub is_parameter: bool,
    /// The slot whose address leads to it.
    pub slot: SlotId,
    /// Its address is the slot's plus the first of these. For each further one, load a pointer
    /// from the address so far, and add that offset.
    pub offsets: RVec<u32>,
}

impl Function {
    /// Makes it describe the function as [rewritten](crate::ir::Rewritten::starts).
    pub fn move_rows(&mut self, starts: &[Value]) {
        self.rows.iter_mut().for_each(|row| row.start = starts[row.start.index()]);
    }

    /// The index of an instruction's row, or `None` in the prologue.
    pub fn row_of(&self, value: Value) -> Option<usize> {
        self.rows.partition_point(|row| row.start <= value).checked_sub(1)
    }
}
