//! The systems that code is compiled for. Since API 1.5.

use std::fmt;

use abi_stable::StableAbi;
use abi_stable::std_types::RStr;

use crate::ir::codes;

codes! {
    /// How C passes arguments and results. The host applies its rules for aggregates, so a backend
    /// has only scalars and vectors to place.
    CConvention {
        /// Integers take `rdi rsi rdx rcx r8 r9`, and floats and vectors `xmm0` to `xmm7`. It is the
        /// only one with [`Op::ByValue`](crate::ir::Op::ByValue).
        SYSTEM_V = 0 "system-v",
        /// Integers take `x0` to `x7`, and floats and vectors `v0` to `v7`, as do up to four results.
        /// Any other argument has eight bytes of stack. A variadic call is like any other.
        AAPCS64 = 1 "aapcs64",
        /// The first four arguments take `rcx rdx r8 r9` or `xmm0` to `xmm3`, by position. None is a
        /// vector, and there is at most one result. A variadic call has each float in both registers.
        WIN64 = 2 "win64",
    }
}

/// A processor and a system.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, StableAbi)]
pub struct Target {
    name: RStr<'static>,
    convention: CConvention,
}

impl Target {
    /// Where Flan itself runs, with its macros and live programs. Objects are ELF.
    pub const HOST: Self = Self::new("x86_64-linux", CConvention::SYSTEM_V);
    /// ARMv8-A with glibc. Objects are ELF.
    pub const AARCH64_LINUX: Self = Self::new("aarch64-linux", CConvention::AAPCS64);
    /// Objects are COFF, as MinGW-w64 links them.
    pub const X86_64_WINDOWS: Self = Self::new("x86_64-windows", CConvention::WIN64);

    /// Those for which the host has a runtime, and can link.
    pub const KNOWN: &[Self] = &[Self::HOST, Self::AARCH64_LINUX, Self::X86_64_WINDOWS];

    /// A target of a backend's own. It is little-endian, with pointers of 8 bytes.
    pub const fn new(name: &'static str, convention: CConvention) -> Self {
        Self { name: RStr::from_str(name), convention }
    }

    /// What `--target` calls it: the processor, a `-`, and the system.
    pub fn name(self) -> &'static str {
        self.name.as_str()
    }

    /// How its C is called.
    pub const fn convention(self) -> CConvention {
        self.convention
    }

    /// Whether its processor is one that a [`Cpu`](crate::Cpu) describes.
    pub fn is_x86_64(self) -> bool {
        self.name().starts_with("x86_64-")
    }

    pub(crate) fn validate(self) -> Result<(), String> {
        if !crate::marker::is_backend_name(self.name()) {
            return Err(format!(
                "the target {:?} is not a name of letters, digits, `-` and `_`",
                self.name()
            ));
        }
        match Self::KNOWN.iter().find(|known| known.name == self.name) {
            Some(known) if known.convention != self.convention => Err(format!(
                "the C convention of {self} is {}, not {}",
                known.convention, self.convention
            )),
            _ => Ok(()),
        }
    }
}

impl Default for Target {
    fn default() -> Self {
        Self::HOST
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
