//! Points each pointer, slice, Vec and Map to the same thing in its new place.
//!
//! An address inside a block stands for a route: an element, then fields and elements down to the
//! first value there of the pointer's own type. Failing that, it may be the end of such a value.
//! Failing that too it is dangling, unless the program casts to that type.

use super::convert::{Converter, Mode, Patch};
use super::link::{Indirection, Reference, Referent};
use super::obstacle::Hindrance;
use super::survey::{Fate, Source};
use super::types::Pair;
use super::{casts, dangling};
use crate::abi::Shape;
use crate::native::address::Address;
use crate::native::vec::RawVec;
use crate::storage::{self, Found, Type, given};

/// What becomes of the value at an address.
#[derive(Clone, Copy)]
enum Lookup {
    At(Destination),
    /// It has no place in the new layout.
    Deleted,
    /// It is in a block that is in scope, but is not what was looked for.
    Other,
    /// It is in no live block that is in scope.
    Nowhere,
}

/// Where a value will be after the change.
#[derive(Clone, Copy)]
struct Destination {
    tract: usize,
    /// The index of the block's element that it is, or is in.
    element: usize,
    address: usize,
    /// Unknown inside a union.
    ty: Option<Type>,
    /// Whether it is an element of the block or of an Array, and so has others beside it.
    is_element: bool,
}

impl Referent {
    /// Whether a value of this type, at `address`, is what the reference is for.
    pub fn accepts(self, ty: Type, address: usize) -> bool {
        match self {
            Self::Unknown => !given::is_too_large(address, ty.size()),
            Self::Innermost => false,
            Self::Bytes => ty.is_byte(),
            Self::Values(pair) => pair.old == ty,
        }
    }

    /// The size of one value, before and after.
    pub fn sizes(self) -> [usize; 2] {
        if let Self::Values(pair) = self { [pair.old.size(), pair.new.size()] } else { [1, 1] }
    }
}

impl Converter<'_, '_> {
    #[inline]
    pub(super) fn reference(
        &mut self,
        reference: &Reference,
        types: Pair,
        from: Address,
        to: Address,
    ) {
        let old = from.read::<usize>();
        let new = match reference.indirection {
            _ if old == 0 => return,
            Indirection::Pointer => self.forward(old, 1, reference),
            Indirection::View => self.forward(old, from.view_len(), reference),
            Indirection::Storage => self.storage(from.read(), reference),
        };
        match (new, self.mode) {
            (Ok(new), _) if new == old => {}
            (Ok(new), Mode::Copy) => to.write(new),
            (Ok(new), Mode::Patch) => self.outcome.patches.push(Patch { address: from, old, new }),
            (Ok(_), Mode::Refuse) => self.issue(from, types, Hindrance::FixedReference),
            (Err(hindrance), _) => self.issue(from, types, hindrance),
        }
    }

    /// The new address of `len` values at `address`.
    #[inline]
    fn forward(
        &mut self,
        address: usize,
        len: usize,
        reference: &Reference,
    ) -> Result<usize, Hindrance> {
        let referent = reference.referent;
        let first = self.look_up(address, referent);
        match first {
            // Elements of no size all have one address.
            Lookup::At(place)
                if matches!(referent.sizes(), [0, new] if new > 0)
                    && reference.indirection == Indirection::Pointer
                    && self.survey.tracts[place.tract].count > 1 =>
            {
                Err(Hindrance::Empty)
            }
            Lookup::At(place) if matches!(referent, Referent::Unknown) => {
                Ok(self.untyped(place, address))
            }
            Lookup::At(place) => self.values(place, address, len, referent),
            _ => self.missed(first, address, len, reference),
        }
    }

    /// The new value of a `(Ptr ())`. If it could be for a struct or for its first field, and those
    /// part, it keeps the old address: the cast that gives it a type will forward it.
    #[inline(never)]
    fn untyped(&mut self, place: Destination, address: usize) -> usize {
        self.keep(place, 1);
        let tract = &self.survey.tracts[place.tract];
        let is_kept = tract.run().is_some()
            || tract.root.is_some_and(|it| self.request.roots[it].is_lasting());
        let is_in_doubt = is_kept
            && given::is_ambiguous(address)
            && match self.look_up(address, Referent::Innermost) {
                Lookup::At(innermost) => innermost.address != place.address,
                Lookup::Deleted => true,
                Lookup::Other | Lookup::Nowhere => false,
            };
        if is_in_doubt || place.address == address {
            return address;
        }
        given::pass_on(address, place.address, place.ty.map_or(1, Type::size));
        place.address
    }

    /// As [`Self::forward`], where no such value starts at `address` after the change.
    #[inline(never)]
    fn missed(
        &mut self,
        first: Lookup,
        address: usize,
        len: usize,
        reference: &Reference,
    ) -> Result<usize, Hindrance> {
        let (referent, [old_size, new_size]) = (reference.referent, reference.referent.sizes());
        // A value of no size is in no field, so nothing says which one this was.
        if old_size == 0 && len > 0 {
            let is_near =
                [address, address - 1].iter().any(|&it| self.survey.tract_at(it).is_some());
            return if is_near && new_size > 0 {
                Err(Hindrance::Empty)
            } else {
                self.stray(address, len, reference, first)
            };
        }
        // What could be either the end of one value or a deleted one is taken to be in use.
        let may_be_end = len == 0
            || (reference.indirection == Indirection::Pointer && !matches!(first, Lookup::Deleted));
        if may_be_end
            && let Lookup::At(last) = self.look_up(address.wrapping_sub(old_size), referent)
            && !matches!(storage::find(address), Found::Block(it) if dangling::holds(&it, address, referent))
        {
            self.keep(last, 1);
            return Ok(
                self.values(last, address, len, referent)? + last.ty.map_or(new_size, Type::size)
            );
        }
        match first {
            _ if len == 0 => Ok(address),
            Lookup::Deleted if self.ends(address) => Err(Hindrance::Ended),
            Lookup::Deleted => Err(Hindrance::Deleted),
            _ => self.stray(address, len, reference, first),
        }
    }

    /// The new address of `len` values, the first of which goes to `first`.
    #[inline(always)]
    fn values(
        &mut self,
        first: Destination,
        address: usize,
        len: usize,
        referent: Referent,
    ) -> Result<usize, Hindrance> {
        if let Referent::Values(pair) = referent
            && first.ty.is_some_and(|ty| ty != pair.new)
            && len > 0
        {
            return Err(Hindrance::OtherType);
        }
        self.keep(first, len.min(1));
        if len > 1 { self.rest_of_view(first, address, len, referent) } else { Ok(first.address) }
    }

    /// Elements stay side by side, but fields may not.
    fn rest_of_view(
        &mut self,
        first: Destination,
        address: usize,
        len: usize,
        referent: Referent,
    ) -> Result<usize, Hindrance> {
        let [old_size, new_size] = referent.sizes();
        let tract = &self.survey.tracts[first.tract];
        let room = tract.stride - tract.block_at(address).1;
        // It views a block that has ended, and a shorter one lies there now.
        if (len - 1).saturating_mul(old_size) >= room {
            return Ok(first.address);
        }
        for index in if first.is_element { len - 1..len } else { 1..len } {
            match self.look_up(address.wrapping_add(index.wrapping_mul(old_size)), referent) {
                Lookup::At(place) if place.address == first.address + index * new_size => {
                    self.keep(place, 1)
                }
                Lookup::At(_) if old_size == 0 => break,
                // It ends in the gap after a shorter block.
                Lookup::Nowhere => break,
                _ => return Err(Hindrance::Scattered),
            }
        }
        Ok(first.address)
    }

    /// Sees that a Vec's storage is carried over, as far as `count` elements from this place.
    #[inline]
    fn keep(&mut self, place: Destination, count: usize) {
        let tract = &self.survey.tracts[place.tract];
        if tract.grows {
            self.want(place.tract, tract.count.min(place.element + count));
        }
    }

    /// Finds what becomes of the value at `address` that a reference to `referent` is for.
    #[inline(always)]
    fn look_up(&mut self, address: usize, referent: Referent) -> Lookup {
        let Some(index) = self.survey.tract_at(address) else { return Lookup::Nowhere };
        let tract = &self.survey.tracts[index];
        let Pair { old, new } = tract.link.types;
        let (block, offset) = tract.block_at(address);
        let to = self.survey.targets[tract.targets.start + block];
        let element =
            if offset == 0 { 0 } else { offset.checked_div(old.size()).unwrap_or(usize::MAX) };
        if to == 0 || element >= tract.count {
            return Lookup::Nowhere;
        }
        let (offset, start) = (offset - element * old.size(), to + element * new.size());
        let whole =
            Destination { tract: index, element, address: start, ty: Some(new), is_element: true };
        match tract.fate {
            Fate::Ends => Lookup::Deleted,
            _ if offset == 0 && referent.accepts(old, address) => Lookup::At(whole),
            _ => self.look_within(whole, address, offset, referent),
        }
    }

    /// `address` is `offset` bytes into the element that moves to `whole`.
    fn look_within(
        &mut self,
        whole: Destination,
        address: usize,
        offset: usize,
        referent: Referent,
    ) -> Lookup {
        let link = &self.survey.tracts[whole.tract].link;
        // SAFETY: it is an element of a live block.
        let start = unsafe { Address::new(address - offset) };
        let found = link
            .types
            .old
            .locate(start, offset, &mut self.route, |ty| referent.accepts(ty, address));
        let is_opaque = matches!(found.ty.shape(), Shape::Union { .. })
            || matches!(referent, Referent::Unknown | Referent::Innermost);
        if !found.is_accepted && !is_opaque {
            return Lookup::Other;
        }
        match link.carry(&mut self.route) {
            Some((offset, part)) if found.is_accepted || part.keeps_bytes => {
                Lookup::At(Destination {
                    address: whole.address + offset + found.offset,
                    ty: found.is_accepted.then_some(part.types.new),
                    is_element: !found.is_accepted || found.is_element,
                    ..whole
                })
            }
            Some(_) if !matches!(found.ty.shape(), Shape::Union { .. }) => Lookup::Other,
            _ => Lookup::Deleted,
        }
    }

    /// A reference that leads to no value of its type among those that are in scope.
    fn stray(
        &mut self,
        address: usize,
        len: usize,
        reference: &Reference,
        lookup: Lookup,
    ) -> Result<usize, Hindrance> {
        let (name, pair) = match &reference.referent {
            Referent::Unknown if matches!(lookup, Lookup::Nowhere) => return self.as_cast(address),
            Referent::Unknown | Referent::Innermost => return Ok(address),
            Referent::Bytes => ("u8", None),
            Referent::Values(pair) => (&*pair.old.name, Some(*pair)),
        };
        if self.ends(address) {
            return Ok(address);
        }
        let is_in_doubt = matches!(lookup, Lookup::Other)
            || reference.retypes
            || pair.is_some_and(|it| self.scope.has(it));
        // Only storage that has been cast to the type, or that is C's, can have such a value now.
        let is_cast = match is_in_doubt.then(|| storage::find(address)) {
            Some(Found::Block(block)) if dangling::holds(&block, address, reference.referent) => {
                return if reference.retypes { Err(Hindrance::OtherType) } else { Ok(address) };
            }
            Some(Found::Block(block)) if self.request.may_be_cast(&block, name) => true,
            Some(Found::Elsewhere) if matches!(lookup, Lookup::Nowhere) => false,
            Some(Found::Elsewhere) if self.request.cast_targets.contains(name) => true,
            _ => return Ok(address),
        };
        let size = len.saturating_mul(reference.referent.sizes()[0]);
        if !dangling::may_hold_values(address, size) {
            return Ok(address);
        }
        if pair.is_some_and(|pair| !self.links.of(pair).keeps_bytes) {
            return Err(if is_cast { Hindrance::Cast } else { Hindrance::Foreign });
        }
        let tract = self.survey.tract_at(address).map(|index| &self.survey.tracts[index]);
        if tract.is_some_and(|tract| tract.moves()) {
            return self.reinterpreted(address, size);
        }
        // SAFETY: it can be read, and nothing that is read there is trusted.
        let start = unsafe { Address::new(address) };
        if let Some(pair) = pair.filter(|&pair| self.scope.has(pair))
            && self.met_foreign.insert((start, len, pair))
        {
            self.foreign.push((start, len, pair));
        }
        Ok(address)
    }

    /// Whether an address is in a root that is not carried over.
    fn ends(&self, address: usize) -> bool {
        self.survey.tract_at(address).is_some_and(|it| self.survey.tracts[it].fate == Fate::Ends)
    }

    /// Takes a `(Ptr ())` into C's storage for a pointer to each type that it has been cast to or from.
    fn as_cast(&mut self, address: usize) -> Result<usize, Hindrance> {
        for cast in casts::at(&self.scope.casts, address) {
            let referent = Referent::Values(cast.types);
            let typed = Reference { indirection: Indirection::Pointer, referent, retypes: false };
            let found = self.stray(address, 1, &typed, Lookup::Nowhere);
            found.map_err(|_| Hindrance::ForeignAs(cast.types.old))?;
        }
        Ok(address)
    }

    /// The new address of `size` bytes that are seen as another type. They must stay as they are.
    fn reinterpreted(&mut self, address: usize, size: usize) -> Result<usize, Hindrance> {
        let last = address + size.saturating_sub(1);
        match [address, last].map(|address| self.look_up(address, Referent::Unknown)) {
            [Lookup::At(first), _] if size <= 1 => Ok(first.address),
            [Lookup::At(first), Lookup::At(place)]
                if place.address.wrapping_sub(first.address) == size - 1 =>
            {
                self.keep(place, 1);
                Ok(first.address)
            }
            _ => Err(Hindrance::Scattered),
        }
    }

    /// The new address of the elements of a Vec or Map.
    fn storage(&mut self, header: RawVec, reference: &Reference) -> Result<usize, Hindrance> {
        let (address, Referent::Values(pair)) = (header.items as usize, reference.referent) else {
            unreachable!("elements have a type")
        };
        let Some(index) = self.survey.tract_at(address) else {
            // It is out of scope. If this header would give it another type, then another has reached it
            // first, and has kept the old one.
            let is_kept = || match storage::find(address) {
                Found::Block(block) => {
                    block.kind.ty() == pair.old && dangling::is_storage_of(&block, header)
                }
                Found::Nothing | Found::Elsewhere => false,
            };
            return if reference.retypes && is_kept() {
                Err(Hindrance::Shared)
            } else {
                Ok(address)
            };
        };
        let tract = &self.survey.tracts[index];
        let is_its_own = tract.link.types.old == pair.old
            && match tract.source {
                Source::Typed(block) => dangling::is_storage_of(&block, header),
                Source::Untyped { capacity, .. } => {
                    (tract.start, capacity) == (address, header.capacity)
                }
                Source::Outside => false,
            };
        if !is_its_own {
            return Ok(address);
        }
        let (len, extent) = (header.len.min(tract.count), &mut self.outcome.extents[index]);
        extent.len = extent.len.max(Some(len));
        self.want(index, len);
        if tract.link.types.new == pair.new {
            Ok(self.survey.targets[tract.targets.start])
        } else {
            Err(Hindrance::Shared)
        }
    }

    /// `word` is the Fn, and `holder` the value that has it.
    pub(super) fn function(&mut self, word: Address, holder: Address, types: Pair) {
        let function = word.read();
        if self.request.stale_functions.contains_key(&function) {
            self.issue(holder, types, Hindrance::Function(function));
        }
    }

    /// Any word of a union may or may not be an address.
    pub(super) fn union(&mut self, start: Address, types: Pair) {
        const WORD: usize = size_of::<usize>();
        for word in (0..types.old.size() / WORD).map(|index| start.at(WORD * index)) {
            self.function(word, start, types);
            let lookup = self.look_up(word.read(), Referent::Unknown);
            let Some(index) = self.survey.tract_at(word.read()) else { continue };
            let tract = &self.survey.tracts[index];
            match lookup {
                Lookup::Nowhere => {}
                _ if tract.fate != Fate::Stays => {
                    return self.issue(start, types, Hindrance::Union);
                }
                _ if tract.grows => self.want(index, tract.count),
                _ => {}
            }
        }
    }
}
