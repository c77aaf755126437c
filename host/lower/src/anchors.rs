//! Keeps the code of a `--release` build the same when lines are added above it, so that it is found in
//! the cache.
//!
//! As in a live program, a site is counted from the start of its definition, and one table has the
//! starts. But a definition's number there comes from its name, so it outlasts edits too.

use flan_check::{DefId, DefKind, Definition, ModuleId};
use flan_runtime::abi::type_id;
use flan_runtime::agent::frame_abi::ANCHOR_COUNT;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::emit::Lowerer;
use crate::symbols::read_only;
use crate::{Content, Key, Lowering, Target, runtime};

/// With more definitions than this, numbers would collide too often. The rest have whole sites.
const MOST_ANCHORS: usize = ANCHOR_COUNT / 2;

pub(crate) type Anchors = FxHashMap<DefId, usize>;

impl Lowering<'_> {
    /// With `is_anchored`, a whole program's code holds no line numbers.
    pub fn anchored(mut self, is_anchored: bool) -> Self {
        let has_code = |it: &&Definition| {
            (it.kind == DefKind::Function || it.kind.is_global())
                && it.module != ModuleId::PRELUDE
                && !self.program.is_on_demand(it)
        };
        let definitions = is_anchored.then(|| self.program.definitions_at_hand().filter(has_code));
        // No anchor is 0.
        let mut taken = FxHashSet::from_iter([0]);
        for definition in definitions.into_iter().flatten().take(MOST_ANCHORS) {
            let hash = type_id(&self.instance_name(definition.id.into()));
            let mut candidates = (hash as usize % ANCHOR_COUNT..).map(|it| it % ANCHOR_COUNT);
            let number = candidates.find(|&it| taken.insert(it)).expect("half are free");
            self.anchors.insert(definition.id, number);
        }
        self
    }

    /// The number that a definition's sites are counted from, if they are.
    #[inline]
    pub(crate) fn anchor(&self, id: DefId) -> Option<usize> {
        match self.target {
            Target::Live(_) => Some(id.index()),
            Target::Program | Target::MacroModule => self.anchors.get(&id).copied(),
        }
    }
}

impl Lowerer<'_, '_> {
    /// Gives the runtime the table of starts: a count, and then each number and its site, by number.
    /// Every body must have been lowered.
    pub fn register_anchors(&mut self) {
        let lowering = self.lowering;
        let owners = lowering.symbols.iter().filter_map(|(symbol, _)| lowering.owner(symbol));
        let owners = (!lowering.anchors.is_empty()).then_some(owners).into_iter().flatten();
        let entry = |id| {
            Some([*lowering.anchors.get(&id)? as u64, lowering.program.definition(id).start().0])
        };
        let mut entries = Vec::from_iter(owners.filter_map(entry));
        if entries.is_empty() {
            return;
        }
        entries.sort_unstable();
        entries.dedup();
        let words = [entries.len() as u64].into_iter().chain(entries.into_flattened());
        let table = self.symbol(Key::Anchors);
        let data = read_only(table, words.flat_map(u64::to_le_bytes).collect());
        lowering.symbols.define(table, Content::Data(data));
        let table = self.symbol_address(table);
        self.call_runtime(runtime::flan_register_anchors, [table]);
    }
}
