//! The entries for functions, their scopes and their variables, and the line table.

use gimli::write::{AttributeValue, Expression, Range, RangeList, UnitEntryId};

use super::{Placement, Stretch, Unit, code_address};
use crate::debug::{Function, Position, Variable};

type Code = std::ops::Range<usize>;

impl Unit<'_> {
    pub(super) fn function(&mut self, placement: &Placement) {
        let source = self.info.functions[placement.function].as_ref();
        let source = source.expect("only a function that has a source is placed");
        let entry = self.add_named(self.dwarf.unit.root(), gimli::DW_TAG_subprogram, &source.name);
        self.set_position(entry, source.position);
        self.set_code(entry, placement.code.clone());
        self.set(entry, gimli::DW_AT_external, AttributeValue::FlagPresent);
        self.set(entry, gimli::DW_AT_prototyped, AttributeValue::FlagPresent);
        source.result.into_option().into_iter().for_each(|result| self.set_type(entry, result));
        if !source.is_plain {
            let convention = AttributeValue::CallingConvention(gimli::DW_CC_nocall);
            self.set(entry, gimli::DW_AT_calling_convention, convention);
        }
        let mut base = Expression::new();
        base.op_reg(gimli::X86_64::RBP);
        self.set(entry, gimli::DW_AT_frame_base, AttributeValue::Exprloc(base));

        self.lines(source, placement);
        let scopes = self.scopes(entry, source, placement);
        for variable in &source.variables {
            if let Some(scope) = scopes[variable.scope as usize] {
                self.variable(scope, variable, placement.slots[variable.slot.index()]);
            }
        }
    }

    fn lines(&mut self, source: &Function, placement: &Placement) {
        let lines = &mut self.dwarf.unit.line_program;
        lines.begin_sequence(Some(code_address(placement.code.start)));
        let mut add = |offset: u32, position: Position, is_statement, prologue_end| {
            let row = lines.row();
            (row.address_offset, row.file) = (offset.into(), self.files[position.file as usize]);
            (row.line, row.column) = (position.line.into(), position.column.into());
            (row.is_statement, row.prologue_end) = (is_statement, prologue_end);
            lines.generate_row();
        };
        add(0, source.position, true, false);
        let mut last = None;
        for (stretch, _) in stretches(placement) {
            let position = stretch.row.map_or(source.position, |row| source.rows[row].position);
            let before = last.replace((position.file, position.line));
            if stretch.starts_line || before != last {
                let is_first = before.is_none();
                add(stretch.offset, position, stretch.starts_line || is_first, is_first);
            }
        }
        lines.end_sequence(placement.code.len() as u64);
    }

    /// Makes an entry for each scope that has any code.
    fn scopes(
        &mut self,
        function: UnitEntryId,
        source: &Function,
        placement: &Placement,
    ) -> Vec<Option<UnitEntryId>> {
        let mut entries = vec![Some(function)];
        for (&outer, ranges) in source.scopes.iter().zip(extents(source, placement)).skip(1) {
            let outer = entries[outer as usize].filter(|_| !ranges.is_empty());
            let entry = outer.map(|outer| self.dwarf.unit.add(outer, gimli::DW_TAG_lexical_block));
            entries.push(entry);
            let Some(entry) = entry else { continue };
            // Offsets count from the unit's first address, which is the section's.
            let pair =
                |code: Code| Range::OffsetPair { begin: code.start as u64, end: code.end as u64 };
            let list =
                self.dwarf.unit.ranges.add(RangeList(ranges.into_iter().map(pair).collect()));
            self.set(entry, gimli::DW_AT_ranges, AttributeValue::RangeListRef(list));
        }
        entries
    }

    fn variable(&mut self, scope: UnitEntryId, variable: &Variable, slot: i32) {
        let tag = match variable.is_parameter {
            true => gimli::DW_TAG_formal_parameter,
            false => gimli::DW_TAG_variable,
        };
        let entry = self.add_named(scope, tag, &variable.name);
        self.set_type(entry, variable.ty);
        let mut location = Expression::new();
        location.op_fbreg(i64::from(slot) + i64::from(variable.offsets[0]));
        for &offset in variable.offsets.iter().skip(1) {
            location.op_deref();
            location.op_plus_uconst(offset.into());
        }
        self.set(entry, gimli::DW_AT_location, AttributeValue::Exprloc(location));
    }
}

/// The stretches that are not empty, each with its offsets in the section.
fn stretches(placement: &Placement) -> impl Iterator<Item = (&Stretch, Code)> {
    let start = |stretch: &Stretch| placement.code.start + stretch.offset as usize;
    let ends = placement.stretches.iter().skip(1).map(start).chain([placement.code.end]);
    let all = placement.stretches.iter().zip(ends);
    all.map(move |(stretch, end)| (stretch, start(stretch)..end))
        .filter(|(_, code)| !code.is_empty())
}

/// The code of each scope but the function's own, that of the scopes inside it included.
fn extents(source: &Function, placement: &Placement) -> Vec<Vec<Code>> {
    let mut extents = vec![Vec::<Code>::new(); source.scopes.len()];
    let scope_of = |stretch: &Stretch| stretch.row.map_or(0, |row| source.rows[row].scope as usize);
    let changes = stretches(placement).map(|(stretch, code)| (scope_of(stretch), code.start));
    let mut current = 0;
    for (next, offset) in changes.chain([(0, placement.code.end)]) {
        // An inner scope has the higher number, so stepping out of that one finds where they meet.
        let (mut left, mut entered) = (std::mem::replace(&mut current, next), next);
        while left != entered {
            if left > entered {
                extents[left].last_mut().expect("it was entered").end = offset;
                left = source.scopes[left] as usize;
            } else {
                extents[entered].push(offset..offset);
                entered = source.scopes[entered] as usize;
            }
        }
    }
    extents
}
