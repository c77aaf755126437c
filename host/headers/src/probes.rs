//! Finds what each macro means by having clang compile a use of it, and makes copies of the code
//! that is to be translated, with no macros left in them.

use std::fmt::Write;
use std::ops::Range;

use clang_sys::*;
use rustc_hash::FxHashMap;

use crate::Why;
use crate::clang::{Cursor, Location, Number};
use crate::guesses::{Declared, Guess};
use crate::macros::{Macro, Macros};
use crate::names::string_literal;
use crate::parser::{Parser, is_appended};
use crate::types::{is_tagged, keyword};

/// Starts the name of the copy of a function or a variable.
pub const COPY: &str = "__flan_copy_";
/// Starts the name of the variable or function that stands for a macro.
pub const PROBE: &str = "__flan_macro_";
/// Starts the names of that function's parameters, which must capture none in the macro's body.
pub const ARGUMENT: &str = "__flan_argument_";

/// A probe is written as `#ifdef`, one line, and `#endif`.
const LINES_IN_A_PROBE: usize = 3;

pub enum Meaning {
    /// It is empty, or was undefined again.
    Nothing,
    Number(Number),
    /// As a Flan literal.
    Text(String),
    /// It comes down to the name of this variable.
    Variable(String),
    /// It is a variable or a function among the copies.
    Copied,
    Unusable(Why),
}

#[derive(Default)]
pub struct Probed {
    /// For each macro.
    pub meanings: Vec<Meaning>,
    /// C that defines each macro that is code, and a copy of each definition in the header.
    pub copies: String,
    /// The name of each of those, with its bytes in that text.
    extents: Vec<(String, Range<usize>)>,
    /// For each copy of a function whose body defines types, how many the original defines.
    local_type_counts: FxHashMap<String, usize>,
    /// The first error in each function of the header that has one.
    pub broken: FxHashMap<String, String>,
}

/// Probes are numbered: first the usual one of each macro, and then those of the guesses. An error's
/// line tells which probe it is in.
pub fn probe(parser: &Parser, macros: &Macros, declared: &Declared) -> Result<Probed, String> {
    let obstacles: Vec<_> = macros.all.iter().map(|it| macros.obstacle(it)).collect();
    let (mut text, mut guesses) = (String::new(), Vec::new());
    for (index, (it, obstacle)) in macros.all.iter().zip(&obstacles).enumerate() {
        let mut probe = String::new();
        if obstacle.is_none() && !it.is_empty() {
            probe = use_of(it, None, &it.name);
            guesses.extend(declared.guesses(it, macros).into_iter().map(|guess| (index, guess)));
        }
        _ = writeln!(text, "#ifdef {}\n{probe}\n#endif", it.name);
    }
    for (number, (index, guess)) in (macros.all.len()..).zip(&guesses) {
        let it = &macros.all[*index];
        let probe = use_of(it, Some(guess), &number.to_string());
        _ = writeln!(text, "#ifdef {}\n{probe}\n#endif", it.name);
    }
    let unit = parser.parse(&text)?;
    let (mut failures, mut header_errors) = (FxHashMap::default(), Vec::new());
    for (location, message) in unit.errors() {
        if is_appended(location) {
            failures.entry((location.line as usize - 1) / LINES_IN_A_PROBE).or_insert(message);
        } else {
            header_errors.push((location, message));
        }
    }

    let mut probed = Probed::default();
    for it in &macros.all {
        _ = writeln!(probed.copies, "#undef {}", it.name);
    }
    // clang prints the type by this name if it was a macro.
    if macros.all.iter().any(|it| it.name == "bool") {
        probed.copies.push_str("#define bool _Bool\n");
    }
    let mut probes = FxHashMap::default();
    for cursor in unit.top_level() {
        if matches!(cursor.kind(), CXCursor_FunctionDecl | CXCursor_VarDecl)
            && cursor.is_definition()
        {
            match cursor.name().strip_prefix(PROBE) {
                Some(name) => _ = probes.insert(name.to_owned(), cursor),
                None => probed.copy_definition(cursor, &header_errors),
            }
        }
    }
    let mut working: FxHashMap<usize, Vec<Cursor<'_>>> = FxHashMap::default();
    for (number, (index, _)) in (macros.all.len()..).zip(&guesses) {
        let probe = probes.get(&number.to_string()).filter(|_| !failures.contains_key(&number));
        working.entry(*index).or_default().extend(probe);
    }
    for (index, (it, obstacle)) in macros.all.iter().zip(obstacles).enumerate() {
        let meaning = match (obstacle, failures.remove(&index), probes.get(&it.name)) {
            (Some(why), ..) => Meaning::Unusable(why),
            (_, Some(_), _)
                if let Some(meaning) =
                    working.get(&index).and_then(|all| probed.guessed(it, all)) =>
            {
                meaning
            }
            (_, Some(error), _) if it.parameters.is_some() => Meaning::Unusable(format!(
                "it is a macro that does not work as a function of numbers and pointers ({error})"
            )),
            (_, Some(_), _) => Meaning::Unusable("it is a macro that is not a constant".into()),
            (.., None) => Meaning::Nothing,
            (.., Some(&probe)) if it.parameters.is_some() => probed.function_macro(it, probe),
            (.., Some(&probe)) => probed.constant_macro(probe),
        };
        probed.meanings.push(meaning);
    }
    Ok(probed)
}

/// A definition that compiles if the macro is a constant, or works on `int`s. Since an `int` converts
/// to any number or pointer, the conversions that clang then adds tell what the parameters are.
fn use_of(Macro { name, parameters, .. }: &Macro, guess: Option<&Guess>, probe: &str) -> String {
    let Some(parameters) = parameters else {
        let value = if guess.is_some() { format!("&({name})") } else { name.clone() };
        return format!("static __auto_type {PROBE}{probe} = {value};");
    };
    let arguments = Vec::from_iter(parameters.iter().map(|it| format!("{ARGUMENT}{it}")));
    let typed = arguments.iter().enumerate().map(|(index, argument)| match guess {
        Some(Guess::Parameters(types)) => format!("{} {argument}", types[index]),
        Some(Guess::Variable) | None => format!("int {argument}"),
    });
    let (typed, arguments) = (Vec::from_iter(typed).join(", "), arguments.join(", "));
    format!("static void {PROBE}{probe}({typed}) {{ {name}({arguments}); }}")
}

fn is_pointer(cursor: Cursor<'_>) -> bool {
    cursor.c_type().kind() == CXType_Pointer
}

impl Probed {
    fn add_copy(&mut self, name: String, original: Cursor<'_>, text: &str) {
        if let count @ 1.. = local_type_count(original) {
            self.local_type_counts.insert(name.clone(), count);
        }
        let start = self.copies.len();
        _ = writeln!(self.copies, "{text};");
        self.extents.push((name, start..self.copies.len()));
    }

    /// clang prints some definitions of types, such as `sizeof(struct S { … })`, as a mere `struct S`.
    /// The copy would then quietly use any outer type of that name.
    pub fn has_lost_a_type(&self, copy: Cursor<'_>) -> bool {
        self.local_type_counts
            .get(&copy.name())
            .is_some_and(|&count| local_type_count(copy) < count)
    }

    /// The name of the copy that holds a byte of [`Self::copies`].
    pub fn copy_at(&self, offset: usize) -> Option<&str> {
        let index = self.extents.partition_point(|(_, extent)| extent.end <= offset);
        self.extents.get(index).map(|(name, _)| name.as_str())
    }

    fn copy_definition(&mut self, definition: Cursor<'_>, errors: &[(Location<'_>, String)]) {
        let (name, file, extent) =
            (definition.name(), definition.location().file, definition.extent());
        // clang drops what it cannot compile, so the printed body would do something else.
        if let Some((_, message)) =
            errors.iter().find(|(at, _)| at.file == file && extent.contains(&at.offset))
        {
            self.broken.insert(name, message.clone());
            return;
        }
        let mut text = definition.printed();
        spell_nameless_types(definition, &mut text);
        let is_word = |c: char| c == '_' || c.is_alphanumeric();
        let declared = text.match_indices(&name).map(|(start, _)| start).find(|&start| {
            let (before, after) = (&text[..start], &text[start + name.len()..]);
            !before.ends_with(is_word)
                && !after.starts_with(is_word)
                && !["struct ", "union ", "enum ", "__attribute__(("]
                    .iter()
                    .any(|it| before.ends_with(it))
        });
        if let Some(start) = declared {
            text.insert_str(start, COPY);
            self.add_copy(format!("{COPY}{name}"), definition, &text);
        }
    }

    fn constant_macro(&mut self, probe: Cursor<'_>) -> Meaning {
        let Some(value) = probe.initialiser() else { return Meaning::Nothing };
        let literal = value.stripped();
        if literal.kind() == CXCursor_StringLiteral
            && let Some(text) = string_literal(&literal.name())
        {
            return Meaning::Text(text);
        }
        let is_wide_integer = matches!(value.c_type().kind(), CXType_Int128 | CXType_UInt128);
        if let Some(number) = value.number().filter(|_| !is_wide_integer) {
            return Meaning::Number(number);
        }
        self.add_copy(probe.name(), probe, &probe.printed());
        Meaning::Copied
    }

    /// What a macro means, given the probes of its guesses that compile. A pointer also passes for a
    /// number, so the guess with the fewest is taken, if there is just one.
    fn guessed(&mut self, it: &Macro, probes: &[Cursor<'_>]) -> Option<Meaning> {
        let pointers = |probe: &&Cursor<'_>| {
            probe.arguments().into_iter().filter(|&it| is_pointer(it)).count()
        };
        let fewest = probes.iter().map(|probe| pointers(&probe)).min()?;
        let [&probe] = Vec::from_iter(probes.iter().filter(|it| pointers(it) == fewest))[..] else {
            return None;
        };
        if it.parameters.is_some() {
            return Some(self.function_macro(it, probe));
        }
        let place = probe.initialiser()?.stripped().operands().pop()?.stripped();
        (place.kind() == CXCursor_DeclRefExpr).then(|| Meaning::Variable(place.name()))
    }

    fn function_macro(&mut self, it: &Macro, probe: Cursor<'_>) -> Meaning {
        let body = *probe.children().last().expect("the probe has a body");
        let declares =
            body.children().iter().any(|statement| statement.kind() == CXCursor_DeclStmt);
        let mut parameters = Vec::new();
        for parameter in probe.arguments() {
            let mut uses = Vec::new();
            find_uses(parameter, body, &mut Vec::new(), &mut uses);
            let Some(uses) = uses.into_iter().collect::<Option<Vec<_>>>().filter(|_| !declares)
            else {
                return Meaning::Unusable(
                    "it is a macro that needs more of its arguments than their values".into(),
                );
            };
            let widest = match is_pointer(parameter) {
                true => Some(parameter),
                false => uses.into_iter().max_by_key(|&it| (is_pointer(it), it.c_type().size())),
            };
            let ty = widest.map_or("int".into(), |it| it.c_type().spelling());
            parameters.push(format!("__typeof__({ty}) {}", parameter.name()));
        }
        let (name, printed) = (format!("{PROBE}{}", it.name), probe.printed());
        let body = &printed[printed.find('{').expect("the probe has a body")..];
        let parameters = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
        let text = format!("static void {name}({parameters}) {body}");
        self.add_copy(name, probe, &text);
        Meaning::Copied
    }
}

/// The structs, unions and enums that are defined inside a cursor, each before those inside it.
fn types_defined_in(cursor: Cursor<'_>) -> Vec<Cursor<'_>> {
    fn add<'u>(cursor: Cursor<'u>, types: &mut Vec<Cursor<'u>>) {
        for child in cursor.children() {
            if is_tagged(child) && child.is_definition() {
                // A definition is met again under each declarator that shares it.
                if types.contains(&child) {
                    continue;
                }
                types.push(child);
            }
            add(child, types);
        }
    }
    let mut types = Vec::new();
    add(cursor, &mut types);
    types
}

/// How many types a function's body defines. A variable's are in the file's scope, and do not count.
fn local_type_count(definition: Cursor<'_>) -> usize {
    let body = definition.children().pop().filter(|it| it.kind() == CXCursor_CompoundStmt);
    body.map_or(0, |body| types_defined_in(body).len())
}

/// Some versions of clang print a type that has no tag by its place, and not its members.
fn spell_nameless_types(definition: Cursor<'_>, text: &mut String) {
    for ty in types_defined_in(definition) {
        let Location { file: Some(file), line, column, .. } = ty.location() else { continue };
        let place =
            format!("{} (unnamed at {}:{line}:{column})", keyword(ty), file.path().display());
        *text = text.replacen(&place, &ty.printed(), 1);
    }
}

/// Lists, for each use of a parameter, the expression that has the type which that use calls for.
/// A use that depends on the argument's own type, as `sizeof` and a variadic call do, has none.
fn find_uses<'u>(
    parameter: Cursor<'u>,
    cursor: Cursor<'u>,
    ancestors: &mut Vec<Cursor<'u>>,
    uses: &mut Vec<Option<Cursor<'u>>>,
) {
    if cursor.kind() == CXCursor_DeclRefExpr && cursor.referenced() == Some(parameter) {
        let passes_value =
            |it: &&Cursor<'_>| it.kind() == CXCursor_ParenExpr || it.converted().is_some();
        let wrappers = ancestors.iter().rev().take_while(passes_value).count();
        let converted = if wrappers == 0 { cursor } else { ancestors[ancestors.len() - wrappers] };
        let user = ancestors[ancestors.len() - wrappers - 1];
        let is_variadic_argument = || {
            let callee = user.operands()[0].c_type().pointee();
            user.arguments().iter().skip(callee.parameters().len()).any(|it| {
                it.extent() == converted.extent() && it.stripped().referenced() == Some(parameter)
            })
        };
        uses.push(match user.kind() {
            _ if ancestors.iter().any(|it| it.kind() == CXCursor_UnaryExpr) => None,
            CXCursor_CallExpr if is_variadic_argument() => None,
            CXCursor_CStyleCastExpr if user.c_type().kind() != CXType_Void => Some(user),
            _ => Some(converted),
        });
    }
    ancestors.push(cursor);
    for child in cursor.children() {
        find_uses(parameter, child, ancestors, uses);
    }
    ancestors.pop();
}
