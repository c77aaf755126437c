//! What must be true of every object, whatever its code does.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol, elf};
use rustc_hash::FxHashMap;

use super::execute::Verdict;
use super::{Failure, instructions};
use crate::ir::{MarkerUse, Module, SymbolKind, Visibility};
use crate::marker::{self, Marker};
use crate::{Cpu, Description};

const ALWAYS_ALLOWED: [&str; 4] = ["memcpy", "memmove", "memset", "_GLOBAL_OFFSET_TABLE_"];

pub(super) fn check_object(
    object: &[u8],
    module: &Module,
    needed_imports: &[&str],
    backend: &Description,
) -> Verdict {
    let malformed = |why: String| Failure::new("reading the object", "an ELF relocatable", why);
    let file =
        ElfFile64::<LittleEndian>::parse(object).map_err(|error| malformed(error.to_string()))?;
    if file.kind() != ObjectKind::Relocatable {
        return Err(malformed(format!("a file of kind {:?}", file.kind())));
    }
    if file.section_by_name(".note.GNU-stack").is_none() {
        let expected = "a .note.GNU-stack section, without which the stack is made executable";
        return Err(Failure::new("reading the object", expected, "none"));
    }

    let mut found = FxHashMap::default();
    for symbol in file.symbols().filter(|symbol| symbol.is_global()) {
        found.insert(symbol.name().map_err(|error| malformed(error.to_string()))?, symbol);
    }
    let wrong = |name: &str, expected: &str, actual: &str| {
        Err(Failure::new(format!("looking up {name:?} in the object"), expected, actual))
    };
    if let Some(name) = needed_imports.iter().find(|&name| !found.contains_key(name)) {
        return wrong(name, "an import: a call of one is never folded or replaced", "none");
    }
    let stamped = marker::stamp(module, backend);
    for (symbol, defined) in stamped.symbols().zip(stamped.defined()) {
        let describe = |visibility, kind| format!("a {visibility} {kind} definition");
        let expected = match symbol.visibility {
            Visibility::LOCAL => "no global symbol".into(),
            visibility if defined => describe(visibility, symbol.kind.to_string()),
            _ => "an import".into(),
        };
        let actual = match found.remove(symbol.name.as_str()) {
            None if !defined => continue,
            None => "no global symbol".into(),
            Some(found) if found.is_undefined() => "an import".into(),
            Some(found) => describe(
                match found.elf_symbol().st_visibility() {
                    elf::STV_DEFAULT => Visibility::DEFAULT,
                    elf::STV_PROTECTED => Visibility::PROTECTED,
                    _ => Visibility::HIDDEN,
                },
                match found.kind() {
                    object::SymbolKind::Text => SymbolKind::FUNCTION.to_string(),
                    object::SymbolKind::Data => SymbolKind::DATA.to_string(),
                    _ => "untyped".into(),
                },
            ),
        };
        if actual != expected {
            return wrong(&symbol.name, &expected, &actual);
        }
    }
    if let Some(name) = found.keys().filter(|name| !ALWAYS_ALLOWED.contains(name)).min() {
        return wrong(name, "no global symbol, since the module has none", "one");
    }
    check_marker(object, module.marker, backend)
}

/// Checks each function of an object that [`check_object`] has passed.
pub(super) fn check_code(object: &[u8], cpu: Cpu) -> Verdict {
    let file = ElfFile64::<LittleEndian>::parse(object).expect("it has been read before");
    for symbol in file.symbols().filter(|it| it.kind() == object::SymbolKind::Text) {
        let Some(section) = symbol.section_index() else { continue };
        let action = format!("reading the code of {:?}", symbol.name().unwrap_or_default());
        let code = file.section_by_index(section).ok();
        let code = code.and_then(|it| it.data_range(symbol.address(), symbol.size()).ok()?);
        let Some(code) = code.filter(|code| !code.is_empty()) else {
            let expected = "the size of its code in its symbol, by which backtraces name it";
            return Err(Failure::new(action, expected, format!("a size of {}", symbol.size())));
        };
        if let Some(instruction) = instructions::first_beyond(cpu, code) {
            return Err(Failure::new(action, format!("the instructions of {cpu}"), instruction));
        }
    }
    Ok(())
}

pub(super) fn check_marker(file: &[u8], usage: MarkerUse, backend: &Description) -> Verdict {
    let convention_version = backend.convention_version;
    let marker = Marker { backend: backend.name.into(), convention_version, usage };
    let expected = Vec::from_iter((usage != MarkerUse::NONE).then_some(marker));
    let wrong = |actual| Failure::new("reading the marker", format!("{expected:?}"), actual);
    match marker::read(file) {
        Ok(actual) if actual == expected => Ok(()),
        Ok(actual) => Err(wrong(format!("{actual:?}"))),
        Err(error) => Err(wrong(error.0)),
    }
}
