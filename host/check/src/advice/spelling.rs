//! What an unknown name was meant to be.

use std::cmp::Reverse;

use flan_syntax::{Edit, Hint, Name, Span, Spelling, outline};

use super::habits::{self, habit_advice};
use crate::checker::{Checker, Reported};
use crate::names::{Meaning, Sought, builtin_names};
use crate::program::Side;
use crate::{Declaration, DefKind, Definition, ModuleId};

/// The candidate that `text` is most likely a misspelling of.
pub fn closest<'n>(text: &str, candidates: impl IntoIterator<Item = &'n str>) -> Option<&'n str> {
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

/// For a diagnostic at the form in which `name` is written.
pub(crate) fn did_you_mean(name: Name, meant: &str) -> Hint {
    Hint::from(format!("did you mean `{meant}`?"))
        .with_fix(format!("Write `{meant}`"), Some(vec![Edit::Respell(name, meant.into())]))
}

/// A hint that suggests one of `candidates`, or else lists them.
pub(crate) fn choose_from(name: Name, what: &str, candidates: impl Iterator<Item = Name>) -> Hint {
    const SHOWN: usize = 12;
    let names: Vec<_> = candidates.map(Name::text).collect();
    match (closest(name.text(), names.iter().copied()), names.len()) {
        (Some(meant), _) => did_you_mean(name, meant),
        (None, 0) => format!("it has no {what}").into(),
        (None, ..=SHOWN) => format!("its {what} are: {}", names.join(" ")).into(),
        (None, _) => format!("its {what} include: {}", names[..SHOWN].join(" ")).into(),
    }
}

/// The `std:` module that defines `name` in public.
fn shipped_module_with(name: Name) -> Option<&'static str> {
    let defines = |line: &str| {
        let mut words = line.split([' ', '(']).filter(|word| !word.is_empty());
        line.starts_with("(def")
            && words.next().is_some_and(|head| !head.ends_with('-') && head != "defmethod")
            && words.next() == Some(name.text())
    };
    let mut modules = flan_runtime::library::modules();
    modules.find(|(_, text)| text.lines().any(defines)).map(|(module, _)| module)
}

impl<'a> Checker<'a> {
    #[cold]
    pub(crate) fn unknown(&mut self, name: Name, span: Span, sought: Sought) -> Reported {
        if let Some(error) = self.program.failed_opening(self.home(span), name) {
            return self.inherit(error);
        }
        let (what, otherwise) = match sought {
            Sought::Type => ("type", "define it with `defstruct` or `defenum`"),
            Sought::Value => {
                ("name", "bind it with `let`, or define it with `defvar` or `defconst`")
            }
            Sought::Function => {
                ("function", "define it with `defn`, or declare it with `defextern`")
            }
        };
        let hint = self.program.may_suggest().then(|| self.suggest(name, span, sought)).flatten();
        self.error(span, format!("unknown {what} `{name}`"), hint.unwrap_or(otherwise.into()))
    }

    fn suggest(&self, name: Name, span: Span, sought: Sought) -> Option<Hint> {
        let home = self.home(span);
        if let Spelling::Qualified { module: alias, name: member } = name.spelling() {
            let Some(target) = self.program.imported(home, alias) else {
                return Some(match alias.text() {
                    "str" | "string" | "clojure.string" | "Math" => {
                        self.without_namespace(name, member, home)
                    }
                    _ => self.missing_import(alias, member),
                });
            };
            let meant = closest(member.text(), self.names_in(target, home, sought))?;
            return Some(did_you_mean(name, &format!("{alias}/{meant}")));
        }
        if let Some(meant) = self.with_qualifier(name, home, sought) {
            return Some(did_you_mean(name, &meant));
        }
        if let Some(hint) = self.undecorated(name, span, sought) {
            return Some(hint);
        }
        let habit = self.habit(name, span, sought);
        // `(count xs)` is not a misspelling of the local `counts`.
        let may_be_local = sought == Sought::Value || sought == Sought::Function && habit.is_none();
        let locals = self.body.names_in_scope().filter(|_| may_be_local).map(Name::text);
        if let Some(meant) = closest(name.text(), locals) {
            return Some(did_you_mean(name, meant));
        }
        let fits = |&text: &&str| {
            let meaning = self.shared_meaning(Name::new(text), home);
            sought != Sought::Type || meaning.is_some_and(Meaning::is_type)
        };
        let own = || self.names_in(home, home, sought);
        let shared = self.names_in(ModuleId::PRELUDE, home, sought);
        let respelt = |meant| did_you_mean(name, meant);
        habit
            .or_else(|| closest(name.text(), own()).map(respelt))
            .or_else(|| self.unimported(name))
            .or_else(|| {
                closest(name.text(), shared.chain(builtin_names().filter(fits))).map(respelt)
            })
    }

    fn type_names(&self, span: Span) -> impl Iterator<Item = &'static str> {
        let home = self.home(span);
        let is_type = move |&text: &&str| {
            self.shared_meaning(Name::new(text), home).is_some_and(Meaning::is_type)
        };
        let defined =
            [home, ModuleId::PRELUDE].map(|module| self.names_in(module, home, Sought::Type));
        defined.into_iter().flatten().chain(builtin_names().filter(is_type))
    }

    /// What `module` offers to code in `home`.
    fn names_in(
        &self,
        module: ModuleId,
        home: ModuleId,
        sought: Sought,
    ) -> impl Iterator<Item = &'static str> {
        let side = if module == home { Side::Inside } else { Side::Outside };
        let own = self.program.definitions().filter(move |found| found.module == module);
        let offered = own.chain(self.program.all_passed_on(module, side)).filter(move |found| {
            (module == home || !found.private)
                && !matches!(found.kind, DefKind::Import(_))
                && (sought != Sought::Type || found.kind.names_type())
        });
        offered.map(|found| found.name.text())
    }

    /// `name` after the import or the enum that has it.
    fn with_qualifier(&self, name: Name, home: ModuleId, sought: Sought) -> Option<String> {
        let program = self.program;
        let has_variant = |ty: &Definition| match program.declaration(ty) {
            Ok(Declaration::Enum { cases, .. }) => cases.iter().any(|case| case.name == name),
            _ => false,
        };
        let mut own = program.definitions().filter(|found| found.module == home);
        own.find_map(|found| match found.kind {
            DefKind::Import(target) => (program.offered(target, name, Side::Outside))
                .filter(|offered| !offered.private)
                .map(|_| format!("{}/{name}", found.name)),
            DefKind::Enum if sought != Sought::Type && has_variant(found) => {
                Some(format!("{}.{name}", found.name))
            }
            _ => None,
        })
    }

    fn habit(&self, name: Name, span: Span, sought: Sought) -> Option<Hint> {
        let call = self.written(span).and_then(|path| path.headed());
        match (sought, call) {
            (Sought::Function, Some(call)) if !call.is_step() && call.parent().is_none() => {
                habits::for_top_level(call.form())
            }
            (Sought::Function, Some(call)) if !call.is_step() => habits::for_list(call.form()),
            (Sought::Function, _) => habit_advice(name.text()).map(Hint::from),
            (Sought::Type, _) => habits::for_type(name).or_else(|| self.misplaced_name(name, span)),
            (Sought::Value, _) => habits::for_value(name),
        }
    }

    /// For a parameter's or a field's name that stands where a type belongs, as in `[x y]` or `[int x]`.
    fn misplaced_name(&self, name: Name, span: Span) -> Option<Hint> {
        let (list, index) = self.written(span)?.around().next()?;
        let before = list.vector()?.get(index.checked_sub(1)?)?;
        let is_type = |text: &str| {
            self.type_names(span).any(|it| it == text)
                || habits::for_type(Name::new(text)).is_some()
        };
        let hint = Hint::from("each name is followed by its type, as in [x f64 y f64]");
        match before.symbol().map(|it| it.text().trim_start_matches('^')) {
            _ if name.is_capitalised() => None,
            Some(ty) if is_type(ty) => {
                let edits = vec![
                    Edit::replace(before.span.position, name.text()),
                    Edit::replace(span.position, ty),
                ];
                Some(hint.with_fix("Put the name first", Some(edits)))
            }
            _ => closest(name.text(), self.type_names(span)).is_none().then_some(hint),
        }
    }

    /// `str/join` and `Math/sqrt` are the prelude's here.
    fn without_namespace(&self, name: Name, member: Name, home: ModuleId) -> Hint {
        let meant = match member.text() {
            "upper-case" => "to-upper",
            "lower-case" => "to-lower",
            "split-lines" => "lines",
            "PI" => "pi",
            same => same,
        };
        match self.shared_meaning(Name::new(meant), home) {
            Some(_) => did_you_mean(name, meant),
            None => super::decorated::NO_NAMESPACE.into(),
        }
    }

    fn missing_import(&self, alias: Name, member: Name) -> Hint {
        let named = flan_runtime::library::module(alias.text()).map(|_| alias.text());
        let Some(module) = named.or_else(|| shipped_module_with(member)) else {
            return format!("nothing is imported as `{alias}`: add (import {alias} \"...\")")
                .into();
        };
        let import = format!("(import {alias} \"std:{module}\")");
        Hint::from(format!("nothing is imported as `{alias}`: add {import}"))
            .with_fix(format!("Add {import}"), self.first_form(&import).map(|edit| vec![edit]))
    }

    fn unimported(&self, name: Name) -> Option<Hint> {
        let module = shipped_module_with(name)?;
        let (import, meant) =
            (format!("(import {module} \"std:{module}\")"), format!("{module}/{name}"));
        let is_free = self.program.alias(self.definition.module, Name::new(module)).is_none();
        let added = self.first_form(&import).filter(|_| is_free);
        let edits = added.map(|added| vec![added, Edit::Respell(name, meant.clone())]);
        let hint = Hint::from(format!("add {import}, and write `{meant}`"));
        Some(hint.with_fix(format!("Import `{meant}`"), edits))
    }

    /// Puts a form before all the others in the text that is being checked.
    fn first_form(&self, text: &str) -> Option<Edit> {
        let first = *outline(self.definition.source(), &mut Vec::new()).first()?;
        Some(Edit::Before(first.position, format!("{text}\n")))
    }
}
