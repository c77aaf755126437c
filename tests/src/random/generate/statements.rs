//! Random blocks, loops, assignments and exits.

use std::rc::Rc;

use super::super::tree::{Expression, Kind, Type};
use super::{Context, Generator, Variable};

pub(super) fn unit(kind: Kind, children: impl Into<Vec<Expression>>) -> Expression {
    Expression::new(Type::Unit, kind, children)
}

impl Generator<'_> {
    /// Locals, statements, and a result. The locals are observed at the end, so they all stay live;
    /// now and then there are more of them than any machine has registers.
    pub(super) fn block(&mut self, of: &Type, depth: u32) -> Expression {
        self.scoped(|this| {
            // Only a function's outermost block has a depth of 4.
            let count = match depth {
                4 if this.chance(25) => 14..34,
                4 => 1..6,
                _ => 0..2,
            };
            let locals = this.several(count, |this| {
                let of = this.bound_type();
                let value = this.expression(&of, 1);
                (this.declare(of, true), value)
            });
            let mut forms = this.several(1..depth as usize + 3, |this| this.statement(depth));
            for (local, _) in &locals {
                if !local.of.is_reference() && this.chance(85) {
                    forms.push(this.observe(local.read()));
                }
            }
            forms.push(if *of == Type::Unit {
                Expression::zero(Type::Unit)
            } else {
                this.expression(of, depth.min(2))
            });
            let body = Expression::new(of.clone(), Kind::Do, forms);
            let bind = |body, (local, value): (Variable, _)| {
                Expression::new(of.clone(), Kind::Let(local.name), [value, body])
            };
            locals.into_iter().rfold(body, bind)
        })
    }

    /// A block, perhaps with a `defer`, a handler or a restart, or in a closure.
    pub(super) fn wrapped(&mut self, of: &Type, depth: u32) -> Expression {
        let enclosed = |this: &mut Self, make: &dyn Fn(&mut Self) -> Expression| {
            this.scoped(|this| {
                this.context = Context::default();
                make(this)
            })
        };
        let (kind, children) = match self.random.u32(0..8) {
            0 => (
                Kind::Defer,
                vec![enclosed(self, &|this| this.statement(0)), self.block(of, depth)],
            ),
            choice @ (1 | 3) => {
                let kind = if choice == 1 { Kind::Try { reports: false } } else { Kind::Offer };
                let fallback = if *of == Type::Unit {
                    Expression::zero(Type::Unit)
                } else {
                    self.expression(of, 0)
                };
                (kind, vec![self.block(of, depth), fallback])
            }
            2 => (Kind::Closure, vec![enclosed(self, &|this| this.block(of, depth))]),
            4 => {
                let handler =
                    enclosed(self, &|this| unit(Kind::Do, [this.statement(0), this.exit()]));
                (Kind::Handle { errors: self.chance(40) }, vec![self.block(of, depth), handler])
            }
            _ => return self.block(of, depth),
        };
        Expression::new(of.clone(), kind, children)
    }

    /// Makes a value count towards the output. The checksum does it without a call.
    fn observe(&mut self, value: Expression) -> Expression {
        if !value.of.is_integer() || self.chance(10) {
            return unit(Kind::Print, [value]);
        }
        let checksum = self.variables[0].read();
        let scaled = Expression::binary("*", checksum.clone(), Expression::integer(&Type::I64, 31));
        unit(Kind::Assign(None), [checksum, Expression::binary("+", value.cast(Type::I64), scaled)])
    }

    fn statement(&mut self, depth: u32) -> Expression {
        if depth == 0 || self.budget == 0 {
            return self.assignment(depth.min(1) + 1);
        }
        self.budget -= 1;
        let depth = depth - 1;
        match self.random.u32(0..100) {
            0..=13 => self.choice(&Type::Unit, &mut |this| this.arm(depth), 2),
            14..=25 => self.counted_loop(depth),
            26..=29 => self.while_loop(depth),
            30..=33 => self.each_loop(depth),
            34..=39 => self.wrapped(&Type::Unit, depth),
            40..=49 => self.exit(),
            50..=56 => {
                let of = self.value_type();
                let value = self.expression(&of, 3);
                self.observe(value)
            }
            57..=59 => unit(Kind::Signal, []),
            60 => unit(Kind::Boundary, []),
            _ => self.assignment(3),
        }
    }

    fn arm(&mut self, depth: u32) -> Expression {
        match self.random.u32(0..4) {
            0 => Expression::zero(Type::Unit),
            1 => self.block(&Type::Unit, depth),
            _ => self.statement(depth),
        }
    }

    fn assignment(&mut self, depth: u32) -> Expression {
        let place = self.place(&|_| true, true, depth).expect("the globals are writable");
        let of = place.of.clone();
        let (operator, value) = match self.random.u32(0..10) {
            0..=3 if of.is_number() => {
                (Some(self.pick(&["+", "+", "-", "*"])), self.expression(&of, depth))
            }
            4 if of.is_integer() => (Some(self.pick(&["/", "%"])), self.divisor(&of, depth - 1)),
            _ => (None, self.expression(&of, depth)),
        };
        unit(Kind::Assign(operator), [place, value])
    }

    /// A `break`, `continue`, `return`, `error` or restart, under a test.
    fn exit(&mut self) -> Expression {
        let Context { loops, result, .. } = self.context.clone();
        let exit = match (self.random.u32(0..10), result) {
            (0..=3, _) if !loops.is_empty() => unit(Kind::Break(self.pick(&loops)), []),
            (4..=7, _) if !loops.is_empty() => unit(Kind::Continue(self.pick(&loops)), []),
            (8, Some(result)) => unit(Kind::Return, [self.expression(&result, 2)]),
            (9, _) => unit(self.pick(&[Kind::Raise, Kind::Restart]), []),
            (0 | 1, None) if loops.is_empty() => unit(Kind::Restart, []),
            _ => self.assignment(2),
        };
        unit(Kind::If, [self.condition(1), exit, Expression::zero(Type::Unit)])
    }

    /// A loop's body, with its variable in scope.
    fn loop_body(&mut self, of: Type, counted: bool, depth: u32) -> (Variable, Expression) {
        self.scoped(|this| {
            let variable = this.declare(of, false);
            this.context.loops.push(variable.name);
            this.context.counters.extend(counted.then(|| variable.clone()));
            (variable, this.block(&Type::Unit, depth))
        })
    }

    fn bound(&mut self, of: &Type) -> Expression {
        let is_sequence =
            |variable: &&Variable| matches!(variable.of, Type::Array(..) | Type::Slice(_));
        let sequences: Vec<Expression> =
            self.variables.iter().filter(is_sequence).map(Variable::read).collect();
        if *of == Type::I64 && self.chance(60) {
            return Expression::new(Type::I64, Kind::Operator("len"), [self.pick(&sequences)]);
        }
        if self.chance(50) {
            return Expression::integer(of, self.random.i128(2..8));
        }
        Expression::binary("bit-and", self.expression(of, 1), Expression::integer(of, 7))
    }

    fn counted_loop(&mut self, depth: u32) -> Expression {
        let of = if self.chance(50) { Type::I64 } else { self.integer_type() };
        let signed = matches!(of, Type::Integer { signed: true, .. });
        let step = if signed { self.pick(&[1, 1, 1, 1, 2, -1, -3]) } else { self.pick(&[1, 1, 3]) };
        let low = Expression::integer(
            &of,
            if signed { self.pick(&[0, 0, 1, -1]) } else { self.pick(&[0, 1]) },
        );
        let high = self.bound(&of);
        let (variable, body) = self.loop_body(of, true, depth);
        let children = if step > 0 { [low, high, body] } else { [high, low, body] };
        unit(Kind::For { name: variable.name, step }, children)
    }

    fn while_loop(&mut self, depth: u32) -> Expression {
        let of = self.integer_type();
        let (start, extra) = (
            self.bound(&of),
            self.scoped(|this| {
                this.context.loops.clear();
                this.chance(40).then(|| this.condition(1))
            }),
        );
        let (counter, body) = self.loop_body(of.clone(), true, depth);
        let mut test = Expression::new(
            Type::Bool,
            Kind::Operator(">"),
            [counter.read(), Expression::zero(of.clone())],
        );
        if let Some(extra) = extra {
            test = Expression::binary("and", test, extra);
        }
        let count = unit(Kind::Assign(Some("-")), [counter.read(), Expression::integer(&of, 1)]);
        let repeat = unit(Kind::While(counter.name), [test, unit(Kind::Do, [count, body])]);
        unit(Kind::Let(counter.name), [start, repeat])
    }

    /// A visit to a slice's elements: by `each`, or by a closure that the prelude calls.
    fn each_loop(&mut self, depth: u32) -> Expression {
        let Type::Array(element, _) = self.program.globals[1].of.clone() else {
            unreachable!("it is defined so")
        };
        let sequence = self.expression(&Type::Slice(Rc::clone(&element)), 1);
        if self.chance(70) {
            let (variable, body) = self.loop_body((*element).clone(), false, depth);
            return unit(Kind::Each(variable.name), [sequence, body]);
        }
        let (variable, body) = self.scoped(|this| {
            this.context = Context::default();
            (this.declare((*element).clone(), false), this.block(&Type::Bool, depth))
        });
        self.observe(Expression::new(Type::Bool, Kind::Any(variable.name), [sequence, body]))
    }
}
