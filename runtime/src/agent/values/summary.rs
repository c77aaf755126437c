//! A value in about so many bytes. One that fits prints as usual. In a larger one each field gets a share
//! of the room, and a sequence shows how it starts and how long it is:
//!
//! ```text
//! (World {:grid [0 0 0 0 ... 10000 elements] :score 7})
//! ```
//!
//! Any address may be bad, so each read is protected.

use crate::abi::{ANY_ERROR, FieldView, List, SIMD, ShapeView, TUPLE, TypeView, VariantView};
use crate::guard::{self, Guard};
use crate::native::vec::RawVec;

/// A part gets at least this much room, which any number fits in.
const LEAST_ROOM: usize = 32;
/// With less room than this, a struct is not opened.
const ROOM_TO_OPEN: usize = 64;
const MAX_ELEMENTS_SHOWN: usize = 16;
const ELISION: &str = "...";

/// Gives nothing if `read` meets a bad pointer.
pub fn try_reading<T>(read: impl FnOnce() -> T) -> Option<T> {
    // SAFETY: its callers' closures only copy bytes, and own nothing.
    unsafe { Guard::default().run(read) }.ok()
}

/// Reads plain numbers and addresses.
pub fn read<T: Copy>(address: usize) -> Option<T> {
    // SAFETY: any bytes are such a value, and a fault is caught.
    try_reading(|| unsafe { (address as *const T).read_unaligned() })
}

/// The value of a type at an address.
#[derive(Clone, Copy)]
pub struct Value<'t> {
    pub address: usize,
    pub ty: TypeView<'t>,
}

/// The elements of a sequence, or the entries of a Map.
#[derive(Clone, Copy)]
pub struct Elements<'t> {
    first: Value<'t>,
    pub count: usize,
}

impl<'t> Elements<'t> {
    pub fn at(self, index: usize) -> Value<'t> {
        let offset = index.wrapping_mul(self.first.ty.size());
        Value { address: self.first.address.wrapping_add(offset), ..self.first }
    }
}

impl<'t> Value<'t> {
    pub fn elements(self) -> Option<Elements<'t>> {
        let (ty, [address, count]) = match self.ty.shape() {
            ShapeView::Array { element, count } => (element, [self.address, count as usize]),
            ShapeView::Slice(element) => (element, read(self.address)?),
            ShapeView::Vec(element) | ShapeView::Map { entry: element } => {
                // SAFETY: a Map starts with a Vec, and a fault is caught.
                let header = || unsafe { (self.address as *const RawVec).read_unaligned() };
                let items = |it: RawVec| [it.items as usize, it.len];
                (
                    element,
                    try_reading(|| (!header().allocator.is_stale()).then(|| items(header())))??,
                )
            }
            _ => return None,
        };
        Some(Elements { first: Value { address, ty }, count })
    }

    /// The one that an enum holds.
    pub fn variant(self) -> Option<VariantView<'t>> {
        let ShapeView::Enum { tag, mut variants, .. } = self.ty.shape() else { return None };
        let mut bits = [0; size_of::<u64>()];
        for (offset, byte) in bits[..tag.size.into()].iter_mut().enumerate() {
            *byte = read(self.address.wrapping_add(offset))?;
        }
        variants.find(|variant| variant.tag() == u64::from_le_bytes(bits))
    }

    /// Those of a struct or a union, or of the variant that an enum holds.
    pub fn fields(self) -> Option<List<'t, FieldView<'t>>> {
        match self.ty.shape() {
            ShapeView::Struct { label: ANY_ERROR, .. } => None,
            ShapeView::Struct { fields, .. } | ShapeView::Union { fields, .. } => Some(fields),
            _ => self.variant().map(VariantView::fields),
        }
    }

    /// For a bit-field, this is the bytes that it lies in.
    pub fn field(self, field: FieldView<'t>) -> Self {
        Self { address: self.address.wrapping_add(field.offset()), ty: field.ty() }
    }

    /// What it points to, if it is a pointer to something.
    pub fn target(self) -> Option<Self> {
        let ShapeView::Pointer(Some(ty)) = self.ty.shape() else { return None };
        let address = read::<usize>(self.address)?;
        (address != 0 && ty.size() > 0).then_some(Self { address, ty })
    }

    /// Its summary. A pointer is shown with what it points to: `0x7f00 -> (Ball {:x 1.0})`.
    pub fn followed(self, room: usize) -> String {
        let own = self.within(room);
        self.target().map_or(own.clone(), |target| format!("{own} -> {}", target.within(room)))
    }

    pub fn field_within(self, field: FieldView<'t>, room: usize) -> String {
        let place = self.field(field);
        let Some(bits) = field.bits() else { return place.within(room) };
        let bytes = (0..bits.bytes()).map(|offset| read::<u8>(place.address.wrapping_add(offset)));
        let Some(bytes) = bytes.collect::<Option<Vec<_>>>() else { return place.within(room) };
        let number = bits.read(&bytes, matches!(place.ty.shape(), ShapeView::Signed));
        Self { address: &raw const number as usize, ..place }.within(room)
    }

    fn printed(self, room: usize) -> String {
        // SAFETY: printing survives a bad pointer, and only reads.
        unsafe { guard::print_value(self.address as *const u8, self.ty, room) }
    }

    /// Whether it can be shown whole.
    pub fn fits(self, room: usize) -> bool {
        !self.printed(room).ends_with(ELISION)
    }

    pub fn within(self, room: usize) -> String {
        let room = room.max(LEAST_ROOM);
        let whole = self.printed(room);
        if whole.ends_with(ELISION) { self.abridged(room).unwrap_or(whole) } else { whole }
    }

    fn abridged(self, room: usize) -> Option<String> {
        let fields = |open: String, is_named: bool, close: &str| {
            let fields = self.fields()?;
            if room < ROOM_TO_OPEN {
                return Some(format!("{open}{ELISION}{close}"));
            }
            let share = room / fields.count().max(2);
            let shown = fields.map(|field| match self.field_within(field, share) {
                value if is_named => format!(":{} {value}", field.name()),
                value => value,
            });
            Some(format!("{open}{}{close}", Vec::from_iter(shown).join(" ")))
        };
        match self.ty.shape() {
            ShapeView::String => {
                let [_, len] = read::<[usize; 2]>(self.address)?;
                Some(format!("{}\" ({len} bytes)", self.printed(room / 2)))
            }
            ShapeView::Array { .. } | ShapeView::Slice(_) | ShapeView::Vec(_) => {
                self.first_elements(room, ["[", "elements]"], Self::within)
            }
            ShapeView::Map { .. } => self.first_elements(room, ["{", "entries}"], Self::as_entry),
            ShapeView::Struct { label: TUPLE, .. } => fields("(tuple ".into(), false, ")"),
            ShapeView::Struct { label: SIMD, .. } => fields("(simd ".into(), false, ")"),
            ShapeView::Struct { label, .. } => fields(format!("({label} {{"), true, "})"),
            ShapeView::Enum { label, .. } => {
                let prefix = label.map(|label| format!("{label}.")).unwrap_or_default();
                let variant = self.variant().filter(|it| !it.fields().is_empty())?;
                fields(format!("({prefix}{} ", variant.name()), false, ")")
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
            | ShapeView::Union { .. } => None,
        }
    }

    /// The key and the value of a Map's entry.
    pub fn as_entry(self, room: usize) -> String {
        let halves = self.fields().into_iter().flatten().take(2);
        Vec::from_iter(halves.map(|half| self.field_within(half, room / 2))).join(" ")
    }

    fn first_elements(
        self,
        room: usize,
        [open, close]: [&str; 2],
        show: impl Fn(Self, usize) -> String,
    ) -> Option<String> {
        let (elements, mut text) = (self.elements()?, open.to_owned());
        // The room of the parts shrinks at each level, so a value that contains itself ends too.
        for index in (0..elements.count.min(MAX_ELEMENTS_SHOWN)).take_while(|_| room > LEAST_ROOM) {
            let element = show(elements.at(index), room / 2);
            if text.len() + element.len() > room {
                break;
            }
            text += &(element + " ");
        }
        Some(format!("{text}{ELISION} {} {close}", elements.count))
    }
}

/// The value of type `ty` at `address`, in about `room` bytes.
pub fn summary(address: usize, ty: TypeView<'_>, room: usize) -> String {
    Value { address, ty }.followed(room)
}
