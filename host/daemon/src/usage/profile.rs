//! Processor time by function, and the times of frames.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use flan_runtime::agent::{Call, FrameTimes, Profile, Stack};

use super::{counted, flame_graph, table};
use crate::bencode::{Message, Value};

/// One function's samples.
#[derive(Default)]
struct Share {
    own: f64,
    /// With those of all that it calls.
    total: f64,
    is_inlined: bool,
}

/// The reply to `profile`.
pub fn reply(profile: &Profile, wants_graph: bool) -> Message {
    let shares = shares(&profile.stacks);
    let microseconds = |samples: f64| (samples * profile.interval.as_micros() as f64) as i64;
    let function = |(name, share): &(&str, Share)| {
        Message::of("function", *name)
            .with("self-us", microseconds(share.own))
            .with("total-us", microseconds(share.total))
            .with("inlined", share.is_inlined)
    };
    let stack = |stack: &Stack| {
        Message::of(
            "functions",
            Value::from_iter(stack.calls.iter().map(|it| it.function.as_str())),
        )
        .with("self-us", microseconds(stack.samples))
    };
    let frames = profile.frames.map(|FrameTimes { count, median, worst }| {
        Message::of("count", count as i64)
            .with("median-ns", median.as_nanos() as i64)
            .with("worst-ns", worst.as_nanos() as i64)
    });
    Message::of("elapsed-ms", profile.length.as_millis() as i64)
        .with("samples", profile.samples as i64)
        .with("thread-count", profile.threads as i64)
        .with("functions", Value::from_iter(shares.iter().map(function)))
        .with("stacks", Value::from_iter(profile.stacks.iter().map(stack)))
        .with_some("frames", frames)
        .with_some(
            "svg",
            wants_graph.then(|| flame_graph::draw(&summary(profile), &profile.stacks)),
        )
        .with("description", describe(profile, &shares))
}

/// With the most time of their own first.
fn shares(stacks: &[Stack]) -> Vec<(&str, Share)> {
    let mut shares = BTreeMap::<&str, Share>::new();
    for Stack { calls, samples } in stacks {
        // A recursive function counts once.
        let mut seen = BTreeSet::new();
        for (depth, Call { function, is_inlined }) in calls.iter().rev().enumerate() {
            let share = shares.entry(function).or_default();
            share.own += if depth == 0 { *samples } else { 0.0 };
            share.total += if seen.insert(function) { *samples } else { 0.0 };
            share.is_inlined |= is_inlined;
        }
    }
    let mut shares = Vec::from_iter(shares);
    shares.sort_by(|(_, a), (_, b)| b.own.total_cmp(&a.own).then(b.total.total_cmp(&a.total)));
    shares
}

fn summary(profile: &Profile) -> String {
    let seconds = profile.length.as_secs_f64();
    if profile.samples == 0 {
        return format!(
            "no samples in {seconds:.1} s: the program was waiting, or has nothing to run"
        );
    }
    let busy = profile.samples as f64 * profile.interval.as_secs_f64() / seconds;
    let (samples, threads) =
        (counted(profile.samples, "sample"), counted(profile.threads, "thread"));
    format!("{samples} in {seconds:.1} s, on {threads}: {:.0}% of one processor", 100.0 * busy)
}

fn describe(profile: &Profile, shares: &[(&str, Share)]) -> String {
    let mut text = summary(profile) + "\n";
    if let Some(FrameTimes { count, median, worst }) = profile.frames {
        text += &format!(
            "{}: median {}, worst {}\n",
            counted(count, "frame"),
            time(median),
            time(worst)
        );
    }
    let percent = |samples: f64| format!("{:.1}%", 100.0 * samples / profile.samples as f64);
    let row = |(name, share): &(&str, Share)| {
        let mark = if share.is_inlined { " (inlined)" } else { "" };
        vec![percent(share.own), percent(share.total), format!("{name}{mark}")]
    };
    if !shares.is_empty() {
        text +=
            &(String::from("\n") + &table(&["self", "total", "function"], shares.iter().map(row)));
    }
    text
}

fn time(length: Duration) -> String {
    let decimals = if length < Duration::from_micros(100) { 6 } else { 2 };
    format!("{:.decimals$} ms", length.as_secs_f64() * 1e3)
}
