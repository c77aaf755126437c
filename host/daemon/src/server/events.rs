//! Turning what the agent reports into replies, and into lines on the terminal.

use std::time::Duration;

use flan_runtime::agent::{
    Ending, Event, Frame, Problem, RequestId, Restart, Stop, Stream, ThreadState, ThreadSummary,
    Timings, Variable,
};
use flan_session::Sent;
use flan_syntax::Report;

use super::client::status_of;
use super::jobs::{self, Job, Phase, Verdict};
use super::{Daemon, Program, State};
use crate::bencode::{Message, Value};
use crate::{describe, terminal};

impl Daemon {
    pub(super) fn handle(&self, events: Vec<Event>) {
        self.state.lock().handle(self, events);
    }

    /// The child has gone, so nothing that it was given will be answered.
    pub(super) fn mourn(&self, death: String) {
        let mut state = self.state.lock();
        let problem = jobs::dead(&death);
        let restarts = vec![Restart { name: "restart-main".into(), parameters: Vec::new() }];
        let stop = Stop { level: 1, problem: problem.clone(), restarts, ..Stop::default() };
        let mut events = vec![Event::Stopped(stop)];
        for (&id, job) in &state.active {
            if !matches!(job.phase, Phase::Compiling | Phase::Cancelled) {
                events.push(jobs::finished(id, Ending::Failed(problem.clone())));
            }
        }
        state.observers.mourn(&death);
        state.program = Program::Dead(death);
        state.handle(self, events);
    }
}

impl State {
    /// Each client gets all that these events mean for it in one write.
    pub(super) fn handle(&mut self, daemon: &Daemon, events: impl IntoIterator<Item = Event>) {
        for event in events {
            match event {
                Event::Waiting(id) => {
                    self.update(id, |job| {
                        job.phase = Phase::Waiting;
                        job.say_waiting();
                    });
                    self.queue.iter_mut().for_each(Job::say_waiting);
                    self.clear_the_way(daemon);
                }
                Event::Installed { id, has_emptied_cells } => {
                    self.settle(daemon, id, Verdict::Commit { has_emptied_cells });
                    self.outdate_watches_after(id);
                    self.installed(id);
                }
                Event::Note(id, note) => self.update(id, |job| job.note(&note)),
                Event::Output(id, stream, text) => self.update(id, |job| job.output(stream, text)),
                Event::NeedInput(id) => self.need_input(daemon, id),
                Event::Value(id, value) => {
                    self.remember_value(id);
                    self.update(id, |job| {
                        job.forms.pop_front();
                        job.push(Message::of("value", value));
                        job.push_definitions();
                    });
                }
                Event::Seen(id, sighting) => self.note_sighting(id, *sighting),
                Event::Observed(id, findings) => self.observers.answer(id, findings),
                Event::Traced(line) => self.show_traced(line),
                Event::Watched(number, value) => self.show_watched(number, value),
                Event::Locals(id, locals) => self.update(id, |job| {
                    if let Some(reply) = &mut job.reply {
                        let locals = Value::from_iter(locals.into_iter().map(local));
                        reply.last = Message::of("locals", locals);
                    }
                }),
                Event::Finished(id, ending, timings) => self.finished(daemon, id, ending, timings),
                Event::Stopped(stop) => self.change_stop(daemon, Some(stop)),
                Event::Moved(stop) => self.stop = Some(stop),
                Event::AlsoFailed(thread) => self.add_failure(daemon, thread),
                Event::HeldUp(id, why) => self.update(id, |job| job.say_parked(&why)),
                Event::StartStopped(finished) => self.start_stopped = Some(finished),
                Event::Resumed => {
                    self.change_stop(daemon, None);
                    self.retry_failed_watches();
                }
                Event::Notice(notice) => terminal::say(notice),
            }
        }
        self.renew_watch(daemon);
        self.update_hold(daemon);
        self.flush();
    }

    /// The reply to `break-state`.
    pub(super) fn break_state(&self) -> Message {
        let Some(stop) = &self.stop else {
            let nothing = || Value::List(Vec::new());
            return Message::of("stopped", false)
                .with("restarts", nothing())
                .with("backtrace", nothing())
                .with("threads", nothing());
        };
        let names = stop.restarts.iter().map(|restart| restart.name.as_str());
        Message::of("stopped", true)
            .with("level", stop.level as i64)
            .with("condition", stop.problem.message.as_str())
            .with("restarts", Value::from_iter(names))
            .with(
                "restart-parameters",
                Value::from_iter(stop.restarts.iter().map(describe::parameters)),
            )
            .with("backtrace", Value::from_iter(stop.problem.backtrace.iter().map(frame)))
            .with("thread", stop.thread as i64)
            .with("threads", Value::from_iter(stop.threads.iter().map(thread)))
            .with("description", describe::stop(stop))
    }

    fn update(&mut self, id: RequestId, action: impl FnOnce(&mut Job)) {
        self.active.get_mut(&id).map(action);
    }

    fn flush(&mut self) {
        self.active
            .values_mut()
            .filter_map(|job| job.reply.as_mut())
            .for_each(|reply| reply.flush());
    }

    fn installed(&mut self, id: RequestId) {
        let Some(job) = self.active.get_mut(&id) else { return };
        (job.phase, job.request) = (Phase::Running, None);
        self.saves.applied(job);
        for note in std::mem::take(&mut job.notes) {
            job.note(&note);
        }
        job.warn();
        job.push_definitions();
    }

    /// The agent is done with a job, which ends unless it has to be compiled again.
    fn finished(&mut self, daemon: &Daemon, id: RequestId, mut ending: Ending, timings: Timings) {
        // If its change was installed, the transaction is settled already.
        self.settle(daemon, id, Verdict::Rollback);
        let Some(job) = self.active.remove(&id) else { return };
        if job.is_cancelled && job.would_go_on(&ending) {
            ending = Ending::Interrupted;
        }
        let Some(job) = self.requeue_if_scoped(daemon, job, &ending) else { return };
        let Some(job) = self.park_if_blocked(job, &ending) else { return };
        self.settle_watch(daemon, &job, Ok(&ending));
        self.end_job(daemon, job, Some(&ending), |job| job.finish(ending.clone(), timings));
    }

    fn change_stop(&mut self, daemon: &Daemon, stop: Option<Stop>) {
        match &stop {
            _ if !daemon.settings.describe_stops => {}
            Some(stop) => terminal::say(format_args!(
                "{}\nMend the code and save it, or evaluate with `flan repl`, \
                 where a restart's number takes it.",
                describe::stop(stop)
            )),
            None => terminal::say("resumed"),
        }
        let status = if stop.is_some() { "stopped" } else { "resumed" };
        self.stop = stop;
        if !self.parked.jobs.is_empty() {
            self.requeue_parked();
            daemon.turn.notify_one();
        }
        // What an evaluation printed comes before the news that it stopped.
        self.flush();
        self.tell_listeners(status);
    }

    fn add_failure(&mut self, daemon: &Daemon, thread: ThreadSummary) {
        let Some(Stop { threads, .. }) = &mut self.stop else { return };
        let words = format!("also thread {}: {}", thread.number, describe::thread(&thread));
        threads.retain(|other| other.number != thread.number);
        threads.insert(threads.partition_point(|other| other.number < thread.number), thread);
        if daemon.settings.describe_stops {
            terminal::say(words);
        }
        self.tell_listeners("stopped");
    }

    fn tell_listeners(&mut self, status: &str) {
        let news = self.break_state().with("status", Value::from_iter([status]));
        self.listeners.tell(|client| client.tell(&news));
    }
}

impl Job {
    /// Whether it could be queued again, or parked, after it has ended so.
    fn would_go_on(&self, ending: &Ending) -> bool {
        self.look.is_asking || super::parked::is_blocked(ending)
    }

    pub(super) fn say_waiting(&mut self) {
        if self.is_refresh() {
            return;
        }
        match &mut self.reply {
            Some(reply) => {
                reply.push_status("waiting-for-frame");
                reply.flush();
            }
            None => terminal::say("the saved change waits for the program's next (frame-boundary)"),
        }
    }

    pub(super) fn say_parked(&mut self, why: &str) {
        self.note(why);
        if self.reply.is_some() {
            self.say_waiting();
        }
    }

    /// Ends a job that did not compile.
    pub(super) fn reject(self, report: &Report) {
        match self.reply {
            Some(reply) => reply.fail(compile_error(report)),
            None => {
                let errors = report.render(terminal::has_colour());
                terminal::say(format_args!("the program is unchanged\n{errors}"));
            }
        }
    }

    pub(super) fn finish(mut self, ending: Ending, timings: Timings) {
        if matches!(ending, Ending::Transferred) && !self.options.invokes_restart {
            self.note("a restart ended this evaluation");
        }
        if matches!(ending, Ending::Done) {
            self.conclude_look();
        }
        let Some(mut reply) = self.reply else {
            if let Ending::Failed(problem) = ending {
                terminal::say(format_args!("error: {}", describe::problem(&problem)));
            }
            return;
        };
        match ending {
            Ending::Done if self.options.interrupts => reply.last = status_of(["session-idle"]),
            Ending::Done | Ending::Transferred => {}
            Ending::Interrupted => reply.last = status_of(["interrupted"]),
            Ending::Failed(problem) => {
                reply.push(run_error(&Problem { place: problem.place.or(self.place), ..problem }));
            }
        }
        if !self.compile_times.is_empty() {
            reply.push(Message::of("timing", timing(self.compile_times, timings)));
        }
        reply.done();
    }

    fn push(&mut self, message: Message) {
        if let Some(reply) = &mut self.reply {
            reply.push(message);
        }
    }

    /// A definition's value is its name. Values keep the order of their forms.
    fn push_definitions(&mut self) {
        let is_definition = |form: &mut Sent| matches!(form, Sent::Definition(_));
        while let Some(Sent::Definition(name)) = self.forms.pop_front_if(is_definition) {
            self.push(Message::of("value", name));
        }
    }

    fn note(&mut self, note: &str) {
        match &mut self.reply {
            Some(reply) => reply.push(Message::of("err", format!("note: {note}\n"))),
            None => terminal::say(format_args!("note: {note}")),
        }
    }

    fn warn(&mut self) {
        let report = std::mem::take(&mut self.warnings);
        match &mut self.reply {
            _ if report.messages.is_empty() => {}
            Some(reply) => reply.push(super::advice::warnings(&report)),
            None => terminal::say(report.render(terminal::has_colour())),
        }
    }

    fn output(&mut self, stream: Stream, text: String) {
        let key = match stream {
            Stream::Out => "out",
            Stream::Err => "err",
        };
        if let Some(reply) = &mut self.reply {
            reply.push_output(key, text);
        }
    }
}

pub fn compile_error(report: &Report) -> Message {
    let diagnostics = report.messages.iter().map(super::advice::diagnostic);
    failure("CompileError", report.to_string(), diagnostics.collect())
}

fn run_error(problem: &Problem) -> Message {
    let at = problem.place.as_ref().map(|at| (at.file.as_str(), at.line, at.column));
    let diagnostics = Value::from_iter([place(at).with("message", problem.message.as_str())]);
    failure(&problem.kind, format!("error: {}", describe::problem(problem)), diagnostics)
}

/// All in one message, since some clients take the first status for the last.
fn failure(kind: &str, text: String, diagnostics: Value) -> Message {
    status_of(["eval-error"])
        .with("ex", kind)
        .with("root-ex", kind)
        .with("err", text + "\n")
        .with("diagnostics", diagnostics)
}

fn frame(frame: &Frame) -> Message {
    let at = frame.place.as_ref().map(|at| (at.file.as_str(), at.line, at.column));
    place(at).with("function", frame.function.as_str())
}

fn thread(thread: &ThreadSummary) -> Message {
    let nowhere = || place(None).with("function", "");
    let (state, condition) = match &thread.state {
        ThreadState::Failed(condition) => ("failed", Some(condition.as_str())),
        ThreadState::Paused => ("paused", None),
        ThreadState::InC => ("in-c", None),
        ThreadState::Running => ("running", None),
        ThreadState::Idle => ("idle", None),
    };
    let message = thread.frame.as_ref().map_or_else(nowhere, frame);
    message
        .with("id", thread.number as i64)
        .with("name", thread.name.as_str())
        .with("state", state)
        .with_some("condition", condition)
        .with("description", describe::thread(thread))
}

/// An unknown place has no file, and is at line 0.
pub fn place(at: Option<(&str, u32, u32)>) -> Message {
    let (file, line, column) = at.unwrap_or_default();
    Message::of("file", file).with("line", line).with("column", column)
}

fn local(Variable { name, type_name, value }: Variable) -> Message {
    Message::of("name", name).with("type", type_name).with("value", value)
}

fn timing(compiler: Vec<(&str, Duration)>, agent: Timings) -> Message {
    let Timings { wait, load, migrate, install, run } = agent;
    let agent =
        [("wait", wait), ("load", load), ("migrate", migrate), ("install", install), ("run", run)];
    let phases = compiler.into_iter().chain(agent.into_iter().filter(|(_, time)| !time.is_zero()));
    phases.fold(Message::default(), |all, (phase, time)| all.with(phase, time.as_micros() as i64))
}
