//! Compiles a module: each function through the passes, and the references between them.

use flan_plugin_api::debug::Info;
use flan_plugin_api::elf::{self, Object, RelocationKind, Section};
use flan_plugin_api::ir::{Function, SymbolId, Type, Visibility};
use flan_plugin_api::marker::Stamped;
use flan_plugin_api::{CompileError, Cpu, dwarf};
use rustc_hash::FxHashMap;

use crate::allocate::Tables;
use crate::assembler::{Assembler, Place, Target};
use crate::debug::Marks;
use crate::encoding as x86;
use crate::flow::Flow;
use crate::frame::{self, Frame};
use crate::generator::generate;
use crate::layout::{Fragments, Layout, lay_out};
use crate::liveness::Liveness;
use crate::registers::Register;
use crate::select::{Selection, select};
use crate::unwind::Unwind;
use crate::vectors::{self, Vectors};

/// Everything that is built for one function. It is cleared, not freed, for the next.
#[derive(Default)]
pub struct Scratch {
    pub flow: Flow,
    pub liveness: Liveness,
    pub selection: Selection,
    pub tables: Tables,
    pub frame: Frame,
    pub code: Assembler,
    pub stubs: Assembler,
    pub fragments: Fragments,
    pub layout: Layout,
    pub unwind: Unwind,
}

#[derive(Default)]
pub struct Compiler {
    scratch: Scratch,
    linkage: Linkage,
}

impl Compiler {
    pub fn compile(
        &mut self,
        functions: &[Function],
        module: &Stamped<'_>,
        info: Option<&Info>,
        cpu: Cpu,
    ) -> Result<Vec<u8>, CompileError> {
        self.linkage.start(module);
        let mut placements = Vec::new();
        for (index, function) in functions.iter().enumerate() {
            let source = info.and_then(|info| info.functions[index].as_ref().into_option());
            let lowered = vectors::lower(function, source, cpu);
            let (function, source, vectors) = match &lowered {
                Some(lowered) => (&lowered.function, lowered.source.as_ref(), &lowered.vectors),
                None => (function, source, Vectors::NONE),
            };
            let mut marks = source.map(Marks::new);
            self.compile_function(function, vectors, cpu, marks.as_mut())?;
            let object = &mut self.linkage.object;
            placements.extend(marks.map(|it| it.place(index, function, &self.scratch, object)));
        }
        if let Some(info) = info {
            dwarf::add(&mut self.linkage.object, info, &placements)?;
        }
        Ok(self.linkage.finish(module))
    }

    fn compile_function(
        &mut self,
        function: &Function,
        vectors: &Vectors,
        cpu: Cpu,
        marks: Option<&mut Marks<'_>>,
    ) -> Result<(), CompileError> {
        let (scratch, is_described) = (&mut self.scratch, marks.is_some());
        scratch.liveness.start(function);
        scratch.flow.analyze(function);
        select(
            function,
            vectors,
            cpu,
            self.linkage.thread_pointer,
            &mut scratch.flow,
            &mut scratch.liveness,
            &mut scratch.selection,
        );
        scratch.frame.start(function);
        generate(function, vectors, cpu, scratch, &mut self.linkage, marks);
        let bytes = scratch.frame.total_bytes();
        if bytes > frame::MAX_BYTES {
            let limit = frame::MAX_BYTES;
            let message =
                format!("this function needs {bytes} bytes of stack; the limit is {limit}");
            return Err(CompileError::new(message).at(function.symbol));
        }
        lay_out(function, is_described, scratch, &mut self.linkage);
        Ok(())
    }
}

/// The object, and how code reaches what is outside its own function.
#[derive(Default)]
pub struct Linkage {
    pub object: Object,
    /// For each symbol: it cannot be interposed, so it is at a fixed distance from the code.
    direct: Vec<bool>,
    /// Offsets in the read-only section, by the bits and the size of what is there.
    constants: FxHashMap<(u64, u8), u32>,
    /// The same for vectors, by their bytes.
    literals: FxHashMap<Vec<u8>, u32>,
    /// Direct calls, which wait to see if this module defines their callees.
    calls: Vec<(usize, SymbolId, i32)>,
    /// The function whose calls become one instruction, if the module has it.
    thread_pointer: Option<SymbolId>,
}

impl Linkage {
    fn start(&mut self, module: &Stamped<'_>) {
        self.direct.clear();
        self.direct.extend(module.symbols().map(|symbol| symbol.visibility != Visibility::DEFAULT));
        self.object.start(self.direct.len());
        let found = module
            .symbols()
            .position(|symbol| *symbol.name == *flan_plugin_api::ir::THREAD_POINTER);
        self.thread_pointer = found.map(|index| SymbolId(index as u32));
        self.constants.clear();
        self.literals.clear();
        self.calls.clear();
    }

    fn finish(&mut self, module: &Stamped<'_>) -> Vec<u8> {
        module.data().for_each(|data| self.object.add_data(data));
        for index in 0..self.calls.len() {
            let (field, callee, addend) = self.calls[index];
            if let Some((Section::Text, offset)) = self.object.definition(callee) {
                self.patch(field, offset, addend);
            } else {
                let callee = elf::Target::Symbol(callee);
                self.object.relocate(
                    Section::Text,
                    field,
                    RelocationKind::Call,
                    callee,
                    addend.into(),
                );
            }
        }
        self.object.finish(module.symbols())
    }

    #[inline]
    pub fn is_direct(&self, symbol: SymbolId) -> bool {
        self.direct[symbol.index()]
    }

    /// Puts a symbol's address in a register.
    pub fn address(&self, code: &mut Assembler, to: Register, symbol: SymbolId) {
        if self.is_direct(symbol) {
            code.op(x86::LEA.wide(), to, Place::Relative(Target::Symbol(symbol), 0));
        } else {
            code.op(x86::LOAD.wide(), to, Place::Relative(Target::Got(symbol), 0));
        }
    }

    /// Never through a PLT: lazy binding would overwrite the private convention's arguments.
    pub fn call(&self, code: &mut Assembler, callee: SymbolId) {
        if self.is_direct(callee) {
            code.call(callee);
        } else {
            code.unary(
                x86::CALL_INDIRECT,
                Type::I32,
                Place::Relative(Target::GotCallee(callee), 0),
            );
        }
    }

    /// Eight bytes of read-only memory that hold `bits`.
    pub fn constant(&mut self, bits: u64) -> Place {
        self.pooled(bits, 8)
    }

    /// The same, as the low half of an aligned vector.
    pub fn mask(&mut self, bits: u64) -> Place {
        self.pooled(bits, 16)
    }

    /// Read-only memory that holds a constant, all of whose [`Width`](crate::registers::Width) can be read.
    pub fn typed_constant(&mut self, ty: Type, bits: u64) -> Place {
        if !ty.is_vector() {
            return self.constant(bits);
        }
        self.literal(&bits.to_le_bytes()[..ty.lane().bytes() as usize].repeat(ty.lanes() as usize))
    }

    /// Read-only memory that holds a vector, aligned to its size.
    pub fn literal(&mut self, bytes: &[u8]) -> Place {
        let offset = *self.literals.entry(bytes.into()).or_insert_with(|| {
            let offset = self.object.align(Section::ReadOnly, bytes.len());
            self.object.bytes(Section::ReadOnly).extend_from_slice(bytes);
            offset as u32
        });
        Place::Relative(Target::ReadOnly, offset as i32)
    }

    fn pooled(&mut self, bits: u64, size: u8) -> Place {
        // The hash needs variety in the low bits, where round floats have none.
        let offset = *self.constants.entry((bits.swap_bytes(), size)).or_insert_with(|| {
            let offset = self.object.align(Section::ReadOnly, size.into());
            let bytes = u128::from(bits).to_le_bytes();
            self.object.bytes(Section::ReadOnly).extend_from_slice(&bytes[..size.into()]);
            offset as u32
        });
        Place::Relative(Target::ReadOnly, offset as i32)
    }

    /// Makes room for a jump table, and returns its offset in the read-only section.
    pub fn reserve_table(&mut self, entries: usize) -> u32 {
        let offset = self.object.align(Section::ReadOnly, 4);
        self.object.bytes(Section::ReadOnly).resize(offset + 4 * entries, 0);
        offset as u32
    }

    /// Fills in a distance between two offsets in the code.
    #[inline]
    pub fn patch(&mut self, field: usize, target: usize, addend: i32) {
        let distance = (target.wrapping_sub(field) as i32).wrapping_add(addend);
        self.object.bytes(Section::Text)[field..field + 4].copy_from_slice(&distance.to_le_bytes());
    }

    /// Arranges for a distance to something outside the function to be filled in.
    #[inline]
    pub fn refer(&mut self, field: usize, target: Target, addend: i32) {
        let (kind, target) = match target {
            Target::Callee(callee) => return self.calls.push((field, callee, addend)),
            Target::Symbol(symbol) => (RelocationKind::Relative, elf::Target::Symbol(symbol)),
            Target::Got(symbol) => (RelocationKind::GotLoad, elf::Target::Symbol(symbol)),
            Target::GotCallee(symbol) => (RelocationKind::GotCall, elf::Target::Symbol(symbol)),
            Target::ReadOnly => (RelocationKind::Relative, elf::Target::Section(Section::ReadOnly)),
            Target::Fragment(_) => unreachable!("a function settles its own labels"),
        };
        self.object.relocate(Section::Text, field, kind, target, addend.into());
    }
}
