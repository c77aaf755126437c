//! One version of a top-level definition: its name, and where to read the rest.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use flan_syntax::{
    Bump, Diagnostic, Extent, Form, Name, OwnedForm, Position, Reader, Source, Span,
};

use super::Role;
use super::forms::rewritten;
use super::opening::Opening;
use super::transcripts::Transcripts;
use crate::query::{MacroMemo, Memo, Seldom};
use crate::{Constant, Declaration, ModuleId, Nominal, Surroundings, Type, TypeKind};

/// The number of a top-level name in some module. It stays the same across redefinitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DefId(pub(super) u32);

impl DefId {
    /// The number of every expression that is sent to a live program.
    pub const EXPRESSION: Self = Self(u32::MAX);

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefKind {
    Function,
    Macro,
    Variable,
    Constant,
    Struct,
    Union,
    Enum,
    /// A `deftype`.
    Alias,
    Extern,
    /// A `defmissing`: a name that is an error wherever it is used.
    Missing,
    Import(ModuleId),
    /// Any other top-level form.
    Expression,
}

const HEADS: &[(&str, DefKind)] = &[
    ("defn", DefKind::Function),
    ("defgeneric", DefKind::Function),
    ("defmethod", DefKind::Function),
    ("defexport", DefKind::Function),
    ("deftest", DefKind::Function),
    ("defmacro", DefKind::Macro),
    ("defvar", DefKind::Variable),
    ("defthreadvar", DefKind::Variable),
    ("defconst", DefKind::Constant),
    ("defstruct", DefKind::Struct),
    ("defunion", DefKind::Union),
    ("defenum", DefKind::Enum),
    ("deftype", DefKind::Alias),
    ("defextern", DefKind::Extern),
    ("defmissing", DefKind::Missing),
];

impl DefKind {
    /// The heads of the forms that define a name.
    pub(crate) fn heads() -> impl Iterator<Item = &'static str> {
        HEADS.iter().map(|&(head, _)| head)
    }

    /// The kind that a form with this head defines, and whether it is private.
    pub(crate) fn of_head(head: Name) -> Option<(Self, bool)> {
        let public = head.text().strip_suffix('-').filter(|&public| public != "defexport");
        let &(_, kind) =
            HEADS.iter().find(|&&(known, _)| known == public.unwrap_or(head.text()))?;
        Some((kind, public.is_some()))
    }

    /// Whether a file's own macro can take this head's place. Programs had macros by these names
    /// before the language had the forms.
    pub(crate) fn can_be_hidden(head: Name) -> bool {
        let head = head.text().trim_end_matches('-');
        matches!(
            head,
            "deftest"
                | "deftype"
                | "defgeneric"
                | "defmethod"
                | "defthreadvar"
                | "defmissing"
                | "defexport"
        )
    }

    pub fn is_type(self) -> bool {
        matches!(self, Self::Struct | Self::Union | Self::Enum)
    }

    /// Whether it is a type, or another name for one.
    pub fn names_type(self) -> bool {
        self.is_type() || self == Self::Alias
    }

    pub fn is_global(self) -> bool {
        matches!(self, Self::Variable | Self::Constant)
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Macro => "macro",
            Self::Variable => "global",
            Self::Constant => "constant",
            Self::Struct => "struct",
            Self::Union => "union",
            Self::Enum => "enum",
            Self::Alias => "type",
            Self::Extern => "C symbol",
            Self::Missing => "unusable name",
            Self::Import(_) => "import",
            Self::Expression => "expression",
        }
    }
}

/// One use of a macro. A [`Span`]'s expansion number is an index into a list of these, plus one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Expansion {
    pub name: Name,
    pub call: Span,
    /// Where the user wrote the outermost call that led to it.
    pub site: Position,
}

#[derive(Clone)]
pub(crate) struct Origin {
    pub source: Arc<Source>,
    /// The definition's text, or that of the top-level form that generated it.
    pub extent: Extent,
    pub generated: Option<Arc<Generated>>,
}

/// One of the forms that a top-level macro call gave.
pub(crate) struct Generated {
    pub form: OwnedForm,
    pub expansions: Arc<[Expansion]>,
    /// The program's generation when the call was expanded, which tells one time from the next.
    pub pass: u64,
    /// If the form may be a macro call itself, a hash that tells it from every other call.
    pub seed: Option<u64>,
}

/// A top-level form, by its source and its offset there. All that a macro call generates shares one.
pub(super) type FormId = (*const Source, u32);

impl Origin {
    pub fn read<'a>(&self, arena: &'a Bump) -> Result<Form<'a>, Box<Diagnostic>> {
        match &self.generated {
            Some(generated) => Ok(generated.form.to_form(arena)),
            None => Reader::new(&self.source, self.extent, arena).whole(),
        }
    }

    /// At least the first `count` items of the form, if it is a list that has them.
    pub fn first_items<'a>(
        &self,
        count: usize,
        arena: &'a Bump,
    ) -> Result<&'a [Form<'a>], Box<Diagnostic>> {
        match &self.generated {
            Some(_) => Ok(self.read(arena)?.list().unwrap_or_default()),
            None => Reader::new(&self.source, self.extent, arena).first_items(count),
        }
    }

    pub(super) fn identity(&self) -> FormId {
        (Arc::as_ptr(&self.source), self.extent.start)
    }

    pub fn expansions(&self) -> &[Expansion] {
        self.generated.as_ref().map_or(&[], |generated| &generated.expansions)
    }

    pub(super) fn pass(&self) -> Option<u64> {
        self.generated.as_ref().map(|generated| generated.pass)
    }
}

impl Generated {
    fn with_positions(&self, new: impl Fn(Position) -> Position) -> Self {
        let (arena, moved) =
            (Bump::new(), |span: Span| Span { position: new(span.position), ..span });
        let form = self.form.to_form(&arena);
        let form = rewritten(&form, &arena, &|form| Form { span: moved(form.span), ..form });
        let expansions = self.expansions.iter();
        let expansions =
            expansions.map(|old| Expansion { call: moved(old.call), site: new(old.site), ..*old });
        Self { form: OwnedForm::new(&form), expansions: expansions.collect(), ..*self }
    }
}

/// Where a position in a form goes, when the form moves from one start to another.
fn shifted(position: Position, from: Position, to: Position) -> Position {
    match position.line() - from.line() {
        0 => Position::new(to.file(), to.line(), position.column() - from.column() + to.column()),
        below => Position::new(to.file(), to.line() + below, position.column()),
    }
}

pub struct Definition {
    pub id: DefId,
    pub module: ModuleId,
    pub name: Name,
    pub kind: DefKind,
    pub private: bool,
    /// Whether it is a variable of which each thread has its own.
    pub per_thread: bool,
    pub role: Role,
    /// The symbol by which C calls it, if it is a `defexport`.
    pub export: Option<Name>,
    /// Where its name is, or the macro call that generated it.
    pub position: Position,
    pub(crate) origin: Origin,
    /// What an expression can use besides the program.
    pub surroundings: Option<Arc<Surroundings>>,
    /// The options of an import.
    pub(super) opening: Option<Arc<Opening>>,
    pub(crate) nominal: Option<&'static Nominal>,
    plain_type: OnceLock<Type>,
    /// See [`Self::is_literal`].
    pub(crate) literal: AtomicBool,
    pub(crate) declaration: Memo<Arc<Declaration>>,
    /// The declaration from before its text moved, in which only the positions are out of date.
    earlier_declaration: Option<Arc<Declaration>>,
    /// A constant's value, if it can be worked out without running anything.
    pub(crate) value: Seldom<Memo<Option<Constant>>>,
    pub(crate) compiled: Seldom<MacroMemo>,
    pub(super) transcripts: OnceLock<Arc<Transcripts>>,
    /// For lowering to fill: what code that mentions this version takes for granted.
    pub assumptions: OnceLock<Box<[u64]>>,
}

impl Definition {
    pub(super) fn new(
        id: DefId,
        module: ModuleId,
        name: Name,
        kind: DefKind,
        origin: Origin,
    ) -> Self {
        Self {
            id,
            module,
            name,
            kind,
            private: false,
            per_thread: false,
            role: Role::Plain,
            export: None,
            position: origin.extent.position,
            origin,
            surroundings: None,
            opening: None,
            nominal: None,
            plain_type: OnceLock::new(),
            literal: AtomicBool::new(false),
            declaration: Memo::default(),
            earlier_declaration: None,
            value: Seldom::default(),
            compiled: Seldom::default(),
            transcripts: OnceLock::new(),
            assumptions: OnceLock::new(),
        }
    }

    /// The form at `extent`, as something that defines nothing.
    pub fn expression(module: ModuleId, source: Arc<Source>, extent: Extent) -> Self {
        Self::expression_from(module, Origin { source, extent, generated: None })
    }

    pub(super) fn expression_from(module: ModuleId, origin: Origin) -> Self {
        Self::new(DefId::EXPRESSION, module, Name::new("expression"), DefKind::Expression, origin)
    }

    /// The same text, with nothing worked out from it yet.
    pub(super) fn refreshed(&self) -> Self {
        self.renumbered(self.id, self.nominal.map(|old| old.qualified.clone()).unwrap_or_default())
    }

    /// As [`Self::refreshed`], under another number and the link name that goes with it.
    pub(super) fn renumbered(&self, id: DefId, qualified: String) -> Self {
        let nominal = self.nominal.map(|old| {
            let parameters = old.parameters.clone();
            &*Box::leak(Box::new(Nominal { qualified, parameters, definition: id, ..*old }))
        });
        let blank = Self::new(id, self.module, self.name, self.kind, self.origin.clone());
        Self {
            private: self.private,
            per_thread: self.per_thread,
            role: self.role,
            export: self.export,
            position: self.position,
            opening: self.opening.clone(),
            nominal,
            ..blank
        }
    }

    pub(super) fn relocated(&self, source: Arc<Source>, extent: Extent) -> Self {
        let (from, to) = (self.start(), extent.position);
        let mut generated = self.origin.generated.clone();
        if let Some(old) = generated.as_mut().filter(|_| from != to) {
            *old = Arc::new(old.with_positions(self.mover(from, to)));
        }
        let position = if self.position < from { to } else { shifted(self.position, from, to) };
        let origin = Origin { source, extent, generated };
        let blank = Self::new(self.id, self.module, self.name, self.kind, origin);
        if let Some(value) = self.value.existing().and_then(Memo::get) {
            blank.value.made().set(value.clone());
        }
        let earlier_declaration =
            self.declaration.get().or(self.earlier_declaration.as_ref()).cloned();
        Self {
            private: self.private,
            per_thread: self.per_thread,
            role: self.role,
            export: self.export,
            position,
            opening: self.opening.clone(),
            nominal: self.nominal,
            earlier_declaration,
            transcripts: self.transcripts.clone(),
            literal: self.is_literal().into(),
            ..blank
        }
    }

    /// Says where a position goes when this definition's text moves from one start to another. One that
    /// is outside the text is a macro's, and stays.
    pub(super) fn mover(&self, from: Position, to: Position) -> impl Fn(Position) -> Position {
        let lines = if from == to { 0 } else { self.text().lines().count() as u32 };
        let text = from..Position::new(from.file(), from.line() + lines, 0);
        move |it| if text.contains(&it) { shifted(it, from, to) } else { it }
    }

    pub fn is_main(&self) -> bool {
        self.module == ModuleId::MAIN
            && self.kind == DefKind::Function
            && self.name.text() == "main"
    }

    /// Whether it is in the prelude or a `std:` module.
    pub(crate) fn is_shipped(&self) -> bool {
        self.source().path.starts_with("std:")
    }

    pub fn is_generated(&self) -> bool {
        self.origin.generated.is_some()
    }

    /// The type that it defines, with its own variables as arguments if it is generic.
    pub fn declared_type(&self) -> Option<Type> {
        let nominal = self.nominal?;
        Some(*self.plain_type.get_or_init(|| {
            let variable = |&name| Type::new(TypeKind::Variable(name));
            let variables: Vec<_> = nominal.parameters.iter().map(variable).collect();
            Type::new(TypeKind::Nominal(nominal, Type::list(&variables)))
        }))
    }

    /// What it declares, if that has been checked and found right.
    pub fn checked_declaration(&self) -> Option<&Declaration> {
        self.declaration.get().or(self.earlier_declaration.as_ref()).map(Arc::as_ref)
    }

    /// A constant's value, if something has needed it while compiling.
    pub fn checked_value(&self) -> Option<&Constant> {
        self.value.existing()?.get()?.as_ref()
    }

    /// The text of the top-level form that it comes from.
    pub fn text(&self) -> &str {
        &self.origin.source.text[self.origin.extent.range()]
    }

    pub fn extent(&self) -> Extent {
        self.origin.extent
    }

    /// Where that form starts.
    pub fn start(&self) -> Position {
        self.origin.extent.position
    }

    pub fn source(&self) -> &Arc<Source> {
        &self.origin.source
    }

    /// The string after its name.
    pub fn documentation(&self) -> Option<String> {
        if self.export.is_some() {
            return crate::exports::strings_of(&self.origin)?.1;
        }
        let arena = Bump::new();
        let items = self.origin.first_items(4, &arena).ok()?;
        let is_symbol_name = self.kind == DefKind::Extern && items.get(3)?.string().is_none();
        let is_value = self.kind.is_global() && items.len() == 3;
        let text = items.get(2)?.string().filter(|_| !is_symbol_name && !is_value)?;
        Some(String::from_utf8_lossy(text).into())
    }
}
