//! The clock of `now-ns`. It stands still while a live program is stopped, so that no frame seems
//! to have lasted as long as the user looked at it.

use core::hint;
use core::sync::atomic::{AtomicI64, Ordering::SeqCst};

use super::sys;

/// If positive, the time at which the clock stands. Otherwise what to add to the system's.
static STATE: AtomicI64 = AtomicI64::new(0);
/// The state while another is worked out. No reading may fall between the two.
const CHANGING: i64 = i64::MIN;

/// Nanoseconds on the system's monotonic clock.
pub fn system() -> i64 {
    sys::now()
}

fn reading(state: i64, system: i64) -> i64 {
    if state > 0 { state } else { system + state }
}

/// `now-ns`.
#[unsafe(no_mangle)]
pub extern "C" fn flan_now() -> i64 {
    loop {
        let (state, system) = (STATE.load(SeqCst), system());
        if state != CHANGING && STATE.load(SeqCst) == state {
            return reading(state, system);
        }
        hint::spin_loop();
    }
}

/// Stops the clock, or lets it go on. One thread does this.
pub fn set_stopped(is_stopped: bool) {
    let (state, system) = (STATE.swap(CHANGING, SeqCst), system());
    let now = reading(state, system);
    STATE.store(if is_stopped { now } else { now - system }, SeqCst);
}
