//! Decides what each relocation becomes, and applies the result.
//!
//! Planning makes the GOT and the PLT, finds each import's library, and reduces every relocation
//! to a [`Fixup`] between two places in the output or to work for the dynamic linker. Imports are
//! bound at load, so a PLT entry is one jump through the GOT.

mod detours;

use object::LittleEndian as LE;
use object::elf::{self, Rela64, RelocationType};
use rustc_hash::FxHashMap;

use crate::Purpose;
use crate::error::{LinkError, text};
use crate::input::{Inputs, Piece};
use crate::libraries::{Libraries, Provider};
use crate::sections::{
    ABSOLUTE, Access, DETOURS, GOT, Location, PLT, SectionId, TEXT, THREAD_DATA, UNWIND,
};
use crate::symbols::{Symbol, SymbolId};

/// `jmp [rip + distance]`, padded.
const PLT_ENTRY: [u8; 8] = [0xff, 0x25, 0, 0, 0, 0, 0x66, 0x90];

#[derive(Clone, Copy)]
enum Encoding {
    Relative32,
    Relative64,
    Unsigned32,
    Signed32,
    Absolute64,
    /// The target's distance from the start of the GOT.
    FromGot32,
    FromGot64,
    /// `mov register, [GOT entry]` becomes `lea register, [target]`.
    DirectLoad,
    /// `call [GOT entry]` becomes `call target`.
    DirectCall,
}

/// Sixteen bytes, as there is one for nearly every call in the program.
struct Fixup {
    section: SectionId,
    offset: u32,
    encoding: Encoding,
    target_section: SectionId,
    target_offset: u64,
}

/// What a dynamic relocation refers to.
#[derive(Clone, Copy)]
pub enum Referent {
    Symbol {
        symbol: SymbolId,
        addend: i64,
    },
    Own(Location),
    /// The four bytes that the image has at the place.
    Contents,
}

pub struct DynamicRelocation {
    pub place: Location,
    pub kind: RelocationType,
    pub referent: Referent,
}

#[derive(Default)]
pub struct Relocations<'l> {
    pub dynamic: Vec<DynamicRelocation>,
    /// The undefined symbols that are used, with the library that has each, if one does.
    pub imports: Vec<(SymbolId, Option<Provider<'l>>)>,
    /// Whether the dynamic linker must write to code or constants.
    pub writes_to_text: bool,
    fixups: Vec<Fixup>,
    /// Code that replaces an object's own, before the fixups are applied.
    patches: Vec<(Location, Vec<u8>)>,
    detours: Vec<u8>,
    got_size: u64,
    plt_size: u64,
}

/// What a symbol has been given so far.
#[derive(Clone, Copy, Default)]
struct Use {
    got_entry: Option<u32>,
    plt_entry: Option<u32>,
    import: Option<u32>,
}

struct Planner<'p, 'a, 'l> {
    inputs: &'p Inputs<'a>,
    libraries: &'l Libraries,
    purpose: Purpose<'p>,
    uses: Vec<Use>,
    thread_entries: FxHashMap<(SymbolId, RelocationType), Location>,
    /// Places in code for a variable's distance from the thread pointer.
    thread_offsets: Vec<(Location, Referent)>,
    plan: Relocations<'l>,
}

impl<'l> Relocations<'l> {
    pub fn plan(
        inputs: &mut Inputs<'_>,
        libraries: &'l Libraries,
        purpose: Purpose<'_>,
    ) -> Result<Self, LinkError> {
        let count = inputs.pieces.iter().map(|piece| piece.relocations.len()).sum::<usize>();
        let mut planner = Planner {
            inputs,
            libraries,
            purpose,
            uses: vec![Use::default(); inputs.symbols.iter().len()],
            thread_entries: FxHashMap::default(),
            thread_offsets: Vec::new(),
            plan: Self { fixups: Vec::with_capacity(count), ..Self::default() },
        };
        for piece in &inputs.pieces {
            for relocation in piece.relocations {
                planner
                    .relocation(piece, relocation)
                    .map_err(|error| inputs.blame(piece.object, error))?;
            }
        }
        let overhang = planner.store_thread_offsets();
        let mut plan = planner.plan;
        if inputs.has_indirect_functions {
            // A resolver is code, which may rely on any other relocation.
            plan.dynamic.sort_by_key(|relocation| relocation.kind == elf::R_X86_64_IRELATIVE);
        }
        inputs.sections[TEXT].size += overhang;
        inputs.sections[DETOURS].size = plan.detours.len() as u64;
        inputs.sections[GOT].size = plan.got_size;
        inputs.sections[PLT].size = plan.plt_size;
        Ok(plan)
    }

    pub fn write(&self, inputs: &Inputs<'_>, image: &mut [u8]) -> Result<(), LinkError> {
        let sections = &inputs.sections;
        sections.bytes(PLT, image).as_chunks_mut().0.fill(PLT_ENTRY);
        sections.bytes(DETOURS, image).copy_from_slice(&self.detours);
        for (place, code) in &self.patches {
            sections.bytes(place.section, image)[place.offset as usize..][..code.len()]
                .copy_from_slice(code);
        }
        for fixup in &self.fixups {
            let section = &sections[fixup.section];
            let at = section.file_offset as usize + fixup.offset as usize;
            let target = sections.address(fixup.target_section.at(fixup.target_offset));
            let distance = target.wrapping_sub(section.address + u64::from(fixup.offset));
            let signed = |value: u64| i32::try_from(value as i64).map(i32::to_le_bytes).ok();
            let narrow = match fixup.encoding {
                Encoding::Relative32 => signed(distance),
                Encoding::Signed32 => signed(target),
                Encoding::FromGot32 => signed(target.wrapping_sub(sections[GOT].address)),
                Encoding::Unsigned32 => u32::try_from(target).map(u32::to_le_bytes).ok(),
                Encoding::DirectLoad => {
                    // The opcode of `lea`.
                    image[at - 2] = 0x8d;
                    signed(distance)
                }
                Encoding::DirectCall => {
                    // An idle prefix keeps the instruction's length.
                    image[at - 2..at].copy_from_slice(&[0x67, 0xe8]);
                    signed(distance)
                }
                Encoding::Relative64 | Encoding::Absolute64 | Encoding::FromGot64 => {
                    let value = match fixup.encoding {
                        Encoding::Relative64 => distance,
                        Encoding::FromGot64 => target.wrapping_sub(sections[GOT].address),
                        _ => target,
                    };
                    image[at..at + 8].copy_from_slice(&value.to_le_bytes());
                    continue;
                }
            };
            let Some(narrow) = narrow else { return Err(LinkError::TooLarge) };
            image[at..at + 4].copy_from_slice(&narrow);
        }
        Ok(())
    }
}

fn is_wide(kind: RelocationType) -> bool {
    matches!(
        kind,
        elf::R_X86_64_64
            | elf::R_X86_64_PC64
            | elf::R_X86_64_DTPOFF64
            | elf::R_X86_64_TPOFF64
            | elf::R_X86_64_GOT64
            | elf::R_X86_64_GOTOFF64
            | elf::R_X86_64_GOTPC64
            | elf::R_X86_64_GOTPCREL64
            | elf::R_X86_64_GOTPLT64
            | elf::R_X86_64_PLTOFF64
            | elf::R_X86_64_SIZE64
    )
}

fn is_thread_local(kind: RelocationType) -> bool {
    matches!(
        kind,
        elf::R_X86_64_TLSGD
            | elf::R_X86_64_TLSLD
            | elf::R_X86_64_GOTTPOFF
            | elf::R_X86_64_GOTPC32_TLSDESC
            | elf::R_X86_64_DTPOFF32
            | elf::R_X86_64_DTPOFF64
            | elf::R_X86_64_TPOFF32
            | elf::R_X86_64_TPOFF64
    )
}

impl Planner<'_, '_, '_> {
    fn relocation(&mut self, piece: &Piece<'_>, relocation: &Rela64<LE>) -> Result<(), LinkError> {
        let kind = relocation.r_type(LE, false);
        if matches!(kind, elf::R_X86_64_NONE | elf::R_X86_64_TLSDESC_CALL) {
            return Ok(());
        }
        let malformed =
            |reason: &str| LinkError::Malformed { object: piece.object, reason: reason.into() };
        let offset = relocation.r_offset.get(LE);
        let is_wide = is_wide(kind);
        if offset.saturating_add(if is_wide { 8 } else { 4 }) > piece.bytes.len() as u64 {
            return Err(malformed("a relocation is outside its section"));
        }
        let id = self
            .inputs
            .symbol_of(piece, relocation)
            .ok_or_else(|| malformed("a relocation names a symbol that does not exist"))?;
        let symbol = &self.inputs.symbols[id];
        let place = piece.location.plus(offset as i64);
        let addend = relocation.r_addend.get(LE);
        let access = self.inputs.sections[place.section].access;
        // Unwinding and debugging records describe this copy of a function, whichever one is
        // called.
        let describes = access == Access::Unmapped || place.section == UNWIND;
        let is_member = self.inputs.is_member(piece.object);
        // Where the symbol is, unless that is left to the dynamic linker.
        let own = match symbol.definition {
            Some(location) if describes => Some(location),
            Some(at) if (at.section == THREAD_DATA) != is_thread_local(kind) => {
                return Err(LinkError::ThreadLocalMismatch { symbol: text(symbol.name) });
            }
            Some(_) if symbol.is_interposable(self.purpose) => None,
            Some(resolver) if symbol.kind == elf::STT_GNU_IFUNC => {
                Some(self.indirect_entry(id, resolver))
            }
            Some(location) => Some(location),
            None if access == Access::Unmapped => Some(ABSOLUTE.at(0)),
            // It was in a repeated group, and this is a table's entry for code that is left out.
            None if symbol.binding == elf::STB_LOCAL && (describes || is_member) => return Ok(()),
            None => self.import(id, kind)?,
        };
        let near = own.filter(|location| location.section != ABSOLUTE);
        let libraries = self.libraries;
        // The error for a reference that needs its symbol near, or at a known address.
        let out_of_reach = || match text(symbol.name) {
            name if libraries.is_resident(symbol.name)
                && !matches!(kind, elf::R_X86_64_32 | elf::R_X86_64_32S) =>
            {
                LinkError::Apart { symbol: name }
            }
            name => LinkError::NotPositionIndependent { symbol: name },
        };
        let is_number =
            |location: &Location| location.section == ABSOLUTE || access == Access::Unmapped;

        let (encoding, target) = match kind {
            elf::R_X86_64_PLT32 => {
                (Encoding::Relative32, near.unwrap_or_else(|| self.plt_entry(id, own)))
            }
            elf::R_X86_64_PC32 if is_member && near.is_none() && access == Access::Code => {
                return self.reach_far(piece, offset, id, own, addend).ok_or_else(out_of_reach);
            }
            elf::R_X86_64_PC32 if is_member && own.is_none() && self.imports_function(id) => {
                (Encoding::Relative32, self.plt_entry(id, own))
            }
            elf::R_X86_64_PC32 => (Encoding::Relative32, own.ok_or_else(out_of_reach)?),
            elf::R_X86_64_PC64 => (Encoding::Relative64, own.ok_or_else(out_of_reach)?),
            elf::R_X86_64_32 => {
                (Encoding::Unsigned32, own.filter(is_number).ok_or_else(out_of_reach)?)
            }
            elf::R_X86_64_32S => {
                (Encoding::Signed32, own.filter(is_number).ok_or_else(out_of_reach)?)
            }
            elf::R_X86_64_64 => match own.filter(is_number) {
                Some(number) => (Encoding::Absolute64, number),
                None if is_member || matches!(access, Access::Relocated | Access::Writable) => {
                    self.plan.writes_to_text |= matches!(access, Access::Code | Access::Constant);
                    self.store_address(place, kind, id, own, addend);
                    return Ok(());
                }
                None => return Err(out_of_reach()),
            },
            elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => {
                let may_rewrite = kind != elf::R_X86_64_GOTPCREL && addend == -4;
                let direct = near.filter(|_| may_rewrite);
                match (direct, &piece.bytes[..offset as usize]) {
                    // `mov` with any ModRM byte, and `call [rip + distance]`.
                    (Some(target), [.., 0x8b, _]) => (Encoding::DirectLoad, target),
                    (Some(target), [.., 0xff, 0x15]) => (Encoding::DirectCall, target),
                    _ => (Encoding::Relative32, self.got_entry(id, own)),
                }
            }
            // The medium and large code models measure from the GOT.
            elf::R_X86_64_GOTPC32 => (Encoding::Relative32, GOT.at(0)),
            elf::R_X86_64_GOTPC64 => (Encoding::Relative64, GOT.at(0)),
            elf::R_X86_64_GOTPCREL64 => (Encoding::Relative64, self.got_entry(id, own)),
            elf::R_X86_64_GOT32 => (Encoding::FromGot32, self.got_entry(id, own)),
            elf::R_X86_64_GOT64 | elf::R_X86_64_GOTPLT64 => {
                (Encoding::FromGot64, self.got_entry(id, own))
            }
            elf::R_X86_64_GOTOFF64 => (Encoding::FromGot64, near.ok_or_else(out_of_reach)?),
            elf::R_X86_64_PLTOFF64 => {
                (Encoding::FromGot64, near.unwrap_or_else(|| self.plt_entry(id, own)))
            }
            elf::R_X86_64_SIZE32 if own.is_some() => {
                (Encoding::Unsigned32, ABSOLUTE.at(symbol.size))
            }
            elf::R_X86_64_SIZE64 if own.is_some() => {
                (Encoding::Absolute64, ABSOLUTE.at(symbol.size))
            }
            elf::R_X86_64_GOTTPOFF
            | elf::R_X86_64_TLSGD
            | elf::R_X86_64_TLSLD
            | elf::R_X86_64_GOTPC32_TLSDESC => {
                (Encoding::Relative32, self.thread_entry(id, own, kind))
            }
            elf::R_X86_64_DTPOFF32 | elf::R_X86_64_DTPOFF64 => {
                let encoding = if is_wide { Encoding::Absolute64 } else { Encoding::Signed32 };
                (encoding, ABSOLUTE.at(symbol.definition.or(own).ok_or_else(out_of_reach)?.offset))
            }
            elf::R_X86_64_TPOFF32 | elf::R_X86_64_TPOFF64 => match (own, self.purpose) {
                // An executable's thread-local block ends at the thread pointer.
                (Some(location), Purpose::Executable(_)) => {
                    let block = &self.inputs.sections[THREAD_DATA];
                    let size = block.size.next_multiple_of(block.align);
                    let encoding = if is_wide { Encoding::Absolute64 } else { Encoding::Signed32 };
                    (encoding, ABSOLUTE.at(location.offset.wrapping_sub(size)))
                }
                _ if is_member && place.section == TEXT => {
                    let referent = match own {
                        Some(location) => Referent::Own(ABSOLUTE.at(location.offset).plus(addend)),
                        None => Referent::Symbol { symbol: id, addend },
                    };
                    self.plan.writes_to_text = true;
                    if is_wide {
                        self.plan.dynamic.push(DynamicRelocation { place, kind, referent });
                    } else {
                        self.thread_offsets.push((place, referent));
                    }
                    return Ok(());
                }
                _ => return Err(out_of_reach()),
            },
            _ => {
                let feature = format!("relocations of type {}", kind.0);
                return Err(LinkError::Unsupported { object: piece.object, feature });
            }
        };
        self.fixup(place, encoding, target.plus(addend));
        Ok(())
    }

    /// Checks that something will provide an undefined symbol. Gives its place if that is already
    /// known, as it is for a weak symbol that can only be null.
    fn import(
        &mut self,
        id: SymbolId,
        kind: RelocationType,
    ) -> Result<Option<Location>, LinkError> {
        let symbol @ Symbol { name, binding, .. } = &self.inputs.symbols[id];
        let is_optional = *binding == elf::STB_WEAK;
        let undefined = || LinkError::Undefined { symbol: text(name) };
        if !symbol.is_interposable(self.purpose) {
            return if is_optional { Ok(Some(ABSOLUTE.at(0))) } else { Err(undefined()) };
        }
        let provider = match self.uses[id.index()].import {
            Some(index) => self.plan.imports[index as usize].1,
            None => {
                let from_process = matches!(self.purpose, Purpose::Module | Purpose::StandIn)
                    && crate::load::is_left_to_process(name);
                let provider =
                    if from_process { None } else { self.libraries.find(name, self.purpose)? };
                let may_be_absent = from_process || is_optional || self.libraries.has_host();
                if provider.is_none() && !may_be_absent {
                    return Err(undefined());
                }
                self.uses[id.index()].import = Some(self.plan.imports.len() as u32);
                self.plan.imports.push((id, provider));
                provider
            }
        };
        if provider.is_some_and(|provider| (provider.kind == elf::STT_TLS) != is_thread_local(kind))
        {
            return Err(LinkError::ThreadLocalMismatch { symbol: text(name) });
        }
        Ok(None)
    }

    fn imports_function(&self, id: SymbolId) -> bool {
        let provider = self.uses[id.index()].import.and_then(|it| self.plan.imports[it as usize].1);
        provider.is_some_and(|provider| matches!(provider.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC))
    }

    /// Code for an executable holds 32-bit distances from the thread pointer. In a loaded module
    /// only the dynamic linker knows them, and it can only store 64 bits. So each is followed by a
    /// relocation that puts the next four bytes back: the size of the null symbol, plus those
    /// bytes. Gives how far that may reach past the end of the code.
    fn store_thread_offsets(&mut self) -> u64 {
        self.thread_offsets.sort_by_key(|(place, _)| place.offset);
        for &(place, referent) in &self.thread_offsets {
            self.plan.dynamic.extend([
                DynamicRelocation { place, kind: elf::R_X86_64_TPOFF64, referent },
                DynamicRelocation {
                    place: place.plus(4),
                    kind: elf::R_X86_64_SIZE32,
                    referent: Referent::Contents,
                },
            ]);
        }
        if self.thread_offsets.is_empty() { 0 } else { 4 }
    }

    fn fixup(&mut self, place: Location, encoding: Encoding, target: Location) {
        self.plan.fixups.push(Fixup {
            section: place.section,
            offset: place.offset as u32,
            encoding,
            target_section: target.section,
            target_offset: target.offset,
        });
    }

    /// Has `place` hold a symbol's address once the module is loaded.
    fn store_address(
        &mut self,
        place: Location,
        kind: RelocationType,
        symbol: SymbolId,
        own: Option<Location>,
        addend: i64,
    ) {
        let (kind, referent) = match own.map(|location| location.plus(addend)) {
            Some(number) if number.section == ABSOLUTE => {
                return self.fixup(place, Encoding::Absolute64, number);
            }
            Some(location) => (elf::R_X86_64_RELATIVE, Referent::Own(location)),
            None => (kind, Referent::Symbol { symbol, addend }),
        };
        self.plan.dynamic.push(DynamicRelocation { place, kind, referent });
    }

    fn grow_got(&mut self, words: u64) -> Location {
        let entry = GOT.at(self.plan.got_size);
        self.plan.got_size += 8 * words;
        entry
    }

    fn got_entry(&mut self, id: SymbolId, own: Option<Location>) -> Location {
        if let Some(offset) = self.uses[id.index()].got_entry {
            return GOT.at(offset.into());
        }
        let entry = self.grow_got(1);
        self.uses[id.index()].got_entry = Some(entry.offset as u32);
        self.store_address(entry, elf::R_X86_64_GLOB_DAT, id, own, 0);
        entry
    }

    fn plt_entry(&mut self, id: SymbolId, own: Option<Location>) -> Location {
        self.jump_through(id, |planner| planner.got_entry(id, own))
    }

    /// What stands for an indirect function: a jump to the code that its resolver has chosen.
    fn indirect_entry(&mut self, id: SymbolId, resolver: Location) -> Location {
        self.jump_through(id, |planner| {
            let (place, referent) = (planner.grow_got(1), Referent::Own(resolver));
            let kind = elf::R_X86_64_IRELATIVE;
            planner.plan.dynamic.push(DynamicRelocation { place, kind, referent });
            place
        })
    }

    /// A symbol's PLT entry. If it is new, `address` makes the word that it jumps through.
    fn jump_through(
        &mut self,
        id: SymbolId,
        address: impl FnOnce(&mut Self) -> Location,
    ) -> Location {
        if let Some(offset) = self.uses[id.index()].plt_entry {
            return PLT.at(offset.into());
        }
        let entry = PLT.at(self.plan.plt_size);
        self.plan.plt_size += PLT_ENTRY.len() as u64;
        self.uses[id.index()].plt_entry = Some(entry.offset as u32);
        let address = address(self);
        self.fixup(entry.plus(2), Encoding::Relative32, address.plus(-4));
        entry
    }

    /// The GOT entry for a thread-local variable: its distance from the thread pointer, a
    /// descriptor, or the module and offset that `__tls_get_addr` takes. Accesses are not rewritten
    /// to a faster model.
    fn thread_entry(
        &mut self,
        symbol: SymbolId,
        own: Option<Location>,
        access: RelocationType,
    ) -> Location {
        if let Some(&entry) = self.thread_entries.get(&(symbol, access)) {
            return entry;
        }
        let referent = match own {
            _ if access == elf::R_X86_64_TLSLD => Referent::Own(ABSOLUTE.at(0)),
            Some(location) => Referent::Own(ABSOLUTE.at(location.offset)),
            None => Referent::Symbol { symbol, addend: 0 },
        };
        let (words, kinds): (_, &[_]) = match access {
            elf::R_X86_64_GOTTPOFF => (1, &[elf::R_X86_64_TPOFF64]),
            elf::R_X86_64_GOTPC32_TLSDESC => (2, &[elf::R_X86_64_TLSDESC]),
            _ => (2, &[elf::R_X86_64_DTPMOD64, elf::R_X86_64_DTPOFF64]),
        };
        let entry = self.grow_got(words);
        for (word, &kind) in (0..).zip(kinds) {
            self.plan.dynamic.push(DynamicRelocation {
                place: entry.plus(8 * word),
                kind,
                referent,
            });
        }
        self.thread_entries.insert((symbol, access), entry);
        entry
    }
}
