//! Operators on the users' own types. `+ - * /` and `<` call their methods, two operands at a time
//! from the left, and the rest follow from those:
//!
//! ```text
//! (> a b)  is (< b a)           (min a b)  is (if (< b a) b a)
//! (<= a b) is (not (< b a))     (max a b)  is (if (< a b) b a)
//! (>= a b) is (not (< a b))     (+= a b)   is (set a (+ a b))
//! ```

use flan_syntax::{Form, Kind, Name, Span};
use smallvec::SmallVec;

use super::leaning::Leaning;
use super::methods::Generic;
use super::operators::OPERAND_DECIDES;
use super::{Reason, Want};
use crate::checker::{Checked, Checker};
use crate::program::Dependency;
use crate::tree::{Binary, Comparison, ExprKind, Instance, Node, Unary, Update};
use crate::{Definition, ModuleId, Type};

/// Stands for an operand that has not been checked.
const ANY: Type = Type::ERROR;

pub(super) enum Agreement<'a> {
    /// The operands have one type, and the operator has its built-in meaning.
    BuiltIn(&'a [Node<'a>], Type),
    /// One is of a user's type.
    Own(Vec<Operand<'a>>),
}

#[derive(Clone, Copy)]
pub(super) enum Operand<'a> {
    Checked(Node<'a>),
    /// A literal or the like, whose type the methods will tell.
    Waiting(&'a Form<'a>),
}

impl Operand<'_> {
    fn ty(self) -> Type {
        if let Self::Checked(node) = self { node.ty } else { ANY }
    }
}

/// The operator whose methods give this one its meaning.
pub(super) fn method_name(operator: Binary) -> Option<&'static str> {
    use Binary as B;
    match operator {
        B::Add => Some("+"),
        B::Subtract => Some("-"),
        B::Multiply => Some("*"),
        B::Divide => Some("/"),
        B::Min | B::Max => Some("<"),
        B::Remainder | B::And | B::Or | B::Xor | B::ShiftLeft | B::ShiftRight => None,
    }
}

/// The operator whose methods a function of the prelude uses. Each live module has its own copy of such
/// a function, and nothing records what that depends on. So its callers depend on the methods instead,
/// and no function that is missing here may call one.
fn prelude_operator(function: &Definition) -> Option<&'static str> {
    match (function.module, function.name.text()) {
        (ModuleId::PRELUDE, "sort" | "clamp") => Some("<"),
        (ModuleId::PRELUDE, "sum") => Some("+"),
        _ => None,
    }
}

fn operator_named(name: &str) -> Generic {
    Generic::Operator(Name::new(name))
}

impl<'a> Checker<'a> {
    pub(super) fn check_operator_method(
        &mut self,
        operator: Name,
        parameters: &[Type],
        result: Type,
        span: Span,
    ) -> Checked<()> {
        let (message, hint) = match (operator.text(), parameters.len()) {
            _ if !parameters.iter().any(|&ty| self.program.is_own_type(ty)) => (
                format!("a method of `{operator}` needs an operand of your own type"),
                "make one a struct, enum or union; the operators on Flan's types cannot change",
            ),
            ("<", 2) if result != Type::BOOL => {
                ("a method of `<` gives a bool".into(), "`>`, `<=` and `>=` are made from it")
            }
            (_, 2) | ("-", 1) => return Ok(()),
            _ => (
                format!("a method of `{operator}` takes two operands"),
                "more are combined from the left; only `-` can also have a method with one",
            ),
        };
        Err(self.error(span, message, hint))
    }

    /// Whether the operator must go to a method for an operand of this type.
    pub(super) fn needs_method(&mut self, operator: &str, ty: Type) -> bool {
        if !self.program.is_own_type(ty) {
            return false;
        }
        // An enum has an order already, unless a method gives it another.
        let generic = operator_named(operator);
        operator != "<"
            || ty.variants().is_empty()
            || [[ty, ANY], [ANY, ty]].iter().any(|it| !self.candidates(generic, it).is_empty())
    }

    /// Checks the operands of an operator that would use the methods of `operator`.
    #[inline(always)]
    pub(super) fn operands(
        &mut self,
        operator: Option<&str>,
        forms: &'a [Form<'a>],
        want: Want,
    ) -> Agreement<'a> {
        if let Some(operator) = operator.filter(|_| self.program.has_operator_methods()) {
            return self.mixed_operands(operator, forms, want);
        }
        let (nodes, ty) = self.agreeing_numbers(forms, want);
        if let Some(operator) = operator.filter(|_| ty.is_aggregate()) {
            // A live program may be given such a method later.
            self.candidates(operator_named(operator), &[ty, ty]);
        }
        Agreement::BuiltIn(nodes, ty)
    }

    fn mixed_operands(
        &mut self,
        operator: &str,
        forms: &'a [Form<'a>],
        want: Want,
    ) -> Agreement<'a> {
        let mut operands = SmallVec::<[_; 4]>::from_iter(forms.iter().map(Operand::Waiting));
        let order = match self.leaning(&forms[0]) {
            Leaning::Typed => (0..forms.len()).collect(),
            _ => self.deciding_order(forms.len(), |index| forms.get(index)),
        };
        let (mut decider, mut is_own) = (None::<Node<'a>>, false);
        for index in order {
            if is_own && self.leaning(&forms[index]) != Leaning::Typed {
                continue;
            }
            let form = &forms[index];
            let node = match decider.map(|it| it.ty) {
                // As in `(* 2 (Pair 1 2))`: a number says nothing of the generic type beside it.
                Some(number) if number.is_number() && self.is_open_constructor(form) => {
                    let expected = want.ty().filter(|&ty| self.program.is_own_type(ty));
                    let types = [number, ANY];
                    let guide = expected
                        .or_else(|| self.guide(operator_named(operator), &types, (1, form), None));
                    self.expr(form, guide.map_or(Want::Any, Want::Like))
                }
                decided => self.expr(form, decided.map(Type::lane).map_or(want, Want::Like)),
            };
            decider = decider.or(Some(node).filter(|node| !node.ty.is_absent()));
            is_own = is_own || self.needs_method(operator, node.ty);
            operands[index] = Operand::Checked(node);
        }
        if is_own {
            // In `(* 2.0 (Pair 1 2))`, the number has been checked before it was known to be needed.
            for (operand, form) in operands.iter_mut().zip(forms) {
                if matches!(form.kind, Kind::Int(_) | Kind::Float(_)) {
                    *operand = Operand::Waiting(form);
                }
            }
            return Agreement::Own(operands.into_vec());
        }
        if let Some(simd) = operands.iter().map(|it| it.ty()).find(|ty| ty.is_simd()) {
            let checked =
                |it: &Operand<'a>| if let Operand::Checked(node) = *it { Some(node) } else { None };
            let nodes = Vec::from_iter(operands.iter().filter_map(checked));
            return Agreement::BuiltIn(self.spread_all(&nodes, simd), simd);
        }
        let absent = if operands.iter().any(|it| it.ty() == ANY) { ANY } else { Type::NEVER };
        let arena = self.arena;
        let nodes = operands.iter().zip(forms).map(|(&operand, form)| {
            let Operand::Checked(node) = operand else { unreachable!("none was put off") };
            let Some(decider) = decider else { return node };
            let reason = Reason(decider.position, OPERAND_DECIDES);
            self.coerce(node, decider.ty, reason, form.span).unwrap_or_else(|_| self.invalid())
        });
        Agreement::BuiltIn(arena.alloc_slice_fill_iter(nodes), decider.map_or(absent, |it| it.ty))
    }

    /// Checks the operand on the left or the right `side` of one whose type is `other`.
    fn beside(
        &mut self,
        operator: &str,
        operand: Operand<'a>,
        side: usize,
        other: Type,
    ) -> Node<'a> {
        let form = match operand {
            Operand::Checked(node) => return node,
            Operand::Waiting(form) => form,
        };
        let mut types = [other; 2];
        types[side] = ANY;
        let guide = match self.program.is_own_type(other) {
            true => self.guide(operator_named(operator), &types, (side, form), None),
            false => None,
        };
        self.expr(form, Want::Like(guide.unwrap_or(other)))
    }

    fn first_own_type(&self, operands: &[Operand<'a>]) -> Type {
        let mut types = operands.iter().map(|operand| operand.ty());
        types.find(|&ty| self.program.is_own_type(ty)).expect("that is why they are here")
    }

    pub(super) fn operator_call(
        &mut self,
        operator: &str,
        operands: &[Node<'a>],
        form: &Form<'_>,
        want: Want,
    ) -> Checked<Node<'a>> {
        if self.in_prelude() && prelude_operator(self.definition) != Some(operator) {
            let message = format!("`{}` takes numbers", self.definition.name);
            return Err(self.error(form.span, message, format!("use `{operator}` itself")));
        }
        let call = self.method_call(operator_named(operator), operands, form, want)?;
        Ok(call.expect("an operator has no body"))
    }

    pub(super) fn own_binary(
        &mut self,
        operator: Binary,
        operands: &[Operand<'a>],
        form: &Form<'_>,
        want: Want,
    ) -> Checked<Node<'a>> {
        let name = method_name(operator).expect("it can have methods");
        let own = self.first_own_type(operands);
        let next = operands.get(1).map_or(ANY, |operand| operand.ty());
        let mut left = self.beside(name, operands[0], 0, if next == ANY { own } else { next });
        for &operand in &operands[1..] {
            let right = self.beside(name, operand, 1, left.ty);
            left = self.combined(operator, [left, right], form, want)?;
        }
        Ok(left)
    }

    fn combined(
        &mut self,
        operator: Binary,
        operands @ [left, right]: [Node<'a>; 2],
        form: &Form<'_>,
        want: Want,
    ) -> Checked<Node<'a>> {
        let (name, span) = (method_name(operator).expect("it can have methods"), form.span);
        if left.ty.is_number() && !self.program.is_own_type(right.ty) {
            let reason = Reason(left.position, OPERAND_DECIDES);
            let right = self.coerce(right, left.ty, reason, right.position.into())?;
            return self.node(ExprKind::Binary(operator, self.nodes([left, right])), left.ty, span);
        }
        if name != "<" {
            return self.operator_call(name, &operands, form, want);
        }
        let mut statements = Vec::new();
        let right = self.coerce(right, left.ty, Reason::NONE, right.position.into())?;
        let (left, right) = (self.kept(left, &mut statements)?, self.kept(right, &mut statements)?);
        let order = if operator == Binary::Min { [right, left] } else { [left, right] };
        let is_beyond = self.operator_call(name, &order, form, Want::Any)?;
        let choice = ExprKind::If(self.arena.alloc([(is_beyond, right)]), left);
        statements.push(self.node(choice, left.ty, span)?);
        self.node(ExprKind::Block(self.arena.alloc_slice_copy(&statements)), left.ty, span)
    }

    /// A copy of an operand that a method may be given, even by an implicit pointer.
    fn kept(&mut self, operand: Node<'a>, before: &mut Vec<Node<'a>>) -> Checked<Node<'a>> {
        let copy = self.evaluated_once(operand, before)?;
        if let ExprKind::Local(local) = copy.kind {
            self.body.locals[local.index()].writable = true;
        }
        Ok(copy)
    }

    pub(super) fn own_comparison(
        &mut self,
        comparison: Comparison,
        operands: &[Operand<'a>],
        form: &Form<'_>,
    ) -> Checked<Node<'a>> {
        let (is_swapped, is_negated) = match comparison {
            Comparison::Less => (false, false),
            Comparison::Greater => (true, false),
            Comparison::LessOrEqual => (true, true),
            Comparison::GreaterOrEqual => (false, true),
            Comparison::Equal | Comparison::NotEqual => unreachable!("`=` has no methods"),
        };
        let (own, span) = (self.first_own_type(operands), form.span);
        let (mut statements, mut nodes, mut tests) = (Vec::new(), Vec::new(), Vec::new());
        for (index, &operand) in operands.iter().enumerate() {
            let node = self.beside("<", operand, usize::from((index > 0) != is_swapped), own);
            nodes.push(self.kept(node, &mut statements)?);
        }
        for &[left, right] in nodes.array_windows() {
            let order = if is_swapped { [right, left] } else { [left, right] };
            let test = self.operator_call("<", &order, form, Want::Any)?;
            let negated = ExprKind::Unary(Unary::Not, test);
            tests.push(if is_negated { self.node(negated, Type::BOOL, span)? } else { test });
        }
        let all = ExprKind::And(self.arena.alloc_slice_copy(&tests));
        statements.push(self.node(all, Type::BOOL, span)?);
        self.node(ExprKind::Block(self.arena.alloc_slice_copy(&statements)), Type::BOOL, span)
    }

    /// `(+= place value)` and its like, if a method might be involved.
    pub(super) fn own_assignment(
        &mut self,
        operator: Binary,
        place: Node<'a>,
        value: &'a Form<'a>,
        form: &Form<'_>,
    ) -> Checked<Option<Node<'a>>> {
        let is_own = self.program.is_own_type(place.ty);
        let Some(name) = method_name(operator).filter(|_| is_own || place.ty.is_number()) else {
            return Ok(None);
        };
        let (span, reason) = (form.span, Reason(place.position, "the place has that type"));
        let operand = self.beside(name, Operand::Waiting(value), 1, place.ty);
        if !is_own && !self.program.is_own_type(operand.ty) {
            let operand = self.coerce(operand, place.ty, reason, value.span)?;
            return self
                .node(ExprKind::Combine(operator, place, operand), Type::UNIT, span)
                .map(Some);
        }
        let mut setup = Vec::new();
        let (operand, current) = (self.kept(operand, &mut setup)?, self.temporary(place.ty));
        self.body.locals[current.index()].writable = true;
        let operands = [self.local(current, span)?, operand];
        let value = self.operator_call(name, &operands, form, Want::Like(place.ty))?;
        let value = self.coerce(value, place.ty, reason, span)?;
        let update = Update { place, setup: self.arena.alloc_slice_copy(&setup), current, value };
        self.node(ExprKind::Update(self.arena.alloc(update)), Type::UNIT, span).map(Some)
    }

    /// Makes a live caller of the prelude depend on the methods that its callee uses.
    pub(super) fn note_prelude_methods(&mut self, instance: Instance) {
        let &[ty] = instance.arguments else { return };
        let Some(operator) = prelude_operator(self.program.definition(instance.definition)) else {
            return;
        };
        let mut waiting = vec![ty];
        while let Some(ty) = waiting.pop() {
            waiting.extend(ty.tuple_elements().unwrap_or_default());
            if self.program.is_own_type(ty) {
                for method in self.candidates(operator_named(operator), &[ty, ty]) {
                    let key = (method.definition.module, method.definition.name);
                    self.depend(key, Dependency::Interface);
                }
            }
        }
    }
}
