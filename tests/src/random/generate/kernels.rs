//! Functions of the kinds that a vectoriser takes: one loop over a few buffers, or the same
//! arithmetic on each field of a small struct.
//!
//! Callers pass views that may overlap, and ranges that may run past their ends. So a kernel that is
//! vectorised without the right tests leaves other bytes behind, or fails at another turn.

use std::rc::Rc;

use super::super::tree::{Expression, Function, Kind, Type};
use super::statements::unit;
use super::{Generator, Variable};

/// Enough elements for several of the widest vectors of bytes, with some left over.
const BUFFER_LENGTHS: std::ops::Range<usize> = 40..150;

/// What the expressions of one turn can use.
#[derive(Clone)]
struct Turn {
    /// Slices and Arrays.
    streams: Vec<Variable>,
    counter: Variable,
    /// Numbers that the loop does not assign.
    scalars: Vec<Variable>,
    /// The field that is being worked on, in elements that are structs.
    lane: usize,
}

impl Generator<'_> {
    /// Types for the globals that kernels work on. Some come twice, so that two views may or may
    /// not be of one buffer.
    pub(super) fn buffer_types(&mut self) -> Vec<Type> {
        let mut elements = self.several(1..4, Self::number_type);
        if self.chance(35) {
            let fields = vec![self.pick(&elements); self.pick(&[2, 3, 4, 4, 4, 8])];
            self.program.structs.push(fields);
            elements.push(Type::Struct(self.program.structs.len() - 1));
        }
        elements.push(elements[elements.len() - 1].clone());
        let length = self.random.usize(BUFFER_LENGTHS);
        elements.into_iter().map(|element| Type::Array(Rc::new(element), length)).collect()
    }

    /// Defines a kernel, and gives statements that call it and observe the buffers.
    pub(super) fn define_kernel(&mut self, buffers: &[Variable]) -> Vec<Expression> {
        let function = self.scoped(|this| {
            let mut parameters = this.several(1..4, |this| {
                let element = element(&this.pick(buffers).of);
                this.declare(Type::Slice(Rc::new(element)), false)
            });
            let mut streams = parameters.clone();
            streams.extend(this.chance(25).then(|| this.pick(buffers)));
            let scalars = this.several(1..3, |this| {
                let of = this.number_type();
                this.declare(of, false)
            });
            let counter_type = if this.chance(80) { Type::I64 } else { Type::I32 };
            let bounds = [(); 2].map(|()| this.declare(counter_type.clone(), false));
            parameters.extend(scalars.iter().chain(&bounds).cloned());
            let counter = this.declare(counter_type, false);
            let body = this.kernel_body(Turn { streams, counter, scalars, lane: 0 }, &bounds);
            Function {
                parameters: parameters.into_iter().map(|it| (it.name, it.of)).collect(),
                body,
            }
        });
        self.program.functions.push(function);
        self.countdowns.push(None);
        let mut forms = self.several(2..5, |this| this.kernel_call(buffers));
        forms.extend(buffers.iter().map(|buffer| unit(Kind::Print, [buffer.read()])));
        forms
    }

    fn kernel_call(&mut self, buffers: &[Variable]) -> Expression {
        let function = self.program.functions.len() - 1;
        let parameters = self.program.functions[function].parameters.clone();
        let (operands, [.., (_, bound)]) = (&parameters[..parameters.len() - 2], &parameters[..])
        else {
            unreachable!("a kernel ends with its bounds")
        };
        let Type::Array(_, length) = buffers[0].of else { unreachable!("buffers are Arrays") };
        let mut arguments: Vec<Expression> = Vec::new();
        for (_, of) in operands {
            arguments.push(match of {
                Type::Slice(_) => self.view(of, buffers, length),
                _ => self.constant(of),
            });
        }
        let length = length as i128;
        let from = self.pick(&[0, 1, 2, 2, 2, 2, 3, 5, -1]);
        let to = match self.random.u32(0..10) {
            0 => self.random.i128(0..20),
            1 | 2 => self.random.i128(length - 20..length + 5),
            _ => self.random.i128(length / 3..length - 12),
        };
        arguments.extend([from, to].map(|value| Expression::integer(bound, value)));
        let call = unit(Kind::Call { function, indirect: self.chance(50) }, arguments);
        unit(Kind::Try { reports: true }, [call, Expression::zero(Type::Unit)])
    }

    /// Most of a buffer. Two views of one are then apart by less than a vector, or by about one.
    fn view(&mut self, of: &Type, buffers: &[Variable], length: usize) -> Expression {
        let fitting: Vec<Variable> =
            buffers.iter().filter(|buffer| element(&buffer.of) == element(of)).cloned().collect();
        let start = self.pick(&[0, 0, 0, 0, 1, 2, 3, 4, 7, 8, 9, 16, 31, 32, 33]);
        let end = if self.chance(85) { length } else { self.random.usize(start + 1..=length) };
        Expression::new(of.clone(), Kind::View(start..end), [self.pick(&fitting).read()])
    }

    /// Accumulators, the loop, and the printing of the accumulators.
    fn kernel_body(&mut self, turn: Turn, [from, to]: &[Variable; 2]) -> Expression {
        let accumulators = self.several(0..3, |this| {
            let of = this.number_type();
            (this.declare(of.clone(), true), this.constant(&of))
        });
        let mut forms = self.several(usize::from(accumulators.is_empty())..3, |this| {
            let store = this.store(&turn);
            this.sometimes(store, &turn)
        });
        for (accumulator, _) in &accumulators {
            let step = self.accumulate(accumulator, &turn);
            forms.push(self.sometimes(step, &turn));
        }
        self.random.shuffle(&mut forms);
        let (name, body) = (turn.counter.name, unit(Kind::Do, forms));
        let mut work = match self.random.u32(0..20) {
            0..=2 => unit(Kind::Let(name), [from.read(), body]),
            3 => unit(Kind::For { name, step: -1 }, [to.read(), from.read(), body]),
            4 => unit(Kind::For { name, step: 2 }, [from.read(), to.read(), body]),
            5..=8 => {
                let length =
                    Expression::new(Type::I64, Kind::Operator("len"), [turn.streams[0].read()]);
                let bounds = [Expression::zero(to.of.clone()), length.cast(to.of.clone())];
                unit(Kind::For { name, step: 1 }, [bounds.to_vec(), vec![body]].concat())
            }
            _ => unit(Kind::For { name, step: 1 }, [from.read(), to.read(), body]),
        };
        let printed: Vec<_> =
            accumulators.iter().map(|(variable, _)| unit(Kind::Print, [variable.read()])).collect();
        // With either of these, what the accumulators held at a failure is seen too.
        work = match self.random.u32(0..10) {
            0 => unit(Kind::Defer, [unit(Kind::Do, printed), work]),
            1 => unit(Kind::Handle { errors: true }, [work, unit(Kind::Do, printed)]),
            _ => unit(Kind::Do, [vec![work], printed].concat()),
        };
        let bind =
            |body, (variable, start): (Variable, _)| unit(Kind::Let(variable.name), [start, body]);
        accumulators.into_iter().fold(work, bind)
    }

    /// The statement, perhaps under a test, or after an exit from the loop.
    fn sometimes(&mut self, statement: Expression, turn: &Turn) -> Expression {
        let nothing = Expression::zero(Type::Unit);
        match self.random.u32(0..40) {
            0..=5 => unit(Kind::If, [self.lane_test(turn, 1), statement, nothing]),
            6..=8 => unit(Kind::If, [self.lane_test(turn, 1), statement, self.store(turn)]),
            9 => unit(Kind::If, [self.lane_test(turn, 1), unit(Kind::Raise, []), statement]),
            _ => statement,
        }
    }

    fn accumulate(&mut self, accumulator: &Variable, turn: &Turn) -> Expression {
        let of = &accumulator.of;
        let operator = match of.is_integer() {
            true => {
                self.pick(&["+", "+", "+", "-", "*", "min", "max", "bit-and", "bit-or", "bit-xor"])
            }
            false => self.pick(&["+", "*"]),
        };
        let operand = self.lane_value(of, turn, 2);
        let value = match self.random.u32(0..12) {
            0 => operand,
            1 | 2 => Expression::binary(operator, operand, accumulator.read()),
            _ => Expression::binary(operator, accumulator.read(), operand),
        };
        unit(Kind::Assign(None), [accumulator.read(), value])
    }

    /// A store to one element: whole, or field by field.
    fn store(&mut self, turn: &Turn) -> Expression {
        let stream = self.pick(&turn.streams);
        let target = self.stream_element(&stream, turn);
        let operator = self.chance(30).then(|| self.pick(&["+", "-", "*"]));
        let depth = self.random.u32(1..4);
        let Type::Struct(index) = target.of else {
            let value = self.lane_value(&target.of, turn, depth);
            return unit(Kind::Assign(operator), [target, value]);
        };
        // The same seed gives each field arithmetic of the same shape.
        let (fields, seed) = (self.program.structs[index].clone(), self.random.u64(..));
        let odd_one = self.random.usize(..fields.len() * 8);
        let mut values = Vec::new();
        for (lane, of) in fields.iter().enumerate() {
            self.random.seed(if lane == odd_one { !seed } else { seed });
            values.push(self.lane_value(of, &Turn { lane, ..turn.clone() }, depth));
        }
        if self.chance(50) {
            let whole = Expression::new(target.of.clone(), Kind::Construct, values);
            return unit(Kind::Assign(None), [target, whole]);
        }
        let stores = values.into_iter().enumerate().map(|(lane, value)| {
            let field = Expression::new(value.of.clone(), Kind::Field(lane), [target.clone()]);
            unit(Kind::Assign(operator), [field, value])
        });
        unit(Kind::Do, stores.collect::<Vec<_>>())
    }

    fn stream_element(&mut self, stream: &Variable, turn: &Turn) -> Expression {
        let number = |value| Expression::integer(&turn.counter.of, value);
        let counter = turn.counter.read();
        let index = match self.random.u32(0..40) {
            0..=6 => Expression::binary("+", counter, number(self.pick(&[-2, -1, -1, 1, 1, 2, 8]))),
            7 => number(self.random.i128(0..30)),
            8 => {
                let doubled = Expression::binary("*", counter, number(2));
                Expression::binary("+", doubled, number(self.random.i128(0..2)))
            }
            _ => counter,
        };
        Expression::new(element(&stream.of), Kind::Index, [stream.read(), index])
    }

    fn lane_leaf(&mut self, of: &Type, turn: &Turn) -> Expression {
        let leaf = match self.random.u32(0..12) {
            0 => self.constant(of),
            1 => turn.counter.read(),
            2 => self.pick(&turn.scalars).read(),
            _ => {
                let stream = self.pick(&turn.streams);
                let element = self.stream_element(&stream, turn);
                let Type::Struct(index) = element.of else { return converted(element, of) };
                let fields = self.program.structs[index].clone();
                let lane =
                    self.pick(&[turn.lane, turn.lane, turn.lane, turn.lane + 1, 0]) % fields.len();
                Expression::new(fields[lane].clone(), Kind::Field(lane), [element])
            }
        };
        converted(leaf, of)
    }

    fn lane_value(&mut self, of: &Type, turn: &Turn, depth: u32) -> Expression {
        let Some(depth) = depth.checked_sub(1) else { return self.lane_leaf(of, turn) };
        let operator = match (self.random.u32(0..20), of.is_integer()) {
            (0 | 1, _) => return self.lane_leaf(of, turn),
            (2..=4, _) => {
                let from = self.any_number_type();
                return converted(self.lane_value(&from, turn, depth), of);
            }
            (5 | 6, _) => {
                let [yes, no] = [(); 2].map(|()| self.lane_value(of, turn, depth));
                return Expression::new(
                    of.clone(),
                    Kind::If,
                    [self.lane_test(turn, depth), yes, no],
                );
            }
            (7, integer) => {
                let choices: &[_] = match integer {
                    true => &["-", "abs", "bit-not"],
                    false => &["-", "abs", "sqrt", "floor", "ceil"],
                };
                let operator = Kind::Operator(self.pick(choices));
                return Expression::new(of.clone(), operator, [self.lane_value(of, turn, depth)]);
            }
            (8..=10, _) => self.pick(&["min", "max"]),
            (11..=14, true) => {
                self.pick(&["<<", ">>", ">>", "bit-and", "bit-or", "bit-xor", "/", "%"])
            }
            (11 | 12, false) => "/",
            _ => self.pick(&["+", "+", "-", "*"]),
        };
        let mostly_constant = of.is_integer() && matches!(operator, "<<" | ">>" | "/" | "%");
        let right = match self.chance(if mostly_constant { 85 } else { 25 }) {
            true => self.constant(of),
            false => self.lane_value(of, turn, depth),
        };
        Expression::binary(operator, self.lane_value(of, turn, depth), right)
    }

    fn lane_test(&mut self, turn: &Turn, depth: u32) -> Expression {
        if depth > 0 && self.chance(20) {
            let [left, right] = [(); 2].map(|()| self.lane_test(turn, depth - 1));
            return Expression::binary(self.pick(&["and", "or"]), left, right);
        }
        let of = self.number_type();
        let operator = Kind::Operator(self.pick(&["<", "<=", ">", ">=", "=", "!="]));
        let right = if self.chance(50) { self.constant(&of) } else { self.lane_leaf(&of, turn) };
        Expression::new(Type::Bool, operator, [self.lane_value(&of, turn, depth.min(1)), right])
    }
}

fn converted(value: Expression, to: &Type) -> Expression {
    if value.of == *to { value } else { value.cast(to.clone()) }
}

fn element(sequence: &Type) -> Type {
    match sequence {
        Type::Array(element, _) | Type::Slice(element) => (**element).clone(),
        _ => unreachable!("{sequence:?} has no elements"),
    }
}
