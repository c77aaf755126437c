//! Forms to text. `{}` prints one line, and `{:#}` breaks and indents what is too long.

use std::fmt::{self, Write};

use crate::{Form, Kind};

const WIDTH: usize = 100;

impl fmt::Display for Form<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() { write_broken(f, self, 0) } else { write_flat(f, self) }
    }
}

/// The prefix and operand of a form that the reader has a shorthand for.
fn shorthand<'a>(form: &Form<'a>) -> Option<(&'static str, &'a Form<'a>)> {
    let [head, operand] = form.list()? else { return None };
    match head.symbol()?.text() {
        "quasiquote" => Some(("`", operand)),
        "unquote" => Some(("~", operand)),
        "unquote-splicing" => Some(("~@", operand)),
        _ => None,
    }
}

fn brackets(form: &Form<'_>) -> (char, char) {
    match form.kind {
        Kind::Vector(_) => ('[', ']'),
        Kind::Braces(_) => ('{', '}'),
        _ => ('(', ')'),
    }
}

fn write_flat(out: &mut dyn Write, form: &Form<'_>) -> fmt::Result {
    if let Some((prefix, operand)) = shorthand(form) {
        out.write_str(prefix)?;
        return write_flat(out, operand);
    }
    match form.kind {
        Kind::Symbol(name) => write!(out, "{name}"),
        Kind::Keyword(name) => write!(out, ":{name}"),
        Kind::Int(value) => write!(out, "{}", value.value()),
        Kind::Float(value) if value.is_nan() => out.write_str("nan"),
        Kind::Float(f64::INFINITY) => out.write_str("infinity"),
        Kind::Float(f64::NEG_INFINITY) => out.write_str("(- infinity)"),
        Kind::Float(value) => write!(out, "{value:?}"),
        Kind::Str(bytes) => write_string(out, bytes),
        Kind::List(items) | Kind::Vector(items) | Kind::Braces(items) => {
            let (open, close) = brackets(form);
            out.write_char(open)?;
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.write_char(' ')?;
                }
                write_flat(out, item)?;
            }
            out.write_char(close)
        }
    }
}

fn write_string(out: &mut dyn Write, bytes: &[u8]) -> fmt::Result {
    out.write_char('"')?;
    for character in String::from_utf8_lossy(bytes).chars() {
        match character {
            '"' | '\\' => write!(out, "\\{character}")?,
            _ if character.is_control() => write!(out, "{}", character.escape_debug())?,
            _ => out.write_char(character)?,
        }
    }
    out.write_char('"')
}

/// Fails as soon as it is given more than it has room for.
struct Room(usize);

impl Write for Room {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 = self.0.checked_sub(text.chars().count()).ok_or(fmt::Error)?;
        Ok(())
    }
}

/// The form's width on one line, if it fits there after `column`.
fn fitting_width(form: &Form<'_>, column: usize) -> Option<usize> {
    let available = WIDTH.saturating_sub(column);
    let mut room = Room(available);
    write_flat(&mut room, form).ok().map(|()| available - room.0)
}

fn write_broken(out: &mut dyn Write, form: &Form<'_>, column: usize) -> fmt::Result {
    let Some(items) = form.items().filter(|_| fitting_width(form, column).is_none()) else {
        return write_flat(out, form);
    };
    if let Some((prefix, operand)) = shorthand(form) {
        out.write_str(prefix)?;
        return write_broken(out, operand, column + prefix.len());
    }
    let (open, close) = brackets(form);
    let is_list = open == '(';
    let indent = column + if is_list { 2 } else { 1 };
    out.write_char(open)?;
    // Where the current line ends, while more items may still join it.
    let mut line_end = None;
    for (index, item) in items.iter().enumerate() {
        let may_join = !is_list || index == 1 || item.list().is_none();
        let joined = line_end.map(|end: usize| end + 1).filter(|_| may_join);
        let start = match joined.filter(|&start| fitting_width(item, start).is_some()) {
            _ if index == 0 => column + 1,
            Some(start) => out.write_char(' ').map(|()| start)?,
            None => write!(out, "\n{:indent$}", "").map(|()| indent)?,
        };
        write_broken(out, item, start)?;
        let ends_line = item.list().is_some() || (is_list && index > 0 && start == indent);
        line_end = fitting_width(item, start).filter(|_| !ends_line).map(|width| start + width);
    }
    out.write_char(close)
}
