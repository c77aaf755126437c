//! Random histories of saves, evaluations, stops and restarts, each checked against a fresh build.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use fastrand::Rng;
use flan_tests::live::{Client, Daemon, Setup, eventually, json};
use flan_tests::{Run, Sandbox};

use crate::model::Model;

const EDITS: u32 = 100;
/// Most of an edit's time is the watcher's wait for more files, so histories run side by side.
const THREADS: usize = 4;
const REFUSED: &str = "the program differs from the saved";

#[test]
fn a_changed_program_is_the_program_that_its_text_says() {
    let number = |name| env::var(name).ok().map(|text: String| text.parse::<u64>().unwrap());
    let first = number("FLAN_INCREMENTAL_FIRST").unwrap_or(0);
    let (count, next) = (number("FLAN_INCREMENTAL_SEEDS").unwrap_or(2), AtomicU64::new(0));
    let accepted = AtomicU64::new(0);
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for seed in seeds.take_while(|&index| index < count).map(|index| first + index) {
                    accepted.fetch_add(History::new(seed).run(), Ordering::Relaxed);
                }
            });
        }
    });
    let (accepted, all) = (accepted.into_inner(), count * u64::from(EDITS));
    println!("{accepted} of {all} edits were valid");
    assert!((all / 4..all * 19 / 20).contains(&accepted), "that is no test of both outcomes");
}

/// A folder that is brought up to date by writing only the files that differ.
struct Folder {
    sandbox: Sandbox,
    files: BTreeMap<String, String>,
}

impl Folder {
    fn new(model: &Model) -> Self {
        let mut folder = Self { sandbox: Sandbox::new(), files: BTreeMap::new() };
        folder.write(model);
        folder
    }

    fn write(&mut self, model: &Model) {
        let files = model.files();
        self.sandbox.save_together(|| {
            for path in self.files.keys().filter(|path| !files.contains_key(*path)) {
                fs::remove_file(self.sandbox.path().join(path)).unwrap();
            }
            for (path, text) in
                files.iter().filter(|(path, text)| self.files.get(*path) != Some(text))
            {
                self.sandbox.write(path, text);
            }
        });
        self.files = files;
    }

    /// What the program reports, or why it does not build.
    fn build(&mut self, model: &Model) -> Result<String, String> {
        self.write(model);
        let output = self.sandbox.flan().args(["run", "main.flan", "--", "report"]).run();
        assert!(output.code() == Some(0) || output.stderr.contains("hint"), "{output}");
        if output.code() == Some(0) { Ok(output.stdout) } else { Err(output.stderr) }
    }
}

struct History {
    seed: u64,
    random: Rng,
    client: Client,
    daemon: Daemon,
    live: Folder,
    fresh: Folder,
    /// What the running program should be, and what it should report.
    applied: Model,
    report: String,
    /// What is on disk, if that did not build.
    broken: Option<Model>,
    saves: u32,
    /// The line that `main` pauses on, in the last save that was applied.
    line: usize,
    is_stopped: bool,
    /// The last edit, to show after a failure.
    story: String,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let applied = Model::new(&mut random);
        let (live, mut fresh) = (Folder::new(&applied), Folder::new(&applied));
        let report = fresh.build(&applied).unwrap_or_else(|errors| panic!("{errors}"));
        let setup = Setup { two_process: seed % 2 == 1, ..Setup::DEFAULT };
        let (daemon, client) = setup.start(&live.sandbox);
        Self {
            seed,
            random,
            client,
            daemon,
            live,
            fresh,
            line: applied.line_of("stops here"),
            applied,
            report,
            broken: None,
            saves: 0,
            is_stopped: false,
            story: String::new(),
        }
    }

    /// Returns how many edits were valid.
    fn run(&mut self) -> u64 {
        let mut accepted = 0;
        for edit in 1..=EDITS {
            let mut model = self.applied.clone();
            let forms = self.random.bool().then(|| model.edit_forms(&mut self.random)).flatten();
            accepted += u64::from(match forms {
                Some((file, code)) => self.evaluate(model, &file, &code),
                None => self.save(),
            });
            let reply = self.client.eval("(print (report)) (state)").success();
            assert_eq!(reply.out(), self.report);
            assert_eq!(reply.values()[1], format!("[{edit} {} {}]", 2 * edit, 3 * edit));
            match self.random.u32(..12) {
                0 | 1 => self.stop_or_go_on(),
                2 => {
                    self.client.restart("restart-main");
                    self.is_stopped = false;
                }
                _ => {}
            }
        }
        accepted
    }

    fn evaluate(&mut self, model: Model, file: &str, code: &str) -> bool {
        let reply = self.client.request(json!({"op": "eval", "code": code, "file": file}));
        let fresh = self.fresh.build(&model);
        self.story = format!("sent for {file}:\n{code}\nlive: {}\nfresh: {fresh:?}", reply.err());
        assert_eq!(reply.has("eval-error"), fresh.is_err());
        // The text on disk lacks these forms, so the next save cannot go on from it.
        self.broken.take_if(|_| fresh.is_ok());
        fresh.map(|report| (self.applied, self.report) = (model, report)).is_ok()
    }

    fn save(&mut self) -> bool {
        let broken = self.broken.take().filter(|_| self.random.u32(..3) == 0);
        let mut model = broken.unwrap_or_else(|| self.applied.clone());
        self.saves += 1;
        model.stamp = self.saves;
        model.edit(&mut self.random, &self.applied);
        let refusals = self.daemon.terminal().matches(REFUSED).count();
        self.live.write(&model);
        let fresh = self.fresh.build(&model);
        self.story = format!("saved number {}\nfresh: {fresh:?}", self.saves);

        let mut is_applied = false;
        eventually("the save is applied or refused", || {
            // Each look compiles an expression, so look about as often as the watcher can act.
            thread::sleep(Duration::from_millis(15));
            let is_refused = self.daemon.terminal().matches(REFUSED).count() > refusals;
            is_applied = self.client.value("(stamp/number)") == model.stamp.to_string();
            is_applied || is_refused
        });
        assert_eq!(is_applied, fresh.is_ok());
        match fresh {
            Ok(report) => {
                (self.line, self.applied, self.report) =
                    (model.line_of("stops here"), model, report)
            }
            Err(_) => self.broken = Some(model),
        }
        is_applied
    }

    fn stop_or_go_on(&mut self) {
        if std::mem::take(&mut self.is_stopped) {
            return self.client.restart("go-on");
        }
        self.client.value("(set pauses true)");
        let stop = self.client.stopped(1);
        let main = stop.backtrace.iter().find(|frame| frame.function == "main").unwrap();
        assert_eq!(main.line as usize, self.line);
        self.is_stopped = true;
    }
}

impl Drop for History {
    fn drop(&mut self) {
        if thread::panicking() {
            for (title, files) in [("before", &self.applied.files()), ("after", &self.fresh.files)]
            {
                files.iter().for_each(|(path, text)| eprintln!("--- {path} {title}\n{text}"));
            }
            eprintln!("--- FLAN_INCREMENTAL_FIRST={}: {}", self.seed, self.story);
        }
    }
}
