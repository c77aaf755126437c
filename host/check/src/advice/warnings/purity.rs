//! Whether code does nothing but give a value.

use super::Reviewer;
use crate::tree::{Callee, ExprKind, Instance, Node, Sink};
use crate::walk::for_each_child;
use crate::{ModuleId, Role};

/// The prelude's functions that only give a value, if the functions that they are given do. Their
/// bodies would not show it, since they call the runtime.
const PURE_IN_PRELUDE: &str = "\
    all? any? args clamp clone-map clone-vec contains? dec digit? empty? ends-with? even? filter find \
    first from-c get has? inc index-of join keys keyword last letter? lines map mod neg? none? odd? \
    parse-float parse-int pos? ptr-of reduce replace simd-all? simd-any? some? space? split \
    starts-with? sum symbol to-c to-lower to-upper trim unwrap-or utf8? values vec view words zero?";

/// What is being judged.
#[derive(Clone, Copy)]
enum Judged {
    /// One expression, whose assignments and jumps matter to the code around it.
    Expression,
    /// The whole body of this function.
    Function(Instance),
}

impl Reviewer<'_> {
    /// A failed check of an index or a divisor does not count as an effect.
    pub(super) fn is_pure(&mut self, node: Node<'_>) -> bool {
        self.is_pure_within(node, Judged::Expression)
    }

    fn is_pure_within(&mut self, node: Node<'_>, judged: Judged) -> bool {
        use ExprKind as E;
        let is_function = matches!(judged, Judged::Function(_));
        let is_own = |place: Node<'_>| is_function && matches!(place.root().kind, E::Local(_));
        // Whatever is not listed here is taken to have an effect.
        let mut is_pure = match node.kind {
            E::Set(place, _) | E::Combine(_, place, _) => is_own(place),
            E::Update(update) => is_own(update.place),
            E::Return(_) | E::Break(_) | E::Continue(_) => is_function,
            E::Write(write) => matches!(write.sink, Sink::NewString),
            E::Call(Callee::C { symbol, .. }, _) => Callee::is_maths(symbol),
            E::Call(Callee::Function(callee), arguments) => {
                let mut functions = arguments.iter().filter(|it| it.ty.callable().is_some());
                functions.all(|function| self.is_pure_to_call(function))
                    && (matches!(judged, Judged::Function(own) if own == callee)
                        || self.is_pure_function(callee))
            }
            kind => matches!(
                kind,
                E::Zero
                    | E::Bits(_)
                    | E::Str(_)
                    | E::Aggregate { .. }
                    | E::Array(_)
                    | E::Local(_)
                    | E::Global(_)
                    | E::CGlobal(_)
                    | E::Field(..)
                    | E::Deref(_)
                    | E::Index(..)
                    | E::Address(_)
                    | E::Implicit(_)
                    | E::PointerAdd(..)
                    | E::Len(_)
                    | E::Slice { .. }
                    | E::View { .. }
                    | E::Unary(..)
                    | E::Binary(..)
                    | E::Compare(..)
                    | E::Convert(_)
                    | E::Lanewise(..)
                    | E::Reinterpret(_)
                    | E::Function(_)
                    | E::CFunction(_)
                    | E::Lambda(_)
                    | E::FnToClosure(_)
                    | E::Block(_)
                    | E::Let(..)
                    | E::If(..)
                    | E::And(_)
                    | E::Or(_)
                    | E::Match(..)
                    | E::Loop(_)
                    | E::Quote(..)
            ),
        };
        for_each_child(node, |child| is_pure = is_pure && self.is_pure_within(child, judged));
        is_pure
    }

    fn is_pure_to_call(&mut self, function: Node<'_>) -> bool {
        match function.kind {
            ExprKind::Lambda(code) => self.is_pure(code.body),
            ExprKind::Function(callee) => self.is_pure_function(callee),
            _ => false,
        }
    }

    pub(super) fn is_pure_function(&mut self, callee: Instance) -> bool {
        let definition = self.program.definition(callee.definition);
        if definition.module == ModuleId::PRELUDE {
            return PURE_IN_PRELUDE.split(' ').any(|name| name == definition.name.text());
        }
        // A user's generic may be a hook, which does nothing for this type and much for others.
        let is_operator = (definition.role.family())
            .is_some_and(|name| crate::program::OPERATORS.contains(&name.text()));
        if definition.role != Role::Plain && !is_operator && self.program.is_reviewed(definition) {
            return false;
        }
        if let Some(&known) = self.is_pure.get(&callee) {
            return known;
        }
        // A recursive call sees this answer, and so does not read the function again.
        self.is_pure.insert(callee, false);
        let found = self.read(callee, |reviewer, body| {
            reviewer.is_pure_within(body.code.body, Judged::Function(callee))
        });
        match found {
            Some(is_pure) => self.is_pure.insert(callee, is_pure),
            None => self.is_pure.remove(&callee),
        };
        found == Some(true)
    }
}
