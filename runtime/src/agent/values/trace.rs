//! What a traced function calls as it is entered and left.
//!
//! ```text
//! (fib 2)
//! | (fib 1)
//! | fib => 1
//! fib => 1
//! ```

use std::cell::RefCell;
use std::ffi::{CStr, c_char};

use super::summary_of_element;
use crate::abi::Element;
use crate::agent::threads::{self, ThreadKind};
use crate::agent::{Agent, Event, SHARED, stack};
use crate::native::sys;

const VALUE_BYTES: usize = 200;
/// A deeper call has its depth as a number.
const MAX_BARS: usize = 20;

/// A traced call that has not been left.
struct Call {
    name: String,
    /// Where the stack ended when it began.
    stack: usize,
}

#[derive(Default)]
struct Tracer {
    /// Outermost first.
    calls: Vec<Call>,
    /// Those of the call that is about to be shown, each after a space.
    arguments: String,
    /// The results of calls whose `defer`s are running, each with its function's name.
    results: Vec<(String, String)>,
}

thread_local! {
    static TRACER: RefCell<Tracer> = RefCell::default();
}

/// Runs `work` so that the program notices nothing.
fn unnoticed(work: impl FnOnce()) {
    stack::reserve();
    let errno = sys::errno();
    work();
    sys::set_errno(errno);
}

/// # Safety
/// `name` is a C string.
unsafe fn text_of(name: *const c_char) -> String {
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned()
}

/// An evaluation's calls go among what it prints. Any others go to the daemon.
fn show(depth: usize, line: &str) {
    let bars = "| ".repeat(depth.min(MAX_BARS));
    let number = if depth > MAX_BARS { format!("{depth}: ") } else { String::new() };
    let thread = match threads::own_kind() {
        ThreadKind::Main | ThreadKind::StandIn => String::new(),
        ThreadKind::Spawned | ThreadKind::Pool | ThreadKind::Foreign => {
            format!("[thread {}] ", threads::own_id().0)
        }
    };
    let line = format!("{thread}{bars}{number}{line}\n");
    if !Agent::of_this_thread().is_some_and(|agent| agent.print_to_requester(&line)) {
        (SHARED.wait().deliver)(vec![Event::Traced(line)]);
    }
}

#[unsafe(no_mangle)]
extern "C" fn flan_dev_trace_argument(value: usize, element: Element) {
    unnoticed(|| {
        let value = summary_of_element(value, element, VALUE_BYTES);
        TRACER.with_borrow_mut(|tracer| tracer.arguments.extend([" ", &value]));
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn flan_dev_trace_call(name: *const c_char) {
    let stack = stack::pointer();
    unnoticed(|| {
        // SAFETY: compiled code passes a literal.
        let name = unsafe { text_of(name) };
        let (depth, arguments) = TRACER.with_borrow_mut(|Tracer { calls, arguments, .. }| {
            // A call that has yielded, or whose frame was replaced, is gone with no `defer` run.
            while calls.pop_if(|call| call.stack <= stack).is_some() {}
            calls.push(Call { name: name.clone(), stack });
            (calls.len() - 1, std::mem::take(arguments))
        });
        show(depth, &format!("({name}{arguments})"));
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn flan_dev_trace_result(name: *const c_char, value: usize, element: Element) {
    unnoticed(|| {
        // SAFETY: as above.
        let result = (unsafe { text_of(name) }, summary_of_element(value, element, VALUE_BYTES));
        TRACER.with_borrow_mut(|tracer| tracer.results.push(result));
    });
}

/// The function's last `defer`, so it runs however the call ends.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_dev_trace_leave(name: *const c_char) {
    unnoticed(|| {
        // SAFETY: as above.
        let name = unsafe { text_of(name) };
        let (depth, result) = TRACER.with_borrow_mut(|Tracer { calls, results, .. }| {
            let depth = calls.iter().rposition(|call| call.name == name).unwrap_or(calls.len());
            calls.truncate(depth);
            (depth, results.pop_if(|(of, _)| *of == name))
        });
        let ending = result.map_or("was unwound".into(), |(_, value)| format!("=> {value}"));
        show(depth, &format!("{name} {ending}"));
    });
}
