//! Flan's names as C can spell them.

use flan_check::is_c_name;
use rustc_hash::FxHashSet;

/// The names that are in use in one of C's scopes.
#[derive(Default)]
pub(super) struct Names(FxHashSet<String>);

impl Names {
    /// Gives a name like `flan` that is in use neither here nor in `outer`.
    pub fn take(&mut self, flan: &str, outer: &Self) -> String {
        let stem = spelled(flan);
        let mut candidates =
            [stem.clone()].into_iter().chain((2..).map(|it| format!("{stem}_{it}")));
        let name = candidates.find(|name| !outer.0.contains(name) && self.0.insert(name.clone()));
        name.expect("there is no end of numbers")
    }

    /// As [`Self::take`], in the outermost scope.
    pub fn take_global(&mut self, flan: &str) -> String {
        self.take(flan, &Self::default())
    }
}

/// Each run of characters that C lacks becomes one `_`, or nothing at either end.
pub(super) fn spelled(flan: &str) -> String {
    let words = flan.split(|next: char| !next.is_ascii_alphanumeric() && next != '_');
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
    match name.chars().next() {
        None => "unnamed".into(),
        Some('0'..='9') => format!("_{name}"),
        Some(_) if is_c_name(&name) && !is_standard(&name) => name,
        Some(_) => name + "_",
    }
}

/// Whether `<stddef.h>` or `<stdint.h>` may define it, by the patterns that C reserves for them.
fn is_standard(name: &str) -> bool {
    let fits = |starts: &[&str], ends: &[&str]| {
        starts.iter().any(|start| name.starts_with(start))
            && ends.iter().any(|end| name.ends_with(end))
    };
    name == "NULL"
        || fits(&["int", "uint", "size_", "ptrdiff_", "max_align_"], &["_t"])
        || fits(
            &["INT", "UINT", "SIZE_", "PTRDIFF_", "WCHAR_", "WINT_"],
            &["_MAX", "_MIN", "_WIDTH"],
        )
}
