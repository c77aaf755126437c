//! Writes the text form. It can show IR that breaks the rules of order and typing, but every
//! opcode, list and edge must exist.

use std::fmt::{self, Display, Formatter, from_fn};

use super::Literal;
use super::lexer::is_word_character;
use crate::ir::{
    Block, Callee, Convention, Data, EdgeId, Function, Inlining, MarkerUse, Module, Op, Region,
    Symbol, SymbolId, Value, Visibility,
};

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let names = Names(&self.symbols);
        if self.marker != MarkerUse::NONE {
            writeln!(f, "marker {}", self.marker)?;
        }
        let defined = self.defined();
        for (index, symbol) in self.symbols.iter().enumerate().filter(|(id, _)| !defined[*id]) {
            let id = SymbolId(index as u32);
            writeln!(f, "{}import {} {}", names.visibility(id), symbol.kind, names.name(id))?;
        }
        for data in &self.data {
            write_data(f, names, data)?;
        }
        self.functions
            .iter()
            .try_for_each(|function| write!(f, "\n{}", Printer { names, function }))
    }
}

/// Without a module, symbols show as their numbers.
impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Printer { names: Names(&[]), function: self }.fmt(f)
    }
}

impl Module {
    /// The text of one function, with this module's names for its symbols.
    pub fn display_function<'a>(&'a self, function: &'a Function) -> impl Display + 'a {
        Printer { names: Names(&self.symbols), function }
    }
}

#[derive(Clone, Copy)]
struct Names<'a>(&'a [Symbol]);

impl Names<'_> {
    fn name(self, id: SymbolId) -> impl Display {
        from_fn(move |f| match self.0.get(id.index()).map(|symbol| symbol.name.as_str()) {
            None => write!(f, "@{}", id.0),
            Some(name) if !name.is_empty() && name.chars().all(is_word_character) => {
                write!(f, "@{name}")
            }
            Some(name) => write!(f, "@\"{}\"", name.as_bytes().escape_ascii()),
        })
    }

    fn visibility(self, id: SymbolId) -> impl Display {
        from_fn(move |f| match self.0.get(id.index()).map(|symbol| symbol.visibility) {
            None | Some(Visibility::DEFAULT) => Ok(()),
            Some(visibility) => write!(f, "{visibility} "),
        })
    }
}

fn write_data(f: &mut Formatter<'_>, names: Names<'_>, data: &Data) -> fmt::Result {
    let Data { symbol, size, align, .. } = *data;
    write!(f, "{}data {} size {size} align {align}", names.visibility(symbol), names.name(symbol))?;
    writeln!(f, "{}", word(data.writable, " writable"))?;
    for line in data.bytes.chunks(32) {
        writeln!(f, "    bytes \"{}\"", line.escape_ascii())?;
    }
    for relocation in &data.relocations {
        let target = names.name(relocation.symbol);
        writeln!(f, "    address {} = {target}{}", relocation.offset, signed(relocation.addend))?;
    }
    Ok(())
}

fn word(present: bool, text: &str) -> &str {
    if present { text } else { "" }
}

fn signed(offset: i64) -> impl Display {
    from_fn(move |f| match offset {
        0 => Ok(()),
        1.. => write!(f, " + {offset}"),
        _ => write!(f, " - {}", offset.unsigned_abs()),
    })
}

fn commas(items: impl IntoIterator<Item: Display> + Clone) -> impl Display {
    from_fn(move |f| {
        let mut items = items.clone().into_iter().enumerate();
        items.try_for_each(|(index, item)| write!(f, "{}{item}", word(index > 0, ", ")))
    })
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

struct Printer<'a> {
    names: Names<'a>,
    function: &'a Function,
}

impl Display for Printer<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { names, function } = *self;
        let entry = function.blocks.first().copied().unwrap_or_default();
        write!(
            f,
            "{}function {}{}{}{}({})",
            names.visibility(function.symbol),
            convention(function.convention),
            word(function.inlining == Inlining::NEVER, "noinline "),
            word(entry.cold, "cold "),
            names.name(function.symbol),
            self.parameters(entry),
        )?;
        let results = function.results.as_slice();
        writeln!(f, "{}{} {{", word(!results.is_empty(), " -> "), commas(results))?;
        for (index, slot) in function.slots.iter().enumerate() {
            writeln!(f, "    slot ${index} size {} align {}", slot.size, slot.align)?;
        }
        for (index, &block) in function.blocks.iter().enumerate() {
            let cold = word(block.cold, "cold ");
            match (index, block.parameter_count) {
                (0, _) => {}
                (_, 0) => writeln!(f, "{cold}b{index}:")?,
                _ => writeln!(f, "{cold}b{index}({}):", self.parameters(block))?,
            }
            block.body().try_for_each(|value| self.inst(f, value))?;
        }
        writeln!(f, "}}")
    }
}

impl Printer<'_> {
    /// The definitions of `count` values from `first` on.
    fn definitions(&self, first: u32, count: u32) -> impl Display {
        commas((first..first + count).map(Value).map(move |value| {
            from_fn(move |f| {
                write!(f, "{value}: {}", self.function.ty(value))?;
                match self.function.op(value) {
                    Op::Parameter { by_value: size @ 1.. } => write!(f, " by_value {size}"),
                    _ => Ok(()),
                }
            })
        }))
    }

    fn parameters(&self, block: Block) -> impl Display {
        self.definitions(block.start, block.parameter_count)
    }

    fn edge(&self, edge: EdgeId) -> impl Display {
        let target = self.function.target(edge).0;
        from_fn(move |f| match self.function.arguments(edge) {
            [] => write!(f, "b{target}"),
            arguments => write!(f, "b{target}({})", commas(arguments)),
        })
    }

    fn inst(&self, f: &mut Formatter<'_>, value: Value) -> fmt::Result {
        let Self { names, function } = *self;
        let (op, inst) = (function.op(value), function.insts[value.index()]);
        let (first, count) = match op {
            Op::Result(_) => return Ok(()),
            Op::Call(_) => (value.0 + 1, function.results_of(value).len() as u32),
            _ => (value.0, u32::from(inst.ty.bytes() > 0)),
        };
        let definitions = self.definitions(first, count);
        write!(f, "    {definitions}{}{}", word(count > 0, " = "), inst.opcode)?;
        if matches!(op, Op::Load { .. } | Op::Store { .. }) && Region(inst.mode) != Region::ANY {
            write!(f, " {}", Region(inst.mode))?;
        }
        let memory = |address: Value, offset: i32, volatile| {
            let (volatile, offset) = (word(volatile, "volatile "), signed(offset.into()));
            from_fn(move |f| write!(f, "{volatile}[{address}{offset}]"))
        };
        match op {
            Op::Parameter { .. } | Op::Result(_) | Op::Unreachable | Op::Return([]) => Ok(()),
            Op::Constant(bits) => write!(f, " {}", Literal { ty: inst.ty, bits }),
            Op::SymbolAddress(symbol) => write!(f, " {}", names.name(symbol)),
            Op::SlotAddress(slot) => write!(f, " ${}", slot.0),
            Op::Binary(_, left, right) => write!(f, " {left}, {right}"),
            Op::Unary(_, operand) => write!(f, " {operand}"),
            Op::Compare(condition, left, right) => write!(f, " {condition} {left}, {right}"),
            Op::Select { condition, if_true, if_false } => {
                write!(f, " {condition}, {if_true}, {if_false}")
            }
            Op::Element { base, index, scale } => write!(f, " {base}, {index}, {scale}"),
            Op::Load { address, offset, volatile } => {
                write!(f, " {}", memory(address, offset, volatile))
            }
            Op::Store { address, offset, value, volatile } => {
                write!(f, " {}, {value}", memory(address, offset, volatile))
            }
            Op::Copy { to, from, size } => write!(f, " {to}, {from}, {size}"),
            Op::Zero { to, size } => write!(f, " {to}, {size}"),
            Op::ByValue { address, size } => match function.by_value_alignment(value) {
                8 => write!(f, " {address}, {size}"),
                align => write!(f, " {address}, {size} align {align}"),
            },
            Op::Vector(lanes) => write!(f, " {}", commas(lanes)),
            Op::Extract { vector, lane } => write!(f, " {vector}, {lane}"),
            Op::Insert { vector, lane, value } => write!(f, " {vector}, {lane}, {value}"),
            Op::Shuffle { left, right, pattern } => write!(f, " {left}, {right}, {pattern:?}"),
            Op::Reduce(opcode, vector) => write!(f, " {opcode} {vector}"),
            Op::Atomic { operation, address, operands } => {
                write!(f, " {operation} {address}")?;
                operands.iter().try_for_each(|operand| write!(f, ", {operand}"))
            }
            Op::Call(call) => {
                let c = convention(call.convention);
                write!(f, " {c}{}", word(call.variadic, "variadic "))?;
                match call.callee {
                    Callee::Symbol(symbol) => names.name(symbol).fmt(f)?,
                    Callee::Address(address) => address.fmt(f)?,
                }
                write!(f, "({})", commas(call.arguments))
            }
            Op::FailIf { condition, callee, arguments }
            | Op::CallIf { condition, callee, arguments } => {
                write!(f, " {condition}, {}({})", names.name(callee), commas(arguments))
            }
            Op::Jump(edge) => write!(f, " {}", self.edge(edge)),
            Op::Branch { condition, if_true, if_false } => {
                write!(f, " {condition}, {}, {}", self.edge(if_true), self.edge(if_false))
            }
            Op::Switch { value, default, .. } => {
                write!(f, " {value}, {}", self.edge(default))?;
                op.edges().skip(1).try_for_each(|edge| {
                    write!(f, ", {} -> {}", function.edges[edge.index()].case, self.edge(edge))
                })
            }
            Op::Return(results) => write!(f, " {}", commas(results)),
        }?;
        writeln!(f)
    }
}

/// The private one is not written.
fn convention(convention: Convention) -> String {
    if convention == Convention::PRIVATE { String::new() } else { format!("{convention} ") }
}
