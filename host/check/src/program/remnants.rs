//! The text of a function that the program no longer has, but that a stored Fn may still lead to.
//!
//! For the length of one change it can be defined again, under a name that nothing mentions, and so be
//! compiled for new layouts.

use std::cell::RefCell;
use std::sync::Arc;

use flan_syntax::{Bump, Form, Kind, Name, OwnedForm, Position};
use rustc_hash::FxHashMap;

use super::forms::{parts, respelled};
use super::{Batch, DefId, DefKind, Definition, Generated, Key, ModuleId, Origin, Program};
use crate::declaration::after_name;
use crate::{Declaration, Signature, Type};

#[derive(Clone)]
pub struct Remnant {
    module: ModuleId,
    /// The name of the function itself or, for a `fn`, of the definition that it is written in.
    pub name: Name,
    origin: Origin,
    /// Where it is, if it is a `fn`.
    pub part: Option<Position>,
    /// The type that a `fn` had, which its text may leave out.
    pub ty: Option<Type>,
}

/// What became of the remnants that were to be defined again.
#[derive(Default)]
pub struct Revived {
    /// The function for each, or why there is none.
    pub functions: Vec<Result<DefId, String>>,
    /// Those functions, with the deleted ones that they call.
    pub all: Vec<DefId>,
}

impl Definition {
    /// This function, or the `fn` at `part` of any definition.
    pub fn remnant(&self, part: Option<Position>) -> Remnant {
        Remnant {
            module: self.module,
            name: self.name,
            origin: self.origin.clone(),
            part,
            ty: None,
        }
    }
}

impl Remnant {
    pub fn path(&self) -> &str {
        &self.origin.source.path
    }

    /// Its parameters, result and body.
    pub fn text(&self) -> Option<String> {
        let arena = Bump::new();
        Some(Vec::from_iter(self.read(&arena)?.1.iter().map(Form::to_string)).join(" "))
    }

    /// Its form, and the items from its parameters on. A `fn` that a macro makes has none.
    fn read<'a>(&self, arena: &'a Bump) -> Option<(Form<'a>, &'a [Form<'a>])> {
        let whole = &*arena.alloc(self.origin.read(arena).ok()?);
        let Some(position) = self.part else { return Some((*whole, after_name(whole.list()?))) };
        let mut found = parts(whole).filter_map(|form| match form.list()? {
            [head, rest @ ..] if head.is_symbol("fn") && form.span.position == position => {
                Some((*form, rest))
            }
            _ => None,
        });
        found.next().filter(|_| found.next().is_none())
    }
}

impl Program {
    /// Defines each remnant under the name that is given with it, if it still checks. They must be
    /// withdrawn before the commit.
    pub fn revive(&mut self, remnants: &[(Name, Remnant)]) -> Revived {
        let (mut waiting, mut defined) = (remnants.to_vec(), Vec::new());
        let mut former = self.former.clone();
        former.extend(self.names_given_up());
        while let Some((name, remnant)) = waiting.pop() {
            if self.lookup(remnant.module, name).is_none() {
                defined.extend(self.define_remnant(name, &remnant, &former, &mut waiting));
            }
        }
        // One that fails takes its callers with it.
        let mut failures = FxHashMap::default();
        loop {
            let failure = |&id: &DefId| {
                let (arena, definition) = (Bump::new(), self.definition(id));
                let error = self.check(definition, &[], &arena).errors.into_iter().next()?;
                Some((id, definition.key(), error.message))
            };
            let failed = Vec::from_iter(defined.iter().filter_map(failure));
            if failed.is_empty() {
                break;
            }
            for (id, key, why) in failed {
                self.withdraw(id);
                failures.insert(key, why);
            }
            defined.retain(|&id| self.get(id).is_some());
        }
        let outcome = |(name, remnant): &(Name, Remnant)| {
            let why = || match failures.get(&(remnant.module, *name)) {
                Some(why) => format!("its text no longer checks ({why})"),
                None => "a macro made it, or its file is no longer imported".into(),
            };
            self.lookup(remnant.module, *name).map(|found| found.id).ok_or_else(why)
        };
        Revived { functions: remnants.iter().map(outcome).collect(), all: defined }
    }

    /// Takes away a function that [`Self::revive`] has defined.
    pub fn withdraw(&mut self, id: DefId) {
        self.delete(id, &mut Batch::default());
    }

    /// The last definition under each name that has lost it since the last commit.
    pub(super) fn names_given_up(&self) -> Vec<(Key, Arc<Definition>)> {
        let olds = self.journal.definitions.iter().filter_map(|(_, old)| old.as_ref());
        let named = olds.filter(|it| !matches!(it.kind, DefKind::Import(_) | DefKind::Expression));
        let lost = named.filter(|old| self.get(old.id).is_none_or(|now| now.key() != old.key()));
        let lost = lost.filter(|old| self.lookup(old.module, old.name).is_none());
        lost.map(|old| (old.key(), old.clone())).collect()
    }

    /// Names that have been renamed since are replaced in its text, and the deleted functions that it
    /// calls are added to `wanted`.
    fn define_remnant(
        &mut self,
        name: Name,
        remnant: &Remnant,
        former: &FxHashMap<Key, Arc<Definition>>,
        wanted: &mut Vec<(Name, Remnant)>,
    ) -> Option<DefId> {
        let (arena, wanted, module) = (Bump::new(), RefCell::new(wanted), remnant.module);
        let (whole, code) =
            remnant.read(&arena).filter(|_| self.module(module).identity.is_loaded)?;
        let successor = |alias: Option<Name>, name: Name| {
            let module = alias.map_or(Some(module), |alias| self.imported(module, alias))?;
            let old =
                former.get(&(module, name)).filter(|_| self.lookup(module, name).is_none())?;
            match self.get(old.id) {
                Some(now) => (now.module == module).then_some(now.name),
                None if old.kind == DefKind::Function => {
                    let hidden = Name::new(&format!("{name}#old"));
                    wanted.borrow_mut().push((hidden, old.remnant(None)));
                    Some(hidden)
                }
                None => None,
            }
        };
        let symbol = |name| Form { kind: Kind::Symbol(name), ..whole };
        let code = Vec::from_iter(code.iter().map(|form| respelled(form, &arena, &successor)));
        let list = |head: &[Form<'_>], rest: &[Form<'_>]| {
            OwnedForm::new(&whole.with_items(&[head, rest].concat()))
        };
        let head = [symbol(Name::new("defn")), symbol(name)];
        let id = self.define_from(name, remnant, list(&head, &code));
        // A `fn` that leaves types out is no `defn`. It is kept whole, and given the type that it had.
        if self.declaration(self.definition(id)).is_err()
            && let Some(ty) = remnant.ty.and_then(|ty| self.current_type(ty))
        {
            let function = list(&[symbol(Name::new("fn"))], &code);
            self.define_from(name, remnant, list(&head, &[function.to_form(&arena)]));
            let signature = Signature::of_type(ty, whole.span.position)?;
            self.definition(id).declaration.set(Arc::new(Declaration::Function(signature)));
        }
        Some(id)
    }

    fn define_from(&mut self, name: Name, remnant: &Remnant, form: OwnedForm) -> DefId {
        let expansions = remnant.origin.expansions().into();
        let generated = Some(Arc::new(Generated { form, expansions, pass: 0, seed: None }));
        let origin = Origin { generated, ..remnant.origin.clone() };
        let id = self.number(remnant.module, name, false);
        let definition = Definition::new(id, remnant.module, name, DefKind::Function, origin);
        self.define(definition, std::iter::empty(), &mut Batch::default());
        id
    }
}
