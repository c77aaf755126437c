//! Enters top-level forms into the table, by their names alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use flan_syntax::{
    Bump, Diagnostic, Extent, FileId, Form, Name, Position, Source, Span, Spelling, outline,
};
use rustc_hash::FxHashSet;

use super::dependencies::Need;
use super::generate::Calls;
use super::invalidate::Change;
use super::{DefId, DefKind, Definition, Mode, ModuleId, Origin, Program, Role};
use crate::exports;
use crate::{Importer, Isolated, Known, Nominal};

/// What one top-level form of the declared text turned out to be.
#[derive(Default)]
pub struct TopLevel {
    pub definitions: Vec<DefId>,
    /// Only a live program accepts these.
    pub expressions: Vec<Definition>,
}

/// The outcome of declaring some text.
#[derive(Default)]
pub struct Batch {
    pub forms: Vec<TopLevel>,
    pub errors: Vec<Diagnostic>,
    /// Checking the batch fills these in.
    pub warnings: Vec<Diagnostic>,
    /// Every definition that must be checked: the new ones, and those that they affect.
    pub outdated: BTreeSet<DefId>,
    /// The definitions that the text itself holds or generates.
    pub sent: FxHashSet<DefId>,
    pub(super) unpropagated: Vec<Change>,
    /// The changes whose users may or may not still fit.
    pub(super) unverified: Vec<Change>,
    /// The functions whose callers have been searched for constants.
    pub(super) searched: FxHashSet<DefId>,
    /// What has been deleted, and may turn out to have moved.
    pub(super) deleted: Vec<DefId>,
    pub(super) changes_imports: bool,
    pub(super) pending: Vec<Pending>,
    /// How many files are in the middle of being imported.
    pub(super) import_depth: usize,
    /// The modules in which an import has new options.
    pub(super) opened: Vec<ModuleId>,
    pub(super) calls: Calls,
}

impl Batch {
    /// Makes one change of this and of what was declared after it.
    pub fn append(&mut self, later: Self, program: &Program) {
        self.forms.extend(later.forms);
        self.errors.extend(later.errors);
        self.warnings.extend(later.warnings);
        self.outdated.extend(later.outdated);
        self.outdated.retain(|&id| program.get(id).is_some());
        self.sent.extend(later.sent);
    }
}

/// A top-level form that is not itself a definition.
pub(super) struct Pending {
    pub(super) module: ModuleId,
    pub(super) origin: Origin,
    /// The index in [`Batch::forms`] that its results belong to.
    pub(super) form: Option<usize>,
    /// The lookups of the macros that led to it.
    pub(super) generators: Vec<Need>,
}

impl Program {
    pub(super) fn declare_prelude(&mut self) {
        let mut batch = Batch::default();
        for (name, text) in flan_runtime::library::PRELUDE {
            let file = self.add_file(format!("std:prelude/{name}"), ModuleId::PRELUDE);
            let file = file.expect("the prelude's are the first files");
            self.enter_file(file, text.as_bytes().into(), &mut batch, &Isolated);
        }
        assert!(batch.errors.is_empty(), "{}", self.report(batch.errors));
    }

    /// Declares the forms at `extents` of each source, as one change, after deleting `deleted`.
    pub fn declare(
        &mut self,
        texts: &[(Arc<Source>, Vec<Extent>)],
        deleted: &[DefId],
        importer: &dyn Importer,
    ) -> Batch {
        let mut batch = Batch::default();
        deleted.iter().for_each(|&id| self.delete(id, &mut batch));
        self.outdate_displaced(&mut batch);
        for (source, extents) in texts {
            let module = self.module_of(source.start.file()).expect("the file has been added");
            self.modules[module.0 as usize].names.reserve(extents.len());
            batch.sent.reserve(extents.len());
            let first = batch.forms.len();
            batch.forms.resize_with(first + extents.len(), TopLevel::default);
            let entries = extents.iter().zip(first..).map(|(&extent, form)| {
                let origin = Origin { source: source.clone(), extent, generated: None };
                Pending { module, origin, form: Some(form), generators: Vec::new() }
            });
            self.enter_written(entries, &mut batch, importer);
        }
        self.settle(&mut batch, importer);
        batch
    }

    pub(super) fn delete(&mut self, id: DefId, batch: &mut Batch) {
        if self.get(id).is_some() {
            self.note_change(id, false, batch);
            self.forget(id, |_| true);
            self.replace(id, None);
            batch.sent.remove(&id);
            batch.outdated.remove(&id);
            batch.deleted.push(id);
        }
    }

    /// Gives a file its text, and finds its module. If the text is not UTF-8, the batch gets the error.
    pub(super) fn load_text(
        &mut self,
        file: FileId,
        bytes: Vec<u8>,
        batch: &mut Batch,
    ) -> Option<(ModuleId, Arc<Source>)> {
        let source = self.set_text(file, bytes).map_err(|error| batch.errors.push(*error)).ok()?;
        Some((self.module_of(file).expect("the file has been added"), source))
    }

    pub(super) fn enter_file(
        &mut self,
        file: FileId,
        bytes: Vec<u8>,
        batch: &mut Batch,
        importer: &dyn Importer,
    ) {
        let Some((module, source)) = self.load_text(file, bytes, batch) else { return };
        let extents = outline(&source, &mut batch.errors);
        self.modules[module.0 as usize].names.reserve(extents.len());
        batch.sent.reserve(extents.len());
        let entries = extents.into_iter().map(|extent| {
            let origin = Origin { source: source.clone(), extent, generated: None };
            Pending { module, origin, form: None, generators: Vec::new() }
        });
        self.enter_written(entries, batch, importer);
    }

    /// Enters the forms of one text. Those whose head a macro could hide go last, when its macros are
    /// known.
    fn enter_written(
        &mut self,
        entries: impl Iterator<Item = Pending>,
        batch: &mut Batch,
        importer: &dyn Importer,
    ) {
        let (mut arena, mut last) = (Bump::new(), Vec::new());
        for entry in entries {
            let items = entry.origin.first_items(2, &arena).unwrap_or_default();
            match items.first().and_then(Form::symbol) {
                Some(head) if DefKind::can_be_hidden(head) => last.push((head, entry)),
                _ => self.enter_with(entry, items, &arena, batch, importer),
            }
            arena.reset();
        }
        for (head, entry) in last {
            if self.lookup(entry.module, head).is_some_and(|own| own.kind == DefKind::Macro) {
                batch.pending.push(entry);
            } else {
                self.enter(entry, &arena, batch, importer);
                arena.reset();
            }
        }
    }

    /// Declares a form if it is a definition, an import or a link, and otherwise leaves it pending.
    pub(super) fn enter(
        &mut self,
        entry: Pending,
        arena: &Bump,
        batch: &mut Batch,
        importer: &dyn Importer,
    ) {
        let items = entry.origin.first_items(2, arena).unwrap_or_default();
        self.enter_with(entry, items, arena, batch, importer);
    }

    /// `items` are the form's head and name.
    fn enter_with(
        &mut self,
        entry: Pending,
        items: &[Form<'_>],
        arena: &Bump,
        batch: &mut Batch,
        importer: &dyn Importer,
    ) {
        let head = items.first().and_then(Form::symbol);
        let entered = match (head.and_then(DefKind::of_head), head.map(Name::text)) {
            (Some((kind, private)), _) => self.definition_from(&entry, items, kind, private),
            (_, Some("import" | "import-c")) => self.import_from(&entry, arena, batch, importer),
            (_, Some("link")) => {
                return batch.errors.extend(self.link(&entry, arena).err().map(|e| *e));
            }
            _ => return batch.pending.push(entry),
        };
        match entered {
            Ok(definition) => self.insert(definition, &entry, batch),
            Err(error) => {
                let error = Diagnostic { source: Some(entry.origin.source.clone()), ..*error };
                if matches!(head.map(Name::text), Some("import" | "import-c")) {
                    self.note_failed_import(&entry, error.clone(), arena);
                }
                batch.errors.push(error);
            }
        }
    }

    pub(super) fn insert(&mut self, definition: Definition, entry: &Pending, batch: &mut Batch) {
        let (id, origin) = (definition.id, &entry.origin);
        let is_redone = |current: &&Definition| {
            current.origin.identity() == origin.identity() && current.origin.pass() != origin.pass()
        };
        if let Some(current) = self.get(id).filter(|current| !is_redone(current)) {
            let is_beside = Arc::ptr_eq(current.source(), &origin.source);
            // Expanding an earlier call again does not undo what has replaced its definitions since.
            if !is_beside && batch.calls.is_earlier(origin) {
                return;
            }
            if batch.sent.contains(&id) || is_beside && !current.is_generated() {
                return batch.errors.push(defined_twice(&definition, current.position));
            }
            // Whether that call still defines the name shows when it is expanded again.
            if is_beside {
                self.retract(id, batch);
            }
        }
        if let Some(form) = entry.form {
            batch.forms[form].definitions.push(id);
        }
        self.define(definition, entry.generators.iter().copied(), batch);
    }

    pub(super) fn define(
        &mut self,
        definition: Definition,
        generators: impl Iterator<Item = Need>,
        batch: &mut Batch,
    ) {
        let id = definition.id;
        batch.sent.insert(id);
        if definition.kind != DefKind::Expression {
            batch.outdated.insert(id);
        }
        self.forget(id, |_| true);
        self.enrol_method(&definition);
        self.replace(id, Some(definition));
        if self.mode == Mode::Live {
            self.note_change(id, false, batch);
            self.record_needs(id, generators);
        }
    }

    /// The number of a name or an import's alias, which is given out on first sight.
    pub(super) fn number(&mut self, module: ModuleId, name: Name, is_alias: bool) -> DefId {
        let module = &mut self.modules[module.0 as usize];
        let table = if is_alias { &mut module.aliases } else { &mut module.names };
        *table.entry(name).or_insert_with(|| {
            self.definitions.push(None);
            DefId(self.definitions.len() as u32 - 1)
        })
    }

    fn definition_from(
        &mut self,
        entry: &Pending,
        items: &[Form<'_>],
        kind: DefKind,
        private: bool,
    ) -> Result<Definition, Box<Diagnostic>> {
        let (name_form, parameters) = match items.get(1) {
            Some(form) => match form.list().filter(|_| kind.names_type()) {
                Some([name, parameters @ ..]) => (name, parameters),
                _ => (form, &[][..]),
            },
            None => {
                return Err(entry.error(items[0].span, "this definition has no name", NAME_HINT));
            }
        };
        let (name, role) = match kind {
            DefKind::Function => entry.function_role(&items[0], name_form)?,
            _ => (entry.plain_name(name_form)?, Role::Plain),
        };
        let id = self.number(entry.module, name, false);
        let mut definition = Definition::new(id, entry.module, name, kind, entry.origin.clone());
        definition.private = private;
        definition.role = role;
        definition.per_thread =
            items[0].is_symbol("defthreadvar") || items[0].is_symbol("defthreadvar-");
        definition.position = entry.position(name_form.span);
        if items[0].is_symbol("defexport") {
            let hint = format!("write {}", exports::USAGE);
            let unnamed = || entry.error(name_form.span, "this export has no symbol", &hint);
            let (symbol, doc) = exports::strings_of(&entry.origin).ok_or_else(unnamed)?;
            if let Some(other) = doc.filter(|doc| exports::is_c_name(doc)) {
                let message =
                    format!("both \"{other}\" and \"{symbol}\" could be this export's symbol");
                return Err(entry.error(
                    name_form.span,
                    &message,
                    "end the doc string with a full stop",
                ));
            }
            definition.export = Some(symbol);
        }
        if kind.is_type() {
            definition.nominal = Some(Box::leak(Box::new(Nominal {
                name,
                qualified: self.link_name(&definition).concat(),
                definition: id,
                parameters: entry.type_parameters(parameters)?,
                known: known_type(name).filter(|_| entry.module == ModuleId::PRELUDE),
            })));
        }
        Ok(definition)
    }

    fn link(&mut self, entry: &Pending, arena: &Bump) -> Result<(), Box<Diagnostic>> {
        let form = entry.origin.read(arena)?;
        let Some([_, Form { kind: flan_syntax::Kind::Str(name), span }]) = form.list() else {
            return Err(entry.error(
                form.span,
                "`link` takes one string",
                r#"write (link "SDL2")"#,
            ));
        };
        let name = String::from_utf8_lossy(name).into_owned();
        if self.libraries.iter().all(|(known, _)| *known != name) {
            self.libraries.push((name, entry.position(*span)));
        }
        Ok(())
    }
}

/// The error for a name that is also defined at `other`.
pub fn defined_twice(definition: &Definition, other: Position) -> Diagnostic {
    let (first, second) = (other.min(definition.position), other.max(definition.position));
    let error = Diagnostic::new(second, format!("`{}` is defined twice", definition.name))
        .with_note(first, "it is first defined here")
        .with_hint("rename or remove one of them");
    Diagnostic { source: Some(definition.source().clone()), ..error }
}

const NAME_HINT: &str = "write a name with no `.` or `/` after the head, as in (defn area ...)";

impl Pending {
    pub(super) fn as_expression(&self) -> Definition {
        Definition::expression_from(self.module, self.origin.clone())
    }

    pub(super) fn position(&self, span: Span) -> Position {
        if span.expansion == 0 { span.position } else { self.origin.extent.position }
    }

    pub(super) fn error(
        &self,
        span: Span,
        message: impl Into<String>,
        hint: &str,
    ) -> Box<Diagnostic> {
        Box::new(Diagnostic::new(self.position(span), message).with_hint(hint))
    }

    pub(super) fn plain_name(&self, form: &Form<'_>) -> Result<Name, Box<Diagnostic>> {
        let name = form.symbol().filter(|name| name.spelling() == Spelling::Plain);
        name.filter(|name| !matches!(name.text(), "true" | "false" | "nil" | "_" | "&"))
            .ok_or_else(|| self.error(form.span, format!("`{form}` cannot be defined"), NAME_HINT))
    }

    fn type_parameters(&self, forms: &[Form<'_>]) -> Result<Box<[Name]>, Box<Diagnostic>> {
        let mut names = Vec::new();
        for form in forms {
            let name = form.symbol().filter(|name| name.spelling() == Spelling::Variable);
            let Some(name) = name.filter(|name| !names.contains(name)) else {
                let hint = "write (defstruct (Pair $a $b) [first $a second $b])";
                return Err(self.error(form.span, "expected a new type variable", hint));
            };
            names.push(name);
        }
        Ok(names.into())
    }
}

fn known_type(name: Name) -> Option<Known> {
    match name.text() {
        "Option" => Some(Known::Option),
        "Vec" => Some(Known::Vec),
        "Map" => Some(Known::Map),
        "Simd" => Some(Known::Simd),
        "Arena" => Some(Known::Arena),
        "Coroutine" => Some(Known::Coroutine),
        "Form" => Some(Known::Form),
        _ => None,
    }
}
