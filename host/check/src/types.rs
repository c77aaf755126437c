//! Interned types. Equal types are one pointer, for the life of the process.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicBool;
use std::sync::{LazyLock, OnceLock, RwLock};

use flan_syntax::Name;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::DefId;
use crate::layout::Layout;

#[derive(Clone, Copy)]
pub struct Type(pub(crate) &'static TypeData);

pub(crate) struct TypeData {
    kind: TypeKind,
    /// How many types it is written with. Limiting it stops types that grow for ever.
    weight: u32,
    has_variables: bool,
    pub layout: OnceLock<Layout>,
    /// It is laid out, and so is every type that it holds or points to.
    pub complete: AtomicBool,
    pointer: OnceLock<Type>,
    slice: OnceLock<Type>,
}

pub type TypeList = &'static [Type];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TypeKind {
    Unit,
    /// The type of what never gives a value. It fits anywhere.
    Never,
    /// The type of what has already been reported as wrong.
    Error,
    Bool,
    Int(Integer),
    /// The width in bits.
    Float(u8),
    String,
    Array(u64, Type),
    Slice(Type),
    Ptr(Type),
    Fn(TypeList, Type),
    Closure(TypeList, Type),
    Callback(TypeList, Type),
    Nominal(&'static Nominal, TypeList),
    /// `$t` in a declaration. In an expected type it is a part that is not known yet.
    Variable(Name),
    /// What a size variable stands for. It is only ever an argument, and no value has it.
    Size(u64),
    /// `(Array $n T)` while `$n` is not known.
    ArrayOf(Type, Type),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Integer {
    pub bits: u8,
    pub signed: bool,
}

impl Integer {
    pub fn min(self) -> i128 {
        if self.signed { -(1 << (self.bits - 1)) } else { 0 }
    }

    pub fn max(self) -> i128 {
        (1 << (self.bits - u8::from(self.signed))) - 1
    }

    pub fn holds(self, value: i128) -> bool {
        (self.min()..=self.max()).contains(&value)
    }

    /// The low bits of `value`, zero-extended.
    pub fn wrap(self, value: i128) -> u64 {
        value as u64 & (u64::MAX >> (64 - self.bits))
    }

    /// The inverse of [`Self::wrap`].
    pub fn value(self, bits: u64) -> i128 {
        let value = i128::from(bits);
        if value > self.max() { value - (1 << self.bits) } else { value }
    }
}

/// One version of a struct, enum or union. Redefining it makes another, and so another type.
pub struct Nominal {
    pub name: Name,
    /// The name with its module, which is unique in a program.
    pub qualified: String,
    pub definition: DefId,
    pub parameters: Box<[Name]>,
    pub known: Option<Known>,
}

/// The prelude's types that the compiler has rules for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    Option,
    Vec,
    Map,
    Arena,
    Simd,
    Coroutine,
    Form,
}

impl Nominal {
    /// Whether it is the prelude's `Tuple`, which takes any number of arguments.
    pub fn is_tuple(&self) -> bool {
        self.qualified == flan_runtime::abi::TUPLE
    }
}

impl PartialEq for Nominal {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Nominal {}

impl Hash for Nominal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

macro_rules! primitives {
    ($($name:ident = $kind:expr;)*) => {
        impl Type {
            $(pub const $name: Type = {
                static DATA: TypeData = TypeData::new($kind, 1, false, true);
                Type(&DATA)
            };)*
        }
    };
}

const fn int(bits: u8, signed: bool) -> TypeKind {
    TypeKind::Int(Integer { bits, signed })
}

primitives! {
    UNIT = TypeKind::Unit;
    NEVER = TypeKind::Never;
    ERROR = TypeKind::Error;
    BOOL = TypeKind::Bool;
    STRING = TypeKind::String;
    I8 = int(8, true);
    I16 = int(16, true);
    I32 = int(32, true);
    I64 = int(64, true);
    U8 = int(8, false);
    U16 = int(16, false);
    U32 = int(32, false);
    U64 = int(64, false);
    F32 = TypeKind::Float(32);
    F64 = TypeKind::Float(64);
}

impl TypeData {
    const fn new(kind: TypeKind, weight: u32, has_variables: bool, complete: bool) -> Self {
        Self {
            kind,
            weight,
            has_variables,
            layout: OnceLock::new(),
            complete: AtomicBool::new(complete),
            pointer: OnceLock::new(),
            slice: OnceLock::new(),
        }
    }
}

static TYPES: LazyLock<RwLock<FxHashMap<TypeKind, Type>>> = LazyLock::new(RwLock::default);
static LISTS: LazyLock<RwLock<FxHashSet<TypeList>>> = LazyLock::new(RwLock::default);
const UNPOISONED: &str = "interning does not panic";

impl TypeKind {
    /// The types that it is written with.
    pub fn parts(self) -> impl Iterator<Item = Type> {
        let size = if let Self::ArrayOf(size, _) = self { Some(size) } else { None };
        let (list, last): (TypeList, _) = match self {
            Self::Array(_, element)
            | Self::ArrayOf(_, element)
            | Self::Slice(element)
            | Self::Ptr(element) => (&[], Some(element)),
            Self::Fn(parameters, result)
            | Self::Closure(parameters, result)
            | Self::Callback(parameters, result) => (parameters, Some(result)),
            Self::Nominal(_, arguments) => (arguments, None),
            Self::Unit
            | Self::Never
            | Self::Error
            | Self::Bool
            | Self::Int(_)
            | Self::Float(_)
            | Self::String
            | Self::Variable(_)
            | Self::Size(_) => (&[], None),
        };
        list.iter().copied().chain(size).chain(last)
    }

    /// The same kind of type, written with other parts.
    pub(crate) fn with_parts(self, parts: &[Type]) -> Self {
        let Some((&last, others)) = parts.split_last() else { return self };
        match self {
            Self::Array(count, _) => Self::Array(count, last),
            Self::ArrayOf(..) => match parts[0].kind() {
                Self::Size(count) => Self::Array(count, last),
                _ => Self::ArrayOf(parts[0], last),
            },
            Self::Slice(_) => Self::Slice(last),
            Self::Ptr(_) => Self::Ptr(last),
            Self::Fn(..) => Self::Fn(Type::list(others), last),
            Self::Closure(..) => Self::Closure(Type::list(others), last),
            Self::Callback(..) => Self::Callback(Type::list(others), last),
            Self::Nominal(nominal, _) => Self::Nominal(nominal, Type::list(parts)),
            Self::Unit
            | Self::Never
            | Self::Error
            | Self::Bool
            | Self::Int(_)
            | Self::Float(_)
            | Self::String
            | Self::Variable(_)
            | Self::Size(_) => self,
        }
    }
}

impl Type {
    /// Interns a type that is not one of the constants.
    pub(crate) fn new(kind: TypeKind) -> Self {
        if let Some(&known) = TYPES.read().expect(UNPOISONED).get(&kind) {
            return known;
        }
        let weight = kind.parts().fold(1, |sum: u32, part| sum.saturating_add(part.0.weight));
        let has_variables =
            matches!(kind, TypeKind::Variable(_)) || kind.parts().any(Type::has_variables);
        let data = || Box::leak(Box::new(TypeData::new(kind, weight, has_variables, false)));
        *TYPES.write().expect(UNPOISONED).entry(kind).or_insert_with(|| Type(data()))
    }

    pub fn list(types: &[Type]) -> TypeList {
        if types.is_empty() {
            return &[];
        }
        if let Some(&known) = LISTS.read().expect(UNPOISONED).get(types) {
            return known;
        }
        let list: TypeList = types.to_vec().leak();
        LISTS.write().expect(UNPOISONED).insert(list);
        list
    }

    pub fn pointer(self) -> Self {
        *self.0.pointer.get_or_init(|| Self::new(TypeKind::Ptr(self)))
    }

    pub fn slice(self) -> Self {
        *self.0.slice.get_or_init(|| Self::new(TypeKind::Slice(self)))
    }

    #[inline]
    pub fn kind(self) -> TypeKind {
        self.0.kind
    }

    pub(crate) fn weight(self) -> u32 {
        self.0.weight
    }

    pub fn has_variables(self) -> bool {
        self.0.has_variables
    }

    #[inline]
    pub fn integer(self) -> Option<Integer> {
        if let TypeKind::Int(integer) = self.0.kind { Some(integer) } else { None }
    }

    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self.0.kind, TypeKind::Float(_))
    }

    #[inline]
    pub fn is_number(self) -> bool {
        matches!(self.0.kind, TypeKind::Int(_) | TypeKind::Float(_))
    }

    pub fn is_signed(self) -> bool {
        self.integer().is_some_and(|integer| integer.signed)
    }

    /// Whether no value of it ever exists, so that nothing about it is worth an error.
    #[inline]
    pub(crate) fn is_absent(self) -> bool {
        matches!(self.0.kind, TypeKind::Never | TypeKind::Error)
    }

    pub fn pointee(self) -> Option<Self> {
        if let TypeKind::Ptr(pointee) = self.0.kind { Some(pointee) } else { None }
    }

    /// What it points to, or else itself.
    pub(crate) fn without_pointer(self) -> Self {
        self.pointee().unwrap_or(self)
    }

    pub fn known(self) -> Option<Known> {
        if let TypeKind::Nominal(nominal, _) = self.0.kind { nominal.known } else { None }
    }

    /// The parameters and result of a Fn, a Closure or a Callback.
    pub fn callable(self) -> Option<(TypeList, Type)> {
        match self.0.kind {
            TypeKind::Fn(parameters, result)
            | TypeKind::Closure(parameters, result)
            | TypeKind::Callback(parameters, result) => Some((parameters, result)),
            _ => None,
        }
    }

    pub fn is_size(self) -> bool {
        matches!(self.0.kind, TypeKind::Size(_))
    }

    pub fn is_callback(self) -> bool {
        matches!(self.0.kind, TypeKind::Callback(..))
    }

    pub fn is_closure(self) -> bool {
        matches!(self.0.kind, TypeKind::Closure(..))
    }

    /// The element type of an Array, slice, Vec or string.
    pub fn element(self) -> Option<Self> {
        match self.0.kind {
            TypeKind::Array(_, element)
            | TypeKind::ArrayOf(_, element)
            | TypeKind::Slice(element) => Some(element),
            TypeKind::String => Some(Self::U8),
            TypeKind::Nominal(Nominal { known: Some(Known::Vec), .. }, [element]) => Some(*element),
            _ => None,
        }
    }

    /// Its variables, with repeats.
    pub(crate) fn variables(self) -> smallvec::SmallVec<[Name; 4]> {
        match self.kind() {
            TypeKind::Variable(name) => smallvec::smallvec![name],
            kind => kind.parts().flat_map(Self::variables).collect(),
        }
    }

    /// Replaces each variable that `binding` knows.
    pub(crate) fn substitute(self, binding: &impl Fn(Name) -> Option<Type>) -> Self {
        if !self.has_variables() {
            return self;
        }
        if let TypeKind::Variable(name) = self.kind() {
            return binding(name).unwrap_or(self);
        }
        let parts: smallvec::SmallVec<[_; 4]> =
            self.kind().parts().map(|part| part.substitute(binding)).collect();
        Self::new(self.kind().with_parts(&parts))
    }

    /// Replaces `variables` by the types at the same indices, as far as there are any.
    pub fn instantiate(self, variables: &[Name], types: &[Type]) -> Self {
        self.substitute(&|name| {
            types.get(variables.iter().position(|&other| other == name)?).copied()
        })
    }
}

impl PartialEq for Type {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Type {}

impl Hash for Type {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

/// The type as it is written. `{:#}` gives each name its module.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = |f: &mut fmt::Formatter<'_>, open: &str, types: &[Type], close: &str| {
            f.write_str(open)?;
            for (index, ty) in types.iter().enumerate() {
                f.write_str(if index > 0 { " " } else { "" })?;
                ty.fmt(f)?;
            }
            f.write_str(close)
        };
        match self.kind() {
            TypeKind::Unit => f.write_str("()"),
            TypeKind::Never => f.write_str("never"),
            TypeKind::Error => f.write_str("?"),
            TypeKind::Bool => f.write_str("bool"),
            TypeKind::String => f.write_str("string"),
            TypeKind::Int(Integer { bits, signed: true }) => write!(f, "i{bits}"),
            TypeKind::Int(Integer { bits, signed: false }) => write!(f, "u{bits}"),
            TypeKind::Float(bits) => write!(f, "f{bits}"),
            TypeKind::Variable(name) => f.write_str(name.text()),
            TypeKind::Array(count, element) => {
                group(f, &format!("(Array {count} "), &[element], ")")
            }
            TypeKind::ArrayOf(size, element) => group(f, "(Array ", &[size, element], ")"),
            TypeKind::Size(count) => write!(f, "{count}"),
            TypeKind::Slice(element) => group(f, "[", &[element], "]"),
            TypeKind::Ptr(pointee) => group(f, "(Ptr ", &[pointee], ")"),
            TypeKind::Fn(parameters, result)
            | TypeKind::Closure(parameters, result)
            | TypeKind::Callback(parameters, result) => {
                let open = match self {
                    _ if self.is_closure() => "(Closure [",
                    _ if self.is_callback() => "(Callback [",
                    _ => "(Fn [",
                };
                group(f, open, parameters, "]")?;
                group(f, " ", &[result], ")")
            }
            TypeKind::Nominal(nominal, arguments) => {
                let name = if f.alternate() { &nominal.qualified } else { nominal.name.text() };
                match arguments {
                    [] => f.write_str(name),
                    _ => group(f, &format!("({name} "), arguments, ")"),
                }
            }
        }
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
