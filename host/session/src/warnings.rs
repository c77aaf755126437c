//! Gathers the warnings that were found as the instances of definitions were checked.

use flan_check::{DefId, Review};
use flan_syntax::Diagnostic;
use rustc_hash::FxHashMap;

use crate::front::{Front, Item};

impl Front<'_> {
    fn reviews(&self) -> impl Iterator<Item = (&Item, &Review)> {
        self.items.iter().filter_map(|item| Some((item, item.review.as_deref()?)))
    }

    /// Each comes with its definition. A generic has only those that all of its instances have, since
    /// what does nothing for one type may be needed for another.
    pub fn warnings(&self) -> Vec<(DefId, Diagnostic)> {
        let mut alike = FxHashMap::<_, (&Diagnostic, usize)>::default();
        for (item, review) in self.reviews() {
            for warning in &review.warnings {
                let key = (item.instance.definition, warning.position, &warning.message);
                alike.entry(key).or_insert((warning, 0)).1 += 1;
            }
        }
        if alike.is_empty() {
            return Vec::new();
        }
        let mut instances = FxHashMap::<_, usize>::default();
        for item in self.items.iter().filter(|it| it.has_body && !it.instance.arguments.is_empty())
        {
            *instances.entry(item.instance.definition).or_default() += 1;
        }
        let is_in_all = |id, count| instances.get(&id).is_none_or(|&all| count >= all);
        let kept = alike.into_iter().filter(|&((id, ..), (_, count))| is_in_all(id, count));
        kept.map(|((id, ..), (warning, _))| (id, warning.clone())).collect()
    }

    /// The functions on whose bodies it depends which warnings their callers have.
    pub fn consulted(&self) -> impl Iterator<Item = DefId> {
        self.reviews().flat_map(|(_, review)| &review.consulted).copied()
    }
}
