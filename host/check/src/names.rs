//! What a top-level name means, and what a misspelt one was meant to be.
//!
//! A symbol is resolved in the module of the file where it was written. For a symbol from a macro's
//! template that is the macro's module, which is all that hygiene needs here.

use std::cmp::Reverse;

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

/// The candidate that `text` is most likely a misspelling of.
pub(crate) fn closest<'n>(
    text: &str,
    candidates: impl IntoIterator<Item = &'n str>,
) -> Option<&'n str> {
    let normal = |name: &str| name.to_lowercase().replace('_', "-");
    let (wanted, allowed) = (normal(text), (text.chars().count() / 3).max(1));
    let near = candidates.into_iter().filter(|name| name.len().abs_diff(text.len()) <= allowed);
    let scored = near.map(|name| (strsim::osa_distance(&wanted, &normal(name)), name));
    let plausible = |&(distance, name): &(usize, &str)| {
        name != text && distance <= allowed && distance < text.chars().count()
    };
    // A letter is more often left out than added.
    scored
        .filter(plausible)
        .min_by_key(|&(distance, name)| (distance, Reverse(name.len()), name))
        .map(|(_, name)| name)
}

/// A hint that suggests one of `candidates`, or else lists them.
pub(crate) fn choose_from(
    name: Name,
    what: &str,
    candidates: impl Iterator<Item = Name>,
) -> String {
    const SHOWN: usize = 12;
    let names: Vec<_> = candidates.map(Name::text).collect();
    match (closest(name.text(), names.iter().copied()), names.len()) {
        (Some(meant), _) => format!("did you mean `{meant}`?"),
        (None, 0) => format!("it has no {what}"),
        (None, ..=SHOWN) => format!("its {what} are: {}", names.join(" ")),
        (None, _) => format!("its {what} include: {}", names[..SHOWN].join(" ")),
    }
}

/// What to write in place of a name that other languages have.
pub(crate) fn from_other_lisps(name: &str) -> Option<&'static str> {
    Some(match name {
        "defn" | "defvar" | "defthreadvar" | "defconst" | "defgeneric" | "defmethod"
        | "deftype" | "defstruct" | "defenum" | "defmacro" | "defextern" | "defexport"
        | "import" | "import-c" => {
            "a definition goes at the top level, as `defn`, `defvar` and their like; is a `)` \
             missing above?"
        }
        "def" | "define" | "defparameter" => {
            "define a global with `defvar` or `defconst`, and a function with `defn`"
        }
        "defun" => "define a function with `defn`",
        "defrecord" | "struct" => "write (defstruct Name [field Type ...])",
        "ns" | "require" | "use" | "include" => {
            r#"a file is a module; use another with (import name "path")"#
        }
        "comment" => "leave a form out with `#_` before it",
        "case" | "switch" | "condp" => "write (match value pattern result ...)",
        "doseq" | "foreach" | "dolist" => "write (each [x sequence] body...)",
        "range" => "count with (dotimes [i n] ...) or (for [i from to] ...)",
        "try" | "catch" => "write (handler-case form (ConditionType [c] ...)); `_` takes any error",
        "throw" | "raise" => "write (error (Oops ...)), with any struct",
        "conj" | "append" => "add to a Vec with `push` or `extend`",
        "assoc" | "dissoc" => "change a Map with `put` and `remove`, and a field with `set`",
        "when-not" => "write `unless`",
        "nil?" => "write (= pointer nil), or (none? option)",
        "null" | "NULL" => "the pointer to nothing is `nil`",
        "sizeof" => "write (size-of Type)",
        "malloc" => "write (new value), or (alloc Type count)",
        "&&" | "||" | "!" => "the logical forms are `and`, `or` and `not`",
        "char" | "byte" => "a byte is a u8",
        "lambda" => "write (fn [x i64] i64 body...)",
        "set!" | "setf" | "setq" => "write (set place value)",
        "progn" | "begin" => "write (do ...)",
        "loop" | "recur" => {
            "loop with (while true ...) and `break`, or with `dotimes`, `for` or `each`"
        }
        "rem" | "quot" => "the quotient is `/`, and the remainder `%`",
        "nth" | "aref" | "aget" => "write (at sequence index)",
        "count" | "length" => "write (len sequence)",
        "==" | "eq" | "equal" => "equality is `=`",
        "not=" => "inequality is `!=`",
        "int" | "long" => "the integer types are i8 to i64 and u8 to u64",
        "float" | "double" => "the float types are f32 and f64",
        "void" => "the type of nothing is ()",
        "else" => "the last arm of `cond` starts with `:else`",
        _ => return None,
    })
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
            let Some(target) = self.program.imported(module, alias) else { return Ok(None) };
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
            None => self.imported_meaning(module, name, Side::Outside, span),
            found => Ok(found),
        }
    }

    /// Whether the definition that is being checked is in the prelude or a `std:` module.
    pub(crate) fn is_shipped(&self) -> bool {
        self.definition.source().path.starts_with("std:")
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

    #[cold]
    pub(crate) fn unknown(&mut self, name: Name, span: Span, sought: Sought) -> Reported {
        let what = match sought {
            Sought::Type => "type",
            Sought::Value => "name",
            Sought::Function => "function",
        };
        let hint = self.program.may_suggest().then(|| self.suggest(name, span, sought));
        let hint = hint.flatten().unwrap_or_else(|| match sought {
            Sought::Type => "define it with `defstruct` or `defenum`".into(),
            Sought::Value => "bind it with `let`, or define it with `defvar` or `defconst`".into(),
            Sought::Function => "define it with `defn`, or declare it with `defextern`".into(),
        });
        self.error(span, format!("unknown {what} `{name}`"), hint)
    }

    fn suggest(&self, name: Name, span: Span, sought: Sought) -> Option<String> {
        let (program, home) = (self.program, self.home(span));
        let fits = |meaning: Meaning<'_>| sought != Sought::Type || meaning.is_type();
        let names_in = |module: ModuleId| {
            let side = if module == home { Side::Inside } else { Side::Outside };
            let own = program.definitions().filter(move |found| found.module == module);
            own.chain(program.all_passed_on(module, side)).filter(move |found| {
                (module == home || !found.private)
                    && !matches!(found.kind, DefKind::Import(_))
                    && fits(Meaning::Definition(found))
            })
        };
        if let Spelling::Qualified { module: alias, name } = name.spelling() {
            let Some(target) = program.imported(home, alias) else {
                return Some(format!(
                    "nothing is imported as `{alias}`: add (import {alias} \"...\")"
                ));
            };
            let meant = closest(name.text(), names_in(target).map(|found| found.name.text()))?;
            return Some(format!("did you mean `{alias}/{meant}`?"));
        }
        for found in program.definitions().filter(|found| found.module == home) {
            let has_variant = |ty: &Definition| match program.declaration(ty) {
                Ok(crate::Declaration::Enum { cases, .. }) => {
                    cases.iter().any(|case| case.name == name)
                }
                _ => false,
            };
            match found.kind {
                DefKind::Import(target)
                    if program
                        .offered(target, name, Side::Outside)
                        .is_some_and(|it| !it.private) =>
                {
                    return Some(format!("did you mean `{}/{name}`?", found.name));
                }
                DefKind::Enum if sought != Sought::Type && has_variant(found) => {
                    return Some(format!("did you mean `{}.{name}`?", found.name));
                }
                _ => {}
            }
        }
        let advice = match name.text() {
            "str" | "String" if sought == Sought::Type => Some("the type of text is `string`"),
            text => from_other_lisps(text),
        };
        let advice = advice.map(str::to_owned);
        let locals = self.body.names_in_scope().filter(|_| sought != Sought::Type);
        let defined = names_in(home).chain(names_in(ModuleId::PRELUDE)).map(|found| found.name);
        let built_in =
            builtin_names().filter(|&text| fits(Meaning::Builtin(BUILTINS[&Name::new(text)])));
        // `(count xs)` is not a misspelling of the local `counts`.
        let locals = locals.filter(|_| advice.is_none() || sought != Sought::Function);
        let meant = closest(name.text(), locals.map(Name::text)).or_else(|| {
            closest(name.text(), defined.map(Name::text).chain(built_in))
                .filter(|_| advice.is_none())
        });
        meant.map(|meant| format!("did you mean `{meant}`?")).or(advice)
    }
}
