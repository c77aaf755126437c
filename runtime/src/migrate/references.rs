//! Searches values, and all that they reach, for what a migration would leave dangling.
//!
//! A program may keep a pointer that it will never use again, so what one leads to may be rubbish.
//! It is read only where it is mapped, and at worst causes a needless refusal.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Obstacle;
use super::address::Address;
use super::convert::Moved;
use super::path::{Area, Blocked, Origin};
use super::types::Type;
use crate::abi::{Field, Shape};
use crate::native::arena::Region;
use crate::native::sys;
use crate::native::vec::RawVec;

/// Where a type holds addresses, by offset.
type Probes<'a> = Rc<[(usize, Probe<'a>)]>;

enum Probe<'a> {
    Reference {
        kind: Reference,
        size: usize,
        target: Option<Type<'a>>,
    },
    Function,
    /// A word of a union, which may or may not be an address.
    Word,
    Repeat {
        count: usize,
        stride: usize,
        probes: Probes<'a>,
    },
    /// The size of the tag, and the probes of each variant that has any, by tag.
    Enum(usize, Vec<(u64, Probes<'a>)>),
}

#[derive(Clone, Copy, PartialEq)]
enum Reference {
    Pointer,
    /// A slice or a string.
    View,
    /// A Vec or a Map.
    Storage,
}

type Outcome<'a> = Result<(), Box<Blocked<'a>>>;

pub struct Search<'b, 'a> {
    moved: Moved<'b, 'a>,
    stale_function: &'b dyn Fn(usize) -> Option<String>,
    probes: FxHashMap<Type<'a>, Probes<'a>>,
    areas: Vec<Area<'a>>,
    /// Areas to search, with their lengths.
    pending: Vec<(usize, usize)>,
    /// For each end of a run of values, the earliest start searched: views often share an end.
    searched: FxHashMap<(usize, Type<'a>), Address>,
    functions: FxHashSet<usize>,
    readable_pages: FxHashSet<usize>,
}

impl<'b, 'a> Search<'b, 'a> {
    pub fn new(moved: Moved<'b, 'a>, stale_function: &'b dyn Fn(usize) -> Option<String>) -> Self {
        Self {
            moved,
            stale_function,
            probes: FxHashMap::default(),
            areas: Vec::new(),
            pending: Vec::new(),
            searched: FxHashMap::default(),
            functions: FxHashSet::default(),
            readable_pages: FxHashSet::default(),
        }
    }

    pub fn root(
        &mut self,
        name: &'a str,
        start: Address,
        element: Type<'a>,
    ) -> Result<(), Obstacle> {
        self.pending.push((self.areas.len(), 1));
        self.areas.push(Area { start, element, origin: Origin::Root(name) });
        while let Some((area, len)) = self.pending.pop() {
            let Area { start, element, .. } = self.areas[area];
            let probes = self.probes_of(element);
            for index in 0..len {
                self.search(&probes, start.at(index * element.size()), area)
                    .map_err(|blocked| blocked.into_obstacle(&self.areas, area))?;
            }
        }
        Ok(())
    }

    fn probes_of(&mut self, ty: Type<'a>) -> Probes<'a> {
        if let Some(probes) = self.probes.get(&ty) {
            return probes.clone();
        }
        let mut probes = Vec::new();
        self.compile(&mut probes, 0, ty);
        self.probes.entry(ty).or_insert(probes.into()).clone()
    }

    fn compile(&mut self, probes: &mut Vec<(usize, Probe<'a>)>, offset: usize, ty: Type<'a>) {
        let reference = |kind, target: Option<u32>| {
            let target = target.map(|target| ty.inner(target));
            let size = target.map_or(1, Type::size);
            Probe::Reference {
                kind,
                size,
                target: target.filter(|&target| holds_addresses(target)),
            }
        };
        let probe = match *ty.shape() {
            _ if !holds_addresses(ty) => return,
            Shape::Pointer(target) => reference(Reference::Pointer, target),
            Shape::String => reference(Reference::View, None),
            Shape::Slice(element) => reference(Reference::View, Some(element)),
            Shape::Vec(element) | Shape::Map { entry: element } => {
                reference(Reference::Storage, Some(element))
            }
            Shape::Array { element, count } => {
                let element = ty.inner(element);
                Probe::Repeat {
                    count: count as usize,
                    stride: element.size(),
                    probes: self.probes_of(element),
                }
            }
            Shape::Struct { ref fields, .. } => {
                return self.compile_fields(probes, offset, ty, fields);
            }
            Shape::Union { .. } => Probe::Repeat {
                count: ty.size() / 8,
                stride: 8,
                probes: Rc::new([(0, Probe::Word)]),
            },
            Shape::Enum { tag, ref variants, .. } => {
                let mut cases = Vec::new();
                for variant in variants {
                    let mut probes = Vec::new();
                    self.compile_fields(&mut probes, 0, ty, &variant.fields);
                    if !probes.is_empty() {
                        cases.push((variant.tag, probes.into()));
                    }
                }
                Probe::Enum(tag.size.into(), cases)
            }
            _ => Probe::Function,
        };
        probes.push((offset, probe));
    }

    fn compile_fields(
        &mut self,
        probes: &mut Vec<(usize, Probe<'a>)>,
        offset: usize,
        owner: Type<'a>,
        fields: &[Field],
    ) {
        for field in fields {
            self.compile(probes, offset + field.offset as usize, owner.inner(field.node));
        }
    }

    fn search(
        &mut self,
        probes: &[(usize, Probe<'a>)],
        value: Address,
        area: usize,
    ) -> Outcome<'a> {
        for (offset, probe) in probes {
            let holder = value.at(*offset);
            match *probe {
                Probe::Reference { kind, size, target } => {
                    self.reference(holder, kind, size, target, area)?
                }
                Probe::Function => self.function(holder)?,
                Probe::Word => {
                    self.require_unmoved(holder, 1, "may point into")?;
                    self.function(holder)?;
                }
                Probe::Repeat { count, stride, ref probes } => {
                    (0..count).try_for_each(|index| {
                        self.search(probes, holder.at(index * stride), area)
                    })?;
                }
                Probe::Enum(tag_size, ref cases) => {
                    if let Some((_, probes)) =
                        cases.iter().find(|case| case.0 == holder.unsigned(tag_size))
                    {
                        self.search(probes, holder, area)?;
                    }
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn require_unmoved(&self, holder: Address, len: usize, relation: &str) -> Outcome<'a> {
        let Some(owner) = self.moved.owner(holder.read(), len) else { return Ok(()) };
        let reason = format!("{relation} the storage of `{owner}`, which would move");
        Err(Box::new(Blocked { address: holder, ty: None, reason }))
    }

    fn function(&mut self, holder: Address) -> Outcome<'a> {
        let function = holder.read();
        let is_new = function != 0 && self.functions.insert(function);
        let Some(why) = is_new.then(|| (self.stale_function)(function)).flatten() else {
            return Ok(());
        };
        Err(Box::new(Blocked {
            address: holder,
            ty: None,
            reason: format!("holds a Fn that {why}"),
        }))
    }

    #[inline]
    fn reference(
        &mut self,
        holder: Address,
        kind: Reference,
        size: usize,
        target: Option<Type<'a>>,
        area: usize,
    ) -> Outcome<'a> {
        let start = holder.read::<Address>();
        let len = if kind == Reference::Pointer { 1 } else { holder.at(8).read::<usize>() };
        if start.get() == 0 || (len == 0 && kind == Reference::View) {
            return Ok(());
        }
        if kind == Reference::Storage && !self.has_live_allocator(holder.read()) {
            return Ok(());
        }
        let bytes = len.saturating_mul(size);
        self.require_unmoved(
            holder,
            bytes.max(1),
            if kind == Reference::Storage { "shares" } else { "points into" },
        )?;

        let Some(element) = target.filter(|_| len > 0) else { return Ok(()) };
        let Some(end) = start.get().checked_add(bytes) else { return Ok(()) };
        let unsearched = match self.searched.get(&(end, element)) {
            Some(earliest) => earliest.get().saturating_sub(start.get()),
            None => bytes,
        };
        if unsearched > 0 && self.is_readable(start.get(), unsearched) {
            self.searched.insert((end, element), start);
            self.pending.push((self.areas.len(), unsearched / size));
            let origin = Origin::Held { area, holder, is_sequence: kind != Reference::Pointer };
            self.areas.push(Area { start, element, origin });
        }
        Ok(())
    }

    /// Whether a header's storage still exists, as far as its allocator can tell.
    fn has_live_allocator(&mut self, header: RawVec) -> bool {
        header.allocator.is_heap()
            || (self.is_readable(Region::address(header.allocator), size_of::<Region>())
                && !header.allocator.is_stale())
    }

    fn is_readable(&mut self, start: usize, len: usize) -> bool {
        (start / sys::PAGE..=(start + len - 1) / sys::PAGE).all(|page| {
            self.readable_pages.contains(&page)
                || (sys::is_readable(page * sys::PAGE) && self.readable_pages.insert(page))
        })
    }
}

/// Whether a type's own bytes include a pointer, a view, a Vec, a Map or a Fn.
fn holds_addresses(ty: Type<'_>) -> bool {
    let any = |fields: &[Field]| fields.iter().any(|field| holds_addresses(ty.inner(field.node)));
    match *ty.shape() {
        Shape::Unit
        | Shape::Bool
        | Shape::Signed
        | Shape::Unsigned
        | Shape::Float
        | Shape::Arena
        | Shape::Form => false,
        Shape::Array { element, count } => count > 0 && holds_addresses(ty.inner(element)),
        Shape::Struct { ref fields, .. } | Shape::Union { ref fields, .. } => any(fields),
        Shape::Enum { ref variants, .. } => variants.iter().any(|variant| any(&variant.fields)),
        Shape::String
        | Shape::Pointer(_)
        | Shape::Function
        | Shape::Closure
        | Shape::Slice(_)
        | Shape::Vec(_)
        | Shape::Map { .. } => true,
    }
}
