//! The function at each address of the loaded modules, for `flan profile` and for `perf`.
//!
//! A change only leaves its image here. A thread reads that a little later, and writes `perf`'s map.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Once};
use std::thread;
use std::time::{Duration, Instant};

use flan_linker::profilers;
use parking_lot::{Condvar, Mutex};

use crate::guard::BlockedSignals;

/// A burst of changes is written once.
const DELAY: Duration = Duration::from_millis(100);
/// The map is written whole, so a large one is written less often: for one part in so many of the time.
const WRITING_PART: u32 = 50;
const LONGEST_DELAY: Duration = Duration::from_secs(2);

/// The images that have not been read, oldest first, each with where it is loaded.
static UNREAD: Mutex<Vec<(Range<usize>, Vec<u8>)>> = Mutex::new(Vec::new());
static ARRIVED: Condvar = Condvar::new();
static NAMES: Mutex<Names> = Mutex::new(Names { functions: BTreeMap::new(), is_unwritten: false });

/// An unloaded module's functions stay until another module takes their addresses.
pub struct Names {
    /// The end and the symbol of each, by its start.
    functions: BTreeMap<usize, (usize, Arc<str>)>,
    is_unwritten: bool,
}

/// Whether a profiler could ask for names. None asks of a dev build that runs with no daemon.
pub fn is_wanted() -> bool {
    super::SHARED.get().is_some()
}

pub fn loaded(addresses: Range<usize>, image: &[u8]) {
    static WRITER: Once = Once::new();
    if !is_wanted() {
        return;
    }
    let mut unread = UNREAD.lock();
    unread.push((addresses, image.to_vec()));
    if unread.len() == 1 {
        ARRIVED.notify_one();
    }
    drop(unread);
    WRITER.call_once(|| {
        let builder = thread::Builder::new().name("flan-names".into());
        BlockedSignals::during(|| builder.spawn(keep_map_written)).ok();
    });
}

/// Looks at the names of all that has been loaded.
pub fn with<R>(read: impl FnOnce(&mut Names) -> R) -> R {
    let mut names = NAMES.lock();
    let unread = std::mem::take(&mut *UNREAD.lock());
    for (addresses, image) in unread {
        let functions = profilers::functions(&image, addresses.start).into_iter();
        names.functions.extract_if(addresses, |_, _| true).for_each(drop);
        names.functions.extend(functions.map(|(code, name)| (code.start, (code.end, name.into()))));
        names.is_unwritten = true;
    }
    read(&mut names)
}

impl Names {
    pub fn symbol_at(&self, address: usize) -> Option<&str> {
        let (_, (end, symbol)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some(symbol)
    }
}

fn keep_map_written() {
    let cleaning = Once::new();
    let mut last_took = Duration::ZERO;
    loop {
        thread::sleep((last_took * WRITING_PART).clamp(DELAY, LONGEST_DELAY));
        with(|names| {
            let start = Instant::now();
            if std::mem::take(&mut names.is_unwritten) {
                let functions = names.functions.iter();
                // With no room for it, only `perf` is the worse.
                profilers::write_perf_map(
                    functions.map(|(&start, (end, name))| (start..*end, &**name)),
                )
                .ok();
            }
            last_took = start.elapsed();
        });
        cleaning.call_once(profilers::remove_old_perf_maps);
        ARRIVED.wait_while(&mut UNREAD.lock(), |unread| unread.is_empty());
    }
}
