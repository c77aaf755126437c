//! Merges two branches that bound one integer from both sides, such as a test for a digit, into
//! one unsigned comparison.

use flan_plugin_api::ir::{BlockId, EdgeId};

use super::Sweep;
use super::frame::Frame;
use crate::draft::{HalfLine, Node, View};
use crate::index::Id;

impl Sweep<'_> {
    /// Call it when the current block has just branched to `targets`, edges of the source.
    pub(super) fn merge_bounds(&mut self, frame: &Frame<'_>, targets: [EdgeId; 2]) -> Option<()> {
        let draft = &*self.draft;
        let second = draft.current();
        let first = BlockId(second.0.checked_sub(1)?);
        let mut incoming = draft.incoming(second);
        let between = incoming
            .next()
            .filter(|&edge| draft[edge].from == first && incoming.next().is_none())?;
        drop(incoming);
        let outer = self.half_line(between)?;
        let (test, _) = draft[second].terminator.as_branch()?;
        let (_, if_true) = draft[first].terminator.as_branch()?;
        let mut nodes = draft[second].first_node.until(draft.next_node());
        if draft[first].in_loop != self.in_loop
            || !nodes.all(|value| value == test || draft[value].is_literal())
        {
            return None;
        }
        let [left, right] = targets.map(|edge| frame.source.target(edge).index());
        let [left_list, right_list] = [left, right].map(|target| frame.tables.waiting[target]);
        let is_shared = |target: usize, list| {
            self.repeats_arrival_from(first, list, frame.source.blocks[target].parameter_count)
        };
        let (outside, inside) = match (is_shared(left, left_list), is_shared(right, right_list)) {
            (true, false) => (left_list, right_list),
            (false, true) => (right_list, left_list),
            _ => return None,
        };
        let inside_edge = self.newest(inside).edge;
        let interval = outer.meet(&self.half_line(inside_edge)?)?;

        self.draft.collapse_into(first);
        let test = self.draft.test_interval(interval, between == if_true);
        self.draft[first].terminator = Node::effect(View::Branch { test, if_true });
        self.newest(inside).edge = between;
        self.drop_newest_arrival(outside);
        Some(())
    }

    fn half_line(&self, edge: EdgeId) -> Option<HalfLine> {
        let draft = &*self.draft;
        let (test, if_true) = draft[draft[edge].from].terminator.as_branch()?;
        draft.half_line(test, edge == if_true)
    }
}
