//! Flan's formatter: text in, text out, with no I/O.
//!
//! It changes white space and nothing else, and never joins or splits a line. Start at
//! [`format()`]. `tokens` cuts the text up, `layout` puts it together again, and `indent` says
//! where each line starts. `editors/emacs/flan-indent.el` has the same rules.

#![forbid(unsafe_code)]

mod indent;
mod layout;
mod tokens;

use flan_syntax::{Bump, Diagnostic, FileId, Position, Reader, Source, outline};

use indent::BodyMacros;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The file that the positions in [`format()`]'s errors are in.
pub const FILE: FileId = FileId(1);

/// Formats a whole file, or says why it does not read as Flan.
///
/// A byte-order mark stays, and every line ends as the first one does: in CRLF, or else in LF.
pub fn format(text: &str) -> Result<String, Vec<Diagnostic>> {
    let source = Source::new(String::new(), text.into(), Position::new(FILE, 1, 1));
    let macros = read(&source)?;
    let mut formatted = layout::lay_out(&source.text, &macros);
    if text.split_once('\n').is_some_and(|(first_line, _)| first_line.ends_with('\r')) {
        formatted = formatted.replace('\n', "\r\n");
    }
    if text.starts_with(BYTE_ORDER_MARK) {
        formatted.insert(0, BYTE_ORDER_MARK);
    }
    Ok(formatted)
}

/// Has the compiler's reader accept every form, so that the later steps meet no broken text.
fn read(source: &Source) -> Result<BodyMacros, Vec<Diagnostic>> {
    let (mut errors, mut macros, mut arena) = (Vec::new(), BodyMacros::default(), Bump::new());
    for extent in outline(source, &mut errors) {
        match Reader::new(source, extent, &arena).whole() {
            Ok(form) => macros.learn(&form),
            Err(error) => errors.push(*error),
        }
        arena.reset();
    }
    if errors.is_empty() { Ok(macros) } else { Err(errors) }
}
