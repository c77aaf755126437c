//! Takes heap frames through a migration, while every other thread is stopped.
//!
//! Their locals are among its roots. A coroutine or a callback that would be left on code for an old layout
//! is *stale*. That is an obstacle wherever the program can reach its handle, and otherwise it has leaked.

use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::catalogue::{Incoming, Version, catalogue};
use super::moving::{self, Journal};
use super::notes::{Tally, counted};
use super::plan::{Fate, Fit, FramePlan, Plan, Planner};
use super::{HAS_CLAIMED_ALL, claim};
use crate::abi::Shape;
use crate::abi::resumable::HeapFrame;
use crate::agent::Migration;
use crate::agent::modules::ModuleId;
use crate::agent::resumable_abi::Part;
use crate::migrate::{self, Role, Root};
use crate::native::resumable::frames;
use crate::native::resumable::holders::{self, Holder, State};
use crate::storage::{self, TypeId};

/// How one word of a frame enters the migration.
struct Rooted {
    word: usize,
    old: TypeId,
    new: Option<TypeId>,
    role: Role,
}

/// What is the same for every frame with one [`FramePlan`], once that has been carried out.
struct Roots {
    version: Arc<Version>,
    words: Vec<Rooted>,
    /// The words of the frame, as it was, whose locals are out of scope.
    idle: Vec<usize>,
}

/// What is the same for every holder with one [`Plan`].
struct Judged {
    /// If it is stale, what it is, in words that follow "holds".
    staleness: Option<Arc<str>>,
    frames: Vec<Arc<Roots>>,
}

/// Every coroutine and callback, during a migration. Dropping it puts them back as they were.
#[derive(Default)]
pub struct HeapFrames {
    claimed: Vec<(&'static Holder, State)>,
    journal: Journal,
    /// The frames whose words are roots, in the order of those.
    rooted: Vec<(*mut HeapFrame, Arc<Roots>)>,
    /// The words that lead to new blocks, each with the block that it led to.
    forwarded: Vec<(*const Cell<usize>, usize)>,
    stale: Vec<(&'static Holder, Arc<str>)>,
    /// A sentence about a stale coroutine that is running.
    pub running: Option<String>,
    notes: Vec<String>,
    /// The change's own routines, whose frames cannot outlast it if it fails.
    incoming: Option<Incoming>,
    is_committed: bool,
}

struct StalenessJudge<'a> {
    migration: &'a Migration,
    incoming: &'a Incoming,
    changed: FxHashSet<TypeId>,
}

impl StalenessJudge<'_> {
    fn is_stale(&self, version: &Version) -> bool {
        let description = &version.description;
        let has_changed = |ty: TypeId| self.changed.contains(&migrate::current(ty).id());
        !self.incoming.has(version)
            && (self.migration.stale.includes(&description.assumptions)
                || description.words.iter().any(|word| has_changed(word.ty)))
    }

    /// What to call a frame, if `version` is stale. `why` it keeps that code is used if the plan does not say.
    fn staleness(
        &self,
        frame: &FramePlan,
        version: &Version,
        why: Option<&str>,
    ) -> Option<Arc<str>> {
        let why = match &frame.fate {
            Fate::Lost(why) => why,
            Fate::Stays | Fate::Moves(_) => why.unwrap_or("the program no longer has that code"),
        };
        let name = &version.description.name;
        let what = match version.description.part {
            Part::Captures(_) => format!("a Callback made in `{name}`"),
            Part::Arguments => "a Coroutine that has not started".into(),
            _ => format!("a Coroutine in `{name}`"),
        };
        self.is_stale(version)
            .then(|| format!("{what} that keeps code for the old layout, since {why}").into())
    }

    fn judge(&self, plan: &Plan) -> Judged {
        // The innermost is the likeliest to be the cause.
        let mut frames = plan.frames.iter().rev();
        let staleness = frames.find_map(|frame| self.staleness(frame, frame.end().0, None));
        Judged { staleness, frames: plan.frames.iter().map(|it| Arc::new(roots_of(it))).collect() }
    }
}

fn roots_of(frame: &FramePlan) -> Roots {
    let (old, (version, _)) = (&frame.from.description, frame.end());
    let in_use = old.in_use(frame.place);
    let rooted = |word, source: usize, new: Option<TypeId>, is_renewable| {
        let ty = migrate::current(old.words[source].ty);
        let is_plain =
            matches!(ty.shape(), Shape::Signed | Shape::Unsigned | Shape::Float | Shape::Bool);
        let role = if is_renewable { Role::Local { destination: None } } else { Role::Global };
        (!is_plain).then_some(Rooted { word, old: ty.id(), new, role })
    };
    let words = match &frame.fate {
        Fate::Moves(moved) => Vec::from_iter(moved.values.iter().filter_map(|value| {
            let (source, fit) = value.source?;
            let new = (fit == Fit::Migrated).then(|| version.description.words[value.word].ty);
            rooted(value.word, source, new, value.is_renewable)
        })),
        Fate::Stays | Fate::Lost(_) => {
            in_use.iter().filter_map(|&word| rooted(word, word, None, false)).collect()
        }
    };
    let idle = (0..old.words.len()).filter(|word| !in_use.contains(word)).collect();
    Roots { version: version.clone(), words, idle }
}

impl HeapFrames {
    /// Moves all that can move into the code of a change, whose definitions are in `module` and which gives
    /// the `replaced` ones new code. Their locals still have their old types.
    ///
    /// # Safety
    /// No other thread runs Flan code until this has been committed or dropped.
    pub unsafe fn prepare(
        migration: &Migration,
        module: Option<ModuleId>,
        replaced: &[&str],
    ) -> Self {
        let incoming = Incoming::new(module, replaced);
        let (mut all, catalogue) = (Self::default(), catalogue());
        let changed = migration.types.iter().map(|&(old, _)| old).collect();
        let (judge, future) = (
            StalenessJudge { migration, incoming: &incoming, changed },
            catalogue.future(&incoming),
        );
        let (mut planner, mut tally) = (Planner::for_migration(), Tally::default());
        let mut judged = FxHashMap::default();
        for holder in catalogue.has_frames().then(holders::of_live_program).into_iter().flatten() {
            // SAFETY: the holder is claimed, or else whoever runs it is stopped.
            unsafe {
                let Some(state) = claim(holder) else {
                    let running =
                        (holder.state() == State::Running).then(|| frames::chain(holder.frame()));
                    let mut versions =
                        running.into_iter().flatten().map(|it| future.version_of(it));
                    let stale =
                        versions.find(|it| !it.description.is_library && judge.is_stale(it));
                    let name = stale.map(|version| &version.description.name);
                    all.running = name
                        .map(|name| format!("a coroutine is running `{name}`"))
                        .or(all.running.take());
                    continue;
                };
                all.claimed.push((holder, state));
                let plan = planner.plan(holder.frame(), &future);
                let judged = judged.entry(Arc::as_ptr(&plan)).or_insert_with(|| judge.judge(&plan));
                all.add(holder, &plan, judged, &judge, &mut tally);
            }
        }
        all.notes = tally.notes(&incoming);
        all.incoming = Some(incoming);
        HAS_CLAIMED_ALL.set(true);
        all
    }

    unsafe fn add(
        &mut self,
        holder: &'static Holder,
        plan: &Arc<Plan>,
        judged: &Judged,
        judge: &StalenessJudge<'_>,
        tally: &mut Tally,
    ) {
        // SAFETY: the caller has claimed it, and the plan is its own.
        unsafe {
            // Locals that are out of scope are no roots, so their blocks could move and leave the words
            // dangling. They hold nothing of use, and are freed.
            for (frame, roots) in frames::chain(holder.frame()).zip(&judged.frames) {
                let blocks = roots.idle.iter().map(|&word| moving::words(frame)[word].take());
                blocks.filter(|&block| block != 0).for_each(|block| storage::take_back(block));
            }
            if let Some(what) = &judged.staleness {
                return self.stale.push((holder, what.clone()));
            }
            let outcome = self.journal.apply(holder, plan);
            let Err((_, why)) = &outcome else {
                self.rooted
                    .extend(frames::chain(holder.frame()).zip(judged.frames.iter().cloned()));
                return tally.add(plan, outcome);
            };
            match plan.frames.iter().find_map(|it| judge.staleness(it, &it.from, Some(why))) {
                Some(what) => self.stale.push((holder, what)),
                None => {
                    let staying =
                        |it: &FramePlan| roots_of(&FramePlan { fate: Fate::Stays, ..it.clone() });
                    let roots = plan.frames.iter().map(|it| Arc::new(staying(it)));
                    self.rooted.extend(frames::chain(holder.frame()).zip(roots));
                    tally.add(plan, outcome);
                }
            }
        }
    }

    fn rooted_words(&self) -> impl Iterator<Item = (&Cell<usize>, &Roots, &Rooted)> {
        let all = self.rooted.iter().flat_map(|(frame, roots)| {
            // SAFETY: the frame is claimed, and is of that version.
            let words = unsafe { moving::words(*frame) };
            roots.words.iter().map(move |rooted| (&words[rooted.word], &**roots, rooted))
        });
        all.filter(|(word, ..)| word.get() != 0)
    }

    pub fn roots(&self) -> impl Iterator<Item = Root<'_>> {
        self.rooted_words().map(|(word, roots, &Rooted { word: index, old, new, role })| Root {
            name: roots.version.name_of_word(index),
            address: word.get(),
            old,
            new,
            role,
        })
    }

    /// The stale handles, each with what it is.
    pub fn stale_handles(&self) -> impl Iterator<Item = (usize, String)> {
        self.stale.iter().map(|(holder, what)| (holder.handle().0 as usize, what.to_string()))
    }

    /// Takes the new address of each of [`Self::roots`]. A local that has none runs its initialiser.
    pub fn migrated(&mut self, address: impl Fn(usize) -> Option<usize>) {
        let mut forwarded = Vec::new();
        for (index, (word, ..)) in Vec::from_iter(self.rooted_words()).into_iter().enumerate() {
            let new = address(index).unwrap_or(0);
            if new != word.get() {
                forwarded.push((std::ptr::from_ref(word), word.replace(new)));
            }
        }
        self.forwarded = forwarded;
    }

    /// Comes straight after the migration's commit. If that has not `moved_bytes`, old code still fits the
    /// data. Gives what the user should know.
    pub fn commit(mut self, moved_bytes: bool) -> Vec<String> {
        self.is_committed = true;
        // SAFETY: all are still claimed, and the migration has found no way to those that are stale.
        unsafe {
            self.journal.commit();
            for &(holder, _) in self.stale.iter().filter(|_| moved_bytes) {
                end(holder);
            }
        }
        moving::forget_spares();
        let mut notes = std::mem::take(&mut self.notes);
        if moved_bytes && !self.stale.is_empty() {
            let count = counted(self.stale.len(), "leaked coroutine or callback");
            notes.push(format!("{count} that kept code for the old layout can no longer be used"));
        }
        notes
    }
}

/// Frees a holder's frames with no `defer` run. Their blocks may have been moved or ended.
unsafe fn end(holder: &'static Holder) {
    // SAFETY: the caller has claimed it.
    unsafe {
        for frame in frames::chain(holder.frame()) {
            let blocks = moving::words(frame).iter().map(Cell::take);
            blocks.filter(|&block| block != 0).for_each(|block| moving::take_back_if_there(block));
        }
        holder.vacate();
    }
}

impl Drop for HeapFrames {
    fn drop(&mut self) {
        HAS_CLAIMED_ALL.set(false);
        // SAFETY: they are still claimed, and every other thread is stopped.
        unsafe {
            if let Some(incoming) =
                self.incoming.take().filter(|it| !self.is_committed && !it.is_empty())
            {
                // The change's initialisers may have made some, with values of types that will not be.
                let catalogue = catalogue();
                let future = catalogue.future(&incoming);
                for holder in holders::of_live_program() {
                    let Some(state) = claim(holder) else { continue };
                    match frames::chain(holder.frame())
                        .any(|it| incoming.has(future.version_of(it)))
                    {
                        true => end(holder),
                        false => holder.set_state(state),
                    }
                }
            }
            if !self.is_committed {
                self.forwarded.iter().for_each(|&(word, old)| (*word).set(old));
                self.journal.undo();
            }
        }
        let claimed = self.claimed.iter().filter(|(holder, _)| holder.state() == State::Changing);
        claimed.for_each(|(holder, state)| holder.set_state(*state));
    }
}
