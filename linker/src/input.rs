//! Reads objects: gives each of their sections a place in an output section, and resolves their
//! symbols. Nothing in an object is trusted, and nothing is copied until the image is written.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, FileType, Rela64, SectionHeader64};
use object::read::SymbolIndex;
use object::read::elf::{FileHeader, SectionHeader, SectionTable};

use crate::error::{LinkError, text};
use crate::layout::{MAX_SIZE, PAGE};
use crate::sections::{self, Access, Location, SectionId, Sections};
use crate::symbols::{Symbol, SymbolId, Symbols};
use crate::unwind;

/// Zeroed thread-local data is stored in the file, so it must be of a modest size.
const MAX_THREAD_DATA: u64 = 16 << 20;

/// One section of one object.
pub struct Piece<'a> {
    pub object: usize,
    pub location: Location,
    pub bytes: &'a [u8],
    pub relocations: &'a [Rela64<LE>],
    /// Its object's part of [`Inputs::symbol_ids`].
    pub symbols: Range<usize>,
}

#[derive(Default)]
pub struct Inputs<'a> {
    pub sections: Sections<'a>,
    pub symbols: Symbols<'a>,
    /// What each entry of each object's symbol table stands for.
    pub symbol_ids: Vec<SymbolId>,
    pub pieces: Vec<Piece<'a>>,
    /// Where each function's record starts in `.eh_frame`, ascending.
    pub unwind_records: Vec<u64>,
    object_count: usize,
}

/// What is wrong with the object being read.
enum Problem {
    Malformed(String),
    Unsupported(String),
    Link(LinkError),
}

impl From<object::Error> for Problem {
    fn from(error: object::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

fn malformed(reason: &str) -> Problem {
    Problem::Malformed(reason.into())
}

type Table<'a> = SectionTable<'a, FileHeader64<LE>>;

/// The header of a little-endian x86-64 ELF file of this type.
pub fn file_header(bytes: &[u8], kind: FileType) -> Result<&FileHeader64<LE>, String> {
    let header = FileHeader64::<LE>::parse(bytes).map_err(|error| error.to_string())?;
    if !header.is_little_endian() || header.e_machine(LE) != elf::EM_X86_64 {
        return Err("it is for another machine".into());
    }
    if header.e_type(LE) != kind {
        return Err("it is another kind of ELF file".into());
    }
    Ok(header)
}

impl<'a> Inputs<'a> {
    pub fn read(&mut self, bytes: &'a [u8]) -> Result<(), LinkError> {
        let object = self.object_count;
        self.read_object(bytes).map_err(|problem| match problem {
            Problem::Malformed(reason) => LinkError::Malformed { object, reason },
            Problem::Unsupported(feature) => LinkError::Unsupported { object, feature },
            Problem::Link(error) => error,
        })?;
        self.object_count += 1;
        Ok(())
    }

    fn read_object(&mut self, bytes: &'a [u8]) -> Result<(), Problem> {
        let header = file_header(bytes, elf::ET_REL).map_err(Problem::Malformed)?;
        let table = header.sections(LE, bytes)?;
        let first_piece = self.pieces.len();
        let pieces = self.place_sections(&table, bytes)?;
        let symbols = self.read_symbols(&table, bytes, &pieces)?;
        for piece in &mut self.pieces[first_piece..] {
            piece.symbols = symbols.clone();
        }
        for section in table.iter() {
            if section.sh_type(LE) == elf::SHT_REL {
                return Err(Problem::Unsupported("relocations without addends".into()));
            }
            let Some((relocations, _)) = section.rela(LE, bytes)? else { continue };
            let target = pieces.get(section.sh_info(LE) as usize);
            if let Some(piece) = *target.ok_or_else(|| malformed("relocations have no section"))? {
                let earlier = std::mem::replace(&mut self.pieces[piece].relocations, relocations);
                if !earlier.is_empty() {
                    return Err(malformed("a section has two tables of relocations"));
                }
            }
        }
        Ok(())
    }

    /// Gives, for each section, the index of its piece, or `None` if it is left out.
    fn place_sections(
        &mut self,
        table: &Table<'a>,
        object: &'a [u8],
    ) -> Result<Vec<Option<usize>>, Problem> {
        let mut pieces = Vec::with_capacity(table.len());
        self.pieces.reserve(table.len());
        let mut unclaimed = object.len();
        for header in table.iter() {
            let name = table.section_name(LE, header)?;
            let Some(section) = self.output_section(name, header)? else {
                pieces.push(None);
                continue;
            };
            let mut bytes = header.data(LE, object)?;
            unclaimed =
                unclaimed.checked_sub(bytes.len()).ok_or_else(|| malformed("sections overlap"))?;
            let mut size = bytes.len() as u64;
            let mut align = header.sh_addralign(LE).max(1);
            if !align.is_power_of_two() || align > PAGE {
                return Err(Problem::Unsupported(format!("an alignment of {align}")));
            }
            if section == sections::UNWIND {
                let start = self.sections[section].size;
                let found = |offset| self.unwind_records.push(start + offset as u64);
                bytes = unwind::records(bytes, found)
                    .ok_or_else(|| malformed("an unwind record is cut short"))?;
                size = bytes.len() as u64;
            } else if matches!(section, sections::ZEROS | sections::THREAD_DATA) {
                size = header.sh_size(LE);
            }
            // Unwinding and debugging records follow one another: padding would end the list.
            if section == sections::UNWIND || self.sections[section].access == Access::Unmapped {
                align = 1;
            }
            let limit = if section == sections::THREAD_DATA { MAX_THREAD_DATA } else { MAX_SIZE };
            if size.saturating_add(self.sections[section].size) > limit {
                return Err(Problem::Link(LinkError::TooLarge));
            }
            let location = self.sections.reserve(section, size, align);
            pieces.push(Some(self.pieces.len()));
            self.pieces.push(Piece {
                object: self.object_count,
                location,
                bytes,
                relocations: &[],
                symbols: 0..0,
            });
        }
        Ok(pieces)
    }

    fn output_section(
        &mut self,
        name: &'a [u8],
        header: &SectionHeader64<LE>,
    ) -> Result<Option<SectionId>, Problem> {
        let has = |flag| header.sh_flags(LE).contains(flag);
        let unsupported =
            |feature: &str| Problem::Unsupported(format!("{feature} ({})", text(name)));
        if !has(elf::SHF_ALLOC) {
            if !name.starts_with(b".debug_") {
                return Ok(None);
            }
            if has(elf::SHF_COMPRESSED) {
                return Err(unsupported("a compressed section"));
            }
            let section = self.sections.debugging(name);
            return section.map(Some).ok_or_else(|| unsupported("too many debugging sections"));
        }
        Ok(Some(match header.sh_type(LE) {
            elf::SHT_NOTE => return Ok(None),
            _ if has(elf::SHF_TLS) => sections::THREAD_DATA,
            elf::SHT_NOBITS => sections::ZEROS,
            elf::SHT_INIT_ARRAY if name == b".init_array" => sections::CONSTRUCTORS,
            elf::SHT_FINI_ARRAY if name == b".fini_array" => sections::DESTRUCTORS,
            elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY | elf::SHT_PREINIT_ARRAY => {
                return Err(unsupported("constructor priorities"));
            }
            _ if name == b".eh_frame" => sections::UNWIND,
            _ if has(elf::SHF_EXECINSTR) => sections::TEXT,
            _ if name.starts_with(b".data.rel.ro") => sections::RELOCATED_DATA,
            _ if has(elf::SHF_WRITE) => sections::DATA,
            _ => sections::CONSTANTS,
        }))
    }

    fn read_symbols(
        &mut self,
        table: &Table<'a>,
        object: &'a [u8],
        pieces: &[Option<usize>],
    ) -> Result<Range<usize>, Problem> {
        let entries = table.symbols(LE, object, elf::SHT_SYMTAB)?;
        let first = self.symbol_ids.len();
        if entries.is_empty() {
            return Ok(first..first);
        }
        let local_count = table.section(entries.section())?.sh_info(LE) as usize;
        self.symbols.reserve(entries.len(), entries.len().saturating_sub(local_count));
        self.symbol_ids.reserve(entries.len());
        // One copy of the whole string table is quicker than one of each name.
        let names = table.section(entries.string_section())?.data(LE, object)?;
        let names_offset = self.add_piece(sections::STRINGS, names, 1).offset as u32;

        for (index, entry) in entries.iter().enumerate() {
            let name = entries.symbol_name(LE, entry)?;
            let value = entry.st_value.get(LE);
            let definition = match entry.st_shndx.get(LE) {
                elf::SHN_ABS => Some(sections::ABSOLUTE.at(value)),
                elf::SHN_COMMON => {
                    return Err(Problem::Unsupported(format!(
                        "the common symbol `{}`",
                        text(name)
                    )));
                }
                _ => match entries.symbol_section(LE, entry, SymbolIndex(index))? {
                    None => None,
                    Some(section) => pieces
                        .get(section.0)
                        .ok_or_else(|| malformed("a symbol is in a section that does not exist"))?
                        .map(|piece| self.pieces[piece].location.plus(value as i64)),
                },
            };
            if entry.st_type() == elf::STT_GNU_IFUNC {
                return Err(Problem::Unsupported(format!(
                    "the indirect function `{}`",
                    text(name)
                )));
            }
            let symbol = Symbol {
                name,
                name_offset: names_offset.wrapping_add(entry.st_name.get(LE)),
                binding: match entry.st_bind() {
                    binding @ (elf::STB_LOCAL | elf::STB_GLOBAL) => binding,
                    _ => elf::STB_WEAK,
                },
                kind: entry.st_type(),
                visibility: entry.st_visibility(),
                definition,
                size: entry.st_size.get(LE),
            };
            self.symbol_ids.push(self.symbols.add(symbol).map_err(Problem::Link)?);
        }
        Ok(first..self.symbol_ids.len())
    }

    /// Adds bytes that need no relocation.
    pub fn add_piece(&mut self, section: SectionId, bytes: &'a [u8], align: u64) -> Location {
        let location = self.sections.reserve(section, bytes.len() as u64, align);
        self.pieces.push(Piece {
            object: self.object_count,
            location,
            bytes,
            relocations: &[],
            symbols: 0..0,
        });
        location
    }

    /// The symbol that a relocation of `piece` names.
    pub fn symbol_of(&self, piece: &Piece<'_>, relocation: &Rela64<LE>) -> Option<SymbolId> {
        self.symbol_ids[piece.symbols.clone()].get(relocation.r_sym(LE, false) as usize).copied()
    }

    pub fn write(&self, image: &mut [u8]) {
        for piece in self.pieces.iter().filter(|piece| !piece.bytes.is_empty()) {
            let section = self.sections.bytes(piece.location.section, image);
            section[piece.location.offset as usize..][..piece.bytes.len()]
                .copy_from_slice(piece.bytes);
        }
    }
}
