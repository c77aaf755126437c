//! Orders the globals so that each is set before any initialiser can read it.

use flan_check::tree::Instance;
use flan_check::{DefId, DefKind};
use flan_syntax::Diagnostic;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

use crate::front::Front;

/// Whether a global whose first value is known leads to the functions that this value names.
#[derive(Clone, Copy, PartialEq)]
enum Tables {
    Followed,
    Ignored,
}

impl Front<'_> {
    /// The globals that were built, in the order in which to set them.
    pub fn initialisation_order(&self) -> Result<Vec<DefId>, Vec<Diagnostic>> {
        self.initialisation_order_among(&FxHashMap::default())
    }

    /// The same, where initialisers may also call functions that are `running` already. Each of those
    /// comes with what it mentions.
    pub fn initialisation_order_among(
        &self,
        running: &FxHashMap<Instance, Vec<Instance>>,
    ) -> Result<Vec<DefId>, Vec<Diagnostic>> {
        // Reading a table of Fns need not call them all, so a cycle through one is no error.
        self.order(running, Tables::Followed).or_else(|_| self.order(running, Tables::Ignored))
    }

    fn order(
        &self,
        running: &FxHashMap<Instance, Vec<Instance>>,
        tables: Tables,
    ) -> Result<Vec<DefId>, Vec<Diagnostic>> {
        let (computed, plain): (Vec<_>, Vec<_>) =
            self.built(DefKind::is_global).partition(|item| item.is_computed);
        let mut order: Vec<_> = plain.iter().map(|item| item.instance.definition).collect();
        if computed.is_empty() {
            return Ok(order);
        }

        // Only what the computed globals reach is in the graph, and they are its first nodes.
        let is_computed = |node: NodeIndex| node.index() < computed.len();
        let tables = plain.iter().filter(|_| tables == Tables::Followed);
        let leading = self
            .built(|kind| kind == DefKind::Function)
            .chain(computed.iter().chain(tables).copied());
        let items: FxHashMap<_, _> = leading.map(|item| (item.instance, item)).collect();
        let (mut graph, mut nodes) = (DiGraph::<Instance, ()>::new(), FxHashMap::default());
        for item in &computed {
            nodes.insert(item.instance, graph.add_node(item.instance));
        }
        let mut next = 0;
        while let Some(&instance) = graph.node_weight(NodeIndex::new(next)) {
            let built = items.get(&instance).map(|item| item.uses.iter());
            let earlier = running.get(&instance).filter(|_| built.is_none());
            let uses = built.into_iter().flatten().chain(earlier.into_iter().flatten());
            let is_function = |used: &Instance| {
                self.program.get(used.definition).is_some_and(|it| it.kind == DefKind::Function)
            };
            for used in uses.filter(|used| {
                items.contains_key(used) || running.contains_key(used) && is_function(used)
            }) {
                let to = *nodes.entry(*used).or_insert_with(|| graph.add_node(*used));
                graph.add_edge(NodeIndex::new(next), to, ());
            }
            next += 1;
        }

        let (mut components, mut errors) = (vec![0; graph.node_count()], Vec::new());
        let groups = petgraph::algo::kosaraju_scc(&graph);
        for (index, group) in groups.iter().enumerate() {
            group.iter().for_each(|node| components[node.index()] = index);
        }
        let mut visited = vec![false; groups.len()];
        for root in graph.node_indices().take(computed.len()) {
            // Globals that do not depend on each other are set in the order in which they are
            // written.
            let mut waiting = vec![(components[root.index()], false)];
            while let Some((component, is_ready)) = waiting.pop() {
                let group = &groups[component];
                if is_ready {
                    let Some(&global) = group.iter().filter(|&&node| is_computed(node)).min()
                    else {
                        continue;
                    };
                    order.push(graph[global].definition);
                    errors.extend(self.cycle_through(&graph, global, group.len() > 1));
                } else if !std::mem::replace(&mut visited[component], true) {
                    waiting.push((component, true));
                    let needed = group.iter().flat_map(|&node| graph.neighbors(node));
                    waiting.extend(needed.map(|node| (components[node.index()], false)));
                }
            }
        }
        if errors.is_empty() { Ok(order) } else { Err(errors) }
    }

    fn cycle_through(
        &self,
        graph: &DiGraph<Instance, ()>,
        global: NodeIndex,
        has_company: bool,
    ) -> Option<Diagnostic> {
        if !has_company && !graph.contains_edge(global, global) {
            return None;
        }
        let closes = |node| graph.contains_edge(node, global);
        let (_, path) = petgraph::algo::astar(graph, global, closes, |_| 1, |_| 0)?;
        let members: Vec<_> = path.into_iter().map(|node| graph[node].definition).collect();
        Some(
            self.program
                .cycle_error(&members)
                .with_hint("give it no initialiser, and set it at the start of `main`"),
        )
    }
}
