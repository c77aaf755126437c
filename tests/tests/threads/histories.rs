//! Whatever is done in the break loop, in whatever order, the program can be brought back to health.

use flan_tests::live::json;

use crate::session::{Session, each_setup};

const PROGRAM: &str = r#"
(defstruct Job [kind i64])
(defvar jobs (thread/Channel Job))
(defvar results (thread/Channel i64))
(defvar lock thread/Mutex)
(defvar alive (thread/Atomic i64))
(defvar nowhere (Ptr i64))
(defvar pair (Array 2 i64))
(defextern nap-in-c "usleep" [microseconds u32] i32)
(defn handle [job Job] ()
  (match job.kind
    0 (restart-case (assert false) (skip [] ()))
    1 (thread/with-lock lock (set (deref nowhere) 1))
    2 (thread/parallel-for [_ 4] (sleep-ms 1) (set (deref nowhere) 1))
    _ (thread/send results job.kind)))
(defn serve [_ ()] ()
  (defer (thread/add alive -1))
  (thread/add alive 1)
  (while-let [job (thread/receive jobs)] (handle job)))
(defn churn [_ u64] u64
  (defer (thread/add alive -1))
  (thread/add alive 1)
  (while true (thread/with-lock lock (+= (at pair 0) 1) (+= (at pair 1) 1)) (nap-in-c 200))
  0)
(defn main [] ()
  (while (some? (thread/try-receive jobs)) (do))
  (dotimes [_ 3] (thread/spawn serve ()))
  (thread/spawn churn 0)
  (start-in-c churn 0)
  (while true (sleep-ms 1) (frame-boundary)))
"#;

const MAX_STEPS: u32 = 40;

/// Gives the id of a request that may have to wait.
fn step(session: &mut Session, random: &mut fastrand::Rng) -> Option<String> {
    let state = session.client.break_state();
    // The stop may have ended since, so these may be refused.
    let choice = random.u32(..20);
    let request = match (state.stopped == 1, choice) {
        (true, 0..8) => {
            json!({"op": "invoke-restart", "index": random.usize(..state.restarts.len())})
        }
        (true, 8..13) => {
            json!({"op": "switch-thread", "thread": random.choice(&state.threads).unwrap().id})
        }
        (true, 13) => json!({"op": "locals"}),
        (false, 0..2) => json!({"op": "interrupt"}),
        (false, 2..4) => json!({"op": "invoke-restart", "name": "restart-main"}),
        (_, 17) => json!({"op": "eval", "code": "(deref nowhere)", "break": 1}),
        (_, 18) => {
            let fields = ["[kind i64]", "[extra u8 kind i64]"][random.usize(..2)];
            json!({"op": "eval", "code": format!("(defstruct Job {fields})")})
        }
        (_, 19) => json!({"op": "eval", "code": "(thread/load alive)"}),
        _ => {
            let (count, kind) = (random.u32(1..4), random.u32(..3));
            let code = format!("(dotimes [_ {count}] (thread/send jobs (Job {{:kind {kind}}})))");
            json!({"op": "eval", "code": code})
        }
    };
    let is_code = request["op"] == "eval" || request["name"] == "restart-main";
    let id = session.client.send(request.clone());
    eprintln!("{id}: {request} on thread {} with {:?}", state.thread, state.restarts);
    match choice {
        // These may end only with a restart.
        17 | 18 => {}
        // Code may wait behind a layout change, which may wait for a restart.
        _ if is_code => {
            session.client.wait_for(&id, |it| it.has("done") || it.has("waiting-for-frame"));
        }
        _ => {
            session.client.finish(&id);
            return None;
        }
    }
    Some(id)
}

/// Ends the requests that are `unfinished`, and restarts `main`.
fn recover(session: &mut Session, unfinished: Vec<String>) {
    for id in unfinished {
        eprintln!("interrupting {id}");
        session.client.request(json!({"op": "interrupt", "interrupt-id": id}));
        session.client.finish(&id);
    }
    eprintln!("restarting");
    session.client.restart("restart-main");
    session.client.until("(thread/load alive)", "5");
    assert!(session.is_running());
    let balance = "(thread/with-lock lock (- (at pair 0) (at pair 1)))";
    assert_eq!(session.client.value(balance), "0");
    let answer = "(do (thread/send jobs (Job {:kind 9})) (thread/receive results))";
    assert_eq!(session.client.value(answer), "(Some 9)");
}

#[test]
fn after_any_history_a_restart_gives_one_working_pool() {
    let count = std::env::var("FLAN_BREAK_HISTORIES").map_or(3, |text| text.parse().unwrap());
    let seeds = std::cell::Cell::new(count);
    each_setup(PROGRAM, |session| {
        let mut random = fastrand::Rng::with_seed(seeds.replace(seeds.get() + 1));
        for _ in 0..count {
            let steps = 0..random.u32(1..MAX_STEPS);
            let unfinished = Vec::from_iter(steps.filter_map(|_| step(session, &mut random)));
            recover(session, unfinished);
        }
    });
}
