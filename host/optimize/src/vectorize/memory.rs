//! The loads and stores of a flattened turn, and the overlaps that would make them go wrong.
//!
//! The vector loop makes each access for several turns before it makes the next. Besides that, all
//! of a turn's stores to one *place* become one, at the last of them, and so do the stores that
//! together fill a small struct. A load of a place that still waits is given the waiting value.
//!
//! It never writes a byte that the scalar loop would not, since another thread may own it. It reads
//! more only where that cannot fault: between two bytes that the scalar loop does touch in the same
//! stream, or on a page that it touches.

use flan_plugin_api::ir::{BlockId, Opcode, Region, Type, Value};

use super::flatten::Reach;
use super::graph::{Graph, LaneId, LaneKind, Load, Spacing};
use crate::loops::counted::Counted;
use crate::loops::streams::{Hazard, Hazards, Location};

/// Taking apart a struct with more fields costs more shuffles than moving its lanes one by one.
const MAX_FIELDS: i64 = 4;

pub(super) struct Store {
    pub location: Location,
    pub spacing: Spacing,
    /// One value, or if it is interleaved, one for each field.
    pub values: Vec<LaneId>,
    pub mask: Option<LaneId>,
    pub region: Region,
}

impl Store {
    pub fn operands(&self) -> impl Iterator<Item = LaneId> {
        self.values.iter().copied().chain(self.mask)
    }
}

/// The bytes that an access touches in each turn, and the type that it moves.
#[derive(Clone, Copy, PartialEq, Eq)]
struct StreamPlace {
    location: Location,
    ty: Type,
}

impl StreamPlace {
    fn of(counted: &Counted<'_>, access: usize) -> Option<Self> {
        Some(Self {
            location: counted.streams.locations[access]?,
            ty: counted.accesses[access].ty?,
        })
    }

    fn size(self) -> i64 {
        self.ty.bytes().into()
    }

    fn end(self) -> i64 {
        self.location.offset + self.size()
    }
}

/// A store that has been read, and is not yet among the turn's.
struct Waiting {
    place: StreamPlace,
    block: BlockId,
    reach: Reach,
    value: LaneId,
}

pub(super) struct Memory<'a> {
    counted: &'a Counted<'a>,
    /// For each access.
    places: Vec<StreamPlace>,
    waiting: Vec<Waiting>,
    pub stores: Vec<Store>,
    pub times: Vec<Value>,
    pub reads_ahead: bool,
}

impl<'a> Memory<'a> {
    pub fn new(counted: &'a Counted<'a>) -> Option<Self> {
        let places = (0..counted.accesses.len()).map(|access| {
            let place = StreamPlace::of(counted, access)?;
            let stride = counted.streams[place.location.stream].stride?;
            let is_fixed = counted.is_invariant_load(&counted.accesses[access]);
            (is_fixed || stride.abs() >= place.size()).then_some(place)
        });
        let places = places.collect::<Option<_>>()?;
        let times = counted.accesses.iter().map(|access| access.instruction).collect();
        Some(Self {
            counted,
            places,
            waiting: Vec::new(),
            stores: Vec::new(),
            times,
            reads_ahead: false,
        })
    }

    fn stride(&self, place: StreamPlace) -> i64 {
        self.counted.streams[place.location.stream].stride.expect("it was checked at the start")
    }

    /// The indices of the accesses to a place: all, or only the stores.
    fn accesses(
        &self,
        place: StreamPlace,
        only_stores: bool,
    ) -> impl Iterator<Item = usize> + Clone {
        let all = (0..self.places.len()).filter(move |&index| self.places[index] == place);
        all.filter(move |&index| !only_stores || self.counted.accesses[index].writes)
    }

    /// Whether every turn makes one of those accesses.
    fn is_always_accessed(&self, place: StreamPlace, only_stores: bool) -> bool {
        let counted = self.counted;
        let blocks = self
            .accesses(place, only_stores)
            .map(|index| counted.block_of(counted.accesses[index].instruction));
        counted.always_reaches(|block| blocks.clone().any(|other| other == block))
    }

    /// The offsets between which every turn is sure to find memory in the stream of `place`.
    fn valid_span(&self, place: StreamPlace) -> Option<(i64, i64)> {
        let sure = self.places.iter().filter(|other| {
            other.location.stream == place.location.stream
                && self.is_always_accessed(**other, false)
        });
        sure.map(|it| (it.location.offset, it.end()))
            .reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)))
    }

    pub fn load(&mut self, graph: &mut Graph, instruction: Value, reach: Reach) -> Option<LaneId> {
        let place = self.places[self.counted.access_index(instruction)];
        let block = self.counted.block_of(instruction);
        let mut value = None;
        // Only the stores since the last one that surely ran count.
        let is_sure = |store: &Waiting| {
            store.place == place && (store.reach.is_none() || store.block == block)
        };
        let since = self.waiting.iter().rposition(is_sure);
        if since.is_none() {
            value = Some(self.read(graph, place, reach)?);
        }
        for store in self.waiting[since.unwrap_or(0)..].iter().filter(|store| store.place == place)
        {
            value = Some(match value.zip(store.reach) {
                Some((before, mask)) => graph.select(mask, store.value, before),
                None => store.value,
            });
        }
        value
    }

    fn read(&mut self, graph: &mut Graph, place: StreamPlace, reach: Reach) -> Option<LaneId> {
        let (StreamPlace { location, ty }, stride, span) =
            (place, self.stride(place), self.valid_span(place));
        let load = Load {
            location,
            spacing: Spacing::Adjacent,
            mask: None,
            stores_before: self.stores.len(),
        };
        let is_valid =
            span.is_some_and(|(low, high)| low <= location.offset && place.end() <= high);
        if stride == place.size() {
            return Some(
                graph.add(ty, LaneKind::Load(Load { mask: reach.filter(|_| !is_valid), ..load })),
            );
        }
        // Otherwise whole structs are read, if they lie in valid memory, and the field is taken out.
        let (low, high) = span.filter(|&(low, _)| low <= location.offset)?;
        // The struct that holds it is taken to start where the stream's first sure field does.
        let within = (location.offset - low) % stride.abs();
        let whole = Location { offset: location.offset - within, ..location };
        let is_whole_valid = whole.offset <= high && within + place.size() <= stride;
        let (spacing, word) = match word_type(stride, place) {
            Some(word) if is_whole_valid => (Spacing::Adjacent, Some(word)),
            _ if is_whole_valid
                && within % place.size() == 0
                && let Some(fields) = field_count(stride, place) =>
            {
                (Spacing::Interleaved { field: (within / place.size()) as u32, fields }, None)
            }
            _ => {
                let spacing =
                    if stride == -place.size() { Spacing::Reversed } else { Spacing::Scattered };
                return is_valid.then(|| graph.add(ty, LaneKind::Load(Load { spacing, ..load })));
            }
        };
        self.reads_ahead |= whole.offset + stride > high;
        let loaded = graph
            .add(word.unwrap_or(ty), LaneKind::Load(Load { location: whole, spacing, ..load }));
        if word.is_none() {
            return Some(loaded);
        }
        let shifted = graph.binary_with(Opcode::USHR, loaded, 8 * within as u64);
        Some(graph.resize(ty, shifted, false))
    }

    pub fn store(
        &mut self,
        graph: &mut Graph,
        instruction: Value,
        reach: Reach,
        value: LaneId,
    ) -> Option<()> {
        let place = self.places[self.counted.access_index(instruction)];
        self.waiting.push(Waiting {
            place,
            block: self.counted.block_of(instruction),
            reach,
            value,
        });
        let fields = self.fields_around(place).unwrap_or_else(|| vec![place]);
        let members: Vec<_> = fields.iter().flat_map(|&field| self.accesses(field, true)).collect();
        if members.iter().any(|&member| self.counted.accesses[member].instruction > instruction) {
            return Some(());
        }
        members.iter().for_each(|&member| self.times[member] = instruction);
        let region = self.counted.accesses[members[0]].region;
        let is_one_region =
            members.iter().all(|&member| self.counted.accesses[member].region == region);
        let region = if is_one_region { region } else { Region::ANY };

        let (mut values, masks): (Vec<_>, Vec<_>) =
            fields.iter().map(|&field| self.merge(graph, field)).unzip();
        let (location, stride) = (fields[0].location, self.stride(place));
        let spacing = match word_type(stride, fields[0]) {
            _ if stride == place.size() => Spacing::Adjacent,
            _ if stride == -place.size() => Spacing::Reversed,
            _ if fields.len() == 1 => Spacing::Scattered,
            Some(word) => {
                let shifted = fields.iter().zip(&values).map(|(field, &value)| {
                    let wide = graph.resize(word, value, false);
                    graph.binary_with(
                        Opcode::SHL,
                        wide,
                        8 * (field.location.offset - location.offset) as u64,
                    )
                });
                let shifted: Vec<_> = shifted.collect();
                values = Vec::from_iter(
                    shifted.into_iter().reduce(|all, one| graph.binary(Opcode::OR, all, one)),
                );
                Spacing::Adjacent
            }
            None => Spacing::Interleaved { field: 0, fields: fields.len() as u32 },
        };
        self.stores.push(Store { location, spacing, values, mask: masks[0], region });
        (masks[0].is_none() || spacing == Spacing::Adjacent).then_some(())
    }

    /// The fields of the struct that holds `place`, in order, if every turn stores all of them and
    /// they can be put together.
    fn fields_around(&self, place: StreamPlace) -> Option<Vec<StreamPlace>> {
        let stride = self.stride(place);
        let stored = self.places.iter().zip(&self.counted.accesses).filter(|(other, access)| {
            access.writes && other.location.stream == place.location.stream
        });
        let mut fields: Vec<_> = stored.map(|(&field, _)| field).collect();
        fields.sort_by_key(|field| field.location.offset);
        fields.dedup();
        let is_tiled = fields.windows(2).all(|pair| pair[0].end() == pair[1].location.offset)
            && fields.iter().map(|field| field.size()).sum::<i64>() == stride;
        let fit_a_word = fields.iter().all(|&field| word_type(stride, field).is_some());
        let are_alike = fields.iter().all(|field| field.size() == place.size())
            && field_count(stride, place).is_some();
        let are_sure = || fields.iter().all(|&field| self.is_always_accessed(field, true));
        (is_tiled && (fit_a_word || are_alike) && are_sure()).then_some(fields)
    }

    /// Takes the stores that wait for a place. Returns what they leave there, and in which turns.
    fn merge(&mut self, graph: &mut Graph, place: StreamPlace) -> (LaneId, Reach) {
        let stores = self.waiting.extract_if(.., |store| store.place == place);
        let merged = stores.map(|store| (store.value, store.reach)).reduce(
            |(before, ever), (value, reach)| {
                let Some(mask) = reach else { return (value, None) };
                (
                    graph.select(mask, value, before),
                    ever.map(|ever| graph.binary(Opcode::OR, ever, mask)),
                )
            },
        );
        let (value, reach) = merged.expect("each field has a store");
        (value, reach.filter(|_| !self.is_always_accessed(place, true)))
    }
}

/// The integer as which a whole struct is best moved. Shifts get at bytes faster than shuffles do.
fn word_type(stride: i64, field: StreamPlace) -> Option<Type> {
    [Type::I16, Type::I32]
        .into_iter()
        .find(|word| i64::from(word.bytes()) == stride && field.size() < stride)
}

fn field_count(stride: i64, field: StreamPlace) -> Option<u32> {
    let count = stride / field.size();
    (stride % field.size() == 0 && (2..=MAX_FIELDS).contains(&count)).then_some(count as u32)
}

/// What the guard must rule out for `together` turns to run at once, with each access made at its
/// time. `None` if some overlap is certain, or cannot be tested.
pub(super) fn hazards(counted: &Counted<'_>, times: &[Value], together: u32) -> Option<Hazards> {
    let mut hazards = Hazards::of_invariant_loads(counted)?;
    for (earlier, later) in counted.rivals() {
        let (first, second) =
            (StreamPlace::of(counted, earlier)?, StreamPlace::of(counted, later)?);
        if first == second
            || [earlier, later].iter().any(|&it| counted.is_invariant_load(&counted.accesses[it]))
        {
            continue;
        }
        let streams = (first.location.stream, second.location.stream);
        let stride = counted.streams[streams.0].stride?;
        if counted.streams[streams.1].stride != Some(stride) {
            hazards.add(Hazard::Meet(streams.0, streams.1))?;
            continue;
        }
        // By how many turns the first access may be ahead of the second, in the pairs whose order
        // changes. If it is still made first, those are its later turns, and otherwise the rest.
        let most = i64::from(together) - 1;
        let leads = match times[earlier].cmp(&times[later]) {
            std::cmp::Ordering::Less => 1..=most,
            std::cmp::Ordering::Equal => -most..=most,
            std::cmp::Ordering::Greater => -most..=0,
        };
        // The distances between the origins at which the two then overlap.
        let mut overlaps = leads.map(|lead| {
            let level = first.location.offset + lead * stride - second.location.offset;
            (level - second.size() + 1, level + first.size() - 1)
        });
        if streams.0 != streams.1 {
            let (low, high) = overlaps.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)))?;
            hazards.add(Hazard::Near { streams, low, high })?;
        } else if overlaps.any(|(low, high)| low <= 0 && 0 <= high) {
            return None;
        }
    }
    Some(hazards)
}
