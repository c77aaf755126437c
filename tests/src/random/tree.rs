//! A random program as data. Every expression has one shape, so that shrinking needs few cases.

use std::rc::Rc;

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Unit,
    Bool,
    Integer {
        bits: u32,
        signed: bool,
    },
    F32,
    F64,
    Struct(usize),
    Enum(usize),
    Array(Rc<Type>, usize),
    /// Pointers and slices are only ever bound or passed down, so none outlives what it points to.
    Pointer(Rc<Type>),
    Slice(Rc<Type>),
}

impl Type {
    pub const I64: Self = Self::Integer { bits: 64, signed: true };
    pub const I32: Self = Self::Integer { bits: 32, signed: true };
    pub const U8: Self = Self::Integer { bits: 8, signed: false };

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Integer { .. })
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Integer { .. } | Self::F32 | Self::F64)
    }

    pub fn is_reference(&self) -> bool {
        matches!(self, Self::Pointer(_) | Self::Slice(_))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Unit,
    Bool(bool),
    /// Always in the range of its type.
    Integer(i128),
    F32(f32),
    F64(f64),
    /// A struct or an array.
    Parts(Vec<Value>),
    Variant(usize, Vec<Value>),
    Pointer(Location),
    Slice(Location, std::ops::Range<usize>),
}

/// A variable's cell in the evaluator's memory, and a path into its parts.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub cell: usize,
    pub path: Vec<usize>,
}

/// Names a variable, or a loop. The globals come first.
pub type Name = usize;

#[derive(Clone, Debug)]
pub struct Expression {
    pub of: Type,
    pub kind: Kind,
    pub children: Vec<Expression>,
}

/// Each comment lists the children.
#[derive(Clone, Debug)]
pub enum Kind {
    Literal(Value),
    Zero,
    Variable(Name),
    /// The struct.
    Field(usize),
    /// The array or slice, and an index without side effects.
    Index,
    /// The pointer.
    Deref,
    /// The place.
    Address,
    /// The array, a place.
    View(std::ops::Range<usize>),
    /// The operands of the operator or built-in function of this name.
    Operator(&'static str),
    /// The operand.
    Cast,
    /// The fields or elements.
    Construct,
    /// The fields.
    Variant(usize),
    /// The arguments. An indirect call goes through a Fn in a global.
    Call {
        function: usize,
        indirect: bool,
    },
    /// The place and the value. With an operator, it is an `update`.
    Assign(Option<&'static str>),
    /// The value.
    Print,
    /// The test and both branches.
    If,
    /// The forms.
    Do,
    /// The value and the body.
    Let(Name),
    /// Both bounds and the body. The variable's name is also the label.
    For {
        name: Name,
        step: i128,
    },
    /// The array or slice, and the body.
    Each(Name),
    /// The test and the body.
    While(Name),
    /// The enum, and an arm a variant, which binds these names.
    Match(Vec<Vec<Name>>),
    /// The integer, an arm a key, and the default.
    Switch(Vec<i128>),
    Break(Name),
    Continue(Name),
    /// The value.
    Return,
    /// What is deferred, and the body.
    Defer,
    /// The body, and what stands in for it after any error. It may print which error that was.
    Try {
        reports: bool,
    },
    Raise,
    /// The body, and a handler that does not unwind: for every error, or else for [`Self::Signal`].
    Handle {
        errors: bool,
    },
    Signal,
    /// The body, and what stands in for it after a [`Self::Restart`].
    Offer,
    Restart,
    /// The body, which runs at once.
    Closure,
    /// The slice, and the body of a closure that tests its elements.
    Any(Name),
    /// Does nothing, but a dev build rewrites each function that can reach one.
    Boundary,
}

impl Expression {
    pub fn new(of: Type, kind: Kind, children: impl Into<Vec<Self>>) -> Self {
        Self { of, kind, children: children.into() }
    }

    pub fn zero(of: Type) -> Self {
        Self::new(of, Kind::Zero, [])
    }

    pub fn integer(of: &Type, value: i128) -> Self {
        Self::new(of.clone(), Kind::Literal(Value::Integer(value)), [])
    }

    /// An operator whose result has the type of its left operand.
    pub fn binary(operator: &'static str, left: Self, right: Self) -> Self {
        Self::new(left.of.clone(), Kind::Operator(operator), [left, right])
    }

    pub fn cast(self, to: Type) -> Self {
        Self::new(to, Kind::Cast, [self])
    }

    /// Calls `visit` on this expression and all inside it.
    pub fn walk(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        self.children.iter().for_each(|child| child.walk(visit));
    }
}

#[derive(Clone, Debug)]
pub struct Function {
    pub parameters: Vec<(Name, Type)>,
    pub body: Expression,
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub seed: u64,
    /// Each struct's fields.
    pub structs: Vec<Vec<Type>>,
    /// Each enum's variants' fields.
    pub enums: Vec<Vec<Vec<Type>>>,
    /// Each global's initialiser, a constant.
    pub globals: Vec<Expression>,
    /// A function calls only itself and earlier ones. The last is the entry, with no parameters.
    pub functions: Vec<Function>,
}
