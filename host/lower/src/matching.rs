//! `match`: one switch on the tag or number, then the remaining tests of each arm in order.

use flan_check::Type;
use flan_check::tree::{LocalId, Node, Pattern};
use flan_plugin_api::ir::{self, Condition};
use flan_syntax::Position;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::control::{Join, is_cold};
use crate::emit::{Address, Lowerer, Operand};
use crate::places::Place;
use crate::runtime;
use crate::scalars::{scalar_type, tag_scalar};
use crate::ssa::{Diverged, Flow, Label};

type Arm<'a> = (Pattern<'a>, Node<'a>);

/// What is bound once a pattern has matched: a part of the subject, or a copy of one.
type Bindings = SmallVec<[(LocalId, Place); 4]>;

/// Fewer arms than this are tested one after another.
const LEAST_SWITCHED_ARMS: usize = 3;

/// The tag or number that a pattern asks for first.
fn key(pattern: &Pattern<'_>) -> Option<u64> {
    match pattern {
        Pattern::Bits(bits) => Some(*bits),
        Pattern::Variant(variant, _) => Some(variant.tag),
        _ => None,
    }
}

/// The type of the tag or number that a value starts with.
fn key_type(ty: Type) -> Option<ir::Type> {
    if ty.variants().is_empty() { scalar_type(ty) } else { Some(tag_scalar(ty)) }
}

/// Whether a pattern's key is all that it tests, and it binds nothing.
fn is_bare_key(pattern: &Pattern<'_>) -> bool {
    match pattern {
        Pattern::Variant(_, fields) => fields.iter().all(|field| matches!(field, Pattern::Any)),
        _ => key(pattern).is_some(),
    }
}

/// The locals that a pattern binds.
pub(crate) fn bound_locals(pattern: &Pattern<'_>, into: &mut Vec<LocalId>) {
    match pattern {
        Pattern::Bind(local) | Pattern::Address(local) => into.push(*local),
        Pattern::Variant(_, fields) | Pattern::Parts(_, fields) => {
            fields.iter().for_each(|field| bound_locals(field, into))
        }
        &Pattern::Pointee(_, first) | Pattern::Or([first, ..]) => bound_locals(first, into),
        _ => {}
    }
}

impl<'a> Lowerer<'_, 'a> {
    pub fn match_node(
        &mut self,
        subject: Node<'a>,
        arms: &[Arm<'a>],
        ty: Type,
        destination: Option<Address>,
    ) -> Flow<Operand> {
        // No code of the user's runs between reading the subject and binding its parts.
        let place = self.place(subject)?;
        let arms = &arms[..arms
            .iter()
            .position(|(pattern, _)| pattern.is_wild())
            .map_or(arms.len(), |wild| wild + 1)];
        let join = self.start_join(ty, destination);
        let is_switched = |(pattern, _): &Arm<'_>| match pattern {
            Pattern::Or(alternatives) => alternatives.iter().all(is_bare_key),
            _ => pattern.is_wild() || key(pattern).is_some(),
        };
        if arms.len() >= LEAST_SWITCHED_ARMS
            && let Some(key_type) = key_type(subject.ty).filter(|ty| ty.is_integer())
            && arms.iter().all(is_switched)
        {
            self.switched_arms(&place, subject.ty, key_type, arms, &join);
        } else {
            self.arms_in_order(&place, subject.ty, arms, &join);
        }
        self.end_join(join)
    }

    fn arms_in_order(
        &mut self,
        subject: &Place,
        ty: Type,
        arms: &[Arm<'a>],
        join: &Join,
    ) -> Diverged {
        let rest = arms.iter().try_for_each(|(pattern, result)| {
            let next = self.label();
            let mut bindings = Bindings::new();
            self.current.arm_position = result.position;
            if self.test(pattern, subject, ty, next, &mut bindings).is_ok() {
                self.matched(bindings, result, join);
            }
            self.current.ssa.place(next, std::ptr::eq(pattern, &arms[arms.len() - 1].0)).map(drop)
        });
        rest.map_or(Diverged, |()| self.unmatched(arms[0].1.position))
    }

    /// Checking has shown that some arm matches every value that Flan can make. One that a cast or
    /// C made is a fault.
    fn unmatched(&mut self, position: Position) -> Diverged {
        let always = self.constant(ir::Type::I8, 1);
        self.fail_if(always, runtime::abort, position, []);
        self.unreachable()
    }

    fn switched_arms(
        &mut self,
        subject: &Place,
        ty: Type,
        key_type: ir::Type,
        arms: &[Arm<'a>],
        join: &Join,
    ) {
        let labels: Vec<_> = (0..=arms.len()).map(|_| self.label()).collect();
        let otherwise = labels[arms.len() - usize::from(arms[arms.len() - 1].0.is_wild())];
        // Going backwards leaves each key with its first arm, and gives each arm the next to try.
        let (mut first, mut fallbacks) = (FxHashMap::default(), vec![otherwise; arms.len()]);
        for (index, (pattern, _)) in arms.iter().enumerate().rev() {
            let alternatives = if let Pattern::Or(alternatives) = pattern {
                alternatives
            } else {
                std::slice::from_ref(pattern)
            };
            for key in alternatives.iter().filter_map(key) {
                fallbacks[index] = first.insert(key, labels[index]).unwrap_or(otherwise);
            }
        }
        let value = self.read_scalar(subject, 0, key_type);
        self.switch(value, first.into_iter().collect(), otherwise);

        for (index, (pattern, result)) in arms.iter().enumerate() {
            let mut bindings = Bindings::new();
            self.current.arm_position = result.position;
            let matches =
                self.current.ssa.place(labels[index], is_cold(result)).and_then(
                    |_| match pattern {
                        Pattern::Variant(..) => {
                            self.test_fields(pattern, subject, fallbacks[index], &mut bindings)
                        }
                        Pattern::Bind(_) | Pattern::Address(_) => {
                            self.test(pattern, subject, ty, otherwise, &mut bindings)
                        }
                        _ => Ok(()),
                    },
                );
            if matches.is_ok() {
                self.matched(bindings, result, join);
            }
        }
        if self.current.ssa.place(labels[arms.len()], true).is_ok() {
            self.unmatched(arms[0].1.position);
        }
    }

    /// Binds a pattern's or a loop's variable to what a place holds.
    pub fn bind_copy(&mut self, local: LocalId, place: &Place) {
        let ty = self.locals[local.index()].ty;
        let value = self.read(place, ty);
        let value = self.up_to_date(value, ty);
        self.bind(local, value);
    }

    fn matched(&mut self, bindings: Bindings, result: Node<'a>, join: &Join) -> Diverged {
        self.scope(|lowerer| {
            for (local, place) in bindings {
                lowerer.bind_copy(local, &place);
            }
            lowerer.arm(join, result)
        })
    }

    /// Goes on if the pattern matches, and otherwise jumps to `failure`.
    fn test(
        &mut self,
        pattern: &Pattern<'a>,
        subject: &Place,
        ty: Type,
        failure: Label,
        bindings: &mut Bindings,
    ) -> Flow<()> {
        match *pattern {
            Pattern::Any => Ok(()),
            Pattern::Bind(local) => {
                bindings.push((local, subject.clone()));
                Ok(())
            }
            Pattern::Address(local) => {
                let &Place::Memory(address) = subject else { unreachable!("its address is taken") };
                let pointer = self.pointer(address).into();
                bindings.push((local, self.place_of(pointer, self.locals[local.index()].ty)));
                Ok(())
            }
            Pattern::Pointee(pointee, pattern) => {
                let pointer = self.read_scalar(subject, 0, ir::Type::PTR);
                let is_there = self.compare_with(Condition::NE, pointer, 0);
                self.unless_jump(is_there, failure)?;
                self.check_alive(pointer, self.current.arm_position);
                self.test(pattern, &Place::Memory(pointer.into()), pointee.ty, failure, bindings)
            }
            Pattern::Parts(..) => self.test_fields(pattern, subject, failure, bindings),
            Pattern::Bits(_) | Pattern::Variant(..) => {
                let value = self.read_scalar(subject, 0, key_type(ty).expect("it has a key"));
                let is_equal =
                    self.compare_with(Condition::EQ, value, key(pattern).expect("it has a key"));
                self.unless_jump(is_equal, failure)?;
                self.test_fields(pattern, subject, failure, bindings)
            }
            Pattern::Str(text) => {
                let (value, literal) = (
                    self.read(subject, ty),
                    Operand::pair(self.bytes(text), self.word(text.len() as u64)),
                );
                self.check_contents(&value, ty, self.current.arm_position);
                self.require_equal(&value, &literal, ty, failure)
            }
            Pattern::Equal(constant) => {
                let (value, constant) = (self.read(subject, ty), self.borrowed(constant)?);
                self.check_contents(&value, ty, self.current.arm_position);
                self.require_equal(&value, &constant, ty, failure)
            }
            Pattern::Or(alternatives) => {
                self.test_alternatives(alternatives, subject, ty, failure, bindings)
            }
        }
    }

    fn test_fields(
        &mut self,
        pattern: &Pattern<'a>,
        subject: &Place,
        failure: Label,
        bindings: &mut Bindings,
    ) -> Flow<()> {
        let (fields, patterns) = match *pattern {
            Pattern::Variant(variant, patterns) => (&*variant.fields, patterns),
            Pattern::Parts(fields, patterns) => (fields, patterns),
            _ => return Ok(()),
        };
        (fields.iter().zip(patterns)).try_for_each(|(field, pattern)| {
            self.test(pattern, &subject.clone().field(field), field.ty, failure, bindings)
        })
    }

    /// Each alternative copies what it binds to where the others put theirs.
    fn test_alternatives(
        &mut self,
        alternatives: &[Pattern<'a>],
        subject: &Place,
        ty: Type,
        failure: Label,
        bindings: &mut Bindings,
    ) -> Flow<()> {
        let mut locals = Vec::new();
        bound_locals(&Pattern::Or(alternatives), &mut locals);
        let copies: Vec<_> = locals
            .iter()
            .map(|local| (*local, self.temporary(self.locals[local.index()].ty)))
            .collect();
        let success = self.label();
        let none = alternatives.iter().try_for_each(|alternative| {
            let (next, mut found) = (self.label(), Bindings::new());
            if self.test(alternative, subject, ty, next, &mut found).is_ok() {
                for (local, place) in found {
                    let (_, copy) = *copies
                        .iter()
                        .find(|(known, _)| *known == local)
                        .expect("each binds the same");
                    let ty = self.locals[local.index()].ty;
                    let value = self.read(&place, ty);
                    self.store_value(copy, ty, &value);
                }
                self.jump(success);
            }
            self.reach(next)
        });
        if none.is_ok() {
            self.jump(failure);
        }
        bindings.extend(copies.into_iter().map(|(local, copy)| (local, Place::Memory(copy))));
        self.reach(success)
    }
}
