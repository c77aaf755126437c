//! Reads a function's signature and blocks.

use rustc_hash::FxHashMap;

use super::Literal;
use super::lexer::{Lexer, Parsed, Token, is_word_character};
use super::parse::Parser;
use crate::ir::{
    Atomic, BlockId, Builder, Call, Callee, Condition, Convention, EdgeId, Function, Op, Opcode,
    Pattern, Region, SlotId, SymbolId, Type, Value,
};

/// The name of a value that is being defined, and its type if that is written.
type Definition<'a> = (Token<'a>, Option<Type>);

pub(super) struct BodyParser<'p, 'a> {
    parser: &'p mut Parser<'a>,
    builder: Builder,
    values: FxHashMap<&'a str, Value>,
    slots: FxHashMap<&'a str, SlotId>,
    /// Each label's block, and how many parameters that has.
    labels: FxHashMap<&'a str, (BlockId, usize)>,
    /// Edges are aimed at the end, when all labels are known.
    edges: Vec<(EdgeId, Token<'a>, Vec<Value>)>,
}

impl<'p, 'a> BodyParser<'p, 'a> {
    pub(super) fn new(parser: &'p mut Parser<'a>) -> Self {
        Self {
            parser,
            builder: Builder::default(),
            values: FxHashMap::default(),
            slots: FxHashMap::default(),
            labels: FxHashMap::default(),
            edges: Vec::new(),
        }
    }

    fn lexer(&mut self) -> &mut Lexer<'a> {
        &mut self.parser.lexer
    }

    fn fail<T>(&self, token: Token<'_>, problem: &str) -> Parsed<T> {
        Err(self.parser.lexer.error(token, format!("`{}` {problem}", token.text)))
    }

    pub(super) fn function(
        mut self,
        symbol: SymbolId,
        convention: Convention,
        cold: bool,
    ) -> Parsed<Function> {
        self.builder.start_block(cold);
        self.in_parentheses(Self::parameter)?;
        let results = if self.lexer().accept("->") { self.list(Self::ty)? } else { Vec::new() };
        self.lexer().expect("{")?;
        while self.lexer().accept("slot") {
            self.slot()?;
        }
        loop {
            while !self.instruction()?.is_terminator() {}
            if self.lexer().accept("}") {
                break;
            }
            self.block_header()?;
        }
        for (edge, label, arguments) in std::mem::take(&mut self.edges) {
            match self.labels.get(label.text) {
                None => return self.fail(label, "is not a block of this function"),
                Some(&(_, count)) if count != arguments.len() => {
                    return self.fail(label, &format!("takes {count}, not {}", arguments.len()));
                }
                Some(&(block, _)) => self.builder.connect(edge, block, &arguments),
            }
        }
        Ok(self.builder.finish(symbol, convention, &results))
    }

    /// Reads one or more items with commas between them.
    fn list<T>(&mut self, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.lexer().accept(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Reads a list in parentheses. An empty one may be left out.
    fn in_parentheses<T>(&mut self, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        if !self.lexer().accept("(") || self.lexer().accept(")") {
            return Ok(Vec::new());
        }
        let items = self.list(item)?;
        self.lexer().expect(")")?;
        Ok(items)
    }

    fn ty(&mut self) -> Parsed<Type> {
        self.lexer().expect_with("a type", value_type)
    }

    fn name(&mut self, what: &str, is_valid: fn(&str) -> bool) -> Parsed<Token<'a>> {
        let token = self.lexer().peek();
        self.lexer().expect_with(what, |text| is_valid(text).then_some(token))
    }

    fn label(&mut self) -> Parsed<Token<'a>> {
        self.name("a block's label", |text| {
            text.starts_with(|first| is_word_character(first) && !"%@$".contains(first))
        })
    }

    fn slot(&mut self) -> Parsed {
        let name = self.name("a slot such as `$name`", |text| text.starts_with('$'))?;
        let (size, align) =
            (self.lexer().named_number("size")?, self.lexer().named_number("align")?);
        match self.slots.insert(name.text, self.builder.slot(size, align)) {
            Some(_) => self.fail(name, "is defined twice"),
            None => Ok(()),
        }
    }

    fn block_header(&mut self) -> Parsed {
        let cold = self.lexer().accept("cold");
        let label = self.label()?;
        let block = self.builder.start_block(cold);
        let count = self.in_parentheses(Self::parameter)?.len();
        if self.labels.insert(label.text, (block, count)).is_some() {
            return self.fail(label, "is defined twice");
        }
        self.lexer().expect(":")
    }

    fn parameter(&mut self) -> Parsed {
        let definition = self.definition()?;
        let by_value = if self.lexer().accept("by_value") { self.lexer().number()? } else { 0 };
        self.define(definition, None, Op::Parameter { by_value })
    }

    fn definition(&mut self) -> Parsed<Definition<'a>> {
        let name = self.name("a value such as `%name`", |text| text.starts_with('%'))?;
        Ok((name, if self.lexer().accept(":") { Some(self.ty()?) } else { None }))
    }

    fn define(&mut self, (name, ty): Definition<'a>, implied: Option<Type>, op: Op<'_>) -> Parsed {
        let Some(ty) = ty.or(implied) else { return self.fail(name, "needs a type") };
        match self.values.insert(name.text, self.builder.push(ty, op)) {
            Some(_) => self.fail(name, "is defined twice"),
            None => Ok(()),
        }
    }

    fn slot_use(&mut self) -> Parsed<SlotId> {
        let slots = &self.slots;
        self.parser.lexer.expect_with("a slot of this function", |text| slots.get(text).copied())
    }

    fn literal(&mut self, ty: Type) -> Parsed<u64> {
        let literal = self.lexer().accept_with(|text| Literal::parse(ty, text));
        Ok(literal
            .ok_or_else(|| self.lexer().expected(&format!("a constant that fits {ty}")))?
            .bits)
    }

    fn at_operand(&mut self) -> bool {
        let next = self.lexer().peek().text;
        next.starts_with(['%', '@', '$']) || value_type(next).is_some()
    }

    /// Reads `%value`, or a constant or address in place, which becomes an instruction.
    fn operand(&mut self) -> Parsed<Value> {
        let token = self.lexer().peek();
        let (ty, op) = match token.text.chars().next() {
            Some('%') => {
                self.lexer().advance();
                let value = self.values.get(token.text).copied();
                return value.map_or_else(|| self.fail(token, "is not defined yet"), Ok);
            }
            Some('@') => (Type::PTR, Op::SymbolAddress(self.parser.symbol()?)),
            Some('$') => (Type::PTR, Op::SlotAddress(self.slot_use()?)),
            _ => {
                let ty = self.lexer().expect_with("an operand", value_type)?;
                (ty, Op::Constant(self.literal(ty)?))
            }
        };
        Ok(self.builder.push(ty, op))
    }

    fn operand_and_comma(&mut self) -> Parsed<Value> {
        let value = self.operand()?;
        self.lexer().expect(",")?;
        Ok(value)
    }

    /// Reads `volatile [ADDRESS + OFFSET]`, in which only the address is needed.
    fn memory(&mut self) -> Parsed<(Value, i32, bool)> {
        let volatile = self.lexer().accept("volatile");
        self.lexer().expect("[")?;
        let (address, offset) = (self.operand()?, self.lexer().offset()?);
        self.lexer().expect("]")?;
        Ok((address, offset, volatile))
    }

    fn edge(&mut self, case: u64) -> Parsed<EdgeId> {
        let (edge, label) = (self.builder.case_edge(case), self.label()?);
        let arguments = self.in_parentheses(Self::operand)?;
        self.edges.push((edge, label, arguments));
        Ok(edge)
    }

    fn instruction(&mut self) -> Parsed<Opcode> {
        let mut definitions = Vec::new();
        if self.lexer().peek().text.starts_with('%') {
            definitions = self.list(Self::definition)?;
            self.lexer().expect("=")?;
        }
        let token = self.lexer().peek();
        let opcode = self.lexer().expect_with("an instruction", |text| {
            Opcode::from_name(text).filter(|&it| it != Opcode::PARAMETER && it != Opcode::RESULT)
        })?;
        let is_access = matches!(opcode, Opcode::LOAD | Opcode::STORE);
        let region = if is_access { self.lexer().accept_with(Region::from_name) } else { None };
        match (opcode, definitions.as_slice()) {
            (Opcode::CALL | Opcode::CALL_INDIRECT, _) => self.call(opcode, &definitions)?,
            (Opcode::ATOMIC, [] | [_]) => self.atomic(definitions.first().copied())?,
            (_, []) => self.effect(opcode, token)?,
            (_, &[definition]) => self.value(opcode, token, definition)?,
            _ => return self.fail(token, "cannot define several values"),
        }
        if let Some(region) = region {
            self.builder.set_region(region);
        }
        if opcode == Opcode::BY_VALUE && self.lexer().accept("align") {
            let align = self.lexer().number()?;
            self.builder.set_by_value_alignment(align);
        }
        Ok(opcode)
    }

    fn call(&mut self, opcode: Opcode, results: &[Definition<'a>]) -> Parsed {
        let convention = self.lexer().accept_with(Convention::from_name).unwrap_or_default();
        let variadic = self.lexer().accept("variadic");
        let callee = match opcode {
            Opcode::CALL => Callee::Symbol(self.parser.symbol()?),
            _ => Callee::Address(self.operand()?),
        };
        let arguments = &self.in_parentheses(Self::operand)?;
        self.builder.effect(Op::Call(Call { callee, convention, variadic, arguments }));
        results
            .iter()
            .zip(0..)
            .try_for_each(|(&it, index)| self.define(it, None, Op::Result(index)))
    }

    fn atomic(&mut self, definition: Option<Definition<'a>>) -> Parsed {
        let operation = self.lexer().expect_with("an atomic operation", Atomic::from_name)?;
        let (address, mut operands) = (self.operand()?, Vec::new());
        while self.lexer().accept(",") {
            operands.push(self.operand()?);
        }
        let implied = operands.first().map(|&operand| self.builder.ty(operand));
        let op = Op::Atomic { operation, address, operands: &operands };
        match definition {
            Some(definition) => self.define(definition, implied, op)?,
            None => self.builder.effect(op),
        }
        Ok(())
    }

    fn value(&mut self, opcode: Opcode, token: Token<'a>, definition: Definition<'a>) -> Parsed {
        let lanes;
        let op = match opcode {
            Opcode::SHUFFLE => return self.shuffle(token, definition),
            Opcode::VECTOR => {
                lanes = self.list(Self::operand)?;
                Op::Vector(&lanes)
            }
            Opcode::EXTRACT => {
                Op::Extract { vector: self.operand_and_comma()?, lane: self.lexer().number()? }
            }
            Opcode::INSERT => {
                let (vector, lane) = (self.operand_and_comma()?, self.lexer().number()?);
                self.lexer().expect(",")?;
                Op::Insert { vector, lane, value: self.operand()? }
            }
            Opcode::REDUCE => Op::Reduce(
                self.lexer().expect_with("a binary opcode", Opcode::from_name)?,
                self.operand()?,
            ),
            Opcode::CONSTANT => match definition {
                (_, Some(ty)) => Op::Constant(self.literal(ty)?),
                (name, None) => return self.fail(name, "needs a type"),
            },
            Opcode::SYMBOL_ADDRESS => Op::SymbolAddress(self.parser.symbol()?),
            Opcode::SLOT_ADDRESS => Op::SlotAddress(self.slot_use()?),
            Opcode::COMPARE => Op::Compare(
                self.lexer().expect_with("a condition", Condition::from_name)?,
                self.operand_and_comma()?,
                self.operand()?,
            ),
            Opcode::SELECT => Op::Select {
                condition: self.operand_and_comma()?,
                if_true: self.operand_and_comma()?,
                if_false: self.operand()?,
            },
            Opcode::ELEMENT => Op::Element {
                base: self.operand_and_comma()?,
                index: self.operand_and_comma()?,
                scale: self.lexer().number()?,
            },
            Opcode::LOAD => {
                let (address, offset, volatile) = self.memory()?;
                Op::Load { address, offset, volatile }
            }
            Opcode::BY_VALUE => {
                Op::ByValue { address: self.operand_and_comma()?, size: self.lexer().number()? }
            }
            _ if opcode.is_binary() => {
                Op::Binary(opcode, self.operand_and_comma()?, self.operand()?)
            }
            _ if opcode.is_unary() => Op::Unary(opcode, self.operand()?),
            _ => return self.fail(token, "defines no value"),
        };
        let implied = match op {
            Op::Binary(_, like, _)
            | Op::Select { if_true: like, .. }
            | Op::Insert { vector: like, .. } => Some(self.builder.ty(like)),
            Op::Extract { vector, .. } | Op::Reduce(_, vector) => {
                Some(self.builder.ty(vector).lane())
            }
            Op::Vector(lanes) => self.vector_of(lanes[0], lanes.len()),
            Op::Unary(Opcode::SIGN_BITS, _) => Some(Type::I32),
            Op::Unary(_, like) => Some(self.builder.ty(like)).filter(|&ty| opcode.converts(ty, ty)),
            Op::Compare(_, like, _) if self.builder.ty(like).is_vector() => {
                Some(self.builder.ty(like).mask())
            }
            Op::Compare(..) => Some(Type::I8),
            Op::Load { .. } => None,
            _ => Some(Type::PTR),
        };
        self.define(definition, implied, op)
    }

    /// The vector with `count` lanes like those of a value.
    fn vector_of(&self, like: Value, count: usize) -> Option<Type> {
        let lane = self.builder.ty(like).lane();
        Type::vector(lane, lane.bytes().checked_mul(count.try_into().ok()?)?)
    }

    fn shuffle(&mut self, token: Token<'a>, (name, written): Definition<'a>) -> Parsed {
        let (left, right) = (self.operand_and_comma()?, self.operand_and_comma()?);
        self.lexer().expect("[")?;
        let lanes: Vec<u32> = self.list(|this| this.lexer().number())?;
        self.lexer().expect("]")?;
        let ty = written.or(self.vector_of(left, lanes.len()));
        if ty.is_none_or(|ty| ty.lanes() as usize != lanes.len()) {
            return self.fail(token, &format!("cannot give {} lanes", lanes.len()));
        }
        self.define((name, ty), None, Op::Shuffle { left, right, pattern: Pattern::new(lanes) })
    }

    fn effect(&mut self, opcode: Opcode, token: Token<'a>) -> Parsed {
        let arguments;
        let op = match opcode {
            Opcode::STORE => {
                let (address, offset, volatile) = self.memory()?;
                self.lexer().expect(",")?;
                Op::Store { address, offset, value: self.operand()?, volatile }
            }
            Opcode::COPY => Op::Copy {
                to: self.operand_and_comma()?,
                from: self.operand_and_comma()?,
                size: self.lexer().number()?,
            },
            Opcode::ZERO => {
                Op::Zero { to: self.operand_and_comma()?, size: self.lexer().number()? }
            }
            Opcode::FAIL_IF | Opcode::CALL_IF => {
                let (condition, callee) = (self.operand_and_comma()?, self.parser.symbol()?);
                arguments = self.in_parentheses(Self::operand)?;
                match opcode {
                    Opcode::FAIL_IF => Op::FailIf { condition, callee, arguments: &arguments },
                    _ => Op::CallIf { condition, callee, arguments: &arguments },
                }
            }
            Opcode::JUMP => Op::Jump(self.edge(0)?),
            Opcode::BRANCH => {
                let (condition, if_true) = (self.operand_and_comma()?, self.edge(0)?);
                self.lexer().expect(",")?;
                Op::Branch { condition, if_true, if_false: self.edge(0)? }
            }
            Opcode::SWITCH => {
                let (value, default) = (self.operand_and_comma()?, self.edge(0)?);
                let mut cases = 0;
                while self.lexer().accept(",") {
                    let case = self.literal(self.builder.ty(value))?;
                    self.lexer().expect("->")?;
                    self.edge(case)?;
                    cases += 1;
                }
                Op::Switch { value, default, cases }
            }
            Opcode::RETURN => {
                arguments = if self.at_operand() { self.list(Self::operand)? } else { Vec::new() };
                Op::Return(&arguments)
            }
            Opcode::UNREACHABLE => Op::Unreachable,
            _ => return self.fail(token, "defines a value, which needs a name"),
        };
        self.builder.effect(op);
        Ok(())
    }
}

fn value_type(text: &str) -> Option<Type> {
    Type::from_name(text).filter(|&ty| ty != Type::VOID)
}
