//! Arithmetic, with what LLVM leaves undefined made definite.

use flan_plugin_api::ir::{Condition, Opcode, Type, Value};

use super::function::FunctionWriter;
use super::spelling::{Operand, Typed, type_name};

impl<'a> FunctionWriter<'_, 'a> {
    pub(super) fn binary(&mut self, value: Value, opcode: Opcode, left: Value, right: Value) {
        let (left, right) = (self.typed(left), self.typed(right));
        let (name, right) = match opcode {
            Opcode::ROTL => return self.intrinsic(value, "fshl", &[left, left, right]),
            Opcode::SDIV | Opcode::SREM => return self.divide(value, opcode, left, right),
            Opcode::SHL => ("shl", self.shift_count(value, right)),
            Opcode::USHR => ("lshr", self.shift_count(value, right)),
            Opcode::SSHR => ("ashr", self.shift_count(value, right)),
            // The rest have the same names in both languages.
            _ => (opcode.name().expect("the opcode is known"), right.1),
        };
        put!(self.module.out, "  %v{} = {name} {left}, {right}\n", value.0);
    }

    fn shift_count(&mut self, shift: Value, count: Typed<'a>) -> Operand<'a> {
        let mask = u64::from(count.0.bits() - 1);
        if let Operand::Constant(ty, bits) = count.1 {
            return Operand::Constant(ty, bits & mask);
        }
        let masked = Operand::Step('m', shift);
        put!(self.module.out, "  {masked} = and {count}, {mask}\n");
        masked
    }

    /// MIN / -1 would trap, so a division by -1 is one of the negated dividend by 1.
    fn divide(&mut self, value: Value, opcode: Opcode, left: Typed<'a>, right: Typed<'a>) {
        let (out, n, ty) = (&mut self.module.out, value.0, type_name(left.0));
        if matches!(right.1, Operand::Constant(ty, bits) if ty.sign_extend(bits) != -1) {
            return put!(out, "  %v{n} = {opcode} {left}, {}\n", right.1);
        }
        put!(out, "  %c{n} = icmp eq {right}, -1\n  %d{n} = select i1 %c{n}, {ty} 1, {right}\n");
        if opcode == Opcode::SREM {
            return put!(out, "  %v{n} = srem {left}, %d{n}\n");
        }
        put!(
            out,
            "  %n{n} = sub {ty} 0, {}\n  %m{n} = select i1 %c{n}, {ty} %n{n}, {left}\n",
            left.1
        );
        put!(out, "  %v{n} = sdiv {ty} %m{n}, %d{n}\n");
    }

    pub(super) fn unary(&mut self, value: Value, opcode: Opcode, operand: Value) {
        let (operand, to, n) = (self.typed(operand), self.function.ty(value), value.0);
        let conversion = match opcode {
            Opcode::NEG => {
                return put!(self.module.out, "  %v{n} = sub {} 0, {}\n", type_name(to), operand.1);
            }
            Opcode::NOT => return put!(self.module.out, "  %v{n} = xor {operand}, -1\n"),
            Opcode::FNEG => return put!(self.module.out, "  %v{n} = fneg {operand}\n"),
            Opcode::POPCOUNT => return self.intrinsic(value, "ctpop", &[operand]),
            Opcode::FABS => return self.intrinsic(value, "fabs", &[operand]),
            Opcode::SQRT => return self.intrinsic(value, "sqrt", &[operand]),
            Opcode::FLOOR => return self.intrinsic(value, "floor", &[operand]),
            Opcode::CEIL => return self.intrinsic(value, "ceil", &[operand]),
            Opcode::FLOAT_TO_SINT => {
                return self.intrinsic(value, &format!("fptosi.sat.{to}"), &[operand]);
            }
            Opcode::FLOAT_TO_UINT => {
                return self.intrinsic(value, &format!("fptoui.sat.{to}"), &[operand]);
            }
            Opcode::SEXT => "sext",
            Opcode::ZEXT => "zext",
            Opcode::TRUNC => "trunc",
            Opcode::SINT_TO_FLOAT => "sitofp",
            Opcode::UINT_TO_FLOAT => "uitofp",
            Opcode::FLOAT_RESIZE if to == Type::F64 => "fpext",
            Opcode::FLOAT_RESIZE => "fptrunc",
            _ if to == Type::PTR => "inttoptr",
            _ if operand.0 == Type::PTR => "ptrtoint",
            _ => "bitcast",
        };
        put!(self.module.out, "  %v{n} = {conversion} {operand} to {}\n", type_name(to));
    }

    /// Calls an intrinsic whose arguments all have one type, which ends its name.
    fn intrinsic(&mut self, value: Value, name: &str, arguments: &[Typed<'a>]) {
        let (result, ty) = (type_name(self.function.ty(value)), arguments[0].0);
        let callee = format!("{result} @llvm.{name}.{ty}");
        let list: Vec<_> = arguments.iter().map(Typed::to_string).collect();
        put!(self.module.out, "  %v{} = call {callee}({})\n", value.0, list.join(", "));
        let parameters = vec![type_name(ty); arguments.len()].join(", ");
        self.module.intrinsics.insert(format!("declare {callee}({parameters})\n"));
    }

    pub(super) fn compare(
        &mut self,
        value: Value,
        condition: Condition,
        left: Value,
        right: Value,
    ) {
        let (left, right, n) = (self.typed(left), self.operand(right), value.0);
        let prefix = match condition {
            Condition::NE if left.0.is_float() => "fcmp u",
            _ if left.0.is_float() => "fcmp o",
            Condition::LT | Condition::LE | Condition::GT | Condition::GE => "icmp s",
            _ => "icmp ",
        };
        put!(self.module.out, "  %c{n} = {prefix}{condition} {left}, {right}\n");
        if self.uses[value.index()].as_number {
            put!(self.module.out, "  %v{n} = zext i1 %c{n} to i8\n");
        }
    }
}
