//! What to do about a call that has the wrong shape.

use flan_syntax::{Edit, Form, Hint, Kind, Piece, Span};

use crate::advice::{Path, field_read, for_misshapen, head, shown};
use crate::checker::Checker;
use crate::{Declaration, Definition, ModuleId, Type};

const INFIX: [&str; 15] =
    ["+", "-", "*", "/", "%", "<", "<=", ">", ">=", "==", "!=", "+=", "-=", "*=", "/="];

fn swapped(first: &Form<'_>, second: &Form<'_>) -> Vec<Edit> {
    let [first, second] = [first, second].map(|form| form.span.position);
    let replaced = |old, new| Edit::Replace(old, vec![Piece::Forms(new, new)]);
    vec![replaced(first, second), replaced(second, first)]
}

impl<'a> Checker<'a> {
    /// For a form of Flan's that has the shape that another language gives it.
    #[cold]
    pub(crate) fn misshapen_hint(&self, form: &Form<'_>) -> Option<Hint> {
        for_misshapen(&self.written(form.span).filter(|it| it.form().same_as(form))?)
    }

    /// For one of two arguments, if the call would be right with them the other way round.
    pub(super) fn swapping_hint(&mut self, argument: &Path<'a>) -> Option<Hint> {
        let call = argument.parent().filter(|it| !it.is_step())?.form();
        let &[name, first, second] = call.list()? else { return None };
        let kind = Kind::List(self.arena.alloc_slice_copy(&[name, second, first]));
        self.probe_value(self.arena.alloc(Form { kind, ..*call }))?;
        let result = format!("({name} {} {})", shown(&second), shown(&first));
        let hint = Hint::from(format!("the arguments go in the other order: {result}"));
        Some(hint.with_fix("Swap the arguments", Some(swapped(&first, &second))))
    }

    /// For a call with too few or too many arguments.
    #[cold]
    pub(in crate::body) fn arity_hint(&self, form: &Form<'_>, callee: &Definition) -> Hint {
        let Some([name, given @ ..]) = form.list() else { unreachable!("a call has a head") };
        if let Some(hint) = self.misshapen_hint(form).filter(|_| callee.module == ModuleId::PRELUDE)
        {
            return hint;
        }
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
        if let Some(hint) = around.and_then(|cond| for_misshapen(&cond)) {
            return hint;
        }
        let call = call.map(|call| call.form());
        match call.and_then(Form::list) {
            Some([whole, Form { kind: Kind::Keyword(field), .. }]) => {
                field_read(call.expect("it is that list"), whole, *field)
            }
            Some([place, equals, _]) if equals.is_symbol("=") => {
                format!("assign with (set {0} ...), or compare with (= {0} ...)", shown(place))
                    .into()
            }
            Some([left, operator, right])
                if operator.symbol().is_some_and(|it| INFIX.contains(&it.text())) =>
            {
                let result = format!("({operator} {} {})", shown(left), shown(right));
                Hint::from(format!("the operator comes first: {result}"))
                    .with_fix(format!("Write {result}"), Some(swapped(left, operator)))
            }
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
