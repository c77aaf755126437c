//! Expressions that are evaluated at each of `main`'s frame boundaries, and reported when their
//! values change.
//!
//! A watch is no part of the program, so it never stands in a change's way. A layout change ends them all,
//! and the daemon sends them again after any change.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Reach, Recipient, ScopedLocal, Thunks, WatchId};
use crate::agent::activity::{Abandoned, Purpose};
use crate::agent::change::Setback;
use crate::agent::modules::ModuleId;
use crate::agent::{Agent, Command, Ending, Event, Next, RequestId, SHARED, mailbox};
use crate::guard::{self, BlockedSignals, Cause, Interrupter};

pub const VALUE_BYTES: usize = 400;
/// The request that a watch runs as. The daemon counts its own from 1.
const NO_REQUEST: RequestId = 0;
/// A watch that takes longer is ended, since it may never finish, and the program waits for it.
const TIME_LIMIT: Duration = Duration::from_secs(1);

pub struct Watch {
    number: WatchId,
    module: ModuleId,
    entry: usize,
    /// Those that were in scope when it was compiled.
    locals: Vec<ScopedLocal>,
    last: Mutex<Option<Result<String, String>>>,
    run: Arc<Run>,
}

/// When the evaluation that is under way began, and on which thread.
#[derive(Default)]
struct Run(Mutex<Option<(Instant, Interrupter)>>);

impl Run {
    fn overdue_thread(&self) -> Option<Interrupter> {
        self.0.lock().clone().filter(|(start, _)| start.elapsed() > TIME_LIMIT).map(|it| it.1)
    }

    /// One that is interrupted whenever it is overdue.
    fn timed() -> Arc<Self> {
        let (run, mut timed) = (Arc::<Self>::default(), TIMED.lock());
        let start_timer = || thread::Builder::new().name("flan-watch".into()).spawn(keep_time);
        if !timed.is_empty() || BlockedSignals::during(start_timer).is_ok() {
            timed.push(Arc::downgrade(&run));
        }
        run
    }
}

/// One thread times all of these, and lasts until it has emptied the list. It is apart from [`WATCHES`],
/// since a watch that has been ended may still be running.
static TIMED: Mutex<Vec<Weak<Run>>> = Mutex::new(Vec::new());

fn keep_time() {
    loop {
        thread::sleep(TIME_LIMIT / 4);
        let mut timed = TIMED.lock();
        timed.retain(|run| run.strong_count() > 0);
        if timed.is_empty() {
            return;
        }
        let overdue = timed.iter().filter_map(|run| run.upgrade()?.overdue_thread());
        overdue.for_each(|thread| thread.interrupt());
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        SHARED.wait().modules.write().release(self.module);
    }
}

static WATCHES: Mutex<BTreeMap<WatchId, Arc<Watch>>> = Mutex::new(BTreeMap::new());
static ARE_SET: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn are_watches_set() -> bool {
    ARE_SET.load(Relaxed)
}

fn change_watches(change: impl FnOnce(&mut BTreeMap<WatchId, Arc<Watch>>)) {
    let mut watches = WATCHES.lock();
    change(&mut watches);
    ARE_SET.store(!watches.is_empty(), Relaxed);
}

impl Agent {
    pub(super) fn start_watch(
        &self,
        Thunks { id, module, entry, .. }: Thunks<'_>,
        number: WatchId,
        locals: Vec<ScopedLocal>,
    ) -> Result<(), Setback> {
        self.modules.write().hold(module);
        let (last, run) = (Mutex::new(None), Run::timed());
        let watch = Arc::new(Watch { number, module, entry, locals, last, run });
        change_watches(|watches| _ = watches.insert(number, watch.clone()));
        self.run_watch(&watch, id).map_err(Setback::Abandoned)
    }

    pub(in crate::agent) fn end_watch(&self, id: RequestId, number: WatchId) -> Next {
        change_watches(|watches| _ = watches.remove(&number));
        self.finish(id, Ending::Done);
        Next::Stay
    }

    /// Comes when their code no longer fits the program's data.
    pub(in crate::agent) fn end_all_watches(&self) {
        change_watches(BTreeMap::clear);
    }

    pub(in crate::agent) fn run_watches(&self) -> Next {
        let numbers = Vec::from_iter(WATCHES.lock().keys().copied());
        // One that passes a frame boundary may find that a change has ended the others.
        for watch in numbers.iter().filter_map(|number| WATCHES.lock().get(number).cloned()) {
            let was_interrupted = self.run_watch(&watch, NO_REQUEST).is_err();
            if self.leaving.get().is_some() {
                return Next::Unwind;
            }
            if was_interrupted {
                // That was meant for the program, which now stops at its next poll.
                mailbox::send(Command::Interrupt(NO_REQUEST));
                break;
            }
        }
        self.flush();
        Next::Stay
    }

    /// It fails only if it is interrupted. Any other failure is reported as its value.
    fn run_watch(&self, watch: &Arc<Watch>, id: RequestId) -> Result<(), Abandoned> {
        let purpose = Purpose::Evaluate { id, breaks: false };
        // SAFETY: the entry takes the number of its one expression, and its module is held.
        let call = || unsafe { self.call(purpose, false, watch.entry, 0) };
        *watch.run.0.lock() = Some((Instant::now(), Interrupter::for_this_thread()));
        let outcome = self.showing(Recipient::Watch(watch.clone()), call);
        let is_overdue = watch.run.overdue_thread().is_some();
        *watch.run.0.lock() = None;
        let value = match outcome {
            Ok(shown) => shown.map_err(|problem| problem.message),
            Err(Abandoned { cause: Cause::Interrupted, .. })
                if is_overdue && self.leaving.get().is_none() =>
            {
                change_watches(|watches| _ = watches.remove(&watch.number));
                Err("it takes over a second".into())
            }
            // It needs a local of a frame that is not waiting here.
            Err(Abandoned { cause: Cause::Unwound, .. }) if self.leaving.get().is_none() => {
                return Ok(());
            }
            Err(
                why @ Abandoned {
                    cause: Cause::Interrupted | Cause::Unwound | Cause::Transfer(_),
                    ..
                },
            ) => {
                return Err(why);
            }
            Err(Abandoned { problem, .. }) => Err(problem.message),
        };
        if watch.last.lock().replace(value.clone()).as_ref() != Some(&value) {
            self.report(Event::Watched(watch.number, value));
        }
        Ok(())
    }

    pub(in crate::agent) fn runs_overdue_watch(&self) -> bool {
        matches!(&*self.recipient.borrow(), Some(Recipient::Watch(watch)) if watch.run.overdue_thread().is_some())
    }

    fn watched_local(&self, index: usize) -> Option<u64> {
        let Some(Recipient::Watch(watch)) = self.recipient.borrow().clone() else { return None };
        let wanted = &watch.locals[index];
        let fits = |local: &&ScopedLocal| {
            (&local.function, &local.name, local.ty) == (&wanted.function, &wanted.name, wanted.ty)
                && (local.reach == Reach::Assignable || wanted.reach != Reach::Assignable)
        };
        self.waiting_locals().iter().rfind(fits).map(|local| local.address)
    }
}

/// Gives a watch the address that one of its locals has now, or else leaves the watch.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_watched_local(index: usize, address: &mut u64) {
    match Agent::of_this_thread().and_then(|agent| agent.watched_local(index)) {
        Some(found) => *address = found,
        // SAFETY: a watch is a protected call, and nothing here is left to drop.
        None => unsafe { guard::unwind() },
    }
}
