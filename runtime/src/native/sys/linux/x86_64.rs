//! What Linux has only on x86-64.

use core::arch::asm;

use super::frames::Reader;
use super::{SignalStack, Symbols};
use crate::native::machine::Caller;

pub const SYS_FSTAT: i64 = 5;
pub const SYS_RT_SIGPROCMASK: i64 = 14;
pub const SYS_SCHED_YIELD: i64 = 24;
pub const SYS_FUTEX: i64 = 202;
pub const SYS_NEWFSTATAT: i64 = 262;

/// The kernel's `struct stat`.
#[repr(C)]
#[derive(Default)]
pub struct Status {
    device: u64,
    inode: u64,
    pub links: u64,
    pub mode: u32,
    pub owner: u32,
    pub group: u32,
    special_device: u64,
    pub size: i64,
    rest: [u64; 11],
}

/// The start of `ucontext_t`.
#[repr(C)]
pub struct SignalContext {
    flags: u64,
    link: usize,
    stack: SignalStack,
    registers: [usize; 23],
    floats: Option<&'static FloatState>,
}

/// The start of what `fxsave` writes.
#[repr(C)]
struct FloatState {
    x87_control: u16,
    rest_of_x87: [u16; 11],
    mxcsr: u32,
}

impl SignalContext {
    /// The registers that may hold the address of a fault, if no page could ever have that address.
    /// The processor then does not say which it was.
    pub fn unreported_addresses(&self, info: &super::SignalInfo) -> &[usize] {
        const SI_KERNEL: i32 = 0x80;
        const GENERAL_REGISTERS: usize = 16;
        if info.code == SI_KERNEL { &self.registers[..GENERAL_REGISTERS] } else { &[] }
    }

    /// The instruction that the signal came at, and its frame.
    pub fn place(&self) -> Caller {
        const RBP: usize = 10;
        const RSP: usize = 15;
        const RIP: usize = 16;
        let [instruction, frame, stack] = [RIP, RBP, RSP].map(|register| self.registers[register]);
        Caller { instruction, frame, stack }
    }

    /// Readies the thread to go on from a handler that will not return. The kernel gives a handler
    /// the default ways of rounding and flushing floats.
    pub fn take_over(&self) {
        if let Some(FloatState { x87_control, mxcsr, .. }) = self.floats {
            // SAFETY: the thread had these modes a moment ago.
            unsafe {
                asm!("fldcw [{}]", "ldmxcsr [{}]", in(reg) x87_control, in(reg) mxcsr, options(nostack));
            }
        }
    }
}

/// A leaf need not make a frame, and then the chain misses its caller, whose return address is
/// just past the registers that the leaf has saved.
pub fn frameless_caller(fault: Caller, symbols: &mut Symbols) -> Option<usize> {
    const PUSH_RBP_MOV_RBP_RSP: [u8; 4] = [0x55, 0x48, 0x89, 0xE5];
    let instruction = fault.instruction.wrapping_sub(1);
    symbols.open(instruction);
    let start = symbols.function(instruction).map(|function| function.start);
    let has_frame = |start: usize| {
        // SAFETY: the function's code is mapped, and these bytes have run.
        instruction >= start + 4 && unsafe { *(start as *const [u8; 4]) } == PUSH_RBP_MOV_RBP_RSP
    };
    if start.is_some_and(has_frame) {
        return None;
    }
    // A leaf has pushed at most the six registers that it must preserve, and a word of padding.
    const MOST_SLOTS: usize = 8;
    let mut reader = Reader::default();
    let slots = (fault.stack..)
        .step_by(size_of::<usize>())
        .take(MOST_SLOTS)
        .take_while(|&slot| slot != fault.frame);
    slots.map_while(|slot| reader.word(slot)).find(|&word| {
        symbols.open(word);
        symbols.function(word.wrapping_sub(1)).is_some()
    })
}
