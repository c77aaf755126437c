//! Decides what each relocation becomes, and applies the result.
//!
//! Planning makes the GOT and the PLT, finds each import's library, and reduces every relocation
//! to a [`Fixup`] between two places in the output or to work for the dynamic linker. Imports are
//! bound at load, so a PLT entry is one jump through the GOT.

use object::LittleEndian as LE;
use object::elf::{self, Rela64, RelocationType};
use rustc_hash::FxHashMap;

use crate::Target;
use crate::error::{LinkError, text};
use crate::input::{Inputs, Piece};
use crate::libraries::{Libraries, Provider};
use crate::sections::{ABSOLUTE, Access, GOT, Location, PLT, SectionId, THREAD_DATA, UNWIND};
use crate::symbols::{Symbol, SymbolId};

/// `jmp [rip + distance]`, padded.
const PLT_ENTRY: [u8; 8] = [0xff, 0x25, 0, 0, 0, 0, 0x66, 0x90];

#[derive(Clone, Copy)]
enum Form {
    Relative32,
    Relative64,
    Unsigned32,
    Signed32,
    Absolute64,
    /// `mov register, [GOT entry]` becomes `lea register, [target]`.
    DirectLoad,
    /// `call [GOT entry]` becomes `call target`.
    DirectCall,
}

/// Sixteen bytes, as there is one for nearly every call in the program.
struct Fixup {
    section: SectionId,
    offset: u32,
    form: Form,
    target_section: SectionId,
    target_offset: u64,
}

/// What a dynamic relocation refers to.
#[derive(Clone, Copy)]
pub enum Referent {
    Symbol { symbol: SymbolId, addend: i64 },
    Own(Location),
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
    fixups: Vec<Fixup>,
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
    target: Target,
    uses: Vec<Use>,
    thread_entries: FxHashMap<(SymbolId, RelocationType), Location>,
    plan: Relocations<'l>,
}

impl<'l> Relocations<'l> {
    pub fn plan(
        inputs: &mut Inputs<'_>,
        libraries: &'l Libraries,
        target: Target,
    ) -> Result<Self, LinkError> {
        let count = inputs.pieces.iter().map(|piece| piece.relocations.len()).sum::<usize>();
        let mut planner = Planner {
            inputs,
            libraries,
            target,
            uses: vec![Use::default(); inputs.symbols.iter().len()],
            thread_entries: FxHashMap::default(),
            plan: Self { fixups: Vec::with_capacity(count), ..Self::default() },
        };
        for piece in &inputs.pieces {
            for relocation in piece.relocations {
                planner.relocation(piece, relocation)?;
            }
        }
        let plan = planner.plan;
        inputs.sections[GOT].size = plan.got_size;
        inputs.sections[PLT].size = plan.plt_size;
        Ok(plan)
    }

    pub fn write(&self, inputs: &Inputs<'_>, image: &mut [u8]) -> Result<(), LinkError> {
        let sections = &inputs.sections;
        sections.bytes(PLT, image).as_chunks_mut().0.fill(PLT_ENTRY);
        for fixup in &self.fixups {
            let section = &sections[fixup.section];
            let at = section.file_offset as usize + fixup.offset as usize;
            let target = sections.address(fixup.target_section.at(fixup.target_offset));
            let distance = target.wrapping_sub(section.address + u64::from(fixup.offset));
            let signed = |value: u64| i32::try_from(value as i64).map(i32::to_le_bytes).ok();
            let narrow = match fixup.form {
                Form::Relative32 => signed(distance),
                Form::Signed32 => signed(target),
                Form::Unsigned32 => u32::try_from(target).map(u32::to_le_bytes).ok(),
                Form::DirectLoad => {
                    image[at - 2] = 0x8d;
                    signed(distance)
                }
                Form::DirectCall => {
                    // An idle prefix keeps the instruction's length.
                    image[at - 2..at].copy_from_slice(&[0x67, 0xe8]);
                    signed(distance)
                }
                Form::Relative64 | Form::Absolute64 => {
                    let value =
                        if matches!(fixup.form, Form::Relative64) { distance } else { target };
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

impl Planner<'_, '_, '_> {
    fn relocation(&mut self, piece: &Piece<'_>, relocation: &Rela64<LE>) -> Result<(), LinkError> {
        let kind = relocation.r_type(LE, false);
        if kind == elf::R_X86_64_NONE {
            return Ok(());
        }
        let malformed =
            |reason: &str| LinkError::Malformed { object: piece.object, reason: reason.into() };
        let offset = relocation.r_offset.get(LE);
        let is_wide =
            matches!(kind, elf::R_X86_64_64 | elf::R_X86_64_PC64 | elf::R_X86_64_DTPOFF64);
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
        let own = match symbol.definition {
            Some(location) if describes || !symbol.is_interposable(self.target) => Some(location),
            Some(_) => None,
            None if access == Access::Unmapped => Some(ABSOLUTE.at(0)),
            None => self.import(id, kind)?,
        };
        let fixed = || LinkError::NotPositionIndependent { symbol: text(symbol.name) };
        let is_number =
            |location: &Location| location.section == ABSOLUTE || access == Access::Unmapped;

        let (form, target) = match kind {
            elf::R_X86_64_PLT32 => (Form::Relative32, own.unwrap_or_else(|| self.plt_entry(id))),
            elf::R_X86_64_PC32 => (Form::Relative32, own.ok_or_else(fixed)?),
            elf::R_X86_64_PC64 => (Form::Relative64, own.ok_or_else(fixed)?),
            elf::R_X86_64_32 => (Form::Unsigned32, own.filter(is_number).ok_or_else(fixed)?),
            elf::R_X86_64_32S => (Form::Signed32, own.filter(is_number).ok_or_else(fixed)?),
            elf::R_X86_64_64 => match own.filter(is_number) {
                Some(number) => (Form::Absolute64, number),
                None if matches!(access, Access::Relocated | Access::Writable) => {
                    self.store_address(place, kind, id, own, addend);
                    return Ok(());
                }
                None => return Err(fixed()),
            },
            elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => {
                let may_rewrite = kind != elf::R_X86_64_GOTPCREL && addend == -4;
                let direct = own.filter(|location| may_rewrite && location.section != ABSOLUTE);
                match (direct, &piece.bytes[..offset as usize]) {
                    (Some(target), [.., 0x8b, _]) => (Form::DirectLoad, target),
                    (Some(target), [.., 0xff, 0x15]) => (Form::DirectCall, target),
                    _ => (Form::Relative32, self.got_entry(id, own)),
                }
            }
            elf::R_X86_64_GOTTPOFF | elf::R_X86_64_TLSGD | elf::R_X86_64_TLSLD => {
                (Form::Relative32, self.thread_entry(id, own, kind))
            }
            elf::R_X86_64_DTPOFF32 | elf::R_X86_64_DTPOFF64 => {
                let form = if is_wide { Form::Absolute64 } else { Form::Signed32 };
                (form, ABSOLUTE.at(symbol.definition.or(own).ok_or_else(fixed)?.offset))
            }
            // An executable's thread-local block ends at the thread pointer.
            elf::R_X86_64_TPOFF32 => {
                let location =
                    own.filter(|_| self.target == Target::Executable).ok_or_else(fixed)?;
                let block = &self.inputs.sections[THREAD_DATA];
                let size = block.size.next_multiple_of(block.align);
                (Form::Signed32, ABSOLUTE.at(location.offset.wrapping_sub(size)))
            }
            _ => {
                let feature = format!("relocations of type {}", kind.0);
                return Err(LinkError::Unsupported { object: piece.object, feature });
            }
        };
        self.fixup(place, form, target.plus(addend));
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
        if !symbol.is_interposable(self.target) {
            return if is_optional { Ok(Some(ABSOLUTE.at(0))) } else { Err(undefined()) };
        }
        let provider = match self.uses[id.index()].import {
            Some(index) => self.plan.imports[index as usize].1,
            None => {
                let from_process =
                    self.target == Target::Shared && self.libraries.leaves_to_process(name);
                let provider = if from_process { None } else { self.libraries.find(name)? };
                if provider.is_none() && !from_process && !is_optional {
                    return Err(undefined());
                }
                self.uses[id.index()].import = Some(self.plan.imports.len() as u32);
                self.plan.imports.push((id, provider));
                provider
            }
        };
        let as_thread_local = matches!(kind, elf::R_X86_64_GOTTPOFF | elf::R_X86_64_TLSGD);
        if provider.is_some_and(|provider| provider.is_thread_local != as_thread_local) {
            return Err(LinkError::ThreadLocalMismatch { symbol: text(name) });
        }
        Ok(None)
    }

    fn fixup(&mut self, place: Location, form: Form, target: Location) {
        self.plan.fixups.push(Fixup {
            section: place.section,
            offset: place.offset as u32,
            form,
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
                return self.fixup(place, Form::Absolute64, number);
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

    fn plt_entry(&mut self, id: SymbolId) -> Location {
        if let Some(offset) = self.uses[id.index()].plt_entry {
            return PLT.at(offset.into());
        }
        let entry = PLT.at(self.plan.plt_size);
        self.plan.plt_size += PLT_ENTRY.len() as u64;
        self.uses[id.index()].plt_entry = Some(entry.offset as u32);
        let address = self.got_entry(id, None);
        self.fixup(entry.plus(2), Form::Relative32, address.plus(-4));
        entry
    }

    /// The GOT entry for a thread-local variable: its distance from the thread pointer, or the
    /// module and offset that `__tls_get_addr` takes. Accesses are not rewritten to a faster model.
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
        let kinds: &[_] = match access {
            elf::R_X86_64_GOTTPOFF => &[elf::R_X86_64_TPOFF64],
            _ => &[elf::R_X86_64_DTPMOD64, elf::R_X86_64_DTPOFF64],
        };
        let entry = self.grow_got(kinds.len() as u64);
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
