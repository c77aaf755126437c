//! Walking and rewriting whole forms.

use flan_syntax::{Bump, Form, Kind, Name, Spelling};

/// A copy of `form` in which `change` has been applied to every part, innermost first.
pub(crate) fn rewritten<'a>(
    form: &Form<'a>,
    arena: &'a Bump,
    change: &impl Fn(Form<'a>) -> Form<'a>,
) -> Form<'a> {
    change(form.items().map_or(*form, |items| {
        let items: Vec<_> = items.iter().map(|item| rewritten(item, arena, change)).collect();
        form.with_items(arena.alloc_slice_copy(&items))
    }))
}

/// A copy of `form` in which each symbol that starts from a name has what `change` gives for that name,
/// if anything. It is also given the import's alias: `a` and `hero`, for `a/hero.hp`.
pub(super) fn respelled<'a>(
    form: &Form<'a>,
    arena: &'a Bump,
    change: &impl Fn(Option<Name>, Name) -> Option<Name>,
) -> Form<'a> {
    fn symbol(
        alias: Option<Name>,
        name: Name,
        change: &impl Fn(Option<Name>, Name) -> Option<Name>,
    ) -> Option<String> {
        match name.spelling() {
            Spelling::Plain => Some(change(alias, name)?.to_string()),
            Spelling::Member { base, member } => {
                Some(format!("{}.{member}", symbol(alias, base, change)?))
            }
            Spelling::Qualified { module, name } => {
                Some(format!("{module}/{}", symbol(Some(module), name, change)?))
            }
            _ => None,
        }
    }
    rewritten(form, arena, &|form| match form.symbol().and_then(|it| symbol(None, it, change)) {
        Some(text) => Form { kind: Kind::Symbol(Name::new(&text)), ..form },
        None => form,
    })
}

/// How many quasi-quotes are around the items of `form`, if `quotes` are around the form itself.
pub(crate) fn quotes_within(form: &Form<'_>, quotes: u32) -> u32 {
    match form.head().map(Name::text) {
        Some("quasiquote") => quotes + 1,
        Some("unquote" | "unquote-splicing") => quotes.saturating_sub(1),
        _ => quotes,
    }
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
