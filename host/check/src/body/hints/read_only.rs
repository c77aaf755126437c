//! What to do about a write to what is read-only.

use flan_syntax::{Edit, Form, Hint, Name, Span};

use crate::advice::{BindingForm, Reviewer, entry_hint, head, shown, through_pointer};
use crate::body::Want;
use crate::checker::{Checker, Reported};
use crate::tree::{Expr, ExprKind, Local, LocalId, Node};
use crate::{Known, Type};

impl<'a> Checker<'a> {
    /// The error for a write to a place whose `root` cannot be written.
    #[cold]
    pub(in crate::body) fn read_only(&mut self, root: &Expr<'a>, span: Span) -> Reported {
        const COPIES: &str = "parameters, loop variables and pattern variables";
        let temporary = |checker: &Self| {
            let path = checker.written(root.position.into()).and_then(|it| it.expression());
            let hint = path.and_then(|path| entry_hint(path.form())).unwrap_or_else(|| {
                "to change a copy, bind it with `let`; the original needs a pointer to it".into()
            });
            ("this is a temporary value, not a place".into(), hint)
        };
        let (message, hint): (String, Hint) = match root.kind {
            ExprKind::Index(..) => {
                ("a string is read-only".into(), "build the text in a (Vec u8)".into())
            }
            ExprKind::Local(local) => match self.body.locals[local.index()] {
                Local { name: Some(name), ty, .. } if ty.pointee().is_some() => (
                    format!("the pointer `{name}` is read-only, as {COPIES} are"),
                    format!(
                        "change what it points to with (deref {name}), or copy it with (let [{name} {name}] ...)"
                    )
                    .into(),
                ),
                Local { ty, .. } if ty.is_closure() => (
                    "a variable that holds a Closure cannot be changed".into(),
                    "bind the other one with a `let` of its own".into(),
                ),
                Local { name: None, .. } => temporary(self),
                Local { name: Some(name), ty, .. } => (
                    format!("`{name}` is read-only: {COPIES} are copies"),
                    self.copy_hint(local, name, ty),
                ),
            },
            ExprKind::Global(id) => (
                format!("`{}` is a constant", self.program.definition(id).name),
                "define it with `defvar` to change it".into(),
            ),
            ExprKind::Bits(_) => {
                ("a constant cannot be changed".into(), "use a local, or a `defvar`".into())
            }
            _ => temporary(self),
        };
        self.error(span, message, hint)
    }

    fn copy_hint(&mut self, local: LocalId, name: Name, ty: Type) -> Hint {
        let bound = self.body.bound_at(local).and_then(|span| self.written(span));
        let copy = format!("(let [{name} {name}] ...)");
        let Some(bound) = bound else {
            return format!("change it through a pointer, or change a copy with {copy}").into();
        };
        let home = (self.program, self.definition.module);
        let pointing = |scope, first: Vec<Edit>| {
            through_pointer(home, scope, name, ty).map(|rest| [first, rest].concat())
        };
        let copying = |scope: &[Form<'_>]| {
            let start =
                Edit::Before(scope.first()?.span.position, format!("(let [{name} {name}] "));
            Some(vec![start, Edit::After(scope.last()?.span.position, ")".into())])
        };
        let copy_title = format!("Change a copy of `{name}`");
        let (whole, scope, is_element) = match BindingForm::of(&bound) {
            BindingForm::Element { sequence, scope } => (sequence, scope, true),
            BindingForm::Part { subject, scope } => (subject, scope, false),
            BindingForm::Parameter { ty: stated, result, scope } => {
                let pointer = format!("(Ptr {stated})");
                let edits = pointing(scope, Edit::call("Ptr", stated.span.position));
                let title = format!("Take a {pointer}");
                // A function that gives no more than a verdict means to change its caller's value. And
                // growing a copy of a Vec would free the caller's storage, unless the copy is given back.
                let gives_little = result.list().is_some_and(<[_]>::is_empty)
                    || (result.is_symbol("bool") && ty.element().is_none());
                let can_grow = matches!(ty.known(), Some(Known::Vec | Known::Map));
                return if ty.is_aggregate()
                    && (gives_little || (can_grow && !result.same_as(stated)))
                {
                    Hint::from(format!("to change the caller's value, take a {pointer}"))
                        .with_fix(title, edits)
                } else {
                    let hint = format!(
                        "change a copy with {copy}, or to change the caller's value, take a {pointer}"
                    );
                    Hint::from(hint)
                        .with_fix(copy_title, copying(scope))
                        .with_fix(title, edits.filter(|_| ty.is_aggregate()))
                };
            }
            BindingForm::Counter => {
                return "only the loop changes it: count with `let` and `while`, or give `for` a step"
                    .into();
            }
            BindingForm::Let { .. } | BindingForm::Other => {
                return format!("change it through a pointer, or change a copy with {copy}").into();
            }
        };
        if let Some(place) = self.writable_place(whole, is_element) {
            if self.scope_may_move(place, local, scope) {
                let whole = shown(whole);
                let way = match place.kind {
                    ExprKind::Index(map, _) if map.ty.known() == Some(Known::Map) => {
                        format!("go through (entry {whole} key)")
                    }
                    _ if is_element => {
                        format!("write (each [i {name} {whole}] ...) and change (at {whole} i)")
                    }
                    _ => format!("give {whole} a new value with `set`"),
                };
                return format!(
                    "to change the original, {way}: a pointer might not last, since this code may \
                     grow the Vec or Map that holds it"
                )
                .into();
            }
            let edits = pointing(scope, Edit::call("addr", bound.position()));
            let through = match ty.is_aggregate() {
                true => String::new(),
                false => format!(", and write (deref {name})"),
            };
            return Hint::from(format!("to change the original, bind (addr {name}){through}"))
                .with_fix(format!("Bind (addr {name})"), edits);
        }
        match head(whole) {
            "get" => "`get` gives a copy; (entry map key) points to the Map's own value".into(),
            _ => format!(
                "it is part of a value that cannot be changed either: reach that through a \
                 pointer, and bind (addr {name}); or change a copy with {copy}"
            )
            .into(),
        }
    }

    /// An element of `whole`, or else `whole` itself, if `(addr name)` could point into it.
    fn writable_place(&mut self, whole: &'a Form<'a>, is_element: bool) -> Option<Node<'a>> {
        self.probe(|checker| {
            let node = checker.infer(whole, Want::Any)?;
            let mut place = checker.as_sequence(node)?;
            if is_element {
                let first = checker.node(ExprKind::Zero, Type::I64, whole.span)?;
                place = checker.node(ExprKind::Index(place, first), Type::I64, whole.span)?;
            }
            checker.require_writable(place, whole.span).map(|()| place)
        })
    }

    /// Whether the forms that can see `copy` might move `place`, which it was copied from. They have no
    /// tree yet, so they are checked for one, as if the copy could be written.
    fn scope_may_move(&mut self, place: Node<'a>, copy: LocalId, scope: &'a [Form<'a>]) -> bool {
        self.body.locals[copy.index()].writable = true;
        let code =
            self.quietly(|checker| checker.body_of(scope, Want::Unused, place.position.into()));
        self.body.locals[copy.index()].writable = false;
        Reviewer::new(self.program).may_move(place, &[code])
    }
}
