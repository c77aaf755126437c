//! The code that a C toolchain takes from its own objects and from `libc_nonshared.a`. Having it
//! here means that no development package need be installed.

use std::sync::LazyLock;

use object::write::{Object, Relocation, StandardSection, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationFlags, SymbolFlags, SymbolKind, SymbolScope,
    elf,
};

use crate::error::LinkError;
use crate::input::Inputs;
use crate::sections::INTERPRETER;

/// One function. Each run of code but the last is followed by the 32-bit distance to a symbol.
struct Stub {
    name: &'static str,
    references: &'static [(&'static [u8], &'static str)],
    ending: &'static [u8],
}

/// Calls `__libc_start_main(main, argc, argv, 0, 0, finalizer, stack_end)`.
const ENTRY: Stub = Stub {
    name: "_start",
    references: &[
        (
            &[
                0x31, 0xed, // xor ebp, ebp: the chain of frames ends here
                0x49, 0x89, 0xd1, // mov r9, rdx
                0x48, 0x8b, 0x34, 0x24, // mov rsi, [rsp]
                0x48, 0x8d, 0x54, 0x24, 0x08, // lea rdx, [rsp + 8]
                0x31, 0xc9, // xor ecx, ecx
                0x45, 0x31, 0xc0, // xor r8d, r8d
                0x55, // push rbp: keeps the stack aligned
                0x54, // push rsp
                0x48, 0x8d, 0x3d, // lea rdi, [rip + ...]
            ],
            "main",
        ),
        (&[0xe8], "__libc_start_main"), // call
    ],
    ending: &[0x0f, 0x0b], // ud2
};

/// Each clears the arguments that its callee adds, the last of which names the calling module,
/// and jumps. With no module named, a handler stays registered until the process ends.
const REGISTRATION_FUNCTIONS: [Stub; 3] = [
    Stub {
        name: "atexit",
        references: &[(&[0x31, 0xf6, 0x31, 0xd2, 0xe9], "__cxa_atexit")],
        ending: &[],
    },
    Stub {
        name: "at_quick_exit",
        references: &[(&[0x31, 0xf6, 0xe9], "__cxa_at_quick_exit")],
        ending: &[],
    },
    Stub {
        name: "pthread_atfork",
        references: &[(&[0x31, 0xc9, 0xe9], "__register_atfork")],
        ending: &[],
    },
];

/// Gives an executable its entry point and names its dynamic linker.
pub fn add_entry(inputs: &mut Inputs<'_>) -> Result<(), LinkError> {
    static OBJECT: LazyLock<Vec<u8>> = LazyLock::new(|| ENTRY.object());
    inputs.add_piece(INTERPRETER, b"/lib64/ld-linux-x86-64.so.2\0", 1);
    inputs.read(&OBJECT)?;
    inputs.entry = inputs.symbols.global(ENTRY.name.as_bytes()).and_then(|entry| entry.definition);
    Ok(())
}

/// Whether [`add_registration_functions`] would define it.
pub fn defines(symbol: &[u8]) -> bool {
    REGISTRATION_FUNCTIONS.iter().any(|stub| stub.name.as_bytes() == symbol)
}

/// Defines the functions like `atexit` that the inputs use. If there are any, the C library will
/// hold pointers into the module, so it must stay loaded.
pub fn add_registration_functions(inputs: &mut Inputs<'_>) -> Result<bool, LinkError> {
    static OBJECTS: LazyLock<[Vec<u8>; 3]> =
        LazyLock::new(|| REGISTRATION_FUNCTIONS.map(|stub| stub.object()));
    let mut added = false;
    for (index, stub) in REGISTRATION_FUNCTIONS.iter().enumerate() {
        if inputs
            .symbols
            .global(stub.name.as_bytes())
            .is_some_and(|symbol| symbol.definition.is_none())
        {
            inputs.read(&OBJECTS[index])?;
            added = true;
        }
    }
    Ok(added)
}

impl Stub {
    fn object(&self) -> Vec<u8> {
        let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
        let text = object.section_id(StandardSection::Text);
        let function = |name: &str, scope, section, size| Symbol {
            name: name.into(),
            value: 0,
            size,
            kind: SymbolKind::Text,
            scope,
            weak: false,
            section,
            flags: SymbolFlags::None,
        };
        let mut code = Vec::new();
        for &(run, callee) in self.references {
            code.extend(run);
            let symbol = object.add_symbol(function(
                callee,
                SymbolScope::Dynamic,
                SymbolSection::Undefined,
                0,
            ));
            let flags = RelocationFlags::Elf { r_type: elf::R_X86_64_PLT32 };
            let relocation = Relocation { offset: code.len() as u64, symbol, addend: -4, flags };
            object.add_relocation(text, relocation).expect("ELF has this relocation");
            code.extend([0; 4]);
        }
        code.extend(self.ending);
        object.add_symbol(function(
            self.name,
            SymbolScope::Linkage,
            SymbolSection::Section(text),
            code.len() as u64,
        ));
        object.set_section_data(text, code, 16);
        object.write().expect("the object is well formed")
    }
}
