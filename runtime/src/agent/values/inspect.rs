//! Goes into a value by a route of fields, elements and pointers, and lists the parts of what is there.

use super::summary::Value;
use super::{Part, Parts, Route};
use crate::abi::{FieldView, ShapeView, TypeView};
use crate::agent::Problem;
use crate::storage::Type;

/// How many parts are listed at a time.
const PAGE: usize = 50;
const WHOLE_BYTES: usize = 400;
const PART_BYTES: usize = 160;
/// The step to what a pointer leads to. A pointer to a value that has parts has those instead.
const DEREFERENCE: &str = "*";

/// The summary and the parts of what `route` leads to from the value at `address`.
pub fn inspect(address: usize, route: &Route) -> Result<Parts, Problem> {
    let descriptor = Type::of(route.ty).encode();
    let mut focus = Focus::Whole(Value { address, ty: TypeView::new(&descriptor) });
    for step in &route.steps {
        focus = focus.step(step).ok_or_else(|| {
            let (ty, value) = (focus.ty().name(), focus.show(PART_BYTES));
            Problem::new("NoSuchPart", format!("there is no part `{step}` in this {ty}: {value}"))
        })?;
    }
    let (count, start) = (focus.count(), route.start);
    let parts = (start..count).take(PAGE).filter_map(|index| focus.part(index));
    let listed = parts.map(|(step, part)| Part {
        step,
        type_name: part.ty().name().to_owned(),
        value: part.show(PART_BYTES),
    });
    let type_name = focus.ty().name().to_owned();
    Ok(Parts {
        type_name,
        summary: focus.show(WHOLE_BYTES),
        count,
        start,
        listed: listed.collect(),
    })
}

#[derive(Clone, Copy)]
enum Focus<'t> {
    Whole(Value<'t>),
    /// A bit-field of that struct.
    Bits(Value<'t>, FieldView<'t>),
    /// A Map's. Its parts are the key and the value.
    Entry(Value<'t>),
}

impl<'t> Focus<'t> {
    fn ty(self) -> TypeView<'t> {
        match self {
            Self::Whole(value) => value.ty,
            Self::Bits(_, field) => field.ty(),
            Self::Entry(_) => {
                self.part(1).map_or_else(|| unreachable!("it has a value"), |it| it.1.ty())
            }
        }
    }

    fn show(self, room: usize) -> String {
        match self {
            Self::Whole(value) => value.followed(room),
            Self::Bits(whole, field) => whole.field_within(field, room),
            Self::Entry(entry) => entry.as_entry(room),
        }
    }

    /// The value whose fields or elements are this one's parts.
    fn container(self) -> Option<Value<'t>> {
        let (Self::Whole(value) | Self::Entry(value)) = self else { return None };
        let has_parts = |it: &Value<'_>| it.fields().is_some() || it.elements().is_some();
        Some(value.target().filter(has_parts).unwrap_or(value))
    }

    fn count(self) -> usize {
        let Some(value) = self.container() else { return 0 };
        match (self, value.fields(), value.elements()) {
            (Self::Entry(_), ..) => 2,
            (_, Some(fields), _) => fields.count(),
            (_, _, Some(elements)) => elements.count,
            (_, None, None) => value.target().is_some().into(),
        }
    }

    /// The part at an index below [`Self::count`], with the step to it.
    fn part(self, index: usize) -> Option<(String, Self)> {
        let value = self.container()?;
        if let Some(field) = value.fields().and_then(|mut fields| fields.nth(index)) {
            let whole = Self::Whole(value.field(field));
            return Some((
                field.name().into(),
                field.bits().map_or(whole, |_| Self::Bits(value, field)),
            ));
        }
        let Some(elements) = value.elements() else {
            return Some((DEREFERENCE.into(), Self::Whole(value.target()?)));
        };
        let is_map = matches!(value.ty.shape(), ShapeView::Map { .. });
        let element = elements.at(index);
        Some((index.to_string(), if is_map { Self::Entry(element) } else { Self::Whole(element) }))
    }

    fn step(self, step: &str) -> Option<Self> {
        if let (DEREFERENCE, Self::Whole(pointer)) = (step, self) {
            return pointer.target().map(Self::Whole);
        }
        let by_name = || self.container()?.fields()?.position(|field| field.name() == step);
        let index =
            by_name().or_else(|| step.parse().ok()).filter(|&index| index < self.count())?;
        self.part(index).map(|(_, part)| part)
    }
}
