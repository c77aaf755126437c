//! Permanent memory that the program can read or run, and only the agent can write.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{io, ptr, slice};

/// Pages are only paid for once they are written.
const CHUNK_SIZE: usize = 16 << 20;

/// Each chunk is mapped twice, so adding to it takes no system call and disturbs no reader.
pub struct Pool {
    protection: i32,
    /// Where the next bytes go, as the agent sees them and as the program does.
    writable: usize,
    visible: usize,
    room: usize,
}

impl Pool {
    pub const fn read_only() -> Self {
        Self { protection: libc::PROT_READ, writable: 0, visible: 0, room: 0 }
    }

    pub const fn executable() -> Self {
        Self { protection: libc::PROT_READ | libc::PROT_EXEC, ..Self::read_only() }
    }

    /// An 8-aligned copy, followed by a zero.
    pub fn add(&mut self, bytes: &[u8]) -> io::Result<&'static [u8]> {
        let size = (bytes.len() + 1).next_multiple_of(8);
        if size > self.room {
            self.map_chunk(size.max(CHUNK_SIZE))?;
        }
        // SAFETY: both views have `size` bytes here that were never handed out, and are never
        // unmapped.
        let copy = unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.writable as *mut u8, bytes.len());
            slice::from_raw_parts(self.visible as *const u8, bytes.len())
        };
        self.writable += size;
        self.visible += size;
        self.room -= size;
        Ok(copy)
    }

    /// As [`Self::add`]. Gives the copy's address for the program, and one where it can be changed.
    pub fn add_changing(&mut self, bytes: &[u8]) -> io::Result<(usize, usize)> {
        let visible = self.add(bytes)?.as_ptr() as usize;
        Ok((visible, self.writable - (self.visible - visible)))
    }

    fn map_chunk(&mut self, size: usize) -> io::Result<()> {
        // SAFETY: the name is a C string, and the new descriptor has no other owner.
        let file = std::fs::File::from(unsafe {
            match libc::memfd_create(c"flan-pool".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => OwnedFd::from_raw_fd(descriptor),
            }
        });
        file.set_len(size as u64)?;
        let map = |protection| {
            // SAFETY: a new mapping at an address of the kernel's choosing disturbs nothing.
            match unsafe {
                libc::mmap(ptr::null_mut(), size, protection, libc::MAP_SHARED, file.as_raw_fd(), 0)
            } {
                libc::MAP_FAILED => Err(io::Error::last_os_error()),
                address => Ok(address as usize),
            }
        };
        (self.writable, self.visible, self.room) =
            (map(libc::PROT_READ | libc::PROT_WRITE)?, map(self.protection)?, size);
        Ok(())
    }
}
