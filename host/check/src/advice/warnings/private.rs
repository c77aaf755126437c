//! A private definition that nothing public leads to.
//!
//! It goes by the names in the text, since a generic that is never used, or a macro's template, is
//! never checked. A local of the same name therefore hides the warning.

use flan_syntax::{Bump, Diagnostic, Edit, Hint, Name};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{MAX_CALLEES_READ, Reviewer, warning};
use crate::advice::written::{base_of, each_name};
use crate::{DefKind, Definition, ModuleId, Program, Role};

impl Program {
    /// The warnings for the unused private definitions `among` these.
    pub fn unused_definitions<'p>(
        &self,
        among: impl Iterator<Item = &'p Definition>,
    ) -> Vec<Diagnostic> {
        let suspects = among.filter(|found| self.may_be_unused(found));
        let (suspects, modules): (FxHashSet<_>, FxHashSet<_>) =
            suspects.map(|found| (found.id, found.module)).unzip();
        if modules.is_empty() {
            return Vec::new();
        }
        let mut by_module = FxHashMap::<_, Vec<_>>::default();
        for found in self.definitions().filter(|found| modules.contains(&found.module)) {
            by_module.entry(found.module).or_default().push(found);
        }
        let is_macro = |it: &Definition| it.kind == DefKind::Macro && self.is_reviewed(it);
        let has_macros = self.definitions().any(is_macro);
        let unused = by_module.into_values().flat_map(|all| self.unused_in(&all, has_macros));
        let wanted = unused.filter(|(found, _)| suspects.contains(&found.id));
        wanted.map(|(found, is_named)| unused_warning(found, is_named)).collect()
    }

    fn may_be_unused(&self, found: &Definition) -> bool {
        found.private
            && found.module != ModuleId::PRELUDE
            && !matches!(found.role, Role::Method { .. } | Role::Test)
            && !matches!(found.kind, DefKind::Import(_))
            && found.export.is_none()
            && !found.is_generated()
            && !found.is_main()
            && !found.name.text().starts_with('_')
            && self.is_reviewed(found)
    }

    /// The unused among `all` of one module, each with whether another unused one names it.
    fn unused_in<'p>(
        &'p self,
        all: &[&'p Definition],
        has_macros: bool,
    ) -> Vec<(&'p Definition, bool)> {
        let (suspects, mut reached): (Vec<_>, Vec<_>) =
            all.iter().copied().partition(|found| self.may_be_unused(found));
        let mut unreached = FxHashMap::from_iter(suspects.iter().map(|&it| (it.name, it)));
        let (mut read, mut expanded, mut arena) = (0, 0, Bump::new());
        while !unreached.is_empty() {
            let mut found = Vec::new();
            let mut reach = |name: Name| found.extend(unreached.remove(&name));
            if let Some(&next) = reached.get(read) {
                read += 1;
                names_in_text(next, &arena, &mut reach);
                arena.reset();
            } else if let Some(&next) = reached.get(expanded).filter(|_| has_macros) {
                // A macro can put a name together.
                expanded += 1;
                words(&self.expansion(next).unwrap_or_default(), &mut reach);
            } else {
                let starters = unreached.extract_if(|_, found| self.acts_at_start(found));
                found.extend(starters.map(|(_, found)| found));
                if found.is_empty() {
                    break;
                }
            }
            reached.extend(found);
        }
        let mut named = FxHashSet::default();
        for found in unreached.values() {
            names_in_text(found, &arena, &mut |name| {
                named.extend((name != found.name).then_some(name))
            });
        }
        unreached.into_values().map(|found| (found, named.contains(&found.name))).collect()
    }

    /// Whether it is a global whose initialiser has an effect.
    fn acts_at_start(&self, found: &Definition) -> bool {
        let mut reviewer = Reviewer { callees_left: MAX_CALLEES_READ, ..Reviewer::new(self) };
        found.kind.is_global()
            && reviewer.read(found.id.into(), |it, body| it.is_pure(body.code.body)) != Some(true)
    }
}

fn names_in_text(found: &Definition, arena: &Bump, visit: &mut impl FnMut(Name)) {
    match found.origin.read(arena) {
        Ok(form) => each_name(&form, &mut |name, _| visit(name)),
        Err(_) => words(found.text(), visit),
    }
}

/// Visits all that could be names, in text that may not read.
fn words(text: &str, visit: &mut impl FnMut(Name)) {
    let words = text.split(|it: char| it.is_whitespace() || "()[]{}\"`~@,:".contains(it));
    words.filter(|word| !word.is_empty()).for_each(|word| visit(base_of(Name::new(word))));
}

fn unused_warning(found: &Definition, is_named: bool) -> Diagnostic {
    let (name, noun, start) = (found.name, found.kind.noun(), found.start());
    let (message, hint) = match is_named {
        true => ("is used only by what is never used", "remove it with its users".into()),
        false => (
            "is never used",
            Hint::from("remove it, make it public, or start its name with `_`")
                .with_fix(format!("Remove `{name}`"), Some(vec![Edit::Remove(start, start)])),
        ),
    };
    warning(found, found.position, format!("the private {noun} `{name}` {message}"), hint)
}
