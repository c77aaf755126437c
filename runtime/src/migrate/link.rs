//! How the parts of an old type correspond to those of a new one. This is where the rules are: all
//! else follows links.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::members::{Member, Turnover};
use super::number::Numeric;
use super::succession::Succession;
use super::types::Pair;
use crate::abi::{Field, Shape, Tag, Variant};
use crate::native::address::Address;
use crate::storage::Type;

pub struct Link {
    pub types: Pair,
    /// Whether the new type is just what the old one has become, rather than another type.
    pub is_succession: bool,
    /// Whether each old value is already a new one, but for the addresses that it holds.
    pub keeps_bytes: bool,
    pub parts: Parts,
}

pub enum Parts {
    /// Bytes that mean what they did.
    Plain,
    /// A Fn, a Callback or a Coroutine, whose code may be stale.
    Function,
    /// A union whose members keep their bytes.
    Union,
    Number(Numeric, Numeric),
    Reference(Reference),
    /// Only a zero can be carried over.
    Unrelated,
    /// An Array, of which the first `kept` of `count` elements have a place.
    Elements {
        count: usize,
        kept: usize,
        link: Arc<Link>,
    },
    Fields(FieldLinks),
    /// The old tag and the new, and a case for each old variant.
    Variants([Tag; 2], Vec<VariantLink>),
}

#[derive(Clone, Copy)]
pub struct Reference {
    pub indirection: Indirection,
    pub referent: Referent,
    /// Whether what it leads to must take another type.
    pub retypes: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Indirection {
    Pointer,
    /// A slice or a string.
    View,
    /// A Vec or a Map.
    Storage,
}

/// What a reference leads to.
#[derive(Clone, Copy)]
pub enum Referent {
    /// What a `(Ptr ())` leads to: the outermost value there that could have been given away.
    Unknown,
    /// The innermost value at an address, whatever it is.
    Innermost,
    /// A string's bytes.
    Bytes,
    Values(Pair),
}

/// How the fields of a struct or a variant correspond.
pub struct FieldLinks {
    /// Both have its own fields in order, and then those of nested structs that move in or out.
    pub old: Vec<Member>,
    pub new: Vec<Member>,
    /// One for each old field.
    pub fates: Vec<FieldFate>,
    /// The new fields that take no old value, each with its default.
    pub fresh: Vec<(Member, Option<Arc<[u8]>>)>,
}

pub enum FieldFate {
    /// It becomes the new field at `place`, which `can_reset` if it has another type and a default.
    Kept {
        place: usize,
        link: Arc<Link>,
        can_reset: bool,
    },
    /// The new field at this place takes its default instead.
    Reset(usize),
    Deleted,
    /// The value becomes one of another struct, which has no such field. Nobody has asked to delete
    /// it, so it must be zero.
    Homeless,
}

pub struct VariantLink {
    pub old: &'static Variant,
    /// The index of the variant that it becomes, and its payload.
    pub new: Option<(usize, FieldLinks)>,
}

/// The bytes of fields' defaults, by [`Field::identity`].
pub type Defaults = FxHashMap<usize, Arc<[u8]>>;

pub struct Links<'a> {
    pub succession: &'a Succession,
    defaults: &'a Defaults,
    /// The fields that must take their defaults, since some value would not survive.
    resets: &'a FxHashSet<usize>,
    known: FxHashMap<Pair, Arc<Link>>,
}

impl<'a> Links<'a> {
    pub fn new(
        succession: &'a Succession,
        defaults: &'a Defaults,
        resets: &'a FxHashSet<usize>,
    ) -> Self {
        Self { succession, defaults, resets, known: FxHashMap::default() }
    }

    /// The link for a value that keeps its type, whatever becomes of that.
    pub fn of_type(&mut self, ty: Type) -> Arc<Link> {
        self.of(self.succession.pair(ty))
    }

    /// What references lead to is linked when it is asked for, so a cyclic type ends here.
    pub fn of(&mut self, types: Pair) -> Arc<Link> {
        if let Some(known) = self.known.get(&types) {
            return known.clone();
        }
        let is_succession = self.succession.of(types.old) == types.new;
        let parts = self.parts(types);
        let keeps_bytes = types.old.size() == types.new.size()
            && types.old.align == types.new.align
            && parts.keep_bytes(types);
        let link = Arc::new(Link { types, is_succession, keeps_bytes, parts });
        self.known.insert(types, link.clone());
        link
    }

    fn parts(&mut self, types @ Pair { old, new }: Pair) -> Parts {
        // An edit of one type may rename and delete members. Another type's are matched only by name.
        let is_one_type = self.succession.of(old) == new || old.label() == new.label();
        match (old.shape(), new.shape()) {
            (Shape::Struct { fields: old, .. }, Shape::Struct { fields: new, .. }) => {
                Parts::Fields(self.record(old, new, is_one_type))
            }
            (Shape::Union { fields: old, .. }, Shape::Union { fields: new, .. }) => {
                let record = self.record(old, new, is_one_type);
                let is_whole = types.old.size() == types.new.size() && record.keeps_old_fields();
                if is_whole { Parts::Union } else { Parts::Unrelated }
            }
            (
                Shape::Enum { tag: old_tag, variants: old, .. },
                Shape::Enum { tag, variants: new, .. },
            ) => {
                let places = self.succession.match_variants(old, new, is_one_type);
                let case = |(old, place): (&'static Variant, Option<usize>)| VariantLink {
                    old,
                    new: place
                        .map(|at| (at, self.record(&old.fields, &new[at].fields, is_one_type))),
                };
                Parts::Variants([*old_tag, *tag], old.iter().zip(places).map(case).collect())
            }
            (
                &Shape::Array { element: old, count },
                &Shape::Array { element: new, count: room },
            ) => {
                let link = self.of(Pair { old: Type::at(old), new: Type::at(new) });
                Parts::Elements { count: count as usize, kept: count.min(room) as usize, link }
            }
            (&Shape::Pointer(Some(old)), &Shape::Pointer(Some(new))) => {
                self.reference(Indirection::Pointer, old, new)
            }
            (&Shape::Slice(old), &Shape::Slice(new)) => self.reference(Indirection::View, old, new),
            (&Shape::Vec(old), &Shape::Vec(new))
            | (&Shape::Map { entry: old }, &Shape::Map { entry: new }) => {
                self.reference(Indirection::Storage, old, new)
            }
            (Shape::String, Shape::String) => Parts::Reference(Reference {
                indirection: Indirection::View,
                referent: Referent::Bytes,
                retypes: false,
            }),
            (Shape::Coroutine, Shape::Coroutine) => Parts::Function,
            (Shape::Function, Shape::Function) | (Shape::Callback, Shape::Callback)
                if old.name == new.name
                    || self.succession.of(old) == new
                    || self.succession.is_gone(old) =>
            {
                Parts::Function
            }
            (old_shape, new_shape)
                if old_shape == new_shape
                    && old.size() == new.size()
                    && !matches!(old_shape, Shape::Function | Shape::Callback) =>
            {
                Parts::Plain
            }
            _ => Numeric::of(old)
                .zip(Numeric::of(new))
                .map_or(Parts::Unrelated, |(old, new)| Parts::Number(old, new)),
        }
    }

    fn reference(&self, indirection: Indirection, old: u32, new: u32) -> Parts {
        let (old, new) = (Type::at(old), Type::at(new));
        let is_untyped =
            |ty: Type| indirection == Indirection::Pointer && *ty.shape() == Shape::Unit;
        // A deleted global may still name a type's old version.
        let new = self.succession.of(if is_untyped(new) { old } else { new });
        let referent =
            if is_untyped(old) { Referent::Unknown } else { Referent::Values(Pair { old, new }) };
        let retypes = !is_untyped(old) && self.succession.of(old) != new;
        Parts::Reference(Reference { indirection, referent, retypes })
    }

    fn record(
        &mut self,
        old: &'static [Field],
        new: &'static [Field],
        is_one_type: bool,
    ) -> FieldLinks {
        let mut places = self.succession.match_fields(old, new, is_one_type);
        let own = new.len();
        let (mut old, mut new) = (Member::all(old), Member::all(new));
        let moves = if is_one_type { self.moves(&old, &new, &places) } else { Vec::new() };
        for (from, to) in moves {
            let [from, to] = [(&mut old, from), (&mut new, to)].map(|(all, member)| {
                if member.is_nested() {
                    all.push(member);
                    all.len() - 1
                } else {
                    member.route[0]
                }
            });
            // A field that has moved here by its name displaces one that was taken to be renamed.
            places.iter_mut().for_each(|place| *place = place.filter(|&place| place != to));
            places.resize(old.len(), None);
            places[from] = Some(to);
        }

        let mut is_filled = vec![false; new.len()];
        let fate = |(field, place): (&Member, Option<usize>)| {
            let Some(place) = place else {
                return if is_one_type { FieldFate::Deleted } else { FieldFate::Homeless };
            };
            let link = self.of(Pair { old: field.ty(), new: new[place].ty() });
            let key = new[place].identity();
            let can_reset = !link.is_succession && self.defaults.contains_key(&key);
            // A Fn may have an heir of the new type.
            let are_functions =
                [link.types.old, link.types.new].iter().all(|it| *it.shape() == Shape::Function);
            let is_other_kind = matches!(link.parts, Parts::Unrelated) && !are_functions
                || link.types.old.label() != link.types.new.label();
            if can_reset && (is_other_kind || self.resets.contains(&key)) {
                return FieldFate::Reset(place);
            }
            is_filled[place] = true;
            FieldFate::Kept { place, link, can_reset }
        };
        let fates = old.iter().zip(places).map(fate).collect();
        let nested =
            Vec::from_iter((own..new.len()).filter(|&at| is_filled[at]).map(|at| &new[at]));
        let mut fresh = Vec::new();
        for member in (0..own).filter(|&at| !is_filled[at]).map(|at| new[at].clone()) {
            self.add_fresh(member, None, &nested, &mut fresh);
        }
        FieldLinks { old, new, fates, fresh }
    }

    /// The fields that go into a nested struct or come out of one, given the `places` of the others.
    fn moves(
        &mut self,
        old: &[Member],
        new: &[Member],
        places: &[Option<usize>],
    ) -> Vec<(Member, Member)> {
        let (mut turnover, mut is_taken) = (Turnover::default(), vec![false; new.len()]);
        for (old, place) in old.iter().zip(places) {
            let is_struct = matches!(old.ty().shape(), Shape::Struct { .. });
            match place.filter(|&place| is_struct || new[place].name == old.name) {
                Some(place) => {
                    is_taken[place] = true;
                    let link = self.of(Pair { old: old.ty(), new: new[place].ty() });
                    turnover.look_into(old, &new[place], &link);
                }
                None => turnover.lose(old.clone()),
            }
        }
        new.iter().zip(is_taken).filter(|it| !it.1).for_each(|it| turnover.gain(it.0.clone()));
        turnover.moves(self.succession)
    }

    /// Lists a new field with its default, or else those of its fields that are not `filled`. Its
    /// `share` of the default of the struct around it comes before a default of its own.
    fn add_fresh(
        &self,
        member: Member,
        share: Option<&[u8]>,
        filled: &[&Member],
        fresh: &mut Vec<(Member, Option<Arc<[u8]>>)>,
    ) {
        let default =
            share.map(Arc::from).or_else(|| self.defaults.get(&member.identity()).cloned());
        match filled.iter().find(|inner| member.holds(inner)) {
            None => fresh.push((member, default)),
            Some(inner) if inner.holds(&member) => {}
            Some(_) => {
                for child in member.children() {
                    let (start, size) = (child.field.start(), child.ty().size());
                    let share = default
                        .as_ref()
                        .map(|it| &it[start.min(it.len())..it.len().min(start + size)]);
                    self.add_fresh(child, share, filled, fresh);
                }
            }
        }
    }
}

impl FieldLinks {
    /// Each field that is carried over, as it was and as it will be.
    pub fn kept(&self) -> impl Iterator<Item = (&Member, &Member, &Arc<Link>)> {
        self.old.iter().zip(&self.fates).filter_map(|(old, fate)| match fate {
            FieldFate::Kept { place, link, .. } => Some((old, &self.new[*place], link)),
            FieldFate::Reset(_) | FieldFate::Deleted | FieldFate::Homeless => None,
        })
    }

    /// The new fields that no old one corresponds to.
    pub fn added(&self) -> impl Iterator<Item = &Member> {
        let is_reset = |member: &Member| {
            let mut fates = self.fates.iter();
            fates.any(
                |fate| matches!(fate, FieldFate::Reset(at) if self.new[*at].route == member.route),
            )
        };
        self.fresh.iter().map(|(member, _)| member).filter(move |member| !is_reset(member))
    }

    /// The index of the innermost old member that a route goes through.
    fn member_on(&self, route: &[usize]) -> Option<usize> {
        let mut nested = self.old.iter().enumerate().rev().take_while(|(_, it)| it.is_nested());
        let found = nested.find(|(_, member)| route.starts_with(&member.route));
        found.map(|(index, _)| index).or(route.first().copied())
    }

    fn keeps_old_fields(&self) -> bool {
        let stays = self.kept().filter(|(old, new, link)| {
            (old.start(), old.field.bits) == (new.start(), new.field.bits) && link.keeps_bytes
        });
        stays.count() == self.old.len()
    }

    fn keeps_bytes(&self) -> bool {
        self.fresh.is_empty() && self.keeps_old_fields()
    }
}

impl Parts {
    fn keep_bytes(&self, types: Pair) -> bool {
        match self {
            Self::Plain | Self::Function | Self::Union | Self::Reference(_) => true,
            Self::Number(..) | Self::Unrelated => false,
            Self::Elements { count, link, .. } => {
                link.keeps_bytes
                    && matches!(*types.new.shape(), Shape::Array { count: room, .. } if room == *count as u64)
            }
            Self::Fields(record) => record.keeps_bytes(),
            Self::Variants([old, new], cases) => {
                let stays = |case: &VariantLink| {
                    case.new.as_ref().is_some_and(|(place, record)| {
                        types.new.variants()[*place].tag == case.old.tag && record.keeps_bytes()
                    })
                };
                old == new && cases.iter().all(stays)
            }
        }
    }
}

impl Link {
    /// The links of the fields that are carried over, in a struct or in any variant.
    pub fn kept_fields(&self) -> impl Iterator<Item = &Arc<Link>> {
        let (own, variants) = match &self.parts {
            Parts::Fields(record) => (Some(record), &[][..]),
            Parts::Variants(_, variants) => (None, &variants[..]),
            _ => (None, &[][..]),
        };
        let payloads = variants.iter().flat_map(|variant| &variant.new).map(|(_, record)| record);
        own.into_iter().chain(payloads).flat_map(FieldLinks::kept).map(|(_, _, link)| link)
    }

    /// The fields of the struct or variant at `address`, unless that variant is gone.
    pub fn record_at(&self, address: Address) -> Option<&FieldLinks> {
        match &self.parts {
            Parts::Fields(record) => Some(record),
            Parts::Variants(_, cases) => {
                Some(&cases[self.types.old.variant_at(address)?].new.as_ref()?.1)
            }
            _ => None,
        }
    }

    /// Follows a route that [`Type::locate`] gave, and rewrites it for the new type. Gives the
    /// offset in the new value and the link there, unless that part is gone.
    pub fn carry(&self, route: &mut Vec<usize>) -> Option<(usize, &Link)> {
        let (mut offset, mut link, mut done) = (0, self, 0);
        while let Some(&index) = route.get(done) {
            let record = match &link.parts {
                Parts::Elements { kept, link: element, .. } if index < *kept => {
                    (offset, link) = (offset + index * element.types.new.size(), element);
                    done += 1;
                    continue;
                }
                Parts::Fields(record) => record,
                Parts::Variants(_, cases) => {
                    let (place, record) = cases[index].new.as_ref()?;
                    route[done] = *place;
                    done += 1;
                    record
                }
                _ => return None,
            };
            let index = record.member_on(&route[done..])?;
            let FieldFate::Kept { place, link: field, .. } = &record.fates[index] else {
                return None;
            };
            let (old, new) = (&record.old[index], &record.new[*place]);
            route.splice(done..done + old.route.len(), new.route.iter().copied());
            (offset, link, done) = (offset + new.start(), field, done + new.route.len());
        }
        Some((offset, link))
    }
}
