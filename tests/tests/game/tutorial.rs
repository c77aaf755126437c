//! Follows docs/tutorial.md on the running game, with the page's own code, and watches its state.

use std::fs;
use std::path::PathBuf;

use flan_tests::live::{Client, Daemon, Setup, eventually};
use flan_tests::{Backend, Run, Sandbox, binaries, manual};

/// Prints what must survive, naming no field that the tutorial adds.
const STATE: &str =
    "(let [g current] (println g.score g.lives g.level g.ship.position g.ship.angle)
                       (each [e g.entities]
                         (println e.kind e.position e.velocity e.radius e.life)
                         (unless (= e.target nil) (println e.target.position))))";

fn between<'a, const N: usize>(text: &'a str, start: &str, end: &str) -> [&'a str; N] {
    let pieces = text.split(start).skip(1).map(|rest| rest.split(end).next().unwrap_or(rest));
    Vec::from_iter(pieces).try_into().expect("this test follows every step of the tutorial")
}

struct Game {
    file: PathBuf,
    daemon: Daemon,
    client: Client,
}

impl Game {
    fn start(sandbox: &Sandbox, setup: Setup) -> Self {
        let example = fs::read(binaries::repository().join("examples/game.flan"));
        let file = sandbox.write("game.flan", example.expect("it is in the checkout"));
        let endless = i64::MAX.to_string();
        let mut command = setup.command(sandbox);
        let daemon = Daemon::start(command.env("SDL_VIDEODRIVER", "dummy").args([
            "game.flan",
            "--",
            &endless,
        ]));
        Self { file, client: daemon.connect(), daemon }
    }

    /// Puts each definition in place of the file's own of that name, and saves.
    fn save(&self, definitions: &str) {
        let mut text = fs::read_to_string(&self.file).expect("it was written");
        for definition in definitions.split("\n\n") {
            let head = Vec::from_iter(definition.split_whitespace().take(2)).join(" ");
            let start = text.find(&head).expect("the game has that definition");
            let length = text[start..].find("\n\n").expect("a blank line follows it");
            text.replace_range(start..start + length, definition);
        }
        fs::write(&self.file, text).expect("it is ours");
        self.daemon.wait_for_terminal("applied ");
    }

    fn state(&mut self) -> String {
        self.client.eval(STATE).success().out()
    }

    /// Plays on until there is something to lose, and pauses there.
    fn play(&mut self) -> String {
        let start = self.client.value("(set current.paused false) current.score");
        let pause = format!(
            "(let [g current] (set g.paused (and (!= g.score 0) (!= g.score {start}) (> (len g.entities) 5))))"
        );
        eventually("the autopilot scores", || {
            self.client.value(&format!("{pause} current.paused")) == "true"
        });
        self.state()
    }
}

fn follow(setup: Setup) {
    let page = manual::page("tutorial.md");
    let [recolour, add_field, edit_main, use_field, mend] = between(&page, "```lisp\n", "\n```");
    let [start_autopilot, read_field] = between(&page, "$ flan eval '", "'");
    let [stop_notice] = between(&page, "```text\n", "\n```");
    let sandbox = Sandbox::new();
    let mut game = Game::start(&sandbox, setup);
    game.client.until("(= current nil)", "false");
    assert_eq!(game.client.value(start_autopilot), "()");

    let before = game.play();
    game.save(recolour);
    assert_eq!(game.client.value("(.r (rock-color (Entity {:radius 40.0})))"), 0xC8.to_string());
    assert_eq!(game.state(), before);

    let before = game.play();
    game.save(add_field);
    assert_eq!(game.client.value(read_field), "0");
    assert_eq!(game.state(), before);

    game.save(edit_main);
    game.daemon.wait_for_terminal("`main` goes on in its new body: initialised best");
    assert_eq!(game.state(), before);

    game.save(use_field);
    game.client.value("(set current.paused false)");
    let stop = game.client.stopped(1);
    game.daemon.wait_for_terminal(stop_notice);
    assert_eq!(stop.backtrace[0].function, "rock-color");
    assert_eq!(stop.restarts[0], "next-frame");
    let locals = game.client.locals(0);
    assert!(locals[0].value.contains(":hits 3"), "{}", locals[0].value);

    // Paused, it goes on drawing the rock that stopped it.
    game.client.value("(set current.paused true)");
    let before = game.state();
    game.save(mend);
    game.client.restart("next-frame");
    assert_eq!(game.state(), before);
    assert_ne!(game.play(), before);
    assert_eq!(game.client.break_state().stopped, 0);

    sandbox.flan_on(setup.backend).args(["check", "game.flan"]).run().success();
}

#[test]
fn on_x86_merged() {
    follow(Setup::DEFAULT);
}

#[test]
fn on_x86_in_two_processes() {
    follow(Setup { two_process: true, ..Setup::DEFAULT });
}

#[test]
fn on_llvm() {
    follow(Setup { backend: Backend::Llvm, ..Setup::DEFAULT });
}
