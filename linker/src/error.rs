//! Why a link or a load fails.

use std::io;
use std::path::PathBuf;

/// Why objects could not be linked.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message covers its fields")]
pub enum LinkError {
    #[error("object {} is malformed: {reason}", object + 1)]
    Malformed { object: usize, reason: String },
    #[error("object {} uses {feature}, which this linker does not support", object + 1)]
    Unsupported { object: usize, feature: String },
    #[error("`{symbol}` is not defined by the program, the C library or a linked library")]
    Undefined { symbol: String },
    #[error("`{symbol}` is defined twice")]
    Duplicate { symbol: String },
    #[error("the reference to `{symbol}` is not position-independent; compile with -fPIC")]
    NotPositionIndependent { symbol: String },
    #[error("`{symbol}` is thread-local in one place and an ordinary variable in another")]
    ThreadLocalMismatch { symbol: String },
    #[error(
        "it was compiled with -flto and holds no machine code; \
         compile it without, or with -ffat-lto-objects too"
    )]
    NoMachineCode,
    #[error(
        "it must be linked together with the member that defines `{symbol}`, which this process \
         has already; start the program again with the new code"
    )]
    Apart { symbol: String },
    #[error("the program's code and globals take more than 2 GiB; allocate large data instead")]
    TooLarge,
    #[error("cannot find the library `{name}`{}", how_to_get(name))]
    LibraryNotFound { name: String },
    #[error("cannot use the library {}: {reason}", path.display())]
    BadLibrary { path: PathBuf, reason: String },
    #[error("cannot link {member}: {reason}")]
    BadMember { member: String, reason: String },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

/// Why a shared object could not be loaded.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message covers its fields")]
pub enum LoadError {
    #[error("the module is not a whole x86-64 shared object: {reason}")]
    Malformed { reason: String },
    #[error("cannot keep the module in memory: {0}")]
    Storage(#[from] io::Error),
    #[error("cannot load the module: {reason}")]
    Refused { reason: String },
    #[error(transparent)]
    Link(#[from] LinkError),
}

impl LinkError {
    /// The same error, said of a static library's member, which is named like `libz.a(crc32.o)`.
    pub(crate) fn in_member(self, member: &str) -> Self {
        let reason = match self {
            Self::Malformed { reason, .. } => format!("it is malformed: {reason}"),
            Self::Unsupported { feature, .. } => {
                format!("it uses {feature}, which this linker does not support")
            }
            Self::Undefined { symbol } => {
                let is_of_cxx = ["_Z", "__cxa_", "__gxx_"].iter().any(|it| symbol.starts_with(it));
                let which = if is_of_cxx { "; C++ code needs the library `stdc++`" } else { "" };
                format!("it uses `{symbol}`, which no linked library defines{which}")
            }
            Self::BadMember { .. } | Self::TooLarge => return self,
            other => other.to_string(),
        };
        Self::BadMember { member: member.into(), reason }
    }
}

pub(crate) fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

/// Advice for a library that is asked for by its bare name, not by its file's.
fn how_to_get(name: &str) -> String {
    if name.contains('/') || name.contains(".so") || name.ends_with(".a") {
        return String::new();
    }
    format!(
        ": install it (on Debian, a package such as lib{}-dev), or add the directory of \
         lib{name}.so to LIBRARY_PATH",
        name.to_lowercase()
    )
}
