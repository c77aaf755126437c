//! Fields, sequences, pointers and allocation.

use flan_runtime::abi::ANY_ERROR;
use flan_syntax::{Form, Name, Span};

use super::coerce::Receiver;
use super::{Reason, Want};
use crate::advice::choose_from;
use crate::builtin::Intrinsic;
use crate::checker::{Checked, Checker};
use crate::index::after;
use crate::tree::{Callee, ExprKind, Node};
use crate::{Field, Known, Type, TypeKind};

impl<'a> Checker<'a> {
    /// What a pointer points to, or any other value as it is.
    pub(super) fn through_pointer(&mut self, node: Node<'a>) -> Checked<Node<'a>> {
        match node.ty.pointee() {
            Some(pointee) => self.node(ExprKind::Deref(node), pointee, node.position.into()),
            None => Ok(node),
        }
    }

    /// What is indexed when a value is: a pointer's target, a Simd's lanes, or else the value itself.
    pub(super) fn as_sequence(&mut self, node: Node<'a>) -> Checked<Node<'a>> {
        let whole = self.through_pointer(node)?;
        self.through_lanes(whole)
    }

    /// `before` is the part of the symbol at `span` that comes before the field's dot.
    pub(super) fn field(
        &mut self,
        whole: Node<'a>,
        name: Name,
        span: Span,
        before: &str,
    ) -> Checked<Node<'a>> {
        let whole = self.through_pointer(whole)?;
        let is_any_error =
            matches!(whole.ty.kind(), TypeKind::Nominal(it, _) if it.qualified == ANY_ERROR);
        let is_opaque = (whole.ty.known().is_some() || is_any_error)
            && !whole.ty.is_simd()
            && !self.in_prelude();
        if let Some(field) = whole.ty.field(name).filter(|_| !is_opaque) {
            self.observe_member(whole.ty, name, || after(span, before), Some(field.ty));
            return self.node(ExprKind::Field(whole, field), field.ty, span);
        }
        if let Some(route) = whole.ty.route_to(name).filter(|_| !is_opaque) {
            let step = |whole, field: &'static Field| {
                self.node(ExprKind::Field(whole, field), field.ty, span)
            };
            return route.into_iter().try_fold(whole, step);
        }
        let hint = match whole.ty {
            ty if ty.is_opaque() => "only C knows its fields".into(),
            ty if ty.is_absent() => return Ok(whole),
            ty if ty.element().is_some() || ty.known() == Some(Known::Map) => {
                "use (len ...), (at ...) and the prelude's functions".into()
            }
            _ if is_any_error => "print it, or signal it again to a handler for its type".into(),
            ty if !ty.variants().is_empty() => self.enum_field_hint(whole, name),
            ty if ty.pointee().is_some() => {
                "a field looks through one pointer only: add (deref ...)".into()
            }
            ty => choose_from(
                name,
                "fields",
                ty.fields().iter().filter(|_| !is_opaque).map(|field| field.name),
            ),
        };
        Err(self.error(span, format!("{} has no field `{name}`", whole.ty), hint))
    }

    /// The Vec that holds a Map's entries.
    pub(super) fn map_entries(&mut self, map: Node<'a>) -> Checked<Node<'a>> {
        let entries = &map.ty.fields()[0];
        self.node(ExprKind::Field(map, entries), entries.ty, map.position.into())
    }

    pub(super) fn element_type(&mut self, sequence: Node<'a>, span: Span) -> Checked<Type> {
        let ty = sequence.ty;
        ty.element().or(ty.is_absent().then_some(ty)).ok_or_else(|| {
            let hint = match sequence.kind {
                _ if ty.known() == Some(Known::Map) => "read a Map with (get map key)",
                ExprKind::Deref(_) => "make a slice of a pointer with (slice-from pointer count)",
                _ => "the sequences are Arrays, slices, Vecs and strings",
            };
            let hint = self.misplaced_index_hint(span).unwrap_or_else(|| hint.into());
            self.error(span, format!("{ty} is not a sequence"), hint)
        })
    }

    fn sequence(&mut self, form: &'a Form<'a>, want: Want) -> Checked<(Node<'a>, Type)> {
        let node = self.infer(form, want)?;
        let sequence = self.as_sequence(node)?;
        Ok((sequence, self.element_type(sequence, form.span)?))
    }

    pub(super) fn len(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [of] = self.parts(form, "(len sequence)")?;
        if let Some(count) = self.variant_count(of)? {
            return self.node(ExprKind::Bits(count as u64), Type::I64, form.span);
        }
        let node = self.infer(of, Want::Any)?;
        let mut sequence = self.as_sequence(node)?;
        if sequence.ty.known() == Some(Known::Map) {
            sequence = self.map_entries(sequence)?;
        }
        self.element_type(sequence, of.span)?;
        self.node(ExprKind::Len(sequence), Type::I64, form.span)
    }

    pub(super) fn at(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
    ) -> Checked<Node<'a>> {
        let Some((of, indices @ [_, ..])) = arguments.split_first() else {
            return Err(self.malformed(form, "(at sequence index)"));
        };
        let mut node = self.infer(of, Want::Any)?;
        for index in indices {
            let sequence = self.as_sequence(node)?;
            if sequence.ty.is_tuple() {
                node = self.tuple_element(sequence, index)?;
                continue;
            }
            let element = self.element_type(sequence, of.span)?;
            let index = self.element_index(index)?;
            node = self.node(ExprKind::Index(sequence, index), element, form.span)?;
        }
        Ok(node)
    }

    /// An integer or an enum without payloads, as an `i64`.
    fn element_index(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let node = self.infer(form, Want::Any)?;
        match node.ty {
            ty if ty == Type::I64 => Ok(node),
            ty if ty.as_number().integer().is_some() || ty.is_absent() => {
                self.node(ExprKind::Convert(node), Type::I64, form.span)
            }
            _ => Err(self.mismatch(node, Type::I64, Reason::NONE, form.span)),
        }
    }

    pub(super) fn slice(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        let Some((of, bounds)) = arguments.split_first().filter(|_| arguments.len() <= 3) else {
            return Err(self.malformed(form, "(slice sequence from to)"));
        };
        let (of, element) = self.sequence(of, want.loosely())?;
        let mut bound =
            |index: usize| bounds.get(index).map(|bound| self.element_index(bound)).transpose();
        let (from, to) = (bound(0)?, bound(1)?);
        let of = self.viewed(of)?;
        let ty = if of.ty == Type::STRING || of.ty.is_absent() { of.ty } else { element.slice() };
        self.node(ExprKind::Slice { of, from, to }, ty, form.span)
    }

    pub(super) fn bytes(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [text] = self.parts(form, "(bytes string)")?;
        let text = self.expr(text, Want::exactly(Type::STRING));
        self.node(ExprKind::Reinterpret(text), Type::U8.slice(), form.span)
    }

    pub(super) fn string_view(&mut self, bytes: &'a Form<'a>, span: Span) -> Checked<Node<'a>> {
        let node = self.infer(bytes, Want::Like(Type::U8.slice()))?;
        let node = self.coerce_for(
            Receiver::PreludeReader,
            node,
            Type::U8.slice(),
            Reason::NONE,
            bytes.span,
        )?;
        self.node(ExprKind::Reinterpret(node), Type::STRING, span)
    }

    /// A pointer, with the type that it points to.
    fn pointer(&mut self, form: &'a Form<'a>) -> Checked<(Node<'a>, Type)> {
        let node = self.infer(form, Want::Any)?;
        match node.ty.pointee().or(node.ty.is_absent().then_some(node.ty)) {
            Some(pointee) => Ok((node, pointee)),
            None => Err(self.error(
                form.span,
                format!("expected a pointer, found {}", node.ty),
                "point to a place with (addr ...)",
            )),
        }
    }

    pub(super) fn addr(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [of] = self.parts(form, "(addr place)")?;
        let place = self.infer(of, Want::Any)?;
        // C takes the address of a string's bytes, and of a constant's, only to read them.
        let is_for_reading =
            matches!(place.kind, ExprKind::Index(sequence, _) if sequence.ty == Type::STRING);
        if !is_for_reading {
            self.require_writable(place, of.span)?;
        }
        self.take_address(place);
        self.node(ExprKind::Address(place), place.ty.pointer(), form.span)
    }

    pub(super) fn deref(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [pointer] = self.parts(form, "(deref pointer)")?;
        let (pointer, pointee) = self.pointer(pointer)?;
        self.refuse_opaque(pointee, form.span)?;
        self.node(ExprKind::Deref(pointer), pointee, form.span)
    }

    pub(super) fn pointer_add(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [pointer, count] = self.parts(form, "(ptr-add pointer count)")?;
        let (pointer, count) = (self.pointer(pointer)?.0, self.index(count)?);
        pointer.ty.pointee().map_or(Ok(()), |target| self.refuse_opaque(target, form.span))?;
        self.node(ExprKind::PointerAdd(pointer, count), pointer.ty, form.span)
    }

    pub(super) fn slice_from(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [pointer, len] = self.parts(form, "(slice-from pointer count)")?;
        let ((pointer, element), len) = (self.pointer(pointer)?, self.index(len)?);
        self.node(ExprKind::View { pointer, len }, element.slice(), form.span)
    }

    pub(super) fn new_form(&mut self, form: &'a Form<'a>, want: Want) -> Checked<Node<'a>> {
        let [value] = self.parts(form, "(new value)")?;
        let want = match (want.ty().and_then(Type::pointee).filter(|&ty| ty != Type::UNIT), want) {
            (Some(pointee), Want::Exactly(_, reason)) => Want::Exactly(pointee, reason),
            (pointee, _) => pointee.map_or(Want::Any, Want::Like),
        };
        let node = self.infer(value, want)?;
        let ty = if node.ty.is_absent() {
            node.ty
        } else {
            self.storable(node.ty, value.span)?.pointer()
        };
        self.refuse_stored_address(node, None);
        self.node(ExprKind::New(node), ty, form.span)
    }

    pub(super) fn alloc(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [element, count] = self.parts(form, "(alloc Type count)")?;
        let (element, count) = (self.complete_type(element)?, self.index(count)?);
        self.node(ExprKind::Alloc(count), element.slice(), form.span)
    }

    pub(super) fn free(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [storage] = self.parts(form, "(free pointer-or-collection)")?;
        let node = self.infer(storage, Want::Any)?;
        match node.ty.kind() {
            TypeKind::Ptr(_) | TypeKind::Slice(_) | TypeKind::String | TypeKind::Never => {
                self.node(ExprKind::Free(node), Type::UNIT, form.span)
            }
            _ if node.ty.is_callback() || node.ty.known() == Some(Known::Coroutine) => {
                // A coroutine's `defer`s run.
                self.body.possible_removals += 1;
                self.node(ExprKind::Free(node), Type::UNIT, form.span)
            }
            _ if matches!(node.ty.known(), Some(Known::Vec | Known::Map)) => {
                self.collection_call("free", node, form)
            }
            _ => {
                let hint = "it takes what `new` or `alloc` gave, an allocated string, a Vec, a Map, a Callback or a Coroutine";
                Err(self.error(storage.span, format!("`free` does not apply to {}", node.ty), hint))
            }
        }
    }

    pub(super) fn intrinsic(
        &mut self,
        intrinsic: Intrinsic,
        form: &'a Form<'a>,
    ) -> Checked<Node<'a>> {
        let (kind, ty) = match intrinsic {
            Intrinsic::Hash => return self.hash(form),
            Intrinsic::Atomic => return self.atomic(form),
            Intrinsic::HasThreads => (ExprKind::Bits(self.may_have_threads().into()), Type::BOOL),
            Intrinsic::Site => (ExprKind::Site, Type::U64),
            Intrinsic::IsLive => (ExprKind::IsLive, Type::BOOL),
            Intrinsic::Element => {
                let [element] = self.parts(form, "(%element Type)")?;
                (ExprKind::Element(self.complete_type(element)?), Type::U64)
            }
            Intrinsic::At => {
                let pointer = self.pointer_add(form)?;
                return self.through_pointer(pointer);
            }
            Intrinsic::Bounds => {
                let [test, index, len] = self.parts(form, "(%bounds ok? index len)")?;
                let (test, index, len) =
                    (self.condition(test), self.index(index)?, self.index(len)?);
                (ExprKind::RequireBounds { test, index, len }, Type::UNIT)
            }
            Intrinsic::Require => {
                let [test, condition] = self.parts(form, "(%require ok? condition)")?;
                (
                    ExprKind::Require {
                        test: self.condition(test),
                        condition: self.condition_value(condition)?,
                    },
                    Type::UNIT,
                )
            }
            Intrinsic::Rarely => {
                const USAGE: &str = "(%rarely condition (c-function arguments...))";
                let [test, call] = self.parts(form, USAGE)?;
                let test = self.condition(test);
                let ExprKind::Call(Callee::C { symbol, .. }, arguments) =
                    self.infer(call, Want::Any)?.kind
                else {
                    return Err(self.malformed(form, USAGE));
                };
                (ExprKind::Rarely { test, symbol, arguments }, Type::UNIT)
            }
        };
        self.node(kind, ty, form.span)
    }
}
