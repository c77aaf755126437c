//! Finds a frame's place and its locals in another version of its function.

use crate::agent::waiting_abi::{Destination, Kept, LocalRole, WaitingPlace};

/// How alike the surroundings of a call must be for it to stand in for a call of something else.
const LEAST_LIKENESS: f64 = 0.4;

/// The index among `new` of the place that is at `index` among `old`, unless it is gone.
///
/// The candidates are calls of the same function, and those that `may_stand_in`. The most alike pairs
/// are settled first. A pair that is nobody's first choice must also keep its order with the others,
/// so that a frame in a loop that was deleted does not go on in one that was added elsewhere.
pub fn place(
    old: &[WaitingPlace],
    new: &[WaitingPlace],
    index: usize,
    may_stand_in: impl Fn(&Destination) -> bool,
) -> Option<usize> {
    let like = |places: &[WaitingPlace]| {
        let is_like =
            |to: &Destination| is_same_call(to, &old[index].destination) || may_stand_in(to);
        Vec::from_iter((0..places.len()).filter(|&at| is_like(&places[at].destination)))
    };
    let (sources, targets) = (like(old), like(new));
    let mut pairs = Vec::new();
    for (rank, &from) in sources.iter().enumerate() {
        for (new_rank, &to) in targets.iter().enumerate() {
            let likeness = likeness(&old[from].landmarks, &new[to].landmarks);
            if likeness >= LEAST_LIKENESS
                || is_same_call(&old[from].destination, &new[to].destination)
            {
                pairs.push((likeness, rank.abs_diff(new_rank), from, to));
            }
        }
    }
    pairs.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));

    let (mut old_is_seen, mut new_is_seen) = (vec![false; old.len()], vec![false; new.len()]);
    let (mut old_is_paired, mut new_is_paired) = (old_is_seen.clone(), new_is_seen.clone());
    let mut settled = Vec::<(usize, usize)>::new();
    for (_, _, from, to) in pairs {
        let is_first_choice = !old_is_seen[from] && !new_is_seen[to];
        (old_is_seen[from], new_is_seen[to]) = (true, true);
        if old_is_paired[from] || new_is_paired[to] {
            continue;
        }
        if is_first_choice || settled.iter().all(|&(a, b)| (a < from) == (b < to)) {
            if from == index {
                return Some(to);
            }
            (old_is_paired[from], new_is_paired[to]) = (true, true);
            settled.push((from, to));
        }
    }
    None
}

/// A function that moves to another file keeps its name, and one that is renamed its identity.
pub fn is_same_call(a: &Destination, b: &Destination) -> bool {
    use Destination::Function;
    match (a, b) {
        (Function { name, identity }, Function { name: other, identity: its }) => {
            name == other || identity == its
        }
        _ => a == b,
    }
}

/// The share of two sorted sets' members that are in both.
fn likeness(a: &[u64], b: &[u64]) -> f64 {
    let shared = a.iter().filter(|landmark| b.binary_search(landmark).is_ok()).count();
    shared as f64 / (a.len() + b.len() - shared).max(1) as f64
}

/// A local, with the name of its type.
pub type Typed<'a> = (&'a Kept, &'a str);

/// For each of the `new` locals, the index of the `old` one that it carries on. Both are outermost
/// first. Where one name is bound twice, an initialiser that is unchanged says which is which. And a
/// local that is gone, and a new one with its type and initialiser, are a rename.
pub fn locals(old: &[Typed<'_>], new: &[Typed<'_>]) -> Vec<Option<usize>> {
    let rules: [fn(Typed<'_>, Typed<'_>) -> bool; 3] = [
        |(a, _), (b, _)| a.name == b.name && a.origin == b.origin,
        |(a, _), (b, _)| a.name == b.name && !a.name.is_empty(),
        |(a, ty), (b, its)| {
            a.origin == b.origin && (is_hidden(a) || (ty == its && !a.has_plain_origin))
        },
    ];
    let (mut sources, mut is_taken) = (vec![None; new.len()], vec![false; old.len()]);
    for rule in rules {
        for (source, &local) in sources.iter_mut().zip(new).filter(|(source, _)| source.is_none()) {
            *source = (0..old.len()).find(|&at| {
                !is_taken[at] && is_hidden(old[at].0) == is_hidden(local.0) && rule(old[at], local)
            });
            source.iter().for_each(|&at| is_taken[at] = true);
        }
    }
    sources
}

fn is_hidden(local: &Kept) -> bool {
    local.role == LocalRole::Hidden
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boundaries(landmarks: &[&[u64]]) -> Vec<WaitingPlace> {
        let place = |it: &&[u64]| WaitingPlace {
            destination: Destination::Boundary,
            landmarks: it.to_vec(),
            is_in_loop: true,
            arguments: Vec::new(),
        };
        landmarks.iter().map(place).collect()
    }

    fn place(old: &[WaitingPlace], new: &[WaitingPlace], index: usize) -> Option<usize> {
        super::place(old, new, index, |_| false)
    }

    const MENU: &[u64] = &[1, 2, 3];
    const PLAY: &[u64] = &[1, 4, 5];
    const CREDITS: &[u64] = &[1, 6, 7];

    #[test]
    fn a_place_is_followed_when_others_come_go_or_change_order() {
        let old = boundaries(&[MENU, PLAY]);
        assert_eq!(place(&old, &boundaries(&[CREDITS, MENU, PLAY]), 1), Some(2));
        assert_eq!(place(&old, &boundaries(&[PLAY]), 1), Some(0));
        assert_eq!(place(&old, &boundaries(&[PLAY, MENU]), 1), Some(0));
    }

    #[test]
    fn a_rewritten_loop_is_found_only_where_the_old_one_stood() {
        let old = boundaries(&[MENU, PLAY]);
        assert_eq!(place(&old, &boundaries(&[CREDITS, PLAY]), 0), Some(0));
        assert_eq!(place(&old, &boundaries(&[PLAY, CREDITS]), 0), None);
        assert_eq!(place(&old, &boundaries(&[PLAY]), 0), None);
    }

    #[test]
    fn places_that_look_alike_go_by_their_order() {
        let three = boundaries(&[PLAY, PLAY, PLAY]);
        assert_eq!([0, 1, 2].map(|index| place(&three, &three, index)), [0, 1, 2].map(Some));
    }

    #[test]
    fn a_name_that_is_bound_twice_goes_by_its_initialiser() {
        let local = |origin| Kept::new("n".into(), Some(origin), LocalRole::Variable);
        let all = [1, 2, 3].map(local);
        let [a, b, c] = all.each_ref().map(|kept| (kept, "i64"));
        assert_eq!(locals(&[a], &[b, a]), [None, Some(0)]);
        assert_eq!(locals(&[a, b], &[c, b]), [Some(0), Some(1)]);
    }
}
