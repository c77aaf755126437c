//! What tells an anonymous function from the others in its definition, wherever it has moved to.

use flan_runtime::abi::type_id;
use flan_syntax::{Bump, Form, Kind, Position};
use rustc_hash::FxHashMap;

use super::Definition;
use super::forms::parts;

/// Hashes of what is written in and around a `fn`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Likeness {
    /// The names just before it, which say what it is for: `set on-hit` in `(set on-hit (fn ...))`.
    pub role: u64,
    pub text: u64,
}

impl Definition {
    /// The likeness of the form at each position. For a `fn` that a macro made, that is the call.
    pub fn likenesses(&self, positions: &[Position]) -> Vec<Likeness> {
        let (arena, mut found) = (Bump::new(), FxHashMap::default());
        found.extend(positions.iter().map(|&position| (position, Likeness::default())));
        let written = super::Origin { generated: None, ..self.origin.clone() }.read(&arena);
        for parent in written.iter().flat_map(parts) {
            let items = parent.items().unwrap_or_default();
            for (index, item) in items.iter().enumerate() {
                let Some(likeness) = found.get_mut(&item.span.position) else { continue };
                let before = match parent.kind {
                    _ if parent.span.position == self.start() && !self.is_generated() => &[][..],
                    Kind::List(_) => &items[..index.min(MAX_ROLE_FORMS)],
                    _ => &items[index.saturating_sub(1)..index],
                };
                let role: Vec<_> =
                    before.iter().filter(|it| is_name(it)).map(Form::to_string).collect();
                *likeness =
                    Likeness { role: type_id(&role.join(" ")), text: type_id(&item.to_string()) };
            }
        }
        positions.iter().map(|position| found[position]).collect()
    }
}

/// How much of the start of a call can say what its arguments are for.
const MAX_ROLE_FORMS: usize = 4;

/// Numbers and nested calls are left out: they are often tuned along with the function.
fn is_name(form: &Form<'_>) -> bool {
    matches!(form.kind, Kind::Symbol(_) | Kind::Keyword(_) | Kind::Str(_))
}
