//! Runs pieces of a job in parallel. A job of one piece starts no thread.

use std::sync::LazyLock;

use rayon::prelude::*;

/// The stack that the front end needs at its limits of nesting. Only what is used is ever mapped
/// in.
pub const STACK_SIZE: usize = 1 << 29;

/// Absent if no thread could be started.
static POOL: LazyLock<Option<rayon::ThreadPool>> = LazyLock::new(|| {
    let builder = rayon::ThreadPoolBuilder::new().thread_name(|_| "flan-worker".into());
    builder.stack_size(STACK_SIZE).build().ok()
});

/// Applies `work` to each piece, and returns the results in order.
pub(crate) fn map<P: Send, R: Send>(pieces: Vec<P>, work: impl Fn(P) -> R + Sync + Send) -> Vec<R> {
    // A worker that waited for others could be handed unrelated work in the middle of a query.
    let is_worth_it = pieces.len() > 1 && rayon::current_thread_index().is_none();
    match is_worth_it.then(|| POOL.as_ref()).flatten() {
        Some(pool) => pool.install(|| pieces.into_par_iter().with_max_len(1).map(work).collect()),
        None => pieces.into_iter().map(work).collect(),
    }
}
