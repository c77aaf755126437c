//! The way into and out of a Fn, by which every thread but `main`'s comes to Flan code.
//!
//! A Fn value is lasting code that passes the door, and only then reads its cell. So a thread that
//! has waited there runs the new code, and one that has read the old is known to be on its way in.

use std::arch::naked_asm;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};

use super::stopping;
use crate::abi::edge::{IS_CALM, LISTED, RUNNING, WHEREABOUTS};
use crate::agent::hosted;
use crate::native::thread::{self, Thread};
use crate::native::threading::presence::{self, Doorstep, MOST_DOORSTEPS, OUTSIDE};
use crate::native::{machine, sys};

const AT_DOOR: usize = offset_of!(Thread, presence.at_door);
const LAST_LEFT: usize = offset_of!(Thread, presence.last_left);

/// Whether there is an agent to register threads for.
static IS_OPEN: AtomicBool = AtomicBool::new(false);
static HAS_AVX: AtomicBool = AtomicBool::new(false);

pub(super) fn open() {
    IS_OPEN.store(true, SeqCst);
}

pub(super) fn close() {
    IS_OPEN.store(false, SeqCst);
}

/// The machine code of a Fn that leads to what is in `cell`.
pub fn entry_code(cell: usize) -> Vec<u8> {
    HAS_AVX.store(is_x86_feature_detected!("avx"), Relaxed);
    // System V passes nothing in r11.
    const MOV_R11: &[u8] = &[0x49, 0xBB];
    const JMP_TO_NEXT_WORD: &[u8] = &[0xFF, 0x25, 0, 0, 0, 0];
    let door = door as *const () as usize;
    [MOV_R11, &cell.to_le_bytes(), JMP_TO_NEXT_WORD, &door.to_le_bytes()].concat()
}

/// Jumps through the cell in r11, with the caller's arguments as they are.
#[unsafe(naked)]
unsafe extern "C" fn door() {
    naked_asm!(
        ".cfi_startproc",
        // System V passes a Fn nothing in r10 either.
        "mov r10, qword ptr [rip + flan_thread@gottpoff]",
        "inc qword ptr fs:[r10 + {at_door}]",
        "cmp qword ptr fs:[r10 + {whereabouts}], {outside}",
        "jne 7f",
        // The fields of a Doorstep, in order.
        "12:",
        "mov rax, [rsp]",
        ".set .Lfield, {doorstep}",
        ".irp value, rbx, rbp, r12, r13, r14, r15, rsp, rax, rdi, 0, 0",
        "mov qword ptr fs:[r10 + .Lfield], \\value",
        ".set .Lfield, .Lfield + 8",
        ".endr",
        "6:",
        "cmp qword ptr fs:[r10 + {is_calm}], 0",
        "je 2f",
        "jmp qword ptr [r11]",
        // C may have jumped out of the thread's outermost Fn. This is `Presence::is_outside`.
        "7:",
        "cmp byte ptr fs:[r10 + {kind}], {foreign}",
        "jne 9f",
        "cmp qword ptr fs:[r10 + {whereabouts}], {running}",
        "je 9f",
        "mov rax, qword ptr fs:[r10 + {doorstep_stack}]",
        "cmp rax, qword ptr fs:[r10 + {own_stack}]",
        "jb 9f",
        "cmp rax, qword ptr fs:[r10 + {own_stack} + 8]",
        "jae 9f",
        "cmp rsp, qword ptr fs:[r10 + {own_stack} + 8]",
        "jae 8f",
        "cmp rsp, rax",
        "jae 13f",
        "8:",
        "mov rax, [rax]",
        "cmp rax, qword ptr fs:[r10 + {doorstep_return}]",
        "je 9f",
        "13:",
        "mov qword ptr fs:[r10 + {whereabouts}], {outside}",
        "jmp 12b",
        // The thread is inside another Fn.
        "9:",
        "mov rax, qword ptr fs:[r10 + {inner_doorsteps}]",
        "test rax, rax",
        "jz 6b",
        "cmp qword ptr fs:[r10 + {listed}], {most_doorsteps}",
        "jae 6b",
        "imul r10, qword ptr fs:[r10 + {listed}], {doorstep_size}",
        "add rax, r10",
        "mov r10, [rsp]",
        ".set .Lfield, 0",
        ".irp value, rbx, rbp, r12, r13, r14, r15, rsp, r10, rdi, 0, 0",
        "mov qword ptr [rax + .Lfield], \\value",
        ".set .Lfield, .Lfield + 8",
        ".endr",
        "mov r10, qword ptr [rip + flan_thread@gottpoff]",
        "mov r10, qword ptr fs:[r10 + {whereabouts}]",
        "mov [rax + .Lfield], r10",
        "mov r10, qword ptr [rip + flan_thread@gottpoff]",
        "jmp 6b",
        "2:",
        ".irp register, rdi, rsi, rdx, rcx, r8, r9, r11",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "sub rsp, 8 * 32",
        ".cfi_adjust_cfa_offset 8 * 32",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movups [rsp + \\n * 32], xmm\\n",
        ".endr",
        // Without AVX, Flan passes the upper halves of wide vectors in these.
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "movups [rsp + (\\n - 8) * 32 + 16], xmm\\n",
        ".endr",
        "cmp byte ptr [rip + {has_avx}], 0",
        "je 3f",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "vextractf128 [rsp + \\n * 32 + 16], ymm\\n, 1",
        ".endr",
        "3:",
        "call {knock}",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movups xmm\\n, [rsp + \\n * 32]",
        ".endr",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "movups xmm\\n, [rsp + (\\n - 8) * 32 + 16]",
        ".endr",
        // Filling the upper halves slows SSE code, so it is done only if one was in use.
        "cmp byte ptr [rip + {has_avx}], 0",
        "je 4f",
        "xor eax, eax",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "or rax, [rsp + \\n * 32 + 16]",
        "or rax, [rsp + \\n * 32 + 24]",
        ".endr",
        "jz 5f",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "vmovups ymm\\n, [rsp + \\n * 32]",
        ".endr",
        "jmp 4f",
        "5:",
        "vzeroupper",
        "4:",
        "add rsp, 8 * 32",
        ".cfi_adjust_cfa_offset -8 * 32",
        ".irp register, r11, r9, r8, rcx, rdx, rsi, rdi",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "jmp qword ptr [r11]",
        ".cfi_endproc",
        at_door = const AT_DOOR,
        whereabouts = const WHEREABOUTS,
        outside = const OUTSIDE,
        running = const RUNNING,
        kind = const offset_of!(Thread, kind),
        foreign = const presence::ThreadKind::Foreign as u8,
        own_stack = const offset_of!(Thread, stack),
        doorstep = const offset_of!(Thread, presence.doorstep),
        doorstep_stack = const offset_of!(Thread, presence.doorstep.stack),
        doorstep_return = const offset_of!(Thread, presence.doorstep.return_address),
        inner_doorsteps = const offset_of!(Thread, presence.inner_doorsteps),
        listed = const LISTED,
        most_doorsteps = const MOST_DOORSTEPS,
        doorstep_size = const size_of::<Doorstep>(),
        is_calm = const IS_CALM,
        has_avx = sym HAS_AVX,
        knock = sym knock,
    )
}

/// The door's slow path, for a thread that is not registered or is wanted.
extern "C" fn knock() {
    let (presence, errno) = (presence::own(), sys::errno());
    if !presence.is_registered.load(Relaxed) && hosted::is_hosts_thread() {
        hosted::await_start(|| {
            presence::own().whereabouts.store(RUNNING, SeqCst);
            super::register();
        });
        presence.whereabouts.store(OUTSIDE, SeqCst);
    }
    if !IS_OPEN.load(Relaxed) {
        return presence.is_calm.store(1, Relaxed);
    }
    // A signal handler that is a Fn must not come back here while the registry is locked.
    match presence.whereabouts.swap(RUNNING, SeqCst) {
        // This is such a handler, in the middle of code that cannot be stopped where it is.
        RUNNING => {}
        OUTSIDE if !presence.has_fibers.load(Relaxed) => {
            if !presence.is_registered.load(Relaxed) {
                super::register();
            }
            drop(stopping::check_in_outside());
            presence.whereabouts.store(OUTSIDE, SeqCst);
        }
        before => {
            stopping::check_in(machine::stack_pointer());
            presence.whereabouts.store(before, SeqCst);
        }
    }
    sys::set_errno(errno);
}

/// Begins a Fn's entry, and gives what [`flan_dev_leave`] needs.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_enter() -> usize {
    let presence = presence::own();
    let before = presence.whereabouts.load(Relaxed);
    presence.whereabouts.store(RUNNING, Relaxed);
    compiler_fence(SeqCst);
    presence.at_door.store(presence.at_door.load(Relaxed).saturating_sub(1), Relaxed);
    before
}

/// Follows [`flan_dev_enter`], which gave `before`, in a Fn that returns `size` bytes in memory.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_result_in_memory(before: usize, size: usize) {
    let Thread { presence, visits, .. } = thread::current();
    let doorstep = match before {
        OUTSIDE => Some(&presence.doorstep),
        _ => presence.inner_doorstep(visits.len.get()),
    };
    doorstep.inspect(|doorstep| doorstep.result_size.store(size, Relaxed));
}

/// The entry has a few instructions left after this, so its module is noted.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn flan_dev_leave(before: usize) {
    naked_asm!(
        ".cfi_startproc",
        "mov rax, [rsp]",
        "mov rcx, qword ptr [rip + flan_thread@gottpoff]",
        "mov qword ptr fs:[rcx + {last_left}], rax",
        "mov qword ptr fs:[rcx + {whereabouts}], rdi",
        "ret",
        ".cfi_endproc",
        last_left = const LAST_LEFT,
        whereabouts = const WHEREABOUTS,
    )
}
