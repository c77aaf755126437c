//! Decides which of several expressions that share a type is checked first: typed ones decide
//! before literals. It looks only at the syntax, and its answer changes no order of evaluation.

use flan_syntax::{Form, Kind, Name, Span, Spelling};
use smallvec::SmallVec;

use super::dispatch::Head;
use super::{Reason, Want};
use crate::builtin::Builtin;
use crate::checker::{Checked, Checker};
use crate::names::Meaning;
use crate::tree::{Binary, Node, Unary};
use crate::{Declaration, DefKind, Definition, Parameter, Role, Type};

/// How much an expression leans on its context for its type.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Leaning {
    Typed,
    /// Some of its type's arguments come from literals.
    Partly,
    FloatLiteral,
    IntegerLiteral,
    /// It has no type of its own, as `nil` and `None` have none.
    Wholly,
}

/// A name that means nothing yet is taken for a variant of the expected enum if it is capitalised, and
/// otherwise for a local that a pattern or a `let` is about to bind.
fn unknown_leaning(name: Name, unbound: bool) -> Leaning {
    match (name.is_capitalised(), unbound) {
        (true, false) => Leaning::Wholly,
        (true, true) => Leaning::Partly,
        (false, _) => Leaning::Typed,
    }
}

impl<'a> Checker<'a> {
    #[inline]
    pub(super) fn leaning(&mut self, form: &'a Form<'a>) -> Leaning {
        self.leaning_within(form, false).unwrap_or(Leaning::Typed)
    }

    /// With `unbound`, the form is inside bindings that have not been checked, so any name may be
    /// a local.
    #[inline]
    fn leaning_within(&mut self, form: &'a Form<'a>, unbound: bool) -> Checked<Leaning> {
        match form.kind {
            Kind::Int(_) => Ok(Leaning::IntegerLiteral),
            Kind::Float(_) => Ok(Leaning::FloatLiteral),
            Kind::Symbol(name) => self.symbol_leaning(name, form.span, unbound),
            Kind::Vector(items) => {
                self.nested(form.span, |checker| checker.least_leaning(items, unbound))
            }
            Kind::List([head, arguments @ ..]) => self
                .nested(form.span, |checker| checker.list_leaning(form, head, arguments, unbound)),
            _ => Ok(Leaning::Typed),
        }
    }

    fn least_leaning(
        &mut self,
        forms: impl IntoIterator<Item = &'a Form<'a>>,
        unbound: bool,
    ) -> Checked<Leaning> {
        let mut least = Leaning::Wholly;
        for form in forms {
            least = least.min(self.leaning_within(form, unbound)?);
            if least == Leaning::Typed {
                break;
            }
        }
        Ok(least)
    }

    #[inline]
    fn symbol_leaning(&mut self, name: Name, span: Span, unbound: bool) -> Checked<Leaning> {
        if self.value_local(name, span, Want::Any)?.is_some() {
            return Ok(Leaning::Typed);
        }
        let is_generic =
            |definition: &Definition| definition.declared_type().is_some_and(Type::has_variables);
        let leans_wholly = match name.spelling() {
            Spelling::Member { base, member } => match self.variant_named(base, member, span)? {
                Some(of) => is_generic(of) || !self.case(of, member, span)?.members.is_empty(),
                None => false,
            },
            Spelling::Accessor(_) => true,
            _ => match self.meaning(name, span)? {
                Some(Meaning::Builtin(Builtin::Float(_))) => return Ok(Leaning::FloatLiteral),
                Some(Meaning::Builtin(Builtin::Nil | Builtin::None)) => true,
                Some(Meaning::Builtin(Builtin::Bool(_))) => false,
                None => return Ok(unknown_leaning(name, unbound)),
                Some(Meaning::Definition(found)) if found.kind == DefKind::Constant => {
                    return self.global_leaning(found, span);
                }
                Some(_) if unbound => false,
                Some(Meaning::Builtin(_)) => true,
                Some(Meaning::Definition(found)) if found.kind.is_global() => false,
                Some(Meaning::Definition(found)) => {
                    found.kind.names_type()
                        || self.declaration(found.id, span)?.is_generic_function()
                }
            },
        };
        Ok(if leans_wholly { Leaning::Wholly } else { Leaning::Typed })
    }

    fn list_leaning(
        &mut self,
        form: &'a Form<'a>,
        head: &Form<'_>,
        arguments: &'a [Form<'a>],
        unbound: bool,
    ) -> Checked<Leaning> {
        use Builtin as B;
        let after = |count: usize| arguments.iter().skip(count);
        match self.head(head)? {
            Head::Builtin(builtin) => match builtin {
                B::Binary(Binary::ShiftLeft | Binary::ShiftRight) => {
                    self.least_leaning(arguments.first(), unbound)
                }
                B::Unary(Unary::Not) => Ok(Leaning::Typed),
                B::Unary(Unary::Sqrt | Unary::Floor | Unary::Ceil) | B::Maths(..) => {
                    Ok(self.least_leaning(arguments, unbound)?.min(Leaning::FloatLiteral))
                }
                B::Binary(_) | B::Unary(_) | B::New => self.least_leaning(arguments, unbound),
                B::Tuple => {
                    let mut most = Leaning::Typed;
                    for element in arguments {
                        most = most.max(self.leaning_within(element, unbound)?);
                    }
                    Ok(if most == Leaning::Wholly { most } else { most.min(Leaning::Partly) })
                }
                B::Fn | B::Callback => match arguments.first().and_then(Form::vector) {
                    Some(parameters) if !self.states_types(parameters)? => Ok(Leaning::Wholly),
                    _ => Ok(Leaning::Typed),
                },
                B::Simd(super::SimdForm::Make) => {
                    Ok(self.least_leaning(arguments.last(), unbound)?.min(Leaning::Partly))
                }
                B::If => self.least_leaning(after(1), unbound),
                B::Cond => self.least_leaning(after(1).step_by(2), unbound),
                B::Do => self.least_leaning(arguments.last(), unbound),
                B::Let | B::HandlerBind | B::WithArena => self.least_leaning(after(1).last(), true),
                // Its type may be that of a local which is not in scope yet.
                B::TypeCase if !unbound => {
                    let (arm, variables) = self.chosen_arms(form)?.swap_remove(0);
                    let outer = std::mem::replace(&mut self.variables, variables);
                    let leaning = self.leaning_within(arm, unbound);
                    self.variables = outer;
                    leaning
                }
                B::IfLet => self.least_leaning(after(1), true),
                B::Match => self.least_leaning(after(2).step_by(2), true),
                B::Return | B::Break | B::Continue | B::Error | B::InvokeRestart => {
                    Ok(Leaning::Wholly)
                }
                B::ThreadFirst | B::ThreadLast => {
                    let threaded = self.threaded(form, builtin == B::ThreadFirst)?;
                    self.leaning_within(threaded, unbound)
                }
                _ => Ok(Leaning::Typed),
            },
            Head::Definition(definition) if definition.kind == DefKind::Macro => {
                let expansion = self.expand(form, definition)?;
                self.leaning_within(expansion, unbound)
            }
            Head::Definition(definition) => match self.declaration(definition.id, head.span)? {
                Declaration::Function(signature) if signature.result == Type::NEVER => {
                    Ok(Leaning::Wholly)
                }
                Declaration::Function(signature)
                    if definition.role != Role::Plain && signature.leaves_result_open() =>
                {
                    Ok(Leaning::Typed)
                }
                Declaration::Function(signature) => self.generic_leaning(
                    signature.result,
                    &signature.parameters,
                    arguments,
                    unbound,
                ),
                Declaration::Struct { members, .. } => {
                    let declared = definition.declared_type().expect("it defines a type");
                    self.generic_leaning(declared, members, arguments, unbound)
                }
                _ => Ok(Leaning::Typed),
            },
            Head::Variant(of, name) => {
                let declared = of.declared_type().expect("it defines a type");
                if !declared.has_variables() {
                    return Ok(Leaning::Typed);
                }
                let case = self.case(of, name, head.span)?;
                self.generic_leaning(declared, &case.members, arguments, unbound)
            }
            Head::Unknown(name) => Ok(unknown_leaning(name, unbound)),
            Head::Accessor(_) | Head::Value => Ok(Leaning::Typed),
        }
    }

    /// A call leans as much as the variables of its result do.
    fn generic_leaning(
        &mut self,
        result: Type,
        parameters: &[Parameter],
        arguments: &'a [Form<'a>],
        unbound: bool,
    ) -> Checked<Leaning> {
        if !result.has_variables() {
            return Ok(Leaning::Typed);
        }
        if let [Form { kind: Kind::Braces(_), .. }] = arguments {
            return Ok(Leaning::Partly);
        }
        let mut leanings = SmallVec::<[_; 4]>::new();
        for (parameter, argument) in
            parameters.iter().zip(arguments).filter(|(p, _)| p.ty.has_variables())
        {
            leanings.push((parameter.ty, self.leaning_within(argument, unbound)?));
        }
        let of_variables = result.variables().into_iter().map(|variable| {
            let deciding = leanings.iter().filter(|(ty, _)| ty.variables().contains(&variable));
            deciding.map(|&(_, leaning)| leaning).min().unwrap_or(Leaning::Wholly)
        });
        let (least, most) = of_variables
            .fold((Leaning::Wholly, Leaning::Typed), |(least, most), next| {
                (least.min(next), most.max(next))
            });
        Ok(if least == most || most == Leaning::Wholly { most } else { least.max(Leaning::Partly) })
    }

    /// The order in which to check forms that share a type.
    #[inline]
    pub(super) fn deciding_order(
        &mut self,
        count: usize,
        form: impl Fn(usize) -> Option<&'a Form<'a>>,
    ) -> SmallVec<[usize; 4]> {
        let mut leaning = |index| form(index).map_or(Leaning::Typed, |form| self.leaning(form));
        let mut order: SmallVec<[usize; 4]> = (0..count).collect();
        if count > 1 {
            order.sort_by_cached_key(|&index| leaning(index));
        }
        order
    }

    /// Checks `count` expressions that must agree, such as operands or branches. `last_form` gives
    /// the form that decides each one's type, and `check` checks it. Returns the nodes and their
    /// common type.
    #[inline]
    pub(super) fn agreeing(
        &mut self,
        count: usize,
        mut want: Want,
        decider: &'static str,
        last_form: impl Fn(usize) -> Option<&'a Form<'a>>,
        mut check: impl FnMut(&mut Self, usize, Want) -> Node<'a>,
    ) -> (&'a [Node<'a>], Type) {
        let mut ty = Type::NEVER;
        let is_open = matches!(want, Want::Any | Want::Like(_)) && count > 1;
        let mut checked = |checker: &mut Self, index| {
            let node = check(checker, index, want);
            if ty.is_absent() && node.ty != Type::NEVER {
                ty = if matches!(want, Want::Unused) { Type::UNIT } else { node.ty };
                if matches!(want, Want::Any | Want::Like(_)) && !ty.is_absent() {
                    want = Want::Exactly(ty, Reason(node.position, decider));
                }
            }
            node
        };
        let nodes =
            if is_open && last_form(0).is_some_and(|first| self.leaning(first) != Leaning::Typed) {
                let order = self.deciding_order(count, last_form);
                let first = checked(self, order[0]);
                let nodes = self.arena.alloc_slice_fill_copy(count, first);
                order[1..].iter().for_each(|&index| nodes[index] = checked(self, index));
                nodes
            } else {
                self.arena.alloc_slice_fill_with(count, |index| checked(self, index))
            };
        (nodes, ty)
    }

    /// [`Self::agreeing`] for plain forms.
    #[inline]
    pub(super) fn agreeing_forms(
        &mut self,
        forms: &'a [Form<'a>],
        want: Want,
        decider: &'static str,
    ) -> (&'a [Node<'a>], Type) {
        self.agreeing(
            forms.len(),
            want,
            decider,
            |index| forms.get(index),
            |checker, index, want| checker.expr(&forms[index], want),
        )
    }
}
