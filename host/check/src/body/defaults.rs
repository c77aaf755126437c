//! The defaults of fields: `(defstruct E [hp i64 (speed f32 2.5)])`.
//!
//! A default is a constant expression, so that a migration can give it to old values without
//! running anything. Each literal that needs one has it checked afresh, as part of the type's own
//! definition.

use flan_syntax::{Bump, Form, Name, Span};

use super::{Reason, Want};
use crate::checker::{Checked, Checker};
use crate::declaration::{Member, after_name, split_fields};
use crate::tree::{Expr, Node};
use crate::{Constant, Declaration, Definition, Field, Program, Referent, Type, TypeKind};

/// A field's default, with the indices of its variant and of itself. A struct has variant 0.
pub struct FieldDefault {
    pub variant: usize,
    pub field: usize,
    pub value: Constant,
}

impl Declaration {
    /// The fields of a struct, or of each variant.
    fn records(&self) -> Vec<&[Member]> {
        match self {
            Self::Struct { members, .. } => vec![members],
            Self::Enum { cases, .. } => cases.iter().map(|case| &*case.members).collect(),
            _ => Vec::new(),
        }
    }
}

impl Type {
    fn record(self, variant: usize) -> &'static [Field] {
        self.variants().get(variant).map_or(self.fields(), |variant| &variant.fields)
    }
}

impl Program {
    /// The defaults of a type's fields.
    pub fn field_defaults(
        &self,
        ty: Type,
    ) -> Result<Vec<FieldDefault>, Vec<flan_syntax::Diagnostic>> {
        let TypeKind::Nominal(nominal, _) = ty.kind() else { return Ok(Vec::new()) };
        let arena = Bump::new();
        let mut checker = Checker::new(self, self.definition(nominal.definition), &arena);
        let defaults = checker.all_defaults(ty, None);
        defaults.ok().filter(|_| checker.errors.is_empty()).ok_or(checker.errors)
    }
}

impl<'a> Checker<'a> {
    /// Checks the defaults of the type that is being defined, as far as their types are known.
    pub(super) fn all_defaults(
        &mut self,
        ty: Type,
        mut form: Option<&'a Form<'a>>,
    ) -> Checked<Vec<FieldDefault>> {
        let (declaration, mut defaults) = (
            self.declaration(self.definition.id, Span::from(self.definition.position))?,
            Vec::new(),
        );
        for (variant, members) in declaration.records().into_iter().enumerate() {
            for (field, member) in members.iter().enumerate() {
                let Some(text) = member.default.map(Name::text) else { continue };
                let names_a_variable = ty.has_variables() && text.contains('$');
                if !ty.record(variant)[field].ty.has_variables() && !names_a_variable {
                    let form = *form.insert(form.map_or_else(|| self.read(), Ok)?);
                    let (node, span) = self.default_node(form, ty, variant, members, field);
                    defaults.extend(
                        self.default_value(node, span).ok().map(|value| FieldDefault {
                            variant,
                            field,
                            value,
                        }),
                    );
                }
            }
        }
        Ok(defaults)
    }

    /// `form` is the definition of `ty`, and `members` are the fields of `variant`.
    fn default_node(
        &mut self,
        form: &'a Form<'a>,
        ty: Type,
        variant: usize,
        members: &[Member],
        field: usize,
    ) -> (Node<'a>, Span) {
        let parts = after_name(form.list().expect("a definition is a list"));
        let fields = match ty.variants().len() {
            // A struct's options come before its fields.
            0 => &parts[parts.len() - 1],
            count => &parts[parts.len() - count + variant].list().expect("it has fields")[1],
        };
        // A gap between bit-fields is written as a field but is none, so only defaults are counted.
        let earlier = members[..field].iter().filter(|it| it.default.is_some()).count();
        let written = split_fields(fields.vector().expect("it has been read"));
        let mut with_defaults = written.filter_map(<[_]>::as_array);
        let [_, stated, value] = with_defaults.nth(earlier).expect("it has a default");
        if let TypeKind::Nominal(nominal, arguments) = ty.kind() {
            self.variables =
                nominal.parameters.iter().copied().zip(arguments.iter().copied()).collect();
        }
        let reason = Reason(self.site(stated.span), "the field is declared here");
        self.defaulting.push((self.definition.id, variant, field));
        let node = match self.defaulting.split_last() {
            Some((own, outer)) if outer.contains(own) => {
                self.error(
                    value.span,
                    "this default is defined by itself",
                    "give the field a value here",
                );
                self.invalid()
            }
            _ => self.expr(value, Want::Exactly(ty.record(variant)[field].ty, reason)),
        };
        self.defaulting.pop();
        (node, value.span)
    }

    fn default_value(&mut self, node: Node<'a>, span: Span) -> Checked<Constant> {
        let is_lasting = |value: &Constant| {
            value
                .addresses
                .iter()
                .all(|(_, to)| matches!(to, Referent::Text(_) | Referent::Function(_)))
        };
        self.evaluate(node)?.filter(is_lasting).ok_or_else(|| {
            let hint = "use literals, the names of constants and functions, and arithmetic on them";
            self.error(span, "a field's default must be a constant", hint)
        })
    }

    /// The defaults of the fields that a literal of `ty`, at `span`, leaves out.
    pub(super) fn omitted_fields(
        &mut self,
        of: &'a Definition,
        ty: Type,
        variant: usize,
        is_given: impl Fn(Name) -> bool,
        span: Span,
    ) -> Checked<Vec<(&'static Field, Node<'a>)>> {
        let members = match self.declaration(of.id, span)? {
            Declaration::Enum { cases, .. } => &cases[variant].members,
            Declaration::Struct { members, .. } => members,
            _ => unreachable!("it is a type"),
        };
        let omitted =
            members.iter().enumerate().filter(|(_, it)| it.default.is_some() && !is_given(it.name));
        let omitted = Vec::from_iter(omitted.map(|(index, _)| index));
        if omitted.is_empty() {
            return Ok(Vec::new());
        }
        let (mut inner, position) = (Checker::new(self.program, of, self.arena), self.site(span));
        inner.defaulting.clone_from(&self.defaulting);
        let nodes = inner.read().and_then(|form| {
            let nodes = Vec::from_iter(
                omitted.iter().map(|&field| inner.default_node(form, ty, variant, members, field)),
            );
            // The code reads a constant as any other does, so it does not hold that constant's
            // value.
            self.dependencies.extend(inner.dependencies.drain());
            nodes
                .into_iter()
                .map(|(node, span)| inner.default_value(node, span).map(|_| node))
                .collect::<Checked<Vec<_>>>()
        });
        let nodes = nodes.map_err(|_| self.inherit(&inner.errors.into()))?;
        self.body.uses.extend(inner.body.uses.iter().map(|&(used, _)| (used, position)));
        let placed = |(field, node): (usize, Node<'a>)| {
            (&ty.record(variant)[field], &*self.arena.alloc(Expr { position, ..*node }))
        };
        Ok(omitted.into_iter().zip(nodes).map(placed).collect())
    }
}
