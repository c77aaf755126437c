//! Answers an editor's questions about a live program. None of them changes it.

use flan_check::{Declaration, DefKind, Definition, ModuleId, builtin_names};
use flan_syntax::{Name, Position, Report, Source, Spelling, outline};

use super::Live;
use crate::files::NO_FILE;

pub struct Completion {
    pub name: String,
    pub kind: &'static str,
}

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
        let start = Position::new(self.sent_file(path)?, 1, 1);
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
        let (program, module) = (&self.program, self.module_for(file));
        let (qualifier, modules) = match prefix
            .split_once('/')
            .and_then(|(alias, _)| Some((alias, program.imported(module, Name::new(alias))?)))
        {
            Some((alias, imported)) => (format!("{alias}/"), vec![imported]),
            None => (String::new(), vec![module, ModuleId::PRELUDE]),
        };
        let mut found: Vec<_> = builtin_names()
            .filter(|name| name.starts_with(prefix))
            .map(|name| Completion { name: name.into(), kind: "built-in" })
            .collect();
        let is_visible = |found: &&Definition| {
            modules.contains(&found.module) && (found.module == module || !found.private)
        };
        for definition in program.definitions().filter(is_visible) {
            let name = format!("{qualifier}{}", definition.name);
            if let Some(Declaration::Enum { cases, .. }) =
                definition.checked_declaration().filter(|_| prefix.contains('.'))
            {
                found.extend(cases.iter().map(|case| Completion {
                    name: format!("{name}.{}", case.name),
                    kind: "variant",
                }));
            }
            let name = if let DefKind::Import(_) = definition.kind { name + "/" } else { name };
            found.push(Completion { name, kind: definition.kind.noun() });
        }
        found.retain(|completion| completion.name.starts_with(prefix));
        found.sort_by(|a, b| a.name.cmp(&b.name));
        found.dedup_by(|a, b| a.name == b.name);
        found
    }

    pub fn lookup(&self, name: &str, file: Option<&str>) -> Option<Information> {
        let definition = self.definition_named(self.module_for(file), Name::new(name))?;
        Some(Information {
            name: definition.name.to_string(),
            kind: definition.kind.noun(),
            signature: self.program.summary(definition),
            doc: definition.documentation(),
            file: match definition.source().path.as_str() {
                path if crate::files::is_on_disk(path) => {
                    self.files.absolute(path.as_ref()).to_string_lossy().into()
                }
                path => path.into(),
            },
            line: definition.start().line(),
            column: definition.start().column(),
        })
    }

    fn definition_named(&self, module: ModuleId, name: Name) -> Option<&Definition> {
        let program = &self.program;
        match name.spelling() {
            Spelling::Qualified { module: alias, name } => {
                program.lookup(program.imported(module, alias)?, name)
            }
            Spelling::Member { base, .. } => self.definition_named(module, base),
            _ => program.lookup(module, name).or_else(|| program.lookup(ModuleId::PRELUDE, name)),
        }
    }
}
