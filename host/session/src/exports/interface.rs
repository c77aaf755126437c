//! What C sees of a library: its exports, and which of their types' layouts it is shown.

use flan_check::{Declaration, Definition, Field, Program, Shape, Signature, Type, TypeKind};
use flan_syntax::Name;
use rustc_hash::FxHashSet;

pub(crate) struct Export<'p> {
    pub symbol: Name,
    pub definition: &'p Definition,
    pub signature: &'p Signature,
}

/// Each export of a program that has been checked.
pub(crate) fn exports(program: &Program) -> Vec<Export<'_>> {
    let export = |(symbol, definition): (Name, _)| {
        let Some(Declaration::Function(signature)) = Definition::checked_declaration(definition)
        else {
            unreachable!("an export that has been checked has a signature")
        };
        Export { symbol, definition, signature }
    };
    program.exports().into_iter().map(export).collect()
}

/// Why C knows a type only by its name.
#[derive(Clone, Copy)]
pub(crate) enum Opacity {
    /// It holds this, which C has no type for.
    Holds(Type),
    Private,
    /// One export gives a pointer to it, and one takes that.
    Handle,
}

/// The structs, unions and enums whose layouts C is shown.
pub(crate) struct Interface {
    shown: FxHashSet<Type>,
    handles: FxHashSet<Type>,
}

/// Where two versions of an export differ for C.
pub(crate) enum Difference {
    Signature,
    Layout(Type),
}

impl Interface {
    pub fn new(program: &Program, exports: &[Export<'_>]) -> Self {
        let parameters = || exports.iter().flat_map(|it| &it.signature.parameters).map(|it| it.ty);
        let results = || exports.iter().map(|it| it.signature.result);
        let taken = FxHashSet::from_iter(parameters().filter_map(Type::pointee));
        let given =
            results().chain(parameters().filter_map(Type::pointee)).filter_map(Type::pointee);
        let handles = given.filter(|ty| taken.contains(ty)).collect();
        let mut interface = Self { shown: FxHashSet::default(), handles };

        let (mut waiting, mut seen) =
            (Vec::from_iter(parameters().chain(results())), FxHashSet::default());
        while let Some(ty) = waiting.pop() {
            match ty.kind() {
                _ if !seen.insert(ty) => {}
                TypeKind::Ptr(target) if interface.reason_to_hide(program, target).is_some() => {}
                TypeKind::Nominal(..) => {
                    interface.shown.insert(ty);
                    waiting.extend(ty.member_types());
                }
                kind => waiting.extend(kind.parts()),
            }
        }
        interface
    }

    /// Why a pointer to this type leads to nothing that C can read, if it does.
    pub fn opacity(&self, program: &Program, target: Type) -> Option<Opacity> {
        self.reason_to_hide(program, target).filter(|_| !self.shown.contains(&target))
    }

    fn reason_to_hide(&self, program: &Program, target: Type) -> Option<Opacity> {
        let definition = match target.kind() {
            TypeKind::Nominal(nominal, _) if !target.is_plain_enum() && !target.is_simd() => {
                program.get(nominal.definition).filter(|_| target.c_name().is_none())
            }
            _ => None,
        };
        let private = definition.filter(|it| it.private).map(|_| Opacity::Private);
        let handle = definition.filter(|_| self.handles.contains(&target)).map(|_| Opacity::Handle);
        target.part_foreign_to_c().map(Opacity::Holds).or(private).or(handle)
    }

    /// What would go wrong for C that was compiled for `old`, if it were given `new`. Names may change,
    /// and variants may be appended, as long as no byte moves.
    pub fn difference(&self, old: Type, new: Type) -> Option<Difference> {
        // Each pair has the innermost shown type that it is a part of.
        let (mut waiting, mut seen) = (vec![(old, new, None)], FxHashSet::default());
        while let Some((old, new, mut within)) = waiting.pop() {
            if old == new || !seen.insert((old, new)) {
                continue;
            }
            let is_same = match (old.kind(), new.kind()) {
                (TypeKind::Nominal(was, _), TypeKind::Nominal(now, _))
                    if self.shown.contains(&old) =>
                {
                    let is_same_type = was.qualified == now.qualified;
                    within = if is_same_type { Some(old) } else { within };
                    let members = is_same_type.then(|| same_members(old, new)).flatten();
                    waiting.extend(members.iter().flatten().map(|&(old, new)| (old, new, within)));
                    members.is_some()
                }
                (TypeKind::Nominal(..), _) => format!("{old:#}") == format!("{new:#}"),
                (was, now) => {
                    waiting
                        .extend(was.parts().zip(now.parts()).map(|(old, new)| (old, new, within)));
                    match (was, now) {
                        (TypeKind::Array(before, _), TypeKind::Array(after, _)) => before == after,
                        // Unequal types that have no parts, such as two integers, differ for C too.
                        _ => {
                            std::mem::discriminant(&was) == std::mem::discriminant(&now)
                                && was.parts().count() == now.parts().count()
                                && was.parts().next().is_some()
                        }
                    }
                }
            };
            if !is_same {
                return Some(within.map_or(Difference::Signature, Difference::Layout));
            }
        }
        None
    }
}

/// The types of the fields that lie in the same places in two versions of a type, if all do.
fn same_members(old: Type, new: Type) -> Option<Vec<(Type, Type)>> {
    ((old.size(), old.align()) == (new.size(), new.align())).then_some(())?;
    match (old.shape(), new.shape()) {
        (Shape::Struct(was), Shape::Struct(now)) | (Shape::Union(was), Shape::Union(now)) => {
            same_fields(was, now)
        }
        (Shape::Enum(was), Shape::Enum(now)) => {
            let mut pairs = vec![(old.tag_type(), new.tag_type())];
            for variant in was {
                let is_renamed = |name| old.variant(name).is_none();
                let renamed = || now.iter().find(|it| it.tag == variant.tag && is_renamed(it.name));
                let heir = new.variant(variant.name).or_else(renamed)?;
                pairs.extend(
                    same_fields(&variant.fields, &heir.fields)
                        .filter(|_| heir.tag == variant.tag)?,
                );
            }
            Some(pairs)
        }
        _ => None,
    }
}

fn same_fields(old: &[Field], new: &[Field]) -> Option<Vec<(Type, Type)>> {
    (old.len() == new.len()).then_some(())?;
    let pair = |(was, now): (&Field, &Field)| {
        let is_heir = was.name == now.name
            || (old.iter().all(|it| it.name != now.name)
                && new.iter().all(|it| it.name != was.name));
        (is_heir && (was.offset, was.bits) == (now.offset, now.bits)).then_some((was.ty, now.ty))
    };
    old.iter().zip(new).map(pair).collect()
}
