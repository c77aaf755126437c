//! `flan eval` and `flan repl`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};
use std::thread;

use flan_tests::terminal::{Transcript, pseudo_terminal};
use flan_tests::{Run, binaries};
use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::project::{LOOPING, Project, next_frame};

crate::scenarios! {
    ONCE: [
        eval_prints_values_and_fails_with_its_code,
        ctrl_c_interrupts_an_evaluation,
        the_repl_starts_a_daemon_and_ends_it,
        the_repl_offers_restarts_by_number,
        the_repl_edits_lines_on_a_terminal,
    ],
}

fn eval_prints_values_and_fails_with_its_code(project: &Project) {
    let eval = |arguments: &[&str], input: &str| {
        project.flan().arg("eval").args(arguments).run_with_input(input)
    };
    assert!(eval(&["1"], "").failure(1).contains("flan dev"));
    let (daemon, _) = project.start(LOOPING);
    assert_eq!(
        eval(&[r#"(defn step [] i64 2) (print "hi") (step)"#], "").success(),
        "step\nhi\n()\n2\n"
    );
    assert_eq!(eval(&["--socket", daemon.socket.to_str().unwrap(), "-5"], "").success(), "-5\n");
    assert_eq!(eval(&["(read-line)"], "typed\n").success(), "(Some \"typed\")\n");
    assert_eq!(eval(&["-"], "(+ 1\n 2)").success(), "3\n");
    assert!(eval(&["(absent)"], "").failure(1).contains("absent"));
    assert!(eval(&["(/ 1 (- entries 1))"], "").failure(1).contains("DivideByZero"));
    eval(&["--restart-main", "--file", "main.flan"], "").success();
    assert_eq!(eval(&["latest entries"], "").success(), "1\n2\n");
}

fn ctrl_c_interrupts_an_evaluation(project: &Project) {
    let (_daemon, mut client) = project.start(LOOPING);
    let mut command = project.flan();
    command.args(["eval", r#"(do (println "begun") (while true (do)))"#]);
    let mut eval = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(eval.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&eval), Signal::INT).unwrap();
    assert_eq!(eval.wait().unwrap().code(), Some(1));
    next_frame(&mut client);
}

fn the_repl_starts_a_daemon_and_ends_it(project: &Project) {
    let input =
        "(defn twice \"Double it.\" [n i64] i64\n  (* 2 n))\n(absent)\n(twice 21)\n:doc twice\n";
    let output =
        project.flan().env("XDG_RUNTIME_DIR", project.path()).arg("repl").run_with_input(input);
    assert!(output.stderr.contains("absent"), "{output}");
    let printed = output.success();
    assert!(printed.starts_with("twice\n42\n") && printed.contains("Double it."), "{printed}");
    assert!(!project.path().join(".flan-dev").exists());

    project.write("broken.flan", "(defn main [] () (absent))");
    assert!(project.flan().args(["repl", "broken.flan"]).run().failure(1).contains("absent"));
}

fn the_repl_offers_restarts_by_number(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct Oops []) (defvar result i64)
         (defn risky [n i64] i64 (restart-case (error (Oops)) (skip [] 0) (use-value [v i64] v)))
         (defn main [] () (set result (risky 4)))",
    );
    client.stopped(1);
    let input = ":locals\n:backtrace\n1 (+ 40 2)\nresult\n:break (+ 1 (risky 5))\n0\n(+ 1000 1)\n";
    let printed = project.flan().arg("repl").run_with_input(input).success();
    for expected in ["1: use-value [v i64]", "n i64 = 4", "frame 1: main", "\n42\n1\n1001\n"] {
        assert!(printed.contains(expected), "{expected:?} is not in {printed}");
    }
}

fn the_repl_edits_lines_on_a_terminal(project: &Project) {
    let (_daemon, mut client) = project.start(&format!("{LOOPING}(defvar unmistakable i64 4242)"));
    let mut terminal = Terminal::with_repl(project);
    terminal.expect("flan");
    terminal.press("unmis\t");
    terminal.expect("unmistakable");
    terminal.press("\r");
    terminal.expect("4242");
    terminal.expect("flan");
    terminal.press("(+ 1000\r");
    terminal.expect("\x1b[36m1000");
    terminal.press("234)\r");
    terminal.expect("1234");
    terminal.expect("flan");

    client.value("(defn step [] i64 (/ 1 (- entries 1)))");
    terminal.expect("0: next-frame");
    client.value("(defn step [] i64 5)");
    terminal.press("0\r");
    client.until("latest", "5");
    terminal.expect("resumed");
    terminal.expect("flan");
    terminal.press("\x04");
    assert!(terminal.repl.wait().unwrap().success());
    let history = fs::read_to_string(project.path().join(".state/flan/history")).unwrap();
    assert!(history.starts_with("unmistakable"), "{history}");

    let mut again = Terminal::with_repl(project);
    again.expect("flan");
    again.press("\x1b[A\x1b[A\r");
    again.expect("1234");
}

/// `flan repl` on a pseudo-terminal.
struct Terminal {
    repl: Child,
    keyboard: File,
    screen: Transcript,
}

impl Terminal {
    fn with_repl(project: &Project) -> Self {
        let (keyboard, path) = pseudo_terminal();
        tcsetwinsize(&keyboard, Winsize { ws_row: 40, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();

        let device = || File::options().read(true).write(true).open(&path).unwrap();

        // In a session of its own, it takes this terminal for its own rather than the tester's.
        let mut command = project.tool("setsid", "util-linux");
        command.arg("--ctty").arg(binaries::flan()).arg("repl");
        command.env_remove("NO_COLOR").stdin(device()).stdout(device()).stderr(device());
        let terminal =
            Self { repl: command.spawn().unwrap(), keyboard, screen: Transcript::default() };

        let (mut device, screen) =
            (terminal.keyboard.try_clone().unwrap(), terminal.screen.clone());
        thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(count @ 1..) = device.read(&mut buffer) {
                let text = String::from_utf8_lossy(&buffer[..count]);
                // The editor asks where the cursor is.
                for _ in text.matches("\x1b[6n") {
                    device.write_all(b"\x1b[1;1R").ok();
                }
                screen.push(&text);
            }
        });
        terminal
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn expect(&self, text: &str) {
        self.screen.wait_for(text);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.repl.kill().and_then(|()| self.repl.wait()).ok();
        if thread::panicking() {
            eprintln!("--- the REPL's terminal\n{:?}", self.screen.whole());
        }
    }
}
