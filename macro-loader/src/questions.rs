//! A macro's questions to the compiler, such as what a type's fields are.
//!
//! Answering may run other macros, or this one, so it cannot be done inside a call. A question that
//! has no answer yet ends the call. The macro is then run again from its start, and is given the
//! answers so far in the order in which it asked.

#![allow(unsafe_code)]

use std::cell::Cell;

use flan_runtime::abi;
use flan_syntax::{Bump, Form};

use crate::forms::{Expansion, ResultReader, copy_in};

/// The most that one use of a macro may ask. Each costs a run.
pub const MAX_QUESTIONS: usize = 1000;

thread_local! {
    /// That of the call that is running on this thread, or null.
    static CURRENT: Cell<*const Dialogue<'static, 'static>> = const { Cell::new(std::ptr::null()) };
}

pub struct Dialogue<'a, 's> {
    /// Those that have not been given yet.
    answers: Cell<&'s [abi::Form]>,
    unanswered: Cell<Option<Result<Form<'a>, String>>>,
    arena: &'a Bump,
    scratch: &'s Bump,
    expansion: Expansion,
}

impl<'a, 's> Dialogue<'a, 's> {
    pub fn new(
        answers: &[Form<'_>],
        arena: &'a Bump,
        scratch: &'s Bump,
        expansion: Expansion,
    ) -> Self {
        let answers = Cell::new(copy_in(answers, scratch));
        Self { answers, unanswered: Cell::new(None), arena, scratch, expansion }
    }

    /// Takes the questions that are asked while `call` runs. That must catch faults.
    pub fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        flan_runtime::answer_macros_with(answer);
        CURRENT.set(std::ptr::from_ref(self).cast());
        let result = call();
        CURRENT.set(std::ptr::null());
        result
    }

    /// The question that ended the call, or what is wrong with it.
    pub fn unanswered(&self) -> Option<Result<Form<'a>, String>> {
        self.unanswered.take()
    }
}

fn answer(question: &abi::Form) -> Option<abi::Form> {
    // SAFETY: `during` borrows it for as long as it is set.
    let dialogue = unsafe { CURRENT.get().as_ref() }?;
    if let [next, rest @ ..] = dialogue.answers.get() {
        dialogue.answers.set(rest);
        return Some(*next);
    }
    // A `defer` may ask again on the way out.
    let first = dialogue.unanswered.take();
    let mut reader = ResultReader::new(dialogue.arena, dialogue.scratch, dialogue.expansion);
    // SAFETY: the macro's call catches faults.
    dialogue.unanswered.set(first.or_else(|| Some(unsafe { reader.copy_out(*question, 0) })));
    None
}
