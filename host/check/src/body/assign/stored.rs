//! Refuses to store the address of a local that was taken by an implicit conversion. It would
//! dangle as soon as the function returned, with nothing in the text to warn of it.

use crate::checker::Checker;
use crate::tree::{ExprKind, LocalId, Node};
use crate::{Definition, ModuleId, Parameter, TypeKind};

impl<'a> Checker<'a> {
    /// Checks a value that goes into a field or an element of a literal. That may be as short-lived
    /// as an Array literal that it views, as in `(draw (Mesh [1 2 3]))`.
    pub(in crate::body) fn refuse_held_address(&mut self, value: Node<'a>) {
        self.refuse_address(value, false);
    }

    /// Checks a value that goes into a place, or for `None` into a new allocation.
    pub(in crate::body) fn refuse_stored_address(
        &mut self,
        value: Node<'a>,
        into: Option<Node<'a>>,
    ) {
        let is_in_frame = |place: Node<'_>| matches!(place.root().kind, ExprKind::Local(_));
        match into.map(|place| place.kind) {
            Some(ExprKind::Local(local)) => self.note_held_address(local, value),
            _ => self.refuse_address(value, !into.is_some_and(is_in_frame)),
        }
    }

    /// A local may hold such an address, but cannot pass it on to be stored.
    pub(in crate::body) fn note_held_address(&mut self, local: LocalId, value: Node<'a>) {
        if let Some(conversion) = self.stack_address(value, false) {
            self.body.stack_pointers.insert(local, conversion);
        }
    }

    /// Checks the arguments of a generic that could put them in a collection that it is also given,
    /// as `push` and `put` do.
    pub(in crate::body) fn refuse_kept_addresses(
        &mut self,
        callee: &Definition,
        parameters: &[Parameter],
        arguments: &[Node<'a>],
    ) {
        if callee.module == ModuleId::PRELUDE && callee.name.text() == "remove" {
            return;
        }
        for (parameter, &argument) in parameters.iter().zip(arguments) {
            let TypeKind::Variable(variable) = parameter.ty.kind() else { continue };
            let could_hold = |holder: &Parameter| {
                matches!(holder.ty.kind(), TypeKind::Ptr(_) | TypeKind::Slice(_))
                    && !holder.only_read
                    && holder.ty.variables().contains(&variable)
            };
            if let Some(holder) = parameters.iter().position(could_hold) {
                let place = arguments[holder].implicit_place().map(|place| place.root());
                let is_local = place.is_some_and(|place| matches!(place.kind, ExprKind::Local(_)));
                self.refuse_address(argument, !is_local);
            }
        }
    }

    /// With `may_outlive`, the store may last longer than the function's temporaries too.
    fn refuse_address(&mut self, value: Node<'a>, may_outlive: bool) {
        if let Some(conversion) = self.stack_address(value, may_outlive) {
            self.report_stored(conversion);
        }
    }

    /// An implicit conversion of a local that may give this value. With `temporaries`, one of a
    /// temporary counts too, and so does one that gives a part of the value.
    fn stack_address(&self, value: Node<'a>, temporaries: bool) -> Option<Node<'a>> {
        let mut found = None;
        value.each_source(temporaries, 0, &mut |conversion, _| {
            if let ExprKind::Local(local) = conversion.kind {
                found = found.or(self.body.stack_pointers.get(&local).copied());
            }
            let Some(place) = conversion.implicit_place() else { return };
            // A slice of a Vec points to its storage, not to it.
            let is_direct = conversion.ty.pointee().is_some()
                || matches!(place.ty.kind(), TypeKind::Array(1.., _));
            let is_on_stack = match place.root().kind {
                ExprKind::Local(_) => true,
                _ => (temporaries || conversion.ty.pointee().is_some()) && !place.root().is_place(),
            };
            found = found.or((is_direct && is_on_stack).then_some(conversion));
        });
        found
    }

    #[cold]
    fn report_stored(&mut self, conversion: Node<'a>) {
        let place = conversion.implicit_place().expect("it is a conversion");
        if self.errors.iter().any(|error| error.position == conversion.position) {
            return;
        }
        let name = match place.root().kind {
            ExprKind::Local(local) => self.body.locals[local.index()].name,
            _ => None,
        };
        let temporary = if conversion.ty.pointee().is_some() { "value" } else { "Array" };
        let what =
            name.map_or(format!("a temporary {temporary}"), |name| format!("the local `{name}`"));
        let is_whole = matches!(place.kind, ExprKind::Local(_));
        let value = name.filter(|_| is_whole).map_or("...", |name| name.text());
        let (copy, view) = match conversion.ty.pointee() {
            Some(_) => (format!("(new {value})"), format!("(addr {value})")),
            None => (format!("(slice (new {value}))"), format!("(slice {value})")),
        };
        let hint = format!(
            "store a copy that lasts, {copy}, or name a global or an element directly; write {view} \
             only if it is never used after this scope ends"
        );
        self.error(
            conversion.position.into(),
            format!("this would store the address of {what}"),
            hint,
        );
    }
}
