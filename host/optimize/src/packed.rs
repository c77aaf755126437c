//! A function in about a third of its usual memory, and in one allocation.
//!
//! A build holds every function at once, and each is written once and read once. Packing it costs
//! less than the page faults and cache misses that it saves.
//!
//! The bytes start with a *head* for each instruction: its opcode, type and mode. All else is *groups*
//! of four numbers, each a byte of four two-bit length codes, and then the numbers' low bytes.

use flan_plugin_api::ir::{
    Block, BlockId, Convention, Edge, Function, Inlining, Inst, Opcode, Region, Slot, SymbolId,
    Type, Value,
};

type Head = [u8; 3];
/// Where a head has the mode.
const MODE: usize = 2;

type Group = [u32; 4];
/// The first groups have the convention, the inlining and the length of each list.
const HEADER_GROUPS: usize = 2;
const LONGEST_GROUP: usize = 1 + size_of::<Group>();
/// Where each number's length code is, in a group's first byte.
const SHIFTS: [u8; 4] = [0, 2, 4, 6];
/// The bits that a number can have, for each length code.
const MASKS: [u32; 4] = [0, 0xFF, 0xFFFF, u32::MAX];
/// Each group is read as if it were the longest, with one bounds check, so this much follows the last.
const PADDING: usize = LONGEST_GROUP - 1;

/// The bytes of a number with this length code: 0, 1, 2 or 4.
#[inline(always)]
fn length(code: u8) -> usize {
    (1 << code) >> 1
}

#[derive(Debug)]
pub(crate) struct Packed {
    bytes: Box<[u8]>,
    pub symbol: SymbolId,
    pub inst_count: u32,
}

impl Packed {
    pub fn of(function: &Function) -> Self {
        let Function {
            symbol,
            convention,
            inlining,
            results,
            insts,
            blocks,
            edges,
            operands,
            slots,
        } = function;
        let counts = [results.len(), blocks.len(), edges.len(), operands.len(), slots.len()];
        let most_groups = HEADER_GROUPS + insts.len() + counts.iter().sum::<usize>();
        let at = insts.len() * size_of::<Head>();
        let mut writer = Writer { bytes: vec![0; at + most_groups * LONGEST_GROUP + PADDING], at };
        for (head, inst) in writer.bytes.as_chunks_mut().0.iter_mut().zip(insts) {
            *head = [inst.opcode.0, inst.ty.0, inst.mode];
        }

        let [result_count, block_count, edge_count, operand_count, slot_count] =
            counts.map(|count| count as u32);
        writer.put([convention.0.into(), inlining.0.into(), result_count, slot_count]);
        writer.put([block_count, edge_count, operand_count, 0]);
        results.iter().for_each(|ty| writer.put([ty.0.into(), 0, 0, 0]));
        insts.iter().for_each(|inst| writer.put([inst.a, inst.b, inst.c, inst.flag.into()]));
        for block in blocks {
            writer.put([block.start, block.end, block.parameter_count, block.cold.into()]);
        }
        for edge in edges {
            writer.put([edge.target.0, edge.arguments, edge.case as u32, (edge.case >> 32) as u32]);
        }
        for four in operands.chunks(4) {
            writer.put(std::array::from_fn(|index| four.get(index).map_or(0, |value| value.0)));
        }
        slots.iter().for_each(|slot| writer.put([slot.size, slot.align, 0, 0]));
        let bytes = writer.bytes[..writer.at + PADDING].into();
        Self { bytes, symbol: *symbol, inst_count: insts.len() as u32 }
    }

    pub fn unpack(&self) -> Function {
        let (heads, groups) = self.bytes.split_at(self.inst_count as usize * size_of::<Head>());
        let mut reader = Reader { bytes: groups };
        let [convention, inlining, result_count, slot_count] = reader.take();
        let [block_count, edge_count, operand_count, _] = reader.take();
        let results = reader.list(result_count, |[ty, ..]| Type(ty as u8));
        let insts = Vec::from_iter(heads.as_chunks().0.iter().map(|&[opcode, ty, mode]: &Head| {
            let [a, b, c, flag] = reader.take();
            Inst { opcode: Opcode(opcode), ty: Type(ty), mode, flag: flag as u8, a, b, c }
        }));
        let blocks = reader.list(block_count, |[start, end, parameter_count, cold]| Block {
            start,
            end,
            parameter_count,
            cold: cold != 0,
        });
        let edges = reader.list(edge_count, |[target, arguments, low, high]| Edge {
            target: BlockId(target),
            arguments,
            case: u64::from(high) << 32 | u64::from(low),
        });
        let mut operands =
            reader.list(operand_count.div_ceil(4), |four| four.map(Value)).into_flattened();
        operands.truncate(operand_count as usize);
        let slots = reader.list(slot_count, |[size, align, ..]| Slot { size, align });
        Function {
            symbol: self.symbol,
            convention: Convention(convention as u8),
            inlining: Inlining(inlining as u8),
            results: results.into(),
            insts: insts.into(),
            blocks: blocks.into(),
            edges: edges.into(),
            operands: operands.into(),
            slots: slots.into(),
        }
    }

    /// Changes the region of a load or a store.
    pub fn set_region(&mut self, access: Value, region: Region) {
        self.bytes[access.index() * size_of::<Head>() + MODE] = region.0;
    }
}

struct Writer {
    bytes: Vec<u8>,
    at: usize,
}

impl Writer {
    #[inline(always)]
    fn put(&mut self, group: Group) {
        let room: &mut [u8; LONGEST_GROUP] =
            self.bytes[self.at..].first_chunk_mut().expect("there is room for the longest");
        let (mut codes, mut end) = (0, 1);
        for (number, shift) in group.into_iter().zip(SHIFTS) {
            let code = u8::from(number > 0) + u8::from(number > 0xFF) + u8::from(number > 0xFFFF);
            room[end..end + 4].copy_from_slice(&number.to_le_bytes());
            codes |= code << shift;
            end += length(code);
        }
        room[0] = codes;
        self.at += end;
    }
}

struct Reader<'b> {
    bytes: &'b [u8],
}

impl Reader<'_> {
    #[inline(always)]
    fn take(&mut self) -> Group {
        let room: &[u8; LONGEST_GROUP] =
            self.bytes.first_chunk().expect("padding follows the last");
        let (mut group, mut at) = (Group::default(), 1);
        for (number, shift) in group.iter_mut().zip(SHIFTS) {
            let code = room[0] >> shift & 3;
            let word = room[at..].first_chunk().expect("no number is longer");
            *number = u32::from_le_bytes(*word) & MASKS[usize::from(code)];
            at += length(code);
        }
        self.bytes = &self.bytes[at..];
        group
    }

    #[inline(always)]
    fn list<T>(&mut self, count: u32, item: impl Fn(Group) -> T) -> Vec<T> {
        (0..count).map(|_| item(self.take())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_come_back() {
        let numbers = [0, 1, 0xFF, 0x100, 0xFFFF, 0x1_0000, u32::MAX];
        for operand_count in 0..=numbers.len() {
            let pairs = || numbers.into_iter().flat_map(|a| numbers.map(|b| (a, b)));
            let inst =
                |(a, b)| Inst { mode: a as u8, flag: b as u8, a, b, c: !a, ..Inst::default() };
            let edge = |(low, high): (u32, u32)| Edge {
                target: BlockId(high),
                arguments: low,
                case: u64::from(high) << 32 | u64::from(low),
            };
            let block =
                |(start, end)| Block { start, end, parameter_count: end, cold: start > end };
            let function = Function {
                symbol: SymbolId(7),
                convention: Convention::C,
                inlining: Inlining::NEVER,
                results: vec![Type::I8, Type::F64].into(),
                insts: pairs().map(inst).collect(),
                blocks: pairs().map(block).collect(),
                edges: pairs().map(edge).collect(),
                operands: numbers[..operand_count].iter().copied().map(Value).collect(),
                slots: pairs().map(|(size, align)| Slot { size, align }).collect(),
            };
            assert_eq!(Packed::of(&function).unpack(), function);
        }
    }
}
