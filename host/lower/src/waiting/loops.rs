//! Loops and `restart-case`s with places in them. Each is put in simpler forms, which `rewrite`
//! then steers through.

use flan_check::tree::{
    Binary, Clause, Comparison, Expr, ExprKind, LocalId, Loop, LoopKind, Node, Reentry, Resumption,
};
use flan_check::{Field, Type, TypeKind};
use flan_runtime::agent::waiting_abi::{Kept, LocalRole, NEXT_FRAME};
use flan_syntax::Name;

use super::rewrite::Rewriter;
use super::walk::hash_of;
use crate::operands::is_pure;
use crate::places::MapFields;

/// Whether making the value again has no effect.
fn is_written_out(node: Node<'_>) -> bool {
    match node.kind {
        ExprKind::Array(items) => items.iter().all(|item| is_written_out(item)),
        ExprKind::Aggregate { fields, .. } => fields.iter().all(|(_, value)| is_written_out(value)),
        ExprKind::Function(_) => true,
        _ => is_pure(node),
    }
}

impl<'a> Rewriter<'_, 'a> {
    pub(super) fn loop_node(&mut self, node: Node<'a>, repeated: &'a Loop<'a>) -> Node<'a> {
        if !matches!(repeated.kind, LoopKind::While(_)) && !self.waits(repeated.body) {
            return self.loop_after_operands(node, repeated);
        }
        let mut words = Vec::new();
        self.wording().vocabulary(node, &mut words);
        // A word counts once for each loop around the place that has it.
        let depth = self.loop_depth;
        self.landmarks.extend(words.into_iter().map(|word| hash_of((depth, word))));

        let leave = self.node(ExprKind::Break(repeated.id), Type::NEVER);
        let mut before = Vec::new();
        match repeated.kind {
            LoopKind::While(test) => {
                let turn = match test.kind {
                    ExprKind::Bits(1) => repeated.body,
                    _ => self.block(&[self.when(self.not(test), leave), repeated.body], Type::UNIT),
                };
                self.turns(node, repeated, LoopKind::While(self.truth(true)), turn)
            }
            LoopKind::Range { variable, from, to, step } => {
                let origin = self.wording().of(to);
                self.keep_counter(variable, "turn".into(), origin);
                let bounds = [Some(from), Some(to), step];
                let [from, to, step] = bounds.map(|it| Some(self.settled(it?, &mut before)));
                let (from, to) = (from.expect("it was given"), to.expect("it was given"));
                self.counted(node, repeated, before, variable, [from, to], step, repeated.body)
            }
            LoopKind::Entries { map, bindings, by_address, cursor } => {
                let cursor = self.local(cursor.expect("a body that can wait might remove keys"));
                let map = self.settled_sequence(map, &mut before);
                let turn = self.entry_turn(map, cursor, bindings, by_address, leave, repeated.body);
                let kind = LoopKind::While(self.truth(true));
                self.after(before, Type::UNIT, |rewriter| {
                    rewriter.turns(node, repeated, kind, turn)
                })
            }
            LoopKind::Each { sequence, index, element, by_address } => {
                let counter = self.new_local(Type::I64);
                let origin = self.wording().of(sequence);
                // An element that is taken apart or ignored has no name to find the counter by.
                let name = Some(self.names_of("turn", &[element])).filter(|name| !name.is_empty());
                self.keep_counter(counter, name.unwrap_or_else(|| "each turn".into()), origin);
                let sequence = match sequence.root().is_place() {
                    true => self.settled_sequence(sequence, &mut before),
                    false => {
                        self.hidden(sequence, self.sequence_name(sequence, element), &mut before)
                    }
                };
                let [at_end, item] = self.element(sequence, self.local(counter));
                let mut turn = vec![self.when(at_end, leave)];
                turn.extend(index.map(|index| self.bind(index, self.local(counter))));
                turn.extend([self.bind(element, self.address_if(by_address, item)), repeated.body]);
                let (turn, bounds) = (self.block(&turn, Type::UNIT), [0, i64::MAX as u64]);
                let bounds = bounds.map(|bound| self.number(bound));
                self.counted(node, repeated, before, counter, bounds, None, turn)
            }
        }
    }

    /// A loop whose only places are in its bounds or its sequence. Once those are settled, it is an
    /// ordinary one.
    fn loop_after_operands(&mut self, node: Node<'a>, repeated: &'a Loop<'a>) -> Node<'a> {
        let mut before = Vec::new();
        let kind = match repeated.kind {
            LoopKind::Range { variable, from, to, step } => {
                let [from, to] = [from, to].map(|bound| self.settled(bound, &mut before));
                let step = step.map(|step| self.settled(step, &mut before));
                LoopKind::Range { variable, from, to, step }
            }
            LoopKind::Each { sequence, index, element, by_address } => {
                let sequence = self.settled_sequence(sequence, &mut before);
                LoopKind::Each { sequence, index, element, by_address }
            }
            LoopKind::Entries { map, bindings, by_address, cursor } => {
                let map = self.settled_sequence(map, &mut before);
                LoopKind::Entries { map, bindings, by_address, cursor }
            }
            LoopKind::While(_) => unreachable!("its test is part of each turn"),
        };
        self.after(before, Type::UNIT, |rewriter| {
            rewriter.like(node, ExprKind::Loop(rewriter.arena.alloc(Loop { kind, ..*repeated })))
        })
    }

    /// What finds the hidden copy of a loop's sequence in a version where that has been edited. Items
    /// that are written out get no name, so that the loop goes on with the edited ones. An Array's
    /// length is in its name, since a copy that was made longer would end in zeros.
    fn sequence_name(&self, sequence: Node<'a>, element: LocalId) -> String {
        match sequence.ty.kind() {
            _ if is_written_out(sequence) => String::new(),
            TypeKind::Array(length, _) => format!("{length} {}", self.names_of("each", &[element])),
            _ => self.names_of("each", &[element]),
        }
    }

    pub(super) fn address_if(&self, by_address: bool, place: Node<'a>) -> Node<'a> {
        if !by_address {
            return place;
        }
        self.arena.alloc(Expr { kind: ExprKind::Address(place), ty: place.ty.pointer(), ..*place })
    }

    /// Whether `index` is past the end of a sequence, and the element there.
    fn element(&self, sequence: Node<'a>, index: Node<'a>) -> [Node<'a>; 2] {
        let len = self.node(ExprKind::Len(sequence), Type::I64);
        let ty = sequence.ty.element().expect("it is a sequence");
        let kind = ExprKind::Index(sequence, index);
        let element = self.arena.alloc(Expr { kind, ty, position: sequence.position });
        [self.compare(Comparison::GreaterOrEqual, &[index, len]), element]
    }

    /// One turn of a loop over a Map, whose count is in the `MapCursor` that `cursor` points to.
    fn entry_turn(
        &mut self,
        map: Node<'a>,
        cursor: Node<'a>,
        bindings: [LocalId; 2],
        by_address: bool,
        leave: Node<'a>,
        body: Node<'a>,
    ) -> Node<'a> {
        let index = self.new_local(Type::I64);
        let part = |whole: Node<'a>, field: &'static Field| {
            let kind = ExprKind::Field(whole, field);
            &*self.arena.alloc(Expr { kind, ty: field.ty, position: map.position })
        };
        let field = |whole: Node<'a>, index: usize| part(whole, &whole.ty.fields()[index]);
        let set = |place, value| self.node(ExprKind::Set(place, value), Type::UNIT);
        let ty = cursor.ty.pointee().expect("it is a pointer");
        let cursor = self.arena.alloc(Expr { kind: ExprKind::Deref(cursor), ty, ..*map });
        let (next, followed) = (field(cursor, 0), field(cursor, 1));
        let MapFields { entries, identity } = MapFields::of(map.ty);
        let (entries, identity) = (part(map, entries), part(map, identity));
        let [at_end, entry] = self.element(entries, self.local(index));
        let step = ExprKind::Combine(Binary::Add, next, self.number(1u32));
        let turn = [
            self.bind(index, next),
            self.when(at_end, leave),
            self.node(step, Type::UNIT),
            set(followed, identity),
            self.bind(bindings[0], field(entry, 0)),
            self.bind(bindings[1], self.address_if(by_address, field(entry, 1))),
            body,
        ];
        self.block(&turn, Type::UNIT)
    }

    fn keep_counter(&mut self, id: LocalId, hidden_name: String, origin: u64) {
        if self.locals[id.index()].name.is_some() {
            self.keep_named(id, LocalRole::Variable, None);
        } else {
            self.kept.insert(id, Kept::new(hidden_name, Some(origin), LocalRole::Hidden));
        }
    }

    /// A loop that is entered again counts on from the turn that it was in.
    #[expect(clippy::too_many_arguments)]
    fn counted(
        &mut self,
        node: Node<'a>,
        repeated: &Loop<'a>,
        before: Vec<Node<'a>>,
        variable: LocalId,
        [from, to]: [Node<'a>; 2],
        step: Option<Node<'a>>,
        turn: Node<'a>,
    ) -> Node<'a> {
        self.after(before, Type::UNIT, |rewriter| {
            let from = rewriter.carried_or(variable, from);
            let to = match step {
                None if rewriter.is_live() => rewriter.including_turn(variable, from, to),
                _ => to,
            };
            let kind = LoopKind::Range { variable, from, to, step };
            rewriter.scope.push(variable);
            let turns = rewriter.turns(node, repeated, kind, turn);
            // A new loop may have no turns, and one with a step may leave that turn out.
            let is_astray = rewriter.not(rewriter.is_running());
            if !rewriter.is_yielding() {
                return rewriter
                    .block(&[turns, rewriter.when(is_astray, rewriter.lost())], Type::UNIT);
            }
            let room = rewriter.step(Resumption::Reserve(variable), Type::UNIT);
            let has_arrived =
                rewriter.is_live().then(|| rewriter.when(is_astray, rewriter.give_up_place()));
            rewriter
                .block(&Vec::from_iter([room, turns].into_iter().chain(has_arrived)), Type::UNIT)
        })
    }

    /// The bound `to`, or a higher one if the frame is in a turn that lies beyond that.
    fn including_turn(&self, variable: LocalId, turn: Node<'a>, to: Node<'a>) -> Node<'a> {
        let is_within = self.compare(Comparison::Less, &[turn, to]);
        let operands = self.list(&[turn, self.node(ExprKind::Bits(1), to.ty)]);
        let next = self.node(ExprKind::Binary(Binary::Add, operands), to.ty);
        self.either(self.any(&[self.is_fresh(variable), is_within]), [to, next], to.ty)
    }

    /// Each turn of a loop round a boundary offers `next-frame`. That restart lands at a place, so that the
    /// next turn has whatever was changed while the program was stopped.
    fn turns(
        &mut self,
        node: Node<'a>,
        repeated: &Loop<'a>,
        kind: LoopKind<'a>,
        turn: Node<'a>,
    ) -> Node<'a> {
        let at_loop = |kind| {
            let position = node.position;
            &*self.arena.alloc(Expr { kind, ty: Type::UNIT, position })
        };
        let landing =
            at_loop(ExprKind::Reentry(Reentry::Place(0, at_loop(ExprKind::FrameBoundary))));
        let clause =
            Clause { restart: Some(Name::new(NEXT_FRAME)), parameters: &[], body: landing };
        let turn = if self.is_yielding() {
            turn
        } else {
            at_loop(ExprKind::Catch(turn, self.arena.alloc([clause])))
        };
        self.loop_depth += 1;
        let body = self.rewritten(turn);
        self.loop_depth -= 1;
        self.like(node, ExprKind::Loop(self.arena.alloc(Loop { kind, body, ..*repeated })))
    }

    pub(super) fn catch(
        &mut self,
        node: Node<'a>,
        body: Node<'a>,
        clauses: &'a [Clause<'a>],
    ) -> Node<'a> {
        if clauses.iter().any(|clause| self.waits(clause.body)) {
            let apart = self.with_clauses_after(node, body, clauses);
            return self.rewritten(apart);
        }
        // The body becomes a function of its own, and may now use any local.
        for id in &self.scope {
            self.locals[id.index()].captured = true;
        }
        let body = self.rewritten(body);
        let guarded =
            |clause: &Clause<'a>| Clause { body: self.once_entered(clause.body), ..*clause };
        let clauses = self.arena.alloc_slice_fill_iter(clauses.iter().map(guarded));
        self.like(node, ExprKind::Catch(body, clauses))
    }

    /// Only unwinding leads into a clause. So one that waits just notes that it was chosen, and its
    /// code comes after the whole form.
    fn with_clauses_after(
        &mut self,
        node: Node<'a>,
        body: Node<'a>,
        clauses: &'a [Clause<'a>],
    ) -> Node<'a> {
        let ty = if node.ty == Type::NEVER { Type::UNIT } else { node.ty };
        let (chosen, result) = (self.new_variable(Type::I64), self.new_local(ty));
        self.transient.extend([chosen, result]);
        let mut statements = vec![self.bind(chosen, self.number(0u32))];
        let (mut inner, mut arms) = (Vec::new(), Vec::new());
        for (clause, number) in clauses.iter().zip(1u32..) {
            if !self.waits(clause.body) {
                inner.push(Clause { ..*clause });
                continue;
            }
            let (mut received, mut noting) =
                (Vec::new(), vec![self.set(chosen, self.number(number))]);
            let mut code = Vec::new();
            for (&parameter, index) in clause.parameters.iter().zip(0u32..) {
                let ty = self.locals[parameter.index()].ty;
                let (argument, copy) = (self.new_local(ty), self.new_variable(ty));
                let origin = hash_of((clause.restart.map(Name::text), index, ty.to_string()));
                self.kept.insert(copy, Kept::new(String::new(), Some(origin), LocalRole::Hidden));
                statements.push(self.bind(copy, self.zero(ty)));
                received.push(argument);
                noting.push(self.set(copy, self.local(argument)));
                code.push(self.bind(parameter, self.local(copy)));
            }
            noting.push(self.zero(ty));
            code.push(clause.body);
            let (parameters, body) = (self.list(&received), self.block(&noting, ty));
            inner.push(Clause { parameters, body, ..*clause });
            let is_chosen =
                self.compare(Comparison::Equal, &[self.local(chosen), self.number(number)]);
            arms.push((is_chosen, self.block(&code, node.ty)));
        }
        let kind = ExprKind::Catch(body, self.arena.alloc_slice_fill_iter(inner));
        let catch = self.arena.alloc(Expr { kind, ty, position: node.position });
        let otherwise = if node.ty == Type::NEVER { self.lost() } else { self.local(result) };
        statements.push(self.bind(result, catch));
        statements.push(self.node(ExprKind::If(self.list(&arms), otherwise), node.ty));
        self.block(&statements, node.ty)
    }
}
