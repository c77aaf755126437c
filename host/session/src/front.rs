//! Checks and lowers definitions, and then the instances that they turn out to need.
//!
//! The work goes in waves. Within one, bodies are independent and run in parallel; between them,
//! what was newly mentioned is gathered in a fixed order.

use std::time::{Duration, Instant};

use flan_check::tree::Instance;
use flan_check::{DefId, DefKind, Definition, ModuleId, Program, Review, Reviewer};
use flan_lower::{Calls, Inlinees, Lowering, Scratch};
use flan_syntax::{Bump, Diagnostic, Note, Position};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Timings, workers};

/// How many bodies a thread takes at a time. A job of no more than that starts no thread.
const PIECE: usize = 256;
/// In a larger job, a narrow wave is cut into this many pieces, if each then has so many bodies.
const PIECES_OF_WAVE: usize = 8;
const LEAST_PIECE: usize = 16;
/// A chain of calls is followed on one thread. So after this many waves, all functions count as reached.
const MAX_SEARCHING_WAVES: usize = 24;
/// The most instances of one generic in one build. It stops a generic that branches for ever.
const MAX_INSTANCES: usize = 20_000;
/// The most instantiating calls that one error shows.
const MAX_CALLS_SHOWN: usize = 4;

/// What to do about an instance that a body mentions.
#[derive(PartialEq)]
pub(crate) enum Route {
    /// It is among the roots, or is already running.
    Have,
    Build,
    /// Another module must hold it.
    Elsewhere,
}

impl Route {
    /// For a run whose roots stand for all of the user's definitions.
    pub fn in_batch(program: &Program, instance: Instance) -> Self {
        let definition = program.definition(instance.definition);
        let is_root = instance.arguments.is_empty()
            && definition.module != ModuleId::PRELUDE
            && !program.is_on_demand(definition);
        if is_root { Self::Have } else { Self::Build }
    }
}

pub(crate) struct Item {
    pub instance: Instance,
    /// Where it was first mentioned.
    pub position: Position,
    /// The item that mentioned it there.
    pub parent: Option<u32>,
    /// Whether it is only checked, so that nothing that it mentions needs building either.
    pub check_only: bool,
    pub uses: Box<[Instance]>,
    /// It is a function with code, or a global with storage.
    pub has_body: bool,
    /// It is a global whose first value takes code to compute.
    pub is_computed: bool,
    /// What it calls, if it was lowered for a live program.
    pub calls: Option<Box<Calls>>,
    pub errors: Vec<Diagnostic>,
    /// Whether to look for warnings in it, and in the instances that it is the first to mention.
    pub is_reviewed: bool,
    pub review: Option<Box<Review>>,
}

impl Item {
    pub fn new(instance: Instance, position: Position) -> Self {
        Self {
            instance,
            position,
            parent: None,
            check_only: false,
            uses: Box::default(),
            has_body: false,
            is_computed: false,
            calls: None,
            errors: Vec::new(),
            is_reviewed: false,
            review: None,
        }
    }

    pub fn reviewed(id: DefId) -> Self {
        Self { is_reviewed: true, ..id.into() }
    }
}

impl From<DefId> for Item {
    fn from(id: DefId) -> Self {
        Self::new(id.into(), Position::NONE)
    }
}

/// An instance that the item with the index `parent` mentions.
struct Mention {
    instance: Instance,
    position: Position,
    parent: u32,
}

/// How long threads have spent on each of the two phases, which alternate.
#[derive(Default)]
struct Spent {
    checking: Duration,
    lowering: Duration,
}

pub(crate) struct Front<'p> {
    pub program: &'p Program,
    pub items: Vec<Item>,
    /// The mentions that were routed elsewhere.
    pub elsewhere: Vec<Item>,
    /// How many items have been checked, and how many there are likely to be.
    done: usize,
    expected: usize,
    /// The instances that are among `items` or `elsewhere`. Roots whose route is [`Route::Have`] are left
    /// out, since nothing asks about those.
    seen: FxHashSet<Instance>,
    /// How many of those each generic has.
    counts: FxHashMap<DefId, usize>,
}

impl<'p> Front<'p> {
    /// Without a `lowering` it only checks.
    pub fn run(
        program: &'p Program,
        lowering: Option<&Lowering<'_>>,
        roots: Vec<Item>,
        route: impl Fn(Instance) -> Route + Sync,
        timings: &mut Timings,
    ) -> Self {
        timings.progress.begin("checking", roots.len());
        let mut front = Self::new(program, roots.len());
        front.items.reserve(roots.len());
        front.add_roots(roots.into_iter(), &route);
        front.run_waves(usize::MAX, lowering, &route, timings);
        front
    }

    /// Lowers what the `entries` reach. The rest of the `others` are only checked, and give their errors.
    pub fn run_from_entries(
        program: &'p Program,
        lowering: &Lowering<'_>,
        entries: Vec<&Definition>,
        others: Vec<&Definition>,
        timings: &mut Timings,
    ) -> (Self, Vec<Diagnostic>) {
        let mut front = Self::new(program, entries.len() + others.len());
        timings.progress.begin("checking", front.expected);
        let (item, build) = (|it: &&Definition| Item::from(it.id), |_| Route::Build);
        front.seen.reserve(front.expected);
        // With room for instances of generics. Growing would copy the list, and unused room costs nothing.
        front.items.reserve(2 * front.expected);
        front.add_roots(entries.iter().map(item), &build);
        front.run_waves(MAX_SEARCHING_WAVES, Some(lowering), &build, timings);
        if front.done < front.items.len() {
            front.add_roots(others.iter().map(item), &build);
            front.run_waves(usize::MAX, Some(lowering), &build, timings);
        }

        let is_reached = |instance| front.seen.contains(&instance);
        let route = |it| if is_reached(it) { Route::Have } else { Route::in_batch(program, it) };
        let mut rest = Self::new(program, front.expected);
        rest.items.extend(others.iter().filter(|it| !is_reached(it.id.into())).map(item));
        rest.run_waves(usize::MAX, None, &route, timings);
        let errors = rest.errors();
        (front, errors)
    }

    fn new(program: &'p Program, expected: usize) -> Self {
        Self {
            program,
            items: Vec::new(),
            elsewhere: Vec::new(),
            done: 0,
            expected,
            seen: FxHashSet::default(),
            counts: FxHashMap::default(),
        }
    }

    fn add_roots(&mut self, roots: impl Iterator<Item = Item>, route: &impl Fn(Instance) -> Route) {
        let is_new =
            |item: &Item| route(item.instance) == Route::Have || self.seen.insert(item.instance);
        self.items.extend(roots.filter(is_new));
    }

    fn take_on(&mut self, mention: Mention, route: &impl Fn(Instance) -> Route) {
        let Mention { instance, position, parent } = mention;
        let is_reviewed = self.items[parent as usize].is_reviewed;
        let item = Item { parent: Some(parent), is_reviewed, ..Item::new(instance, position) };
        let is_one_too_many = !instance.arguments.is_empty() && {
            let count = self.counts.entry(instance.definition).or_default();
            *count += 1;
            *count > MAX_INSTANCES
        };
        match route(instance) {
            _ if is_one_too_many => self.refuse_instance(&item),
            Route::Elsewhere => self.elsewhere.push(Item { parent: None, ..item }),
            Route::Have | Route::Build => self.items.push(item),
        }
    }

    fn run_waves(
        &mut self,
        most: usize,
        lowering: Option<&Lowering<'_>>,
        route: &(impl Fn(Instance) -> Route + Sync),
        timings: &mut Timings,
    ) {
        let (start, mut spent) = (Instant::now(), Spent::default());
        for _ in 0..most {
            let wave = self.done..self.items.len();
            if wave.is_empty() {
                break;
            }
            let piece = match self.expected.max(wave.len()) {
                ..=PIECE => PIECE,
                _ => wave.len().div_ceil(PIECES_OF_WAVE).clamp(LEAST_PIECE, PIECE),
            };
            let pieces =
                self.items[wave.clone()].chunks_mut(piece).zip(wave.clone().step_by(piece));
            let is_wanted = |used| route(used) != Route::Have && !self.seen.contains(&used);
            let results = workers::map(pieces.collect(), |(items, first)| {
                let result = analyse(self.program, lowering, items, first, &is_wanted);
                timings.progress.advance(items.len());
                result
            });
            self.done = wave.end;
            for (mentioned, piece) in results {
                spent.checking += piece.checking;
                spent.lowering += piece.lowering;
                for mention in mentioned {
                    if self.seen.insert(mention.instance) {
                        self.take_on(mention, route);
                    }
                }
            }
        }
        // The two alternate on every thread, so the wall-clock time is divided as the work was.
        let total = start.elapsed();
        let work = (spent.checking + spent.lowering).max(Duration::from_nanos(1));
        let lower = total.mul_f64(spent.lowering.div_duration_f64(work));
        timings.add("check", total.saturating_sub(lower));
        if lowering.is_some() {
            timings.add("lower", lower);
        }
    }

    fn refuse_instance(&mut self, item: &Item) {
        let name = self.program.definition(item.instance.definition).name;
        let error = Diagnostic::new(
            item.position,
            format!("`{name}` is used with more than {MAX_INSTANCES} types"),
        )
        .with_hint("a generic that uses itself must not do so with ever larger types");
        self.items[item.parent.expect("a root is not counted") as usize].errors.push(error);
    }

    /// An item, the one that first mentioned it, and so on up to a root.
    pub fn ancestry(&self, index: usize) -> impl Iterator<Item = &Item> {
        std::iter::successors(Some(&self.items[index]), |item| {
            Some(&self.items[item.parent? as usize])
        })
    }

    pub fn failures(&self) -> impl Iterator<Item = usize> {
        (0..self.items.len()).filter(|&index| !self.items[index].errors.is_empty())
    }

    /// Every error, each with the calls that led to its instance.
    pub fn errors(&self) -> Vec<Diagnostic> {
        let traced = |index: usize| {
            self.items[index].errors.iter().map(move |error| self.traced(error.clone(), index))
        };
        self.failures().flat_map(traced).collect()
    }

    pub fn succeeded(&self) -> Result<(), Vec<Diagnostic>> {
        if self.failures().next().is_none() { Ok(()) } else { Err(self.errors()) }
    }

    fn traced(&self, mut error: Diagnostic, index: usize) -> Diagnostic {
        let is_shipped = |position: Position| {
            self.program
                .source(position.file())
                .is_some_and(|source| crate::is_shipped(&source.path))
        };
        let instances = self.ancestry(index).take_while(|item| !item.instance.arguments.is_empty());
        let calls: Vec<_> = instances
            .filter(|item| item.position != Position::NONE && !is_shipped(item.position))
            .collect();
        for (depth, item) in calls.iter().enumerate() {
            let generic = self.program.definition(item.instance.definition);
            let Some(flan_check::Declaration::Function(signature)) = generic.checked_declaration()
            else {
                continue;
            };
            let bindings = signature
                .variables
                .iter()
                .zip(item.instance.arguments)
                .map(|(name, ty)| format!("{name} = {}", abridged(ty.to_string())));
            let used = format!(
                "`{}` is used here with {}",
                generic.name,
                bindings.collect::<Vec<_>>().join(", ")
            );
            if is_shipped(error.position) {
                // The user's call is what is wrong, and what an editor can mark.
                let inside = std::mem::replace(&mut error.position, item.position);
                error.message = format!("{}, and {used}", error.message);
                let message = match self.program.module_of(inside.file()) {
                    Some(ModuleId::PRELUDE) => "the prelude needs it here",
                    _ => "the library needs it here",
                };
                error.notes.insert(0, Note { position: inside, message: message.into() });
            } else if depth + 1 < MAX_CALLS_SHOWN || depth + 1 == calls.len() {
                error = error.with_note(item.position, used);
            }
        }
        error
    }

    /// The items that were built, of the kinds that `wanted` accepts.
    pub fn built(&self, wanted: impl Fn(DefKind) -> bool) -> impl Iterator<Item = &Item> {
        let kind = |item: &Item| self.program.definition(item.instance.definition).kind;
        self.items
            .iter()
            .filter(move |item| item.has_body && !item.check_only && wanted(kind(item)))
    }
}

fn abridged(text: String) -> String {
    const LONGEST: usize = 80;
    if text.len() <= LONGEST {
        text
    } else {
        format!("{}...", &text[..text.floor_char_boundary(LONGEST)])
    }
}

/// Checks and lowers a run of items, of which the first has the index `first`. Returns what they
/// mention that is still wanted.
fn analyse(
    program: &Program,
    lowering: Option<&Lowering<'_>>,
    items: &mut [Item],
    first: usize,
    is_wanted: &impl Fn(Instance) -> bool,
) -> (Vec<Mention>, Spent) {
    let (mut arena, mut scratch) = (Bump::with_capacity(1 << 14), Scratch::default());
    let trees = Bump::new();
    let (mut inlinees, mut reviewer) = (Inlinees::new(&trees), Reviewer::new(program));
    let (mut mentioned, mut seen, mut spent) = (Vec::new(), FxHashSet::default(), Spent::default());
    let mut clock = Instant::now();
    let mut lap = |phase: &mut Duration| {
        let now = Instant::now();
        *phase += now - std::mem::replace(&mut clock, now);
    };
    // A function is likely to be inlined by its neighbours, which then need not check it again.
    let shares_trees = lowering.filter(|_| items.len() > 1);
    for (item, index) in items.iter_mut().zip(first as u32..) {
        arena.reset();
        let (shared, own, mut uses);
        let definition = program.definition(item.instance.definition);
        let body = match shares_trees.and_then(|lowering| inlinees.check(lowering, item.instance)) {
            Some(checked) => {
                let checked = checked.clone();
                (uses, item.errors, shared) = (checked.uses, checked.errors, checked.body);
                shared.as_deref()
            }
            None => {
                let checked = program.check(definition, item.instance.arguments, &arena);
                (uses, item.errors, own) = (checked.uses, checked.errors, checked.body);
                own.as_ref()
            }
        };
        if let Some(body) = body.filter(|_| item.is_reviewed) {
            item.review = reviewer.review(definition, body).map(Box::new);
        }
        lap(&mut spent.checking);
        if let Some(body) = body {
            (item.has_body, item.is_computed) = (true, body.constant.is_none());
            if let Some(lowering) = lowering.filter(|_| !item.check_only) {
                inlinees.prepare(lowering, definition, body, &uses);
                match lowering.lower(item.instance, body, &inlinees, &mut scratch) {
                    Ok(calls) => item.calls = calls.map(Box::new),
                    Err(error) => item.errors.push(*error),
                }
                uses.extend(scratch.more_uses());
                lap(&mut spent.lowering);
            }
        }
        item.uses = uses.iter().map(|&(used, _)| used).collect();
        let wanted = uses
            .iter()
            .filter(|&&(used, _)| !item.check_only && is_wanted(used) && seen.insert(used));
        mentioned.extend(wanted.map(|&(instance, position)| Mention {
            instance,
            position,
            parent: index,
        }));
    }
    (mentioned, spent)
}
