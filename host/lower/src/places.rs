//! Reading, writing and pointing to places.
//!
//! A place is handled in two steps. [`Lowerer::path`] evaluates its operands, and
//! [`Lowerer::follow`] computes and checks its address. An assignment evaluates its value between
//! the two, so a Vec that grows meanwhile is still indexed rightly.

use flan_check::tree::{ExprKind, LocalId, Node};
use flan_check::{Field, Known, Shape, Type, TypeKind};
use flan_plugin_api::ir::{self, Condition, SymbolKind, Value};
use flan_runtime::abi::collections::{ITEMS, LEN, MAP_ENTRIES, MAP_IDENTITY, VEC_ALLOCATOR};
use flan_syntax::Position;
use smallvec::SmallVec;

use crate::bit_fields::BitField;
use crate::emit::{Address, Lowerer, Operand};
use crate::records::Depth;
use crate::regions::{Pun, is_header};
use crate::scalars::Scalars;
use crate::ssa::{Flow, Values};
use crate::{Key, runtime};

#[derive(Clone)]
pub(crate) enum Place {
    /// Part of a local. `depth` is where the frame's record shows it.
    Variables {
        first: u32,
        whole: Scalars,
        offset: u32,
        depth: Option<Depth>,
    },
    /// Part of a temporary.
    Values {
        values: Values,
        whole: Scalars,
        offset: u32,
    },
    Memory(Address),
    Bits(BitField),
}

impl Place {
    pub fn plus(mut self, bytes: u32) -> Self {
        let (Self::Variables { offset, .. }
        | Self::Values { offset, .. }
        | Self::Memory(Address { offset, .. })
        | Self::Bits(BitField { address: Address { offset, .. }, .. })) = &mut self;
        *offset += bytes;
        self
    }

    pub fn field(self, field: &Field) -> Self {
        match (self.plus(field.offset), field.bits) {
            (place, None) => place,
            (Self::Memory(address), Some(range)) => {
                Self::Bits(BitField { address, range, ty: field.ty })
            }
            _ => unreachable!("a struct with bit-fields lives in memory"),
        }
    }
}

/// A place whose operands have been evaluated.
#[derive(Clone)]
pub(crate) struct Path {
    start: PathStart,
    steps: SmallVec<[PathStep; 3]>,
    position: Position,
}

impl Path {
    /// The node of the pointer or value that the path of `place` starts from, and what that gave.
    pub fn origin<'a>(&self, place: Node<'a>) -> Option<(Node<'a>, Operand)> {
        let whole = |part: Node<'a>, _| match part.kind {
            ExprKind::Field(whole, _) | ExprKind::Index(whole, _) => whole,
            _ => unreachable!("each step is a field or an element"),
        };
        let start = self.steps.iter().fold(place, whole);
        match (&self.start, start.kind) {
            (&PathStart::Pointer(value), ExprKind::Deref(pointer)) => Some((pointer, value.into())),
            (PathStart::Fixed(Place::Values { values, .. }), _) => {
                Some((start, Operand::Scalars(values.clone())))
            }
            (&PathStart::Fixed(Place::Memory(address)), _) if !start.is_place() => {
                Some((start, Operand::Memory(address)))
            }
            _ => None,
        }
    }

    /// The pointer that it starts from, and its indices.
    pub fn operands(&mut self) -> impl Iterator<Item = &mut Value> {
        let pointer =
            if let PathStart::Pointer(pointer) = &mut self.start { Some(pointer) } else { None };
        pointer.into_iter().chain(self.steps.iter_mut().filter_map(|step| match step {
            PathStep::Index { index, .. } => Some(index),
            PathStep::Field(_) | PathStep::Lanes => None,
        }))
    }
}

#[derive(Clone)]
enum PathStart {
    Local(LocalId),
    Fixed(Place),
    /// Memory that may not be there.
    Pointer(Value),
}

#[derive(Clone, Copy)]
enum PathStep {
    Field(Field),
    /// From a Simd to its Array.
    Lanes,
    Index {
        sequence: Type,
        index: Value,
        position: Position,
    },
}

/// The fields of a Map's type that compiled code reads.
pub(crate) struct MapFields {
    pub entries: &'static Field,
    pub identity: &'static Field,
}

impl MapFields {
    pub fn of(map: Type) -> Self {
        let at = |offset| map.fields().iter().find(|it| it.offset == offset).expect("it is a Map");
        Self { entries: at(MAP_ENTRIES), identity: at(MAP_IDENTITY) }
    }
}

fn is_array(ty: Type) -> bool {
    matches!(ty.kind(), TypeKind::Array(..))
}

impl<'a> Lowerer<'_, 'a> {
    pub fn path(&mut self, node: Node<'a>) -> Flow<Path> {
        let start = match node.kind {
            ExprKind::Local(local) => PathStart::Local(local),
            ExprKind::Global(id) => PathStart::Fixed(Place::Memory(self.global_address(id).into())),
            ExprKind::CGlobal(name) => {
                self.note_shared(node.ty);
                let symbol = self.symbol(Key::External(name, SymbolKind::DATA));
                PathStart::Fixed(Place::Memory(self.symbol_address(symbol).into()))
            }
            ExprKind::Deref(pointer) => PathStart::Pointer(self.scalar(pointer)?),
            ExprKind::Field(whole, field) => {
                if let Shape::Union(_) = whole.ty.shape() {
                    self.note_pun(Pun::Union(whole.ty));
                }
                let mut path = self.path(whole)?;
                path.steps.push(if whole.ty.is_simd() {
                    PathStep::Lanes
                } else {
                    PathStep::Field(*field)
                });
                return Ok(path);
            }
            ExprKind::Index(sequence, index) => {
                let mut path = self.sequence_path(sequence)?;
                let index =
                    self.with_path_waiting((sequence, &path), [index], |it| it.scalar(index))?;
                path.steps.push(PathStep::Index {
                    sequence: sequence.ty,
                    index,
                    position: node.position,
                });
                return Ok(path);
            }
            _ => return self.temporary_path(node),
        };
        Ok(Path { start, steps: SmallVec::new(), position: node.position })
    }

    /// An Array or Vec stays a place. A slice or string is a value, read now.
    pub fn sequence_path(&mut self, sequence: Node<'a>) -> Flow<Path> {
        if sequence.ty.is_aggregate() { self.path(sequence) } else { self.temporary_path(sequence) }
    }

    /// The path of a sequence that a slice is about to be taken of, or of an aggregate to point to.
    fn viewed_path(&mut self, sequence: Node<'a>) -> Flow<Path> {
        let Some(address) = self.lasting_view(sequence) else {
            return self.sequence_path(sequence);
        };
        let value = self.borrowed(sequence)?;
        self.store_value(address, sequence.ty, &value);
        let start = PathStart::Fixed(Place::Memory(address));
        Ok(Path { start, steps: SmallVec::new(), position: sequence.position })
    }

    fn temporary_path(&mut self, node: Node<'a>) -> Flow<Path> {
        let value = self.value(node)?;
        Ok(Path {
            start: PathStart::Fixed(self.place_of(value, node.ty)),
            steps: SmallVec::new(),
            position: node.position,
        })
    }

    pub fn place_of(&mut self, value: Operand, ty: Type) -> Place {
        match value {
            Operand::Memory(address) => Place::Memory(address),
            Operand::Scalars(values) => Place::Values {
                values,
                whole: self.scratch.scalars(ty).expect("it is scalars"),
                offset: 0,
            },
        }
    }

    /// The place at the end of a path, which is about to be read or written.
    #[inline]
    pub fn follow(&mut self, path: &Path) -> Place {
        self.follow_for(path, true)
    }

    /// Taking an address is no use of the pointers on the way, which may then be nil.
    fn follow_for(&mut self, path: &Path, is_used: bool) -> Place {
        let reads_header = |step: &PathStep| matches!(step, PathStep::Index { sequence, .. } if !is_array(*sequence));
        let mut place = match &path.start {
            PathStart::Local(local) => self.local_place(*local),
            PathStart::Fixed(place) => place.clone(),
            PathStart::Pointer(pointer) => {
                if is_used || path.steps.iter().any(reads_header) {
                    let fields = path.steps.iter().map_while(|step| match *step {
                        PathStep::Field(offset) => Some(offset),
                        PathStep::Lanes | PathStep::Index { .. } => None,
                    });
                    self.mark_dereference(
                        *pointer,
                        fields.map(|field| field.offset).sum(),
                        path.position,
                    );
                    self.check_alive(*pointer, path.position);
                }
                Place::Memory((*pointer).into())
            }
        };
        for (done, &step) in (1..).zip(&path.steps) {
            place = match step {
                PathStep::Field(field) => place.field(&field),
                PathStep::Lanes => Place::Memory(self.lanes_in_memory(&place)),
                PathStep::Index { sequence, index, position } => {
                    let elements = self.elements(&place, sequence, position);
                    let len = self.len(&place, sequence);
                    self.check_bounds(Condition::UGE, [index, len], len, position);
                    if is_used || path.steps[done..].iter().any(reads_header) {
                        self.check_elements(elements, sequence, position);
                    }
                    Place::Memory(self.element_at(elements, index, sequence))
                }
            };
        }
        place
    }

    pub fn place(&mut self, node: Node<'a>) -> Flow<Place> {
        if let ExprKind::Local(local) = node.kind {
            return Ok(self.local_place(local));
        }
        let path = self.path(node)?;
        Ok(self.follow(&path))
    }

    /// The place of a sequence whose length is wanted. An Array's is in its type.
    pub fn place_for_len(&mut self, sequence: Node<'a>) -> Flow<Place> {
        let path = self.path(sequence)?;
        Ok(self.follow_for(&path, !is_array(sequence.ty)))
    }

    /// Signals a `BoundsError` for `index` in `len` elements if it stands in `relation` to `limit`.
    pub fn check_bounds(
        &mut self,
        relation: Condition,
        [index, limit]: [Value; 2],
        len: Value,
        position: Position,
    ) {
        if self.lowering.bounds_checks {
            let outside = self.compare(relation, index, limit);
            self.fail_if(outside, runtime::flan_bounds_error, position, [index, len]);
        }
    }

    pub fn element_at(&mut self, elements: Address, index: Value, sequence: Type) -> Address {
        let size = sequence.element().expect("it is a sequence").size();
        Address { base: self.element(elements.base, index, size), offset: elements.offset }
    }

    /// The address of a sequence's first element.
    pub fn elements(&mut self, place: &Place, sequence: Type, position: Position) -> Address {
        if let (TypeKind::Array(..), Place::Memory(address)) = (sequence.kind(), place) {
            return *address;
        }
        self.check_storage(place, sequence, position);
        self.read_header(place, ITEMS, ir::Type::PTR).into()
    }

    /// In a live program, signals an error for a Vec, or a Map, whose arena has been reset.
    pub fn check_storage(&mut self, place: &Place, ty: Type, position: Position) {
        if self.is_live() && matches!(ty.known(), Some(Known::Vec | Known::Map)) {
            let allocator = self.read_header(place, VEC_ALLOCATOR, ir::Type::I64);
            self.check_allocator(allocator, position);
        }
    }

    pub fn len(&mut self, place: &Place, sequence: Type) -> Value {
        match sequence.kind() {
            TypeKind::Array(count, _) => self.word(count),
            _ => self.read_header(place, LEN, ir::Type::I64),
        }
    }

    #[inline]
    pub fn read_scalar(&mut self, place: &Place, within: u32, ty: ir::Type) -> Value {
        let value = match place {
            Place::Variables { first, whole, offset, .. } => {
                self.current.ssa.get(first + whole.at(offset + within).0 as u32)
            }
            Place::Values { values, whole, offset } => values[whole.at(offset + within).0],
            Place::Memory(address) => return self.load(ty, address.plus(within)),
            Place::Bits(field) => self.read_bits(*field),
        };
        self.bitcast(value, ty)
    }

    /// The value in a place. One that lives in memory is not copied, so it may yet change.
    #[inline]
    pub fn read(&mut self, place: &Place, ty: Type) -> Operand {
        match (self.scratch.scalars(ty), place) {
            (Some(scalars), Place::Memory(_)) if is_header(ty) => Operand::Scalars(
                scalars.iter().map(|(offset, ty)| self.read_header(place, offset, ty)).collect(),
            ),
            (Some(scalars), _) => Operand::Scalars(
                scalars.iter().map(|(offset, ty)| self.read_scalar(place, offset, ty)).collect(),
            ),
            (None, Place::Memory(address)) => Operand::Memory(*address),
            // Any other part of scalars is scalars.
            (None, simd) => Operand::Memory(self.lanes_in_memory(simd)),
        }
    }

    pub fn write(&mut self, place: &Place, ty: Type, value: &Operand) {
        match *place {
            Place::Variables { first, whole, offset, depth } => {
                let scalars = self.scratch.scalars(ty).expect("a part of scalars is scalars");
                for ((within, _), &value) in scalars.iter().zip(value.scalars()) {
                    self.current.ssa.set(first + whole.at(offset + within).0 as u32, value);
                }
                depth.into_iter().for_each(|depth| self.note_change(depth));
            }
            Place::Memory(address) => self.store_value(address, ty, value),
            Place::Bits(field) => self.write_bits(field, value.scalars()[0]),
            Place::Values { .. } => unreachable!("a temporary is not assigned"),
        }
    }

    pub fn store_value(&mut self, to: Address, ty: Type, value: &Operand) {
        match value {
            Operand::Scalars(values) => {
                let scalars = self.scratch.scalars(ty).expect("it is scalars");
                scalars
                    .iter()
                    .zip(values)
                    .for_each(|((offset, _), &value)| self.store(to.plus(offset), value));
            }
            Operand::Memory(from) => self.copy(to, *from, ty.size()),
        }
    }

    /// Fresh stack memory for a value.
    pub fn temporary(&mut self, ty: Type) -> Address {
        self.stack(ty.size(), ty.align())
    }

    /// The address of a value, which is stored in a temporary if it is scalars.
    pub fn spill(&mut self, value: &Operand, ty: Type) -> Value {
        if let Operand::Memory(address) = value {
            return self.pointer(*address);
        }
        let address = self.temporary(ty);
        self.store_value(address, ty, value);
        address.base
    }

    pub fn address(&mut self, node: Node<'a>) -> Flow<Value> {
        let path = self.lasting(|lowerer| match node.ty.is_aggregate() {
            true => lowerer.viewed_path(node),
            false => lowerer.path(node),
        })?;
        Ok(self.address_at(&path, node.ty))
    }

    fn address_at(&mut self, path: &Path, ty: Type) -> Value {
        match self.follow_for(path, false) {
            Place::Memory(address) => self.pointer(address),
            place => {
                let value = self.read(&place, ty);
                self.spill(&value, ty)
            }
        }
    }

    /// The pointer or slice that an implicit conversion makes of the place at `path`.
    pub fn converted(&mut self, conversion: Node<'a>, path: &Path) -> Operand {
        let of = conversion.implicit_place().expect("it is a conversion").ty;
        if conversion.ty.pointee().is_some() {
            return self.address_at(path, of).into();
        }
        let place = self.follow_for(path, !is_array(of));
        let (elements, len) =
            (self.elements(&place, of, conversion.position), self.len(&place, of));
        Operand::pair(self.pointer(elements), len)
    }

    /// The same path from a pointer, unless it starts in SSA variables. Its [`Path::operands`] are then all
    /// that it needs.
    pub fn anchored(&mut self, path: &Path) -> Option<Path> {
        let start = Path { steps: SmallVec::new(), ..path.clone() };
        let address = match self.follow_for(&start, false) {
            Place::Memory(address) => address,
            Place::Variables { .. } | Place::Bits(_) => return None,
            Place::Values { values, whole, offset } => {
                let size = whole.iter().last().map_or(0, |(at, ty)| at + ty.bytes());
                let copy = self.stack(size.next_multiple_of(8), 8);
                whole.iter().zip(values).for_each(|((at, _), it)| self.store(copy.plus(at), it));
                copy.plus(offset)
            }
        };
        Some(Path { start: PathStart::Pointer(self.pointer(address)), ..path.clone() })
    }

    pub fn slice(
        &mut self,
        node: Node<'a>,
        of: Node<'a>,
        from: Option<Node<'a>>,
        to: Option<Node<'a>>,
    ) -> Flow<Operand> {
        let path = self.lasting(|lowerer| lowerer.viewed_path(of))?;
        let (from, to) = self.with_path_waiting((of, &path), from.into_iter().chain(to), |it| {
            let from = from.map(|from| it.scalar(from)).transpose()?;
            Ok((from, to.map(|to| it.scalar(to)).transpose()?))
        })?;
        let place = self.follow_for(&path, !is_array(of.ty));
        let (mut elements, len) =
            (self.elements(&place, of.ty, node.position), self.len(&place, of.ty));
        let mut count = to.unwrap_or(len);
        if let Some(to) = to {
            self.check_bounds(Condition::UGT, [to, len], len, node.position);
        }
        if let Some(from) = from {
            self.check_bounds(Condition::UGT, [from, count], len, node.position);
            elements = self.element_at(elements, from, of.ty);
            count = self.binary(ir::Opcode::SUB, count, from);
        }
        Ok(Operand::pair(self.pointer(elements), count))
    }
}
