//! Where a scenario runs, and the programs that several of them share.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::symlink;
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

/// [`LOOPING`], with this as the body of `step`.
pub fn with_step(body: &str) -> String {
    LOOPING.replace("[] i64 1)", &format!("[] i64 {body})"))
}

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
        self.setup.start(self)
    }

    /// Runs `main`, and then empties it, so that it need not fit later layouts.
    #[track_caller]
    pub fn built_by_main(&self, source: &str) -> (Daemon, Client) {
        let (daemon, mut client) = self.start(source);
        client.value("(defn main [] ())");
        (daemon, client)
    }

    /// Makes `link` a symbolic link to `target`, in one step even if it exists.
    pub fn point_link(&self, link: &str, target: &str) {
        let new = self.path().join("new-link");
        symlink(target, &new).unwrap();
        fs::rename(new, self.path().join(link)).unwrap();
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

/// The values of the forms in `code`, with spaces between them.
#[track_caller]
pub fn values(client: &mut Client, code: &str) -> String {
    client.eval(code).success().values().join(" ")
}
