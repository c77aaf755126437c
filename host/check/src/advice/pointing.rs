//! The edits that make a variable point to a value, where it held a copy of it.

use flan_syntax::{Edit, Form, Hint, Name, Piece, Spelling};

use super::written::{Path, base_of, each_name, head, placeholders};
use crate::{Declaration, ModuleId, Program, Type};

/// How the text binds a variable. A `scope` is all the forms that can see it.
pub(crate) enum BindingForm<'a> {
    /// An element, or a part of one, in an `each`.
    Element {
        sequence: &'a Form<'a>,
        scope: &'a [Form<'a>],
    },
    /// In a pattern of `match`, `if-let` or their like.
    Part {
        subject: &'a Form<'a>,
        scope: &'a [Form<'a>],
    },
    /// Of a top-level function.
    Parameter {
        ty: &'a Form<'a>,
        result: &'a Form<'a>,
        scope: &'a [Form<'a>],
    },
    /// The variable of `dotimes` or `for`, or the index or key of an `each`.
    Counter,
    /// A whole value in a `let`, whose `later` pairs see it too.
    Let {
        value: &'a Form<'a>,
        later: &'a [Form<'a>],
        scope: &'a [Form<'a>],
    },
    Other,
}

impl<'a> BindingForm<'a> {
    /// `name` is where the variable is bound.
    pub fn of(name: &Path<'a>) -> Self {
        let around: Vec<_> = name.around().collect();
        for (depth, &(form, index)) in around.iter().enumerate() {
            let items = form.items().expect("it holds the name");
            let (rest, header) = (&items[index + 1..], items[index].vector().unwrap_or_default());
            let within = depth.checked_sub(1).map_or(0, |inner| around[inner].1);
            return match (head(form), header) {
                ("match", _) => {
                    Self::Part { subject: &items[1], scope: &rest[..rest.len().min(1)] }
                }
                ("each", [.., sequence]) if within + 2 == header.len() => {
                    Self::Element { sequence, scope: rest }
                }
                ("each" | "dotimes" | "for", _) => Self::Counter,
                ("if-let", [_, subject]) => {
                    Self::Part { subject, scope: &rest[..rest.len().min(1)] }
                }
                ("when-let" | "while-let", [_, subject]) => Self::Part { subject, scope: rest },
                ("let", _) if depth == 1 && within + 1 < header.len() => Self::Let {
                    value: &header[within + 1],
                    later: &header[within + 2..],
                    scope: rest,
                },
                ("defn" | "defn-", _) if depth == 1 && within + 1 < header.len() => match rest {
                    [result, scope @ ..] => {
                        Self::Parameter { ty: &header[within + 1], result, scope }
                    }
                    [] => Self::Other,
                },
                (
                    "let" | "fn" | "callback" | "handler-bind" | "handler-case" | "restart-case",
                    _,
                ) => Self::Other,
                _ => continue,
            };
        }
        Self::Other
    }
}

/// The edits that keep `scope` right once `name`, which was a `ty`, is a pointer to one. There are
/// none to be had if the name is bound again there, or is printed whole by a placeholder.
pub(crate) fn through_pointer(
    (program, module): (&Program, ModuleId),
    scope: &[Form<'_>],
    name: Name,
    ty: Type,
) -> Option<Vec<Edit>> {
    let mut pointing = Pointing { program, module, name, ty, edits: Vec::new() };
    pointing.each(scope).map(|()| pointing.edits)
}

struct Pointing<'p> {
    program: &'p Program,
    module: ModuleId,
    name: Name,
    ty: Type,
    edits: Vec<Edit>,
}

impl Pointing<'_> {
    fn each(&mut self, forms: &[Form<'_>]) -> Option<()> {
        forms.iter().try_for_each(|form| self.value(form))
    }

    fn value(&mut self, form: &Form<'_>) -> Option<()> {
        if self.is_it(form) {
            self.edits.extend(Edit::call("deref", form.span.position));
            return Some(());
        }
        // A field is found through one pointer, but not two.
        let changes_meaning =
            |name| name == self.name || (base_of(name) == self.name && self.ty.pointee().is_some());
        if form.symbol().into_iter().chain(placeholders(form)).any(changes_meaning) {
            return None;
        }
        let items = form.items().unwrap_or_default();
        let header = items.iter().take(3).position(|item| item.vector().is_some());
        match (head(form), items, header) {
            ("addr", [_, place], _) if self.is_it(place) => {
                self.edits.push(Edit::replace(form.span.position, self.name.text()));
                Some(())
            }
            ("match", [_, subject, arms @ ..], _) => {
                self.value(subject)?;
                self.pairs(arms)
            }
            ("let" | "if-let" | "when-let" | "while-let", _, Some(index)) => {
                self.pairs(items[index].vector()?)?;
                self.each(&items[index + 1..])
            }
            ("dotimes" | "for", _, Some(index)) => self.binder(&items[index..], |_| 1),
            ("each", _, Some(index)) => self.binder(&items[index..], |all| all.saturating_sub(1)),
            ("fn" | "callback", _, Some(index)) => self.binder(&items[index..], |all| all),
            _ => items.iter().enumerate().try_for_each(|(index, item)| {
                if form.list().is_none() {
                    return self.value(item);
                }
                match index.checked_sub(1) {
                    Some(argument) if self.is_it(item) && self.takes_pointer(form, argument) => {
                        Some(())
                    }
                    // It may be the parameters of a clause.
                    Some(0) if item.vector().is_some() => self.pattern(item),
                    None if self.is_it(item) && self.ty.callable().is_none() => Some(()),
                    _ => self.value(item),
                }
            }),
        }
    }

    /// Patterns, each followed by a value. In `[x x]`, the new variable is then a pointer too.
    fn pairs(&mut self, forms: &[Form<'_>]) -> Option<()> {
        forms.as_chunks().0.iter().try_for_each(|[pattern, value]| {
            if self.is_it(pattern) && self.is_it(value) {
                return Some(());
            }
            self.pattern(pattern)?;
            self.value(value)
        })
    }

    /// A vector and a body. `names` says how many of the vector's items are bound.
    fn binder(&mut self, forms: &[Form<'_>], names: fn(usize) -> usize) -> Option<()> {
        let header = forms[0].vector()?;
        let (patterns, values) = header.split_at_checked(names(header.len()))?;
        patterns.iter().try_for_each(|pattern| self.pattern(pattern))?;
        self.each(values)?;
        self.each(&forms[1..])
    }

    fn pattern(&self, form: &Form<'_>) -> Option<()> {
        let mut is_bound = false;
        each_name(form, &mut |name, _| is_bound |= name == self.name);
        (!is_bound).then_some(())
    }

    fn is_it(&self, form: &Form<'_>) -> bool {
        form.symbol() == Some(self.name)
    }

    /// Whether an argument of this call means the same as a place and as a pointer to it.
    fn takes_pointer(&self, call: &Form<'_>, argument: usize) -> bool {
        let callee = Name::new(head(call));
        let declared = self.program.resolve(self.module, callee);
        self.ty.is_aggregate()
            && match declared.and_then(|found| self.program.declaration(found).ok()) {
                Some(Declaration::Function(signature) | Declaration::Extern(_, signature)) => {
                    signature.parameters.get(argument).is_some_and(|it| it.ty.pointee().is_some())
                }
                _ if matches!(callee.spelling(), Spelling::Accessor(_)) => true,
                _ => argument == 0 && matches!(callee.text(), "at" | "len" | "slice"),
            }
    }
}

/// For a write to what `(get map key)` or `(unwrap (get map key))` gives.
pub(crate) fn entry_hint(form: &Form<'_>) -> Option<Hint> {
    let lookup = if head(form) == "unwrap" { form.list()?.get(1)? } else { form };
    let [_, map, key] = lookup.list().filter(|_| head(lookup) == "get")? else { return None };
    let arguments = Piece::Forms(map.span.position, key.span.position);
    let pieces = vec![Piece::Text("(entry ".into()), arguments, Piece::Text(")".into())];
    let hint = "`get` gives a copy; (entry map key) points to the Map's own value, and adds a zero one if there is none";
    let edits = vec![Edit::Replace(form.span.position, pieces)];
    Some(Hint::from(hint).with_fix("Write `entry`", Some(edits)))
}
