//! Groups a counted loop's accesses by address, and works out what overlaps the guard must rule
//! out.
//!
//! A *stream* is a set of accesses whose addresses are invariant or affine, and differ by
//! constants: the fields of one element, or the neighbours in a stencil. It needs one register and
//! one test.

use flan_plugin_api::ir::Value;

use super::counted::{Counted, Evolution};
use crate::address::Linear;
use crate::index::{Id, id};

/// With more tests of overlap than this, a guard costs more than most loops would gain.
const MAX_HAZARDS: usize = 24;

id! {
    /// A stream of a loop.
    StreamId
}

pub(crate) struct Stream {
    /// The address that offsets are measured from.
    pub origin: Value,
    /// What it moves by in a turn, if that is known.
    pub stride: Option<i64>,
    /// The bytes that one turn touches lie between these offsets.
    pub low: i64,
    pub high: i64,
    form: Linear,
}

/// Where an access is in each turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub stream: StreamId,
    pub offset: i64,
}

#[derive(Default)]
pub(crate) struct Streams {
    pub all: Vec<Stream>,
    /// For each access, unless its address varies freely.
    pub locations: Vec<Option<Location>>,
}

impl Streams {
    pub fn new(counted: &Counted<'_>) -> Self {
        let mut streams = Self::default();
        for access in &counted.accesses {
            let evolution = counted.evolution(access.address);
            let location = (evolution != Evolution::Varying).then(|| {
                let stride = evolution.constant_step();
                let known = streams.ids().find_map(|stream| {
                    let offset = access.start.past(&streams[stream].form)?;
                    (streams[stream].stride == stride).then_some(Location { stream, offset })
                });
                known.or_else(|| {
                    let form = Linear::of(counted.function, access.address);
                    let (stream, offset) =
                        (StreamId::after(&streams.all), access.start.past(&form)?);
                    let origin = access.address;
                    streams.all.push(Stream { origin, stride, low: offset, high: offset, form });
                    Some(Location { stream, offset })
                })
            });
            if let Some(Location { stream, offset }) = location.flatten() {
                let stream = &mut streams.all[stream.index()];
                (stream.low, stream.high) =
                    (stream.low.min(offset), stream.high.max(offset + access.size));
            }
            streams.locations.push(location.flatten());
        }
        streams
    }

    pub fn ids(&self) -> impl Iterator<Item = StreamId> + use<> {
        (0..self.all.len() as u32).map(StreamId)
    }
}

impl std::ops::Index<StreamId> for Streams {
    type Output = Stream;

    fn index(&self, id: StreamId) -> &Stream {
        &self.all[id.index()]
    }
}

/// A way in which two streams must not lie to each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hazard {
    /// They touch the same byte, in any turns.
    Meet(StreamId, StreamId),
    /// They move together, and the second's origin is from `low` to `high` bytes past the first's.
    Near { streams: (StreamId, StreamId), low: i64, high: i64 },
}

#[derive(Default)]
pub(crate) struct Hazards(pub Vec<Hazard>);

impl Hazards {
    /// Those that would make an invariant load change. `None` if they cannot be tested.
    pub fn of_invariant_loads(counted: &Counted<'_>) -> Option<Self> {
        let mut hazards = Self::default();
        if !counted.accesses.iter().any(|access| counted.is_invariant_load(access)) {
            return Some(hazards);
        }
        for pair in counted.rivals() {
            let accesses = <[usize; 2]>::from(pair);
            if accesses.iter().any(|&index| counted.is_invariant_load(&counted.accesses[index])) {
                let [first, second] = accesses.map(|index| counted.streams.locations[index]);
                // Two invariant accesses of one stream that overlapped would have been noticed.
                if first?.stream != second?.stream {
                    hazards.add(Hazard::Meet(first?.stream, second?.stream))?;
                }
            }
        }
        Some(hazards)
    }

    /// Adds one, or widens a like one. `None` if there are too many.
    pub fn add(&mut self, hazard: Hazard) -> Option<()> {
        let hazard = match hazard {
            Hazard::Meet(first, second) => Hazard::Meet(first.min(second), first.max(second)),
            Hazard::Near { streams: (first, second), low, high } if first > second => {
                Hazard::Near { streams: (second, first), low: -high, high: -low }
            }
            Hazard::Near { .. } => hazard,
        };
        for known in &mut self.0 {
            match (known, hazard) {
                (
                    Hazard::Near { streams, low, high },
                    Hazard::Near { streams: pair, low: from, high: to },
                ) if *streams == pair => {
                    (*low, *high) = (from.min(*low), to.max(*high));
                    return Some(());
                }
                (known, _) if *known == hazard => return Some(()),
                _ => {}
            }
        }
        self.0.push(hazard);
        (self.0.len() <= MAX_HAZARDS).then_some(())
    }
}
