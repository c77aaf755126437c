//! Checks the order of blocks, and finds who dominates whom.
//!
//! Once loops are known to be entered only at their headers, back edges cannot change dominance.
//! So one sweep in layout order finds each block's immediate dominator: the common ancestor of the
//! blocks with a forward edge to it.

use super::{Checked, ensure};
use crate::ir::Function;

/// The dominator tree, as the span of preorder numbers under each block.
pub(super) struct Dominators {
    first: Vec<u32>,
    size: Vec<u32>,
}

impl Dominators {
    pub(super) fn dominates(&self, above: usize, below: usize) -> bool {
        self.first[below].wrapping_sub(self.first[above]) < self.size[above]
    }
}

pub(super) fn check(function: &Function) -> Checked<Dominators> {
    check_loops(function)?;
    let count = function.blocks.len();
    let mut tree = Tree::with_root(count);
    let mut parents = vec![None; count];
    for block in 0..count {
        if block > 0 {
            ensure!(parents[block].is_some(), "no earlier block leads to b{block}");
        }
        if let Some(parent) = parents[block] {
            tree.push(parent);
        }
        for target in successors(function, block).filter(|&target| target > block) {
            let known = parents[target].unwrap_or(block);
            parents[target] = Some(tree.common_ancestor(known, block));
        }
    }
    Ok(tree.number())
}

fn successors(function: &Function, block: usize) -> impl Iterator<Item = usize> {
    let edges = function.op(function.blocks[block].terminator()).edges();
    edges.map(|edge| function.target(edge).index())
}

fn check_loops(function: &Function) -> Checked {
    let count = function.blocks.len();
    let mut loop_end = vec![None; count];
    for block in 0..count {
        for header in successors(function, block).filter(|&target| target <= block) {
            loop_end[header] = Some(block);
        }
    }
    // The header of the innermost loop that holds each block but does not start at it, or 0.
    let mut enclosing = vec![0; count];
    let mut open: Vec<(usize, usize)> = Vec::new();
    for block in 0..count {
        while open.pop_if(|(_, end)| *end < block).is_some() {}
        let (outer, outer_end) = open.last().copied().unwrap_or((0, count));
        enclosing[block] = outer;
        if let Some(end) = loop_end[block] {
            ensure!(end <= outer_end, "the loops at b{outer} and b{block} overlap without nesting");
            open.push((block, end));
        }
    }
    for block in 0..count {
        for target in successors(function, block) {
            let header = enclosing[target];
            ensure!(header <= block, "b{block} enters the loop at b{header} through b{target}");
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Node {
    parent: usize,
    /// A farther ancestor, spaced as in a skew-binary list, so that any climb is logarithmic.
    /// With parents alone, a long chain of tests that share an exit would be quadratic.
    jump: usize,
    depth: u32,
}

/// A tree whose nodes come after their parents.
struct Tree(Vec<Node>);

impl Tree {
    fn with_root(capacity: usize) -> Self {
        let mut nodes = Vec::with_capacity(capacity);
        nodes.push(Node { parent: 0, jump: 0, depth: 0 });
        Self(nodes)
    }

    fn push(&mut self, parent: usize) {
        let near = self.0[parent];
        let middle = self.0[near.jump];
        let evenly_spaced = near.depth - middle.depth == middle.depth - self.0[middle.jump].depth;
        let jump = if evenly_spaced { middle.jump } else { parent };
        self.0.push(Node { parent, jump, depth: near.depth + 1 });
    }

    fn ancestor_at(&self, mut node: usize, depth: u32) -> usize {
        while self.0[node].depth > depth {
            let Node { parent, jump, .. } = self.0[node];
            node = if self.0[jump].depth >= depth { jump } else { parent };
        }
        node
    }

    fn common_ancestor(&self, left: usize, right: usize) -> usize {
        let depth = self.0[left].depth.min(self.0[right].depth);
        let (mut left, mut right) = (self.ancestor_at(left, depth), self.ancestor_at(right, depth));
        while left != right {
            let (a, b) = (self.0[left], self.0[right]);
            (left, right) = if a.jump == b.jump { (a.parent, b.parent) } else { (a.jump, b.jump) };
        }
        left
    }

    fn number(&self) -> Dominators {
        let count = self.0.len();
        let mut size = vec![1; count];
        for node in (1..count).rev() {
            size[self.0[node].parent] += size[node];
        }
        let mut first = vec![0; count];
        let mut next_child = vec![1; count];
        for node in 1..count {
            let parent = self.0[node].parent;
            first[node] = next_child[parent];
            next_child[parent] += size[node];
            next_child[node] = first[node] + 1;
        }
        Dominators { first, size }
    }
}
