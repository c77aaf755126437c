//! Notes where the code of each row of a function's source goes, for the API's DWARF writer.
//!
//! Code is written in one order and laid out in another. So the forward sweep leaves a mark
//! wherever the row changes, and the marks follow their fragments.

use flan_plugin_api::debug::Function as Source;
use flan_plugin_api::dwarf::{Placement, Stretch};
use flan_plugin_api::elf::{Object, Section};
use flan_plugin_api::ir::Function;

use crate::assembler::Assembler;
use crate::encoding as x86;
use crate::layout::Label;
use crate::module::Scratch;
use crate::select::node::{Node, Operation};

/// The marks of one function. Offsets are those of the sweep's two assemblers.
pub struct Marks<'a> {
    source: &'a Source,
    /// Each with its block.
    code: Vec<(u32, Stretch)>,
    stubs: Vec<Stretch>,
}

impl<'a> Marks<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, code: Vec::new(), stubs: Vec::new() }
    }

    /// Comes before a node is written.
    #[cold]
    pub fn note(
        &mut self,
        node: &Node,
        Label(current): Label,
        code: &mut Assembler,
        stubs: &Assembler,
    ) {
        let (row, offset) = (self.source.row_of(node.value), code.offset());
        let last = self.code.last().copied();
        if last.is_none_or(|(block, last)| (block, last.row) != (current, row)) {
            let line = |row: Option<usize>| {
                let position = self.source.rows[row?].position;
                Some((position.file, position.line))
            };
            // A mark with no code of its own hands the start of its line on.
            let starts_line = last.map_or(row.is_some(), |(_, last)| {
                line(last.row) != line(row) || (last.starts_line && last.offset == offset)
            });
            self.code.push((current, Stretch { offset, row, starts_line }));
            self.stubs.push(Stretch { offset: stubs.offset(), row, starts_line: false });
        }
        // A jump may be left out, and a line such as `(break)` would have nowhere to stop.
        let is_bare = |(_, mark): &(u32, Stretch)| mark.starts_line && mark.offset == offset;
        if matches!(node.operation, Operation::Jump(_)) && self.code.last().is_some_and(is_bare) {
            code.plain(x86::NOPS[1]);
        }
    }

    /// Follows the marks to the code that has just been laid out, of the `index`th function.
    pub fn place(
        &self,
        index: usize,
        function: &Function,
        scratch: &Scratch,
        object: &mut Object,
    ) -> Placement {
        let (fragments, mut stretches) = (&scratch.fragments, Vec::new());
        for marks in self.code.chunk_by(|first, second| first.0 == second.0) {
            let (block, last) = marks[marks.len() - 1];
            if let Some(address) = fragments.written_at(Label(block)) {
                let start = fragments.start_of(Label(block));
                let moved = |&(_, mark): &(u32, Stretch)| Stretch {
                    offset: address + mark.offset - start,
                    ..mark
                };
                stretches.extend(marks.iter().map(moved));
            }
            // The code of an edge belongs to the terminator that follows it.
            let edges = function.op(function.blocks[block as usize].terminator()).edges();
            let addresses = edges.filter_map(|edge| fragments.written_at(fragments.edge(edge)));
            stretches.extend(addresses.map(|offset| Stretch {
                offset,
                starts_line: false,
                ..last
            }));
        }
        let stubs = fragments.address(fragments.stubs());
        stretches
            .extend(self.stubs.iter().map(|&mark| Stretch { offset: stubs + mark.offset, ..mark }));
        stretches.sort_by_key(|stretch| stretch.offset);
        let prologue = stretches.iter().take_while(|stretch| stretch.row.is_none()).count();
        stretches.drain(..prologue);
        let (_, start) = object.definition(function.symbol).expect("it has been laid out");
        let code = start..object.bytes(Section::Text).len();
        Placement { function: index, code, slots: scratch.frame.slot_offsets().into(), stretches }
    }
}
