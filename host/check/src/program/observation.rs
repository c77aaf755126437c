//! The program's tests, and the functions that are traced.

use std::collections::BTreeSet;

use flan_syntax::Name;

use super::{DefId, DefKind, Definition, Program, Role};

/// What a test's name ends with, so that it can be named after the function that it tests.
pub(super) const TEST_SUFFIX: &str = "[test]";

impl Definition {
    /// Its name as the source has it.
    pub fn written_name(&self) -> &'static str {
        let name = self.name.text();
        name.strip_suffix(TEST_SUFFIX).filter(|_| self.role == Role::Test).unwrap_or(name)
    }

    /// A test's body, as something that can be run and then leaves no trace in the program.
    pub fn as_test_expression(&self) -> Self {
        let (id, kind) = (DefId::EXPRESSION, DefKind::Expression);
        let mut expression = Self::new(id, self.module, self.name, kind, self.origin.clone());
        (expression.role, expression.position) = (Role::Test, self.position);
        expression
    }
}

impl Program {
    /// In the order of their files, and then as they are written.
    pub fn tests(&self) -> Vec<&Definition> {
        let mut tests =
            Vec::from_iter(self.definitions_at_hand().filter(|it| it.role == Role::Test));
        tests.sort_by_key(|test| (test.module, test.start()));
        tests
    }

    /// Whether `flan check` and editors check a definition even if nothing uses it.
    pub fn is_always_checked(&self, definition: &Definition) -> bool {
        definition.role == Role::Test || !self.is_on_demand(definition)
    }

    /// A test's name, with its module.
    pub fn test_name(&self, test: &Definition) -> String {
        [&self.module(test.module).identity.prefix, test.written_name()].concat()
    }

    /// Whether a function shows its calls: it is among those that are traced, or its generic is.
    #[inline]
    pub(crate) fn is_traced(&self, function: &Definition) -> bool {
        let generic = || {
            let Role::Method { generic, .. } = function.role else { return None };
            self.resolve(function.module, generic)
        };
        !self.traced.is_empty()
            && (self.traced.contains(&function.id)
                || generic().is_some_and(|generic| self.traced.contains(&generic.id)))
    }

    pub fn traced(&self) -> &BTreeSet<DefId> {
        &self.traced
    }

    /// Makes these the functions that are traced, until a rollback. Gives those that must be rebuilt.
    pub fn set_traced(&mut self, traced: BTreeSet<DefId>) -> Vec<DefId> {
        let before = std::mem::replace(&mut self.traced, traced);
        let changed = before.symmetric_difference(&self.traced).filter_map(|&id| self.get(id));
        let mut rebuilt = Vec::new();
        for function in changed.filter(|it| it.kind == DefKind::Function) {
            rebuilt.push(function.id);
            if let Role::Generic { .. } = function.role {
                rebuilt.extend(&self.methods_named(function.name).all);
            }
        }
        self.journal.traced.get_or_insert(before);
        rebuilt
    }
}

pub(super) fn test_key(name: Name) -> Name {
    Name::new(&format!("{name}{TEST_SUFFIX}"))
}
