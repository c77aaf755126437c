//! Jobs that look at values: in a frame, by parts, at each frame boundary, or as tests.
//!
//! Each is an ordinary job with a [`Look`]. One that needs a frame's locals goes to the agent twice: first to
//! ask for them, and then, compiled against them, to run.

pub(super) mod ops;
mod watches;

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use flan_runtime::agent::{
    Command, Ending, FrameScope, Manner, Part, Parts, RequestId, Route, Sighting, Task, TestResult,
    Viewpoint, WatchId,
};
use flan_session::{Change, RECENT_NAMES, RecentValue, Request, Scope, Test, ValueType};

use super::client::{Audience, status_of};
use super::jobs::{Job, Phase, dead, finished};
use super::{Daemon, Program, State};
use crate::bencode::{Message, Value};
use crate::tally::{Tally, leak};
use crate::terminal;
use watches::Watches;

/// What a job's expressions are for.
#[derive(Clone, Default)]
pub enum Aim {
    #[default]
    Print,
    /// Only the type is wanted, so nothing is run.
    Type,
    Inspect {
        steps: Vec<String>,
        start: usize,
    },
    Watch(WatchId),
    Test,
    /// The job has no expressions, and changes which functions are traced.
    Trace,
}

#[derive(Default)]
pub struct Look {
    aim: Aim,
    viewpoint: Option<Viewpoint>,
    /// Whether the job is with the agent only to ask what is in scope at the viewpoint.
    pub(super) is_asking: bool,
    /// What is in scope there, once the agent has said.
    frame: Option<FrameScope>,
    /// The types of the values that are still to come.
    types: VecDeque<ValueType>,
    /// The bytes of the next value, to be kept for `*1`.
    bytes: Option<Vec<u8>>,
    tests: Vec<Test>,
    tally: Tally,
    /// Whether watches must be compiled again once it is installed.
    outdates_watches: bool,
}

#[derive(Default)]
pub struct Values {
    /// The last values of each session, latest first. Requests that have no session share theirs.
    recent: BTreeMap<Option<String>, VecDeque<RecentValue>>,
    watches: Watches,
    /// The clients that have traced something.
    tracers: Audience,
}

impl Look {
    pub fn new(aim: Aim, viewpoint: Option<Viewpoint>) -> Self {
        Self { aim, viewpoint, ..Self::default() }
    }

    /// The number of the stop that its frame is in.
    pub fn stop(&self) -> Option<u64> {
        if let Some(Viewpoint::Frame { stop, .. }) = self.viewpoint { Some(stop) } else { None }
    }

    pub fn manner(&self, globals: Vec<(String, usize)>) -> Manner {
        match self.aim.clone() {
            Aim::Print | Aim::Type | Aim::Trace => Manner::Print,
            Aim::Inspect { steps, start } => {
                Manner::Inspect(Route { ty: self.types[0].id, steps, start })
            }
            Aim::Watch(number) => {
                let locals = self.frame.clone().unwrap_or_default().locals;
                Manner::Watch { number, locals }
            }
            Aim::Test => Manner::Test { chosen: (0..self.tests.len()).collect(), globals },
        }
    }
}

impl Job {
    fn session(&self) -> Option<String> {
        self.reply.as_ref()?.session().map(str::to_owned)
    }

    /// Takes what it needs of its staged change. False if that answers it, so that the change is not
    /// to be installed.
    pub(super) fn note_staged(&mut self, change: &mut Change) -> bool {
        let has_code = change.definitions.is_some() && !self.is_refresh();
        self.look.outdates_watches = !matches!(self.look.aim, Aim::Watch(_))
            && (has_code || change.migration.is_some() || self.options.restart_main);
        self.look.types = std::mem::take(&mut change.value_types).into();
        self.look.tests = std::mem::take(&mut change.tests);
        let Some(reply) = &mut self.reply else { return true };
        match self.look.aim {
            Aim::Type => reply.last = Message::of("type", self.look.types[0].to_string()),
            Aim::Trace => {
                reply.last = Message::of("traced", Value::from_iter(change.traced.drain(..)))
            }
            Aim::Print | Aim::Inspect { .. } | Aim::Watch(_) | Aim::Test => {}
        }
        !matches!(self.look.aim, Aim::Type)
    }

    /// Adds what a job that has run to its end says last.
    pub(super) fn conclude_look(&mut self) {
        let (Some(reply), Look { aim, tally, .. }) = (&mut self.reply, &self.look) else { return };
        match *aim {
            Aim::Watch(number) => reply.last = Message::of("watch", number.0 as i64),
            Aim::Test => {
                reply.push_output("out", tally.summary());
                let status =
                    if tally.failed > 0 { status_of(["test-failed"]) } else { Message::default() };
                reply.last = (status.with("passed", tally.passed).with("failed", tally.failed))
                    .with("leaked", tally.leaked);
            }
            Aim::Print | Aim::Type | Aim::Inspect { .. } | Aim::Trace => {}
        }
    }

    fn report_test(&mut self, result: &TestResult) {
        self.forms.pop_front();
        let test = &self.look.tests[result.index];
        let text = self.look.tally.count(test, result);
        let Some(reply) = &mut self.reply else { return };
        let failure = result.failure.as_ref();
        // A failure is where it happened, if that is known.
        let at = failure.and_then(|problem| problem.place.as_ref());
        let (file, line, column) =
            at.map_or((&test.file, test.line, test.column), |at| (&at.file, at.line, at.column));
        reply.push(
            Message::of("test", test.name.as_str())
                .with("outcome", if failure.is_some() { "failed" } else { "passed" })
                .with_some("condition", failure.map(|problem| problem.message.as_str()))
                .with("leaks", Value::from_iter(result.leaks.iter().map(leak)))
                .with("file", file.as_str())
                .with("line", line)
                .with("column", column)
                .with("out", text),
        );
    }
}

impl State {
    /// The scope to compile a job in. If that must first be asked for, this does so, and gives none.
    pub(super) fn scope_for(&mut self, daemon: &Daemon, id: RequestId) -> Option<Scope> {
        let job = self.active.get_mut(&id).expect("only its compiler ends a job that is compiling");
        if let (Some(viewpoint), None) = (job.look.viewpoint, &job.look.frame) {
            match &self.program {
                _ if job.phase == Phase::Cancelled => {
                    self.handle(daemon, [finished(id, Ending::Interrupted)])
                }
                Program::Dead(death) => {
                    self.handle(daemon, [finished(id, Ending::Failed(dead(death)))])
                }
                Program::Merged | Program::Child(_) | Program::Awaited(_) => {
                    (job.phase, job.look.is_asking) = (Phase::Sent(Instant::now()), true);
                    self.command(daemon, Command::Task(id, Task::Scope(viewpoint)));
                }
            }
            return None;
        }
        let is_watched = matches!(job.look.aim, Aim::Watch(_));
        let may_recall = matches!(&job.request, Some(Request::Code { text, .. })
            if RECENT_NAMES.iter().any(|name| text.contains(name)));
        let recent =
            || self.values.recent.get(&job.session()).into_iter().flatten().cloned().collect();
        Some(Scope {
            frame: job.look.frame.clone(),
            is_watched,
            recent: (may_recall && !is_watched).then(recent),
            describes_values: matches!(job.look.aim, Aim::Inspect { .. }),
        })
    }

    /// Queues a job again if it has only been told its scope. Otherwise gives it back.
    pub(super) fn requeue_if_scoped(
        &mut self,
        daemon: &Daemon,
        mut job: Job,
        ending: &Ending,
    ) -> Option<Job> {
        if !std::mem::take(&mut job.look.is_asking) || !matches!(ending, Ending::Done) {
            return Some(job);
        }
        job.phase = Phase::Compiling;
        self.queue.push_front(job);
        daemon.turn.notify_one();
        None
    }

    pub(super) fn note_sighting(&mut self, id: RequestId, sighting: Sighting) {
        let Some(job) = self.active.get_mut(&id) else { return };
        match sighting {
            Sighting::Scope(scope) => job.look.frame = Some(scope),
            Sighting::Bytes(bytes) => job.look.bytes = Some(bytes),
            Sighting::Parts(parts) => {
                job.reply.iter_mut().for_each(|it| it.last = describe_parts(&parts))
            }
            Sighting::Tested(result) => job.report_test(&result),
            Sighting::Halted(_) => {}
        }
    }

    /// Keeps a job's next value for `*1`.
    pub(super) fn remember_value(&mut self, id: RequestId) {
        let Some(job) = self.active.get_mut(&id) else { return };
        let (ty, bytes) = (job.look.types.pop_front(), job.look.bytes.take());
        let session = job.session();
        let is_open = session.as_ref().is_none_or(|session| self.sessions.contains_key(session));
        if let (Aim::Print, Some(ty), true) =
            (&job.look.aim, ty.filter(|ty| !ty.is_unit()), is_open)
        {
            let recent = self.values.recent.entry(session).or_default();
            recent.push_front(RecentValue { ty, bytes });
            recent.truncate(RECENT_NAMES.len());
        }
    }

    pub(super) fn forget_values_of(&mut self, session: &str) {
        self.values.recent.remove(&Some(session.to_owned()));
    }

    /// A call that no evaluation made goes to those who trace, or else to the terminal.
    pub(super) fn show_traced(&mut self, line: String) {
        let message = status_of(["traced"]).with("out", line.as_str());
        if !self.values.tracers.tell(|client| client.tell_output(&message)) {
            terminal::say(line.trim_end());
        }
    }
}

fn describe_parts(Parts { type_name, summary, count, start, listed }: &Parts) -> Message {
    let part = |Part { step, type_name, value }: &Part| {
        Message::of("step", step.as_str())
            .with("type", type_name.as_str())
            .with("value", value.as_str())
    };
    let number = |number: usize| i64::try_from(number).unwrap_or(i64::MAX);
    Message::of("type", type_name.as_str())
        .with("summary", summary.as_str())
        .with("count", number(*count))
        .with("start", number(*start))
        .with("parts", Value::from_iter(listed.iter().map(part)))
}
