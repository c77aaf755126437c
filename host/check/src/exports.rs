//! `defexport`: a function that C calls by a symbol, and what C can be given.

use flan_syntax::{Bump, Diagnostic, Form, Name};
use rustc_hash::FxHashSet;

use crate::checker::{Checked, Checker};
use crate::program::Origin;
use crate::{DefKind, Definition, Known, ModuleId, Program, Signature, Type, TypeKind};

pub(crate) const USAGE: &str =
    r#"(defexport name "symbol" [parameter Type ...] ResultType body...)"#;

/// A symbol and a doc string come after the head and the name.
pub(crate) const MOST_STRINGS: usize = 2;

/// C passes a vector of this size in a way that depends on how its caller was compiled.
const WIDE_VECTOR_BYTES: u32 = 32;

/// The keywords of C and C++, and the macros that compilers and the standard headers define in
/// lower case.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char \
    char8_t char16_t char32_t class co_await co_return co_yield compl complex concept const \
    const_cast consteval constexpr constinit continue decltype default delete do double \
    dynamic_cast else enum errno explicit export extern false float for friend goto if inline int \
    linux long mutable namespace new noexcept not not_eq nullptr offsetof operator or or_eq private \
    protected public register reinterpret_cast requires restrict return short signed sizeof static \
    static_assert static_cast stderr stdin stdout struct switch template this thread_local throw \
    true try typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void \
    volatile wchar_t while xor xor_eq";

/// Whether C and C++ both let a program declare this name.
pub fn is_c_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_')
        && RESERVED.split(' ').all(|word| word != name)
}

/// The symbol and the doc string of a `defexport`. They may be in either order.
pub(crate) fn strings_of(origin: &Origin) -> Option<(Name, Option<String>)> {
    let arena = Bump::new();
    let items = origin.first_items(2 + MOST_STRINGS, &arena).ok()?;
    let strings = items.iter().skip(2).take(MOST_STRINGS).map_while(Form::string);
    let mut strings = Vec::from_iter(strings.map(String::from_utf8_lossy));
    let symbol = if is_c_name(strings.last()?) { strings.pop()? } else { strings.remove(0) };
    Some((Name::new(&symbol), strings.pop().map(String::from)))
}

impl Definition {
    /// Whether it names a C symbol for the user's code.
    pub fn declares_c(&self) -> bool {
        self.kind == DefKind::Extern && self.module != ModuleId::PRELUDE
    }
}

impl Program {
    /// Whether the user's code has a C symbol to use.
    pub fn declares_c(&self) -> bool {
        self.has_shelved(DefKind::Extern) || self.definitions_at_hand().any(Definition::declares_c)
    }

    /// Whether the user's code can call C, or C call that.
    pub fn crosses_to_c(&self) -> bool {
        self.declares_c() || self.has_exports()
    }

    pub fn has_exports(&self) -> bool {
        self.definitions_at_hand().any(|it| it.export.is_some())
    }

    /// Every `defexport` with its symbol, in the order of the source.
    pub fn exports(&self) -> Vec<(Name, &Definition)> {
        let mut all =
            Vec::from_iter(self.definitions_at_hand().filter_map(|it| Some((it.export?, it))));
        all.sort_by_key(|(symbol, definition)| (definition.position, symbol.text()));
        all
    }

    /// An error for each export whose symbol an earlier one has.
    pub fn repeated_exports(&self) -> Vec<Diagnostic> {
        let mut exports = self.exports();
        exports.sort_by_key(|(symbol, _)| symbol.text());
        let repeats = exports.array_windows().filter(|[first, second]| first.0 == second.0);
        let errors = repeats.map(|[(symbol, first), (_, second)]| {
            let error = Diagnostic::new(second.position, format!("`{symbol}` is exported twice"))
                .with_note(first.position, "it is first exported here")
                .with_hint("give each export a symbol of its own");
            Diagnostic { source: Some(second.source().clone()), ..error }
        });
        errors.collect()
    }
}

impl Type {
    /// A part of this complete type that C has no type for. What a Ptr leads to does not count, since
    /// C need not know it.
    pub fn part_foreign_to_c(self) -> Option<Self> {
        let (mut waiting, mut seen) = (vec![self], FxHashSet::default());
        while let Some(ty) = waiting.pop() {
            if !seen.insert(ty) {
                continue;
            }
            match ty.kind() {
                TypeKind::Closure(..) | TypeKind::Callback(..) => return Some(ty),
                TypeKind::Nominal(nominal, _) => match nominal.known {
                    Some(
                        Known::Vec | Known::Map | Known::Arena | Known::Coroutine | Known::Form,
                    ) => {
                        return Some(ty);
                    }
                    Some(Known::Option | Known::Simd) | None => waiting.extend(ty.member_types()),
                },
                TypeKind::Fn(..) | TypeKind::Array(..) | TypeKind::Slice(_) => {
                    waiting.extend(ty.kind().parts());
                }
                TypeKind::Unit
                | TypeKind::Never
                | TypeKind::Error
                | TypeKind::Bool
                | TypeKind::Int(_)
                | TypeKind::Float(_)
                | TypeKind::String
                | TypeKind::Ptr(_)
                | TypeKind::Variable(_)
                | TypeKind::Size(_)
                | TypeKind::ArrayOf(..) => {}
            }
        }
        None
    }

    /// Whether it is a wide Simd, perhaps inside structs or Arrays that hold nothing else.
    fn is_wide_vector(self) -> bool {
        let element = self.element().filter(|_| self.is_aggregate());
        self.size() == WIDE_VECTOR_BYTES
            && (self.is_simd() || self.member_types().chain(element).any(Self::is_wide_vector))
    }
}

impl Checker<'_> {
    pub(crate) fn check_export(&mut self, symbol: Name, signature: &Signature) -> Checked<()> {
        let span = self.definition.position.into();
        if symbol.text().starts_with("flan_") || symbol.text() == "main" {
            let message = format!("the symbol `{symbol}` is Flan's own");
            return Err(self.error(span, message, "export it under another"));
        }
        if !is_c_name(symbol.text()) {
            let message = format!("C cannot name the symbol {:?}", symbol.text());
            let hint = "a symbol has letters, digits and `_`, and is no keyword of C or C++";
            return Err(self.error(span, message, hint));
        }
        if !signature.variables.is_empty() {
            let hint = "write a generic `defn`, and an export that calls it for each type";
            return Err(self.error(span, "an export cannot be generic", hint));
        }
        let parameters = signature.parameters.iter().map(|it| (it.ty, it.position));
        let has_result = !matches!(signature.result.kind(), TypeKind::Unit | TypeKind::Never);
        let result = has_result.then_some((signature.result, signature.result_position));
        for (ty, position) in parameters.chain(result).filter(|(ty, _)| !ty.is_absent()) {
            self.complete(ty, position.into())?;
            if let Some((message, hint)) = refusal(ty) {
                self.error(position.into(), message, hint);
            }
        }
        Ok(())
    }
}

/// Why a value of this type cannot pass between C and an export, and what to do about it.
fn refusal(ty: Type) -> Option<(String, String)> {
    let by_pointer = format!("pass a (Ptr {ty})");
    Some(match ty.part_foreign_to_c() {
        Some(part)
            if part == ty && ty.callable().is_some() && !matches!(ty.kind(), TypeKind::Fn(..)) =>
        {
            (format!("C has no type for {ty}"), "use a Fn, with a (Ptr ()) for its data".into())
        }
        Some(part) if part == ty && ty.known() == Some(Known::Vec) => {
            (format!("C has no type for {ty}"), format!("{by_pointer}, or a slice of its elements"))
        }
        Some(part) if part == ty => (format!("C has no type for {ty}"), by_pointer),
        Some(part) => (
            format!("C has no type for the {part} in {ty}"),
            "put what holds it behind a Ptr, which C keeps as a handle".into(),
        ),
        None if ty.size() == 0 => {
            (format!("C cannot pass {ty}, which has no size"), "leave it out".into())
        }
        None if ty.is_wide_vector() => {
            (format!("C passes {ty} in one way with AVX and in another without"), by_pointer)
        }
        None => return None,
    })
}
