//! Counting a live program's blocks, by type and by the place that allocated them.
//!
//! It reads their notes while the program runs, from any thread.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::abi::Site;
use crate::agent::Place;
use crate::native::resumable::holders::{self, State};
use crate::native::sites;
use crate::native::sys::PAGE;
use crate::native::tracking::notes::{self, Note};
use crate::native::tracking::origins::Id;
use crate::native::tracking::{Form, Origin};
use crate::storage::Kind;

/// The live blocks of one type that one place has allocated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// As the program would write it: `Node`, `[f64]`, `(Vec Node)`, `string`.
    pub type_name: String,
    pub place: Option<Place>,
    pub in_arena: bool,
    pub blocks: u64,
    /// As they were asked for, so a Vec counts its capacity.
    pub bytes: u64,
}

/// The blocks that were alive at some time, in the order of their addresses.
pub struct Mark(Vec<(usize, Note)>);

impl Mark {
    pub fn now() -> Self {
        let mut blocks = Vec::new();
        notes::each_block(|block, note| blocks.push((block, note)));
        Self(blocks)
    }

    /// The blocks that have been allocated since, and that nothing leads to from `roots` or from the older
    /// blocks. Any word that could be a pointer, a Callback or a Coroutine counts as one.
    pub fn leaked_since(&self, roots: impl IntoIterator<Item = Range<usize>>) -> Vec<Usage> {
        let (old, new): (Vec<_>, Vec<_>) =
            Self::now().0.into_iter().partition(|&(block, note)| self.has(block, note));
        let memory = |&(block, note): &(usize, Note)| block..block + notes::size(block, note);
        let mut unreached =
            BTreeMap::from_iter(new.iter().map(memory).map(|it| (it.start, it.end)));
        let mut waiting = Vec::from_iter(old.iter().map(memory).chain(roots));
        let handles = holders::of_live_program().filter(|holder| holder.state() != State::Vacant);
        let frames =
            FxHashMap::from_iter(handles.map(|it| (it.handle().0 as usize, it.frame() as usize)));
        let mut reader = PageReader::default();
        while let Some(memory) = waiting.pop().filter(|_| !unreached.is_empty()) {
            reader.each_word(memory, |word| {
                let address = frames.get(&word).copied().unwrap_or(word);
                let before = unreached.range(..=address).next_back();
                if let Some((&start, &end)) =
                    before.filter(|&(&start, &end)| address < end.max(start + 1))
                {
                    unreached.remove(&start);
                    waiting.push(start..end);
                }
            });
        }
        Totals::of(|block, _| unreached.contains_key(&block)).usages()
    }

    fn has(&self, block: usize, note: Note) -> bool {
        self.0.binary_search_by_key(&block, |it| it.0).is_ok_and(|index| self.0[index].1 == note)
    }
}

/// Has the kernel copy memory, a page at a time, since another thread may free and unmap it meanwhile.
/// A page that is gone reads as zeros.
#[derive(Default)]
struct PageReader {
    page: usize,
    words: Vec<usize>,
}

impl PageReader {
    fn each_word(&mut self, memory: Range<usize>, mut visit: impl FnMut(usize)) {
        const WORD: usize = size_of::<usize>();
        for address in (memory.start.div_ceil(WORD)..memory.end / WORD).map(|index| index * WORD) {
            if self.page != address / PAGE * PAGE {
                (self.page, self.words) = (address / PAGE * PAGE, vec![0; PAGE / WORD]);
                let to = libc::iovec { iov_base: self.words.as_mut_ptr().cast(), iov_len: PAGE };
                let from = libc::iovec { iov_base: self.page as *mut _, iov_len: PAGE };
                // SAFETY: there is room for a page, and the kernel checks the other address.
                unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) };
            }
            self.words.get(address % PAGE / WORD).copied().into_iter().for_each(&mut visit);
        }
    }
}

/// How many blocks and bytes each origin had at some time. Its place is worked out only when it is read, so
/// two of these agree even if a save has moved lines between them.
pub struct Totals(Vec<Total>);

#[derive(Clone, Copy)]
struct Total {
    origin: Id,
    blocks: u64,
    bytes: u64,
}

impl Totals {
    pub fn now() -> Self {
        Self::of(|_, _| true)
    }

    fn of(mut is_wanted: impl FnMut(usize, Note) -> bool) -> Self {
        let mut totals =
            Vec::from_iter((0..=u16::MAX).map(|id| Total { origin: Id(id), blocks: 0, bytes: 0 }));
        notes::each_block(|block, note| {
            if is_wanted(block, note) {
                let total = &mut totals[usize::from(note.id().0)];
                total.blocks += 1;
                total.bytes += notes::size(block, note) as u64;
            }
        });
        Self(totals.iter().copied().filter(|total| total.blocks > 0).collect())
    }

    /// With the most bytes first.
    pub fn usages(&self) -> Vec<Usage> {
        // Origins that differ may read alike, as those of two versions of a function do.
        let mut usages = FxHashMap::default();
        for &Total { origin, blocks, bytes } in &self.0 {
            let origin = Origin::with_id(origin);
            let Some(type_name) = type_name(origin) else { continue };
            let (place, in_arena) = (place_of(origin.site), origin.contents.is_in_arena());
            let key = (
                type_name.clone(),
                place.clone().map(|it| (it.file, it.line, it.column)),
                in_arena,
            );
            let none = Usage { type_name, place, in_arena, blocks: 0, bytes: 0 };
            let usage = usages.entry(key).or_insert(none);
            usage.blocks += blocks;
            usage.bytes += bytes;
        }
        let mut usages = Vec::from_iter(usages);
        usages.sort_by(|(a_key, a), (b_key, b)| b.bytes.cmp(&a.bytes).then(a_key.cmp(b_key)));
        usages.into_iter().map(|(_, usage)| usage).collect()
    }
}

/// Nothing for a variable, which the program neither allocates nor frees.
fn type_name(origin: Origin) -> Option<String> {
    let element = origin.contents.element();
    let name = (element.kind() != 0).then(|| Kind::in_element(element).ty().name.clone());
    Some(match (origin.contents.form(), name) {
        (Form::Variable, _) => return None,
        (Form::Frame, _) => "Callback or Coroutine".into(),
        (Form::Single, Some(name)) => name,
        (Form::Elements, Some(name)) => format!("[{name}]"),
        (Form::Vec, Some(name)) => format!("(Vec {name})"),
        (Form::Map, Some(entry)) => entry.replacen("MapEntry", "Map", 1),
        // The runtime makes text with no type, as it reads or formats it.
        (Form::Vec, None) if element.size() == 1 => "string".into(),
        (Form::Unknown, _) | (Form::Single | Form::Elements | Form::Vec | Form::Map, None) => {
            "?".into()
        }
    })
}

pub(crate) fn place_of(site: Site) -> Option<Place> {
    let site = sites::absolute(site);
    let file = crate::guard::file_path(site.file()).filter(|_| site.line() > 0)?;
    Some(Place { file, line: site.line(), column: site.column() })
}
