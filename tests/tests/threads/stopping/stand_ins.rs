//! What else the registry names. These threads have no frames, agents or failures.

pub const SYS_membarrier: i64 = 324;
pub const MEMBARRIER_CMD_PRIVATE_EXPEDITED: i32 = 8;
pub const MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED: i32 = 16;

pub use crate::native::sys::syscall;

unsafe extern "C" {
    pub fn pthread_kill(thread: usize, signal: i32) -> i32;
}

pub mod agent {
    pub use super::stack;

    pub mod hosted {
        pub fn is_hosts_thread() -> bool {
            false
        }

        pub fn await_start(_: fn()) {}
    }
}

pub mod stack {
    use std::ops::Range;

    pub use crate::native::machine::stack_pointer as pointer;

    #[derive(Clone, Default)]
    pub struct Stacks;

    impl Stacks {
        pub unsafe fn over(_: Vec<Range<usize>>) -> Self {
            Self
        }

        pub unsafe fn of_this_thread(_: usize) -> Self {
            Self
        }

        pub fn retain_unmentioned(&self, _: &mut Vec<Range<usize>>) {}
    }

    pub unsafe fn clear_records(_: Range<usize>) {}
}

pub mod waiting {
    #[derive(Clone, Copy)]
    pub struct LastingLocals;

    impl LastingLocals {
        pub fn of_this_thread() -> Self {
            Self
        }
    }

    pub fn release_within(_: std::ops::Range<usize>) {}

    pub fn release_all() {}
}

pub mod guard {
    #[derive(Clone)]
    pub struct Interrupter;

    impl Interrupter {
        pub fn for_this_thread() -> Self {
            Self
        }
    }

    pub struct BlockedSignals;

    impl BlockedSignals {
        pub fn new() -> Self {
            Self
        }
    }

    pub fn on_unwind(_: fn(usize, usize)) {}

    pub fn attend_thread<A>() {}

    pub unsafe fn unwind() -> ! {
        unreachable!("nothing here is protected")
    }
}

pub mod workers {
    pub struct Worker;

    pub fn is_of_main() -> bool {
        true
    }

    pub fn forget_this_thread() {}
}

pub mod profile {
    pub fn thread_starts() {}

    pub fn thread_ends() {}
}

pub mod process {
    pub fn is_forked_child() -> bool {
        false
    }
}

pub struct Agent;

impl Agent {
    pub fn forget_this_thread() {}
}
