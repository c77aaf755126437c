//! Enters top-level forms into the table: definitions, imports, and macro calls that generate them.

use std::collections::BTreeSet;
use std::sync::Arc;

use flan_syntax::{
    Bump, Diagnostic, Extent, FileId, Form, Name, OwnedForm, Position, Source, Span, Spelling,
    outline,
};
use rustc_hash::FxHashSet;

use super::{DefId, DefKind, Definition, Dependency, Key, Mode, ModuleId, Origin, Program};
use crate::checker::{Checked, Checker};
use crate::{Known, Nominal};

/// Finds imported files. It is the front end's only way to the outside.
pub trait Importer {
    /// Finds `path`, as it is written in `from`. The error is a sentence for the user.
    fn find(&self, from: &Source, path: &str) -> Result<Import, String>;

    fn read(&self, import: &Import) -> Result<Vec<u8>, String>;
}

pub struct Import {
    /// The same for every path to one file.
    pub key: String,
    /// The path to show.
    pub path: String,
}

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
    /// Every definition that must be checked: the new ones, and those that they affect.
    pub outdated: BTreeSet<DefId>,
    /// The definitions that the text itself holds or generates.
    pub sent: FxHashSet<DefId>,
    pub(super) fresh: FxHashSet<DefId>,
    pub(super) unpropagated: Vec<(DefId, Key)>,
    pub(super) readers: FxHashSet<DefId>,
    /// What macro calls that are being expanded again generated before.
    pub(super) regenerating: Vec<DefId>,
    pending: Vec<Pending>,
    importing: Vec<ModuleId>,
    regenerated: FxHashSet<(*const Source, u32)>,
}

/// A top-level form that is not itself a definition.
struct Pending {
    module: ModuleId,
    origin: Origin,
    /// The index in [`Batch::forms`] that its results belong to.
    form: Option<usize>,
    /// The macros that led to it.
    generators: Vec<Key>,
}

/// How deeply imports may nest.
const MAX_IMPORT_DEPTH: usize = 2000;

impl Program {
    pub(super) fn declare_prelude(&mut self) {
        struct NoImports;
        impl Importer for NoImports {
            fn find(&self, _: &Source, _: &str) -> Result<Import, String> {
                Err("the prelude imports nothing".into())
            }
            fn read(&self, _: &Import) -> Result<Vec<u8>, String> {
                unreachable!("nothing is found")
            }
        }
        let mut batch = Batch::default();
        for (name, text) in flan_runtime::library::PRELUDE {
            let file = self.add_file(format!("std:prelude/{name}"), ModuleId::PRELUDE);
            let file = file.expect("the prelude's are the first files");
            self.enter_file(file, text.as_bytes().into(), &mut batch, &NoImports);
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
        for (source, extents) in texts {
            let module = self.module_of(source.start.file()).expect("the file has been added");
            let mut arena = Bump::new();
            batch.importing = vec![module];
            for &extent in extents {
                let origin = Origin { source: source.clone(), extent, generated: None };
                let form = Some(batch.forms.len());
                batch.forms.push(TopLevel::default());
                let entry = Pending { module, origin, form, generators: Vec::new() };
                self.enter(entry, &arena, &mut batch, importer);
                arena.reset();
            }
        }
        self.expand_pending(&mut batch, importer);
        batch.outdated.retain(|&id| self.get(id).is_some());
        batch
    }

    fn delete(&mut self, id: DefId, batch: &mut Batch) {
        if let Some(old) = self.get(id) {
            batch.unpropagated.push((id, (old.module, old.name)));
            self.replace(id, None);
        }
    }

    fn enter_file(
        &mut self,
        file: FileId,
        bytes: Vec<u8>,
        batch: &mut Batch,
        importer: &dyn Importer,
    ) {
        let module = self.module_of(file).expect("the file has been added");
        let source = match self.set_text(file, bytes) {
            Ok(source) => source,
            Err(error) => return batch.errors.push(*error),
        };
        let mut arena = Bump::new();
        for extent in outline(&source, &mut batch.errors) {
            let origin = Origin { source: source.clone(), extent, generated: None };
            let entry = Pending { module, origin, form: None, generators: Vec::new() };
            self.enter(entry, &arena, batch, importer);
            arena.reset();
        }
    }

    /// Declares a form if it is a definition, an import or a link, and otherwise leaves it pending.
    fn enter(&mut self, entry: Pending, arena: &Bump, batch: &mut Batch, importer: &dyn Importer) {
        let items = entry.origin.first_items(2, arena).unwrap_or_default();
        let head = items.first().and_then(Form::symbol);
        let entered = match (head.and_then(DefKind::of_head), head.map(Name::text)) {
            (Some((kind, private)), _) => self.definition_from(&entry, items, kind, private),
            (_, Some("import")) => self.import_from(&entry, arena, batch, importer),
            (_, Some("link")) => {
                return batch.errors.extend(self.link(&entry, arena).err().map(|e| *e));
            }
            _ => return batch.pending.push(entry),
        };
        match entered {
            Ok(definition) => self.insert(definition, &entry, batch),
            Err(error) => {
                batch.errors.push(Diagnostic { source: Some(entry.origin.source), ..*error })
            }
        }
    }

    fn insert(&mut self, definition: Definition, entry: &Pending, batch: &mut Batch) {
        let (id, key) = (definition.id, (definition.module, definition.name));
        if !batch.sent.insert(id) {
            let error =
                Diagnostic::new(definition.position, format!("`{}` is defined twice", key.1))
                    .with_note(self.definition(id).position, "it is first defined here")
                    .with_hint("rename or remove one of them");
            return batch
                .errors
                .push(Diagnostic { source: Some(entry.origin.source.clone()), ..error });
        }
        batch.outdated.insert(id);
        if let Some(form) = entry.form {
            batch.forms[form].definitions.push(id);
        }
        if self.mode == Mode::Live {
            batch.fresh.insert(id);
            batch.unpropagated.push((id, key));
            self.record(id, entry.generators.iter().map(|&key| (key, Dependency::Generator)));
        }
        self.replace(id, Some(definition));
    }

    /// The number of a name or an import's alias, which is given out on first sight.
    fn number(&mut self, module: ModuleId, name: Name, is_alias: bool) -> DefId {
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
            Some(form) => match form.list().filter(|_| kind.is_type()) {
                Some([name, parameters @ ..]) => (name, parameters),
                _ => (form, &[][..]),
            },
            None => {
                return Err(entry.error(items[0].span, "this definition has no name", NAME_HINT));
            }
        };
        let name = entry.plain_name(name_form)?;
        let id = self.number(entry.module, name, false);
        let mut definition = Definition::new(id, entry.module, name, kind, entry.origin.clone());
        definition.private = private;
        definition.position = entry.position(name_form.span);
        if kind.is_type() {
            definition.nominal = Some(Box::leak(Box::new(Nominal {
                name,
                qualified: self.qualified_name(&definition),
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

    fn import_from(
        &mut self,
        entry: &Pending,
        arena: &Bump,
        batch: &mut Batch,
        importer: &dyn Importer,
    ) -> Result<Definition, Box<Diagnostic>> {
        let form = entry.origin.read(arena)?;
        let Some([_, alias, Form { kind: flan_syntax::Kind::Str(path), span }]) = form.list()
        else {
            let hint = r#"write (import geo "geometry.flan")"#;
            return Err(entry.error(form.span, "`import` takes a name and a path", hint));
        };
        let name = entry.plain_name(alias)?;
        let hint = "a path is relative to the importing file, and \"std:NAME\" is a shipped module";
        let unreadable = |why: String| entry.error(*span, why, hint);
        let path = String::from_utf8_lossy(path);
        let import = importer.find(&entry.origin.source, &path).map_err(unreadable)?;
        let known = self.modules().find(|&(_, key)| key == import.key).map(|(id, _)| id);
        let target = match known {
            Some(target) => target,
            None if batch.importing.len() > MAX_IMPORT_DEPTH => {
                return Err(unreadable(format!("imports nest more than {MAX_IMPORT_DEPTH} deep")));
            }
            None => {
                let bytes = importer.read(&import).map_err(unreadable)?;
                let target = self.add_module(self.unused_prefix(&import.path), import.key);
                let file = self.add_file(import.path, target);
                let file =
                    file.ok_or_else(|| unreadable("the program has too many files".into()))?;
                batch.importing.push(target);
                self.enter_file(file, bytes, batch, importer);
                batch.importing.pop();
                target
            }
        };
        if known.is_some_and(|known| self.leads_back(known, entry.module, batch)) {
            let message = format!("importing {path:?} makes a cycle: it imports this file");
            let hint = "move what both files need into a third file";
            return Err(entry.error(*span, message, hint));
        }
        let id = self.number(entry.module, name, true);
        let mut import =
            Definition::new(id, entry.module, name, DefKind::Import(target), entry.origin.clone());
        import.position = entry.position(alias.span);
        Ok(import)
    }

    /// Whether `imported`, which was loaded before, itself imports `importing`.
    fn leads_back(&self, imported: ModuleId, importing: ModuleId, batch: &Batch) -> bool {
        if batch.importing.contains(&imported) {
            return true;
        }
        // A module that this batch is loading for the first time is reached only from that stack.
        let is_new = batch.importing.len() > 1;
        let (mut seen, mut waiting) = (FxHashSet::default(), vec![imported]);
        while let Some(module) = waiting.pop().filter(|_| !is_new) {
            if module == importing {
                return true;
            }
            let aliases = self.module(module).aliases.keys();
            let targets = aliases.filter_map(|&alias| self.imported(module, alias));
            waiting.extend(targets.filter(|&target| seen.insert(target)));
        }
        false
    }

    fn unused_prefix(&self, path: &str) -> String {
        let file = path.rsplit(['/', ':']).next().unwrap_or(path);
        let stem = file.strip_suffix(".flan").unwrap_or(file);
        let is_taken = |prefix: &str| {
            self.modules.iter().any(|module| module.prefix == prefix && !module.key.is_empty())
        };
        let plain = format!("{stem}/");
        if is_taken(&plain) { format!("{stem}~{}/", self.modules.len()) } else { plain }
    }

    /// Expands top-level macro calls until none is left. One may need what another generates, so
    /// a failure counts only once a whole round has changed nothing.
    fn expand_pending(&mut self, batch: &mut Batch, importer: &dyn Importer) {
        loop {
            for (module, origin) in self.invalidate(batch) {
                let call = (Arc::as_ptr(&origin.source), origin.extent.start);
                if origin.generated.is_some() && batch.regenerated.insert(call) {
                    let origin = Origin { generated: None, ..origin };
                    batch.pending.push(Pending {
                        module,
                        origin,
                        form: None,
                        generators: Vec::new(),
                    });
                }
            }
            let pending = std::mem::take(&mut batch.pending);
            let results: Vec<_> = pending.iter().map(|entry| self.expand_entry(entry)).collect();
            let stuck = results.iter().all(|result| !matches!(result, Ok(Some(_))));
            for (entry, result) in pending.into_iter().zip(results) {
                match result {
                    Ok(Some(parts)) => {
                        for part in parts {
                            self.enter(part, &Bump::new(), batch, importer);
                        }
                    }
                    _ if !stuck => batch.pending.push(entry),
                    Ok(None) => self.leave_expression(entry, batch),
                    Err(errors) => batch.errors.extend(errors),
                }
            }
            if stuck {
                let mut dropped = std::mem::take(&mut batch.regenerating);
                dropped.retain(|id| !batch.sent.contains(id));
                if dropped.is_empty() {
                    return;
                }
                dropped.into_iter().for_each(|id| self.delete(id, batch));
            }
        }
    }

    /// The forms that a pending one stands for, or `None` if it holds no definition.
    fn expand_entry(&self, entry: &Pending) -> Result<Option<Vec<Pending>>, Vec<Diagnostic>> {
        let (arena, definition) = (Bump::new(), entry.as_expression());
        let mut checker = Checker::new(self, &definition, &arena);
        let mut forms = Vec::new();
        let spliced = checker.read().and_then(|form| checker.splice(form, &mut forms));
        if spliced.is_err() {
            return Err(checker.errors);
        }
        if !forms.is_empty() && !forms.iter().any(|form| is_declaration(form)) {
            return Ok(None);
        }
        let looked_up = checker.dependencies.iter().map(|&(key, _)| key);
        let generators: Vec<_> = looked_up.chain(entry.generators.iter().copied()).collect();
        let expansions = checker.all_expansions();
        let part = |form| {
            let generated = Some(Arc::new((OwnedForm::new(form), expansions.clone())));
            let origin = Origin { generated, ..entry.origin.clone() };
            Pending { origin, generators: generators.clone(), ..*entry }
        };
        Ok(Some(forms.into_iter().map(part).collect()))
    }

    fn leave_expression(&self, entry: Pending, batch: &mut Batch) {
        let definition = entry.as_expression();
        match entry.form {
            Some(form) if self.mode == Mode::Live => batch.forms[form].expressions.push(definition),
            _ => batch.errors.push(self.not_a_definition(&definition)),
        }
    }

    /// The error for an expression in a file.
    pub fn not_a_definition(&self, expression: &Definition) -> Diagnostic {
        let arena = Bump::new();
        let mut checker = Checker::new(self, expression, &arena);
        if let Ok(form) = checker.read() {
            let head = form.list().and_then(<[_]>::first).and_then(Form::symbol);
            let heads =
                ["defn", "defmacro", "defvar", "defconst", "defstruct", "defenum", "defextern"];
            let hint = match head.and_then(|head| crate::names::closest(head.text(), heads)) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "move it into a function, such as (defn main [] () ...)".into(),
            };
            checker.error(form.span, "only definitions can be at the top level of a file", hint);
        }
        checker.errors.remove(0)
    }
}

const NAME_HINT: &str = "write a name with no `.` or `/` after the head, as in (defn area ...)";

impl Pending {
    fn as_expression(&self) -> Definition {
        Definition::expression_from(self.module, self.origin.clone())
    }

    fn position(&self, span: Span) -> Position {
        if span.expansion == 0 { span.position } else { self.origin.extent.position }
    }

    fn error(&self, span: Span, message: impl Into<String>, hint: &str) -> Box<Diagnostic> {
        Box::new(Diagnostic::new(self.position(span), message).with_hint(hint))
    }

    fn plain_name(&self, form: &Form<'_>) -> Result<Name, Box<Diagnostic>> {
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
        "Arena" => Some(Known::Arena),
        "Form" => Some(Known::Form),
        _ => None,
    }
}

pub(crate) fn is_declaration(form: &Form<'_>) -> bool {
    let head = form.list().and_then(<[_]>::first).and_then(Form::symbol);
    head.is_some_and(|head| {
        DefKind::of_head(head).is_some() || matches!(head.text(), "import" | "link")
    })
}

impl<'a> Checker<'a> {
    /// Expands a top-level form and flattens each `do`.
    fn splice(&mut self, form: &'a Form<'a>, into: &mut Vec<&'a Form<'a>>) -> Checked<()> {
        let form = if is_declaration(form) { form } else { self.expanded(form)? };
        match form.list() {
            Some([head, parts @ ..]) if head.is_symbol("do") => self.nested(form.span, |checker| {
                parts.iter().try_for_each(|part| checker.splice(part, into))
            }),
            _ => {
                into.push(form);
                Ok(())
            }
        }
    }
}
