//! Edits for the forms of other Lisps that have any number of clauses, and so fit no pattern.

use flan_syntax::{Edit, Form, Kind, Name, Piece};

use super::habits::filled;
use super::written::{each_name, head};

fn text(text: &str) -> Piece {
    Piece::Text(text.into())
}

/// One or more forms, as they are written.
fn written(forms: &[Form<'_>]) -> Piece {
    Piece::Forms(forms[0].span.position, forms[forms.len() - 1].span.position)
}

/// One or more forms as one.
fn grouped(forms: &[Form<'_>]) -> Vec<Piece> {
    match forms {
        [_] => vec![written(forms)],
        _ => vec![text("(do "), written(forms), text(")")],
    }
}

/// Common Lisp's `(cond ((test) a) (t b c))`.
pub(super) fn cond_unbracketed(items: &[Form<'_>]) -> Option<Vec<Edit>> {
    let arm = |clause: &Form<'_>| {
        let [test, results @ ..] = clause.list().filter(|items| items.len() > 1)? else {
            return None;
        };
        let is_last = test.is_symbol("t") || test.is_symbol("else");
        let template = match (is_last, results.len()) {
            (false, _) if test.list().is_none() => return None,
            (false, 1) => "$test $results",
            (false, _) => "$test (do $results)",
            (true, 1) => ":else $results",
            (true, _) => ":else (do $results)",
        };
        let bound =
            [(Name::new("$test"), std::slice::from_ref(test)), (Name::new("$results"), results)];
        Some(filled(template, &bound, clause))
    };
    items[1..].iter().map(arm).collect()
}

/// Clojure's `(case x 1 a (2 3) b default)`, or Common Lisp's `(case x (1 a) ((2 3) b) (t c))`.
pub(super) fn case_as_match(items: &[Form<'_>]) -> Option<Vec<Edit>> {
    let [head, _, clauses @ ..] = items else { return None };
    let mut edits = vec![Edit::replace(head.span.position, "match")];
    let pattern = |keys: &Form<'_>| match keys.list() {
        _ if is_default(keys) => vec![text("_")],
        Some(only @ [_]) => vec![written(only)],
        Some(all @ [_, ..]) => vec![text("(or "), written(all), text(")")],
        _ => vec![written(&[*keys])],
    };
    if clauses.iter().all(|clause| matches!(clause.list(), Some([keys, _, ..]) if is_key(keys))) {
        for clause in clauses {
            let (keys, results) = clause.list()?.split_first()?;
            let arm = [pattern(keys), vec![text(" ")], grouped(results)].concat();
            edits.push(Edit::Replace(clause.span.position, arm));
        }
        return Some(edits);
    }
    let (arms, default) = clauses.as_chunks();
    edits.extend(arms.iter().map(|[keys, _]| Edit::Replace(keys.span.position, pattern(keys))));
    edits.extend(default.iter().map(|form| Edit::Before(form.span.position, "_ ".into())));
    Some(edits)
}

fn is_default(keys: &Form<'_>) -> bool {
    keys.is_symbol("t") || keys.is_symbol("otherwise")
}

/// Whether it could start a clause of `case`, rather than a call.
fn is_key(form: &Form<'_>) -> bool {
    match form.kind {
        Kind::Symbol(name) => name.is_capitalised() || is_default(form),
        Kind::List(keys) => keys.iter().all(is_key),
        _ => true,
    }
}

/// Clojure's `(try body... (catch Type e body...) ... (finally body...))`.
pub(super) fn try_as_handlers(form: &Form<'_>) -> Option<Vec<Edit>> {
    let (items, last) = match &form.list()?[1..] {
        [items @ .., last] if head(last) == "finally" => (items, &last.list()?[1..]),
        items => (items, &[][..]),
    };
    let start = items.iter().position(|it| head(it) == "catch").unwrap_or(items.len());
    let (body, catches) = items.split_at(start);
    let mut pieces = grouped(Some(body).filter(|body| !body.is_empty())?);
    for catch in catches {
        let [_, ty, name, results @ ..] = catch.list().filter(|_| head(catch) == "catch")? else {
            return None;
        };
        let is_any = ty.is_symbol("Exception") || ty.is_symbol("Throwable");
        let ty = if is_any { text("_") } else { written(&[*ty]) };
        let results = if results.is_empty() { text("()") } else { written(results) };
        pieces.extend([text(" ("), ty, text(" ["), written(&[*name]), text("] ")]);
        pieces.extend([results, text(")")]);
    }
    if !catches.is_empty() {
        pieces = [vec![text("(handler-case ")], pieces, vec![text(")")]].concat();
    }
    if !last.is_empty() {
        pieces = [vec![text("(do (defer "), written(last), text(") ")], pieces, vec![text(")")]]
            .concat();
    }
    Some(vec![Edit::Replace(form.span.position, pieces)])
}

/// The pairs in Common Lisp's `(let ((x 1) (y 2)) ...)`.
pub(super) fn listed_bindings<'a>(form: &Form<'a>) -> Option<Vec<&'a [Form<'a>; 2]>> {
    let bindings = form.list()?.get(1)?.list()?;
    bindings.iter().map(|binding| binding.list()?.try_into().ok()).collect()
}

/// There is none if a value would come to see an earlier variable, which only `let*` lets it.
pub(super) fn let_in_vector(form: &Form<'_>, bindings: &[&[Form<'_>; 2]]) -> Option<Vec<Edit>> {
    let [name, list, ..] = form.list()? else { return None };
    let (mut pieces, mut sees_earlier) = (vec![text("[")], false);
    for (index, &binding) in bindings.iter().enumerate() {
        each_name(&binding[1], &mut |used, _| {
            sees_earlier |= bindings[..index].iter().any(|[name, _]| name.symbol() == Some(used));
        });
        pieces.extend([text(if index == 0 { "" } else { " " }), written(binding)]);
    }
    pieces.push(text("]"));
    let edits =
        [Edit::replace(name.span.position, "let"), Edit::Replace(list.span.position, pieces)];
    (!sees_earlier || head(form) == "let*").then(|| edits.into())
}
