//! The options of an `import`. `:refer` lets a file use another's names as its own, and `:export` also
//! passes them on to the files that import it.
//!
//! Nothing is copied: a name that a module does not define is looked for through those imports each
//! time, so files that export each other need no order.

use flan_syntax::{Diagnostic, Form, Kind, Name, Span};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::declare::Pending;
use super::{Batch, DefKind, Definition, Dependency, Key, ModuleId, Program};
use crate::advice::{closest, did_you_mean};
use crate::checker::{Checked, Checker};
use crate::names::Meaning;

const HINT: &str = "after the path, write :refer or :export, then [name ...] or :all";

#[derive(Default, PartialEq)]
pub(crate) struct Opening {
    referred: Selection,
    exported: Selection,
}

#[derive(Default, PartialEq)]
struct Selection {
    is_all: bool,
    listed: FxHashSet<Name>,
}

/// From where a module's names are seen.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Inside,
    Outside,
}

impl Opening {
    pub(super) fn has_option(keyword: &Form<'_>) -> bool {
        matches!(keyword.keyword().map(Name::text), Some("refer" | "export"))
    }

    pub(super) fn read(entry: &Pending, options: &[Form<'_>]) -> Result<Self, Box<Diagnostic>> {
        let mut opening = Self::default();
        for option in options.chunks(2) {
            let selection = match option[0].keyword().map(Name::text) {
                Some("refer") => &mut opening.referred,
                Some("export") => &mut opening.exported,
                _ => {
                    let message = format!("`import` has no option `{}`", option[0]);
                    return Err(entry.error(option[0].span, message, HINT));
                }
            };
            match option.get(1).map(|names| names.kind) {
                Some(Kind::Keyword(name)) if name.text() == "all" => selection.is_all = true,
                Some(Kind::Vector(names)) => {
                    for name in names {
                        selection.listed.insert(entry.plain_name(name)?);
                    }
                }
                _ => return Err(entry.error(option[0].span, "this option has no names", HINT)),
            }
        }
        Ok(opening)
    }

    fn selections(&self, side: Side) -> impl Iterator<Item = &Selection> {
        [&self.exported].into_iter().chain((side == Side::Inside).then_some(&self.referred))
    }

    pub(super) fn lists(&self, name: Name, side: Side) -> bool {
        self.selections(side).any(|selection| selection.listed.contains(&name))
    }

    pub(super) fn takes_all(&self, side: Side) -> bool {
        self.selections(side).any(|selection| selection.is_all)
    }
}

impl Program {
    /// A module's imports that have options, each with the module that it leads to.
    fn openings(
        &self,
        module: ModuleId,
    ) -> impl Iterator<Item = (&Definition, &Opening, ModuleId)> {
        self.module(module).opened.iter().filter_map(|&id| {
            let import = self.get(id)?;
            let DefKind::Import(target) = import.kind else { return None };
            Some((import, import.opening.as_deref()?, target))
        })
    }

    /// What a name that `module` does not define leads to through its imports. More than one is an
    /// ambiguity. `look` is told of each name that the answer depends on.
    pub(crate) fn passed_on(
        &self,
        module: ModuleId,
        name: Name,
        side: Side,
        mut look: impl FnMut(Key),
    ) -> SmallVec<[&Definition; 1]> {
        let (mut found, mut seen) = (SmallVec::new(), FxHashSet::default());
        let mut waiting = SmallVec::<[_; 2]>::from_buf_and_len([(module, side); 2], 1);
        while let Some((module, side)) = waiting.pop() {
            // An import that lists a name goes before those that take all.
            let is_listed = self.openings(module).any(|(_, it, _)| it.lists(name, side));
            for (import, opening, target) in self.openings(module) {
                let offers_it =
                    if is_listed { opening.lists(name, side) } else { opening.takes_all(side) };
                if !offers_it {
                    continue;
                }
                look(import.key());
                look((target, name));
                match self.lookup(target, name) {
                    _ if !seen.insert(target) => {}
                    Some(defined) if !is_listed && self.yields_to_prelude(defined) => {}
                    Some(defined) => found.extend((!defined.private).then_some(defined)),
                    None => waiting.push((target, Side::Outside)),
                }
            }
        }
        found
    }

    /// What `module` defines as `name`, or else has from its imports.
    pub(crate) fn offered(&self, module: ModuleId, name: Name, side: Side) -> Option<&Definition> {
        self.lookup(module, name).or_else(|| self.passed_on(module, name, side, drop).pop())
    }

    /// Every definition that `module` has from its imports, in a fixed order.
    pub(crate) fn all_passed_on(&self, module: ModuleId, side: Side) -> Vec<&Definition> {
        let (mut reached, mut waiting) = (FxHashSet::default(), vec![module]);
        while let Some(module) = waiting.pop() {
            let targets = self.openings(module).map(|(.., target)| target);
            waiting.extend(targets.filter(|&target| reached.insert(target)));
        }
        let names = reached.into_iter().flat_map(|module| self.names_of(module));
        let names = names.filter(|&name| self.lookup(module, name).is_none());
        let mut all =
            Vec::from_iter(names.flat_map(|name| self.passed_on(module, name, side, drop)));
        all.sort_unstable_by_key(|found| found.id);
        all.dedup_by_key(|found| found.id);
        all
    }

    /// Outdates the code in which a name has come to mean what an import passes on. Returns whether
    /// there was such an import.
    pub(super) fn follow_openings(&mut self, batch: &mut Batch) -> bool {
        let mut modules = std::mem::take(&mut batch.opened);
        modules.sort_unstable();
        modules.dedup();
        for &module in &modules {
            let passed_on = self.all_passed_on(module, Side::Inside);
            for name in Vec::from_iter(passed_on.into_iter().map(|found| found.name)) {
                self.outdate_lookups((module, name), batch);
            }
        }
        !modules.is_empty()
    }
}

impl<'a> Checker<'a> {
    /// What a name that `module` does not define means through its imports.
    #[inline(always)]
    pub(crate) fn imported_meaning(
        &mut self,
        module: ModuleId,
        name: Name,
        side: Side,
        span: Span,
    ) -> Checked<Option<&'a Definition>> {
        if self.program.module(module).opened.is_empty() {
            return Ok(None);
        }
        self.passed_on_meaning(module, name, side, span)
    }

    #[inline(never)]
    fn passed_on_meaning(
        &mut self,
        module: ModuleId,
        name: Name,
        side: Side,
        span: Span,
    ) -> Checked<Option<&'a Definition>> {
        let program = self.program;
        match *program.passed_on(module, name, side, |key| self.depend(key, Dependency::Interface))
        {
            [first, second, ..] => {
                let error = self
                    .diagnostic(span, format!("two imports bring in `{name}`"))
                    .with_note(first.position, "one is defined here")
                    .with_note(second.position, "the other is defined here")
                    .with_hint(format!(
                        "put its import's name before it, or list it there, as in :refer [{name}]"
                    ));
                Err(self.report(error))
            }
            ref found => Ok(found.first().copied()),
        }
    }

    /// Checks that each name which an import lists is there to be had.
    pub(crate) fn check_opening(&mut self, form: &Form<'_>, target: ModuleId) {
        let lists = form.list().unwrap_or_default().iter().filter_map(Form::vector);
        for listed in lists.flatten() {
            self.check_listed(listed, target).ok();
        }
    }

    fn check_listed(&mut self, listed: &Form<'_>, target: ModuleId) -> Checked<()> {
        let (program, own, span) = (self.program, self.definition.module, listed.span);
        let Some(name) = listed.symbol() else { return Ok(()) };
        self.depend((own, name), Dependency::Interface);
        let Some(found) = self.public_meaning(target, self.definition.name, name, span)? else {
            let names = program.names_of(target);
            let names =
                names.filter(|&it| program.lookup(target, it).is_some_and(|it| !it.private));
            let hint = match closest(name.text(), names.map(|it| it.text())) {
                Some(meant) => did_you_mean(name, meant),
                None => "define it there, or take it out of this list".into(),
            };
            let message = format!("the import `{}` has no `{name}`", self.definition.name);
            return Err(self.error(span, message, hint));
        };
        self.observe_meaning(name, span, Meaning::Definition(found));
        let Some(defined) = program.lookup(own, name) else { return Ok(()) };
        let error = self
            .diagnostic(span, format!("this file defines `{name}` itself"))
            .with_note(defined.position, "it is defined here")
            .with_hint("take it out of this list, or rename the definition");
        Err(self.report(error))
    }
}
