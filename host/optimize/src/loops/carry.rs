//! Keeps in a register what a loop reads and writes at one address: a parser's position, a global total.
//!
//! ```text
//!                               %first = load [%p]
//! top:                        top(%at):
//!     %at = load [%p]
//!     %next = add %at, 1          %next = add %at, 1
//!     store [%p], %next           store [%p], %next
//!     branch %more, top, done     branch %more, top(%next), done
//! ```
//!
//! The stores stay, so memory is right wherever the loop ends or fails. What goes is the wait of each
//! turn's load for the last turn's store. Every block of the loop gets a parameter for each such place,
//! and the next round of the optimiser drops those that are not needed.

use std::ops::RangeInclusive;

use flan_plugin_api::ir::{BlockId, Builder, Function, Op, Opcode, Value};

use super::{entry_edge, innermost_loops};
use crate::Context;
use crate::address::{Access, is_opaque};
use crate::index::Id;
use crate::shape::Shape;
use crate::splice::Splicer;
use crate::write::Write;

/// Each place holds a register all through the loop.
const MAX_PLACES: usize = 4;
/// In instructions. Each access is compared with each place, and a longer loop hardly waits for one load.
const LONGEST: u32 = 600;

/// An innermost loop, and the places that it is to carry.
struct Carrier {
    blocks: RangeInclusive<BlockId>,
    /// For each place, a load of it.
    places: Vec<Access>,
    /// The loads and stores of them, in order, each with the index of its place.
    accesses: Vec<(Value, usize)>,
}

/// The function with such places carried, if it has any.
pub(crate) fn carry(
    function: &Function,
    context: &dyn Context,
    builder: &mut Builder,
) -> Option<Function> {
    let carriers = innermost_loops(function).filter_map(|it| Carrier::find(function, context, it));
    let mut carriers = carriers.collect::<Vec<_>>().into_iter().peekable();
    carriers.peek()?;
    let (mut splicer, mut block) = (Splicer::new(function, builder), BlockId(0));
    while block.index() < function.blocks.len() {
        match carriers.next_if(|carrier| *carrier.blocks.start() == block.plus(1)) {
            Some(carrier) => {
                carrier.write(&mut splicer, block);
                block = *carrier.blocks.end();
            }
            None => splicer.copy_block(block),
        }
        block = block.plus(1);
    }
    Some(splicer.finish())
}

impl Carrier {
    fn find(
        function: &Function,
        context: &dyn Context,
        blocks: RangeInclusive<BlockId>,
    ) -> Option<Self> {
        let header = function.blocks[blocks.start().index()];
        let (start, end) = (Value(header.start), Value(function.blocks[blocks.end().index()].end));
        let is_fixed = |address: Value| {
            address < start || Shape::of(function.insts[address.index()].opcode).has(Shape::LITERAL)
        };
        let is_fixed_store = |value: Value| {
            function.insts[value.index()].opcode == Opcode::STORE
                && matches!(function.op(value), Op::Store { address, .. } if is_fixed(address))
        };
        let may_gain = !header.cold
            && end.0 - start.0 <= LONGEST
            && entry_edge(function, *blocks.start()).is_some()
            && start.until(end).any(is_fixed_store)
            && start.until(end).all(|value| lets_carry(function.op(value)));
        may_gain.then_some(())?;

        let all = Vec::from_iter(start.until(end).flat_map(|value| Access::of(function, value)));
        let is_same = |place: &Access, other: &Access| {
            other.ty == place.ty && other.start.past(&place.start) == Some(0)
        };
        let is_apart = |place: &Access, other: &Access| {
            other
                .overlaps(place)
                .map_or_else(|| other.is_apart_from(place, function, context), |it| !it)
        };
        // A load that could fault moves only if it was the first thing that the loop did.
        let first_effect = header
            .body()
            .find(|value| Shape::of(function.insts[value.index()].opcode).has(Shape::EFFECT));
        let first_effect = first_effect.unwrap_or(header.terminator());
        let mut places = Vec::<Access>::new();
        for load in all.iter().filter(|it| !it.writes && it.ty.is_some() && is_fixed(it.address)) {
            let mut writes = all.iter().filter(|other| other.writes);
            let is_carried = places.len() < MAX_PLACES
                && !places.iter().any(|place| is_same(place, load))
                && (load.instruction < first_effect || load.is_always_valid(function, context))
                && writes.clone().any(|store| is_same(load, store))
                && writes.all(|store| is_same(load, store) || is_apart(load, store));
            places.extend(is_carried.then(|| load.clone()));
        }
        let accesses = all.iter().filter_map(|access| {
            Some((access.instruction, places.iter().position(|place| is_same(place, access))?))
        });
        let accesses = Vec::from_iter(accesses);
        (!places.is_empty()).then_some(Self { blocks, places, accesses })
    }

    /// Copies the `preheader` and the loop.
    fn write(&self, splicer: &mut Splicer<'_>, preheader: BlockId) {
        let function = splicer.source;
        splicer.copy_up_to_terminator(preheader);
        let mut held = Vec::new();
        for load in &self.places {
            if load.address.0 >= function.blocks[preheader.index()].end {
                splicer.copy(load.address);
            }
            splicer.copy(load.instruction);
            held.push(splicer.get(load.instruction));
        }
        splicer.copy_terminator_passing(preheader, &[held.clone()]);

        let mut accesses = self.accesses.iter().peekable();
        for block in self.blocks.start().until(self.blocks.end().plus(1)) {
            splicer.start_block(block);
            for value in &mut held {
                let ty = splicer.builder.type_of(*value);
                *value = splicer.builder.parameter(ty);
            }
            for value in splicer.work(block) {
                match (accesses.next_if(|access| access.0 == value), function.op(value)) {
                    (Some(&(_, place)), Op::Store { value: stored, .. }) => {
                        held[place] = splicer.get(stored);
                        splicer.copy(value);
                    }
                    (Some(&(_, place)), _) => splicer.define(value, held[place]),
                    (None, _) => splicer.copy(value),
                }
            }
            let terminator = function.blocks[block.index()].terminator();
            let passed = function.op(terminator).edges().map(|edge| {
                if self.blocks.contains(&function.target(edge)) { held.clone() } else { Vec::new() }
            });
            splicer.copy_terminator_passing(block, &Vec::from_iter(passed));
        }
    }
}

/// Whether an instruction writes only what an [`Access`] describes, and its edges can pass values.
fn lets_carry(op: Op<'_>) -> bool {
    !is_opaque(op) && !matches!(op, Op::Switch { .. })
}
