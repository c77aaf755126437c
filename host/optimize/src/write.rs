//! Short ways to write instructions, for the passes that make new code.

use flan_plugin_api::ir::{BlockId, Builder, Condition, EdgeId, Op, Opcode, Type, Value};

/// The size of the smallest vector.
pub(crate) const LEAST_VECTOR_BYTES: u32 = 16;

pub(crate) trait Write {
    fn builder(&mut self) -> &mut Builder;

    /// Every instruction with a value goes through here.
    fn write(&mut self, ty: Type, op: Op<'_>) -> Value {
        self.builder().push(ty, op)
    }

    fn type_of(&mut self, value: Value) -> Type {
        self.builder().ty(value)
    }

    fn number(&mut self, ty: Type, number: i64) -> Value {
        self.builder().constant(ty, number as u64)
    }

    fn binary(&mut self, opcode: Opcode, left: Value, right: Value) -> Value {
        let ty = self.type_of(left);
        self.write(ty, Op::Binary(opcode, left, right))
    }

    fn binary_with(&mut self, opcode: Opcode, left: Value, number: i64) -> Value {
        let ty = self.type_of(left);
        let right = self.number(ty, number);
        self.binary(opcode, left, right)
    }

    /// Applies a conversion, unless the value has the type already.
    fn convert(&mut self, opcode: Opcode, ty: Type, value: Value) -> Value {
        if self.type_of(value) == ty { value } else { self.write(ty, Op::Unary(opcode, value)) }
    }

    fn compare(&mut self, condition: Condition, left: Value, right: Value) -> Value {
        let ty = self.type_of(left);
        let result = if ty.is_vector() { ty.mask() } else { Type::I8 };
        self.write(result, Op::Compare(condition, left, right))
    }

    fn compare_with(&mut self, condition: Condition, left: Value, number: i64) -> Value {
        let ty = self.type_of(left);
        let right = self.number(ty, number);
        self.compare(condition, left, right)
    }

    fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        let ty = self.type_of(if_true);
        self.write(ty, Op::Select { condition, if_true, if_false })
    }

    fn element(&mut self, base: Value, index: Value, scale: u32) -> Value {
        self.write(Type::PTR, Op::Element { base, index, scale })
    }

    /// `address + bytes`.
    fn displace(&mut self, address: Value, bytes: i64) -> Value {
        let bytes = self.number(Type::I64, bytes);
        self.element(address, bytes, 1)
    }

    /// `value + amount`, where the value is an integer or an address.
    fn plus(&mut self, value: Value, amount: Value) -> Value {
        if self.type_of(value) == Type::PTR {
            self.element(value, amount, 1)
        } else {
            self.binary(Opcode::ADD, value, amount)
        }
    }

    /// `left - right`, which for addresses is an `i64`.
    fn difference(&mut self, left: Value, right: Value) -> Value {
        let ty = self.type_of(left).mask();
        let [left, right] = [left, right].map(|it| self.convert(Opcode::BITCAST, ty, it));
        self.binary(Opcode::SUB, left, right)
    }

    fn load(&mut self, ty: Type, address: Value, offset: i32) -> Value {
        self.write(ty, Op::Load { address, offset, volatile: false })
    }

    fn store(&mut self, address: Value, offset: i32, value: Value) {
        self.write(Type::VOID, Op::Store { address, offset, value, volatile: false });
    }

    /// Ends the block. The edge leads nowhere yet.
    fn jump(&mut self) -> EdgeId {
        let edge = self.builder().edge();
        self.builder().effect(Op::Jump(edge));
        edge
    }

    /// Ends the block. The edges for true and for false lead nowhere yet.
    fn branch(&mut self, condition: Value) -> [EdgeId; 2] {
        let [if_true, if_false] = [(); 2].map(|()| self.builder().edge());
        self.write(Type::VOID, Op::Branch { condition, if_true, if_false });
        [if_true, if_false]
    }

    /// Starts a block that these edges lead to, each with its arguments. Returns its parameters.
    fn meet(&mut self, cold: bool, edges: &[(EdgeId, &[Value])]) -> Vec<Value> {
        let builder = self.builder();
        let block = builder.start_block(cold);
        edges.iter().for_each(|&(edge, arguments)| builder.connect(edge, block, arguments));
        edges[0].1.iter().map(|&argument| builder.parameter(builder.ty(argument))).collect()
    }

    /// Starts a block that one edge leads to.
    fn follow(&mut self, edge: EdgeId) {
        self.meet(false, &[(edge, &[])]);
    }

    /// Jumps to the header of a new loop. Returns the header, and its parameters.
    fn start_loop(&mut self, cold: bool, initial: &[Value]) -> (BlockId, Vec<Value>) {
        let entry = self.jump();
        let builder = self.builder();
        let header = builder.start_block(cold);
        builder.connect(entry, header, initial);
        (header, initial.iter().map(|&first| builder.parameter(builder.ty(first))).collect())
    }
}

impl Write for Builder {
    fn builder(&mut self) -> &mut Builder {
        self
    }
}
