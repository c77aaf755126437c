//! Literals of structs, unions, enums and Arrays.

use flan_syntax::{Form, Kind, Name, Span};
use rustc_hash::FxHashSet;

use super::Want;
use super::calls::Application;
use crate::advice::choose_from;
use crate::checker::{Checked, Checker};
use crate::declaration::{Case, Member};
use crate::index::after;
use crate::tree::{ExprKind, Node};
use crate::{Declaration, Definition, Field, Type, TypeKind, Variant};

type Given<'a> = Vec<(&'a Member, &'a Form<'a>)>;

impl<'a> Checker<'a> {
    pub(super) fn array_literal(
        &mut self,
        items: &'a [Form<'a>],
        span: Span,
        want: Want,
    ) -> Checked<Node<'a>> {
        let wanted = want.ty().map(Type::without_pointer);
        if wanted.is_some_and(Type::is_tuple) {
            return self.tuple_literal(items, span, want);
        }
        let wanted = wanted.filter(|ty| {
            matches!(ty.kind(), TypeKind::Array(..) | TypeKind::ArrayOf(..) | TypeKind::Slice(_))
        });
        let wanted = wanted.and_then(Type::element);
        let element_want = match (wanted, want) {
            (Some(element), Want::Exactly(_, reason)) => Want::Exactly(element, reason),
            (Some(element), _) => Want::Like(element),
            (None, _) => Want::Any,
        };
        let (nodes, found) =
            self.agreeing_forms(items, element_want, "the elements have this one's type");
        nodes.iter().for_each(|item| self.refuse_held_address(item));
        let element = match wanted.filter(|ty| !ty.has_variables()) {
            _ if found == Type::ERROR => return Err(self.already_reported()),
            Some(element) if found == Type::NEVER => element,
            None if items.is_empty() => {
                return Err(self.error(
                    span,
                    "nothing here tells the type of `[]`",
                    "state it, as in (the [i64] []); an empty sequence that can grow is (zero (Vec i64))",
                ));
            }
            _ => self.storable(found, span)?,
        };
        self.node(
            ExprKind::Array(nodes),
            Type::new(TypeKind::Array(items.len() as u64, element)),
            span,
        )
    }

    pub(super) fn struct_literal(
        &mut self,
        definition: &'a Definition,
        form: &'a Form<'a>,
        want: Want,
    ) -> Checked<Node<'a>> {
        let name = definition.name;
        let (members, is_union) = match self.declaration(definition.id, form.span)? {
            Declaration::Struct { members, is_union, .. } => (members, *is_union),
            Declaration::Enum { cases, .. } => {
                let hint = format!(
                    "name a variant, as in {name}.{}, or use (from-int {name} n)",
                    cases[0].name
                );
                return Err(self.error(
                    form.span,
                    format!("the enum `{name}` cannot be called"),
                    hint,
                ));
            }
            _ => unreachable!("only types are left"),
        };
        if definition.declared_type().is_some_and(Type::is_tuple) {
            let hint = "make one with (tuple a b ...)";
            return Err(self.error(form.span, "`Tuple` is a type, and has no constructor", hint));
        }
        if definition.declared_type().and_then(Type::known).is_some() && !self.in_prelude() {
            let hint = format!(
                "an empty one is (zero {})",
                if form.list().is_some_and(|items| items.len() > 1) {
                    form.to_string()
                } else {
                    name.to_string()
                }
            );
            return Err(self.error(
                form.span,
                format!("`{name}` is a type, and has no constructor"),
                hint,
            ));
        }
        if let Some(ty) = definition.declared_type().filter(|ty| !ty.has_variables()) {
            self.complete(ty, form.span)?;
            self.refuse_opaque(ty, form.span)?;
            if let Some([_, Form { kind: Kind::Braces(pairs), .. }]) = form.list()
                && (ty.fields().iter().any(|field| field.is_inline) || !ty.aliases().is_empty())
                && let Some(literal) = self.literal_with_inline_fields(ty, pairs, form.span)?
            {
                return Ok(literal);
            }
        }
        let is_one_named =
            matches!(form.list(), Some([_, Form { kind: Kind::Braces([] | [_, _]), .. }]));
        if is_union && !is_one_named {
            return Err(self.malformed(form, &format!("({name} {{:field value}}), with one field")));
        }
        let given = self.given_fields(definition, members, form)?;
        let (ty, nodes) = self.construct(definition, &given, form.span, want)?;
        let fields = given.iter().map(|(member, _)| ty.field(member.name).expect("it is declared"));
        let fields = fields.zip(nodes.iter().copied());
        if given.len() == members.len() {
            return self.aggregate(ty, None, fields, form.span);
        }
        self.with_defaults(definition, ty, None, fields.collect(), form.span)
    }

    /// A literal that does not give every field.
    pub(super) fn with_defaults(
        &mut self,
        of: &'a Definition,
        ty: Type,
        variant: Option<&Variant>,
        mut fields: Vec<(&'static Field, Node<'a>)>,
        span: Span,
    ) -> Checked<Node<'a>> {
        let index = variant.and_then(|variant| ty.member_index(variant.name)).unwrap_or(0);
        let given = FxHashSet::from_iter(fields.iter().map(|(field, _)| field.name));
        fields.extend(self.omitted_fields(of, ty, index, |name| given.contains(&name), span)?);
        self.aggregate(ty, variant, fields.into_iter(), span)
    }

    pub(super) fn case(&mut self, of: &'a Definition, name: Name, span: Span) -> Checked<&'a Case> {
        let Declaration::Enum { cases, .. } = self.declaration(of.id, span)? else {
            unreachable!("it is an enum")
        };
        let declared = of.declared_type().expect("it defines a type");
        self.lay_out(declared, span)?;
        declared.member_index(name).map(|index| &cases[index]).ok_or_else(|| {
            let hint = choose_from(name, "variants", cases.iter().map(|case| case.name));
            self.error(span, format!("`{}` has no variant `{name}`", of.name), hint)
        })
    }

    pub(super) fn variant_literal(
        &mut self,
        of: &'a Definition,
        name: Name,
        form: &'a Form<'a>,
        want: Want,
    ) -> Checked<Node<'a>> {
        let case = self.case(of, name, form.span)?;
        let given = self.given_fields(of, &case.members, form)?;
        self.variant_of(of, name, &given, form.span, want)
    }

    /// A variant that is written with no brackets, as `written`.
    pub(super) fn bare_variant(
        &mut self,
        of: &'a Definition,
        name: Name,
        written: Name,
        span: Span,
        want: Want,
    ) -> Checked<Node<'a>> {
        match self.case(of, name, span)?.members.is_empty() {
            true => self.variant_of(of, name, &[], span, want),
            false => self.as_function(written, span, want),
        }
    }

    fn variant_of(
        &mut self,
        of: &'a Definition,
        name: Name,
        given: &[(&'a Member, &'a Form<'a>)],
        span: Span,
        want: Want,
    ) -> Checked<Node<'a>> {
        let (ty, nodes) = self.construct(of, given, span, want)?;
        let variant = ty.variant(name).expect("it is declared");
        let field =
            |name| variant.fields.iter().find(|field| field.name == name).expect("it is declared");
        let in_order = given.len() == variant.fields.len()
            && given.iter().zip(&variant.fields).all(|(a, b)| a.0.name == b.name);
        let fields = given.iter().enumerate().map(|(index, (member, _))| {
            if in_order { &variant.fields[index] } else { field(member.name) }
        });
        let fields = fields.zip(nodes.iter().copied());
        if given.len() == variant.fields.len() {
            return self.aggregate(ty, Some(variant), fields, span);
        }
        self.with_defaults(of, ty, Some(variant), fields.collect(), span)
    }

    /// Pairs the fields with their values, given all in order or some by name.
    fn given_fields(
        &mut self,
        of: &Definition,
        members: &'a [Member],
        form: &'a Form<'a>,
    ) -> Checked<Given<'a>> {
        let Some([head, forms @ ..]) = form.list() else { unreachable!("a call has a head") };
        let [Form { kind: Kind::Braces(pairs), .. }] = forms else {
            self.arity(form, of, members.len(), false)?;
            return Ok(members.iter().zip(forms).collect());
        };
        let mut seen = FxHashSet::default();
        let given = pairs.chunks(2).map(|pair| {
            let [Form { kind: Kind::Keyword(name), span }, value] = pair else {
                let hint = format!("write ({head} {{:field value ...}})");
                return Err(self.error(pair[0].span, "expected a keyword and its value", hint));
            };
            let Some(member) = members.iter().find(|member| member.name == *name) else {
                let hint = choose_from(*name, "fields", members.iter().map(|member| member.name));
                return Err(self.error(*span, format!("`{head}` has no field `{name}`"), hint));
            };
            let declared = of.declared_type().expect("it defines a type");
            self.observe_member(declared, *name, || after(*span, ""), Some(member.ty));
            if !seen.insert(*name) {
                return Err(self.error(*span, format!("`:{name}` is given twice"), "remove one"));
            }
            Ok((member, value))
        });
        given.collect()
    }

    fn construct(
        &mut self,
        of: &Definition,
        arguments: &[(&'a Member, &'a Form<'a>)],
        span: Span,
        want: Want,
    ) -> Checked<(Type, &'a [Node<'a>])> {
        let result = of.declared_type().expect("it defines a type");
        let variables = &*of.nominal.expect("it defines a type").parameters;
        let (nodes, types) =
            self.apply(Application { callee: of, variables, arguments, result, span }, want)?;
        nodes.iter().for_each(|field| self.refuse_held_address(field));
        let ty = result.instantiate(variables, types);
        self.complete(ty, span)?;
        Ok((ty, nodes))
    }

    pub(super) fn aggregate(
        &mut self,
        ty: Type,
        variant: Option<&Variant>,
        fields: impl ExactSizeIterator<Item = (&'static Field, Node<'a>)>,
        span: Span,
    ) -> Checked<Node<'a>> {
        let (tag, fields) =
            (variant.map(|variant| variant.tag), &*self.arena.alloc_slice_fill_iter(fields));
        match tag {
            Some(tag) if fields.is_empty() && ty.is_plain_enum() => {
                self.node(ExprKind::Bits(tag), ty, span)
            }
            _ => self.node(ExprKind::Aggregate { tag, fields }, ty, span),
        }
    }

    /// A value of one of the prelude's types, or of the named variant, from its first fields.
    pub(super) fn prelude_value(
        &mut self,
        ty: Type,
        variant: Option<&str>,
        values: &[Node<'a>],
        span: Span,
    ) -> Checked<Node<'a>> {
        self.complete(ty, span)?;
        let variant =
            variant.map(|name| ty.variant(Name::new(name)).expect("the prelude defines it"));
        let fields = variant.map_or(ty.fields(), |variant| &variant.fields);
        self.aggregate(ty, variant, fields.iter().zip(values.iter().copied()), span)
    }
}
