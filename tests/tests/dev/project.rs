//! Where a scenario runs, and the programs that several of them share.

use std::ops::Deref;
use std::process::Command;

use flan_tests::Sandbox;
use flan_tests::live::{Client, Daemon, Setup};

/// Calls `step` once a frame, for ever.
pub const LOOPING: &str = "\
(defvar frames i64)
(defvar latest i64)
(defvar entries i64)
(defn step [] i64 1)
(defn main [] ()
  (+= entries 1)
  (while true
    (set latest (step))
    (+= frames 1)
    (sleep-ms 1)
    (frame-boundary)))
";

/// A boundary under a frame of the prelude's, so that the frames outside keep their code.
pub const BURIED_BOUNDARY: &str = "(any? [0] (fn [_ i64] bool (frame-boundary) true))";

pub struct Project {
    sandbox: Sandbox,
    pub setup: Setup,
}

impl Project {
    pub fn new(setup: Setup) -> Self {
        Self { sandbox: Sandbox::new(), setup }
    }

    /// `flan dev`, in this project's setup.
    pub fn dev(&self) -> Command {
        self.setup.command(&self.sandbox)
    }

    /// Runs `source` live, as `main.flan`.
    #[track_caller]
    pub fn start(&self, source: &str) -> (Daemon, Client) {
        self.write("main.flan", source);
        let daemon = Daemon::start(self.dev().arg("main.flan"));
        let client = daemon.connect();
        (daemon, client)
    }
}

impl Deref for Project {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

/// Waits until a program like [`LOOPING`] has run another whole frame.
#[track_caller]
pub fn next_frame(client: &mut Client) {
    let frames = client.value("frames");
    client.until(&format!("(> frames (+ {frames} 1))"), "true");
}

/// The process that the program runs in.
pub fn program_pid(client: &mut Client) -> u32 {
    let described = client.request(flan_tests::live::json!({"op": "describe"})).first();
    described.aux.pid.expect("the program has a process")
}
