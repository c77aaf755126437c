//! Enters top-level forms into the table, by their names alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use flan_syntax::{
    Bump, Diagnostic, Extent, FileId, Form, Name, Position, Source, Span, Spelling, outline,
};
use rustc_hash::FxHashSet;

use super::{DefId, DefKind, Definition, Dependency, Key, Mode, ModuleId, Origin, Program};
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
    /// Every definition that must be checked: the new ones, and those that they affect.
    pub outdated: BTreeSet<DefId>,
    /// The definitions that the text itself holds or generates.
    pub sent: FxHashSet<DefId>,
    pub(super) fresh: FxHashSet<DefId>,
    pub(super) unpropagated: Vec<(DefId, Key)>,
    pub(super) readers: FxHashSet<DefId>,
    /// What macro calls that are being expanded again generated before.
    pub(super) regenerating: Vec<DefId>,
    pub(super) pending: Vec<Pending>,
    pub(super) importing: Vec<ModuleId>,
    pub(super) regenerated: FxHashSet<(*const Source, u32)>,
}

/// A top-level form that is not itself a definition.
pub(super) struct Pending {
    pub(super) module: ModuleId,
    pub(super) origin: Origin,
    /// The index in [`Batch::forms`] that its results belong to.
    pub(super) form: Option<usize>,
    /// The macros that led to it.
    pub(super) generators: Vec<Key>,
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

    pub(super) fn delete(&mut self, id: DefId, batch: &mut Batch) {
        if let Some(old) = self.get(id) {
            batch.unpropagated.push((id, (old.module, old.name)));
            self.replace(id, None);
        }
    }

    pub(super) fn enter_file(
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
    pub(super) fn enter(
        &mut self,
        entry: Pending,
        arena: &Bump,
        batch: &mut Batch,
        importer: &dyn Importer,
    ) {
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
        "Arena" => Some(Known::Arena),
        "Form" => Some(Known::Form),
        _ => None,
    }
}
