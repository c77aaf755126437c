//! The hints that depend on types and on the locals in scope. They are worked out only for an error.

mod calls;
mod conversions;
mod directives;
mod read_only;

use std::cell::OnceCell;

use flan_syntax::{Edit, Form, Hint, Name, Span};

use super::Want;
use crate::advice::{Path, for_keyword_call, shown};
use crate::checker::{Checked, Checker, Reported};
use crate::tree::Node;

/// Past so many errors in one definition, hints come without fixes, since each may read all of it.
const MAX_ERRORS_FIXED: usize = 50;

#[derive(Default)]
pub(crate) struct Hinting<'a> {
    /// The definition's form, once a hint has needed it.
    root: OnceCell<Option<&'a Form<'a>>>,
    /// Whether code is being checked again for a hint's sake, so that its errors will be dropped.
    is_probing: bool,
}

impl<'a> Checker<'a> {
    /// For a check whose errors will not be shown.
    pub(crate) fn without_hints(mut self) -> Self {
        self.body.hinting.is_probing = true;
        self
    }

    /// The form at `span`, if a fix could edit it.
    #[cold]
    pub(crate) fn written(&self, span: Span) -> Option<Path<'a>> {
        let Hinting { root, is_probing } = &self.body.hinting;
        if span.expansion != 0
            || *is_probing
            || self.is_shipped()
            || self.errors.len() > MAX_ERRORS_FIXED
        {
            return None;
        }
        Path::to((*root.get_or_init(|| self.definition.written(self.arena)))?, span.position)
    }

    #[cold]
    pub(super) fn keyword_as_value(&mut self, name: Name, span: Span) -> Reported {
        let path = self.written(span);
        let call = path.as_ref().and_then(Path::headed).filter(|it| !it.is_step());
        let hint = match (
            call.and_then(|it| for_keyword_call(it.form())),
            path.map(|it| it.place()),
        ) {
            (Some(hint), _) => hint,
            (None, Some(("cond", index))) if index % 2 == 1 => {
                Hint::from("the last arm of `cond` starts with `:else`")
                    .with_fix("Write `:else`", Some(vec![Edit::replace(span.position, ":else")]))
            }
            (None, Some(("->" | "->>", 2..) | ("map" | "filter", 1))) => {
                let edits = vec![Edit::replace(span.position, format!(".{name}"))];
                Hint::from(format!("the function that reads a field is .{name}"))
                    .with_fix(format!("Write .{name}"), Some(edits))
            }
            (None, Some(("get" | "update", 2))) => format!(
                "a struct's field is the place p.{name}; a Map's keys are values, such as strings"
            )
            .into(),
            _ => "a keyword names a field, a loop or a restart; for a set of values, use `defenum`"
                .into(),
        };
        self.error(span, format!("`:{name}` is not a value"), hint)
    }

    /// For the `i` of `(at i xs)`.
    #[cold]
    pub(super) fn misplaced_index_hint(&mut self, span: Span) -> Option<Hint> {
        let path = self.written(span).filter(|it| it.place() == ("at", 1))?;
        self.swapping_hint(&path)
    }

    /// For `(inc i)` as a statement, where `assignment` is `+=`.
    #[cold]
    pub(super) fn step_hint(&mut self, assignment: &str, form: &Form<'_>) -> Hint {
        let written = self.written(form.span).map(|path| path.form());
        let Some([head, place]) = written.filter(|it| it.same_as(form)).and_then(Form::list) else {
            return format!("write ({assignment} place 1)").into();
        };
        let result = format!("({assignment} {} 1)", shown(place));
        let edits = vec![
            Edit::replace(head.span.position, assignment),
            Edit::After(place.span.position, " 1".into()),
        ];
        if !self.probe_value(place).is_some_and(|node| node.is_place()) {
            return "use its value, or remove it".into();
        }
        Hint::from(format!("write {result}")).with_fix(format!("Write {result}"), Some(edits))
    }

    /// Whether `check` passes, and with what. It leaves no error.
    fn probe<T>(&mut self, check: impl FnOnce(&mut Self) -> Checked<T>) -> Option<T> {
        let errors = self.errors.len();
        self.quietly(|checker| check(checker).ok().filter(|_| checker.errors.len() == errors))
    }

    /// Runs `check`, and drops its errors.
    fn quietly<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let (errors, expanded) = (self.errors.len(), std::mem::take(&mut self.expanded));
        let was_probing = std::mem::replace(&mut self.body.hinting.is_probing, true);
        let result = check(self);
        self.body.hinting.is_probing = was_probing;
        self.errors.truncate(errors);
        self.expanded = expanded;
        result
    }

    fn probe_value(&mut self, form: &'a Form<'a>) -> Option<Node<'a>> {
        self.probe(|checker| checker.infer(form, Want::Any))
    }
}
