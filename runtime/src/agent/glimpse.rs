//! A look at which functions the other threads are in, for a reply, without stopping them.

use parking_lot::RwLock;

use super::frame_abi::{FRAME_MAGIC, FrameDescriptor, decode};
use super::modules::{ModuleId, Modules};
use super::threads;

const WORD: usize = size_of::<usize>();
/// How much of each stack's outer end is read. A frame that never returns is seldom deeper.
const BYTES_READ: usize = 32 << 10;

/// The descriptor of the record at `address`, if one is there and stays while it is read twice.
///
/// # Safety
/// Two words can be read there.
unsafe fn steady_record(address: usize) -> Option<usize> {
    // SAFETY: as the caller promises.
    let read = |offset| unsafe { ((address + offset) as *const usize).read_volatile() };
    let look = || (read(0) == address ^ FRAME_MAGIC as usize).then(|| read(WORD));
    look().filter(|&descriptor| look() == Some(descriptor) && look().is_some())
}

/// Some of the functions that are running on threads which are not waiting at a frame boundary, but
/// for those of the module `new`.
pub fn functions_elsewhere(
    modules: &RwLock<Modules>,
    new: Option<ModuleId>,
) -> Vec<FrameDescriptor> {
    let mut descriptors = Vec::new();
    threads::read_outer_frames(BYTES_READ, |frames| {
        let addresses = (frames.start..frames.end - WORD).step_by(WORD);
        // SAFETY: they are mapped, and a stack pointer is aligned.
        descriptors.extend(addresses.filter_map(|address| unsafe { steady_record(address) }));
    });
    descriptors.sort_unstable();
    descriptors.dedup();
    let modules = modules.read_recursive();
    descriptors
        .retain(|&descriptor| modules.containing(descriptor).is_some_and(|id| Some(id) != new));
    // SAFETY: a record points to a descriptor, and only this thread would have unloaded its module.
    descriptors.into_iter().filter_map(|address| unsafe { decode(address) }).collect()
}
