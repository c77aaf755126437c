//! What a backend author implements.

use abi_stable::StableAbi;

use crate::debug::Info;
use crate::ir::{Module, SymbolId, codes};
use crate::{Setting, Settings, Target};

/// A code generator. The host calls it from several threads at once.
pub trait Backend: Send + Sync + 'static {
    /// Who this backend is and what it can do.
    fn describe(&self) -> Description;

    /// Compiles a verified module. The same module and options must give the same bytes.
    fn compile(&self, module: &Module, options: &Options) -> Result<Vec<u8>, CompileError>;

    /// Loads now whatever [`compile`](Self::compile) would load on first use, and names it, such as
    /// "LLVM 15.0.6". The error says what to install. The host need not call this at all.
    ///
    /// Since API 1.1.
    fn prepare(&self) -> Result<Option<String>, CompileError> {
        Ok(None)
    }

    /// As [`compile`](Self::compile), with DWARF that says what `info` does. The host calls it only
    /// if the backend has [`Capabilities::DEBUG`].
    ///
    /// Since API 1.2.
    fn compile_debug(
        &self,
        _module: &Module,
        _info: &Info,
        _options: &Options,
    ) -> Result<Vec<u8>, CompileError> {
        Err(CompileError::new("it cannot write debug information"))
    }

    /// What it compiles for. [`Options::target`] is always one of these.
    ///
    /// Since API 1.5.
    fn targets(&self) -> Vec<Target> {
        vec![Target::HOST]
    }

    /// Says what to install, if it cannot compile or link for one of its targets on this machine.
    /// `flan targets` shows the answer.
    ///
    /// Since API 1.5.
    fn check_target(&self, _target: Target) -> Result<(), CompileError> {
        self.prepare().map(drop)
    }

    /// The options that it takes. The host refuses any other key.
    ///
    /// Since API 1.5.
    fn settings(&self) -> Vec<Setting> {
        Vec::new()
    }

    /// Gives the bytes of an executable. The host calls it only if the backend has
    /// [`Capabilities::LINK`].
    ///
    /// Since API 1.5.
    fn link(&self, _link: &Link<'_>) -> Result<Vec<u8>, CompileError> {
        Err(CompileError::new("it cannot link"))
    }
}

/// What an executable is made from. Since API 1.5.
#[derive(Clone, Debug, Default)]
pub struct Link<'a> {
    /// Those that the objects were compiled with.
    pub options: Options,
    /// Whether to keep debug information.
    pub debug: bool,
    /// What the backend compiled. One of them defines C's `main`.
    pub objects: Vec<&'a [u8]>,
    /// An object that defines the `flan_*` functions, if the target is [known](Target::KNOWN).
    pub runtime: Option<&'a [u8]>,
    /// What the program links: each a path if it has a `/`, and else a name.
    pub libraries: Vec<&'a str>,
}

/// A backend's account of itself.
#[derive(Clone, Debug)]
pub struct Description {
    /// The name that `--backend=NAME` selects. The marker is `flan.abi.<name>`.
    pub name: &'static str,
    /// The backend's own semantic version.
    pub version: &'static str,
    /// The version of its private calling convention, which its marker carries.
    pub convention_version: u32,
    /// What it can do beyond writing a plain object.
    pub capabilities: Capabilities,
}

/// A set of optional abilities.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Capabilities(pub u64);

impl Capabilities {
    /// Plain objects only.
    pub const NONE: Self = Self(0);
    /// Its objects can be loaded into a running process: macro modules and `flan dev`.
    pub const LIVE: Self = Self(1);
    /// It honours [`Options::optimize`], and gains from seeing the whole program as one module.
    pub const OPTIMIZE: Self = Self(2);
    /// It can produce [`Output::BACKEND_IR`].
    pub const BACKEND_IR: Self = Self(4);
    /// It implements [`Backend::compile_debug`].
    pub const DEBUG: Self = Self(8);
    /// It compiles [`Op::Atomic`](crate::ir::Op::Atomic). Without this, the host gives it calls of
    /// the runtime in their place.
    ///
    /// Since API 1.3.
    pub const ATOMICS: Self = Self(16);
    /// It compiles every instruction on vectors of 16 bytes. Without this, the host gives it their
    /// lanes as scalars.
    ///
    /// Since API 1.4.
    pub const VECTORS: Self = Self(32);
    /// For [`Cpu::V3`] it also compiles vectors of 32 bytes. Otherwise the host cuts them in two.
    ///
    /// Since API 1.4.
    pub const WIDE_VECTORS: Self = Self(64);
    /// It can align slots and `by_value` copies to 32. Without this, the host does so itself.
    ///
    /// Since API 1.4.
    pub const WIDE_ALIGNMENT: Self = Self(128);
    /// It implements [`Backend::link`], which then makes every executable that it has compiled.
    ///
    /// Since API 1.5.
    pub const LINK: Self = Self(256);

    /// The size of the largest vector that a backend with these abilities is given: 0, 16 or 32.
    pub const fn vector_bytes(self, cpu: Cpu) -> u32 {
        if !self.contains(Self::VECTORS) {
            0
        } else if self.contains(Self::WIDE_VECTORS) && cpu.includes(Cpu::V3) {
            32
        } else {
            16
        }
    }

    /// The names of the abilities in this set that this version of the API knows.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        [
            (Self::LIVE, "live"),
            (Self::OPTIMIZE, "optimize"),
            (Self::BACKEND_IR, "backend-ir"),
            (Self::DEBUG, "debug"),
            (Self::ATOMICS, "atomics"),
            (Self::VECTORS, "vectors"),
            (Self::WIDE_VECTORS, "wide-vectors"),
            (Self::WIDE_ALIGNMENT, "wide-alignment"),
            (Self::LINK, "link"),
        ]
        .into_iter()
        .filter_map(move |(ability, name)| self.contains(ability).then_some(name))
    }

    /// The abilities of both sets.
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether every ability of `other` is in this set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// What [`Backend::compile`] returns.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Output(pub u32);

impl Output {
    /// A position-independent relocatable object, in the [`Target`]'s format.
    pub const OBJECT: Self = Self(0);
    /// The backend's own intermediate form, as UTF-8 text.
    pub const BACKEND_IR: Self = Self(1);
}

codes! {
    /// The oldest processor that code must run on: a level of the x86-64 psABI. Each has all that
    /// the ones before it have, so a backend may always write code for an earlier one.
    ///
    /// Since API 1.4.
    Cpu {
        /// SSE4.2 and `popcnt`.
        V2 = 0 "x86-64-v2",
        /// Also AVX2, BMI1, BMI2, `lzcnt` and `movbe`. It has fused multiply-add, which is never used.
        V3 = 1 "x86-64-v3",
    }
}

impl Cpu {
    /// Whether it has all that `other` has.
    pub const fn includes(self, other: Self) -> bool {
        self.0 >= other.0
    }

    /// The best level that this machine has.
    pub fn native() -> Self {
        use std::arch::is_x86_feature_detected as has;
        let is_v3 = has!("avx2")
            && has!("bmi1")
            && has!("bmi2")
            && has!("f16c")
            && has!("fma")
            && has!("lzcnt")
            && has!("movbe");
        if is_v3 { Self::V3 } else { Self::V2 }
    }
}

/// How to compile one module.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// Spend time on faster code.
    pub optimize: bool,
    /// The form of the result.
    pub output: Output,
    /// What the code may ask of the processor. Modules that call each other's private functions
    /// have the same. It says nothing unless the target is an x86-64. Since API 1.4.
    pub cpu: Cpu,
    /// What to compile for. Since API 1.5.
    pub target: Target,
    /// The backend's own options. Since API 1.5.
    pub settings: Settings,
}

/// A backend's refusal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CompileError {
    /// The cause, as a sentence for the user.
    pub message: String,
    /// The function or data at fault, so that the host can point to its source.
    pub symbol: Option<SymbolId>,
}

impl CompileError {
    /// A refusal of the module as a whole.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), symbol: None }
    }

    /// Blames one function or piece of data.
    pub fn at(self, symbol: SymbolId) -> Self {
        Self { symbol: Some(symbol), ..self }
    }
}
