//! What to do about a format string of C's or Common Lisp's.

use flan_syntax::{Edit, Form, Hint};

use crate::checker::Checker;

/// The directives that print as a placeholder does.
const PLAIN: [&str; 14] =
    ["%d", "%i", "%u", "%s", "%ld", "%lu", "%lld", "%llu", "%zu", "~a", "~A", "~d", "~D", "~s"];
const OTHERS: [(&str, &str); 5] =
    [("%f", "{:.6}"), ("%lf", "{:.6}"), ("%x", "{:x}"), ("%%", "%"), ("~%", "\\n")];

/// What to write for the directive that starts `text`, and how long that is.
fn placeholder(text: &str) -> Option<(String, usize)> {
    let mut known = PLAIN.map(|directive| (directive, "{}")).into_iter().chain(OTHERS);
    if let Some((directive, written)) = known.find(|(directive, _)| text.starts_with(directive)) {
        return Some((written.into(), directive.len()));
    }
    let (digits, _) = text.strip_prefix("%.")?.split_once('f')?;
    Some((format!("{{:.{}}}", digits.parse::<u8>().ok()?), "%.f".len() + digits.len()))
}

/// A literal with placeholders for its directives, if all of them are known.
fn with_placeholders(mut literal: &str) -> Option<String> {
    let marker = if literal.contains('~') { '~' } else { '%' };
    let mut result = String::new();
    while let Some(start) = literal.find(marker) {
        let (written, length) = placeholder(&literal[start..])?;
        result.extend([&literal[..start], &written]);
        literal = &literal[start + length..];
    }
    Some(result + literal)
}

impl Checker<'_> {
    /// For a format string that leaves a value unused.
    #[cold]
    pub(in crate::body) fn unused_value_hint(&self, template: &Form<'_>) -> Hint {
        let literal = template.to_string();
        if !literal.contains(['%', '~']) || literal.contains(['{', '}']) {
            return "add a {} to the format string".into();
        }
        let written = self.written(template.span).filter(|it| it.form().same_as(template));
        let mended = written.and(with_placeholders(&literal));
        Hint::from("the placeholder for any type is {}, and {:.2} or {:>5} give it a form")
            .with_fix(
                "Write placeholders",
                mended.map(|text| vec![Edit::replace(template.span.position, text)]),
            )
    }
}
