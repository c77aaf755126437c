//! Taking changes while `main` comes to no frame boundary, and another thread does.
//!
//! A thread is started for that. An expression that ran on the worker itself could wait for ever for
//! that worker, and would see its thread variables in place of `main`'s.

use super::threads::{self, ThreadKind};
use super::{Agent, STACK_BYTES, mailbox};
use crate::native::thread;

/// Called at the frame boundaries of other threads than `main`'s, and when a restart is overdue.
pub fn start_if_due() {
    if mailbox::has_work() && mailbox::appoint_stand_in() {
        let builder = std::thread::Builder::new().name("flan-stand-in".into());
        if builder.stack_size(STACK_BYTES).spawn(take_tasks).is_err() {
            mailbox::dismiss_stand_in();
        }
    }
}

fn take_tasks() {
    thread::current().owns_globals.set(true);
    threads::adopt(ThreadKind::StandIn);
    let agent = Agent::for_this_thread();
    while let Some((letter, _seat)) = threads::resting(mailbox::take_as_stand_in) {
        agent.perform(letter);
        agent.leaving.set(None);
        agent.tidy();
    }
}
