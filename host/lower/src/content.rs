//! Equality and hashing, by content. Each type that is more than a scalar or a string has a helper
//! function, since a type may contain itself through a Vec.

use flan_check::{Field, Known, Shape, Type, TypeKind};
use flan_plugin_api::ir::{self, Callee, Condition, Op, Opcode, Value};
use flan_runtime::abi::{FINGERPRINT_SHIFT, HASH_MIX, Mix};
use flan_syntax::Position;

use crate::emit::{Lowerer, Operand};
use crate::places::Place;
use crate::scalars::{integer_of, scalar_type, tag_scalar};
use crate::ssa::{Diverged, Flow, Label};
use crate::{Key, runtime};

impl Lowerer<'_, '_> {
    pub fn equal(&mut self, left: &Operand, right: &Operand, ty: Type) -> Value {
        if scalar_type(ty).is_some() {
            return self.compare(Condition::EQ, left.scalars()[0], right.scalars()[0]);
        }
        let helper = Callee::Symbol(self.symbol(Key::Equal(ty)));
        self.call_private(helper, None, &[left.clone(), right.clone()], &[], Type::BOOL, None)
            .scalars()[0]
    }

    /// Goes on if two values are equal, and otherwise jumps.
    pub fn require_equal(
        &mut self,
        left: &Operand,
        right: &Operand,
        ty: Type,
        otherwise: Label,
    ) -> Flow<()> {
        let is_equal = self.equal(left, right, ty);
        self.unless_jump(is_equal, otherwise)
    }

    pub fn equality_helper(&mut self, ty: Type) -> Vec<ir::Type> {
        let operands = self.private_parameters([ty, ty].into_iter(), Type::BOOL);
        let places = [0, 1].map(|index| self.place_of(operands[index].clone(), ty));
        let result = self.decided(|lowerer, equal, unequal| {
            lowerer.compare_content(&places, ty, unequal).map_or(Diverged, |()| lowerer.jump(equal))
        });
        if let Ok(result) = result {
            self.effect(Op::Return(&[result]));
        }
        vec![ir::Type::I8]
    }

    fn compare_content(&mut self, places: &[Place; 2], ty: Type, unequal: Label) -> Flow<()> {
        if let Some(element) = ty.element() {
            return self.compare_elements(places, ty, element, unequal);
        }
        match (ty.shape(), places) {
            (Shape::Union(_), [Place::Memory(left), Place::Memory(right)]) => {
                let (pointers, size) =
                    ([self.pointer(*left), self.pointer(*right)], self.word(ty.size()));
                self.compare_bytes(pointers, size, unequal)
            }
            (Shape::Enum(_), _) => {
                let [left, right] =
                    places.each_ref().map(|place| self.read_scalar(place, 0, tag_scalar(ty)));
                self.require_equal(&left.into(), &right.into(), ty.tag_type(), unequal)?;
                self.by_variant(left, ty, |lowerer, fields| {
                    lowerer.compare_fields(places, fields, unequal)
                })
            }
            // Where a Form was written is no part of its content.
            _ if ty.known() == Some(Known::Form) => {
                self.compare_fields(places, &ty.fields()[..1], unequal)
            }
            _ => self.compare_fields(places, ty.fields(), unequal),
        }
    }

    fn compare_fields(
        &mut self,
        places: &[Place; 2],
        fields: &[Field],
        unequal: Label,
    ) -> Flow<()> {
        fields.iter().try_for_each(|field| {
            let [left, right] =
                places.each_ref().map(|place| self.read(&place.clone().field(field), field.ty));
            self.require_equal(&left, &right, field.ty, unequal)
        })
    }

    fn compare_elements(
        &mut self,
        places: &[Place; 2],
        ty: Type,
        element: Type,
        unequal: Label,
    ) -> Flow<()> {
        let [len, other_len] = places.each_ref().map(|place| self.len(place, ty));
        self.require_equal(&len.into(), &other_len.into(), Type::I64, unequal)?;
        let elements = places.each_ref().map(|place| self.elements(place, ty, Position::NONE));
        if scalar_type(element).is_some_and(|scalar| !scalar.is_float()) {
            let pointers = elements.map(|address| self.pointer(address));
            let size = self.binary_with(Opcode::MUL, len, element.size().into());
            return self.compare_bytes(pointers, size, unequal);
        }
        self.count_to(len, &[], |lowerer, index| {
            let [left, right] = elements.map(|first| {
                let place = Place::Memory(lowerer.element_at(first, index, ty));
                lowerer.read(&place, element)
            });
            lowerer.require_equal(&left, &right, element, unequal)
        })
    }

    fn compare_bytes(
        &mut self,
        [left, right]: [Value; 2],
        size: Value,
        unequal: Label,
    ) -> Flow<()> {
        let order = self.call_runtime(runtime::memcmp, [left, right, size]);
        let is_equal = self.compare_with(Condition::EQ, order, 0);
        self.unless_jump(is_equal, unequal)
    }

    /// Runs `visit` on the fields of whichever variant `tag` names.
    fn by_variant(
        &mut self,
        tag: Value,
        ty: Type,
        mut visit: impl FnMut(&mut Self, &[Field]) -> Flow<()>,
    ) -> Flow<()> {
        let with_fields = || ty.variants().iter().filter(|variant| !variant.fields.is_empty());
        let (end, bare) = (self.label(), self.label());
        let cases: Vec<_> = with_fields().map(|variant| (variant.tag, self.label())).collect();
        self.switch(tag, cases.clone(), bare);
        let arms = with_fields()
            .map(|variant| &*variant.fields)
            .zip(cases.iter().map(|&(_, label)| label));
        for (fields, label) in arms.chain([(&[][..], bare)]) {
            if self.reach(label).and_then(|()| visit(self, fields)).is_ok() {
                self.jump(end);
            }
        }
        self.reach(end)
    }

    pub fn fingerprint(&mut self, key: Operand, ty: Type) -> Value {
        let seed = self.runtime_address(runtime::flan_hash_seed);
        let seed = self.load(ir::Type::I64, seed.into());
        let hash = self.hash(seed, key, ty);
        self.binary_with(Opcode::USHR, hash, FINGERPRINT_SHIFT.into())
    }

    /// Takes a key into `hash`, as `flan_runtime::abi::hash_step` does a scalar.
    fn hash(&mut self, hash: Value, key: Operand, ty: Type) -> Value {
        let word = match scalar_type(ty) {
            Some(scalar) => {
                let bits = self.bitcast(key.scalars()[0], integer_of(scalar.bytes()));
                self.resize(bits, ir::Type::I64, false)
            }
            None if ty == Type::STRING => {
                self.call_runtime(runtime::flan_hash_bytes, key.as_pair())
            }
            None => {
                let helper = Callee::Symbol(self.symbol(Key::Hash(ty)));
                return self
                    .call_private(helper, None, &[hash.into(), key], &[], Type::U64, None)
                    .scalars()[0];
            }
        };
        let start = self.binary(Opcode::XOR, hash, word);
        HASH_MIX.iter().fold(start, |hash, mix| match *mix {
            Mix::Multiply(factor) => self.binary_with(Opcode::MUL, hash, factor),
            Mix::FoldDown(shift) => {
                let high = self.binary_with(Opcode::USHR, hash, shift.into());
                self.binary(Opcode::XOR, hash, high)
            }
        })
    }

    pub fn hash_helper(&mut self, ty: Type) -> Vec<ir::Type> {
        let operands = self.private_parameters([Type::U64, ty].into_iter(), Type::U64);
        let (hash, key) = (
            self.current.ssa.declare(operands[0].scalars()),
            self.place_of(operands[1].clone(), ty),
        );
        let fold = |lowerer: &mut Self, part: &Place, ty| {
            let part = lowerer.read(part, ty);
            let folded = lowerer.hash(lowerer.current.ssa.get(hash), part, ty);
            lowerer.current.ssa.set(hash, folded);
        };
        let fold_fields = |lowerer: &mut Self, fields: &[Field]| {
            fields.iter().for_each(|field| fold(lowerer, &key.clone().field(field), field.ty));
            Ok(())
        };
        let folded = match (ty.kind(), ty.shape()) {
            (TypeKind::Array(count, element), _) => {
                let (count, elements) = (self.word(count), self.elements(&key, ty, Position::NONE));
                self.count_to(count, &[hash], |lowerer, index| {
                    let place = Place::Memory(lowerer.element_at(elements, index, ty));
                    fold(lowerer, &place, element);
                    Ok(())
                })
            }
            (_, Shape::Enum(_)) => {
                fold(self, &key, ty.tag_type());
                let tag = self.read_scalar(&key, 0, tag_scalar(ty));
                self.by_variant(tag, ty, fold_fields)
            }
            _ => fold_fields(self, ty.fields()),
        };
        if folded.is_ok() {
            let hash = self.current.ssa.get(hash);
            self.effect(Op::Return(&[hash]));
        }
        vec![ir::Type::I64]
    }
}
