//! A stopped or failed program in words, for the terminal, for replies and for the REPL.

use std::fmt::Write;

use flan_runtime::agent::{Frame, Place, Problem, Restart, Stop};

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
    let line = |(number, frame): (usize, &Frame)| {
        let at = frame.place.as_ref().map(|at| format!(" at {}", place(at))).unwrap_or_default();
        format!("\n  frame {number}: {}{at}", frame.function)
    };
    frames.iter().enumerate().map(line).collect()
}

/// What happened, and the restarts by number.
pub fn stop(stop: &Stop) -> String {
    let level = if stop.level > 1 { format!(" (level {})", stop.level) } else { String::new() };
    let mut text = format!("stopped{level}: {}\nrestarts:", problem(&stop.problem));
    for (number, choice) in stop.restarts.iter().enumerate() {
        write!(text, "\n  {number}: {}", restart(choice)).ok();
    }
    text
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

fn place(Place { file, line, column }: &Place) -> String {
    format!("{file}:{line}:{column}")
}
