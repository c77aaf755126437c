//! What C, C++, child processes and Flan code print, and where it goes.

use std::fs;

use crate::{live, prints_everywhere};

#[test]
fn output_keeps_its_order_whoever_writes_it() {
    let source = r#"
(defn check [] ()
  (print "flan ") (c-printf "printf ") (say-with-cout)
  (call (fn [] () (print "callback ")))
  (let [c (the (Fn [] ()) say-with-cout)] (print "before ") (c))
  (println (stdout-descriptor))
  (flush)
  (c-system "echo child")
  (dotimes [i 3000] (print "é" i) (when (= 0 (% i 1000)) (c-printf "|")))
  (c-printf "end"))"#;
    let numbers = (0..3000).map(|i| format!("é {i}{}", if i % 1000 == 0 { "|" } else { "" }));
    let start = "flan printf cout callback before cout 1\nchild\n";
    prints_everywhere(source, &format!("{start}{}end", String::from_iter(numbers)));
}

#[test]
fn an_evaluation_gets_more_than_a_pipe_holds_and_its_errors_apart() {
    live("(defn main [] ())", |_, _, client| {
        let reply = client.eval(r#"(c-system "yes € | head -100000; echo oops >&2")"#).success();
        assert!(reply.out() == "€\n".repeat(100_000));
        assert_eq!(reply.err(), "oops\n");
    });
}

#[test]
fn what_is_not_the_evaluations_goes_to_the_terminal() {
    live("(defn main [] ())", |sandbox, daemon, client| {
        let reply = client.eval(r#"(on-thread (fn [] () (println "from a thread")))"#).success();
        assert_eq!(reply.out(), "");
        daemon.wait_for_terminal("from a thread");
        client.value(r#"(c-system "(for i in $(seq 600); do test -e go && break; sleep .1; done; echo late) &")"#);
        sandbox.write("go", "");
        daemon.wait_for_terminal("late");
    });
}

#[test]
fn a_reopened_stream_stays_so_for_main_but_not_for_evaluations() {
    let source = r#"(defvar wanted bool)
(defn main [] ()
  (while true (when wanted (println "main") (flush) (set wanted false)) (sleep-ms 1) (frame-boundary)))"#;
    live(source, |sandbox, _, client| {
        assert_eq!(client.value(r#"(let [done (log-to-file)] (println "first") done)"#), "true");
        let later = client.eval(r#"(println "flan") (c-printf "c\n") (set wanted true)"#);
        assert_eq!(later.success().out(), "flan\nc\n");
        client.until("wanted", "false");
        assert_eq!(fs::read_to_string(sandbox.path().join("log.txt")).unwrap(), "first\nmain\n");
    });
}

#[test]
fn a_long_value_is_cut_between_characters() {
    let source = r#"(defn main [] ())
(defn long [start string] string
  (let [text (zero (Vec u8))]
    (each [byte (bytes start)] (push text byte))
    (dotimes [_ 400000] (each [byte (bytes "€")] (push text byte)))
    (string text)))"#;
    live(source, |_, _, client| {
        for start in ["", "a", "ab"] {
            assert!(client.value(&format!("(long {start:?})")).ends_with("€€..."));
        }
    });
}
