//! Turns each declaration and macro of a header into a definition, and writes them as one module.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use clang_sys::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::clang::{Cursor, Number, Unit};
use crate::macros::{Macro, Macros};
use crate::names::{self, definition_name, quoted};
use crate::parser::{is_appended, is_own};
use crate::probes::{COPY, Meaning, PROBE, Probed};
use crate::translate::{self, Translated};
use crate::types::{Type, Types, is_tagged, tag};
use crate::{Why, records};

/// Functions whose second return would find a Flan frame that has moved on.
const RETURN_TWICE: [&str; 6] =
    ["setjmp", "_setjmp", "sigsetjmp", "__sigsetjmp", "vfork", "getcontext"];

/// The most characters of a comment that become documentation.
const LONGEST_COMMENT: usize = 400;

#[derive(Clone)]
pub struct Definition {
    pub head: &'static str,
    /// What follows the name and the documentation.
    pub rest: String,
    /// The definitions that its code needs.
    pub uses: Vec<String>,
}

impl Definition {
    pub fn new(head: &'static str, rest: String) -> Self {
        Self { head, rest, uses: Vec::new() }
    }
}

/// A name of the module, with its definition or the reason that it has none.
#[derive(Clone, Default)]
struct Item {
    name: String,
    comment: String,
    /// The file, the line and the column.
    place: Option<(PathBuf, u32, u32)>,
    /// Nothing for a typedef that has given its name to a record.
    definition: Option<Result<Definition, Why>>,
}

struct Module<'u> {
    types: Types<'u>,
    probed: &'u Probed,
    /// The copies, by their own names. One that does not compile has its first error.
    copies: FxHashMap<String, Result<Cursor<'u>, String>>,
    items: Vec<Item>,
    by_name: FxHashMap<String, usize>,
    /// The constants whose addresses C takes, which Flan allows only of variables.
    addressed: FxHashSet<String>,
}

pub fn write(
    unit: &Unit<'_>,
    macros: &Macros,
    probed: &Probed,
    libraries: &[String],
    inputs: &[PathBuf],
) -> (String, String) {
    let (appended, top_level): (Vec<_>, Vec<_>) =
        unit.top_level().into_iter().partition(|cursor| is_appended(cursor.location()));
    let mut copies: FxHashMap<_, _> = appended.into_iter().map(|it| (it.name(), Ok(it))).collect();
    for (location, message) in unit.errors().into_iter().rev().filter(|(at, _)| is_appended(*at)) {
        copies.extend(probed.copy_at(location.offset).map(|name| (name.to_owned(), Err(message))));
    }
    let mut declarations = Vec::new();
    flatten(top_level, &mut declarations);

    let ordinary = declarations.iter().filter(|it| !is_tagged(**it)).map(|it| it.name());
    let meant =
        macros.all.iter().zip(&probed.meanings).filter(|(_, it)| !matches!(it, Meaning::Nothing));
    let taken = ordinary.chain(meant.clone().map(|(it, _)| it.name.clone()));
    let mut module = Module {
        types: Types::new(taken.map(|name| definition_name(&name)).collect()),
        probed,
        copies,
        items: Vec::new(),
        by_name: FxHashMap::default(),
        addressed: FxHashSet::default(),
    };
    module.name_records_by_typedefs(&declarations);
    declarations.into_iter().for_each(|declaration| module.declare(declaration));
    let declared = module.items.len();
    for (it, meaning) in meant.clone() {
        let other = match meaning {
            Meaning::Variable(name) => Some(name.as_str()),
            _ => macros.final_name(it),
        };
        module.define_macro(it, meaning, other, declared);
    }
    module.write_records(&records::Aliases::new(meant.map(|(it, _)| it)));
    module.spread_failures();
    module.finish(libraries, inputs)
}

/// Lists declarations, with the tags and constants inside them, which C puts in the file's scope.
fn flatten<'u>(cursors: Vec<Cursor<'u>>, list: &mut Vec<Cursor<'u>>) {
    for cursor in cursors {
        match cursor.kind() {
            CXCursor_FunctionDecl
            | CXCursor_VarDecl
            | CXCursor_TypedefDecl
            | CXCursor_EnumConstantDecl => list.push(cursor),
            _ if is_tagged(cursor) => {
                list.push(cursor);
                flatten(cursor.children(), list);
            }
            _ => {}
        }
    }
}

fn place(cursor: Cursor<'_>) -> Option<(PathBuf, u32, u32)> {
    let location = cursor.location();
    Some((location.file?.path(), location.line, location.column))
}

impl<'u> Module<'u> {
    /// A record is named by its first typedef, but `FILE` is preferred to an earlier `__FILE`.
    fn name_records_by_typedefs(&mut self, declarations: &[Cursor<'u>]) {
        let typedefs = declarations.iter().filter(|it| it.kind() == CXCursor_TypedefDecl);
        let mut typedefs: Vec<_> =
            typedefs.filter(|it| it.c_type().kind() == CXType_Record).collect();
        typedefs.sort_by_cached_key(|typedef| typedef.name().starts_with('_'));
        for typedef in typedefs {
            let record = typedef.c_type().declaration();
            if !self.types.is_named(record) {
                self.types.name_record(record, definition_name(&typedef.name()));
            }
        }
    }

    /// A later item of a name replaces an earlier one, as a redeclaration can change the symbol.
    fn add(&mut self, mut item: Item) {
        match self.by_name.get(&item.name) {
            Some(&earlier) => {
                if item.comment.is_empty() {
                    item.comment = std::mem::take(&mut self.items[earlier].comment);
                }
                self.items[earlier] = item;
            }
            None => {
                self.by_name.insert(item.name.clone(), self.items.len());
                self.items.push(item);
            }
        }
    }

    fn declare(&mut self, cursor: Cursor<'u>) {
        let mut name = definition_name(&cursor.name());
        self.types.owner.clone_from(&name);
        let definition = match cursor.kind() {
            CXCursor_FunctionDecl => self.function(cursor),
            CXCursor_VarDecl => self.variable(cursor),
            CXCursor_EnumConstantDecl => {
                let value = Number::Integer(translate::enum_value(cursor));
                Ok(Definition::new("defconst", names::number(value)))
            }
            CXCursor_TypedefDecl => self.alias(cursor),
            _ => {
                let Some(tag) = tag(cursor).filter(|_| cursor == cursor.canonical()) else {
                    return;
                };
                if cursor.kind() != CXCursor_EnumDecl && !self.types.is_named(cursor) {
                    self.types.record_name(cursor);
                    return;
                }
                // The tag of what a typedef has named is one more name for it, if that is free.
                name = definition_name(&tag);
                if !self.types.taken.insert(name.clone()) {
                    return;
                }
                self.alias(cursor)
            }
        };
        let names_record =
            definition.as_ref().is_ok_and(|it| it.head == "deftype" && it.rest == name);
        let definition = (!names_record).then_some(definition);
        self.add(Item { name, comment: cursor.comment(), place: place(cursor), definition });
    }

    fn alias(&mut self, cursor: Cursor<'u>) -> Result<Definition, Why> {
        Ok(Definition::new("deftype", self.types.of(cursor.c_type())?.to_string()))
    }

    fn function(&mut self, cursor: Cursor<'u>) -> Result<Definition, Why> {
        let name = cursor.name();
        if RETURN_TWICE.contains(&name.as_str()) {
            return Err("it returns twice; call it from C".into());
        }
        // A body in the header is translated, since no library need have that function. If it cannot
        // be, and the function is external, a library is the only hope.
        match cursor.definition().map(|_| self.translate(COPY, &name)) {
            Some(translated) if translated.is_ok() || !cursor.is_external() => return translated,
            None if !cursor.is_external() => return Err("it is static, and has no body".into()),
            _ => {}
        }
        let (types, result) = self.types.signature(cursor.c_type())?;
        let (declared, mut parameters) = (cursor.arguments(), Vec::new());
        let mut seen = FxHashSet::default();
        for (index, ty) in types.iter().enumerate() {
            let name = declared.get(index).map_or(String::new(), |parameter| parameter.name());
            // The system's headers put underscores before their parameters, to keep clear of macros.
            let name = names::field_name(name.trim_start_matches('_'));
            let is_usable = name.starts_with(char::is_alphabetic) && seen.insert(name.clone());
            parameters.push(format!("{} {ty}", if is_usable { &name } else { "_" }));
        }
        parameters.extend(cursor.c_type().is_variadic().then(|| "&".into()));
        let rest = format!("{} [{}] {result}", symbol(cursor)?, parameters.join(" "));
        Ok(Definition::new("defextern", rest))
    }

    fn variable(&mut self, cursor: Cursor<'u>) -> Result<Definition, Why> {
        let ty = cursor.c_type();
        if cursor.is_thread_local() {
            let value = cursor.definition().and_then(Cursor::initialiser);
            return match !cursor.is_external() && value.is_none_or(translate::is_zero) {
                true => Ok(Definition::new("defthreadvar", self.types.of(ty)?.to_string())),
                false => Err("it is thread-local; call a C function that gives its address".into()),
            };
        }
        if ty.kind() == CXType_Record && ty.size().is_none() {
            return Err("the header does not give its fields".into());
        }
        // A header that gives the value is its library's source. A weak one may lose to another.
        let is_defined_here = cursor.definition().is_some_and(|it| {
            let is_weak = it.printed().contains("__attribute__((weak))");
            it.initialiser().is_some() && (ty.is_const() || !is_weak)
        });
        match (cursor.is_external() && !is_defined_here, cursor.definition()) {
            (true, _) => Ok(Definition::new(
                "defextern",
                format!("{} {}", symbol(cursor)?, self.types.of(ty)?),
            )),
            (false, Some(_)) => self.translate(COPY, &cursor.name()),
            (false, None) => Ok(Definition::new("defvar", self.types.of(ty)?.to_string())),
        }
    }

    /// Translates the copy that has this prefix and name.
    fn translate(&mut self, prefix: &str, name: &str) -> Result<Definition, Why> {
        let error = self.probed.broken.get(name).filter(|_| prefix == COPY).cloned();
        let copy = error.map(Err).or_else(|| self.copies.get(&format!("{prefix}{name}")).cloned());
        let copy = copy
            .ok_or("clang cannot print its definition")?
            .map_err(|error| format!("its definition does not compile by itself ({error})"))?;
        if self.probed.has_lost_a_type(copy) {
            return Err("clang cannot print a type that is defined inside it".into());
        }
        let Translated { definition, helpers, addressed } = translate::definition(
            &mut self.types,
            &self.probed.copies,
            copy,
            name,
            prefix == PROBE,
        )?;
        self.addressed.extend(addressed);
        for (name, helper) in helpers {
            self.add(Item { name, definition: Some(Ok(helper)), ..Item::default() });
        }
        Ok(definition)
    }

    /// `other` is the name that the macro comes down to, if it does. The first items, as many as
    /// `declared`, are the header's declarations.
    fn define_macro(
        &mut self,
        it: &Macro,
        meaning: &Meaning,
        other: Option<&str>,
        declared: usize,
    ) {
        let name = definition_name(&it.name);
        let find = |name: &str| self.by_name.get(name).filter(|&&index| index < declared).copied();
        let (own, other) = (find(&name), other.and_then(|other| find(&definition_name(other))));
        // The compiler's own headers give only their numbers, and `NULL`.
        let is_compilers =
            is_own(&it.file) && !matches!(meaning, Meaning::Number(_)) && name != "NULL";
        // As in `#define stdout stdout`, or a macro that is a faster form of a declared function.
        let repeats_declaration = own.is_some() && (own == other || it.parameters.is_some());
        if is_compilers || names::is_reserved(&it.name) || repeats_declaration {
            return;
        }
        self.types.owner.clone_from(&name);
        let definition = match (meaning, other.map(|index| &self.items[index])) {
            (_, Some(Item { name: record, definition: None, .. })) => {
                Ok(Definition::new("deftype", record.clone()))
            }
            // A second `defvar` would be a second variable.
            (_, Some(Item { definition: Some(same), .. }))
                if !same.as_ref().is_ok_and(|it| matches!(it.head, "defvar" | "defthreadvar")) =>
            {
                same.clone()
            }
            (Meaning::Nothing, _) => return,
            _ if name == "errno" => Ok(Definition::new("defextern", r#""errno" i32"#.into())),
            (Meaning::Number(number), _) => Ok(Definition::new("defconst", names::number(*number))),
            (Meaning::Text(text), _) => Ok(Definition::new("defconst", text.clone())),
            (Meaning::Variable(name), _) => Err(format!("it is a macro for the variable `{name}`")),
            (Meaning::Copied, _) => self.translate(PROBE, &it.name),
            (Meaning::Unusable(why), _) => Err(why.clone()),
        };
        if definition.is_ok() || own.is_none() {
            let comment = other.map(|index| self.items[index].comment.clone()).unwrap_or_default();
            let place = Some((it.file.clone(), it.line, it.column));
            self.add(Item { name, comment, place, definition: Some(definition) });
        }
    }

    fn write_records(&mut self, aliases: &records::Aliases<'_>) {
        // Writing one may name more.
        while !self.types.unwritten.is_empty() {
            for record in std::mem::take(&mut self.types.unwritten) {
                let name = self.types.record_name(record);
                let rest = records::write(&mut self.types, aliases, record, &name);
                let head =
                    if record.kind() == CXCursor_UnionDecl { "defunion" } else { "defstruct" };
                let (shown, definition) =
                    (record.definition().unwrap_or(record), Definition::new(head, rest));
                self.add(Item {
                    name,
                    comment: shown.comment(),
                    place: place(shown),
                    definition: Some(Ok(definition)),
                });
            }
        }
    }

    /// Code that needs what cannot be imported cannot be imported either.
    fn spread_failures(&mut self) {
        let mut users: FxHashMap<String, Vec<usize>> = FxHashMap::default();
        for (index, item) in self.items.iter().enumerate() {
            for used in item.definition.iter().flatten().flat_map(|it| &it.uses) {
                users.entry(used.clone()).or_default().push(index);
            }
        }
        let mut names: Vec<_> = users.keys().cloned().collect();
        names.sort_unstable();
        let cause = |name: String| {
            let why = match self.by_name.get(&name).map(|&index| &self.items[index].definition) {
                None => format!("it uses `{name}`, which Flan cannot call"),
                Some(Some(Err(why))) => {
                    format!("it uses `{name}`, which cannot be imported: {why}")
                }
                Some(_) => return None,
            };
            Some((name, why))
        };
        // Each is told the first cause, however many calls away that is.
        let mut waiting: Vec<_> = names.into_iter().filter_map(cause).collect();
        while let Some((name, why)) = waiting.pop() {
            for user in users.remove(&name).unwrap_or_default() {
                self.items[user].definition = Some(Err(why.clone()));
                waiting.push((self.items[user].name.clone(), why.clone()));
            }
        }
    }

    fn finish(self, libraries: &[String], inputs: &[PathBuf]) -> (String, String) {
        let files: FxHashMap<&Path, u32> = inputs.iter().map(PathBuf::as_path).zip(0..).collect();
        let (mut text, mut origins) = (String::new(), String::new());
        for library in libraries {
            _ = writeln!(text, "(link {})", quoted(library));
        }
        for Item { name, comment, place, definition } in self.items {
            match definition {
                None => continue,
                Some(Err(why)) => _ = writeln!(text, "(defmissing {name} {})", quoted(&why)),
                Some(Ok(Definition { mut head, rest, .. })) => {
                    if head == "defconst" && self.addressed.contains(&name) {
                        head = "defvar";
                    }
                    let comment: String = comment.chars().take(LONGEST_COMMENT).collect();
                    let documentation = if comment.is_empty() {
                        String::new()
                    } else {
                        format!("\n  {}\n ", quoted(&comment))
                    };
                    _ = writeln!(text, "({head} {name}{documentation} {rest})");
                }
            }
            if let Some((path, line, column)) = place
                && let Some(file) = files.get(path.as_path())
            {
                _ = writeln!(origins, "{name} {file} {line} {column}");
            }
        }
        (text, origins)
    }
}

fn symbol(cursor: Cursor<'_>) -> Result<String, Why> {
    match cursor.symbol().as_str() {
        "main" => Err("the symbol `main` is Flan's own".into()),
        symbol => Ok(quoted(symbol)),
    }
}

/// A C function that translated code calls without the header's having declared it.
pub fn private_extern(symbol: &str, parameters: &[Type], result: &Type) -> Definition {
    let parameters: Vec<_> = parameters.iter().map(|ty| format!("_ {ty}")).collect();
    Definition::new("defextern-", format!("{} [{}] {result}", quoted(symbol), parameters.join(" ")))
}
