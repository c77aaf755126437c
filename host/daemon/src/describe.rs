//! A stopped or failed program in words, for the terminal, for replies and for the REPL.

use std::fmt::Write;

use flan_runtime::agent::{Frame, Place, Problem, Restart, Stop, ThreadState, ThreadSummary};

/// The frames that are shown unasked.
const SHORT_BACKTRACE: usize = 12;

/// The condition, its place and the innermost frames.
pub fn problem(problem: &Problem) -> String {
    let mut text = problem.message.clone();
    if let Some(at) = &problem.place {
        write!(text, "\n  --> {}", place(at)).ok();
    }
    let shown = problem.backtrace.len().min(SHORT_BACKTRACE);
    text += &backtrace(&problem.backtrace[..shown]);
    let more = problem.backtrace.len() - shown + problem.omitted_frames;
    if more > 0 {
        write!(text, "\n  and {more} more frames").ok();
    }
    text
}

/// A line for each frame, each after a line break.
fn backtrace(frames: &[Frame]) -> String {
    let line = |(number, it)| format!("\n  frame {number}: {}", frame(it));
    frames.iter().enumerate().map(line).collect()
}

fn frame(frame: &Frame) -> String {
    let at = frame.place.as_ref().map(|at| format!(" at {}", place(at))).unwrap_or_default();
    format!("{}{at}", frame.function)
}

/// What happened, and the restarts by number.
pub fn stop(stop: &Stop) -> String {
    let level = if stop.level > 1 { format!(" (level {})", stop.level) } else { String::new() };
    let (own, others): (Vec<_>, Vec<_>) =
        stop.threads.iter().partition(|thread| thread.number == stop.thread);
    let own = own.first().filter(|_| !others.is_empty());
    let own = own.map(|it| format!(" on thread {} ({})", it.number, it.name)).unwrap_or_default();
    let mut text = format!("stopped{level}{own}: {}", problem(&stop.problem));
    for other in others.iter().filter(|it| matches!(it.state, ThreadState::Failed(_))) {
        write!(text, "\nalso thread {}: {}", other.number, thread(other)).ok();
    }
    text += "\nrestarts:";
    for (number, choice) in stop.restarts.iter().enumerate() {
        write!(text, "\n  {number}: {}", restart(choice)).ok();
    }
    text
}

/// `serve, paused in handle at main.flan:7:3`.
pub fn thread(thread: &ThreadSummary) -> String {
    let (state, condition) = match &thread.state {
        ThreadState::Failed(condition) => ("failed", format!(": {condition}")),
        ThreadState::Paused => ("paused", String::new()),
        ThreadState::InC => ("calling C", String::new()),
        ThreadState::Running => ("running", String::new()),
        ThreadState::Idle => ("idle", String::new()),
    };
    let within = thread.frame.as_ref().map(|it| format!(" in {}", frame(it))).unwrap_or_default();
    format!("{}, {state}{within}{condition}", thread.name)
}

/// `use-value [v i64]`.
pub fn restart(restart: &Restart) -> String {
    match &restart.parameters[..] {
        [] => restart.name.clone(),
        _ => format!("{} [{}]", restart.name, parameters(restart)),
    }
}

/// `v i64`.
pub fn parameters(restart: &Restart) -> String {
    let listed = restart.parameters.iter().map(|(name, kind)| format!("{name} {kind}"));
    Vec::from_iter(listed).join(" ")
}

pub fn place(Place { file, line, column }: &Place) -> String {
    format!("{file}:{line}:{column}")
}
