//! Answers the questions of frames that are on their way to their places.
//!
//! The way is gone twice. A *trial* runs on top of the old frames: it evaluates the initialisers of
//! new locals, and is then abandoned, leaving the value of every local in its [`FrameEntry`]. So whatever
//! fails in it, the old frames are whole. The real entry takes their place, and only loads values.

use std::cell::RefCell;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::activation::{Activation, Storage};
use super::block::Block;
use super::functions::Function;
use super::succession::Ticket;
use crate::agent::waiting_abi::LocalRole;
use crate::guard;
use crate::native::threading::presence;
use crate::storage::Type;

/// How long a trial may pass frame boundaries for.
const PATIENCE: Duration = Duration::from_secs(1);

/// Where one frame is to go on, and with what.
pub struct FrameEntry {
    pub function: Arc<Function>,
    pub place: u32,
    /// By a local's number.
    pub carried: FxHashMap<u32, Rc<Block>>,
    pub storage: Storage,
}

pub enum Pass {
    Trial,
    Real { _ticket: Option<Ticket> },
}

pub struct Entering {
    /// Outermost first.
    pub entries: Vec<FrameEntry>,
    pass: Pass,
    began: Instant,
    /// How many of the frames have begun.
    pub begun: usize,
    /// The last of those, until it is at its place. Null while its call is on its way to the next.
    current: *const Activation,
    pub has_arrived: bool,
}

thread_local! {
    static ENTERING: RefCell<Option<Entering>> = const { RefCell::new(None) };
}

/// The next function that can wait to be called, on this thread, is the first of these.
pub fn start(entries: Vec<FrameEntry>, pass: Pass) {
    let (began, current) = (Instant::now(), ptr::null());
    ENTERING.set(Some(Entering { entries, pass, began, begun: 0, current, has_arrived: false }));
}

pub fn end_trial() -> Entering {
    ENTERING.take().expect("a trial was started")
}

/// Whether old frames are gone, and the new ones are not yet all there.
pub fn is_under_way() -> bool {
    ENTERING.with_borrow(|entering| {
        entering.as_ref().is_some_and(|it| matches!(it.pass, Pass::Real { .. }))
    })
}

pub fn begin_frame(activation: &Activation) {
    let is_expected = ENTERING.with_borrow_mut(|entering| {
        let Some(entering) = entering.as_mut().filter(|it| it.current.is_null()) else {
            return true;
        };
        let entry = &entering.entries[entering.begun];
        if entering.begun > 0 && !ptr::eq(activation.version.get(), entry.function.version) {
            return false;
        }
        activation.version.set(entry.function.version);
        activation.with_storage(|storage| storage.clone_from(&entry.storage));
        (entering.begun, entering.current) = (entering.begun + 1, activation);
        true
    });
    if !is_expected {
        flan_dev_lost();
    }
}

/// A frame that returns while it is on its way, by a new local's initialiser, is lost.
pub fn end_frame(activation: &Activation) {
    if ask(activation, |_| Some(())).is_some() {
        flan_dev_lost();
    }
}

/// Whether a trial has gone on for so long that its initialisers seem to be waiting for the user.
pub fn has_stalled() -> bool {
    ENTERING
        .with_borrow(|entering| entering.as_ref().is_some_and(|it| it.began.elapsed() > PATIENCE))
}

/// Asks something of the entry of this frame, and of those after it, if it is on its way.
fn ask<T>(activation: &Activation, question: impl FnOnce(&[FrameEntry]) -> Option<T>) -> Option<T> {
    ENTERING.with_borrow(|entering| {
        let entering = entering.as_ref().filter(|it| ptr::eq(it.current, activation))?;
        question(&entering.entries[entering.begun - 1..])
    })
}

pub fn carried(activation: &Activation, number: u32) -> Option<Rc<Block>> {
    ask(activation, |entries| entries[0].carried.get(&number).cloned())
}

#[unsafe(no_mangle)]
extern "C" fn flan_dev_target(activation: &Activation) -> u64 {
    ask(activation, |entries| Some(entries[0].place.into())).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn flan_dev_carried(activation: &Activation, number: u32) -> usize {
    carried(activation, number).map_or(0, |block| block.address)
}

/// Whether the function that this frame is about to call lacks a value for that parameter.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_is_new_parameter(activation: &Activation, index: u32) -> bool {
    let is_new = |entries: &[FrameEntry]| {
        let FrameEntry { function, place, carried, .. } = entries.get(1)?;
        let mut kept = function.kept_at(*place)?.into_iter();
        let (local, _) = kept.find(|(_, kept)| kept.role == LocalRole::Parameter(index))?;
        Some(!carried.contains_key(&local.number))
    };
    ask(activation, is_new).unwrap_or(false)
}

/// The frame whose record is at `record` is at its place. Gives its `target` from now on, which in
/// a trial stays as it was, so that its `defer`s stay idle.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_dev_arrive(activation: &Activation, record: usize) -> u64 {
    let (target, ends_trial) = ENTERING.with_borrow_mut(|state| {
        let entering = state.as_mut().expect("only a frame that is on its way arrives");
        let is_last = entering.begun == entering.entries.len();
        entering.current = ptr::null();
        if let Pass::Real { .. } = entering.pass {
            if is_last {
                *state = None;
                // The boundary comes next, and the thread may be held there.
                presence::own().is_excused.store(false, SeqCst);
            }
            return (0, false);
        }
        let entry = &mut entering.entries[entering.begun - 1];
        for (local, _) in entry.function.kept_at(entry.place).into_iter().flatten() {
            // SAFETY: the local is in scope in the frame that is calling.
            let block = unsafe {
                activation.block_of(local.number, local.address_in(record), Type::of(local.ty))
            };
            entry.carried.insert(local.number, block);
        }
        entry.storage = activation.with_storage(|storage| storage.without_locals());
        entering.has_arrived = is_last;
        (entry.place.into(), is_last)
    });
    if ends_trial {
        // SAFETY: a trial is a protected call, and nothing here is left to drop.
        unsafe { guard::unwind() }
    }
    target
}

/// The frame cannot get to its place. A trial finds that out, so the real entry never does.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_lost() -> ! {
    // SAFETY: either runs in a protected call, and nothing here is left to drop.
    unsafe { guard::unwind() }
}
