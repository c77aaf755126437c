//! What blocks hold and where they were allocated, and how dead ones ended. Each of those that
//! differs is given a number, which is small enough for a note.

use core::mem;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::abi::{Element, HASH_MULTIPLIER, Site};
use crate::native::lock::Lock;
use crate::native::memory::Allocator;

/// What a block is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Form {
    /// Its origin could not be given a number.
    Unknown,
    Single,
    Elements,
    Vec,
    /// A Map's entries, or its table.
    Map,
    /// A coroutine's or a callback's.
    Frame,
    /// A variable that the runtime keeps off the stack.
    Variable,
}

/// An [`Element`] in the low bits, then whether the block is an arena's, and a [`Form`] in the top byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contents(u64);

impl Contents {
    const FORM_SHIFT: u32 = 56;
    const IN_ARENA: u64 = 1 << (Self::FORM_SHIFT - 1);

    #[inline(always)]
    pub fn new(form: Form, element: Element) -> Self {
        let bits = u64::from(element.kind()) << u32::BITS | element.size() as u64;
        Self((form as u64) << Self::FORM_SHIFT | bits)
    }

    #[inline(always)]
    pub fn untyped(form: Form) -> Self {
        Self::new(form, Element::typed(0, 0))
    }

    #[inline(always)]
    pub fn form(self) -> Form {
        // SAFETY: the byte is a `Form` that `new` was given, or else zero, which is `Unknown`.
        unsafe { mem::transmute((self.0 >> Self::FORM_SHIFT) as u8) }
    }

    pub fn element(self) -> Element {
        Element::typed(self.0 as u32, ((self.0 % Self::IN_ARENA) >> u32::BITS) as u32)
    }

    pub fn with_element(self, element: Element) -> Self {
        Self(Self::new(self.form(), element).0 | self.0 & Self::IN_ARENA)
    }

    #[inline(always)]
    pub fn is_in_arena(self) -> bool {
        self.0 & Self::IN_ARENA != 0
    }

    /// Whether a pointer to its end is valid, so that the next block must not start there.
    #[inline(always)]
    pub fn has_gap(self) -> bool {
        matches!(self.form(), Form::Elements | Form::Vec | Form::Map)
    }

    /// Whether the program's `free` leaves it alone.
    #[inline(always)]
    pub fn is_kept(self) -> bool {
        self.is_in_arena() || self.form() == Form::Variable
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub site: Site,
    pub contents: Contents,
}

impl Origin {
    #[inline(always)]
    pub fn new(site: Site, form: Form, element: Element) -> Self {
        Self { site, contents: Contents::new(form, element) }
    }

    #[inline(always)]
    pub fn untyped(site: Site, form: Form) -> Self {
        Self { site, contents: Contents::untyped(form) }
    }

    /// The same, for a block of this allocator's.
    #[inline(always)]
    pub fn of(self, allocator: Allocator) -> Self {
        let flag = if allocator.is_heap() { 0 } else { Contents::IN_ARENA };
        Self { contents: Contents(self.contents.0 | flag), ..self }
    }

    #[inline(always)]
    pub fn id(self) -> Id {
        ORIGINS.id([self.contents.0, self.site.0])
    }

    pub fn with_id(id: Id) -> Self {
        let [contents, site] = ORIGINS.key(id);
        Self { site: Site(site), contents: Contents(contents) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Ending {
    Freed,
    /// Its Vec or Map grew.
    Moved,
    Reset,
    /// A layout changed.
    Migrated,
    /// It was a variable, whose scope or frame is gone.
    Left,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct History {
    pub origin: Origin,
    pub ending: Ending,
    pub ended_at: Site,
}

#[inline(always)]
pub fn history_id(origin: Id, ending: Ending, site: Site) -> Id {
    HISTORIES.id([u64::from(origin.0) << u8::BITS | ending as u64, site.0])
}

impl History {
    pub fn with_id(id: Id) -> Self {
        let [first, site] = HISTORIES.key(id);
        Self {
            origin: Origin::with_id(Id((first >> u8::BITS) as u16)),
            // SAFETY: the byte is an `Ending` that `history_id` was given, or else zero, which is `Freed`.
            ending: unsafe { mem::transmute::<u8, Ending>(first as u8) },
            ended_at: Site(site),
        }
    }
}

/// An index in a [`Numbering`]. It is never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(pub u16);

impl Id {
    pub const COUNT: usize = 1 << u16::BITS;
    /// What every key is given once there is no room. Its own key is zeros.
    const UNKNOWN: Self = Self(1);
}

/// A hash table that only grows, and is read with no lock. A key's first word is not zero.
struct Numbering([[AtomicU64; 2]; Id::COUNT]);

static ORIGINS: Numbering = Numbering::new();
static HISTORIES: Numbering = Numbering::new();

impl Numbering {
    const MOST_PROBES: usize = 64;

    const fn new() -> Self {
        Self([const { [AtomicU64::new(0), AtomicU64::new(0)] }; Id::COUNT])
    }

    #[inline(always)]
    fn key(&self, id: Id) -> [u64; 2] {
        let [first, second] = &self.0[usize::from(id.0)];
        [first.load(Acquire), second.load(Relaxed)]
    }

    #[inline(always)]
    fn id(&self, [first, second]: [u64; 2]) -> Id {
        let hash = first.wrapping_add(second).wrapping_mul(HASH_MULTIPLIER);
        let home = Id((hash >> (u64::BITS - u16::BITS)) as u16);
        let [found_first, found_second] = self.key(home);
        if found_first == first && found_second == second {
            return home;
        }
        self.search(home, first, second)
    }

    #[cold]
    #[inline(never)]
    fn search(&self, home: Id, first: u64, second: u64) -> Id {
        static ADDING: Lock<()> = Lock::new(());
        let probes = (0..Self::MOST_PROBES as u16).map(|step| Id(home.0.wrapping_add(step)));
        let probes = probes.filter(|id| id.0 > Id::UNKNOWN.0);
        let place = || {
            let fits = |id: &Id| self.key(*id)[0] == 0 || self.key(*id) == [first, second];
            probes.clone().find(fits)
        };
        match place() {
            Some(id) if self.key(id) == [first, second] => id,
            Some(_) => ADDING.with(|()| {
                let Some(id) = place() else { return Id::UNKNOWN };
                let entry = &self.0[usize::from(id.0)];
                entry[1].store(second, Relaxed);
                entry[0].store(first, Release);
                id
            }),
            None => Id::UNKNOWN,
        }
    }
}
