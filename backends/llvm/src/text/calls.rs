//! Calls and returns.

use flan_plugin_api::ir::{
    Call, Callee, Convention, Op, Opcode, SymbolId, THREAD_POINTER, Type, Value,
};

use super::FIRST_IS_RARE;
use super::function::{FunctionWriter, MEMCPY};
use super::spelling::{Operand, result_type};
use super::uses::Label;
use crate::target::Platform;

/// The one alignment of a stack argument that the stack does not have by itself.
const WIDE: u32 = 32;

/// The private convention is C's, which LLVM selects fastest, until there are more results than C
/// has registers for. Swift's differs in returning four integers and four floats. On AArch64, C's
/// has registers for all.
pub fn convention(results: &[Type], platform: Platform) -> &'static str {
    if results.len() > 2 && platform != Platform::Aarch64Linux { "swiftcc " } else { "" }
}

/// Marks the first of a list of parameters or arguments, if it is where the result goes.
fn with_result_address(list: String, convention: Convention) -> String {
    if convention == Convention::C_INDIRECT {
        list.replacen("ptr ", "ptr sret(i8) ", 1)
    } else {
        list
    }
}

impl FunctionWriter<'_, '_> {
    pub(super) fn parameters(&self) -> String {
        with_result_address(self.list(self.function.parameters(), true), self.function.convention)
    }

    /// A list of parameters or arguments.
    fn list(&self, values: impl Iterator<Item = Value>, are_parameters: bool) -> String {
        let mut list = String::new();
        for value in values {
            if !list.is_empty() {
                list.push_str(", ");
            }
            let (size, align, source) = match self.function.op(value) {
                Op::Parameter { by_value: size @ 1.. } if are_parameters => {
                    (size, 8, self.operand(value))
                }
                Op::ByValue { size, .. } if self.is_wide(value) => {
                    (size, WIDE, Operand::Value(value))
                }
                Op::ByValue { address, size } => (size, 8, self.operand(address)),
                _ => {
                    put!(list, "{}", self.typed(value));
                    continue;
                }
            };
            put!(list, "ptr byval([{size} x i8]) align {align} {source}");
        }
        list
    }

    fn is_wide(&self, by_value: Value) -> bool {
        self.function.by_value_alignment(by_value) == WIDE
    }

    /// LLVM assumes that the source of a `byval` is as aligned as its copy. So each that is aligned
    /// to 32 gets a slot here, which `align_source` copies it to first.
    pub(super) fn aligned_sources(&mut self) {
        for (value, inst) in (0..).map(Value).zip(&self.function.insts) {
            if inst.opcode == Opcode::BY_VALUE
                && let Op::ByValue { size, .. } = self.function.op(value)
                && self.is_wide(value)
            {
                put!(self.module.out, "  %v{} = alloca [{size} x i8], align {WIDE}\n", value.0);
            }
        }
    }

    pub(super) fn align_source(&mut self, by_value: Value, address: Value, size: u32) {
        if self.is_wide(by_value) {
            self.write_bytes(MEMCPY, false, self.typed(by_value), self.typed(address), size);
        }
    }

    pub(super) fn call(&mut self, value: Value, call: Call<'_>) {
        let results = || self.function.results_of(value);
        let types: Vec<Type> = results().map(|result| self.function.ty(result)).collect();
        if let (Callee::Symbol(symbol), [Type::I64]) = (call.callee, &types[..])
            && self.module.platform == Platform::X86Linux
            && *self.module.module.symbol(symbol).name == *THREAD_POINTER
        {
            // Address space 257 is the `fs` segment.
            put!(self.module.out, "  %v{} = load i64, ptr addrspace(257) null\n", value.0 + 1);
            return;
        }
        let (convention, ty) = (convention(&types, self.module.platform), result_type(&types));
        let callee = match call.callee {
            Callee::Symbol(symbol) => Operand::Global(self.module.global(symbol)),
            Callee::Address(address) => self.operand(address),
        };
        let arguments = self.list(call.arguments.iter().copied(), false);
        let arguments = with_result_address(arguments, call.convention);
        // On AArch64 it would change nothing, and LLVM allows a variadic argument no `sret`.
        let variadic = if call.variadic && self.module.platform != Platform::Aarch64Linux {
            " (...)"
        } else {
            ""
        };
        let out = &mut self.module.out;
        match types.len() {
            0 => out.push_str("  "),
            1 => put!(out, "  %v{} = ", value.0 + 1),
            _ => put!(out, "  %v{} = ", value.0),
        }
        put!(out, "call {convention}{ty}{variadic} {callee}({arguments})\n");
        if types.len() > 1 {
            for (index, result) in results().enumerate() {
                put!(out, "  %v{} = extractvalue {ty} %v{}, {index}\n", result.0, value.0);
            }
        }
    }

    pub(super) fn rare_call(
        &mut self,
        value: Value,
        condition: Value,
        callee: SymbolId,
        arguments: &[Value],
        returns: bool,
    ) {
        let condition = self.condition(condition, value);
        let (number, after) = (value.0, Label::After(value));
        put!(
            self.module.out,
            "  br i1 {condition}, label %rare{number}, label %{after}{FIRST_IS_RARE}\n{after}:\n"
        );
        let (callee, arguments) =
            (self.module.global(callee), self.list(arguments.iter().copied(), false));
        put!(self.rare_blocks, "rare{number}:\n  call void {callee}({arguments}) cold");
        if returns {
            put!(self.rare_blocks, "\n  br label %{after}\n");
        } else {
            self.rare_blocks.push_str(" noreturn\n  unreachable\n");
        }
    }

    pub(super) fn return_results(&mut self, value: Value, results: &[Value]) {
        let ty = result_type(&self.function.results);
        let returned = match *results {
            [] => String::new(),
            [only] => self.operand(only).to_string(),
            _ => results.iter().enumerate().fold("poison".into(), |so_far, (index, &result)| {
                let (next, result) = (format!("%r{}.{index}", value.0), self.typed(result));
                put!(self.module.out, "  {next} = insertvalue {ty} {so_far}, {result}, {index}\n");
                next
            }),
        };
        put!(self.module.out, "  ret {ty} {returned}\n");
    }
}
