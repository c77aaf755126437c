//! Reads a `defenum`: the integer type of its tags, and its variants.

use flan_syntax::{Edit, Form, Hint, Kind, Spelling};
use rustc_hash::FxHashSet;

use crate::advice::shown;
use crate::builtin::{BUILTINS, Builtin};
use crate::checker::{Checked, Checker, Reported};
use crate::declaration::Case;
use crate::{Declaration, Type};

const USAGE: &str = "(defenum Name Plain (Numbered 3) (WithFields [x f64]))";

impl<'a> Checker<'a> {
    /// `parts` follow the name and the documentation.
    pub(crate) fn enumeration(
        &mut self,
        form: &Form<'_>,
        parts: &'a [Form<'a>],
    ) -> Checked<Declaration> {
        let (tag_type, forms) = self.tag_type(parts)?;
        if forms.is_empty() {
            return Err(self.malformed(form, USAGE));
        }
        let integer = tag_type.integer().expect("a tag is an integer");
        let (mut names, mut tags) = (FxHashSet::default(), FxHashSet::default());
        let (mut cases, mut next, mut numbered) = (Vec::new(), 0, None);
        for form in forms {
            let (name, members) = match form.list() {
                Some([name, fields]) if fields.vector().is_some() => (name, self.members(fields)?),
                Some([name, fields @ .., last]) if self.is_plainly_type(last)? => {
                    return Err(self.bare_fields(name, fields, last));
                }
                Some([name, number]) => {
                    next = match number.kind {
                        Kind::Int(literal) => literal.value(),
                        _ => self.constant_integer(number, "a variant's number")?,
                    };
                    numbered = Some(number.span);
                    (name, Box::default())
                }
                Some([name]) => (name, Box::default()),
                Some(_) => {
                    return Err(self.error(
                        form.span,
                        "expected a variant",
                        format!("write {USAGE}"),
                    ));
                }
                None => (form, Box::default()),
            };
            let (span, name) = (name.span, self.binding_name(name)?);
            self.observe_declared_member(name, span, None);
            if !names.insert(name) {
                return Err(self.error(form.span, format!("`{name}` appears twice"), "rename one"));
            }
            if !integer.holds(next) || !tags.insert(next) {
                let message = format!("`{name}` cannot have the number {next}");
                let (min, max) = (integer.min(), integer.max());
                let hint = match integer.holds(next) {
                    true => "an earlier variant has it".into(),
                    false => format!(
                        "the enum is stored as {tag_type}, which holds {min} to {max}; another \
                         integer type can follow its name"
                    ),
                };
                return Err(self.error(form.span, message, hint));
            }
            cases.push(Case { name, tag: integer.wrap(next), members });
            next += 1;
        }
        if let Some(span) = numbered.filter(|_| cases.iter().any(|case| !case.members.is_empty())) {
            let message = "an enum with payloads cannot number its variants";
            return Err(self.error(span, message, "remove the numbers, or the payloads"));
        }
        Ok(Declaration::Enum { cases: cases.into(), tag: tag_type, numbered: numbered.is_some() })
    }

    /// The integer type of an enum, which may be stated first, and its variants.
    fn tag_type(&mut self, parts: &'a [Form<'a>]) -> Checked<(Type, &'a [Form<'a>])> {
        let primitive = |form: &Form<'_>| match BUILTINS.get(&form.symbol()?)? {
            &Builtin::Type(ty) => Some(ty),
            _ => None,
        };
        let Some(ty) = parts.first().and_then(primitive) else { return Ok((Type::I32, parts)) };
        if ty.integer().is_some() && !parts[1..].iter().any(|part| primitive(part).is_some()) {
            return Ok((ty, &parts[1..]));
        }
        // Among variants that are named after types, the first could be either.
        let message = match ty.integer() {
            Some(_) => format!("`{ty}` could be the enum's integer type or its first variant"),
            None => format!("an enum is stored as an integer, not as {ty}"),
        };
        let hint = format!("put a variant that is named after a type in brackets, as in ({ty})");
        Err(self.error(parts[0].span, message, hint))
    }

    /// Whether a form that could be a variant's number is a type. An unknown name is taken for a number.
    fn is_plainly_type(&mut self, form: &'a Form<'a>) -> Checked<bool> {
        let Some(name) = form.symbol().or(form.head()) else { return Ok(false) };
        let is_known =
            name.spelling() == Spelling::Variable || self.type_meaning(name, form.span)?.is_some();
        Ok(is_known && !self.is_value(form)?)
    }

    /// The error for `(Back f32)` or `(Back by f32)`. `earlier` lie between the name and the last type.
    #[cold]
    fn bare_fields(
        &mut self,
        name: &Form<'_>,
        earlier: &'a [Form<'a>],
        last: &'a Form<'a>,
    ) -> Reported {
        let first = earlier.first().unwrap_or(last);
        let (opening, example) = match earlier {
            [] => (Some("[value "), format!("value {}", shown(last))),
            _ if earlier.len() % 2 == 1 && matches!(self.is_plainly_type(first), Ok(false)) => {
                (Some("["), Vec::from_iter(earlier.iter().chain([last]).map(shown)).join(" "))
            }
            _ => (None, "name Type ...".into()),
        };
        let edits = opening.filter(|_| self.written(last.span).is_some()).map(|opening| {
            vec![
                Edit::Before(first.span.position, opening.into()),
                Edit::After(last.span.position, "]".into()),
            ]
        });
        let hint = Hint::from(format!("write ({name} [{example}])"))
            .with_fix("Put the fields in brackets", edits);
        self.error(first.span, "a variant's fields have names, and go in brackets", hint)
    }
}
