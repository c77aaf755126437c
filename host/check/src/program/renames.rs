//! Tells which of the definitions that one change deletes have only been given other names.
//!
//! There are two kinds of evidence: a new definition has the old one's text, or a definition that is
//! otherwise unchanged has the new name wherever it had the old. A function needs either. A type needs
//! the text. So does a variable, and its users must agree, since many are written `(defvar _ i64)`.

use std::cell::RefCell;

use flan_syntax::{Bump, Name};
use rustc_hash::{FxHashMap, FxHashSet};

use super::forms::respelled;
use super::{DefId, DefKind, Definition};
use crate::declaration::{after_name, split_fields};

/// A definition as it was, and as it is.
pub(super) type Versions<'d> = (&'d Definition, &'d Definition);

/// A definition's text, apart from the names that have come or gone.
struct Skeleton<'d> {
    definition: &'d Definition,
    text: String,
    /// Those names, as often as they are written and in that order.
    names: Vec<Name>,
}

impl<'d> Skeleton<'d> {
    fn of(definition: &'d Definition, in_question: &FxHashSet<Name>) -> Option<Self> {
        let (arena, names) = (Bump::new(), RefCell::new(Vec::new()));
        let form = respelled(&definition.origin.read(&arena).ok()?, &arena, &|_, name| {
            let name = in_question.get(&name)?;
            names.borrow_mut().push(*name);
            Some(Name::new("_"))
        });
        Some(Self { definition, text: form.to_string(), names: names.into_inner() })
    }

    fn count(&self, name: Name) -> usize {
        self.names.iter().filter(|&&it| it == name).count()
    }

    /// Each of its names, with the one that stands in that place in `new`.
    fn replacements(&self, new: &Self) -> impl Iterator<Item = (Name, Name)> {
        self.names.iter().copied().zip(new.names.iter().copied()).filter(|(old, new)| old != new)
    }
}

type Match<'o, 'd> = (&'o Skeleton<'d>, &'o Skeleton<'d>);

/// Pairs some of `olds`, which are deleted, with some of `news`. `edited` are those that go on.
pub(super) fn find_renames<'d>(
    [olds, news]: [Vec<&'d Definition>; 2],
    edited: impl Iterator<Item = Versions<'d>>,
) -> Vec<Versions<'d>> {
    if olds.is_empty() || news.is_empty() {
        return Vec::new();
    }
    let in_question = olds.iter().chain(&news).map(|it| it.name).collect();
    let skeleton = |definition| Skeleton::of(definition, &in_question);
    let edited = Vec::from_iter(edited.filter_map(|(old, new)| skeleton(old).zip(skeleton(new))));
    let [olds, news] = [olds, news].map(|all| Vec::from_iter(all.into_iter().filter_map(skeleton)));

    let mut users = Vec::from_iter(edited.iter().map(|(old, new)| (old, new)));
    let (mut paired, mut renames) = (FxHashSet::<DefId>::default(), Vec::<Versions<'d>>::new());
    // What has been paired is evidence for the rest.
    loop {
        let [left_olds, left_news] = [&olds, &news]
            .map(|all| Vec::from_iter(all.iter().filter(|it| !paired.contains(&it.definition.id))));
        let mut found = by_place(&left_olds, &left_news, &users);
        found.extend(by_text(&left_olds, &left_news).into_iter().filter(|&(old, new)| {
            old.definition.kind != DefKind::Variable
                || users_agree((old, new), &users, [&left_olds, &left_news])
        }));
        found.extend(by_members(&left_olds, &left_news));
        let known = FxHashSet::from_iter(renames.iter().map(|(old, new)| (old.name, new.name)));
        let before = renames.len();
        for (old, new) in found {
            let (was, now) = (old.definition, new.definition);
            // A variable that starts as something else is another variable.
            let starts_alike = || {
                old.replacements(new).all(|it| it == (was.name, now.name) || known.contains(&it))
            };
            let can_be_renamed = match was.kind {
                DefKind::Function => !was.is_main() && !now.is_main(),
                DefKind::Variable => starts_alike(),
                kind => kind == DefKind::Constant || kind.is_type(),
            };
            if can_be_renamed && !paired.contains(&was.id) && !paired.contains(&now.id) {
                paired.extend([was.id, now.id]);
                renames.push((was, now));
                users.push((old, new));
            }
        }
        if renames.len() == before {
            return renames;
        }
    }
}

/// The value of each key that comes with only one.
fn unique<K: Eq + std::hash::Hash, V>(all: impl Iterator<Item = (K, V)>) -> FxHashMap<K, V> {
    let mut found = FxHashMap::<K, Option<V>>::default();
    for (key, value) in all {
        found.entry(key).and_modify(|first| *first = None).or_insert(Some(value));
    }
    found.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn by_text<'o, 'd>(olds: &[&'o Skeleton<'d>], news: &[&'o Skeleton<'d>]) -> Vec<Match<'o, 'd>> {
    let [olds, news] = [olds, news].map(|all| unique(all.iter().map(|&it| (&*it.text, it))));
    olds.iter().filter_map(|(text, &old)| Some((old, *news.get(text)?))).collect()
}

fn by_place<'o, 'd>(
    olds: &[&'o Skeleton<'d>],
    news: &[&'o Skeleton<'d>],
    users: &[Match<'o, 'd>],
) -> Vec<Match<'o, 'd>> {
    let [olds, news] =
        [olds, news].map(|all| unique(all.iter().map(|&it| (it.definition.name, it))));
    let unchanged = users.iter().filter(|(old, new)| old.text == new.text);
    let replaced = FxHashSet::from_iter(unchanged.flat_map(|(old, new)| old.replacements(new)));
    let sources = unique(replaced.iter().map(|&(old, new)| (new, old)));
    let matches = unique(replaced.iter().copied()).into_iter().filter_map(|(old, new)| {
        sources.get(&new)?;
        Some((*olds.get(&old)?, *news.get(&new)?))
    });
    let is_function = |it: &Skeleton<'_>| it.definition.kind == DefKind::Function;
    matches
        .filter(|(old, new)| old.text == new.text || is_function(old) && is_function(new))
        .collect()
}

/// Pairs the structs and enums that share most of the members of the smaller, and half of the larger's.
/// A value that only a `(Ptr ())` leads to has nothing else to say what its type has become.
fn by_members<'o, 'd>(olds: &[&'o Skeleton<'d>], news: &[&'o Skeleton<'d>]) -> Vec<Match<'o, 'd>> {
    let [olds, news] = [olds, news].map(|all| {
        Vec::from_iter(all.iter().filter_map(|&it| Some((it, members(it.definition)?))))
    });
    let mut alike = Vec::new();
    for (old, was) in &olds {
        for (new, now) in news.iter().filter(|it| it.0.definition.kind == old.definition.kind) {
            let twice_shared = 2 * was.intersection(now).count();
            if twice_shared > was.len().min(now.len()) && twice_shared >= was.len().max(now.len()) {
                alike.push((*old, *new));
            }
        }
    }
    let sources = unique(alike.iter().map(|&(old, new)| (new.definition.id, (old, new))));
    let targets = unique(alike.iter().map(|&(old, _)| (old.definition.id, ())));
    sources.into_values().filter(|(old, _)| targets.contains_key(&old.definition.id)).collect()
}

/// The names of a struct's fields, or of an enum's variants.
fn members(definition: &Definition) -> Option<FxHashSet<Name>> {
    matches!(definition.kind, DefKind::Struct | DefKind::Enum).then_some(())?;
    let arena = Bump::new();
    let rest = after_name(definition.origin.read(&arena).ok()?.list()?);
    Some(match definition.kind {
        DefKind::Struct => {
            split_fields(rest.last()?.vector()?).filter_map(|it| it.first()?.symbol()).collect()
        }
        _ => rest.iter().filter_map(|it| it.symbol().or_else(|| it.head())).collect(),
    })
}

/// Whether something names the new one as often as it did the old, or else nothing names either.
fn users_agree(
    (old, new): Match<'_, '_>,
    users: &[Match<'_, '_>],
    [olds, news]: [&[&Skeleton<'_>]; 2],
) -> bool {
    let (was, now) = (old.definition, new.definition);
    let counts =
        users.iter().map(|(before, after)| (before.count(was.name), after.count(now.name)));
    let counts = Vec::from_iter(counts.filter(|&counts| counts != (0, 0)));
    let is_named = |it: &Definition, among: &[&Skeleton<'_>]| {
        among.iter().any(|other| other.definition.id != it.id && other.count(it.name) > 0)
    };
    counts.iter().any(|(before, after)| before == after)
        || counts.is_empty() && !is_named(was, olds) && !is_named(now, news)
}
