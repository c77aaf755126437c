//! The typed tree: what the checker hands to lowering. It holds no names to look up, no macros, no
//! type variables and no implicit conversions.

mod resumable;

use flan_runtime::abi::Spec;
use flan_syntax::{Diagnostic, Name, Position};

pub use self::resumable::{Callback, Resumption};
use crate::{Constant, DefId, Field, Type, TypeKind, TypeList};

/// A definition, with the types for its variables if it is generic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instance {
    pub definition: DefId,
    pub arguments: TypeList,
}

impl From<DefId> for Instance {
    fn from(definition: DefId) -> Self {
        Self { definition, arguments: &[] }
    }
}

/// The outcome of checking one instance.
pub struct Analysis<'a> {
    /// Absent after an error, and for a definition that has no code or storage.
    pub body: Option<Body<'a>>,
    /// The functions and globals that it mentions, in order, with repeats.
    pub uses: Vec<(Instance, Position)>,
    pub errors: Vec<Diagnostic>,
}

pub struct Body<'a> {
    /// For a global, its initialiser.
    pub code: Function<'a>,
    pub locals: Vec<Local>,
    /// A global's first value, if it is known without running anything.
    pub constant: Option<Constant>,
    pub mentions: crate::Mentions,
}

#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub parameters: &'a [LocalId],
    pub result: Type,
    pub body: Node<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalId(pub u32);

impl LocalId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy)]
pub struct Local {
    /// Absent for `_` and for the checker's own temporaries.
    pub name: Option<Name>,
    pub ty: Type,
    pub writable: bool,
    pub assigned: bool,
    pub address_taken: bool,
    /// It is used by code that is lowered to another function.
    pub captured: bool,
}

pub type Node<'a> = &'a Expr<'a>;

/// Where a node of type `()` takes its value from a child, the child may have any type, and its
/// value is dropped. Any child may have the type that never gives a value.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    pub kind: ExprKind<'a>,
    pub ty: Type,
    pub position: Position,
}

impl<'a> Expr<'a> {
    /// The value whose own bytes hold this one: what is left without fields and Array elements.
    pub fn root(&self) -> &Self {
        match self.kind {
            ExprKind::Field(whole, _) => whole.root(),
            ExprKind::Index(array, _) if matches!(array.ty.kind(), TypeKind::Array(..)) => {
                array.root()
            }
            _ => self,
        }
    }

    /// What it points to or views, if it is an implicit conversion.
    pub fn implicit_place(&self) -> Option<Node<'a>> {
        let ExprKind::Implicit(conversion) = self.kind else { return None };
        match conversion.kind {
            ExprKind::Address(of) | ExprKind::Slice { of, .. } => Some(of),
            _ => unreachable!("a conversion is an address or a slice"),
        }
    }

    /// Visits each implicit conversion that may give its value, or with `in_parts` a field or an
    /// element of it too. Each comes with where it goes, counted from `offset`.
    pub fn each_implicit(
        &'a self,
        in_parts: bool,
        offset: u32,
        visit: &mut impl FnMut(Node<'a>, u32),
    ) {
        self.each_source(in_parts, offset, &mut |source, offset| {
            if let ExprKind::Implicit(_) = source.kind {
                visit(source, offset);
            }
        });
    }

    /// As [`Self::each_implicit`], but visits every node that a branch, a block or a literal only
    /// passes on, unless it is a number.
    pub fn each_source(
        &'a self,
        in_parts: bool,
        offset: u32,
        visit: &mut impl FnMut(Node<'a>, u32),
    ) {
        if self.ty.is_number() || self.ty.size() == 0 {
            return;
        }
        let mut within = |part: Node<'a>, at| part.each_source(in_parts, offset + at, visit);
        match self.kind {
            ExprKind::Block(&[.., last])
            | ExprKind::HandlerBind(_, last)
            | ExprKind::WithArena(_, last) => within(last, 0),
            ExprKind::If(arms, otherwise) => {
                arms.iter().map(|arm| arm.1).chain([otherwise]).for_each(|arm| within(arm, 0));
            }
            ExprKind::Match(_, arms) => arms.iter().for_each(|arm| within(arm.1, 0)),
            ExprKind::Catch(body, clauses) => {
                clauses
                    .iter()
                    .map(|clause| clause.body)
                    .chain([body])
                    .for_each(|arm| within(arm, 0));
            }
            ExprKind::Aggregate { fields, .. } if in_parts => {
                fields.iter().for_each(|(field, value)| within(value, field.offset));
            }
            ExprKind::Array(items) if in_parts => {
                items
                    .iter()
                    .zip(0..)
                    .for_each(|(item, index)| within(item, index * item.ty.size()));
            }
            _ => visit(self, offset),
        }
    }

    /// Whether it names storage, or part of another value, rather than computing a value.
    #[inline]
    pub fn is_place(&self) -> bool {
        use ExprKind::{CGlobal, Deref, Field, Global, Index, Local};
        matches!(self.kind, Local(_) | Global(_) | CGlobal(_) | Field(..) | Deref(_) | Index(..))
    }
}

#[derive(Clone, Copy)]
pub enum ExprKind<'a> {
    /// All-zero bytes of any type.
    Zero,
    /// A number, bool, pointer or enum without payloads, zero-extended.
    Bits(u64),
    /// A string, or by its type a pointer to one that ends in NUL.
    Str(&'a [u8]),
    /// A struct, a union, or with a tag an enum. Fields that are not given are zero.
    Aggregate {
        tag: Option<u64>,
        fields: &'a [(&'static Field, Node<'a>)],
    },
    Array(&'a [Node<'a>]),

    // Places.
    Local(LocalId),
    Global(DefId),
    CGlobal(Name),
    Field(Node<'a>, &'static Field),
    Deref(Node<'a>),
    /// An element of an Array, Vec, slice or string. The index is an `i64`.
    Index(Node<'a>, Node<'a>),

    /// The address of a place, or of a temporary copy of any other value.
    Address(Node<'a>),
    /// The `Address` or whole `Slice` of an implicit conversion. As an operand, it points to where
    /// its place is once the later operands have been evaluated.
    Implicit(Node<'a>),
    PointerAdd(Node<'a>, Node<'a>),
    Len(Node<'a>),
    /// Part of a sequence, as a slice or string. A missing bound is the sequence's own.
    Slice {
        of: Node<'a>,
        from: Option<Node<'a>>,
        to: Option<Node<'a>>,
    },
    View {
        pointer: Node<'a>,
        len: Node<'a>,
    },
    New(Node<'a>),
    Alloc(Node<'a>),
    /// Of a pointer, slice, string, Callback or Coroutine.
    Free(Node<'a>),

    Unary(Unary, Node<'a>),
    /// The first operand, combined with each of the rest in turn.
    Binary(Binary, &'a [Node<'a>]),
    /// Each operand against the next. All are evaluated.
    Compare(Comparison, &'a [Node<'a>]),
    /// Between numbers, or from a bool or an enum without payloads.
    Convert(Node<'a>),
    /// What only a Simd has. The operators above work on each of its lanes too.
    Lanewise(Lanewise<'a>, &'a [Node<'a>]),
    /// The same bytes as another type.
    Reinterpret(Node<'a>),
    /// The fingerprint of a Map's key.
    Hash(Node<'a>),

    Call(Callee<'a>, &'a [Node<'a>]),
    /// A function as a Fn or, by its type, a Closure.
    Function(Instance),
    CFunction(Name),
    /// A `fn`, as a Fn or a Closure.
    Lambda(&'a Function<'a>),
    /// Of a Fn or a Callback.
    FnToClosure(Node<'a>),
    Callback(&'a Callback<'a>),
    /// In a callback, a pointer to its copy of a local, which is the one at that index.
    Captured {
        local: LocalId,
        index: u32,
    },
    /// A Fn or a Callback, and its arguments.
    Coroutine(Node<'a>, &'a [Node<'a>]),
    Yield,
    Resumption(&'a Resumption<'a>),

    /// A scope. Its value is that of its last statement.
    Block(&'a [Node<'a>]),
    /// Only a statement of a block. The local lasts to the block's end.
    Let(LocalId, Node<'a>),
    /// Likewise, but the local is what a pointer points to.
    Alias(LocalId, Node<'a>),
    /// Only a statement of a block.
    Defer(Node<'a>),
    Set(Node<'a>, Node<'a>),
    /// `+=` and its like.
    Combine(Binary, Node<'a>, Node<'a>),
    Update(&'a Update<'a>),
    /// The result of the first arm whose condition holds, or else the last node.
    If(&'a [(Node<'a>, Node<'a>)], Node<'a>),
    And(&'a [Node<'a>]),
    Or(&'a [Node<'a>]),
    Match(Node<'a>, &'a [(Pattern<'a>, Node<'a>)]),
    Loop(&'a Loop<'a>),
    Break(LoopId),
    Continue(LoopId),
    Return(Node<'a>),

    Signal(Node<'a>),
    Error(Node<'a>),
    /// An error with the condition, unless the test holds.
    Require {
        test: Node<'a>,
        condition: Node<'a>,
    },
    RequireBounds {
        test: Node<'a>,
        index: Node<'a>,
        len: Node<'a>,
    },
    /// A call of a C function that is made only if the test holds, which is rare.
    Rarely {
        test: Node<'a>,
        symbol: Name,
        arguments: &'a [Node<'a>],
    },
    /// Each handler takes the condition that it is for.
    HandlerBind(&'a [Function<'a>], Node<'a>),
    /// `handler-case`, whose clauses have no name, or `restart-case`.
    Catch(Node<'a>, &'a [Clause<'a>]),
    InvokeRestart(Name, &'a [Node<'a>]),
    WithArena(Node<'a>, Node<'a>),

    Write(&'a Write<'a>),
    /// A template, with a slice of Forms for each of its holes.
    Quote(&'a [u8], &'a [Node<'a>]),
    FrameBoundary,
    Reentry(Reentry<'a>),
    /// The position of the user's call that led here.
    Site,
    IsLive,
    /// The word that the runtime allocates values of this type by.
    Element(Type),
}

/// The steps by which a live function's frame gets to the place where an earlier one waited. Only
/// lowering makes these.
#[derive(Clone, Copy)]
pub enum Reentry<'a> {
    /// The number of the place that the frame is to go to, or 0.
    Target,
    /// A pointer to the value that the earlier frame had for a local, or nil.
    Carried(LocalId),
    /// Whether the callee's earlier frame lacked the parameter with this index.
    IsNewParameter(u32),
    /// The frame has got there. Gives its target from now on.
    Arrive,
    /// The frame cannot get there.
    Lost,
    /// A call that can wait, with its number.
    Place(u32, Node<'a>),
}

#[derive(Clone, Copy)]
pub enum Callee<'a> {
    Function(Instance),
    C {
        symbol: Name,
        variadic: bool,
    },
    /// A Fn, a Closure or a Callback.
    Value(Node<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Negate,
    Not,
    BitNot,
    Abs,
    Popcount,
    Sqrt,
    Floor,
    Ceil,
}

#[derive(Clone, Copy)]
pub enum Lanewise<'a> {
    /// A number, in every lane.
    Spread,
    /// A mask: -1 in each lane where it holds of two Simds, and 0 in the others.
    Compare(Comparison),
    /// The second operand's lane where the first's has its top bit set, or else the third's.
    Select,
    /// These lanes of one Simd, or of two end to end.
    Shuffle(&'a [u32]),
    /// A `u32` with the top bit of each lane.
    SignBits,
    /// The first lane, combined with each of the rest in turn.
    Reduce(Binary),
}

/// A shift's count has any integer type. All other operands have the result's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    /// Not all are equal.
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// Evaluates the place's operands, runs `setup`, reads the place into `current`, evaluates
/// `value`, and writes that to the place.
pub struct Update<'a> {
    pub place: Node<'a>,
    pub setup: &'a [Node<'a>],
    pub current: LocalId,
    pub value: Node<'a>,
}

#[derive(Clone, Copy)]
pub enum Pattern<'a> {
    Any,
    Bind(LocalId),
    /// Binds a pointer to this part of the subject, which is a place in memory.
    Address(LocalId),
    Bits(u64),
    Str(&'a [u8]),
    /// What `=` finds equal to a constant whose value cannot be written as a pattern.
    Equal(Node<'a>),
    /// One pattern for each of the variant's fields.
    Variant(&'static crate::Variant, &'a [Pattern<'a>]),
    /// One pattern for each field of a struct or a tuple, or for each element of an Array.
    Parts(&'a [Field], &'a [Pattern<'a>]),
    /// A pointer that is not nil, with a pattern for what it points to, as if that were its one field.
    Pointee(&'a Field, &'a Pattern<'a>),
    Or(&'a [Pattern<'a>]),
}

impl Pattern<'_> {
    /// Whether it fits any value without looking at it.
    pub fn is_wild(&self) -> bool {
        matches!(self, Self::Any | Self::Bind(_) | Self::Address(_))
    }

    /// Whether it points into its subject's own bytes.
    pub fn takes_address(&self) -> bool {
        match self {
            Self::Address(_) => true,
            Self::Variant(_, inner) | Self::Parts(_, inner) | Self::Or(inner) => {
                inner.iter().any(Self::takes_address)
            }
            Self::Any
            | Self::Bind(_)
            | Self::Bits(_)
            | Self::Str(_)
            | Self::Equal(_)
            | Self::Pointee(..) => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoopId(pub u32);

pub struct Loop<'a> {
    pub id: LoopId,
    pub kind: LoopKind<'a>,
    pub body: Node<'a>,
    /// The locals from outside the loop that it assigns.
    pub assigned: &'a [LocalId],
}

pub enum LoopKind<'a> {
    While(Node<'a>),
    /// The step, of any integer type, is 1 if absent.
    Range {
        variable: LocalId,
        from: Node<'a>,
        to: Node<'a>,
        step: Option<Node<'a>>,
    },
    Each {
        sequence: Node<'a>,
        index: Option<LocalId>,
        element: LocalId,
        /// The local points to the element, and is not a copy.
        by_address: bool,
    },
    /// Binds the key and the value of each entry of a Map. If the body might remove keys, `cursor`
    /// points to the prelude's `MapCursor`, which then counts the turns.
    Entries {
        map: Node<'a>,
        bindings: [LocalId; 2],
        /// The second local points to the value, and is not a copy.
        by_address: bool,
        cursor: Option<LocalId>,
    },
}

pub struct Clause<'a> {
    pub restart: Option<Name>,
    pub parameters: &'a [LocalId],
    pub body: Node<'a>,
}

pub struct Write<'a> {
    pub sink: Sink<'a>,
    /// All are evaluated before anything is written.
    pub arguments: &'a [Node<'a>],
    pub pieces: &'a [Piece<'a>],
}

#[derive(Clone, Copy)]
pub enum Sink<'a> {
    Stdout,
    Stderr,
    /// A pointer to a `(Vec u8)`.
    Buffer(Node<'a>),
    /// The node's value is the text.
    NewString,
}

#[derive(Clone, Copy)]
pub enum Piece<'a> {
    Text(&'a [u8]),
    /// Indices into the arguments. A width or precision given so is an `i64`.
    Value {
        argument: usize,
        spec: Spec,
        width: Option<usize>,
        precision: Option<usize>,
    },
}
