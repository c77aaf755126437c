//! Puts fragments in order: hot blocks, then the code of their less likely edges, then cold blocks.
//! A fragment without code is left out, and jumps to it go straight on.

use flan_plugin_api::ir::Function;

use super::fragments::{Exit, Fragments, Label};
use crate::flow::{BlockFlow, Flow};

const HOT: usize = 0;
const DETOURS: usize = 1;
const COLD: usize = 2;

#[derive(Default)]
pub(super) struct Order {
    /// Each is built backwards, so that what comes next is known.
    lists: [Vec<Label>; 3],
    /// The back edges that wait to be put before their headers, with those headers.
    leading: Vec<(Label, Label)>,
}

impl Order {
    pub fn arrange(
        &mut self,
        function: &Function,
        flow: &Flow,
        fragments: &mut Fragments,
    ) -> &[Label] {
        self.lists.iter_mut().for_each(Vec::clear);
        for (index, block) in flow.blocks.iter().enumerate().rev() {
            let (label, list) = (Label(index as u32), if block.cold { COLD } else { HOT });
            let mut any_code = false;
            for edge in block.edges() {
                let target = fragments.stand_in(function.target(edge).into());
                let edge = fragments.edge(edge);
                let fragment = &mut fragments.all[edge.index()];
                if let Exit::Return = fragment.exit {
                    any_code = true;
                } else if fragment.is_empty() {
                    fragment.stand_in = target;
                } else {
                    (fragment.exit, any_code) = (Exit::Jump(target), true);
                }
            }
            if any_code {
                self.place_edges(label, block, list, flow, fragments);
            }

            if let fragment = &fragments.all[index]
                && let Exit::Jump(edge) = fragment.exit
                && fragment.is_empty()
                && index != 0
                && !block.is_header()
            {
                fragments.all[index].stand_in = fragments.stand_in(edge);
                continue;
            }
            self.lists[list].push(label);
            if block.is_header() {
                let leading = self.leading.pop_if(|(header, _)| *header == label).map(|it| it.1);
                self.lists[list].extend(leading);
                fragments.all[leading.unwrap_or(label).index()].aligned =
                    !block.cold && !flow.loops[block.innermost as usize].has_inner;
            }
        }
        let [order, rest @ ..] = &mut self.lists;
        order.reverse();
        // A prologue that an early return has displaced goes between that return and its own block.
        rest[DETOURS - 1].retain(|&edge| {
            let fragment = &fragments.all[edge.index()];
            let (true, Exit::Jump(target)) = (fragment.has_prologue, fragment.exit) else {
                return true;
            };
            let follows_return = |pair: &[Label]| {
                pair[1] == target && matches!(fragments.all[pair[0].index()].exit, Exit::Return)
            };
            let before = order.windows(2).position(follows_return);
            before.inspect(|before| order.insert(before + 1, edge)).is_none()
        });
        rest.iter().for_each(|list| order.extend(list.iter().rev()));
        order
    }

    /// An edge's code stays in line if it leads to the next block or round a loop, or if no other
    /// edge could fall through.
    fn place_edges(
        &mut self,
        label: Label,
        block: &BlockFlow,
        list: usize,
        flow: &Flow,
        fragments: &Fragments,
    ) {
        let next = self.lists[list].last().copied();
        let target = |edge: Label| match fragments.all[edge.index()].exit {
            _ if fragments.all[edge.index()].is_empty() => Some(fragments.stand_in(edge)),
            Exit::Jump(target) => Some(target),
            Exit::None | Exit::Switch | Exit::Branch(..) | Exit::Return => None,
        };
        let edges = || block.edges().map(|edge| fragments.edge(edge));
        let leads_on = |edge| next.is_some() && target(edge) == next;
        let falls_through = edges().any(leads_on);
        let (exit, around) =
            (fragments.all[label.index()].exit, &flow.loops[block.innermost as usize]);
        let closes_loop = matches!(exit, Exit::Branch(..)) && around.last_block == label.0;

        // The edge that falls into the next block, and one other, which goes before it.
        let mut in_line = [None, None];
        for edge in edges().filter(|edge| !fragments.all[edge.index()].is_empty()) {
            let header = target(edge).filter(|target| target.0 <= label.0);
            let slot = usize::from(!leads_on(edge));
            let wanted = slot == 0 || header.is_some() || !falls_through;
            if closes_loop
                && header == Some(Label(around.header))
                && self.leading.last().is_none_or(|(waiting, _)| waiting.0 != around.header)
            {
                // Falling into the header spares each turn a jump, and costs the entry one.
                self.leading.push((Label(around.header), edge));
            } else if wanted && in_line[slot].is_none() && !matches!(exit, Exit::Switch) {
                in_line[slot] = Some(edge);
            } else {
                self.lists[list.max(DETOURS)].push(edge);
            }
        }
        self.lists[list].extend(in_line.into_iter().flatten());
    }
}
