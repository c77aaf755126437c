//! The expressions that are watched. Each is compiled again after any change, once no request is waiting.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use flan_runtime::agent::{Command, Ending, RequestId, Task, Viewpoint, WatchId};
use flan_session::Request;
use flan_syntax::Report;

use super::{Aim, Look};
use crate::server::client::{Client, Reply, status_of};
use crate::server::jobs::{Job, Options};
use crate::server::{Daemon, Program, State};

#[derive(Default)]
pub struct Watches {
    all: BTreeMap<WatchId, Watch>,
    last: u64,
}

struct Watch {
    code: String,
    file: Option<String>,
    client: Weak<Client>,
    /// What its client was last told.
    shown: Option<Result<String, String>>,
    is_outdated: bool,
}

impl Watch {
    fn job(&self, number: WatchId, reply: Reply) -> Job {
        let code =
            Request::Code { text: self.code.clone(), file: self.file.clone(), line: 1, column: 1 };
        let job =
            Job::new(Some(reply), code, Options { one_expression: true, ..Options::default() });
        Job { look: Look::new(Aim::Watch(number), Some(Viewpoint::Waiting)), ..job }
    }
}

impl Job {
    /// Whether it compiles a watch again, which nobody has asked for.
    pub(in crate::server) fn renews_watch(&self) -> bool {
        self.reply.as_ref().is_some_and(|reply| reply.is_muted)
    }
}

impl State {
    /// Gives the job that starts it.
    pub(super) fn add_watch(&mut self, code: String, file: Option<String>, reply: Reply) -> Job {
        let Watches { all, last } = &mut self.values.watches;
        *last += 1;
        let client = Arc::downgrade(&reply.client);
        let watch = Watch { code, file, client, shown: None, is_outdated: false };
        all.entry(WatchId(*last)).or_insert(watch).job(WatchId(*last), reply)
    }

    /// Ends a client's watch with that number, or all of its own. Tells how many there were.
    pub(in crate::server) fn end_watches(
        &mut self,
        daemon: &Daemon,
        client: &Arc<Client>,
        number: Option<WatchId>,
    ) -> usize {
        let is_meant = |own: &WatchId, watch: &mut Watch| {
            watch.client.ptr_eq(&Arc::downgrade(client)) && number.is_none_or(|it| it == *own)
        };
        let ended = Vec::from_iter(self.values.watches.all.extract_if(.., is_meant));
        ended.iter().for_each(|&(number, _)| self.stop_running(daemon, number));
        ended.len()
    }

    /// No job waits for this, so its answer is dropped.
    fn stop_running(&mut self, daemon: &Daemon, number: WatchId) {
        let id = self.new_request_id();
        self.command(daemon, Command::Task(id, Task::Unwatch(number)));
    }

    pub(in crate::server) fn show_watched(
        &mut self,
        number: WatchId,
        value: Result<String, String>,
    ) {
        let Some(watch) = self.values.watches.all.get_mut(&number) else { return };
        if watch.shown.replace(value.clone()).as_ref() == Some(&value) {
            return;
        }
        let code = watch.code.trim();
        let (key, line) = match &value {
            Ok(result) => ("result", format!("{code} => {result}\n")),
            Err(why) => ("condition", format!("{code} fails: {why}\n")),
        };
        let (Ok(text) | Err(text)) = value;
        let message = status_of(["watched"]).with("watch", number.0 as i64).with("code", code);
        let message = message.with(key, text).with("out", line);
        watch.client.upgrade().inspect(|client| client.tell_output(&message));
    }

    pub(in crate::server) fn outdate_watches_after(&mut self, id: RequestId) {
        if self.active.get(&id).is_some_and(|job| job.look.outdates_watches) {
            self.values.watches.all.values_mut().for_each(|watch| watch.is_outdated = true);
        }
    }

    /// One that was compiled while another thread had stopped the program could not see `main`'s locals.
    pub(in crate::server) fn retry_failed_watches(&mut self) {
        for watch in self.values.watches.all.values_mut() {
            watch.is_outdated |= matches!(watch.shown, Some(Err(_)));
        }
    }

    /// Queues the job for an outdated watch, if nothing else wants the compiler.
    pub(in crate::server) fn renew_watch(&mut self, daemon: &Daemon) {
        if self.transaction.is_some()
            || !self.queue.is_empty()
            || matches!(self.program, Program::Dead(_))
        {
            return;
        }
        let outdated = self.values.watches.all.iter_mut().find(|(_, watch)| watch.is_outdated);
        let Some((&number, watch)) = outdated else { return };
        watch.is_outdated = false;
        let job = watch.client.upgrade().map(|client| watch.job(number, client.muted_reply()));
        self.queue.extend(job);
        daemon.turn.notify_one();
    }

    /// Call it as any job ends, with its ending or its compile errors. A watch whose first job fails is
    /// forgotten. One whose renewal fails stops running and says why, until the next change.
    pub(in crate::server) fn settle_watch(
        &mut self,
        daemon: &Daemon,
        job: &Job,
        end: Result<&Ending, &Report>,
    ) {
        let Aim::Watch(number) = job.look.aim else { return };
        let watches = &mut self.values.watches.all;
        let why = match (end, watches.get_mut(&number)) {
            (Ok(Ending::Done), Some(_)) => return,
            (_, None) => None,
            _ if !job.renews_watch() => watches.remove(&number).and(None),
            (Ok(Ending::Failed(problem)), _) => Some(problem.message.clone()),
            (Err(report), _) => report.messages.first().map(|error| error.message.clone()),
            // It has given way to a request.
            (Ok(Ending::Interrupted | Ending::Transferred), Some(watch)) => {
                watch.is_outdated = true;
                return;
            }
        };
        self.stop_running(daemon, number);
        why.into_iter().for_each(|why| self.show_watched(number, Err(why)));
    }
}
