//! Compiles a request's expressions among locals that are not their own: a frame's, and `*1`.

use std::fmt;
use std::sync::Arc;

use flan_check::tree::Instance;
use flan_check::{
    Batch, Declaration, Limit, ModuleId, OuterLocal, OuterSource, Refusal, Surroundings, Type,
};
use flan_runtime::agent::{FrameScope, MAX_KEPT_BYTES, Reach, ScopedLocal};
use flan_runtime::storage::TypeId;
use flan_syntax::{FileId, Name, Spelling};

use super::Live;
use super::stale::holds_pointer;

/// The names of the last values, latest first.
pub const RECENT_NAMES: [&str; 3] = ["*1", "*2", "*3"];

/// What a request's expressions see besides the program.
#[derive(Clone, Default)]
pub struct Scope {
    pub frame: Option<FrameScope>,
    /// Whether the frame's locals are found afresh each time, as a watch's are.
    pub is_watched: bool,
    /// Latest first. It is absent if the code cannot mean them.
    pub recent: Option<Vec<RecentValue>>,
    /// Whether the program must be told of the types of the values.
    pub describes_values: bool,
}

/// The type that an expression's value had when it was compiled.
#[derive(Clone, Copy)]
pub struct ValueType {
    ty: Type,
    pub id: TypeId,
    /// See [`Live::upheavals`].
    upheavals: u64,
}

impl ValueType {
    pub fn is_unit(self) -> bool {
        self.ty == Type::UNIT
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ty.fmt(formatter)
    }
}

#[derive(Clone)]
pub struct RecentValue {
    pub ty: ValueType,
    /// Absent if it was too large to keep.
    pub bytes: Option<Vec<u8>>,
}

fn refusal(message: String, hint: impl Into<String>) -> Refusal {
    Refusal { message, hint: hint.into() }
}

fn unusable(name: Name, why: Refusal) -> OuterLocal {
    let (source, limit) = (OuterSource::Bytes(Vec::new()), Some(Limit::Unusable(why)));
    OuterLocal { name, ty: Type::UNIT, source, limit }
}

impl Live {
    /// Gives the next change that is staged this scope.
    pub fn look_from(&mut self, scope: Scope) {
        self.scope = scope;
    }

    pub(super) fn value_type(&self, ty: Type) -> ValueType {
        ValueType { ty, id: self.fingerprints.id(ty), upheavals: self.upheavals }
    }

    /// The module that the code of the scope's frame is from.
    pub(super) fn module_of_frame(&self) -> Option<ModuleId> {
        let file = FileId(self.scope.frame.as_ref()?.file);
        self.program.module_of(file).filter(|_| self.program.is_in_use(file))
    }

    /// Puts a request's expressions in the scope. Names that the frame's module lacks are sought in `own`.
    pub(super) fn surround(&self, batch: &mut Batch, own: ModuleId) {
        let Scope { frame, recent, .. } = &self.scope;
        if frame.is_none() && recent.is_none() {
            return;
        }
        let mut locals = Vec::new();
        if let Some(recent) = recent {
            let names = RECENT_NAMES.into_iter().map(Name::new).enumerate();
            let names = names.filter(|&(_, name)| self.program.resolve(own, name).is_none());
            locals.extend(names.map(|(age, name)| self.recent_local(name, recent.get(age))));
        }
        let of_frame = frame.iter().flat_map(|frame| frame.locals.iter().enumerate());
        locals.extend(of_frame.filter_map(|(index, local)| self.frame_local(index, local)));
        let variables = frame.as_ref().and_then(|frame| self.variables_of(&frame.function));
        let outer = Arc::new(Surroundings { locals, variables: variables.unwrap_or_default() });
        for expression in batch.forms.iter_mut().flat_map(|form| &mut form.expressions) {
            (expression.surroundings, expression.module) = (Some(outer.clone()), own);
        }
    }

    /// The type that had this id, if its layout is still that.
    fn unchanged(&self, ty: Type, id: TypeId) -> Option<Type> {
        let now = self.current_layout(ty)?;
        (self.fingerprints.id(now) == id).then_some(now)
    }

    fn recent_local(&self, name: Name, value: Option<&RecentValue>) -> OuterLocal {
        let again = |why: &str| {
            let hint = "evaluate its expression again, or keep the value in a `defvar`";
            unusable(name, refusal(format!("`{name}` {why}"), hint))
        };
        let Some(RecentValue { ty: then, bytes }) = value else {
            let hint = "`*1`, `*2` and `*3` are the last values of earlier requests, other than ()";
            return unusable(name, refusal(format!("`{name}` has no value yet"), hint));
        };
        match (self.unchanged(then.ty, then.id), bytes) {
            (None, _) => again(&format!("is a {then} from before that type changed")),
            (Some(ty), _) if holds_pointer(ty) && then.upheavals != self.upheavals => {
                again("may point to something that has moved since")
            }
            (_, None) => {
                again(&format!("was not kept, since it is over {} KiB", MAX_KEPT_BYTES >> 10))
            }
            (Some(ty), Some(bytes)) => {
                let hint = format!("to change a copy of it, write (let [it {name}] ...)");
                let why = refusal(format!("`{name}` is a read-only copy of a value"), hint);
                let (source, limit) =
                    (OuterSource::Bytes(bytes.clone()), Some(Limit::Unwritable(why)));
                OuterLocal { name, ty, source, limit }
            }
        }
    }

    /// None if it is the whole of a parameter that is taken apart, which has no name to be called by.
    fn frame_local(&self, index: usize, local: &ScopedLocal) -> Option<OuterLocal> {
        let name = Some(Name::new(&local.name))
            .filter(|name| name.spelling() == Spelling::Plain && !local.name.starts_with('['))?;
        let known = self.installed.types.get(local.ty);
        let Some(ty) = known.and_then(|ty| self.unchanged(ty, local.ty)) else {
            let message = format!("the type of `{name}` has changed since this frame was compiled");
            return Some(unusable(
                name,
                refusal(message, "listing the frame's locals still shows it"),
            ));
        };
        let limit = match local.reach {
            Reach::Assignable => None,
            Reach::ReadOnly => Some(Limit::ReadOnly),
            Reach::InRegisters => Some(Limit::Unwritable(refusal(
                format!(
                    "`{}` keeps `{name}` in a register here, and would not see it change",
                    local.function
                ),
                format!(
                    "to point to a copy, write (let [{name} {name}] ...); \
                     under `flan dev --debug` every `let` can be assigned"
                ),
            ))),
            Reach::Unknown => Some(Limit::Unusable(refusal(
                format!("the value of `{name}` is unknown, since the loop that failed assigns it"),
                "under `flan dev --debug` it is known",
            ))),
        };
        let source = match self.scope.is_watched {
            true => OuterSource::Watched(index),
            false => OuterSource::Address(local.address),
        };
        Some(OuterLocal { name, ty, source, limit })
    }

    /// The types for the variables of the generic's instance that a frame is in.
    fn variables_of(&self, frame: &str) -> Option<Vec<(Name, Type)>> {
        frame.ends_with('>').then_some(())?;
        let (lowering, name) = (self.lowering(), frame.split_once(" in ").map_or(frame, |it| it.1));
        let generics =
            self.installed.instances.iter().filter(|&(&id, _)| self.program.get(id).is_some());
        let mut instances = generics.flat_map(|(&definition, all)| {
            all.iter().map(move |&arguments| Instance { definition, arguments })
        });
        let instance = instances.find(|&it| lowering.shown_name(it) == name)?;
        let generic = self.program.definition(instance.definition);
        let Ok(Declaration::Function(signature)) = self.program.declaration(generic) else {
            return None;
        };
        let pairs = signature.variables.iter().zip(instance.arguments);
        pairs.map(|(&name, &ty)| Some((name, self.program.current_type(ty)?))).collect()
    }
}
