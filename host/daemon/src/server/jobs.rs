//! Jobs: the requests that need the compiler or the program's thread, from queue to agent.
//!
//! A change is a transaction over both. It is staged in the compiler, and stays so until the agent
//! has installed or refused it; only then can the next be compiled. Its expressions may run on.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use flan_runtime::agent::{self, Command, Ending, Event, Place, Problem, RequestId, Task, Timings};
use flan_session::{Change, Live, Request, Saved, Sent};
use flan_syntax::Report;
use parking_lot::MutexGuard;

use super::child::Child;
use super::client::Reply;
use super::values::Look;
use super::{Daemon, Program, State};

/// How long a task waits for the program's thread before its sender is told.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Job {
    /// None for what the daemon does unasked. The terminal hears of that.
    pub reply: Option<Reply>,
    /// What to compile, until it is installed.
    pub request: Option<Request>,
    /// Where its code starts, for a refusal that has no place of its own.
    pub place: Option<Place>,
    pub options: Options,
    pub look: Look,
    /// The saved files that it applies.
    pub saved: Vec<PathBuf>,
    /// What those do to the program's definitions.
    pub summary: Saved,
    /// What to compile instead, if this is a restart and those saves are refused.
    pub without_saves: Option<Request>,
    /// Whether it leaves the pending saves alone, as that second try and a refresh do.
    pub leaves_saves: bool,
    /// The forms whose values have yet to be sent.
    pub forms: VecDeque<Sent>,
    pub compile_times: Vec<(&'static str, Duration)>,
    /// What the compiler has to say of the change, if it is installed.
    pub notes: Vec<String>,
    pub warnings: Report,
    pub phase: Phase,
    /// Whether it has had to wait for the program to leave the break loop.
    pub was_parked: bool,
    /// Whether it was interrupted while the agent had it. The agent may have ended it just before in
    /// a way that would have it parked or queued again, which must then not happen.
    pub is_cancelled: bool,
    /// Whether the program has been interrupted to let it in, for a restart that is behind it.
    pub was_hurried: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub break_on_failure: bool,
    pub restart_main: bool,
    pub one_expression: bool,
    /// Whether its purpose is to leave by a restart.
    pub invokes_restart: bool,
    /// Whether it is an `interrupt`, which has nothing to do if it ends as `Done`.
    pub interrupts: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Compiling,
    /// It was interrupted while the compiler had it.
    Cancelled,
    /// It went to the agent at this time, and may not have begun.
    Sent(Instant),
    /// Its sender knows that it waits for a frame boundary.
    Waiting,
    Running,
    NeedsInput,
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Commit { has_emptied_cells: bool },
    Rollback,
}

impl Job {
    pub fn new(reply: Option<Reply>, request: Request, options: Options) -> Self {
        let place = match &request {
            &Request::Code { ref file, line, column, .. } => {
                file.clone().map(|file| Place { file, line, column })
            }
            _ => None,
        };
        Self { reply, request: Some(request), place, options, ..Self::default() }
    }

    /// One that goes straight to the agent.
    pub fn sent(reply: Option<Reply>, options: Options) -> Self {
        Self { reply, options, phase: Phase::Sent(Instant::now()), ..Self::default() }
    }
}

impl Daemon {
    /// Queues a job, and compiles it on this thread if its turn has already come.
    pub(super) fn submit(&'static self, mut job: Job) {
        let mut state = self.state.lock();
        let ahead = state.transaction.and_then(|id| state.active.get(&id));
        if ahead.is_some_and(|ahead| ahead.phase == Phase::Waiting) {
            job.say_waiting();
        }
        state.queue.push_back(job);
        state.clear_the_way(self);
        if state.queue.len() == 1 && state.transaction.is_none() {
            self.compile_next(state);
        }
    }

    /// Enters `main` again, with any save that is pending.
    pub(super) fn restart_main(&'static self, reply: Reply) {
        let options = Options { restart_main: true, ..Options::default() };
        self.submit(Job::new(Some(reply), Request::Saves, options));
    }

    /// Compiles the jobs that had to queue.
    pub(super) fn work(&'static self) {
        loop {
            let mut state = self.state.lock();
            let must_wait =
                |state: &mut State| state.transaction.is_some() || state.queue.is_empty();
            self.turn.wait_while(&mut state, must_wait);
            self.compile_next(state);
        }
    }

    /// Asks the agent about each task that was sent [`PATIENCE`] ago. This never sleeps for longer than
    /// that, so sending a task need not wake it.
    pub(super) fn remind(&self) {
        loop {
            let mut state = self.state.lock();
            let (mut overdue, mut pause) = (Vec::new(), PATIENCE);
            for (&id, job) in &mut state.active {
                let Phase::Sent(since) = job.phase else { continue };
                match PATIENCE.checked_sub(since.elapsed()) {
                    Some(left) => pause = pause.min(left),
                    None => {
                        // The agent answers only if the task has not begun.
                        job.phase = Phase::Running;
                        overdue.push(id);
                    }
                }
            }
            overdue.into_iter().for_each(|id| state.command(self, Command::Inquire(id)));
            drop(state);
            thread::sleep(pause);
        }
    }

    /// The compiler, told what became of its last change.
    pub(super) fn compiler(&self) -> MutexGuard<'_, Live> {
        let mut live = self.live.lock();
        let verdict = self.state.lock().verdict.take();
        match verdict {
            Some(Verdict::Commit { has_emptied_cells }) => {
                if has_emptied_cells {
                    live.forget_spent_cells();
                }
                live.commit();
            }
            Some(Verdict::Rollback) => live.rollback(),
            None => {}
        }
        if let Some(finished) = self.state.lock().start_stopped.take() {
            live.start_stopped(finished);
        }
        live
    }

    /// Gives a whole program to a new agent.
    pub(super) fn launch(&'static self, program: Change, enter_main: bool) -> Result<(), Report> {
        let mut state = self.state.lock();
        if let Some(host) = &self.settings.host {
            host.start(self)?;
            state.program = Program::Awaited(Vec::new());
        } else if self.settings.two_process {
            state.program = Program::Child(Child::start(self)?);
        }
        if state.stop.is_some() {
            state.handle(self, [Event::Resumed]);
        }
        let change = agent::Change {
            definitions: program.definitions,
            types: program.types,
            restart_main: enter_main && self.settings.host.is_none(),
            ..agent::Change::default()
        };
        state.start_task(self, None, Task::Apply(Box::new(change)));
        Ok(())
    }

    pub(super) fn compile_next(&'static self, mut state: MutexGuard<'_, State>) {
        let Some(job) = state.next_job() else { return };
        let (request, options) = (job.request.clone().expect("it was queued"), job.options);
        let id = state.add(job);
        state.transaction = Some(id);
        let needs_child = options.restart_main && matches!(state.program, Program::Dead(_));
        drop(state);
        let is_idle = !self.settings.two_process && agent::expect_task();

        let mut live = self.compiler();
        live.note_idleness(is_idle);
        let Some(scope) = self.state.lock().scope_for(self, id) else { return };
        let takes_saves = options.restart_main || matches!(request, Request::Saves);
        let sources = if takes_saves { live.source_paths() } else { Vec::new() };
        let saved = {
            let State { saves, active, .. } = &mut *self.state.lock();
            let job = active.get_mut(&id).expect("only its compiler ends a job that is compiling");
            saves.hand_to(job, &request, &sources);
            job.saved.clone()
        };
        let staged = compile(|| {
            if needs_child {
                self.launch(live.rebuild()?, false)?;
            }
            live.look_from(scope);
            live.stage(&saved, request, options.restart_main)
        });
        let mut state = self.state.lock();
        if let Some(job) = state.active.get_mut(&id).filter(|_| needs_child) {
            // A host that has just started must be left to go on.
            job.options.restart_main &= self.settings.host.is_none();
        }
        state.dispatch(self, id, staged);
    }
}

/// Code that is from no file.
pub fn unplaced(text: String) -> Request {
    Request::Code { text, file: None, line: 1, column: 1 }
}

/// Runs the compiler. A fault of its own must not take the program's state with it.
pub fn compile<T>(work: impl FnOnce() -> Result<T, Report>) -> Result<T, Report> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Report::plain("the compiler failed on this code, which is a bug in Flan"))
    })
}

impl State {
    /// Gives the agent a task that needs no compiling.
    pub(super) fn start_task(&mut self, daemon: &Daemon, reply: Option<Reply>, task: Task) {
        let id = self.add(Job::sent(reply, Options::default()));
        self.command(daemon, Command::Task(id, task));
    }

    /// Ends the transaction, if it is this job's.
    pub(super) fn settle(&mut self, daemon: &Daemon, id: RequestId, verdict: Verdict) {
        if self.transaction == Some(id) {
            (self.transaction, self.verdict) = (None, Some(verdict));
            if !self.queue.is_empty() {
                daemon.turn.notify_one();
            }
        }
    }

    pub(super) fn add(&mut self, job: Job) -> RequestId {
        let id = self.new_request_id();
        self.active.insert(id, job);
        id
    }

    /// The index in the queue of the first job that restarts `main`.
    pub(super) fn queued_restart(&self) -> Option<usize> {
        self.queue.iter().position(|job| job.options.restart_main)
    }

    /// The transaction may wait for ever for a frame boundary. This keeps it from holding up the jobs
    /// that need not wait with it.
    pub(super) fn clear_the_way(&mut self, daemon: &Daemon) {
        let (Some(id), restart) = (self.transaction, self.queued_restart()) else { return };
        let waiting = self.active.get_mut(&id).filter(|job| job.phase == Phase::Waiting);
        let Some(job) = waiting.filter(|_| !self.queue.is_empty()) else { return };
        let give_way = Command::Cancel { id, may_stop: false };
        if job.is_refresh() || job.renews_watch() {
            // Nobody has asked for these, and they are made again later.
            self.command(daemon, give_way);
            self.note_slow_code(daemon);
        } else if let (Some(restart), None) = (restart, &job.reply) {
            // The restart brings along this save, and those that are queued before it.
            let mut before_it = 0..restart;
            self.queue.retain(|job| before_it.next().is_none() || job.reply.is_some());
            self.command(daemon, give_way);
        } else if restart.is_some() && !job.options.restart_main && daemon.settings.host.is_none() {
            // A client's request keeps its turn, and the break loop serves it. The agent does not
            // need this for a restart that it has, nor in a host, where it waits only so long.
            if !std::mem::replace(&mut job.was_hurried, true) {
                let unanswered = self.new_request_id();
                self.command(daemon, Command::Interrupt(unanswered));
            }
        }
    }

    /// Sends a staged change to the agent, or ends its job if it goes no further.
    fn dispatch(&mut self, daemon: &Daemon, id: RequestId, staged: Result<Change, Report>) {
        if staged.as_ref().is_ok_and(|change| !change.broken_premises.is_empty()) {
            self.last_change = id;
        }
        if staged.as_ref().is_ok_and(|change| change.leaves_slow_code) {
            self.note_slow_code(daemon);
        }
        let job = self.active.get_mut(&id).expect("only its compiler ends a job that is compiling");
        let options = job.options;
        let staged = staged.and_then(|change| match change.forms[..] {
            [Sent::Expression(_)] => Ok(change),
            _ if options.one_expression => Err(Report::plain("this op takes one expression")),
            _ => Ok(change),
        });
        let mut change = match staged {
            Ok(change) => change,
            Err(report) => {
                let job = self.active.remove(&id).expect("it was just found");
                self.settle(daemon, id, Verdict::Rollback);
                self.settle_watch(daemon, &job, Err(&report));
                self.end_job(daemon, job, None, |job| job.reject(&report));
                self.renew_watch(daemon);
                return self.update_hold(daemon);
            }
        };

        let is_to_be_applied = job.note_staged(&mut change);
        let expression_count =
            change.forms.iter().filter(|form| matches!(form, Sent::Expression(_))).count();
        job.forms = change.forms.into();
        job.compile_times = change.timings;
        job.summary = change.saved;
        job.notes.extend(change.notes);
        job.warnings = change.warnings;
        let runs_code = expression_count > 0 || options.restart_main;
        let events = match &self.program {
            _ if job.phase == Phase::Cancelled => vec![finished(id, Ending::Interrupted)],
            _ if !is_to_be_applied => vec![finished(id, Ending::Done)],
            Program::Dead(death) if runs_code => vec![finished(id, Ending::Failed(dead(death)))],
            Program::Dead(_) => {
                let note = "the program is not running: `restart-main` starts it with this change";
                vec![
                    Event::Note(id, note.into()),
                    Event::Installed { id, has_emptied_cells: false },
                    finished(id, Ending::Done),
                ]
            }
            _ if !runs_code && change.definitions.is_none() && change.migration.is_none() => {
                vec![Event::Installed { id, has_emptied_cells: false }, finished(id, Ending::Done)]
            }
            _ => {
                job.phase = Phase::Sent(Instant::now());
                let change = agent::Change {
                    definitions: change.definitions,
                    published: change.published,
                    broken_premises: change.broken_premises,
                    types: change.types,
                    migration: change.migration,
                    expressions: change.expressions,
                    expression_count,
                    manner: job.look.manner(change.globals),
                    stop: job.look.stop(),
                    capture: job.reply.is_some(),
                    break_on_failure: options.break_on_failure,
                    restart_main: options.restart_main,
                };
                return self.command(daemon, Command::Task(id, Task::Apply(Box::new(change))));
            }
        };
        self.handle(daemon, events);
    }
}

/// What the agent would have reported, for a job that the daemon ends by itself.
pub fn finished(id: RequestId, ending: Ending) -> Event {
    Event::Finished(id, ending, Timings::default())
}

/// Why a program that has died cannot run code.
pub fn dead(death: &str) -> Problem {
    Problem::new("ProgramDied", format!("{death}; `restart-main` starts it again"))
}
