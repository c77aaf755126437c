//! The syntax of a format string's placeholders, which is Rust's.

use flan_runtime::abi::{Align, Spec, Style};

/// Where a placeholder finds a value.
#[derive(Clone, Copy)]
pub(super) enum Argument<'t> {
    Next,
    Index(usize),
    /// A name that is in scope.
    Named(&'t str),
}

impl<'t> Argument<'t> {
    fn of(text: &'t str) -> Self {
        if text.is_empty() {
            Self::Next
        } else {
            text.parse().map_or(Self::Named(text), Self::Index)
        }
    }
}

pub(super) struct Placeholder<'t> {
    pub value: Argument<'t>,
    pub spec: Spec,
    pub width: Option<Argument<'t>>,
    pub precision: Option<Argument<'t>>,
}

/// Parses what is between the braces: `[value][:[[fill]align][+][#][0][width][.precision][style]]`.
pub(super) fn placeholder(text: &str) -> Option<Placeholder<'_>> {
    let (value, mut rest) = text.split_once(':').unwrap_or((text, ""));
    let mut spec = Spec::default();
    let align = |character| match character {
        '<' => Some(Align::Left),
        '^' => Some(Align::Center),
        '>' => Some(Align::Right),
        _ => None,
    };
    let mut characters = rest.chars();
    match (characters.next(), characters.next().and_then(align)) {
        (Some(fill), Some(side)) => {
            (spec.fill, spec.align, rest) = (fill, Some(side), characters.as_str())
        }
        (Some(first), None) if align(first).is_some() => {
            (spec.align, rest) = (align(first), &rest[1..])
        }
        _ => {}
    }
    spec.plus = take(&mut rest, '+');
    spec.alternate = take(&mut rest, '#');
    spec.zero = !rest.starts_with("0$") && take(&mut rest, '0');
    let (fixed, width) = count(&mut rest)?;
    spec.width = fixed.unwrap_or(0);
    let mut precision = None;
    if take(&mut rest, '.') {
        let fixed;
        (fixed, precision) =
            if take(&mut rest, '*') { (None, Some(Argument::Next)) } else { count(&mut rest)? };
        spec.precision = Some(fixed.or(precision.map(|_| 0))?);
    }
    spec.style = match rest {
        "" => Style::Display,
        "?" => Style::Debug,
        "x" => Style::LowerHex,
        "X" => Style::UpperHex,
        "b" => Style::Binary,
        "o" => Style::Octal,
        "e" => Style::LowerExp,
        "E" => Style::UpperExp,
        _ => return None,
    };
    Some(Placeholder { value: Argument::of(value), spec, width, precision })
}

/// The names that the placeholders of a format string use, as slices of it.
pub(crate) fn names_in(mut rest: &str) -> Vec<&str> {
    let mut names = Vec::new();
    while let Some((_, open)) = rest.split_once('{') {
        if let Some(after) = open.strip_prefix('{') {
            rest = after;
            continue;
        }
        let Some((inside, after)) = open.split_once('}') else { break };
        let sources = placeholder(inside).map(|it| [Some(it.value), it.width, it.precision]);
        names.extend(sources.into_iter().flatten().filter_map(|source| match source? {
            Argument::Named(name) => Some(name),
            Argument::Next | Argument::Index(_) => None,
        }));
        rest = after;
    }
    names
}

fn take(rest: &mut &str, flag: char) -> bool {
    rest.strip_prefix(flag).map(|after| *rest = after).is_some()
}

/// A width or precision: a number, `name$`, or nothing.
fn count<'t>(rest: &mut &'t str) -> Option<(Option<u16>, Option<Argument<'t>>)> {
    if let Some((name, after)) =
        rest.split_once('$').filter(|(name, _)| !name.is_empty() && !name.contains('.'))
    {
        *rest = after;
        return Some((None, Some(Argument::of(name))));
    }
    let digits;
    (digits, *rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    Some((if digits.is_empty() { None } else { Some(digits.parse().ok()?) }, None))
}
