//! Compiles a module: takes each function through the passes.

use flan_plugin_api::debug::{Function as Source, Info};
use flan_plugin_api::ir::Function;
use flan_plugin_api::marker::Stamped;
use flan_plugin_api::{CompileError, Cpu, dwarf};

use crate::allocate::Tables;
use crate::assembler::Assembler;
use crate::debug::Marks;
use crate::flow::Flow;
use crate::frame::{self, Frame};
use crate::generator::generate;
use crate::layout::{Fragments, Layout, lay_out};
use crate::linkage::Linkage;
use crate::liveness::Liveness;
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
            let mut place = |function: &Function, source: Option<&Source>, vectors: &Vectors| {
                let mut marks = source.map(Marks::new);
                self.compile_function(function, vectors, cpu, marks.as_mut())?;
                let object = &mut self.linkage.object;
                Ok(marks.map(|marks| marks.place(index, function, &self.scratch, object)))
            };
            let placed: Result<_, CompileError> = match vectors::lower(function, source, cpu) {
                Some(new) => place(&new.function, new.source.as_ref(), &new.vectors),
                None => place(function, source, Vectors::NONE),
            };
            placements.extend(placed?);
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
