//! Reads objects: gives each of their sections a place in an output section, and resolves their
//! symbols. Nothing in an object is trusted, and nothing is copied until the image is written.

mod compressed;
mod parts;

use std::borrow::Cow;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, FileType, Rela64, SectionHeader64};
use object::read::SymbolIndex;
use object::read::elf::{FileHeader, SectionHeader, SectionTable};
use rustc_hash::FxHashSet;

use crate::error::{LinkError, text};
use crate::layout::{MAX_ALIGNMENT, MAX_SIZE};
use crate::sections::{self, Location, SectionId, Sections};
use crate::symbols::{Symbol, SymbolId, Symbols};
use crate::unwind;
use parts::Part;

/// Zeroed thread-local data is stored in the file, so it must be of a modest size.
const MAX_THREAD_DATA: u64 = 16 << 20;
/// gcc defines this in an object that holds no machine code.
const SLIM_LTO_MARKER: &[u8] = b"__gnu_lto_slim";
const LLVM_BITCODE_MAGIC: &[u8] = b"BC\xc0\xde";
/// What the medium code model has in place of `SHN_COMMON`.
const LARGE_COMMON: elf::SymbolSection = elf::SymbolSection(0xff02);

/// One section of one object.
pub struct Piece<'a> {
    pub object: usize,
    pub location: Location,
    pub bytes: Cow<'a, [u8]>,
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
    pub entry: Option<Location>,
    /// The functions that `.init` and `.fini` sections were joined into.
    pub hooks: Vec<(elf::DynamicTag, Location)>,
    pub has_indirect_functions: bool,
    pub needs_executable_stack: bool,
    /// For each object, its name if it is a member of a static library.
    members: Vec<Option<String>>,
    /// The signatures of the COMDAT groups that have been kept.
    groups: FxHashSet<&'a [u8]>,
    parts: Vec<Part>,
}

/// What is wrong with the object being read.
enum Problem {
    Malformed(String),
    Unsupported(String),
    Link(LinkError),
    NoMachineCode,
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

/// `name@@VERSION` is what a plain `name` means.
pub fn without_default_version(name: &[u8]) -> &[u8] {
    name.windows(2).position(|pair| pair == b"@@").map_or(name, |end| &name[..end])
}

impl<'a> Inputs<'a> {
    pub fn of(objects: &[&'a [u8]]) -> Result<Self, LinkError> {
        let mut inputs = Self::default();
        objects.iter().try_for_each(|object| inputs.read(object))?;
        Ok(inputs)
    }

    pub fn read(&mut self, bytes: &'a [u8]) -> Result<(), LinkError> {
        self.read_named(bytes, None)
    }

    /// `member` names an object that comes from a static library.
    pub fn read_named(&mut self, bytes: &'a [u8], member: Option<String>) -> Result<(), LinkError> {
        let object = self.members.len();
        self.members.push(member);
        self.read_object(bytes, object).map_err(|problem| {
            let error = match problem {
                Problem::Malformed(reason) => LinkError::Malformed { object, reason },
                Problem::Unsupported(feature) => LinkError::Unsupported { object, feature },
                Problem::Link(error) => error,
                Problem::NoMachineCode => LinkError::NoMachineCode,
            };
            self.blame(object, error)
        })
    }

    pub fn is_member(&self, object: usize) -> bool {
        matches!(self.members.get(object), Some(Some(_)))
    }

    /// Names the object in an error that it has caused, if it has a name.
    pub fn blame(&self, object: usize, error: LinkError) -> LinkError {
        match self.members.get(object) {
            Some(Some(member)) => error.in_member(member),
            _ => error,
        }
    }

    fn read_object(&mut self, bytes: &'a [u8], object: usize) -> Result<(), Problem> {
        if bytes.starts_with(LLVM_BITCODE_MAGIC) {
            return Err(Problem::NoMachineCode);
        }
        let header = file_header(bytes, elf::ET_REL).map_err(Problem::Malformed)?;
        let table = header.sections(LE, bytes)?;
        let first_piece = self.pieces.len();
        let pieces = self.place_sections(&table, bytes, object)?;
        let symbols = self.read_symbols(&table, bytes, &pieces, self.is_member(object))?;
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

    /// The sections that an earlier object has too, such as those of a C++ inline function.
    fn repeated_sections(
        &mut self,
        table: &Table<'a>,
        object: &'a [u8],
    ) -> Result<FxHashSet<usize>, Problem> {
        let mut repeated = FxHashSet::default();
        for header in table.iter() {
            let Some((flags, members)) = header.group(LE, object)? else { continue };
            let symbols = table.symbol_table_by_index(LE, object, header.link(LE))?;
            let index = SymbolIndex(header.sh_info(LE) as usize);
            let symbol = symbols.symbol(index)?;
            let signature = match symbols.symbol_section(LE, symbol, index)? {
                Some(section) if symbol.st_type() == elf::STT_SECTION => {
                    table.section_name(LE, table.section(section)?)?
                }
                _ => symbols.symbol_name(LE, symbol)?,
            };
            if flags.contains(elf::GRP_COMDAT) && !self.groups.insert(signature) {
                repeated.extend(members.iter().map(|member| member.get(LE) as usize));
            }
        }
        Ok(repeated)
    }

    /// Gives, for each section, the index of its piece, or `None` if it is left out.
    fn place_sections(
        &mut self,
        table: &Table<'a>,
        object: &'a [u8],
        number: usize,
    ) -> Result<Vec<Option<usize>>, Problem> {
        let repeated = self.repeated_sections(table, object)?;
        let mut pieces = Vec::with_capacity(table.len());
        self.pieces.reserve(table.len());
        let mut unclaimed = object.len();
        for (index, header) in table.iter().enumerate() {
            let name = table.section_name(LE, header)?;
            let flags = header.sh_flags(LE);
            if name == b".note.GNU-stack" && flags.contains(elf::SHF_EXECINSTR) {
                self.needs_executable_stack |= self.is_member(number);
            }
            // A repeated debugging section stays, since its own object's other ones point into it.
            let is_repeated = flags.contains(elf::SHF_ALLOC) && repeated.contains(&index);
            let section = if is_repeated { None } else { self.output_section(name, header)? };
            let Some(section) = section else {
                pieces.push(None);
                continue;
            };
            let mut bytes = header.data(LE, object)?;
            unclaimed =
                unclaimed.checked_sub(bytes.len()).ok_or_else(|| malformed("sections overlap"))?;
            let mut align = header.sh_addralign(LE).max(1);
            if !align.is_power_of_two() || align > MAX_ALIGNMENT {
                return Err(Problem::Unsupported(format!("an alignment of {align}")));
            }
            if section == sections::UNWIND {
                let start = self.sections[section].size;
                let found = |offset| self.unwind_records.push(start + offset as u64);
                bytes = unwind::records(bytes, found)
                    .ok_or_else(|| malformed("an unwind record is cut short"))?;
            }
            let bytes = compressed::contents(name, flags, bytes).map_err(malformed)?;
            let is_zeroed = header.sh_type(LE) == elf::SHT_NOBITS && flags.contains(elf::SHF_ALLOC);
            let size = if is_zeroed { header.sh_size(LE) } else { bytes.len() as u64 };
            // These follow one another: padding would end a list of records, or be run as code.
            if section == sections::UNWIND
                || !flags.contains(elf::SHF_ALLOC)
                || matches!(name, b".init" | b".fini")
            {
                align = 1;
            }
            let limit = if section == sections::THREAD_DATA { MAX_THREAD_DATA } else { MAX_SIZE };
            if size.saturating_add(self.sections[section].size) > limit {
                return Err(Problem::Link(LinkError::TooLarge));
            }
            let location = self.sections.reserve(section, size, align);
            pieces.push(Some(self.pieces.len()));
            self.pieces.push(Piece {
                object: number,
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
        let too_many =
            || Problem::Unsupported(format!("too many kinds of section ({})", text(name)));
        if !has(elf::SHF_ALLOC) {
            let Some(name) = compressed::debugging_name(name) else { return Ok(None) };
            return self.sections.named(name).map(Some).ok_or_else(too_many);
        }
        if let Some((whole, rank)) = parts::place_of(name, header) {
            return self.part(name, whole, rank).map(Some).ok_or_else(too_many);
        }
        Ok(Some(match header.sh_type(LE) {
            elf::SHT_NOTE => return Ok(None),
            _ if has(elf::SHF_TLS) => sections::THREAD_DATA,
            elf::SHT_NOBITS => sections::ZEROS,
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
        is_member: bool,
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
            let (size, mut kind) = (entry.st_size.get(LE), entry.st_type());
            let definition = match entry.st_shndx.get(LE) {
                elf::SHN_ABS => Some(sections::ABSOLUTE.at(value)),
                elf::SHN_COMMON | LARGE_COMMON if name == SLIM_LTO_MARKER => {
                    return Err(Problem::NoMachineCode);
                }
                elf::SHN_COMMON | LARGE_COMMON => {
                    if kind != elf::STT_TLS {
                        kind = elf::STT_COMMON;
                    }
                    Some(self.place_common(kind, size, value)?)
                }
                _ => match entries.symbol_section(LE, entry, SymbolIndex(index))? {
                    None => None,
                    Some(section) => pieces
                        .get(section.0)
                        .ok_or_else(|| malformed("a symbol is in a section that does not exist"))?
                        .map(|piece| self.pieces[piece].location.plus(value as i64)),
                },
            };
            self.has_indirect_functions |= kind == elf::STT_GNU_IFUNC;
            let symbol = Symbol {
                name: if is_member { without_default_version(name) } else { name },
                name_offset: names_offset.wrapping_add(entry.st_name.get(LE)),
                binding: match entry.st_bind() {
                    binding @ (elf::STB_LOCAL | elf::STB_GLOBAL) => binding,
                    _ => elf::STB_WEAK,
                },
                kind,
                visibility: entry.st_visibility(),
                definition,
                size,
                is_from_library: is_member,
            };
            self.symbol_ids.push(self.symbols.add(symbol).map_err(Problem::Link)?);
        }
        Ok(first..self.symbol_ids.len())
    }

    /// Every object that has a common symbol gets room for it, and the largest is used.
    fn place_common(
        &mut self,
        kind: elf::SymbolType,
        size: u64,
        align: u64,
    ) -> Result<Location, Problem> {
        let (section, limit) = match kind {
            elf::STT_TLS => (sections::THREAD_DATA, MAX_THREAD_DATA),
            _ => (sections::ZEROS, MAX_SIZE),
        };
        if size.saturating_add(self.sections[section].size) > limit || align > MAX_ALIGNMENT {
            return Err(Problem::Link(LinkError::TooLarge));
        }
        Ok(self.sections.reserve(section, size, align.next_power_of_two()))
    }

    /// Adds bytes that need no relocation.
    pub fn add_piece(&mut self, section: SectionId, bytes: &'a [u8], align: u64) -> Location {
        let location = self.sections.reserve(section, bytes.len() as u64, align);
        self.pieces.push(Piece {
            object: usize::MAX,
            location,
            bytes: bytes.into(),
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
                .copy_from_slice(&piece.bytes);
        }
    }
}
