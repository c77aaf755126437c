//! What the user is told of the coroutines and callbacks that a change has met.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::catalogue::Incoming;
use super::moving::Outcome;
use super::plan::{Fate, FramePlan, Move, Plan};
use crate::agent::resumable_abi::{Part, Renewal, Word};
use crate::agent::waiting::LocalsReport;
use crate::agent::waiting_abi::LocalRole;

/// How many holders have had each plan and outcome.
#[derive(Default)]
pub struct Tally(FxHashMap<(usize, Outcome), (Arc<Plan>, usize)>);

/// A sentence, but for the count of what it is about.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Remark {
    GoesOn { function: String, locals: String },
    KeepsValue { function: String, local: String },
    FinishesOldBody { function: String, why: Arc<str> },
    KeepsOldCode { maker: String, why: Arc<str> },
}

/// `2 coroutines`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", crate::migrate::grouped(count), if count == 1 { "" } else { "s" })
}

impl Tally {
    pub fn add(&mut self, plan: &Arc<Plan>, outcome: Outcome) {
        let key = (Arc::as_ptr(plan) as usize, outcome);
        self.0.entry(key).or_insert_with(|| (plan.clone(), 0)).1 += 1;
    }

    /// Only the definitions that are `incoming` are news.
    pub fn notes(&self, incoming: &Incoming) -> Vec<String> {
        let mut counts = BTreeMap::<Remark, usize>::new();
        for ((_, outcome), (plan, count)) in &self.0 {
            let is_news = |frame: &FramePlan| {
                let description = &frame.from.description;
                !description.is_library && incoming.family(&description.owner).is_some()
            };
            // A recursion has many frames of one function.
            let remarks = BTreeSet::from_iter(match outcome {
                Ok(()) => {
                    Vec::from_iter(plan.frames.iter().filter(|it| is_news(it)).flat_map(remarks))
                }
                Err((depth, why)) => {
                    let frame = Some(&plan.frames[*depth]).filter(|it| is_news(it));
                    Vec::from_iter(frame.map(|frame| lost(frame, why)))
                }
            });
            remarks.into_iter().for_each(|remark| *counts.entry(remark).or_default() += count);
        }
        counts.into_iter().map(|(remark, count)| remark.sentence(count)).collect()
    }
}

impl Remark {
    fn sentence(&self, count: usize) -> String {
        let coroutines = counted(count, "coroutine");
        match self {
            Self::GoesOn { function, locals } => {
                format!("`{function}` goes on in its new body in {coroutines}{locals}")
            }
            Self::KeepsValue { function, local } => format!(
                "`{local}` keeps its value in the suspended `{function}`; \
                 under another name it would run its new initialiser"
            ),
            Self::FinishesOldBody { function, why } => format!(
                "`{function}` keeps its old body in {coroutines}, since {why}; \
                 it takes the new one if it comes to a place where it can"
            ),
            Self::KeepsOldCode { maker, why } => {
                let verb = if count == 1 { "keeps its" } else { "keep their" };
                format!(
                    "{} made in `{maker}` {verb} old code, since {why}",
                    counted(count, "callback")
                )
            }
        }
    }
}

fn lost(frame: &FramePlan, why: &Arc<str>) -> Remark {
    let (name, why) = (frame.from.description.name.clone(), why.clone());
    match frame.from.description.part {
        Part::Captures(_) => Remark::KeepsOldCode { maker: name, why },
        _ => Remark::FinishesOldBody { function: name, why },
    }
}

fn remarks(frame: &FramePlan) -> Vec<Remark> {
    match &frame.fate {
        Fate::Lost(why) => vec![lost(frame, why)],
        Fate::Moves(moved) if !matches!(frame.from.description.part, Part::Captures(_)) => {
            about_locals(&frame.from.description.words, moved)
        }
        Fate::Moves(_) | Fate::Stays => Vec::new(),
    }
}

fn about_locals(old: &[Word], moved: &Move) -> Vec<Remark> {
    let (function, new) = (&moved.to.description.name, &moved.to.description.words);
    let is_named = |word: &Word| word.kept.role != LocalRole::Hidden && !word.kept.name.is_empty();
    let (mut initialised, mut renamed, mut remarks) = (Vec::new(), Vec::new(), Vec::new());
    for value in moved.values.iter().filter(|value| is_named(&new[value.word])) {
        let (word, name) = (&new[value.word], new[value.word].kept.name.clone());
        match value.source.map(|(source, _)| &old[source].kept) {
            None => initialised.push(name),
            Some(was) if was.name != name => renamed.push(format!("{} to {name}", was.name)),
            Some(was) if was.origin != word.kept.origin && word.renewal == Renewal::Initialiser => {
                remarks.push(Remark::KeepsValue { function: function.clone(), local: name });
            }
            Some(_) => {}
        }
    }
    let dropped = moved.dropped.iter().map(|&word| &old[word]).filter(|word| is_named(word));
    let dropped = dropped.map(|word| word.kept.name.clone()).filter(|it| !initialised.contains(it));
    let dropped = Vec::from_iter(dropped);
    let locals = LocalsReport { initialised, renamed, dropped, edited: Vec::new() }.summary();
    if !(moved.to.description.is_refreshed && locals.is_empty()) {
        remarks.push(Remark::GoesOn { function: function.clone(), locals });
    }
    remarks
}
