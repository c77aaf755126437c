//! Facts about a definition that are worked out on demand and remembered.
//!
//! No lock is held while one is computed. Two threads may both compute it, and the first to finish
//! wins, so nothing waits and a macro never runs under a compiler lock.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, OnceLock, RwLock};

use flan_syntax::{Bump, Diagnostic, Span};

use crate::checker::{Checked, Checker};
use crate::fault::Fault;
use crate::program::Dependency;
use crate::{Constant, Declaration, DefId, Definition, Macro, Program, Type, layout};

pub type Errors = Arc<[Diagnostic]>;

/// How long a chain of declarations, constants and macros that need one another may be.
const MAX_CHAIN: usize = 2000;
const UNPOISONED: &str = "nothing panics under a memo's lock";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fact {
    Declaration,
    Value,
    Macro,
}

thread_local! {
    static IN_PROGRESS: RefCell<Vec<(DefId, Fact)>> = const { RefCell::new(Vec::new()) };
}

/// A failure, with the program's generation when it happened.
#[derive(Default)]
struct Failure(Mutex<Option<Box<(u64, Errors)>>>);

/// A memo that few definitions need, and that takes little room in the others.
#[derive(Default)]
pub(crate) struct Seldom<T>(OnceLock<Box<T>>);

impl<T: Default> Seldom<T> {
    pub fn existing(&self) -> Option<&T> {
        self.0.get().map(Box::as_ref)
    }

    pub fn made(&self) -> &T {
        self.0.get_or_init(Box::default)
    }
}

pub(crate) struct Memo<T> {
    value: OnceLock<T>,
    failure: Failure,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), failure: Failure::default() }
    }
}

impl<T> Memo<T> {
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub fn set(&self, value: T) {
        self.value.get_or_init(|| value);
    }
}

#[derive(Default)]
pub(crate) struct MacroMemo {
    value: RwLock<Option<Arc<dyn Macro>>>,
    failure: Failure,
}

impl MacroMemo {
    pub fn forget(&self) {
        *self.value.write().expect(UNPOISONED) = None;
    }
}

impl Program {
    /// A definition's signature, type or fields.
    #[inline]
    pub fn declaration<'p>(
        &'p self,
        definition: &'p Definition,
    ) -> Result<&'p Declaration, Errors> {
        let read = |checker: &mut Checker<'_>| checker.read_declaration().map(Arc::new);
        self.remember(definition, &definition.declaration, Fact::Declaration, read).map(Arc::as_ref)
    }

    /// The declaration of `id`, for its use at `span`.
    #[inline]
    pub(crate) fn declaration_for(&self, id: DefId, span: Span) -> Result<&Declaration, Fault> {
        let Some(definition) = self.get(id) else {
            let hint = "define it again, or change what still uses it";
            return Err(Fault::at(span, "a type used here has been deleted", hint));
        };
        self.declaration(definition).map_err(Fault::Inherited)
    }

    /// A constant's value, if it is known without running anything.
    pub fn value<'p>(&'p self, definition: &'p Definition) -> Result<Option<&'p Constant>, Errors> {
        let value = self.remember(definition, definition.value.made(), Fact::Value, |checker| {
            let initialiser = checker.initialiser()?;
            checker.evaluate(initialiser)
        });
        value.map(Option::as_ref)
    }

    /// Lays out a type that no code may have mentioned, and all that it reaches. Says whether it could.
    pub fn lay_out(&self, ty: Type) -> bool {
        layout::complete(self, ty, Span::default()).is_ok()
    }

    #[inline]
    fn remember<'p, T>(
        &self,
        definition: &Definition,
        memo: &'p Memo<T>,
        fact: Fact,
        compute: impl for<'a> FnOnce(&mut Checker<'a>) -> Checked<T>,
    ) -> Result<&'p T, Errors> {
        if let Some(value) = memo.value.get() {
            return Ok(value);
        }
        let value = self.answer(definition, fact, &memo.failure, || {
            let arena = Bump::new();
            let mut checker = Checker::new(self, definition, &arena);
            let value = compute(&mut checker);
            let on = checker.dependencies.iter().map(|&(key, _)| (key, Dependency::Declaration));
            self.record(definition.id, on);
            value.ok().filter(|_| checker.errors.is_empty()).ok_or(checker.errors)
        })?;
        Ok(memo.value.get_or_init(|| value))
    }

    pub(crate) fn compiled_macro(&self, definition: &Definition) -> Result<Arc<dyn Macro>, Errors> {
        let memo = definition.compiled.made();
        if let Some(compiled) = &*memo.value.read().expect(UNPOISONED) {
            return Ok(compiled.clone());
        }
        let compile = || self.macro_compiler.compile(self, definition);
        let compiled = self.answer(definition, Fact::Macro, &memo.failure, compile)?;
        let reached = compiled.reaches().iter().map(|&id| self.definition(id));
        let others = reached.filter(|reached| reached.id != definition.id);
        self.record(definition.id, others.map(|to| ((to.module, to.name), Dependency::Code)));
        self.note_compiled_macro(definition.id);
        Ok(memo.value.write().expect(UNPOISONED).get_or_insert(compiled).clone())
    }

    /// Computes an answer, unless that failed before or is already under way on this thread.
    fn answer<T>(
        &self,
        definition: &Definition,
        fact: Fact,
        failure: &Failure,
        compute: impl FnOnce() -> Result<T, Vec<Diagnostic>>,
    ) -> Result<T, Errors> {
        if let Some((generation, errors)) = failure.0.lock().expect(UNPOISONED).as_deref()
            && *generation == self.generation
        {
            return Err(errors.clone());
        }
        if let Some(error) = IN_PROGRESS.with_borrow(|chain| self.cycle(chain, definition, fact)) {
            return Err([error].into());
        }
        IN_PROGRESS.with_borrow_mut(|chain| chain.push((definition.id, fact)));
        let result = compute();
        IN_PROGRESS.with_borrow_mut(Vec::pop);
        result.map_err(|errors| {
            let errors = Errors::from(errors);
            *failure.0.lock().expect(UNPOISONED) =
                Some(Box::new((self.generation, errors.clone())));
            errors
        })
    }

    fn cycle(
        &self,
        chain: &[(DefId, Fact)],
        definition: &Definition,
        fact: Fact,
    ) -> Option<Diagnostic> {
        if chain.len() >= MAX_CHAIN {
            let message =
                format!("more than {MAX_CHAIN} definitions each need the next to compile");
            return Some(
                Diagnostic::new(definition.position, message).with_hint("shorten the chain"),
            );
        }
        let start = chain.iter().position(|&asked| asked == (definition.id, fact))?;
        // The same cycle gives the same error, wherever it was entered.
        let mut members: Vec<_> = chain[start..].iter().map(|&(id, _)| id).collect();
        members.dedup();
        let first = (0..members.len()).min_by_key(|&index| members[index])?;
        members.rotate_left(first);
        let hint = match fact {
            Fact::Macro => {
                "a macro cannot be used by its own body or by what that calls; to recurse, put the \
                 call in the form that it returns"
            }
            _ if definition.kind == crate::DefKind::Alias => {
                "a `deftype` only names a type; one that refers to itself needs `defstruct` or `defenum`"
            }
            _ => "give one of them a value that does not need the others",
        };
        Some(self.cycle_error(&members).with_hint(hint))
    }

    /// The error for definitions that each need the next, the last needing the first.
    pub fn cycle_error(&self, members: &[DefId]) -> Diagnostic {
        let first = self.definition(members[0]);
        let is_spread = members.iter().any(|&id| self.definition(id).module != first.module);
        let names = members.iter().chain(&members[..1]).map(|&id| self.definition(id));
        let names =
            names.map(|it| if is_spread { self.qualified_name(it) } else { it.name.to_string() });
        let path = names.collect::<Vec<_>>().join(" -> ");
        let message = format!("`{}` depends on itself, in a cycle: {path}", first.name);
        let error = Diagnostic {
            source: Some(first.source().clone()),
            ..Diagnostic::new(first.position, message)
        };
        let mut others = members.iter().map(|&id| self.definition(id));
        match others.find(|other| other.module != first.module) {
            Some(other) => error.with_note(other.position, "it leads through this other file"),
            None => error,
        }
    }
}
