//! Showing a change's new bodies to the thread that installs it, and to no other until it commits.
//!
//! Its initialisers and trials must call the new code, and may yet fail. So meanwhile a cell holds a
//! *fork*: lasting code that leads to the old body or to the new, by a flag of the calling thread's.

use std::io;
use std::mem::offset_of;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::pool::Pool;
use crate::native::machine;
use crate::native::threading::presence;

/// A fork as it lies in memory. It changes no register, so it suits every calling convention.
#[repr(C)]
struct Code {
    instructions: [u8; 24],
    current: AtomicUsize,
    staged: AtomicUsize,
}

#[derive(Clone, Copy)]
pub struct Fork {
    pub address: usize,
    /// The same memory, where it can be written.
    code: &'static Code,
}

impl Fork {
    pub fn new(pool: &mut Pool) -> io::Result<Self> {
        const CMP_BYTE_AT_FS: &[u8] = &[0x64, 0x80, 0x3C, 0x25];
        const JMP_THROUGH_RIP: &[u8] = &[0xFF, 0x25];
        const JMP_BYTES: usize = JMP_THROUGH_RIP.len() + size_of::<u32>();
        const JNE_PAST_JMP: &[u8] = &[0x75, JMP_BYTES as u8];

        let flag = presence::own().sees_staged.as_ptr() as usize;
        let flag = flag.wrapping_sub(machine::flan_thread_pointer()) as u32;
        let mut bytes = [CMP_BYTE_AT_FS, &flag.to_le_bytes(), &[0], JNE_PAST_JMP].concat();
        for word in [offset_of!(Code, current), offset_of!(Code, staged)] {
            let distance = (word - bytes.len() - JMP_BYTES) as u32;
            bytes.extend([JMP_THROUGH_RIP, &distance.to_le_bytes()].concat());
        }
        bytes.resize(size_of::<Code>(), 0);
        let (address, writable) = pool.add_changing(&bytes)?;
        // SAFETY: those bytes are aligned, and are never unmapped.
        Ok(Self { address, code: unsafe { &*(writable as *const Code) } })
    }

    pub fn set(self, current: usize, staged: usize) {
        self.code.current.store(current, SeqCst);
        self.code.staged.store(staged, SeqCst);
    }

    /// The address of the word that the calling thread is led by.
    pub fn word_for_this_thread(self) -> usize {
        let sees_staged = presence::own().sees_staged.load(SeqCst);
        (if sees_staged { &self.code.staged } else { &self.code.current }).as_ptr() as usize
    }

    /// The body that other threads are led to.
    pub fn current(self) -> usize {
        self.code.current.load(SeqCst)
    }

    /// The body that the installing thread is led to.
    pub fn staged(self) -> usize {
        self.code.staged.load(SeqCst)
    }
}
