//! Keeps the old data whole while Flan code runs between a migration and its commit.
//!
//! A new value shares with the old one all storage whose layout stays, such as a `(Vec i64)` in a
//! struct that changed. Initialisers may change or free that storage, or store the addresses of new
//! values in it, and then fail.

use rustc_hash::FxHashSet;

use super::link::{Defaults, Links};
use super::reach::Walk;
use super::succession::Succession;
use super::survey::Survey;
use super::{Request, succession};
use crate::native::address::Address;
use crate::native::heap::pins::Pins;
use crate::native::map::RawMap;
use crate::storage;

pub struct Snapshot {
    /// Where each part of `bytes` came from, and its length.
    parts: Vec<(Address, usize)>,
    bytes: Vec<u8>,
    pins: Pins,
}

impl Snapshot {
    /// Records each root that `is_at_risk`, the blocks of the survey that C holds, and all that those
    /// reach. Storage that is C's is left out.
    pub fn take(
        request: &Request<'_>,
        survey: &Survey,
        is_at_risk: impl Fn(usize) -> bool,
    ) -> Self {
        // The old values are walked as if no type changed.
        let unchanged = Succession::default();
        let (defaults, resets) = (Defaults::default(), FxHashSet::default());
        let mut links = Links::new(&unchanged, &defaults, &resets);
        let roots = Vec::from_iter(
            request.roots.iter().map(|root| links.of_type(succession::current(root.old))),
        );
        let mut walk = Walk::new(request, &mut links, &roots, &|_| true);
        for (index, link) in roots.iter().enumerate().filter(|&(index, _)| is_at_risk(index)) {
            walk.add_root(index, link.clone());
        }
        let runs = survey.tracts.iter().filter(|tract| tract.root.is_none());
        let reached = walk.finish(runs.filter_map(|tract| tract.run().copied()));

        let areas = reached.areas.iter().filter(|area| !area.is_foreign);
        let mut parts =
            Vec::from_iter(areas.map(|area| (area.start, area.count * area.link.types.old.size())));
        let mut pinned = reached.untyped;
        for block in reached.blocks {
            pinned.extend(block.table.into_iter().chain([block.start]));
            if let Some(table) = block.table {
                // SAFETY: a Map's table lasts as long as its entries do.
                parts.push((unsafe { Address::new(table) }, RawMap::table_size(block.count)));
            }
        }
        pinned.extend(survey.copies());
        let mut bytes = Vec::with_capacity(parts.iter().map(|(_, len)| len).sum());
        parts.iter().for_each(|&(start, len)| bytes.extend_from_slice(start.bytes(len)));
        let arenas = reached.arenas.into_iter().filter(|arena| !arena.is_heap());
        Self { parts, bytes, pins: Pins::new(pinned, arenas.chain(storage::arenas_in_use())) }
    }

    /// Frees what the program has freed meanwhile.
    pub fn release(self) {
        self.pins.release();
    }

    pub fn restore(self) {
        self.pins.cancel();
        let mut rest = &self.bytes[..];
        for (start, len) in self.parts {
            start.write_bytes(rest.split_off(..len).expect("each part was recorded"));
        }
    }
}
