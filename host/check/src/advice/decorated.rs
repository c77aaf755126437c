//! Unknown names that are known ones as another language would write them: `&x`, `p->x`, `make-P`, `,x`.

use flan_syntax::{Edit, Hint, Name, Span};

use super::did_you_mean;
use crate::checker::Checker;
use crate::names::Sought;
use crate::{Declaration, DefKind};

const UNQUOTE: &str = "a comma is white space: in a template, unquote with ~x, and splice with ~@x";
pub(super) const NO_NAMESPACE: &str =
    "the functions for text and numbers need no import, and `flan doc` lists them";

impl Checker<'_> {
    pub(super) fn undecorated(&self, name: Name, span: Span, sought: Sought) -> Option<Hint> {
        match name.text() {
            _ if span.expansion != 0 && self.follows_comma(span) => Some(UNQUOTE.into()),
            "clojure" => Some(NO_NAMESPACE.into()),
            text if text.starts_with("//") || text.starts_with("/*") => {
                Some(super::habits::COMMENT.into())
            }
            _ if sought == Sought::Type => None,
            _ => self.with_operator(name, span).or_else(|| {
                let meant = self.made_from_struct(name.text(), span);
                Some(did_you_mean(name, &meant.filter(|_| sought == Sought::Function)?))
            }),
        }
    }

    fn follows_comma(&self, Span { position, .. }: Span) -> bool {
        let line = self.program.source(position.file()).and_then(|it| it.line_at(position));
        line.is_some_and(|(line, offset)| line[..offset].ends_with(','))
    }

    /// For a variable that is written together with an operator.
    fn with_operator(&self, name: Name, span: Span) -> Option<Hint> {
        let is_variable = |text: &&str| {
            self.body.names_in_scope().any(|local| local.text() == *text)
                || (self.program.resolve(self.home(span), Name::new(text)))
                    .is_some_and(|found| found.kind.is_global())
        };
        let (text, path) = (name.text(), self.written(span));
        let path = path.filter(|it| it.form().symbol() == Some(name));
        let operand = path.as_ref().filter(|it| it.headed().is_none());
        let rewritten = |result: String, form: Option<&super::Path<'_>>| {
            let edits = form.map(|form| vec![Edit::replace(form.position(), &result)]);
            Some(Hint::from(format!("write {result}")).with_fix(format!("Write {result}"), edits))
        };
        for (prefix, form) in [('*', "deref"), ('&', "addr")] {
            if let Some(variable) = text.strip_prefix(prefix).filter(is_variable) {
                return rewritten(format!("({form} {variable})"), operand);
            }
        }
        for (step, form) in [("++", "+="), ("--", "-=")] {
            if let Some(variable) =
                text.strip_suffix(step).or(text.strip_prefix(step)).filter(is_variable)
            {
                let whole = path.map(|it| it.headed().unwrap_or(it));
                let is_alone =
                    |it: &super::Path<'_>| it.form().list().is_none_or(|all| all.len() == 1);
                let statement = whole.filter(|it| is_alone(it) && it.is_statement());
                return rewritten(format!("({form} {variable} 1)"), statement.as_ref());
            }
        }
        if let Some(pointer) = text.strip_prefix('@').filter(is_variable) {
            let hint =
                format!("read through a pointer with (deref {pointer}); a variable needs nothing");
            return Some(hint.into());
        }
        if text.split_once("->").is_some_and(|(pointer, _)| is_variable(&pointer)) {
            return rewritten(text.replace("->", "."), operand);
        }
        // `x-1` is as likely to be a misspelt name, so this is not a fix.
        let (left, right) =
            text.split_once(['+', '-', '*']).filter(|(left, _)| is_variable(left))?;
        let operator = &text[left.len()..][..1];
        (right.parse::<u32>().is_ok() || operator != "-" && is_variable(&right)).then(|| {
            format!("an operator comes first, in brackets: ({operator} {left} {right})").into()
        })
    }

    /// What to write for `->P`, `make-P` or `P-x`.
    fn made_from_struct(&self, text: &str, span: Span) -> Option<String> {
        let members = |name: &str| {
            let found = self.program.resolve(self.home(span), Name::new(name));
            match self.program.declaration(found.filter(|it| it.kind == DefKind::Struct)?) {
                Ok(Declaration::Struct { members, .. }) => Some(members),
                _ => None,
            }
        };
        let bare =
            ["->", "map->", "make-"].into_iter().find_map(|prefix| text.strip_prefix(prefix));
        let constructor = bare.or(text.strip_suffix('.')).filter(|it| members(it).is_some());
        constructor.map(str::to_owned).or_else(|| {
            let mut splits = text.match_indices('-').map(|(at, _)| (&text[..at], &text[at + 1..]));
            let has = |&(ty, field): &(&str, &str)| {
                members(ty).is_some_and(|all| all.iter().any(|it| it.name.text() == field))
            };
            splits.find(has).map(|(_, field)| format!(".{field}"))
        })
    }
}
