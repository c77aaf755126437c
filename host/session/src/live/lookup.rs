//! Answers an editor's questions about a live program. None of them changes it.

use flan_check::{Completion, Definition};
use flan_syntax::{Name, Position, Report, Source, outline};

use super::Live;
use crate::files::{NO_FILE, is_on_disk};

pub struct Information {
    pub name: String,
    pub kind: &'static str,
    /// A function's parameters and result, or a global's type.
    pub signature: String,
    pub doc: Option<String>,
    pub file: String,
    pub line: u32,
    pub column: u32,
}

impl Live {
    /// Each form of `code`, with every macro call in it expanded.
    pub fn macroexpand(&mut self, code: &str, file: Option<&str>) -> Result<String, Report> {
        let (module, path) = (self.module_for(file), file.unwrap_or(NO_FILE));
        let start = Position::new(self.sent_file(path, module)?, 1, 1);
        let (source, mut errors) =
            (std::sync::Arc::new(Source::new(path.into(), code.into(), start)), Vec::new());
        let mut texts = Vec::new();
        for extent in outline(&source, &mut errors) {
            match self.program.expansion(&Definition::expression(module, source.clone(), extent)) {
                Ok(text) => texts.push(text),
                Err(found) => errors.extend(found),
            }
        }
        if errors.is_empty() { Ok(texts.join("\n")) } else { Err(self.program.report(errors)) }
    }

    /// The names that code in `file` can use and that start with `prefix`, in order.
    pub fn completions(&self, prefix: &str, file: Option<&str>) -> Vec<Completion> {
        self.program.completions(self.module_for(file), prefix)
    }

    pub fn lookup(&self, name: &str, file: Option<&str>) -> Option<Information> {
        let definition = self.program.resolve(self.module_for(file), Name::new(name))?;
        let (file, line, column) = self.files.headers.origin(definition).unwrap_or_else(|| {
            let (path, start) = (&definition.source().path, definition.start());
            let file =
                if is_on_disk(path) { self.files.absolute(path.as_ref()) } else { path.into() };
            (file, start.line(), start.column())
        });
        Some(Information {
            name: definition.name.to_string(),
            kind: definition.kind.noun(),
            signature: self.program.summary(definition),
            doc: definition.documentation(),
            file: file.to_string_lossy().into(),
            line,
            column,
        })
    }
}
