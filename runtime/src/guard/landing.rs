//! A call that can be left at once from any depth inside it, with no `defer` run.

use std::cell::Cell;
use std::ptr;

use crate::native::arena::Arena;
use crate::native::chain::{self, Exit, RecordKind};
use crate::native::machine::Caller;
use crate::native::thread;

/// Where such a call ends.
pub struct Landing {
    exit: Exit,
    /// Where allocations went when it began.
    arena: Cell<*mut Arena>,
}

impl Default for Landing {
    fn default() -> Self {
        Self { exit: Exit::new(ptr::null_mut()), arena: Cell::new(chain::arena()) }
    }
}

impl Landing {
    /// Calls `body`, and tells whether it returned. If it is unwound past here, `cleanup` runs.
    ///
    /// # Safety
    /// Both are C functions that take `environment`.
    pub unsafe fn call(&self, body: usize, cleanup: usize, environment: usize) -> bool {
        let kind = RecordKind::Defer { action: cleanup, environment };
        // SAFETY: as the caller promises.
        unsafe { self.exit.run(kind, Caller::default(), body, environment) == 0 }
    }

    /// Allocates from now on as the call did at its start.
    pub fn restore_allocator(&self) {
        thread::current().arena.set(self.arena.get());
    }

    /// Ends the call.
    ///
    /// # Safety
    /// It is running on this thread, and nothing depends on the frames inside it.
    pub unsafe fn jump(&self) -> ! {
        // SAFETY: as the caller promises.
        unsafe { self.exit.abandon(1) }
    }
}
