//! Starts the daemon that a live measurement talks to.

use flan_tests::Sandbox;
use flan_tests::live::{Client, Daemon, Setup};

pub fn start(sandbox: &Sandbox, source: &str) -> (Daemon, Client) {
    let file = sandbox.write("main.flan", source);
    let daemon = Daemon::start(Setup::DEFAULT.command(sandbox).arg(file));
    let client = daemon.connect();
    (daemon, client)
}
