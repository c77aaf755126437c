//! Which bytes of each local are read and written, and in what order.
//!
//! One walk in the order of evaluation gives each access a time. A write *can be seen* by a read of
//! the same bytes at a later time, or anywhere in a loop that repeats both. Branches are taken to run
//! one after another, and a `fn`, a handler or a `defer` at any time, so a write may seem to be seen
//! when it is not, but never the reverse. Once a local's address is kept, nothing is known of it.

use smallvec::SmallVec;

use super::Reviewer;
use crate::tree::{Body, Callee, ExprKind, Instance, LocalId, LoopKind, Node, Pattern};
use crate::walk::{for_each_child, for_each_detached};
use crate::{Declaration, ModuleId, Type, TypeKind};

type Time = u32;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Bytes {
    start: u32,
    end: u32,
    /// If false, the access is to some unknown part of the range, such as an element.
    is_exact: bool,
}

impl Bytes {
    const ANY: Self = Self { start: 0, end: u32::MAX, is_exact: false };

    fn whole(ty: Type) -> Self {
        Self { start: 0, end: ty.size().max(1), is_exact: true }
    }

    fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// `inner` counts from the start of these.
    fn part(self, inner: Self) -> Self {
        match self.is_exact && inner != Self::ANY {
            true => Self { start: self.start + inner.start, end: self.start + inner.end, ..inner },
            false => Self { is_exact: false, ..self },
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Store<'a> {
    bytes: Bytes,
    /// The earliest time of a read that could see it.
    since: Time,
    /// An assignment, or a call that was given the address.
    pub by: Node<'a>,
}

/// A call that is given a local's address, and whose result is not used.
#[derive(Clone, Copy)]
struct Lending<'a> {
    callee: Instance,
    parameter: usize,
    read_at: Time,
    write: Store<'a>,
}

/// What a function does through a pointer or a slice, which it does not keep.
#[derive(Clone, Default)]
pub(super) struct Loan {
    reads: Vec<Bytes>,
    /// Each with whether the function itself can see it.
    writes: Vec<(Bytes, bool)>,
}

impl Loan {
    pub fn has_unseen_write(&self) -> bool {
        self.writes.iter().any(|&(_, is_seen)| !is_seen)
    }
}

/// A function's result whose address goes to a call, as a [`Lending`] does.
pub(super) struct Temporary<'a> {
    pub callee: Instance,
    pub parameter: usize,
    pub value: Node<'a>,
}

#[derive(Default)]
pub(super) struct Variable<'a> {
    /// Its `Let`, if it has one.
    pub binding: Option<Node<'a>>,
    /// For a loop's or a pattern's variable, the value that it is a part of.
    pub whole: Option<Node<'a>>,
    /// The code that can see it.
    pub scope: &'a [Node<'a>],
    /// How many loops and detached bodies are around its binding.
    loops: usize,
    detached: u32,
    /// The last read of each part.
    reads: SmallVec<[(Bytes, Time); 2]>,
    /// The first write of each part.
    writes: Vec<Store<'a>>,
    /// The last `set` of a field.
    last_set: Option<Store<'a>>,
    lendings: Vec<Lending<'a>>,
    escapes: bool,
}

impl<'a> Variable<'a> {
    /// Whether anything reads it, or could.
    pub fn is_used(&self) -> bool {
        self.escapes || !self.reads.is_empty() || !self.lendings.is_empty()
    }

    pub fn first_write(&self) -> Option<&Store<'a>> {
        self.writes.first()
    }

    pub fn may_be_written(&self) -> bool {
        let is_untouched = self.writes.is_empty() && self.lendings.is_empty();
        !self.escapes && !is_untouched
    }

    fn read(&mut self, bytes: Bytes, time: Time) {
        match self.reads.iter_mut().find(|(known, _)| *known == bytes) {
            Some((_, last)) => *last = time.max(*last),
            None => self.reads.push((bytes, time)),
        }
    }

    fn write(&mut self, write: Store<'a>) {
        match self.writes.iter_mut().find(|known| known.bytes == write.bytes) {
            Some(first) => first.since = first.since.min(write.since),
            None => self.writes.push(write),
        }
    }

    fn can_be_seen(&self, write: &Store<'_>) -> bool {
        self.reads.iter().any(|&(bytes, time)| time >= write.since && bytes.overlaps(write.bytes))
    }

    /// Replaces each call by what the callee does.
    pub fn follow_calls(&mut self, reviewer: &mut Reviewer<'_>) {
        for Lending { callee, parameter, read_at, write } in std::mem::take(&mut self.lendings) {
            let Some(loan) = reviewer.loan(callee, parameter).filter(|_| !self.escapes) else {
                self.escapes = true;
                return;
            };
            loan.reads.iter().for_each(|&bytes| self.read(write.bytes.part(bytes), read_at));
            for (bytes, is_seen) in loan.writes {
                let since = if is_seen { write.since.min(read_at) } else { write.since };
                self.write(Store { bytes: write.bytes.part(bytes), since, ..write });
            }
        }
    }

    /// The writes that no read can see. One is let off if another write of the same bytes is seen, as
    /// with the last step of a cursor, unless it is the last `set` of a field.
    pub fn lost_writes(&self) -> Vec<Store<'a>> {
        let (seen, mut lost): (Vec<_>, Vec<_>) =
            self.writes.iter().copied().partition(|write| self.escapes || self.can_be_seen(write));
        lost.retain(|write| !seen.iter().any(|other| other.bytes.overlaps(write.bytes)));
        lost.extend(self.last_set.filter(|write| !self.escapes && !self.can_be_seen(write)));
        lost
    }
}

impl Reviewer<'_> {
    pub(super) fn loan(&mut self, callee: Instance, index: usize) -> Option<Loan> {
        let definition = self.program.definition(callee.definition);
        let Declaration::Function(signature) = self.program.declaration(definition).ok()? else {
            return None;
        };
        let parameter = signature.parameters.get(index)?;
        if !matches!(parameter.ty.kind(), TypeKind::Ptr(_) | TypeKind::Slice(_)) {
            return None;
        }
        if definition.module == ModuleId::PRELUDE {
            let reads = vec![Bytes::ANY];
            // These release what the copy shares with its original.
            let releases = matches!(definition.name.text(), "free-vec" | "free-map" | "reset");
            return Some(match parameter.only_read || releases {
                true => Loan { reads, writes: Vec::new() },
                false => Loan { reads: Vec::new(), writes: vec![(Bytes::ANY, false)] },
            });
        }
        if let Some(known) = self.loans.get(&(callee, index)) {
            return known.clone();
        }
        // A recursive call sees this answer, and so does not read the function again.
        self.loans.insert((callee, index), None);
        let found = self.read(callee, |reviewer, body| {
            let parameter = body.code.parameters[index];
            let mut target =
                Accesses::of(body, Some(parameter)).variables.swap_remove(parameter.index());
            target.follow_calls(reviewer);
            let writes = target.writes.iter().map(|write| (write.bytes, target.can_be_seen(write)));
            let reads = target.reads.iter().map(|&(bytes, _)| bytes).collect();
            Some(Loan { reads, writes: writes.collect() }).filter(|_| !target.escapes)
        });
        match found.clone() {
            Some(loan) => self.loans.insert((callee, index), loan),
            None => self.loans.remove(&(callee, index)),
        };
        found.flatten()
    }
}

pub(super) struct Accesses<'a> {
    pub variables: Vec<Variable<'a>>,
    /// The copies that callbacks have.
    pub copies: Vec<(LocalId, Variable<'a>)>,
    pub temporaries: Vec<Temporary<'a>>,
    /// A parameter whose variable stands for what it points to.
    lent: Option<LocalId>,
    now: Time,
    /// When each open loop began, outermost first.
    loops: Vec<Time>,
    detached: u32,
}

impl<'a> Accesses<'a> {
    pub fn of(body: &Body<'a>, lent: Option<LocalId>) -> Self {
        let variables = body.locals.iter().map(|_| Variable::default()).collect();
        let mut accesses = Self {
            variables,
            copies: Vec::new(),
            temporaries: Vec::new(),
            lent,
            now: 0,
            loops: Vec::new(),
            detached: 0,
        };
        accesses.visit(body.code.body);
        accesses
    }

    fn is_lent(&self, node: Node<'_>) -> bool {
        matches!(node.kind, ExprKind::Local(local) if Some(local) == self.lent)
    }

    /// The bytes of a variable that a place is.
    fn place(&self, node: Node<'a>) -> Option<(LocalId, Bytes)> {
        match node.kind {
            ExprKind::Local(local) if !self.is_lent(node) => Some((local, Bytes::whole(node.ty))),
            ExprKind::Deref(pointer) if self.is_lent(pointer) => {
                Some((self.lent?, Bytes::whole(node.ty)))
            }
            ExprKind::Index(slice, _) if self.is_lent(slice) => Some((self.lent?, Bytes::ANY)),
            ExprKind::Index(array, _) if matches!(array.ty.kind(), TypeKind::Array(..)) => {
                self.place(array).map(|(local, bytes)| (local, bytes.part(Bytes::ANY)))
            }
            ExprKind::Field(whole, field) => self.place(whole).map(|(local, bytes)| {
                let end = field.offset + field.ty.size().max(1);
                (local, bytes.part(Bytes { start: field.offset, end, is_exact: true }))
            }),
            _ => None,
        }
    }

    /// The place that a pointer or a slice is made to.
    fn addressed(&self, node: Node<'a>) -> Option<(Node<'a>, LocalId, Bytes)> {
        let (place, part) = match node.kind {
            ExprKind::Local(local) if self.is_lent(node) => {
                return Some((node, local, node.ty.pointee().map_or(Bytes::ANY, Bytes::whole)));
            }
            ExprKind::Implicit(conversion) => return self.addressed(conversion),
            ExprKind::Address(place) => (place, Bytes::whole(place.ty)),
            ExprKind::Slice { of, from: None, to: None }
                if matches!(of.ty.kind(), TypeKind::Array(..)) =>
            {
                (of, Bytes::ANY)
            }
            _ => return None,
        };
        self.place(place).map(|(local, bytes)| (place, local, bytes.part(part)))
    }

    /// Visits the indices in a place of a variable.
    fn indices(&mut self, place: Node<'a>) {
        match place.kind {
            ExprKind::Field(whole, _) => self.indices(whole),
            ExprKind::Index(whole, index) => {
                self.indices(whole);
                self.visit(index);
            }
            _ => {}
        }
    }

    fn tick(&mut self) -> Time {
        self.now += 1;
        self.now
    }

    fn time_of_read(&mut self, local: LocalId) -> Time {
        if self.detached > self.variables[local.index()].detached { Time::MAX } else { self.tick() }
    }

    fn write_now(&mut self, local: LocalId, bytes: Bytes, by: Node<'a>) -> Store<'a> {
        let Variable { loops, detached, .. } = self.variables[local.index()];
        let since = match self.loops.get(loops) {
            _ if self.detached > detached => 0,
            Some(&start) => start,
            None => self.tick(),
        };
        Store { bytes, since, by }
    }

    fn escape(&mut self, place: Node<'a>) {
        if let Some((local, _)) = self.place(place) {
            self.variables[local.index()].escapes = true;
        }
    }

    fn visit(&mut self, node: Node<'a>) {
        use ExprKind as E;
        if let Some((local, bytes)) = self.place(node) {
            self.indices(node);
            let time = self.time_of_read(local);
            return self.variables[local.index()].read(bytes, time);
        }
        match node.kind {
            E::Bits(_) | E::Str(_) | E::Zero => return,
            E::Local(lent) => self.variables[lent.index()].escapes = true,
            E::Len(slice) if self.is_lent(slice) => return,
            E::Block(statements) => return self.block(statements, node.ty == Type::UNIT),
            E::Let(local, value) | E::Alias(local, value) => {
                self.visit(value);
                let variable = &mut self.variables[local.index()];
                variable.binding = Some(node);
                (variable.loops, variable.detached) = (self.loops.len(), self.detached);
                return;
            }
            E::Set(place, value) | E::Combine(_, place, value) => {
                return self.assign(node, place, value);
            }
            E::Update(update) => {
                update.setup.iter().for_each(|step| self.visit(step));
                return self.assign(node, update.place, update.value);
            }
            E::Call(Callee::Function(callee), arguments) if node.ty == Type::UNIT => {
                return self.call(node, callee, arguments);
            }
            E::Address(place) => self.escape(place),
            E::Slice { of, .. } if matches!(of.ty.kind(), TypeKind::Array(..)) => self.escape(of),
            E::Match(subject, arms) => {
                if arms.iter().any(|(pattern, _)| pattern.takes_address()) {
                    self.escape(subject);
                }
                for (pattern, result) in arms {
                    self.note_parts(pattern, subject, std::slice::from_ref(result));
                }
            }
            E::Loop(repeated) => {
                if let LoopKind::Each { sequence, element, by_address, .. } = repeated.kind {
                    let variable = &mut self.variables[element.index()];
                    variable.whole = Some(sequence);
                    variable.scope = std::slice::from_ref(&repeated.body);
                    if by_address {
                        self.escape(sequence);
                    }
                }
                let start = self.tick();
                self.loops.push(start);
                for_each_child(node, |child| self.visit(child));
                self.loops.pop();
                return;
            }
            E::Callback(callback) => return self.callback(callback.captures, callback.code.body),
            _ => {}
        }
        for_each_child(node, |child| self.visit(child));
        for_each_detached(node, |body| {
            self.detached += 1;
            self.visit(body);
            self.detached -= 1;
        });
    }

    fn block(&mut self, statements: &'a [Node<'a>], gives_nothing: bool) {
        for (statement, count) in statements.iter().zip(1..) {
            match statement.kind {
                ExprKind::Call(Callee::Function(callee), arguments)
                    if gives_nothing || count < statements.len() =>
                {
                    self.call(statement, callee, arguments);
                }
                ExprKind::Let(local, _) => {
                    self.visit(statement);
                    self.variables[local.index()].scope = &statements[count..];
                }
                _ => self.visit(statement),
            }
        }
    }

    fn assign(&mut self, assignment: Node<'a>, place: Node<'a>, value: Node<'a>) {
        let Some((local, bytes)) = self.place(place) else {
            self.visit(place);
            return self.visit(value);
        };
        self.indices(place);
        self.new_value(value, (local, bytes));
        let write = self.write_now(local, bytes, assignment);
        let variable = &mut self.variables[local.index()];
        variable.write(write);
        if matches!((assignment.kind, place.kind), (ExprKind::Set(..), ExprKind::Field(..))) {
            variable.last_set = Some(write);
        }
    }

    /// As with `(+= x 1)`, the `x` that `(set x (+ x 1))` reads is seen by nothing else.
    fn new_value(&mut self, value: Node<'a>, place: (LocalId, Bytes)) {
        match value.kind {
            ExprKind::Binary(..) | ExprKind::Unary(..) => {
                for_each_child(value, |operand| self.new_value(operand, place));
            }
            _ if place.1.is_exact && self.place(value) == Some(place) => {}
            _ => self.visit(value),
        }
    }

    /// A call whose result is not used.
    fn call(&mut self, call: Node<'a>, callee: Instance, arguments: &[Node<'a>]) {
        let mut lent = SmallVec::<[_; 2]>::new();
        for (parameter, argument) in arguments.iter().enumerate() {
            match self.addressed(argument) {
                Some((place, local, bytes)) => {
                    self.indices(place);
                    lent.push((parameter, local, bytes));
                }
                None => {
                    let is_result = |it: &Node<'_>| matches!(it.root().kind, ExprKind::Call(..));
                    let value = argument
                        .implicit_place()
                        .filter(|it| argument.ty.pointee().is_some() && is_result(it));
                    self.temporaries.extend(value.map(|value| Temporary {
                        callee,
                        parameter,
                        value,
                    }));
                    self.visit(argument);
                }
            }
        }
        for (parameter, local, bytes) in lent {
            let (read_at, write) = (self.time_of_read(local), self.write_now(local, bytes, call));
            self.variables[local.index()].lendings.push(Lending {
                callee,
                parameter,
                read_at,
                write,
            });
        }
    }

    fn note_parts(&mut self, pattern: &Pattern<'a>, subject: Node<'a>, scope: &'a [Node<'a>]) {
        match *pattern {
            Pattern::Bind(local) => {
                let variable = &mut self.variables[local.index()];
                (variable.whole, variable.scope) = (Some(subject), scope);
            }
            Pattern::Variant(_, parts) | Pattern::Parts(_, parts) => {
                parts.iter().for_each(|part| self.note_parts(part, subject, scope));
            }
            _ => {}
        }
    }

    /// A callback reads its captures when it is made. Its body then runs again and again on copies.
    fn callback(&mut self, captures: &[LocalId], body: Node<'a>) {
        let mut originals = Vec::new();
        for &local in captures {
            let time = self.time_of_read(local);
            let original = &mut self.variables[local.index()];
            original.read(Bytes::ANY, time);
            original.escapes |= Some(local) == self.lent;
            originals.push(std::mem::take(original));
        }
        self.visit(body);
        for (&local, original) in captures.iter().zip(originals) {
            let mut copy = std::mem::replace(&mut self.variables[local.index()], original);
            copy.writes.iter_mut().for_each(|write| write.since = 0);
            copy.last_set = None;
            copy.lendings.iter_mut().for_each(|lending| lending.write.since = 0);
            self.copies.push((local, copy));
        }
    }
}
