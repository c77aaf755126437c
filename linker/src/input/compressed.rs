//! Debugging sections that `-gz` has compressed. They must be expanded to be relocated.

use std::borrow::Cow;
use std::io::Read;

use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use object::elf::{self, CompressionHeader64, SectionFlags};
use object::{LittleEndian as LE, pod};
use ruzstd::decoding::StreamingDecoder;

use crate::layout::MAX_SIZE;

/// In the older scheme, `.zdebug_info` holds this, its size in eight bytes, and `.debug_info`.
const OLD_MAGIC: &[u8] = b"ZLIB";
const OLD_PREFIX: &[u8] = b".zdebug_";
const OLD_KINDS: [&str; 13] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_frame",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_loc",
    ".debug_loclists",
    ".debug_macro",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
];

/// The output's name for a section, if it holds debugging information.
pub fn debugging_name(name: &[u8]) -> Option<&[u8]> {
    let Some(kind) = name.strip_prefix(OLD_PREFIX) else {
        return name.starts_with(b".debug_").then_some(name);
    };
    OLD_KINDS.map(str::as_bytes).into_iter().find(|it| it.strip_prefix(b".debug_") == Some(kind))
}

pub fn contents<'a>(
    name: &[u8],
    flags: SectionFlags,
    bytes: &'a [u8],
) -> Result<Cow<'a, [u8]>, &'static str> {
    let expanded = if flags.contains(elf::SHF_COMPRESSED) {
        expand(bytes)
    } else if name.starts_with(OLD_PREFIX) {
        bytes.strip_prefix(OLD_MAGIC).and_then(|rest| inflate(rest.get(8..)?))
    } else {
        return Ok(bytes.into());
    };
    expanded.map(Cow::Owned).ok_or("a compressed section cannot be expanded")
}

fn expand(bytes: &[u8]) -> Option<Vec<u8>> {
    let (header, data) = pod::from_bytes::<CompressionHeader64<LE>>(bytes).ok()?;
    match header.ch_type.get(LE) {
        elf::ELFCOMPRESS_ZLIB => inflate(data),
        elf::ELFCOMPRESS_ZSTD => {
            let mut expanded = Vec::new();
            StreamingDecoder::new(data).ok()?.take(MAX_SIZE).read_to_end(&mut expanded).ok()?;
            Some(expanded)
        }
        _ => None,
    }
}

fn inflate(data: &[u8]) -> Option<Vec<u8>> {
    decompress_to_vec_zlib_with_limit(data, MAX_SIZE as usize).ok()
}
