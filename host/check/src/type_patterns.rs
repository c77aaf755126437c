//! Types with variables in them, as patterns: a method's parameters, and the arms of `type-case`.

use flan_syntax::Name;
use smallvec::{SmallVec, smallvec};

use crate::{Type, TypeKind};

/// What the variables of some patterns have been found to be.
#[derive(Default)]
pub(crate) struct Fit(SmallVec<[(Name, Type); 4]>);

impl Fit {
    /// Whether `pattern` can be `actual`, given the earlier ones. A variable in `actual` is just
    /// another type.
    pub fn add(&mut self, pattern: Type, actual: Type) -> bool {
        if !pattern.has_variables() {
            return pattern == actual;
        }
        let TypeKind::Variable(name) = pattern.kind() else {
            let pairs = paired_parts(pattern, actual);
            return pairs.is_some_and(|pairs| pairs.into_iter().all(|(a, b)| self.add(a, b)));
        };
        let known = self.get(name);
        self.0.extend(known.is_none().then_some((name, actual)));
        known.is_none_or(|known| known == actual)
    }

    /// The fit of each pattern to its type, if there is one.
    pub fn of(pairs: impl IntoIterator<Item = (Type, Type)>) -> Option<Self> {
        let mut fit = Self::default();
        pairs.into_iter().all(|(pattern, actual)| fit.add(pattern, actual)).then_some(fit)
    }

    pub fn get(&self, variable: Name) -> Option<Type> {
        self.0.iter().find(|&&(name, _)| name == variable).map(|&(_, ty)| ty)
    }

    pub fn apply(&self, ty: Type) -> Type {
        ty.substitute(&|name| self.get(name))
    }
}

/// Whether `general` fits all the types that `specific` does.
pub(crate) fn covers(general: &[Type], specific: &[Type]) -> bool {
    general.len() == specific.len()
        && Fit::of(general.iter().copied().zip(specific.iter().copied())).is_some()
}

pub(crate) fn is_more_specific(this: &[Type], other: &[Type]) -> bool {
    covers(other, this) && !covers(this, other)
}

/// The parts of two types side by side, if the two differ in nothing else.
fn paired_parts(pattern: Type, actual: Type) -> Option<SmallVec<[(Type, Type); 4]>> {
    match (pattern.kind(), actual.kind()) {
        (TypeKind::ArrayOf(size, element), TypeKind::Array(count, found)) => {
            Some(smallvec![(size, Type::new(TypeKind::Size(count))), (element, found)])
        }
        (a, b) if std::mem::discriminant(&a) == std::mem::discriminant(&b) => {
            let parts: SmallVec<[_; 4]> = b.parts().collect();
            let is_alike = a.parts().count() == parts.len() && a.with_parts(&parts) == b;
            is_alike.then(|| a.parts().zip(parts).collect())
        }
        _ => None,
    }
}
