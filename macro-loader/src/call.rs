//! Calls a loaded macro, so that nothing it does can end the compiler.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use flan_linker::Library;
use flan_runtime::abi;
use flan_runtime::guard::{Cause, Failure, Guard};
use flan_syntax::{Bump, Form, Position, Span};

use crate::LoadError;
use crate::confinement::{FORBIDDEN, noting_refusal};
use crate::forms::{self, Expansion, ResultReader};
use crate::questions::{Dialogue, MAX_QUESTIONS};
use crate::watchdog::{self, lock};

/// The most bytes that one call of a macro may allocate.
pub const MAX_MEMORY: usize = 1 << 30;
/// A call that starts this soon after one that ran out of time gets a hundredth of the time, so
/// that a macro with an endless loop and many uses is still refused quickly.
const PROBATION: Duration = Duration::from_millis(100);

type EntryPoint =
    unsafe extern "C" fn(arguments: *const abi::Form, count: usize, result: &mut abi::Form);

/// A loaded macro module. Dropping it unloads it.
pub struct MacroModule {
    entry_point: EntryPoint,
    time_limit: Duration,
    /// When a call last ran out of time. Locked for each call, since calls share the globals.
    last_overrun: Mutex<Option<Instant>>,
    _library: Library,
}

/// One use of a macro.
#[derive(Clone, Copy)]
pub struct Call<'c> {
    pub arguments: &'c [Form<'c>],
    /// Where it is. Forms with no position get this one.
    pub span: Span,
    /// The number that marks the forms from the macro's templates.
    pub expansion: u32,
    pub gensym_seed: u64,
}

enum Outcome<'a> {
    Expansion(Form<'a>),
    Question(Form<'a>),
}

/// Why a macro gave no expansion.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct MacroFailure {
    /// The form that `macro-error` blamed. Any other failure belongs at the call.
    pub span: Option<Span>,
    /// The macro's own words, if there is a `span`.
    pub message: String,
    /// Where the macro's code was, if that is known.
    pub site: Option<Position>,
}

thread_local! {
    static SCRATCH: RefCell<Bump> = RefCell::default();
}

impl MacroModule {
    pub(crate) fn new(library: Library, time_limit: Duration) -> Result<Self, LoadError> {
        let address = library.symbol(abi::MACRO_ENTRY).ok_or(LoadError::NoEntry)?.as_ptr();
        // SAFETY: the compiler gives the entry this type.
        let entry_point = unsafe { mem::transmute::<*mut c_void, EntryPoint>(address) };
        Ok(Self { entry_point, time_limit, last_overrun: Mutex::new(None), _library: library })
    }

    /// Expands a use. All that the macro allocated is freed before this returns. `answer` is given
    /// what the macro asks, and may itself call macros.
    pub fn call<'a>(
        &self,
        call: Call<'_>,
        arena: &'a Bump,
        answer: &mut dyn FnMut(Form<'a>) -> Option<Form<'a>>,
    ) -> Result<Form<'a>, MacroFailure> {
        let mut answers = Vec::new();
        while answers.len() <= MAX_QUESTIONS {
            let answer = match self.run(call, &answers, arena)? {
                Outcome::Expansion(form) => return Ok(form),
                Outcome::Question(question) => answer(question),
            };
            let unanswered = || MacroFailure::at_call("the macro's question has no answer".into());
            answers.push(answer.ok_or_else(unanswered)?);
        }
        Err(MacroFailure::at_call(format!("the macro asked more than {MAX_QUESTIONS} questions")))
    }

    /// Runs the macro to its end, or to the first question that `answers` does not cover.
    fn run<'a>(
        &self,
        Call { arguments, span: call, expansion, gensym_seed }: Call<'_>,
        answers: &[Form<'_>],
        arena: &'a Bump,
    ) -> Result<Outcome<'a>, MacroFailure> {
        let expansion = Expansion { call, number: expansion };
        SCRATCH.with_borrow_mut(|scratch| {
            scratch.reset();
            let arguments = forms::copy_in(arguments, scratch);
            let dialogue = Dialogue::new(answers, arena, scratch, expansion);
            let body = || {
                // No form has this tag, so a macro that stores no result is noticed.
                let mut result = abi::Form { tag: -1, ..abi::Form::default() };
                // SAFETY: the module is loaded, and the guard catches faults.
                unsafe {
                    (self.entry_point)(arguments.as_ptr(), arguments.len(), &mut result);
                    ResultReader::new(arena, scratch, expansion).copy_out(result, 0)
                }
            };
            // SAFETY: the body's frames own nothing.
            let run = || unsafe { Guard::default().scratch(MAX_MEMORY, gensym_seed).run(body) };
            let ((outcome, was_refused), overran) =
                dialogue.during(|| self.in_turn(|| noting_refusal(run)));
            match outcome {
                // Even if it went on, it may not have given what it would in a build.
                _ if was_refused => Err(MacroFailure::at_call(format!("the macro {FORBIDDEN}"))),
                _ if let Some(question) = dialogue.unanswered() => {
                    question.map(Outcome::Question).map_err(MacroFailure::at_call)
                }
                Ok(result) => result.map(Outcome::Expansion).map_err(MacroFailure::at_call),
                Err(failure) => Err(self.explain(failure, overran, expansion)),
            }
        })
    }

    /// Runs `call` alone in this module, and tells whether it ran out of time.
    fn in_turn<T>(&self, call: impl FnOnce() -> T) -> (T, bool) {
        let mut last_overrun = lock(&self.last_overrun);
        let is_suspect = last_overrun.is_some_and(|time| time.elapsed() < PROBATION);
        let limit = if is_suspect { self.time_limit / 100 } else { self.time_limit };
        let (result, overran) = watchdog::within(limit, call);
        if overran {
            *last_overrun = Some(Instant::now());
        }
        (result, overran)
    }

    fn explain(&self, failure: Failure, overran: bool, expansion: Expansion) -> MacroFailure {
        let site = Some(Position(failure.site.0)).filter(|&site| site != Position::NONE);
        let message = match failure.cause {
            Cause::Macro { position, origin, message } => {
                return MacroFailure {
                    span: Some(expansion.span(position, origin)),
                    message,
                    site,
                };
            }
            Cause::Interrupted if overran => {
                format!("the macro did not finish (the time limit is {:?})", self.time_limit)
            }
            Cause::Error { text, .. } => format!("the macro did not handle the error {text}"),
            Cause::Fault(fault) => format!("the macro crashed: {fault}"),
            Cause::Exit(status) => format!("the macro exited with status {status}"),
            other => format!("the macro was {other}"),
        };
        MacroFailure { span: None, message, site }
    }
}

impl MacroFailure {
    fn at_call(message: String) -> Self {
        Self { span: None, message, site: None }
    }
}
