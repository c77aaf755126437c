//! The paths of source files, by the numbers that sites hold, and the places of a live program's
//! definitions.
//!
//! A live program's site may be *anchored*: its file is 0, and its other bits are the number of a
//! definition, the lines from that one's start, and a column. On the first line the column is counted
//! from the start too. So when a definition moves in its file, only its anchor changes. A `--release`
//! build has such sites as well, with a fixed table of anchors.

use alloc::vec::Vec;
use core::fmt;

use super::lock::Lock;
use super::memory::borrow;
use crate::abi::Site;

static PATHS: Lock<Vec<Option<&'static [u8]>>> = Lock::new(Vec::new());

/// Where each definition starts.
static ANCHORS: Lock<Vec<Site>> = Lock::new(Vec::new());

/// The same for a `--release` build, whose numbers are far apart: each with its start, in order.
static FIXED_ANCHORS: Lock<&[[u64; 2]]> = Lock::new(&[]);

// Together they fill the 48 bits below a site's file.
const ANCHOR_BITS: u32 = 22;
const LINE_BITS: u32 = 14;
const COLUMN_BITS: u32 = 12;

pub const ANCHOR_COUNT: usize = 1 << ANCHOR_BITS;

/// What a line adds to an ordinary site.
const ONE_LINE: u64 = 1 << 22;
const _: () = assert!(Site(ONE_LINE).line() == 1);

/// The site that is so many lines below an anchor, if the numbers fit.
pub fn anchored_site(anchor: usize, lines: u32, column: u32) -> Option<Site> {
    let fits = (1..ANCHOR_COUNT).contains(&anchor)
        && lines >> LINE_BITS == 0
        && column >> COLUMN_BITS == 0;
    fits.then(|| {
        Site(((anchor as u64) << LINE_BITS | u64::from(lines)) << COLUMN_BITS | u64::from(column))
    })
}

/// Moves an anchor, and returns where it was.
pub fn set_anchor(anchor: usize, start: Site) -> Site {
    ANCHORS.with(|anchors| {
        anchors.resize(anchors.len().max(anchor + 1), Site(0));
        core::mem::replace(&mut anchors[anchor], start)
    })
}

/// Takes a count, which is followed by that many anchors.
///
/// # Safety
/// The table lasts as long as any code of the program runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_register_anchors(table: *const u64) {
    // SAFETY: as the caller promises.
    let anchors = unsafe { core::slice::from_raw_parts(table.add(1).cast(), *table as usize) };
    FIXED_ANCHORS.with(|fixed| *fixed = anchors);
}

fn fixed_start(anchor: usize) -> Option<Site> {
    let anchors = FIXED_ANCHORS.with(|fixed| *fixed);
    let index = anchors.binary_search_by_key(&(anchor as u64), |&[number, _]| number).ok()?;
    Some(Site(anchors[index][1]))
}

/// The file, line and column that a site stands for now.
pub fn absolute(site: Site) -> Site {
    if site.file() != 0 || site == Site(0) {
        return site;
    }
    let bits = |from: u32, count: u32| (site.0 >> from) as u32 & ((1 << count) - 1);
    let (lines, column) = (bits(COLUMN_BITS, LINE_BITS), bits(0, COLUMN_BITS));
    let anchor = bits(COLUMN_BITS + LINE_BITS, ANCHOR_BITS) as usize;
    match fixed_start(anchor).or_else(|| ANCHORS.with(|anchors| anchors.get(anchor).copied())) {
        None | Some(Site(0)) => Site(0),
        Some(start) if lines == 0 => Site(start.0 + u64::from(column)),
        Some(start) => {
            let line_start = start.0 - u64::from(start.column());
            Site(line_start + u64::from(lines) * ONE_LINE + u64::from(column))
        }
    }
}

pub fn path(file: u16) -> Option<&'static [u8]> {
    PATHS.with(|paths| paths.get(usize::from(file)).copied().flatten())
}

/// Names the file that has this number. The path is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_register_file(file: u16, name: *const u8, len: usize) {
    // SAFETY: it is a string.
    let name = unsafe { borrow(name, len) };
    if path(file) != Some(name) {
        let name = name.to_vec().leak();
        let index = usize::from(file);
        PATHS.with(|paths| {
            paths.resize(paths.len().max(index + 1), None);
            paths[index] = Some(name);
        });
    }
}

/// Displays as `file:line:column`.
pub struct Position(&'static [u8], Site);

impl Position {
    pub fn of(site: Site) -> Option<Self> {
        let site = absolute(site);
        (site.line() != 0).then(|| Self(path(site.file()).unwrap_or(b"?"), site))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", super::text::Lossy(self.0), self.1.line(), self.1.column())
    }
}
