//! Gives the sections their addresses, groups them into segments, and writes the headers.
//!
//! Segments follow one another in the file without padding: neighbours share a page there, and
//! each maps it at an address of its own. So a small module is a file of one page.

use object::elf::{
    self, FileHeader64, Ident, ProgramFlags, ProgramHeader64, ProgramType, SectionFlags,
    SectionHeader64,
};
use object::{LittleEndian as LE, U16, U32, U64, pod};

use crate::Purpose;
use crate::error::LinkError;
use crate::input::Inputs;
use crate::sections::{self, Access, Location, Section, SectionId, Sections};

pub const PAGE: u64 = 4096;
/// That of a huge page.
pub const MAX_ALIGNMENT: u64 = 2 << 20;
/// As far as a 32-bit displacement reaches.
pub const MAX_SIZE: u64 = 1 << 31;

const FILE_HEADER: usize = size_of::<FileHeader64<LE>>();
const PROGRAM_HEADER: usize = size_of::<ProgramHeader64<LE>>();
const SECTION_HEADER: usize = size_of::<SectionHeader64<LE>>();
/// Four that are loaded, and seven that describe.
const MAX_SEGMENTS: usize = 11;

#[derive(Clone, Copy)]
struct Segment {
    kind: ProgramType,
    flags: ProgramFlags,
    file_offset: u64,
    address: u64,
    file_size: u64,
    memory_size: u64,
    align: u64,
}

impl Segment {
    fn empty(
        kind: ProgramType,
        access: Access,
        file_offset: u64,
        address: u64,
        align: u64,
    ) -> Self {
        let flags = match access {
            Access::Code => elf::PF_R | elf::PF_X,
            Access::Relocated | Access::Writable => elf::PF_R | elf::PF_W,
            Access::Constant | Access::Unmapped => elf::PF_R,
        };
        Self { kind, flags, file_offset, address, file_size: 0, memory_size: 0, align }
    }

    fn sized(self, size: u64) -> Self {
        Self { file_size: size, memory_size: size, ..self }
    }

    fn around(kind: ProgramType, section: &Section<'_>) -> Option<Self> {
        let Section { access, file_offset, address, align, size, .. } = *section;
        (size != 0).then(|| Self::empty(kind, access, file_offset, address, align).sized(size))
    }
}

pub struct Layout {
    segments: Vec<Segment>,
    section_headers: usize,
    section_count: u16,
    /// Indirect functions are an extension, which the file's header must declare.
    has_indirect_functions: bool,
}

impl Layout {
    pub fn plan(inputs: &mut Inputs<'_>, purpose: Purpose<'_>) -> Result<Self, LinkError> {
        let Inputs { sections, has_indirect_functions, needs_executable_stack, .. } = inputs;
        // ELF checkers reject a writable segment that has nothing in the file.
        if sections[sections::ZEROS].size != 0 && sections[sections::DATA].size == 0 {
            sections[sections::DATA].size = 1;
        }
        // The name of the table of names counts too.
        sections[sections::SECTION_NAMES].size = 1;
        sections[sections::SECTION_NAMES].size +=
            sections.present().map(|(_, section)| section.name.len() as u64 + 1).sum::<u64>();
        let mut section_count = 1;
        for id in sections.ids() {
            if sections[id].size != 0 {
                sections[id].header_index = section_count;
                section_count += 1;
            }
        }

        let loaded = place_mapped(sections, purpose);
        let last = loaded.last().expect("the headers are loaded").1;
        let mut end = last.file_offset + last.file_size;
        for id in sections.ids() {
            let section = &mut sections[id];
            if section.access == Access::Unmapped {
                section.file_offset = end.next_multiple_of(section.align);
                end = section.file_offset + section.size;
            }
        }
        if end.max(last.address + last.memory_size) > MAX_SIZE {
            return Err(LinkError::TooLarge);
        }
        let section_headers = end.next_multiple_of(8) as usize;
        Ok(Self {
            segments: describe(sections, &loaded, *needs_executable_stack),
            section_headers,
            section_count,
            has_indirect_functions: *has_indirect_functions,
        })
    }

    /// Makes the image, with its headers and with zeros for all else.
    pub fn write(&self, sections: &Sections<'_>, entry: Option<Location>) -> Vec<u8> {
        let mut image =
            vec![0; self.section_headers + usize::from(self.section_count) * SECTION_HEADER];
        put(&mut image, 0, &self.file_header(sections, entry));
        for (index, segment) in self.segments.iter().enumerate() {
            let header = ProgramHeader64 {
                p_type: U32::new(LE, segment.kind),
                p_flags: U32::new(LE, segment.flags),
                p_offset: U64::new(LE, segment.file_offset),
                p_vaddr: U64::new(LE, segment.address),
                p_paddr: U64::new(LE, segment.address),
                p_filesz: U64::new(LE, segment.file_size),
                p_memsz: U64::new(LE, segment.memory_size),
                p_align: U64::new(LE, segment.align),
            };
            put(&mut image, FILE_HEADER + index * PROGRAM_HEADER, &header);
        }
        let mut name = 1;
        for (id, section) in sections.present() {
            sections.bytes(sections::SECTION_NAMES, &mut image)[name..][..section.name.len()]
                .copy_from_slice(section.name);
            let at = self.section_headers + usize::from(section.header_index) * SECTION_HEADER;
            put(&mut image, at, &section_header(sections, id, name as u32));
            name += section.name.len() + 1;
        }
        image
    }

    fn file_header(&self, sections: &Sections<'_>, entry: Option<Location>) -> FileHeader64<LE> {
        FileHeader64 {
            e_ident: Ident {
                magic: elf::ELFMAG,
                class: elf::ELFCLASS64,
                data: elf::ELFDATA2LSB,
                version: elf::EV_CURRENT,
                os_abi: if self.has_indirect_functions {
                    elf::ELFOSABI_GNU
                } else {
                    elf::ELFOSABI_NONE
                },
                abi_version: 0,
                padding: [0; 7],
            },
            e_type: U16::new(LE, elf::ET_DYN),
            e_machine: U16::new(LE, elf::EM_X86_64),
            e_version: U32::new(LE, elf::EV_CURRENT.0.into()),
            e_entry: U64::new(LE, entry.map_or(0, |entry| sections.address(entry))),
            e_phoff: U64::new(LE, FILE_HEADER as u64),
            e_shoff: U64::new(LE, self.section_headers as u64),
            e_flags: U32::new(LE, elf::FileFlags(0)),
            e_ehsize: U16::new(LE, FILE_HEADER as u16),
            e_phentsize: U16::new(LE, PROGRAM_HEADER as u16),
            e_phnum: U16::new(LE, self.segments.len() as u16),
            e_shentsize: U16::new(LE, SECTION_HEADER as u16),
            e_shnum: U16::new(LE, self.section_count),
            e_shstrndx: U16::new(
                LE,
                elf::SymbolSection(sections[sections::SECTION_NAMES].header_index),
            ),
        }
    }
}

/// Places the sections that are mapped, and gives the segments that hold them.
fn place_mapped(sections: &mut Sections<'_>, purpose: Purpose<'_>) -> Vec<(Access, Segment)> {
    // A segment costs a system call and a page fault at load, and a process may have only 65,530
    // mappings. So a shared object keeps its constants with its code, and its GOT with its
    // variables unless it has relocated constants, which must be protected anyway.
    let protects = sections[sections::RELOCATED_DATA].size != 0;
    let segment_for = |access| match (purpose, access) {
        (Purpose::Module, Access::Constant) => Access::Code,
        (Purpose::Module, Access::Relocated) if !protects => Access::Writable,
        _ => access,
    };
    let mut access = segment_for(Access::Constant);
    let headers = (FILE_HEADER + MAX_SEGMENTS * PROGRAM_HEADER) as u64;
    let align = sections.present().map(|(_, section)| section.align).fold(PAGE, u64::max);
    let mut segment = Segment::empty(elf::PT_LOAD, access, 0, 0, align).sized(headers);
    let mut loaded = Vec::with_capacity(4);
    // Only whole pages can be made read-only after relocation.
    let finish = |access, segment: Segment| match access {
        Access::Relocated => {
            let end = (segment.address + segment.memory_size).next_multiple_of(PAGE);
            segment.sized(end - segment.address)
        }
        _ => segment,
    };
    for id in sections.ids() {
        let section = &mut sections[id];
        if section.access == Access::Unmapped {
            continue;
        }
        let ends_segment = section.size != 0 && segment_for(section.access) != access;
        if ends_segment {
            segment = finish(access, segment);
        }
        let file_offset = (segment.file_offset + segment.file_size).next_multiple_of(section.align);
        if ends_segment {
            let address = (segment.address + segment.memory_size).next_multiple_of(align)
                + file_offset % align;
            loaded.push((access, segment));
            access = segment_for(section.access);
            segment = Segment::empty(elf::PT_LOAD, access, file_offset, address, align);
        }
        let distance = file_offset - segment.file_offset;
        section.address = segment.address + distance;
        if section.size != 0 {
            section.file_offset = file_offset;
            segment.memory_size = distance + section.size;
            if section.kind != elf::SHT_NOBITS {
                segment.file_size = segment.memory_size;
            }
        }
    }
    loaded.push((access, finish(access, segment)));
    loaded
}

/// Lists the loaded segments with those that tell the system what is in them.
fn describe(
    sections: &Sections<'_>,
    loaded: &[(Access, Segment)],
    executable_stack: bool,
) -> Vec<Segment> {
    let mut segments = Vec::with_capacity(MAX_SEGMENTS);
    if let Some(interpreter) = Segment::around(elf::PT_INTERP, &sections[sections::INTERPRETER]) {
        let start = FILE_HEADER as u64;
        segments
            .extend([Segment::empty(elf::PT_PHDR, Access::Constant, start, start, 8), interpreter]);
    }
    segments.extend(loaded.iter().map(|(_, segment)| *segment));
    segments.extend(Segment::around(elf::PT_DYNAMIC, &sections[sections::DYNAMIC]));
    segments.extend(Segment::around(elf::PT_TLS, &sections[sections::THREAD_DATA]));
    segments.extend(Segment::around(elf::PT_GNU_EH_FRAME, &sections[sections::UNWIND_INDEX]));
    // Without this, loading the module would make every stack executable.
    let stack = Segment::empty(elf::PT_GNU_STACK, Access::Writable, 0, 0, 16);
    let flags = if executable_stack { stack.flags | elf::PF_X } else { stack.flags };
    segments.push(Segment { flags, ..stack });
    if let Some(&(_, segment)) = loaded.iter().find(|(access, _)| *access == Access::Relocated) {
        segments.push(Segment { kind: elf::PT_GNU_RELRO, flags: elf::PF_R, align: 1, ..segment });
    }
    if segments[0].kind == elf::PT_PHDR {
        segments[0] = segments[0].sized((segments.len() * PROGRAM_HEADER) as u64);
    }
    segments
}

fn section_header(sections: &Sections<'_>, id: SectionId, name: u32) -> SectionHeader64<LE> {
    let section = &sections[id];
    let flags = match section.access {
        _ if id == sections::THREAD_DATA => elf::SHF_ALLOC | elf::SHF_WRITE | elf::SHF_TLS,
        Access::Constant => elf::SHF_ALLOC,
        Access::Code => elf::SHF_ALLOC | elf::SHF_EXECINSTR,
        Access::Relocated | Access::Writable => elf::SHF_ALLOC | elf::SHF_WRITE,
        Access::Unmapped => SectionFlags(0),
    };
    let link = match id {
        sections::HASH | sections::VERSIONS | sections::RELOCATIONS => sections::DYNAMIC_SYMBOLS,
        sections::DYNAMIC_SYMBOLS | sections::VERSION_NEEDS | sections::DYNAMIC => {
            sections::DYNAMIC_STRINGS
        }
        sections::SYMBOLS => sections::STRINGS,
        _ => sections::ABSOLUTE,
    };
    SectionHeader64 {
        sh_name: U32::new(LE, name),
        sh_type: U32::new(LE, section.kind),
        sh_flags: U64::new(LE, flags),
        sh_addr: U64::new(LE, section.address),
        sh_offset: U64::new(LE, section.file_offset),
        sh_size: U64::new(LE, section.size),
        sh_link: U32::new(LE, sections[link].header_index.into()),
        sh_info: U32::new(LE, section.info),
        sh_addralign: U64::new(LE, section.align),
        sh_entsize: U64::new(LE, section.entry_size),
    }
}

fn put<T: pod::Pod>(image: &mut [u8], at: usize, value: &T) {
    image[at..][..size_of::<T>()].copy_from_slice(pod::bytes_of(value));
}
