//! The symbols of all inputs, with global names resolved to one definition each.

use std::collections::hash_map::Entry;
use std::ops::{Index, IndexMut};

use object::elf::{
    self, Sym64, SymbolBind, SymbolInfo, SymbolOther, SymbolSection, SymbolType, SymbolVisibility,
};
use object::{LittleEndian as LE, U16, U32, U64};
use rustc_hash::FxHashMap;

use crate::Purpose;
use crate::error::{LinkError, text};
use crate::sections::{self, Location, Sections};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SymbolId(u32);

impl SymbolId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    /// Where the name is in the output's `.strtab`.
    pub name_offset: u32,
    pub binding: SymbolBind,
    pub kind: SymbolType,
    pub visibility: SymbolVisibility,
    pub definition: Option<Location>,
    pub size: u64,
    /// Whether a static library defines it, or it is offered to shared ones as if one did.
    pub is_from_library: bool,
}

impl<'a> Symbol<'a> {
    /// A use of a name that is in no object.
    pub fn wanted(name: &'a [u8]) -> Self {
        Self {
            name,
            name_offset: 0,
            binding: elf::STB_GLOBAL,
            kind: elf::STT_NOTYPE,
            visibility: elf::STV_DEFAULT,
            definition: None,
            size: 0,
            is_from_library: false,
        }
    }

    /// Whether it is for others to bind to. An executable offers shared libraries what it has
    /// from static ones, and a library for other programs keeps that to itself.
    pub fn is_exported(&self, purpose: Purpose<'_>) -> bool {
        self.is_visible()
            && self.definition.is_some()
            && match purpose {
                Purpose::Executable(_) => self.is_from_library,
                Purpose::Library(_) => !self.is_from_library,
                Purpose::Module | Purpose::StandIn => true,
            }
    }

    /// Whether other shared objects can see it, as an import or an export.
    pub fn is_visible(&self) -> bool {
        self.binding != elf::STB_LOCAL
            && matches!(self.visibility, elf::STV_DEFAULT | elf::STV_PROTECTED)
    }

    /// Whether something else must define it.
    pub fn is_needed(&self) -> bool {
        self.definition.is_none() && self.binding == elf::STB_GLOBAL
    }

    fn is_wanted(&self) -> bool {
        self.is_needed() || self.kind == elf::STT_COMMON
    }

    /// Whether it is the dynamic linker that decides where it is.
    pub fn is_interposable(&self, purpose: Purpose<'_>) -> bool {
        self.binding != elf::STB_LOCAL
            && self.visibility == elf::STV_DEFAULT
            && (purpose == Purpose::Module || self.definition.is_none())
    }

    /// Its entry in a symbol table whose strings have its name at `name_offset`.
    pub fn entry(&self, name_offset: u32, sections: &Sections<'_>) -> Sym64<LE> {
        let (section, value) = match self.definition {
            None => (elf::SHN_UNDEF, 0),
            Some(Location { section: sections::ABSOLUTE, offset }) => (elf::SHN_ABS, offset),
            Some(location) => {
                // A symbol of size 0 may be alone in its section, which then has no header.
                let own = sections[location.section].header_index;
                let index = if own == 0 { sections[sections::DYNAMIC].header_index } else { own };
                let is_thread_local = self.kind == elf::STT_TLS;
                (
                    SymbolSection(index),
                    if is_thread_local { location.offset } else { sections.address(location) },
                )
            }
        };
        let binding = if self.is_visible() { self.binding } else { elf::STB_LOCAL };
        let kind = if self.kind == elf::STT_COMMON { elf::STT_OBJECT } else { self.kind };
        Sym64 {
            st_name: U32::new(LE, name_offset),
            st_info: SymbolInfo::new(binding, kind),
            st_other: SymbolOther(self.visibility.0),
            st_shndx: U16::new(LE, section),
            st_value: U64::new(LE, value),
            st_size: U64::new(LE, self.size),
        }
    }

    /// Takes in another object's account of the same name.
    fn merge(&mut self, other: Self) -> Result<(), LinkError> {
        // Of the restricted visibilities, the lower number is the stricter.
        let visibility = match (self.visibility, other.visibility) {
            (elf::STV_DEFAULT, only) | (only, elf::STV_DEFAULT) => only,
            (first, second) => SymbolVisibility(first.0.min(second.0)),
        };
        let strength = Self::strength;
        if strength(self) == Strength::Defined && strength(&other) == Strength::Defined {
            return Err(LinkError::Duplicate { symbol: text(self.name) });
        }
        if strength(&other) > strength(self) {
            *self = other;
        }
        self.visibility = visibility;
        Ok(())
    }

    pub fn strength(&self) -> Strength {
        match (self.definition, self.binding, self.kind) {
            (None, elf::STB_GLOBAL, _) => Strength::Needed,
            (None, ..) => Strength::Optional,
            (_, _, elf::STT_COMMON) => Strength::Common { size: self.size },
            (_, elf::STB_GLOBAL, _) => Strength::Defined,
            _ => Strength::Weak,
        }
    }
}

/// Of two accounts of a name, the later one here wins.
#[derive(PartialEq, PartialOrd)]
pub enum Strength {
    Optional,
    Needed,
    Weak,
    Common { size: u64 },
    Defined,
}

#[derive(Default)]
pub struct Symbols<'a> {
    all: Vec<Symbol<'a>>,
    globals: FxHashMap<&'a [u8], SymbolId>,
    /// Those that a static library could improve on, in the order in which they became so: needed
    /// ones, and common ones. Some are defined by now.
    wanted: Vec<SymbolId>,
}

impl<'a> Symbols<'a> {
    pub fn reserve(&mut self, count: usize, globals: usize) {
        self.all.reserve(count);
        self.globals.reserve(globals);
    }

    pub fn add(&mut self, symbol: Symbol<'a>) -> Result<SymbolId, LinkError> {
        let id = SymbolId(self.all.len() as u32);
        if symbol.binding != elf::STB_LOCAL {
            match self.globals.entry(symbol.name) {
                Entry::Vacant(vacant) => _ = vacant.insert(id),
                Entry::Occupied(known) => {
                    let merged = &mut self.all[known.get().index()];
                    if symbol.is_wanted() && symbol.strength() > merged.strength() {
                        self.wanted.push(*known.get());
                    }
                    merged.merge(symbol)?;
                    return Ok(*known.get());
                }
            }
        }
        self.wanted.extend(symbol.is_wanted().then_some(id));
        self.all.push(symbol);
        Ok(id)
    }

    pub fn global(&self, name: &[u8]) -> Option<&Symbol<'a>> {
        self.globals.get(name).map(|&id| &self[id])
    }

    pub fn global_mut(&mut self, name: &[u8]) -> Option<&mut Symbol<'a>> {
        self.globals.get(name).map(|id| &mut self.all[id.index()])
    }

    pub fn once_wanted(&self, index: usize) -> Option<&Symbol<'a>> {
        self.wanted.get(index).map(|&id| &self[id])
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Symbol<'a>> {
        self.all.iter_mut()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (SymbolId, &Symbol<'a>)> {
        self.all.iter().enumerate().map(|(index, symbol)| (SymbolId(index as u32), symbol))
    }
}

impl<'a> Index<SymbolId> for Symbols<'a> {
    type Output = Symbol<'a>;

    fn index(&self, id: SymbolId) -> &Symbol<'a> {
        &self.all[id.index()]
    }
}

impl IndexMut<SymbolId> for Symbols<'_> {
    fn index_mut(&mut self, id: SymbolId) -> &mut Self::Output {
        &mut self.all[id.index()]
    }
}
