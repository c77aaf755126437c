//! A `let` variable that is never read, and a write that only changes a copy.
//!
//! Parameters, loop variables and pattern variables get no warning for being unused: the form that
//! binds them needs them, and their names say what is ignored.

use std::cell::OnceCell;

use flan_syntax::{Diagnostic, Edit, Form, Hint, Name, Position};
use rustc_hash::{FxHashMap, FxHashSet};

use super::accesses::{Accesses, Variable};
use super::temporaries::{self, is_unwrapping};
use super::{Reviewed, Reviewer, warning};
use crate::advice::written::each_name;
use crate::advice::{BindingForm, Path, head, shown, through_pointer};
use crate::tree::{Callee, ExprKind, LocalId, Node};
use crate::walk::for_each_descendant;
use crate::{DefKind, Type};

const POINTERS_GO_STALE: &str = "a pointer into a Vec lasts only until the Vec grows";

/// Where a variable's first value is from.
#[derive(Clone, Copy)]
enum Provenance<'a> {
    Place(Node<'a>),
    /// What an Option held, as from `get`.
    Unwrapped,
    /// A constant, or what a function gave. It may be a copy of something, or made to be changed.
    Given,
    Made,
}

pub(super) fn find(reviewer: &mut Reviewer<'_>, code: &Reviewed<'_>, found: &mut Vec<Diagnostic>) {
    let Accesses { mut variables, copies, temporaries, .. } = Accesses::of(code.body, None);
    let suspicions = Suspicions { code, unexplained: OnceCell::new() };
    for (index, local) in code.body.locals.iter().enumerate() {
        let variable = &mut variables[index];
        let (Some(name), Some(binding)) = (local.name, variable.binding) else { continue };
        let ExprKind::Let(_, value) = binding.kind else { continue };
        let provenance = suspicions.provenance(value);
        let may_be_lost = variable.may_be_written() && !matches!(provenance, Provenance::Made);
        if (variable.is_used() && !may_be_lost) || name.text().starts_with('_') {
            continue;
        }
        variable.follow_calls(reviewer);
        let suspect = Suspect { name, ty: local.ty, binding, value, provenance };
        let variable = &variables[index];
        let is_assignment = |by: &Node<'_>| !matches!(by.kind, ExprKind::Call(..));
        let mut lost = variable.lost_writes().into_iter().map(|write| write.by);
        let lost = match provenance {
            Provenance::Place(_) | Provenance::Unwrapped => lost.next(),
            Provenance::Given if local.ty.is_aggregate() => {
                lost.find(|by| is_assignment(by) || reviewer.is_fetched(value))
            }
            Provenance::Given | Provenance::Made => None,
        };
        found.extend(match lost {
            Some(write) => suspicions.lost_write(&suspect, write, &variables, index, reviewer),
            None if variable.is_used() || local.address_taken => None,
            None => suspicions.unused(&suspect, variable, reviewer),
        });
    }
    found.extend(
        temporaries.into_iter().filter_map(|it| temporaries::lost_write(reviewer, code, it)),
    );
    for (local, mut copy) in copies {
        copy.follow_calls(reviewer);
        let lost = copy.lost_writes().first().map(|write| write.by);
        found.extend(lost.and_then(|write| suspicions.lost_in_callback(local, write)));
    }
}

struct Suspect<'a> {
    name: Name,
    ty: Type,
    binding: Node<'a>,
    value: Node<'a>,
    provenance: Provenance<'a>,
}

/// Holds suspects against the definition's text, and words the warnings for those that it bears out.
struct Suspicions<'s, 'a> {
    code: &'s Reviewed<'a>,
    /// Where each name is written with no local of that name in the tree, in order.
    unexplained: OnceCell<FxHashMap<Name, Vec<Position>>>,
}

fn last_position(form: &Form<'_>) -> Position {
    form.items().and_then(<[_]>::last).map_or(form.span.position, last_position)
}

impl<'a> Suspicions<'_, 'a> {
    fn provenance(&self, value: Node<'a>) -> Provenance<'a> {
        let Reviewed { program, body, .. } = *self.code;
        match value.root().kind {
            ExprKind::Block(&[only]) => self.provenance(only),
            ExprKind::Local(local) if body.locals[local.index()].name.is_none() => {
                Provenance::Given
            }
            ExprKind::Global(id) if program.definition(id).kind == DefKind::Constant => {
                Provenance::Given
            }
            _ if value.root().is_place() => Provenance::Place(value),
            _ if is_unwrapping(program, value.root()) => Provenance::Unwrapped,
            ExprKind::Call(Callee::Function(_), _) => Provenance::Given,
            _ => Provenance::Made,
        }
    }

    /// The name in the user's own `let`, if the tree shows every use of it.
    #[cold]
    fn borne_out(&self, Suspect { name, binding, .. }: &Suspect<'a>) -> Option<Path<'a>> {
        let path =
            self.code.written(binding.position).filter(|it| it.form().symbol() == Some(*name))?;
        let around = Vec::from_iter(path.around());
        let is_header = |pair: &&[(&Form<'_>, usize)]| head(pair[1].0) == "let" && pair[1].1 == 1;
        let &[(header, index), (whole, _)] = around.windows(2).find(is_header)? else {
            return None;
        };
        // In a value, it would be some other form's variable.
        let value = header.vector()?.get(index + 1).filter(|_| index % 2 == 0)?;
        let others = self.unexplained.get_or_init(|| self.unexplained_names()).get(name);
        let others = others.map_or(&[][..], Vec::as_slice);
        let next = others.get(others.partition_point(|&it| it <= last_position(value)));
        next.is_none_or(|&next| next > last_position(whole)).then_some(path)
    }

    fn unexplained_names(&self) -> FxHashMap<Name, Vec<Position>> {
        let (body, mut explained) = (self.code.body, FxHashSet::default());
        for_each_descendant(body.code.body, &mut |node| {
            if let ExprKind::Local(local) | ExprKind::Let(local, _) = node.kind {
                explained.insert((body.locals[local.index()].name, node.position));
            }
        });
        let mut unexplained = FxHashMap::<_, Vec<_>>::default();
        each_name(self.code.root().expect("a suspect was found in it"), &mut |name, position| {
            if !explained.contains(&(Some(name), position)) {
                unexplained.entry(name).or_default().push(position);
            }
        });
        unexplained
    }

    fn unused(
        &self,
        suspect: &Suspect<'a>,
        variable: &Variable<'a>,
        reviewer: &mut Reviewer<'_>,
    ) -> Option<Diagnostic> {
        let (path, name) = (self.borne_out(suspect)?, suspect.name);
        let (definition, position) = (self.code.definition, path.position());
        if let Some(write) = variable.first_write() {
            let (message, hint) = (
                format!("`{name}` is assigned, but never read"),
                "use it, or remove it and its assignments",
            );
            let warning = warning(definition, position, message, hint.into());
            return Some(warning.with_note(write.by.position, "it is assigned here"));
        }
        let hint = match BindingForm::of(&path) {
            BindingForm::Let { value, .. } if reviewer.is_pure(suspect.value) => {
                Hint::from("remove it, or start its name with `_`").with_fix(
                    format!("Remove `{name}`"),
                    Some(vec![Edit::Remove(position, value.span.position)]),
                )
            }
            _ => Hint::from("write `_` in its place, or start its name with `_`")
                .with_fix("Write `_`", Some(vec![Edit::replace(position, "_")])),
        };
        Some(warning(definition, position, format!("`{name}` is never used"), hint))
    }

    fn lost_write(
        &self,
        suspect: &Suspect<'a>,
        write: Node<'a>,
        variables: &[Variable<'a>],
        index: usize,
        reviewer: &mut Reviewer<'_>,
    ) -> Option<Diagnostic> {
        let (path, name) = (self.borne_out(suspect)?, suspect.name);
        self.code.written(write.position).filter(|it| !self.code.is_macro_call(it.form()))?;
        let hint = match (BindingForm::of(&path), suspect.provenance) {
            (BindingForm::Let { value, later, scope }, Provenance::Place(place))
                if self.code.is_writable(place) =>
            {
                let address = format!("(addr {})", shown(value));
                let hint = format!("to change the original, bind `{name}` to {address}");
                if reviewer.may_move(place, variables[index].scope) {
                    format!("{hint}; {POINTERS_GO_STALE}").into()
                } else {
                    let later = later.iter().skip(1).step_by(2).chain(scope).copied();
                    let is_bound_again = |it: &Form<'_>| it.symbol() == Some(name);
                    let edits = self.pointing(suspect, &Vec::from_iter(later), value.span.position);
                    let header = path.parent()?.form().vector()?;
                    let is_alone =
                        header.iter().step_by(2).filter(|it| is_bound_again(it)).count() == 1;
                    Hint::from(hint).with_fix(format!("Bind {address}"), edits.filter(|_| is_alone))
                }
            }
            (_, Provenance::Place(place)) => self.copy_of_copy(suspect, place, variables, reviewer),
            (BindingForm::Let { value, .. }, Provenance::Unwrapped)
                if value.list().and_then(|it| it.get(1)).is_some_and(|it| head(it) == "get") =>
            {
                "(entry map key) points to the Map's own value; or `put` the copy back".into()
            }
            _ => "store the copy back afterwards, or get a pointer to the original".into(),
        };
        let message = format!("this changes only the copy `{name}`, and nothing reads the change");
        let warning = warning(self.code.definition, write.position, message, hint);
        Some(warning.with_note(path.position(), "the copy is made here"))
    }

    /// Puts `addr` around the form at `position`, so that the suspect is a pointer in `scope`.
    fn pointing(
        &self,
        suspect: &Suspect<'a>,
        scope: &[Form<'_>],
        position: Position,
    ) -> Option<Vec<Edit>> {
        let home = (self.code.program, self.code.definition.module);
        let uses = through_pointer(home, scope, suspect.name, suspect.ty)?;
        Some([Edit::call("addr", position), uses].concat())
    }

    /// For a copy of what cannot be changed: a parameter, a loop variable or a pattern variable.
    fn copy_of_copy(
        &self,
        suspect: &Suspect<'a>,
        place: Node<'a>,
        variables: &[Variable<'a>],
        reviewer: &mut Reviewer<'_>,
    ) -> Hint {
        let ExprKind::Local(local) = place.root().kind else {
            return "its original cannot be changed; use the copy afterwards, or leave it as it is"
                .into();
        };
        let name = self.code.body.locals[local.index()].name.unwrap_or(suspect.name);
        let is_parameter = self.code.body.code.parameters.contains(&local);
        let hint = Hint::from(match is_parameter {
            true => format!(
                "`{name}` is a copy too: to change the caller's value, take a Ptr, and drop the `let`"
            ),
            false => format!(
                "`{name}` is a copy too: bind (addr {name}) where it is named, and drop the `let`"
            ),
        });
        let Variable { whole, scope, .. } = variables[local.index()];
        if whole
            .is_some_and(|it| reviewer.may_move_elements(it, scope) || reviewer.may_move(it, scope))
        {
            return format!("{}; {POINTERS_GO_STALE}", hint.text).into();
        }
        let edits = || {
            // Only in `(let [x x] ...)` do both variables become pointers by the same edits.
            let is_same = name == suspect.name && matches!(place.kind, ExprKind::Local(_));
            let copy = self.code.written(place.position).filter(|_| is_same)?;
            let is_view = |it: Node<'_>| {
                it.ty != Type::STRING
                    && !matches!(it.ty.kind(), crate::TypeKind::Array(..))
                    && it.ty.element().is_some()
            };
            let can_point = whole.is_some_and(|it| self.code.is_writable(it) || is_view(it));
            let home = (self.code.program, self.code.definition.module);
            let (wrapper, at, scope) =
                self.binders_of(name, &copy).find_map(|binder| match BindingForm::of(&binder) {
                    BindingForm::Element { scope, .. } | BindingForm::Part { scope, .. }
                        if can_point =>
                    {
                        Some(("addr", binder.position(), scope))
                    }
                    BindingForm::Parameter { ty, scope, .. }
                        if is_parameter && suspect.ty.is_aggregate() =>
                    {
                        Some(("Ptr", ty.span.position, scope))
                    }
                    _ => None,
                })?;
            Some(
                [Edit::call(wrapper, at), through_pointer(home, scope, name, suspect.ty)?].concat(),
            )
        };
        hint.with_fix(format!("Make `{name}` a pointer"), edits())
    }

    /// The places that could bind the `name` at `used`, nearest first. The tree has no node for them.
    fn binders_of(&self, name: Name, used: &Path<'a>) -> impl Iterator<Item = Path<'a>> {
        let written = self.unexplained.get().and_then(|names| names.get(&name));
        let before = written.into_iter().flatten().rev().filter(|&&it| it < used.position());
        let is_seen = move |binder: &Path<'a>| match BindingForm::of(binder) {
            BindingForm::Element { scope, .. }
            | BindingForm::Part { scope, .. }
            | BindingForm::Parameter { scope, .. } => {
                scope.last().is_some_and(|last| last_position(last) >= used.position())
            }
            BindingForm::Counter | BindingForm::Let { .. } | BindingForm::Other => false,
        };
        before.filter_map(|&position| self.code.written(position)).filter(is_seen).take(1)
    }

    fn lost_in_callback(&self, local: LocalId, write: Node<'a>) -> Option<Diagnostic> {
        let name = self.code.body.locals[local.index()].name?;
        let path =
            self.code.written(write.position).filter(|it| !self.code.is_macro_call(it.form()))?;
        let (callback, _) = path.around().find(|&(form, _)| head(form) == "callback")?;
        let others = self.unexplained.get_or_init(|| self.unexplained_names()).get(&name);
        let within = callback.span.position..=last_position(callback);
        if others.is_some_and(|others| others.iter().any(|it| within.contains(it))) {
            return None;
        }
        let message = format!(
            "this changes only the callback's copy of `{name}`, and nothing reads the change"
        );
        let hint = format!(
            "to share `{name}`, let the callback copy a pointer to it, which must last as long"
        );
        Some(warning(self.code.definition, write.position, message, hint.into()))
    }
}
