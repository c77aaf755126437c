//! Keeps macros that nobody has asked to run from acting outside the process.
//!
//! A macro is native code in the compiler's own memory, so no part of the process can be trusted
//! more than it. The whole process therefore takes a seccomp filter, for good, which also binds the
//! constructors of the libraries that a module brings in. The filter lists the system calls that
//! are allowed: those that compute and read. Any other fails with `EPERM`, by way of a
//! signal whose handler notes it for the diagnostic.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::error::Error;
use std::sync::OnceLock;
use std::{io, mem, ptr};

use libc::{c_int, c_long, c_void};
use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// Unset in a process that runs macros freely. The error says why this one could not be confined.
static CONFINEMENT: OnceLock<Result<(), String>> = OnceLock::new();

thread_local! {
    static WAS_REFUSED: Cell<bool> = const { Cell::new(false) };
}

/// Ends a sentence about code that made a forbidden system call.
pub(crate) const FORBIDDEN: &str = "tried to change a file, start a process, use the network or \
     the like, which the language server forbids (`flan check` does not)";

#[rustfmt::skip]
const ALWAYS_ALLOWED: &[c_long] = {
    use libc::*;
    &[
        // Descriptors. The only ones that can be written are the standard streams, and pipes and
        // anonymous files that the process makes.
        SYS_read, SYS_readv, SYS_pread64, SYS_write, SYS_writev, SYS_pwrite64, SYS_lseek,
        SYS_close, SYS_close_range, SYS_dup, SYS_dup2, SYS_dup3, SYS_pipe, SYS_pipe2,
        SYS_memfd_create, SYS_ftruncate, SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6,
        // Looking at files.
        SYS_stat, SYS_lstat, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs,
        SYS_access, SYS_faccessat, SYS_faccessat2, SYS_readlink, SYS_readlinkat, SYS_getdents64,
        SYS_getcwd,
        // Memory.
        SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_mincore,
        SYS_msync, SYS_get_mempolicy,
        // Threads and their signals. The two clones have filters of their own.
        SYS_clone, SYS_clone3,
        SYS_futex, SYS_rseq, SYS_set_robust_list, SYS_membarrier, SYS_sched_yield,
        SYS_sched_getaffinity, SYS_getcpu, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn,
        SYS_sigaltstack, SYS_restart_syscall, SYS_exit, SYS_exit_group,
        // Time, chance, and facts about the process.
        SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_time, SYS_times, SYS_nanosleep,
        SYS_clock_nanosleep, SYS_getrandom, SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid,
        SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getrlimit,
        SYS_getrusage, SYS_uname, SYS_sysinfo,
    ]
};

/// From now on this process, and so any macro, can only compute, read files and use its standard
/// streams. If the kernel cannot see to that, no macro is loaded, and each says why.
///
/// Call it before anything is opened: it closes every other descriptor, since one that was
/// inherited could be written to.
pub fn confine() {
    CONFINEMENT.get_or_init(|| restrict_process().map_err(|error| error.to_string()));
}

/// Why no macro may be loaded, if confinement was asked for and failed.
pub(crate) fn failure() -> Option<&'static str> {
    CONFINEMENT.get()?.as_ref().err().map(String::as_str)
}

/// Runs foreign code, and tells whether it made a forbidden system call. That is only for the
/// diagnostic: the call has failed either way.
pub(crate) fn noting_refusal<T>(run: impl FnOnce() -> T) -> (T, bool) {
    if CONFINEMENT.get().is_none() {
        return (run(), false);
    }
    WAS_REFUSED.set(false);
    // SAFETY: it is this thread's `errno`, which is the only trace of a refused `clone`.
    unsafe { *libc::__errno_location() = 0 };
    let result = run();
    (result, WAS_REFUSED.get() || io::Error::last_os_error().raw_os_error() == Some(libc::EPERM))
}

extern "C" fn refuse(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    WAS_REFUSED.set(true);
    // SAFETY: the kernel lends the registers of the thread that made the call.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    registers[libc::REG_RAX as usize] = -i64::from(libc::EPERM);
}

fn restrict_process() -> Result<(), Box<dyn Error>> {
    // SAFETY: nothing owns a descriptor yet, as `confine` requires. A `sigaction` may be zero, and
    // the handler only stores.
    let has_failed = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = refuse as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) != 0
            || libc::sigaction(libc::SIGSYS, &action, ptr::null_mut()) != 0
    };
    if has_failed {
        return Err(io::Error::last_os_error().into());
    }
    let fail_with = |errno: c_int| SeccompAction::Errno(errno as u32);
    // A filter cannot read the flags of `clone3`. Told that there is no such call, glibc uses `clone`.
    let clone3 = Rules::from([(libc::SYS_clone3, Vec::new())]);
    install(clone3, fail_with(libc::ENOSYS), SeccompAction::Allow)?;
    // glibc blocks every signal around `clone`, and a blocked SIGSYS would end the process.
    let is_process = rule(0, Dword, MaskedEq(libc::CLONE_THREAD as u64), 0)?;
    let forks = Rules::from([(libc::SYS_clone, vec![is_process])]);
    install(forks, fail_with(libc::EPERM), SeccompAction::Allow)?;
    install(allowed()?, SeccompAction::Allow, SeccompAction::Trap)
}

/// A call matches if any of its rules does, or if it has none.
type Rules = BTreeMap<c_long, Vec<SeccompRule>>;

fn install(
    rules: Rules,
    matching: SeccompAction,
    others: SeccompAction,
) -> Result<(), Box<dyn Error>> {
    let filter = SeccompFilter::new(rules, others, matching, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)?)
}

fn rule(
    argument: u8,
    width: SeccompCmpArgLen,
    test: SeccompCmpOp,
    value: u64,
) -> Result<SeccompRule, seccompiler::BackendError> {
    SeccompRule::new(vec![SeccompCondition::new(argument, width, test, value)?])
}

fn allowed() -> Result<Rules, Box<dyn Error>> {
    let mut rules: Rules = ALWAYS_ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    let mut allow = |call, argument, width, test, value| {
        rule(argument, width, test, value).map(|rule| rules.entry(call).or_default().push(rule))
    };
    let changes_a_file = (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) as u64;
    allow(libc::SYS_open, 1, Dword, MaskedEq(changes_a_file), 0)?;
    allow(libc::SYS_openat, 2, Dword, MaskedEq(changes_a_file), 0)?;
    for call in [libc::SYS_kill, libc::SYS_tgkill, libc::SYS_process_vm_readv] {
        allow(call, 0, Dword, Eq, std::process::id().into())?;
    }
    // With no new limit, it only reads the old.
    allow(libc::SYS_prlimit64, 2, Qword, Eq, 0)?;
    for command in
        [libc::F_DUPFD, libc::F_DUPFD_CLOEXEC, libc::F_GETFD, libc::F_SETFD, libc::F_GETFL]
    {
        allow(libc::SYS_fcntl, 1, Dword, Eq, command as u64)?;
    }
    // This is `isatty`.
    allow(libc::SYS_ioctl, 1, Dword, Eq, libc::TCGETS)?;
    for option in [libc::PR_SET_NAME, libc::PR_GET_NAME, libc::PR_SET_VMA, libc::PR_CAPBSET_READ] {
        allow(libc::SYS_prctl, 0, Dword, Eq, option as u64)?;
    }
    Ok(rules)
}
