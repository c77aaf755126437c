//! What an editor asks: what each name in a definition refers to, and which names can be written.

use flan_syntax::{Bump, Form, Name, Position, Reader, Span, Spelling, read_escape};
use rustc_hash::FxHashMap;

use crate::advice::base_of;
use crate::body::placeholder::names_in;
use crate::builtin::Builtin;
use crate::checker::Checker;
use crate::names::{Meaning, builtin_names};
use crate::program::{Side, quotes_within};
use crate::{Declaration, DefId, DefKind, Definition, ModuleId, Program, Role, Type, TypeKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Definition(DefId),
    /// A field or variant of a type.
    Member(DefId, Name),
    /// A local, by where it is bound.
    Local(Position),
    Builtin,
}

/// One name in the text. `a.b` and `m/f` hold two each.
#[derive(Clone, Copy, Debug)]
pub struct Occurrence {
    pub position: Position,
    pub name: Name,
    pub target: Target,
    /// The type of a local or a field.
    pub ty: Option<Type>,
    pub is_declaration: bool,
    /// The method that a call of a generic or an operator goes to, or that is defined here.
    pub method: Option<DefId>,
}

pub struct Completion {
    pub name: String,
    pub kind: &'static str,
}

/// Every name that the compiler itself gives a meaning to, in a body or at the top level.
pub fn built_in_names() -> impl Iterator<Item = &'static str> {
    builtin_names().chain(DefKind::heads()).chain(["import", "import-c", "link"])
}

pub(crate) type Occurrences = FxHashMap<Position, Occurrence>;
/// The latest binding of each name, in the order of the text.
type Locals = FxHashMap<Name, Occurrence>;

/// The span of the part of a symbol that comes after `before` and one separator.
pub(crate) fn after(span: Span, before: &str) -> Span {
    let Span { position, expansion } = span;
    let column = position.column() + before.chars().count() as u32 + 1;
    Span { position: Position::new(position.file(), position.line(), column), expansion }
}

impl Checker<'_> {
    /// Notes a name, if an editor is asking. It replaces whatever was noted at that position before.
    #[inline]
    pub(crate) fn observe(
        &mut self,
        name: Name,
        span: Span,
        target: Target,
        ty: Option<Type>,
        is_declaration: bool,
    ) {
        if let Some(occurrences) = &mut self.occurrences {
            let position = span.position;
            let occurrence =
                Occurrence { position, name, target, ty, is_declaration, method: None };
            occurrences.insert(position, occurrence);
        }
    }

    /// Notes that `name`, which has been observed, stands for this method.
    pub(crate) fn observe_method(&mut self, name: &Form<'_>, method: DefId) {
        let Some(occurrences) = &mut self.occurrences else { return };
        let span = match name.symbol().map(Name::spelling) {
            Some(Spelling::Qualified { module, .. }) => after(name.span, module.text()),
            _ => name.span,
        };
        occurrences.entry(span.position).and_modify(|found| found.method = Some(method));
    }

    #[inline]
    pub(crate) fn observe_member(
        &mut self,
        of: Type,
        name: Name,
        span: impl FnOnce() -> Span,
        ty: Option<Type>,
    ) {
        if let (Some(_), TypeKind::Nominal(nominal, _)) = (&self.occurrences, of.kind()) {
            self.observe(name, span(), Target::Member(nominal.definition, name), ty, false);
        }
    }

    /// Notes the name of a field or variant of the type that is being declared.
    pub(crate) fn observe_declared_member(&mut self, name: Name, span: Span, ty: Option<Type>) {
        if self.definition.kind.is_type() {
            self.observe(name, span, Target::Member(self.definition.id, name), ty, true);
        }
    }

    #[cold]
    pub(crate) fn observe_meaning(&mut self, name: Name, mut span: Span, meaning: Meaning<'_>) {
        if let Spelling::Qualified { module: alias, .. } = name.spelling() {
            if let Some(import) = self.program.alias(self.home(span), alias) {
                self.observe(alias, span, Target::Definition(import.id), None, false);
            }
            span = after(span, alias.text());
        }
        match meaning {
            Meaning::Definition(found) => {
                self.observe(found.name, span, Target::Definition(found.id), None, false)
            }
            Meaning::Builtin(_) => self.observe(name, span, Target::Builtin, None, false),
        }
    }

    /// The span of `part`, which is a slice of `text`, the value of the string literal at `literal`.
    /// Only an editor needs it, so for a build it is the literal's own.
    pub(crate) fn span_within(&self, literal: Span, text: &str, part: &str) -> Span {
        if self.occurrences.is_none() {
            return literal;
        }
        let offset = part.as_ptr().addr() - text.as_ptr().addr();
        let position = self
            .text_from(literal.position)
            .and_then(|written| position_in_literal(written, literal.position, offset));
        // A string that a macro put together has no text. No editor is shown what is at no position.
        let nowhere = Position::new(literal.position.file(), 0, 0);
        Span { position: position.unwrap_or(nowhere), ..literal }
    }

    /// The source text from `position` on.
    fn text_from(&self, position: Position) -> Option<&str> {
        let from = |text: &'_ str, start: Position| -> Option<usize> {
            let lines = position.line().checked_sub(start.line())?;
            let line: usize = text.split_inclusive('\n').take(lines as usize).map(str::len).sum();
            let column = position.column().checked_sub(if lines == 0 { start.column() } else { 1 });
            Some(line + text[line..].char_indices().nth(column? as usize)?.0)
        };
        // Counting from the definition's start is shorter, but a template lies outside it.
        let (own, start) = (self.definition.text(), self.definition.start());
        if let Some(offset) = from(own, start).filter(|_| start.file() == position.file()) {
            return Some(&own[offset..]);
        }
        let file = self.program.source(position.file())?;
        Some(&file.text[from(&file.text, file.start)?..])
    }

    /// Guesses at the names that checking did not reach: in templates, and around errors. `quotes`
    /// counts the quasi-quotes around `form`.
    fn observe_rest(&mut self, form: &Form<'_>, quotes: u32, locals: &mut Locals) {
        let items = form.items().unwrap_or_default();
        let head = form.head();
        let inner_quotes = quotes_within(form, quotes);
        items.iter().for_each(|item| self.observe_rest(item, inner_quotes, locals));
        if let Some(name) = form.symbol() {
            self.guess(name, form.span, quotes, locals);
        }

        let format = match head.map(|head| self.meaning_at_home(head, items[0].span)) {
            Some(Ok(Some(Meaning::Builtin(Builtin::Printf { .. } | Builtin::Format)))) => {
                items.get(1)
            }
            Some(Ok(Some(Meaning::Builtin(Builtin::FormatTo)))) => items.get(2),
            _ => None,
        };
        let Some((text, literal)) = format.and_then(|it| Some((it.string()?, it.span))) else {
            return;
        };
        let text = String::from_utf8_lossy(text);
        for name in names_in(&text) {
            self.guess(Name::new(name), self.span_within(literal, &text, name), quotes, locals);
        }
    }

    fn guess(&mut self, name: Name, span: Span, quotes: u32, locals: &mut Locals) {
        let name = base_of(name);
        let seen = self.occurrences.as_ref().and_then(|seen| seen.get(&span.position));
        // A template does not see the locals of the code that fills it.
        match (seen, locals.get(&name).filter(|_| quotes == 0)) {
            (
                Some(&local @ Occurrence { target: Target::Local(_), is_declaration: true, .. }),
                _,
            ) => {
                locals.insert(name, local);
            }
            (Some(_), _) => {}
            (None, Some(local)) => self.observe(name, span, local.target, local.ty, false),
            (None, None) => drop(self.meaning(name, span)),
        }
    }
}

/// Where the byte at `offset` in a string's value is written. `written` starts with the literal,
/// which is at `start`.
fn position_in_literal(written: &str, start: Position, offset: usize) -> Option<Position> {
    let mut rest = written.strip_prefix('"')?;
    let (mut line, mut column, mut passed) = (start.line(), start.column() + 1, 0);
    while passed < offset {
        let first = rest.chars().next()?;
        let (value, length) = match first {
            '\\' => read_escape(&rest[1..]).map(|(value, length)| (value, 1 + length))?,
            _ => (first, first.len_utf8()),
        };
        (line, column) = match first {
            '\n' => (line + 1, 1),
            _ => (line, column + rest[..length].chars().count() as u32),
        };
        (rest, passed) = (&rest[length..], passed + value.len_utf8());
    }
    Some(Position::new(start.file(), line, column))
}

impl Program {
    /// Every name in a top-level form, in order. The form may be wrong, or lack closing brackets.
    pub fn occurrences(&self, definition: &Definition) -> Vec<Occurrence> {
        let arena = Bump::new();
        let Ok(form) = Reader::new(definition.source(), definition.extent(), &arena).unfinished()
        else {
            return Vec::new();
        };
        let mut checker = Checker::new(self, definition, &arena);
        checker.occurrences = Some(Occurrences::default());
        checker.explore(if definition.is_generated() { None } else { Some(arena.alloc(form)) });
        let target = Target::Definition(definition.id);
        let has_name = definition.kind != DefKind::Expression && definition.role.family().is_none();
        if has_name && !definition.is_generated() {
            checker.observe(definition.name, definition.position.into(), target, None, true);
        }
        checker.observe_rest(&form, 0, &mut Locals::default());
        let mut found: Vec<_> = checker.occurrences.unwrap_or_default().into_values().collect();
        found.sort_unstable_by_key(|occurrence| occurrence.position);
        found
    }

    /// What code in `module` means by `name`, or by the part of it before a dot.
    pub fn resolve(&self, module: ModuleId, name: Name) -> Option<&Definition> {
        match name.spelling() {
            Spelling::Qualified { module: alias, name } => {
                self.offered(self.imported(module, alias)?, name, Side::Outside)
            }
            Spelling::Member { base, .. } => self.resolve(module, base),
            _ if matches!(name.text(), "Some" | "None") => {
                self.lookup(ModuleId::PRELUDE, Name::new("Option"))
            }
            _ => self
                .offered(module, name, Side::Inside)
                .or_else(|| self.lookup(ModuleId::PRELUDE, name).filter(|found| !found.private)),
        }
    }

    /// What a module offers to its importers, with its methods. It may export another's definitions.
    pub fn public_definitions(&self, module: ModuleId) -> Vec<&Definition> {
        let own = self.definitions().filter(|found| found.module == module);
        let all = own.chain(self.all_passed_on(module, Side::Outside));
        let is_name = |it: &Definition| !matches!(it.kind, DefKind::Import(_) | DefKind::Missing);
        let is_offered = |it: &Definition| {
            it.module == module
                || self
                    .offered(module, it.name, Side::Outside)
                    .is_some_and(|found| found.id == it.id)
        };
        all.filter(|found| !found.private && is_name(found) && is_offered(found)).collect()
    }

    /// The top-level names that code in `module` can use and that start with `prefix`, in order.
    pub fn completions(&self, module: ModuleId, prefix: &str) -> Vec<Completion> {
        let mut found = Vec::new();
        let import = prefix
            .split_once('/')
            .and_then(|(alias, _)| Some((alias, self.imported(module, Name::new(alias))?)));
        let (qualifier, modules) = match import {
            Some((alias, imported)) => (format!("{alias}/"), vec![imported]),
            None => (String::new(), vec![module, ModuleId::PRELUDE]),
        };
        let is_visible = |found: &&Definition| {
            modules.contains(&found.module)
                && (found.module == module || !found.private)
                && !matches!(found.role, Role::Method { .. } | Role::Test)
        };
        let side = if import.is_some() { Side::Outside } else { Side::Inside };
        let visible =
            self.definitions().filter(is_visible).chain(self.all_passed_on(modules[0], side));
        let stem = prefix[qualifier.len()..].split('.').next().unwrap_or_default();
        for definition in visible.filter(|definition| definition.name.text().starts_with(stem)) {
            let name = format!("{qualifier}{}", definition.name);
            match definition.kind {
                DefKind::Import(_) if import.is_some() => {}
                DefKind::Import(_) => found.push(Completion { name: name + "/", kind: "import" }),
                DefKind::Enum if prefix.contains('.') => {
                    let Ok(Declaration::Enum { cases, .. }) = self.declaration(definition) else {
                        continue;
                    };
                    found.extend(cases.iter().map(|case| Completion {
                        name: format!("{name}.{}", case.name),
                        kind: "variant",
                    }));
                }
                kind => found.push(Completion { name, kind: kind.noun() }),
            }
        }
        found.extend(
            built_in_names().map(|name| Completion { name: name.into(), kind: "built-in" }),
        );
        found.retain(|completion| completion.name.starts_with(prefix));
        found.sort_by(|a, b| a.name.cmp(&b.name));
        found.dedup_by(|a, b| a.name == b.name);
        found
    }
}
