//! Libraries for other programs to use: shared ones, static ones, and ones that only forward.
//!
//! The objects are first merged into one in which nothing but the exports has a global name. So two
//! libraries that define the same names inside can be in one process, however each is linked.

pub(crate) mod forwarding;
mod merge;

use std::path::Path;

pub use forwarding::{Filler, forwarding_object};
pub use merge::imports_of;

use crate::error::LinkError;
use crate::input::Inputs;
use crate::{Libraries, Purpose, directory_of, link};

/// Links `objects` into the image of a shared library that defines `exports` alone, and that is to be
/// written at `output`.
pub fn link_library(
    objects: &[&[u8]],
    exports: &[&str],
    libraries: &Libraries,
    output: &Path,
) -> Result<Vec<u8>, LinkError> {
    let (merged, directory) = (merge::merge(objects, exports)?, directory_of(output)?);
    let mut inputs = Inputs::of(&[&merged])?;
    libraries.add_members(&mut inputs)?;
    link(inputs, libraries, Purpose::Library(&directory))
}

/// Makes a static library of `objects` that defines `exports` alone.
pub fn link_archive(objects: &[&[u8]], exports: &[&str]) -> Result<Vec<u8>, LinkError> {
    const MAGIC: &[u8] = b"!<arch>\n";
    const HEADER_BYTES: usize = 60;
    let merged = merge::merge(objects, exports)?;
    // The index is a count, the offset of each symbol's member, and the symbols' names.
    let names = Vec::from_iter(exports.iter().flat_map(|name| name.bytes().chain([0])));
    let index_bytes = size_of::<u32>() * (1 + exports.len()) + names.len();
    let member_offset = MAGIC.len() + HEADER_BYTES + index_bytes.next_multiple_of(2);
    let numbers = [exports.len()].into_iter().chain(exports.iter().map(|_| member_offset));
    let index = Vec::from_iter(numbers.flat_map(|it| (it as u32).to_be_bytes()).chain(names));

    let mut archive = MAGIC.to_vec();
    for (name, contents) in [("/", index), ("flan.o/", merged)] {
        let (time, owner, group, mode, size) = (0, 0, 0, 644, contents.len());
        archive.extend(
            format!("{name:16}{time:<12}{owner:<6}{group:<6}{mode:<8}{size:<10}`\n").bytes(),
        );
        archive.extend(contents);
        archive.resize(archive.len().next_multiple_of(2), b'\n');
    }
    Ok(archive)
}
