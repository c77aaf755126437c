//! What the dynamic linker reads: dynamic symbols, their hash table and versions, relocations, and
//! the `.dynamic` table that points to them all.

use object::elf::{
    self, Dyn64, DynamicTag, Rela64, Sym64, Vernaux, Verneed, VersionFlags, VersionIndex,
};
use object::{I64, LittleEndian as LE, U16, U32, U64, pod};

use crate::Purpose;
use crate::input::Inputs;
use crate::libraries::{Libraries, split_version};
use crate::load::linked::{UNUSED, USED};
use crate::relocations::{Referent, Relocations};
use crate::sections::{self, ABSOLUTE, Location, SectionId, Sections};
use crate::symbols::SymbolId;

/// A symbol sets two bits of the Bloom filter: by its hash's lowest six bits, and by its highest.
const BLOOM_SHIFT: u32 = 26;

struct DynamicSymbol {
    id: SymbolId,
    name: u32,
    version: u16,
    /// Of an export's name.
    hash: u32,
}

/// A needed library, and the versions that it must have.
struct Need<'l> {
    soname: &'l [u8],
    versions: Vec<(&'l [u8], u16)>,
}

pub struct DynamicTables<'r, 'l> {
    relocations: &'r Relocations<'l>,
    /// Imports, then exports in the order of their hash buckets. The null symbol is left out.
    symbols: Vec<DynamicSymbol>,
    strings: Vec<u8>,
    needs: Vec<Need<'l>>,
    version_count: u16,
    version_needs: Vec<u8>,
    entries: Vec<(DynamicTag, Location)>,
}

/// How many words of Bloom filter and how many buckets a hash table has: about sixteen bits for each
/// symbol, and two symbols in each bucket.
fn hash_shape(exports: usize) -> (usize, usize) {
    ((exports / 4).next_power_of_two(), exports / 2 + 1)
}

impl<'r, 'l> DynamicTables<'r, 'l> {
    pub fn plan(
        inputs: &mut Inputs<'l>,
        relocations: &'r Relocations<'l>,
        libraries: &'l Libraries,
        purpose: Purpose<'_>,
        stays_loaded: bool,
    ) -> Self {
        let mut tables = Self {
            relocations,
            symbols: Vec::with_capacity(relocations.imports.len() + 8),
            strings: Vec::with_capacity(512),
            needs: Vec::new(),
            version_count: 0,
            version_needs: Vec::new(),
            entries: Vec::with_capacity(24),
        };
        tables.strings.push(0);
        tables.add_libraries(inputs, libraries, purpose);
        tables.add_imports(inputs, purpose);
        tables.add_exports(inputs, purpose);
        tables.add_needs(&mut inputs.sections);
        tables.add_sections(&mut inputs.sections);
        tables.entries.extend(&inputs.hooks);
        tables.add_flags(purpose, stays_loaded);
        // A null entry ends the table.
        inputs.sections[sections::DYNAMIC].size =
            sections::DYNAMIC.table_size(tables.entries.len() + 1);
        tables
    }

    fn string(&mut self, text: &[u8]) -> u32 {
        let offset = self.strings.len() as u32;
        self.strings.extend_from_slice(text);
        self.strings.push(0);
        offset
    }

    fn number(&mut self, tag: DynamicTag, value: u64) {
        self.entries.push((tag, ABSOLUTE.at(value)));
    }

    /// Named libraries come first, and together, since one may rely on another without saying so.
    /// A module that uses none of them does not pay for loading them.
    fn add_libraries(
        &mut self,
        inputs: &mut Inputs<'l>,
        libraries: &'l Libraries,
        purpose: Purpose<'_>,
    ) {
        let mut providers = self.relocations.imports.iter().filter_map(|(_, provider)| *provider);
        let is_user = purpose == Purpose::StandIn || providers.any(|provider| provider.is_named);
        if purpose == Purpose::Module && !libraries.list().is_empty() {
            inputs.add_piece(sections::LIBRARY_LIST, if is_user { USED } else { UNUSED }, 1);
            inputs.add_piece(sections::LIBRARY_LIST, libraries.list(), 1);
        }
        if purpose == Purpose::Module || !is_user {
            return;
        }
        for name in libraries.needed(purpose) {
            self.need(name);
        }
        let directories = libraries.run_path(purpose);
        if !directories.is_empty() {
            let offset = self.string(&directories);
            self.number(elf::DT_RUNPATH, offset.into());
        }
    }

    fn need(&mut self, soname: &'l [u8]) -> &mut Need<'l> {
        let index = self.needs.iter().position(|need| need.soname == soname).unwrap_or_else(|| {
            self.needs.push(Need { soname, versions: Vec::new() });
            self.needs.len() - 1
        });
        &mut self.needs[index]
    }

    /// The index by which symbols ask for a version of a library.
    fn version(&mut self, soname: &'l [u8], name: &'l [u8]) -> u16 {
        let next = elf::VER_NDX_GLOBAL.0 + 1 + self.version_count;
        let versions = &mut self.need(soname).versions;
        if let Some(&(_, index)) = versions.iter().find(|(known, _)| *known == name) {
            return index;
        }
        versions.push((name, next));
        self.version_count += 1;
        next
    }

    fn add_imports(&mut self, inputs: &Inputs<'l>, purpose: Purpose<'_>) {
        for &(id, provider) in &self.relocations.imports {
            let (name, asked) = split_version(inputs.symbols[id].name);
            let mut version = elf::VER_NDX_GLOBAL.0;
            // The loader binds what a module imports from its listed libraries.
            if let Some(provider) =
                provider.filter(|it| !(it.is_named && purpose == Purpose::Module))
                && let Some(library) = provider.library
            {
                let library = library.needed_as(purpose);
                self.need(library);
                if let Some(name) = asked.or(provider.version) {
                    version = self.version(library, name);
                }
            }
            let name = self.string(name);
            self.symbols.push(DynamicSymbol { id, name, version, hash: 0 });
        }
    }

    fn add_exports(&mut self, inputs: &Inputs<'_>, purpose: Purpose<'_>) {
        for (id, symbol) in inputs.symbols.iter().filter(|(_, symbol)| symbol.is_exported(purpose))
        {
            let (name, hash) = (self.string(symbol.name), elf::gnu_hash(symbol.name));
            self.symbols.push(DynamicSymbol { id, name, version: elf::VER_NDX_GLOBAL.0, hash });
        }
        let exports = &mut self.symbols[self.relocations.imports.len()..];
        let (_, buckets) = hash_shape(exports.len());
        exports.sort_by_cached_key(|export| export.hash % buckets as u32);
    }

    fn add_needs(&mut self, sections: &mut Sections<'_>) {
        // A `Vernaux` has the same size.
        const RECORD: u32 = size_of::<Verneed<LE>>() as u32;
        let needs = std::mem::take(&mut self.needs);
        let mut remaining = needs.iter().filter(|need| !need.versions.is_empty()).count();
        sections[sections::VERSION_NEEDS].info = remaining as u32;
        for Need { soname, versions } in needs {
            let file = self.string(soname);
            self.number(elf::DT_NEEDED, file.into());
            if versions.is_empty() {
                continue;
            }
            remaining -= 1;
            let count = versions.len() as u32;
            self.version_needs.extend(pod::bytes_of(&Verneed {
                vn_version: U16::new(LE, elf::VER_NEED_CURRENT),
                vn_cnt: U16::new(LE, count as u16),
                vn_file: U32::new(LE, file),
                vn_aux: U32::new(LE, RECORD),
                vn_next: U32::new(LE, if remaining == 0 { 0 } else { RECORD * (1 + count) }),
            }));
            for (position, (name, index)) in (1..).zip(versions) {
                let record = Vernaux {
                    vna_hash: U32::new(LE, elf::hash(name)),
                    vna_flags: U16::new(LE, VersionFlags(0)),
                    vna_other: U16::new(LE, VersionIndex(index)),
                    vna_name: U32::new(LE, self.string(name)),
                    vna_next: U32::new(LE, if position == count { 0 } else { RECORD }),
                };
                self.version_needs.extend(pod::bytes_of(&record));
            }
        }
    }

    fn add_sections(&mut self, sections: &mut Sections<'_>) {
        let count = self.symbols.len() + 1;
        let exports = self.symbols.len() - self.relocations.imports.len();
        let (bloom_words, buckets) = hash_shape(exports);
        let versions = if self.version_count == 0 { 0 } else { count };
        for (id, size) in [
            // See `write_hash_table`.
            (sections::HASH, 16 + 8 * bloom_words + 4 * (buckets + exports)),
            (sections::DYNAMIC_STRINGS, self.strings.len()),
            (sections::VERSION_NEEDS, self.version_needs.len()),
        ] {
            sections[id].size = size as u64;
        }
        for (id, entries) in [
            (sections::DYNAMIC_SYMBOLS, count),
            (sections::VERSIONS, versions),
            (sections::RELOCATIONS, self.relocations.dynamic.len()),
        ] {
            sections[id].size = id.table_size(entries);
        }
        // The index of the first symbol that is not local.
        sections[sections::DYNAMIC_SYMBOLS].info = 1;

        let mut describe = |id: SectionId, address, numbers: &[(DynamicTag, u64)]| {
            if sections[id].size != 0 {
                self.entries.push((address, id.at(0)));
                numbers.iter().for_each(|&(tag, value)| self.number(tag, value));
            }
        };
        let size = |id: SectionId| sections[id].size;
        let symbol_size = sections[sections::DYNAMIC_SYMBOLS].entry_size;
        let libraries = sections[sections::VERSION_NEEDS].info.into();
        describe(sections::HASH, elf::DT_GNU_HASH, &[]);
        describe(sections::DYNAMIC_SYMBOLS, elf::DT_SYMTAB, &[(elf::DT_SYMENT, symbol_size)]);
        describe(sections::VERSIONS, elf::DT_VERSYM, &[]);
        describe(sections::VERSION_NEEDS, elf::DT_VERNEED, &[(elf::DT_VERNEEDNUM, libraries)]);
        let relocations = [
            (elf::DT_RELASZ, size(sections::RELOCATIONS)),
            (elf::DT_RELAENT, sections[sections::RELOCATIONS].entry_size),
        ];
        describe(sections::RELOCATIONS, elf::DT_RELA, &relocations);
        for (id, address, length) in [
            (sections::DYNAMIC_STRINGS, elf::DT_STRTAB, elf::DT_STRSZ),
            (sections::CONSTRUCTORS, elf::DT_INIT_ARRAY, elf::DT_INIT_ARRAYSZ),
            (sections::DESTRUCTORS, elf::DT_FINI_ARRAY, elf::DT_FINI_ARRAYSZ),
        ] {
            describe(id, address, &[(length, size(id))]);
        }
    }

    fn add_flags(&mut self, purpose: Purpose<'_>, stays_loaded: bool) {
        if self.relocations.writes_to_text {
            self.number(elf::DT_TEXTREL, 0);
        }
        let mut flags = elf::DF_1_NOW;
        if let Purpose::Executable(_) = purpose {
            // Where the dynamic linker leaves its list of libraries for a debugger.
            self.number(elf::DT_DEBUG, 0);
            flags |= elf::DF_1_PIE;
        } else if stays_loaded {
            flags |= elf::DF_1_NODELETE;
        }
        self.number(elf::DT_FLAGS_1, flags.0);
    }

    pub fn write(&self, inputs: &Inputs<'_>, image: &mut [u8]) {
        let sections = &inputs.sections;
        sections.bytes(sections::DYNAMIC_STRINGS, image).copy_from_slice(&self.strings);
        sections.bytes(sections::VERSION_NEEDS, image).copy_from_slice(&self.version_needs);
        let versions = sections.table::<U16<LE>>(sections::VERSIONS, image);
        for (entry, symbol) in versions.iter_mut().skip(1).zip(&self.symbols) {
            entry.set(LE, symbol.version);
        }
        let entries = sections.table::<Sym64<LE>>(sections::DYNAMIC_SYMBOLS, image);
        let mut indices = vec![0; inputs.symbols.iter().len()];
        for (index, symbol) in (1..).zip(&self.symbols) {
            entries[index as usize] = inputs.symbols[symbol.id].entry(symbol.name, sections);
            indices[symbol.id.index()] = index;
        }
        for (index, relocation) in self.relocations.dynamic.iter().enumerate() {
            let (symbol, addend) = match relocation.referent {
                Referent::Symbol { symbol, addend } => (indices[symbol.index()], addend),
                Referent::Own(location) => (0, sections.address(location) as i64),
                Referent::Contents => {
                    let Location { section, offset } = relocation.place;
                    let bytes = sections.bytes(section, image)[offset as usize..].first_chunk();
                    (0, u32::from_le_bytes(*bytes.expect("the section has room")).into())
                }
            };
            sections.table(sections::RELOCATIONS, image)[index] = Rela64::<LE> {
                r_offset: U64::new(LE, sections.address(relocation.place)),
                r_info: Rela64::r_info(LE, false, symbol, relocation.kind),
                r_addend: I64::new(LE, addend),
            };
        }
        let entries = sections.table::<Dyn64<LE>>(sections::DYNAMIC, image);
        for (entry, &(tag, value)) in entries.iter_mut().zip(&self.entries) {
            *entry =
                Dyn64 { d_tag: I64::new(LE, tag), d_val: U64::new(LE, sections.address(value)) };
        }
        self.write_hash_table(sections.table(sections::HASH, image));
    }

    /// A header, a Bloom filter, each bucket's first symbol, and each symbol's hash, whose low bit
    /// marks the end of a bucket.
    fn write_hash_table(&self, words: &mut [U32<LE>]) {
        let first = 1 + self.relocations.imports.len();
        let exports = &self.symbols[first - 1..];
        let (bloom_words, bucket_count) = hash_shape(exports.len());
        let (header, words) = words.split_at_mut(4);
        let (bloom, words) = words.split_at_mut(2 * bloom_words);
        let (buckets, chain) = words.split_at_mut(bucket_count);
        let shape = [bucket_count as u32, first as u32, bloom_words as u32, BLOOM_SHIFT];
        header.copy_from_slice(&shape.map(|word| U32::new(LE, word)));

        let mut later_bucket = None;
        for (position, &DynamicSymbol { hash, .. }) in exports.iter().enumerate().rev() {
            for bit in [hash % 64, (hash >> BLOOM_SHIFT) % 64] {
                let half =
                    &mut bloom[2 * ((hash / 64) as usize & (bloom_words - 1)) + bit as usize / 32];
                half.set(LE, half.get(LE) | 1 << (bit % 32));
            }
            let bucket = hash % bucket_count as u32;
            buckets[bucket as usize].set(LE, (first + position) as u32);
            chain[position].set(LE, hash & !1 | u32::from(later_bucket != Some(bucket)));
            later_bucket = Some(bucket);
        }
    }
}
