//! From a position back to the form that is written there, and those around it.

use flan_syntax::{Bump, Form, Name, Position};

use crate::Definition;

/// A form of a definition's own text, after all that hold it, outermost first.
#[derive(Clone)]
pub(crate) struct Path<'a>(Vec<&'a Form<'a>>);

/// The forms whose bodies give nothing.
pub(super) const WITHOUT_VALUE: [&str; 11] = [
    "when",
    "unless",
    "when-let",
    "while",
    "while-let",
    "dotimes",
    "for",
    "each",
    "each-field",
    "each-variant",
    "defer",
];
/// Those that give their last form's value.
pub(super) const WITH_VALUE: [&str; 6] =
    ["do", "let", "fn", "callback", "with-arena", "handler-bind"];

impl Definition {
    /// Its form, unless a macro made that.
    pub(crate) fn written<'a>(&self, arena: &'a Bump) -> Option<&'a Form<'a>> {
        let form = self.origin.read(arena).ok().filter(|_| !self.is_generated())?;
        Some(arena.alloc(form))
    }
}

impl<'a> Path<'a> {
    pub fn to(root: &'a Form<'a>, position: Position) -> Option<Self> {
        let (mut forms, mut form) = (vec![root], root);
        while form.span.position != position {
            let items = form.items()?;
            form = items[..items.partition_point(|it| it.span.position <= position)].last()?;
            forms.push(form);
        }
        Some(Self(forms))
    }

    pub fn form(&self) -> &'a Form<'a> {
        self.0[self.0.len() - 1]
    }

    pub fn position(&self) -> Position {
        self.form().span.position
    }

    pub fn parent(&self) -> Option<Self> {
        (self.0.len() > 1).then(|| Self(self.0[..self.0.len() - 1].to_vec()))
    }

    /// The forms around this one, innermost first, each with the index of its item that leads here.
    pub fn around(&self) -> impl Iterator<Item = (&'a Form<'a>, usize)> {
        self.0.windows(2).rev().map(|pair| {
            let items = pair[0].items().expect("it holds the next");
            (pair[0], items.partition_point(|it| it.span.position < pair[1].span.position))
        })
    }

    /// The head of the list that holds it, and its index there.
    pub fn place(&self) -> (&'static str, usize) {
        self.around().next().map_or(("", 0), |(list, index)| (head(list), index))
    }

    /// The list that it heads, if it heads one.
    pub fn headed(&self) -> Option<Self> {
        self.parent().filter(|parent| parent.form().list().is_some() && self.place().1 == 0)
    }

    /// Whether it is a step of `->` or `->>`, and so lacks one of its arguments.
    pub fn is_step(&self) -> bool {
        matches!(self.place(), ("->" | "->>", 2..))
    }

    /// Whether it is plain from the text that its value is not used.
    pub fn is_statement(&self) -> bool {
        for (form, index) in self.around() {
            let (items, head) = (form.items().unwrap_or_default(), head(form));
            let is_last = index + 1 == items.len();
            match head {
                "while" | "when" | "unless" if index == 1 => return false,
                _ if WITHOUT_VALUE.contains(&head) => return true,
                "defn" | "defn-" if is_last => {
                    return crate::declaration::after_name(items)
                        .get(1)
                        .and_then(Form::list)
                        .is_some_and(<[_]>::is_empty);
                }
                "defn" | "defn-" | "deftest" => return true,
                _ if WITH_VALUE.contains(&head) && !is_last => return true,
                "do" | "let" | "with-arena" => {}
                "if" | "if-let" if index > 1 => {}
                "cond" if index % 2 == 0 => {}
                "match" if index > 1 && index % 2 == 1 => {}
                _ => return false,
            }
        }
        false
    }

    /// Whether it is plain from the text that its value is used: it is bound, printed or stored.
    pub fn is_operand(&self) -> bool {
        let is_in_vector = self.parent().is_some_and(|it| it.form().vector().is_some());
        is_in_vector || matches!(self.place().0, "print" | "println" | "str" | "set")
    }

    /// The form that gives the value of a node at this position. The node of `(.x p)` is at `.x`, that
    /// of `(-> x f)` at `f`, and that of `(the T x)` at `x`.
    pub fn expression(&self) -> Option<Self> {
        let path = self.headed().unwrap_or_else(|| self.clone());
        if path.is_step() {
            let (whole, index) = path.around().next()?;
            return path.parent().filter(|_| whole.list().is_some_and(|it| it.len() == index + 1));
        }
        // The call that `update` makes is not written anywhere.
        Some(path).filter(|path| head(path.form()) != "update")
    }

    /// The item that leads here, of the innermost form that also holds `other`.
    pub fn beside(&self, other: &Self) -> Option<Self> {
        let shared = self.0.iter().zip(&other.0).take_while(|(a, b)| std::ptr::eq(**a, **b));
        Some(Self(self.0.get(..=shared.count())?.to_vec()))
    }
}

/// The symbol that a list starts with, or else nothing.
pub(crate) fn head(form: &Form<'_>) -> &'static str {
    form.head().map_or("", Name::text)
}

/// A form for a hint to quote, if it is short.
pub(crate) fn shown(form: &Form<'_>) -> String {
    const LONGEST: usize = 30;
    Some(form.to_string()).filter(|text| text.len() <= LONGEST).unwrap_or_else(|| "...".into())
}

/// The variable in `a.b.c`.
pub(crate) fn base_of(mut name: Name) -> Name {
    while let flan_syntax::Spelling::Member { base, .. } = name.spelling() {
        name = base;
    }
    name
}

/// Visits each name that a form could refer to, with the position of its symbol or string. The
/// fields in `a.b.c` are left out.
pub(crate) fn each_name(form: &Form<'_>, visit: &mut impl FnMut(Name, Position)) {
    if let Some(name) = form.symbol() {
        visit(base_of(name), form.span.position);
    }
    for name in placeholders(form) {
        visit(base_of(name), form.span.position);
    }
    form.items().unwrap_or_default().iter().for_each(|item| each_name(item, visit));
}

/// The names in a string's placeholders, if it is taken for a format.
pub(crate) fn placeholders(form: &Form<'_>) -> Vec<Name> {
    let Some(text) = form.string().filter(|text| text.contains(&b'{')) else { return Vec::new() };
    let text = String::from_utf8_lossy(text);
    crate::body::placeholder::names_in(&text).into_iter().map(Name::new).collect()
}
