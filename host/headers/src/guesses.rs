//! Other uses to try of a macro that is neither a constant nor a function of numbers.

use clang_sys::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::clang::{Cursor, Unit};
use crate::macros::{Macro, Macros};

/// A field's name that more records than this have says nothing of a macro's argument.
const MOST_RECORDS: usize = 8;

pub enum Guess {
    /// It comes down to the name of a variable, as each of GLEW's functions does.
    Variable,
    /// Its parameters have these types, of which some are pointers to a record, as for `FD_SET`.
    Parameters(Vec<String>),
}

/// The names that guesses are made from.
#[derive(Default)]
pub struct Declared {
    variables: FxHashSet<String>,
    /// For the name of a field, the records that have one, as C spells them.
    records: FxHashMap<String, Vec<String>>,
}

impl Declared {
    pub fn new(unit: &Unit<'_>) -> Self {
        let mut declared = Self::default();
        unit.top_level().into_iter().for_each(|cursor| declared.add(cursor));
        declared
    }

    fn add(&mut self, cursor: Cursor<'_>) {
        match cursor.kind() {
            CXCursor_VarDecl => _ = self.variables.insert(cursor.name()),
            CXCursor_StructDecl | CXCursor_UnionDecl
                if cursor.is_definition() && !cursor.is_nameless() =>
            {
                self.add_fields(cursor, &cursor.c_type().spelling());
            }
            _ => {}
        }
    }

    fn add_fields(&mut self, record: Cursor<'_>, spelling: &str) {
        for child in record.children() {
            if child.kind() == CXCursor_FieldDecl {
                self.records.entry(child.name()).or_default().push(spelling.into());
            } else if child.is_anonymous_member() {
                self.add_fields(child, spelling);
            }
        }
    }

    pub fn guesses(&self, it: &Macro, macros: &Macros) -> Vec<Guess> {
        let Some(parameters) = &it.parameters else {
            let names_variable = it.body.iter().any(|token| self.variables.contains(token));
            return Vec::from_iter(names_variable.then_some(Guess::Variable));
        };
        let pairs = macros.reached_from(it).into_iter().flat_map(|it| it.body.windows(2));
        let owners = pairs.filter(|pair| pair[0] == "->").filter_map(|it| self.records.get(&it[1]));
        let mut records = Vec::from_iter(owners.flatten());
        records.sort_unstable();
        records.dedup();
        if records.len() > MOST_RECORDS {
            return Vec::new();
        }
        let (count, mut guesses) = (parameters.len(), Vec::new());
        for record in records {
            let pointer = format!("{record} *");
            for index in 0..count {
                let mut types = vec!["int".to_owned(); count];
                types[index].clone_from(&pointer);
                guesses.push(Guess::Parameters(types));
            }
            guesses.extend((count > 1).then(|| Guess::Parameters(vec![pointer; count])));
        }
        guesses
    }
}
