//! Names the value at an address. Walks note only where they have been; text is made on refusal.

use std::fmt::Write;

use super::Obstacle;
use super::address::Address;
use super::types::Type;
use crate::abi::Shape;

/// A longer path shows only this many steps at each end.
const STEPS_SHOWN: usize = 6;

/// Values side by side: a root, a pointer's target, or the elements of a slice, Vec or Map.
#[derive(Clone, Copy)]
pub struct Area<'a> {
    pub start: Address,
    pub element: Type<'a>,
    pub origin: Origin<'a>,
}

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Root(&'a str),
    /// Reached from the value at `holder`, in the area with this index.
    Held {
        area: usize,
        holder: Address,
        is_sequence: bool,
    },
}

/// What is in the way, in the area that is being walked.
pub struct Blocked<'a> {
    pub address: Address,
    pub ty: Option<Type<'a>>,
    pub reason: String,
}

impl Blocked<'_> {
    pub fn into_obstacle(self, areas: &[Area<'_>], area: usize) -> Obstacle {
        Obstacle { path: path(areas, area, self.address, self.ty), reason: self.reason }
    }
}

/// The path to the value of type `ty` at `address`, or else to the innermost value there.
pub fn path(
    areas: &[Area<'_>],
    mut area: usize,
    mut address: Address,
    mut ty: Option<Type<'_>>,
) -> String {
    let mut steps = Vec::new();
    loop {
        let Area { start, element, origin } = areas[area];
        let index = (address.get() - start.get()).checked_div(element.size()).unwrap_or(0);
        let inside = within(element, start.at(index * element.size()), address, ty.take());
        match origin {
            Origin::Root(name) => {
                steps.push(format!("{name}{inside}"));
                break;
            }
            Origin::Held { area: outer, holder, is_sequence } => {
                steps.push(if is_sequence { format!("[{index}]{inside}") } else { inside });
                (area, address) = (outer, holder);
            }
        }
    }
    if steps.len() > 2 * STEPS_SHOWN + 1 {
        steps.splice(STEPS_SHOWN..steps.len() - STEPS_SHOWN, ["(...)".to_owned()]);
    }
    steps.into_iter().rev().collect()
}

fn within<'a>(
    mut ty: Type<'a>,
    mut start: Address,
    address: Address,
    goal: Option<Type<'a>>,
) -> String {
    let mut text = String::new();
    while start != address || Some(ty) != goal {
        let offset = address.get() - start.get();
        if let Shape::Array { element, .. } = *ty.shape() {
            ty = ty.inner(element);
            let index = offset.checked_div(ty.size()).unwrap_or(0);
            let _ = write!(text, "[{index}]");
            start = start.at(index * ty.size());
            continue;
        }
        let covers =
            |first: u32, size: usize| (first as usize..first as usize + size).contains(&offset);
        let mut fields = ty.fields_at(start).iter();
        let Some(field) = fields.find(|field| covers(field.offset, ty.inner(field.node).size()))
        else {
            break;
        };
        let _ = write!(text, ".{}", field.name);
        (ty, start) = (ty.inner(field.node), start.at(field.offset as usize));
    }
    text
}
