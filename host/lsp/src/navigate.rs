//! From a name to its definition and its other uses, and renaming them all.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use flan_check::{DefKind, Definition, ModuleId, Occurrence, Program, Target};
use flan_session::{Analysis, identity};
use flan_syntax::{FileId, Kind, Name, Position, Source, Spelling, outline, read_atom};
use lsp_types::{
    GotoDefinitionParams, GotoDefinitionResponse, Location, PrepareRenameResponse, ReferenceParams,
    RenameParams, TextDocumentPositionParams, TextEdit, WorkspaceEdit,
};

use crate::Answer;
use crate::text::Lines;
use crate::workspace::Workspace;

/// The most directory entries that are searched for files that import a module.
const MAX_SEARCHED: usize = 100_000;
/// The most users of a macro that are checked to explain one name in its template.
const MAX_EXPANSIONS_TRIED: usize = 50;

/// A place in an open file, and the names of the top-level form around it.
pub(crate) struct Cursor<'w> {
    pub program: &'w Program,
    pub source: &'w Arc<Source>,
    pub module: ModuleId,
    pub lines: Lines<'w>,
    pub position: Position,
    pub names: Vec<Occurrence>,
}

impl Cursor<'_> {
    /// The name that the cursor is in, or just after.
    pub fn name(&self) -> Option<Occurrence> {
        let Self { position, lines, .. } = self;
        let is_around = |found: &&Occurrence| {
            let end = found.position.column() + found.name.text().chars().count() as u32;
            (found.position..=Position::new(found.position.file(), found.position.line(), end))
                .contains(position)
        };
        self.names
            .iter()
            .filter(is_around)
            .rfind(|found| lines.holds(found.position, found.name.text()))
            .copied()
    }

    /// Which struct a field in a template belongs to shows only where the macro is used.
    fn learn_from_expansions(&mut self) {
        let Self { program, position, .. } = *self;
        let declared = self.names.iter().find_map(|found| match found.target {
            Target::Definition(id) if found.is_declaration => Some(program.definition(id)),
            _ => None,
        });
        let Some(declared) = declared.filter(|found| found.kind == DefKind::Macro) else { return };
        let is_on_this_line = |found: &Occurrence| {
            (found.position.file(), found.position.line()) == (position.file(), position.line())
        };
        for user in mentioning(program, declared.name).take(MAX_EXPANSIONS_TRIED) {
            let names = program.occurrences(user).into_iter().filter(is_on_this_line);
            self.names.extend(names.filter(|found| matches!(found.target, Target::Member(..))));
            if self.name().is_some() {
                return;
            }
        }
    }
}

pub(crate) fn is_shipped(definition: &Definition) -> bool {
    definition.source().path.starts_with("std:")
}

/// The names in the top-level form of `source` that starts last before `position`.
fn names_around(program: &Program, source: &Arc<Source>, position: Position) -> Vec<Occurrence> {
    let extents = outline(source, &mut Vec::new());
    let Some(&extent) =
        extents[..extents.partition_point(|extent| extent.position <= position)].last()
    else {
        return Vec::new();
    };
    let mut names: Vec<_> = program
        .definitions()
        .filter(|found| found.start() == extent.position)
        .flat_map(|found| program.occurrences(found))
        .collect();
    if names.is_empty() {
        names =
            program.occurrences(&Definition::expression(ModuleId::MAIN, source.clone(), extent));
    }
    names
}

/// The definitions in a program's own files that may refer to `name`, if only through a macro.
fn mentioning(program: &Program, name: Name) -> impl Iterator<Item = &Definition> {
    let own = || program.definitions().filter(|found| found.module != ModuleId::PRELUDE);
    // What a name in a template means may show only where its macro is used.
    let mut clues = vec![name];
    let has_clue = |found: &Definition, clues: &[Name]| {
        clues.iter().any(|clue| found.text().contains(clue.text()))
    };
    let macros = Vec::from_iter(own().filter(|found| found.kind == DefKind::Macro));
    while let Some(next) =
        macros.iter().find(|found| !clues.contains(&found.name) && has_clue(found, &clues))
    {
        clues.push(next.name);
    }
    own().filter(move |found| has_clue(found, &clues))
}

/// Every place in a program's own files that refers to `target`.
fn uses(program: &Program, name: Name, target: Target) -> Vec<Occurrence> {
    let names = mentioning(program, name).flat_map(|found| program.occurrences(found));
    names.filter(|found| found.target == target).collect()
}

/// Whether `target` would hide something, or be hidden, if it were named `new`.
fn is_taken(cursor: &Cursor<'_>, target: Target, new: Name) -> bool {
    let program = cursor.program;
    let is_new = |other: &Occurrence| other.name == new;
    match target {
        Target::Member(id, _) => program
            .occurrences(program.definition(id))
            .iter()
            .any(|other| other.target == Target::Member(id, new)),
        Target::Definition(id) => {
            let users = program.definitions().filter(|user| {
                user.module == program.definition(id).module && user.text().contains(new.text())
            });
            // A local of that name matters only in a definition that also uses this one.
            users.map(|user| program.occurrences(user)).any(|names| {
                let is_used_here = names.iter().any(|other| other.target == target);
                names.iter().filter(|other| is_new(other)).any(|other| match other.target {
                    Target::Local(_) => is_used_here,
                    other => !matches!(other, Target::Member(..)),
                })
            })
        }
        Target::Local(_) | Target::Builtin => cursor
            .names
            .iter()
            .any(|other| is_new(other) && !matches!(other.target, Target::Member(..))),
    }
}

impl Workspace {
    pub fn cursor(&self, at: &TextDocumentPositionParams) -> Answer<Cursor<'_>> {
        let (program, source) = self.source(&at.text_document.uri)?;
        let module = program.module_of(source.start.file()).expect("it is the program's");
        let lines = self.lines(source);
        let position = lines.to_compiler(source.start.file(), at.position);
        let names = names_around(program, source, position);
        let mut cursor = Cursor { program, source, module, lines, position, names };
        if cursor.name().is_none() {
            cursor.learn_from_expansions();
        }
        Ok(cursor)
    }

    /// The places where these names are really written.
    fn locations(
        &self,
        program: &Program,
        name: Name,
        positions: impl Iterator<Item = Position>,
    ) -> Vec<Location> {
        let mut files = BTreeMap::<FileId, _>::new();
        let locate = |position: Position| {
            let source = program.source(position.file())?;
            let (uri, lines) = files
                .entry(position.file())
                .or_insert_with(|| (self.uri(&source.path), self.lines(source)));
            lines
                .holds(position, name.text())
                .then_some(Location::new(uri.clone()?, lines.name_range(position, name.text())))
        };
        positions.filter_map(locate).collect()
    }

    pub fn definition(
        &self,
        params: GotoDefinitionParams,
    ) -> Answer<Option<GotoDefinitionResponse>> {
        let cursor = self.cursor(&params.text_document_position_params)?;
        let (program, Some(found)) = (cursor.program, cursor.name()) else { return Ok(None) };
        // A call leads to the method that it goes to, and that method's name to its generic.
        let method = found.method.map(|id| program.definition(id));
        let method = method.filter(|method| {
            method.position.line() != found.position.line()
                || method.position.file() != found.position.file()
        });
        let analysis = self.analysis(&params.text_document_position_params.text_document.uri)?;
        if let Target::Definition(id) | Target::Member(id, _) = found.target
            && let Some((path, line, column)) = analysis.origin_in_c(program.definition(id))
        {
            let start = lsp_types::Position::new(line - 1, column - 1);
            let location = |uri| Location::new(uri, lsp_types::Range::new(start, start));
            return Ok(self
                .uri(&path.to_string_lossy())
                .map(location)
                .map(GotoDefinitionResponse::Scalar));
        }
        // Where to go, and the text that must be there. A method or a generated definition has no
        // name of its own in the source, so its opening bracket stands for it.
        let (position, name) = match found.target {
            _ if let Some(method) = method => (Some(method.start()), Name::new("(")),
            Target::Local(position) => (Some(position), found.name),
            Target::Definition(id) => match program.definition(id) {
                &Definition { kind: DefKind::Import(imported), .. } => {
                    let file = program.sources().find(|&(_, module)| module == imported);
                    (file.map(|(source, _)| source.start), Name::new(""))
                }
                generated if generated.is_generated() => (Some(generated.start()), Name::new("(")),
                definition => (Some(definition.position), found.name),
            },
            Target::Member(id, _) => {
                let names = program.occurrences(program.definition(id));
                (
                    names
                        .iter()
                        .find(|other| other.target == found.target)
                        .map(|other| other.position),
                    found.name,
                )
            }
            Target::Builtin => return Ok(None),
        };
        Ok(self
            .locations(program, name, position.into_iter())
            .pop()
            .map(GotoDefinitionResponse::Scalar))
    }

    pub fn references(&self, params: ReferenceParams) -> Answer<Option<Vec<Location>>> {
        let cursor = self.cursor(&params.text_document_position)?;
        Ok(cursor
            .name()
            .map(|found| self.all_uses(&cursor, found, params.context.include_declaration)))
    }

    fn all_uses(
        &self,
        cursor: &Cursor<'_>,
        found: Occurrence,
        with_declaration: bool,
    ) -> Vec<Location> {
        let Occurrence { name, target, .. } = found;
        let locate = |program, names: &[Occurrence], target| {
            let wanted = names.iter().filter(|other| {
                other.target == target
                    && other.name == name
                    && (with_declaration || !other.is_declaration)
            });
            self.locations(program, name, wanted.map(|other| other.position))
        };
        let (Target::Definition(id) | Target::Member(id, _)) = target else {
            return locate(cursor.program, &cursor.names, target);
        };
        let owner = cursor.program.definition(id);
        let mut locations = locate(cursor.program, &uses(cursor.program, name, target), target);

        // Files that import its module see it too, in programs of their own.
        let importers = self.closed_importers(name, owner);
        for analysis in self
            .analyses()
            .chain(&importers)
            .filter(|other| !std::ptr::eq(other.program(), cursor.program))
        {
            let program = analysis.program();
            let module = analysis
                .file_at(owner.source().path.as_ref())
                .and_then(|file| program.module_of(file));
            let same = module
                .and_then(|module| program.lookup(module, owner.name))
                .filter(|same| same.kind == owner.kind);
            if let Some(same) = same {
                let target = if let Target::Member(..) = target {
                    Target::Member(same.id, name)
                } else {
                    Target::Definition(same.id)
                };
                locations.extend(locate(program, &uses(program, name, target), target));
            }
        }
        locations.sort_by(|a, b| (&a.uri, a.range.start).cmp(&(&b.uri, b.range.start)));
        locations.dedup();
        locations
    }

    /// The programs of the project's unopened files that could be using `name`.
    fn closed_importers(&self, name: Name, owner: &Definition) -> Vec<Analysis> {
        let mut roots: BTreeSet<_> = self.roots.iter().map(|root| identity(root)).collect();
        let home = identity(Path::new(&owner.source().path));
        if home.is_absolute() && !roots.iter().any(|root| home.starts_with(root)) {
            // The folder of a file that was never given a path is `/`, which is no project.
            roots.extend(home.parent().filter(|folder| folder.parent().is_some()).map(Into::into));
        }
        let is_shown = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let entries = roots.iter().flat_map(|root| {
            let entries = walkdir::WalkDir::new(root).follow_links(true).into_iter();
            entries.filter_entry(is_shown).take(MAX_SEARCHED).flatten()
        });
        let paths = entries
            .filter(|entry| entry.path().extension().is_some_and(|extension| extension == "flan"));
        let paths: BTreeSet<_> = paths.map(|entry| identity(entry.path())).collect();
        let paths = paths.into_iter().filter(|path| !self.is_open(path));
        let may_use = |text: String| text.contains("import") && text.contains(name.text());
        let paths = paths.filter(|path| std::fs::read_to_string(path).is_ok_and(may_use));
        paths
            .filter_map(|path| Analysis::new(&self.compiler, &path, self.unsaved.clone()).ok())
            .collect()
    }

    fn renamable(&self, cursor: &Cursor<'_>) -> Answer<Occurrence> {
        let found = cursor.name().ok_or("there is no name here")?;
        let is_own = match found.target {
            Target::Local(_) => !cursor.source.path.starts_with("std:"),
            Target::Definition(id) | Target::Member(id, _) => {
                let definition = cursor.program.definition(id);
                !is_shipped(definition) && self.uri(&definition.source().path).is_some()
            }
            Target::Builtin => false,
        };
        if is_own {
            Ok(found)
        } else {
            Err(format!("`{}` is part of Flan, and cannot be renamed", found.name))
        }
    }

    pub fn prepare_rename(
        &self,
        at: TextDocumentPositionParams,
    ) -> Answer<Option<PrepareRenameResponse>> {
        let cursor = self.cursor(&at)?;
        let found = self.renamable(&cursor)?;
        Ok(Some(PrepareRenameResponse::Range(
            cursor.lines.name_range(found.position, found.name.text()),
        )))
    }

    pub fn rename(&self, params: RenameParams) -> Answer<Option<WorkspaceEdit>> {
        let cursor = self.cursor(&params.text_document_position)?;
        let found = self.renamable(&cursor)?;
        let new = match read_atom(&params.new_name) {
            Ok(Kind::Symbol(new)) if new.spelling() == Spelling::Plain => new,
            _ => return Err(format!("`{}` is not a plain name", params.new_name)),
        };
        if new.text().contains([':', '$', '\\']) {
            return Err(format!("`{new}` could not be named in a format string"));
        }
        if new != found.name && is_taken(&cursor, found.target, new) {
            return Err(format!("`{new}` is already in use here"));
        }
        let mut changes = HashMap::<_, Vec<_>>::new();
        for Location { uri, range } in self.all_uses(&cursor, found, true) {
            changes.entry(uri).or_default().push(TextEdit::new(range, new.to_string()));
        }
        Ok(Some(WorkspaceEdit::new(changes)))
    }
}
