//! Finds a value that no arm of a `match` covers, and the arms that no value reaches.
//!
//! The patterns form a matrix, with a column for each part still to be examined. The first column
//! is split by what its patterns ask for, and a variant's fields become new columns. A row that
//! comes first and asks for nothing more is reached. A last row that matches anything stands for
//! what is not covered.
//!
//! Equal rows are one list, and no matrix is examined twice. So the alternatives of an `or`, which
//! leave the same columns behind them, add to the time and do not multiply it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::tree::{ExprKind, Pattern};
use crate::{DefId, Field, Type, TypeKind};

pub(super) struct Coverage {
    /// A value that is not covered, written as a pattern.
    pub missing: Option<String>,
    /// The indices of the arms that earlier ones hide.
    pub unreachable: Vec<usize>,
}

pub(super) fn coverage<'a>(patterns: &'a [Pattern<'a>], ty: Type) -> Coverage {
    let mut matrices = Matrices { reached: vec![false; patterns.len() + 1], ..Matrices::default() };
    let arms = patterns.iter().chain([&Pattern::Any]).enumerate();
    let rows =
        arms.map(|(arm, pattern)| Row { arm, list: matrices.list(pattern, ty, END) }).collect();
    matrices.examine(rows);
    let missing = matrices.witness.map(|witness| match witness.as_str() {
        "_" => format!("every {ty}"),
        _ => format!("`{witness}`"),
    });
    let unreachable = (0..patterns.len()).filter(|&arm| !matrices.reached[arm]).collect();
    Coverage { missing, unreachable }
}

/// What a pattern asks of its own column.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Constructor<'a> {
    /// A number, a bool or a tag.
    Bits(u64),
    Text(&'a [u8]),
    /// A constant whose value is not known, so that it covers nothing but itself.
    Constant(DefId),
    /// The one way to take a struct, a tuple or an Array apart.
    Parts,
}

/// The index of a list's first [`Link`].
type List = usize;
const END: List = usize::MAX;

/// One column of a row, in a linked list.
#[derive(Clone, Copy)]
struct Link<'a> {
    pattern: &'a Pattern<'a>,
    ty: Type,
    rest: List,
    /// It matches anything, and so does the rest.
    is_wild: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Row {
    arm: usize,
    list: List,
}

/// What was chosen for a column, on the way to a matrix.
#[derive(Clone, Copy)]
struct Choice {
    ty: Type,
    /// The number or tag, if it has one that is worth naming.
    bits: Option<u64>,
    /// The variant's fields became columns, so the next choices are theirs.
    has_fields: bool,
}

#[derive(Default)]
struct Matrices<'a> {
    links: Vec<Link<'a>>,
    /// Lists by their first pattern's address, which is null for all that match anything.
    lists: FxHashMap<(*const Pattern<'a>, Type, List), List>,
    examined: FxHashSet<Vec<Row>>,
    reached: Vec<bool>,
    path: Vec<Choice>,
    witness: Option<String>,
}

impl<'a> Matrices<'a> {
    fn list(&mut self, pattern: &'a Pattern<'a>, ty: Type, rest: List) -> List {
        let is_any = pattern.is_wild();
        let link = Link { pattern, ty, rest, is_wild: is_any && self.is_wild(rest) };
        let address = if is_any { std::ptr::null() } else { std::ptr::from_ref(pattern) };
        *self.lists.entry((address, ty, rest)).or_insert_with(|| {
            self.links.push(link);
            self.links.len() - 1
        })
    }

    fn is_wild(&self, list: List) -> bool {
        list == END || self.links[list].is_wild
    }

    fn examine(&mut self, mut rows: Vec<Row>) {
        rows.sort_unstable();
        rows.dedup();
        // Nothing gets past a row that matches anything, and a row matters only to those after it.
        if let Some(wild) = rows.iter().position(|row| self.is_wild(row.list)) {
            rows.truncate(wild + 1);
        }
        while rows.pop_if(|row| self.reached[row.arm]).is_some() {}
        match *rows {
            [] => {}
            [only] if self.is_wild(only.list) => self.reach(only.arm),
            _ if self.examined.insert(rows.clone()) => self.split(&rows),
            _ => {}
        }
    }

    fn reach(&mut self, arm: usize) {
        self.reached[arm] = true;
        if arm + 1 == self.reached.len() {
            self.witness = Some(written(&mut self.path.iter()));
        }
    }

    fn split(&mut self, rows: &[Row]) {
        let (ty, mut column) = (self.links[rows[0].list].ty, Column::default());
        for row in rows {
            let Link { pattern, rest, .. } = self.links[row.list];
            self.sort(pattern, Row { list: rest, ..*row }, &mut column);
        }
        let Column { wild, constructed, indices } = column;
        let absent = values(ty)
            .map(|mut all| all.find(|&bits| !indices.contains_key(&Constructor::Bits(bits))));
        let is_complete = absent == Some(None) || indices.contains_key(&Constructor::Parts);
        if !is_complete {
            let bits = absent.flatten().filter(|_| !constructed.is_empty());
            self.choose(Choice { ty, bits, has_fields: false }, wild.clone());
        } else if ty.is_numbered() || ty.pointee().is_some() {
            // Nil, or a number that is no variant's, reaches a catch-all, but does not need one.
            let arms = self.reached.len() - 1;
            let rows = wild.iter().copied().filter(|row| row.arm < arms).collect();
            self.choose(Choice { ty, bits: None, has_fields: false }, rows);
        }

        for (constructor, fields, mut rows) in constructed {
            let bits = if let Constructor::Bits(bits) = constructor { Some(bits) } else { None };
            // If a later wild row can be reached at all, it was by a value that no row names.
            let last = rows[rows.len() - 1].arm;
            let takes_all =
                is_complete && matches!(constructor, Constructor::Bits(_) | Constructor::Parts);
            for row in wild.iter().take_while(|row| row.arm <= last || takes_all) {
                let prepend = |rest, field: &Field| self.list(&Pattern::Any, field.ty, rest);
                rows.push(Row { list: fields.iter().rev().fold(row.list, prepend), ..*row });
            }
            self.choose(Choice { ty, bits, has_fields: true }, rows);
        }
    }

    fn choose(&mut self, choice: Choice, rows: Vec<Row>) {
        self.path.push(choice);
        self.examine(rows);
        self.path.pop();
    }

    /// Files the rest of a row under what its first pattern asks for.
    fn sort(&mut self, pattern: &'a Pattern<'a>, mut row: Row, column: &mut Column<'a>) {
        let (mut fields, mut patterns): (&[Field], &[Pattern<'a>]) = (&[], &[]);
        let constructor = match *pattern {
            Pattern::Any | Pattern::Bind(_) | Pattern::Address(_) => return column.wild.push(row),
            Pattern::Or(alternatives) => {
                return alternatives.iter().for_each(|one| self.sort(one, row, column));
            }
            Pattern::Bits(bits) => Constructor::Bits(bits),
            Pattern::Str(text) => Constructor::Text(text),
            Pattern::Equal(constant) => match constant.kind {
                ExprKind::Global(id) => Constructor::Constant(id),
                _ => unreachable!("only a constant is compared"),
            },
            Pattern::Variant(variant, inner) => {
                (fields, patterns) = (&variant.fields, inner);
                Constructor::Bits(variant.tag)
            }
            Pattern::Pointee(field, inner) => {
                (fields, patterns) = (std::slice::from_ref(field), std::slice::from_ref(inner));
                Constructor::Parts
            }
            Pattern::Parts(parts, inner) => {
                (fields, patterns) = (parts, inner);
                Constructor::Parts
            }
        };
        for (pattern, field) in patterns.iter().zip(fields).rev() {
            row.list = self.list(pattern, field.ty, row.list);
        }
        let index = *column.indices.entry(constructor).or_insert_with(|| {
            column.constructed.push((constructor, fields, Vec::new()));
            column.constructed.len() - 1
        });
        column.constructed[index].2.push(row);
    }
}

/// The rows of a matrix without their first column, by what they asked of it.
#[derive(Default)]
struct Column<'a> {
    wild: Vec<Row>,
    /// Each constructor, with the fields of the variant that it is.
    constructed: Vec<(Constructor<'a>, &'a [Field], Vec<Row>)>,
    indices: FxHashMap<Constructor<'a>, usize>,
}

/// The bits or tags of a type's values, if it has few enough to list.
fn values(ty: Type) -> Option<impl Iterator<Item = u64>> {
    let numbers = match ty.integer() {
        _ if ty == Type::BOOL => 2,
        Some(integer) if integer.bits == 8 => 256,
        _ if ty.variants().is_empty() => return None,
        _ => 0,
    };
    Some((0..numbers).chain(ty.variants().iter().map(|variant| variant.tag)))
}

/// The pattern that the next choices make. Where they run out, anything will do.
fn written<'c>(path: &mut impl Iterator<Item = &'c Choice>) -> String {
    let (ty, bits, has_fields) = match path.next() {
        Some(&Choice { ty, bits: Some(bits), has_fields }) => (ty, bits, has_fields),
        Some(&Choice { ty, has_fields: true, .. }) => {
            let mut parts = |count| Vec::from_iter((0..count).map(|_| written(path))).join(" ");
            return match ty.kind() {
                TypeKind::Nominal(nominal, _) if !nominal.is_tuple() => {
                    format!("({} {})", nominal.name, parts(ty.fields().len()))
                }
                TypeKind::Ptr(_) => parts(1),
                TypeKind::Array(count, _) => format!("[{}]", parts(count as usize)),
                _ => format!("[{}]", parts(ty.fields().len())),
            };
        }
        _ => return "_".into(),
    };
    let Some(variant) = ty.variants().iter().find(|variant| variant.tag == bits) else {
        return ty.integer().map_or((bits != 0).to_string(), |it| it.value(bits).to_string());
    };
    if variant.fields.is_empty() {
        return variant.name.to_string();
    }
    let field = |_| if has_fields { written(path) } else { "_".into() };
    let fields: Vec<_> = variant.fields.iter().map(field).collect();
    format!("({} {})", variant.name, fields.join(" "))
}
