//! Writes a library's header, which is valid C and C++.
//!
//! A type is declared when it is first named, and defined before the first thing that holds it. Each
//! definition has a guard that is named after its text, so the headers of two libraries can share it.

use std::collections::{BTreeSet, VecDeque};

use flan_check::{Definition, Field, Integer, ModuleId, Program, Shape, Type, TypeKind};
use flan_runtime::abi::type_id;
use rustc_hash::{FxHashMap, FxHashSet};

use super::interface::{Export, Interface, Opacity};
use super::names::{Names, spelled};
use crate::headers::Headers;

const OPENING: &str = "\
#ifndef FLAN_ASSERT
#ifdef __cplusplus
#define FLAN_ASSERT(holds) static_assert(holds, \"C and Flan disagree on a layout\")
#else
#define FLAN_ASSERT(holds) __extension__ _Static_assert(holds, \"C and Flan disagree on a layout\")
#endif
#endif

#ifdef __cplusplus
extern \"C\" {
#endif
";
const CLOSING: &str = "#ifdef __cplusplus\n}\n#endif\n";
/// What tells such a header from one of the user's own.
const MARK: &str = "Flan writes this file, so do not edit it.";
const INDENT: &str = "    ";

struct HeaderWriter<'w> {
    program: &'w Program,
    headers: &'w Headers,
    interface: Interface,
    /// The names that are taken in the outermost scope.
    globals: Names,
    /// Those of them that name types, which no member or parameter may hide.
    type_names: Names,
    names: FxHashMap<Type, String>,
    defined: FxHashSet<Type>,
    /// Types that have been named, and that C may look into.
    pending: VecDeque<Type>,
    includes: BTreeSet<String>,
    declarations: String,
    definitions: String,
}

/// The header of the file `library`. `notes` are sentences for its opening comment.
pub(super) fn write(
    program: &Program,
    headers: &Headers,
    exports: &[Export<'_>],
    library: &str,
    notes: &[String],
) -> String {
    let interface = Interface::new(program, exports);
    let mut writer = HeaderWriter {
        program,
        headers,
        interface,
        globals: Names::default(),
        type_names: Names::default(),
        names: FxHashMap::default(),
        defined: FxHashSet::default(),
        pending: VecDeque::new(),
        includes: BTreeSet::new(),
        declarations: String::new(),
        definitions: String::new(),
    };
    exports.iter().for_each(|export| _ = writer.globals.take_global(export.symbol.text()));
    // Parameters must not hide the names of types, so a first pass over the prototypes chooses those.
    exports.iter().for_each(|export| _ = writer.prototype(export));
    while let Some(ty) = writer.pending.pop_front() {
        writer.define(ty);
    }
    let prototypes = Vec::from_iter(exports.iter().map(|export| writer.prototype(export)));

    let about = format!("The exports of {library}. {MARK}");
    let about = comment(&[&[about], notes].concat().join("\n"));
    let HeaderWriter { includes, declarations, definitions, .. } = writer;
    let parts = [
        OPENING,
        &declarations,
        definitions.trim_end_matches('\n'),
        &prototypes.join("\n"),
        CLOSING,
    ];
    let parts = parts.into_iter().filter(|part| !part.is_empty()).map(str::trim_end);
    let body = Vec::from_iter(parts).join("\n\n");
    // Two libraries in different folders may have one name.
    let guard = format!("FLAN_{}_{:08X}", spelled(library).to_uppercase(), type_id(&body) as u32);
    let includes = String::from_iter(includes.iter().map(|name| format!("#include {name}\n")));
    format!(
        "{about}#ifndef {guard}\n#define {guard}\n\n\
         #include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n{includes}\n{body}\n\n#endif\n"
    )
}

pub(super) fn is_generated(text: &[u8]) -> bool {
    text.is_empty() || String::from_utf8_lossy(text).contains(MARK)
}

/// Any text as a comment, on lines of its own.
fn comment(text: &str) -> String {
    let text = text.replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?");
    let lines = text.lines().map(|line| line.replace(char::is_control, " "));
    let lines = Vec::from_iter(lines.map(|line| format!(" {}", line.trim()).trim_end().to_owned()));
    match &lines[..] {
        [line] => format!("/**{line} */\n"),
        lines => format!("/**\n *{}\n */\n", lines.join("\n *")),
    }
}

fn integer_name(Integer { bits, signed }: Integer) -> String {
    format!("{}int{bits}_t", if signed { "" } else { "u" })
}

fn joined(base: &str, declarator: &str) -> String {
    format!("{base} {declarator}").trim_end().into()
}

impl HeaderWriter<'_> {
    fn prototype(&mut self, export: &Export<'_>) -> String {
        let mut names = Names::default();
        let parameters = export.signature.parameters.iter().map(|parameter| {
            let name = names.take(parameter.name.text(), &self.type_names);
            match parameter.ty.pointee().map(|target| (target, target.kind())) {
                // C has four spellings of a pointer to bytes, and only this takes them all.
                Some((target, _)) if target == Type::U8 => format!("const void *{name}"),
                Some((target, TypeKind::Array(1.., _))) if self.is_readable(target) => {
                    self.declare(target, &name)
                }
                _ => self.declare_passed(parameter.ty, &name),
            }
        });
        let call = format!("{}({})", export.symbol, parameter_list(parameters.collect()));
        let documentation = export.definition.documentation().map(|text| comment(&text));
        let declaration = self.declare_passed(export.signature.result, &call);
        format!("{}{declaration};\n", documentation.unwrap_or_default())
    }

    /// Whether C can look into what a pointer to this type leads to.
    fn is_readable(&self, target: Type) -> bool {
        target.size() > 0 && self.interface.opacity(self.program, target).is_none()
    }

    /// Declares an argument or a result. C passes an array only inside a struct.
    fn declare_passed(&mut self, ty: Type, declarator: &str) -> String {
        match ty.kind() {
            _ if ty.size() == 0 => joined("void", declarator),
            TypeKind::Array(..) | TypeKind::Nominal(..) | TypeKind::Slice(_) | TypeKind::String => {
                self.pending.push_back(ty);
                joined(&self.name(ty), declarator)
            }
            _ => self.declare(ty, declarator),
        }
    }

    /// Declares `declarator` as a value in memory, and defines what that needs.
    fn declare(&mut self, ty: Type, declarator: &str) -> String {
        let base = match ty.kind() {
            TypeKind::Unit | TypeKind::Never => "void".into(),
            TypeKind::Bool => "bool".into(),
            TypeKind::Int(integer) => integer_name(integer),
            TypeKind::Float(bits) => (if bits == 32 { "float" } else { "double" }).into(),
            TypeKind::Ptr(target) if target == Type::U8 => return format!("char *{declarator}"),
            TypeKind::Ptr(target) => return self.declare_pointer(target, declarator),
            TypeKind::Array(count, element) => {
                return self.declare(element, &format!("{declarator}[{count}]"));
            }
            TypeKind::Fn(parameters, result) => {
                let parameters =
                    parameters.iter().filter(|ty| ty.size() > 0).map(|&ty| match ty.pointee() {
                        Some(target) if target == Type::U8 => "const char *".into(),
                        _ => self.declare_passed(ty, ""),
                    });
                let call = format!("(*{declarator})({})", parameter_list(parameters.collect()));
                return self.declare_passed(result, &call);
            }
            TypeKind::Nominal(..) | TypeKind::Slice(_) | TypeKind::String => {
                self.define(ty);
                self.name(ty)
            }
            TypeKind::Closure(..)
            | TypeKind::Callback(..)
            | TypeKind::Error
            | TypeKind::Variable(_)
            | TypeKind::Size(_)
            | TypeKind::ArrayOf(..) => unreachable!("the checker has refused to show C a {ty}"),
        };
        joined(&base, declarator)
    }

    fn declare_pointer(&mut self, target: Type, declarator: &str) -> String {
        let is_readable = self.is_readable(target);
        match target.kind() {
            TypeKind::Nominal(..) | TypeKind::Slice(_) | TypeKind::String => {
                // What C declares needs its header only if it has no tag to be named by.
                let has_tag = target.c_name().is_some_and(|name| name.text().contains(' '));
                if (is_readable || target.c_name().is_some()) && !has_tag {
                    self.pending.push_back(target);
                }
                format!("{} *{declarator}", self.name(target))
            }
            _ if !is_readable => format!("void *{declarator}"),
            TypeKind::Array(_, element) if ends_in_struct(element) => {
                // C has no array of a struct that is not yet complete, such as a tree's own node.
                self.declare_pointer(element, declarator)
            }
            TypeKind::Array(..) => self.declare(target, &format!("(*{declarator})")),
            _ => self.declare(target, &format!("*{declarator}")),
        }
    }

    fn definition_of(&self, ty: Type) -> Option<&Definition> {
        let TypeKind::Nominal(nominal, _) = ty.kind() else { return None };
        self.program.get(nominal.definition)
    }

    /// What C calls a type that it knows as a struct, a union or a typedef. It is declared at the first
    /// asking.
    fn name(&mut self, ty: Type) -> String {
        if let Some(name) = self.names.get(&ty) {
            return name.clone();
        }
        let name = match (ty.c_name(), ty.kind()) {
            (Some(name), _) => name.text().into(),
            (None, TypeKind::String) => self.take_global("flan_string"),
            _ => self.take_global(&ty.to_string().replace('[', "Slice ").replace("()", "void")),
        };
        self.names.insert(ty, name.clone());
        self.type_names.take_global(&name);
        if ty.c_name().is_some() {
            self.declarations.extend(name.contains(' ').then(|| format!("{name};\n")));
        } else if ty.is_plain_enum() || ty.is_simd() {
            self.define(ty);
        } else {
            let keyword = keyword_of(ty);
            let about = self.opacity_comment(ty).unwrap_or_default();
            self.declarations += &format!("{about}typedef {keyword} {name} {name};\n");
        }
        name
    }

    /// A name like `flan` that neither this header nor an imported one has.
    fn take_global(&mut self, flan: &str) -> String {
        let mut names = std::iter::repeat_with(|| self.globals.take_global(flan));
        names.find(|name| !self.headers.declares(name)).expect("there is no end of them")
    }

    fn opacity_comment(&self, ty: Type) -> Option<String> {
        let why = match self.interface.opacity(self.program, ty)? {
            Opacity::Holds(part) if part == ty => "C has no type for it".into(),
            Opacity::Holds(part) => format!("it holds a {part}"),
            Opacity::Private => "it is private".into(),
            Opacity::Handle => "the library gives pointers to it, and takes them back".into(),
        };
        let own = self.documentation(ty).map(|text| text + "\n").unwrap_or_default();
        Some(comment(&format!("{own}Opaque, since {why}.")))
    }

    /// The prelude's words are about Flan.
    fn documentation(&self, ty: Type) -> Option<String> {
        self.definition_of(ty).filter(|it| it.module != ModuleId::PRELUDE)?.documentation()
    }

    fn define(&mut self, ty: Type) {
        if !self.defined.insert(ty) {
            return;
        }
        let name = self.name(ty);
        let mut offsets = Vec::new();
        let text = match ty.lanes() {
            _ if ty.c_name().is_some() => {
                let header = self.definition_of(ty).and_then(|it| self.headers.include_for(it));
                self.includes.extend(header);
                if ty.size() > 0 {
                    self.definitions +=
                        &format!("FLAN_ASSERT(sizeof({name}) == {});\n\n", ty.size());
                }
                return;
            }
            Some((_, lane)) => {
                let (lane, size) = (self.declare(lane, &name), ty.size());
                format!("typedef {lane} __attribute__((vector_size({size}), aligned({size})));\n")
            }
            None if ty.is_plain_enum() => {
                format!("typedef {};\n{}", self.declare(ty.tag_type(), &name), self.tags(ty, &name))
            }
            None => {
                let (attributes, members) = self.members(ty, &mut offsets);
                let (keyword, tags) = (keyword_of(ty), self.tags(ty, &name));
                format!("{keyword} {attributes}{name} {{\n{members}}};\n{tags}")
            }
        };
        let (size, align) = (ty.size(), ty.align());
        let whole = format!("sizeof({name}) == {size} && __alignof__({name}) == {align}");
        let offsets = offsets.iter().map(|(path, at)| format!("offsetof({name}, {path}) == {at}"));
        let facts =
            [whole].into_iter().chain(offsets).map(|fact| format!("FLAN_ASSERT({fact});\n"));
        let text = text + &String::from_iter(facts);
        let guard = format!("FLAN_{name}_{:08X}", type_id(&text) as u32);
        let about = self.documentation(ty).map(|text| comment(&text)).unwrap_or_default();
        self.definitions += &format!("#ifndef {guard}\n#define {guard}\n{about}{text}#endif\n\n");
    }

    /// The constants for an enum's variants. C's own enums hold only an `int`.
    fn tags(&mut self, ty: Type, name: &str) -> String {
        let tags = ty.variants().iter().map(|variant| {
            (self.take_global(&format!("{name}_{}", variant.name)), ty.number_of(variant))
        });
        let tags = Vec::from_iter(tags);
        if tags.is_empty() {
            String::new()
        } else if tags.iter().all(|&(_, number)| i32::try_from(number).is_ok()) {
            let lines =
                tags.iter().map(|(constant, number)| format!("{INDENT}{constant} = {number}"));
            format!("enum {{\n{}\n}};\n", Vec::from_iter(lines).join(",\n"))
        } else {
            let tag = self.declare(ty.tag_type(), "");
            let line = |&(ref constant, number): &(String, i128)| {
                format!("#define {constant} (({tag}){:#x}ull)\n", number as u64)
            };
            tags.iter().map(line).collect()
        }
    }

    /// The attributes and the members of the struct or union that stands for a type. Each member that
    /// has an address is added to `offsets`.
    fn members(&mut self, ty: Type, offsets: &mut Vec<(String, u32)>) -> (String, String) {
        let count = format!("{INDENT}int64_t len;\n");
        let members = match (ty.kind(), ty.shape()) {
            (TypeKind::String, _) => format!("{INDENT}const char *data;\n{count}"),
            (TypeKind::Slice(element), _) => {
                // C is shown the elements of every slice.
                format!("{INDENT}{};\n{count}", self.declare_pointer(element, "data"))
            }
            (_, Shape::Plain) => format!("{INDENT}{};\n", self.declare(ty, "items")),
            (_, Shape::Struct(fields) | Shape::Union(fields)) => {
                let is_packed = fields.iter().any(|field| breaks_alignment(field, ty));
                let natural = fields.iter().filter(|it| !is_packed && it.ty.size() > 0);
                let is_natural = natural.map(|it| it.ty.align()).max().unwrap_or(1) == ty.align();
                let packed = is_packed.then(|| "packed".to_owned());
                let aligned = (!is_natural).then(|| format!("aligned({})", ty.align()));
                let attributes =
                    packed.into_iter().chain(aligned).map(|it| format!("__attribute__(({it})) "));
                let run =
                    FieldRun { start: 0, is_packed, is_union: keyword_of(ty) == "union", depth: 1 };
                return (attributes.collect(), self.fields(fields, run, offsets));
            }
            (_, Shape::Enum(_)) => self.payloads(ty, offsets),
        };
        (String::new(), members)
    }

    /// A tag, and a union `as` with a struct for each variant that has a payload.
    fn payloads(&mut self, ty: Type, offsets: &mut Vec<(String, u32)>) -> String {
        let (mut names, mut variants) = (Names::default(), String::new());
        for variant in ty.variants().iter().filter(|it| it.fields.iter().any(|it| it.ty.size() > 0))
        {
            let run = FieldRun {
                start: variant.fields[0].offset,
                is_packed: false,
                is_union: false,
                depth: 3,
            };
            let mut inner = Vec::new();
            let fields = self.fields(&variant.fields, run, &mut inner);
            let name = names.take(variant.name.text(), &Names::default());
            let name = if self.hides_a_type(&name, ty) { name + "_" } else { name };
            offsets.extend(inner.into_iter().map(|(field, at)| (format!("as.{name}.{field}"), at)));
            variants += &format!("{INDENT}{INDENT}struct {{\n{fields}{INDENT}{INDENT}}} {name};\n");
        }
        let tag = self.declare(ty.tag_type(), "tag");
        format!("{INDENT}{tag};\n{INDENT}union {{\n{variants}{INDENT}}} as;\n")
    }

    /// In C++ a member cannot have the name of a type that its struct uses, as the variant in
    /// `(Circle [circle Circle])` would.
    fn hides_a_type(&mut self, member: &str, holder: Type) -> bool {
        let mut waiting = Vec::from_iter(holder.member_types());
        while let Some(ty) = waiting.pop() {
            match ty.kind() {
                TypeKind::Nominal(..) if ty.size() > 0 && self.name(ty) == member => return true,
                TypeKind::Nominal(..) | TypeKind::Slice(_) => {}
                kind => waiting.extend(kind.parts()),
            }
        }
        false
    }

    /// A line for each field, with padding wherever C would not leave the gap by itself.
    fn fields(
        &mut self,
        fields: &[Field],
        run: FieldRun,
        offsets: &mut Vec<(String, u32)>,
    ) -> String {
        let fields = || fields.iter().filter(|field| field.ty.size() > 0);
        // A field must not hide the name of a type, so those are chosen first.
        fields().for_each(|field| _ = self.declare(field.ty, ""));
        let (mut names, mut lines) = (Names::default(), Vec::new());
        // Positions are in bits. This is where the last member ended.
        let mut end = 8 * u64::from(run.start);
        for field in fields() {
            let name = names.take(field.name.text(), &self.type_names);
            let start =
                8 * u64::from(field.offset) + field.bits.map_or(0, |bits| bits.start.into());
            let unit = if run.is_packed { 8 } else { 8 * u64::from(field.ty.align()) };
            let is_in_place = field.bits.is_none() && end.next_multiple_of(unit) == start;
            while end < start && !is_in_place && !run.is_union {
                let width = (start - end).min(8 - end % 8);
                lines.push(format!("__extension__ uint8_t : {width};"));
                end += width;
            }
            let declaration = self.declare(field.ty, &name);
            end =
                start + field.bits.map_or(8 * u64::from(field.ty.size()), |bits| bits.width.into());
            lines.push(match field.bits {
                Some(bits) => format!("__extension__ {declaration} : {};", bits.width),
                None => {
                    offsets.push((name, field.offset));
                    declaration + ";"
                }
            });
        }
        let indent = INDENT.repeat(run.depth);
        lines.iter().map(|line| format!("{indent}{line}\n")).collect()
    }
}

/// How a run of fields is laid out and written.
#[derive(Clone, Copy)]
struct FieldRun {
    /// The offset at which it starts.
    start: u32,
    is_packed: bool,
    is_union: bool,
    /// How deeply it is indented.
    depth: usize,
}

/// Whether C would put a field there only in a packed `holder`.
fn breaks_alignment(field: &Field, holder: Type) -> bool {
    let align = field.ty.align();
    let fits = match field.bits {
        Some(bits) => 8 * (field.offset % align) + u32::from(bits.start + bits.width) <= 8 * align,
        None => field.offset.is_multiple_of(align),
    };
    !fits || align > holder.align()
}

fn ends_in_struct(ty: Type) -> bool {
    match ty.kind() {
        TypeKind::Array(_, element) => ends_in_struct(element),
        kind => matches!(kind, TypeKind::Nominal(..)),
    }
}

fn keyword_of(ty: Type) -> &'static str {
    if let Shape::Union(_) = ty.shape() { "union" } else { "struct" }
}

fn parameter_list(parameters: Vec<String>) -> String {
    if parameters.is_empty() { "void".into() } else { parameters.join(", ") }
}
