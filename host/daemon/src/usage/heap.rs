//! The program's live blocks, and how they have grown.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use flan_runtime::agent::Heap;
use flan_runtime::census::Usage;
use flan_runtime::migrate::grouped;

use super::{counted, table};
use crate::bencode::{Message, Value};

/// What the blocks of one row have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    type_name: String,
    in_arena: bool,
    /// A file, a line and a column.
    place: Option<(String, u32, u32)>,
}

#[derive(Clone, Copy, Default)]
struct Figures {
    blocks: i64,
    bytes: i64,
    more_blocks: i64,
    more_bytes: i64,
}

impl Group {
    fn of_type(usage: &Usage) -> Self {
        Self { type_name: usage.type_name.clone(), in_arena: usage.in_arena, place: None }
    }

    fn of_place(usage: &Usage) -> Self {
        let place = usage.place.clone().map(|it| (it.file, it.line, it.column));
        Self { place, ..Self::of_type(usage) }
    }

    fn describe(&self) -> String {
        let place =
            self.place.as_ref().map(|(file, line, column)| format!("{file}:{line}:{column}  "));
        let arena = if self.in_arena { ", in an arena" } else { "" };
        format!("{}{}{arena}", place.unwrap_or_default(), self.type_name)
    }
}

/// The reply to `heap`.
pub fn reply(heap: &Heap) -> Message {
    let (types, places) = (rows(heap, Group::of_type), rows(heap, Group::of_place));
    let mut all = Figures::default();
    types.iter().for_each(|(_, figures)| all.add(*figures));
    let elapsed = heap.last.as_ref().map(|&(elapsed, _)| elapsed);
    let mut text = format!("{} in {}\n", size(all.bytes), counted(all.blocks as u64, "block"));
    if let Some(seconds) = elapsed.map(|it| it.as_secs_f64()) {
        let rate = signed((all.more_bytes as f64 / seconds) as i64, size);
        text += &format!(
            "growth since {seconds:.1} s ago: {}, or {rate} a second\n",
            signed(all.more_bytes, size)
        );
    }
    for (heading, rows) in [("type", &types), ("allocated at", &places)] {
        text += &(String::from("\n") + &rows_as_text(heading, rows, elapsed.is_some()));
    }
    let entry = |(group, figures): &(Group, Figures)| {
        let place = group.place.as_ref();
        figures
            .message(elapsed.is_some())
            .with("type", group.type_name.as_str())
            .with("arena", group.in_arena)
            .with_some("file", place.map(|it| it.0.as_str()))
            .with_some("line", place.map(|it| it.1))
            .with_some("column", place.map(|it| it.2))
    };
    all.message(elapsed.is_some())
        .with_some("elapsed-ms", elapsed.map(|it| it.as_millis() as i64))
        .with("types", Value::from_iter(types.iter().map(entry)))
        .with("places", Value::from_iter(places.iter().map(entry)))
        .with("description", text)
}

/// The largest first. One whose blocks have all gone since the last count has a row too.
fn rows(heap: &Heap, group: fn(&Usage) -> Group) -> Vec<(Group, Figures)> {
    let mut rows = BTreeMap::<_, Figures>::new();
    for usage in &heap.usages {
        let (blocks, bytes) = (usage.blocks as i64, usage.bytes as i64);
        rows.entry(group(usage)).or_default().add(Figures {
            blocks,
            bytes,
            more_blocks: blocks,
            more_bytes: bytes,
        });
    }
    for usage in heap.last.iter().flat_map(|(_, usages)| usages) {
        let (more_blocks, more_bytes) = (-(usage.blocks as i64), -(usage.bytes as i64));
        rows.entry(group(usage)).or_default().add(Figures {
            more_blocks,
            more_bytes,
            ..Figures::default()
        });
    }
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(_, figures)| Reverse(figures.bytes));
    rows
}

impl Figures {
    fn add(&mut self, other: Self) {
        self.blocks += other.blocks;
        self.bytes += other.bytes;
        self.more_blocks += other.more_blocks;
        self.more_bytes += other.more_bytes;
    }

    fn message(self, has_growth: bool) -> Message {
        Message::of("blocks", self.blocks)
            .with("bytes", self.bytes)
            .with_some("more-blocks", has_growth.then_some(self.more_blocks))
            .with_some("more-bytes", has_growth.then_some(self.more_bytes))
    }
}

/// What has grown most comes first, so that a young leak is not cut off below older and larger data.
fn rows_as_text(heading: &str, rows: &[(Group, Figures)], has_growth: bool) -> String {
    let mut rows = Vec::from_iter(rows);
    let growth_headings = ["growth", "more blocks"].into_iter().filter(|_| has_growth);
    let headings =
        Vec::from_iter(["bytes", "blocks"].into_iter().chain(growth_headings).chain([heading]));
    rows.sort_by_key(|(_, figures)| Reverse(figures.more_bytes.max(0)));
    let count = |count: i64| grouped(count as usize);
    let row = |(group, figures): &(Group, Figures)| {
        let growth = [figures.more_bytes, figures.more_blocks].map(|it| signed(it, count));
        let now = [figures.bytes, figures.blocks].map(count).into_iter();
        now.chain(growth.into_iter().filter(|_| has_growth)).chain([group.describe()]).collect()
    };
    table(&headings, rows.into_iter().map(row))
}

fn signed(number: i64, magnitude: impl Fn(i64) -> String) -> String {
    format!("{}{}", ["-", "", "+"][(number.signum() + 1) as usize], magnitude(number.abs()))
}

fn size(bytes: i64) -> String {
    let units = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.into_iter().find(|&(unit, _)| bytes as f64 >= unit) {
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / unit),
        None => counted(bytes as u64, "byte"),
    }
}
