//! Arithmetic, with what LLVM leaves undefined made definite.

use std::fmt::Display;

use flan_plugin_api::ir::{BinaryOp, Condition, Opcode, Relation, Type, UnaryOp, Value};

use super::function::FunctionWriter;
use super::spelling::{Operand, Typed, suffix, truth_name, type_name};

impl<'a> FunctionWriter<'_, 'a> {
    pub(super) fn binary(&mut self, value: Value, opcode: Opcode, left: Value, right: Value) {
        use BinaryOp::*;
        let (left, right) = (self.typed(left), self.typed(right));
        let (name, right) = match opcode.binary() {
            Rotl => return self.intrinsic(value, "fshl", &[left, left, right]),
            Sdiv | Srem => return self.divide(value, opcode, left, right),
            Smin | Smax | Umin | Umax => {
                return self.intrinsic(value, &opcode.to_string(), &[left, right]);
            }
            Fmin | Fmax => return self.float_extreme(Operand::Value(value), opcode, left, right),
            Shl => ("shl", self.shift_count(value, right)),
            Ushr => ("lshr", self.shift_count(value, right)),
            Sshr => ("ashr", self.shift_count(value, right)),
            // These have the same names in both languages.
            Add | Sub | Mul | Udiv | Urem | And | Or | Xor | Fadd | Fsub | Fmul | Fdiv => {
                (opcode.name().expect("the opcode is known"), right.1)
            }
        };
        put!(self.module.out, "  %v{} = {name} {left}, {right}\n", value.0);
    }

    /// LLVM's own minimum and maximum treat NaN otherwise.
    pub(super) fn float_extreme(
        &mut self,
        result: impl Display,
        opcode: Opcode,
        left: impl Display,
        right: Typed<'a>,
    ) {
        let (wins, truth) =
            (if opcode == Opcode::FMIN { "olt" } else { "ogt" }, truth_name(right.0));
        put!(self.module.out, "  {result}.wins = fcmp {wins} {left}, {}\n", right.1);
        put!(self.module.out, "  {result} = select {truth} {result}.wins, {left}, {right}\n");
    }

    fn shift_count(&mut self, shift: Value, count: Typed<'a>) -> Operand<'a> {
        let mask = u64::from(count.0.lane().bits() - 1);
        if let Operand::Constant(ty, bits) = count.1 {
            return Operand::Constant(ty, bits & mask);
        }
        let masked = Operand::Step('m', shift);
        put!(self.module.out, "  {masked} = and {count}, {}\n", Operand::Constant(count.0, mask));
        masked
    }

    /// MIN / -1 would trap, so a division by -1 is one of the negated dividend by 1.
    fn divide(&mut self, value: Value, opcode: Opcode, left: Typed<'a>, right: Typed<'a>) {
        let (out, n, ty) = (&mut self.module.out, value.0, type_name(left.0));
        if matches!(right.1, Operand::Constant(ty, bits) if ty.sign_extend(bits) != -1) {
            return put!(out, "  %v{n} = {opcode} {left}, {}\n", right.1);
        }
        let [minus_one, zero, one] = [u64::MAX, 0, 1].map(|bits| Typed::constant(left.0, bits));
        let select = format!("select {} %c{n}", truth_name(left.0));
        put!(
            out,
            "  %c{n} = icmp eq {right}, {}\n  %d{n} = {select}, {one}, {right}\n",
            minus_one.1
        );
        if opcode == Opcode::SREM {
            return put!(out, "  %v{n} = srem {left}, %d{n}\n");
        }
        put!(out, "  %n{n} = sub {zero}, {}\n  %m{n} = {select}, {ty} %n{n}, {left}\n", left.1);
        put!(out, "  %v{n} = sdiv {ty} %m{n}, %d{n}\n");
    }

    pub(super) fn unary(&mut self, value: Value, opcode: Opcode, operand: Value) {
        use UnaryOp::*;
        let (operand, to, n) = (self.typed(operand), self.function.ty(value), value.0);
        let conversion = match opcode.unary() {
            Neg => {
                return put!(
                    self.module.out,
                    "  %v{n} = sub {}, {}\n",
                    Typed::constant(to, 0),
                    operand.1
                );
            }
            Not => {
                return put!(
                    self.module.out,
                    "  %v{n} = xor {operand}, {}\n",
                    Typed::constant(to, u64::MAX).1
                );
            }
            Fneg => return put!(self.module.out, "  %v{n} = fneg {operand}\n"),
            Popcount => return self.intrinsic(value, "ctpop", &[operand]),
            Fabs | Sqrt | Floor | Ceil => {
                return self.intrinsic(value, &opcode.to_string(), &[operand]);
            }
            Abs => return self.magnitude(value, operand),
            Splat => return self.splat(value, operand),
            SignBits => return self.sign_bits(value, operand),
            Bitcast if to == Type::PTR => "inttoptr",
            Bitcast if operand.0 == Type::PTR => "ptrtoint",
            Bitcast => {
                return put!(self.module.out, "  %v{n} = bitcast {operand} to {}\n", type_name(to));
            }
            FloatToSint => "fptosi",
            FloatToUint => "fptoui",
            Sext => "sext",
            Zext => "zext",
            Trunc => "trunc",
            SintToFloat => "sitofp",
            UintToFloat => "uitofp",
            FloatResize if to.lane() == Type::F64 => "fpext",
            FloatResize => "fptrunc",
        };
        if to.is_vector() {
            self.convert_lanes(value, opcode, conversion, operand);
        } else if matches!(opcode, Opcode::FLOAT_TO_SINT | Opcode::FLOAT_TO_UINT) {
            self.intrinsic(value, &format!("{conversion}.sat.{to}"), &[operand]);
        } else {
            put!(self.module.out, "  %v{n} = {conversion} {operand} to {}\n", type_name(to));
        }
    }

    /// Calls an intrinsic whose arguments all have one type, which ends its name.
    pub(super) fn intrinsic(&mut self, value: Value, name: &str, arguments: &[Typed<'a>]) {
        let (result, ty) = (type_name(self.function.ty(value)), arguments[0].0);
        let callee = format!("{result} @llvm.{name}.{}", suffix(ty));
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
        use Relation::*;
        let (left, right, n) = (self.typed(left), self.operand(right), value.0);
        let prefix = match (condition.relation(), left.0.lane().is_float()) {
            (Ne, true) => "fcmp u",
            (_, true) => "fcmp o",
            (Lt | Le | Gt | Ge, false) => "icmp s",
            (Eq | Ne | Ult | Ule | Ugt | Uge, false) => "icmp ",
        };
        put!(self.module.out, "  %c{n} = {prefix}{condition} {left}, {right}\n");
        if self.uses[value.index()].as_number {
            let (truth, ty) = (truth_name(left.0), self.function.ty(value));
            let extend = if ty.is_vector() { "sext" } else { "zext" };
            put!(self.module.out, "  %v{n} = {extend} {truth} %c{n} to {}\n", type_name(ty));
        }
    }
}
