//! The instructions that only vectors have. A step on the way to `%v7` is called `%v7.something`.

use flan_plugin_api::ir::{Opcode, Pattern, Type, Value};

use super::function::FunctionWriter;
use super::spelling::{Operand, Typed, lane_name, lanes, truth_name, type_name, vector_name};

/// The last operand of a `shufflevector`.
fn indices(indices: impl ExactSizeIterator<Item = u32>) -> String {
    format!(
        "{} {}",
        vector_name(indices.len() as u32, "i32"),
        lanes(indices.map(|it| format!("i32 {it}")))
    )
}

impl<'a> FunctionWriter<'_, 'a> {
    pub(super) fn vector(&mut self, value: Value, scalars: &[Value]) {
        let (ty, mut so_far) = (type_name(self.function.ty(value)), "poison".to_owned());
        for (lane, &scalar) in scalars.iter().enumerate() {
            let step = if lane + 1 < scalars.len() { format!(".{lane}") } else { String::new() };
            let (next, scalar) = (format!("%v{}{step}", value.0), self.typed(scalar));
            put!(self.module.out, "  {next} = insertelement {ty} {so_far}, {scalar}, i32 {lane}\n");
            so_far = next;
        }
    }

    pub(super) fn extract(&mut self, value: Value, vector: Value, lane: u32) {
        let vector = self.typed(vector);
        put!(self.module.out, "  %v{} = extractelement {vector}, i32 {lane}\n", value.0);
    }

    pub(super) fn insert(&mut self, value: Value, vector: Value, lane: u32, scalar: Value) {
        let (vector, scalar) = (self.typed(vector), self.typed(scalar));
        put!(self.module.out, "  %v{} = insertelement {vector}, {scalar}, i32 {lane}\n", value.0);
    }

    pub(super) fn shuffle(&mut self, value: Value, left: Value, right: Value, pattern: Pattern) {
        let (left, right) = (self.typed(left), self.typed(right));
        let pattern = indices(pattern.iter().map(|&index| index.into()));
        put!(self.module.out, "  %v{} = shufflevector {left}, {right}, {pattern}\n", value.0);
    }

    pub(super) fn splat(&mut self, value: Value, scalar: Typed<'a>) {
        let (ty, n) = (self.function.ty(value), value.0);
        let (name, first) = (type_name(ty), indices((0..ty.lanes()).map(|_| 0)));
        put!(self.module.out, "  %v{n}.first = insertelement {name} poison, {scalar}, i32 0\n");
        put!(
            self.module.out,
            "  %v{n} = shufflevector {name} %v{n}.first, {name} poison, {first}\n"
        );
    }

    pub(super) fn magnitude(&mut self, value: Value, vector: Typed<'a>) {
        let negated = Typed(vector.0, Operand::Step('n', value));
        put!(
            self.module.out,
            "  {} = sub {}, {}\n",
            negated.1,
            Typed::constant(vector.0, 0),
            vector.1
        );
        self.intrinsic(value, "smax", &[vector, negated]);
    }

    pub(super) fn sign_bits(&mut self, value: Value, vector: Typed<'a>) {
        let (out, n, count) = (&mut self.module.out, value.0, vector.0.lanes());
        let (integers, truth) = (type_name(vector.0.mask()), truth_name(vector.0));
        put!(out, "  %v{n}.bits = bitcast {vector} to {integers}\n");
        put!(out, "  %v{n}.signs = icmp slt {integers} %v{n}.bits, zeroinitializer\n");
        put!(out, "  %v{n}.packed = bitcast {truth} %v{n}.signs to i{count}\n");
        let extend = if count < 32 { "zext" } else { "bitcast" };
        put!(out, "  %v{n} = {extend} i{count} %v{n}.packed to i32\n");
    }

    pub(super) fn reduce(&mut self, value: Value, opcode: Opcode, vector: Value) {
        let (vector, ty, n) = (self.typed(vector), self.function.ty(value), value.0);
        if ty.is_integer() {
            return self.intrinsic(value, &format!("vector.reduce.{opcode}"), &[vector]);
        }
        let (name, count) = (type_name(ty), vector.0.lanes());
        put!(self.module.out, "  %v{n}.0 = extractelement {vector}, i32 0\n");
        for lane in 1..count {
            let result = if lane + 1 < count { format!("%v{n}.{lane}") } else { format!("%v{n}") };
            let (left, right) = (format!("{name} %v{n}.{}", lane - 1), Operand::Lane(value, lane));
            put!(self.module.out, "  {right} = extractelement {vector}, i32 {lane}\n");
            match opcode {
                Opcode::FMIN | Opcode::FMAX => {
                    self.float_extreme(result, opcode, left, Typed(ty, right))
                }
                _ => put!(self.module.out, "  {result} = {opcode} {left}, {right}\n"),
            }
        }
    }

    /// Converts the lanes that both types have, and adds zeros for any others.
    pub(super) fn convert_lanes(
        &mut self,
        value: Value,
        opcode: Opcode,
        conversion: &str,
        operand: Typed<'a>,
    ) {
        let (from, to, n) = (operand.0, self.function.ty(value), value.0);
        let count = from.lanes().min(to.lanes());
        let [taken, made] = [from, to].map(|ty| vector_name(count, lane_name(ty)));
        let out = &mut self.module.out;
        put!(
            out,
            "  %v{n}.taken = shufflevector {operand}, {} poison, {}\n",
            type_name(from),
            indices(0..count)
        );
        put!(out, "  %v{n}.0 = {conversion} {taken} %v{n}.taken to {made}\n");
        // LLVM's saturating intrinsics work a lane at a time, so what does not fit is replaced here.
        let limits = saturations(opcode, from.lane(), to.lane());
        for (step, &(test, limit, result)) in limits.iter().enumerate() {
            let [limit, result] = [limit, result].map(|lane| lanes((0..count).map(|_| lane)));
            put!(out, "  %v{n}.unfit{step} = fcmp {test} {taken} %v{n}.taken, {limit}\n");
            let unfit = format!("{} %v{n}.unfit{step}", vector_name(count, "i1"));
            put!(
                out,
                "  %v{n}.{} = select {unfit}, {made} {result}, {made} %v{n}.{step}\n",
                step + 1
            );
        }
        let (last, padded) = (limits.len(), indices((0..to.lanes()).map(|lane| lane.min(count))));
        put!(
            out,
            "  %v{n} = shufflevector {made} %v{n}.{last}, {made} zeroinitializer, {padded}\n"
        );
    }
}

/// For a conversion to integers: each comparison with a float, and the result where it holds.
fn saturations(
    opcode: Opcode,
    from: Type,
    to: Type,
) -> Vec<(&'static str, Typed<'static>, Typed<'static>)> {
    let float = |number: f64| {
        let bits =
            if from == Type::F32 { (number as f32).to_bits().into() } else { number.to_bits() };
        Typed::constant(from, bits)
    };
    let (integer, sign) = (|bits| Typed::constant(to, bits), 1u64 << (to.bits() - 1));
    match opcode {
        Opcode::FLOAT_TO_SINT => vec![
            ("oge", float(sign as f64), integer(sign - 1)),
            ("olt", float(-(sign as f64)), integer(sign)),
            ("uno", float(0.0), integer(0)),
        ],
        Opcode::FLOAT_TO_UINT => {
            vec![
                ("oge", float(2.0 * sign as f64), integer(u64::MAX)),
                ("ult", float(0.0), integer(0)),
            ]
        }
        _ => Vec::new(),
    }
}
