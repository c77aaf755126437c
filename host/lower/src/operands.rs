//! Evaluates the operands of a call or a literal from left to right, so that a later one spoils
//! none that came before.
//!
//! A large value is copied if it could change. And an implicit pointer or slice that leads into a
//! Vec is made last, since the Vec may have moved its elements by then. If the conversion is the
//! whole operand, only its place's operands are evaluated in turn. If it lies in a branch or a
//! literal, it is made in turn and *watched*: it leaves its place's operands on the stack, from
//! which it is made again.

use flan_check::tree::{Expr, ExprKind, Node};
use flan_check::{Known, Type};
use flan_plugin_api::ir::{self, Condition, Opcode, Value};
use flan_runtime::abi::collections::{LEN, MAP_IDENTITY, VEC_CAPACITY};
use smallvec::SmallVec;

use crate::calls::Operands;
use crate::emit::{Address, Lowerer, Operand};
use crate::places::{Path, Place};
use crate::ssa::{Flow, Values};

/// A conversion that will be made again, if it is reached at all.
pub(crate) struct Watched {
    /// The address of its node, which only serves to tell it from others.
    node: usize,
    /// A word that says whether it was reached, then its path's operands.
    record: Address,
    path: Option<Path>,
}

/// Conversions in a value, each with its offset there.
type Conversions<'a> = SmallVec<[(Node<'a>, u32); 2]>;

/// Whether evaluating a node surely writes nothing.
pub(crate) fn is_pure(node: Node<'_>) -> bool {
    match node.kind {
        ExprKind::Zero
        | ExprKind::Bits(_)
        | ExprKind::Str(_)
        | ExprKind::Local(_)
        | ExprKind::Global(_) => true,
        ExprKind::Field(inner, _)
        | ExprKind::Deref(inner)
        | ExprKind::Convert(inner)
        | ExprKind::Address(inner)
        | ExprKind::Implicit(inner)
        | ExprKind::Slice { of: inner, from: None, to: None }
        | ExprKind::Len(inner) => is_pure(inner),
        ExprKind::Index(sequence, index) => is_pure(sequence) && is_pure(index),
        ExprKind::Binary(_, operands) => operands.iter().all(|operand| is_pure(operand)),
        _ => false,
    }
}

/// The sequences that are indexed on the way to a place, as far back as a pointer or a variable.
fn indexed(place: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let wholes = std::iter::successors(Some(place), |part| match part.kind {
        ExprKind::Field(whole, _) => Some(whole),
        ExprKind::Index(whole, _) => whole.ty.is_aggregate().then_some(whole),
        _ => None,
    });
    wholes.filter_map(
        |part| if let ExprKind::Index(whole, _) = part.kind { Some(whole) } else { None },
    )
}

/// Whether a node is an implicit pointer or slice that growing a Vec would leave dangling.
fn leads_into_vec(node: Node<'_>) -> bool {
    node.implicit_place().is_some_and(|place| {
        let viewed = node.ty.pointee().is_none().then_some(place);
        place.is_place() && indexed(place).chain(viewed).any(|it| it.ty.known() == Some(Known::Vec))
    })
}

/// Whether a node names a Vec or a Map by a path that cannot cease to lead to one.
pub(crate) fn is_fixed_collection(node: Node<'_>) -> bool {
    matches!(node.ty.known(), Some(Known::Vec | Known::Map))
        && node.is_place()
        && indexed(node).next().is_none()
}

fn conversions<'a>(parts: impl Iterator<Item = (Node<'a>, u32)>) -> Conversions<'a> {
    let mut found = Conversions::new();
    for (part, offset) in parts {
        part.each_implicit(true, offset, &mut |node, offset| {
            found.extend(leads_into_vec(node).then_some((node, offset)));
        });
    }
    found
}

/// Whether growing a Vec would leave something in the value of a node dangling.
pub(crate) fn has_conversions(node: Node<'_>) -> bool {
    !conversions([(node, 0)].into_iter()).is_empty()
}

/// What remains to be done for an operand, once all have been evaluated.
enum Remainder<'a> {
    Convert(Path),
    Remake(Conversions<'a>),
    FollowGrowth(Path),
}

impl<'a> Lowerer<'_, 'a> {
    /// `for_user_code` says that other code runs while the operands are in use.
    pub fn arguments(&mut self, nodes: &[Node<'a>], for_user_code: bool) -> Flow<Operands> {
        self.holding(|lowerer| lowerer.in_turn(nodes, for_user_code))
    }

    fn in_turn(&mut self, nodes: &[Node<'a>], for_user_code: bool) -> Flow<Operands> {
        let last_write =
            nodes.iter().skip(1).rposition(|node| !is_pure(node)).map_or(0, |it| it + 1);
        let (mut operands, mut remainders) = (Operands::new(), Vec::new());
        for (index, &node) in nodes.iter().enumerate() {
            let later = nodes[index + 1..].iter().copied();
            let operand = if index >= last_write {
                self.operand(node, true, for_user_code)?
            } else if leads_into_vec(node) {
                let place = node.implicit_place().expect("it is a conversion");
                let path = self.lasting(|lowerer| lowerer.path(place))?;
                self.hold_start(place, &path, later);
                remainders.push((index, Remainder::Convert(path)));
                Operand::unit()
            } else if is_fixed_collection(node) {
                let path = self.path(node)?;
                let place = self.follow(&path);
                self.hold_start(node, &path, later);
                remainders.push((index, Remainder::FollowGrowth(path)));
                self.read(&place, node.ty)
            } else {
                let found = conversions([(node, 0)].into_iter());
                if !found.is_empty() {
                    self.watch(&found);
                    remainders.push((index, Remainder::Remake(found)));
                }
                let operand = self.operand(node, false, for_user_code)?;
                self.hold_across(node, &operand, later);
                operand
            };
            operands.push(operand);
        }
        for (index, remainder) in remainders {
            let (node, early) = (nodes[index], operands[index].clone());
            operands[index] = match remainder {
                Remainder::Convert(path) => self.converted(node, &path),
                Remainder::Remake(found) => self.remake(early, node.ty, &found),
                Remainder::FollowGrowth(path) => self.follow_growth(&early, node.ty, &path),
            };
        }
        Ok(operands)
    }

    /// Two operands of one scalar each, of which the first may be a pointer.
    pub fn scalar_pair(&mut self, first: Node<'a>, second: Node<'a>) -> Flow<(Value, Value)> {
        let left = self.scalar(first)?;
        self.holding(|lowerer| {
            lowerer.hold_across(first, &left.into(), [second]);
            Ok((left, lowerer.scalar(second)?))
        })
    }

    /// Runs `lower`, which evaluates the `later` nodes, between the two steps of handling a place.
    #[inline]
    pub fn with_path_waiting<T>(
        &mut self,
        (place, path): (Node<'a>, &Path),
        later: impl IntoIterator<Item = Node<'a>>,
        lower: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.holding(|lowerer| {
            lowerer.hold_start(place, path, later);
            lower(lowerer)
        })
    }

    /// A value in memory is copied unless nothing can change it before it is used.
    fn operand(
        &mut self,
        node: Node<'a>,
        is_left_alone: bool,
        for_user_code: bool,
    ) -> Flow<Operand> {
        let is_stable = self.scratch.scalars(node.ty).is_none()
            && match node.root().kind {
                ExprKind::Local(local) => {
                    let local = &self.locals[local.index()];
                    let is_private = !(local.address_taken || (local.captured && local.assigned));
                    (is_private && !local.assigned)
                        || (is_left_alone && (is_private || !for_user_code))
                }
                _ => is_left_alone && !for_user_code,
            };
        if is_stable { self.borrowed(node) } else { self.value(node) }
    }

    /// Runs `build`, which evaluates the parts of a struct, an enum or an Array into these offsets.
    #[inline]
    pub fn literal(
        &mut self,
        ty: Type,
        parts: impl DoubleEndedIterator<Item = (Node<'a>, u32)>,
        build: impl FnOnce(&mut Self) -> Flow<Operand>,
    ) -> Flow<Operand> {
        let found = conversions(parts.rev().skip_while(|&(part, _)| is_pure(part)).skip(1));
        if found.is_empty() {
            return self.holding(build);
        }
        self.watch(&found);
        let value = self.holding(build)?;
        Ok(self.remake(value, ty, &found))
    }

    fn watch(&mut self, conversions: &[(Node<'a>, u32)]) {
        for &(node, _) in conversions {
            if self.watched(node).is_none() {
                let indices = indexed(node.implicit_place().expect("it is a conversion")).count();
                // Its words are the flag, the pointer that the path starts from, and the indices.
                let (record, no) = (self.stack(8 * (2 + indices as u32), 8), self.word(0u64));
                self.store(record, no);
                let node = std::ptr::from_ref(node).addr();
                self.current.conversions.push(Watched { node, record, path: None });
            }
        }
    }

    fn watched(&mut self, node: &Expr<'_>) -> Option<&mut Watched> {
        let node = std::ptr::from_ref(node).addr();
        self.current.conversions.iter_mut().rfind(|watched| watched.node == node)
    }

    /// Makes an implicit conversion in its turn.
    pub fn implicit(&mut self, node: Node<'a>, conversion: Node<'a>) -> Flow<Operand> {
        let Some(&mut Watched { record, .. }) = self.watched(node) else {
            return self.value(conversion);
        };
        let place = node.implicit_place().expect("it is a conversion");
        let path = self.lasting(|lowerer| lowerer.path(place))?;
        if let Some(mut anchored) = self.anchored(&path) {
            let words = [self.word(1u64)].into_iter().chain(anchored.operands().map(|it| *it));
            words.zip(0..).for_each(|(word, index)| self.store(record.plus(8 * index), word));
            self.watched(node).expect("it is watched").path = Some(anchored);
        }
        Ok(self.converted(node, &path))
    }

    /// A value with those of its conversions that were reached made again.
    fn remake(&mut self, value: Operand, ty: Type, conversions: &[(Node<'a>, u32)]) -> Operand {
        let whole = Address::from(self.spill(&value, ty));
        for &(node, offset) in conversions {
            let Some(&mut Watched { record, path: Some(ref path), .. }) = self.watched(node) else {
                continue;
            };
            let (mut path, done) = (path.clone(), self.label());
            let reached = self.load(ir::Type::I64, record);
            let reached = self.compare_with(Condition::NE, reached, 0);
            if self.unless_jump(reached, done).is_ok() {
                for (operand, index) in path.operands().zip(1..) {
                    let ty = self.ty(*operand);
                    *operand = self.load(ty, record.plus(8 * index));
                }
                let converted = self.converted(node, &path);
                self.store_value(whole.plus(offset), node.ty, &converted);
                self.jump(done);
            }
            self.reach(done).ok();
        }
        self.read(&Place::Memory(whole), ty)
    }

    /// A Vec or Map that was read in its turn. If it has grown since, its old storage is gone, so a
    /// Vec takes as many elements from the new. A Map's table leads to all its entries, so it is read
    /// again whole, for as long as it is the same Map.
    pub fn follow_growth(&mut self, early: &Operand, ty: Type, path: &Path) -> Operand {
        let place = self.follow(path);
        let late = self.read(&place, ty);
        let (early, mut late) = (early.scalars(), Values::from_slice(late.scalars()));
        // Each field is one scalar, of one word.
        let [len, capacity, identity] =
            [LEN, VEC_CAPACITY, MAP_IDENTITY].map(|offset| offset as usize / size_of::<u64>());
        let follows = if ty.known() == Some(Known::Vec) {
            let has_fewer = self.compare(Condition::LT, late[len], early[len]);
            late[len] = self.select(has_fewer, late[len], early[len]);
            let has_grown = self.compare(Condition::GT, late[capacity], early[capacity]);
            let had_storage = self.compare_with(Condition::NE, early[capacity], 0);
            self.binary(Opcode::AND, has_grown, had_storage)
        } else {
            self.compare(Condition::EQ, late[identity], early[identity])
        };
        let followed =
            late.into_iter().zip(early).map(|(new, &old)| self.select(follows, new, old));
        Operand::Scalars(followed.collect())
    }
}
