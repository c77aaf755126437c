//! Decides which of a coroutine's frames go on in new code, where, and with which of their locals.
//!
//! Coroutines that are suspended at the same places share one plan, so there are few however many they are.

use std::mem::discriminant;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::catalogue::{Future, Version};
use crate::abi::Shape;
use crate::abi::resumable::{HeapFrame, NOWHERE};
use crate::agent::resumable_abi::{Description, Part, Renewal, Word};
use crate::agent::waiting::matching;
use crate::agent::waiting_abi::{LocalRole, WaitingPlace};
use crate::migrate;
use crate::native::resumable::frames;
use crate::storage::Type;

/// What becomes of each frame of a coroutine, outermost first. A callback has one frame.
pub struct Plan {
    pub frames: Vec<FramePlan>,
}

#[derive(Clone)]
pub struct FramePlan {
    pub from: Arc<Version>,
    pub place: u32,
    pub fate: Fate,
}

#[derive(Clone)]
pub enum Fate {
    /// There is no newer code for it.
    Stays,
    /// It keeps its old code, for a reason that follows "since".
    Lost(Arc<str>),
    Moves(Arc<Move>),
}

pub struct Move {
    pub to: Arc<Version>,
    pub place: u32,
    /// One for each of the new frame's words that is in use there.
    pub values: Vec<Value>,
    /// The old frame's words that are in use, and have no heir.
    pub dropped: Vec<usize>,
}

pub struct Value {
    pub word: usize,
    /// The old word that it carries on, and how.
    pub source: Option<(usize, Fit)>,
    /// Whether the frame can go on if it has no value.
    pub is_renewable: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    Same,
    /// The change's migration gives it its new type.
    Migrated,
    Number(Type, Type),
}

#[derive(Default)]
pub struct Planner {
    /// Whether the change has a migration, which can convert any value.
    is_migrating: bool,
    /// By the address of a routine, a place there, and whether the frame has a caller.
    fates: FxHashMap<(usize, u32, bool), Fate>,
    /// By the routine and the place of each frame.
    plans: FxHashMap<Vec<(usize, u32)>, Arc<Plan>>,
    key: Vec<(usize, u32)>,
}

impl Plan {
    /// Whether some frame is left in code that has been replaced.
    pub fn is_behind(&self) -> bool {
        self.frames.iter().any(|frame| matches!(frame.fate, Fate::Lost(_)))
    }
}

impl FramePlan {
    /// The version that it ends up in, and its place there.
    pub fn end(&self) -> (&Arc<Version>, u32) {
        match &self.fate {
            Fate::Moves(moved) => (&moved.to, moved.place),
            Fate::Stays | Fate::Lost(_) => (&self.from, self.place),
        }
    }

    fn hold_back(&mut self, why: &str) -> bool {
        let moves = matches!(self.fate, Fate::Moves(_));
        if moves {
            self.fate = Fate::Lost(why.into());
        }
        moves
    }
}

impl Description {
    /// The words that hold values at a place.
    pub fn in_use(&self, place: u32) -> Vec<usize> {
        if place == NOWHERE {
            return (0..self.words.len()).collect();
        }
        let wait = self.waits[place as usize - 1].iter();
        let in_scope = wait.flat_map(|wait| &wait.in_scope).map(|&word| word as usize);
        let is_temporary = |&word: &usize| self.words[word].renewal == Renewal::Needless;
        in_scope.chain((0..self.words.len()).filter(is_temporary)).collect()
    }

    /// The signature that the callee of a frame at this place has.
    pub fn callee(&self, place: u32) -> Option<u64> {
        self.waits.get((place as usize).checked_sub(1)?)?.as_ref()?.callee
    }
}

impl Planner {
    pub fn for_migration() -> Self {
        Self { is_migrating: true, ..Self::default() }
    }

    /// # Safety
    /// The frame and its callees are a live program's, and have been claimed.
    pub unsafe fn plan(&mut self, outermost: *mut HeapFrame, future: &Future<'_>) -> Arc<Plan> {
        // SAFETY: as the caller promises.
        let frames = || unsafe { frames::chain(outermost).map(|frame| &*frame) };
        self.key.clear();
        self.key.extend(frames().map(|it| (std::ptr::from_ref(it.routine) as usize, it.place)));
        if let Some(known) = self.plans.get(&self.key) {
            return known.clone();
        }
        let mut planned = Vec::from_iter(frames().enumerate().map(|(depth, frame)| {
            // SAFETY: as the caller promises.
            let (from, place) = (unsafe { future.version_of(frame) }.clone(), frame.place);
            let key = (std::ptr::from_ref(frame.routine) as usize, place, depth > 0);
            let fate = self.fates.entry(key).or_insert_with(|| {
                fate_of(
                    &from,
                    place,
                    Setting { has_caller: depth > 0, is_migrating: self.is_migrating },
                    future,
                )
            });
            FramePlan { from, place, fate: fate.clone() }
        }));
        while reconcile(&mut planned) {}
        let plan = Arc::new(Plan { frames: planned });
        self.plans.insert(self.key.clone(), plan.clone());
        plan
    }
}

/// Holds back the frames that cannot move without one that does not. Says whether there were any.
fn reconcile(frames: &mut [FramePlan]) -> bool {
    let mut has_changed = false;
    let callees = 1..frames.len();
    for callee in callees.clone().chain(callees.rev()) {
        let ((caller, place), (called, _)) = (frames[callee - 1].end(), frames[callee].end());
        if caller.description.callee(place) != Some(called.description.signature) {
            let [caller, called] = [caller, called].map(|it| it.description.name.clone());
            has_changed |=
                frames[callee - 1].hold_back(&format!("`{called}` keeps its old signature"));
            has_changed |= frames[callee].hold_back(&format!("`{caller}` calls it as it was"));
        }
    }
    // A closure knows the layout of its maker's frame, so they go together.
    let family = |frame: &FramePlan| (frame.from.age, frame.from.description.owner.clone());
    let is_closure = |it: &&FramePlan| matches!(it.from.description.part, Part::Closure { .. });
    let mut families = Vec::from_iter(frames.iter().filter(is_closure).map(family));
    families.sort_unstable();
    families.dedup();
    for (age, owner) in families {
        let is_member = |it: &FramePlan| it.from.age == age && it.from.description.owner == owner;
        let lost = frames.iter().filter(|it| is_member(it)).find_map(|it| match &it.fate {
            Fate::Lost(why) => Some(why.clone()),
            Fate::Stays | Fate::Moves(_) => None,
        });
        if let Some(why) = lost {
            let members = frames.iter_mut().filter(|it| is_member(it));
            members.for_each(|member| has_changed |= member.hold_back(&why));
        }
    }
    has_changed
}

#[derive(Clone, Copy)]
struct Setting {
    has_caller: bool,
    is_migrating: bool,
}

fn fate_of(from: &Arc<Version>, place: u32, setting: Setting, future: &Future<'_>) -> Fate {
    let old = &from.description;
    let Some(family) = future.latest(&old.owner).filter(|family| family.age > from.age) else {
        return Fate::Stays;
    };
    let Some(to) = successor(old, &family.versions) else {
        return Fate::Lost(match old.part {
            Part::Captures(_) => "that `callback` is gone".into(),
            _ => "the place where it waits is gone".into(),
        });
    };
    let new = &to.description;
    let types = |it: &Description| Vec::from_iter(it.words.iter().map(|word| word.ty));
    if old.is_library && old.signature == new.signature && types(old) == types(new) {
        return Fate::Stays;
    }
    let new_place = match place {
        NOWHERE => Some(NOWHERE),
        _ => matching::place(&old.places, &new.places, place as usize - 1, |_| false)
            .filter(|&index| new.waits[index].is_some())
            .map(|index| index as u32 + 1),
    };
    let Some(new_place) = new_place else {
        return Fate::Lost("the place where it waits is gone".into());
    };
    let moved = carry([(old, place), (new, new_place)], setting);
    let lacking = moved.iter().find(|value| value.source.is_none() && !value.is_renewable);
    // A callback may have kept a copy that it had stopped using, which only `moving` knows.
    if let Some(value) = lacking.filter(|_| !matches!(old.part, Part::Captures(_))) {
        return Fate::Lost(why_lacking(new, value.word).into());
    }
    let is_carried =
        |word: &usize| moved.iter().any(|it| it.source.is_some_and(|it| it.0 == *word));
    let dropped = old.in_use(place).into_iter().filter(|word| !is_carried(word)).collect();
    Fate::Moves(Arc::new(Move { to: to.clone(), place: new_place, values: moved, dropped }))
}

/// Why a frame cannot go on in `new` without a value for a word, in words that follow "since".
pub fn why_lacking(new: &Description, word: usize) -> String {
    let Word { kept, renewal, ty } = &new.words[word];
    let (name, ty) = (&kept.name, &Type::of(*ty).name);
    match (&new.part, renewal) {
        (Part::Captures(_), _) if name.is_empty() => "the new code uses another local".into(),
        (Part::Captures(_), _) => {
            format!("the new code uses `{name}`, of type {ty}, which was not copied")
        }
        (_, Renewal::Argument) => {
            format!("nothing gives it an argument for `{name}`, of type {ty}")
        }
        _ if kept.role == LocalRole::Hidden => {
            "an operand that it has yet to compute can yield".into()
        }
        _ => format!("the new `{name}` cannot be given a value without suspending"),
    }
}

/// Which of its definition's `latest` routines one has become.
fn successor<'l>(old: &Description, latest: &'l [Arc<Version>]) -> Option<&'l Arc<Version>> {
    let find = |is_it: &dyn Fn(&Part) -> bool| latest.iter().find(|it| is_it(&it.description.part));
    match &old.part {
        Part::Function => find(&|new| matches!(new, Part::Function)),
        Part::Arguments => find(&|new| matches!(new, Part::Arguments)),
        Part::Stored(key) => find(&|new| matches!(new, Part::Stored(its) if its == key)),
        Part::Captures(key) => find(&|new| matches!(new, Part::Captures(its) if its == key)),
        Part::Closure { index, siblings } => {
            let new: &[WaitingPlace] = latest.iter().find_map(|it| match &it.description.part {
                Part::Closure { siblings, .. } => Some(siblings),
                _ => None,
            })?;
            let wanted = matching::place(siblings, new, *index, |_| false)?;
            find(&|new| matches!(new, Part::Closure { index, .. } if *index == wanted))
        }
    }
}

/// Where each word that is in use at the second place gets its value.
fn carry(ends: [(&Description, u32); 2], setting: Setting) -> Vec<Value> {
    let [old, new] = ends.map(|(description, place)| {
        let typed = |index: usize| {
            let word = &description.words[index];
            (index, word, migrate::current(word.ty))
        };
        Vec::from_iter(description.in_use(place).into_iter().map(typed))
    });
    let [old_named, new_named] = [&old, &new]
        .map(|all| Vec::from_iter(all.iter().map(|(_, word, ty)| (&word.kept, &*ty.name))));
    let mut sources = matching::locals(&old_named, &new_named);
    // Nothing else can give the outermost frame a value for a parameter that has another name.
    for (at, (_, word, ty)) in new.iter().enumerate().filter(|_| !setting.has_caller) {
        let is_same =
            |it: &(usize, &Word, Type)| it.1.kept.role == word.kept.role && it.2.name == ty.name;
        if word.renewal == Renewal::Argument && sources[at].is_none() {
            sources[at] = old.iter().position(is_same).filter(|it| !sources.contains(&Some(*it)));
        }
    }
    let value = |(&(index, word, _), source): (&(usize, &Word, Type), Option<usize>)| Value {
        word: index,
        source: source
            .and_then(|at| Some((old[at].0, fit(old[at].2, Type::of(word.ty), setting)?))),
        is_renewable: match word.renewal {
            Renewal::Initialiser | Renewal::Needless => true,
            Renewal::Argument => setting.has_caller,
            Renewal::Impossible => false,
        },
    };
    new.iter().zip(sources).map(value).collect()
}

fn fit(old: Type, new: Type, setting: Setting) -> Option<Fit> {
    let is_number = |ty: Type| matches!(ty.shape(), Shape::Signed | Shape::Unsigned | Shape::Float);
    let are_numbers = is_number(old) && is_number(new);
    if old == new || (!setting.is_migrating && old == migrate::current(new.id())) {
        Some(Fit::Same)
    } else if are_numbers {
        Some(Fit::Number(old, new))
    } else {
        let is_alike = discriminant(old.shape()) == discriminant(new.shape());
        (setting.is_migrating && is_alike).then_some(Fit::Migrated)
    }
}
