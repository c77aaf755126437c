//! Stopping in a debugger.

unsafe extern "system" {
    safe fn IsDebuggerPresent() -> i32;
    safe fn DebugBreak();
}

/// Stops here if a debugger is attached.
pub fn stop_if_attached() {
    if IsDebuggerPresent() != 0 {
        DebugBreak();
    }
}
