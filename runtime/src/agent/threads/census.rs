//! Finding the retired modules that no other thread can be in, without stopping any.
//!
//! No cell leads into a retired module, so a thread that is once seen clear of it stays clear. Each
//! is seen at a moment of its own: a blocked one is read where it lies, and a running one reads its
//! own stack when it next checks in.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::{ThreadId, WORLD, World, fence_all_threads};
use crate::agent::stack::Stacks;
use crate::native::failure::flan_poll_flag;

/// How long polls are slowed for, when a thread that only computes has to be asked.
const PATIENCE: Duration = Duration::from_millis(2);

pub(super) struct Census {
    /// The modules that none of the threads that have been seen was in. Sorted.
    clear: Vec<Range<usize>>,
}

impl World {
    pub(super) fn answer_census(&mut self, id: ThreadId, stacks: &Stacks) {
        let Self { members, census: Some(census), .. } = self else { return };
        if let Some(member) = members.iter_mut().find(|it| it.id == id && it.owes_census) {
            stacks.retain_unmentioned(&mut census.clear);
            member.owes_census = false;
            member.signal();
        }
    }

    /// Reads the threads that can be read, and tells whether all have now been seen.
    fn count_the_resting(&mut self) -> bool {
        let Some(census) = &mut self.census else { return true };
        for member in self.members.iter_mut().filter(|it| it.owes_census && !it.is_excused()) {
            // It may wake meanwhile, but a frame that lasts through the scan is found.
            let said = member.rest.as_ref().map(|rest| rest.stacks.clone());
            let Some(stacks) = said.or_else(|| member.glance().1) else { continue };
            stacks.retain_unmentioned(&mut census.clear);
            let last_left = member.presence.last_left.load(SeqCst);
            census.clear.retain(|module| !module.contains(&last_left));
            member.owes_census = false;
            member.signal();
        }
        !self.members.iter().any(|member| member.owes_census)
    }
}

/// Whether some thread has yet to be seen for the modules that were last asked about.
pub fn is_counting() -> bool {
    WORLD.lock().census.is_some()
}

/// Those of the sorted `retired` modules that no other thread is in. While some thread has not been
/// seen it gives none, and a later call gives the answer to this one in place of its own. With
/// `insist`, threads are asked at their polls too.
pub fn unmentioned(retired: Vec<Range<usize>>, insist: bool) -> Vec<Range<usize>> {
    let mut world = WORLD.lock();
    if world.census.is_none() {
        if world.members.len() <= 1 || retired.is_empty() {
            return retired;
        }
        world.census = Some(Census { clear: retired });
        world.others().for_each(|member| member.owes_census = true);
        fence_all_threads();
    }
    // Another thread may have been the one to begin it.
    world.own().owes_census = false;
    let mut is_done = world.count_the_resting();
    world.members.iter().for_each(|member| member.signal());
    if insist && !is_done {
        flan_poll_flag.fetch_add(1, SeqCst);
        let end = Instant::now() + PATIENCE;
        while !is_done && Instant::now() < end {
            drop(world);
            std::thread::sleep(PATIENCE / 20);
            world = WORLD.lock();
            is_done = world.count_the_resting();
        }
        flan_poll_flag.fetch_sub(1, SeqCst);
    }
    world.census.take_if(|_| is_done).map_or_else(Vec::new, |census| census.clear)
}
