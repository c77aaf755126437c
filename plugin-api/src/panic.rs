//! Turns a backend's panic into a value, with nothing printed. One that crossed the plugin
//! boundary would abort the host.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

#[derive(Debug, thiserror::Error)]
#[error("internal error{place}: {message}")]
pub(crate) struct Panic {
    place: String,
    message: String,
}

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static PLACE: RefCell<String> = const { RefCell::new(String::new()) };
}

pub(crate) fn catch<T>(run: impl FnOnce() -> T) -> Result<T, Panic> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        // A built-in backend shares this hook with the host, whose own panics go on as before.
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(location) if CATCHING.get() => PLACE.set(format!(" at {location}")),
            _ => previous(info),
        }));
    });
    let outer = CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(run));
    CATCHING.set(outer);
    result.map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let message = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Panic { place: PLACE.take(), message: message.into() }
    })
}
