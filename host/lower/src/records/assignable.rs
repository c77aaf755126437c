//! What the break loop needs of a record to evaluate in its frame, and to assign its locals.

use flan_check::tree::LocalId;
use flan_plugin_api::ir::Value;
use flan_runtime::agent::frame_abi::{Enclosing, LINK, Reload};

use super::Storage;
use crate::emit::Lowerer;
use crate::frames::Frame;

/// A poll loads back no more locals than this, to keep its code short.
const MAX_RELOADED: usize = 8;

/// Where a closure was made.
#[derive(Clone, Copy, Default)]
pub(crate) struct Birthplace {
    /// How many frames were open.
    frames: usize,
    /// As in [`Enclosing`].
    calls: u32,
    locals: u32,
}

impl Lowerer<'_, '_> {
    pub fn birthplace(&self) -> Birthplace {
        let shown =
            self.current.inlined.iter().map(|call| &call.shown).filter(|it| it.name.is_some());
        let callers_locals = shown.clone().next_back().map_or(0, |call| call.outer_locals);
        let locals = (self.shown_locals() - callers_locals) as u32;
        Birthplace { frames: self.frames.len(), calls: shown.count() as u32, locals }
    }

    /// The way from the current frame's record to where a closure was made.
    pub fn way_to(&self, Birthplace { frames, calls, locals }: Birthplace) -> Enclosing {
        Enclosing { links: (self.frames.len() - frames) as u32, calls, locals }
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
        let Some([Frame { record: Some(_), .. }, _]) = self.frames.last_chunk() else { return };
        self.record().descriptor.enclosing = Some(self.way_to(self.current.birthplace));
        let frame = self.frame();
        self.store_volatile(frame.plus(LINK), outer);
    }
}
