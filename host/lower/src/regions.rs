//! Tells the optimisers which stores of numbers leave every sequence's pointer and length alone.
//! Otherwise a loop over a Vec would read its header and check its bounds again at every step.
//!
//! Numbers and a header share bytes only if the program *puns*: it sees one memory as two types,
//! through a union, a cast, or a pointer from C. Any body may do so, so lowering only notes the puns
//! and the stores, and [`Lowering::mark_content_stores`] decides once all bodies are lowered. Live
//! code can be joined by any other, so only its guarded stores are marked, and a change that brings
//! a pun sets the guards.

use std::sync::{Arc, Mutex};

use flan_check::tree::{ExprKind, Node};
use flan_check::{Known, Shape, Type, TypeKind};
use flan_plugin_api::ir::{self, Region, SymbolId, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::emit::{Lowerer, Operand};
use crate::live::Premise;
use crate::places::Place;
use crate::{Lowering, Target};

/// What has been noted in the whole program.
#[derive(Default)]
pub(crate) struct Regions {
    stores: boxcar::Vec<NumberStore>,
    puns: Mutex<FxHashSet<Pun>>,
}

struct NumberStore {
    function: SymbolId,
    store: Value,
    within: Holder,
}

/// The whole value that a place is a part of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Holder {
    ty: Type,
    /// A pointer or a slice leads to it. Otherwise it is a variable, or an element of a Vec.
    is_indirect: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Pun {
    /// A member of this union is used.
    Union(Type),
    /// A value of this type is cast, so what it points to may be seen as anything.
    From(Type),
    /// A value of this type comes from a cast or from C, so it may point to anything.
    To(Type),
}

/// All that a program's puns can do.
#[derive(Clone, Default)]
pub struct Puns {
    all: FxHashSet<Pun>,
    /// Memory that a pun exposes, and the types that a pointer into such memory can have.
    exposed: FxHashSet<Type>,
    viewed: FxHashSet<Type>,
}

impl Puns {
    fn add(&mut self, pun: Pun) {
        self.all.insert(pun);
        let (Pun::Union(ty) | Pun::From(ty) | Pun::To(ty)) = pun;
        let parts = parts_in_place(ty);
        let mut waiting: Vec<_> = parts.iter().filter_map(|&part| target(part)).collect();
        if !matches!(pun, Pun::To(_)) {
            self.exposed.extend(waiting.iter().copied());
        }
        if matches!(pun, Pun::Union(_))
            && parts.iter().any(|&part| is_header(part) || part.known() == Some(Known::Map))
        {
            waiting.push(ty);
        }
        while let Some(next) = waiting.pop() {
            if self.viewed.insert(next) {
                waiting.extend(members(next).chain(target(next)));
            }
        }
    }

    /// Whether a store in such a value could be led to a header.
    pub fn reach(&self, holder: Holder) -> bool {
        (holder.is_indirect && self.viewed.contains(&holder.ty))
            || (!self.exposed.is_empty() && !parts_in_place(holder.ty).is_disjoint(&self.exposed))
    }
}

impl Lowering<'_> {
    /// Puts each store of a number in the content region, unless a pun could lead it to a header.
    pub fn mark_content_stores(&mut self) {
        let mut puns = Arc::default();
        self.add_puns(&mut puns);
        self.mark_stores_beside(&puns);
    }

    /// Adds the puns of this code to those of the rest of the program. It copies them only if any is new.
    pub fn add_puns(&self, puns: &mut Arc<Puns>) {
        for &pun in &*self.regions.puns.lock().expect("noting does not panic") {
            if !puns.all.contains(&pun) {
                Arc::make_mut(puns).add(pun);
            }
        }
    }

    /// As [`Self::mark_content_stores`], given all the puns. Returns the holders of the stores that it marks.
    pub fn mark_stores_beside(&mut self, puns: &Puns) -> Vec<Holder> {
        let mut verdicts = FxHashMap::default();
        for NumberStore { function, store, within } in std::mem::take(&mut self.regions.stores) {
            let is_punned = *verdicts.entry(within).or_insert_with(|| puns.reach(within));
            if !is_punned && let Some(body) = self.symbols.body_mut(function) {
                body.set_region(store, Region::CONTENT);
            }
        }
        verdicts
            .into_iter()
            .filter_map(|(holder, is_punned)| (!is_punned).then_some(holder))
            .collect()
    }

    /// What a live program's stores in such a value count on.
    pub fn premise_of(&self, holder: Holder) -> Premise {
        Premise::of_stores(self.live().fingerprints.of(holder.ty) ^ u64::from(holder.is_indirect))
    }
}

/// The types of the fields or the Array elements of a type. Those of a Vec or Map are its own affair.
fn members(ty: Type) -> impl Iterator<Item = Type> {
    let is_opaque = matches!(ty.known(), Some(Known::Vec | Known::Map));
    let element = ty.element().filter(|_| matches!(ty.kind(), TypeKind::Array(..)));
    ty.member_types().filter(move |_| !is_opaque).chain(element)
}

/// A type and all that it holds in its own bytes.
fn parts_in_place(ty: Type) -> FxHashSet<Type> {
    let (mut parts, mut waiting) = (FxHashSet::default(), vec![ty]);
    while let Some(next) = waiting.pop() {
        if parts.insert(next) {
            waiting.extend(members(next));
        }
    }
    parts
}

/// What a pointer or a slice leads to.
fn target(ty: Type) -> Option<Type> {
    if let TypeKind::Ptr(to) | TypeKind::Slice(to) = ty.kind() { Some(to) } else { None }
}

impl<'a> Lowerer<'_, 'a> {
    /// Reads a word of a Vec, slice or string.
    #[inline]
    pub fn read_header(&mut self, place: &Place, within: u32, ty: ir::Type) -> Value {
        let value = self.read_scalar(place, within, ty);
        if let Place::Memory(_) = place {
            self.current.ssa.builder.set_region(Region::HEADER);
        }
        value
    }

    fn has_regions(&self) -> bool {
        matches!(self.lowering.target, Target::Program) || self.is_guarded()
    }

    /// The prelude's own casts only hand memory to the runtime, or read it.
    pub fn note_pun(&mut self, pun: Pun) {
        let (Pun::Union(ty) | Pun::From(ty) | Pun::To(ty)) = pun;
        self.note_shared(ty);
        let has_regions = !matches!(self.lowering.target, Target::MacroModule);
        if has_regions && !self.in_prelude() && !ty.is_number() && ty.size() >= 8 {
            self.lowering.regions.puns.lock().expect("noting does not panic").insert(pun);
        }
    }

    /// Writes to `target`, which is where the program's `place` is.
    pub fn assign(&mut self, place: Node<'a>, target: &Place, value: &Operand) {
        match (target, value) {
            (Place::Memory(to), Operand::Scalars(values))
                if self.has_regions() && is_content(place) =>
            {
                let root = place.root();
                let is_indirect = match root.kind {
                    ExprKind::Index(sequence, _) => sequence.ty.known().is_none(),
                    ExprKind::Local(_) | ExprKind::Global(_) => false,
                    _ => true,
                };
                let within = Holder {
                    ty: if is_simd_store(place) { root.ty.lane() } else { root.ty },
                    is_indirect,
                };
                if self.is_live() {
                    self.premises.push(self.lowering.premise_of(within));
                }
                let scalars = self.scratch.scalars(place.ty).expect("it is scalars");
                for ((offset, _), &value) in scalars.iter().zip(values) {
                    let (function, store) =
                        (self.current.symbol, self.current.ssa.builder.next_value());
                    self.store(to.plus(offset), value);
                    self.lowering.regions.stores.push(NumberStore { function, store, within });
                }
            }
            _ => self.write(target, place.ty, value),
        }
    }
}

pub(crate) fn is_header(ty: Type) -> bool {
    matches!(ty.kind(), TypeKind::String | TypeKind::Slice(_)) || ty.known() == Some(Known::Vec)
}

/// A bare pointer may lead anywhere, and a slice of bytes may be a view of anything.
pub(crate) fn is_content(place: Node<'_>) -> bool {
    let is_typed = match place.kind {
        ExprKind::Index(sequence, _) => sequence.ty.is_aggregate() || place.ty.size() > 1,
        ExprKind::Field(..) | ExprKind::Global(_) => true,
        _ if is_simd_store(place) => place.ty.lane().size() > 1,
        _ => false,
    };
    is_typed && is_numbers(place.ty) && !may_overlay_header(place)
}

/// Whether it is a slice's elements, seen as one Simd. The same cast in the user's code is a pun.
fn is_simd_store(place: Node<'_>) -> bool {
    place.ty.is_simd()
        && matches!(place.kind, ExprKind::Deref(to) if matches!(to.kind, ExprKind::Reinterpret(_)))
}

fn is_numbers(ty: Type) -> bool {
    match ty.kind() {
        TypeKind::Bool | TypeKind::Int(_) | TypeKind::Float(_) => true,
        TypeKind::Nominal(..) => ty.is_simd() || ty.member_types().all(is_numbers),
        _ => false,
    }
}

/// Whether it is within a union, or is a field of a Vec or of another of the prelude's own types.
fn may_overlay_header(place: Node<'_>) -> bool {
    match place.kind {
        ExprKind::Field(whole, _) => {
            whole.ty.known().is_some()
                || matches!(whole.ty.shape(), Shape::Union(_))
                || may_overlay_header(whole)
        }
        ExprKind::Index(sequence, _) => {
            matches!(sequence.ty.kind(), TypeKind::Array(..)) && may_overlay_header(sequence)
        }
        _ => false,
    }
}
