//! A live program, in each shape of daemon and on each backend.

use flan_tests::Sandbox;
use flan_tests::live::{Client, Daemon, Entry, Message, Setup, json};

pub struct Session {
    pub client: Client,
    pub daemon: Daemon,
    pub sandbox: Sandbox,
}

/// Runs a scenario on `program`, which can use `std:thread` and these functions of C's.
pub fn each_setup(program: &str, scenario: impl Fn(&mut Session)) {
    let preamble = r#"(import thread "std:thread")
        (defextern- create "pthread_create" [t (Ptr u64) a u64 run (Fn [u64] u64) x u64] i32)
        (defextern- join-in-c "pthread_join" [t u64 result (Ptr u64)] i32)
        (defextern- sleep-in-c "sleep" [seconds u32] u32)
        (defn start-in-c [run (Fn [u64] u64) x u64] u64 (let [t (u64 0)] (create (addr t) 0 run x) t))"#;
    each_setup_with(
        |sandbox| _ = sandbox.write("main.flan", format!("{preamble}{program}")),
        scenario,
    );
}

/// `prepare` writes `main.flan`.
pub fn each_setup_with(prepare: impl Fn(&Sandbox), scenario: impl Fn(&mut Session)) {
    for setup in Setup::SHIPPED {
        let sandbox = Sandbox::new();
        eprintln!("under flan dev, {setup}");
        prepare(&sandbox);
        let (daemon, client) = setup.start(&sandbox);
        scenario(&mut Session { client, daemon, sandbox });
    }
}

impl Session {
    /// Waits until the program is stopped, and `holds` of its state.
    #[track_caller]
    pub fn stopped_when(&mut self, holds: impl Fn(&Message) -> bool) -> Message {
        let mut state = self.client.break_state();
        while state.stopped == 0 || !holds(&state) {
            state = self.client.news();
        }
        state
    }

    #[track_caller]
    pub fn stopped(&mut self) -> Message {
        self.stopped_when(|_| true)
    }

    #[track_caller]
    pub fn switch(&mut self, thread: u64) -> Message {
        self.client.request(json!({"op": "switch-thread", "thread": thread})).success();
        let state = self.client.break_state();
        assert_eq!(state.thread, thread);
        state
    }

    /// The value of a local in the innermost frame of `function`.
    #[track_caller]
    pub fn local(&mut self, function: &str, name: &str) -> String {
        let backtrace = self.client.break_state().backtrace;
        let frame = backtrace.iter().position(|frame| frame.function == function);
        let frame = frame.unwrap_or_else(|| panic!("no `{function}` in {backtrace:?}"));
        self.client
            .locals(frame)
            .into_iter()
            .find(|local| local.name == name)
            .expect("it is in scope")
            .value
    }

    pub fn is_running(&mut self) -> bool {
        self.client.break_state().stopped == 0
    }
}

#[track_caller]
pub fn thread_named<'a>(state: &'a Message, name: &str) -> &'a Entry {
    let found = state.threads.iter().find(|thread| thread.name == name);
    found.unwrap_or_else(|| panic!("no thread is `{name}`: {:?}", state.threads))
}
