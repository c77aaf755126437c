//! What a top-level name means.
//!
//! A symbol is resolved in the module of the file where it was written. For a symbol from a macro's
//! template that is the macro's module, which is all that hygiene needs here.

use flan_syntax::{Name, Span, Spelling};

use crate::builtin::{BUILTINS, Builtin};
use crate::checker::{Checked, Checker, Reported};
use crate::program::{Dependency, Side};
use crate::{Declaration, DefKind, Definition, ModuleId};

#[derive(Clone, Copy)]
pub(crate) enum Meaning<'a> {
    Definition(&'a Definition),
    Builtin(Builtin),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sought {
    Type,
    Value,
    Function,
}

impl Meaning<'_> {
    pub fn is_type(self) -> bool {
        match self {
            Self::Definition(definition) => definition.kind.names_type(),
            Self::Builtin(builtin) => builtin.makes_type() || matches!(builtin, Builtin::Type(_)),
        }
    }
}

/// The names that every program has without a definition in the prelude.
pub(crate) fn builtin_names() -> impl Iterator<Item = &'static str> {
    BUILTINS.iter().filter(|(_, builtin)| !builtin.is_for_prelude()).map(|(name, _)| name.text())
}

impl<'a> Checker<'a> {
    #[inline]
    pub(crate) fn home(&self, span: Span) -> ModuleId {
        self.program.module_of(span.position.file()).unwrap_or(self.definition.module)
    }

    /// What `name` means at the top level, as written at `span`.
    #[inline(always)]
    pub(crate) fn meaning(&mut self, name: Name, span: Span) -> Checked<Option<Meaning<'a>>> {
        let (home, own) = (self.home(span), self.definition.module);
        let meaning = match self.meaning_in(home, name, span)? {
            None if home != own => self.meaning_for_caller(name, span)?,
            meaning => meaning,
        };
        if let (Some(meaning), Some(_)) = (meaning, &self.occurrences) {
            self.observe_meaning(name, span, meaning);
        }
        match meaning {
            Some(Meaning::Definition(found)) if found.kind == DefKind::Missing => {
                Err(self.missing(found, name, span))
            }
            meaning => Ok(meaning),
        }
    }

    /// What a name from a macro's template means in the file that uses the macro.
    #[cold]
    fn meaning_for_caller(&mut self, name: Name, span: Span) -> Checked<Option<Meaning<'a>>> {
        self.meaning_in(self.definition.module, name, span)
    }

    #[cold]
    fn missing(&mut self, found: &Definition, name: Name, span: Span) -> Reported {
        match self.declaration(found.id, span) {
            Ok(Declaration::Missing(why)) => {
                let hint = "write what it does in Flan, or call it from a C function of your own";
                self.error(span, format!("`{name}` cannot be used, because {why}"), hint)
            }
            Ok(_) => unreachable!("it is declared as missing"),
            Err(reported) => reported,
        }
    }

    /// The struct or union that C has under the name of a function or a variable, as with `stat`.
    fn tagged_namesake(&mut self, meaning: Meaning<'a>) -> Option<Meaning<'a>> {
        let Meaning::Definition(found @ Definition { kind: DefKind::Extern, .. }) = meaning else {
            return None;
        };
        ["struct", "union"].into_iter().find_map(|keyword| {
            let name = Name::new(&format!("{keyword}_{}", found.name));
            self.depend((found.module, name), Dependency::Interface);
            self.program
                .lookup(found.module, name)
                .filter(|it| it.kind.is_type())
                .map(Meaning::Definition)
        })
    }

    /// What `name` means in the file where it was written, and nowhere else.
    pub(crate) fn meaning_at_home(
        &mut self,
        name: Name,
        span: Span,
    ) -> Checked<Option<Meaning<'a>>> {
        self.meaning_in(self.home(span), name, span)
    }

    /// As [`Self::meaning`], but a function named like a type of the prelude does not hide it.
    pub(crate) fn type_meaning(&mut self, name: Name, span: Span) -> Checked<Option<Meaning<'a>>> {
        Ok(match self.meaning(name, span)? {
            Some(meaning) if !meaning.is_type() => self
                .shared_meaning(name, self.home(span))
                .filter(|other| other.is_type())
                .or_else(|| self.tagged_namesake(meaning))
                .or(Some(meaning)),
            meaning => meaning,
        })
    }

    #[inline(always)]
    fn meaning_in(
        &mut self,
        module: ModuleId,
        name: Name,
        span: Span,
    ) -> Checked<Option<Meaning<'a>>> {
        if let Spelling::Qualified { module: alias, name } = name.spelling() {
            self.depend((module, alias), Dependency::Interface);
            let Some(target) = self.program.imported(module, alias) else {
                let failure = self.program.failed_alias(module, alias);
                return failure.map_or(Ok(None), |error| Err(self.inherit(error)));
            };
            return Ok(self.public_meaning(target, alias, name, span)?.map(Meaning::Definition));
        }
        self.depend((module, name), Dependency::Interface);
        let own = match self.program.lookup(module, name) {
            None => self.imported_meaning(module, name, Side::Inside, span)?,
            own => own,
        };
        Ok(own.map(Meaning::Definition).or_else(|| self.shared_meaning(name, module)))
    }

    /// What `module`, which is imported as `alias`, offers as `name`.
    pub(crate) fn public_meaning(
        &mut self,
        module: ModuleId,
        alias: Name,
        name: Name,
        span: Span,
    ) -> Checked<Option<&'a Definition>> {
        self.depend((module, name), Dependency::Interface);
        match self.program.lookup(module, name) {
            Some(found) if found.private => {
                let error = self
                    .diagnostic(span, format!("`{name}` is private to the import `{alias}`"))
                    .with_note(found.position, "it is defined here")
                    .with_hint("remove the `-` from the head of its definition to share it");
                Err(self.report(error))
            }
            None => {
                let passed_on = self.imported_meaning(module, name, Side::Outside, span)?;
                Ok(passed_on.or_else(|| self.starred(module, name)))
            }
            found => Ok(found),
        }
    }

    /// A module that uses a built-in name itself, as a header's does, defines its own as `name*`. Its
    /// importers still write `alias/name`.
    #[cold]
    fn starred(&mut self, module: ModuleId, name: Name) -> Option<&'a Definition> {
        self.shared_meaning(name, module)?;
        let starred = Name::new(&format!("{name}*"));
        self.depend((module, starred), Dependency::Interface);
        self.program.lookup(module, starred).filter(|found| !found.private)
    }

    /// Whether the definition that is being checked is in the prelude or a `std:` module.
    pub(crate) fn is_shipped(&self) -> bool {
        self.definition.is_shipped()
    }

    /// What the compiler or the prelude defines as `name`, if `module` may see it.
    #[inline(always)]
    pub(crate) fn shared_meaning(&self, name: Name, module: ModuleId) -> Option<Meaning<'a>> {
        match BUILTINS.get(&name) {
            Some(&builtin) => {
                (!builtin.is_for_prelude() || module == ModuleId::PRELUDE || self.is_shipped())
                    .then_some(Meaning::Builtin(builtin))
            }
            None => (self.program.lookup(ModuleId::PRELUDE, name))
                .filter(|found| !found.private)
                .map(Meaning::Definition),
        }
    }

    /// A definition that the compiler relies on.
    pub(crate) fn prelude(&self, name: &str) -> &'a Definition {
        let found = self.program.lookup(ModuleId::PRELUDE, Name::new(name));
        found.unwrap_or_else(|| panic!("the prelude has no `{name}`"))
    }
}
