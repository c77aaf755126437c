//! Builds one IR function, straight from structured control flow, in one pass and with no search. It
//! knows nothing of Flan.
//!
//! A *variable* is a scalar that can be assigned. A [`Label`] is made at a point that dominates
//! every jump to it, and labels are placed in the reverse of the order in which they were made,
//! those made together in any order. Assignments go on a trail, so a jump records only what has
//! changed since its label was made, and placing the label gives a parameter to each variable on
//! which the jumps disagree. The cost follows the assignments, not the number of variables.

mod instructions;

use flan_plugin_api::ir::{BlockId, Builder, EdgeId, Op, Value};
use smallvec::SmallVec;

pub(crate) use instructions::Address;

/// Control does not reach this point. No block is open, and nothing may be emitted.
pub(crate) struct Diverged;

pub(crate) type Flow<T> = Result<T, Diverged>;
pub(crate) type Values = SmallVec<[Value; 4]>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Label(u32);

/// What the builder's user knows of the ways that lead to a point. It goes along with each jump. The
/// default is what holds at a function's start.
pub(crate) trait Facts: Copy + Default {
    /// What holds where no way leads, which a join leaves no trace of.
    const UNREACHED: Self;

    /// What holds where two ways meet.
    fn join(self, other: Self) -> Self;
}

/// How long the trail was, and how many variables there were, when a label was made.
#[derive(Clone, Copy, Default)]
struct Mark {
    trail: u32,
    variables: u32,
}

struct PendingLabel<F> {
    mark: Mark,
    arrivals: SmallVec<[Arrival; 2]>,
    facts: F,
}

/// One jump to a label. Its changes, then the values that it carries, are in `SsaBuilder::recorded`.
#[derive(Clone, Copy)]
struct Arrival {
    edge: EdgeId,
    start: u32,
    carried: u32,
    end: u32,
}

#[derive(Clone, Copy)]
struct Variable {
    value: Value,
    /// One more than the index of its latest entry on the trail, or 0.
    logged: u32,
    /// Its column in the join that is being placed, or `NO_COLUMN`.
    column: u32,
}

const NO_COLUMN: u32 = u32::MAX;

#[derive(Default)]
pub(crate) struct SsaBuilder<F> {
    pub builder: Builder,
    /// How many blocks have been started, for telling whether two points share one.
    pub blocks: u32,
    /// Whether every block that is started rarely runs.
    pub is_cold: bool,
    /// Those of the point that is being written.
    pub facts: F,
    variables: Vec<Variable>,
    /// Each variable's number, with what it was before.
    trail: Vec<(u32, Variable)>,
    labels: Vec<PendingLabel<F>>,
    /// The marks of the labels that are not yet placed.
    open: Vec<Mark>,
    recorded: Vec<(u32, Value)>,
    matrix: Vec<Value>,
}

/// A loop's first block, and the variables that it takes as parameters.
pub(crate) struct Header {
    block: BlockId,
    variables: SmallVec<[u32; 8]>,
}

impl<F: Facts> SsaBuilder<F> {
    /// Readies it for another function, and keeps its storage.
    pub fn reset(&mut self) {
        self.facts = F::default();
        self.variables.clear();
        self.trail.clear();
        self.labels.clear();
        self.recorded.clear();
        debug_assert!(self.open.is_empty(), "every label is placed");
    }

    pub fn start_block(&mut self, cold: bool) -> BlockId {
        self.blocks += 1;
        self.builder.start_block(cold || self.is_cold)
    }

    /// Makes a variable for each value, and returns the number of the first.
    #[inline]
    pub fn declare(&mut self, values: &[Value]) -> u32 {
        let first = self.variables.len() as u32;
        self.variables.extend(values.iter().map(|&value| Variable {
            value,
            logged: 0,
            column: NO_COLUMN,
        }));
        first
    }

    #[inline]
    pub fn get(&self, variable: u32) -> Value {
        self.variables[variable as usize].value
    }

    #[inline]
    pub fn set(&mut self, number: u32, value: Value) {
        let newest = self.open.last().copied().unwrap_or_default();
        let variable = &mut self.variables[number as usize];
        if number < newest.variables && variable.logged <= newest.trail {
            self.trail.push((number, *variable));
            variable.logged = self.trail.len() as u32;
        }
        variable.value = value;
    }

    pub fn label(&mut self) -> Label {
        let mark = Mark { trail: self.trail.len() as u32, variables: self.variables.len() as u32 };
        self.open.push(mark);
        self.labels.push(PendingLabel { mark, arrivals: SmallVec::new(), facts: F::UNREACHED });
        Label(self.labels.len() as u32 - 1)
    }

    /// Records that `edge` leads to `label`.
    fn arrive(&mut self, edge: EdgeId, label: Label, carried: &[Value]) {
        let PendingLabel { mark, arrivals, facts } = &mut self.labels[label.0 as usize];
        *facts = facts.join(self.facts);
        let start = self.recorded.len() as u32;
        let changed =
            self.trail[mark.trail as usize..].iter().filter(|(number, _)| *number < mark.variables);
        self.recorded
            .extend(changed.map(|&(number, _)| (number, self.variables[number as usize].value)));
        let carried_start = self.recorded.len() as u32;
        self.recorded.extend(carried.iter().map(|&value| (0, value)));
        arrivals.push(Arrival {
            edge,
            start,
            carried: carried_start,
            end: self.recorded.len() as u32,
        });
    }

    pub fn jump(&mut self, label: Label) -> Diverged {
        self.jump_with(label, &[])
    }

    pub fn jump_with(&mut self, label: Label, carried: &[Value]) -> Diverged {
        let edge = self.builder.edge();
        self.arrive(edge, label, carried);
        self.builder.effect(Op::Jump(edge));
        Diverged
    }

    pub fn branch(&mut self, condition: Value, on_true: Label, on_false: Label) -> Diverged {
        let (if_true, if_false) = (self.builder.edge(), self.builder.edge());
        self.arrive(if_true, on_true, &[]);
        self.arrive(if_false, on_false, &[]);
        self.builder.effect(Op::Branch { condition, if_true, if_false });
        Diverged
    }

    /// Goes on if `condition` holds, and otherwise jumps.
    pub fn unless_jump(&mut self, condition: Value, otherwise: Label) -> Flow<()> {
        let next = self.label();
        self.branch(condition, next, otherwise);
        self.reach(next)
    }

    /// Every label must have been made with no assignment since.
    pub fn switch(
        &mut self,
        value: Value,
        mut cases: Vec<(u64, Label)>,
        otherwise: Label,
    ) -> Diverged {
        cases.sort_unstable_by_key(|&(key, _)| key);

        let default = self.builder.edge();
        self.arrive(default, otherwise, &[]);
        for &(key, label) in &cases {
            let edge = self.builder.case_edge(key);
            self.arrive(edge, label, &[]);
        }
        self.effect(Op::Switch { value, default, cases: cases.len() as u32 });
        Diverged
    }

    /// As [`Self::place`], for a label that is not cold and is carried no values.
    pub fn reach(&mut self, label: Label) -> Flow<()> {
        self.place(label, false).map(drop)
    }

    /// Starts the label's block, if anything jumps to it, and returns the values carried there.
    pub fn place(&mut self, label: Label, cold: bool) -> Flow<Values> {
        let PendingLabel { mark, arrivals, facts } = &mut self.labels[label.0 as usize];
        self.facts = *facts;
        let arrivals = std::mem::take(arrivals);
        for (number, before) in self.trail.drain(mark.trail as usize..).rev() {
            self.variables[number as usize] = before;
        }
        self.open.pop();
        let first = *arrivals.first().ok_or(Diverged)?;
        let block = self.start_block(cold);

        // A row for each arrival; a column for each changed variable, then each carried value.
        let mut changed = SmallVec::<[u32; 8]>::new();
        for arrival in &arrivals {
            for &(number, _) in &self.recorded[arrival.start as usize..arrival.carried as usize] {
                let column = &mut self.variables[number as usize].column;
                if *column == NO_COLUMN {
                    *column = changed.len() as u32;
                    changed.push(number);
                }
            }
        }
        let width = changed.len() + (first.end - first.carried) as usize;
        let mut matrix = std::mem::take(&mut self.matrix);
        for arrival in &arrivals {
            let row = matrix.len();
            matrix.extend(changed.iter().map(|&number| self.get(number)));
            for &(number, value) in &self.recorded[arrival.start as usize..arrival.carried as usize]
            {
                matrix[row + self.variables[number as usize].column as usize] = value;
            }
            matrix.extend(
                self.recorded[arrival.carried as usize..arrival.end as usize]
                    .iter()
                    .map(|&(_, value)| value),
            );
        }

        let (mut parameters, mut carried) = (SmallVec::<[usize; 8]>::new(), Values::new());
        for column in 0..width {
            let mut value = matrix[column];
            if matrix[column..].iter().step_by(width).any(|&other| other != value) {
                value = self.builder.parameter(self.builder.ty(value));
                parameters.push(column);
            }
            match changed.get(column) {
                Some(&number) => {
                    self.variables[number as usize].column = NO_COLUMN;
                    self.set(number, value);
                }
                None => carried.push(value),
            }
        }
        for (row, arrival) in arrivals.iter().enumerate() {
            let arguments: SmallVec<[_; 8]> =
                parameters.iter().map(|column| matrix[row * width + column]).collect();
            self.builder.connect(arrival.edge, block, &arguments);
        }
        matrix.clear();
        self.matrix = matrix;
        Ok(carried)
    }

    /// Enters a loop that assigns `variables`.
    pub fn start_loop(&mut self, variables: SmallVec<[u32; 8]>) -> Header {
        let edge = self.builder.edge();
        self.builder.effect(Op::Jump(edge));
        let header = Header { block: self.start_block(false), variables };
        self.enter(edge, &header);
        for &number in &header.variables {
            let parameter = self.builder.parameter(self.builder.ty(self.get(number)));
            self.set(number, parameter);
        }
        header
    }

    pub fn repeat(&mut self, header: &Header) -> Diverged {
        let edge = self.builder.edge();
        self.builder.effect(Op::Jump(edge));
        self.enter(edge, header);
        Diverged
    }

    fn enter(&mut self, edge: EdgeId, header: &Header) {
        let arguments: SmallVec<[_; 8]> =
            header.variables.iter().map(|&number| self.get(number)).collect();
        self.builder.connect(edge, header.block, &arguments);
    }
}
