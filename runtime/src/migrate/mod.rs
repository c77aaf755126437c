//! Carries a live program's data over to new layouts, or says what is in the way.
//!
//! It is a copying collector that runs once, over [typed storage](crate::storage):
//!
//! | step | module | does |
//! |---|---|---|
//! | match | `succession`, `link`, `members` | says what each type, field and variant becomes |
//! | bound | `scope` | picks the types whose values must be looked at |
//! | survey | `survey` | lists their blocks, and allocates for those that move |
//! | convert | `plan`, `convert`, `references`, `keys` | fills the new blocks, and lists what to write in those that stay |
//! | judge | `reach`, `obstacle` | if some value would be lost, finds whether the program can reach it |
//! | apply | here | writes those words, so that the program sees only new values |
//!
//! The old blocks are untouched until [`Migration::commit`] frees them, and `snapshot` covers what
//! they share with the new. `forwards` serves the old addresses that C still has, and `casts`
//! knows of values that typed storage does not.

mod attempt;
mod casts;
mod convert;
mod dangling;
mod forwards;
mod keys;
mod link;
mod members;
mod number;
mod obstacle;
mod plan;
mod reach;
mod references;
mod scope;
mod snapshot;
mod succession;
mod summary;
mod survey;
mod types;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use self::attempt::{Attempt, Setback};
use self::convert::Patch;
use self::forwards::Forwards;
use self::link::{Defaults, Link, Links};
pub use self::number::convert_number;
pub use self::obstacle::Obstacle;
use self::reach::Fallback;
use self::snapshot::Snapshot;
pub use self::succession::current;
use self::succession::{Relabelling, Succession};
pub use self::summary::grouped;
use self::survey::{Fate, Survey};
use self::types::Pair;
use crate::abi::Shape;
use crate::native::any_error::LAYOUT_CHANGES;
use crate::storage::{self, Kind, Owner, Type, TypeId, given};

/// A value that is in no block of the program's own.
#[derive(Clone, Copy, Debug)]
pub struct Root<'a> {
    /// What to call it in an [`Obstacle`]: a name, or one in backticks and then where it is.
    pub name: &'a str,
    pub address: usize,
    pub old: TypeId,
    /// Its type afterwards, which may be quite another. If absent, whatever `old` becomes.
    pub new: Option<TypeId>,
    pub role: Role,
}

/// A root that moves is given memory that [`storage::take_back`] frees. If it was in such memory, or in
/// what [`storage::lend`] gave, the commit frees that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Its memory is lent, or else is never used for anything else.
    Global,
    /// If it takes another type and its value would be lost, it is left out, so that it can be
    /// initialised afresh. It moves to the zeroed `destination`, if it has one, whatever its type.
    /// C's copies of its address are forwarded only if its memory is lent.
    Local { destination: Option<usize> },
    /// If its bytes move, it goes to the zeroed `destination`. If it `is_replaced` afterwards, only its
    /// place matters, and no value that it holds is in the way.
    Constant { destination: usize, is_replaced: bool },
    /// A lent block that counts as freed already. The migration must be undone.
    Discarded,
    /// It must neither move nor change, as a local of a frame that cannot be entered again.
    Fixed,
}

impl Root<'_> {
    fn is_fixed(&self) -> bool {
        self.role == Role::Fixed
    }

    /// Whether its memory, unless that is lent, is never used for anything else.
    fn is_lasting(&self) -> bool {
        matches!(self.role, Role::Global | Role::Constant { .. })
    }

    fn is_local(&self) -> bool {
        matches!(self.role, Role::Local { .. })
    }
}

/// What a field takes when it has no value to keep.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FieldDefault {
    pub owner: TypeId,
    /// The index of its variant, which is 0 in a struct, and its own.
    pub variant: usize,
    pub field: usize,
    /// The value's first bytes. The rest is zero.
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Request<'a> {
    /// All of them, changed or not: any may point into something that moves.
    pub roots: Vec<Root<'a>>,
    /// Each type that changes, with what it becomes unless its definition is gone.
    pub changes: &'a [(TypeId, Option<TypeId>)],
    pub defaults: Vec<FieldDefault>,
    /// The Fns and handles that must not be stored anywhere, each with words that follow "holds".
    pub stale_functions: FxHashMap<usize, String>,
    /// The Fn that each becomes where its type changes, with the type that this is right for.
    pub heirs: FxHashMap<usize, (usize, TypeId)>,
    /// The names of the types that the program casts pointers to. Only such a pointer can be alive and
    /// yet lead to a value of another type.
    pub cast_targets: FxHashSet<String>,
    /// The names of the types whose addresses C can read in the values that it is given.
    pub shown_to_c: FxHashSet<String>,
    /// Whether Flan code will run before the commit. It then takes a copy of all that could be changed.
    pub runs_code: bool,
}

impl Request<'_> {
    /// Whether C may have an address in this memory, which holds values of type `ty`.
    fn may_be_held(&self, memory: Range<usize>, ty: Type) -> bool {
        given::any_in(memory) || (!self.shown_to_c.is_empty() && self.is_shown(ty))
    }

    /// Whether C can read the address of such a value, or of a struct or enum inside it.
    fn is_shown(&self, ty: Type) -> bool {
        let is_compound =
            |ty: &Type| ty.label().is_some() || matches!(ty.shape(), Shape::Array { .. });
        self.shown_to_c.contains(&ty.name)
            || ty.members().into_iter().filter(is_compound).any(|member| self.is_shown(member))
    }

    /// Whether a pointer into a block that has no value of the type `name` may yet be alive.
    fn may_be_cast(&self, block: &storage::Block, name: &str) -> bool {
        self.cast_targets.contains(name) && given::any_in(block.memory())
    }

    fn defaults(&self) -> Defaults {
        let entry = |default: &FieldDefault| {
            let fields = match Type::of(default.owner).shape() {
                Shape::Struct { fields, .. } => fields,
                Shape::Enum { variants, .. } => &variants[default.variant].fields,
                _ => unreachable!("only structs and variants have defaults"),
            };
            (fields[default.field].identity(), Arc::from(&default.bytes[..]))
        };
        self.defaults.iter().map(entry).collect()
    }
}

/// Gives the program its data in the new layouts, or changes nothing and gives every obstacle.
///
/// # Safety
/// Each root holds a value of its type. No other thread runs Flan code until the migration has been
/// committed or undone, which happens on this thread and before the next.
pub unsafe fn migrate(request: &Request<'_>) -> Result<Migration, Vec<Obstacle>> {
    let stated = |root: &Root<'_>| {
        Some(Pair { old: succession::current(root.old), new: Type::of(root.new?) })
    };
    let succession = Succession::new(request.changes, request.roots.iter().filter_map(stated));
    let implied = |root: &Root<'_>| succession.pair(succession::current(root.old));
    let types = Vec::from_iter(
        request.roots.iter().map(|root| stated(root).unwrap_or_else(|| implied(root))),
    );
    let (defaults, kinds) = (request.defaults(), Kind::in_use());
    // Each attempt that fails may add fields that take their defaults, and locals that start afresh.
    let (mut resets, mut ended) = (FxHashSet::default(), FxHashSet::default());
    loop {
        let links = Links::new(&succession, &defaults, &resets);
        // SAFETY: as the caller promises.
        match unsafe { Attempt::new(request, links, &types, &ended, &kinds).run() } {
            Ok(mut migration) => {
                migration.set_in_force(true);
                return Ok(migration);
            }
            Err(Setback::Refused(obstacles)) => {
                retire_new_kinds(&kinds, succession.changes.iter().map(|types| types.new));
                return Err(obstacles);
            }
            Err(Setback::Fallbacks(fallbacks)) => {
                fallbacks.into_iter().for_each(|fallback| match fallback {
                    Fallback::Field(field) => _ = resets.insert(field),
                    Fallback::Root(root) => _ = ended.insert(root),
                })
            }
        }
    }
}

/// Ends the blocks of types that will not come to be, but for kinds that were in use `before`.
fn retire_new_kinds(before: &[Kind], types: impl Iterator<Item = Type>) {
    let (before, types) = (FxHashSet::from_iter(before), FxHashSet::from_iter(types));
    let mut kinds = Kind::in_use();
    kinds.retain(|kind| !before.contains(kind) && types.contains(&kind.ty()));
    // SAFETY: no code for those types will run, and nothing that stays leads to their blocks.
    unsafe { Kind::retire(&kinds, &[]) };
}

/// What a migration changes in place.
struct Writes {
    patches: Vec<Patch>,
    tables: Vec<keys::RehashedTable>,
    forwards: Forwards,
    relabelling: Relabelling,
}

/// A migration that is in force, and that can still be undone.
#[must_use = "it must be committed or undone"]
pub struct Migration {
    survey: Survey,
    writes: Writes,
    /// The old storage that C may still use, in order.
    kept: Vec<Range<usize>>,
    /// Every kind that was in use, and every type that changes.
    kinds: Vec<(Kind, Arc<Link>)>,
    changes: Vec<Arc<Link>>,
    snapshot: Option<Snapshot>,
    addresses: Vec<Option<usize>>,
    summary: Vec<String>,
}

impl Migration {
    /// Where the root at this index is now, unless it is a local that must be initialised afresh.
    pub fn address(&self, root: usize) -> Option<usize> {
        self.addresses[root]
    }

    /// Whether any value has a new address. If none has, code for the old types still fits the data.
    pub fn moves_bytes(&self) -> bool {
        self.survey.tracts.iter().any(|tract| tract.fate != Fate::Stays)
            || self.changes.iter().any(|link| !link.keeps_bytes)
    }

    /// A line for each type that has been edited.
    pub fn summary(&self) -> &[String] {
        &self.summary
    }

    /// Makes the writes, or takes them back.
    fn set_in_force(&mut self, is_in_force: bool) {
        for patch in &self.writes.patches {
            patch.address.write(if is_in_force { patch.new } else { patch.old });
        }
        self.writes.tables.iter_mut().for_each(keys::RehashedTable::swap);
        self.writes.forwards.swap();
        self.writes.relabelling.swap();
    }

    /// Frees the old storage, but for what C was given.
    pub fn commit(mut self) {
        LAYOUT_CHANGES.fetch_add(1, Relaxed);
        self.survey.hand_over();
        let survey = &self.survey;
        if self.moves_bytes() {
            storage::replace_adopted(|block| {
                survey.successor(block).map_or(Some(block), |(_, to)| to)
            });
        }
        let moved = self.kinds.iter().filter(|(_, link)| !link.keeps_bytes);
        let retired = FxHashSet::from_iter(moved.map(|&(kind, _)| kind));
        for tract in survey.tracts.iter().filter(|tract| tract.fate != Fate::Stays) {
            if let Owner::Arena(arena) = tract.owner() {
                survey.blocks(tract).for_each(|(_, to)| storage::adopt(arena, to));
            }
            if tract.run().is_some_and(|run| !retired.contains(&run.kind)) {
                let is_kept = self.kept.binary_search_by_key(&tract.start, |it| it.start).is_ok();
                // SAFETY: it is a root or has taken another type, and all that led to it leads on.
                unsafe { storage::discard(tract.start, is_kept) };
            }
        }
        // SAFETY: all their blocks have been copied, and the code that allocated them is replaced.
        unsafe { Kind::retire(&Vec::from_iter(retired), &self.kept) };
        casts::forget(self.changes.iter().filter(|link| !link.keeps_bytes).map(|it| it.types.old));
        self.snapshot.into_iter().for_each(Snapshot::release);
    }

    /// Puts all the data back as it was, and frees the new values.
    pub fn undo(mut self) {
        self.set_in_force(false);
        self.snapshot.into_iter().for_each(Snapshot::restore);
        drop(self.survey);
        let before = Vec::from_iter(self.kinds.iter().map(|&(kind, _)| kind));
        retire_new_kinds(&before, self.changes.iter().map(|link| link.types.new));
    }
}
