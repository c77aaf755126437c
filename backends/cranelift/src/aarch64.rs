//! What an AArch64 object needs, from "ELF for the Arm 64-bit Architecture".

use flan_plugin_api::elf::{Machine, RelocationKind};

/// `EM_AARCH64`, with `R_AARCH64_ABS64`, `PREL32` and `ABS32`. Four zeros are `udf`.
pub const MACHINE: Machine =
    Machine { number: 183, absolute: 257, relative: 261, offset: 258, trap: 0 };

pub const CALL26: RelocationKind = RelocationKind::Numbered(283);
pub const ADR_GOT_PAGE: RelocationKind = RelocationKind::Numbered(311);
pub const LD64_GOT_LO12_NC: RelocationKind = RelocationKind::Numbered(312);
