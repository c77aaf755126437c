//! Finds a value that no pattern of a `match` covers.
//!
//! The patterns form a matrix with a column for each part still to be examined. The last column is
//! split by constructor, and each constructor's fields become new columns.

use rustc_hash::FxHashMap;

use crate::Type;
use crate::tree::Pattern;

type Row<'a> = Vec<Pattern<'a>>;

/// A value that is not covered, written as a pattern.
pub(super) fn missing(patterns: &[Pattern<'_>], ty: Type) -> Option<String> {
    if patterns.iter().any(is_wild) {
        return None;
    }
    let rows = patterns.iter().map(|&pattern| vec![pattern]).collect();
    let witness = uncovered(rows, vec![ty])?.pop()?;
    Some(if witness == "_" { format!("every {ty}") } else { format!("`{witness}`") })
}

fn is_wild(pattern: &Pattern<'_>) -> bool {
    matches!(pattern, Pattern::Any | Pattern::Bind(_))
}

/// One way to make a value of a type that has few enough of them to list.
struct Constructor {
    key: u64,
    name: String,
    fields: Vec<Type>,
}

fn constructors(ty: Type) -> Option<Vec<Constructor>> {
    let plain = |key, name| Constructor { key, name, fields: Vec::new() };
    if ty == Type::BOOL {
        return Some(vec![plain(0, "false".into()), plain(1, "true".into())]);
    }
    if let Some(integer) = ty.integer().filter(|integer| integer.bits == 8) {
        return Some((0..256).map(|bits| plain(bits, integer.value(bits).to_string())).collect());
    }
    let variants = ty.variants().iter().map(|variant| Constructor {
        key: variant.tag,
        name: variant.name.to_string(),
        fields: variant.fields.iter().map(|field| field.ty).collect(),
    });
    Some(variants.collect()).filter(|all: &Vec<_>| !all.is_empty())
}

/// A pattern for each column, which together match no row.
fn uncovered(rows: Vec<Row<'_>>, mut columns: Vec<Type>) -> Option<Vec<String>> {
    if rows.iter().any(|row| row.iter().all(is_wild)) {
        return None;
    }
    let Some(ty) = columns.pop() else { return Some(Vec::new()) };
    let (mut wild, mut by_key) = (Vec::new(), FxHashMap::<u64, Vec<Row<'_>>>::default());
    let mut waiting = rows;
    while let Some(mut row) = waiting.pop() {
        match row.pop().expect("a row has a pattern for each column") {
            Pattern::Any | Pattern::Bind(_) => wild.push(row),
            Pattern::Str(_) => {}
            Pattern::Bits(bits) => by_key.entry(bits).or_default().push(row),
            Pattern::Variant(variant, fields) => {
                row.extend(fields.iter().rev());
                by_key.entry(variant.tag).or_default().push(row);
            }
            Pattern::Or(alternatives) => {
                waiting.extend(alternatives.iter().map(|&one| [&row[..], &[one]].concat()))
            }
        }
    }

    let all = constructors(ty);
    let absent = all
        .as_ref()
        .map(|all| all.iter().find(|constructor| !by_key.contains_key(&constructor.key)));
    if !matches!(absent, Some(None)) {
        // What no row names is matched by the wild rows alone.
        let mut witness = uncovered(wild, columns)?;
        witness.push(match absent.flatten().filter(|_| !by_key.is_empty()) {
            Some(constructor) => constructor.written(vec!["_".into(); constructor.fields.len()]),
            None => "_".into(),
        });
        return Some(witness);
    }
    all.into_iter().flatten().find_map(|constructor| {
        let arity = constructor.fields.len();
        let mut rows = by_key.remove(&constructor.key).unwrap_or_default();
        rows.extend(wild.iter().map(|row| [row.clone(), vec![Pattern::Any; arity]].concat()));
        let columns = columns.iter().chain(constructor.fields.iter().rev()).copied().collect();
        let mut witness = uncovered(rows, columns)?;
        let fields = witness.drain(witness.len() - arity..).rev().collect();
        witness.push(constructor.written(fields));
        Some(witness)
    })
}

impl Constructor {
    fn written(&self, fields: Vec<String>) -> String {
        if fields.is_empty() {
            self.name.clone()
        } else {
            format!("({} {})", self.name, fields.join(" "))
        }
    }
}
