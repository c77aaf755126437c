//! Decides which values a loop keeps in registers, and moves spills out of it.
//!
//! The header first takes the values that the loop uses most. If one must be evicted later after
//! all, history is rewritten instead of code being added to the loop: the header and the snapshots
//! since are told that the value was in its slot all along, and the entry edges will store it.
//! Each register's value is rewritten at most twice for each loop, so the cost stays linear.
//!
//! That is sound because no code has been written for the edges into an open loop, and because a
//! value is only taken out of the snapshots of a loop whose code has not read it.

use flan_plugin_api::ir::{Block, Value};

use super::Allocator;
use super::file::RegisterFile;
use super::joins::Arrival;
use crate::flow::Loop;
use crate::registers::{Register, Registers, is_in_float_register};

/// How many of a loop's first uses are weighed. It bounds the cost of deep nests of long loops.
const USES_WEIGHED: usize = 1024;
/// A value that is used on fewer of the turns than this is not loaded in advance.
const WORTH_LOADING: f32 = 0.1;
/// A use of a constant or address counts for this much, since remaking one is cheap.
const REMATERIALIZED_SHARE: f32 = 0.5;
/// How many registers of each class a header always leaves for the loop's own values.
const LEFT_FREE: u32 = 2;
/// How many of a loop's first instructions are searched for its greatest need of registers.
const PRESSURE_WINDOW: usize = 256;
/// With no more candidates than this, registers are plenty, and that search is skipped.
const FEW_CANDIDATES: usize = 6;
/// Code that runs on fewer of a loop's entries than this makes its own spills, as a cold call does.
const RARE_SHARE: f32 = 0.25;

/// A loop around the current block.
#[derive(Clone, Copy)]
struct OpenLoop {
    extent: Loop,
    /// The position after its header's parameters.
    parameters_end: u32,
    /// Its header's state, as an index in the snapshots. All later ones are the loop's own.
    header: usize,
}

/// A value that could be in a register at a header.
#[derive(Clone, Copy)]
struct Candidate {
    value: Value,
    weight: f32,
    /// Where the base edge has it.
    given: Registers,
    dirty: bool,
    /// It is to get one of these registers, or none if this is empty.
    allowed: Registers,
}

#[derive(Default)]
pub(super) struct Loops {
    open: Vec<OpenLoop>,
    candidates: Vec<Candidate>,
}

impl Allocator<'_> {
    /// Turns the registers at the end of the base edge into those at the top of the loop.
    pub(super) fn open_loop(&mut self, block: &Block, base: &Arrival) {
        let extent = &self.flow.loops[self.block_flow.innermost as usize];
        let parameters_end = block.start + block.parameter_count;
        let mut candidates = std::mem::take(&mut self.tables.loops.candidates);
        self.find_candidates(&mut candidates, block, base, extent);
        candidates.sort_by(|first, second| second.weight.total_cmp(&first.weight));
        self.share_registers(&mut candidates, extent);
        let header = self.assign_registers(&candidates, extent);
        self.tables.loops.candidates = candidates;

        // What is left out is given up as often as the loop is entered, not as often as it turns.
        let frequency = self.block_flow.frequency;
        self.block_flow.frequency = self.flow.edge_frequencies[base.edge.index()];
        for register in self.file.occupied {
            if header.find(self.file.value(register), register).is_none() {
                self.evict_on_edges(register);
            }
        }
        self.block_flow.frequency = frequency;

        let open =
            OpenLoop { extent: *extent, parameters_end, header: self.tables.snapshots.len() };
        self.tables.loops.open.push(open);
        self.tables.snapshots.push(header);
        (self.file, self.innermost) = (header, extent);
        for register in header.occupied {
            self.values[header.value(register).index()].register = register;
        }
        self.aim_for_header();
    }

    /// Writes the code of the innermost loop's entry and back edges.
    pub(super) fn close_loop(&mut self) {
        let closed = self.tables.loops.open.pop().expect("a loop is open");
        let header = self.tables.snapshots[closed.header];
        self.connect_arrivals(closed.extent.header, &header);
        self.innermost = &self.flow.loops[closed.extent.parent as usize];
        self.aim_for_header();
    }

    /// Steers the values of the innermost loop's header, and those that flow into its parameters,
    /// to the registers that its back edges need them in.
    fn aim_for_header(&mut self) {
        self.reserved = Registers::NONE;
        let Some(open) = self.tables.loops.open.last() else { return };
        let header = &self.tables.snapshots[open.header];
        self.reserved = header.occupied;
        for register in header.occupied {
            let state = &mut self.values[header.value(register).index()];
            (state.leader, state.preferred) = (0, register.set());
        }
    }

    /// Lists the parameters, what is in registers, and what the loop uses from before it.
    fn find_candidates(
        &mut self,
        candidates: &mut Vec<Candidate>,
        block: &Block,
        base: &Arrival,
        extent: &Loop,
    ) {
        candidates.clear();
        let candidate = |value, given: Option<Register>, dirty| Candidate {
            value,
            weight: 0.0,
            given: given.map_or(Registers::NONE, Register::set),
            dirty,
            allowed: Registers::NONE,
        };
        for (parameter, &argument) in block.parameters().zip(self.function.arguments(base.edge)) {
            if self.values[parameter.index()].end != 0 {
                candidates.push(candidate(parameter, self.argument_register(argument, base), true));
            }
        }
        for register in self.file.occupied {
            let dirty = self.file.dirty.has(register);
            candidates.push(candidate(self.file.value(register), Some(register), dirty));
        }
        // A tiny weight marks those that are listed already.
        candidates.iter().for_each(|it| self.values[it.value.index()].weight = f32::MIN_POSITIVE);

        let parameters_end = block.start + block.parameter_count;
        let stop = self.uses.len().saturating_sub(USES_WEIGHED);
        for index in extent.header as usize..=extent.last_block as usize {
            let bounds = self.uses_from;
            let (first, end) = (bounds[index + 1] as usize, bounds[index] as usize);
            if end <= stop || index - extent.header as usize > USES_WEIGHED {
                break;
            }
            let frequency = self.flow.blocks[index].frequency;
            for used in &self.uses[first.max(stop)..end] {
                if used.value.0 < parameters_end && !used.weak {
                    let state = &mut self.values[used.value.index()];
                    if state.weight == 0.0 {
                        candidates.push(candidate(used.value, None, false));
                    }
                    state.weight += frequency;
                }
            }
        }

        for candidate in candidates {
            let state = &mut self.values[candidate.value.index()];
            candidate.weight = std::mem::take(&mut state.weight);
            if candidate.value.0 >= block.start {
                // In memory, a parameter would be stored on each turn as well.
                candidate.weight += extent.frequency;
            } else if self.insts.is_rematerialized(candidate.value) {
                candidate.weight *= REMATERIALIZED_SHARE;
            } else if state.next_use <= extent.end && !candidate.given.is_empty() {
                candidate.weight += WORTH_LOADING * extent.frequency;
            }
        }
    }

    /// Decides, heaviest first, who gets a register, and who one that the loop does not clobber.
    fn share_registers(&self, candidates: &mut [Candidate], extent: &Loop) {
        let classes = [Registers::GENERAL, Registers::FLOAT];
        // For each class, how many registers are `left` to give, how many of those the loop does not
        // clobber, and how many its own values can `spare` for values from before it.
        let mut left = classes.map(|class| class.size() - LEFT_FREE);
        let mut safe_left = classes.map(|class| (class & !extent.clobbers).size());
        let pressure =
            if candidates.len() > FEW_CANDIDATES { self.pressure(extent) } else { [0; 2] };
        let mut spare = [0, 1].map(|index| classes[index].size().saturating_sub(pressure[index]));
        let calls = extent.clobbers == Registers::VOLATILE;
        for candidate in candidates {
            let index = usize::from(is_in_float_register(self.insts.ty(candidate.value)));
            let is_parameter = candidate.value.0 >= extent.start;
            if left[index] == 0
                || (!is_parameter && spare[index] == 0)
                || candidate.weight < WORTH_LOADING * extent.frequency
            {
                continue;
            }
            let exposed =
                !calls || !is_parameter || self.values[candidate.value.index()].crosses_call;
            if exposed && safe_left[index] != 0 {
                safe_left[index] -= 1;
                candidate.allowed = classes[index] & !extent.clobbers;
            } else if is_parameter {
                candidate.allowed = classes[index];
            } else {
                continue;
            }
            left[index] -= 1;
            spare[index] -= u32::from(!is_parameter);
        }
    }

    /// The most general and float values, of those defined in a loop, that are live at once in a
    /// usual turn. Values from before the loop are cheaper to leave in memory than these are.
    fn pressure(&self, extent: &Loop) -> [u32; 2] {
        let mut ending = [[0u8; 2]; PRESSURE_WINDOW];
        let (mut live, mut most) = ([0u32; 2], [0; 2]);
        for index in extent.header as usize..=extent.last_block as usize {
            let block = &self.function.blocks[index];
            let usual = extent.is_usual(self.flow.blocks[index].frequency);
            for position in block.start..block.end {
                let Some(ended) = ending.get((position - extent.start) as usize) else {
                    return most;
                };
                live = [0, 1].map(|class| live[class] - u32::from(ended[class]));
                let (value, end) = (Value(position), self.values[position as usize].end);
                if end != 0 && !self.insts.is_rematerialized(value) {
                    let class = usize::from(is_in_float_register(self.insts.ty(value)));
                    live[class] += 1;
                    most[class] = most[class].max(if usual { live[class] } else { 0 });
                    if let Some(ending) = ending.get_mut((end - extent.start) as usize) {
                        ending[class] = ending[class].saturating_add(1);
                    }
                }
            }
        }
        most
    }

    /// Gives each winner a register, its present one where possible.
    fn assign_registers(&mut self, candidates: &[Candidate], extent: &Loop) -> RegisterFile {
        let mut header = RegisterFile::EMPTY;
        let winners = |safe: bool| {
            candidates.iter().filter(move |it| {
                !it.allowed.is_empty() && (it.allowed & extent.clobbers).is_empty() == safe
            })
        };
        for safe in [true, false] {
            for it in winners(safe) {
                if let Some(register) = (it.given & it.allowed & !header.occupied).lowest() {
                    header.insert(register, it.value, it.dirty);
                }
            }
            for it in winners(safe) {
                if it.given.lowest().is_none_or(|given| header.value(given) != it.value) {
                    let free = (it.allowed & !header.occupied).preferring(!self.file.occupied);
                    let free = self.ordinary(free.preferring(self.preferred(it.value)));
                    let register =
                        free.highest().expect("there are no more winners than registers");
                    header.insert(register, it.value, it.dirty);
                    self.out.frame.note_use(register);
                }
            }
        }
        // Those that the loop hardly uses stay where they are: evicting them later costs no more.
        for it in candidates.iter().filter(|it| it.weight < WORTH_LOADING * extent.frequency) {
            if let Some(register) = (it.given & !extent.clobbers & !header.occupied).lowest() {
                header.insert(register, it.value, it.dirty);
            }
        }
        header
    }

    /// Whether the innermost loop's back edges need a value in a register.
    pub(super) fn is_held_by_loop(&self, value: Value) -> bool {
        self.tables.loops.open.last().is_some_and(|open| self.is_held_by(open, value))
    }

    fn is_held_by(&self, open: &OpenLoop, value: Value) -> bool {
        let likely = self.values[value.index()].register;
        self.tables.snapshots[open.header].find(value, likely).is_some()
    }

    /// Prepares for a value to leave its register. Returns whether it now counts as having been
    /// stored before a loop.
    #[inline]
    pub(super) fn spill_before_loop(&mut self, value: Value, dirty: bool) -> bool {
        // The loops in which it has not been read need never have had it in a register.
        let (mut absent_from, mut clean_from, mut unread) = (None, None, true);
        for open in self.tables.loops.open.iter().rev() {
            let is_rare = self.block_flow.frequency < RARE_SHARE * open.extent.entries;
            if value.0 >= open.parameters_end || is_rare {
                break;
            }
            unread = unread
                && self.values[value.index()].seen < open.extent.start
                && open.extent.is_usual(self.block_flow.frequency)
                && self.is_held_by(open, value);
            if unread {
                absent_from = Some(open.header);
            } else if !dirty {
                break;
            }
            if unread || value.0 < open.extent.start {
                clean_from = Some(open.header);
            }
        }
        let Some(clean_from) = clean_from else { return false };
        let mut likely = self.values[value.index()].register;
        for (index, snapshot) in self.tables.snapshots.iter_mut().enumerate().skip(clean_from) {
            let Some(register) = snapshot.find(value, likely) else { continue };
            if absent_from.is_some_and(|first| index >= first) {
                snapshot.remove(register);
            } else {
                snapshot.dirty &= !register.set();
            }
            likely = register;
        }
        let innermost = self.tables.loops.open.last().expect("one was found");
        self.reserved = self.tables.snapshots[innermost.header].occupied;
        true
    }
}
