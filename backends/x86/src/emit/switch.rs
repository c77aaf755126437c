//! Switches: a binary search down to runs that are dense enough for a table, or short.

use flan_plugin_api::ir::{Edge, EdgeId, Type};

use crate::assembler::{Place, Referent};
use crate::encoding::{self as x86, Alu, Flags};
use crate::generator::Generator;
use crate::layout::Label;
use crate::registers::{Register, Registers};
use crate::select::node::Operand;

/// Up to this many cases are compared one by one.
const LINEAR_CASES: usize = 3;
/// A table may have this many entries for each case.
const TABLE_SPARSITY: u64 = 8;

#[derive(Clone, Copy)]
struct CaseSearch {
    /// The value, zero-extended. A table may overwrite it.
    key: Register,
    scratch: Register,
    default: Label,
}

impl Generator<'_> {
    pub(super) fn switch(&mut self, ty: Type, value: Operand, default: EdgeId, cases: u32) {
        let value = self.operand(value);
        let (key, scratch) = (
            self.allocator.temporary(Registers::GENERAL),
            self.allocator.temporary(Registers::GENERAL),
        );
        self.code().op(x86::extend(ty, false), key, value);
        let default_label = self.fragments().edge(default);
        let cases = &self.function.edges[default.index() + 1..][..cases as usize];
        self.search(
            CaseSearch { key, scratch, default: default_label },
            cases,
            default_label.next(),
        );
    }

    /// Jumps to one of `cases`, whose labels start at `first`, or to the default.
    fn search(&mut self, search: CaseSearch, cases: &[Edge], first: Label) {
        if cases.len() <= LINEAR_CASES {
            for (edge, label) in cases.iter().zip(first.0..) {
                self.with_case(Alu::Cmp, search, edge.case);
                self.code().jump(Some(Flags::EQUAL), (Label(label), 0));
            }
            return self.code().jump(None, (search.default, 0));
        }
        let (least, greatest) = (cases[0].case, cases[cases.len() - 1].case);
        if (greatest - least) / TABLE_SPARSITY < cases.len() as u64 {
            return self.jump_table(search, cases, first);
        }
        let (lower, upper) = cases.split_at(cases.len() / 2);
        self.with_case(Alu::Cmp, search, upper[0].case);
        let to_upper = self.code().skip_far(Flags::ABOVE_OR_EQUAL);
        self.search(search, lower, first);
        self.code().land(to_upper);
        self.search(search, upper, Label(first.0 + lower.len() as u32));
    }

    /// `op key, case`.
    fn with_case(&mut self, alu: Alu, CaseSearch { key, scratch, .. }: CaseSearch, case: u64) {
        if let Ok(case) = i32::try_from(case as i64) {
            return self.code().alu_immediate(alu, Type::I64, key, case);
        }
        self.code().constant(scratch, case);
        self.code().alu(alu, Type::I64, key, scratch);
    }

    /// The table holds distances from its own start, so that it needs no work at load time.
    fn jump_table(&mut self, search: CaseSearch, cases: &[Edge], first: Label) {
        let CaseSearch { key, scratch, default } = search;
        // A few more entries are cheaper than a subtraction.
        let least = if cases[0].case < TABLE_SPARSITY { 0 } else { cases[0].case };
        let last = cases[cases.len() - 1].case - least;
        let table = self.linkage().reserve_table(last as usize + 1);
        let mut next = 0;
        for entry in 0..=last {
            let found = cases[next].case - least == entry;
            let label = if found { Label(first.0 + next as u32) } else { default };
            self.fragments().add_table_entry(table, entry as u32, label);
            next += usize::from(found);
        }

        if least != 0 {
            self.with_case(Alu::Sub, search, least);
        }
        self.with_case(Alu::Cmp, search, last);
        self.code().jump(Some(Flags::ABOVE), (default, 0));
        self.code().op(x86::LEA.wide(), scratch, Place::Relative(Referent::ReadOnly, table as i32));
        self.code().op(x86::extend(Type::I32, true), key, Place::indexed(scratch, key, 2));
        self.code().alu(Alu::Add, Type::I64, key, scratch);
        self.code().unary(x86::JUMP_INDIRECT, Type::I32, key);
    }
}
