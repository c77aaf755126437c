//! Grows packs from seeds, and keeps those that pay.
//!
//! An instruction is in at most one pack, and all of a pack's are in one block. A pack's operands
//! are therefore ready where its last instruction stands: each lane's operand came before that
//! lane.

use std::ops::Index;

use flan_plugin_api::ir::{BlockId, EdgeId, Function, Op, Opcode, Region, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::packable::Packable;
use super::seeds::is_barrier;
use super::vector_type;
use crate::Context;
use crate::address::{Access, constant};
use crate::cost::{Operands, cost};
use crate::index::{Id, id};
use crate::shape::is_division;

/// How far back values are followed. It bounds the recursion.
const MAX_DEPTH: u32 = 48;
/// How many instructions a load or store may move past.
const FURTHEST_MOVE: u32 = 256;
/// How many edges to a block, and how many users of a value, are looked at.
const MAX_SEARCHED: usize = 32;
/// Packs must save this much, since moving between scalars and vectors also takes time.
const LEAST_GAIN: i64 = 3;
/// What it costs to blend two vectors, or to reorder one.
const SHUFFLE: u32 = 1;
/// What is in a loop counts this many times as much as what is just outside, to a depth of four.
const LOOP_WEIGHT: i64 = 8;
const DEEPEST_WEIGHED: i32 = 4;
/// Each edge that jumps over a block halves what it counts, up to this many times.
const MOST_HALVINGS: i32 = 6;

pub(super) type Lanes = SmallVec<[Value; 4]>;

id! {
    /// A pack of the forest.
    PackId
}

pub(super) enum Operand {
    Packed(PackId),
    /// All the lanes of a pack, in this order.
    Reordered(PackId, SmallVec<[u32; 4]>),
    /// A vector is made of these scalars where it is used.
    Gathered(Lanes),
}

/// Like instructions, which become one.
pub(super) struct Pack {
    pub lanes: Lanes,
    pub last: Value,
    /// What it computes or stores.
    pub ty: Type,
    /// For parameters, one for each edge to their block. For selects, the two choices and then the
    /// two sides of the comparison.
    pub operands: Vec<Operand>,
}

impl Pack {
    /// In a pack that mixes additions and subtractions, the opcode that the first lane does not have.
    pub fn other_opcode(&self, function: &Function) -> Option<Opcode> {
        let mut opcodes = self.lanes.iter().map(|lane| function.insts[lane.index()].opcode);
        let first = opcodes.next()?;
        opcodes.find(|&opcode| opcode != first)
    }

    /// The region of loads or stores.
    pub fn region(&self, function: &Function) -> Region {
        let first = function.region(self.last);
        if self.lanes.iter().all(|&lane| function.region(lane) == first) {
            first
        } else {
            Region::ANY
        }
    }
}

/// An instruction that reads a value, or a parameter that is given it.
#[derive(Clone, Copy)]
struct Use {
    value: Value,
    user: Value,
    /// Where it is read: for a parameter, at the edge's terminator.
    place: Value,
}

pub(super) struct Forest<'a> {
    function: &'a Function,
    context: &'a dyn Context,
    pub packs: Vec<Pack>,
    /// The pack of each instruction that is in one. A select's comparison is in the select's.
    owners: FxHashMap<Value, PackId>,
    /// Ordered by value.
    uses: Vec<Use>,
    /// For each block, the edges to it, each with the terminator that it leaves by.
    incoming: Vec<SmallVec<[(EdgeId, Value); 2]>>,
    /// For each block, a guess at how often it runs.
    weights: Vec<i64>,
    /// Whether packs may be made outside the block of their seed.
    crosses_blocks: bool,
}

impl Index<PackId> for Forest<'_> {
    type Output = Pack;

    fn index(&self, id: PackId) -> &Pack {
        &self.packs[id.index()]
    }
}

impl<'a> Forest<'a> {
    pub fn new(function: &'a Function, context: &'a dyn Context) -> Self {
        let (mut uses, count) = (Vec::new(), function.blocks.len());
        let mut incoming = vec![SmallVec::new(); count];
        // How the depth of loops changes at each block. A loop with two latches counts twice.
        let mut changes = vec![0; count + 1];
        // How the number of forward edges that jump over a block changes at each.
        let mut bypasses = vec![0; count + 1];
        for (index, block) in function.blocks.iter().enumerate() {
            for user in block.body() {
                function
                    .op(user)
                    .for_each_operand(|value| uses.push(Use { value, user, place: user }));
            }
            let place = block.terminator();
            for edge in function.op(place).edges() {
                let target = function.target(edge).index();
                let passed =
                    function.arguments(edge).iter().zip(function.blocks[target].parameters());
                uses.extend(passed.map(|(&value, user)| Use { value, user, place }));
                incoming[target].push((edge, place));
                if target <= index {
                    changes[target] += 1;
                    changes[index + 1] -= 1;
                } else {
                    bypasses[index + 1] += 1;
                    bypasses[target] -= 1;
                }
            }
        }
        uses.sort_unstable_by_key(|it| it.value);
        let weights =
            changes.into_iter().zip(bypasses).scan((0, 0), |(depth, halvings), change| {
                (*depth, *halvings) = (*depth + change.0, *halvings + change.1);
                Some(
                    LOOP_WEIGHT.pow(DEEPEST_WEIGHED.min(*depth) as u32)
                        << (MOST_HALVINGS - *halvings).max(0),
                )
            });
        let weights = weights.collect();
        Self {
            function,
            context,
            packs: Vec::new(),
            owners: FxHashMap::default(),
            uses,
            incoming,
            weights,
            crosses_blocks: false,
        }
    }

    pub fn owner(&self, value: Value) -> Option<PackId> {
        self.owners.get(&value).copied()
    }

    pub fn edges_to(&self, block: BlockId) -> &[(EdgeId, Value)] {
        &self.incoming[block.index()]
    }

    pub fn block_of(&self, value: Value) -> BlockId {
        BlockId(self.function.blocks.partition_point(|block| block.end <= value.0) as u32)
    }

    fn weight(&self, value: Value) -> i64 {
        self.weights[self.block_of(value).index()]
    }

    fn uses_of(&self, value: Value) -> &[Use] {
        let start = self.uses.partition_point(|it| it.value < value);
        &self.uses[start..self.uses.partition_point(|it| it.value <= value)]
    }

    /// Adds the packs that grow from these seeds, if together they pay.
    pub fn try_to_add(&mut self, seeds: &[Lanes]) -> bool {
        let first = PackId::after(&self.packs);
        // Packing in a busier block may lose more there than it saves here.
        let near = self.grow(seeds, false);
        self.remove_from(first);
        let far = self.grow(seeds, true);
        let pays = near.max(far) >= Some(LEAST_GAIN * self.weight(seeds[0][0]));
        if !pays || near > far {
            self.remove_from(first);
        }
        if pays && near > far {
            self.grow(seeds, false);
        }
        pays
    }

    /// Adds packs, and returns what they gain.
    fn grow(&mut self, seeds: &[Lanes], crosses_blocks: bool) -> Option<i64> {
        let first = PackId::after(&self.packs);
        self.crosses_blocks = crosses_blocks;
        for seed in seeds {
            if self.can_move(seed, seed) {
                self.add(seed, seed, MAX_DEPTH);
            }
        }
        first.until(PackId::after(&self.packs)).map(|id| self.gain(id)).sum()
    }

    fn remove_from(&mut self, first: PackId) {
        for pack in self.packs.drain(first.index()..) {
            for lane in pack.lanes.iter().flat_map(|&lane| replaced(self.function, lane)) {
                self.owners.remove(&lane);
            }
        }
    }

    fn add(&mut self, lanes: &Lanes, seed: &Lanes, depth: u32) -> PackId {
        let (function, id) = (self.function, PackId::after(&self.packs));
        let reads: Vec<_> = lanes.iter().map(|&lane| self.reads(lane)).collect();
        let lane = if lanes == seed { function.ty(reads[0][0]) } else { function.ty(lanes[0]) };
        let last = *lanes.iter().max().expect("a pack has lanes");
        self.packs.push(Pack {
            lanes: lanes.clone(),
            last,
            ty: vector_type(lane, lanes.len()),
            operands: Vec::new(),
        });
        for &lane in lanes {
            self.owners.extend(replaced(function, lane).map(|it| (it, id)));
        }
        for position in 0..reads[0].len() {
            let lanes: Lanes = reads.iter().map(|read| read[position]).collect();
            let operand = self.operand(lanes, seed, depth);
            self.packs[id.index()].operands.push(operand);
        }
        id
    }

    fn operand(&mut self, lanes: Lanes, seed: &Lanes, depth: u32) -> Operand {
        if self.owner(lanes[0]).is_none() && depth > 0 {
            // Loads become one only in the order of their addresses.
            let mut sorted = lanes.clone();
            sorted.sort_by_key(|&lane| {
                let Op::Load { offset, .. } = self.function.op(lane) else { return 0 };
                offset
            });
            let packable = [&lanes, &sorted].into_iter().find(|it| self.can_pack(it, seed));
            if let Some(packable) = packable {
                self.add(packable, seed, depth - 1);
            }
        }
        let Some(id) = self.owner(lanes[0]) else { return Operand::Gathered(lanes) };
        let packed = &self[id].lanes;
        if *packed == lanes {
            return Operand::Packed(id);
        }
        // With every lane among them, the pack is ready before its user.
        let is_whole = packed.len() == lanes.len() && packed.iter().all(|it| lanes.contains(it));
        let position = |lane| packed.iter().position(|it| it == lane).map(|it| it as u32);
        match lanes.iter().map(position).collect::<Option<_>>().filter(|_| is_whole) {
            Some(order) => Operand::Reordered(id, order),
            None => Operand::Gathered(lanes),
        }
    }

    /// What a lane reads that a pack reads as vectors, in the order of [`Pack::operands`].
    fn reads(&self, lane: Value) -> Lanes {
        let function = self.function;
        match Packable::of(function, lane).expect("it is in a pack") {
            Packable::Binary(_, operands) => Lanes::from_slice(&operands),
            Packable::Unary(_, value) | Packable::Store(value) => Lanes::from_slice(&[value]),
            Packable::Select { operands, .. } => operands.into(),
            Packable::Parameter => {
                let block = self.block_of(lane);
                let position = (lane.0 - function.blocks[block.index()].start) as usize;
                self.edges_to(block)
                    .iter()
                    .map(|&(edge, _)| function.arguments(edge)[position])
                    .collect()
            }
            Packable::Load => Lanes::new(),
        }
    }

    fn can_pack(&self, lanes: &Lanes, seed: &Lanes) -> bool {
        let (function, block) = (self.function, self.block_of(lanes[0]));
        let is_free = |(index, &lane): (usize, &Value)| {
            self.owner(lane).is_none()
                && !lanes[..index].contains(&lane)
                && self.block_of(lane) == block
        };
        let same_size =
            |operand: Value| function.ty(operand).bytes() == function.ty(lanes[0]).bytes();
        let first = Packable::of(function, lanes[0]);
        let is_like = |&lane: &Value| match Packable::of(function, lane) {
            Some(Packable::Binary(opcode, _)) => {
                !is_division(opcode)
                    && matches!(first, Some(Packable::Binary(first, _)) if can_mix(first, opcode))
            }
            Some(Packable::Unary(opcode, operand)) => {
                let ty = function.ty(operand);
                same_size(operand)
                    && ty != Type::I64
                    && matches!(first, Some(Packable::Unary(first, its))
                        if (first, function.ty(its)) == (opcode, ty))
            }
            Some(Packable::Select { test, relation, operands: [.., compared] }) => {
                matches!(first, Some(Packable::Select { relation: first, .. }) if first == relation)
                    && function.ty(compared) == function.ty(lane)
                    && self.uses_of(test).len() == 1
                    && self.block_of(test) == block
            }
            Some(Packable::Parameter) => {
                matches!(first, Some(Packable::Parameter))
                    && (1..=MAX_SEARCHED).contains(&self.edges_to(block).len())
            }
            Some(Packable::Load) => matches!(first, Some(Packable::Load)),
            Some(Packable::Store(_)) | None => false,
        };
        (self.crosses_blocks || block == self.block_of(seed[0]))
            && lanes.iter().enumerate().all(is_free)
            && lanes.iter().all(is_like)
            && (!matches!(function.op(lanes[0]), Op::Load { .. })
                || self.are_adjacent(lanes) && self.can_move(lanes, seed))
    }

    fn are_adjacent(&self, loads: &Lanes) -> bool {
        let accesses: Vec<_> =
            loads.iter().flat_map(|&load| Access::of(self.function, load)).collect();
        accesses.windows(2).all(|pair| pair[1].start.past(&pair[0].start) == Some(pair[0].size))
    }

    /// Whether each of some loads or stores can wait for the last of them. The stores of `seed` are
    /// in nobody's way if they wait at least as long. They may not, where a load is for a loop's
    /// next turn.
    fn can_move(&self, lanes: &Lanes, seed: &Lanes) -> bool {
        let (function, last) = (self.function, *lanes.iter().max().expect("a pack has lanes"));
        let waiting: &[Value] = if seed.iter().any(|&store| store >= last) { seed } else { &[] };
        lanes.iter().all(|&lane| {
            let moved = Access::of(function, lane).remove(0);
            let is_in_the_way = |other: Value| {
                let conflicts = |other: &Access| {
                    (moved.writes || other.writes)
                        && moved
                            .overlaps(other)
                            .unwrap_or_else(|| !moved.is_apart_from(other, function, self.context))
                };
                let op = function.op(other);
                is_barrier(op) && (moved.writes || !matches!(op, Op::FailIf { .. }))
                    || !waiting.contains(&other)
                        && Access::of(function, other).iter().any(conflicts)
            };
            last.0 - lane.0 <= FURTHEST_MOVE && !lane.plus(1).until(last).any(is_in_the_way)
        })
    }

    /// What a pack saves. `None` if a scalar is needed before the pack can give it.
    fn gain(&self, id: PackId) -> Option<i64> {
        let (function, pack) = (self.function, &self[id]);
        let (op, weight) = (function.op(pack.last), self.weight(pack.last));
        let scalar =
            cost(function, function.ty(pack.last), op) + u32::from(matches!(op, Op::Select { .. }));
        let vector = match Packable::of(function, pack.last)? {
            // Both operations are done in all lanes, and the results are blended.
            Packable::Binary(..) if pack.other_opcode(function).is_some() => 2 * scalar + SHUFFLE,
            Packable::Binary(..) | Packable::Unary(..) => cost(&AsVectors(self, pack), pack.ty, op),
            // Half a vector is loaded, and then repeated.
            Packable::Load if pack.lanes.len() < pack.ty.lanes() as usize => 2 * scalar,
            Packable::Load | Packable::Store(_) | Packable::Select { .. } | Packable::Parameter => {
                scalar
            }
        };
        let reordered = pack.operands.iter().filter(|it| matches!(it, Operand::Reordered(..)));
        let vector = vector + SHUFFLE * reordered.count() as u32;
        let mut gain = weight * (i64::from(scalar) * pack.lanes.len() as i64 - i64::from(vector));
        for (&lane, position) in pack.lanes.iter().zip(0..) {
            let uses = Some(self.uses_of(lane)).filter(|uses| uses.len() <= MAX_SEARCHED)?;
            let outside = uses.iter().filter(|it| self.needs_scalar(it));
            let Some(first) = outside.map(|it| it.place).min() else { continue };
            let is_load = matches!(op, Op::Load { .. });
            (is_load || first > pack.last).then_some(())?;
            let extract = Op::Extract { vector: lane, lane: position };
            let again = if is_load { scalar } else { cost(function, pack.ty.lane(), extract) };
            gain -= weight * i64::from(again);
        }
        for (operand, position) in pack.operands.iter().zip(0..) {
            let Operand::Gathered(lanes) = operand else { continue };
            let place = match matches!(op, Op::Parameter { .. }) {
                true => self.edges_to(self.block_of(pack.last))[position].1,
                false => pack.last,
            };
            // It is hoisted as far as the scalars allow, and constants are one load at most.
            let variables = lanes.iter().filter(|&&lane| constant(function, lane).is_none());
            let Some(weight) = variables.map(|&lane| self.weight(lane)).max() else { continue };
            let is_splat = lanes.iter().all(|&lane| lane == lanes[0]);
            let gathering = if is_splat {
                cost(function, pack.ty, Op::Unary(Opcode::SPLAT, lanes[0]))
            } else {
                cost(function, pack.ty, Op::Vector(lanes))
            };
            gain -= weight.min(self.weight(place)) * i64::from(gathering);
        }
        Some(gain)
    }

    /// Whether a use of a packed value still takes it as a scalar.
    fn needs_scalar(&self, used: &Use) -> bool {
        self.owner(used.user).is_none_or(|user| {
            let is_gathered = |operand: &Operand| match operand {
                Operand::Gathered(lanes) => lanes.contains(&used.value),
                Operand::Packed(_) | Operand::Reordered(..) => false,
            };
            self[user].operands.iter().any(is_gathered)
        })
    }
}

/// A lane's operands as [`cost`] would find the pack's.
struct AsVectors<'a>(&'a Forest<'a>, &'a Pack);

impl Operands for AsVectors<'_> {
    fn ty(&self, value: Value) -> Type {
        vector_type(self.0.function.ty(value), self.1.lanes.len())
    }

    /// It is only asked for the last operand, to learn whether all of its lanes are the same.
    fn op(&self, value: Value) -> Op<'_> {
        let function = self.0.function;
        let is_same = |&lane: &Value| {
            lane == value
                || constant(function, lane).is_some_and(|it| Some(it) == constant(function, value))
        };
        match self.1.operands.last() {
            Some(Operand::Gathered(lanes)) if lanes.iter().all(is_same) => {
                Op::Unary(Opcode::SPLAT, value)
            }
            Some(Operand::Gathered(_) | Operand::Packed(_) | Operand::Reordered(..)) | None => {
                Op::Vector(&self.1.lanes)
            }
        }
    }
}

/// The instructions that go when a lane is packed: itself, and a select's comparison.
fn replaced(function: &Function, lane: Value) -> impl Iterator<Item = Value> + use<> {
    let Op::Select { condition, .. } = function.op(lane) else {
        return [lane].into_iter().chain(None);
    };
    [lane].into_iter().chain(Some(condition))
}

/// Whether lanes with these opcodes can share a pack.
fn can_mix(first: Opcode, second: Opcode) -> bool {
    const PAIRS: [[Opcode; 2]; 2] = [[Opcode::ADD, Opcode::SUB], [Opcode::FADD, Opcode::FSUB]];
    first == second || PAIRS.iter().any(|pair| pair.contains(&first) && pair.contains(&second))
}
