//! Fields that move into a nested struct, or out of one. They are known by their names.

use std::cell::LazyCell;

use rustc_hash::FxHashMap;

use super::link::{FieldFate, Link, Parts};
use super::number::Numeric;
use super::succession::Succession;
use crate::abi::{Field, Shape};
use crate::storage::Type;

/// A field of a struct or variant, or of a struct that lies in it.
#[derive(Clone)]
pub struct Member {
    pub field: &'static Field,
    /// As it is written from the outside: `stats.attack`.
    pub name: String,
    /// The index of each field on the way to it.
    pub route: Vec<usize>,
    start: usize,
}

impl Member {
    pub fn all(fields: &'static [Field]) -> Vec<Self> {
        let member = |(index, field): (usize, &'static Field)| Self {
            field,
            name: field.name.clone(),
            route: vec![index],
            start: field.start(),
        };
        fields.iter().enumerate().map(member).collect()
    }

    pub fn ty(&self) -> Type {
        self.field.ty()
    }

    pub fn start(&self) -> usize {
        self.start
    }

    pub fn identity(&self) -> usize {
        self.field.identity()
    }

    pub fn is_nested(&self) -> bool {
        self.route.len() > 1
    }

    /// Whether it is `other`, or has that inside it.
    pub fn holds(&self, other: &Self) -> bool {
        other.route.starts_with(&self.route)
    }

    /// One of its own members, seen from the outside.
    fn inner(&self, member: &Self) -> Self {
        Self {
            field: member.field,
            name: format!("{}.{}", self.name, member.name),
            route: [&self.route[..], &member.route].concat(),
            start: self.start + member.start,
        }
    }

    /// Its fields, if it is a struct.
    pub fn children(&self) -> Vec<Self> {
        let Shape::Struct { fields, .. } = self.ty().shape() else { return Vec::new() };
        Self::all(fields).iter().map(|member| self.inner(member)).collect()
    }
}

/// A member that only one version of a type has.
struct Loose {
    member: Member,
    /// Whether the struct that it is in comes or goes with it.
    is_with_parent: bool,
}

/// The members that a type loses, and those that it gains.
#[derive(Default)]
pub struct Turnover {
    leaving: Vec<Loose>,
    arriving: Vec<Loose>,
}

fn add(list: &mut Vec<Loose>, member: Member, is_with_parent: bool) {
    member.children().into_iter().for_each(|child| add(list, child, true));
    list.push(Loose { member, is_with_parent });
}

impl Turnover {
    pub fn lose(&mut self, member: Member) {
        add(&mut self.leaving, member, false);
    }

    pub fn gain(&mut self, member: Member) {
        add(&mut self.arriving, member, false);
    }

    /// Adds what comes and goes inside a field that stays.
    pub fn look_into(&mut self, old: &Member, new: &Member, link: &Link) {
        let Parts::Fields(record) = &link.parts else { return };
        if link.keeps_bytes {
            return;
        }
        for (member, fate) in record.old.iter().zip(&record.fates) {
            match fate {
                FieldFate::Deleted => self.lose(old.inner(member)),
                FieldFate::Kept { place, link, .. } => {
                    self.look_into(&old.inner(member), &new.inner(&record.new[*place]), link)
                }
                FieldFate::Reset(_) | FieldFate::Homeless => {}
            }
        }
        record.added().for_each(|member| self.gain(new.inner(member)));
    }

    /// Each old member that moves, with the new one that it becomes.
    pub fn moves(mut self, succession: &Succession) -> Vec<(Member, Member)> {
        // A struct that moves whole takes its fields along.
        self.leaving.sort_by_key(|it| it.member.route.len());
        let [leaving, arriving] = [&self.leaving, &self.arriving].map(|all| {
            LazyCell::new(move || {
                let mut by_name = FxHashMap::<_, Vec<_>>::default();
                all.iter()
                    .for_each(|it| by_name.entry(&it.member.field.name).or_default().push(it));
                by_name
            })
        });
        let mut moves = Vec::<(Member, Member)>::new();
        for old in &self.leaving {
            let overlap = |a: &Member, b: &Member| a.holds(b) || b.holds(a);
            let fits = |old: &Loose, new: &Loose| {
                let [was, now] = [old, new].map(|it| it.member.ty());
                // The `x` of a deleted `position` is not the `x` of a new `size`.
                !(old.is_with_parent && new.is_with_parent)
                    && (succession.of(was) == now
                        || Numeric::of(was).and(Numeric::of(now)).is_some())
                    && !moves
                        .iter()
                        .any(|it| overlap(&it.0, &old.member) || overlap(&it.1, &new.member))
            };
            let name = &old.member.field.name;
            let mut places = arriving.get(name).cloned().unwrap_or_default();
            places.retain(|new| fits(old, new));
            let has_rival =
                |new: &&Loose| leaving[name].iter().filter(|it| fits(it, new)).count() > 1;
            // Among namesakes, only one that stays where it lies is known.
            if places.len() > 1 || places.iter().any(has_rival) {
                places.retain(|new| new.member.start == old.member.start);
            }
            if let [new] = places[..] {
                moves.push((old.member.clone(), new.member.clone()));
            }
        }
        moves
    }
}
