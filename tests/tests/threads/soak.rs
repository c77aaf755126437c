//! Random changes and faults, under four workers, a C callback and a main loop. Every job must be
//! counted once, in each of four places, and so must every call of the callback.

use fastrand::Rng;
use flan_tests::Backend;
use flan_tests::live::{Client, Resources, Setup};

use crate::live::start;

const STRUCTS: [(&str, &[&str]); 3] =
    [("Job", &["id i64", "double i64"]), ("Tally", &["count i64"]), ("Voice", &["ticks i64"])];
const FUNCTIONS: [&str; 4] = ["handle", "work", "tick", "main"];

/// Writes new versions of the program's definitions.
struct Editor {
    random: Rng,
    /// Makes each version's text and names its own.
    step: usize,
}

impl Editor {
    /// The padding takes its default whenever its type changes.
    fn layout(&mut self, index: usize) -> String {
        let (name, fields) = STRUCTS[index];
        let mut fields = Vec::from_iter(fields.iter().map(ToString::to_string));
        fields.push(format!("pad (Array {} u8)", self.random.usize(1..40)));
        if self.random.bool() {
            fields.push("(weight f32 1.5)".into());
        }
        self.random.shuffle(&mut fields);
        format!("(defstruct {name} [{}])", fields.join(" "))
    }

    fn constant(&mut self) -> String {
        format!("(defconst row (Array 6 i64) [{}])", format!("{} ", self.step).repeat(6))
    }

    fn function(&mut self, name: &str) -> String {
        let step = self.step;
        let local =
            if self.random.bool() { format!("spare-{step} (+ {step} 1)") } else { "".into() };
        match name {
            "handle" => format!(
                "(defn handle [job Job] ()
                   (survive-hazard)
                   (check (= (at row 0) (at row 5)))
                   (check (= job.double (* 2 job.id)))
                   (when (= (% job.id 97) (% {step} 97)) (sleep-ms 2))
                   (+= own.count 1)
                   (thread/with-lock books (+= ledger.count 1)))"
            ),
            "work" => format!(
                "(defn work [first Tally] ()
                   (let [tally first {local}]
                     (while-let [job (thread/receive jobs)]
                       (handle job)
                       (+= tally.count 1)
                       (thread/send results job))
                     (thread/add local-totals tally.count)
                     (thread/add own-totals own.count)))"
            ),
            "tick" => format!(
                "(defn tick [] ()
                   (survive-hazard)
                   (check (= (at row 1) (at row (+ 2 (% {step} 4)))))
                   (dotimes [i (len voices)] (+= (.ticks (at voices i)) 1)))"
            ),
            _ => format!(
                "(defn main [] ()
                   (start)
                   (let [frames (Tally {{}}) {local}]
                     (while true
                       (feed)
                       (collect)
                       (+= frames.count 1)
                       (when (= (% frames.count 2) 0) (sleep-ms 1))
                       (frame-boundary))))"
            ),
        }
    }

    fn program(&mut self) -> String {
        let layouts = String::from_iter((0..STRUCTS.len()).map(|index| self.layout(index)));
        let functions = String::from_iter(FUNCTIONS.map(|name| self.function(name)));
        layouts + &self.constant() + &functions + include_str!("soak.flan")
    }

    fn any_layout(&mut self) -> String {
        let index = self.random.usize(..STRUCTS.len());
        self.layout(index)
    }

    fn any_function(&mut self) -> String {
        let name = FUNCTIONS[self.random.usize(..FUNCTIONS.len())];
        self.function(name)
    }

    fn act(&mut self, client: &mut Client) {
        self.step += 1;
        let step = self.step;
        // Any job that ran this would count as damaged.
        let poison = "(defn handle [job Job] () (check false))";
        let failing = "(defvar bad i64 (at [0] (len workers)))";
        match self.random.u32(..100) {
            0..30 => drop(client.value(&self.any_function())),
            30..55 => drop(client.value(&self.any_layout())),
            55..65 => drop(client.value(&(self.any_layout() + &self.any_function()))),
            65..73 => drop(client.value(&self.constant())),
            73..78 => drop(client.value(&format!(
                "(defvar ready-{step} i64 (do (sleep-ms 1) 1))
                 (defn check [is-right bool] ()
                   (unless (and is-right (= ready-{step} 1)) (thread/add damaged 1)))"
            ))),
            78..81 => drop(client.eval(&format!("{poison}{failing}")).failure("BoundsError")),
            81..85 => {
                let change = format!("{}{}{poison}{failing}", self.any_layout(), self.constant());
                client.eval(&change).failure("BoundsError");
            }
            85..87 => {
                drop(client.eval(&format!("{poison}(defn oops [] i64 true)")).failure("bool"))
            }
            87..89 => drop(client.eval("(deref nowhere)").failure("bad pointer")),
            89..92 => {
                let change = format!("{}{poison}(defvar large i8)", self.any_layout());
                client.eval(&change).failure("would be lost");
            }
            92..100 => {
                let kind = if self.random.bool() { "errors" } else { "faults" };
                client.value(&format!("(thread/store {kind} 1)"));
                client.stopped(1);
                if self.random.bool() {
                    client.value(&self.function("handle"));
                }
                client.restart("carry-on");
            }
            100.. => unreachable!("that is the range"),
        }
    }
}

fn soak(setup: Setup, seed: u64, changes: usize) {
    eprintln!("seed {seed}");
    let mut editor = Editor { random: Rng::with_seed(seed), step: 0 };
    let (_sandbox, daemon, mut client) = start(&editor.program(), setup);
    for done in 0..changes {
        editor.act(&mut client);
        if done % 500 == 499 {
            let Resources { mappings, megabytes, .. } = Resources::of(daemon.pid());
            let jobs = client.value("received");
            eprintln!(
                "{setup}: {} changes, {jobs} jobs, {mappings} mappings, {megabytes:.0} MB",
                done + 1
            );
        }
    }
    client.value("(set is-draining true)");
    client.until("(and (> received 0) (= received (len seen)))", "true");
    assert_eq!(client.value("(finish)"), r#""0 not once, 0 damaged, counts off by [0 0 0]""#);
}

#[test]
fn every_job_is_counted_once() {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().expect(name));
    let (changes, first_seed) = (number("FLAN_SOAK_CHANGES", 60), number("FLAN_SOAK_SEED", 1));
    let setups = Setup::SHIPPED.into_iter().filter(|it| Backend::selected().contains(&it.backend));
    for (setup, seed) in setups.zip(first_seed..) {
        soak(setup, seed as u64, changes);
    }
}
