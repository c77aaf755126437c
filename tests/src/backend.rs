//! The ways to compile a program, all of which must agree.

use std::ffi::OsString;
use std::fmt;

use crate::binaries;

/// A backend at an optimisation level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Backend {
    X86,
    Llvm,
    LlvmRelease,
    /// The third-party plugin, loaded by path.
    Cranelift,
}

impl Backend {
    pub const ALL: [Self; 4] = [Self::X86, Self::Llvm, Self::LlvmRelease, Self::Cranelift];

    /// All of them, or those that `FLAN_TEST_BACKENDS` lists, as in `x86,llvm-release`.
    pub fn selected() -> Vec<Self> {
        let Ok(names) = std::env::var("FLAN_TEST_BACKENDS") else { return Self::ALL.to_vec() };
        let find = |name| Self::ALL.into_iter().find(|backend| backend.to_string() == name);
        names
            .split(',')
            .map(|name| find(name).unwrap_or_else(|| panic!("no backend is named `{name}`")))
            .collect()
    }

    /// Each selected plugin once, for what `--release` has no part in.
    pub fn selected_plugins() -> impl Iterator<Item = Self> {
        Self::selected().into_iter().filter(|&backend| backend != Self::LlvmRelease)
    }

    /// The options that select it on `flan`'s command line.
    pub fn options(self) -> Vec<OsString> {
        match self {
            Self::X86 => vec!["--backend=x86".into()],
            Self::Llvm => vec!["--backend=llvm".into()],
            Self::LlvmRelease => vec!["--backend=llvm".into(), "--release".into()],
            Self::Cranelift => vec!["--backend".into(), binaries::cranelift().into()],
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::X86 => "x86",
            Self::Llvm => "llvm",
            Self::LlvmRelease => "llvm-release",
            Self::Cranelift => "cranelift",
        })
    }
}
