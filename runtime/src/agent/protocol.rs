//! What the daemon and the agent say to each other. It is the same in one process and in two.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::RegistryKey;
use super::observing::{Findings, Observation};
use super::values::{Manner, Sighting, Viewpoint, WatchId};
use crate::migrate::FieldDefault;
use crate::storage::{TypeId, TypeTable};

/// Joins a command to the events that answer it. The last of those is [`Event::Finished`].
pub type RequestId = u64;

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Waits for the program's thread to reach a frame boundary, the break loop or idleness.
    Task(RequestId, Task),
    /// Ends that task, begun or not. If it `may_stop`, and asked to, it stops in the break loop.
    Cancel { id: RequestId, may_stop: bool },
    /// Interrupts whatever is running. It finishes at once: as `Interrupted`, if anything was.
    Interrupt(RequestId),
    /// Asks for [`Event::Waiting`], if that task has not begun.
    Inquire(RequestId),
    /// Says whether a change is sure to come, which the next frame boundary, or the next entry of
    /// `main`, should wait for.
    Hold(bool),
    /// Answers [`Event::NeedInput`]. No bytes is the end of the input.
    Input(Vec<u8>),
    /// Waits for nothing, and is answered by [`Event::Observed`] alone.
    Observe(RequestId, Observation),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    Apply(Box<Change>),
    /// Prints the locals of an entry of the backtrace of the [`Stop`] with that number.
    Locals {
        stop: u64,
        frame: usize,
    },
    /// Tells what an expression could see from there.
    Scope(Viewpoint),
    Unwatch(WatchId),
    /// Takes one of the restarts of the [`Stop`] with that number. It has no parameters.
    Restart {
        stop: u64,
        index: usize,
    },
    /// Moves the break loop to one of the `threads` of the [`Stop`] with that number.
    Switch {
        stop: u64,
        thread: u64,
    },
}

/// Compiled code to install and to run.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Change {
    /// A linked module. The first that an agent is sent is the program.
    #[serde(with = "serde_bytes")]
    pub definitions: Option<Vec<u8>>,
    /// The keys of the cells that `definitions` writes.
    pub published: Vec<RegistryKey>,
    /// Those of running code's [guards](super::guards) that it makes untrue.
    pub broken_premises: Vec<u64>,
    /// The types that it names, and that no earlier change has described.
    pub types: TypeTable,
    pub migration: Option<Migration>,
    /// A linked module of `expression_count` thunks.
    #[serde(with = "serde_bytes")]
    pub expressions: Option<Vec<u8>>,
    pub expression_count: usize,
    pub manner: Manner,
    /// The number of the [`Stop`] whose frame they use. They do not run once that is left.
    pub stop: Option<u64>,
    /// Whether its code's standard streams are the requester's rather than the terminal's.
    pub capture: bool,
    /// Whether an expression that fails stops in the break loop.
    pub break_on_failure: bool,
    /// Whether `main` is unwound first and entered again afterwards.
    pub restart_main: bool,
}

/// A change to the layout of data that the program may hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Migration {
    /// Every global, changed or not: any of them may point into one that changes.
    pub globals: Vec<GlobalLayout>,
    pub constants: Vec<ConstantLayout>,
    /// These three are as in [`Request`](crate::migrate::Request).
    pub types: Vec<(TypeId, Option<TypeId>)>,
    pub cast_targets: Vec<String>,
    pub shown_to_c: Vec<String>,
    pub defaults: Vec<DefaultValue>,
    pub stale: Stale,
    /// The key of each stale entry, with words that follow "holds a Fn that".
    pub stale_fns: Vec<(RegistryKey, String)>,
    pub heirs: Vec<Heir>,
    /// Whether initialisers run after it, which may change the data and then undo it by failing.
    pub has_initialisers: bool,
    /// Whether a local of a function that can wait has another type than it had.
    pub retypes_locals: bool,
}

/// Tells the code that can reach an old layout.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stale {
    /// The assumptions that no longer hold, in order.
    pub assumptions: Vec<u64>,
    /// The keys of the Fn entries that go on leading to such code.
    pub entries: Vec<RegistryKey>,
    /// The keys of the cells that hold such code, but for those that `entries` can reach. Once values
    /// have moved, no frame can call them either, so they are emptied.
    pub spent_cells: Vec<RegistryKey>,
}

/// A function that has taken another's place, with another signature.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heir {
    /// The keys of their Fn entries.
    pub old: RegistryKey,
    pub new: RegistryKey,
    /// The type of the new one.
    pub ty: TypeId,
}

impl Stale {
    /// Whether code with these assumptions can.
    pub fn includes(&self, assumptions: &[u64]) -> bool {
        assumptions.iter().any(|it| self.assumptions.binary_search(it).is_ok())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DefaultValue {
    pub value: FieldDefault,
    /// What is yet to be written in its bytes, by offset.
    pub addresses: Vec<(usize, Lasting)>,
}

/// Something of the registry's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Lasting {
    Bytes(Vec<u8>),
    /// The Fn value with this key.
    Entry(RegistryKey),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConstantLayout {
    pub global: GlobalLayout,
    /// A constant's key changes with its layout.
    pub new_key: RegistryKey,
    /// Whether the change's installer gives it a value.
    pub is_replaced: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GlobalLayout {
    pub key: RegistryKey,
    pub name: String,
    pub old: TypeId,
    /// Absent if its layout stays.
    pub new: Option<TypeId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Waiting(RequestId),
    /// The change's definitions are in place. A request that finishes without this changed none.
    Installed {
        id: RequestId,
        /// Whether its [`Stale::spent_cells`] have been emptied.
        has_emptied_cells: bool,
    },
    /// Something that the requester should know, as a sentence.
    Note(RequestId, String),
    Output(RequestId, Stream, String),
    NeedInput(RequestId),
    /// The next expression's printed value.
    Value(RequestId, String),
    Locals(RequestId, Vec<Variable>),
    Seen(RequestId, Box<Sighting>),
    /// A line about a call of a traced function, which no evaluation made.
    Traced(String),
    /// A watch has another value, or fails.
    Watched(WatchId, Result<String, String>),
    Observed(RequestId, Findings),
    Finished(RequestId, Ending, Timings),
    /// The innermost break loop is now this one.
    Stopped(Stop),
    /// It is the same one, but a save has moved the lines of its frames, or its `threads` differ.
    Moved(Stop),
    /// Another thread needs a restart, besides those that the stop lists.
    AlsoFailed(ThreadSummary),
    /// The program has stopped in the middle of this request, on another thread. It says so in words.
    HeldUp(RequestId, String),
    /// The program's start has stopped after so many of its initialisers, or else has run them all.
    StartStopped(Option<usize>),
    /// The last break loop has been left.
    Resumed,
    /// Something for the terminal, as a sentence.
    Notice(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ending {
    Done,
    Interrupted,
    /// A restart outside the request took control.
    Transferred,
    Failed(Problem),
}

/// How long the agent spent on each part of a change.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Timings {
    pub wait: Duration,
    pub load: Duration,
    pub migrate: Duration,
    pub install: Duration,
    pub run: Duration,
}

/// Why code stopped, or why a task was refused.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Problem {
    /// One word: the condition's type, or the kind of fault or refusal.
    pub kind: String,
    pub message: String,
    pub place: Option<Place>,
    /// Innermost first.
    pub backtrace: Vec<Frame>,
    /// How many frames are left out of the middle of a very long backtrace.
    pub omitted_frames: usize,
}

impl Problem {
    /// The kind of a refusal that `restart-main` gets past.
    pub const RESTART_NEEDED: &str = "RestartNeeded";
    /// The kind of one that the program's data is the cause of.
    pub const MIGRATION_REFUSED: &str = "MigrationRefused";

    pub fn new(kind: &str, message: impl ToString) -> Self {
        Self { kind: kind.to_owned(), message: message.to_string(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

impl Place {
    /// Whether it is in one of the modules that come with Flan.
    pub fn is_in_library(&self) -> bool {
        self.file.starts_with("std:")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    pub place: Option<Place>,
}

/// One level of the break loop.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stop {
    /// Tells it from every earlier stop, so that a late command cannot act on the wrong one.
    pub number: u64,
    /// 1, unless it is inside another.
    pub level: usize,
    pub problem: Problem,
    pub restarts: Vec<Restart>,
    /// The number of the thread whose stack and restarts these are. It runs the evaluations.
    pub thread: u64,
    /// That one, `main`'s, and every other that is inside Flan code, in order.
    pub threads: Vec<ThreadSummary>,
}

/// One thread of a program that has stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadSummary {
    pub number: u64,
    /// The function that it was started in.
    pub name: String,
    pub state: ThreadState,
    /// Its innermost frame in the program's own code, or else in any.
    pub frame: Option<Frame>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ThreadState {
    /// It needs a restart. This is its condition.
    Failed(String),
    /// It goes on when no thread needs a restart.
    Paused,
    /// It pauses when it comes back to Flan code.
    InC,
    /// It is finishing a request, or an evaluation has started it since the stop.
    Running,
    /// `main`'s thread has nothing to run.
    Idle,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restart {
    pub name: String,
    /// The name and the type of each.
    pub parameters: Vec<(String, String)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub type_name: String,
    pub value: String,
}
