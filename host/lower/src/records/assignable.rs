//! What the break loop needs of a record to evaluate in its frame, and to assign its locals.

use flan_check::tree::LocalId;
use flan_plugin_api::ir::Value;
use flan_runtime::agent::frame_abi::{LINK, Reload};

use super::Storage;
use crate::emit::Lowerer;

/// A poll loads back no more locals than this, to keep its code short.
const MAX_RELOADED: usize = 8;

/// Where a closure that is inlined was made: within so many inlined calls, and with so many locals shown.
#[derive(Clone, Copy)]
pub(crate) struct Birthplace {
    pub calls: usize,
    pub locals: usize,
}

impl Lowerer<'_, '_> {
    pub fn birthplace(&self) -> Birthplace {
        Birthplace { calls: self.current.inlined.len(), locals: self.shown_locals() }
    }

    /// Comes just after a loop's poll has returned. The loop has a parameter for each of the locals that
    /// it `assigned`, so one more value for them costs its turns nothing.
    pub(super) fn reload_locals(&mut self, assigned: &[LocalId]) {
        let point = self.record().descriptor.points.len() as u32 - 1;
        let in_variables = assigned.iter().filter(|&&id| self.variables_of(id).is_some());
        let depths =
            Vec::from_iter(in_variables.filter_map(|&id| self.depth_of(id)).take(MAX_RELOADED));
        for depth in depths {
            let shown = self.record().scope[depth.0 as usize];
            let Storage::Variables { first, scalars } = shown.storage else { continue };
            let copy = self.frame().plus(shown.offset);
            for ((within, ty), variable) in scalars.iter().zip(first..) {
                let value = self.load(ty, copy.plus(within));
                self.current.ssa.set(variable, value);
            }
            self.record().descriptor.reloads.push(Reload { point, local: shown.entry });
        }
    }

    /// Leads from the record of a closure or a handler to the frame that it was made in.
    pub fn link_record(&mut self, outer: Value) {
        let Some([enclosing, _]) = self.frames.last_chunk() else { return };
        let Some(count) = enclosing.record.as_ref().map(|it| it.scope.len() as u32) else { return };
        self.record().descriptor.enclosing_locals = Some(count);
        let frame = self.frame();
        self.store_volatile(frame.plus(LINK), outer);
    }
}
