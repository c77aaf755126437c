//! What each type becomes, and which member of the new one each field and variant is.

use std::mem::discriminant;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::link::Link;
use super::types::Pair;
use crate::abi::{Field, Shape, Variant};
use crate::storage::{Kind, Type, TypeId};

/// What earlier changes made of types without moving a byte. A frame that has been running since
/// still names its locals by the old ones.
static RELABELLED: LazyLock<Mutex<FxHashMap<Type, Type>>> = LazyLock::new(Mutex::default);

/// The type that the values of `id` have now.
pub fn current(id: TypeId) -> Type {
    let relabelled = RELABELLED.lock();
    let later = std::iter::successors(Some(Type::of(id)), |ty| relabelled.get(ty).copied());
    later.last().expect("it starts with one")
}

/// What a change that moves no byte of some types does to [`current`], and to their kinds.
pub struct Relabelling {
    types: FxHashMap<Type, Type>,
    /// Those with no blocks too, since code that is still running may allocate one.
    kinds: Vec<(Kind, Type)>,
}

impl Relabelling {
    pub fn new(changes: &[Arc<Link>]) -> Self {
        let in_place = changes.iter().filter(|link| link.keeps_bytes).map(|link| link.types);
        let by_id = FxHashMap::from_iter(in_place.clone().map(|it| (it.old.id(), it.new)));
        let mut types = RELABELLED.lock().clone();
        types.extend(in_place.map(|pair| (pair.old, pair.new)));
        changes.iter().for_each(|link| _ = types.remove(&link.types.new));
        let kinds = Kind::all().filter_map(|kind| Some((kind, *by_id.get(&kind.type_id())?)));
        Self { types, kinds: kinds.collect() }
    }

    /// Puts it in force. Doing it again undoes it.
    pub fn swap(&mut self) {
        std::mem::swap(&mut self.types, &mut RELABELLED.lock());
        self.kinds.iter_mut().for_each(|(kind, ty)| kind.relabel(std::mem::replace(ty, kind.ty())));
    }
}

#[derive(Default)]
pub struct Succession {
    successors: FxHashMap<Type, Type>,
    /// The types whose definitions are gone, or that are written with one that is.
    gone: FxHashSet<Type>,
    /// The types that change, in the order that they were given or found.
    pub changes: Vec<Pair>,
}

impl Succession {
    /// A type that is gone has been renamed to whatever takes its place, in `roots` or in a type.
    pub fn new(changes: &[(TypeId, Option<TypeId>)], roots: impl Iterator<Item = Pair>) -> Self {
        let mut succession = Self::default();
        for &(old, new) in changes {
            match new {
                Some(new) => succession.add(Pair { old: Type::of(old), new: Type::of(new) }),
                None => _ = succession.gone.insert(Type::of(old)),
            }
        }
        if !succession.gone.is_empty() {
            succession.find_renamed(roots.chain(succession.changes.clone()).collect());
        }
        succession
    }

    fn add(&mut self, pair: Pair) {
        self.successors.insert(pair.old, pair.new);
        self.changes.push(pair);
    }

    pub fn of(&self, ty: Type) -> Type {
        self.successors.get(&ty).copied().unwrap_or(ty)
    }

    /// The pair for a value that keeps its type, whatever becomes of that.
    pub fn pair(&self, old: Type) -> Pair {
        Pair { old, new: self.of(old) }
    }

    pub fn is_gone(&self, ty: Type) -> bool {
        self.gone.contains(&ty)
    }

    fn find_renamed(&mut self, mut waiting: Vec<Pair>) {
        let mut seen = FxHashSet::default();
        while let Some(pair @ Pair { old, new }) = waiting.pop() {
            if old == new
                || discriminant(old.shape()) != discriminant(new.shape())
                || !seen.insert(pair)
            {
                continue;
            }
            if self.is_gone(old) && !self.successors.contains_key(&old) {
                self.add(pair);
            }
            let mut add_fields = |old: &[Field], new: &[Field]| {
                let places = old.iter().zip(self.match_fields(old, new, true));
                waiting.extend(places.filter_map(|(old, place)| {
                    Some(Pair { old: old.ty(), new: new[place?].ty() })
                }));
            };
            match (old.shape(), new.shape()) {
                (Shape::Struct { fields: old, .. }, Shape::Struct { fields: new, .. })
                | (Shape::Union { fields: old, .. }, Shape::Union { fields: new, .. }) => {
                    add_fields(old, new)
                }
                (Shape::Enum { variants: old, .. }, Shape::Enum { variants: new, .. }) => {
                    for (old, place) in old.iter().zip(self.match_variants(old, new, true)) {
                        place.inspect(|&place| add_fields(&old.fields, &new[place].fields));
                    }
                }
                (&Shape::Pointer(Some(old)), &Shape::Pointer(Some(new)))
                | (&Shape::Slice(old), &Shape::Slice(new))
                | (&Shape::Vec(old), &Shape::Vec(new))
                | (&Shape::Map { entry: old }, &Shape::Map { entry: new })
                | (&Shape::Array { element: old, .. }, &Shape::Array { element: new, .. }) => {
                    waiting.push(Pair { old: Type::at(old), new: Type::at(new) });
                }
                _ => {}
            }
        }
    }

    /// Whether a field of type `new` could be one of type `old` under another name.
    fn is_same_type(&self, old: &Field, new: &Field) -> bool {
        let (old, new) = (old.ty(), new.ty());
        let may_be_renamed =
            || (discriminant(old.shape()), old.size()) == (discriminant(new.shape()), new.size());
        self.of(old) == new || (self.is_gone(old) && self.of(old) == old && may_be_renamed())
    }

    /// For each old field, the index of the new one that it becomes.
    pub fn match_fields(&self, old: &[Field], new: &[Field], renames: bool) -> Vec<Option<usize>> {
        match_members(
            old,
            new,
            |field| &field.name,
            |old, new| renames && self.is_same_type(old, new),
        )
    }

    pub fn match_variants(
        &self,
        old: &[Variant],
        new: &[Variant],
        renames: bool,
    ) -> Vec<Option<usize>> {
        let is_alike = |old: &Variant, new: &Variant| {
            let mut fields = old.fields.iter().zip(&new.fields);
            old.fields.len() == new.fields.len()
                && fields.all(|(old, new)| self.is_same_type(old, new))
        };
        match_members(old, new, |variant| &variant.name, |old, new| renames && is_alike(old, new))
    }
}

/// Matches members by name. One that is gone is then renamed to a new one that `is_alike` and
/// stands in its place: after the same surviving member or, in a list that is as long as before, at
/// its index.
fn match_members<T>(
    old: &[T],
    new: &[T],
    name: impl Fn(&T) -> &String,
    is_alike: impl Fn(&T, &T) -> bool,
) -> Vec<Option<usize>> {
    let by_name = FxHashMap::from_iter(new.iter().map(&name).zip(0..));
    let by_name = Vec::from_iter(old.iter().map(|member| by_name.get(name(member)).copied()));
    let mut is_taken = vec![false; new.len()];
    by_name.iter().flatten().for_each(|&place| is_taken[place] = true);
    let survives = is_taken.clone();

    let mut places = by_name.clone();
    // A gap is a row of old members that are gone. Its candidates are the new members that come after
    // the same survivor, and before the next.
    let mut first = 0;
    for gap in by_name.split(Option::is_some) {
        let after = if first == 0 { 0 } else { by_name[first - 1].map_or(0, |place| place + 1) };
        let mut candidates = after..after + survives[after..].iter().take_while(|&&it| !it).count();
        let is_one_for_one = candidates.len() == gap.len();
        for (index, step) in (first..first + gap.len()).zip(0..) {
            let mut tried =
                if is_one_for_one { after + step..after + step + 1 } else { candidates.clone() };
            if let Some(place) = tried.find(|&place| is_alike(&old[index], &new[place])) {
                places[index] = Some(place);
                is_taken[place] = true;
                candidates.start = place + 1;
            }
        }
        first += gap.len() + 1;
    }
    if old.len() == new.len() {
        for (index, place) in places.iter_mut().enumerate() {
            if place.is_none() && !is_taken[index] && is_alike(&old[index], &new[index]) {
                *place = Some(index);
            }
        }
    }
    places
}
