//! Looking at the program while it runs. That is done on a thread of its own, and waits for no boundary.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::profile::{self, Profile};
use super::{Event, RequestId, SHARED};
use crate::census::{Totals, Usage};
use crate::guard::BlockedSignals;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Observation {
    Heap,
    Profile(Duration),
    /// Ends the profile that this same request began, which then gives what it has.
    EndProfile,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Findings {
    Heap(Heap),
    Profile(Profile),
    /// Why there are none.
    Refused(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Heap {
    pub usages: Vec<Usage>,
    /// How long ago it was last counted, and what it held then.
    pub last: Option<(Duration, Vec<Usage>)>,
}

fn count_heap() -> Heap {
    static LAST: Mutex<Option<(Instant, Totals)>> = Mutex::new(None);
    let mut last = LAST.lock();
    let (time, totals) = (Instant::now(), Totals::now());
    let usages = totals.usages();
    let last = last.replace((time, totals)).map(|(then, totals)| (time - then, totals.usages()));
    Heap { usages, last }
}

/// The last profile to be asked for.
static PROFILE: Mutex<Option<Asked>> = Mutex::new(None);

struct Asked {
    id: RequestId,
    must_end: Arc<AtomicBool>,
    /// It is disconnected when the profile has ended.
    ending: Receiver<()>,
}

/// Gives the answer, if there is one at once.
pub(super) fn begin(id: RequestId, observation: Observation) -> Option<Event> {
    let observe: Box<dyn FnOnce() -> Findings + Send> = match observation {
        Observation::Heap => Box::new(|| Findings::Heap(count_heap())),
        Observation::Profile(length) => {
            // There is one at a time, and whoever asked for the last may have gone.
            let (must_end, (running, ending)) = (Arc::<AtomicBool>::default(), mpsc::channel());
            let last = PROFILE.lock().replace(Asked { id, must_end: must_end.clone(), ending });
            Box::new(move || {
                let _running = running;
                if let Some(last) = last {
                    last.must_end.store(true, Relaxed);
                    last.ending.recv().ok();
                }
                profile::take(length, &must_end).map_or_else(Findings::Refused, Findings::Profile)
            })
        }
        Observation::EndProfile => {
            let profile = PROFILE.lock();
            profile.iter().filter(|it| it.id == id).for_each(|it| it.must_end.store(true, Relaxed));
            return None;
        }
    };
    let answer = move || {
        let deliver = SHARED.wait().deliver;
        deliver(vec![Event::Observed(id, observe())]);
    };
    let builder = thread::Builder::new().name("flan-observe".into());
    let error = BlockedSignals::during(|| builder.spawn(answer)).err()?;
    Some(Event::Observed(id, Findings::Refused(format!("cannot start a thread: {error}"))))
}
