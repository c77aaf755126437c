//! Naming the samples' frames, and dividing their time among the functions that are inlined.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::mem::MaybeUninit;

use super::sampling::Sample;
use super::{Call, Stack};
use crate::agent::code_names::{self, Names};

/// What the runtime's own code is shown as.
const RUNTIME: &str = "[runtime]";

/// A few plain samples may catch an inlined call being really made. So a call counts as inlined if
/// unfolded samples have it this many times as often.
const STRAY_RATIO: f64 = 8.0;

/// Functions, outermost first.
type Functions = Vec<String>;

#[derive(Default)]
pub struct Tally {
    plain: BTreeMap<Functions, u64>,
    unfolded: BTreeMap<Functions, u64>,
    threads: BTreeSet<i32>,
}

impl Tally {
    pub fn add(&mut self, samples: Vec<Sample>) {
        code_names::with(|names| {
            for sample in samples {
                let Some(functions) = functions_of(&sample.addresses, names) else { continue };
                let counts = if sample.is_unfolded { &mut self.unfolded } else { &mut self.plain };
                *counts.entry(functions).or_default() += 1;
                self.threads.insert(sample.thread);
            }
        });
    }

    pub fn samples(&self) -> u64 {
        self.plain.values().chain(self.unfolded.values()).sum()
    }

    pub fn threads(&self) -> u64 {
        self.threads.len() as u64
    }

    /// Their samples come to [`Self::samples`], unless all of those were unfolded.
    pub fn stacks(&self) -> Vec<Stack> {
        let unfolded_shares = call_shares(&self.unfolded);
        let real_calls = call_shares(&self.plain).into_iter().filter(|(call, share)| {
            unfolded_shares.get(call).is_none_or(|unfolded| *unfolded < STRAY_RATIO * share)
        });
        let real_calls = BTreeSet::from_iter(real_calls.map(|(call, _)| call));
        let mut parts = BTreeMap::<Functions, Vec<(Vec<Call>, u64)>>::new();
        for (functions, &count) in &self.unfolded {
            let calls = with_inlining(functions, &real_calls);
            let real = calls.iter().filter(|it| !it.is_inlined).map(|it| it.function.clone());
            parts.entry(real.collect()).or_default().push((calls, count));
        }
        let scale = self.samples() as f64 / self.plain.values().sum::<u64>() as f64;
        let divided = self.plain.iter().flat_map(|(functions, &count)| {
            let real = |function: &String| Call { function: function.clone(), is_inlined: false };
            let whole = || vec![(functions.iter().map(real).collect(), 1)];
            let parts = parts.remove(functions).unwrap_or_else(whole);
            let each = count as f64 * scale / parts.iter().map(|it| it.1).sum::<u64>() as f64;
            parts
                .into_iter()
                .map(move |(calls, share)| Stack { calls, samples: each * share as f64 })
        });
        divided.collect()
    }
}

/// The part of the samples that has each pair of a caller and its callee.
fn call_shares(counts: &BTreeMap<Functions, u64>) -> BTreeMap<(&str, &str), f64> {
    let (all, mut shares) = (counts.values().sum::<u64>() as f64, BTreeMap::new());
    for (functions, &count) in counts {
        for call in BTreeSet::from_iter(functions.windows(2).map(|pair| (&*pair[0], &*pair[1]))) {
            *shares.entry(call).or_default() += count as f64 / all;
        }
    }
    shares
}

/// Takes each call in an unfolded sample to be inlined, unless it is one of the `real_calls`.
fn with_inlining(functions: &[String], real_calls: &BTreeSet<(&str, &str)>) -> Vec<Call> {
    let mut caller = None;
    let calls = functions.iter().map(|function| {
        let is_inlined = !is_foreign(function)
            && caller.is_some_and(|caller| !real_calls.contains(&(caller, function.as_str())));
        if !is_inlined {
            caller = Some(function.as_str());
        }
        Call { function: function.clone(), is_inlined }
    });
    calls.collect()
}

fn is_foreign(function: &str) -> bool {
    function.starts_with('[')
}

/// The program's functions, and for any other code that they have called, its outermost frame. There are
/// none while a thread is only doing the agent's work.
fn functions_of(addresses: &[usize], names: &Names) -> Option<Functions> {
    let (mut functions, mut is_after_flan) = (Functions::new(), false);
    let mut foreign = None;
    for &address in addresses.iter().rev() {
        let symbol = names.symbol_at(address);
        match symbol.and_then(shown_name) {
            Some((name, is_part)) => {
                // The runtime calls the parts of a function, and the program's Fns, on its behalf.
                functions.extend(foreign.take().filter(|it| it != RUNTIME));
                if !is_part || functions.last().is_none_or(|last| last != name) {
                    functions.push(name.to_owned());
                }
                is_after_flan = true;
            }
            // The glue between a program's functions and C.
            None if symbol.is_some_and(|it| it.starts_with("flan")) => {}
            None if std::mem::take(&mut is_after_flan) => {
                // A module has the symbols of the static libraries that it links.
                foreign =
                    Some(symbol.map_or_else(|| foreign_name(address), |name| format!("[{name}]")));
            }
            None => {}
        }
    }
    functions.extend(foreign);
    (!functions.is_empty()).then_some(functions)
}

/// The name of the function that a symbol belongs to, and whether it is only a part that was cut out of it.
fn shown_name(symbol: &str) -> Option<(&str, bool)> {
    let symbol = symbol.strip_prefix("flan.")?;
    Some(symbol.split_once('#').map_or((symbol, false), |(name, _)| (name, true)))
}

/// `[NAME]` for a function that a library exports, and else `[LIBRARY]`.
fn foreign_name(address: usize) -> String {
    let find = |address: usize| {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: it is read only once it has been filled in.
        unsafe {
            (libc::dladdr(address as *const _, info.as_mut_ptr()) != 0).then(|| info.assume_init())
        }
    };
    let Some(info) = find(address) else { return "[unknown]".into() };
    if find(foreign_name as *const () as usize).is_some_and(|own| own.dli_fbase == info.dli_fbase) {
        return RUNTIME.into();
    }
    let name = if info.dli_sname.is_null() { info.dli_fname } else { info.dli_sname };
    // SAFETY: both are C strings, of a library that was in use a moment ago.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    format!("[{}]", name.rsplit('/').next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(stacks: &[(&str, u64)]) -> BTreeMap<Functions, u64> {
        stacks
            .iter()
            .map(|&(it, count)| (it.split(' ').map(String::from).collect(), count))
            .collect()
    }

    #[test]
    fn time_is_divided_as_the_unfolded_samples_are() {
        let plain = counts(&[("main step", 40), ("main step [sin]", 20), ("main draw", 40)]);
        let unfolded =
            counts(&[("main step", 10), ("main step mix", 30), ("main step wave [sin]", 60)]);
        let stacks = Tally { plain, unfolded, threads: BTreeSet::new() }.stacks();
        let lines = stacks.iter().map(|Stack { calls, samples }| {
            let names = calls
                .iter()
                .map(|it| format!("{}{} ", it.function, ["", "*"][usize::from(it.is_inlined)]));
            format!("{}{samples}", String::from_iter(names))
        });
        assert_eq!(
            Vec::from_iter(lines),
            ["main draw 80", "main step 20", "main step mix* 60", "main step wave* [sin] 40"]
        );
    }
}
