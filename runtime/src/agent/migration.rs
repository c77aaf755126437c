//! Changing layouts under a live program: what is running must not be in the way, and
//! [`crate::migrate`] decides about the data.

use rustc_hash::{FxHashMap, FxHashSet};

use super::break_loop::place_of;
use super::change::Setback;
use super::gathering::{Attempt, Gathering, HaltedThread, POLL_PATIENCE, Wish, judge_by};
use super::key::owners;
use super::modules::ModuleId;
use super::registry::{lasting_memory, registry};
use super::resumable::HeapFrames;
use super::stack::{RunningFrame, Stacks};
use super::thread_variables::Copies;
use super::threads::{RunState, ThreadKind};
use super::waiting::{Carried, Functions, LastingLocals, Reentry, name_of_local};
use super::{
    Agent, Change, ConstantLayout, DefaultValue, GlobalLayout, Heir, Lasting, Migration, Problem,
    RegistryKey, Stale, floor,
};
use crate::guard::{self, Guard};
use crate::migrate::{self, FieldDefault, Obstacle, Request, Role, Root};
use crate::storage::{Type, TypeId};

/// A migration that is in force, and that can still be undone.
#[must_use = "it must be committed or undone"]
pub struct Migrated {
    data: migrate::Migration,
    copies: Copies,
    heap_frames: HeapFrames,
}

impl Migrated {
    pub fn moves_bytes(&self) -> bool {
        self.data.moves_bytes()
    }

    pub fn summary(&self) -> &[String] {
        self.data.summary()
    }

    /// Gives what the user should know of coroutines and callbacks.
    pub fn commit(self) -> Vec<String> {
        let moves_bytes = self.moves_bytes();
        self.data.commit();
        self.copies.commit();
        self.heap_frames.commit(moves_bytes)
    }

    pub fn undo(self) {
        drop(self.heap_frames);
        self.data.undo();
        self.copies.undo();
    }
}

/// A frame that must stay as it is, with what follows the names of its locals.
type FixedFrame<'a> = (&'a RunningFrame, &'a str);

impl Agent {
    /// Whether the migration would succeed if nothing that `restart-main` ends were running.
    pub(super) fn rehearse(&self, migration: &Migration, change: &Change) -> Result<(), Problem> {
        // A thread has failed just now, and the restart is needed in any case.
        let Some(mut world) = Gathering::unless_stopped() else { return Ok(()) };
        let (is_affected, window) = (judge_by(|_| false), POLL_PATIENCE);
        world.halt_anyway(&Wish { is_affected, spares_blocked: true, window, plan: None }, window);
        if let Some(reason) = world.threads.iter().find_map(HaltedThread::why_unread) {
            return Err(refusal(reason));
        }
        // The locals that are off the stack would end with their frames.
        let ending = world.threads.iter().filter(|it| it.ends_with_main()).map(|it| it.view.locals);
        let ending = ending.chain([LastingLocals::of_this_thread()]);
        // SAFETY: the other threads are stopped.
        let discarded = ending.flat_map(|it| unsafe { it.blocks() }).map(|(address, ty)| Root {
            name: "",
            address,
            old: ty.id(),
            new: None,
            role: Role::Discarded,
        });
        migrate_data(migration, change, discarded.collect(), HeapFrames::default(), &[], false)
            .map(|(data, _)| data.undo())
    }

    /// Halts the other threads, if it can with those that run stale code at frame boundaries.
    pub(super) fn gather(
        &self,
        world: &mut Gathering,
        affected: Affected,
        attempt: Attempt,
        plan: &dyn Fn(&Self) -> Option<Reentry>,
    ) -> Result<(), Setback> {
        let is_affected = judge_by(move |mut frames| {
            Iterator::any(&mut frames, |frame| affected.includes(&frame))
        });
        let wish =
            Wish { is_affected, spares_blocked: false, window: attempt.window(), plan: Some(plan) };
        // A pointer to what moves can be in a frame that knows nothing of layouts.
        let everyone = Wish { is_affected: judge_by(|frames| frames.next().is_some()), ..wish };
        if (attempt.needs_boundaries && world.gather(&everyone)) || world.gather(&wish) {
            return Ok(());
        }
        // Only the first and last attempts go on regardless: the first since the change may move no
        // bytes, and the last so that its refusal can name the threads that are in the way.
        if !attempt.is_first() && attempt.next().is_some() {
            return Err(Setback::Crowded { problem: Problem::default(), by_local: false });
        }
        world.halt_anyway(&wish, attempt.window());
        Ok(())
    }

    /// Gives the data its new layouts, and with it the locals of `reentry` and of the other threads'.
    /// The globals' new addresses go in the registry's journal. `module` has the change's definitions.
    pub(super) fn migrate(
        &self,
        migration: &Migration,
        change: &Change,
        module: Option<ModuleId>,
        reentry: Option<&mut Reentry>,
        (world, affected): (&mut Gathering, &Affected),
    ) -> Result<Migrated, Setback> {
        // In a break loop the others stay where they are until a restart is taken.
        let may_move_on = world.hold.stop.is_outermost();
        let crowded = |problem, by_local| match may_move_on {
            true => Setback::Crowded { problem, by_local },
            false => Problem { kind: Problem::RESTART_NEEDED.into(), ..problem }.into(),
        };
        if let Some(reason) = world.threads.iter().find_map(HaltedThread::why_unread) {
            return Err(crowded(refusal(reason), false));
        }
        let mut frames =
            Vec::from_iter(self.stacks.borrow().frames(&self.modules.read_recursive()));
        // Nothing says whether C will resume a fiber. A restart is the user's word that it will not.
        if !change.restart_main {
            let running = FxHashSet::from_iter(frames.iter().map(|frame| frame.record));
            // SAFETY: they can be read, and stay as they are while this thread is here.
            let fibers = unsafe { Stacks::over(guard::waiting_frames()) };
            let modules = self.modules.read_recursive();
            frames.extend(fibers.frames(&modules).filter(|it| !running.contains(&it.record)));
        }
        frames.retain(|frame| reentry.as_ref().is_none_or(|by| !by.replaces(frame)));
        let stragglers = stragglers(affected, &world.threads);
        let replaced = Vec::from_iter(owners(&change.published));
        // SAFETY: the other threads are stopped until the migration is committed or undone.
        let mut heap_frames = unsafe { HeapFrames::prepare(migration, module, &replaced) };
        // Only some of the frames of a coroutine that is running may be on a stack.
        let running =
            heap_frames.running.take().filter(|_| !change.restart_main && stragglers.is_none());
        let in_the_way = self.running_obstacle(migration, &frames, &world.threads).or(running);

        let names =
            Vec::from_iter(world.threads.iter().map(|it| format!(" on {}", it.view.name())));
        let others = world.threads.iter().zip(&names);
        let fixed = others.clone().flat_map(|(it, name)| it.staying().map(move |it| (it, &**name)));
        let fixed = Vec::from_iter(frames.iter().map(|frame| (frame, "")).chain(fixed));
        let entered = others.clone().filter_map(|(it, name)| Some((it.reentry.as_ref()?, &**name)));
        let entered =
            Vec::from_iter(reentry.as_deref().map(|it| (it, "")).into_iter().chain(entered));
        let carried = Vec::from_iter(entered.iter().map(|(it, thread)| it.carried(thread)));
        let roots = carried.iter().flatten().map(Carried::root).collect();
        let runs_code = migration.has_initialisers || entered.iter().any(|it| it.0.may_run_code());

        let (migrated, globals) = if in_the_way.is_none() && stragglers.is_none() {
            migrate_data(migration, change, roots, heap_frames, &fixed, runs_code).map_err(
                |problem| {
                    let is_named =
                        |(_, name): &(_, &String)| problem.message.contains(&format!("`{name} "));
                    let named =
                        others.filter(is_named).filter(|_| problem.kind == Problem::RESTART_NEEDED);
                    match String::from_iter(named.map(|(thread, _)| thread.backtrace())) {
                        backtraces if backtraces.is_empty() => problem.into(),
                        backtraces => crowded(
                            Problem { message: problem.message + &backtraces, ..problem },
                            true,
                        ),
                    }
                },
            )?
        } else {
            // Code is in the way, but the data is tried anyway. That reports what a restart would not get
            // past. And if no byte moves, as for a rename or a new variant, the old code still fits.
            let (migrated, globals) =
                migrate_data(migration, change, roots, heap_frames, &[], runs_code).map_err(
                    |it| match &in_the_way {
                        Some(also) => Problem {
                            message: format!(
                                "{}
also, {also}",
                                it.message
                            ),
                            ..it
                        },
                        None => it,
                    },
                )?;
            if migrated.moves_bytes() || migration.types.is_empty() {
                migrated.undo();
                return Err(match (in_the_way, stragglers) {
                    (None, Some(problem)) => crowded(problem, false),
                    (obstacle, _) => needs_restart(&obstacle.unwrap_or_default()).into(),
                });
            }
            (migrated, globals)
        };

        let (mut first, data) = (globals.len(), &migrated.data);
        let others = world.threads.iter_mut().filter_map(|thread| thread.reentry.as_mut());
        for (reentry, carried) in reentry.into_iter().chain(others).zip(carried) {
            let count = carried.len();
            reentry.migrated(carried, |index| data.address(first + index));
            first += count;
        }
        let mut registry = registry();
        for (index, (key, old)) in globals.into_iter().enumerate() {
            if let Some(new) = data.address(index).filter(|&new| new != old) {
                registry.bind(key.to_string().as_bytes(), new);
            }
        }
        Ok(migrated)
    }

    /// Why code that runs on, in `frames`, would not fit the new layouts.
    fn running_obstacle(
        &self,
        migration: &Migration,
        frames: &[RunningFrame],
        others: &[HaltedThread],
    ) -> Option<String> {
        let stale =
            frames.iter().rev().filter(|frame| migration.stale.includes(frame.assumptions()));
        let mut seen = FxHashSet::default();
        let stale = stale.filter(|frame| seen.insert(frame.owner_name()));
        let mut obstacles = Vec::from_iter(stale.map(|frame| {
            let name = frame.owner_name();
            match self.has_lost_its_place(frame) {
                true => {
                    format!("the running `{name}` cannot go on in new code from where it waits")
                }
                false => format!("a running frame of `{name}` can reach code for the old layout"),
            }
        }));
        // A request's later expressions are compiled already, and have no frames to be judged by.
        if self.activities.borrow().iter().any(|activity| activity.purpose.request().is_some())
            || others.iter().any(|thread| floor::runs_request(thread.view.id))
        {
            obstacles.push("an evaluation has not ended".into());
        }
        // Only at a boundary can they be converted.
        if migration.retypes_locals && obstacles.is_empty() && !self.levels.borrow().is_empty() {
            obstacles.push("a local of a stopped frame may take another type".into());
        }
        (!obstacles.is_empty()).then(|| obstacles.join(", and "))
    }
}

/// Tells the frames of other threads that must be entered again, or end, for a migration's sake.
#[derive(Clone)]
pub struct Affected {
    stale: Stale,
    /// By definition, the name and type of each local of its new code, if some local has a new type.
    new_locals: FxHashMap<String, Vec<(String, TypeId)>>,
}

impl Affected {
    pub fn new(migration: &Migration, incoming: &Functions) -> Self {
        let new_locals = migration.retypes_locals.then(|| incoming.named_locals());
        Self { stale: migration.stale.clone(), new_locals: new_locals.unwrap_or_default() }
    }

    fn includes(&self, frame: &RunningFrame) -> bool {
        let function = &frame.function;
        // Only a migration can convert a local, so its frame cannot be left to follow later.
        let is_retyped = |new: &Vec<(String, TypeId)>| {
            function.locals.iter().any(|old| {
                let mut namesakes = new.iter().filter(|(name, _)| *name == old.name).peekable();
                namesakes.peek().is_some() && namesakes.all(|&(_, ty)| ty != old.ty)
            })
        };
        let new =
            self.new_locals.get(&function.key.owner).filter(|_| function.activation.is_some());
        self.stale.includes(frame.assumptions()) || new.is_some_and(is_retyped)
    }
}

/// Names the other threads whose code would not fit the new layouts, with their backtraces.
fn stragglers(affected: &Affected, threads: &[HaltedThread]) -> Option<Problem> {
    let (mut reasons, mut backtraces) = (Vec::new(), String::new());
    // The kind of the first such thread that `restart-main` would not end.
    let mut lasting = None;
    for thread in threads {
        let is_at_boundary = thread.view.state == RunState::AtBoundary;
        let stale = thread.staying().filter(|frame| match is_at_boundary {
            true => affected.stale.includes(frame.assumptions()),
            false => affected.includes(frame),
        });
        // The user's own function says more than the library's that it has called.
        let is_users = |frame: &&RunningFrame| place_of(frame).is_none_or(|at| !at.is_in_library());
        let stale = Vec::from_iter(stale);
        let Some(frame) = stale.iter().copied().find(is_users).or(stale.first().copied()) else {
            continue;
        };
        let (name, function) = (thread.view.name(), frame.owner_name());
        reasons.push(match is_at_boundary {
            true => format!("`{function}` on {name} cannot go on in new code from where it waits"),
            false => format!(
                "{name} has not come to a frame boundary, and its running `{function}` can reach \
                 code for the old layout"
            ),
        });
        backtraces += &thread.backtrace();
        lasting = lasting.or((!thread.ends_with_main()).then_some(thread.view.kind));
    }
    let reasons = (!reasons.is_empty()).then(|| reasons.join(", and "))?;
    let problem = match lasting {
        None => needs_restart(&reasons),
        Some(ThreadKind::Foreign) => {
            refusal(format!("{reasons}; let it return to C, or call (frame-boundary)"))
        }
        Some(_) => refusal(format!(
            "{reasons}; `main` did not start it, so let it finish, or interrupt the program and take \
             that thread's `end-thread`"
        )),
    };
    Some(Problem { message: problem.message + &backtraces, ..problem })
}

/// The key of each global and constant, and the address that it has led to. They are the first roots.
type Globals<'a> = Vec<(&'a RegistryKey, usize)>;

/// The locals that are `carried` come after the globals. Those of `frames` must stay as they are.
fn migrate_data<'a>(
    migration: &'a Migration,
    change: &Change,
    carried: Vec<Root<'_>>,
    mut heap_frames: HeapFrames,
    frames: &[FixedFrame<'_>],
    runs_code: bool,
) -> Result<(Migrated, Globals<'a>), Problem> {
    let found = |layout: &'a GlobalLayout| Some((layout, registry().address(&layout.key)?));
    let variables = Vec::from_iter(migration.globals.iter().filter_map(found));
    let mut copies = Copies::of(&variables).ok_or_else(out_of_memory)?;
    let (mut roots, mut globals) = (Vec::new(), Vec::new());
    for &(GlobalLayout { key, name, old, new }, address) in &variables {
        roots.push(Root { name, address, old: *old, new: *new, role: Role::Global });
        globals.push((key, address));
    }
    for ConstantLayout { global, new_key, is_replaced } in &migration.constants {
        let &GlobalLayout { ref key, ref name, old, new } = global;
        let Some(address) = registry().address(key) else { continue };
        let room = |ty: Type| lasting_memory(ty.size(), ty.align as usize);
        let destination = new.map_or(Some(address), |ty| room(Type::of(ty)));
        let destination = destination.ok_or_else(out_of_memory)?;
        let role = Role::Constant { destination, is_replaced: *is_replaced };
        roots.push(Root { name, address, old, new, role });
        globals.push((new_key, registry().address(new_key).unwrap_or(0)));
    }
    roots.extend(carried);
    let first_copy = roots.len();
    roots.extend(copies.roots());
    let first_in_heap = roots.len();
    roots.extend(heap_frames.roots());
    let mut stale_functions = entries_left_behind(migration, change);
    stale_functions.extend(heap_frames.stale_handles());

    // A recursion has many frames of one function, so each local is named once.
    let (mut names, mut locals) = (FxHashMap::default(), Vec::new());
    for &(frame, thread) in frames {
        // SAFETY: the frame waits for this change.
        for (local, address) in unsafe { frame.locals() } {
            let name = || name_of_local(&local.name, &frame.function.name) + thread;
            names.entry(std::ptr::from_ref(local)).or_insert_with(name);
            locals.push((local, address));
        }
    }
    roots.extend(locals.into_iter().map(|(local, address)| {
        let name = &names[&std::ptr::from_ref(local)];
        Root { name, address, old: local.ty, new: None, role: Role::Fixed }
    }));

    let request = Request {
        roots,
        changes: &migration.types,
        defaults: defaults(migration).ok_or_else(out_of_memory)?,
        stale_functions,
        heirs: heirs(migration),
        cast_targets: migration.cast_targets.iter().cloned().collect(),
        shown_to_c: migration.shown_to_c.iter().cloned().collect(),
        runs_code,
    };
    let data = carry_out(request, migration)?;
    let moved = variables.iter().enumerate();
    let moved =
        moved.filter_map(|(index, &(_, old))| data.address(index).filter(|&new| new != old));
    // SAFETY: the caller has stopped the other threads.
    unsafe { copies.switch(&data, first_copy, moved.collect()) };
    heap_frames.migrated(|index| data.address(first_in_heap + index));
    Ok((Migrated { data, copies, heap_frames }, globals))
}

fn carry_out(
    mut request: Request<'_>,
    migration: &Migration,
) -> Result<migrate::Migration, Problem> {
    let attempt = |request: &Request<'_>| {
        // SAFETY: the addresses are of values of those types, and no Flan code is running. A fault only
        // leaks the copies.
        unsafe { Guard::default().run(|| migrate::migrate(request)) }
            .map_err(|failure| refusal(format!("the program's data is damaged: {}", failure.cause)))
    };
    let obstacles = match attempt(&request)? {
        Ok(data) => return Ok(data),
        Err(obstacles) => obstacles,
    };
    // Old code still fits types that are only named otherwise, or have gained a variant.
    if !request.stale_functions.is_empty() && !migration.types.is_empty() {
        request.stale_functions.clear();
        match attempt(&request)? {
            Ok(data) if data.moves_bytes() => data.undo(),
            Ok(data) => return Ok(data),
            Err(_) => {}
        }
    }
    Err(obstructed(&obstacles))
}

fn heirs(migration: &Migration) -> FxHashMap<usize, (usize, TypeId)> {
    let mut registry = registry();
    let addresses = |heir: &Heir| {
        let old = registry.entry(&heir.old)?;
        Some((old, (registry.address_of(&Lasting::Entry(heir.new.clone()))?, heir.ty)))
    };
    migration.heirs.iter().filter_map(addresses).collect()
}

fn defaults(migration: &Migration) -> Option<Vec<FieldDefault>> {
    let filled = |default: &DefaultValue| {
        let mut value = default.value.clone();
        for (offset, lasting) in &default.addresses {
            let address = registry().address_of(lasting)?.to_ne_bytes();
            value.bytes[*offset..][..address.len()].copy_from_slice(&address);
        }
        Some(value)
    };
    migration.defaults.iter().map(filled).collect()
}

fn obstructed(obstacles: &[Obstacle]) -> Problem {
    let (list, which) = match obstacles {
        [only] => {
            (format!("{only}; "), if only.others == 0 { "that value" } else { "those values" })
        }
        _ => {
            let lines =
                String::from_iter(obstacles.iter().map(|obstacle| format!("  {obstacle}\n")));
            (format!("these are in the way:\n{lines}"), "those values")
        }
    };
    match obstacles.iter().all(|obstacle| obstacle.is_fixed) {
        true => needs_restart(list.trim_end_matches([';', ' ', '\n'])),
        false => refusal(format!("{list}change or zero {which} first")),
    }
}

/// The Fn values that would go on running code for the old layout, each with what it is.
fn entries_left_behind(migration: &Migration, change: &Change) -> FxHashMap<usize, String> {
    let (registry, published) = (registry(), FxHashSet::from_iter(&change.published));
    let left = migration.stale_fns.iter().filter(|(key, _)| !published.contains(key));
    left.filter_map(|(key, what)| Some((registry.entry(key)?, format!("a Fn that {what}"))))
        .collect()
}

pub(super) fn needs_restart(obstacle: &str) -> Problem {
    let obstacle = format!("{obstacle}; send the change again with `restart-main` to unwind it");
    Problem { kind: Problem::RESTART_NEEDED.into(), ..refusal(obstacle) }
}

fn out_of_memory() -> Problem {
    refusal("there is no memory for it".into())
}

fn refusal(obstacle: String) -> Problem {
    Problem::new(Problem::MIGRATION_REFUSED, format!("the layout cannot change: {obstacle}"))
}
