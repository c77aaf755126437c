//! Turns the body of a counted loop into a [`Graph`], its stores and its reductions.
//!
//! Every block gets a mask of the turns that run it, and its parameters become selects. All of the
//! arithmetic then runs in all turns, which is harmless, since only division by a constant is
//! taken. Loads and stores are for [`memory`](super::memory).

use flan_plugin_api::ir::{BinaryOp, BlockId, Condition, EdgeId, Op, Opcode, Type, UnaryOp, Value};

use super::graph::{Graph, LaneId, LaneKind};
use super::memory::{Memory, Store};
use super::reduction::Reduction;
use crate::address::constant;
use crate::draft::Bounds;
use crate::index::Id;
use crate::loops::counted::{Counted, Evolution};
use crate::shape::Shape;

/// Each case of a switch costs a comparison, and a select for each value that it changes.
const MAX_CASES: u32 = 8;

/// The turns that get somewhere. `None` is all of them.
pub(super) type Reach = Option<LaneId>;

pub(super) struct Turn {
    pub graph: Graph,
    pub stores: Vec<Store>,
    pub reductions: Vec<Reduction>,
    /// For each access, the instruction at which the vector loop makes it.
    pub times: Vec<Value>,
    /// Values that are taken to be small, so that they fit narrow lanes. The guard tests them.
    pub assumptions: Vec<(Value, Bounds)>,
    /// Some load reads a little of the next turn's element, so the last turn must be a scalar one.
    pub reads_ahead: bool,
}

struct Flattener<'a> {
    counted: &'a Counted<'a>,
    graph: Graph,
    memory: Memory<'a>,
    /// For each varying value that has been read.
    lanes: Vec<Option<LaneId>>,
    /// The edges so far, each with the turns that take it.
    edges: Vec<(EdgeId, Reach)>,
    assumptions: Vec<(Value, Bounds)>,
}

impl Turn {
    pub fn of(counted: &Counted<'_>) -> Option<Self> {
        let mut flattener = Flattener {
            counted,
            graph: Graph::default(),
            memory: Memory::new(counted)?,
            lanes: vec![None; counted.position(counted.end)],
            edges: Vec::new(),
            assumptions: Vec::new(),
        };
        for block in counted.blocks() {
            flattener.read_block(block)?;
        }
        let varying = counted
            .carried()
            .filter(|&(parameter, _)| counted.evolution(parameter) == Evolution::Varying);
        let reductions = varying.map(|(parameter, next)| {
            let lane = flattener.lane(next)?;
            Reduction::of(&mut flattener.graph, parameter, next, lane)
        });
        let reductions = reductions.collect::<Option<_>>()?;
        let Flattener {
            graph, memory: Memory { stores, times, reads_ahead, .. }, assumptions, ..
        } = flattener;
        let uses_a_total =
            stores.iter().flat_map(Store::operands).any(|lane| graph[lane].is_carried);
        (!uses_a_total).then_some(Self {
            graph,
            stores,
            reductions,
            times,
            assumptions,
            reads_ahead,
        })
    }
}

impl Flattener<'_> {
    fn read_block(&mut self, block: BlockId) -> Option<()> {
        let (counted, function) = (self.counted, self.counted.function);
        let source = function.blocks[block.index()];
        let incoming: Vec<_> = self
            .edges
            .iter()
            .copied()
            .filter(|&(edge, _)| function.target(edge) == block)
            .collect();
        let reach = if counted.always_reaches(|other| other == block) {
            None
        } else {
            let masks = incoming.iter().map(|&(_, reach)| reach).collect::<Option<Vec<_>>>();
            masks.and_then(|masks| {
                masks.into_iter().reduce(|all, one| self.graph.binary(Opcode::OR, all, one))
            })
        };
        for value in Value(source.start).until(source.terminator()) {
            if counted.evolution(value) != Evolution::Varying {
                continue;
            }
            let ty = function.ty(value);
            // A value without lanes is left out, which matters only if something needed uses it. An
            // effect never is, but for the checks, which the guard proves.
            self.lanes[counted.position(value)] = match function.op(value) {
                Op::FailIf { .. } => None,
                Op::Store { value: stored, .. } => {
                    let stored = self.lane(stored)?;
                    self.memory.store(&mut self.graph, value, reach, stored)?;
                    None
                }
                _ if Shape::of(function.insts[value.index()].opcode).has(Shape::EFFECT) => {
                    return None;
                }
                _ if !ty.is_integer() && !ty.is_float() => None,
                Op::Load { .. } => self.memory.load(&mut self.graph, value, reach),
                Op::Parameter { .. } if block == counted.header => {
                    Some(self.graph.add(ty, LaneKind::Carried(value)))
                }
                Op::Parameter { .. } => self.merge(&incoming, (value.0 - source.start) as usize),
                op => self.arithmetic(ty, op),
            };
        }
        if block == counted.latch {
            Some(())
        } else {
            self.leave(function.op(source.terminator()), reach)
        }
    }

    fn leave(&mut self, terminator: Op<'_>, reach: Reach) -> Option<()> {
        let mut ways = Vec::new();
        if let Op::Jump(edge) = terminator {
            self.edges.push((edge, reach));
        } else if let Op::Branch { condition, if_true, if_false } = terminator {
            let mask = self.mask(condition)?;
            ways.extend([(if_true, mask), (if_false, self.graph.not(mask))]);
        } else {
            let Op::Switch { value, default, cases: ..=MAX_CASES } = terminator else {
                return None;
            };
            let value = self.lane(value)?;
            for edge in terminator.edges().skip(1) {
                let case = self.counted.function.edges[edge.index()].case;
                let case = self.graph.constant(self.graph[value].ty, case);
                ways.push((edge, self.graph.compare(Condition::EQ, value, case)));
            }
            let any = ways
                .iter()
                .map(|way| way.1)
                .reduce(|all, one| self.graph.binary(Opcode::OR, all, one))?;
            ways.push((default, self.graph.not(any)));
        }
        for (edge, mask) in ways {
            let mask = reach.map_or(mask, |reach| self.graph.binary(Opcode::AND, reach, mask));
            self.edges.push((edge, Some(mask)));
        }
        Some(())
    }

    /// A block's parameter: the argument of whichever edge a turn took.
    fn merge(&mut self, incoming: &[(EdgeId, Reach)], position: usize) -> Option<LaneId> {
        let mut merged = None;
        for &(edge, reach) in incoming {
            let argument = self.lane(self.counted.function.arguments(edge)[position])?;
            merged = Some(match merged.zip(reach) {
                Some((otherwise, mask)) => self.graph.select(mask, argument, otherwise),
                None => argument,
            });
        }
        merged
    }

    fn lane(&mut self, value: Value) -> Option<LaneId> {
        let function = self.counted.function;
        let ty = Some(function.ty(value)).filter(|ty| ty.is_integer() || ty.is_float())?;
        match (self.counted.evolution(value), function.op(value)) {
            (_, Op::Constant(bits)) => Some(self.graph.constant(ty, bits)),
            (Evolution::Varying, _) => self.lanes[self.counted.position(value)],
            // Seen as an extension, it is known to fit the narrower lanes.
            (_, Op::Unary(extend @ (Opcode::SEXT | Opcode::ZEXT), narrow)) => {
                let narrow = self.lane(narrow)?;
                Some(self.graph.resize(ty, narrow, extend == Opcode::SEXT))
            }
            (Evolution::Invariant, _) => Some(self.graph.add(ty, LaneKind::Uniform(value))),
            (Evolution::Affine(_), _) => Some(self.graph.add(ty, LaneKind::Ramp(value))),
        }
    }

    /// As [`Self::lane`], where lanes of 64 bits would be slow. An `i64` that the guard can test,
    /// such as the loop's counter, is taken to fit 32 bits.
    fn small_lane(&mut self, value: Value, signed: bool) -> Option<LaneId> {
        let lane = self.lane(value)?;
        let kind = self.graph[lane].kind;
        if self.graph[lane].ty != Type::I64
            || !matches!(kind, LaneKind::Uniform(_) | LaneKind::Ramp(_))
        {
            return Some(lane);
        }
        let bounds = if signed { Bounds::full(Type::I32) } else { Bounds::up_to(i32::MAX.into()) };
        if !self.assumptions.contains(&(value, bounds)) {
            self.assumptions.push((value, bounds));
        }
        let narrow = self.graph.add(Type::I32, kind);
        Some(self.graph.add_within(
            Type::I64,
            LaneKind::Resize { operand: narrow, signed },
            Some(bounds),
        ))
    }

    fn mask(&mut self, test: Value) -> Option<LaneId> {
        let truth = self.lane(test)?;
        Some(self.graph.mask(truth))
    }

    fn arithmetic(&mut self, ty: Type, op: Op<'_>) -> Option<LaneId> {
        Some(match op {
            Op::Binary(opcode, left, right) => self.binary(opcode, ty, left, right)?,
            Op::Unary(opcode, operand) => self.unary(opcode, ty, operand)?,
            Op::Compare(condition, left, right) => {
                let mut lanes = [self.lane(left)?, self.lane(right)?];
                // What is compared with a small number is nearly always small too.
                let is_small = |lane: LaneId| self.graph[lane].bounds.fits(Type::I32);
                if is_small(lanes[0]) != is_small(lanes[1]) {
                    lanes = [self.small_lane(left, true)?, self.small_lane(right, true)?];
                }
                let mask = self.graph.compare(condition, lanes[0], lanes[1]);
                self.graph.truth(ty, mask)
            }
            Op::Select { condition, if_true, if_false } => {
                let (mask, if_true, if_false) =
                    (self.mask(condition)?, self.lane(if_true)?, self.lane(if_false)?);
                self.graph.select(mask, if_true, if_false)
            }
            Op::Constant(_)
            | Op::SymbolAddress(_)
            | Op::SlotAddress(_)
            | Op::Element { .. }
            | Op::Vector(_)
            | Op::Extract { .. }
            | Op::Insert { .. }
            | Op::Shuffle { .. }
            | Op::Reduce(..)
            | Op::Parameter { .. }
            | Op::Load { .. }
            | Op::Store { .. }
            | Op::Copy { .. }
            | Op::Zero { .. }
            | Op::Atomic { .. }
            | Op::Call(_)
            | Op::ByValue { .. }
            | Op::Result(_)
            | Op::CallIf { .. }
            | Op::FailIf { .. }
            | Op::Jump(_)
            | Op::Branch { .. }
            | Op::Switch { .. }
            | Op::Return(_)
            | Op::Unreachable => return None,
        })
    }

    fn binary(&mut self, opcode: Opcode, ty: Type, left: Value, right: Value) -> Option<LaneId> {
        use BinaryOp::*;
        let number = constant(self.counted.function, right);
        Some(match opcode.binary() {
            Sdiv | Udiv | Srem | Urem => {
                let divisor = number.filter(|&divisor| divisor > 0)?;
                let signed = matches!(opcode, Opcode::SDIV | Opcode::SREM);
                // Bytes have no multiplication to divide by.
                let wide = if ty == Type::I8 { Type::I16 } else { ty };
                let dividend = self.small_lane(left, signed)?;
                let dividend = self.graph.resize(wide, dividend, signed);
                let result = self.graph.binary_with(opcode, dividend, divisor as u64);
                self.graph.resize(ty, result, signed)
            }
            Shl | Ushr | Sshr | Rotl if let Some(count) = number => {
                let left = self.lane(left)?;
                self.graph.binary_with(opcode, left, count as u64 % u64::from(ty.bits()))
            }
            Add | Sub | Mul | And | Or | Xor | Shl | Ushr | Sshr | Rotl | Fadd | Fsub | Fmul
            | Fdiv | Smin | Smax | Umin | Umax | Fmin | Fmax => {
                let (left, right) = (self.lane(left)?, self.lane(right)?);
                self.graph.binary(opcode, left, right)
            }
        })
    }

    fn unary(&mut self, opcode: Opcode, ty: Type, operand: Value) -> Option<LaneId> {
        use UnaryOp::*;
        let lane = self.lane(operand)?;
        Some(match opcode.unary() {
            Neg | Not | Popcount | Fneg | Fabs | Sqrt | Floor | Ceil => {
                self.graph.add(ty, LaneKind::Unary(opcode, lane))
            }
            Sext | Zext | Trunc => self.graph.resize(ty, lane, opcode == Opcode::SEXT),
            FloatResize | Bitcast => self.graph.add(ty, LaneKind::Convert(opcode, lane)),
            SintToFloat | UintToFloat => {
                // Signed lanes of 32 bits are the only ones that convert in one instruction.
                let signed = opcode == Opcode::SINT_TO_FLOAT;
                let lane = self.small_lane(operand, signed)?;
                let (from, bounds) = (self.graph[lane].ty, self.graph[lane].bounds);
                let fits =
                    from.bytes() < 4 || bounds.fits(Type::I32) && (signed || bounds.low >= 0);
                let kind = if fits {
                    LaneKind::Convert(
                        Opcode::SINT_TO_FLOAT,
                        self.graph.resize(Type::I32, lane, signed),
                    )
                } else {
                    LaneKind::Convert(opcode, lane)
                };
                self.graph.add(ty, kind)
            }
            FloatToSint | FloatToUint if ty.bytes() < 4 => {
                // Saturating to 32 bits and then to fewer is the same as saturating once.
                let range = match opcode == Opcode::FLOAT_TO_SINT {
                    true => Bounds::full(ty),
                    false => Bounds::up_to(ty.truncate(u64::MAX) as i64),
                };
                let wide =
                    self.graph.add(Type::I32, LaneKind::Convert(Opcode::FLOAT_TO_SINT, lane));
                let wide = self.graph.binary_with(Opcode::SMAX, wide, range.low as u64);
                let wide = self.graph.binary_with(Opcode::SMIN, wide, range.high as u64);
                self.graph.resize(ty, wide, true)
            }
            FloatToSint | FloatToUint => self.graph.add(ty, LaneKind::Convert(opcode, lane)),
            Abs | Splat | SignBits => return None,
        })
    }
}
