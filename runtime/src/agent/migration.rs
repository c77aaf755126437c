//! Changing layouts under a live program: what is running must not be in the way, and
//! [`crate::migrate`] decides about the data.

use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::Purpose;
use super::registry::registry;
use super::stack::RunningFrame;
use super::{Agent, Change, Migration, Problem, threads};
use crate::abi::Descriptor;
use crate::guard::Guard;
use crate::migrate::{self, Global, Local, Snapshot};
use crate::storage::Type;

/// New values for globals, and where each global is.
struct Prepared<'a> {
    values: migrate::Migration,
    snapshot: Snapshot,
    globals: Vec<(&'a str, usize, Descriptor)>,
}

impl Agent {
    /// Whether the migration would succeed if nothing were running on this thread.
    pub(super) fn rehearse(&self, migration: &Migration, change: &Change) -> Result<(), Problem> {
        prepare(migration, change, &[]).map(drop)
    }

    /// Gives the globals their new layouts, in the registry's journal.
    pub(super) fn migrate(
        &self,
        migration: &Migration,
        change: &Change,
    ) -> Result<Snapshot, Problem> {
        // Its later expressions are compiled already, and have no frames to be judged by.
        if self.activities.borrow().iter().any(|activity| activity.purpose != Purpose::Main) {
            return Err(needs_restart("an evaluation has not ended"));
        }
        let frames = Vec::from_iter(self.stacks.borrow().frames(&self.modules.borrow()));
        let stale = FxHashSet::from_iter(&migration.stale);
        if let Some(frame) = frames.iter().rfind(|frame| stale.contains(&frame.function.key)) {
            let name = &frame.function.name;
            let obstacle = format!("a running frame of `{name}` can reach code for the old layout");
            return Err(needs_restart(&obstacle));
        }

        let Prepared { values, snapshot, globals } = prepare(migration, change, &frames)?;
        let mut registry = registry();
        for value in values.commit() {
            let (key, mut address, ref layout) = globals[value.global];
            if value.moves {
                let align = layout.nodes[0].align as usize;
                address = registry.allocate(key.as_bytes(), value.bytes.len(), align);
            }
            if registry.is_out_of_memory() {
                return Err(refusal("there is no memory for it".into()));
            }
            // SAFETY: it is the global's storage, which is of its new layout's size.
            unsafe { registry.write(address, &value.bytes) };
        }
        Ok(snapshot)
    }
}

fn prepare<'a>(
    migration: &'a Migration,
    change: &Change,
    frames: &[RunningFrame],
) -> Result<Prepared<'a>, Problem> {
    if threads::any_inside() {
        return Err(refusal("a thread that C started is inside Flan code".into()));
    }
    let present = migration.globals.iter().filter_map(|global| {
        let layouts = [global.old, global.new].map(|id| Descriptor::decode(&Type::of(id).encode()));
        Some((global, registry().address(&global.key)?, layouts))
    });
    let present = Vec::from_iter(present);
    let globals = Vec::from_iter(present.iter().map(|(global, address, [old, new])| Global {
        name: &global.name,
        address: *address,
        old,
        new,
    }));

    // A recursion has many frames of one function, so each local is described once.
    let (mut described, mut held) = (FxHashMap::default(), Vec::new());
    for frame in frames {
        // SAFETY: the frame waits for this change.
        for (local, address) in unsafe { frame.locals() } {
            described.entry(std::ptr::from_ref(local)).or_insert_with(|| {
                let name = format!("`{}` in the running `{}`", local.name, frame.function.name);
                (name, Descriptor::decode(&Type::of(local.ty).encode()))
            });
            held.push((std::ptr::from_ref(local), address));
        }
    }
    let locals = Vec::from_iter(held.into_iter().map(|(local, address)| {
        let (name, descriptor) = &described[&local];
        Local { name, address, descriptor }
    }));

    let left_behind = entries_left_behind(migration, change);
    let stale_function = |entry| {
        left_behind
            .get(&entry)
            .map(|name| format!("leads to `{name}` as it was for the old layout"))
    };
    // SAFETY: the addresses are of values of those types, and no Flan code is running. A fault only
    // leaks the copies.
    let prepared = unsafe {
        Guard::default().run(|| {
            let values = migrate::prepare(&globals, &locals, &stale_function)?;
            let at_risk = values.replaced().filter(|_| migration.has_initialisers);
            Ok((Snapshot::take(at_risk.map(|index| globals[index])), values))
        })
    };
    let (snapshot, values) = prepared
        .map_err(|failure| refusal(format!("the program's data is damaged: {}", failure.cause)))?
        .map_err(|obstacle: migrate::Obstacle| {
            refusal(format!("{obstacle}; change or zero that value first"))
        })?;
    let globals =
        present.into_iter().map(|(global, address, [_, new])| (&*global.key, address, new));
    Ok(Prepared { values, snapshot, globals: globals.collect() })
}

/// The Fn values that would go on running code for the old layout, each with its function's name.
fn entries_left_behind<'a>(migration: &'a Migration, change: &Change) -> FxHashMap<usize, &'a str> {
    let (registry, published) = (registry(), FxHashSet::from_iter(&change.published));
    let keys = migration.stale.iter().filter(|key| !published.contains(key));
    keys.filter_map(|key| Some((registry.entry(key)?, key.split([' ', '#']).next()?))).collect()
}

fn needs_restart(obstacle: &str) -> Problem {
    let obstacle = format!("{obstacle}; send the change again with `restart-main` to unwind it");
    Problem { kind: Problem::RESTART_NEEDED.into(), ..refusal(obstacle) }
}

fn refusal(obstacle: String) -> Problem {
    Problem::new("MigrationRefused", format!("the layout cannot change: {obstacle}"))
}
