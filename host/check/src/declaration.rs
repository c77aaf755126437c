//! What a definition tells its users: a signature, a type, or fields.

use flan_syntax::{Edit, Form, Hint, Kind, Name, Position, Spelling};
use rustc_hash::FxHashSet;

use crate::checker::{Checked, Checker};
use crate::{DefKind, Definition, Program, RecordOptions, Role, Type, TypeKind, exports};

/// In a list of names and types this short, comparing the names is quicker than hashing them.
const MAX_UNHASHED_ITEMS: usize = 16;

pub enum Declaration {
    /// A function or a macro.
    Function(Signature),
    /// A variable or a constant.
    Global(Type),
    /// A C function, with its symbol.
    Extern(Name, Signature),
    /// A C variable, with its symbol.
    CGlobal(Name, Type),
    /// A `deftype`.
    Alias {
        parameters: Box<[Name]>,
        ty: Type,
    },
    Struct {
        members: Box<[Member]>,
        is_union: bool,
        options: RecordOptions,
    },
    /// A `defmissing`, with the reason why it cannot be used.
    Missing(String),
    Enum {
        cases: Box<[Case]>,
        /// The integer type of its tags.
        tag: Type,
        /// Its tags are given, so zero bytes or C may hold a value that is none of them.
        numbered: bool,
    },
}

pub struct Signature {
    pub variables: Box<[Name]>,
    pub parameters: Box<[Parameter]>,
    pub result: Type,
    pub(crate) result_position: Position,
    /// A C function takes more arguments, or a macro's last parameter takes the rest.
    pub variadic: bool,
}

#[derive(Clone, Copy)]
pub struct Parameter {
    pub name: Name,
    pub ty: Type,
    pub(crate) position: Position,
    /// A prelude function only reads what this pointer or slice reaches.
    pub(crate) only_read: bool,
    /// The text of a field's default.
    pub(crate) default: Option<Name>,
}

/// A field, before its type's variables are known.
pub type Member = Parameter;

pub struct Case {
    pub name: Name,
    pub tag: u64,
    pub members: Box<[Member]>,
}

impl Declaration {
    /// The type of a variable or constant.
    pub fn global_type(&self) -> Option<Type> {
        if let Self::Global(ty) = self { Some(*ty) } else { None }
    }

    /// The C symbol that it declares.
    pub fn symbol(&self) -> Option<Name> {
        if let Self::Extern(symbol, _) | Self::CGlobal(symbol, _) = self {
            Some(*symbol)
        } else {
            None
        }
    }

    pub fn is_generic_function(&self) -> bool {
        matches!(self, Self::Function(signature) if !signature.variables.is_empty())
    }
}

impl Signature {
    /// That of a function of this type, which is written at `position`.
    pub(crate) fn of_type(ty: Type, position: Position) -> Option<Self> {
        let (parameters, result) = ty.callable()?;
        let parameter =
            |&ty| Parameter { name: Name::new("_"), ty, position, only_read: false, default: None };
        Some(Self {
            variables: Box::default(),
            parameters: parameters.iter().map(parameter).collect(),
            result,
            result_position: position,
            variadic: false,
        })
    }

    pub(crate) fn fits(&self, other: &Self) -> bool {
        (&self.variables, self.result, self.variadic)
            == (&other.variables, other.result, other.variadic)
            && self.parameter_types().eq(other.parameter_types())
    }

    /// Whether its result has a variable that no parameter has. In a generic, the method decides that.
    pub(crate) fn leaves_result_open(&self) -> bool {
        let is_given = |name| self.parameter_types().any(|ty| ty.variables().contains(&name));
        !self.result.variables().into_iter().all(is_given)
    }

    pub(crate) fn parameter_types(&self) -> impl Iterator<Item = Type> {
        self.parameters.iter().map(|parameter| parameter.ty)
    }

    /// The Fn type of the instance with these type arguments.
    pub fn function_type(&self, arguments: &[Type]) -> Type {
        let parameters: Vec<_> = self.parameter_types().collect();
        Type::new(TypeKind::Fn(Type::list(&parameters), self.result))
            .instantiate(&self.variables, arguments)
    }
}

impl Program {
    /// What a definition declares, as it would be written: parameters and result, a type, fields
    /// or variants.
    pub fn summary(&self, definition: &Definition) -> String {
        let join = |parts: &mut dyn Iterator<Item = String>| parts.collect::<Vec<_>>().join(" ");
        let typed = |names: &[Parameter]| {
            join(&mut names.iter().map(|Parameter { name, ty, default, .. }| match default {
                Some(default) => format!("({name} {ty} {default})"),
                None => format!("{name} {ty}"),
            }))
        };
        if let DefKind::Import(_) = definition.kind {
            return String::new();
        }
        match self.declaration(definition) {
            Ok(Declaration::Function(signature)) if definition.kind == DefKind::Macro => {
                let mut names: Vec<_> =
                    signature.parameters.iter().map(|named| named.name.text()).collect();
                if signature.variadic {
                    names.insert(names.len() - 1, "&");
                }
                format!("[{}]", names.join(" "))
            }
            Ok(Declaration::Function(signature) | Declaration::Extern(_, signature)) => {
                let rest = if signature.variadic { " &" } else { "" };
                format!("[{}{rest}] {}", typed(&signature.parameters), signature.result)
            }
            Ok(
                Declaration::Global(ty)
                | Declaration::CGlobal(_, ty)
                | Declaration::Alias { ty, .. },
            ) => ty.to_string(),
            Ok(Declaration::Struct { members, .. }) => format!("[{}]", typed(members)),
            Ok(Declaration::Enum { cases, tag, .. }) => {
                let stated = (*tag != Type::I32).then(|| tag.to_string());
                join(&mut stated.into_iter().chain(cases.iter().map(|case| match &*case.members {
                    [] => case.name.to_string(),
                    members => format!("({} [{}])", case.name, typed(members)),
                })))
            }
            Ok(Declaration::Missing(_)) | Err(_) => String::new(),
        }
    }
}

/// What follows a definition's name and documentation.
pub(crate) fn after_name<'a>(items: &'a [Form<'a>]) -> &'a [Form<'a>] {
    match &items[2..] {
        [Form { kind: Kind::Str(_), .. }, Form { kind: Kind::Str(_), .. }, rest @ ..]
            if items[0].is_symbol("defexport") =>
        {
            rest
        }
        [Form { kind: Kind::Str(_), .. }, rest @ ..] => rest,
        rest => rest,
    }
}

/// The forms of each field in `[name Type (name Type default) ...]`.
pub(crate) fn split_fields<'a>(mut items: &'a [Form<'a>]) -> impl Iterator<Item = &'a [Form<'a>]> {
    std::iter::from_fn(move || match items.first()?.list() {
        Some(with_default @ [_, _, _]) => items.split_off_first().map(|_| with_default),
        _ => items.split_off(..items.len().min(2)),
    })
}

impl<'a> Checker<'a> {
    pub(crate) fn read_declaration(&mut self) -> Checked<Declaration> {
        if self.definition.role == Role::Test {
            let ty = Type::new(TypeKind::Fn(&[], Type::UNIT));
            let signature = Signature::of_type(ty, self.definition.position);
            return Ok(Declaration::Function(signature.expect("it is a Fn")));
        }
        let kind = self.definition.kind;
        // The counts go up to the body: the head and the name, then any symbol, parameters and type.
        let form = match kind {
            DefKind::Function if self.definition.export.is_some() => self.read_header(5)?,
            DefKind::Function | DefKind::Macro => self.read_header(4)?,
            DefKind::Variable | DefKind::Constant => self.read_header(3)?,
            _ => self.read()?,
        };
        let items = form.list().expect("a definition is a list");
        if let Some(nominal) = self.definition.nominal {
            let variable = |&name| (name, Type::new(TypeKind::Variable(name)));
            self.variables = nominal.parameters.iter().map(variable).collect();
        }
        match (kind, after_name(items)) {
            (DefKind::Function, [parameters, result, ..]) if parameters.vector().is_some() => {
                self.declares_variables = true;
                Ok(Declaration::Function(self.signature(parameters, result)?))
            }
            (DefKind::Function, _) if self.definition.export.is_some() => {
                Err(self.malformed(form, exports::USAGE))
            }
            (DefKind::Function, _) => {
                Err(self.malformed(form, "(defn name [parameter Type ...] ResultType body...)"))
            }
            (DefKind::Macro, [Form { kind: Kind::Vector(parameters), .. }, ..]) => {
                self.macro_signature(form, parameters).map(Declaration::Function)
            }
            (DefKind::Macro, _) => {
                Err(self.malformed(form, "(defmacro name [a b & more] body...)"))
            }
            (DefKind::Variable | DefKind::Constant, _) => self.global_declaration(form),
            (DefKind::Struct | DefKind::Union, parts) => self.record(form, parts),
            (DefKind::Missing, _) => match items {
                [_, _, Form { kind: Kind::Str(why), .. }] => {
                    Ok(Declaration::Missing(String::from_utf8_lossy(why).into()))
                }
                _ => Err(self.malformed(form, r#"(defmissing name "why")"#)),
            },
            (DefKind::Enum, parts) => self.enumeration(form, parts),
            (DefKind::Alias, parts) => self.alias_declaration(form, parts),
            (DefKind::Extern, _) => self.external(form, &items[2..]),
            (DefKind::Import(_) | DefKind::Expression, _) => unreachable!("it declares nothing"),
        }
    }

    /// Reads the definition up to its body, which is `count` items in, or one more with
    /// documentation.
    fn read_header(&mut self, count: usize) -> Checked<&'a Form<'a>> {
        let origin = &self.definition.origin;
        let items = origin.first_items(count, self.arena).and_then(|items| match items.get(2) {
            Some(Form { kind: Kind::Str(_), .. }) => origin.first_items(count + 1, self.arena),
            _ => Ok(items),
        });
        match items {
            Ok(items) if origin.generated.is_none() => {
                let span = origin.extent.position.into();
                Ok(self.arena.alloc(Form { span, kind: Kind::List(items) }))
            }
            _ => self.read(),
        }
    }

    fn signature(&mut self, parameters: &'a Form<'a>, result: &'a Form<'a>) -> Checked<Signature> {
        let parameters = self.parameters(parameters);
        let result_type = self.result_type(result);
        Ok(Signature {
            variables: self.variables.iter().map(|&(name, _)| name).collect(),
            parameters: parameters?,
            result: result_type?,
            result_position: self.site(result.span),
            variadic: false,
        })
    }

    /// Reads a function's result type, which people new to Flan leave out.
    pub(crate) fn result_type(&mut self, form: &'a Form<'a>) -> Checked<Type> {
        if self.looks_like_expression(form) {
            // Only of `main` is it known that no value is meant.
            let is_main = self.definition.is_main() && self.written(form.span).is_some();
            let edits = is_main.then(|| vec![Edit::Before(form.span.position, "() ".into())]);
            let hint = Hint::from("the result type comes after the parameters; write () for none")
                .with_fix("Write `()`", edits);
            return Err(self.error(form.span, "expected the result type here", hint));
        }
        self.stored_type(form)
    }

    pub(crate) fn members(&mut self, form: &'a Form<'a>) -> Checked<Box<[Member]>> {
        self.typed_names(form, |checker, ty| Ok((checker.stored_type(ty)?, false)))
    }

    pub(crate) fn parameters(&mut self, form: &'a Form<'a>) -> Checked<Box<[Parameter]>> {
        self.typed_names(form, |checker, ty| match ty.list() {
            Some([head, of]) if checker.in_prelude() && head.is_symbol("%Ref") => {
                Ok((checker.stored_type(of)?.pointer(), true))
            }
            Some([head, of]) if checker.in_prelude() && head.is_symbol("%Read") => {
                Ok((checker.stored_type(of)?.slice(), true))
            }
            _ => Ok((checker.parameter_type(ty)?, false)),
        })
    }

    /// Reads `[name Type ...]`.
    pub(crate) fn typed_names(
        &mut self,
        form: &'a Form<'a>,
        read_type: impl Fn(&mut Self, &'a Form<'a>) -> Checked<(Type, bool)>,
    ) -> Checked<Box<[Parameter]>> {
        const HINT: &str = "each name is followed by its type, as in [x f64 y f64]";
        let Some(items) = form.vector() else {
            return Err(self.error(form.span, "expected names and types in brackets", HINT));
        };
        let mut seen = FxHashSet::default();
        let takes_defaults = matches!(self.definition.kind, DefKind::Struct | DefKind::Enum);
        let read = split_fields(items).map(|pair| {
            let default = pair.get(2).map(|value| Name::new(&value.to_string()));
            if default.is_some() && !takes_defaults {
                let message = "only the fields of structs and variants can have defaults";
                return Err(self.error(pair[2].span, message, HINT));
            }
            if takes_defaults && pair[0].list().is_some() {
                let hint = "a field with a default is written (name Type value)";
                return Err(self.error(
                    pair[0].span,
                    format!("expected a field, found `{}`", pair[0]),
                    hint,
                ));
            }
            let name = match pair[0].vector() {
                Some(_) if !self.definition.kind.is_type() => Name::new(&pair[0].to_string()),
                _ => self.binding_name(&pair[0])?,
            };
            let [_, ty, ..] = pair else {
                return Err(self.error(pair[0].span, format!("`{name}` has no type"), HINT));
            };
            let repeats = match items.len() {
                ..=MAX_UNHASHED_ITEMS => split_fields(items)
                    .take_while(|other| !std::ptr::eq(*other, pair))
                    .any(|other| other[0].symbol() == Some(name)),
                _ => !seen.insert(name),
            };
            if repeats && name.text() != "_" {
                return Err(self.error(
                    pair[0].span,
                    format!("`{name}` appears twice"),
                    "rename one",
                ));
            }
            let position = self.site(ty.span);
            let (ty, only_read) = read_type(self, ty)?;
            self.observe_declared_member(name, pair[0].span, Some(ty));
            Ok(Parameter { name, ty, position, only_read, default })
        });
        let each: smallvec::SmallVec<[_; 8]> = read.collect();
        each.into_iter().collect()
    }

    /// A name that is being introduced.
    pub(crate) fn binding_name(&mut self, form: &Form<'_>) -> Checked<Name> {
        match form.symbol() {
            Some(name)
                if name.spelling() == Spelling::Plain
                    && !matches!(name.text(), "true" | "false" | "nil" | "&") =>
            {
                Ok(name)
            }
            _ => {
                let message = format!("expected a name, found `{form}`");
                let hint = match self.definition.kind {
                    DefKind::Function if form.is_symbol("&") => {
                        "a function has a fixed number of parameters: take a slice, as in \
                         [xs [i64]]; the program's arguments are (args)"
                    }
                    DefKind::Enum => "variants are bare names: (defenum Colour Red Green)",
                    _ => "a name is a symbol with no `.` or `/` in it",
                };
                Err(self.error(form.span, message, hint))
            }
        }
    }

    fn macro_signature(&mut self, form: &Form<'_>, names: &'a [Form<'a>]) -> Checked<Signature> {
        let form_type = self.prelude_type("Form", &[]);
        let (fixed, rest) = match names {
            [fixed @ .., marker, rest] if marker.is_symbol("&") => (fixed, Some(rest)),
            _ => (names, None),
        };
        let typed = fixed.iter().map(|name| (name, form_type));
        let parameters =
            typed.chain(rest.map(|name| (name, form_type.slice()))).map(|(name, ty)| {
                let position = self.site(name.span);
                Ok(Parameter {
                    name: self.binding_name(name)?,
                    ty,
                    position,
                    only_read: false,
                    default: None,
                })
            });
        Ok(Signature {
            parameters: parameters.collect::<Checked<_>>()?,
            variables: Box::default(),
            result: form_type,
            result_position: self.site(form.span),
            variadic: rest.is_some(),
        })
    }

    fn external(&mut self, form: &Form<'_>, parts: &'a [Form<'a>]) -> Checked<Declaration> {
        const USAGE: &str =
            r#"(defextern name "symbol" [x Type ...] Result), or (defextern name "symbol" Type)"#;
        let strings = parts.iter().take(2).take_while(|part| part.string().is_some()).count();
        let symbol = parts[..strings].last().and_then(Form::string);
        let symbol = symbol.and_then(|bytes| str::from_utf8(bytes).ok());
        let Some(symbol) = symbol.filter(|text| !text.is_empty() && !text.contains('\0')) else {
            return Err(self.malformed(form, USAGE));
        };
        if symbol.starts_with("flan.") || symbol == "main" {
            let message = format!("the symbol `{symbol}` is Flan's own");
            return Err(self.error(
                parts[strings - 1].span,
                message,
                "name a symbol that C defines",
            ));
        }
        match &parts[strings..] {
            [ty] => Ok(Declaration::CGlobal(Name::new(symbol), self.stored_type(ty)?)),
            [parameters @ Form { kind: Kind::Vector(items), .. }, result] => {
                let variadic = items.last().is_some_and(|last| last.is_symbol("&"));
                let fixed = parameters.with_items(&items[..items.len() - usize::from(variadic)]);
                let signature = self.signature(self.arena.alloc(fixed), result)?;
                if let Some(closure) = signature.parameters.iter().find(|p| p.ty.is_closure()) {
                    let message = "C cannot take a Closure";
                    return Err(self.error(closure.position.into(), message, "use a Fn type"));
                }
                Ok(Declaration::Extern(Name::new(symbol), Signature { variadic, ..signature }))
            }
            _ => Err(self.malformed(form, USAGE)),
        }
    }
}
