//! What the benchmarks print: tables of figures, and each target with whether it was met.

use std::sync::Mutex;

static MISSED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// What a figure should be.
#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

/// Prints a figure against its target. `unit` is "x" for a ratio.
pub fn target(label: &str, value: f64, unit: &str, bound: Bound) {
    let (met, words, limit) = match bound {
        Bound::AtMost(limit) => (value <= limit, "at most", limit),
        Bound::AtLeast(limit) => (value >= limit, "at least", limit),
    };
    let verdict = if met { "met   " } else { "MISSED" };
    let line = format!("{verdict} {label}: {value:.2} {unit} (target: {words} {limit} {unit})");
    println!("{line}");
    if !met {
        MISSED.lock().expect("no thread panics while it reports").push(line);
    }
}

/// Prints one line of a table, or its heading.
pub fn row(label: &str, cells: impl IntoIterator<Item = impl AsRef<str>>) {
    let cells: String = cells.into_iter().map(|cell| format!(" {:>12}", cell.as_ref())).collect();
    println!("{label:<30}{cells}");
}

/// A time, for a table.
pub fn time(seconds: f64) -> String {
    match seconds {
        ..0.01 => format!("{:.3} ms", seconds * 1e3),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

/// A ratio, for a table.
pub fn ratio(value: f64) -> String {
    format!("{value:.2}x")
}

/// Repeats the targets that were missed.
pub fn summarise() {
    let missed = MISSED.lock().expect("no thread panics while it reports");
    println!("\n## targets missed: {}\n", missed.len());
    for line in missed.iter() {
        println!("{line}");
    }
}
