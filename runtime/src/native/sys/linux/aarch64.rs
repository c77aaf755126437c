//! What Linux has only on AArch64.

use super::frames::Reader;
use super::{SignalStack, Symbols};
use crate::native::machine::Caller;
use crate::native::thread;

pub const SYS_NEWFSTATAT: i64 = 79;
pub const SYS_FSTAT: i64 = 80;
pub const SYS_FUTEX: i64 = 98;
pub const SYS_SCHED_YIELD: i64 = 124;
pub const SYS_RT_SIGPROCMASK: i64 = 135;

/// The kernel's `struct stat`.
#[repr(C)]
#[derive(Default)]
pub struct Status {
    device: u64,
    inode: u64,
    pub mode: u32,
    pub links: u32,
    pub owner: u32,
    pub group: u32,
    special_device: u64,
    padding: u64,
    pub size: i64,
    rest: [u64; 9],
}

/// The start of `ucontext_t`.
#[repr(C)]
pub struct SignalContext {
    flags: u64,
    link: usize,
    stack: SignalStack,
    mask: [u64; 16],
    registers: Registers,
}

/// The start of `mcontext_t`.
#[repr(C, align(16))]
struct Registers {
    fault_address: usize,
    general: [usize; 29],
    frame: usize,
    link: usize,
    stack: usize,
    instruction: usize,
}

impl SignalContext {
    /// None, since this processor reports the address of every fault.
    pub fn unreported_addresses(&self, _: &super::SignalInfo) -> &[usize] {
        &[]
    }

    /// The instruction that the signal came at, and its frame.
    pub fn place(&self) -> Caller {
        let Registers { instruction, frame, stack, .. } = self.registers;
        Caller { instruction, frame, stack }
    }

    /// Readies the thread to go on from a handler that will not return. It notes the link register
    /// as an entry point would, for [`frameless_caller`].
    pub fn take_over(&self) {
        thread::current().entry[1].set(self.registers.link);
    }
}

/// A leaf need not make a frame, and then the chain misses its caller, whose return address is still
/// in the link register. In any other function that holds what the frame does, or else the end of a
/// call that the function has made.
pub fn frameless_caller(fault: Caller, symbols: &mut Symbols) -> Option<usize> {
    let link = thread::current().entry[1].get();
    let [own, linked] = [fault.instruction, link].map(|after| {
        symbols.open(after.wrapping_sub(1));
        symbols.function(after.wrapping_sub(1)).map(|function| function.start)
    });
    let saved = Reader::default().word(fault.frame.wrapping_add(8));
    (linked != own && saved != Some(link)).then_some(link)
}
