//! `write-file`: replacing a file's content, so that a failure leaves the old.
//!
//! Renaming a finished copy over the file survives even the process being killed. But the copy must
//! then be all that the file was. Where it cannot be, the file is overwritten, and put back if that
//! fails.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::fmt::Write;
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::files::{checked, open_with, retrying, write_all};
use super::processor::{SYS_FSTAT, SYS_NEWFSTATAT, Status};
use crate::native::sys::{self, Errno, O_CREAT, O_EXCL, O_RDONLY, O_WRONLY};
use crate::native::text::Text;

/// An open file. Nothing here signals, so it is always dropped.
struct File(i32);

impl File {
    fn open(path: &CStr, flags: i32, permissions: u32) -> Result<Self, Errno> {
        open_with(path, flags, permissions).map(Self)
    }

    fn status(&self) -> Result<Status, Errno> {
        let mut status = Status::default();
        // SAFETY: the kernel fills it in.
        checked(unsafe { sys::syscall(SYS_FSTAT, self.0, &raw mut status) } as isize)?;
        Ok(status)
    }

    /// Whether it has an access list or the like. A security label comes with the folder.
    fn has_attributes(&self) -> bool {
        let mut names = [0; 256];
        // SAFETY: there is that much room.
        match checked(unsafe { sys::flistxattr(self.0, names.as_mut_ptr(), names.len()) }) {
            Ok(len) => {
                let mut names = names[..len].split(|&byte| byte == 0);
                names.any(|name| !name.is_empty() && name != b"security.selinux")
            }
            Err(errno) => errno == sys::ERANGE,
        }
    }

    /// Some file systems report a failed write only here.
    fn close(self) -> Result<(), Errno> {
        // SAFETY: it is this value's own, and is not closed again.
        checked(unsafe { sys::close(core::mem::ManuallyDrop::new(self).0) } as isize).map(drop)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: it is this value's own.
        unsafe { sys::close(self.0) };
    }
}

pub fn replace(path: &CStr, content: &[u8]) -> Result<(), Errno> {
    // Opening it proves that it may be written, which renaming would not ask.
    let file = match File::open(path, O_WRONLY, 0) {
        Err(sys::ENOENT) => return create(path, content),
        opened => opened?,
    };
    let status = file.status()?;
    if !is_regular(&status) {
        return write_all(file.0, content);
    }
    let is_only_name = status.links == 1 && link_status(path).is_some_and(|it| is_regular(&it));
    if is_only_name && !file.has_attributes() && rename_copy(path, &status, content)? {
        return Ok(());
    }
    overwrite(path, file, status.size, content)
}

fn is_regular(status: &Status) -> bool {
    status.mode & sys::S_IFMT == sys::S_IFREG
}

fn link_status(path: &CStr) -> Option<Status> {
    const AT_FDCWD: i64 = -100;
    const AT_SYMLINK_NOFOLLOW: i64 = 0x100;
    let mut status = Status::default();
    // SAFETY: the path is a C string, and the kernel fills in the status.
    let result = unsafe {
        sys::syscall(SYS_NEWFSTATAT, AT_FDCWD, path.as_ptr(), &raw mut status, AT_SYMLINK_NOFOLLOW)
    };
    (result == 0).then_some(status)
}

fn remove(path: &CStr) {
    // SAFETY: the path is a C string.
    unsafe { sys::unlink(path.as_ptr()) };
}

fn create(path: &CStr, content: &[u8]) -> Result<(), Errno> {
    let (file, is_own) = match File::open(path, O_WRONLY | O_CREAT | O_EXCL, 0o666) {
        // It is a link to a file that does not exist yet.
        Err(sys::EEXIST) => (File::open(path, O_WRONLY | O_CREAT, 0o666)?, false),
        created => (created?, true),
    };
    overwrite(path, file, 0, content).inspect_err(|_| {
        if is_own {
            remove(path);
        }
    })
}

/// False if no copy can take the file's place.
fn rename_copy(path: &CStr, old: &Status, content: &[u8]) -> Result<bool, Errno> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let whole = path.to_bytes();
    let folder = &whole[..whole.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1)];
    let mut name = Text::unlimited();
    let _ = write!(name, ".flan-{}-{}.tmp", sys::getpid(), COUNT.fetch_add(1, Relaxed));
    let Ok(copy_path) = CString::new(&*[folder, &name].concat()) else { return Ok(false) };
    let Ok(copy) = File::open(&copy_path, O_WRONLY | O_CREAT | O_EXCL, 0o600) else {
        return Ok(false);
    };
    let finish = || {
        let is_alike = sys::fchown(copy.0, old.owner, old.group) == 0
            && sys::fchmod(copy.0, old.mode & !sys::S_IFMT) == 0
            && !copy.has_attributes();
        if !is_alike {
            return Ok(false);
        }
        write_all(copy.0, content)?;
        copy.close()?;
        // SAFETY: both are C strings. It fails for a file that is mounted by itself.
        Ok(unsafe { sys::rename(copy_path.as_ptr(), path.as_ptr()) } == 0)
    };
    let result = match finish() {
        // There may be room for the file, though not for two.
        Err(sys::ENOSPC | sys::EDQUOT) => Ok(false),
        result => result,
    };
    if result != Ok(true) {
        remove(&copy_path);
    }
    result
}

fn overwrite(path: &CStr, file: File, old_size: i64, content: &[u8]) -> Result<(), Errno> {
    let size = content.len() as i64;
    // Where the file system can set the room aside, a full disk shows before anything is changed.
    if old_size > 0
        && sys::fallocate(file.0, sys::FALLOC_FL_KEEP_SIZE, 0, size) != 0
        && let errno @ (sys::ENOSPC | sys::EDQUOT | sys::EFBIG) = sys::errno()
    {
        return Err(errno);
    }
    let covered = read_start(path, size.min(old_size) as usize);
    if let Err(errno) = write_all(file.0, content) {
        sys::ftruncate(file.0, old_size);
        let written = sys::lseek(file.0, 0, sys::SEEK_CUR).max(0) as usize;
        sys::lseek(file.0, 0, sys::SEEK_SET);
        write_all(file.0, &covered[..written.min(covered.len())]).ok();
        return Err(errno);
    }
    if size < old_size {
        checked(sys::ftruncate(file.0, size) as isize)?;
    }
    file.close()
}

/// Up to `len` bytes of a file: as many as can be read.
fn read_start(path: &CStr, len: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    if len > 0
        && bytes.try_reserve_exact(len).is_ok()
        && let Ok(file) = File::open(path, O_RDONLY, 0)
    {
        while bytes.len() < len {
            let (end, room) = (ptr::from_mut(bytes.spare_capacity_mut()).cast(), len - bytes.len());
            // SAFETY: `read` is given spare room, and fills as much as it says.
            unsafe {
                let Ok(count @ 1..) = retrying(|| sys::read(file.0, end, room)) else { break };
                bytes.set_len(bytes.len() + count);
            }
        }
    }
    bytes
}
