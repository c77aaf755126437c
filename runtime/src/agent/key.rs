//! The names by which the compiler and the agent know what outlives a module.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::abi::{hash_step, type_id};

/// Names a cell, a global or a Fn entry.
///
/// It displays as the text that an installer gives the registry. That text is only ever compared.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RegistryKey {
    /// The link name of the definition that it is part of, with its type arguments. Empty if there is none.
    pub owner: String,
    pub kind: KeyKind,
}

/// What a key leads to, and what tells it from its owner's other keys of that kind.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum KeyKind {
    /// A function's cell. Another signature or layout gives another cell, so that old callers keep a
    /// body that fits them.
    Cell { fingerprint: u64 },
    /// It outlasts the variable's type, since the value is migrated, but not its deletion.
    Variable { deletions: u32 },
    /// A constant of another type is simply another constant.
    Constant { fingerprint: u64 },
    /// The cell behind a function's Fn value. `signature` is a hash of its type as that is written, so
    /// stored values follow the function through layout changes.
    Entry { signature: u64 },
    /// The same for one of the owner's `fn`s.
    Anonymous { number: u32 },
    /// The same for a `fn` in an evaluated expression, with a hash of that and of the `fn`'s type.
    Evaluated { hash: u64, number: u32 },
    /// The cell through which the agent enters `main`.
    Main,
    /// Nothing: it is what the frame of an expression has for a key.
    #[default]
    Expression,
}

impl RegistryKey {
    pub const MAIN: Self = Self::unowned(KeyKind::Main);

    pub const fn unowned(kind: KeyKind) -> Self {
        Self { owner: String::new(), kind }
    }

    /// A hash that is the same in every process.
    pub fn stable_hash(&self) -> u64 {
        let words = match self.kind {
            KeyKind::Cell { fingerprint } => [0, fingerprint, 0],
            KeyKind::Variable { deletions } => [1, deletions.into(), 0],
            KeyKind::Constant { fingerprint } => [2, fingerprint, 0],
            KeyKind::Entry { signature } => [3, signature, 0],
            KeyKind::Anonymous { number } => [4, number.into(), 0],
            KeyKind::Evaluated { hash, number } => [5, hash, number.into()],
            KeyKind::Main => [6, 0, 0],
            KeyKind::Expression => [7, 0, 0],
        };
        words.into_iter().fold(type_id(&self.owner), hash_step)
    }
}

impl fmt::Display for RegistryKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.owner)?;
        match self.kind {
            KeyKind::Cell { fingerprint } => write!(f, " {fingerprint:016x}"),
            KeyKind::Variable { deletions } => write!(f, " global {deletions}"),
            KeyKind::Constant { fingerprint } => write!(f, " constant {fingerprint:016x}"),
            KeyKind::Entry { signature } => write!(f, " {signature:016x} Fn"),
            KeyKind::Anonymous { number } => write!(f, "#fn {number} Fn"),
            KeyKind::Evaluated { hash, number } => write!(f, "#fn {hash:016x} {number} Fn"),
            KeyKind::Main => f.write_str("main"),
            KeyKind::Expression => f.write_str("expression"),
        }
    }
}

/// The definitions that these keys are part of.
pub(super) fn owners(keys: &[RegistryKey]) -> impl Iterator<Item = &str> {
    keys.iter().map(|key| &*key.owner)
}
