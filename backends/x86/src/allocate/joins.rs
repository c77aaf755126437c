//! Chooses what the registers hold on entry to a block, and writes each edge's code to get there.
//!
//! Blocks are entered in order, so every forward edge has arrived by then. On entry, a register holds
//! only a value that is live there, and is dirty if it is on any edge that has it in a register.

use flan_plugin_api::ir::{Block, EdgeId, Function, Value};

use super::Allocator;
use super::file::RegisterFile;
use crate::layout::Exit;
use crate::registers::{REGISTER_COUNT, Register, Registers};

/// A block takes over the registers of the edge with the best score: its frequency, times the number
/// of values that it has in registers plus a bonus. Code on a conditional edge would need a jump of its
/// own, so that has the larger bonus.
const PLAIN_EDGE_BONUS: u32 = 8;
const CONDITIONAL_EDGE_BONUS: u32 = 10;
/// A value keeps its register at a join unless this share of the runs would have to load it. The
/// second is for one that the block itself reads.
const MOST_MISSED: f32 = 0.45;
const MOST_MISSED_IF_WANTED: f32 = 0.75;

/// An edge whose source has been compiled, and whose own code has yet to be written.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub edge: EdgeId,
    /// The registers at its source, as an index in the snapshots.
    pub snapshot: u32,
    /// Code on it would need a jump of its own.
    conditional: bool,
    /// The arrival before it at the same block.
    previous: Option<u32>,
}

#[derive(Default)]
pub(super) struct Joins {
    arrivals: Vec<Arrival>,
    /// For each block, its latest arrival.
    latest: Vec<Option<u32>>,
}

impl Joins {
    pub fn start(&mut self, function: &Function) {
        self.arrivals.clear();
        self.latest.clear();
        self.latest.resize(function.blocks.len(), None);
    }

    fn arrivals(&self, block: u32) -> impl Iterator<Item = &Arrival> {
        let get = |index: Option<u32>| index.map(|index| &self.arrivals[index as usize]);
        std::iter::successors(get(self.latest[block as usize]), move |it| get(it.previous))
    }
}

impl Allocator<'_> {
    /// Records the registers for the current terminator's edges, and writes those that close loops.
    pub fn leave_block(&mut self) {
        (self.locked, self.dying) = (Registers::NONE, Registers::NONE);
        let edges = self.block_flow.edges();
        if edges.len() != 0 {
            let snapshot = self.tables.snapshots.len() as u32;
            self.tables.snapshots.push(self.file);
            let (joins, conditional) = (&mut self.tables.joins, edges.len() > 1);
            for edge in edges {
                let latest = &mut joins.latest[self.function.target(edge).index()];
                let previous = latest.replace(joins.arrivals.len() as u32);
                joins.arrivals.push(Arrival { edge, snapshot, conditional, previous });
            }
        }
        while self.innermost.last_block == self.block && self.innermost.header != 0 {
            self.close_loop();
        }
    }

    /// Moves on to the next block, and writes the edges into it, unless it is a loop's header.
    pub fn enter_block(&mut self, block: &Block) {
        self.block += 1;
        (self.current, self.block_flow) =
            (Value(block.start), self.flow.blocks[self.block as usize]);
        let base = self.best_arrival();
        let single = self.tables.joins.arrivals(self.block).nth(1).is_none();
        self.file = self.tables.snapshots[base.snapshot as usize];
        let entry = &self.entries[self.block as usize];
        for register in self.file.occupied {
            let value = self.file.value(register);
            let state = &mut self.values[value.index()];
            if state.is_live_at(value, entry) {
                state.register = register;
            } else {
                self.file.remove(register);
            }
        }
        if !single {
            self.merge_arrivals();
        }
        if self.block_flow.is_header() {
            self.open_loop(block, &base);
        } else if !single || block.parameter_count != 0 {
            self.place_parameters(block, &base);
            let file = self.file;
            self.connect_arrivals(self.block, &file);
        }
    }

    /// The edge whose registers the block starts from, so that it needs the least code.
    #[inline]
    fn best_arrival(&self) -> Arrival {
        let score = |arrival: &Arrival| {
            let held = self.tables.snapshots[arrival.snapshot as usize].occupied.size();
            let bonus = if arrival.conditional { CONDITIONAL_EDGE_BONUS } else { PLAIN_EDGE_BONUS };
            self.flow.edge_frequencies[arrival.edge.index()] * (held + bonus) as f32
        };
        let arrivals = self.tables.joins.arrivals(self.block);
        let best =
            arrivals.reduce(|best, next| if score(next) > score(best) { next } else { best });
        *best.expect("every block is reachable")
    }

    /// Gives up values that most paths would have to load, and spares every path a store.
    fn merge_arrivals(&mut self) {
        let mut missed = [0.0; REGISTER_COUNT];
        let (mut total, mut missing) = (0.0, Registers::NONE);
        for arrival in self.tables.joins.arrivals(self.block) {
            let snapshot = &self.tables.snapshots[arrival.snapshot as usize];
            let frequency = self.flow.edge_frequencies[arrival.edge.index()];
            total += frequency;
            for register in self.file.occupied {
                match snapshot.find(self.file.value(register), register) {
                    Some(found) if snapshot.dirty.has(found) => self.file.dirty |= register.set(),
                    Some(_) => {}
                    None => {
                        missed[register.index()] += frequency;
                        missing |= register.set();
                    }
                }
            }
        }
        for register in missing {
            let value = self.file.value(register);
            let wanted_soon = self.values[value.index()].next_use < self.block_end();
            let share = if wanted_soon { MOST_MISSED_IF_WANTED } else { MOST_MISSED };
            if missed[register.index()] > share * total && !self.is_held_by_loop(value) {
                self.file.remove(register);
            }
        }
    }

    /// Where the base edge has the argument for a parameter.
    #[inline]
    pub(super) fn argument_register(&self, argument: Value, base: &Arrival) -> Option<Register> {
        let snapshot = &self.tables.snapshots[base.snapshot as usize];
        snapshot.find(argument, self.values[argument.index()].register)
    }

    fn place_parameters(&mut self, block: &Block, base: &Arrival) {
        let mut all_placed = true;
        for (parameter, &argument) in block.parameters().zip(self.function.arguments(base.edge)) {
            if self.values[parameter.index()].end == 0 {
                continue;
            }
            let given =
                self.argument_register(argument, base).map_or(Registers::NONE, Register::set);
            let (given, preferred) = (self.free(given), self.free(self.preferred(parameter)));
            // The other edges have aimed for the preferred one, and a move is due anyway.
            let insists = (!base.conditional || self.block_flow.returns) && !preferred.is_empty();
            match (if insists || given.is_empty() { preferred } else { given }).lowest() {
                Some(register) => self.bind(register, parameter),
                None => all_placed = false,
            }
        }
        if !all_placed {
            block.parameters().for_each(|parameter| self.place_parameter_anywhere(parameter));
        }
        self.locked = Registers::NONE;
    }

    /// Leaves the parameter in memory only if all that is in registers is needed sooner.
    fn place_parameter_anywhere(&mut self, parameter: Value) {
        let state = self.values[parameter.index()];
        if state.end == 0 || self.register_of(parameter).is_some() {
            return;
        }
        let class = Registers::of(self.insts.ty(parameter));
        if self.free(class).is_empty() {
            let distance = u64::from(state.next_use - self.current.0);
            let Some((victim, _)) = self.victim(class).filter(|it| it.1 > distance) else { return };
            self.evict_on_edges(victim);
        }
        let register = self.choose(parameter, self.free(class));
        self.bind(register, parameter);
    }

    /// Frees a register at the top of a block. Its edges will do any store that is needed.
    pub(super) fn evict_on_edges(&mut self, register: Register) {
        self.spill_before_loop(self.file.value(register), self.file.dirty.has(register));
        self.file.remove(register);
    }

    /// Writes the code of every edge that has reached a block.
    pub(super) fn connect_arrivals(&mut self, block: u32, to: &RegisterFile) {
        let snapshots = std::mem::take(&mut self.tables.snapshots);
        let mut next = self.tables.joins.latest[block as usize];
        while let Some(index) = next {
            let arrival = self.tables.joins.arrivals[index as usize];

            let label = self.out.fragments.edge(arrival.edge);
            self.out.fragments.open(label, &self.out.code);
            self.connect(arrival.edge, &snapshots[arrival.snapshot as usize], to);
            self.out.fragments.close(
                label,
                &self.out.code,
                Exit::Jump(self.function.target(arrival.edge).into()),
            );
            next = arrival.previous;
        }
        self.tables.snapshots = snapshots;
    }

    fn connect(&mut self, edge: EdgeId, from: &RegisterFile, to: &RegisterFile) {
        let target = self.function.target(edge).index();
        let entry = &self.entries[target];
        let mut to_store = from.dirty & from.occupied;
        for register in to.occupied {
            let value = to.value(register);
            if value.0 >= entry.start {
                continue;
            }
            let source = from.find(value, register);
            if source != Some(register) {
                self.add_move(register.into(), value, source);
            }
            if let Some(source) = source.filter(|_| to.dirty.has(register)) {
                to_store &= !source.set();
            }
        }
        for register in to_store {
            let value = from.value(register);
            if value.0 < entry.start && self.values[value.index()].is_live_at(value, entry) {
                self.spill(register, value);
            }
        }
        let parameters = self.function.blocks[target].parameters();
        for (parameter, &argument) in parameters.zip(self.function.arguments(edge)) {
            let state = &self.values[parameter.index()];
            if state.end != 0 {
                let location = match to.find(parameter, state.register) {
                    Some(register) => register.into(),
                    None => self.home_location(parameter),
                };
                self.add_move_from(location, argument, from);
            }
        }
        self.emit_moves();
    }

    #[inline]
    pub(super) fn block_end(&self) -> u32 {
        self.function.blocks[self.block as usize].end
    }
}
