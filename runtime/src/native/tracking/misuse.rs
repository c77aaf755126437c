//! Finding and reporting a use of dead memory.

use core::fmt;

use super::notes::{self, Liveness, Note};
use super::origins::{Ending, Form, History};
use super::{Mode, mode, noted_site};
use crate::abi::{FieldView, ShapeView, Site, TypeView};
use crate::native::address::Address;
use crate::native::failure::{Incident, Reason};
use crate::native::faults::Fault;
use crate::native::memory::Slice;
use crate::native::sites::Position;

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
    matches!(notes::read(address).liveness(), Liveness::Dead(_))
}

/// Stops the program if memory is being checked, and this address is dead.
#[inline(always)]
pub fn check<T>(site: Site, address: *const T) {
    #[inline(never)]
    fn look(site: Site, address: usize) {
        if let Liveness::Dead(note) = notes::read(address).liveness()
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
fn check_value(site: Site, value: Address, ty: TypeView) {
    let check_field = |field: FieldView| check_value(site, value.at(field.offset()), field.ty());
    match ty.shape() {
        ShapeView::String => check_view(site, value, None),
        ShapeView::Slice(element) | ShapeView::Vec(element) | ShapeView::Map { entry: element } => {
            check_view(site, value, Some(element));
        }
        ShapeView::Array { element, count } => {
            check_elements(site, value, count as usize, element);
        }
        ShapeView::Struct { fields, .. } => fields.for_each(check_field),
        ShapeView::Enum { tag, mut variants, .. } => {
            let bits = value.unsigned(tag.size.into());
            let variant = variants.find(|variant| variant.tag() == bits);
            variant.into_iter().flat_map(|variant| variant.fields()).for_each(check_field);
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

/// The storage is checked before its elements are read.
fn check_view(site: Site, view: Address, element: Option<TypeView>) {
    let (first, len) = (view.read::<Address>(), view.view_len());
    if len > 0 {
        check(site, first.pointer::<u8>());
        element.inspect(|&element| check_elements(site, first, len, element));
    }
}

fn check_elements(site: Site, first: Address, count: usize, element: TypeView) {
    let size = element.size();
    // Nothing smaller can hold a view.
    if size >= size_of::<Slice<u8>>() {
        (0..count).for_each(|index| check_value(site, first.at(index * size), element));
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
        unsafe { check_value(site, Address::new(value as usize), TypeView::from_raw(descriptor)) }
    }
}
