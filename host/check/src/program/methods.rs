//! The table of methods, and what a live program has asked of it.
//!
//! A method is a function that no code can name. Its name is made from its generic's and from its
//! parameters' types, as in `area[Circle]`, so sending it again replaces it.
//!
//! A call depends on methods that do not exist yet. So each distinct question, a generic's name and
//! the arguments' types, gets a key of its own, and a method that comes or goes outdates the keys
//! whose answers it could change.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, RwLock};

use flan_syntax::{Bump, Diagnostic, Form, Kind, Name, Position, Spelling};
use rustc_hash::FxHashMap;

use super::declare::Pending;
use super::forms::rewritten;
use super::observation::test_key;
use super::{DefId, Definition, Key, Mode, ModuleId, Program};
use crate::body::may_fit;
use crate::declaration::after_name;
use crate::type_patterns::is_more_specific;
use crate::{Declaration, Errors, Type, TypeKind, TypeList};

/// The built-in operators that can have methods.
pub(crate) const OPERATORS: [&str; 5] = ["+", "-", "*", "/", "<"];
/// The head, the name, a doc string, the parameters, the result and the first form of the body.
const ITEMS_UP_TO_BODY: usize = 6;
const UNPOISONED: &str = "nothing panics under the methods' locks";

/// How calls come to a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// By its name. Whatever is not a function has this role too.
    Plain,
    /// A `defgeneric`: its calls go to its methods, or else to its body.
    Generic { has_body: bool },
    /// A `defmethod`, with its generic's name as that is written, and where.
    Method { generic: Name, written_at: Position },
    /// A `deftest`, which no code calls.
    Test,
}

impl Role {
    /// The name of a method's generic, without an import's alias.
    pub(crate) fn family(self) -> Option<Name> {
        let Self::Method { generic, .. } = self else { return None };
        Some(if let Spelling::Qualified { name, .. } = generic.spelling() { name } else { generic })
    }

    /// Whether calls that were checked against one are right for the other.
    pub(super) fn is_like(self, other: Self) -> bool {
        self == other || self.family().is_some() && self.family() == other.family()
    }
}

#[derive(Default)]
pub(super) struct Methods {
    families: FxHashMap<Name, Family>,
    has_operators: bool,
    /// Whether any code has been checked against them since the last one was defined.
    were_asked: AtomicBool,
    questions: Mutex<FxHashMap<Name, FxHashMap<Question, Key>>>,
}

/// The methods of all the generics that have one name.
#[derive(Default)]
struct Family {
    /// Every number that such a method has had.
    members: BTreeSet<DefId>,
    /// The index, and the generation of the program for which it is valid.
    index: RwLock<Option<(u64, Arc<MethodIndex>)>>,
}

/// Spares a call from trying the methods for types that it does not involve.
#[derive(Default)]
pub(crate) struct MethodIndex {
    pub all: Vec<DefId>,
    /// By each parameter's position, and what an argument there must have.
    by_parameter: FxHashMap<(usize, Requirement), Vec<DefId>>,
    /// What is wrong with the signature of a method that is left out.
    pub fault: Option<Errors>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Question {
    /// An absent type stands for an argument that could have any.
    pub arguments: TypeList,
    /// The parameters of the method that fitted them with no conversion.
    pub answer: Option<TypeList>,
}

/// Something that a parameter asks of its argument, whatever conversion lies between them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Requirement {
    /// Its type is written with this one of the users' types.
    Mentions(DefId),
    /// It has this type, to which nothing converts.
    Is(Type),
    Nothing,
}

impl Requirement {
    /// The requirements that an argument of type `ty` meets, the most selective first.
    fn met_by(ty: Type, program: &Program) -> Vec<Self> {
        let (mut requirements, mut waiting) = (Vec::new(), vec![ty]);
        while let Some(part) = waiting.pop() {
            if let (TypeKind::Nominal(nominal, _), true) = (part.kind(), program.is_own_type(part))
            {
                requirements.push(Self::Mentions(nominal.definition));
            }
            waiting.extend(part.kind().parts());
        }
        let is_plain = ty.is_number() || ty == Type::BOOL || ty == Type::STRING;
        requirements.extend(is_plain.then_some(Self::Is(ty)).into_iter().chain([Self::Nothing]));
        requirements
    }
}

impl MethodIndex {
    /// At least the methods that fit these types, in a fixed order.
    pub fn near(&self, arguments: &[Type], program: &Program) -> Vec<DefId> {
        let known = arguments.iter().enumerate().filter(|(_, ty)| !ty.is_absent());
        let lists = known.map(|(position, &ty)| {
            let requirements = Requirement::met_by(ty, program).into_iter();
            Vec::from_iter(
                requirements
                    .filter_map(|requirement| self.by_parameter.get(&(position, requirement))),
            )
        });
        let fewest = lists.min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        let mut near =
            Vec::from_iter(fewest.unwrap_or(vec![&self.all]).into_iter().flatten().copied());
        near.sort_unstable();
        near.dedup();
        near
    }
}

impl Program {
    /// Whether it is a struct, enum or union from outside the prelude.
    pub(crate) fn is_own_type(&self, ty: Type) -> bool {
        let TypeKind::Nominal(nominal, _) = ty.kind() else { return false };
        self.get(nominal.definition).is_some_and(|found| found.module != ModuleId::PRELUDE)
    }

    /// Whether an operator has, or has had, a method.
    #[inline]
    pub(crate) fn has_operator_methods(&self) -> bool {
        self.methods.has_operators
    }

    pub(super) fn enrol_method(&mut self, definition: &Definition) {
        let Some(name) = definition.role.family() else { return };
        self.methods.families.entry(name).or_default().members.insert(definition.id);
        self.methods.has_operators |= OPERATORS.contains(&name.text());
        // A live program knows which macros this outdates. A build only knows that one may have asked.
        if self.mode == Mode::Batch && std::mem::take(self.methods.were_asked.get_mut()) {
            let compiled = self.journal.macros.get_mut().expect(UNPOISONED).clone();
            compiled
                .into_iter()
                .filter_map(|id| self.get(id)?.compiled.existing())
                .for_each(|memo| memo.forget());
        }
    }

    pub(crate) fn methods_named(&self, name: Name) -> Arc<MethodIndex> {
        self.methods.were_asked.store(true, Ordering::Relaxed);
        let Some(family) = self.methods.families.get(&name) else { return Arc::default() };
        if let Some((generation, index)) = &*family.index.read().expect(UNPOISONED)
            && *generation == self.generation
        {
            return index.clone();
        }
        let mut index = MethodIndex::default();
        let members = family.members.iter().filter_map(|&id| self.get(id));
        for method in members.filter(|found| found.role.family() == Some(name)) {
            match self.declaration(method) {
                Ok(declaration) => {
                    for (position, ty) in parameters_of(declaration).into_iter().enumerate() {
                        let key = (position, Requirement::met_by(ty, self)[0]);
                        index.by_parameter.entry(key).or_default().push(method.id);
                    }
                    index.all.push(method.id);
                }
                Err(errors) => index.fault = index.fault.or(Some(errors)),
            }
        }
        let index = Arc::new(index);
        *family.index.write().expect(UNPOISONED) = Some((self.generation, index.clone()));
        index
    }

    /// What the code that asks this of the methods named `name` depends on.
    pub(crate) fn question_key(&self, name: Name, question: Question) -> Key {
        let mut questions = self.methods.questions.lock().expect(UNPOISONED);
        let asked = questions.entry(name).or_default();
        let number = asked.len();
        let key = || (ModuleId::MAIN, Name::new(&format!("{name} question {number}")));
        *asked.entry(question).or_insert_with(key)
    }

    /// The keys of the questions whose answers this method could be, or could change.
    pub(super) fn questions_for(&self, method: &Definition, declaration: &Declaration) -> Vec<Key> {
        let Some(name) = method.role.family() else { return Vec::new() };
        let parameters = parameters_of(declaration);
        let questions = self.methods.questions.lock().expect(UNPOISONED);
        let concerned = questions.get(&name).into_iter().flatten().filter(|(question, _)| {
            may_fit(&parameters, question.arguments).is_some()
                && !question.answer.is_some_and(|answer| is_more_specific(answer, &parameters))
        });
        concerned.map(|(_, &key)| key).collect()
    }
}

fn parameters_of(method: &Declaration) -> Vec<Type> {
    let Declaration::Function(signature) = method else { unreachable!("it is a function") };
    signature.parameter_types().collect()
}

impl Pending {
    /// The name and role of a function whose form starts with `head` and `name`.
    pub(super) fn function_role(
        &self,
        head: &Form<'_>,
        name: &Form<'_>,
    ) -> Result<(Name, Role), Box<Diagnostic>> {
        let head = head.symbol().map_or("", Name::text).trim_end_matches('-');
        if head == "deftest" {
            return Ok((test_key(self.plain_name(name)?), Role::Test));
        }
        if !matches!(head, "defgeneric" | "defmethod") {
            return Ok((self.plain_name(name)?, Role::Plain));
        }
        let arena = Bump::new();
        let items = self.origin.first_items(ITEMS_UP_TO_BODY, &arena);
        let parts = items.map_or(&[][..], after_name);
        if head == "defgeneric" {
            return Ok((self.plain_name(name)?, Role::Generic { has_body: parts.len() > 2 }));
        }
        // With a `/`, its symbol could be that of a method in the imported module.
        let (generic, stem) = match name.symbol().map(|it| (it, it.spelling())) {
            Some((generic, Spelling::Qualified { module, name })) => {
                (generic, format!("{module}:{name}"))
            }
            _ => self.plain_name(name).map(|name| (name, name.to_string()))?,
        };
        let parameters = parts.first().and_then(Form::vector).unwrap_or_default();
        let name_with_types = Name::new(&format!("{stem}[{}]", types_text(parameters, &arena)));
        Ok((name_with_types, Role::Method { generic, written_at: name.span.position }))
    }
}

/// The types in `[name Type ...]`, with their variables numbered, so that renaming one changes
/// nothing.
fn types_text<'a>(parameters: &[Form<'a>], arena: &'a Bump) -> String {
    let variables = RefCell::new(Vec::new());
    let numbered = |form: Form<'a>| {
        let Some(name) = form.symbol().filter(|it| it.spelling() == Spelling::Variable) else {
            return form;
        };
        let mut variables = variables.borrow_mut();
        let index = variables.iter().position(|&known| known == name).unwrap_or_else(|| {
            variables.push(name);
            variables.len() - 1
        });
        Form { kind: Kind::Symbol(Name::new(&format!("${}", index + 1))), ..form }
    };
    let types = parameters.iter().skip(1).step_by(2);
    Vec::from_iter(types.map(|ty| rewritten(ty, arena, &numbered).to_string())).join(" ")
}
