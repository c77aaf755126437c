//! What a running macro can ask: a type's fields or variants, and where a form is. Questions and
//! answers are forms, which `forms.flan` in the prelude makes and takes apart.

use flan_syntax::{Form, Kind, Name, Span};

use crate::checker::{Checked, Checker};
use crate::declaration::Member;
use crate::program::{Dependency, positions_key};
use crate::{Declaration, Type, TypeKind};

impl<'a> Checker<'a> {
    /// `expansion` is the number of the macro call that asks, which is at `call`.
    pub(crate) fn answer(
        &mut self,
        question: Form<'a>,
        call: Span,
        expansion: u32,
    ) -> Checked<Form<'a>> {
        // The prelude's own names mean the built-in types, whatever the caller has defined.
        let span = Span { position: self.prelude("Form").position, expansion };
        let Some([Form { kind: Kind::Keyword(topic), .. }, about]) = question.list() else {
            return Err(self.error(call, "the macro's question is not valid", "use `type-fields`"));
        };
        if topic.text() == "position" {
            return Ok(self.position_form(about, span));
        }
        let ty = self.stored_type(about)?;
        let declaration = match ty.kind() {
            TypeKind::Nominal(nominal, _) => {
                Some(self.declaration(nominal.definition, about.span)?)
            }
            _ => None,
        };
        let items = match (topic.text(), declaration) {
            ("fields", _) if let Some(elements) = ty.tuple_elements() => {
                let names = (0..).map(|index: u32| Name::new(&index.to_string()));
                return Ok(self.named_types(names.zip(elements.iter().copied()), span));
            }
            ("fields", Some(Declaration::Struct { members, .. })) if ty.known().is_none() => {
                return Ok(self.fields_form(ty, members, span));
            }
            ("variants", Some(Declaration::Enum { cases, .. })) => cases.iter().map(|case| {
                let name = Form { span, kind: Kind::Str(case.name.text().as_bytes()) };
                self.vector(&[name, self.fields_form(ty, &case.members, span)], span)
            }),
            _ => return Ok(self.vector(&[], span)),
        };
        Ok(self.vector(&Vec::from_iter(items), span))
    }

    fn vector(&self, items: &[Form<'a>], span: Span) -> Form<'a> {
        Form { span, kind: Kind::Vector(self.arena.alloc_slice_copy(items)) }
    }

    /// `["file" line column]`
    fn position_form(&mut self, form: &Form<'_>, span: Span) -> Form<'a> {
        self.depend(positions_key(), Dependency::Interface);
        let position = self.site(form.span);
        let path = self.program.source(position.file()).map_or("", |source| &source.path);
        let [line, column] =
            [position.line(), position.column()].map(|number| Kind::Int(i64::from(number).into()));
        self.vector(
            &[Kind::Str(path.as_bytes()), line, column].map(|kind| Form { span, kind }),
            span,
        )
    }

    fn fields_form(&self, of: Type, members: &[Member], span: Span) -> Form<'a> {
        let TypeKind::Nominal(nominal, arguments) = of.kind() else {
            unreachable!("it has fields")
        };
        let field = |it: &Member| (it.name, it.ty.instantiate(&nominal.parameters, arguments));
        self.named_types(members.iter().map(field), span)
    }

    /// `[["name" Type] ...]`
    fn named_types(&self, fields: impl Iterator<Item = (Name, Type)>, span: Span) -> Form<'a> {
        let fields = fields.map(|(name, ty)| {
            let name = Form { span, kind: Kind::Str(name.text().as_bytes()) };
            self.vector(&[name, self.type_form(ty, span)], span)
        });
        self.vector(&Vec::from_iter(fields), span)
    }

    /// A form that means `ty` in any module: each name in it is placed where it is defined.
    fn type_form(&self, ty: Type, span: Span) -> Form<'a> {
        let form = |kind| Form { span, kind };
        let symbol = |text: &str| form(Kind::Symbol(Name::new(text)));
        let list = |items: &[Form<'a>]| form(Kind::List(self.arena.alloc_slice_copy(items)));
        let number = |count: u64| form(Kind::Int((count as i64).into()));
        let parts = Vec::from_iter(ty.kind().parts().map(|part| self.type_form(part, span)));
        match ty.kind() {
            TypeKind::Unit => list(&[]),
            TypeKind::Size(count) => number(count),
            TypeKind::Array(count, _) => list(&[symbol("Array"), number(count), parts[0]]),
            TypeKind::ArrayOf(..) => list(&[symbol("Array"), parts[0], parts[1]]),
            TypeKind::Slice(_) => self.vector(&parts, span),
            TypeKind::Ptr(_) => list(&[symbol("Ptr"), parts[0]]),
            TypeKind::Fn(parameters, _)
            | TypeKind::Closure(parameters, _)
            | TypeKind::Callback(parameters, _) => {
                let head = symbol(match ty {
                    _ if ty.is_closure() => "Closure",
                    _ if ty.is_callback() => "Callback",
                    _ => "Fn",
                });
                let (parameters, result) = parts.split_at(parameters.len());
                list(&[head, self.vector(parameters, span), result[0]])
            }
            TypeKind::Nominal(nominal, arguments) => {
                let position = self.program.definition(nominal.definition).start();
                let name =
                    Form { span: Span { position, ..span }, kind: Kind::Symbol(nominal.name) };
                if arguments.is_empty() { name } else { list(&[&[name], &parts[..]].concat()) }
            }
            TypeKind::Never
            | TypeKind::Error
            | TypeKind::Bool
            | TypeKind::Int(_)
            | TypeKind::Float(_)
            | TypeKind::String
            | TypeKind::Variable(_) => symbol(&ty.to_string()),
        }
    }
}
