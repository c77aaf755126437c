//! Random expressions of a given type.

use super::super::arithmetic::{range, wrap};
use super::super::tree::{Expression, Kind, Type, Value};
use super::{Generator, Variable};

const FLOATS: [f64; 14] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    2.0,
    255.5,
    2147483648.0,
    4294967296.0,
    9223372036854775808.0,
    -1e30,
    1e-40,
    f64::INFINITY,
    f64::NAN,
];

impl Generator<'_> {
    pub(super) fn constant(&mut self, of: &Type) -> Expression {
        let value = match of {
            Type::Bool => Value::Bool(self.random.bool()),
            Type::Integer { .. } => Value::Integer(self.integer(of)),
            Type::F32 => Value::F32(self.float() as f32),
            Type::F64 => Value::F64(self.float()),
            _ => return self.construct(of, &mut Self::constant),
        };
        Expression::new(of.clone(), Kind::Literal(value), [])
    }

    /// Small, or at an edge, or anything.
    fn integer(&mut self, of: &Type) -> i128 {
        let (least, greatest) = range(of);
        let value = match self.random.u32(0..10) {
            0..=3 => self.random.i128(-2..12),
            4 => self.pick(&[least, least + 1, greatest - 1, greatest]),
            5 | 6 => {
                ((1 << self.random.u32(0..64)) + self.random.i128(-1..=1)) * self.pick(&[1, 1, -1])
            }
            _ => self.random.i128(least..=greatest),
        };
        wrap(value, of)
    }

    fn float(&mut self) -> f64 {
        if self.chance(20) {
            self.pick(&FLOATS)
        } else {
            f64::from(self.random.i32(-5000..5000)) / 40.0
        }
    }

    fn construct(
        &mut self,
        of: &Type,
        part: &mut dyn FnMut(&mut Self, &Type) -> Expression,
    ) -> Expression {
        let (kind, types) = match of {
            Type::Struct(index) => (Kind::Construct, self.program.structs[*index].clone()),
            Type::Array(element, count) => (Kind::Construct, vec![(**element).clone(); *count]),
            Type::Enum(index) => {
                let tag = self.random.usize(..self.program.enums[*index].len());
                (Kind::Variant(tag), self.program.enums[*index][tag].clone())
            }
            _ => unreachable!("{of:?} has no constructor"),
        };
        Expression::new(of.clone(), kind, types.iter().map(|of| part(self, of)).collect::<Vec<_>>())
    }

    fn leaf(&mut self, of: &Type, depth: u32) -> Expression {
        let place = if self.chance(88) { self.place(&|own| own == of, false, depth) } else { None };
        place.unwrap_or_else(|| self.constant(of))
    }

    /// A pointer or a slice.
    fn reference(&mut self, of: &Type, depth: u32) -> Expression {
        let known: Vec<Variable> =
            self.variables.iter().filter(|variable| variable.of == *of).cloned().collect();
        if !known.is_empty() && self.chance(30) {
            return self.pick(&known).read();
        }
        let wanted = |own: &Type| match (of, own) {
            (Type::Pointer(target), _) => **target == *own,
            (Type::Slice(element), Type::Array(own, _)) => element == own,
            _ => false,
        };
        let place = self.place(&wanted, true, depth).expect("a global holds one");
        let kind = match (of, &place.of) {
            (Type::Slice(_), &Type::Array(_, count)) => {
                let start = self.random.usize(..count.div_ceil(2));
                Kind::View(start..self.random.usize(start + 1..=count))
            }
            _ => Kind::Address,
        };
        Expression::new(of.clone(), kind, [place])
    }

    pub(super) fn expression(&mut self, of: &Type, depth: u32) -> Expression {
        if of.is_reference() {
            return self.reference(of, depth);
        }
        if depth == 0 || self.budget == 0 || self.chance(12) {
            return self.leaf(of, depth.min(1));
        }
        self.budget -= 1;
        let depth = depth - 1;
        let callees: Vec<usize> = (0..self.program.functions.len())
            .filter(|&index| {
                !self.context.pure && self.holds_part(&self.program.functions[index].body.of, of)
            })
            .collect();
        match self.random.u32(0..100) {
            0..=15 if !callees.is_empty() => {
                let callee = self.pick(&callees);
                let call = self.call(callee, depth);
                self.narrow(call, of)
            }
            16..=27 => self.choice(of, &mut |this| this.expression(of, depth), depth),
            28..=32 if !self.context.pure => self.wrapped(of, depth),
            33..=39 => self.leaf(of, depth + 1),
            _ => match of {
                Type::Bool => self.condition(depth),
                Type::Integer { .. } => self.integer_operation(of, depth),
                Type::F32 | Type::F64 => self.float_operation(of, depth),
                _ => self.construct(of, &mut |this, part| this.expression(part, depth.min(1))),
            },
        }
    }

    fn holds_part(&self, whole: &Type, of: &Type) -> bool {
        self.holds(whole, &|own| own == of)
    }

    /// Takes fields and elements of `value` until one has the type `of`.
    fn narrow(&mut self, mut value: Expression, of: &Type) -> Expression {
        while value.of != *of {
            let parts = self.parts(&value.of).into_iter().enumerate();
            let parts: Vec<(usize, Type)> =
                parts.filter(|(_, part)| self.holds_part(part, of)).collect();
            let (index, part) = self.pick(&parts);
            value = self.part(value, index, part, 1);
        }
        value
    }

    pub(super) fn call(&mut self, function: usize, depth: u32) -> Expression {
        let callee = &self.program.functions[function];
        let (parameters, result) = (callee.parameters.clone(), callee.body.of.clone());
        let mut arguments: Vec<_> =
            parameters.iter().map(|(_, of)| self.expression(of, depth.min(1))).collect();
        let mut indirect = self.chance(20);
        if let Some(countdown) = &self.countdowns[function] {
            let is_inside = self.variables.iter().any(|variable| variable.name == countdown.name);
            indirect &= !is_inside;
            arguments[0] = match is_inside {
                true => {
                    Expression::binary("-", countdown.read(), Expression::integer(&Type::I64, 1))
                }
                false => Expression::integer(&Type::I64, self.random.i128(0..4)),
            };
        }
        Expression::new(result, Kind::Call { function, indirect }, arguments)
    }

    /// An `if` or a `match` whose arms come from `arm`.
    pub(super) fn choice(
        &mut self,
        of: &Type,
        arm: &mut dyn FnMut(&mut Self) -> Expression,
        depth: u32,
    ) -> Expression {
        let (kind, children) = match self.random.u32(0..10) {
            0..=2 if !self.program.enums.is_empty() => {
                let index = self.random.usize(..self.program.enums.len());
                let (mut names, mut children) =
                    (Vec::new(), vec![self.expression(&Type::Enum(index), depth.min(1))]);
                for fields in self.program.enums[index].clone() {
                    self.scoped(|this| {
                        names.push(
                            fields
                                .into_iter()
                                .map(|field| this.declare(field, false).name)
                                .collect(),
                        );
                        children.push(arm(this));
                    });
                }
                (Kind::Match(names), children)
            }
            3 => {
                let (keys, subject) = self.switch(depth);
                let arms: Vec<_> = (0..=keys.len()).map(|_| arm(self)).collect();
                (Kind::Switch(keys), [vec![subject], arms].concat())
            }
            _ => (Kind::If, vec![self.condition(depth.min(2)), arm(self), arm(self)]),
        };
        Expression::new(of.clone(), kind, children)
    }

    /// Keys, mostly close together, and a subject that often meets one.
    fn switch(&mut self, depth: u32) -> (Vec<i128>, Expression) {
        let of = self.integer_type();
        let base = self.integer(&of);
        let most = self.pick(&[3, 9]);
        let mut keys = self.several(1..most, |this| {
            if this.chance(90) {
                wrap(base + this.random.i128(0..8), &of)
            } else {
                this.integer(&of)
            }
        });
        keys.sort_unstable();
        keys.dedup();
        self.random.shuffle(&mut keys);
        let mut subject = self.expression(&of, depth.min(1));
        if self.chance(80) {
            let offset = Expression::binary("bit-and", subject, Expression::integer(&of, 7));
            subject = Expression::binary("+", offset, Expression::integer(&of, base));
        }
        (keys, subject)
    }

    pub(super) fn condition(&mut self, depth: u32) -> Expression {
        let (operator, operands) = match self.random.u32(0..12) {
            0..=2 if depth > 0 => (
                self.pick(&["and", "or"]),
                vec![self.condition(depth - 1), self.condition(depth - 1)],
            ),
            3 => ("not", vec![self.expression(&Type::Bool, depth)]),
            4 => {
                let of = self.value_type();
                (
                    self.pick(&["=", "!="]),
                    vec![self.expression(&of, depth), self.expression(&of, depth)],
                )
            }
            _ => {
                let of = self.number_type();
                (
                    self.pick(&["<", "<=", ">", ">=", "=", "!="]),
                    vec![self.expression(&of, depth), self.operand(&of, depth)],
                )
            }
        };
        Expression::new(Type::Bool, Kind::Operator(operator), operands)
    }

    /// A right operand: often a constant, which backends treat specially.
    fn operand(&mut self, of: &Type, depth: u32) -> Expression {
        if self.chance(35) { self.constant(of) } else { self.expression(of, depth) }
    }

    /// A divisor that is seldom zero.
    pub(super) fn divisor(&mut self, of: &Type, depth: u32) -> Expression {
        let divisor = self.operand(of, depth);
        let is_safe = matches!(&divisor.kind, Kind::Literal(value) if *value != Value::Integer(0));
        if is_safe || !of.is_integer() || self.chance(10) {
            return divisor;
        }
        Expression::binary("bit-or", divisor, Expression::integer(of, 1))
    }

    fn conversion(&mut self, of: &Type, depth: u32) -> Expression {
        let from = if self.chance(12) { Type::Bool } else { self.number_type() };
        self.expression(&from, depth).cast(of.clone())
    }

    fn unary(&mut self, operators: &[&'static str], of: &Type, depth: u32) -> Expression {
        Expression::new(
            of.clone(),
            Kind::Operator(self.pick(operators)),
            [self.expression(of, depth)],
        )
    }

    fn integer_operation(&mut self, of: &Type, depth: u32) -> Expression {
        let (operator, right) = match self.random.u32(0..20) {
            0..=3 => return self.conversion(of, depth),
            4 => return self.unary(&["-", "bit-not", "abs"], of, depth),
            5 | 6 => (self.pick(&["/", "%"]), self.divisor(of, depth)),
            7 | 8 => {
                let count = self.integer_type();
                (self.pick(&["<<", ">>"]), self.operand(&count, depth))
            }
            9 => (self.pick(&["min", "max"]), self.operand(of, depth)),
            _ => (
                self.pick(&["+", "+", "-", "*", "bit-and", "bit-or", "bit-xor"]),
                self.operand(of, depth),
            ),
        };
        let left = if self.chance(8) { self.constant(of) } else { self.expression(of, depth) };
        Expression::binary(operator, left, right)
    }

    fn float_operation(&mut self, of: &Type, depth: u32) -> Expression {
        match self.random.u32(0..10) {
            0 | 1 => self.conversion(of, depth),
            2 => self.unary(&["-", "abs", "sqrt", "floor", "ceil", "round"], of, depth),
            _ => {
                let operator = self.pick(&["+", "+", "+", "-", "-", "-", "*", "*", "/", "/", "%"]);
                Expression::binary(operator, self.expression(of, depth), self.operand(of, depth))
            }
        }
    }
}
