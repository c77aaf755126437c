//! Reading the stacks of Flan code that is waiting for the agent.
//!
//! The program's thread alternates between the agent and Flan code: `main`, a frame boundary, an
//! evaluation, the break loop, and so on. Each stretch of Flan frames is one segment here, so the
//! agent's own frames are never scanned, and it does not matter which stack a segment is on.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::RegistryKey;
use super::frame_abi::{
    Enclosing, FRAME_MAGIC, FrameDescriptor, InlinedCall, LINK, Local, Point, Version, decode,
};
use super::modules::Modules;
use crate::guard;
use crate::native::{machine, thread};

const WORD: usize = size_of::<usize>();

#[derive(Clone, Default)]
pub struct Stacks {
    /// Outermost first.
    segments: Vec<Range<usize>>,
}

/// Where on the stack the agent called Flan code.
#[derive(Clone, Copy)]
pub struct Origin {
    address: usize,
    /// How many spare stacks were in use.
    spares: usize,
}

impl Origin {
    /// Above every frame of this thread.
    pub fn of_thread() -> Self {
        Self { address: thread::own_stack().end, spares: 0 }
    }

    /// Somewhere in the caller's own frame.
    #[inline(always)]
    pub fn here() -> Self {
        let marker = 0usize;
        Self {
            address: black_box(&raw const marker) as usize,
            spares: guard::spare_stacks().count(),
        }
    }
}

/// A function that has been entered and not left. One that was inlined shares its caller's record.
#[derive(Clone)]
pub struct RunningFrame {
    pub record: usize,
    pub function: Rc<FrameDescriptor>,
    pub point: Option<Point>,
    /// The loop that it is somewhere in, if no more than that is known.
    lags_in: Option<u32>,
}

impl Stacks {
    /// Adds the frames from `low` up to `origin`. They may span several stacks, since the defers of
    /// code that has failed run on a spare one. Gives what [`Self::resume`] needs.
    ///
    /// # Safety
    /// `low` is readable, and is the end of the Flan frames that began at `origin`; `hook_stacks`
    /// spare stacks have been entered since. The frames stay as they are until they are resumed.
    pub unsafe fn suspend(&mut self, origin: Origin, mut low: usize, hook_stacks: usize) -> usize {
        let (outer, spares) = (self.segments.len(), guard::spare_stacks().count());
        for (departure, top) in guard::spare_stacks().take(spares - origin.spares).skip(hook_stacks)
        {
            self.segments.extend(guard::stack_parts(low, top));
            low = departure;
        }
        self.segments.extend(guard::stack_parts(low, origin.address));
        self.segments[outer..].reverse();
        outer
    }

    /// # Safety
    /// The segments are readable for as long as this lasts.
    pub unsafe fn over(segments: Vec<Range<usize>>) -> Self {
        Self { segments }
    }

    /// All of this thread's frames from `low` up, with those that it has left in C's fibers.
    ///
    /// # Safety
    /// They stay as they are for as long as the result is read.
    pub unsafe fn of_this_thread(low: usize) -> Self {
        let mut running = Self::default();
        // SAFETY: as the caller promises.
        unsafe { running.suspend(Origin::of_thread(), low, 0) };
        let mut segments = guard::waiting_frames();
        segments.retain(|fiber| !running.segments.iter().any(|it| it.contains(&fiber.start)));
        segments.extend(running.segments);
        Self { segments }
    }

    pub fn resume(&mut self, outer: usize) {
        self.segments.truncate(outer);
    }

    /// Whether a frame is among those that were added since `outer`.
    pub fn is_within(&self, frame: &RunningFrame, outer: usize) -> bool {
        self.segments[outer..].iter().any(|segment| segment.contains(&frame.record))
    }

    /// The stack from a frame down, if that is in the innermost segment. The restarts that it has set up
    /// are there, with those of the functions that it has called.
    pub fn innermost_part_below(&self, frame: &RunningFrame) -> Option<Range<usize>> {
        let segment = self.segments.last().filter(|segment| segment.contains(&frame.record))?;
        Some(segment.start..frame.record)
    }

    /// Innermost first.
    pub fn frames<'a>(&'a self, modules: &'a Modules) -> impl Iterator<Item = RunningFrame> + 'a {
        let mut decoded = FxHashMap::default();
        let records = self.words().filter(|&(address, word)| is_record(address, word));
        let frames = records.filter_map(move |(record, _)| {
            // SAFETY: a record's other two words follow its first.
            let (descriptor, point) =
                unsafe { (read(record + WORD), read(record + 2 * WORD) as u32) };
            // A frame can be stopped between writing its record's words.
            modules.containing(descriptor)?;
            // SAFETY: a record points to a descriptor, and its module is loaded.
            let function = decoded
                .entry(descriptor)
                .or_insert_with(|| unsafe { decode::<FrameDescriptor>(descriptor) }.map(Rc::new));
            let function = function.clone()?;
            let point = function.points.get(point as usize).copied();
            Some(RunningFrame { record, function, point, lags_in: None })
        });
        frames.flat_map(RunningFrame::with_callers)
    }

    /// Drops those of the sorted `ranges` that some word points into.
    pub fn retain_unmentioned(&self, ranges: &mut Vec<Range<usize>>) {
        for (_, word) in self.words() {
            let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else { return };
            if (first.start..last.end).contains(&word) {
                let index = ranges.partition_point(|range| range.end <= word);
                if ranges[index].contains(&word) {
                    ranges.remove(index);
                }
            }
        }
    }

    fn words(&self) -> impl Iterator<Item = (usize, usize)> {
        // SAFETY: `suspend` was promised that they are readable.
        self.segments
            .iter()
            .rev()
            .flat_map(words_of)
            .map(|address| (address, unsafe { read(address) }))
    }
}

impl RunningFrame {
    pub fn name(&self) -> &str {
        self.inlined_call().map_or(&self.function.name, |call| &call.name)
    }

    /// The key of its function's cell.
    pub fn key(&self) -> &RegistryKey {
        self.inlined_version().map_or(&self.function.key, |version| &version.key)
    }

    /// What its code counts on.
    pub fn assumptions(&self) -> &[u64] {
        self.inlined_version().map_or(&self.function.assumptions, |version| &version.assumptions)
    }

    /// The name of the function whose key and assumptions it has.
    pub fn owner_name(&self) -> &str {
        self.inlined_version().map_or(&self.function.name, |_| self.name())
    }

    /// Whether it runs a version of its own within the record of another function.
    pub fn is_guest(&self) -> bool {
        self.inlined_version().is_some()
    }

    fn inlined_version(&self) -> Option<&Version> {
        self.inlined_call()?.version.as_ref()
    }

    fn inlined_call(&self) -> Option<&InlinedCall> {
        self.function.inlined.get(self.point?.inlined? as usize)
    }

    /// This frame, then those of the same record that it was inlined in.
    fn with_callers(self) -> impl Iterator<Item = Self> {
        let caller = |it: &Self| Some(Self { point: Some(it.inlined_call()?.call), ..it.clone() });
        std::iter::successors(Some(self), caller)
    }

    /// Corrects `frames`, whose innermost has met a bad pointer that it had not checked. In a loop its
    /// record may be from an earlier turn.
    pub fn allow_for_fault(frames: &mut Vec<Self>) {
        let Some(first) = frames.first() else { return };
        let Some(index) = first.point.and_then(|point| point.in_loop) else { return };
        let start = first.function.loops[index as usize].start;
        let point = Some(first.function.points[start as usize]);
        let at_loop = Self { point, lags_in: Some(index), ..first.clone() };
        let own = frames.iter().take_while(|frame| frame.record == at_loop.record).count();
        frames.splice(..own, at_loop.with_callers());
    }

    /// Whether the record has the value that one of its locals has now.
    pub fn knows(&self, local: &Local) -> bool {
        let FrameDescriptor { loops, locals, .. } = &*self.function;
        let mut changing = self.lags_in.iter().flat_map(|&it| &loops[it as usize].changing);
        !changing.any(|&index| std::ptr::eq(&locals[index as usize], local))
    }

    /// Whether it loads a local back from the record, if it goes on from where it is.
    pub fn reloads(&self, local: &Local) -> bool {
        // SAFETY: the frame is still running.
        let point = unsafe { read(self.record + 2 * WORD) } as u32;
        let FrameDescriptor { reloads, locals, .. } = &*self.function;
        reloads
            .iter()
            .any(|it| it.point == point && std::ptr::eq(&locals[it.local as usize], local))
    }

    /// For a closure or a handler, the frame that it was made in, and how many of its locals it sees.
    ///
    /// # Safety
    /// The frame is still running.
    pub unsafe fn enclosing(&self, modules: &Modules) -> Option<(Self, usize)> {
        let Enclosing { links, calls, locals } =
            self.inlined_call().map_or(self.function.enclosing, |call| call.enclosing)?;
        let mut innermost = self.clone();
        for _ in 0..links {
            innermost.function.enclosing?;
            // SAFETY: a frame lasts as long as the closures that it has made.
            innermost = unsafe {
                let record = Some(read(innermost.record + LINK as usize)).filter(|&it| it != 0)?;
                let stack = Stacks::over(Vec::from_iter(std::iter::once(record..record + WORD)));
                stack.frames(modules).next()?
            };
        }
        let frames = Vec::from_iter(innermost.with_callers());
        Some((frames.into_iter().rev().nth(calls as usize)?, locals as usize))
    }

    /// The locals that are in scope, outermost first, each with the address of its value.
    ///
    /// # Safety
    /// The frame is still running.
    pub unsafe fn locals(&self) -> Vec<(&Local, usize)> {
        let locals = self.point.iter().flat_map(|point| self.function.in_scope(point));
        // SAFETY: as the caller promises.
        locals.map(|local| (local, unsafe { local.address_in(self.record) })).collect()
    }
}

/// Clears the records of frames that a jump abandons, lest a later frame's unwritten slots show
/// them.
///
/// # Safety
/// The addresses are of this thread's stack.
pub unsafe fn clear_records(abandoned: Range<usize>) {
    for address in words_of(&abandoned) {
        // SAFETY: as the caller promises, and a record's frame is never returned to.
        unsafe {
            if is_record(address, read(address)) {
                (address as *mut usize).write_volatile(0);
            }
        }
    }
}

/// An address just below the caller's frame.
#[inline(never)]
pub fn pointer() -> usize {
    let marker = 0usize;
    black_box(&raw const marker) as usize
}

/// If the stack is nearly full, makes it overflow now, before the agent has taken any lock.
#[inline(never)]
pub fn reserve() {
    const ROOM: usize = 128 << 10;
    #[inline(never)]
    fn touch() {
        black_box(&mut MaybeUninit::<[u8; ROOM]>::uninit());
    }
    // C may give a thread a stack that is hardly larger, and the agent seldom needs a tenth of it.
    if thread::own_stack().len() > 4 * ROOM { touch() } else { machine::probe_stack() }
}

fn is_record(address: usize, word: usize) -> bool {
    word == address ^ FRAME_MAGIC as usize
}

fn words_of(range: &Range<usize>) -> impl Iterator<Item = usize> + use<> {
    (range.start.div_ceil(WORD)..range.end / WORD).map(|index| index * WORD)
}

/// Volatile, since Rust knows nothing of what wrote it.
unsafe fn read(address: usize) -> usize {
    // SAFETY: the caller gives an aligned, readable word.
    unsafe { (address as *const usize).read_volatile() }
}
