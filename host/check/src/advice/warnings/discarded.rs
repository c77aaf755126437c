//! A value that is computed, with no effect, and then dropped.

use flan_syntax::{Diagnostic, Edit, Form, Hint, Piece};

use super::{Reviewed, Reviewer, warning};
use crate::advice::written::{WITH_VALUE, WITHOUT_VALUE};
use crate::advice::{Path, head, shown};
use crate::declaration::after_name;
use crate::tree::{Binary, Callee, ExprKind, Node};
use crate::walk::{for_each_child, for_each_detached};
use crate::{DefKind, Role, Type};

pub(super) fn find(reviewer: &mut Reviewer<'_>, code: &Reviewed<'_>, found: &mut Vec<Diagnostic>) {
    DroppedValues { reviewer, code, found }.within(code.body.code.body, false);
}

struct DroppedValues<'s, 'p, 'a> {
    reviewer: &'s mut Reviewer<'p>,
    code: &'s Reviewed<'a>,
    found: &'s mut Vec<Diagnostic>,
}

fn has_value(node: Node<'_>) -> bool {
    node.ty != Type::UNIT && !node.ty.is_absent()
}

fn may_fail(node: Node<'_>) -> bool {
    use ExprKind as E;
    let mut fails = matches!(
        node.kind,
        E::Index(..)
            | E::Slice { .. }
            | E::Call(..)
            | E::Binary(Binary::Divide | Binary::Remainder, _)
    );
    for_each_child(node, |child| fails = fails || may_fail(child));
    fails
}

impl<'a> DroppedValues<'_, '_, 'a> {
    /// With `is_handled` there is a handler around it, so code may be run to see whether it fails.
    fn within(&mut self, node: Node<'a>, mut is_handled: bool) {
        let gives_nothing = node.ty == Type::UNIT;
        is_handled |= matches!(node.kind, ExprKind::Catch(..) | ExprKind::HandlerBind(..));
        match node.kind {
            ExprKind::Block(statements) => {
                let dropped = statements.len().saturating_sub(usize::from(!gives_nothing));
                statements[..dropped].iter().for_each(|it| self.dropped(it, is_handled));
            }
            ExprKind::If(arms, otherwise) if gives_nothing => {
                self.branches(arms.iter().map(|arm| arm.1).chain([otherwise]), is_handled);
            }
            ExprKind::Match(_, arms) if gives_nothing => {
                self.branches(arms.iter().map(|arm| arm.1), is_handled);
            }
            ExprKind::Loop(repeated) => self.dropped(repeated.body, is_handled),
            ExprKind::Defer(action) => self.dropped(action, is_handled),
            ExprKind::WithArena(_, body) if gives_nothing => self.dropped(body, is_handled),
            _ => {}
        }
        for_each_child(node, |child| self.within(child, is_handled));
        for_each_detached(node, |body| self.within(body, is_handled));
    }

    /// The `false` in `(if ready (save) false)` only fills a branch.
    fn branches(&mut self, results: impl Iterator<Item = Node<'a>> + Clone, is_handled: bool) {
        let is_literal =
            |it: Node<'_>| matches!(it.kind, ExprKind::Zero | ExprKind::Bits(_) | ExprKind::Str(_));
        let is_filled = results.clone().any(|it| has_value(it) && !is_literal(it));
        let results = results.filter(|it| !(is_filled && is_literal(it)));
        results.for_each(|result| self.dropped(result, is_handled));
    }

    #[inline]
    fn dropped(&mut self, node: Node<'a>, is_handled: bool) {
        if has_value(node) && self.reviewer.is_pure(node) && !(is_handled && may_fail(node)) {
            self.found.extend(self.warning(node));
        }
    }

    #[cold]
    fn warning(&self, node: Node<'a>) -> Option<Diagnostic> {
        let path = self.code.written(node.position)?.expression()?;
        if self.code.is_macro_call(path.form()) || !self.is_plainly_dropped(&path) {
            return None;
        }
        let message = match (head(path.form()), node.kind) {
            ("=", _) => "this comparison changes nothing, and its value is not used".into(),
            (name, ExprKind::Call(..) | ExprKind::Binary(..) | ExprKind::Unary(..))
                if !name.is_empty() =>
            {
                format!("`{name}` changes nothing, and its value is not used")
            }
            _ => "this value is not used".into(),
        };
        Some(warning(self.code.definition, path.position(), message, self.hint(node, &path)))
    }

    /// Whether the user's own text drops it. A macro may use an argument twice, and `(let [_ x])`
    /// drops one on purpose.
    fn is_plainly_dropped(&self, path: &Path<'a>) -> bool {
        for (form, index) in path.around() {
            let Some(items) = form.list().filter(|_| !self.code.is_macro_call(form)) else {
                return false;
            };
            let is_last = index + 1 == items.len();
            if WITHOUT_VALUE.contains(&head(form)) || (WITH_VALUE.contains(&head(form)) && !is_last)
            {
                break;
            }
        }
        true
    }

    fn hint(&self, node: Node<'a>, path: &Path<'a>) -> Hint {
        let (form, position) = (path.form(), path.position());
        if self.code.definition.role == Role::Test && node.ty == Type::BOOL {
            return Hint::from("a test checks only what it gives to `assert`")
                .with_fix("Write `assert`", Some(Edit::call("assert", position)));
        }
        if let Some(hint) = self.as_result(node, path).or_else(|| self.as_assignment(node, form)) {
            return hint;
        }
        if let (ExprKind::Function(_), Some((parameters, _))) = (node.kind, node.ty.callable()) {
            let call = format!("({form}{})", if parameters.is_empty() { "" } else { " ..." });
            let edits = parameters.is_empty().then(|| vec![Edit::replace(position, &call)]);
            return Hint::from(format!("to call it, write {call}"))
                .with_fix(format!("Write {call}"), edits);
        }
        if head(form) == "=" {
            return "to test it, write (assert ...); to change a place, write `set`".into();
        }
        let (parent, index) = path.place();
        if parent == "cond" && path.parent().is_some_and(|it| it.is_operand()) {
            return "only a `cond` that ends with `:else` gives a value".into();
        }
        let holder =
            path.parent().filter(|it| it.form().list().is_some_and(|all| all.len() == index + 1));
        if holder.is_some_and(|it| it.is_operand()) {
            match parent {
                "when" | "unless" | "when-let" | "if" | "if-let" => {
                    return "only an `if` that has both branches gives a value".into();
                }
                "each" | "for" | "dotimes" | "while" => {
                    return "a loop gives no value: collect results with `map`, or `push` them"
                        .into();
                }
                _ => {}
            }
        }
        let is_top = path.around().count() == 1;
        let items = self.code.root().and_then(Form::list).unwrap_or_default();
        // In `(defn name [...] Result "text" ...)`, the string is item 4.
        if is_top && form.string().is_some() && index <= 4 && items[2].string().is_none() {
            let parameters = items[2].span.position;
            let moved = [
                Piece::Forms(position, position),
                Piece::Text(" ".into()),
                Piece::Forms(parameters, parameters),
            ];
            let edits =
                vec![Edit::Replace(parameters, moved.into()), Edit::Remove(position, position)];
            return Hint::from("a doc string goes right after the definition's name")
                .with_fix("Move it after the name", Some(edits));
        }
        let is_in_body = is_top || WITHOUT_VALUE.contains(&parent) || WITH_VALUE.contains(&parent);
        let edit = if is_in_body {
            Edit::Remove(position, position)
        } else {
            Edit::replace(position, "()")
        };
        Hint::from("use it or remove it; (let [_ value]) drops one on purpose")
            .with_fix("Remove it", Some(vec![edit]).filter(|_| parent != "the"))
    }

    /// `(= x 1)` for `(set x 1)`, `(+ x 1)` for `(+= x 1)`, and `(trim s)` for `(set s (trim s))`.
    fn as_assignment(&self, node: Node<'a>, form: &Form<'a>) -> Option<Hint> {
        let first = match node.kind {
            ExprKind::Compare(_, &[first, _]) if head(form) == "=" => first,
            ExprKind::Unary(_, first)
            | ExprKind::Binary(_, &[first, ..])
            | ExprKind::Call(Callee::Function(_) | Callee::C { .. }, &[first, ..])
                if first.ty == node.ty =>
            {
                first
            }
            _ => return None,
        };
        let [operator, place, rest @ ..] = form.list().filter(|_| self.code.is_writable(first))?
        else {
            return None;
        };
        let (name, at) = (shown(place), place.span.position);
        let assignment = match (head(form), rest) {
            ("=", _) => "set".into(),
            (operator @ ("+" | "-" | "*" | "/" | "%"), [_]) => format!("{operator}="),
            _ => {
                let start =
                    [Piece::Text("(set ".into()), Piece::Forms(at, at), Piece::Text(" ".into())];
                let whole =
                    [Piece::Forms(form.span.position, form.span.position), Piece::Text(")".into())];
                let edit =
                    Edit::Replace(form.span.position, start.into_iter().chain(whole).collect());
                let hint = Hint::from(format!("to keep it, write (set {name} {})", shown(form)));
                return Some(hint.with_fix(format!("Assign it to `{name}`"), Some(vec![edit])));
            }
        };
        let edits = vec![Edit::replace(operator.span.position, &assignment)];
        let hint = Hint::from(format!("to change the place, write ({assignment} {name} ...)"));
        Some(hint.with_fix(format!("Write `{assignment}`"), Some(edits)))
    }

    /// A value that was meant as the function's result.
    fn as_result(&self, node: Node<'a>, path: &Path<'a>) -> Option<Hint> {
        let Reviewed { definition, body, .. } = *self.code;
        let (root, around) = (self.code.root()?, Vec::from_iter(path.around()));
        let is_apart = |form| matches!(head(form), "fn" | "callback" | "defer" | "handler-bind");
        let is_assignment = matches!(head(path.form()), "=" | "+" | "-" | "*" | "/" | "%")
            && self.as_assignment(node, path.form()).is_some();
        if definition.kind != DefKind::Function
            || is_assignment
            || around.iter().any(|it| is_apart(it.0))
        {
            return None;
        }
        let is_last = |&(form, index): &(&Form<'_>, usize)| {
            form.items().is_some_and(|it| it.len() == index + 1)
        };
        if node.ty == body.code.result
            && matches!(path.place().0, "when" | "when-let" | "unless" | "if")
            && is_last(&around[0])
        {
            let result = format!("(return {})", shown(path.form()));
            return Some(
                Hint::from(format!("to leave the function with it, write {result}")).with_fix(
                    format!("Write {result}"),
                    Some(Edit::call("return", path.position())),
                ),
            );
        }
        let is_tail = |step: &(&Form<'_>, usize)| {
            is_last(step) && matches!(head(step.0), "defn" | "defn-" | "let" | "do")
        };
        if body.code.result != Type::UNIT || definition.is_main() || !around.iter().all(is_tail) {
            return None;
        }
        // Another module's type, or a generic's, is not written as it prints.
        let is_plain = node.ty.kind().parts().next().is_none() && !node.ty.is_aggregate();
        let is_generic = definition.checked_declaration()?.is_generic_function();
        let stated = after_name(root.list()?).get(1)?.span.position;
        let edits =
            (is_plain && !is_generic).then(|| vec![Edit::replace(stated, node.ty.to_string())]);
        let hint = Hint::from(format!("to return it, make the result type {}", node.ty));
        Some(hint.with_fix(format!("Return {}", node.ty), edits))
    }
}
