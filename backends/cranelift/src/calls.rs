//! Signatures, calls and the addresses of symbols.

use cranelift_codegen::ir::{
    self as clif, AbiParam, ArgumentPurpose, ExtFuncData, ExternalName, GlobalValueData,
    InstBuilder, Signature, UserExternalName, types,
};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::FunctionBuilder;
use flan_plugin_api::CConvention;
use flan_plugin_api::ir::{Call, Callee, Convention, Function, Op, SymbolId, Type, Value};
use flan_plugin_api::sysv::{INTEGER_REGISTERS, Registers};

use crate::translate::{Translator, clif_type};

/// What generated code refers to. Cranelift keeps it as two numbers, and hands those back with
/// each relocation.
#[derive(Clone, Copy)]
pub enum Target {
    Symbol(SymbolId),
    /// Code that sets `al`, and jumps to the address that follows this many bytes of stack
    /// arguments. Cranelift cannot call a variadic function by itself.
    VariadicThunk(u32),
}

impl Target {
    pub fn from_name(name: &UserExternalName) -> Self {
        match name.namespace {
            0 => Self::Symbol(SymbolId(name.index)),
            _ => Self::VariadicThunk(name.index),
        }
    }

    fn declare(self, builder: &mut FunctionBuilder) -> ExternalName {
        let name = match self {
            Self::Symbol(symbol) => UserExternalName::new(0, symbol.0),
            Self::VariadicThunk(stack_bytes) => UserExternalName::new(1, stack_bytes),
        };
        ExternalName::user(builder.func.declare_imported_user_function(name))
    }
}

/// The machine code of a [`Target::VariadicThunk`]: `mov al, 8`, then `jmp [rsp + 8 + bytes]`.
/// System V asks only that `al` be an upper bound on the float registers used.
pub fn variadic_thunk(stack_bytes: u32) -> Vec<u8> {
    [&[0xB0, 8, 0xFF, 0xA4, 0x24][..], &(8 + stack_bytes).to_le_bytes()].concat()
}

/// An address, from the GOT: that is right whatever the symbol's visibility.
pub fn address_of(builder: &mut FunctionBuilder, symbol: SymbolId) -> clif::Value {
    let name = Target::Symbol(symbol).declare(builder);
    let symbol = GlobalValueData::Symbol { name, offset: 0.into(), colocated: false, tls: false };
    let global = builder.create_global_value(symbol);
    builder.ins().symbol_value(types::I64, global)
}

fn parameter(ty: Type, by_value: u32) -> AbiParam {
    match by_value {
        0 => AbiParam::new(clif_type(ty)),
        size => AbiParam::special(types::I64, ArgumentPurpose::StructArgument(size)),
    }
}

fn signature(
    convention: Convention,
    parameters: impl Iterator<Item = AbiParam>,
    results: impl Iterator<Item = Type>,
) -> Signature {
    // Cranelift's `tail` convention returns eight results in registers.
    let call_conv = if convention.is_c() { CallConv::SystemV } else { CallConv::Tail };
    let returns = results.map(|ty| parameter(ty, 0)).collect();
    let mut params: Vec<_> = parameters.collect();
    if convention == Convention::C_INDIRECT {
        params[0].purpose = ArgumentPurpose::StructReturn;
    }
    Signature { params, returns, call_conv }
}

pub fn signature_of(function: &Function) -> Signature {
    let parameters = function.parameters().map(|value| match function.op(value) {
        Op::Parameter { by_value } => parameter(function.ty(value), by_value),
        _ => unreachable!("a block starts with its parameters"),
    });
    signature(function.convention, parameters, function.results.iter().copied())
}

impl Translator<'_> {
    pub fn call(&mut self, inst: Value, call: Call<'_>) {
        let function = self.function;
        let parameters = call.arguments.iter().map(|&value| match function.op(value) {
            Op::ByValue { size, .. } => parameter(Type::PTR, size),
            _ => parameter(function.ty(value), 0),
        });
        let results = function.results_of(inst).map(|result| function.ty(result));
        let signature = signature(call.convention, parameters, results);
        let arguments: Vec<_> = call.arguments.iter().map(|&value| self.get(value)).collect();
        let sets_al = call.variadic && self.c_convention == CConvention::SYSTEM_V;
        let made = match call.callee {
            Callee::Symbol(symbol) if sets_al => {
                let address = address_of(&mut self.builder, symbol);
                self.call_variadic(address, signature, arguments)
            }
            Callee::Address(address) if sets_al => {
                self.call_variadic(self.get(address), signature, arguments)
            }
            Callee::Symbol(symbol) => {
                self.call_direct(Target::Symbol(symbol), signature, &arguments)
            }
            Callee::Address(address) => {
                let (signature, address) =
                    (self.builder.import_signature(signature), self.get(address));
                self.builder.ins().call_indirect(signature, address, &arguments)
            }
        };
        for (index, result) in function.results_of(inst).enumerate() {
            self.set(result, self.builder.inst_results(made)[index]);
        }
    }

    fn call_direct(
        &mut self,
        target: Target,
        signature: Signature,
        arguments: &[clif::Value],
    ) -> clif::Inst {
        let (name, signature) =
            (target.declare(&mut self.builder), self.builder.import_signature(signature));
        // A near call. If the callee is in another library, the linker sends it through the PLT.
        let callee = ExtFuncData { name, signature, colocated: true, patchable: false };
        let callee = self.builder.import_function(callee);
        self.builder.ins().call(callee, arguments)
    }

    /// Passes `address` to a thunk as one more stack argument, which the callee never reads.
    fn call_variadic(
        &mut self,
        address: clif::Value,
        mut signature: Signature,
        mut arguments: Vec<clif::Value>,
    ) -> clif::Inst {
        let (mut registers, mut stack_bytes) = (Registers::default(), 0);
        for parameter in &signature.params {
            let class = if parameter.value_type.is_int() { Type::I64 } else { Type::F64 };
            stack_bytes += match parameter.purpose {
                ArgumentPurpose::StructArgument(size) => size,
                _ if registers.take(&[class]) => 0,
                _ => 8,
            };
        }
        // Copies of it fill the free registers, so that the last one goes on the stack.
        for _ in registers.integers()..=INTEGER_REGISTERS {
            signature.params.push(parameter(Type::PTR, 0));
            arguments.push(address);
        }
        self.call_direct(Target::VariadicThunk(stack_bytes), signature, &arguments)
    }

    /// `fail_if` or `call_if`: the call goes in a cold block, and ours goes on in a new one.
    pub fn rare_call(
        &mut self,
        condition: Value,
        callee: SymbolId,
        arguments: &[Value],
        returns: bool,
    ) {
        let (rare, rest) = (self.builder.create_block(), self.builder.create_block());
        if self.builder.current_block().is_some_and(|it| self.builder.func.layout.is_cold(it)) {
            self.builder.set_cold_block(rest);
        }
        let condition = self.get(condition);
        self.builder.ins().brif(condition, rare, &[], rest, &[]);

        self.builder.set_cold_block(rare);
        self.builder.switch_to_block(rare);
        let parameters = arguments.iter().map(|&value| parameter(self.function.ty(value), 0));
        let signature = signature(Convention::C, parameters, std::iter::empty());
        let arguments: Vec<_> = arguments.iter().map(|&value| self.get(value)).collect();
        self.call_direct(Target::Symbol(callee), signature, &arguments);
        if returns {
            self.builder.ins().jump(rest, &[]);
        } else {
            self.unreachable();
        }
        self.builder.switch_to_block(rest);
    }
}
