//! Loops, and the ways out of them.

use flan_syntax::{Form, Kind, Name, Span};

use super::Want;
use super::destructure::Binder;
use super::scope::{Boundary, OpenLoop};
use crate::builtin::Builtin;
use crate::checker::{Checked, Checker};
use crate::tree::{Callee, ExprKind, LocalId, Loop, LoopId, LoopKind, Node, Pattern};
use crate::{DefId, Known, ModuleId, Type};

impl<'a> Checker<'a> {
    pub(super) fn loop_form(
        &mut self,
        which: Builtin,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
    ) -> Checked<Node<'a>> {
        let label = arguments.first().and_then(Form::keyword);
        let usage = match which {
            Builtin::While => "(while condition body...)",
            Builtin::WhileLet => "(while-let [name option] body...)",
            Builtin::Dotimes => "(dotimes [i count] body...)",
            Builtin::For => "(for [i from to] body...) or (for [i from to step] body...)",
            _ => {
                "(each [x sequence] body...), (each [i x sequence] body...) or (each [key value \
                 map] body...)"
            }
        };
        let [header, forms @ ..] = &arguments[usize::from(label.is_some())..] else {
            return Err(self.malformed(form, usage));
        };
        let span = form.span;
        let body = |checker: &mut Self| checker.body_of(forms, Want::Unused, span);
        self.scoped(|checker| match (which, header.vector().unwrap_or_default()) {
            (Builtin::While, _) => checker.open_loop(label, span, |checker, _| {
                Ok((LoopKind::While(checker.condition(header)), body(checker)))
            }),
            (Builtin::WhileLet, [name, option]) => checker.open_loop(label, span, |checker, id| {
                let option = checker.option(name, option);
                let (some, unpacking) = checker.some_pattern(name, option);
                let turn = body(checker);
                let arms = [
                    (some, checker.after_unpacking(unpacking, turn)),
                    (Pattern::Any, checker.leave_loop(id, true, span)?),
                ];
                let turn = checker.node(
                    ExprKind::Match(option, checker.arena.alloc(arms)),
                    Type::UNIT,
                    span,
                )?;
                Ok((LoopKind::While(checker.truth(true, span)?), turn))
            }),
            (Builtin::Dotimes, [name, bounds @ ..]) if bounds.len() == 1 => {
                let kind = checker.range(name, bounds, span)?;
                checker.open_loop(label, span, |checker, _| Ok((kind, body(checker))))
            }
            (Builtin::For, [name, bounds @ ..]) if matches!(bounds.len(), 2 | 3) => {
                let kind = checker.range(name, bounds, span)?;
                checker.open_loop(label, span, |checker, _| Ok((kind, body(checker))))
            }
            (Builtin::Each, [names @ .., sequence]) if matches!(names.len(), 1 | 2) => {
                let ((mut kind, unpacking), mut opened) = (checker.each(names, sequence)?, None);
                let repeated = checker.open_loop(label, span, |checker, _| {
                    let before = checker.body.possible_removals;
                    let turn = body(checker);
                    let turn = checker.after_unpacking(unpacking, turn);
                    if let LoopKind::Entries { cursor, .. } = &mut kind
                        && checker.body.possible_removals > before
                    {
                        let ty = checker.prelude_type("MapCursor", &[]).pointer();
                        opened = Some(checker.temporary(ty));
                        *cursor = opened;
                    }
                    Ok((kind, turn))
                })?;
                opened.map_or(Ok(repeated), |cursor| checker.with_cursor(cursor, repeated, span))
            }
            _ => Err(checker.malformed(form, usage)),
        })
    }

    /// Checks the repeated part of a loop.
    pub(super) fn open_loop(
        &mut self,
        label: Option<Name>,
        span: Span,
        check: impl FnOnce(&mut Self, LoopId) -> Checked<(LoopKind<'a>, Node<'a>)>,
    ) -> Checked<Node<'a>> {
        let state = &mut self.body;
        let (id, first_local, first_assigned) =
            (LoopId(state.loop_count), state.locals.len(), state.assigned.len());
        state.loop_count += 1;
        state.loops.push(OpenLoop { id, label, broken: false, continued: false });
        let checked = self.scoped(|checker| check(checker, id));
        let state = &mut self.body;
        let OpenLoop { broken, .. } = state.loops.pop().expect("it was pushed");
        let (kind, body) = checked?;

        let mut assigned = state.assigned.split_off(first_assigned);
        assigned.retain(|local| local.index() < first_local);
        assigned.sort_unstable();
        assigned.dedup();
        if !state.loops.is_empty() {
            state.assigned.extend(&assigned);
        }
        let is_endless =
            matches!(kind, LoopKind::While(test) if matches!(test.kind, ExprKind::Bits(1)));
        let assigned = self.arena.alloc_slice_copy(&assigned);
        let kind = ExprKind::Loop(self.arena.alloc(Loop { id, kind, body, assigned }));
        self.node(kind, if is_endless && !broken { Type::NEVER } else { Type::UNIT }, span)
    }

    /// `bounds` is a count, or a start, an end and perhaps a step.
    fn range(
        &mut self,
        name: &Form<'_>,
        bounds: &'a [Form<'a>],
        span: Span,
    ) -> Checked<LoopKind<'a>> {
        let (ends, step) = bounds.split_at(bounds.len().min(2));
        let (nodes, mut ty) =
            self.agreeing_forms(ends, Want::Any, "the bounds have this one's type");
        if ty.integer().is_none() && !ty.is_absent() {
            let hint = if ty.element().is_some() {
                "write (len ...), or loop with `each`"
            } else {
                "convert it, or loop with `while`"
            };
            self.error(ends[0].span, format!("a loop's bounds are integers, not {ty}"), hint);
            ty = Type::ERROR;
        }
        let step = match step {
            [step] => {
                let node = self.integer(step)?;
                if matches!(node.kind, ExprKind::Bits(0)) {
                    self.error(
                        step.span,
                        "a step of 0 never reaches the end",
                        "use a positive or negative step",
                    );
                }
                Some(node)
            }
            _ => None,
        };
        let from = if let [from, _] = nodes { from } else { self.node(ExprKind::Zero, ty, span)? };
        Ok(LoopKind::Range {
            variable: self.bind(name, ty),
            from,
            to: nodes[nodes.len() - 1],
            step,
        })
    }

    /// Also gives the `Let`s that start each turn, for names that are patterns.
    fn each(
        &mut self,
        names: &'a [Form<'a>],
        form: &'a Form<'a>,
    ) -> Checked<(LoopKind<'a>, Vec<Node<'a>>)> {
        let node = self.expr(form, Want::Any);
        let sequence = self.as_sequence(node)?;
        if sequence.ty.known() == Some(Known::Map) {
            return self.entries(names, sequence);
        }
        let ty = self.element_type(sequence, form.span).unwrap_or(Type::ERROR);
        let index = if let [index, _] = names { Some(self.bind(index, Type::I64)) } else { None };
        let Binder { local: element, by_address, unpacking } =
            self.binder(&names[names.len() - 1], ty);
        if by_address {
            let first = self.node(ExprKind::Zero, Type::I64, form.span)?;
            let first = self.node(ExprKind::Index(sequence, first), ty, form.span)?;
            self.point_into(first, form.span)?;
        }
        Ok((LoopKind::Each { sequence, index, element, by_address }, unpacking))
    }

    fn entries(
        &mut self,
        names: &'a [Form<'a>],
        map: Node<'a>,
    ) -> Checked<(LoopKind<'a>, Vec<Node<'a>>)> {
        let ([key_form, value_form] | &[Form { kind: Kind::Vector([key_form, value_form]), .. }]) =
            names
        else {
            let hint = "write (each [key value map] ...)";
            return Err(self.error(names[0].span, "a Map gives a key and a value", hint));
        };
        let fields = map.ty.fields()[0].ty.element().expect("entries are a Vec").fields();
        let (key, value) =
            (self.binder(key_form, fields[0].ty), self.binder(value_form, fields[1].ty));
        if key.by_address {
            let hint = "`remove` the entry, and `put` it under the other key";
            return Err(self.error(key_form.span, "a Map's key cannot be changed in place", hint));
        }
        let (bindings, by_address) = ([key.local, value.local], value.by_address);
        let kind = LoopKind::Entries { map, bindings, by_address, cursor: None };
        Ok((kind, [key.unpacking, value.unpacking].concat()))
    }

    /// Keeps a cursor open for as long as a loop over a Map runs, however it ends.
    fn with_cursor(
        &mut self,
        cursor: LocalId,
        repeated: Node<'a>,
        span: Span,
    ) -> Checked<Node<'a>> {
        let call = |symbol, arguments| {
            ExprKind::Call(Callee::C { symbol: Name::new(symbol), variadic: false }, arguments)
        };
        let ty = self.body.locals[cursor.index()].ty;
        let open = self.node(call("flan_cursor_open", &[]), ty, span)?;
        let close = self.within(Boundary::Sealed("a `defer`"), |checker| {
            let cursor = checker.local(cursor, span)?;
            checker.node(call("flan_cursor_close", checker.nodes([cursor])), Type::UNIT, span)
        })?;
        let statements = [
            self.node(ExprKind::Let(cursor, open), Type::UNIT, span)?,
            self.node(ExprKind::Defer(close), Type::UNIT, span)?,
            repeated,
        ];
        self.node(ExprKind::Block(self.nodes(statements)), Type::UNIT, span)
    }

    /// Notes that the code being checked calls this function.
    pub(super) fn note_call(&mut self, callee: DefId, arguments: &[Node<'a>]) {
        let callee = self.program.definition(callee);
        let might_remove = callee.module != ModuleId::PRELUDE
            || matches!(callee.name.text(), "remove" | "clear-map" | "free-map" | "resume")
            || arguments.iter().any(|argument| argument.ty.callable().is_some());
        self.body.possible_removals += u32::from(might_remove);
    }

    /// The index of the first loop that the current code can leave, and what hides the others.
    fn reachable_loops(&self) -> (usize, &'static str) {
        let barrier = self.body.enclosing.iter().rev().find_map(|inner| match inner.boundary {
            Boundary::Function(..) => Some((inner.first_loop, "a `fn`")),
            Boundary::Sealed(what) => Some((inner.first_loop, what)),
            Boundary::Open => None,
        });
        barrier.unwrap_or_default()
    }

    pub(super) fn loop_exit(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        breaks: bool,
    ) -> Checked<Node<'a>> {
        let label = match arguments {
            [] => None,
            [label] if label.keyword().is_some() => label.keyword(),
            _ => return Err(self.malformed(form, "it with no argument, or with a loop's :label")),
        };
        let (first, barrier) = self.reachable_loops();
        match (
            self.body.loops.iter().rposition(|open| label.is_none() || open.label == label),
            label,
        ) {
            (Some(index), _) if index >= first => {
                self.leave_loop(self.body.loops[index].id, breaks, form.span)
            }
            (Some(_), _) => Err(self.cannot_leave(form, barrier)),
            (None, Some(label)) => {
                let hint = format!("label one, as in (while :{label} condition ...)");
                Err(self.error(
                    form.span,
                    format!("no enclosing loop has the label `:{label}`"),
                    hint,
                ))
            }
            (None, None) => {
                let message =
                    format!("`{}` is outside any loop", form.list().expect("it is a list")[0]);
                Err(self.error(form.span, message, "to leave a function, use `return`"))
            }
        }
    }

    fn leave_loop(&mut self, id: LoopId, breaks: bool, span: Span) -> Checked<Node<'a>> {
        let open =
            self.body.loops.iter_mut().rfind(|open| open.id == id).expect("the loop is open");
        *(if breaks { &mut open.broken } else { &mut open.continued }) = true;
        self.node(
            if breaks { ExprKind::Break(id) } else { ExprKind::Continue(id) },
            Type::NEVER,
            span,
        )
    }

    pub(super) fn frame_boundary(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [] = self.parts(form, "(frame-boundary)")?;
        self.body.possible_removals += u32::from(self.is_live());
        self.node(ExprKind::FrameBoundary, Type::UNIT, form.span)
    }
}
