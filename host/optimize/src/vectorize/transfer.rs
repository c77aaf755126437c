//! Writes the instructions that move a [`Widener`]'s lanes from and to memory.

use flan_plugin_api::ir::{Condition, EdgeId, Op, Opcode, Type, Value};

use super::graph::{LaneId, LaneKind, Load, Spacing};
use super::memory::Store;
use super::widen::{Span, Widener};
use crate::index::Id;
use crate::loops::streams::Location;
use crate::write::{LEAST_VECTOR_BYTES, Write};

/// No machine has smaller pages. If one byte of a page can be read, so can the rest.
const PAGE_BYTES: i64 = 4096;

impl Widener<'_> {
    /// Writes the stores of turns that run at once. A load is put off until its value is needed,
    /// but never past a store.
    pub fn write_stores(&mut self, turns: Span) {
        let graph = &self.turn.graph;
        self.stores_written = 0;
        for (index, store) in self.turn.stores.iter().enumerate() {
            for id in LaneId(0).until(LaneId::after(&graph.lanes)) {
                let plan = self.plans[id.index()];
                if let LaneKind::Load(load) = graph[id].kind
                    && load.stores_before == index
                    && plan.last_store > index
                {
                    turns
                        .parts(self.capacity(plan.lane))
                        .for_each(|span| _ = self.lanes(id, plan.lane, span));
                }
            }
            // Some turns are stored here before later ones are loaded, as in the scalar loop.
            let lane = graph[store.values[0]].ty;
            turns.parts(self.capacity(lane)).for_each(|span| self.store_lanes(store, lane, span));
            self.stores_written += 1;
        }
    }

    /// Whether reading part of a vector from memory is right, and better than a shuffle of the
    /// whole.
    pub fn can_load_part(&self, load: Load) -> bool {
        load.stores_before == self.stores_written
            && load.mask.is_none()
            && !matches!(load.spacing, Spacing::Interleaved { .. })
    }

    /// The address and offset of a location in one of the round's turns.
    fn locate(&self, location: Location, turn: u32) -> (Value, i32) {
        let (origin, stride) = self.inputs.streams[location.stream.index()];
        (origin, (location.offset + i64::from(turn) * stride) as i32)
    }

    pub fn load_lanes(&mut self, load: Load, lane: Type, span: Span) -> Value {
        let (ty, bytes) = (span.vector(lane), span.count * lane.bytes());
        let (address, offset) = self.locate(load.location, span.first);
        match load.spacing {
            Spacing::Adjacent => {
                let (address, offset) = match load.mask {
                    Some(mask) => (self.readable(mask, lane, span, (address, offset)), 0),
                    None => (address, offset),
                };
                self.load_bytes(ty, (address, offset), bytes)
            }
            Spacing::Reversed => {
                let lowest = self.locate(load.location, span.first + span.count - 1);
                let backwards = self.load_bytes(ty, lowest, bytes);
                self.reverse(backwards, span)
            }
            Spacing::Interleaved { field, fields } => {
                let pieces = (0..fields).map(|piece| {
                    self.load_bytes(ty, (address, offset + (piece * bytes) as i32), bytes)
                });
                let pieces: Vec<_> = pieces.collect();
                let positions = (0..span.count).map(|turn| turn * fields + field);
                self.pick(
                    &pieces,
                    &positions.map(|at| (at / span.count, at % span.count)).collect::<Vec<_>>(),
                )
            }
            Spacing::Scattered => {
                let mut scalars = Vec::new();
                for turn in span.first..span.first + span.count {
                    let (address, offset) = self.locate(load.location, turn);
                    scalars.push(self.load(lane, address, offset));
                }
                scalars.resize(ty.lanes() as usize, scalars[0]);
                self.write(ty, Op::Vector(&scalars))
            }
        }
    }

    fn store_lanes(&mut self, store: &Store, lane: Type, span: Span) {
        let (ty, bytes) = (span.vector(lane), span.count * lane.bytes());
        let (address, offset) = self.locate(store.location, span.first);
        let values = store.values.iter().map(|&id| {
            let value = self.lanes(id, self.turn.graph[id].ty, span);
            self.convert(Opcode::BITCAST, ty, value)
        });
        let values: Vec<_> = values.collect();
        match store.spacing {
            Spacing::Adjacent => match store.mask {
                Some(mask) => self.store_masked(store, mask, span, (address, offset), values[0]),
                None => self.store_bytes(store, (address, offset), values[0], bytes),
            },
            Spacing::Reversed => {
                let backwards = self.reverse(values[0], span);
                self.store_bytes(
                    store,
                    self.locate(store.location, span.first + span.count - 1),
                    backwards,
                    bytes,
                );
            }
            Spacing::Interleaved { fields, .. } => {
                for piece in 0..fields {
                    let positions = piece * span.count..(piece + 1) * span.count;
                    let mixed = self.pick(
                        &values,
                        &positions.map(|at| (at % fields, at / fields)).collect::<Vec<_>>(),
                    );
                    self.store_bytes(
                        store,
                        (address, offset + (piece * bytes) as i32),
                        mixed,
                        bytes,
                    );
                }
            }
            Spacing::Scattered => {
                for index in 0..span.count {
                    let scalar = self.write(lane, Op::Extract { vector: values[0], lane: index });
                    let (address, offset) = self.locate(store.location, span.first + index);
                    self.store(address, offset, scalar);
                    self.builder().set_region(store.region);
                }
            }
        }
    }

    /// A vector that starts with these bytes. Fewer than a vector's are read as one integer.
    fn load_bytes(&mut self, ty: Type, (address, offset): (Value, i32), bytes: u32) -> Value {
        let Some(words) = vector_of_words(bytes) else { return self.load(ty, address, offset) };
        let word = self.load(words.lane(), address, offset);
        // A backend makes one load of the two, so the splat is not counted.
        let vector = self.builder().push(words, Op::Unary(Opcode::SPLAT, word));
        self.convert(Opcode::BITCAST, ty, vector)
    }

    fn store_bytes(
        &mut self,
        store: &Store,
        (address, offset): (Value, i32),
        mut value: Value,
        bytes: u32,
    ) {
        if let Some(words) = vector_of_words(bytes) {
            let vector = self.convert(Opcode::BITCAST, words, value);
            value = self.builder().push(words.lane(), Op::Extract { vector, lane: 0 });
        }
        self.store(address, offset, value);
        self.builder().set_region(store.region);
    }

    fn reverse(&mut self, vector: Value, span: Span) -> Value {
        let ty = self.type_of(vector);
        self.shuffle(ty, [vector; 2], (0..span.count).rev().chain(span.count..))
    }

    /// A vector that starts with these lanes, each given as the index of a source and a lane of it.
    fn pick(&mut self, sources: &[Value], picks: &[(u32, u32)]) -> Value {
        let ty = self.type_of(sources[0]);
        let lanes = ty.lanes();
        let wanted = |position: u32| picks.get(position as usize).copied();
        // Each pair of sources puts its own lanes in place, and then the pairs are blended.
        let pairs = sources.chunks(2).zip(0..).map(|(pair, number)| {
            let pattern = (0..).map(|position| match wanted(position) {
                Some((source, lane)) if source / 2 == number => source % 2 * lanes + lane,
                _ => position,
            });
            self.shuffle(ty, [pair[0], pair[pair.len() - 1]], pattern)
        });
        let pairs: Vec<_> = pairs.collect();
        let [first, second] = pairs[..] else { return pairs[0] };
        let is_second = |position| wanted(position).is_some_and(|(source, _)| source >= 2);
        self.shuffle(
            ty,
            [first, second],
            (0..).map(|position| position + lanes * u32::from(is_second(position))),
        )
    }

    /// An `i32` with a bit for each turn of a span that the mask is set in.
    fn mask_bits(&mut self, mask: LaneId, lane: Type, span: Span) -> Value {
        let mask = self.lanes(mask, lane.mask(), span);
        let bits = self.write(Type::I32, Op::Unary(Opcode::SIGN_BITS, mask));
        let is_partial = span.count < self.type_of(mask).lanes();
        if is_partial { self.binary_with(Opcode::AND, bits, (1 << span.count) - 1) } else { bits }
    }

    /// An address from which a span's lanes can be read without a fault, and are right where the
    /// mask is set. That is their own, if any is wanted and all lie in one page.
    fn readable(
        &mut self,
        mask: LaneId,
        lane: Type,
        span: Span,
        (origin, offset): (Value, i32),
    ) -> Value {
        let staging = self.inputs.staging.expect("a masked access has room");
        let (bits, address) =
            (self.mask_bits(mask, lane, span), self.displace(origin, offset.into()));
        let condition = self.compare_with(Condition::NE, bits, 0);
        let from = self.select(condition, address, staging);
        let number = self.convert(Opcode::BITCAST, Type::I64, from);
        let in_page = self.binary_with(Opcode::AND, number, PAGE_BYTES - 1);
        let fits = self.compare_with(
            Condition::LE,
            in_page,
            PAGE_BYTES - i64::from(span.count * lane.bytes()),
        );
        // The staging slot is aligned to no more than 16 bytes, so it may cross a page too.
        let nothing = self.compare_with(Condition::EQ, bits, 0);
        let is_safe = self.binary(Opcode::OR, fits, nothing);
        let [safe, crosses] = self.branch(is_safe);
        let builder = self.builder();
        builder.meet(true, &[(crosses, &[])]);
        let copied = copy_lanes(builder, bits, lane, address, staging, true);
        builder.meet(false, &[(safe, &[from]), (copied, &[staging])])[0]
    }

    /// Masks are mostly all set or all clear, and only the others are stored lane by lane.
    fn store_masked(
        &mut self,
        store: &Store,
        mask: LaneId,
        span: Span,
        (origin, offset): (Value, i32),
        value: Value,
    ) {
        let (lane, staging) =
            (self.type_of(value).lane(), self.inputs.staging.expect("a masked access has room"));
        let bits = self.mask_bits(mask, lane, span);
        let is_none = self.compare_with(Condition::EQ, bits, 0);
        let [none, some] = self.branch(is_none);
        self.follow(some);
        let is_all = self.compare_with(Condition::EQ, bits, (1 << span.count) - 1);
        let [all, mixed] = self.branch(is_all);
        self.follow(all);
        self.store_bytes(store, (origin, offset), value, span.count * lane.bytes());
        let stored = self.jump();
        // A mixed mask costs a few instructions for half the lanes, and is met in about half the
        // cases.
        self.cost += span.count;
        let builder = self.builder();
        builder.follow(mixed);
        builder.store(staging, 0, value);
        let address = builder.displace(origin, offset.into());
        let copied = copy_lanes(builder, bits, lane, staging, address, false);
        builder.meet(false, &[(none, &[]), (stored, &[]), (copied, &[])]);
    }
}

/// The vector whose lanes have this size, if it is less than a vector's.
fn vector_of_words(bytes: u32) -> Option<Type> {
    let words = [Type::I8, Type::I16, Type::I32, Type::I64].into_iter();
    Type::vector({ words }.find(|word| word.bytes() == bytes)?, LEAST_VECTOR_BYTES)
}

/// Writes a loop that copies the lanes whose `bits` are set, of which there is at least one.
/// Returns the edge out of it.
fn copy_lanes(
    code: &mut impl Write,
    bits: Value,
    lane: Type,
    from: Value,
    to: Value,
    cold: bool,
) -> EdgeId {
    let (header, left) = code.start_loop(cold, &[bits]);
    let less = code.binary_with(Opcode::SUB, left[0], 1);
    let rest = code.binary(Opcode::AND, left[0], less);
    // `rest` lacks the lowest set bit, and `less` has all the bits below that one besides.
    let below = code.binary(Opcode::XOR, less, rest);
    let index = code.write(Type::I32, Op::Unary(Opcode::POPCOUNT, below));
    let index = code.convert(Opcode::ZEXT, Type::I64, index);
    let [from, to] = [from, to].map(|base| code.element(base, index, lane.bytes()));
    let value = code.load(lane.mask(), from, 0);
    code.store(to, 0, value);
    let more = code.compare_with(Condition::NE, rest, 0);
    let [again, done] = code.branch(more);
    code.builder().connect(again, header, &[rest]);
    done
}
