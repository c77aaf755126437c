//! The state of checking one definition, and how it reports errors.

use std::sync::Arc;

use flan_syntax::{Bump, Diagnostic, Form, Hint, Name, Position, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::body::BodyState;
use crate::fault::Fault;
use crate::index::Occurrences;
use crate::program::{Dependency, Expansion, Key};
use crate::{Declaration, DefId, Definition, Errors, Mode, ModuleId, Program, Type, layout};

/// Proof that an error has been recorded. Checking goes on at the enclosing expression.
#[derive(Clone, Copy)]
pub(crate) struct Reported(());

pub(crate) type Checked<T> = Result<T, Reported>;

/// How deeply forms may nest once macros are expanded.
const MAX_DEPTH: u32 = 4000;
/// A chain of expansions longer than this is shown by its ends.
const MAX_EXPANSION_NOTES: usize = 4;

pub(crate) struct Checker<'a> {
    pub program: &'a Program,
    pub definition: &'a Definition,
    pub arena: &'a Bump,
    pub errors: Vec<Diagnostic>,
    /// Each name that was looked up, if the program is live.
    pub dependencies: FxHashSet<(Key, Dependency)>,
    /// The type variables in scope.
    pub variables: Vec<(Name, Type)>,
    /// A signature is being read, so an unknown `$t` introduces a variable.
    pub declares_variables: bool,
    /// The expansions that generated the definition. Its own `expansions` are numbered after them.
    inherited_expansions: &'a [Expansion],
    expansions: Vec<Expansion>,
    /// What each macro call gave, so that looking ahead does not run a macro twice.
    pub expanded: FxHashMap<*const Form<'a>, Checked<&'a Form<'a>>>,
    /// How many forms the expansions have produced.
    pub expanded_size: usize,
    pub body: BodyState<'a>,
    /// What each name refers to, if an editor is asking.
    pub occurrences: Option<Occurrences>,
    /// The defaults that are being checked, outermost first: each a type, a variant and a field.
    pub defaulting: Vec<(DefId, usize, usize)>,
    depth: u32,
}

impl<'a> Checker<'a> {
    pub fn new(program: &'a Program, definition: &'a Definition, arena: &'a Bump) -> Self {
        Self {
            program,
            definition,
            arena,
            errors: Vec::new(),
            dependencies: FxHashSet::default(),
            variables: Vec::new(),
            declares_variables: false,
            inherited_expansions: definition.origin.expansions(),
            expansions: Vec::new(),
            expanded: FxHashMap::default(),
            expanded_size: 0,
            body: BodyState::default(),
            occurrences: None,
            defaulting: Vec::new(),
            depth: 0,
        }
    }

    pub fn is_live(&self) -> bool {
        self.program.mode == Mode::Live
    }

    pub fn in_prelude(&self) -> bool {
        self.definition.module == ModuleId::PRELUDE
    }

    /// Reads the whole definition.
    pub fn read(&mut self) -> Checked<&'a Form<'a>> {
        match self.definition.origin.read(self.arena) {
            Ok(form) => Ok(self.arena.alloc(form)),
            Err(error) => Err(self.report(*error)),
        }
    }

    /// Runs `check` one level deeper.
    #[inline]
    pub fn nested<T>(
        &mut self,
        span: Span,
        check: impl FnOnce(&mut Self) -> Checked<T>,
    ) -> Checked<T> {
        if self.depth >= MAX_DEPTH {
            return Err(self.too_deep(span));
        }
        self.depth += 1;
        let result = check(self);
        self.depth -= 1;
        result
    }

    #[cold]
    fn too_deep(&mut self, span: Span) -> Reported {
        self.give_up_expanding();
        let message = format!("forms are nested more than {MAX_DEPTH} deep after macro expansion");
        self.error(span, message, "a recursive macro needs a case that does not recurse")
    }

    /// Where the user wrote a form, or the macro call that it came out of.
    #[inline]
    pub fn site(&self, span: Span) -> Position {
        self.expansion_of(span).map_or(span.position, |expansion| expansion.site)
    }

    #[inline]
    fn expansion_of(&self, span: Span) -> Option<&Expansion> {
        let index = (span.expansion as usize).checked_sub(1)?;
        let own = || self.expansions.get(index - self.inherited_expansions.len());
        // A macro can forge the number, so only an earlier expansion is followed.
        self.inherited_expansions
            .get(index)
            .or_else(own)
            .filter(|found| found.call.expansion < span.expansion)
    }

    /// Numbers a use of the macro `name`.
    pub fn add_expansion(&mut self, name: Name, call: Span) -> u32 {
        self.expansions.push(Expansion { name, call, site: self.site(call) });
        (self.inherited_expansions.len() + self.expansions.len()) as u32
    }

    pub fn all_expansions(&self) -> Arc<[Expansion]> {
        [self.inherited_expansions, &self.expansions].concat().into()
    }

    #[cold]
    pub fn error(
        &mut self,
        span: Span,
        message: impl Into<String>,
        hint: impl Into<Hint>,
    ) -> Reported {
        let mut hint = hint.into();
        // A macro's template is not the place to mend one use of it, and `std:` is not the user's.
        if span.expansion != 0 || self.is_shipped() {
            hint.fixes.clear();
        }
        let error = self.diagnostic(span, message).with_hint(hint);
        self.report(error)
    }

    /// An error at `span`, with a note for each macro that it came through.
    #[cold]
    pub fn diagnostic(&self, mut span: Span, message: impl Into<String>) -> Diagnostic {
        let mut error = Diagnostic::new(self.site(span), message);
        while let Some(expansion) = self.expansion_of(span) {
            let note = format!("in this part of the macro `{}`", expansion.name);
            if error.notes.len() == MAX_EXPANSION_NOTES {
                error.notes.pop();
            }
            if error.notes.iter().all(|earlier| earlier.position != span.position) {
                error = error.with_note(span.position, note);
            }
            span = expansion.call;
        }
        error
    }

    pub fn report(&mut self, mut error: Diagnostic) -> Reported {
        error.source.get_or_insert_with(|| self.definition.source().clone());
        self.errors.push(error);
        Reported(())
    }

    /// Stops at something that is wrong because of an error already recorded.
    pub fn already_reported(&self) -> Reported {
        debug_assert!(!self.errors.is_empty());
        Reported(())
    }

    /// Takes on another definition's errors. Repeats are dropped when they are shown.
    pub fn inherit(&mut self, errors: &Errors) -> Reported {
        let first = |errors: &[Diagnostic]| errors.first().map(|error| error.position);
        if self.errors.iter().all(|error| Some(error.position) != first(errors)) {
            self.errors.extend(errors.iter().cloned());
        }
        Reported(())
    }

    #[cold]
    pub fn report_fault(&mut self, fault: Fault) -> Reported {
        match fault {
            Fault::At { span, message, hint } => self.error(span, message, hint),
            Fault::Inherited(errors) => self.inherit(&errors),
        }
    }

    #[inline]
    pub fn declaration(&mut self, id: DefId, span: Span) -> Checked<&'a Declaration> {
        self.program.declaration_for(id, span).map_err(|fault| self.report_fault(fault))
    }

    /// Lays out a type and all that it can reach.
    pub fn complete(&mut self, ty: Type, span: Span) -> Checked<()> {
        layout::complete(self.program, ty, span).map_err(|fault| self.report_fault(fault))
    }

    /// Lays out a type and what it holds by value.
    pub fn lay_out(&mut self, ty: Type, span: Span) -> Checked<()> {
        layout::lay_out(self.program, ty, span).map_err(|fault| self.report_fault(fault))
    }

    /// Refuses to make, copy or step over a value of a struct whose fields only C knows.
    pub fn refuse_opaque(&mut self, ty: Type, span: Span) -> Checked<()> {
        layout::refuse_opaque(ty, span).map_err(|fault| self.report_fault(fault))
    }

    #[inline]
    pub fn depend(&mut self, key: Key, how: Dependency) {
        if self.is_live() && key.0 != ModuleId::PRELUDE && !self.in_prelude() {
            self.dependencies.insert((key, how));
        }
    }

    /// The error for a form whose parts are not as `usage` shows.
    #[cold]
    pub fn malformed(&mut self, form: &Form<'_>, usage: &str) -> Reported {
        let head = form.list().and_then(<[_]>::first).unwrap_or(form);
        let hint = self.misshapen_hint(form).unwrap_or_else(|| format!("write {usage}").into());
        self.error(form.span, format!("this `{head}` is malformed"), hint)
    }
}
