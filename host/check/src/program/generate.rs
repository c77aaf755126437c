//! Top-level forms that are not definitions: macro calls that generate some, and expressions.

use std::sync::Arc;

use flan_syntax::{Bump, Diagnostic, Form, OwnedForm};

use super::declare::Pending;
use super::{Batch, DefKind, Definition, Importer, Mode, Origin, Program};
use crate::checker::{Checked, Checker};

impl Program {
    /// Expands top-level macro calls until none is left. One may need what another generates, so
    /// a failure counts only once a whole round has changed nothing.
    pub(super) fn expand_pending(&mut self, batch: &mut Batch, importer: &dyn Importer) {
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
