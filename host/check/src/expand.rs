//! Macro expansion. Compiling and running a macro is left to a [`MacroCompiler`].

use std::sync::Arc;

use flan_syntax::{Bump, Diagnostic, Form, Kind, Position, Span};

use crate::checker::{Checked, Checker};
use crate::names::Meaning;
use crate::program::{TOP_LEVEL_SEED, is_never_a_macro_call, quotes_within};
use crate::{Declaration, DefId, DefKind, Definition, ModuleId, Program};

/// Builds a macro, with all that it calls, into something that can be run.
pub trait MacroCompiler: Send + Sync {
    fn compile(
        &self,
        program: &Program,
        definition: &Definition,
    ) -> Result<Arc<dyn Macro>, Vec<Diagnostic>>;
}

pub trait Macro: Send + Sync {
    fn expand<'a>(
        &self,
        call: MacroCall<'_>,
        arena: &'a Bump,
        answer: Answerer<'_, 'a>,
    ) -> Result<Form<'a>, MacroFailure>;

    /// Every definition whose code it holds.
    fn reaches(&self) -> &[DefId];
}

/// Answers what a macro asks, or has reported why it cannot. It may run other macros.
pub type Answerer<'f, 'a> = &'f mut dyn FnMut(Form<'a>) -> Option<Form<'a>>;

pub struct MacroCall<'f> {
    pub arguments: &'f [Form<'f>],
    pub span: Span,
    /// The number for the spans of the forms that it makes.
    pub expansion: u32,
    /// Keeps its fresh symbols apart from those of every other expansion that they could meet.
    pub gensym_seed: u64,
}

pub struct MacroFailure {
    pub message: String,
    /// The form that the macro blames, if it is not the call.
    pub span: Option<Span>,
    /// Where the macro's code was.
    pub site: Option<Position>,
}

/// How many times in a row a macro call may expand to another.
const MAX_STEPS: usize = 10_000;
/// How many forms all the expansions within one definition may produce.
const MAX_SIZE: usize = 5_000_000;

fn size_of(form: &Form<'_>) -> usize {
    1 + form.items().unwrap_or_default().iter().map(size_of).sum::<usize>()
}

impl<'a> Checker<'a> {
    /// The macro that a form calls, if it calls one.
    fn macro_of(&mut self, form: &Form<'_>) -> Checked<Option<&'a Definition>> {
        let Some([head @ Form { kind: Kind::Symbol(name), .. }, ..]) = form.list() else {
            return Ok(None);
        };
        Ok(match self.meaning(*name, head.span)? {
            Some(Meaning::Definition(found)) if found.kind == DefKind::Macro => {
                self.callable_local(*name, head.span)?.is_none().then_some(found)
            }
            _ => None,
        })
    }

    /// Expands a form until it is not a macro call.
    pub(crate) fn expanded(&mut self, form: &'a Form<'a>) -> Checked<&'a Form<'a>> {
        match self.macro_of(form)? {
            Some(definition) => self.expand(form, definition),
            None => Ok(form),
        }
    }

    /// Expands a call of `definition` until it is not a macro call.
    pub(crate) fn expand(
        &mut self,
        call: &'a Form<'a>,
        definition: &'a Definition,
    ) -> Checked<&'a Form<'a>> {
        if let Some(&known) = self.expanded.get(&std::ptr::from_ref(call)) {
            return known;
        }
        let result = self.expand_repeatedly(call, definition);
        self.expanded.insert(call, result);
        result
    }

    fn expand_repeatedly(
        &mut self,
        call: &'a Form<'a>,
        mut definition: &'a Definition,
    ) -> Checked<&'a Form<'a>> {
        let mut form = call;
        for _ in 0..MAX_STEPS {
            form = self.expand_once(form, definition)?;
            match self.macro_of(form)? {
                Some(next) => definition = next,
                None => return Ok(form),
            }
        }
        Err(self.endless(call, definition, format!("{MAX_STEPS} steps")))
    }

    fn expand_once(
        &mut self,
        form: &'a Form<'a>,
        definition: &'a Definition,
    ) -> Checked<&'a Form<'a>> {
        if self.expanded_size > MAX_SIZE {
            return Err(self.already_reported());
        }
        let Declaration::Function(signature) = self.declaration(definition.id, form.span)? else {
            unreachable!("a macro has a signature")
        };
        let fixed = signature.parameters.len() - usize::from(signature.variadic);
        self.arity(form, definition, fixed, signature.variadic)?;
        let compiled =
            self.program.compiled_macro(definition).map_err(|errors| self.inherit(&errors))?;

        let expansion = self.add_expansion(definition.name, form.span);
        let (user, arena) = (self.definition, self.arena);
        // The prelude's macros always give the same.
        let may_differ = self.is_live()
            && user.kind == DefKind::Function
            && definition.module != ModuleId::PRELUDE;
        let mut run = || self.run_macro(&*compiled, definition, form, expansion);
        let result =
            if may_differ { user.expansion_of(form, expansion, arena, run)? } else { run()? };
        self.expanded_size += size_of(&result);
        if self.expanded_size > MAX_SIZE {
            return Err(self.endless(form, definition, format!("{MAX_SIZE} forms")));
        }
        Ok(self.arena.alloc(result))
    }

    fn run_macro(
        &mut self,
        compiled: &dyn Macro,
        definition: &Definition,
        form: &'a Form<'a>,
        expansion: u32,
    ) -> Checked<Form<'a>> {
        let (name, arguments) = (definition.name, &form.list().expect("a call is a list")[1..]);
        // Symbols that are made at the top level meet those of other forms, and are renamed for that.
        let is_top_level = self.definition.kind == DefKind::Expression;
        let gensym_seed = u64::from(expansion) + if is_top_level { TOP_LEVEL_SEED } else { 0 };
        let call = MacroCall { arguments, span: form.span, expansion, gensym_seed };
        let (arena, mut unanswered) = (self.arena, None);
        let result = compiled.expand(call, arena, &mut |question| {
            let answer = self.nested(form.span, |it| it.answer(question, form.span, expansion));
            answer.inspect_err(|&reported| unanswered = Some(reported)).ok()
        });
        unanswered.map_or(Ok(()), Err)?;
        result.map_err(|MacroFailure { message, span, site }| {
            let error = self
                .diagnostic(span.unwrap_or(form.span), message)
                .with_note(
                    site.unwrap_or(definition.position),
                    format!("while running the macro `{name}`"),
                )
                .with_hint(format!("check this use of `{name}`, or the macro itself"));
            self.report(error)
        })
    }

    fn endless(
        &mut self,
        call: &Form<'_>,
        definition: &Definition,
        limit: String,
    ) -> crate::checker::Reported {
        self.give_up_expanding();
        let message = format!("the macro `{}` is still expanding after {limit}", definition.name);
        let error = self
            .diagnostic(call.span, message)
            .with_note(definition.position, "it is defined here")
            .with_hint("a recursive macro needs a case that does not recurse");
        self.report(error)
    }

    /// After a limit is passed, so that a macro that branches does not pass it in every branch.
    pub(crate) fn give_up_expanding(&mut self) {
        self.expanded_size = MAX_SIZE + 1;
    }

    fn expanded_throughout(&mut self, form: &'a Form<'a>, quoted: u32) -> Checked<Form<'a>> {
        let form =
            if quoted > 0 || is_never_a_macro_call(form) { form } else { self.expanded(form)? };
        let Some(items) = form.items() else { return Ok(*form) };
        let quoted = quotes_within(form, quoted);
        let items = self.nested(form.span, |checker| {
            items
                .iter()
                .map(|item| checker.expanded_throughout(item, quoted))
                .collect::<Checked<Vec<_>>>()
        })?;
        Ok(form.with_items(self.arena.alloc_slice_copy(&items)))
    }
}

impl Program {
    /// A top-level form's text with every macro call in it expanded.
    pub fn expansion(&self, form: &Definition) -> Result<String, Vec<Diagnostic>> {
        let arena = Bump::new();
        let mut checker = Checker::new(self, form, &arena);
        let expanded = checker.read().and_then(|form| checker.expanded_throughout(form, 0));
        expanded.map(|form| format!("{form:#}")).map_err(|_| checker.errors)
    }
}
