//! What a struct or a union says of its own layout, so that it can match any of C's.

use flan_runtime::abi::BitRange;
use flan_syntax::{Form, Kind, Name, Span};

use crate::checker::{Checked, Checker};
use crate::declaration::{Declaration, Member, split_fields};
use crate::fault::Fault;
use crate::layout::{Footprint, MAX_SIZE};
use crate::names::Meaning;
use crate::{DefKind, Field, Type, TypeKind};

/// The greatest alignment that every kind of storage can give.
const MAX_ALIGNMENT: i128 = 32;

#[derive(Default)]
pub struct RecordOptions {
    pub(crate) is_packed: bool,
    pub(crate) align: u64,
    /// What C calls it, as in `struct stat`.
    pub(crate) c_name: Option<Name>,
    /// It has no list of fields.
    pub(crate) is_opaque: bool,
    pub(crate) aliases: Box<[FieldAlias]>,
    /// One for each member and each gap, in order. It is empty if they are all `Whole`.
    placings: Box<[Placing]>,
}

/// Another name for a field, or for one inside it.
#[derive(Clone)]
pub(crate) struct FieldAlias {
    name: Name,
    path: Box<[Name]>,
    span: Span,
}

impl FieldAlias {
    /// The fields that it goes through, starting among `fields`.
    fn route<'f>(&self, mut fields: &'f [Field]) -> Option<Vec<&'f Field>> {
        let step = |&name: &Name| {
            let field = fields.iter().find(|field| field.name == name)?;
            fields = if field.ty.known().is_none() { field.ty.fields() } else { &[] };
            Some(field)
        };
        self.path.iter().map(step).collect()
    }

    /// Refuses it unless it is a new name for one of `fields`, or for a field inside one.
    pub(crate) fn check(&self, fields: &[Field]) -> Result<(), Fault> {
        let Self { name, span, .. } = *self;
        if fields.iter().any(|field| field.name == name) {
            return Err(Fault::at(
                span,
                format!("`{name}` is a field already"),
                "rename the alias",
            ));
        }
        if self.route(fields).is_none() {
            let hint = "name one of this type's fields, or one inside it, as in `a.b`";
            return Err(Fault::at(span, format!("the alias `{name}` leads to no field"), hint));
        }
        Ok(())
    }
}

impl Type {
    /// The fields that the alias with this name goes through.
    pub(crate) fn route_of_alias(self, name: Name) -> Option<Vec<&'static Field>> {
        self.aliases().iter().find(|alias| alias.name == name)?.route(self.fields())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Placing {
    Whole,
    Inline,
    Bits(u64),
    /// A bit-field that is named `_`: its width, and the alignment of its type. It is no member.
    Gap(u64, u64),
}

impl RecordOptions {
    /// Gives each field its place, by the System V rules.
    pub(crate) fn place(&self, fields: &mut [Field], is_union: bool) -> Footprint {
        let (mut end_bit, mut align) = (0_u64, self.align.max(1));
        let placings = self.placings.iter().copied().chain(std::iter::repeat(Placing::Whole));
        let count = self.placings.len().max(fields.len());
        let mut fields = fields.iter_mut();
        for placing in placings.take(count) {
            let field = (!matches!(placing, Placing::Gap(..))).then(|| fields.next()).flatten();
            let (own_size, own_align) =
                field.as_ref().map_or((0, 1), |it| (it.ty.size(), it.ty.align()));
            let (width, unit) = match placing {
                Placing::Whole | Placing::Inline => {
                    (8 * u64::from(own_size), 8 * u64::from(own_align))
                }
                Placing::Bits(width) => (width, 8 * u64::from(own_align)),
                Placing::Gap(width, align) => (width, 8 * align),
            };
            let next = if is_union { 0 } else { end_bit };
            let start = match placing {
                Placing::Whole | Placing::Inline if self.is_packed => next.next_multiple_of(8),
                // A bit-field lies within one unit of its type, unless it is packed.
                Placing::Bits(1..) | Placing::Gap(1.., _)
                    if self.is_packed || next % unit + width <= unit =>
                {
                    next
                }
                _ => next.next_multiple_of(unit),
            };
            end_bit = end_bit.max(start + width);
            let Some(field) = field else { continue };
            field.offset = (start / 8) as u32;
            field.is_inline = placing == Placing::Inline;
            field.bits = (placing == Placing::Bits(width))
                .then_some(BitRange { start: (start % 8) as u8, width: width as u8 });
            if !self.is_packed {
                align = align.max(own_align.into());
            }
        }
        Footprint { end: end_bit.div_ceil(8), align }
    }
}

impl<'a> Checker<'a> {
    /// Reads what follows the name and the documentation of a struct or a union.
    pub(crate) fn record(
        &mut self,
        form: &Form<'_>,
        mut parts: &'a [Form<'a>],
    ) -> Checked<Declaration> {
        let (mut options, is_union) =
            (RecordOptions::default(), self.definition.kind == DefKind::Union);
        while let [Form { kind: Kind::Keyword(option), span }, rest @ ..] = parts {
            parts = match (option.text(), rest) {
                ("packed", _) => {
                    options.is_packed = true;
                    rest
                }
                ("align", [value, rest @ ..]) => {
                    options.align = self.alignment(value)?;
                    rest
                }
                ("c", [Form { kind: Kind::Str(name), .. }, rest @ ..]) => {
                    options.c_name = Some(Name::new(&String::from_utf8_lossy(name)));
                    rest
                }
                ("alias", [pairs, rest @ ..]) => {
                    options.aliases = self.aliases(pairs)?;
                    rest
                }
                _ => {
                    let hint = r#"the options are :packed, :align 16, :c "struct name" and :alias [name field]"#;
                    return Err(self.error(
                        *span,
                        format!("expected an option, found `:{option}`"),
                        hint,
                    ));
                }
            };
        }
        let members = match parts {
            [fields @ Form { kind: Kind::Vector(items), .. }] => {
                self.record_members(fields, items, &mut options)?
            }
            [] if options.c_name.is_some() => {
                options.is_opaque = true;
                Box::default()
            }
            _ if is_union => return Err(self.malformed(form, "(defunion Name [field Type ...])")),
            _ => return Err(self.malformed(form, "(defstruct Name [field Type ...])")),
        };
        Ok(Declaration::Struct { members, is_union, options })
    }

    fn aliases(&mut self, form: &Form<'_>) -> Checked<Box<[FieldAlias]>> {
        let alias = |pair: &[Form<'_>]| {
            let [name, path] = pair else { return None };
            let steps = path.symbol()?.text().split('.').map(Name::new);
            Some(FieldAlias { name: name.symbol()?, path: steps.collect(), span: path.span })
        };
        let aliases = form.vector().and_then(|pairs| pairs.chunks(2).map(alias).collect());
        aliases.ok_or_else(|| self.malformed(form, ":alias [name field.inner ...]"))
    }

    fn alignment(&mut self, form: &'a Form<'a>) -> Checked<u64> {
        match self.constant_integer(form, "an alignment")? {
            value @ 1..=MAX_ALIGNMENT if (value as u64).is_power_of_two() => Ok(value as u64),
            value => {
                let hint = format!("an alignment is a power of two, up to {MAX_ALIGNMENT}");
                Err(self.error(
                    form.span,
                    format!("a type cannot be aligned to {value} bytes"),
                    hint,
                ))
            }
        }
    }

    /// The arguments of `(Bits n T)` or `(Inline T)`, unless the user has a generic of that name.
    fn wrapper(&mut self, form: &'a Form<'a>, name: &str) -> Option<&'a [Form<'a>]> {
        let (head, arguments) =
            form.list()?.split_first().filter(|(head, _)| head.is_symbol(name))?;
        let takes_arguments = |meaning| match meaning {
            Meaning::Definition(it) => {
                it.kind == DefKind::Macro || it.nominal.is_some_and(|it| !it.parameters.is_empty())
            }
            Meaning::Builtin(_) => false,
        };
        (!self.meaning(head.symbol()?, head.span).ok()?.is_some_and(takes_arguments))
            .then_some(arguments)
    }

    fn record_members(
        &mut self,
        form: &'a Form<'a>,
        items: &'a [Form<'a>],
        options: &mut RecordOptions,
    ) -> Checked<Box<[Member]>> {
        let members = self.typed_names(form, |checker, ty| {
            let inner = checker.wrapper(ty, "Bits").or_else(|| checker.wrapper(ty, "Inline"));
            Ok((checker.stored_type(inner.and_then(<[_]>::last).unwrap_or(ty))?, false))
        })?;
        let placings = split_fields(items)
            .zip(&members)
            .map(|(forms, member)| self.placing(&forms[1], member, options.is_packed));
        let placings = placings.collect::<Checked<Box<[_]>>>()?;
        if placings.iter().all(|&placing| placing == Placing::Whole) {
            return Ok(members);
        }
        let kept = members
            .iter()
            .zip(&placings)
            .filter(|(_, placing)| !matches!(placing, Placing::Gap(..)));
        let members = kept.map(|(member, _)| *member).collect();
        options.placings = placings;
        Ok(members)
    }

    fn placing(
        &mut self,
        form: &'a Form<'a>,
        member: &Member,
        is_packed: bool,
    ) -> Checked<Placing> {
        if let Some(arguments) = self.wrapper(form, "Inline") {
            return match (arguments, member.ty.kind()) {
                ([_], TypeKind::Nominal(nominal, [])) if nominal.known.is_none() => {
                    Ok(Placing::Inline)
                }
                _ => Err(self.malformed(form, "(Inline Type), of a struct or a union")),
            };
        }
        let Some(arguments) = self.wrapper(form, "Bits") else { return Ok(Placing::Whole) };
        let ([width, _], true) =
            (arguments, member.ty.integer().is_some() || member.ty == Type::BOOL)
        else {
            return Err(self.malformed(form, "(Bits width Type), of an integer type or bool"));
        };
        if member.default.is_some() {
            return Err(self.error(
                form.span,
                "a bit-field cannot have a default",
                "it starts as zero",
            ));
        }
        let (width, is_gap) =
            (self.constant_integer(width, "a bit-field's width")?, member.name.text() == "_");
        let most = match member.ty {
            _ if is_gap && is_packed => 8 * MAX_SIZE,
            ty if ty == Type::BOOL => 1,
            ty => 8 * u64::from(ty.size()),
        };
        match u64::try_from(width) {
            Ok(width) if is_gap && width <= most => {
                Ok(Placing::Gap(width, member.ty.align().into()))
            }
            Ok(width @ 1..) if width <= most => Ok(Placing::Bits(width)),
            _ => {
                let message = format!("a bit-field of {} cannot have {width} bits", member.ty);
                Err(self.error(form.span, message, format!("it can have from 1 to {most}")))
            }
        }
    }
}
