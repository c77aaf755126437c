//! The symbols that C code expects of its linker: the bounds of parts of the output.

use crate::Purpose;
use crate::error::LinkError;
use crate::input::Inputs;
use crate::libraries::Libraries;
use crate::sections::{
    CONSTRUCTORS, DATA, DESTRUCTORS, DYNAMIC, GOT, IMAGE, SectionId, TEXT, THREAD_DATA, ZEROS,
};

const STARTS: [(&str, SectionId); 11] = [
    ("_GLOBAL_OFFSET_TABLE_", GOT),
    ("_DYNAMIC", DYNAMIC),
    ("_TLS_MODULE_BASE_", THREAD_DATA),
    ("__ehdr_start", IMAGE),
    ("__executable_start", IMAGE),
    // C++ registers destructors under this address, which only has to be the module's own.
    ("__dso_handle", DYNAMIC),
    ("__init_array_start", CONSTRUCTORS),
    ("__fini_array_start", DESTRUCTORS),
    ("__data_start", DATA),
    ("data_start", DATA),
    ("__bss_start", ZEROS),
];
const ENDS: [(&str, SectionId); 9] = [
    ("__init_array_end", CONSTRUCTORS),
    ("__fini_array_end", DESTRUCTORS),
    ("__etext", TEXT),
    ("_etext", TEXT),
    ("etext", TEXT),
    ("_edata", DATA),
    ("edata", DATA),
    ("_end", ZEROS),
    ("end", ZEROS),
];

pub fn define(inputs: &mut Inputs<'_>, libraries: &Libraries) -> Result<(), LinkError> {
    let ends = ENDS.map(|(name, section)| (name, section.at(inputs.sections[section].size)));
    for (name, location) in STARTS.map(|(name, section)| (name, section.at(0))).iter().chain(&ends)
    {
        let name = name.as_bytes();
        // A name like `end` is not reserved, so a library may mean something else by it.
        if inputs.symbols.global(name).is_some()
            && (name.starts_with(b"_") || libraries.find(name, Purpose::Module)?.is_none())
        {
            inputs.provide(name, *location);
        }
    }
    Ok(())
}

pub fn defines(symbol: &[u8]) -> bool {
    STARTS.iter().chain(&ENDS).any(|(name, _)| name.as_bytes() == symbol)
        || symbol.starts_with(b"__start_")
        || symbol.starts_with(b"__stop_")
}
