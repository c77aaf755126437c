//! Lowering, the prelude and the runtime agree on signatures and layouts.
//!
//! Signatures are read from the runtime's source. That reaches its private functions, and those that are
//! compiled only for libraries or for other targets.

use std::fs;
use std::mem::offset_of;
use std::path::Path;
use std::sync::LazyLock;

use flan_check::{Declaration, ModuleId, Type, TypeKind};
use flan_lower::{IMPORTS, ImportKind};
use flan_plugin_api::ir;
use flan_runtime::abi::{self, collections};
use flan_syntax::Name;

use crate::declared;

/// All of the runtime's source, without its comments.
static SOURCE: LazyLock<String> = LazyLock::new(|| {
    fn read(path: &Path) -> String {
        if let Ok(entries) = path.read_dir() {
            return entries.map(|entry| read(&entry.unwrap().path())).collect();
        }
        let text = fs::read_to_string(path).unwrap();
        text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect()
    }
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../runtime/src"))
});

/// What C's conventions go by. Sizes are in bytes, and an address is an integer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    Nothing,
    Never,
    Integer(u32),
    Float(u32),
    Struct,
}

impl Class {
    fn of_rust(ty: &str) -> Self {
        let is_address = ["*", "&", "Option<&", "extern "].iter().any(|it| ty.starts_with(it));
        match ty {
            "" => Self::Nothing,
            "!" => Self::Never,
            "bool" | "u8" | "i8" => Self::Integer(1),
            "u16" | "i16" => Self::Integer(2),
            "u32" | "i32" | "c_int" => Self::Integer(4),
            "u64" | "i64" | "usize" | "isize" => Self::Integer(8),
            "f32" => Self::Float(4),
            "f64" => Self::Float(8),
            _ if is_address => Self::Integer(8),
            _ => transparent_field(ty).or_else(|| aliased(ty)).map_or(Self::Struct, Self::of_rust),
        }
    }

    fn of_ir(ty: ir::Type) -> Self {
        if ty.is_float() { Self::Float(ty.bytes()) } else { Self::Integer(ty.bytes()) }
    }

    fn of_flan(ty: Type) -> Self {
        match ty.kind() {
            TypeKind::Unit => Self::Nothing,
            TypeKind::Never => Self::Never,
            TypeKind::Bool | TypeKind::Int(_) => Self::Integer(ty.size()),
            TypeKind::Ptr(_) | TypeKind::Fn(..) => Self::Integer(8),
            TypeKind::Float(_) => Self::Float(ty.size()),
            _ => Self::Struct,
        }
    }

    /// Whether a value of this class serves where the `wanted` one is read. An integer's low bytes do.
    fn serves_as(self, wanted: Self) -> bool {
        match (self, wanted) {
            (Self::Integer(given), Self::Integer(read)) => given >= read,
            (Self::Never, Self::Nothing) => true,
            _ => self == wanted,
        }
    }
}

/// The type inside the `repr(transparent)` struct of this name.
fn transparent_field(name: &str) -> Option<&'static str> {
    SOURCE.split("#[repr(transparent)]").skip(1).find_map(|rest| {
        let fields = rest.split_once("struct ")?.1.strip_prefix(name)?.strip_prefix('(')?;
        Some(fields.split_once(')')?.0.trim_start_matches("pub "))
    })
}

fn aliased(name: &str) -> Option<&'static str> {
    Some(SOURCE.split_once(&format!("type {name} = "))?.1.split_once(';')?.0)
}

#[derive(Debug)]
struct Signature {
    parameters: Vec<Class>,
    result: Class,
}

impl Signature {
    /// Reads `a: A, b: B) -> R {`.
    fn parse(text: &str) -> Self {
        let header = &text[..text.find(['{', ';']).unwrap()];
        let (parameters, result) = header.rsplit_once(')').unwrap();
        let types = parameters.split(',').filter_map(|parameter| parameter.split_once(':'));
        Self {
            parameters: types.map(|(_, ty)| Class::of_rust(ty.trim())).collect(),
            result: Class::of_rust(result.trim().trim_start_matches("-> ")),
        }
    }

    /// Those of the runtime's functions with this symbol. Each target may have its own.
    fn of_runtime(symbol: &str) -> Vec<Self> {
        let (named, renamed) = (format!("fn {symbol}("), format!("export_name = \"{symbol}\""));
        let renamed = SOURCE.split(&renamed).skip(1).map(|rest| rest.split_once("fn ").unwrap().1);
        let renamed = renamed.map(|rest| rest.split_once('(').unwrap().1);
        SOURCE.split(&named).skip(1).chain(renamed).map(Self::parse).collect()
    }

    /// Says what is wrong with calling the runtime's `symbol` by this signature, if anything is.
    fn mismatch(&self, symbol: &str) -> Option<String> {
        let fits = |defined: &Self| {
            let mut pairs = self.parameters.iter().zip(&defined.parameters);
            self.parameters.len() == defined.parameters.len()
                && pairs.all(|(given, &read)| given.serves_as(read))
                && defined.result.serves_as(self.result)
        };
        let defined = Self::of_runtime(symbol);
        (defined.is_empty() || !defined.iter().all(fits))
            .then(|| format!("{symbol} is called as {self:?}, but defined as {defined:?}"))
    }
}

fn is_runtimes(symbol: &str) -> bool {
    symbol.starts_with("flan_")
}

#[test]
fn lowering_imports_what_the_runtime_defines() {
    let mismatches = IMPORTS.iter().filter(|it| is_runtimes(it.name)).filter_map(|import| {
        let name = import.name;
        let result = match import.kind {
            ImportKind::Function => import.result.map_or(Class::Nothing, Class::of_ir),
            ImportKind::Failure => Class::Never,
            ImportKind::Variable => {
                // A word that only the linker can work out is written as a naked function.
                let forms =
                    [format!("static {name}:"), format!("\"{name}\")]"), format!("fn {name}(")];
                let is_defined = forms.iter().any(|form| SOURCE.contains(form));
                return (!is_defined).then(|| format!("{name} is not defined"));
            }
        };
        let parameters = import.parameters.iter().copied().map(Class::of_ir).collect();
        Signature { parameters, result }.mismatch(name)
    });
    assert_eq!(Vec::from_iter(mismatches), [""; 0]);
    assert!(IMPORTS.iter().any(|import| import.name == ir::THREAD_POINTER));
}

#[test]
fn the_library_declares_what_the_runtime_defines() {
    let (program, _) = declared(flan_runtime::library::module("thread").unwrap());
    let externs = program.definitions().filter(|it| it.text().starts_with("(defextern"));
    let mut symbols = Vec::new();
    for definition in externs {
        let Ok(Declaration::Extern(symbol, signature)) = program.declaration(definition) else {
            panic!("`{}` does not check", definition.name)
        };
        if is_runtimes(symbol.text()) {
            let parameters = signature.parameters.iter().map(|it| Class::of_flan(it.ty)).collect();
            let declared = Signature { parameters, result: Class::of_flan(signature.result) };
            assert_eq!(declared.mismatch(symbol.text()), None);
            symbols.push(symbol.text());
        }
    }
    assert!(symbols.contains(&"flan_map_grow") && symbols.contains(&"flan_thread_spawn"));
}

#[test]
fn a_wrong_signature_is_noticed() {
    use Class::{Float, Integer, Nothing, Struct};
    let fits = |parameters: &[Class], result, symbol| {
        Signature { parameters: parameters.into(), result }.mismatch(symbol).is_none()
    };
    let word = Integer(8);
    assert!(fits(&[word, word], word, "flan_hash_bytes"));
    assert!(!fits(&[word, word], word, "flan_hash_nothing"));
    assert!(!fits(&[word], word, "flan_hash_bytes"));
    assert!(!fits(&[Struct], word, "flan_hash_bytes"));
    assert!(!fits(&[word, Integer(4)], word, "flan_hash_bytes"));
    assert!(!fits(&[word, Float(8)], word, "flan_hash_bytes"));
    assert!(!fits(&[word, word], Nothing, "flan_hash_bytes"));
}

/// The size of a type, and the name and offset of each field.
fn layout(written: &str) -> (u32, Vec<(&'static str, u32)>) {
    let (program, defined) = declared(&format!("(defvar value {written})"));
    let ty = program.declaration(program.definition(defined[0])).ok();
    let ty = ty.and_then(Declaration::global_type).unwrap();
    assert!(program.lay_out(ty));
    (ty.size(), ty.fields().iter().map(|field| (field.name.text(), field.offset)).collect())
}

#[test]
fn the_prelude_lays_out_its_types_as_the_runtime_does() {
    use collections::*;
    let fields =
        [("items", ITEMS), ("len", LEN), ("capacity", VEC_CAPACITY), ("allocator", VEC_ALLOCATOR)];
    assert_eq!(layout("(Vec u8)"), (VEC_SIZE, fields.into()));

    let fields = [("entries", MAP_ENTRIES), ("slots", MAP_SLOTS), ("identity", MAP_IDENTITY)];
    assert_eq!(layout("(Map u8 u8)"), (MAP_SIZE, fields.into()));

    let fields = [
        ("syntax", offset_of!(abi::Form, tag) as u32),
        ("position", offset_of!(abi::Form, position) as u32),
        ("origin", offset_of!(abi::Form, origin) as u32),
    ];
    assert_eq!(layout("Form"), (size_of::<abi::Form>() as u32, fields.into()));
}

#[test]
fn the_prelude_finds_a_slots_fingerprint_where_the_runtime_does() {
    let (program, _) = declared("");
    let shift = program.lookup(ModuleId::PRELUDE, Name::new("fingerprint-shift")).unwrap();
    let value = program.value(shift).ok().flatten().unwrap();
    let bits = value.bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    assert_eq!(bits, abi::FINGERPRINT_SHIFT.into());
}
