//! Gives an image a file that any process of this user can open, and that cannot be left behind.
//!
//! It is an anonymous file, named through `/proc`, so it takes a descriptor for as long as it
//! lives. A live program may keep tens of thousands of modules, and may have 1,024 descriptors. So
//! only the first few are the process's own. The rest are held by keepers: threads that each have
//! a descriptor table to themselves, at the price of a round trip between threads for a load.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, mpsc};
use std::{ptr, thread};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};

static DESCRIPTOR_LIMIT: LazyLock<usize> = LazyLock::new(|| {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
});
static OWN_FILES: AtomicUsize = AtomicUsize::new(0);
const MAX_OWN_FILES: usize = 256;

pub struct ImageFile {
    name: String,
    holder: Holder,
}

enum Holder {
    Process { _file: File },
    Keeper(Arc<Keeper>, RawFd),
}

impl ImageFile {
    pub fn new(image: &[u8]) -> io::Result<Self> {
        if OWN_FILES.load(Ordering::Relaxed) < MAX_OWN_FILES.min(*DESCRIPTOR_LIMIT / 4) {
            let (process, file) = (directory_behind("/proc/self")?, create(image)?);
            OWN_FILES.fetch_add(1, Ordering::Relaxed);
            let name = format!("{process}/fd/{}", file.as_raw_fd());
            return Ok(Self { name, holder: Holder::Process { _file: file } });
        }
        let keeper = Keeper::with_room()?;
        let descriptor = keeper.keep(image)?;
        let name = format!("{}/fd/{descriptor}", keeper.directory);
        Ok(Self { name, holder: Holder::Keeper(keeper, descriptor) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

impl Drop for ImageFile {
    fn drop(&mut self) {
        match &self.holder {
            Holder::Process { .. } => _ = OWN_FILES.fetch_sub(1, Ordering::Relaxed),
            Holder::Keeper(keeper, descriptor) => keeper.send(FileRequest::Close(*descriptor)),
        }
    }
}

/// The lasting name of `/proc/self` or `/proc/thread-self`, by which a debugger would find its own
/// descriptors. It need not hold our ID: `/proc` may belong to an outer PID namespace.
fn directory_behind(link: &str) -> io::Result<String> {
    Ok(format!("/proc/{}", fs::read_link(link)?.display()))
}

fn create(image: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(c"flan-module", MemfdFlags::CLOEXEC)?);
    file.write_all(image)?;
    Ok(file)
}

enum FileRequest {
    Keep(Vec<u8>, mpsc::SyncSender<io::Result<RawFd>>),
    Close(RawFd),
}

struct Keeper {
    /// Its thread's, under `/proc`.
    directory: String,
    requests: mpsc::Sender<FileRequest>,
}

impl Keeper {
    fn with_room() -> io::Result<Arc<Self>> {
        static KEEPERS: Mutex<Vec<Arc<Keeper>>> = Mutex::new(Vec::new());
        let mut keepers = KEEPERS.lock().unwrap_or_else(PoisonError::into_inner);
        // Each file that a keeper holds has a reference to it.
        if let Some(keeper) =
            keepers.iter().find(|keeper| Arc::strong_count(keeper) < *DESCRIPTOR_LIMIT)
        {
            return Ok(keeper.clone());
        }
        let keeper = Arc::new(Self::start()?);
        keepers.push(keeper.clone());
        Ok(keeper)
    }

    fn start() -> io::Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let (started, outcome) = mpsc::sync_channel(1);
        thread::Builder::new().name("module keeper".into()).stack_size(128 << 10).spawn(
            move || {
                let detached = leave_descriptor_table();
                let may_serve = detached.is_ok();
                _ = started.send(detached);
                if may_serve {
                    serve(&inbox);
                }
            },
        )?;
        Ok(Self { directory: outcome.recv().map_err(io::Error::other)??, requests })
    }

    fn keep(&self, image: &[u8]) -> io::Result<RawFd> {
        let (reply, outcome) = mpsc::sync_channel(1);
        self.send(FileRequest::Keep(image.to_vec(), reply));
        outcome.recv().map_err(io::Error::other)?
    }

    fn send(&self, request: FileRequest) {
        self.requests.send(request).expect("a keeper never ends");
    }
}

fn serve(inbox: &mpsc::Receiver<FileRequest>) {
    let mut files = HashMap::new();
    for request in inbox {
        match request {
            FileRequest::Keep(image, reply) => {
                let kept = create(&image)
                    .map(|file| files.entry(file.as_raw_fd()).or_insert(file).as_raw_fd());
                _ = reply.send(kept);
            }
            FileRequest::Close(descriptor) => _ = files.remove(&descriptor),
        }
    }
}

/// Gives this thread an empty descriptor table of its own, and returns its directory.
fn leave_descriptor_table() -> io::Result<String> {
    let mut signals = MaybeUninit::uninit();
    // SAFETY: the thread uses no descriptor but those that it makes afterwards. Signals are
    // blocked, so that no handler, which might, runs on it.
    unsafe {
        libc::sigfillset(signals.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), ptr::null_mut());
        match libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) {
            0 => directory_behind("/proc/thread-self"),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
