//! Standard input for evaluations, which clients send with the op `stdin`.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use flan_runtime::agent::{Command, RequestId};

use super::client::Reply;
use super::jobs::Phase;
use super::{Daemon, State};
use crate::bencode::MAX_MESSAGE_BYTES;

/// Standard input that a client has sent and no evaluation has read. It is handed over a line at
/// a time, so that what one evaluation leaves is there for the next.
#[derive(Default)]
pub struct Input {
    /// An empty one is the end of the input.
    lines: VecDeque<Vec<u8>>,
    size: usize,
}

impl Input {
    /// False if there is no room.
    fn add(&mut self, bytes: &[u8]) -> bool {
        if self.size + bytes.len() > MAX_MESSAGE_BYTES {
            return false;
        }
        self.size += bytes.len();
        self.lines.extend(bytes.split_inclusive(|&byte| byte == b'\n').map(Vec::from));
        self.lines.extend(bytes.is_empty().then(Vec::new));
        true
    }

    fn next(&mut self) -> Option<Vec<u8>> {
        self.lines.pop_front().inspect(|line| self.size -= line.len())
    }
}

impl State {
    /// nREPL's `stdin`. False if too much is unread already.
    pub(super) fn add_input(&mut self, daemon: &Daemon, sender: &Reply, bytes: &[u8]) -> bool {
        let added = match sender.session().and_then(|session| self.sessions.get_mut(session)) {
            Some(input) => input.add(bytes),
            None => sender.client.input.lock().add(bytes),
        };
        self.supply_input(daemon);
        added
    }

    pub(super) fn need_input(&mut self, daemon: &Daemon, id: RequestId) {
        let Some(job) = self.active.get_mut(&id) else { return };
        job.phase = Phase::NeedsInput;
        self.supply_input(daemon);
        let unfed = self.active.get_mut(&id).filter(|job| job.phase == Phase::NeedsInput);
        if let Some(reply) = unfed.and_then(|job| job.reply.as_mut()) {
            reply.push_status("need-input");
        }
    }

    /// Feeds an evaluation that waits for input, if there is some or never will be.
    pub(super) fn supply_input(&mut self, daemon: &Daemon) -> Option<()> {
        let job = self.active.values_mut().rfind(|job| job.phase == Phase::NeedsInput)?;
        let reply = job.reply.as_ref()?;
        let line = reply.session().and_then(|session| self.sessions.get_mut(session)?.next());
        let line = line.or_else(|| reply.client.input.lock().next());
        let line = line.or_else(|| (!reply.client.is_sending.load(Relaxed)).then(Vec::new))?;
        job.phase = Phase::Running;
        self.command(daemon, Command::Input(line));
        Some(())
    }
}
