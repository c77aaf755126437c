//! The transformations by name, so that each can be run, dumped and tested without the others.
//!
//! The first eight share one sweep over the function, for speed, but each asks [`Passes`] before it
//! acts. So the IR "after" a pass is what the optimiser gives with that pass and those before it.
//! Folding, value numbering and the removal of dead code have no switch: they are how a draft is
//! built and emitted.

use std::str::FromStr;

macro_rules! passes {
    ($($(#[$doc:meta])* $pass:ident $name:literal,)*) => {
        /// One transformation.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Pass {
            $($(#[$doc])* $pass,)*
        }

        impl Pass {
            /// Every pass, in the order in which they are added for a dump.
            pub const ALL: &[Self] = &[$(Self::$pass),*];

            /// The name that [`Passes`] are parsed from.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$pass => $name,)*
                }
            }
        }
    };
}

passes! {
    /// Replaces loads by what was last stored or loaded there, and drops overwritten stores.
    Forward "forward",
    /// Replaces calls by the callee's body.
    Inline "inline",
    /// Copies a short block for each constant that decides its branch or its check.
    Thread "thread",
    /// Merges a lower and an upper bound into one comparison.
    Intervals "intervals",
    /// Replaces branches around a little arithmetic by selects.
    IfConvert "if-convert",
    /// Branches on each side of an `and` or an `or` of comparisons.
    Split "split",
    /// Repeats the body of a loop that has a few known turns.
    Unroll "unroll",
    /// Moves a loop's test from its top to its bottom.
    Rotate "rotate",
    /// Turns the fields of stack slots into values.
    Promote "promote",
    /// Moves what a loop does not change out of it.
    Hoist "hoist",
    /// Keeps in a register what a loop reads and writes at one address.
    Carry "carry",
    /// Does like arithmetic on neighbouring fields in one vector.
    Pack "pack",
    /// Gives a counted loop a copy without its bounds checks, behind a test that they would pass.
    Uncheck "uncheck",
    /// Gives a counted loop a copy that runs several turns at once, in vectors.
    Vectorize "vectorize",
}

/// A set of passes. The default is all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Passes(u32);

impl Passes {
    /// No pass.
    pub const NONE: Self = Self(0);
    /// Every pass.
    pub const ALL: Self = Self((1 << Pass::ALL.len()) - 1);

    /// `last` and the passes before it.
    pub const fn up_to(last: Pass) -> Self {
        Self((2 << last as u32) - 1)
    }

    /// These and `pass`.
    #[must_use]
    pub const fn with(self, pass: Pass) -> Self {
        Self(self.0 | 1 << pass as u32)
    }

    /// These but for `pass`.
    #[must_use]
    pub const fn without(self, pass: Pass) -> Self {
        Self(self.0 & !(1 << pass as u32))
    }

    pub(crate) const fn among(self, others: Self) -> Self {
        Self(self.0 & others.0)
    }

    /// Whether `pass` is one of them.
    #[inline(always)]
    pub const fn has(self, pass: Pass) -> bool {
        self.0 & 1 << pass as u32 != 0
    }
}

impl Default for Passes {
    fn default() -> Self {
        Self::ALL
    }
}

/// Reads a list with commas, left to right: `none`, `all`, `NAME` to add a pass, `..NAME` to add it
/// and those before it, and `no-NAME` to take one away.
impl FromStr for Passes {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let named = |name: &str| {
            Pass::ALL.iter().copied().find(|pass| pass.name() == name).ok_or_else(|| {
                let names: Vec<_> = Pass::ALL.iter().map(|pass| pass.name()).collect();
                format!("there is no pass `{name}`; the passes are {}", names.join(", "))
            })
        };
        list.split(',').try_fold(Self::NONE, |passes, item| {
            Ok(match item {
                "none" => Self::NONE,
                "all" => Self::ALL,
                _ if let Some(name) = item.strip_prefix("..") => {
                    Self(passes.0 | Self::up_to(named(name)?).0)
                }
                _ if let Some(name) = item.strip_prefix("no-") => passes.without(named(name)?),
                name => passes.with(named(name)?),
            })
        })
    }
}
