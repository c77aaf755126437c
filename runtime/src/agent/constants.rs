//! Giving a constant a new value while other threads may be reading it.
//!
//! It keeps its address, so they are held from the write until the change is committed or undone.
//! They are held between their uses of it, or else the change is refused.

use std::time::Duration;

use super::Agent;
use super::gathering::{Gathering, POLL_PATIENCE, Wish, judge_by};
use super::registry::{bytes, registry};
use super::stack::RunningFrame;

/// How long threads get to leave the functions that name the constant, and then those functions' calls.
const WINDOW: Duration = Duration::from_millis(300);

const IN_USE: &str = "another thread stays in a call from a function that names it; send the \
                      change again when that call has returned, or with `restart-main`";

impl Agent {
    /// Holds the other threads. `assumption` is that of the code which names the constant.
    fn hold_readers(&self, assumption: u64, size: usize) -> Result<(), String> {
        let names_it = move |frame: RunningFrame| frame.assumptions().contains(&assumption);
        let mut world = Gathering::unless_stopped()
            .ok_or("another thread has stopped the program meanwhile; send the change again")?;
        // Best is that no frame names it. Failing that, only the innermost does, so no callee has its address.
        let [unused, unshared] = [0, 1].map(|skipped| Wish {
            is_affected: judge_by(move |frames| frames.skip(skipped).any(names_it)),
            spares_blocked: true,
            window: WINDOW,
            plan: None,
        });
        // A word is read whole, so its readers can be held anywhere.
        let is_one_load = size <= size_of::<u64>();
        let anywhere = Wish { is_affected: judge_by(|_| false), ..unused };
        let first = if is_one_load { &anywhere } else { &unused };
        let is_clear = world.gather(first) || world.gather(&unshared);
        if !is_clear {
            world.halt_anyway(&anywhere, POLL_PATIENCE);
        }
        let unread = world.threads.iter().find_map(|thread| thread.why_unread());
        // A call may have been given the constant by its address, and would see half of each value.
        let in_use = (!is_clear && !is_one_load).then(|| IN_USE.into());
        self.held_for_constants.borrow_mut().push(world);
        unread.or(in_use).map_or(Ok(()), Err)
    }

    /// Ends what [`flan_dev_set_constant`] began.
    pub(super) fn release_readers(&self) {
        self.held_for_constants.take().into_iter().rev().for_each(drop);
    }
}

/// How a constant's initialiser ends, in any module but the program's own.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_dev_set_constant(
    to: usize,
    from: *const u8,
    size: usize,
    assumption: u64,
) {
    if size == 0 || registry().setback().is_some() {
        return;
    }
    // SAFETY: an installer passes a constant of that size, and its new value.
    let (old, new) = unsafe { (bytes(to as *const u8, size), bytes(from, size)) };
    if old == new {
        return;
    }
    let is_new = registry().is_new(to);
    if let Some(agent) = Agent::of_this_thread().filter(|_| !is_new && !super::threads::is_alone())
        && let Err(reason) = agent.hold_readers(assumption, size)
    {
        return registry().give_up("Busy", format!("the constant cannot change: {reason}"));
    }
    // SAFETY: as above.
    unsafe { registry().write(to, new) };
}
