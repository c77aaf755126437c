//! The locals that an expression can use, and whether assigning each would have any effect.
//!
//! A local that lives in memory can always be assigned. For one that lives in registers the record
//! has only a copy, which will do if the frame never goes on, or if it loads the copy back first.

use super::{FrameScope, Reach, ScopedLocal, Sighting, Viewpoint};
use crate::abi::Site;
use crate::agent::frame_abi::{Access, Local};
use crate::agent::stack::RunningFrame;
use crate::agent::{Agent, Ending, Next, RequestId};
use crate::native::sites;

impl Agent {
    pub(in crate::agent) fn tell_scope(&self, id: RequestId, from: Viewpoint) -> Next {
        let scope = match from {
            Viewpoint::Waiting => {
                Some(FrameScope { locals: self.waiting_locals(), ..FrameScope::default() })
            }
            Viewpoint::Frame { stop, frame } => self.with_level(id, stop, |level| {
                let goes_on = |frame: &RunningFrame| level.may_resume(frame, &self.stacks.borrow());
                Some(self.scope_of(level.frame(frame)?, goes_on))
            }),
        };
        if let Some(scope) = scope {
            self.report_seen(id, Sighting::Scope(scope));
            self.finish(id, Ending::Done);
        }
        Next::Stay
    }

    /// A closure also sees what was in scope where it was made.
    fn scope_of(&self, own: &RunningFrame, goes_on: impl Fn(&RunningFrame) -> bool) -> FrameScope {
        let modules = self.modules.read_recursive();
        let (mut locals, mut next) = (Vec::new(), Some((own.clone(), usize::MAX)));
        while let Some((frame, visible)) = next {
            locals.splice(..0, locals_of(&frame, visible, goes_on(&frame)));
            // SAFETY: the level has not been left, so its frames are there.
            next = unsafe { frame.enclosing(&modules) };
        }
        let file = own.point.map_or(0, |point| sites::absolute(Site(point.site)).file());
        FrameScope { function: own.name().to_owned(), file, locals }
    }

    /// The locals of this thread's frames that can wait at a boundary, outermost first.
    pub(super) fn waiting_locals(&self) -> Vec<ScopedLocal> {
        let (stacks, modules) = (self.stacks.borrow(), self.modules.read_recursive());
        let waiting = stacks.frames(&modules).filter(|it| it.function.activation.is_some());
        let frames = Vec::from_iter(waiting);
        frames.iter().rev().flat_map(|frame| locals_of(frame, usize::MAX, true)).collect()
    }
}

/// The named ones among a frame's first `count` locals.
fn locals_of(frame: &RunningFrame, count: usize, goes_on: bool) -> Vec<ScopedLocal> {
    let reach = |local: &Local| match local.access {
        _ if !frame.knows(local) => Reach::Unknown,
        Access::ReadOnly => Reach::ReadOnly,
        Access::Copy if goes_on && !frame.reloads(local) => Reach::InRegisters,
        Access::Copy | Access::Home => Reach::Assignable,
    };
    // SAFETY: the frame waits for the agent.
    let visible = unsafe { frame.locals() }.into_iter().take(count);
    let scoped = |(local, address): (&Local, usize)| ScopedLocal {
        function: frame.name().to_owned(),
        name: local.name.clone(),
        ty: local.ty,
        address: address as u64,
        reach: reach(local),
    };
    visible.filter(|(local, _)| !local.name.is_empty()).map(scoped).collect()
}
