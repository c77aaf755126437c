//! Changing layouts under a live program: what is running must not be in the way, and
//! [`crate::migrate`] decides about the data.

use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::Purpose;
use super::registry::{lasting_memory, registry};
use super::stack::{RunningFrame, Stacks};
use super::waiting::{self, Carried, Reentry, name_of_local};
use super::{
    Agent, Change, ConstantLayout, DefaultValue, GlobalLayout, Heir, Lasting, Migration, Problem,
    threads,
};
use crate::guard::{self, Guard};
use crate::migrate::{self, FieldDefault, Obstacle, Request, Role, Root};
use crate::native::threading::variables;
use crate::storage::{Type, TypeId};

impl Agent {
    /// Whether the migration would succeed if nothing were running on this thread.
    pub(super) fn rehearse(&self, migration: &Migration, change: &Change) -> Result<(), Problem> {
        // The locals that are off the stack would end with their frames.
        // SAFETY: they are this thread's.
        let discarded = unsafe { waiting::LastingLocals::of_this_thread().blocks() }
            .into_iter()
            .map(|(address, ty)| Root {
                name: "",
                address,
                old: ty.id(),
                new: None,
                role: Role::Discarded,
            });
        migrate_data(migration, change, discarded.collect(), &[], false)
            .map(|(data, _)| data.undo())
    }

    /// Gives the data its new layouts, and with it the locals of `reentry`. The globals' new addresses
    /// go in the registry's journal.
    pub(super) fn migrate(
        &self,
        migration: &Migration,
        change: &Change,
        reentry: Option<&mut Reentry>,
    ) -> Result<migrate::Migration, Problem> {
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
        let in_the_way = self.running_obstacle(migration, &frames);
        let carried = reentry.as_ref().map(|it| it.carried()).unwrap_or_default();
        let roots = carried.iter().map(Carried::root).collect();
        let runs_code =
            migration.has_initialisers || reentry.as_ref().is_some_and(|it| it.may_run_code());
        let (data, globals) = match in_the_way {
            None => migrate_data(migration, change, roots, &frames, runs_code)?,
            Some(obstacle) => {
                // What a restart would not get past is said now. And old code still fits types that
                // are only named otherwise, or have gained a variant.
                let (data, globals) =
                    migrate_data(migration, change, roots, &[], runs_code).map_err(|it| {
                        Problem { message: format!("{}\nalso, {obstacle}", it.message), ..it }
                    })?;
                if data.moves_bytes() || migration.types.is_empty() {
                    data.undo();
                    return Err(needs_restart(&obstacle));
                }
                (data, globals)
            }
        };
        if let Some(reentry) = reentry {
            reentry.migrated(carried, |index| data.address(globals.len() + index));
        }
        let mut registry = registry();
        for (index, (key, old)) in globals.into_iter().enumerate() {
            if let Some(new) = data.address(index).filter(|&new| new != old) {
                registry.bind(key.as_bytes(), new);
            }
        }
        Ok(data)
    }

    /// Why code that runs on, in `frames`, would not fit the new layouts.
    fn running_obstacle(&self, migration: &Migration, frames: &[RunningFrame]) -> Option<String> {
        let stale = frames.iter().rev().filter(|frame| migration.stale.includes(&frame.function));
        let mut seen = FxHashSet::default();
        let stale = stale.filter(|frame| seen.insert(&frame.function.name));
        let mut obstacles = Vec::from_iter(stale.map(|frame| {
            let name = &frame.function.name;
            match self.has_lost_its_place(frame) {
                true => {
                    format!("the running `{name}` cannot go on in new code from where it waits")
                }
                false => format!("a running frame of `{name}` can reach code for the old layout"),
            }
        }));
        // Its later expressions are compiled already, and have no frames to be judged by.
        if self.activities.borrow().iter().any(|activity| activity.purpose != Purpose::Main) {
            obstacles.push("an evaluation has not ended".into());
        }
        // Only at a boundary can they be converted.
        if migration.retypes_locals && obstacles.is_empty() && !self.levels.borrow().is_empty() {
            obstacles.push("a local of a stopped frame may take another type".into());
        }
        (!obstacles.is_empty()).then(|| obstacles.join(", and "))
    }
}

/// The key of each global and constant, and the address that it has led to. They are the first roots.
type Globals<'a> = Vec<(&'a str, usize)>;

/// The locals that are `carried` come after the globals. Those of `frames` must stay as they are.
fn migrate_data<'a>(
    migration: &'a Migration,
    change: &Change,
    carried: Vec<Root<'_>>,
    frames: &[RunningFrame],
    runs_code: bool,
) -> Result<(migrate::Migration, Globals<'a>), Problem> {
    if threads::all()
        .iter()
        .any(|it| it.id != threads::own_id() && it.state != threads::State::Outside)
    {
        return Err(refusal("another thread is inside Flan code".into()));
    }
    let (mut roots, mut globals, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    let all_copies = variables::with_copies(<[_]>::to_vec);
    for GlobalLayout { key, name, old, new } in &migration.globals {
        if let Some(address) = registry().address(key) {
            roots.push(Root { name, address, old: *old, new: *new, role: Role::Global });
            globals.push((&**key, address));
            for copy in all_copies.iter().filter(|copy| copy.global == address) {
                let name = format!("{name} {ELSEWHERE}");
                if new.is_some() {
                    return Err(held_elsewhere(&format!("`{name}` has the old type")));
                }
                copies.push((name, copy.address, *old));
            }
        }
    }
    for ConstantLayout { global, new_key, is_replaced } in &migration.constants {
        let &GlobalLayout { ref key, ref name, old, new } = global;
        let Some(address) = registry().address(key) else { continue };
        let room = |ty: Type| lasting_memory(ty.size(), ty.align as usize);
        let destination = new.map_or(Some(address), |ty| room(Type::of(ty)));
        let destination = destination.ok_or_else(|| refusal("there is no memory for it".into()))?;
        let role = Role::Constant { destination, is_replaced: *is_replaced };
        roots.push(Root { name, address, old, new, role });
        globals.push((&**new_key, registry().address(new_key).unwrap_or(0)));
    }
    roots.extend(carried);
    roots.extend(copies.iter().map(|&(ref name, address, old)| Root {
        name,
        address,
        old,
        new: None,
        role: Role::Fixed,
    }));

    // A recursion has many frames of one function, so each local is named once.
    let (mut names, mut locals) = (FxHashMap::default(), Vec::new());
    for frame in frames {
        // SAFETY: the frame waits for this change.
        for (local, address) in unsafe { frame.locals() } {
            let name = || name_of_local(&local.name, &frame.function.name);
            names.entry(std::ptr::from_ref(local)).or_insert_with(name);
            locals.push((local, address));
        }
    }
    roots.extend(locals.into_iter().map(|(local, address)| {
        let name = &names[&std::ptr::from_ref(local)];
        Root { name, address, old: local.ty, new: None, role: Role::Fixed }
    }));

    let mut request = Request {
        roots,
        changes: &migration.types,
        defaults: defaults(migration).ok_or_else(|| refusal("there is no memory for it".into()))?,
        stale_functions: entries_left_behind(migration, change),
        heirs: heirs(migration),
        cast_targets: migration.cast_targets.iter().cloned().collect(),
        shown_to_c: migration.shown_to_c.iter().cloned().collect(),
        runs_code,
    };
    let attempt = |request: &Request<'_>| {
        // SAFETY: the addresses are of values of those types, and no Flan code is running. A fault only
        // leaks the copies.
        unsafe { Guard::default().run(|| migrate::migrate(request)) }
            .map_err(|failure| refusal(format!("the program's data is damaged: {}", failure.cause)))
    };
    let obstacles = match attempt(&request)? {
        Ok(data) => return Ok((data, globals)),
        Err(obstacles) => obstacles,
    };
    // Old code still fits types that are only named otherwise, or have gained a variant.
    if !request.stale_functions.is_empty() && !migration.types.is_empty() {
        request.stale_functions.clear();
        match attempt(&request)? {
            Ok(data) if data.moves_bytes() => data.undo(),
            Ok(data) => return Ok((data, globals)),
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

/// Follows the name of a thread variable, for the copy of a thread that cannot be stopped.
const ELSEWHERE: &str = "on another thread";

fn held_elsewhere(obstacle: &str) -> Problem {
    refusal(format!(
        "{obstacle}, and only the main thread's variables can be migrated; end that thread, or \
         delete the variable and define it again"
    ))
}

fn obstructed(obstacles: &[Obstacle]) -> Problem {
    if let Some(held) = obstacles.iter().map(Obstacle::to_string).find(|it| it.contains(ELSEWHERE))
    {
        return held_elsewhere(&held);
    }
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
    left.filter_map(|(key, what)| Some((registry.entry(key)?, what.clone()))).collect()
}

pub(super) fn needs_restart(obstacle: &str) -> Problem {
    let obstacle = format!("{obstacle}; send the change again with `restart-main` to unwind it");
    Problem { kind: Problem::RESTART_NEEDED.into(), ..refusal(obstacle) }
}

fn refusal(obstacle: String) -> Problem {
    Problem::new(Problem::MIGRATION_REFUSED, format!("the layout cannot change: {obstacle}"))
}
