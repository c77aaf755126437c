//! Forms: the trees that the reader makes and macros transform.

use bumpalo::Bump;

use crate::{Name, Span};

/// A form whose children live in an arena.
#[derive(Clone, Copy, Debug)]
pub struct Form<'a> {
    pub span: Span,
    pub kind: Kind<'a>,
}

/// `true`, `false` and `nil` are symbols. `` `x ``, `~x` and `~@x` are the lists
/// `(quasiquote x)`, `(unquote x)` and `(unquote-splicing x)`.
#[derive(Clone, Copy, Debug)]
pub enum Kind<'a> {
    Symbol(Name),
    /// The name has no colon.
    Keyword(Name),
    Int(Integer),
    Float(f64),
    Str(&'a [u8]),
    List(&'a [Form<'a>]),
    Vector(&'a [Form<'a>]),
    Braces(&'a [Form<'a>]),
}

/// An integer literal: anything from the least `i64` to the greatest `u64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integer {
    pub bits: u64,
    /// The bits are a `u64`, not an `i64`.
    pub unsigned: bool,
}

impl Integer {
    pub fn new(value: i128) -> Option<Self> {
        let unsigned = value > i128::from(i64::MAX);
        (i128::from(i64::MIN)..=i128::from(u64::MAX))
            .contains(&value)
            .then_some(Self { bits: value as u64, unsigned })
    }

    pub fn value(self) -> i128 {
        if self.unsigned { self.bits.into() } else { (self.bits as i64).into() }
    }
}

impl From<i64> for Integer {
    fn from(value: i64) -> Self {
        Self { bits: value as u64, unsigned: false }
    }
}

impl<'a> Form<'a> {
    #[inline]
    pub fn symbol(&self) -> Option<Name> {
        if let Kind::Symbol(name) = self.kind { Some(name) } else { None }
    }

    #[inline]
    pub fn keyword(&self) -> Option<Name> {
        if let Kind::Keyword(name) = self.kind { Some(name) } else { None }
    }

    #[inline]
    pub fn is_symbol(&self, text: &str) -> bool {
        self.symbol().is_some_and(|name| name.text() == text)
    }

    #[inline]
    pub fn list(&self) -> Option<&'a [Form<'a>]> {
        if let Kind::List(items) = self.kind { Some(items) } else { None }
    }

    /// The symbol that a list starts with.
    #[inline]
    pub fn head(&self) -> Option<Name> {
        self.list()?.first()?.symbol()
    }

    #[inline]
    pub fn vector(&self) -> Option<&'a [Form<'a>]> {
        if let Kind::Vector(items) = self.kind { Some(items) } else { None }
    }

    pub fn string(&self) -> Option<&'a [u8]> {
        if let Kind::Str(bytes) = self.kind { Some(bytes) } else { None }
    }

    /// The children of a list, vector or braces.
    pub fn items(&self) -> Option<&'a [Form<'a>]> {
        match self.kind {
            Kind::List(items) | Kind::Vector(items) | Kind::Braces(items) => Some(items),
            _ => None,
        }
    }

    /// The same brackets around other children.
    pub fn with_items(&self, items: &'a [Form<'a>]) -> Self {
        let kind = match self.kind {
            Kind::Vector(_) => Kind::Vector(items),
            Kind::Braces(_) => Kind::Braces(items),
            _ => Kind::List(items),
        };
        Self { span: self.span, kind }
    }

    /// Whether two forms are written alike, wherever they are.
    pub fn same_as(&self, other: &Form<'_>) -> bool {
        match (self.kind, other.kind) {
            (Kind::Symbol(a), Kind::Symbol(b)) | (Kind::Keyword(a), Kind::Keyword(b)) => a == b,
            (Kind::Int(a), Kind::Int(b)) => a == b,
            (Kind::Float(a), Kind::Float(b)) => a.to_bits() == b.to_bits(),
            (Kind::Str(a), Kind::Str(b)) => a == b,
            (Kind::List(a), Kind::List(b))
            | (Kind::Vector(a), Kind::Vector(b))
            | (Kind::Braces(a), Kind::Braces(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.same_as(b))
            }
            _ => false,
        }
    }
}

/// A form that outlives its arena: a definition that a macro generated has no text to reread.
#[derive(Clone, Debug)]
pub struct OwnedForm {
    /// The form with any children or bytes left out.
    shell: Form<'static>,
    bytes: Box<[u8]>,
    items: Box<[OwnedForm]>,
}

impl OwnedForm {
    pub fn new(form: &Form<'_>) -> Self {
        let kind = match form.kind {
            Kind::Symbol(name) => Kind::Symbol(name),
            Kind::Keyword(name) => Kind::Keyword(name),
            Kind::Int(value) => Kind::Int(value),
            Kind::Float(value) => Kind::Float(value),
            Kind::Str(_) => Kind::Str(&[]),
            Kind::List(_) => Kind::List(&[]),
            Kind::Vector(_) => Kind::Vector(&[]),
            Kind::Braces(_) => Kind::Braces(&[]),
        };
        Self {
            shell: Form { span: form.span, kind },
            bytes: form.string().unwrap_or_default().into(),
            items: form.items().unwrap_or_default().iter().map(Self::new).collect(),
        }
    }

    pub fn to_form<'a>(&self, arena: &'a Bump) -> Form<'a> {
        if self.shell.items().is_some() {
            let items = self.items.iter().map(|item| item.to_form(arena));
            self.shell.with_items(arena.alloc_slice_fill_iter(items))
        } else if self.shell.string().is_some() {
            Form { span: self.shell.span, kind: Kind::Str(arena.alloc_slice_copy(&self.bytes)) }
        } else {
            self.shell
        }
    }
}
