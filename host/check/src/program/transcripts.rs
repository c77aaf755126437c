//! What the macros in one version of a live function have given.
//!
//! Such a function is checked more than once: for each caller that inlines it, and when it is built again
//! only to be made fast. A macro may read a file or the clock, so each of its calls is run once, and a
//! *transcript* stands for it until a change outdates the function. What the function depends on was
//! recorded by that run, and lasts just as long.

use std::sync::{Arc, Mutex, MutexGuard};

use flan_syntax::{Bump, Form, OwnedForm, Position, Span};
use rustc_hash::FxHashMap;

use super::forms::rewritten;
use super::{DefId, Definition, Program};

/// The transcripts of a definition, which keeps them when it moves within its file.
#[derive(Default)]
pub(super) struct Transcripts(Mutex<Runs>);

/// By the number of the expansion, which the instances of a generic may give to different calls.
type Runs = FxHashMap<u32, Vec<Transcript>>;

/// One run of a macro.
struct Transcript {
    /// Where the definition started then.
    start: Position,
    call_position: Position,
    call: String,
    result: OwnedForm,
}

/// The transcripts that an outdated function had, in case the change is taken back.
pub(super) struct Outdated(Arc<Transcripts>, Runs);

impl Outdated {
    pub fn restore(self) {
        *self.0.runs() = self.1;
    }
}

impl Transcripts {
    fn runs(&self) -> MutexGuard<'_, Runs> {
        self.0.lock().expect("no holder panics")
    }
}

impl Program {
    pub(super) fn outdate_transcripts(&mut self, id: DefId) {
        if let Some(transcripts) = self.definition(id).transcripts.get().cloned() {
            let runs = std::mem::take(&mut *transcripts.runs());
            self.journal.transcripts.push(Outdated(transcripts, runs));
        }
    }
}

impl Definition {
    /// What the macro call with the number `expansion` gave when it was first run. If this is the first
    /// time, `run` runs it.
    pub(crate) fn expansion_of<'a, E>(
        &self,
        call: &Form<'_>,
        expansion: u32,
        arena: &'a Bump,
        run: impl FnOnce() -> Result<Form<'a>, E>,
    ) -> Result<Form<'a>, E> {
        let (transcripts, text) = (self.transcripts.get_or_init(Arc::default), call.to_string());
        let replay = |runs: &Runs| {
            let is_of_call = |it: &&Transcript| {
                it.call == text
                    && self.mover(it.start, self.start())(it.call_position) == call.span.position
            };
            Some(self.result_of(runs.get(&expansion)?.iter().find(is_of_call)?, arena))
        };
        if let Some(result) = replay(&transcripts.runs()) {
            return Ok(result);
        }
        let result = run()?;
        // Another thread may have run it meanwhile, and the first to finish wins.
        let mut runs = transcripts.runs();
        Ok(replay(&runs).unwrap_or_else(|| {
            runs.entry(expansion).or_default().push(Transcript {
                start: self.start(),
                call_position: call.span.position,
                call: text.clone(),
                result: OwnedForm::new(&result),
            });
            result
        }))
    }

    fn result_of<'a>(&self, transcript: &Transcript, arena: &'a Bump) -> Form<'a> {
        let result = transcript.result.to_form(arena);
        if transcript.start == self.start() {
            return result;
        }
        let moved = self.mover(transcript.start, self.start());
        rewritten(&result, arena, &|form| Form {
            span: Span { position: moved(form.span.position), ..form.span },
            ..form
        })
    }
}
