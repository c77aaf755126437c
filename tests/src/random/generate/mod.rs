//! Makes a random program, top down: each choice is among the forms that have the wanted type.
//!
//! This file chooses types, definitions and places; `expressions` and `statements` fill the bodies.
//! `kernels` adds functions that can be vectorised, which that method would seldom find.

mod expressions;
mod kernels;
mod statements;

use std::rc::Rc;

use fastrand::Rng;

use super::tree::{Expression, Function, Kind, Name, Program, Type};

pub fn program(seed: u64, random: &mut Rng) -> Program {
    let mut generator = Generator {
        random,
        program: Program { seed, ..Program::default() },
        favourites: Vec::new(),
        variables: Vec::new(),
        names: 0,
        budget: 0,
        countdowns: Vec::new(),
        context: Context::default(),
    };
    generator.define_types();
    let buffers = generator.define_globals();
    for _ in 0..generator.random.usize(1..5) {
        generator.define_function();
    }
    generator.define_entry(&buffers);
    generator.program
}

struct Generator<'a> {
    random: &'a mut Rng,
    program: Program,
    /// The few number types that this program mostly uses, so that its variables meet.
    favourites: Vec<Type>,
    variables: Vec<Variable>,
    names: usize,
    /// How many more compound forms the function may have.
    budget: usize,
    context: Context,
    /// For each function that may call itself, the parameter that counts down to the base case.
    countdowns: Vec<Option<Variable>>,
}

#[derive(Clone)]
struct Variable {
    name: Name,
    of: Type,
    writable: bool,
}

impl Variable {
    fn read(&self) -> Expression {
        Expression::new(self.of.clone(), Kind::Variable(self.name), [])
    }
}

/// What the code being made may do.
#[derive(Clone, Default)]
struct Context {
    /// The loops that it may leave.
    loops: Vec<Name>,
    /// The variables of the counted loops around it.
    counters: Vec<Variable>,
    /// What it may return, if it may.
    result: Option<Type>,
    /// No assignments and no calls.
    pure: bool,
}

impl Generator<'_> {
    fn chance(&mut self, percent: u32) -> bool {
        self.random.u32(0..100) < percent
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.random.usize(..items.len())].clone()
    }

    fn several<T>(
        &mut self,
        count: std::ops::Range<usize>,
        mut make: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        (0..self.random.usize(count)).map(|_| make(self)).collect()
    }

    fn declare(&mut self, of: Type, writable: bool) -> Variable {
        let variable = Variable { name: self.names, writable: writable && !of.is_reference(), of };
        self.names += 1;
        self.variables.push(variable.clone());
        variable
    }

    /// Whatever `make` declares, and any change that it makes to the context, ends with it.
    fn scoped<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        let (variables, context) = (self.variables.len(), self.context.clone());
        let made = make(self);
        self.variables.truncate(variables);
        self.context = context;
        made
    }

    fn any_number_type(&mut self) -> Type {
        match self.random.u32(0..11) {
            8 => Type::F32,
            9 => Type::F64,
            10 => Type::I64,
            index => Type::Integer { bits: 8 << (index / 2), signed: index % 2 == 0 },
        }
    }

    fn number_type(&mut self) -> Type {
        if self.chance(85) { self.pick(&self.favourites.clone()) } else { self.any_number_type() }
    }

    fn integer_type(&mut self) -> Type {
        std::iter::repeat_with(|| self.number_type()).find(Type::is_integer).expect("it never ends")
    }

    /// A type that can be stored.
    fn value_type(&mut self) -> Type {
        let (structs, enums) = (self.program.structs.len(), self.program.enums.len());
        match self.random.u32(0..20) {
            0 => Type::Bool,
            1..=3 if structs > 0 => Type::Struct(self.random.usize(..structs)),
            4 | 5 if enums > 0 => Type::Enum(self.random.usize(..enums)),
            6 | 7 => Type::Array(Rc::new(self.number_type()), self.pick(&[1, 2, 3, 4, 5, 8, 11])),
            8 if structs > 0 && self.chance(40) => Type::Array(Rc::new(Type::Struct(0)), 2),
            _ => self.number_type(),
        }
    }

    /// A type for a parameter or a local. A reference is to something that a global holds, so that
    /// there is always one to give.
    fn bound_type(&mut self) -> Type {
        if self.chance(85) {
            return self.value_type();
        }
        let globals = self.variables.iter().filter(|it| it.name < self.program.globals.len());
        match self.pick(&globals.cloned().collect::<Vec<_>>()).of {
            Type::Array(element, _) if self.chance(70) => Type::Slice(element),
            other => Type::Pointer(Rc::new(other)),
        }
    }

    fn define_types(&mut self) {
        self.favourites = self.several(1..5, Self::any_number_type);
        for _ in 0..self.random.usize(0..4) {
            if self.chance(60) {
                let most = self.pick(&[3, 5, 11]);
                let fields = self.several(1..most, Self::value_type);
                self.program.structs.push(fields);
            } else {
                let variants = self.several(1..5, |this| this.several(0..4, Self::value_type));
                self.program.enums.push(variants);
            }
        }
    }

    /// The first global is the checksum. The last are the kernels' buffers, which no other code sees.
    fn define_globals(&mut self) -> Vec<Variable> {
        let array = Type::Array(Rc::new(self.number_type()), self.random.usize(2..12));
        let types =
            [vec![Type::I64, array], self.favourites.clone(), self.several(0..3, Self::value_type)]
                .concat();
        for of in types {
            self.define_global(of);
        }
        self.scoped(|this| {
            this.buffer_types().into_iter().map(|of| this.define_global(of)).collect()
        })
    }

    fn define_global(&mut self, of: Type) -> Variable {
        let initialiser = self.constant(&of);
        self.program.globals.push(initialiser);
        self.declare(of, true)
    }

    fn define_function(&mut self) {
        let function = self.scoped(|this| {
            let countdown = this.chance(20).then(|| this.declare(Type::I64, false));
            this.countdowns.push(countdown.clone());
            let most = this.pick(&[3, 5, 5, 20]);
            let mut parameters = this.several(0..most, |this| {
                let of = this.bound_type();
                (this.declare(of.clone(), false).name, of)
            });
            let result = this.value_type();
            this.context.result = Some(result.clone());
            this.budget = this.pick(&[5, 25, 60, 100]);
            let body = match countdown {
                Some(countdown) => {
                    parameters.insert(0, (countdown.name, Type::I64));
                    this.recursive_body(&countdown, &parameters, &result)
                }
                None if this.budget == 5 => this.expression(&result, 3),
                None => this.block(&result, 4),
            };
            Function { parameters, body }
        });
        self.program.functions.push(function);
    }

    /// A base case, or else a block in which the function is known, and so may be called.
    fn recursive_body(
        &mut self,
        countdown: &Variable,
        parameters: &[(Name, Type)],
        result: &Type,
    ) -> Expression {
        let test = Expression::new(
            Type::Bool,
            Kind::Operator("<="),
            [countdown.read(), Expression::zero(Type::I64)],
        );
        let base = self.expression(result, 2);
        self.program
            .functions
            .push(Function { parameters: parameters.to_vec(), body: base.clone() });
        let rest = self.block(result, 3);
        self.program.functions.pop();
        Expression::new(result.clone(), Kind::If, [test, base, rest])
    }

    /// Calls every function and prints its result, prints the globals, and then runs some kernels.
    fn define_entry(&mut self, buffers: &[Variable]) {
        let print = |value| Expression::new(Type::Unit, Kind::Print, [value]);
        let mut forms = Vec::new();
        let count = self.program.functions.len();
        for function in (0..count).chain([count - 1]) {
            self.budget = 4;
            let attempt = print(self.call(function, 1));
            forms.push(Expression::new(
                Type::Unit,
                Kind::Try { reports: false },
                [attempt, Expression::zero(Type::Unit)],
            ));
        }
        forms.extend(self.variables.iter().map(|global| print(global.read())));
        for _ in 0..self.random.usize(1..4) {
            forms.extend(self.define_kernel(buffers));
        }
        forms.push(Expression::zero(Type::Unit));
        self.program.functions.push(Function {
            parameters: Vec::new(),
            body: Expression::new(Type::Unit, Kind::Do, forms),
        });
    }

    /// A variable, or a part of one, whose type `wanted` accepts. Recent variables are likelier.
    fn place(
        &mut self,
        wanted: &dyn Fn(&Type) -> bool,
        writable: bool,
        depth: u32,
    ) -> Option<Expression> {
        let usable = |variable: &&Variable| {
            (!writable || variable.writable || variable.of.is_reference())
                && self.holds(&variable.of, wanted)
        };
        let candidates: Vec<Variable> = self.variables.iter().filter(usable).cloned().collect();
        let last = candidates.len().checked_sub(1)?;
        let mut place =
            candidates[self.random.usize(..=last).max(self.random.usize(..=last))].read();
        loop {
            let inner = self.parts(&place.of).into_iter().enumerate();
            let inner: Vec<(usize, Type)> =
                inner.filter(|(_, of)| self.holds(of, wanted)).collect();
            if inner.is_empty()
                || (!place.of.is_reference() && wanted(&place.of) && self.chance(30))
            {
                return Some(place);
            }
            let (index, of) = self.pick(&inner);
            place = self.part(place, index, of, depth);
        }
    }

    /// The step from `whole` to the part that is `index` among its [`Self::parts`].
    fn part(&mut self, whole: Expression, index: usize, of: Type, depth: u32) -> Expression {
        match whole.of {
            Type::Struct(_) => Expression::new(of, Kind::Field(index), [whole]),
            Type::Pointer(_) => Expression::new(of, Kind::Deref, [whole]),
            _ => {
                let index = self.index(&whole, depth);
                Expression::new(of, Kind::Index, [whole, index])
            }
        }
    }

    fn parts(&self, of: &Type) -> Vec<Type> {
        match of {
            Type::Struct(index) => self.program.structs[*index].clone(),
            Type::Array(inner, _) | Type::Pointer(inner) | Type::Slice(inner) => {
                vec![(**inner).clone()]
            }
            _ => Vec::new(),
        }
    }

    fn holds(&self, of: &Type, wanted: &dyn Fn(&Type) -> bool) -> bool {
        (!of.is_reference() && wanted(of))
            || self.parts(of).iter().any(|part| self.holds(part, wanted))
    }

    /// An index that is nearly always in range.
    fn index(&mut self, sequence: &Expression, depth: u32) -> Expression {
        // As loops index in real programs, and one off that: an optimiser must tell them apart.
        if !self.context.counters.is_empty() && self.chance(40) {
            let counter = self.pick(&self.context.counters.clone());
            return match self.random.u32(0..8) {
                0 => Expression::binary(
                    self.pick(&["+", "-"]),
                    counter.read(),
                    Expression::integer(&counter.of, 1),
                ),
                _ => counter.read(),
            };
        }
        let of = self.integer_type();
        let length = match sequence.of {
            Type::Array(_, count) if depth == 0 || self.chance(35) => {
                return Expression::integer(&of, self.random.usize(..count) as i128);
            }
            Type::Array(_, count) => Expression::integer(&Type::I64, count as i128),
            _ if depth == 0 => return Expression::integer(&of, 0),
            _ => Expression::new(Type::I64, Kind::Operator("len"), [sequence.clone()]),
        };
        let raw = self.scoped(|this| {
            this.context.pure = true;
            this.expression(&of, depth.min(2) - 1)
        });
        match self.random.u32(0..40) {
            0 => raw,
            1 => Expression::binary("%", raw, length.cast(of)),
            2..=8 => Expression::binary(
                "bit-and",
                raw,
                Expression::binary("-", length, Expression::integer(&Type::I64, 1)).cast(of),
            ),
            _ => Expression::binary("%", raw.cast(Type::U8).cast(Type::I64), length),
        }
    }
}
