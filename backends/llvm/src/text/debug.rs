//! Writes a module's description as LLVM's debug metadata.
//!
//! The nodes of files, types and globals have numbers that follow from their indices, so they can
//! be named before they are written. Every other node takes the next free number.

use std::fmt::{self, Display};

use flan_plugin_api::debug::{self, Info, Kind, Member, Position, Type, Variable};
use flan_plugin_api::ir::{SymbolId, Value};
use rustc_hash::FxHashMap;

use super::function::FunctionWriter;
use super::spelling::Escaped;

/// The compilation unit. Lower numbers are kept for the module's `EPILOGUE`.
const UNIT: Node = Node(16);

#[derive(Clone, Copy)]
pub struct Node(usize);

impl Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "!{}", self.0)
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", Escaped(text.as_bytes()))
}

fn list(nodes: impl IntoIterator<Item = impl ToString>) -> String {
    let nodes: Vec<_> = nodes.into_iter().map(|node| node.to_string()).collect();
    format!("!{{{}}}", nodes.join(", "))
}

pub struct Metadata<'a> {
    info: &'a Info,
    optimize: bool,
    globals: FxHashMap<SymbolId, Node>,
    next: usize,
    out: String,
}

/// The nodes of one function.
pub struct Subprogram<'a> {
    source: &'a debug::Function,
    /// The first is the function's own.
    scopes: Vec<Node>,
    variables: Vec<Node>,
    /// A location for each row.
    rows: Vec<Node>,
}

impl<'a> Metadata<'a> {
    pub fn new(info: &'a Info, optimize: bool) -> Self {
        let mut metadata = Self {
            info,
            optimize,
            globals: FxHashMap::default(),
            next: UNIT.0 + 1 + info.files.len() + info.types.len(),
            out: String::new(),
        };
        let directory = quoted(&info.directory);
        for (index, path) in (0..).zip(&info.files) {
            let (node, path) = (metadata.file(index), quoted(path));
            put!(metadata.out, "{node} = !DIFile(filename: {path}, directory: {directory})\n");
        }
        for (index, ty) in (0..).zip(&info.types) {
            let (node, definition) = (metadata.ty(index), metadata.type_definition(index, ty));
            put!(metadata.out, "{node} = {definition}\n");
        }
        let globals: Vec<_> = info.globals.iter().map(|global| metadata.global(global)).collect();
        let (file, globals) = (metadata.file(0), list(globals));
        // DWARF has no number for Flan, whose data is laid out as C's is.
        put!(
            metadata.out,
            "{UNIT} = distinct !DICompileUnit(language: DW_LANG_C99, file: {file}, \
             producer: \"Flan\", isOptimized: {optimize}, emissionKind: FullDebug, \
             globals: {globals}, nameTableKind: None)\n"
        );
        metadata
    }

    /// The text that ends the module.
    pub fn finish(mut self) -> String {
        // A flag starts with how LLVM merges two modules' values: 7 takes the greater, and 2 warns.
        let dwarf = self.add(format_args!("!{{i32 7, !\"Dwarf Version\", i32 4}}"));
        let format = self.add(format_args!("!{{i32 2, !\"Debug Info Version\", i32 3}}"));
        put!(self.out, "!llvm.module.flags = !{{{dwarf}, {format}}}\n!llvm.dbg.cu = !{{{UNIT}}}\n");
        self.out + "declare void @llvm.dbg.declare(metadata, metadata, metadata)\n"
    }

    /// The node to attach to a symbol's data.
    pub fn of_data(&self, symbol: SymbolId) -> Option<Node> {
        self.globals.get(&symbol).copied()
    }

    fn reserve(&mut self) -> Node {
        self.next += 1;
        Node(self.next - 1)
    }

    fn add(&mut self, definition: fmt::Arguments<'_>) -> Node {
        let node = self.reserve();
        put!(self.out, "{node} = {definition}\n");
        node
    }

    fn file(&self, index: u32) -> Node {
        Node(UNIT.0 + 1 + index as usize)
    }

    fn ty(&self, index: u32) -> Node {
        Node(UNIT.0 + 1 + self.info.files.len() + index as usize)
    }

    fn type_or_null(&self, index: Option<u32>) -> String {
        index.map_or("null".into(), |index| self.ty(index).to_string())
    }

    fn place(&self, position: Position) -> String {
        format!("file: {}, line: {}", self.file(position.file), position.line)
    }

    fn type_definition(&self, index: u32, ty: &Type) -> String {
        let own = format!("name: {}, size: {}", quoted(&ty.name), 8 * u64::from(ty.size));
        let basic = |encoding| format!("!DIBasicType({own}, encoding: DW_ATE_{encoding})");
        let composite = |tag, elements, rest: &str| {
            format!(
                "distinct !DICompositeType(tag: DW_TAG_{tag}, {own}, elements: {elements}{rest})"
            )
        };
        let element = self.type_or_null(ty.element.into_option());
        let members = || list(ty.members.iter().map(|member| self.member(index, member)));
        match ty.kind {
            Kind::BOOL => basic("boolean"),
            Kind::SIGNED => basic("signed"),
            Kind::UNSIGNED => basic("unsigned"),
            Kind::FLOAT => basic("float"),
            Kind::POINTER => {
                format!("!DIDerivedType(tag: DW_TAG_pointer_type, {own}, baseType: {element})")
            }
            Kind::ARRAY => {
                let range = list([format!("!DISubrange(count: {})", ty.count)]);
                composite("array_type", range, &format!(", baseType: {element}"))
            }
            Kind::ENUMERATION => {
                let value = |Member { name, value, .. }: &Member| {
                    format!("!DIEnumerator(name: {}, value: {value})", quoted(name))
                };
                composite("enumeration_type", list(ty.members.iter().map(value)), "")
            }
            Kind::UNION => composite("union_type", members(), ""),
            _ => composite("structure_type", members(), ""),
        }
    }

    fn member(&self, owner: u32, member: &Member) -> String {
        let start = 8 * u64::from(member.offset);
        let place = match member.bits() {
            Some((offset, width)) => format!(
                "size: {width}, offset: {offset}, flags: DIFlagBitField, extraData: i64 {start}"
            ),
            None => format!(
                "size: {}, offset: {start}",
                8 * u64::from(self.info.types[member.ty as usize].size)
            ),
        };
        format!(
            "!DIDerivedType(tag: DW_TAG_member, name: {}, scope: {}, baseType: {}, {place})",
            quoted(&member.name),
            self.ty(owner),
            self.ty(member.ty),
        )
    }

    fn global(&mut self, global: &debug::Global) -> Node {
        let (name, place) = (quoted(&global.name), self.place(global.position));
        let (ty, is_local) = (self.ty(global.ty), !global.is_external);
        let variable = self.add(format_args!(
            "distinct !DIGlobalVariable(name: {name}, scope: {UNIT}, {place}, type: {ty}, \
             isLocal: {is_local}, isDefinition: true)"
        ));
        let steps = if global.is_indirect { "DW_OP_deref" } else { "" };
        let node = self.add(format_args!(
            "!DIGlobalVariableExpression(var: {variable}, expr: !DIExpression({steps}))"
        ));
        self.globals.insert(global.symbol, node);
        node
    }

    /// Writes the nodes of the module's `index`th function, if it has a source.
    pub fn subprogram(&mut self, index: usize) -> Option<Subprogram<'a>> {
        let source = self.info.functions[index].as_ref().into_option()?;
        let parameters = source.variables.iter().take_while(|variable| variable.is_parameter);
        let types = [source.result.into_option()].into_iter();
        let types = types.chain(parameters.map(|parameter| Some(parameter.ty)));
        let types = list(types.map(|ty| self.type_or_null(ty)));
        let convention = if source.is_plain { "" } else { "cc: DW_CC_nocall, " };
        let optimized = if self.optimize { " | DISPFlagOptimized" } else { "" };
        let (name, place) = (quoted(&source.name), self.place(source.position));
        let (file, line) = (self.file(source.position.file), source.position.line);
        // A variable that is retained shows as optimised out, rather than as one that it shadows.
        let retained = self.reserve();
        let mut scopes = vec![self.add(format_args!(
            "distinct !DISubprogram(name: {name}, scope: {file}, {place}, scopeLine: {line}, \
             type: !DISubroutineType({convention}types: {types}), flags: DIFlagPrototyped, \
             spFlags: DISPFlagDefinition{optimized}, unit: {UNIT}, retainedNodes: {retained})"
        ))];
        for &outer in source.scopes.iter().skip(1) {
            let outer = scopes[outer as usize];
            scopes
                .push(self.add(format_args!("distinct !DILexicalBlock(scope: {outer}, {place})")));
        }
        let variables = (0..source.variables.len()).map(|it| self.variable(source, it, &scopes));
        let variables: Vec<_> = variables.collect();
        put!(self.out, "{retained} = {}\n", list(&variables));
        let location = |row: &debug::Row| {
            let Position { file, line, column } = row.position;
            let mut scope = scopes[row.scope as usize];
            if file != source.position.file {
                let file = self.file(file);
                scope = self.add(format_args!(
                    "!DILexicalBlockFile(scope: {scope}, file: {file}, discriminator: 0)"
                ));
            }
            // LLVM keeps a column in 16 bits, and 0 is none.
            let column = u16::try_from(column).unwrap_or(0);
            self.add(format_args!("!DILocation(line: {line}, column: {column}, scope: {scope})"))
        };
        let rows = source.rows.iter().map(location).collect();
        Some(Subprogram { source, scopes, variables, rows })
    }

    fn variable(&mut self, source: &debug::Function, index: usize, scopes: &[Node]) -> Node {
        let Variable { name, ty, scope, is_parameter, .. } = &source.variables[index];
        let (name, ty, scope) = (quoted(name), self.ty(*ty), scopes[*scope as usize]);
        let (place, argument) =
            (self.place(source.position), if *is_parameter { index + 1 } else { 0 });
        self.add(format_args!(
            "distinct !DILocalVariable(name: {name}, arg: {argument}, scope: {scope}, {place}, \
             type: {ty})"
        ))
    }
}

impl Subprogram<'_> {
    pub fn node(&self) -> Node {
        self.scopes[0]
    }
}

impl FunctionWriter<'_, '_> {
    /// Ties each variable to its slot.
    pub(super) fn declare_variables(&mut self) {
        let Some(Subprogram { source, scopes, variables, .. }) = &self.subprogram else { return };
        for (Variable { scope, slot, offsets, .. }, node) in source.variables.iter().zip(variables)
        {
            let steps = match offsets.as_slice() {
                [0] => String::new(),
                // When LLVM splits a slot into registers, it assumes that the variable fills it, and
                // would show wrong values.
                _ if self.module.optimize => continue,
                offsets => {
                    let steps = offsets.iter().map(|offset| format!("DW_OP_plus_uconst, {offset}"));
                    steps.collect::<Vec<_>>().join(", DW_OP_deref, ")
                }
            };
            let (slot, line, scope) = (slot.0, source.position.line, scopes[*scope as usize]);
            put!(
                self.module.out,
                "  call void @llvm.dbg.declare(metadata ptr %slot{slot}, metadata {node}, \
                 metadata !DIExpression({steps})), !dbg !DILocation(line: {line}, scope: {scope})\n"
            );
        }
    }

    /// Writes an instruction of a function that has a source.
    pub(super) fn described_instruction(&mut self, value: Value) {
        let starts = (self.module.out.len(), self.rare_blocks.len());
        self.instruction(value);
        if let Some(function) = &self.subprogram
            && let Some(row) = function.source.row_of(value)
        {
            let suffix = format!(", !dbg {}", function.rows[row]);
            append_to_instructions(&mut self.module.out, starts.0, &suffix);
            append_to_instructions(&mut self.rare_blocks, starts.1, &suffix);
        }
    }
}

/// An instruction is a line that is indented by two, but a switch ends at its bracket.
fn append_to_instructions(text: &mut String, start: usize, suffix: &str) {
    for line in text.split_off(start).lines() {
        let ends_one = line.starts_with("  ") && !line.starts_with("   ") && !line.ends_with('[');
        put!(text, "{line}{}\n", if ends_one { suffix } else { "" });
    }
}
