//! `.eh_frame_hdr`: the sorted index by which an unwinder finds a function's record.

use object::LittleEndian as LE;

use crate::input::Inputs;
use crate::sections::{Location, Sections, UNWIND, UNWIND_INDEX};

/// Version 1; then the encodings of the pointer to `.eh_frame` (32 bits from itself), of the count
/// (32 bits) and of the entries (32 bits from the start of the index).
pub const HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
/// A function's record holds its length, its common record's distance, and then its address.
const ADDRESS_FIELD: u64 = 8;

/// Walks an object's `.eh_frame`, reporting where each function's record starts. Gives the
/// records without their terminator, or `None` if one is cut short.
pub fn records(bytes: &[u8], mut found: impl FnMut(usize)) -> Option<&[u8]> {
    let word = |bytes: &[u8]| bytes.first_chunk().copied().map(u32::from_le_bytes);
    let mut offset = 0;
    while offset < bytes.len() {
        let length = word(&bytes[offset..])? as usize;
        if length == 0 {
            break;
        }
        if word(bytes[offset + 4..].get(..length)?)? != 0 {
            found(offset);
        }
        offset += 4 + length;
    }
    Some(&bytes[..offset])
}

/// Reads an index that lies at `address`: the address of each function, and of its record.
pub fn entries(index: &[u8], address: usize) -> Option<Vec<[usize; 2]>> {
    let (words, _) = index.strip_prefix(&HEADER)?.get(8..)?.as_chunks::<4>();
    let target = |word| address.wrapping_add_signed(i32::from_le_bytes(word) as isize);
    Some(words.as_chunks().0.iter().map(|entry| entry.map(target)).collect())
}

pub struct UnwindIndex {
    /// Each function, with the offset of its record.
    entries: Vec<(Location, u64)>,
}

impl UnwindIndex {
    /// Takes each record's function from its relocation, whatever the record's encoding.
    pub fn plan(inputs: &mut Inputs<'_>) -> Self {
        let mut entries = Vec::with_capacity(inputs.unwind_records.len());
        for piece in inputs.pieces.iter().filter(|piece| piece.location.section == UNWIND) {
            entries.extend(piece.relocations.iter().filter_map(|relocation| {
                let field = piece.location.offset + relocation.r_offset.get(LE);
                let record = field.checked_sub(ADDRESS_FIELD)?;
                inputs.unwind_records.binary_search(&record).ok()?;
                let symbol = &inputs.symbols[inputs.symbol_of(piece, relocation)?];
                Some((symbol.definition?.plus(relocation.r_addend.get(LE)), record))
            }));
        }
        entries.sort_by_key(|(function, _)| (function.section, function.offset));
        if !entries.is_empty() {
            // A length of zero ends the records. The index has three words, and two for each entry.
            inputs.add_piece(UNWIND, &[0; 4], 1);
            inputs.sections[UNWIND_INDEX].size = 12 + 8 * entries.len() as u64;
        }
        Self { entries }
    }

    pub fn write(&self, sections: &Sections<'_>, image: &mut [u8]) {
        let base = sections[UNWIND_INDEX].address;
        let distance = |to| (sections.address(to).wrapping_sub(base) as u32).to_le_bytes();
        let header =
            [HEADER, distance(UNWIND.at(0).plus(-4)), (self.entries.len() as u32).to_le_bytes()];
        let entries = self
            .entries
            .iter()
            .flat_map(|&(function, record)| [distance(function), distance(UNWIND.at(record))]);
        let (words, _) = sections.bytes(UNWIND_INDEX, image).as_chunks_mut();
        for (word, value) in words.iter_mut().zip(header.into_iter().chain(entries)) {
            *word = value;
        }
    }
}
