//! Walking and rewriting whole forms.

use flan_syntax::{Bump, Form};

/// A copy of `form` in which `change` has been applied to every part, innermost first.
pub(super) fn rewritten<'a>(
    form: &Form<'a>,
    arena: &'a Bump,
    change: &impl Fn(Form<'a>) -> Form<'a>,
) -> Form<'a> {
    change(form.items().map_or(*form, |items| {
        let items: Vec<_> = items.iter().map(|item| rewritten(item, arena, change)).collect();
        form.with_items(arena.alloc_slice_copy(&items))
    }))
}

/// A form and all that it holds, in the order in which they are written.
pub(super) fn parts<'a>(form: &'a Form<'a>) -> impl Iterator<Item = &'a Form<'a>> {
    let mut waiting = vec![form];
    std::iter::from_fn(move || {
        let next = waiting.pop()?;
        waiting.extend(next.items().unwrap_or_default().iter().rev());
        Some(next)
    })
}
