//! Lasting names for the fresh symbols that a top-level macro call makes.
//!
//! A variable that is named by a gensym must keep its value when the call moves, gains an argument or
//! is sent again. So a gensym is named after the first ordinary definition that uses it:
//!
//! ```text
//! (do (defvar s# i64) (defn hits [] i64 s#))   =>   (defvar s__hits_0 i64) (defn hits ...)
//! ```
//!
//! One that no such definition uses is named after the text of the call.

use flan_syntax::{Bump, Form, Kind, Name, Position, Span};
use rustc_hash::FxHashMap;

use super::DefKind;
use super::forms::{parts, rewritten};

/// Added to the seeds of top-level expansions, so that their gensyms can be found by [`MARK`].
pub(crate) const TOP_LEVEL_SEED: u64 = 7_310_000_000;
/// The runtime writes a gensym as `STEM__SEED_COUNT`.
const MARK: &str = "__731";
const SEED_DIGITS: usize = TOP_LEVEL_SEED.ilog10() as usize + 1;

/// Splits a symbol around the `__SEED_COUNT` in it. A macro may have built it from a gensym's name.
fn split(form: &Form<'_>) -> Option<[&'static str; 3]> {
    let text = form.symbol()?.text();
    let start = text.find(MARK)?;
    let (seed, rest) = text[start + 2..].split_once('_')?;
    let after = rest.trim_start_matches(|next: char| next.is_ascii_digit());
    (seed.len() == SEED_DIGITS && seed.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| [&text[..start], &text[start..text.len() - after.len()], after])
}

/// The symbol that a form defines.
fn defined<'a>(form: &Form<'a>) -> Option<&'a Form<'a>> {
    let [head, name, ..] = form.list()? else { return None };
    // Many methods have one generic's name.
    DefKind::of_head(head.symbol().filter(|_| !head.is_symbol("defmethod"))?)?;
    name.list().map_or(Some(name), <[_]>::first).filter(|name| name.symbol().is_some())
}

/// The `forms` of one call, with their gensyms renamed. `call` tells it from every other call, and
/// `position` is where it is written.
pub(super) fn with_lasting_names<'a>(
    forms: &[&'a Form<'a>],
    call: impl FnOnce() -> u64,
    position: Position,
    arena: &'a Bump,
) -> Option<Vec<&'a Form<'a>>> {
    forms.iter().flat_map(|form| parts(form)).find_map(split)?;
    let (mut hidden, mut owners) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
    for (name, &form) in forms.iter().filter_map(|form| Some((defined(form)?, form))) {
        match split(name) {
            Some([_, gensym, _]) => hidden.entry(gensym).or_default().push(form),
            None => owners.push((name, form)),
        }
    }
    // A name that the user gave is less likely to change than one from the macro's own text.
    owners.sort_by_key(|(name, _)| name.span.expansion != 0);

    let mut suffixes = FxHashMap::default();
    let mut name_after = |owner: &str, mut waiting: Vec<&'a Form<'a>>| {
        let mut counts = FxHashMap::<&str, u32>::default();
        while let Some(form) = waiting.pop() {
            for [stem, gensym, _] in parts(form).filter_map(split) {
                suffixes.entry(gensym).or_insert_with(|| {
                    waiting.extend(hidden.get(gensym).into_iter().flatten());
                    let count = counts.entry(stem).and_modify(|count| *count += 1).or_default();
                    format!("__{owner}_{count}")
                });
            }
        }
    };
    owners.into_iter().for_each(|(name, form)| name_after(&name.to_string(), vec![form]));
    name_after(&format!("{:016x}", call()), forms.iter().rev().copied().collect());

    let rename = |form: Form<'a>| {
        let Some([stem, gensym, after]) = split(&form) else { return form };
        let kind = Kind::Symbol(Name::new(&[stem, &suffixes[gensym], after].concat()));
        // A symbol is looked up in the module of its position, and the macro's may have the same name.
        let is_defined = hidden.contains_key(gensym);
        Form { kind, span: if is_defined { Span { position, ..form.span } } else { form.span } }
    };
    Some(forms.iter().map(|form| &*arena.alloc(rewritten(form, arena, &rename))).collect())
}
