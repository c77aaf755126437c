//! Says whether code is smooth (see `smooth`), and how long it can take at most.

use flan_check::tree::{
    Binary, Callee, Expr, ExprKind, Instance, Local, LocalId, Loop, LoopKind, Node,
};
use flan_check::walk::for_each_child;
use flan_check::{DefId, DefKind, Type, TypeKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::guards::bits_at;
use super::inlinees::Inlinees;
use super::movable::is_movable;
use crate::Lowering;
use crate::emit::Lowerer;
use crate::regions::{is_content, is_header};
use crate::scalars::scalar_type;

/// The most steps that smooth code takes. A step is a node, which takes under a nanosecond as a rule and
/// 100 ns if it misses every cache. So polls come every 0.1 ms or so, and within 30 ms at worst.
pub(super) const MAX_STEPS: u32 = 1 << 18;
/// What a call of the allocator or of libm counts as, or a comparison of aggregates.
const RUNTIME_STEPS: u32 = 256;
/// A value in memory is copied at about this many bytes a step.
const BYTES_A_STEP: u32 = 16;
/// The most nodes of a function that is inlined, with all that it inlines: outside loops, and in one.
const INLINED_NODES: u32 = 120;
pub(super) const INLINED_NODES_IN_LOOP: u32 = 700;

/// The C functions that soon return, and never lead to Flan code or to another thread.
const BRIEF_FUNCTIONS: [&str; 2] = ["flan_thread_random", "flan_thread_variable"];

/// What is known of smooth code.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pace {
    /// A bound on its time.
    pub steps: u32,
    /// Its size, with all that it inlines.
    pub nodes: u32,
    /// Whether it could fail, so that somebody might look at its locals.
    pub can_fail: bool,
    /// Whether it is faster for counting on something that a change could alter.
    pub needs_guard: bool,
    /// Whether it inlines a function from outside the prelude, as `clamp` may a method of `<`.
    inlines_changeable: bool,
    stores_numbers: bool,
    loads_headers: bool,
}

impl Pace {
    /// That of this code and then the `next`, if that is still smooth.
    pub fn then(self, next: Self) -> Option<Self> {
        Some(Self {
            steps: self.steps.checked_add(next.steps).filter(|&steps| steps <= MAX_STEPS)?,
            nodes: self.nodes + next.nodes,
            can_fail: self.can_fail || next.can_fail,
            needs_guard: self.needs_guard || next.needs_guard,
            inlines_changeable: self.inlines_changeable || next.inlines_changeable,
            stores_numbers: self.stores_numbers || next.stores_numbers,
            loads_headers: self.loads_headers || next.loads_headers,
        })
    }
}

/// The values that an integer can have: from `base + low` to `base + high`.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    base: Option<LocalId>,
    low: i128,
    high: i128,
    /// Whether that depends on the value of a constant.
    needs_guard: bool,
}

/// What has been found out about one body.
#[derive(Default)]
pub(crate) struct Findings {
    /// The nodes that are not smooth. Each is asked about once for every node around it. More is inlined
    /// in a loop, so the answer holds only for code that is in one, or that is not.
    rough: FxHashSet<(usize, bool)>,
    intervals: FxHashMap<LocalId, Interval>,
    /// The constants that some loop is bounded by.
    pub constants: Vec<DefId>,
    /// The locals that are smooth closures, each with the pace of one call.
    pub closures: FxHashMap<LocalId, Pace>,
}

pub(super) struct Pacer<'p, 't> {
    pub lowering: &'p Lowering<'p>,
    /// If absent, every call is taken to be smooth.
    pub inlinees: Option<&'p Inlinees<'t>>,
    pub locals: &'p [Local],
    pub findings: &'p mut Findings,
    pub in_loop: bool,
    /// Whether it is the prelude's code, which is never interrupted.
    pub in_prelude: bool,
    /// Whether it is an expression's or an initialiser's own code, where only loops are worth any work.
    pub runs_once: bool,
    /// Whether the frame can wait, and so keeps an Array that it views off the stack.
    pub can_wait: bool,
}

impl Pacer<'_, '_> {
    pub fn of(&mut self, node: Node<'_>) -> Option<Pace> {
        let question = (std::ptr::from_ref::<Expr<'_>>(node).addr(), self.in_loop);
        if !node.is_place() && self.findings.rough.contains(&question) {
            return None;
        }
        let pace = if let ExprKind::Loop(repeated) = node.kind {
            self.of_loop(repeated)
        } else {
            (!node.ty.is_closure()).then(|| self.of_parts(node)).flatten()
        };
        if pace.is_none() {
            self.findings.rough.insert(question);
        }
        pace
    }

    pub fn of_all<'n>(&mut self, nodes: impl IntoIterator<Item = Node<'n>>) -> Option<Pace> {
        nodes.into_iter().try_fold(Pace::default(), |pace, node| pace.then(self.of(node)?))
    }

    fn of_parts(&mut self, node: Node<'_>) -> Option<Pace> {
        let mut pace = self.of_own_work(node);
        // The closures of a call are part of its own work.
        let is_call = matches!(node.kind, ExprKind::Call(..));
        for_each_child(node, |child| {
            if !(is_call && child.ty.is_closure()) {
                pace = pace.and_then(|pace| pace.then(self.of(child)?));
            }
        });
        pace
    }

    fn of_own_work(&mut self, node: Node<'_>) -> Option<Pace> {
        use ExprKind as E;
        let copied = if node.is_place() { 0 } else { node.ty.size() / BYTES_A_STEP };
        let plain = Pace { steps: 1 + copied, nodes: 1, ..Pace::default() };
        let fails = Pace { can_fail: true, ..plain };
        let in_runtime = Pace { steps: RUNTIME_STEPS + copied, ..fails };
        let may_assume = self.lowering.may_assume();
        Some(match node.kind {
            E::Global(id) => Pace {
                needs_guard: self.in_loop && self.lowering.foldable(id).is_some(),
                loads_headers: is_header(node.ty),
                ..plain
            },
            E::Local(id) => {
                let local = &self.locals[id.index()];
                let is_in_memory = local.captured || local.address_taken;
                Pace { loads_headers: is_in_memory && is_header(node.ty), ..plain }
            }
            E::Field(..) => Pace { loads_headers: is_header(node.ty), ..plain },
            E::Deref(_) | E::Index(..) => Pace { loads_headers: is_header(node.ty), ..fails },
            E::Let(id, value) => {
                let local = &self.locals[id.index()];
                let is_fixed = !local.assigned && !local.address_taken;
                let interval = is_fixed.then(|| self.interval(value)).flatten();
                self.findings.intervals.extend(interval.map(|interval| (id, interval)));
                Pace { steps: 1 + value.ty.size() / BYTES_A_STEP, ..plain }
            }
            E::Set(place, _) => Pace {
                steps: 1 + place.ty.size() / BYTES_A_STEP,
                stores_numbers: may_assume && is_content(place),
                ..plain
            },
            E::Update(update) => {
                Pace { stores_numbers: may_assume && is_content(update.place), ..plain }
            }
            E::Combine(operator, place, right) => Pace {
                stores_numbers: may_assume && is_content(place),
                ..self.of_operator(operator, &[right], plain)
            },
            E::Binary(operator, operands) => self.of_operator(operator, &operands[1..], plain),
            E::Compare(_, operands) if !self.in_prelude && may_compare_long(operands) => {
                return None;
            }
            E::Compare(_, &[only, ..]) | E::Hash(only) if scalar_type(only.ty).is_none() => {
                Pace { steps: RUNTIME_STEPS + only.ty.size(), ..fails }
            }
            E::Zero
            | E::Bits(_)
            | E::Str(_)
            | E::Aggregate { .. }
            | E::Array(_)
            | E::CGlobal(_)
            | E::Address(_)
            | E::Implicit(_)
            | E::PointerAdd(..)
            | E::Unary(..)
            | E::Compare(..)
            | E::Hash(_)
            | E::Convert(_)
            | E::Lanewise(..)
            | E::Reinterpret(_)
            | E::Block(_)
            | E::If(..)
            | E::And(_)
            | E::Or(_)
            | E::Break(_)
            | E::Continue(_)
            | E::Return(_)
            | E::Site
            | E::IsLive
            | E::Element(_) => plain,
            E::Slice { of, .. } if self.can_wait && !of.root().is_place() => return None,
            E::Len(_)
            | E::Slice { .. }
            | E::View { .. }
            | E::Match(..)
            | E::Error(_)
            | E::Require { .. }
            | E::RequireBounds { .. } => fails,
            // It grows a Vec or a Map, which is quick on average.
            E::Rarely { .. } => fails,
            // Freeing a coroutine runs its `defer`s.
            E::Free(coroutine) if coroutine.ty.known().is_some() => return None,
            E::New(_) | E::Free(_) => in_runtime,
            E::Call(Callee::C { symbol, .. }, _) => (BRIEF_FUNCTIONS.contains(&symbol.text())
                || Callee::is_maths(symbol))
            .then_some(in_runtime)?,
            E::Call(Callee::Function(instance), arguments) => {
                self.of_callee(instance, arguments)?.then(of_passing(arguments, plain))?
            }
            E::Call(Callee::Value(closure), arguments) => {
                let takes_closure = arguments.iter().any(|argument| argument.ty.is_closure());
                let pace = self.of_closure(closure).filter(|_| !takes_closure)?;
                pace.then(of_passing(arguments, plain))?
            }
            // The time of these has no bound, or they may run any code.
            E::Alloc(_)
            | E::Write(_)
            | E::Quote(..)
            | E::Signal(_)
            | E::InvokeRestart(..)
            | E::FrameBoundary
            | E::Reentry(_)
            | E::Yield
            | E::Resumption(_)
            | E::Coroutine(..) => return None,
            // Lowering makes a function or a lasting home for these, which it must not do twice.
            E::Function(_)
            | E::CFunction(_)
            | E::Lambda(_)
            | E::FnToClosure(_)
            | E::Callback(_)
            | E::Captured { .. }
            | E::Alias(..)
            | E::Defer(_)
            | E::HandlerBind(..)
            | E::Catch(..)
            | E::WithArena(..) => return None,
            E::Loop(_) => unreachable!("a loop's pace is not the sum of its parts'"),
        })
    }

    fn of_operator(&self, operator: Binary, right: &[Node<'_>], plain: Pace) -> Pace {
        if !matches!(operator, Binary::Divide | Binary::Remainder) {
            return plain;
        }
        if right[0].ty.lane().is_float() {
            let steps = if operator == Binary::Divide { plain.steps } else { RUNTIME_STEPS };
            return Pace { steps, ..plain };
        }
        // A known divisor saves far more than a guard costs.
        let is_constant = |divisor: &Node<'_>| match divisor.kind {
            ExprKind::Global(id) => self.lowering.foldable(id).is_some(),
            _ => false,
        };
        let can_fail = right.iter().any(|divisor| !matches!(divisor.kind, ExprKind::Bits(1..)));
        Pace { can_fail, needs_guard: right.iter().any(is_constant), ..plain }
    }

    /// That of a function's body, if it is smooth with these arguments, and is to be inlined here.
    pub fn of_callee(&mut self, instance: Instance, arguments: &[Node<'_>]) -> Option<Pace> {
        let Some(inlinees) = self.inlinees else { return Some(Pace::default()) };
        let callee = inlinees.get(instance).filter(|_| self.in_loop || !self.runs_once)?;
        let mut pace = callee.pace?;
        if callee.takes_closure() {
            let mut findings = Findings::default();
            for (index, local) in callee.closure_parameters() {
                findings.closures.insert(local, self.of_closure(arguments.get(index)?)?);
            }
            let mut pacer = callee.pacer(self.lowering, self.inlinees, &mut findings);
            pace = pacer.of(callee.body.code.body)?;
        }
        // A call that is given a closure is as a rule a loop itself.
        let is_hot = self.in_loop || callee.takes_closure();
        let most = if is_hot { INLINED_NODES_IN_LOOP } else { INLINED_NODES };
        let can_change = pace.inlines_changeable || !self.lowering.in_prelude(instance.definition);
        let pace = Pace { needs_guard: can_change, inlines_changeable: can_change, ..pace };
        (pace.nodes <= most).then_some(pace)
    }

    /// That of one call of a closure, if it is known and smooth.
    pub fn of_closure(&mut self, closure: Node<'_>) -> Option<Pace> {
        closure.ty.is_closure().then_some(())?;
        if let ExprKind::Local(local) = closure.kind {
            return self.findings.closures.get(&local).copied();
        }
        let outer = std::mem::replace(&mut self.in_loop, true);
        let pace = if let ExprKind::Lambda(code) = closure.kind {
            self.of(code.body).filter(|_| is_movable(code.body))
        } else if let ExprKind::Function(instance) = closure.kind {
            self.of_callee(instance, &[])
        } else {
            None
        };
        self.in_loop = outer;
        let pace = pace.filter(|pace| pace.nodes <= INLINED_NODES_IN_LOOP)?;
        Some(Pace { inlines_changeable: pace.needs_guard, ..pace })
    }

    fn of_loop(&mut self, repeated: &Loop<'_>) -> Option<Pace> {
        let (turns, has_constant_bound) = self.most_turns(repeated)?;
        let before = match repeated.kind {
            LoopKind::Range { from, to, step, .. } => {
                self.of_all([from, to].into_iter().chain(step))
            }
            LoopKind::Each { sequence, .. } => self.of(sequence),
            LoopKind::While(_) => Some(Pace::default()),
            LoopKind::Entries { .. } => None,
        };
        let turn = self.of_turn(repeated)?;
        let steps = turn.steps.checked_mul(turns)?;
        let needs_guard = turn.needs_guard || has_constant_bound;
        before?.then(Pace { steps, needs_guard, ..turn })
    }

    /// That of one turn of a loop, with its test.
    pub fn of_turn(&mut self, repeated: &Loop<'_>) -> Option<Pace> {
        // This is called for its note of the interval of the loop's variable.
        self.most_turns(repeated);
        let outer = std::mem::replace(&mut self.in_loop, true);
        let own = Pace { steps: 1, nodes: 1, can_fail: true, ..Pace::default() };
        let start = match repeated.kind {
            LoopKind::While(test) => self.of(test).and_then(|test| test.then(own)),
            LoopKind::Range { .. } => Some(own),
            LoopKind::Each { sequence, .. } | LoopKind::Entries { map: sequence, .. } => {
                let size = sequence.ty.element().map_or(0, |element| element.size());
                let loads_headers = sequence.ty.known().is_some();
                Some(Pace { steps: 1 + size / BYTES_A_STEP, loads_headers, ..own })
            }
        };
        let turn = start.and_then(|start| start.then(self.of(repeated.body)?));
        self.in_loop = outer;
        // Only under a guard can a header stay in registers across stores: see `regions`.
        let keeps_headers = |turn: Pace| turn.stores_numbers && turn.loads_headers;
        turn.map(|turn| Pace { needs_guard: turn.needs_guard || keeps_headers(turn), ..turn })
    }

    /// A bound on a loop's turns, and whether that depends on the value of a constant.
    fn most_turns(&mut self, repeated: &Loop<'_>) -> Option<(u32, bool)> {
        match repeated.kind {
            LoopKind::Range { variable, from, to, step } => {
                let step = match step {
                    Some(step) => self.interval(step).filter(|step| step.base.is_none())?,
                    None => Interval::of(1),
                };
                let (from, to) = (self.interval(from)?, self.interval(to)?);
                let (first, last) = if step.low > 0 { (from, to) } else { (to, from) };
                let needs_guard = from.needs_guard || to.needs_guard || step.needs_guard;
                (from.base == to.base && (step.low > 0 || step.high < 0)).then_some(())?;
                // Bounds on one base that are the wrong way round span the whole type if one wraps.
                (from.base.is_none() || first.high <= last.low).then_some(())?;
                let values = Interval { low: first.low, high: last.high, needs_guard, ..from };
                self.findings.intervals.insert(variable, values);
                Some(((values.high - values.low).max(0).try_into().ok()?, needs_guard))
            }
            LoopKind::Each { sequence, .. } => {
                let TypeKind::Array(count, _) = sequence.ty.kind() else { return None };
                Some((count.try_into().ok()?, false))
            }
            LoopKind::While(_) | LoopKind::Entries { .. } => None,
        }
    }

    fn interval(&mut self, node: Node<'_>) -> Option<Interval> {
        let integer = node.ty.integer()?;
        let interval = if let ExprKind::Zero = node.kind {
            Interval::of(0)
        } else if let ExprKind::Bits(bits) = node.kind {
            Interval::of(integer.value(bits))
        } else if let ExprKind::Global(id) = node.kind {
            let bits = bits_at(self.lowering.foldable(id)?, 0, node.ty.size());
            self.findings.constants.push(id);
            Interval { needs_guard: true, ..Interval::of(integer.value(bits)) }
        } else if let ExprKind::Local(id) = node.kind {
            let unknown = Interval { base: Some(id), ..Interval::of(0) };
            self.findings.intervals.get(&id).copied().unwrap_or(unknown)
        } else {
            self.computed_interval(node)?
        };
        let is_fixed = |id: LocalId| {
            let local = &self.locals[id.index()];
            !local.assigned && !local.address_taken
        };
        // Two ordered bounds on one base that wrap round give a loop no turns, or the same number.
        let fits = |bound: i128| integer.value(bound as u64) == bound;
        interval
            .base
            .map_or(fits(interval.low) && fits(interval.high), is_fixed)
            .then_some(interval)
    }

    /// The interval of a length, a conversion or some arithmetic. Any other node is safely unknown.
    fn computed_interval(&mut self, node: Node<'_>) -> Option<Interval> {
        if let ExprKind::Len(array) = node.kind {
            let TypeKind::Array(count, _) = array.ty.kind() else { return None };
            return Some(Interval::of(count.into()));
        }
        if let ExprKind::Convert(operand) = node.kind {
            return self.interval(operand).filter(|it| it.base.is_none());
        }
        let ExprKind::Binary(operator, [first, rest @ ..]) = node.kind else { return None };
        let first = self.interval(first)?;
        rest.iter().try_fold(first, |left, right| left.with(operator, self.interval(right)?))
    }
}

/// Whether a comparison may read any number of elements. A literal string limits it.
fn may_compare_long(operands: &[Node<'_>]) -> bool {
    let is_long = |operand: &Node<'_>| {
        !matches!(operand.kind, ExprKind::Str(_)) && holds_sequence(operand.ty)
    };
    operands.windows(2).any(|pair| pair.iter().all(is_long))
}

/// Whether a value's content includes that of a string, a slice or a Vec.
fn holds_sequence(ty: Type) -> bool {
    if let TypeKind::Array(_, element) = ty.kind() {
        return holds_sequence(element);
    }
    ty.element().is_some() || ty.member_types().any(holds_sequence)
}

/// That of a call's own node, with the copying of its arguments.
fn of_passing(arguments: &[Node<'_>], plain: Pace) -> Pace {
    let sizes = arguments.iter().map(|argument| argument.ty.size() / BYTES_A_STEP);
    Pace { steps: sizes.fold(plain.steps, u32::saturating_add), ..plain }
}

impl Interval {
    fn of(number: i128) -> Self {
        Self { base: None, low: number, high: number, needs_guard: false }
    }

    fn with(self, operator: Binary, right: Self) -> Option<Self> {
        right.base.is_none().then_some(())?;
        let are_natural = self.base.is_none() && self.low >= 0 && right.low >= 0;
        let (low, high) = match operator {
            Binary::Add => (self.low + right.low, self.high + right.high),
            Binary::Subtract => (self.low - right.high, self.high - right.low),
            Binary::Multiply if are_natural => {
                (self.low.checked_mul(right.low)?, self.high.checked_mul(right.high)?)
            }
            Binary::Divide if are_natural => {
                (self.low.checked_div(right.high)?, self.high.checked_div(right.low)?)
            }
            Binary::Multiply
            | Binary::Divide
            | Binary::Remainder
            | Binary::And
            | Binary::Or
            | Binary::Xor
            | Binary::ShiftLeft
            | Binary::ShiftRight
            | Binary::Min
            | Binary::Max => return None,
        };
        Some(Self { low, high, needs_guard: self.needs_guard || right.needs_guard, ..self })
    }
}

impl<'a> Lowerer<'_, 'a> {
    pub(super) fn pacer(&mut self) -> Pacer<'_, 'a> {
        Pacer {
            in_prelude: self.in_prelude(),
            lowering: self.lowering,
            inlinees: self.inlinees,
            locals: self.locals,
            findings: &mut self.findings,
            runs_once: self.frames.len() == 1
                && self.definition.is_some_and(|it| it.kind != DefKind::Function),
            in_loop: !self.current.loops.is_empty(),
            can_wait: self.frames.last().is_some_and(|frame| frame.waiting.is_some()),
        }
    }

    pub fn pace_of(&mut self, nodes: impl IntoIterator<Item = Node<'a>>) -> Option<Pace> {
        self.pacer().of_all(nodes)
    }
}
