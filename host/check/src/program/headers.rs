//! `import-c`: an import whose module the importer writes from a C header.

use flan_syntax::{Diagnostic, Form, Kind, Name};

use super::declare::Pending;
use super::opening::Opening;
use super::{Definition, Program};

/// Starts the key and the path of a module that is made from a header.
pub const FROM_HEADER: &str = "c:";

const HINT: &str =
    r#"after the header, write :include ["folder" ...], :define ["NAME=1" ...] or :package "name""#;

/// The functions of C's library that have a namesake in Flan. Nearly every header includes some.
const IN_BOTH: [&str; 24] = [
    "abs", "acos", "asin", "atan", "atan2", "ceil", "cos", "error", "exit", "exp", "floor", "free",
    "log", "log10", "log2", "nan", "pow", "remove", "round", "signal", "sin", "sqrt", "tan",
    "trunc",
];

/// How to read a header, as it is written.
#[derive(Default)]
pub struct HeaderOptions {
    pub include: Vec<String>,
    pub define: Vec<String>,
    pub packages: Vec<String>,
}

impl HeaderOptions {
    /// Also gives the options that any import can have.
    pub(super) fn read<'f>(
        entry: &Pending,
        forms: &[Form<'f>],
    ) -> Result<(Self, Vec<Form<'f>>), Box<Diagnostic>> {
        let (mut options, mut others) = (Self::default(), Vec::new());
        for option in forms.chunks(2) {
            let list = match option[0].keyword().map(Name::text) {
                Some("include") => &mut options.include,
                Some("define") => &mut options.define,
                Some("package") => &mut options.packages,
                _ if Opening::has_option(&option[0]) => {
                    others.extend(option);
                    continue;
                }
                _ => {
                    return Err(entry.error(
                        option[0].span,
                        format!("`import-c` has no option `{}`", option[0]),
                        HINT,
                    ));
                }
            };
            let values = match option {
                [_, Form { kind: Kind::Vector(values), .. }] => values,
                [_, value] => std::slice::from_ref(value),
                _ => return Err(entry.error(option[0].span, "this option has no value", HINT)),
            };
            for value in values {
                let text = value.string().ok_or_else(|| {
                    entry.error(value.span, format!("expected a string, found `{value}`"), HINT)
                })?;
                list.push(String::from_utf8_lossy(text).into());
            }
        }
        Ok((options, others))
    }
}

impl Program {
    /// Whether `:all` passes over a definition. Flan's own has no other name to be reached by, and
    /// C's `free` must not get Flan's memory.
    pub(super) fn yields_to_prelude(&self, definition: &Definition) -> bool {
        self.is_on_demand(definition) && IN_BOTH.contains(&definition.name.text())
    }

    /// Whether a definition is checked and built only when something uses it. A header has
    /// thousands, and some name symbols that no library has. Nothing uses a test.
    pub fn is_on_demand(&self, definition: &Definition) -> bool {
        definition.role == super::Role::Test
            || self.module(definition.module).identity.key.starts_with(FROM_HEADER)
    }
}
