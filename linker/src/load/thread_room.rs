//! Room for the thread-local variables that code reaches at a fixed distance from its thread.
//!
//! glibc sets their size when a process starts. An executable gets what its libraries need, but a
//! process that loads them later has only about 1,600 bytes to spare, unless a tunable asks for more.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::linked;

const TUNABLES: &str = "GLIBC_TUNABLES";
const TUNABLE: &str = "glibc.rtld.optional_static_tls";
/// What can be counted on, since the compiler's own libraries take some.
const SPARE: u64 = 1024;

/// If the libraries that `image` lists may need more room than this process has, starts the
/// process again with enough. Call it before anything has been done that cannot be done twice.
///
/// Should that fail, it returns, and loading the image says what is wrong.
pub fn restart_if_short_of_thread_room(image: &[u8]) {
    let needed = linked::libraries_of(image).map_or(0, |libraries| libraries.thread_data_size());
    let mut tunables = env::var(TUNABLES).unwrap_or_default();
    if needed <= SPARE || tunables.contains(TUNABLE) {
        return;
    }
    if !tunables.is_empty() {
        tunables.push(':');
    }
    tunables += &format!("{TUNABLE}={}", needed.saturating_add(SPARE));
    let mut words = env::args_os();
    if let (Ok(program), Some(name)) = (env::current_exe(), words.next()) {
        _ = Command::new(program).arg0(name).args(words).env(TUNABLES, tunables).exec();
    }
}
