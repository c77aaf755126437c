//! What LLVM is told of each target.

use std::ffi::CStr;

use flan_plugin_api::{Cpu, Target};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Platform {
    X86Linux,
    Aarch64Linux,
    X86Windows,
}

impl Platform {
    pub const ALL: [Self; 3] = [Self::X86Linux, Self::Aarch64Linux, Self::X86Windows];

    pub fn of(target: Target) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|platform| platform.target() == target);
        found.ok_or_else(|| format!("it has no target {target}"))
    }

    pub fn target(self) -> Target {
        match self {
            Self::X86Linux => Target::HOST,
            Self::Aarch64Linux => Target::AARCH64_LINUX,
            Self::X86Windows => Target::X86_64_WINDOWS,
        }
    }

    pub fn triple(self) -> &'static CStr {
        match self {
            Self::X86Linux => c"x86_64-unknown-linux-gnu",
            Self::Aarch64Linux => c"aarch64-unknown-linux-gnu",
            Self::X86Windows => c"x86_64-w64-windows-gnu",
        }
    }

    /// The oldest. Each function's own attribute may ask for a later one.
    pub fn processor(self) -> &'static CStr {
        match self {
            Self::X86Linux | Self::X86Windows => c"x86-64-v2",
            Self::Aarch64Linux => c"generic",
        }
    }

    /// Windows has unwind tables in place of a chain of frames, and probes through a function.
    pub fn attributes(self, cpu: Cpu) -> String {
        let frames = r#""frame-pointer"="non-leaf" "probe-stack"="inline-asm""#;
        match self {
            Self::X86Linux => format!(r#"{frames} "target-cpu"="{cpu}""#),
            Self::Aarch64Linux => format!(r#"{frames} "target-features"="+neon""#),
            Self::X86Windows => format!(r#""target-cpu"="{cpu}""#),
        }
    }

    /// A section that may hold addresses, and that the loader protects.
    pub fn protected_section(self) -> &'static str {
        match self {
            Self::X86Linux | Self::Aarch64Linux => ".data.rel.ro",
            Self::X86Windows => ".rdata",
        }
    }
}
