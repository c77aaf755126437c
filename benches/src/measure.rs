//! Clocks and statistics. Every time is in seconds.

use std::io::{self, Seek};
use std::process::{Command, Stdio};
use std::time::Instant;

use flan_tests::Run;
use flan_tests::binaries::tool;

/// The wall-clock time of one call.
pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// The wall-clock time of one run of a command, which must succeed. Its output is dropped, and
/// its errors are shown only if it fails.
pub fn command(command: &mut Command) -> f64 {
    // A pipe would stay open for as long as Wine's server runs.
    let mut errors = tempfile::tempfile().expect("there is a temporary folder");
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(errors.try_clone().expect("a file can be shared"));
    seconds(|| {
        let status =
            command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        if !status.success() {
            errors.rewind().expect("it is a file");
            let said = io::read_to_string(errors).unwrap_or_default();
            panic!("{command:?} ended with {status}\n{said}");
        }
    })
}

/// The median of `count` measurements.
pub fn median_of(count: usize, measure: impl FnMut() -> f64) -> f64 {
    median(&std::iter::repeat_with(measure).take(count).collect::<Vec<_>>())
}

/// The median time of each command. They take turns, so a busy spell costs them all alike.
pub fn side_by_side<const N: usize>(rounds: usize, mut commands: [Command; N]) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..rounds).map(|_| commands.each_mut().map(command)).collect();
    std::array::from_fn(|index| {
        median(&rounds.iter().map(|round| round[index]).collect::<Vec<_>>())
    })
}

/// As [`side_by_side`], of five rounds, once the commands have been seen to print the same.
pub fn twins<const N: usize>(workload: &str, mut commands: [Command; N]) -> [f64; N] {
    let outputs = commands.each_mut().map(|command| command.run().success());
    assert!(outputs.iter().all(|output| *output == outputs[0]), "{workload}: the twins disagree");
    side_by_side(5, commands)
}

/// The peak resident memory of a command, in megabytes.
///
/// GNU time starts it, because a child of this process would inherit this process's own peak.
pub fn peak_megabytes(command: &Command) -> f64 {
    let mut time = tool("time", "time");
    time.args(["-f", "%M"]).arg(command.get_program()).args(command.get_args());
    time.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(directory) = command.get_current_dir() {
        time.current_dir(directory);
    }
    let kibibytes: f64 = time.run().failure(0).trim().parse().expect("GNU time prints one number");
    kibibytes * 1024.0 / 1e6
}

pub fn median(samples: &[f64]) -> f64 {
    percentile(samples, 50)
}

pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
}

pub fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}
