//! Restarts as a break loop sees them, and transfers that wait at the edge of a protected call.

use std::cell::RefCell;
use std::ptr;

use crate::abi::{Descriptor, TypeView};
use crate::native::conditions::{self, ActiveRestart};
use crate::native::machine::Caller;

/// A restart of a call that has stopped.
#[derive(Clone, Debug)]
pub struct Restart {
    /// Its name, without a colon.
    pub name: String,
    /// A struct of its parameters.
    pub parameters: Descriptor,
    identity: Identity,
}

/// Enough to find a restart on the chain again, or to know that it is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Identity {
    record: usize,
    index: usize,
    signature: u64,
}

impl Identity {
    fn of(target: ActiveRestart) -> Self {
        let record = ptr::from_ref(target.record) as usize;
        Self { record, index: target.index, signature: target.restart.signature }
    }
}

/// An invocation of a restart, with its arguments, that has not happened yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    identity: Identity,
    arguments: Vec<u8>,
}

pub(super) fn visible() -> Vec<Restart> {
    let describe = |target: ActiveRestart| Restart {
        name: String::from_utf8_lossy(&target.restart.name).into_owned(),
        // SAFETY: compiled code gave the descriptor, and its frame is alive.
        parameters: Descriptor::decode(
            unsafe { TypeView::from_raw(target.restart.descriptor) }.descriptor(),
        ),
        identity: Identity::of(target),
    };
    conditions::restarts().map(describe).collect()
}

impl Restart {
    /// Where on the stack it was set up: just below the frame of its `restart-case`.
    pub fn address(&self) -> usize {
        self.identity.record
    }

    /// Whether this is the restart that `transfer` invokes.
    pub fn is_target_of(&self, transfer: &Transfer) -> bool {
        self.identity == transfer.identity
    }

    /// Prepares to invoke it with the bytes of its struct of parameters, if they are of that size.
    pub fn with_arguments(&self, arguments: &[u8]) -> Option<Transfer> {
        let fits = self.parameters.nodes.first()?.size as usize == arguments.len();
        fits.then(|| Transfer { identity: self.identity, arguments: arguments.to_vec() })
    }
}

impl Transfer {
    pub(super) fn new(target: ActiveRestart, arguments: &[u8]) -> Self {
        Self { identity: Identity::of(target), arguments: arguments.to_vec() }
    }

    /// Unwinds towards the restart, as far as the next protected call. If the restart can no longer
    /// be reached, this is [`unwind`](super::unwind).
    ///
    /// # Safety
    /// As for that function; and the arguments are values of the parameters' types.
    pub unsafe fn resume(self) -> ! {
        thread_local! {
            /// This frame is never left normally, so the arguments need another owner. They are
            /// copied again before any defer runs.
            static ARGUMENTS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        let arguments = ptr::from_ref(self.arguments.as_slice());
        ARGUMENTS.set(self.arguments);
        let target = conditions::restarts().find(|&target| Identity::of(target) == self.identity);
        // SAFETY: as the caller promises.
        unsafe {
            match target {
                Some(target) => target.invoke(&*arguments, Caller::default()),
                None => super::unwind(),
            }
        }
    }
}
