//! A known variable keeps its value when it is defined again. This tells when its first value has
//! been edited, and reads `(reinitialise name)`, which sets it to that value.

use std::sync::Arc;

use flan_syntax::{Bump, Diagnostic, FileId, Form, Kind, Name, OwnedForm, Position, Spelling};

use super::forms::rewritten;
use super::{DefKind, Definition, Generated, ModuleId, Origin, Program};
use crate::body::GlobalParts;
use crate::checker::Checker;

const REINITIALISE: &str = "reinitialise";

impl Definition {
    /// Whether this variable is given a first value, and another than `before` was.
    pub fn starts_otherwise_than(&self, before: &Self, program: &Program) -> bool {
        let arena = Bump::new();
        match [self, before].map(|variable| variable.first_value(program, &arena)) {
            [Some(now), Some(before)] => !now.same_as(&before),
            [now, _] => now.is_some(),
        }
    }

    fn global_parts<'a>(
        &'a self,
        program: &'a Program,
        arena: &'a Bump,
    ) -> Option<GlobalParts<'a>> {
        let mut checker = Checker::new(program, self, arena);
        checker.read().and_then(|form| checker.global_parts(form)).ok()
    }

    /// Each `fn` in it is left empty, since an edit of one takes effect by itself.
    fn first_value<'a>(&'a self, program: &'a Program, arena: &'a Bump) -> Option<Form<'a>> {
        let value = self.global_parts(program, arena)?.value?;
        Some(rewritten(value, arena, &|form| match form.list() {
            Some(items @ [head, ..]) if head.is_symbol("fn") || head.is_symbol("callback") => {
                form.with_items(&items[..1])
            }
            _ => form,
        }))
    }
}

impl Program {
    /// The code that gives a variable its first value again, as it is sent to the main module.
    pub fn reinitialising_code(&self, variable: &Definition) -> String {
        let aliases = self.module(ModuleId::MAIN).aliases.keys();
        let leads_there =
            |alias: &&Name| self.imported(ModuleId::MAIN, **alias) == Some(variable.module);
        match aliases.filter(leads_there).map(|alias| alias.text()).min() {
            Some(alias) => format!("({REINITIALISE} {alias}/{})", variable.name),
            None => format!("({REINITIALISE} {})", self.qualified_name(variable)),
        }
    }

    /// Turns `(reinitialise name)` into a `set` in the variable's own module. Any other expression
    /// stays as it is.
    pub(super) fn with_reinitialising(
        &self,
        expression: Definition,
    ) -> Result<Definition, Box<Diagnostic>> {
        let arena = Bump::new();
        let head = expression.origin.first_items(1, &arena).unwrap_or_default().first();
        if !head.is_some_and(|head| head.is_symbol(REINITIALISE))
            || self.lookup(expression.module, Name::new(REINITIALISE)).is_some()
        {
            return Ok(expression);
        }
        let found = match expression.origin.read(&arena)?.list() {
            Some([_, name]) => {
                name.symbol().and_then(|name| self.anywhere(expression.module, name))
            }
            _ => None,
        };
        let Some(variable) = found.filter(|found| found.kind == DefKind::Variable) else {
            let error = Diagnostic::new(expression.start(), "this names no `defvar`")
                .with_hint(format!("write ({REINITIALISE} name), or ({REINITIALISE} import/name)"));
            return Err(Box::new(Diagnostic {
                source: Some(expression.source().clone()),
                ..error
            }));
        };

        let whole = variable.origin.read(&arena)?;
        let items = whole.list().expect("a definition is a list");
        // The first file is the prelude's, so no definition of the user's hides a name written there.
        let span = Position::new(FileId(1), 1, 1).into();
        let built_in = |name| Form { span, kind: Kind::Symbol(Name::new(name)) };
        let value = match variable.global_parts(self, &arena) {
            Some(GlobalParts { value: Some(value), .. }) => *value,
            Some(GlobalParts { ty: Some(ty), .. }) => {
                whole.with_items(arena.alloc([built_in("zero"), *ty]))
            }
            // Its own error is reported with it.
            _ => return Ok(expression),
        };
        let name = Form { span: variable.position.into(), ..items[1] };
        let form = OwnedForm::new(&whole.with_items(arena.alloc([built_in("set"), name, value])));
        let expansions = variable.origin.expansions().into();
        let generated = Some(Arc::new(Generated { form, expansions, pass: 0, seed: None }));
        let origin = Origin { generated, ..variable.origin.clone() };
        let mut expression = Definition::expression_from(variable.module, origin);
        expression.name = variable.name;
        Ok(expression)
    }

    /// The variable whose first value an expression computes again, if it does.
    pub fn reinitialised_by(&self, expression: &Definition) -> Option<&Definition> {
        let found = self.lookup(expression.module, expression.name)?;
        (found.origin.identity() == expression.origin.identity()).then_some(found)
    }

    /// What `name` is in `module`, or else in the module that it starts with, private or not.
    fn anywhere(&self, module: ModuleId, name: Name) -> Option<&Definition> {
        let Spelling::Qualified { module: alias, name } = name.spelling() else {
            return self.lookup(module, name);
        };
        let by_prefix = || {
            let mut loaded = self.modules().map(|(id, _)| id);
            loaded
                .find(|&id| self.module(id).identity.prefix.strip_suffix('/') == Some(alias.text()))
        };
        self.lookup(self.imported(module, alias).or_else(by_prefix)?, name)
    }
}
