//! Cases that are written from tables and seeds. A generator writes functions and chooses
//! arguments; the interpreter supplies the results.

mod arithmetic;
mod c_calls;
mod edges;
mod memory;
mod random;
mod shuffles;
mod switches;
mod vectors;

use std::fmt::{Display, Write};

use super::case::{Argument, Case, arguments_for};
use super::interpret::{self, Memory};
use crate::Capabilities;
use crate::ir::{self, Function, Literal, Module, Type};

const INTEGERS: [Type; 4] = [Type::I8, Type::I16, Type::I32, Type::I64];
const TYPES: [Type; 7] =
    [Type::I8, Type::I16, Type::I32, Type::I64, Type::PTR, Type::F32, Type::F64];

pub(super) fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    arithmetic::add_cases(&mut cases);
    memory::add_cases(&mut cases);
    switches::add_cases(&mut cases);
    c_calls::add_cases(&mut cases);
    cases.extend((0..40).map(random_program));
    cases
}

pub(super) fn random_program(seed: u64) -> Case {
    case(format!("random/{seed}"), move |writer| random::write(writer, seed, 0))
}

pub(super) fn vector_cases() -> Vec<Case> {
    let mut cases = Vec::new();
    vectors::add_cases(&mut cases);
    cases
}

pub(super) fn random_vector_program(seed: u64) -> Case {
    let bytes = if seed.is_multiple_of(2) { 16 } else { 32 };
    let write = move |writer: &mut Writer| random::write(writer, seed, bytes);
    vector_case(format!("random-vectors/{seed}"), bytes, write)
}

/// The vector types of up to this many bytes.
fn vector_types(bytes: u32) -> impl Iterator<Item = Type> + Clone {
    Type::ALL.iter().copied().filter(move |ty| ty.is_vector() && ty.bytes() <= bytes)
}

/// A case whose largest vector has this many bytes.
fn vector_case(name: String, bytes: u32, write: impl Fn(&mut Writer) + 'static) -> Case {
    let needs = if bytes > 16 { Capabilities::WIDE_VECTORS } else { Capabilities::VECTORS };
    Case { needs, ..case(name, write) }
}

fn case(name: String, write: impl Fn(&mut Writer) + 'static) -> Case {
    Case::new(name, move || {
        let mut writer = Writer::default();
        write(&mut writer);
        writer.finish()
    })
}

/// Appends a formatted line to a [`Writer`].
macro_rules! emit {
    ($writer:expr, $($text:tt)+) => { $writer.line(format!($($text)+)) };
}
use emit;

#[derive(Default)]
struct Writer {
    text: String,
    /// The calls whose results the interpreter is to supply.
    calls: Vec<(String, Vec<u64>)>,
    /// A NaN that is only moved keeps its bits. One that is computed may have any.
    exact_nans: bool,
    names: u32,
    /// The vector types that [`Writer::hash_vector_at`] needs a function for.
    hashed: Vec<Type>,
}

impl Writer {
    fn line(&mut self, line: String) {
        self.text += &line;
        self.text.push('\n');
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    /// Writes an instruction, and gives the name of its value.
    fn value(&mut self, ty: Type, instruction: String) -> String {
        let name = self.fresh("%");
        emit!(self, "{name}: {ty} = {instruction}");
        name
    }

    /// Mixes a scalar into an `i64`. All NaNs count as one.
    fn hash(&mut self, hash: &str, ty: Type, value: &str) -> String {
        let (mut ty, mut value) = (ty, value.to_owned());
        if ty.is_float() {
            let is_nan = self.value(Type::I8, format!("compare ne {value}, {value}"));
            value = self.value(ty, format!("select {is_nan}, {ty} 77, {value}"));
        }
        if !ty.is_integer() {
            ty = if ty == Type::F32 { Type::I32 } else { Type::I64 };
            value = self.value(ty, format!("bitcast {value}"));
        }
        if ty != Type::I64 {
            value = self.value(Type::I64, format!("zext {value}"));
        }
        let turned = self.value(Type::I64, format!("rotl {hash}, i64 23"));
        self.value(Type::I64, format!("add {turned}, {value}"))
    }

    /// As [`Self::hash`], of a vector in memory. No vector instruction has a part in it.
    fn hash_vector_at(&mut self, hash: &str, ty: Type, address: &str) -> String {
        if !self.hashed.contains(&ty) {
            self.hashed.push(ty);
        }
        self.value(Type::I64, format!("call @hash_{ty}({hash}, {address})"))
    }

    fn hash_function(&mut self, ty: Type) {
        emit!(self, "local function noinline @hash_{ty}(%hash: i64, %at: ptr) -> i64 {{");
        let unit = if ty.lane().is_float() && !self.exact_nans { ty.lane() } else { Type::I64 };
        let mut hash = "%hash".to_owned();
        for offset in (0..ty.bytes()).step_by(unit.bytes() as usize) {
            let part = self.value(unit, format!("load [%at + {offset}]"));
            hash = self.hash(&hash, unit, &part);
        }
        emit!(self, "return {hash} }}");
    }

    fn call(&mut self, function: &str, arguments: &[u64]) {
        self.calls.push((function.into(), arguments.into()));
    }

    fn finish(mut self) -> String {
        std::mem::take(&mut self.hashed).into_iter().for_each(|ty| self.hash_function(ty));
        // IR that is not valid is reported when the case is read.
        let module = ir::parse(&self.text).ok().filter(|module| ir::verify(module).is_ok());
        let Some(module) = module else { return self.text };
        for (name, bits) in &self.calls {
            let function =
                module.functions.iter().find(|it| module.symbol(it.symbol).name == **name);
            let function = function.expect("a generator calls only what it wrote");
            let Some(results) = results_of(&module, function, bits) else { continue };
            let types = function.parameters().map(|parameter| function.ty(parameter));
            let arguments = commas(types.zip(bits).map(|(ty, &bits)| Literal { ty, bits }));
            let results = commas(function.results.iter().zip(results).map(|(&ty, bits)| {
                let result = Literal { ty, bits };
                if result.is_nan() && !self.exact_nans { "NaN".into() } else { result.to_string() }
            }));
            let _ = writeln!(self.text, "; run: @{name}({arguments}) == {results}");
        }
        self.text
    }
}

/// What a call gives, if it returns. An import does nothing, as `flan.test.spy` does nothing that
/// its caller can see.
fn results_of(module: &Module, function: &Function, arguments: &[u64]) -> Option<Vec<u64>> {
    let mut memory = Memory::new(module);
    let arguments = arguments_for(function, arguments).into_iter().map(|argument| match argument {
        Argument::Scalar(literal) => literal.bits,
        Argument::Words { first, count } => {
            memory.add((0..count).flat_map(|n| first.wrapping_add(n).to_le_bytes()).collect())
        }
    });
    let arguments: Vec<_> = arguments.collect();
    interpret::run(module, function, &arguments, &mut memory, &mut |_| ()).ok()
}

/// A constant as an operand.
fn constant(ty: Type, bits: u64) -> String {
    format!("{ty} {}", Literal { ty, bits: ty.truncate(bits) })
}

fn commas(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn pick<T: Clone>(random: &mut fastrand::Rng, items: &[T]) -> T {
    items[random.usize(..items.len())].clone()
}
