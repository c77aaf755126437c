//! Calls to and from C, by the System V ABI. A backend sees only scalars and `by_value` copies.

mod atomics;

use flan_check::Type;
use flan_plugin_api::ir::{self, Call, Callee, Op, Value};
use flan_plugin_api::sysv::{self, Class, Registers};
use smallvec::SmallVec;

use crate::calls::Operands;
use crate::emit::{Address, Lowerer, Operand};
use crate::places::Place;
use crate::scalars::{each_scalar, scalar_type};
use crate::ssa::Values;

type Types = SmallVec<[ir::Type; 2]>;

/// How one value crosses a call.
enum Passing {
    /// As its own scalars, which have a register each.
    Scalars(Types),
    /// As the eightbytes of its memory.
    Eightbytes(Types),
    Memory,
}

/// How an argument is passed, and how many bytes of the stack are skipped to align it there.
type Argument = (Passing, u32);

/// The size of a value's memory in whole eightbytes.
fn padded(ty: Type) -> u32 {
    ty.size().next_multiple_of(8)
}

fn widened(ty: ir::Type) -> ir::Type {
    if ty.bytes() < 4 { ir::Type::I32 } else { ty }
}

impl Lowerer<'_, '_> {
    fn classify(&mut self, ty: Type) -> Passing {
        // Only a vector of that size has a register.
        if ty.size() > 16 && ty.size() != 32 {
            return Passing::Memory;
        }
        if let Some(scalars) = self
            .scratch
            .scalars(ty)
            .filter(|scalars| ty.size() <= 16 && scalars.iter().all(|(offset, _)| offset % 8 == 0))
        {
            return Passing::Scalars(scalars.iter().map(|(_, ty)| ty).collect());
        }
        let mut scalars = Vec::new();
        each_scalar(ty, 0, &mut |offset, ty| {
            scalars.push((offset, ty));
            Some(())
        });
        // An eightbyte that only alignment has added takes no register.
        let end = scalars.iter().map(|&(offset, scalar)| offset + scalar.bytes()).max();
        let size = if ty.size() == 16 && end.is_some_and(|end| end <= 8) { 8 } else { ty.size() };
        match sysv::classify(size, scalars) {
            Class::Registers(types) => Passing::Eightbytes(types),
            Class::Memory => Passing::Memory,
        }
    }

    /// Whether a C function gives a `ty` in memory that its caller lends.
    pub fn is_returned_in_memory(&mut self, ty: Type) -> bool {
        matches!(self.classify(ty), Passing::Memory)
    }

    /// How the result and each parameter are passed.
    fn plan(&mut self, parameters: &[Type], result: Type) -> (Passing, SmallVec<[Argument; 8]>) {
        let (result, mut registers) = (self.classify(result), Registers::default());
        if let Passing::Memory = result {
            registers.take(&[ir::Type::PTR]);
        }
        let mut stack = sysv::Stack::default();
        let passing = |&ty: &Type| {
            let passing = self.classify(ty);
            match &passing {
                Passing::Scalars(types) | Passing::Eightbytes(types) if registers.take(types) => {
                    (passing, 0)
                }
                // A scalar that finds no register goes on the stack by itself.
                _ if scalar_type(ty).is_some() => (passing, stack.place(ty.size(), ty.align())),
                _ => (Passing::Memory, stack.place(ty.size(), ty.align())),
            }
        };
        (result, parameters.iter().map(passing).collect())
    }

    /// The address of a value, with whole eightbytes readable there.
    fn padded_copy(&mut self, value: &Operand, ty: Type) -> Address {
        match value {
            Operand::Memory(address) if ty.size() == padded(ty) => *address,
            _ => {
                let copy = self.shared_stack(padded(ty), 8);
                self.store_value(copy, ty, value);
                copy
            }
        }
    }

    /// The register values for a value that is passed in registers.
    fn split(&mut self, value: &Operand, ty: Type, passing: &Passing) -> Values {
        match passing {
            Passing::Eightbytes(types) => {
                let memory = self.padded_copy(value, ty);
                types
                    .iter()
                    .zip(0..)
                    .map(|(&ty, index)| self.load(ty, memory.plus(8 * index)))
                    .collect()
            }
            _ => value
                .scalars()
                .iter()
                .map(|&scalar| {
                    self.resize(scalar, widened(self.ty(scalar)), ty.as_number().is_signed())
                })
                .collect(),
        }
    }

    /// The inverse of [`Self::split`].
    fn join(&mut self, registers: Values, ty: Type, passing: &Passing) -> Operand {
        if let Passing::Scalars(_) = passing {
            return Operand::Scalars(registers);
        }
        let memory = self.stack(padded(ty), ty.align().max(8));
        for (register, index) in registers.into_iter().zip(0..) {
            self.store(memory.plus(8 * index), register);
        }
        self.read(&Place::Memory(memory), ty)
    }

    pub fn call_c(
        &mut self,
        callee: Callee,
        variadic: bool,
        operands: &[Operand],
        types: &[Type],
        result: Type,
        destination: Option<Address>,
    ) -> Operand {
        if let Some(operation) = self.atomic_operation(callee) {
            return self.atomic(operation, operands, result);
        }
        let (returning, passings) = self.plan(types, result);
        let memory =
            matches!(returning, Passing::Memory).then(|| self.destination(destination, result));
        let mut arguments: SmallVec<[Value; 8]> =
            memory.map(|memory| self.pointer(memory)).into_iter().collect();
        for ((value, &ty), &(ref passing, size)) in operands.iter().zip(types).zip(&passings) {
            if let Passing::Memory = passing {
                let copy = self.padded_copy(value, ty);
                let address = self.pointer(copy);
                if size > 0 {
                    arguments.push(self.push(ir::Type::PTR, Op::ByValue { address, size }));
                }
                arguments.push(self.push(ir::Type::PTR, Op::ByValue { address, size: padded(ty) }));
                self.current.ssa.builder.set_by_value_alignment(ty.align().max(8));
            } else {
                arguments.extend(self.split(value, ty, passing));
            }
        }
        self.effect(Op::Call(Call {
            callee,
            convention: ir::Convention::C,
            variadic,
            arguments: &arguments,
        }));
        match &returning {
            Passing::Scalars(types) | Passing::Eightbytes(types) => {
                let registers = types
                    .iter()
                    .zip(0..)
                    .map(|(&ty, index)| self.push(ty, Op::Result(index)))
                    .collect();
                let value = self.join(registers, result, &returning);
                self.owned(value, result, destination)
            }
            Passing::Memory => self.read(&Place::Memory(memory.expect("it was made")), result),
        }
    }

    /// Emits a whole C function of the Fn type `ty`, whose work is done by `run`. Returns the
    /// types of its results.
    pub fn c_function(
        &mut self,
        ty: Type,
        run: impl FnOnce(&mut Self, Operands) -> Operand,
    ) -> Vec<ir::Type> {
        let (types, result) = ty.callable().expect("it is a Fn");
        let (returning, passings) = self.plan(types, result);
        let memory = matches!(returning, Passing::Memory).then(|| self.parameter(ir::Type::PTR));
        let received =
            types.iter().zip(&passings).map(|(&ty, &(ref passing, skipped))| match passing {
                Passing::Scalars(types) | Passing::Eightbytes(types) => {
                    types.iter().map(|&ty| self.parameter(ty)).collect()
                }
                Passing::Memory => {
                    if skipped > 0 {
                        self.push(ir::Type::PTR, Op::Parameter { by_value: skipped });
                    }
                    Values::from_slice(&[
                        self.push(ir::Type::PTR, Op::Parameter { by_value: padded(ty) })
                    ])
                }
            });
        let received: Vec<Values> = received.collect();
        let operands =
            received.into_iter().zip(types).zip(&passings).map(|((values, &ty), (passing, _))| {
                let value = match passing {
                    Passing::Memory => self.read(&Place::Memory(values[0].into()), ty),
                    _ => self.join(values, ty, passing),
                };
                self.received_from_c(value, ty)
            });
        let operands = operands.collect();
        let value = run(self, operands);
        let results = match memory {
            Some(memory) => {
                self.store_value(memory.into(), result, &value);
                Values::from_slice(&[memory])
            }
            None => self.split(&value, result, &returning),
        };
        self.effect(Op::Return(&results));
        results.iter().map(|&value| self.ty(value)).collect()
    }
}
