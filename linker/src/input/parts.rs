//! Sections that cannot be placed as they are read, because all of one name must lie together, or
//! in an order. Each name is a section of its own until every object has been read, and then
//! becomes a part of a standard one.

use object::LittleEndian as LE;
use object::elf::{self, SectionHeader64};
use object::read::elf::SectionHeader;

use super::Inputs;
use crate::sections::{CONSTRUCTORS, DATA, DESTRUCTORS, Location, SectionId, TEXT};

/// Constructors run from the lowest priority up, and those without one last.
const LAST_PRIORITY: i32 = 65_535;
/// What makes a function of the instructions in `.init` or `.fini`: `push rax`, which aligns the
/// stack, and `pop rax; ret`.
const HOOK_START: &[u8] = &[0x50];
const HOOK_END: &[u8] = &[0x58, 0xc3];

pub struct Part {
    id: SectionId,
    whole: SectionId,
    rank: i32,
}

/// The standard section that this one is to be a part of, and its rank among the parts.
pub fn place_of(name: &[u8], header: &SectionHeader64<LE>) -> Option<(SectionId, i32)> {
    let priority = || str::from_utf8(name).ok()?.rsplit_once('.')?.1.parse::<u16>().ok();
    let rank = || priority().map_or(LAST_PRIORITY + 1, i32::from);
    // The older `.ctors` and `.dtors` count the other way.
    let old_rank = || priority().map_or(LAST_PRIORITY + 1, |it| LAST_PRIORITY - i32::from(it));
    let has = |flag| header.sh_flags(LE).contains(flag);
    // C finds all the sections that are named like an identifier through `__start_NAME`.
    let is_set = !name.is_empty() && name.iter().all(|&c| c.is_ascii_alphanumeric() || c == b'_');
    Some(match header.sh_type(LE) {
        elf::SHT_PREINIT_ARRAY => (CONSTRUCTORS, -1),
        elf::SHT_INIT_ARRAY => (CONSTRUCTORS, rank()),
        elf::SHT_FINI_ARRAY => (DESTRUCTORS, rank()),
        _ if name.starts_with(b".ctors") => (CONSTRUCTORS, old_rank()),
        _ if name.starts_with(b".dtors") => (DESTRUCTORS, old_rank()),
        _ if matches!(name, b".init" | b".fini") => (TEXT, 0),
        _ if is_set && !has(elf::SHF_TLS) => (if has(elf::SHF_EXECINSTR) { TEXT } else { DATA }, 0),
        _ => return None,
    })
}

impl<'a> Inputs<'a> {
    /// The section that collects the pieces of this name, or `None` if there are too many.
    pub(super) fn part(
        &mut self,
        name: &'a [u8],
        whole: SectionId,
        rank: i32,
    ) -> Option<SectionId> {
        let id = self.sections.named(name)?;
        if !self.parts.iter().any(|part| part.id == id) {
            self.parts.push(Part { id, whole, rank });
        }
        Some(id)
    }

    /// Moves each part into its whole. Call it after the last object.
    pub fn gather_parts(&mut self) {
        let mut parts = std::mem::take(&mut self.parts);
        parts.sort_by_key(|part| part.rank);
        let starts: Vec<_> = parts.iter().map(|part| (part.id, self.place(part))).collect();
        if starts.is_empty() {
            return;
        }
        let pieces = self.pieces.iter_mut().map(|piece| &mut piece.location);
        let symbols = self.symbols.iter_mut().filter_map(|symbol| symbol.definition.as_mut());
        for location in pieces.chain(symbols) {
            if let Some((_, start)) = starts.iter().find(|(id, _)| *id == location.section) {
                *location = start.plus(location.offset as i64);
            }
        }
    }

    fn place(&mut self, part: &Part) -> Location {
        let section = self.sections[part.id];
        self.sections[part.id].size = 0;
        let hook = match section.name {
            b".init" => Some(elf::DT_INIT),
            b".fini" => Some(elf::DT_FINI),
            _ => None,
        };
        if let Some(tag) = hook {
            let function = self.add_piece(part.whole, HOOK_START, 16);
            let start = self.sections.reserve(part.whole, section.size, 1);
            self.add_piece(part.whole, HOOK_END, 1);
            self.hooks.push((tag, function));
            return start;
        }
        // Padding in an array of functions would be called.
        let is_array = matches!(part.whole, CONSTRUCTORS | DESTRUCTORS);
        let align = if is_array { 8 } else { section.align };
        let start = self.sections.reserve(part.whole, section.size, align);
        for (prefix, offset) in [(&b"__start_"[..], 0), (b"__stop_", section.size)] {
            self.provide(&[prefix, section.name].concat(), start.plus(offset as i64));
        }
        start
    }

    /// Defines a symbol for this output alone, if it is used and nothing defines it.
    pub fn provide(&mut self, name: &[u8], location: Location) {
        if let Some(symbol) = self.symbols.global_mut(name).filter(|it| it.definition.is_none()) {
            // As a mere label, it stays out of the symbol tables.
            symbol.kind = elf::STT_SECTION;
            symbol.visibility = elf::STV_HIDDEN;
            symbol.definition = Some(location);
        }
    }
}
