//! `Simd`: making one, and the operators and other forms that work on all of its lanes at once.
//!
//! The type itself is the prelude's struct around an Array, so it is laid out, compared, described and
//! migrated as any other. Only lowering keeps it in one register.

use flan_syntax::{Form, Kind, Span};

use super::calls::Inference;
use super::coerce::Receiver;
use super::leaning::Leaning;
use super::operators::{OPERAND_DECIDES, Operands};
use super::{Reason, Want};
use crate::checker::{Checked, Checker};
use crate::fault::Fault;
use crate::tree::{Binary, Comparison, ExprKind, Instance, Lanewise, Node};
use crate::{Definition, Known, Type, TypeKind};

/// The sizes that a Simd can have, in bytes.
const SIZES: [u64; 2] = [16, 32];

/// The built-in forms for Simds. The prelude has the functions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SimdForm {
    Make,
    Load,
    Convert,
    Shuffle,
    Select,
    Bits,
    Compare(Comparison),
    Reduce(Binary),
}

impl Type {
    /// How many lanes a Simd has, and their type.
    #[inline]
    pub fn lanes(self) -> Option<(u32, Type)> {
        match self.kind() {
            TypeKind::Nominal(nominal, &[size, lane]) if nominal.known == Some(Known::Simd) => {
                let TypeKind::Size(count) = size.kind() else { return None };
                Some((count.try_into().ok()?, lane))
            }
            _ => None,
        }
    }

    #[inline]
    pub fn is_simd(self) -> bool {
        self.known() == Some(Known::Simd)
    }

    /// The type of a Simd's lanes, or else the type itself.
    #[inline]
    pub fn lane(self) -> Self {
        match self.kind() {
            TypeKind::Nominal(_, &[_, lane]) if self.is_simd() => lane,
            _ => self,
        }
    }
}

fn fits(count: u64, lane: Type) -> bool {
    lane.is_number() && SIZES.contains(&count.saturating_mul(lane.size().into()))
}

/// Refuses a Simd that no processor has.
pub(crate) fn require_simd_shape(ty: Type, span: Span) -> Result<(), Fault> {
    let TypeKind::Nominal(_, &[size, lane]) = ty.kind() else { return Ok(()) };
    let (message, hint) = match size.kind() {
        _ if ty.has_variables() => return Ok(()),
        TypeKind::Size(count) if fits(count, lane) => return Ok(()),
        TypeKind::Size(count) if lane.is_number() => {
            let [narrow, wide] = SIZES.map(|size| size / u64::from(lane.size()));
            let bytes = count.saturating_mul(lane.size().into());
            (
                format!("{ty} would have {bytes} bytes, but a Simd has 16 or 32"),
                format!("use {narrow} or {wide} lanes of {lane}"),
            )
        }
        _ => (
            format!("{ty} is not a count of numbers"),
            "write it as (Simd 4 f32), with a type of integer or float".into(),
        ),
    };
    Err(Fault::at(span, message, hint))
}

impl<'a> Checker<'a> {
    fn simd_type(&mut self, count: u64, lane: Type, span: Span) -> Checked<Type> {
        let ty = self.prelude_type("Simd", &[Type::new(TypeKind::Size(count)), lane]);
        self.complete(ty, span).map(|()| ty)
    }

    fn lanewise(
        &mut self,
        operation: Lanewise<'a>,
        operands: &[Node<'a>],
        ty: Type,
        span: Span,
    ) -> Checked<Node<'a>> {
        self.node(ExprKind::Lanewise(operation, self.arena.alloc_slice_copy(operands)), ty, span)
    }

    /// The Array of a Simd's lanes, or any other value as it is.
    #[inline]
    pub(super) fn through_lanes(&mut self, node: Node<'a>) -> Checked<Node<'a>> {
        match node.ty.is_simd().then(|| &node.ty.fields()[0]) {
            Some(lanes) => self.node(ExprKind::Field(node, lanes), lanes.ty, node.position.into()),
            None => Ok(node),
        }
    }

    fn simd_operand(&mut self, form: &'a Form<'a>, want: Want) -> Checked<(Node<'a>, u32, Type)> {
        let node = self.infer(form, want)?;
        let Some((count, lane)) = node.ty.lanes() else {
            let message = format!("expected a Simd, found {}", node.ty);
            return Err(self.error(form.span, message, "make one with (simd [1.0 2.0 3.0 4.0])"));
        };
        Ok((node, count, lane))
    }

    pub(super) fn simd_form(
        &mut self,
        which: SimdForm,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        let span = form.span;
        match which {
            SimdForm::Make => match arguments {
                [array] => self.simd_of_array(array, span, want),
                [count, value] => {
                    let count = self.lane_count(count)?;
                    let value = self.lane_value(value, count, want)?;
                    let ty = self.simd_type(count, value.ty, span)?;
                    self.lanewise(Lanewise::Spread, &[value], ty, span)
                }
                _ => Err(self.malformed(form, "(simd array) or (simd count number)")),
            },
            SimdForm::Load => self.simd_load(form),
            SimdForm::Convert => {
                let [to, value] = self.parts(form, "(simd-convert (Simd count Type) simd)")?;
                let ty = self.complete_type(to)?;
                if !ty.is_simd() {
                    let message = format!("`simd-convert` makes a Simd, not {ty}");
                    return Err(self.error(to.span, message, "write a type such as (Simd 8 i32)"));
                }
                let (value, ..) = self.simd_operand(value, Want::Any)?;
                self.node(ExprKind::Convert(value), ty, span)
            }
            SimdForm::Shuffle => self.shuffle(form, arguments),
            SimdForm::Select => self.simd_select(form, want),
            SimdForm::Bits => {
                let [mask] = self.parts(form, "(simd-bits mask)")?;
                let (mask, ..) = self.simd_operand(mask, Want::Any)?;
                self.lanewise(Lanewise::SignBits, &[mask], Type::U32, span)
            }
            SimdForm::Compare(comparison) => {
                let forms = self.parts::<2>(form, "it with two operands")?;
                let (operands, ty) = self.agreeing_numbers(forms, Want::Any);
                let Some((count, lane)) = ty.lanes() else {
                    self.valid(operands[0]).and(self.valid(operands[1]))?;
                    let message = format!("expected a Simd, found {ty}");
                    return Err(self.error(span, message, "compare numbers with `<` and its like"));
                };
                let signed = [Type::I8, Type::I16, Type::I32, Type::I64];
                let mask =
                    self.simd_type(count.into(), signed[lane.size().ilog2() as usize], span)?;
                self.lanewise(Lanewise::Compare(comparison), operands, mask, span)
            }
            SimdForm::Reduce(operator) => {
                let [operand] = self.parts(form, "it with one Simd")?;
                let (operand, ..) = self.simd_operand(operand, Want::Any)?;
                self.reduction(operator, operand, span)
            }
        }
    }

    /// The prelude's `sum`, of an operand that has a type of its own and so may be a Simd.
    pub(super) fn sum(&mut self, callee: &'a Definition, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [operand] = self.parts(form, "(sum numbers)")?;
        let node = self.infer(operand, Want::Any)?;
        if node.ty.is_simd() {
            return self.reduction(Binary::Add, node, form.span);
        }
        self.call_with(callee, node, form)
    }

    fn reduction(&mut self, operator: Binary, simd: Node<'a>, span: Span) -> Checked<Node<'a>> {
        self.lanewise(Lanewise::Reduce(operator), &[simd], simd.ty.lane(), span)
    }

    fn lane_count(&mut self, form: &'a Form<'a>) -> Checked<u64> {
        // A negative count is refused as zero is.
        Ok(self.constant_integer(form, "a count of lanes")?.try_into().unwrap_or(0))
    }

    /// What to ask of the lanes of a new Simd. Literals that nothing else decides take the widest type
    /// of their kind that makes one.
    fn wanted_lane(&mut self, form: &'a Form<'a>, count: u64, want: Want) -> Option<Type> {
        let candidates: &[Type] = match self.leaning(form) {
            Leaning::FloatLiteral => &[Type::F64, Type::F32],
            Leaning::IntegerLiteral => &[Type::I64, Type::I32, Type::I16, Type::I8],
            Leaning::Typed | Leaning::Partly | Leaning::Wholly => &[],
        };
        let wanted = want.ty().map(Type::lane).filter(|&lane| fits(count, lane));
        wanted.or_else(|| candidates.iter().copied().find(|&lane| fits(count, lane)))
    }

    fn lane_value(&mut self, form: &'a Form<'a>, count: u64, want: Want) -> Checked<Node<'a>> {
        let want = self.wanted_lane(form, count, want).map_or(Want::Any, Want::Like);
        self.infer(form, want)
    }

    fn simd_of_array(&mut self, form: &'a Form<'a>, span: Span, want: Want) -> Checked<Node<'a>> {
        let form = self.expanded(form)?;
        let count = form.vector().map(|items| items.len() as u64);
        let lane = count.and_then(|count| self.wanted_lane(form, count, want));
        let array = self.infer(form, lane.map_or(Want::Any, |lane| Want::Like(lane.slice())))?;
        let TypeKind::Array(count, lane) = array.ty.kind() else {
            let message = format!("`simd` takes an Array, not {}", array.ty);
            let hint = "read from a slice with (simd-load 4 numbers index), or spread one number \
                        with (simd 4 number)";
            return Err(self.error(form.span, message, hint));
        };
        let ty = self.simd_type(count, lane, span)?;
        let fields = self.arena.alloc([(&ty.fields()[0], array)]);
        self.node(ExprKind::Aggregate { tag: None, fields }, ty, span)
    }

    fn simd_load(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [count, numbers, index] = self.parts(form, "(simd-load count numbers index)")?;
        let count = self.lane_count(count)?;
        let sequence = self.infer(numbers, Want::Any)?;
        let whole = self.through_pointer(sequence)?;
        let lane = self.element_type(whole, numbers.span)?;
        let ty = self.simd_type(count, lane, form.span)?;
        let receiver = Receiver::PreludeReader;
        let slice =
            self.coerce_for(receiver, sequence, lane.slice(), Reason::NONE, numbers.span)?;
        let index = self.index(index)?;
        let callee = self.prelude("load-lanes");
        let signature = self.signature_of(callee.id, form.span)?;
        let mut known = Inference::new(&signature.variables);
        known.learn(signature.result, ty);
        let arguments = self.conclude(callee, &known, &known, form.span)?;
        let instance = Instance { definition: callee.id, arguments };
        self.call_node(instance, self.nodes([slice, index]), ty, form.span)
    }

    fn shuffle(&mut self, form: &'a Form<'a>, arguments: &'a [Form<'a>]) -> Checked<Node<'a>> {
        let parts = arguments.split_last().and_then(|(last, simds)| Some((last.vector()?, simds)));
        let Some((indices, [first, others @ ..])) = parts.filter(|_| arguments.len() <= 3) else {
            return Err(self
                .malformed(form, "(simd-shuffle a [lane ...]) or (simd-shuffle a b [lane ...])"));
        };
        let (first, count, lane) = self.simd_operand(first, Want::Any)?;
        let want = Want::Exactly(first.ty, Reason(first.position, OPERAND_DECIDES));
        let mut operands = vec![first];
        operands.extend(others.iter().map(|other| self.expr(other, want)));
        let (available, mut lanes) = (count * operands.len() as u32, Vec::new());
        for index in indices {
            let number = self.constant_integer(index, "a lane's number")?;
            let Some(number) = u32::try_from(number).ok().filter(|&it| it < available) else {
                let hint = format!("they are numbered from 0 to {}", available - 1);
                return Err(self.error(index.span, format!("there is no lane {number}"), hint));
            };
            lanes.push(number);
        }
        let ty = self.simd_type(lanes.len() as u64, lane, form.span)?;
        let shuffle = Lanewise::Shuffle(self.arena.alloc_slice_copy(&lanes));
        self.lanewise(shuffle, &operands, ty, form.span)
    }

    fn simd_select(&mut self, form: &'a Form<'a>, want: Want) -> Checked<Node<'a>> {
        let [mask_form, choices @ ..] =
            self.parts::<3>(form, "(simd-select mask then otherwise)")?;
        let (mask, count, mask_lane) = self.simd_operand(mask_form, Want::Any)?;
        let lane = want.ty().map(Type::lane).filter(|&lane| fits(count.into(), lane));
        let is_float = choices.iter().any(|it| self.leaning(it) == Leaning::FloatLiteral);
        let alike = match (is_float, mask_lane.size()) {
            (true, 4) => Type::F32,
            (true, _) => Type::F64,
            (false, _) => mask_lane,
        };
        let (choices, ty) = self.agreeing_numbers(choices, Want::Like(lane.unwrap_or(alike)));
        self.valid(choices[0]).and(self.valid(choices[1]))?;
        let ty = if ty.is_simd() { ty } else { self.simd_type(count.into(), ty, form.span)? };
        if mask_lane.is_float() || ty.lanes().is_none_or(|(lanes, _)| lanes != count) {
            let message = format!("{} is no mask for {ty}", mask.ty);
            let hint = "a mask has as many integers, and comes from `simd<` and its like";
            return Err(self.error(mask_form.span, message, hint));
        }
        let (then, otherwise) = (self.spread(choices[0], ty)?, self.spread(choices[1], ty)?);
        self.lanewise(Lanewise::Select, &[mask, then, otherwise], ty, form.span)
    }

    /// Whether a place is the lanes of a Simd, or one of them. Only one in memory can be assigned.
    pub(super) fn is_in_lanes(place: Node<'a>) -> bool {
        let lanes = if let ExprKind::Index(sequence, _) = place.kind { sequence } else { place };
        matches!(lanes.kind, ExprKind::Field(whole, _) if whole.ty.is_simd())
    }

    /// `(f32 simd)` and its like, which convert each lane.
    pub(super) fn lane_conversion(
        &mut self,
        simd: Node<'a>,
        lane: Type,
        span: Span,
    ) -> Checked<Node<'a>> {
        let (count, _) = simd.ty.lanes().expect("it is a Simd");
        if !fits(count.into(), lane) {
            let message = format!("{count} lanes of {lane} are not 16 or 32 bytes");
            let hint = "convert some of the lanes, with (simd-convert (Simd count Type) ...)";
            return Err(self.error(span, message, hint));
        }
        let ty = self.simd_type(count.into(), lane, span)?;
        self.node(ExprKind::Convert(simd), ty, span)
    }

    /// An operand as a value of type `ty`. Where that is a Simd, a number goes in every lane.
    pub(super) fn spread(&mut self, operand: Node<'a>, ty: Type) -> Checked<Node<'a>> {
        let span = operand.position.into();
        let to = if operand.ty.is_number() { ty.lane() } else { ty };
        let operand = self.coerce(operand, to, Reason::NONE, span)?;
        if to == ty { Ok(operand) } else { self.lanewise(Lanewise::Spread, &[operand], ty, span) }
    }

    /// Checks the operands of arithmetic, which have one type but for numbers beside a Simd. Returns them
    /// all as that type.
    #[inline(always)]
    pub(super) fn agreeing_numbers(
        &mut self,
        forms: &'a [Form<'a>],
        want: Want,
    ) -> (&'a [Node<'a>], Type) {
        let mut simd = None;
        let check = |checker: &mut Self, index: usize, want: Want| {
            let (form, Want::Exactly(decided, reason)) = (&forms[index], want) else {
                return checker.expr(&forms[index], want);
            };
            let lane = decided.lane();
            if !lane.is_number() {
                return checker.expr(form, want);
            }
            if let Kind::Int(_) | Kind::Float(_) = form.kind {
                simd = simd.or(decided.is_simd().then_some(decided));
                return checker.expr(form, Want::Exactly(lane, reason));
            }
            // It may turn out to be the other of a Simd and a number.
            let node = checker.expr(form, Want::Like(lane));
            if node.ty == decided && lane == decided {
                return node;
            }
            if node.ty.lane() == lane {
                simd = simd.or([decided, node.ty].into_iter().find(|ty| ty.is_simd()));
                return node;
            }
            let to = if node.ty.is_number() { lane } else { decided };
            checker.coerce(node, to, reason, form.span).unwrap_or_else(|_| checker.invalid())
        };
        let (nodes, ty) =
            self.agreeing(forms.len(), want, OPERAND_DECIDES, |it| forms.get(it), check);
        match simd {
            Some(simd) => (self.spread_all(nodes, simd), simd),
            None => (nodes, ty),
        }
    }

    pub(super) fn spread_all(&mut self, nodes: &[Node<'a>], simd: Type) -> &'a [Node<'a>] {
        let arena = self.arena;
        let spread = |&node| self.spread(node, simd).unwrap_or_else(|_| self.invalid());
        arena.alloc_slice_fill_iter(nodes.iter().map(spread))
    }

    /// Refuses an operator that a Simd's lanes do not have.
    pub(super) fn require_lanes(
        &mut self,
        operands: Operands,
        simd: Type,
        form: &Form<'_>,
    ) -> Checked<()> {
        if let Operands::Ordered = operands {
            let head = form.list().expect("it is a list")[0];
            let hint = format!("compare each lane with `simd{head}`, which gives a mask");
            return Err(self.error(form.span, format!("{simd} has no order"), hint));
        }
        self.require_operand(operands, simd.lane(), form)
    }
}
