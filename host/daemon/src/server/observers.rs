//! The ops `heap` and `profile`. They wait for no boundary and hold up no change, so they are not jobs.

use std::collections::BTreeMap;
use std::time::Duration;

use flan_runtime::agent::{Command, Findings, Observation, RequestId};

use super::client::Reply;
use super::{Daemon, Program, State};
use crate::bencode::{Message, Value};
use crate::usage;

const USUAL_PROFILE: Duration = Duration::from_secs(3);
const LONGEST_PROFILE: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub struct Observers {
    waiting: BTreeMap<RequestId, Observer>,
}

struct Observer {
    reply: Reply,
    wants_graph: bool,
}

pub fn heap(daemon: &'static Daemon, _: Message, reply: Reply) {
    daemon.state.lock().observe(daemon, Observer { reply, wants_graph: false }, Observation::Heap);
}

pub fn profile(daemon: &'static Daemon, request: Message, reply: Reply) {
    // Bencode has no fractions, so those come as text.
    let seconds = |it: &Value| it.integer().map(|it| it as f64).or_else(|| it.text()?.parse().ok());
    let length = match request.get("seconds") {
        Some(given) => seconds(given).and_then(|it| Duration::try_from_secs_f64(it).ok()),
        None => Some(USUAL_PROFILE),
    };
    let Some(length) = length.filter(|it| !it.is_zero() && *it <= LONGEST_PROFILE) else {
        let reason = format!(
            "`seconds` must be a number above 0, and at most {}",
            LONGEST_PROFILE.as_secs()
        );
        return reply.refuse("bad-request", reason);
    };
    let wants_graph = request.get("svg").is_some_and(|it| it.integer() != Some(0));
    daemon.state.lock().observe(
        daemon,
        Observer { reply, wants_graph },
        Observation::Profile(length),
    );
}

impl State {
    fn observe(&mut self, daemon: &Daemon, observer: Observer, observation: Observation) {
        if let Program::Dead(death) = &self.program {
            return observer.reply.refuse("not-running", death);
        }
        let id = self.new_request_id();
        self.observers.waiting.insert(id, observer);
        self.command(daemon, Command::Observe(id, observation));
    }

    /// Ends early the profile that an `interrupt` names, if it names one.
    pub(super) fn end_profile(
        &mut self,
        daemon: &Daemon,
        asker: &Reply,
        id: Option<&Value>,
    ) -> bool {
        let is_meant = |own: &Reply| id.is_some() && own.id.as_ref() == id && own.belongs_to(asker);
        let found = self.observers.waiting.iter().find(|(_, it)| is_meant(&it.reply));
        let end = found.map(|(&request, _)| Command::Observe(request, Observation::EndProfile));
        end.map(|end| self.command(daemon, end)).is_some()
    }
}

impl Observers {
    pub fn answer(&mut self, id: RequestId, findings: Findings) {
        let Some(Observer { reply, wants_graph }) = self.waiting.remove(&id) else { return };
        match findings {
            Findings::Heap(heap) => reply.answer(usage::heap_reply(&heap)),
            Findings::Profile(profile) => reply.answer(usage::profile_reply(&profile, wants_graph)),
            Findings::Refused(reason) => reply.refuse("cannot-observe", reason),
        }
    }

    /// The program's process has gone.
    pub fn mourn(&mut self, death: &str) {
        let waiting = std::mem::take(&mut self.waiting);
        waiting.into_values().for_each(|it| it.reply.refuse("not-running", death));
    }
}
