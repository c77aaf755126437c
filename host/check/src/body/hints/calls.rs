//! What to do about a call that has the wrong shape.

use flan_syntax::{Edit, Form, Hint, Span};

use crate::advice::{Path, for_misshapen, head, shown};
use crate::checker::Checker;
use crate::{Declaration, Definition, Type};

impl Checker<'_> {
    /// For a call with too few or too many arguments.
    #[cold]
    pub(in crate::body) fn arity_hint(&self, form: &Form<'_>, callee: &Definition) -> Hint {
        let Some([name, given @ ..]) = form.list() else { unreachable!("a call has a head") };
        let is_named =
            |pairs: &[[Form<'_>; 2]]| pairs.iter().all(|[key, _]| key.keyword().is_some());
        if let ((pairs @ [[first, _], ..], []), true) = (given.as_chunks(), callee.kind.is_type())
            && is_named(pairs)
        {
            let (first, last) = (first.span.position, pairs[pairs.len() - 1][1].span.position);
            let edits = vec![Edit::Before(first, "{".into()), Edit::After(last, "}".into())];
            return Hint::from(format!("named fields go in braces: ({name} {{:field value ...}})"))
                .with_fix("Put the fields in braces", self.written(form.span).map(|_| edits));
        }
        let (parameters, rest) = match callee.checked_declaration() {
            Some(Declaration::Function(it) | Declaration::Extern(_, it)) => {
                (&it.parameters, it.variadic)
            }
            Some(Declaration::Struct { members, .. }) => (members, false),
            _ => return "give it a value for each field, or name some in braces".into(),
        };
        let names = String::from_iter(parameters.iter().map(|it| format!(" {}", it.name)));
        let brackets = if given.len() > parameters.len() { ", or check the brackets" } else { "" };
        format!("write ({name}{names}{}){brackets}", if rest { " ..." } else { "" }).into()
    }

    /// For a list whose head, at `span`, is a value of type `ty`.
    #[cold]
    pub(in crate::body) fn uncallable_hint(&self, ty: Type, span: Span) -> Hint {
        let call = self.written(span).and_then(|path| path.headed()).filter(|it| !it.is_step());
        let around = call.as_ref().and_then(Path::parent).filter(|it| head(it.form()) == "cond");
        if let Some(hint) = around.and_then(|cond| for_misshapen(cond.form())) {
            return hint;
        }
        match call.as_ref().and_then(|call| call.form().list()) {
            _ if ty.element().is_none() || ty == Type::STRING => {
                "a list starts with its function or operator, as in (+ a b); check the brackets"
                    .into()
            }
            Some([sequence, index]) => {
                let result = format!("(at {} {})", shown(sequence), shown(index));
                let edits = vec![Edit::Before(sequence.span.position, "at ".into())];
                Hint::from(format!("to index it, write {result}"))
                    .with_fix(format!("Write {result}"), Some(edits))
            }
            _ => "to index it, write (at sequence index)".into(),
        }
    }
}
