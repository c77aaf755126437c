//! The names that the compiler itself defines. A file's own definitions shadow them.

use std::sync::LazyLock;

use flan_syntax::Name;
use rustc_hash::FxHashMap;

use crate::Type;
use crate::body::SimdForm;
use crate::tree::{Binary, Comparison, Unary};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Builtin {
    /// As a call, a conversion.
    Type(Type),
    Ptr,
    Array,
    FnType,
    ClosureType,
    CallbackType,
    TypeOf,

    Bool(bool),
    Nil,
    Float(f64),
    Some,
    None,

    Let,
    Do,
    If,
    When,
    Unless,
    Cond,
    And,
    Or,
    While,
    WhileLet,
    Dotimes,
    For,
    Each,
    Break,
    Continue,
    Return,
    Defer,
    Match,
    IfLet,
    WhenLet,
    Fn,
    Callback,
    Coroutine,
    Yield,
    Set,
    Assign(Binary),
    Update,
    ThreadFirst,
    ThreadLast,

    Unary(Unary),
    Binary(Binary),
    Compare(Comparison),
    /// A libm function with this many parameters.
    Maths(&'static str, u8),
    Simd(SimdForm),
    The,
    Cast,
    BitCast,
    FromInt,
    Zero,
    SizeOf,
    OffsetOf,
    Errno,
    AlignOf,
    MinOf,
    MaxOf,

    EachField,
    EachVariant,
    TypeCase,
    TypeName,
    VariantName,
    CompileError,

    Tuple,
    Embed,
    Len,
    At,
    Slice,
    SliceFrom,
    Bytes,
    Addr,
    Deref,
    PtrAdd,
    New,
    Alloc,
    Free,
    /// Calls the prelude's `<name>-vec` or `<name>-map`.
    Collection(&'static str),

    Print {
        stderr: bool,
        newline: bool,
    },
    Printf {
        stderr: bool,
    },
    Format,
    FormatTo,
    Str,

    Signal,
    Error,
    Assert,
    HandlerBind,
    HandlerCase,
    RestartCase,
    InvokeRestart,
    WithArena,
    FrameBoundary,
    Quasiquote,
    Unquote,
    Intrinsic(Intrinsic),
}

/// What only the prelude and the `std:` modules may use.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intrinsic {
    Site,
    Hash,
    IsLive,
    Element,
    At,
    Bounds,
    Require,
    Rarely,
    Atomic,
    HasThreads,
}

#[rustfmt::skip]
pub(crate) static BUILTINS: LazyLock<FxHashMap<Name, Builtin>> = LazyLock::new(|| {
    use Builtin as B;
    use SimdForm as S;
    let lanes = |name, comparison| (name, B::Simd(S::Compare(comparison)));
    let maths = |name, arity| (name, B::Maths(name, arity));
    [
        ("i8", B::Type(Type::I8)), ("i16", B::Type(Type::I16)), ("i32", B::Type(Type::I32)),
        ("i64", B::Type(Type::I64)), ("u8", B::Type(Type::U8)), ("u16", B::Type(Type::U16)),
        ("u32", B::Type(Type::U32)), ("u64", B::Type(Type::U64)), ("f32", B::Type(Type::F32)),
        ("f64", B::Type(Type::F64)), ("bool", B::Type(Type::BOOL)),
        ("string", B::Type(Type::STRING)),
        ("Ptr", B::Ptr), ("Array", B::Array), ("Fn", B::FnType), ("Closure", B::ClosureType),
        ("Callback", B::CallbackType),

        ("true", B::Bool(true)), ("false", B::Bool(false)), ("nil", B::Nil),
        ("infinity", B::Float(f64::INFINITY)), ("nan", B::Float(f64::NAN)),
        ("pi", B::Float(std::f64::consts::PI)), ("Some", B::Some), ("None", B::None),

        ("let", B::Let), ("do", B::Do), ("if", B::If), ("when", B::When), ("unless", B::Unless),
        ("cond", B::Cond), ("and", B::And), ("or", B::Or), ("while", B::While),
        ("while-let", B::WhileLet), ("dotimes", B::Dotimes), ("for", B::For), ("each", B::Each),
        ("break", B::Break), ("continue", B::Continue), ("return", B::Return), ("defer", B::Defer),
        ("match", B::Match), ("if-let", B::IfLet), ("when-let", B::WhenLet), ("fn", B::Fn),
        ("callback", B::Callback), ("coroutine", B::Coroutine), ("yield", B::Yield),
        ("set", B::Set), ("update", B::Update), ("->", B::ThreadFirst), ("->>", B::ThreadLast),
        ("+=", B::Assign(Binary::Add)), ("-=", B::Assign(Binary::Subtract)),
        ("*=", B::Assign(Binary::Multiply)), ("/=", B::Assign(Binary::Divide)),
        ("%=", B::Assign(Binary::Remainder)),

        ("+", B::Binary(Binary::Add)), ("-", B::Binary(Binary::Subtract)),
        ("*", B::Binary(Binary::Multiply)), ("/", B::Binary(Binary::Divide)),
        ("%", B::Binary(Binary::Remainder)), ("bit-and", B::Binary(Binary::And)),
        ("bit-or", B::Binary(Binary::Or)), ("bit-xor", B::Binary(Binary::Xor)),
        ("<<", B::Binary(Binary::ShiftLeft)), (">>", B::Binary(Binary::ShiftRight)),
        ("min", B::Binary(Binary::Min)), ("max", B::Binary(Binary::Max)),
        ("not", B::Unary(Unary::Not)), ("bit-not", B::Unary(Unary::BitNot)),
        ("abs", B::Unary(Unary::Abs)), ("popcount", B::Unary(Unary::Popcount)),
        ("sqrt", B::Unary(Unary::Sqrt)), ("floor", B::Unary(Unary::Floor)),
        ("ceil", B::Unary(Unary::Ceil)),
        ("=", B::Compare(Comparison::Equal)), ("!=", B::Compare(Comparison::NotEqual)),
        ("<", B::Compare(Comparison::Less)), ("<=", B::Compare(Comparison::LessOrEqual)),
        (">", B::Compare(Comparison::Greater)), (">=", B::Compare(Comparison::GreaterOrEqual)),
        maths("round", 1), maths("trunc", 1), maths("sin", 1), maths("cos", 1), maths("tan", 1),
        maths("asin", 1), maths("acos", 1), maths("atan", 1), maths("atan2", 2), maths("exp", 1),
        maths("log", 1), maths("log2", 1), maths("log10", 1), maths("pow", 2),

        ("simd", B::Simd(S::Make)), ("simd-load", B::Simd(S::Load)),
        ("simd-convert", B::Simd(S::Convert)), ("simd-shuffle", B::Simd(S::Shuffle)),
        ("simd-select", B::Simd(S::Select)), ("simd-bits", B::Simd(S::Bits)),
        ("simd-min", B::Simd(S::Reduce(Binary::Min))), ("simd-max", B::Simd(S::Reduce(Binary::Max))),
        lanes("simd=", Comparison::Equal), lanes("simd!=", Comparison::NotEqual),
        lanes("simd<", Comparison::Less), lanes("simd<=", Comparison::LessOrEqual),
        lanes("simd>", Comparison::Greater), lanes("simd>=", Comparison::GreaterOrEqual),

        ("the", B::The), ("cast", B::Cast), ("bit-cast", B::BitCast), ("from-int", B::FromInt),
        ("zero", B::Zero), ("size-of", B::SizeOf), ("offset-of", B::OffsetOf), ("errno", B::Errno), ("align-of", B::AlignOf),
        ("min-of", B::MinOf), ("max-of", B::MaxOf),

        ("each-field", B::EachField), ("each-variant", B::EachVariant), ("type-case", B::TypeCase),
        ("type-of", B::TypeOf), ("type-name", B::TypeName), ("variant-name", B::VariantName),
        ("compile-error", B::CompileError),

        ("tuple", B::Tuple), ("embed", B::Embed),
        ("len", B::Len), ("at", B::At), ("slice", B::Slice), ("slice-from", B::SliceFrom),
        ("bytes", B::Bytes), ("addr", B::Addr), ("deref", B::Deref), ("ptr-add", B::PtrAdd),
        ("new", B::New), ("alloc", B::Alloc), ("free", B::Free),
        ("clear", B::Collection("clear")), ("clone", B::Collection("clone")),

        ("print", B::Print { stderr: false, newline: false }),
        ("println", B::Print { stderr: false, newline: true }),
        ("eprint", B::Print { stderr: true, newline: false }),
        ("eprintln", B::Print { stderr: true, newline: true }),
        ("printf", B::Printf { stderr: false }), ("eprintf", B::Printf { stderr: true }),
        ("format", B::Format), ("format-to", B::FormatTo), ("str", B::Str),

        ("signal", B::Signal), ("error", B::Error), ("assert", B::Assert),
        ("handler-bind", B::HandlerBind), ("handler-case", B::HandlerCase),
        ("restart-case", B::RestartCase), ("invoke-restart", B::InvokeRestart),
        ("with-arena", B::WithArena), ("frame-boundary", B::FrameBoundary),
        ("quasiquote", B::Quasiquote), ("unquote", B::Unquote), ("unquote-splicing", B::Unquote),

        ("%Never", B::Type(Type::NEVER)), ("%site", B::Intrinsic(Intrinsic::Site)),
        ("%fingerprint", B::Intrinsic(Intrinsic::Hash)), ("%dev?", B::Intrinsic(Intrinsic::IsLive)),
        ("%at", B::Intrinsic(Intrinsic::At)), ("%bounds", B::Intrinsic(Intrinsic::Bounds)),
        ("%require", B::Intrinsic(Intrinsic::Require)),
        ("%rarely", B::Intrinsic(Intrinsic::Rarely)),
        ("%element", B::Intrinsic(Intrinsic::Element)),
        ("%atomic", B::Intrinsic(Intrinsic::Atomic)),
        ("%threads?", B::Intrinsic(Intrinsic::HasThreads)),
    ]
    .into_iter()
    .map(|(name, builtin)| (Name::new(name), builtin))
    .collect()
});

impl Builtin {
    pub fn is_for_prelude(self) -> bool {
        matches!(self, Self::Intrinsic(_)) || self == Self::Type(Type::NEVER)
    }

    /// Whether a list with this head is a type.
    pub fn makes_type(self) -> bool {
        matches!(
            self,
            Self::Ptr
                | Self::Array
                | Self::FnType
                | Self::ClosureType
                | Self::CallbackType
                | Self::TypeOf
        )
    }

    pub fn is_constant(self) -> bool {
        matches!(self, Self::Bool(_) | Self::Nil | Self::Float(_) | Self::None)
    }
}
