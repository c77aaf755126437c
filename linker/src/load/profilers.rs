//! Naming loaded code for profilers.
//!
//! `perf` reads a file's symbols by its path, and a module has none. For code in anonymous memory it reads
//! `/tmp/perf-PID.map` instead. So a library's code is made anonymous, as a placed module's already is.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;
use std::{process, ptr};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSegment, ObjectSymbol, SymbolKind};
use tempfile::TempPath;

use super::Library;
use super::arena::PAGE;

/// Tells these maps from other programs'. It names a byte that no code is at.
const FIRST_LINE: &str = "1 1 flan\n";
/// `perf report` may be run after the program has ended, so a map that is left stays for so long.
const KEPT_FOR: Duration = Duration::from_secs(60 * 60);

/// The addresses and the symbol of each function in an image that is loaded at `base`.
pub fn functions(image: &[u8], base: usize) -> Vec<(Range<usize>, String)> {
    let Ok(file) = ElfFile64::<LittleEndian>::parse(image) else { return Vec::new() };
    let defined = file.symbols().filter(|it| it.kind() == SymbolKind::Text && it.size() > 0);
    let named = defined.filter_map(|symbol| {
        let start = base + symbol.address() as usize;
        Some((start..start + symbol.size() as usize, symbol.name().ok()?.to_owned()))
    });
    named.collect()
}

impl Library {
    /// For a process that loads nothing else. It is not done always, since the map must outlast the process.
    pub fn name_functions_if_under_perf(&self, image: &[u8]) {
        if is_under_perf() {
            self.make_code_anonymous(image);
            let functions = functions(image, self.addresses.start);
            write_perf_map(functions.iter().map(|(code, name)| (code.clone(), name.as_str()))).ok();
            remove_old_perf_maps();
        }
    }

    /// Puts a copy of its code in the place of that code. If the system refuses, nothing changes.
    pub fn make_code_anonymous(&self, image: &[u8]) {
        let Ok(file) = ElfFile64::<LittleEndian>::parse(image) else { return };
        for code in file.segments().filter(|it| it.permissions().executable() && it.size() > 0) {
            let first = self.addresses.start + code.address() as usize;
            let start = first / PAGE * PAGE;
            let size = (first + code.size() as usize).next_multiple_of(PAGE) - start;
            let (writable, runnable) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::PROT_READ | libc::PROT_EXEC);
            let fresh = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
            // SAFETY: the pages are this library's code, and the same bytes replace them in one step.
            unsafe {
                let copy = libc::mmap(ptr::null_mut(), size, writable, fresh, -1, 0);
                if copy == libc::MAP_FAILED {
                    return;
                }
                ptr::copy_nonoverlapping(start as *const u8, copy.cast(), size);
                let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
                if libc::mprotect(copy, size, runnable) != 0
                    || libc::mremap(copy, size, size, flags, start) == libc::MAP_FAILED
                {
                    libc::munmap(copy, size);
                    return;
                }
                // A `perf` that is already recording hears of a change of access, but not of a move.
                libc::mprotect(start as *mut _, size, runnable | libc::PROT_WRITE);
                libc::mprotect(start as *mut _, size, runnable);
            }
        }
    }
}

/// Whether `perf` started this process, for it gives its children that variable, or the user says that it
/// will attach.
pub fn is_under_perf() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        ["PERF_BUILDID_DIR", "FLAN_PERF"].into_iter().any(|name| std::env::var_os(name).is_some())
    });
    *ANSWER
}

/// Whether this process has removed its own map, and must write no other.
static IS_REMOVED: Mutex<bool> = Mutex::new(false);

fn map_path(pid: u32) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// It is not random, so that the daemon can remove what a killed program was writing.
fn unfinished_path(pid: u32) -> String {
    map_path(pid) + ".new"
}

/// Removes the map of a process that is ending, or has ended, unless `perf` may yet want it.
pub fn remove_perf_map(pid: u32) {
    if !is_under_perf() {
        let mut is_removed = IS_REMOVED.lock().unwrap_or_else(PoisonError::into_inner);
        *is_removed |= pid == process::id();
        fs::remove_file(unfinished_path(pid)).ok();
        fs::remove_file(map_path(pid)).ok();
    }
}

/// Replaces this process's map.
pub fn write_perf_map<'a>(
    functions: impl Iterator<Item = (Range<usize>, &'a str)>,
) -> io::Result<()> {
    let is_removed = IS_REMOVED.lock().unwrap_or_else(PoisonError::into_inner);
    if *is_removed {
        return Ok(());
    }
    let unfinished = unfinished_path(process::id());
    // Anyone can write there, so a file that exists is never opened.
    fs::remove_file(&unfinished).ok();
    let file = File::options().write(true).create_new(true).mode(0o600).open(&unfinished)?;
    let unfinished = TempPath::try_from_path(unfinished)?;
    let mut output = BufWriter::new(file);
    output.write_all(FIRST_LINE.as_bytes())?;
    for (code, name) in functions {
        writeln!(output, "{:x} {:x} {}", code.start, code.len(), name.replace('\n', " "))?;
    }
    output.flush()?;
    Ok(unfinished.persist(map_path(process::id()))?)
}

/// Removes the old maps of this user's programs that have ended.
pub fn remove_old_perf_maps() {
    for entry in fs::read_dir("/tmp").into_iter().flatten().flatten() {
        let name = entry.file_name();
        let pid = name.to_str().and_then(|it| it.strip_prefix("perf-")?.strip_suffix(".map"));
        let Some((pid, Ok(file))) = pid.map(|pid| (pid, entry.metadata())) else { continue };
        let is_old = file.modified().is_ok_and(|it| it.elapsed().is_ok_and(|age| age > KEPT_FOR));
        let is_own = file.is_file() && file.uid() == rustix::process::geteuid().as_raw();
        let is_flans = || {
            let mut start = [0; FIRST_LINE.len()];
            let read = File::open(entry.path()).and_then(|mut it| it.read_exact(&mut start));
            read.is_ok() && start == FIRST_LINE.as_bytes()
        };
        if is_old && is_own && !fs::exists(format!("/proc/{pid}")).unwrap_or(true) && is_flans() {
            fs::remove_file(entry.path()).ok();
        }
    }
}
