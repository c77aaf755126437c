//! Writes a module as LLVM IR, in the dialect that every version from 15 on reads.
//!
//! LLVM is told only what is true of every Flan program: no arithmetic carries `nsw` or a
//! fast-math flag, only regions keep accesses apart, and null is an address like any other,
//! so that a nil pointer faults where it is used.

/// Appends to a `String`, which cannot fail.
macro_rules! put {
    ($out:expr, $($format:tt)*) => {{
        use std::fmt::Write;
        _ = write!($out, $($format)*);
    }};
}

mod arithmetic;
mod calls;
mod debug;
mod function;
mod spelling;
mod uses;
mod vectors;

use std::collections::BTreeSet;

use flan_plugin_api::Options;
use flan_plugin_api::debug::Info;
use flan_plugin_api::ir::{Data, Function, Symbol, SymbolId, SymbolKind, Visibility};
use flan_plugin_api::marker::Stamped;

use crate::target::Platform;
use debug::Metadata;
use function::FunctionWriter;
use spelling::{Escaped, Global};

const PROLOGUE: &str = "source_filename = \"flan\"\n";

/// With the platform's, these are attribute group 0, which every definition has.
const ATTRIBUTES: &str = r#"nobuiltin nounwind uwtable null_pointer_is_valid "tune-cpu"="generic" "no-builtin-strlen" "no-builtin-wcslen""#;

// What ends a branch or an access, to give it metadata of the `EPILOGUE`.
const FIRST_IS_RARE: &str = ", !prof !0";
const SECOND_IS_RARE: &str = ", !prof !1";
const IN_HEADER: &str = ", !tbaa !6";
const IN_CONTENT: &str = ", !tbaa !7";

/// Attribute group 1 is for every import.
const EPILOGUE: &str = r#"attributes #1 = { nobuiltin nounwind nonlazybind }
!0 = !{!"branch_weights", i32 1, i32 2000}
!1 = !{!"branch_weights", i32 2000, i32 1}
!2 = !{i32 1, !"SemanticInterposition", i32 1}
!llvm.module.flags = !{!2}
!3 = !{!"memory"}
!4 = !{!"header", !3}
!5 = !{!"content", !3}
!6 = !{!4, !4, i64 0}
!7 = !{!5, !5, i64 0}
"#;

/// What the writers of all a module's functions share.
struct ModuleWriter<'a> {
    module: &'a Stamped<'a>,
    platform: Platform,
    optimize: bool,
    /// For each symbol, whether it is read-only data of this module.
    is_constant: Vec<bool>,
    /// For each symbol, whether its address is used for more than an access on the spot.
    escapes: Vec<bool>,
    /// What LLVM must neither drop nor reason about.
    kept: Vec<String>,
    /// The declarations of the intrinsics used so far.
    intrinsics: BTreeSet<String>,
    metadata: Option<Metadata<'a>>,
    out: String,
}

pub fn write(
    module: &Stamped<'_>,
    functions: &[Function],
    info: Option<&Info>,
    &Options { optimize, cpu, .. }: &Options,
    platform: Platform,
) -> String {
    let instructions: usize = functions.iter().map(|function| function.insts.len()).sum();
    let defined = module.defined();
    let mut writer = ModuleWriter {
        module,
        platform,
        optimize,
        is_constant: vec![false; defined.len()],
        escapes: vec![false; defined.len()],
        kept: Vec::new(),
        intrinsics: BTreeSet::new(),
        metadata: info.map(|info| Metadata::new(info, optimize)),
        out: String::with_capacity(2048 + 32 * instructions),
    };
    writer.out.push_str(PROLOGUE);
    for id in (0..defined.len() as u32).map(SymbolId).filter(|id| !defined[id.index()]) {
        writer.import(id);
    }
    for data in module.data() {
        writer.is_constant[data.symbol.index()] = !data.writable;
        for relocation in &data.relocations {
            writer.escapes[relocation.symbol.index()] = true;
        }
    }
    for (index, function) in functions.iter().enumerate() {
        FunctionWriter::new(&mut writer, index, function).write();
    }
    for data in module.data() {
        writer.data(data);
    }
    writer.keep_label_names();
    writer.list_kept();
    let mut out = writer.out;
    out.extend(writer.intrinsics);
    out.extend(writer.metadata.map(Metadata::finish));
    put!(out, "attributes #0 = {{ {ATTRIBUTES} {} }}\n", platform.attributes(cpu));
    out + EPILOGUE
}

impl<'a> ModuleWriter<'a> {
    fn global(&self, id: SymbolId) -> Global<'a> {
        Global(&self.module.symbol(id).name)
    }

    fn visibility(&self, id: SymbolId) -> &'static str {
        match self.module.symbol(id).visibility {
            Visibility::LOCAL => "internal ",
            Visibility::HIDDEN => "hidden ",
            Visibility::PROTECTED => "protected ",
            _ => "",
        }
    }

    /// An import has no type: each call brings its own, and LLVM never adapts one to `(...)`.
    fn import(&mut self, id: SymbolId) {
        let (name, visibility) = (self.global(id), self.visibility(id));
        match self.module.symbol(id).kind {
            SymbolKind::FUNCTION => put!(self.out, "declare {visibility}void {name}(...) #1\n"),
            _ => put!(self.out, "{name} = external {visibility}global [0 x i8]\n"),
        }
    }

    /// LLVM takes a name that starts with `.L` for an assembler's label, and leaves it out of the
    /// object unless a relocation needs it. So each that other objects can see gets one.
    fn keep_label_names(&mut self) {
        let is_label = |symbol: &&Symbol| {
            symbol.visibility != Visibility::LOCAL && symbol.name.starts_with(".L")
        };
        let labels: Vec<_> = self
            .module
            .symbols()
            .filter(is_label)
            .map(|symbol| format!("ptr {}", Global(&symbol.name)))
            .collect();
        if !labels.is_empty() {
            // It is not UTF-8, so no symbol has this name.
            let (table, count, labels) = (r#"@"\FF""#, labels.len(), labels.join(", "));
            put!(self.out, "{table} = private constant [{count} x ptr] [{labels}]\n");
            self.kept.push(format!("ptr {table}"));
        }
    }

    fn list_kept(&mut self) {
        if !self.kept.is_empty() {
            let (count, kept) = (self.kept.len(), self.kept.join(", "));
            put!(self.out, "@llvm.compiler.used = appending global [{count} x ptr] [{kept}]");
            self.out.push_str(", section \"llvm.metadata\"\n");
        }
    }

    /// Data is a packed struct of runs of bytes, addresses, and a run of zeros.
    fn data(&mut self, data: &Data) {
        let (mut types, mut values) = (Vec::new(), Vec::new());
        let mut field = |ty: String, value: String| {
            values.push(format!("{ty} {value}"));
            types.push(ty);
        };
        let mut offset = 0;
        let mut relocations = data.relocations.iter();
        loop {
            let relocation = relocations.next();
            let end = relocation.map_or(data.bytes.len(), |relocation| relocation.offset as usize);
            if offset < end {
                let run = &data.bytes[offset..end];
                field(format!("[{} x i8]", run.len()), format!("c\"{}\"", Escaped(run)));
            }
            let Some(relocation) = relocation else { break };
            let (target, addend) = (self.global(relocation.symbol), relocation.addend);
            field("ptr".into(), format!("getelementptr (i8, ptr {target}, i64 {addend})"));
            offset = end + 8;
        }
        let zeros = data.size as usize - data.bytes.len();
        if zeros != 0 {
            field(format!("[{zeros} x i8]"), "zeroinitializer".into());
        }
        let (name, visibility) = (self.global(data.symbol), self.visibility(data.symbol));
        // The optimiser deletes a write that it traces to a constant, where the program must fault.
        // So if a pointer to one gets about, it is shown a variable, which the loader protects.
        let (kind, section) = if data.writable {
            ("global", String::new())
        } else if self.optimize && self.escapes[data.symbol.index()] {
            self.kept.push(format!("ptr {name}"));
            ("global", format!(", section \"{}\"", self.platform.protected_section()))
        } else {
            ("constant", String::new())
        };
        let (types, values, align) = (types.join(", "), values.join(", "), data.align);
        put!(
            self.out,
            "{name} = {visibility}{kind} <{{ {types} }}> <{{ {values} }}>{section}, align {align}"
        );
        if let Some(node) = self.metadata.as_ref().and_then(|it| it.of_data(data.symbol)) {
            put!(self.out, ", !dbg {node}");
        }
        self.out.push('\n');
    }
}
