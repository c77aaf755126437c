//! Telling another thread to unwind. Only a thread itself can, so it is interrupted, and finds its
//! verdict at its next poll, or wherever it waits in the agent.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::mailbox::{self, Letter};
use super::threads::{self, ThreadId};
use super::{Agent, Leaving, RequestId, process, workers};
use crate::abi::Site;
use crate::guard::{Interrupter, Resolution};
use crate::native::failure;
use crate::native::machine::Caller;
use crate::native::threading::presence;

/// Programs seldom use it, and by default it is ignored.
const WAKING_SIGNAL: i32 = libc::SIGURG;

static VERDICTS: Mutex<BTreeMap<ThreadId, Verdict>> = Mutex::new(BTreeMap::new());

pub enum Verdict {
    /// A restart that was chosen while the thread was parked, where it could not jump.
    Restart(Resolution),
    /// Unwind these requests.
    Cancel(Vec<RequestId>),
    /// Unwind everything.
    End,
    /// For `main`'s thread: as `End`, and then apply any change, and perhaps enter `main` again.
    EndProgram { change: Option<Letter>, enters_main: bool },
}

impl Verdict {
    fn weight(&self) -> u8 {
        match self {
            Self::Restart(_) => 0,
            Self::Cancel(_) => 1,
            Self::End => 2,
            Self::EndProgram { .. } => 3,
        }
    }
}

/// Gives a thread its verdict, unless it has one that unwinds further.
pub fn give(id: ThreadId, verdict: Verdict) {
    let mut verdicts = VERDICTS.lock();
    let Some(thread) = threads::all().into_iter().find(|thread| thread.id == id) else { return };
    match (verdicts.get_mut(&id), verdict) {
        (Some(Verdict::Cancel(earlier)), Verdict::Cancel(requests)) => earlier.extend(requests),
        (Some(earlier), verdict) if earlier.weight() > verdict.weight() => {}
        (_, verdict) => _ = verdicts.insert(id, verdict),
    }
    thread.interrupter.insist();
    drop(verdicts);
    mailbox::wake_all();
}

/// Withdraws a verdict that has not been taken.
pub fn withdraw(id: ThreadId) {
    VERDICTS.lock().remove(&id);
}

pub fn is_pending(id: ThreadId) -> bool {
    VERDICTS.lock().contains_key(&id)
}

/// Whether this thread's next poll will find a verdict. It takes no lock.
pub fn is_due() -> bool {
    Interrupter::for_this_thread().is_insisting()
}

/// Polls if this thread has a verdict, so that one that was told to end while it rested at a frame
/// boundary begins no other job.
#[cold]
pub fn obey_now() {
    if is_due() {
        failure::poll(Site(0), Caller::default());
    }
}

/// Cuts short the system call of a thread that has yet to take its verdict. It stops as soon as C
/// gives it the `EINTR`.
pub fn hurry(id: ThreadId) {
    extern "C" fn on_signal(_: i32) {
        presence::own().is_calm.store(0, Relaxed);
    }
    static INSTALL: Once = Once::new();
    // SAFETY: an action is plain data, and that is a handler.
    INSTALL.call_once(|| unsafe {
        let mut action = process::action_of(WAKING_SIGNAL);
        if [libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) {
            (action.sa_sigaction, action.sa_flags) = (on_signal as *const () as usize, 0);
            libc::sigaction(WAKING_SIGNAL, &action, ptr::null_mut());
        }
    });
    // The lock keeps the signal from the defers that the verdict runs.
    let verdicts = VERDICTS.lock();
    if verdicts.contains_key(&id) {
        threads::send_signal(id, WAKING_SIGNAL);
    }
}

impl Agent {
    /// Takes this thread's verdict, if it has one, and says how its innermost activity goes on.
    pub(super) fn take_verdict(&self) -> Option<Resolution> {
        let is_orphaned = self.leaving.get().is_none() && workers::is_orphaned();
        let verdict = {
            let mut verdicts = VERDICTS.lock();
            Interrupter::for_this_thread().relent();
            verdicts.remove(&threads::own_id()).or(is_orphaned.then_some(Verdict::End))?
        };
        threads::forget_signal();
        match verdict {
            Verdict::Restart(Resolution::Resume) if self.needs_restart() => return None,
            Verdict::Restart(resolution) => return Some(resolution),
            Verdict::Cancel(requests) => self.leave_requests(|id| requests.contains(id))?,
            Verdict::End => self.leaving.set(Some(Leaving::All)),
            Verdict::EndProgram { change, enters_main } => {
                self.leaving.set(Some(Leaving::All));
                self.postponed.set(change.or(self.postponed.take()));
                self.enters_main.set(enters_main);
            }
        }
        Some(Resolution::Unwind)
    }
}
