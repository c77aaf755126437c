//! Finding and reporting a use of dead memory.

use core::fmt;

use super::notes::{self, Note, State};
use super::origins::{Ending, Form, History};
use super::{Mode, mode, noted_site};
use crate::abi::{ShapeView, Site, TypeView};
use crate::native::failure::{Incident, Reason};
use crate::native::faults::Fault;
use crate::native::memory::Slice;
use crate::native::sites::Position;
use crate::native::vec::RawVec;

/// A use, or a second `free`, of memory that is dead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Misuse {
    /// Whose [`History`] it is. The number keeps a fault as small as an address.
    history: super::origins::Id,
    is_free: bool,
}

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let History { origin, ending, ended_at } = History::with_id(self.history);
        let (adjective, event) = match ending {
            Ending::Freed => ("freed", "freed"),
            Ending::Moved if origin.contents.form() == Form::Map => {
                ("moved", "moved when its Map grew")
            }
            Ending::Moved => ("moved", "moved when its Vec grew"),
            Ending::Reset => ("reset", "freed when its arena was reset"),
            Ending::Migrated => ("moved", "moved by a change of layout"),
            Ending::Left => ("freed", "freed when its variable ended"),
        };
        match self.is_free {
            true => f.write_str("double free: ")?,
            false => write!(f, "use of {adjective} memory: ")?,
        }
        if let Some(position) = Position::of(origin.site) {
            write!(f, "allocated at {position}, ")?;
        }
        f.write_str(if self.is_free { "already " } else { "" })?;
        f.write_str(event)?;
        let has_place = !matches!(ending, Ending::Migrated | Ending::Left);
        Position::of(ended_at).filter(|_| has_place).map_or(Ok(()), |it| write!(f, " at {it}"))
    }
}

fn incident(note: Note, is_free: bool, site: Site) -> Incident<'static> {
    Incident::here(Reason::Fault(Fault::Misuse(Misuse { history: note.id(), is_free })), site)
}

#[cold]
#[inline(never)]
pub(super) fn freed_again(note: Note) -> ! {
    incident(note, true, noted_site()).fail()
}

/// Whether memory is being checked, and this address is dead.
pub fn is_dead(address: usize) -> bool {
    matches!(notes::read(address).state(), State::Dead(_))
}

/// Stops the program if memory is being checked, and this address is dead.
#[inline(always)]
pub fn check<T>(site: Site, address: *const T) {
    #[inline(never)]
    fn look(site: Site, address: usize) {
        if let State::Dead(note) = notes::read(address).state()
            && super::is_on()
        {
            incident(note, false, site).fail()
        }
    }
    if mode() == Mode::Checking {
        look(site, address as usize);
    }
}

/// Checks the storage of each string, slice, Vec and Map that printing a value would read.
///
/// # Safety
/// `value` points to a value of type `ty`.
unsafe fn check_value(site: Site, value: *const u8, ty: TypeView) {
    // SAFETY: every place follows from the descriptor, and storage is checked before it is read.
    unsafe {
        match ty.shape() {
            ShapeView::String => check_view(site, value, None),
            ShapeView::Slice(element) | ShapeView::Vec(element) => {
                check_view(site, value, Some(element));
            }
            ShapeView::Map { entry } => check_view(site, value, Some(entry)),
            ShapeView::Array { element, count } => {
                check_elements(site, value, count as usize, element);
            }
            ShapeView::Struct { fields, .. } => {
                fields.for_each(|field| check_value(site, value.add(field.offset()), field.ty()));
            }
            ShapeView::Enum { tag, mut variants, .. } => {
                let mut bits = [0; size_of::<u64>()];
                value.copy_to(bits.as_mut_ptr(), tag.size.into());
                let variant = variants.find(|variant| variant.tag() == u64::from_le_bytes(bits));
                for field in variant.into_iter().flat_map(|variant| variant.fields()) {
                    check_value(site, value.add(field.offset()), field.ty());
                }
            }
            ShapeView::Unit
            | ShapeView::Bool
            | ShapeView::Signed
            | ShapeView::Unsigned
            | ShapeView::Float
            | ShapeView::Pointer(_)
            | ShapeView::Function
            | ShapeView::Closure
            | ShapeView::Callback
            | ShapeView::Coroutine
            | ShapeView::Arena
            | ShapeView::Form
            | ShapeView::Union { .. } => {}
        }
    }
}

/// A Vec and a Map start as a slice does.
unsafe fn check_view(site: Site, view: *const u8, element: Option<TypeView>) {
    const _: () = assert!(core::mem::offset_of!(RawVec, len) == size_of::<usize>());
    // SAFETY: as for `check_value`.
    unsafe {
        let [first, len] = view.cast::<[usize; 2]>().read_unaligned();
        if len > 0 {
            check(site, first as *const u8);
            element.inspect(|&element| check_elements(site, first as *const u8, len, element));
        }
    }
}

unsafe fn check_elements(site: Site, first: *const u8, count: usize, element: TypeView) {
    let size = element.size();
    if size >= size_of::<Slice<u8>>() {
        // SAFETY: as for `check_value`.
        (0..count).for_each(|index| unsafe { check_value(site, first.add(index * size), element) });
    }
}

entry! {
    /// Compiled code has read a note that is negative.
    unsafe fn flan_dead_memory(site: Site, inlined: *const u8, note: Note) -> ! {
        Incident { inlined, ..incident(note, false, site) }.fail()
    }
}

entry! {
    /// Comes before a compound value is printed, compared or hashed.
    unsafe fn flan_check_value(site: Site, value: *const u8, descriptor: *const u8) {
        // SAFETY: the descriptor is the value's.
        unsafe { check_value(site, value, TypeView::from_raw(descriptor)) }
    }
}

entry! {
    /// Comes before strings are sorted.
    unsafe fn flan_check_strings(site: Site, strings: Slice<Slice<u8>>) {
        strings.iter().filter(|it| !it.is_empty()).for_each(|it| check(site, it.as_ptr()));
    }
}
