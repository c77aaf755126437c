//! Looking at a live program's values.
//!
//! `scope` says where a frame's locals are, so that an expression can be compiled against them.
//! `summary` and `inspect` show values that are too large to print. `trace` and `watch` report them as
//! the program runs, and `tests` runs expressions that are tests.

mod difference;
mod inspect;
mod protocol;
mod scope;
mod summary;
mod tests;
mod trace;
mod watch;

use std::rc::Rc;
use std::slice;
use std::sync::Arc;

pub use protocol::*;
pub(super) use summary::summary;
pub(super) use tests::compared_values;
pub(super) use watch::are_watches_set;

use super::activity::{Abandoned, Purpose};
use super::change::Setback;
use super::modules::ModuleId;
use super::{Agent, Change, Event, Problem, RequestId};
use crate::abi::{Element, TypeView};
use crate::guard;
use crate::storage::Kind;

/// A longer value is cut short.
const MAX_VALUE_BYTES: usize = 1 << 20;

/// The expressions of a change that has been installed.
#[derive(Clone, Copy)]
pub(super) struct Thunks<'c> {
    pub id: RequestId,
    pub change: &'c Rc<Change>,
    pub module: ModuleId,
    /// A function of an expression's number.
    pub entry: usize,
}

/// Whom the expression that is running is for.
#[derive(Clone)]
pub(super) enum Recipient {
    Request(RequestId, Rc<Change>),
    Watch(Arc<watch::Watch>),
}

impl Agent {
    pub(super) fn run_expressions(&self, thunks: Thunks<'_>) -> Result<(), Setback> {
        let Thunks { id, change, .. } = thunks;
        if change.stop.is_some_and(|stop| self.shown_stop() != Some(stop)) {
            let moved_on = "the program has left the stop that this frame was in";
            return Err(Problem::new("NotStopped", moved_on).into());
        }
        match &change.manner {
            Manner::Inspect(_) => {
                self.run_expression(thunks, 0).map_err(Setback::Abandoned)??;
                Ok(())
            }
            Manner::Print => {
                for index in 0..change.expression_count {
                    let value = self.run_expression(thunks, index).map_err(Setback::Abandoned)?;
                    self.report(Event::Value(id, value?));
                }
                Ok(())
            }
            Manner::Watch { number, locals } => self.start_watch(thunks, *number, locals.clone()),
            Manner::Test { chosen, globals } => {
                chosen.iter().try_for_each(|&index| self.run_test(thunks, index, globals))
            }
        }
    }

    fn run_expression(&self, thunks: Thunks<'_>, index: usize) -> Result<Shown, Abandoned> {
        let Thunks { id, change, entry, .. } = thunks;
        let purpose = Purpose::Evaluate { id, breaks: change.break_on_failure };
        // It may run for ever, and others can have their turn at its frame boundaries.
        self.flush();
        // SAFETY: the entry takes the number of one of its expressions.
        self.showing(Recipient::Request(id, change.clone()), || unsafe {
            self.call(purpose, change.capture, entry, index as i64)
        })
    }

    /// Makes a `call` of a thunk, and gives its value as `recipient` wants it.
    fn showing(
        &self,
        recipient: Recipient,
        call: impl FnOnce() -> Result<i32, Abandoned>,
    ) -> Result<Shown, Abandoned> {
        let outer = self.recipient.replace(Some(recipient));
        let ending = call();
        self.recipient.replace(outer);
        let shown = self.result.take();
        ending.map(|_| shown.unwrap_or(Ok(String::new())))
    }

    fn report_seen(&self, id: RequestId, sighting: Sighting) {
        self.report(Event::Seen(id, Box::new(sighting)));
    }
}

/// An expression's value as text, or why the part of it that was asked for cannot be shown.
pub(super) type Shown = Result<String, Problem>;

/// How an expression's thunk ends.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_dev_result(value: *const u8, descriptor: *const u8) {
    let Some(agent) = Agent::of_this_thread() else { return };
    let Some(recipient) = agent.recipient.borrow().clone() else { return };
    // SAFETY: the thunk passes the descriptor of its value's type.
    let ty = unsafe { TypeView::from_raw(descriptor) };
    let shown = match recipient {
        Recipient::Watch(_) => Ok(summary(value as usize, ty, watch::VALUE_BYTES)),
        Recipient::Request(id, change) => match &change.manner {
            Manner::Inspect(route) => inspect::inspect(value as usize, route).map(|parts| {
                agent.report_seen(id, Sighting::Parts(parts));
                String::new()
            }),
            Manner::Print => {
                if (1..=MAX_KEPT_BYTES).contains(&ty.size()) {
                    // SAFETY: it reads the value's own bytes, and nothing else.
                    let read = || unsafe { slice::from_raw_parts(value, ty.size()) };
                    let mut bytes = vec![0; ty.size()];
                    if summary::try_reading(|| bytes.copy_from_slice(read())).is_some() {
                        agent.report_seen(id, Sighting::Bytes(bytes));
                    }
                }
                // SAFETY: the value is of that type.
                Ok(unsafe { guard::print_value(value, ty, MAX_VALUE_BYTES) })
            }
            Manner::Test { .. } | Manner::Watch { .. } => return,
        },
    };
    agent.result.set(Some(shown));
}

/// The summary of a value that compiled code passes with the word for its type.
fn summary_of_element(value: usize, element: Element, room: usize) -> String {
    summary(value, TypeView::new(&Kind::in_element(element).ty().encode()), room)
}
