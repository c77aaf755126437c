//! The examples in the manual, run as they are written.

use flan_tests::live::{Daemon, eventually, json};
use flan_tests::manual::{blocks, follow_console, page};

use crate::project::Project;

crate::scenarios! {
    BOTH_SHAPES: [the_dev_loops_session_runs, the_readmes_ball_changes_its_layout],
    ONCE: [the_protocols_exchange_runs, every_op_is_documented],
}

fn the_dev_loops_session_runs(project: &Project) {
    let page = page("dev-loop.md");
    project.write("counter.flan", blocks(&page, "lisp")[0]);
    let _daemon = Daemon::start(project.dev().arg("counter.flan"));
    follow_console(project, &page);
}

fn the_readmes_ball_changes_its_layout(project: &Project) {
    let readme = page("../README.md");
    let source = blocks(&readme, "lisp")[0];
    project.write("ball.flan", source);
    let daemon = Daemon::start(project.dev().arg("ball.flan"));
    daemon.wait_for_terminal("(Ball {:x ");

    let changed = readme.split('`').find(|code| code.starts_with("(defstruct Ball")).unwrap();
    let old = source.lines().find(|line| line.starts_with("(defstruct Ball")).unwrap();
    project.write("ball.flan", source.replace(old, changed));
    daemon.wait_for_terminal("Ball: added color, changed x from i64 to f64; 1 value");
    // The thread still counts in the local of `main`.
    eventually("the ball has rolled on", || {
        let terminal = daemon.terminal();
        let places = terminal.lines().filter_map(|it| it.strip_prefix("(Ball {:color \"red\" :x "));
        let places = Vec::from_iter(places);
        places.first() != places.last()
    });
}

fn the_protocols_exchange_runs(project: &Project) {
    let (page, daemon) = (page("protocol.md"), Daemon::start(&mut project.dev()));
    let mut stream = std::os::unix::net::UnixStream::connect(&daemon.socket).unwrap();
    let exchange = blocks(&page, "text")[0];
    for request in exchange.lines().filter_map(|line| line.strip_prefix("> ")) {
        std::io::Write::write_all(&mut stream, request.as_bytes()).unwrap();
    }
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    let received = std::io::read_to_string(stream).unwrap();
    let mut rest = received.as_str();
    // `...` stands for the times, which differ from run to run.
    for part in exchange
        .lines()
        .filter_map(|line| line.strip_prefix("< "))
        .flat_map(|line| line.split("..."))
    {
        rest =
            rest.split_once(part).unwrap_or_else(|| panic!("{part} is not next in {received}")).1;
    }
    assert_eq!(rest, "");
}

fn every_op_is_documented(project: &Project) {
    let (page, daemon) = (page("protocol.md"), Daemon::start(&mut project.dev()));
    let ops = daemon.connect().request(json!({"op": "describe", "verbose?": "true"})).first().ops;
    let table = page.split("\n## ").find(|section| section.starts_with("Ops")).unwrap();
    let mut documented: Vec<_> =
        table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    documented.sort();
    assert_eq!(documented, Vec::from_iter(ops.keys()));
    assert!(ops.values().all(|op| !op.doc.is_empty()));
}
