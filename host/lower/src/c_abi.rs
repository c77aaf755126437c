//! Calls to and from C. Each convention's module makes a [`CallPlan`] for a signature, and this one
//! follows it. A backend sees only scalars, vectors and `by_value` copies.

mod aapcs64;
mod atomics;
mod system_v;
mod win64;

use flan_check::Type;
use flan_plugin_api::CConvention;
use flan_plugin_api::ir::{self, Call, Callee, Convention, Op, Value};
use smallvec::SmallVec;

use crate::Scratch;
use crate::calls::Operands;
use crate::emit::{Address, Lowerer, Operand};
use crate::places::Place;
use crate::ssa::Values;

type Types = SmallVec<[ir::Type; 8]>;

/// How one value crosses a call.
enum Passing {
    /// As its own scalars.
    Scalars(Types),
    /// As pieces of its memory, each straight after the one before.
    Pieces(Types),
    /// As a copy among the stack arguments. As a result, in memory that the caller lends.
    Memory,
    /// As the address of a copy, which the callee may change. As a result, it is like `Memory`.
    Reference,
}

impl Passing {
    /// As its own scalars, if it has at most two words, and each holds one that `fits`.
    fn as_words(scratch: &mut Scratch, ty: Type, fits: fn(ir::Type) -> bool) -> Option<Self> {
        let scalars = scratch.scalars(ty).filter(|_| ty.size() <= 16)?;
        let are_words = scalars.iter().all(|(offset, scalar)| offset % 8 == 0 && fits(scalar));
        are_words.then(|| Self::Scalars(scalars.iter().map(|(_, scalar)| scalar).collect()))
    }

    /// As every word of its memory.
    fn words(ty: Type, word: ir::Type) -> Self {
        Self::Pieces(Types::from_elem(word, ty.size().div_ceil(8) as usize))
    }

    /// The types of the values that it crosses as, unless it crosses in memory.
    fn types(&self) -> Option<&Types> {
        match self {
            Self::Scalars(types) | Self::Pieces(types) => Some(types),
            Self::Memory | Self::Reference => None,
        }
    }
}

struct Argument {
    /// Arguments that come before it and mean nothing, to use up registers or stack.
    fillers: Types,
    /// How many bytes of the stack are skipped to align a copy there.
    skipped: u32,
    passing: Passing,
}

impl From<Passing> for Argument {
    fn from(passing: Passing) -> Self {
        Self { fillers: Types::new(), skipped: 0, passing }
    }
}

struct CallPlan {
    arguments: SmallVec<[Argument; 8]>,
    result: Passing,
}

/// The size of a value's memory in whole eightbytes.
fn padded(ty: Type) -> u32 {
    ty.size().next_multiple_of(8)
}

fn widened(ty: ir::Type) -> ir::Type {
    if ty.bytes() < 4 { ir::Type::I32 } else { ty }
}

impl Lowerer<'_, '_> {
    fn plan(&mut self, parameters: &[Type], result: Type) -> CallPlan {
        match self.lowering.c_convention {
            CConvention::SYSTEM_V => system_v::plan(self.scratch, parameters, result),
            CConvention::AAPCS64 => aapcs64::plan(self.scratch, parameters, result),
            CConvention::WIN64 => win64::plan(parameters, result),
            unknown => unreachable!("no target that is in use has the convention {unknown}"),
        }
    }

    /// Whether a C function gives a `ty` in memory that its caller lends.
    pub fn is_returned_in_memory(&mut self, ty: Type) -> bool {
        self.plan(&[], ty).result.types().is_none()
    }

    /// The convention of a C function that gives a `result`.
    pub fn c_convention(&mut self, result: Type) -> Convention {
        let is_indirect = self.lowering.c_convention == CConvention::AAPCS64
            && self.is_returned_in_memory(result);
        if is_indirect { Convention::C_INDIRECT } else { Convention::C }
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
            Passing::Pieces(types) => {
                let (memory, mut end) = (self.padded_copy(value, ty), 0);
                let load = |&piece: &ir::Type| {
                    end += piece.bytes();
                    self.load(piece, memory.plus(end - piece.bytes()))
                };
                types.iter().map(load).collect()
            }
            _ => value
                .scalars()
                .iter()
                .map(|&scalar| {
                    let register = widened(self.ty(scalar));
                    self.resize(scalar, register, ty.as_number().is_signed())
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
        let mut offset = 0;
        for register in registers {
            self.store(memory.plus(offset), register);
            offset += self.ty(register).bytes();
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
        let (plan, convention) = (self.plan(types, result), self.c_convention(result));
        let memory = plan.result.types().is_none().then(|| self.destination(destination, result));
        let mut arguments: SmallVec<[Value; 8]> =
            memory.map(|memory| self.pointer(memory)).into_iter().collect();
        for ((value, &ty), argument) in operands.iter().zip(types).zip(&plan.arguments) {
            arguments.extend(argument.fillers.iter().map(|&filler| self.constant(filler, 0)));
            match argument.passing {
                Passing::Scalars(_) | Passing::Pieces(_) => {
                    arguments.extend(self.split(value, ty, &argument.passing));
                }
                Passing::Memory => {
                    let copy = self.padded_copy(value, ty);
                    let address = self.pointer(copy);
                    if let size @ 1.. = argument.skipped {
                        arguments.push(self.push(ir::Type::PTR, Op::ByValue { address, size }));
                    }
                    arguments
                        .push(self.push(ir::Type::PTR, Op::ByValue { address, size: padded(ty) }));
                    self.current.ssa.builder.set_by_value_alignment(ty.align().max(8));
                }
                Passing::Reference => {
                    // Win64 asks for this alignment of every copy.
                    let copy = self.shared_stack(ty.size(), ty.align().max(16));
                    self.store_value(copy, ty, value);
                    arguments.push(self.pointer(copy));
                }
            }
        }
        self.effect(Op::Call(Call { callee, convention, variadic, arguments: &arguments }));
        let Some(types) = plan.result.types() else {
            return self.read(&Place::Memory(memory.expect("it was made")), result);
        };
        let registers =
            types.iter().zip(0..).map(|(&ty, index)| self.push(ty, Op::Result(index))).collect();
        let value = self.join(registers, result, &plan.result);
        self.owned(value, result, destination)
    }

    /// Emits the parameters that one argument arrives as.
    fn c_parameters(&mut self, ty: Type, argument: &Argument) -> Values {
        argument.fillers.iter().for_each(|&filler| _ = self.parameter(filler));
        match &argument.passing {
            Passing::Scalars(types) | Passing::Pieces(types) => {
                types.iter().map(|&ty| self.parameter(ty)).collect()
            }
            Passing::Memory => {
                if argument.skipped > 0 {
                    self.push(ir::Type::PTR, Op::Parameter { by_value: argument.skipped });
                }
                Values::from_slice(&[
                    self.push(ir::Type::PTR, Op::Parameter { by_value: padded(ty) })
                ])
            }
            Passing::Reference => Values::from_slice(&[self.parameter(ir::Type::PTR)]),
        }
    }

    /// Emits a whole C function of the Fn type `ty`, whose work is done by `run`. Returns the
    /// types of its results. [`Self::c_convention`] gives its convention.
    pub fn c_function(
        &mut self,
        ty: Type,
        run: impl FnOnce(&mut Self, Operands) -> Operand,
    ) -> Vec<ir::Type> {
        let (types, result) = ty.callable().expect("it is a Fn");
        let plan = self.plan(types, result);
        let memory = plan.result.types().is_none().then(|| self.parameter(ir::Type::PTR));
        let arguments = || types.iter().copied().zip(&plan.arguments);
        let received: Vec<_> =
            arguments().map(|(ty, argument)| self.c_parameters(ty, argument)).collect();
        let operands = received.into_iter().zip(arguments()).map(|(values, (ty, argument))| {
            let value = match argument.passing.types() {
                Some(_) => self.join(values, ty, &argument.passing),
                None => self.read(&Place::Memory(values[0].into()), ty),
            };
            self.received_from_c(value, ty)
        });
        let operands = operands.collect();
        let value = run(self, operands);
        let results = match memory {
            Some(memory) => {
                self.store_value(memory.into(), result, &value);
                let gives_address = self.c_convention(result) == Convention::C;
                gives_address.then_some(memory).into_iter().collect()
            }
            None => self.split(&value, result, &plan.result),
        };
        self.effect(Op::Return(&results));
        results.iter().map(|&value| self.ty(value)).collect()
    }
}
