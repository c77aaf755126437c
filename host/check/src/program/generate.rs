//! Top-level forms that are not definitions: macro calls that generate some, and expressions.

use std::sync::Arc;

use flan_syntax::{Bump, Diagnostic, Form, OwnedForm};

use super::declare::Pending;
use super::{Batch, DefKind, Definition, Importer, Mode, Origin, Program};
use crate::checker::{Checked, Checker};

impl Program {
    /// Expands top-level macro calls until none is left. One may need what another generates, so
    /// a failure counts only once nothing else can be done.
    pub(super) fn expand_pending(&mut self, batch: &mut Batch, importer: &dyn Importer) {
        loop {
            self.invalidate(batch);
            let pending = std::mem::take(&mut batch.pending);
            let results: Vec<_> = pending.iter().map(|entry| self.expand_entry(entry)).collect();
            let is_stuck = results.iter().all(|result| !matches!(result, Ok(Some(_))));
            // The text that was sent goes first, since it may replace an earlier call.
            let is_done = is_stuck && !self.queue_stale_calls(batch);
            for (entry, result) in pending.into_iter().zip(results) {
                match result {
                    Ok(Some(parts)) => {
                        for part in parts {
                            self.enter(part, &Bump::new(), batch, importer);
                        }
                    }
                    _ if !is_done => batch.pending.push(entry),
                    Ok(None) => self.leave_expression(entry, batch),
                    Err(errors) => batch.errors.extend(errors),
                }
            }
            if is_done {
                // What is still stale is no longer generated.
                let dropped = std::mem::take(&mut batch.stale_generated);
                if dropped.is_empty() {
                    return;
                }
                dropped.into_iter().for_each(|id| self.delete(id, batch));
            }
        }
    }

    /// Queues each earlier call whose macro has changed. Returns whether there was one.
    fn queue_stale_calls(&self, batch: &mut Batch) -> bool {
        batch.stale_generated.retain(|id| !batch.sent.contains(id));
        let before = batch.pending.len();
        for stale in batch.stale_generated.iter().filter_map(|&id| self.get(id)) {
            if batch.repeated_calls.insert(stale.origin.identity()) {
                let origin = Origin { generated: None, ..stale.origin.clone() };
                let generators = Vec::new();
                batch.pending.push(Pending {
                    module: stale.module,
                    origin,
                    form: None,
                    generators,
                });
            }
        }
        batch.pending.len() > before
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
