//! The locks that libc held at a fault: releasing them, or else ending a program that waits on one.
//!
//! Most faults inside libc hold no lock, such as `strlen`'s of nil, and the program goes on from them
//! as from any other. `printf` and its like leave word of how to release theirs. But `free` aborts
//! with its arena locked, and libc cannot be asked. So after any fault inside it, a thread watches
//! for the consequence: a wait on one of libc's own locks that does not end.

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;
use std::{fs, mem, thread};

use super::{Deliver, streams};
use crate::guard::{self, BlockedSignals, Fault};
use crate::native::sys;

const PERIOD: Duration = Duration::from_millis(250);
/// A thread that is found at the same wait this many times in a row is stuck.
const PATIENCE: usize = 8;

/// The system call of libc's function that waits for its own locks is within this of its start.
const LOCK_WAIT_BYTES: usize = 64;

static FAULTS: OnceLock<SyncSender<(Fault, usize)>> = OnceLock::new();

/// Starts the thread now, since that needs `malloc`.
pub fn watch(deliver: Deliver) {
    let (faults, inbox) = mpsc::sync_channel(16);
    let (started, has_started) = mpsc::sync_channel(1);
    FAULTS.get_or_init(|| faults);
    guard::on_fault(|fault, instruction, stack| {
        run_cleanups(stack..crate::native::thread::current().departure.get());
        FAULTS.get().map(|faults| faults.try_send((fault, instruction)));
    });
    let libc_parts = [sys::pthread_self as *const () as usize, loader()].map(module_at);
    // SAFETY: the name is a C string.
    let lock_wait =
        unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__lll_lock_wait_private".as_ptr()) } as usize;
    let watch = move || {
        // A thread's first wait on a channel calls `malloc` too.
        inbox.recv_timeout(Duration::from_micros(100)).ok();
        started.send(()).ok();
        let is_libc = |address: usize| libc_parts.iter().any(|part| part.contains(&address));
        let Some((fault, _)) = inbox.iter().find(|&(_, at)| is_libc(at)) else { return };
        // Other threads' arenas, and files that were opened, have their locks on the heap.
        wait_until_stuck(|word, code| {
            is_libc(word) || (lock_wait..lock_wait + LOCK_WAIT_BYTES).contains(&code)
        });
        let reason = format!(
            "the program cannot go on: it waits for a lock that libc held at a fault ({fault})"
        );
        streams::end_with_reason(&reason, deliver)
    };
    let builder = thread::Builder::new().name("flan-locks".into());
    BlockedSignals::during(|| builder.spawn(watch).ok());
    has_started.recv().ok();
}

/// Runs what libc has asked to be run if these frames are left, as its own `longjmp` would.
fn run_cleanups(frames: Range<usize>) {
    /// `struct _pthread_cleanup_buffer`.
    #[repr(C)]
    struct Cleanup {
        action_argument_and_type: [usize; 3],
        outer: *mut Cleanup,
    }
    unsafe extern "C" {
        fn _pthread_cleanup_push(cleanup: *mut Cleanup, action: usize, argument: usize);
        fn _pthread_cleanup_pop(cleanup: *mut Cleanup, runs: i32);
    }
    // SAFETY: a cleanup that is pushed and popped only shows the one before it. Those in the frames
    // are intact, and nothing returns to them after a fault.
    unsafe {
        let mut probe: Cleanup = mem::zeroed();
        _pthread_cleanup_push(&mut probe, 0, 0);
        _pthread_cleanup_pop(&mut probe, 0);
        let mut next = probe.outer;
        while frames.contains(&(next as usize)) {
            let outer = (*next).outer;
            _pthread_cleanup_pop(mem::replace(&mut next, outer), 1);
        }
    }
}

fn wait_until_stuck(is_libcs: impl Fn(usize, usize) -> bool) {
    let mut waits: Vec<(String, usize)> = Vec::new();
    while waits.iter().all(|&(_, count)| count < PATIENCE) {
        thread::sleep(PERIOD);
        let earlier = mem::take(&mut waits);
        for call in system_calls()
            .filter(|call| futex_of(call).is_some_and(|(word, code)| is_libcs(word, code)))
        {
            let count = earlier.iter().find(|(same, _)| *same == call).map_or(0, |it| it.1);
            waits.push((call, count + 1));
        }
    }
}

/// What each thread is waiting in: the call's number, its arguments, and the stack and instruction
/// pointers.
fn system_calls() -> impl Iterator<Item = String> {
    let read = |thread| fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).ok();
    threads().into_iter().filter_map(read)
}

/// The ids of the process's threads. `read_dir` would call `malloc`.
fn threads() -> Vec<u32> {
    /// Where `struct linux_dirent64` has these.
    const LENGTH: usize = 16;
    const NAME: usize = 19;
    let (mut ids, mut buffer) = (Vec::new(), vec![0u8; 4096]);
    let Ok(folder) = fs::File::open("/proc/self/task") else { return ids };
    // SAFETY: the kernel fills no more than the buffer.
    while let size @ 1.. = unsafe {
        libc::syscall(libc::SYS_getdents64, folder.as_raw_fd(), buffer.as_mut_ptr(), buffer.len())
    } {
        let mut rest = &buffer[..size as usize];
        while !rest.is_empty() {
            let name = CStr::from_bytes_until_nul(&rest[NAME..]).unwrap_or_default();
            ids.extend(name.to_string_lossy().parse::<u32>());
            rest = &rest[u16::from_ne_bytes([rest[LENGTH], rest[LENGTH + 1]]).into()..];
        }
    }
    ids
}

/// The word that a thread waits on, and where in the code.
fn futex_of(call: &str) -> Option<(usize, usize)> {
    let mut words = call.split_whitespace();
    (words.next()?.parse() == Ok(libc::SYS_futex)).then_some(())?;
    let address = |word: &str| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    Some((address(words.next()?)?, address(words.next_back()?)?))
}

fn loader() -> usize {
    // SAFETY: it only reads what the kernel gave the process.
    unsafe { libc::getauxval(libc::AT_BASE) as usize }
}

/// All the addresses of the shared object that holds `address`, its zeroed data too.
fn module_at(address: usize) -> Range<usize> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, data: *mut c_void) -> i32 {
        // SAFETY: libc describes a module, and `data` is the range below.
        let (info, found) = unsafe { (&*info, &mut *data.cast::<Range<usize>>()) };
        // SAFETY: it has that many headers.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let size = headers.iter().map(|it| it.p_vaddr + it.p_memsz).max().unwrap_or(0);
        let module = info.dlpi_addr as usize..(info.dlpi_addr + size) as usize;
        let holds = module.contains(&found.start);
        if holds {
            *found = module;
        }
        holds.into()
    }
    let mut found = address..address;
    // SAFETY: `visit` takes that pointer.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}
