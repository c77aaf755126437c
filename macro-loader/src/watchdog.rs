//! Stops calls that take too long, without a timer or any system call for those that do not.
//!
//! Each calling thread has a post, where it notes what time its call has left. One thread walks
//! the posts at every tick, and sleeps while they are all idle. It counts ticks rather than
//! reading a clock, so that a compiler that was suspended does not blame its macros.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use flan_runtime::guard::Interrupter;

/// How long one call of a macro may take.
pub const TIME_LIMIT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(20);

struct Post {
    /// `None` between calls. The lock keeps a late interrupt from reaching the next call.
    time_left: Mutex<Option<Duration>>,
    interrupter: Interrupter,
}

static POSTS: Mutex<Vec<Weak<Post>>> = Mutex::new(Vec::new());
static IS_ASLEEP: AtomicBool = AtomicBool::new(true);
static WATCHDOG: LazyLock<Thread> = LazyLock::new(|| {
    let builder = thread::Builder::new().name("macro watchdog".into());
    builder.spawn(patrol).expect("a thread can be started").thread().clone()
});

thread_local! {
    static POST: Arc<Post> = {
        let interrupter = Interrupter::for_this_thread();
        let post = Arc::new(Post { time_left: Mutex::new(None), interrupter });
        lock(&POSTS).push(Arc::downgrade(&post));
        post
    };
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a protected call, and interrupts it once `limit` has passed. Also tells whether it was late.
pub fn within<T>(limit: Duration, call: impl FnOnce() -> T) -> (T, bool) {
    POST.with(|post| {
        *lock(&post.time_left) = Some(limit + TICK);
        if IS_ASLEEP.load(SeqCst) && IS_ASLEEP.swap(false, SeqCst) {
            WATCHDOG.unpark();
        }
        let result = call();
        let has_expired = lock(&post.time_left).take() == Some(Duration::ZERO);
        if has_expired {
            post.interrupter.cancel();
        }
        (result, has_expired)
    })
}

fn patrol() {
    loop {
        thread::sleep(TICK);
        // This is set before the walk, so a call that starts too late to be seen will wake this thread.
        IS_ASLEEP.store(true, SeqCst);
        let mut any_running = false;
        lock(&POSTS)
            .retain(|post| post.upgrade().inspect(|post| any_running |= post.tick()).is_some());
        if any_running {
            IS_ASLEEP.store(false, SeqCst);
        }
        while IS_ASLEEP.load(SeqCst) {
            thread::park();
        }
    }
}

impl Post {
    /// Whether a call is running. One that is out of time is interrupted at every tick, since a
    /// `defer` that runs as it unwinds may loop too.
    fn tick(&self) -> bool {
        let mut time_left = lock(&self.time_left);
        let Some(left) = &mut *time_left else { return false };
        *left = left.saturating_sub(TICK);
        if left.is_zero() {
            self.interrupter.interrupt();
        }
        true
    }
}
