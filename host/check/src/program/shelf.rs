//! The definitions of a header that a build has not yet asked for.
//!
//! SDL2 and OpenGL have 16,000, and entering them all would take longer than compiling a small
//! program. So they only get their numbers, and each is made when it is first looked up. A live
//! program enters them all, since its changes work on the table itself.

use std::sync::{Arc, OnceLock};

use flan_syntax::{Bump, Extent, FileId, Name, Position, Source};
use rustc_hash::FxHashMap;

use super::declare::Pending;
use super::{Batch, DefId, DefKind, Definition, Importer, ModuleId, Origin, Program};

/// The forms that need nothing in the table but their kind and name. Nearly all of a header's are such.
const PLAIN_HEADS: [(&str, DefKind); 5] = [
    ("(defconst ", DefKind::Constant),
    ("(defextern ", DefKind::Extern),
    ("(deftype ", DefKind::Alias),
    ("(defmissing ", DefKind::Missing),
    ("(defn ", DefKind::Function),
];

pub(super) struct Shelf {
    pub module: ModuleId,
    source: Arc<Source>,
    /// In the order of their numbers.
    items: Vec<Item>,
    indices: FxHashMap<&'static str, u32>,
}

struct Item {
    id: DefId,
    kind: DefKind,
    name: &'static str,
    name_column: u32,
    extent: Extent,
    definition: OnceLock<Box<Definition>>,
}

impl Shelf {
    fn take<'s>(&self, item: &'s Item) -> &'s Definition {
        item.definition.get_or_init(|| {
            let Item { id, kind, name, name_column, extent, .. } = *item;
            let origin = Origin { source: self.source.clone(), extent, generated: None };
            let mut definition = Definition::new(id, self.module, Name::new(name), kind, origin);
            let start = extent.position;
            definition.position = Position::new(start.file(), start.line(), name_column);
            Box::new(definition)
        })
    }
}

/// The forms of a text in which each starts a line, and no other line starts with a bracket.
fn extents(source: &Source) -> impl Iterator<Item = Extent> {
    let (text, file) = (source.text.as_bytes(), source.start.file());
    let (mut start, mut position) = (0, source.start);
    let lines = memchr::memchr_iter(b'\n', text).zip(2..);
    lines.filter(|&(end, _)| matches!(text.get(end + 1), None | Some(b'('))).map(
        move |(end, next_line)| {
            let extent = Extent { start, end: end as u32, position };
            (start, position) = (extent.end + 1, Position::new(file, next_line, 1));
            extent
        },
    )
}

impl Program {
    /// As [`Self::enter_file`], for the text that was made from a header.
    pub(super) fn shelve_file(
        &mut self,
        file: FileId,
        bytes: Vec<u8>,
        batch: &mut Batch,
        importer: &dyn Importer,
    ) {
        let Some((module, source)) = self.load_text(file, bytes, batch) else { return };
        // The names in it last as interned ones do.
        let text: &'static str = &Box::leak(Box::new(source.clone())).text;
        let (mut items, arena) = (Vec::new(), Bump::new());
        for extent in extents(&source) {
            let form = &text[extent.range()];
            let Some(&(head, kind)) = PLAIN_HEADS.iter().find(|(head, _)| form.starts_with(head))
            else {
                let origin = Origin { source: source.clone(), extent, generated: None };
                let entry = Pending { module, origin, form: None, generators: Vec::new() };
                self.enter(entry, &arena, batch, importer);
                continue;
            };
            let rest = &form[head.len()..];
            let name = &rest[..memchr::memchr2(b' ', b'\n', rest.as_bytes()).unwrap_or(rest.len())];
            let (id, name_column) = (DefId(self.definitions.len() as u32), head.len() as u32 + 1);
            self.definitions.push(None);
            items.push(Item { id, kind, name, name_column, extent, definition: OnceLock::new() });
        }
        let indices = items.iter().map(|item| item.name).zip(0..).collect();
        self.shelves.push(Shelf { module, source, items, indices });
    }

    fn shelf_of(&self, module: ModuleId) -> Option<&Shelf> {
        self.shelves.iter().find(|shelf| shelf.module == module)
    }

    #[cold]
    pub(super) fn shelved(&self, id: DefId) -> Option<&Definition> {
        self.shelves.iter().find_map(|shelf| {
            let index = shelf.items.binary_search_by_key(&id, |item| item.id).ok()?;
            Some(shelf.take(&shelf.items[index]))
        })
    }

    #[inline]
    pub(super) fn shelved_as(&self, module: ModuleId, name: Name) -> Option<&Definition> {
        let shelf = self.shelf_of(module)?;
        Some(shelf.take(&shelf.items[*shelf.indices.get(name.text())? as usize]))
    }

    pub(crate) fn has_shelved(&self, kind: DefKind) -> bool {
        self.shelves.iter().flat_map(|shelf| &shelf.items).any(|item| item.kind == kind)
    }

    /// Each name that `module` defines, or once did.
    pub(super) fn names_of(&self, module: ModuleId) -> impl Iterator<Item = Name> {
        let shelved = self.shelf_of(module).into_iter().flat_map(|shelf| &shelf.items);
        self.module(module).names.keys().copied().chain(shelved.map(|item| Name::new(item.name)))
    }

    /// Those of [`Self::definitions`] that have been made: all but a header's that nothing has looked at.
    pub fn definitions_at_hand(&self) -> impl Iterator<Item = &Definition> {
        let shelved = self.shelves.iter().flat_map(|shelf| &shelf.items);
        let taken = shelved.filter_map(|item| item.definition.get().map(Box::as_ref));
        self.entries().filter(|found| found.kind != DefKind::Expression).chain(taken)
    }
}
