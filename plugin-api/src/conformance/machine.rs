//! Calls compiled code as a C caller would, and watches all that System V promises that caller.
//!
//! The code runs on a stack of its own, with junk in the unused bits of its arguments and known
//! values in the callee-saved registers. A fault, an endless loop or a call of `flan.test.fail`
//! jumps straight back to the caller, through [`leave`].
//!
//! The state is one static and the signal handlers are the process's, so a `Machine` belongs in a
//! worker process, where one thread uses it.

#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io;
use std::mem::offset_of;
use std::ptr::{self, NonNull};

use super::case::Argument;
use super::unwinding::{self, Walk};
use crate::ir::{Literal, Type};
use crate::sysv::Registers;

/// `frames.ir` relies on the size of the stack, and on writable memory beyond its guard.
const STACK_SIZE: usize = 4 << 20;
const BEYOND_GUARD: usize = 8 << 20;
const PAGE: usize = 4096;
/// Above the arguments, for `flan.test.spy` to read.
const HEADROOM: usize = 4096;
const SIGNAL_STACK_SIZE: usize = 64 << 10;
const SECONDS_OF_CPU: i64 = 3;

const JUNK: u64 = 0xA5C3_96E1_5A3C_69F1;
const KEPT_NAMES: [&str; 7] = ["rbx", "r12", "r13", "r14", "r15", "rbp", "rsp"];

pub(super) enum Outcome {
    Returned(Vec<Literal>),
    Failed([u64; 6]),
    Faulted { address: usize },
    Overflowed,
    Broke(String),
}

#[repr(C)]
struct CallState {
    /// The argument registers; afterwards the first two of each kind are the results.
    integers: [u64; 6],
    floats: [u64; 8],
    /// The registers of `KEPT_NAMES`, before the call and after it.
    kept: [u64; 7],
    target: usize,
    /// The caller's stack pointer, or 0 while no compiled code runs.
    host_stack: usize,
    stack_top: usize,
    /// `rbp` at the last call through [`gate`].
    frame: usize,
    misaligned: bool,
    failed: bool,
    signal: c_int,
    fault_address: usize,
}

// SAFETY: all zeros is valid for each field.
static mut STATE: CallState = unsafe { std::mem::zeroed() };

thread_local! {
    /// What `flan.test.unwind` has found in the current call.
    static WALK: Cell<Option<Walk>> = const { Cell::new(None) };
}

pub(super) struct Machine {
    guard: usize,
    /// Those that `flan.test.unwind` has met, until they are taken.
    pub(super) return_addresses: Vec<usize>,
}

impl Machine {
    pub(super) fn new() -> io::Result<Self> {
        let size = SIGNAL_STACK_SIZE + BEYOND_GUARD + PAGE + STACK_SIZE + HEADROOM;
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: the mapping is new and never unmapped, and the guard and the signal stack are
        // inside it. `on_signal` has the signature that SA_SIGINFO asks for.
        unsafe {
            let base = libc::mmap(ptr::null_mut(), size, access, flags, -1, 0);
            if base == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            let guard = base.byte_add(SIGNAL_STACK_SIZE + BEYOND_GUARD);
            libc::mprotect(guard, PAGE, libc::PROT_NONE);
            let stack = libc::stack_t { ss_sp: base, ss_flags: 0, ss_size: SIGNAL_STACK_SIZE };
            libc::sigaltstack(&stack, ptr::null_mut());
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_signal as *const () as usize;
            // The handler never returns, so its signal must not be left blocked.
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
            use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, SIGVTALRM};
            for signal in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGVTALRM] {
                libc::sigaction(signal, &action, ptr::null_mut());
            }
            Ok(Self { guard: guard as usize, return_addresses: Vec::new() })
        }
    }

    /// Gives the calls from now on a few seconds in all. It counts CPU time, not a busy machine's.
    pub(super) fn restart_clock(&mut self) {
        let time = libc::timeval { tv_sec: SECONDS_OF_CPU, tv_usec: 0 };
        let timer = libc::itimerval { it_interval: time, it_value: time };
        // SAFETY: `timer` is valid, and the signal has a handler.
        unsafe { libc::setitimer(libc::ITIMER_VIRTUAL, &timer, ptr::null_mut()) };
    }

    pub(super) fn call(
        &mut self,
        target: NonNull<c_void>,
        arguments: &[Argument],
        results: &[Type],
    ) -> Outcome {
        let (integers, floats, stack) = assign(arguments);
        let stack_top = self.guard + PAGE + STACK_SIZE;
        let stack_pointer = (stack_top - stack.len() * 8) & !15;
        // A null `rbp` ends the chain of frames.
        let kept = [JUNK + 1, JUNK + 2, JUNK + 3, JUNK + 4, JUNK + 5, 0, stack_pointer as u64];
        // SAFETY: the arguments go within the mapped stack, and only this thread touches STATE.
        // The code under test may do anything, which is why this is a process of its own.
        let state = unsafe {
            ptr::copy(stack.as_ptr(), stack_pointer as *mut u64, stack.len());
            let target = target.as_ptr() as usize;
            STATE = CallState { integers, floats, kept, target, stack_top, ..std::mem::zeroed() };
            enter();
            (&raw const STATE).read()
        };
        if let Some(Walk { return_addresses, registers }) = WALK.take() {
            self.return_addresses.extend(return_addresses);
            // The stack pointer comes last, and tells whether the walk got to the caller at all.
            if let Some(index) = (0..kept.len()).rfind(|&index| registers[index] != kept[index]) {
                let lost = KEPT_NAMES[index];
                return Outcome::Broke(format!(".eh_frame does not lead to the caller's {lost}"));
            }
        }
        match state.signal {
            _ if state.misaligned => Outcome::Broke("a call with a misaligned stack".into()),
            0 if state.failed => Outcome::Failed(state.integers),
            0 => match (0..kept.len()).find(|&index| state.kept[index] != kept[index]) {
                Some(index) => Outcome::Broke(format!("{} was not preserved", KEPT_NAMES[index])),
                None => Outcome::Returned(read_results(&state, results)),
            },
            libc::SIGSEGV if state.fault_address & !(PAGE - 1) == self.guard => Outcome::Overflowed,
            libc::SIGSEGV | libc::SIGBUS => Outcome::Faulted { address: state.fault_address },
            libc::SIGVTALRM => Outcome::Broke("it does not end".into()),
            libc::SIGFPE => Outcome::Broke("an arithmetic trap".into()),
            _ => Outcome::Broke("an illegal instruction".into()),
        }
    }
}

/// The contents of the integer registers, the float registers and the stack.
fn assign(arguments: &[Argument]) -> ([u64; 6], [u64; 8], Vec<u64>) {
    let (mut integers, mut floats, mut stack) = ([JUNK; 6], [JUNK; 8], Vec::new());
    let mut registers = Registers::default();
    for &argument in arguments {
        match argument {
            Argument::Words { first, count } => {
                stack.extend((0..count).map(|n| first.wrapping_add(n)))
            }
            Argument::Scalar(Literal { ty, bits }) => {
                let word = bits | JUNK & !ty.truncate(u64::MAX);
                match (registers.take(&[ty]), ty.is_float()) {
                    (false, _) => stack.push(word),
                    (true, true) => floats[registers.floats() - 1] = word,
                    (true, false) => integers[registers.integers() - 1] = word,
                }
            }
        }
    }
    (integers, floats, stack)
}

fn read_results(state: &CallState, types: &[Type]) -> Vec<Literal> {
    let (mut integers, mut floats) = (state.integers.into_iter(), state.floats.into_iter());
    let result = |&ty: &Type| {
        let word = if ty.is_float() { floats.next() } else { integers.next() };
        Some(Literal { ty, bits: ty.truncate(word?) })
    };
    types.iter().filter_map(result).collect()
}

/// Loads the registers from the state, calls its target, and stores them back.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!(
        ".irp register, rbx, r12, r13, r14, r15, rbp",
        "push \\register",
        ".endr",
        "lea r11, [rip + {state}]",
        "mov [r11 + {host_stack}], rsp",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movq xmm\\n, [r11 + {floats} + 8 * \\n]",
        ".endr",
        "mov rdi, [r11]; mov rsi, [r11 + 8]; mov rdx, [r11 + 16]",
        "mov rcx, [r11 + 24]; mov r8, [r11 + 32]; mov r9, [r11 + 40]",
        "lea r10, [r11 + {kept}]",
        "mov rbx, [r10]; mov r12, [r10 + 8]; mov r13, [r10 + 16]; mov r14, [r10 + 24]",
        "mov r15, [r10 + 32]; mov rbp, [r10 + 40]; mov rsp, [r10 + 48]",
        "call [r11 + {target}]",
        "lea r11, [rip + {state}]",
        "mov [r11], rax; mov [r11 + 8], rdx",
        "movq [r11 + {floats}], xmm0; movq [r11 + {floats} + 8], xmm1",
        "lea r10, [r11 + {kept}]",
        "mov [r10], rbx; mov [r10 + 8], r12; mov [r10 + 16], r13; mov [r10 + 24], r14",
        "mov [r10 + 32], r15; mov [r10 + 40], rbp; mov [r10 + 48], rsp",
        "jmp {leave}",
        state = sym STATE,
        leave = sym leave,
        floats = const offset_of!(CallState, floats),
        kept = const offset_of!(CallState, kept),
        target = const offset_of!(CallState, target),
        host_stack = const offset_of!(CallState, host_stack),
    )
}

/// Returns from [`enter`], from any depth.
#[unsafe(naked)]
unsafe extern "C" fn leave() -> ! {
    naked_asm!(
        "mov rsp, [rip + {state} + {host_stack}]",
        "mov qword ptr [rip + {state} + {host_stack}], 0",
        ".irp register, rbp, r15, r14, r13, r12, rbx",
        "pop \\register",
        ".endr",
        "ret",
        state = sym STATE,
        host_stack = const offset_of!(CallState, host_stack),
    )
}

/// Every call of a support function passes here, on its way to the address in `r11`.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn gate() {
    naked_asm!(
        "mov [rip + {state} + {frame}], rbp",
        "lea r10, [rsp + 8]",
        "test r10b, 15",
        "jz 2f",
        "mov byte ptr [rip + {state} + {misaligned}], 1",
        "jmp {leave}",
        "2: jmp r11",
        state = sym STATE,
        leave = sym leave,
        frame = const offset_of!(CallState, frame),
        misaligned = const offset_of!(CallState, misaligned),
    )
}

extern "C" fn on_signal(signal: c_int, info: *const libc::siginfo_t, _context: *const c_void) {
    // SAFETY: the kernel gives a valid `info`. `leave` drops only frames of compiled code, and of
    // the support functions and C library that it calls.
    unsafe {
        if STATE.host_stack != 0 {
            (STATE.signal, STATE.fault_address) = (signal, (*info).si_addr() as usize);
            leave();
        } else if signal != libc::SIGVTALRM {
            // The backend itself has crashed.
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

/// `flan.test.fail`: ends the call, and reports its own arguments.
pub(super) unsafe extern "C" fn fail(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> ! {
    // SAFETY: only compiled code calls this, inside `enter`.
    unsafe {
        (STATE.failed, STATE.integers) = (true, [a, b, c, d, e, f]);
        leave()
    }
}

/// `flan.test.unwind`. [`enter`] has no unwind table, so the walk ends in its frame.
pub(super) extern "C" fn unwind() {
    WALK.set(Some(unwinding::walk()));
}

/// `flan.test.depth`: how many frames the caller's `rbp` chain holds, or -1 if it is broken.
pub(super) unsafe extern "C" fn depth() -> i64 {
    // SAFETY: only compiled code calls this, inside `enter`.
    let (mut frame, top) = unsafe { (STATE.frame, STATE.stack_top) };
    let (mut count, mut lowest) = (0, top - STACK_SIZE);
    while frame != 0 {
        if !(lowest..top).contains(&frame) {
            return -1;
        }
        (count, lowest) = (count + 1, frame + 16);
        // SAFETY: `frame` is within the mapped stack.
        frame = unsafe { (frame as *const usize).read_unaligned() };
    }
    count
}
