//! The life of a library in another program's process: its start, its unloading, and going live.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_void};
use core::mem;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::native::lock::Lock;
use crate::native::{failure, machine, sys};

const RTLD_NOLOAD: i32 = 0x4;
const RTLD_GLOBAL: i32 = 0x100;
const RTLD_NODELETE: i32 = 0x1000;

unsafe extern "C" {
    fn secure_getenv(name: *const c_char) -> *const c_char;
    safe fn dlerror() -> *const c_char;
    safe fn dladdr(address: usize, info: &mut [*const c_char; 4]) -> i32;
    safe fn pthread_key_delete(key: u32) -> i32;
}

/// Every export tests it.
#[unsafe(export_name = "flan_library_has_started")]
static HAS_STARTED: AtomicU32 = AtomicU32::new(0);
/// The thread that has begun to start the library, or 0.
static STARTER: AtomicUsize = AtomicUsize::new(0);

/// That thread's pointer until it ends, and its state. It is usually the one that makes most calls, and
/// compiled code finds its state here with no call.
#[unsafe(export_name = "flan_library_first_thread")]
static FIRST_THREAD: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

fn note_first_thread() {
    // A later thread may get the same pointer.
    extern "C" fn forget(_: *mut c_void) {
        FIRST_THREAD[0].store(0, SeqCst);
    }
    static FORGET: sys::AtThreadEnd = sys::AtThreadEnd::new(forget);
    FIRST_THREAD[1].store(machine::thread_state() as usize, SeqCst);
    FIRST_THREAD[0].store(machine::flan_thread_pointer(), SeqCst);
    FORGET.request(1);
}

/// Has one thread call `start`, while any others wait. An initialiser may itself come to an export,
/// through C, and that call goes on.
#[unsafe(no_mangle)]
extern "C" fn flan_library_start(start: extern "C" fn()) {
    let (own, errno) = (sys::thread_id(), sys::errno());
    match STARTER.compare_exchange(0, own, SeqCst, SeqCst) {
        Ok(_) => {
            note_first_thread();
            start();
            HAS_STARTED.store(1, Release);
            sys::wake(&HAS_STARTED, i32::MAX);
        }
        Err(starter) if starter == own => {}
        Err(_) => {
            while HAS_STARTED.load(Acquire) == 0 {
                sys::wait_on(&HAS_STARTED, 0, None);
            }
        }
    }
    sys::set_errno(errno);
}

/// The keys whose destructors are in this library.
static KEYS: Lock<Vec<u32>> = Lock::new(Vec::new());

pub(super) fn delete_when_unloaded(key: u32) {
    KEYS.with(|keys| keys.push(key));
}

/// It also runs at `exit`, when other threads may be in the library, so it frees no memory.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = {
    extern "C" fn delete_keys() {
        KEYS.with(|keys| keys.drain(..).for_each(|key| _ = pthread_key_delete(key)));
    }
    delete_keys
};

/// Makes `dlclose` leave the library where it is, for the sake of a thread that it is starting.
pub(super) fn stay_loaded() {
    let mut info = [core::ptr::null(); 4];
    if dladdr(stay_loaded as *const () as usize, &mut info) != 0 {
        // SAFETY: `Dl_info` starts with the file's path, and nothing is loaded by this.
        unsafe { sys::dlopen(info[0], sys::RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE) };
    }
}

/// The constructor of a library that `flan dev --host` has written. The environment's `variable` has
/// the path of the agent, which fills the `table` that the exports jump through.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_library_go_live(table: *mut usize, variable: *const c_char) {
    type Connect = unsafe extern "C" fn(*mut usize, *const c_char);
    // SAFETY: the names are C strings, and the agent's function has that type.
    unsafe {
        let path = secure_getenv(variable);
        if path.is_null() {
            failure::end_now(
                "this program has loaded a live library, which works only under the `flan dev --host` \
                 that wrote it; `flan build --emit=shared` writes one that works by itself",
            );
        }
        // The program's code binds to the agent.
        let agent = sys::dlopen(path, sys::RTLD_NOW | RTLD_GLOBAL);
        if agent.is_null() {
            let why = CStr::from_ptr(dlerror()).to_str();
            failure::end_now(why.unwrap_or("a live library cannot load the agent of `flan dev`"));
        }
        let connect = sys::dlsym(agent, c"flan_hosted_connect".as_ptr());
        mem::transmute::<*mut c_void, Connect>(connect)(table, variable);
    }
}
