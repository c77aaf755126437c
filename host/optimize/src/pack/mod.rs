//! The straight-line vectoriser: does like arithmetic on neighbouring fields in one vector.
//!
//! It starts from stores to adjacent places ([`seeds`]), and follows their values back for as long
//! as all lanes are made in the same way ([`forest`]). Where that costs less than the scalars, the
//! function is copied with each *pack* of instructions replaced by one, which stands where the last
//! of them stood. So an instruction only ever moves later, and never out of its block.
//!
//! Some lanes of a pack may add where the others subtract, and an operand may be a pack's lanes in another
//! order, as both happen in a rotation or a complex product.
//!
//! Each lane keeps its own operations in their order, so the results are exactly the scalar ones.
//! No byte is read or written that was not before, and no store moves past a check or a call.

mod forest;
mod packable;
mod seeds;

use flan_plugin_api::ir::{BlockId, Builder, Function, Op, Opcode, Pattern, Type, Value};
use rustc_hash::FxHashMap;

use self::forest::{Forest, Operand, PackId};
use crate::Context;
use crate::index::Id;
use crate::splice::Splicer;
use crate::write::{LEAST_VECTOR_BYTES, Write};

/// The function with its packs as vectors, if it has any that pay. Unused scalars are left in it.
pub(crate) fn pack(
    function: &Function,
    context: &dyn Context,
    vector_bytes: u32,
    builder: &mut Builder,
) -> Option<Function> {
    let mut forest = None;
    for block in &function.blocks {
        let seeds = seeds::find(function, block, vector_bytes);
        if seeds.is_empty() {
            continue;
        }
        let forest = forest.get_or_insert_with(|| Forest::new(function, context));
        // The rows of a matrix share their loads, and may pay only together.
        if !forest.try_to_add(&seeds) && seeds.len() > 1 {
            seeds.chunks(1).for_each(|seed| _ = forest.try_to_add(seed));
        }
    }
    let forest = forest.filter(|forest| !forest.packs.is_empty())?;
    let mut writer = PackWriter {
        splicer: Splicer::new(function, builder),
        forest: &forest,
        vectors: FxHashMap::default(),
    };
    let mut parameters = FxHashMap::<_, Vec<_>>::default();
    for id in PackId(0).until(PackId::after(&forest.packs)) {
        if let Op::Parameter { .. } = function.op(forest[id].last) {
            parameters.entry(forest.block_of(forest[id].last)).or_default().push(id);
        }
    }
    for block in writer.splicer.blocks() {
        writer.write_block(block, &parameters);
    }
    Some(writer.splicer.finish())
}

/// The vector for these lanes. Two `f32`s fill one by standing in it twice.
fn vector_type(lane: Type, count: usize) -> Type {
    Type::vector(lane, (lane.bytes() * count as u32).max(LEAST_VECTOR_BYTES))
        .expect("a seed fits a vector")
}

struct PackWriter<'a> {
    splicer: Splicer<'a>,
    forest: &'a Forest<'a>,
    vectors: FxHashMap<PackId, Value>,
}

impl Write for PackWriter<'_> {
    fn builder(&mut self) -> &mut Builder {
        self.splicer.builder
    }
}

impl PackWriter<'_> {
    /// `parameters` lists the packs of each block's parameters, which each become one more.
    fn write_block(&mut self, block: BlockId, parameters: &FxHashMap<BlockId, Vec<PackId>>) {
        let (forest, function) = (self.forest, self.splicer.source);
        let packs_of = |block| parameters.get(&block).into_iter().flatten().copied();
        self.splicer.start_block(block);
        for id in packs_of(block) {
            let vector = self.builder().parameter(forest[id].ty);
            self.vectors.insert(id, vector);
        }
        packs_of(block).for_each(|id| self.define_lanes(id));

        for value in self.splicer.work(block) {
            let owner = forest.owner(value);
            // Other users of a load keep it, which is cheaper than taking a lane out.
            if owner.is_none() || matches!(function.op(value), Op::Load { .. }) {
                self.splicer.copy(value);
            }
            if let Some(id) = owner.filter(|&id| forest[id].last == value) {
                self.write_pack(id);
            }
        }

        let edges = function.op(function.blocks[block.index()].terminator()).edges();
        let extra = edges.map(|edge| {
            let target = function.target(edge);
            let position = || forest.edges_to(target).iter().position(|&(other, _)| other == edge);
            let operands = packs_of(target)
                .map(|id| &forest[id].operands[position().expect("it leads there")]);
            operands.map(|operand| self.operand(operand)).collect()
        });
        let extra: Vec<_> = extra.collect();
        self.splicer.copy_terminator_passing(block, &extra);
    }

    fn write_pack(&mut self, id: PackId) {
        let (pack, function) = (&self.forest[id], self.splicer.source);
        let operands: Vec<_> = pack.operands.iter().map(|operand| self.operand(operand)).collect();
        let is_half = pack.lanes.len() < pack.ty.lanes() as usize;
        let vector = match function.op(pack.lanes[0]) {
            Op::Binary(opcode, ..) => {
                let first = self.binary(opcode, operands[0], operands[1]);
                pack.other_opcode(function).map_or(first, |other| {
                    let second = self.binary(other, operands[0], operands[1]);
                    let count = pack.ty.lanes();
                    let is_other = |lane: &Value| function.insts[lane.index()].opcode == other;
                    let lanes = pack.lanes.iter().cycle().zip(0..count);
                    let pattern = Pattern::new(
                        lanes.map(|(lane, at)| at + count * u32::from(is_other(lane))),
                    );
                    self.write(pack.ty, Op::Shuffle { left: first, right: second, pattern })
                })
            }
            Op::Unary(opcode, _) => self.write(pack.ty, Op::Unary(opcode, operands[0])),
            Op::Select { condition, .. } => {
                let Op::Compare(condition, ..) = function.op(condition) else {
                    unreachable!("it was packed")
                };
                let condition = self.compare(condition, operands[2], operands[3]);
                self.select(condition, operands[0], operands[1])
            }
            Op::Load { address, offset, .. } => {
                let mut loaded = self.load(
                    if is_half { Type::F64 } else { pack.ty },
                    self.splicer.get(address),
                    offset,
                );
                self.builder().set_region(pack.region(function));
                if is_half {
                    loaded = self.convert(Opcode::SPLAT, Type::F64X2, loaded);
                }
                let vector = self.convert(Opcode::BITCAST, pack.ty, loaded);
                self.vectors.insert(id, vector);
                return;
            }
            Op::Store { address, offset, .. } => {
                let mut value = operands[0];
                if is_half {
                    let vector = self.convert(Opcode::BITCAST, Type::F64X2, value);
                    value = self.write(Type::F64, Op::Extract { vector, lane: 0 });
                }
                self.store(self.splicer.get(address), offset, value);
                return self.builder().set_region(pack.region(function));
            }
            op => unreachable!("{op:?} is never packed"),
        };
        self.vectors.insert(id, vector);
        self.define_lanes(id);
    }

    /// Gives the users that are in no pack their scalars.
    fn define_lanes(&mut self, id: PackId) {
        let (pack, vector) = (&self.forest[id], self.vectors[&id]);
        for (&old, lane) in pack.lanes.iter().zip(0..) {
            let scalar = self.write(pack.ty.lane(), Op::Extract { vector, lane });
            self.splicer.define(old, scalar);
        }
    }

    fn operand(&mut self, operand: &Operand) -> Value {
        match operand {
            Operand::Packed(id) => self.vectors[id],
            Operand::Reordered(id, order) => {
                let (vector, ty) = (self.vectors[id], self.forest[*id].ty);
                let pattern = Pattern::new(order.iter().copied().cycle().take(ty.lanes() as usize));
                self.write(ty, Op::Shuffle { left: vector, right: vector, pattern })
            }
            Operand::Gathered(lanes) => {
                let ty = vector_type(self.splicer.source.ty(lanes[0]), lanes.len());
                let scalars = lanes
                    .iter()
                    .cycle()
                    .take(ty.lanes() as usize)
                    .map(|&lane| self.splicer.get(lane));
                let scalars: Vec<_> = scalars.collect();
                self.write(ty, Op::Vector(&scalars))
            }
        }
    }
}
