//! Tells which anonymous function of a new body is which of the old one's, so that a stored value
//! calls the edited code. They have no names, and their order changes as others come and go.

use flan_check::Likeness;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Traits {
    /// A hash of its type, as that is written.
    pub signature: u64,
    pub likeness: Likeness,
}

/// The anonymous functions that one function or initialiser has had. An index is part of a key.
#[derive(Clone, Default)]
pub(super) struct Family {
    members: Vec<Traits>,
    /// Those of its latest body, in order.
    current: Vec<usize>,
}

/// How the functions of a new body follow from the old ones.
pub(super) struct Revised {
    /// The number of each.
    pub numbers: Vec<usize>,
    /// The numbers of those that have gone, each with that of one of another type in its place.
    pub heirs: Vec<(usize, usize)>,
    /// Whether one is new while another of its type has gone. The user may have meant that as an edit.
    pub is_in_doubt: bool,
}

impl Family {
    /// Takes on the functions of a new body.
    pub fn revise(&mut self, new: &[Traits]) -> Revised {
        let current = std::mem::take(&mut self.current);
        let mut pairing = Pairing { members: &self.members, new, numbers: vec![None; new.len()] };
        let role = |it: Traits| (it.signature, it.likeness.role);
        // Twins can only be told apart by their order, so that goes first while nothing is added.
        pairing.pair(&current, role, |olds, news| olds == news, |old, new| old == new);
        pairing.pair(&current, |it| it, |_, _| true, |_, _| true);
        pairing.pair(&current, role, |olds, news| olds == news, |_, _| true);
        pairing.pair(&current, |it| (it.signature, it.likeness.text), |_, _| true, |_, _| true);
        // What is left, but has an old one's role, has taken its place with another type.
        let mut retyped = Pairing { numbers: pairing.numbers.clone(), ..pairing };
        retyped.pair(&current, |it| it.likeness.role, |olds, news| olds == news, |_, _| true);
        let forebears = retyped.numbers;
        // An edit that is undone brings back one that had gone.
        if pairing.numbers.contains(&None) {
            let all: Vec<_> = (0..self.members.len()).collect();
            pairing.pair(&all, |it| it, |_, _| true, |_, _| true);
        }

        let gone: FxHashSet<_> =
            pairing.unpaired(&current).map(|it| self.members[it].signature).collect();
        let mut is_in_doubt = false;
        for (number, &traits) in pairing.numbers.into_iter().zip(new) {
            is_in_doubt |= number.is_none() && gone.contains(&traits.signature);
            match number {
                Some(number) => self.members[number] = traits,
                None => self.members.push(traits),
            }
            self.current.push(number.unwrap_or(self.members.len() - 1));
        }
        let lines = forebears.into_iter().zip(self.current.iter().copied());
        let heirs = lines.filter_map(|(old, new)| Some((old.filter(|&old| old != new)?, new)));
        Revised { heirs: heirs.collect(), numbers: self.current.clone(), is_in_doubt }
    }
}

struct Pairing<'p> {
    members: &'p [Traits],
    new: &'p [Traits],
    /// The member that each new function has been found to be.
    numbers: Vec<Option<usize>>,
}

impl Pairing<'_> {
    fn unpaired<'o>(&self, olds: &'o [usize]) -> impl Iterator<Item = usize> + use<'o> {
        let taken: FxHashSet<_> = self.numbers.iter().flatten().copied().collect();
        olds.iter().copied().filter(move |old| !taken.contains(old))
    }

    /// Groups what is still unpaired by `key`. In each group whose two `sizes` will do, it pairs the
    /// old and the new in order, where they are `alike`.
    fn pair<K: Eq + std::hash::Hash>(
        &mut self,
        olds: &[usize],
        key: impl Fn(Traits) -> K,
        sizes: impl Fn(usize, usize) -> bool,
        alike: impl Fn(Traits, Traits) -> bool,
    ) {
        let mut groups = FxHashMap::<K, [Vec<usize>; 2]>::default();
        for old in self.unpaired(olds) {
            groups.entry(key(self.members[old])).or_default()[0].push(old);
        }
        for new in (0..self.new.len()).filter(|&new| self.numbers[new].is_none()) {
            groups.entry(key(self.new[new])).or_default()[1].push(new);
        }
        for [olds, news] in
            groups.into_values().filter(|[olds, news]| sizes(olds.len(), news.len()))
        {
            for (old, new) in olds.into_iter().zip(news) {
                self.numbers[new] = alike(self.members[old], self.new[new]).then_some(old);
            }
        }
    }
}
