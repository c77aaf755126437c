//! Where to cut a program into modules. Its symbols come in the order of a depth-first search, so a
//! function is mostly beside those that only it calls. No cut depends on the number of threads.

use std::ops::Range;

/// Under [`Cut::BySize`], a module ends after this many instructions.
const MODULE_INSTRUCTIONS: usize = 30_000;
/// Under [`Cut::Stable`], only a single function makes a larger module than this. LLVM optimises that
/// many instructions in about half a second, which is then what an edit costs.
const PART_INSTRUCTIONS: usize = 12_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cut {
    Whole,
    BySize,
    /// An edit leaves the modules that it is not in as they were, so their objects can be cached.
    Stable,
}

impl Cut {
    /// The modules of symbols that have these sizes. `rank` hashes the name of the symbol at an index.
    pub fn modules(self, sizes: &[usize], rank: impl Fn(usize) -> u64) -> Vec<Range<usize>> {
        match self {
            Self::Whole => Vec::from_iter(Some(0..sizes.len())),
            Self::BySize => by_size(sizes),
            Self::Stable => stable(sizes, rank),
        }
    }
}

fn by_size(sizes: &[usize]) -> Vec<Range<usize>> {
    let (mut modules, mut start, mut total) = (Vec::new(), 0, 0);
    for (index, size) in sizes.iter().enumerate() {
        if total > MODULE_INSTRUCTIONS {
            modules.push(start..index);
            (start, total) = (index, 0);
        }
        total += size;
    }
    modules.push(start..sizes.len());
    modules
}

/// A stretch that is too large is cut before its symbol of least rank, and so on. Sizes thus decide
/// only whether a stretch is cut, and never where, so growth in one moves no other's ends.
fn stable(sizes: &[usize], rank: impl Fn(usize) -> u64) -> Vec<Range<usize>> {
    // Small data, which has no size, stays with the function before it.
    let ranks = Vec::from_iter((0..sizes.len()).map(|at| (sizes[at] > 0).then(|| rank(at))));
    let (mut modules, mut waiting) = (Vec::new(), Vec::from_iter(Some(0..sizes.len())));
    while let Some(stretch) = waiting.pop() {
        let is_large = sizes[stretch.clone()].iter().sum::<usize>() > PART_INSTRUCTIONS;
        let places = stretch.clone().skip(1).filter_map(|at| Some((ranks[at]?, at)));
        match is_large.then(|| places.min()).flatten() {
            Some((_, at)) => waiting.extend([at..stretch.end, stretch.start..at]),
            None => modules.push(stretch),
        }
    }
    modules
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use super::*;

    /// Each function is a name and a size.
    fn parts(functions: &[(u32, usize)]) -> Vec<&[(u32, usize)]> {
        let sizes = Vec::from_iter(functions.iter().map(|&(_, size)| size));
        let rank = |at: usize| BuildHasherDefault::<DefaultHasher>::new().hash_one(functions[at].0);
        stable(&sizes, rank).into_iter().map(|range| &functions[range]).collect()
    }

    #[test]
    fn an_edit_leaves_distant_parts_alone() {
        let before = Vec::from_iter((0..2000).map(|name| (name, name as usize * 37 % 200)));
        let known = parts(&before);
        assert_eq!(known.concat(), before);
        let size = |part: &[(u32, usize)]| part.iter().map(|&(_, size)| size).sum::<usize>();
        assert!(known.iter().all(|part| size(part) <= PART_INSTRUCTIONS));
        for at in (0..before.len()).step_by(97) {
            let mut edited = [before.clone(), before.clone(), before.clone()];
            edited[0][at].1 += 500;
            edited[1].insert(at, (5000 + at as u32, 300));
            edited[2].remove(at);
            for after in edited {
                let new = parts(&after).into_iter().filter(|part| !known.contains(part));
                assert!(new.map(size).sum::<usize>() <= 3 * PART_INSTRUCTIONS);
            }
        }
    }

    #[test]
    fn a_huge_function_is_a_part_with_its_data() {
        let functions = [(0, 10), (1, 5 * PART_INSTRUCTIONS), (2, 0), (3, 10)];
        assert_eq!(parts(&functions), [&functions[..1], &functions[1..3], &functions[3..]]);
    }
}
