//! Quasi-quote: a template that the runtime fills, and an expression for each of its holes.

use flan_runtime::abi::{ORIGIN_UNSIGNED, Template, tag};
use flan_syntax::{Form, Kind, Name, Span, Spelling};

use super::coerce::Receiver;
use super::placeholder::names_in;
use super::{Reason, Want};
use crate::checker::{Checked, Checker};
use crate::tree::{ExprKind, Node};
use crate::{Type, TypeKind};

struct Quotation<'a> {
    whole: &'a Form<'a>,
    template: Template,
    holes: Vec<Node<'a>>,
}

/// The operator and operand of `` `x ``, `~x` or `~@x`.
fn quoting<'a>(form: &Form<'a>) -> Option<(&'static str, &'a Form<'a>)> {
    let [head, operand] = form.list()? else { return None };
    let head = head.symbol()?.text();
    matches!(head, "quasiquote" | "unquote" | "unquote-splicing").then_some((head, operand))
}

fn is_gensym(name: Name) -> bool {
    match name.spelling() {
        Spelling::Member { base, .. } => is_gensym(base),
        _ => name.text().len() > 1 && name.text().ends_with('#'),
    }
}

impl<'a> Checker<'a> {
    pub(super) fn quasiquote(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [quoted] = self.parts(form, "`form")?;
        if let Some(("unquote-splicing", _)) = quoting(quoted) {
            return Err(self.error(
                quoted.span,
                "`~@` has no list to splice into",
                "write `(do ~@forms)",
            ));
        }
        let mut quotation =
            Quotation { whole: quoted, template: Template::default(), holes: Vec::new() };
        self.quote(quoted, 1, &mut quotation)?;
        let template = self.arena.alloc_slice_copy(&quotation.template.finish());
        let kind = ExprKind::Quote(template, self.arena.alloc_slice_copy(&quotation.holes));
        self.node(kind, self.prelude_type("Form", &[]), form.span)
    }

    /// `depth` counts the quasi-quotes around `form`. Only the outermost one's holes are filled.
    fn quote(&mut self, form: &'a Form<'a>, depth: u32, into: &mut Quotation<'a>) -> Checked<()> {
        let depth = match quoting(form) {
            Some(("quasiquote", _)) => depth + 1,
            Some((operator, operand)) if depth == 1 => {
                let forms = if operator == "unquote" {
                    self.one_form(operand)
                } else {
                    self.spliced_forms(operand)
                };
                into.holes.push(forms.unwrap_or_else(|_| self.invalid()));
                into.template.hole();
                return Ok(());
            }
            Some(_) => depth - 1,
            None => depth,
        };
        let (position, template) = (form.span.position.0, &mut into.template);
        match form.kind {
            Kind::Symbol(name) if depth == 1 && is_gensym(name) => {
                quote_gensym(name, position, template)
            }
            Kind::Symbol(name) => template.symbol(position, name.text()),
            Kind::Keyword(name) => template.keyword(position, name.text()),
            Kind::Int(value) => template.int(position, value.bits, value.unsigned),
            Kind::Float(value) => template.float(position, value),
            Kind::Str(text) => {
                let is_own = |name: &str| depth == 1 && has_gensym(into.whole, name);
                quote_string(&String::from_utf8_lossy(text), is_own, position, template)
            }
            Kind::List(_) => template.open(position, tag::LIST),
            Kind::Vector(_) => template.open(position, tag::VECTOR),
            Kind::Braces(_) => template.open(position, tag::BRACES),
        };
        if let Some(items) = form.items() {
            self.nested(form.span, |checker| {
                items.iter().try_for_each(|item| checker.quote(item, depth, into))
            })?;
            into.template.close();
        }
        Ok(())
    }

    fn spliced_forms(&mut self, operand: &'a Form<'a>) -> Checked<Node<'a>> {
        let forms = self.prelude_type("Form", &[]).slice();
        let node = self.infer(operand, Want::Like(forms))?;
        let reason = Reason(node.position, "`~@` splices a [Form] or a (Vec Form)");
        self.coerce_for(Receiver::PreludeReader, node, forms, reason, operand.span)
    }

    /// A slice that holds the one Form that `~operand` stands for.
    fn one_form(&mut self, operand: &'a Form<'a>) -> Checked<Node<'a>> {
        let (form_type, span) = (self.prelude_type("Form", &[]), operand.span);
        let node = self.infer(operand, Want::Any)?;
        let form = if node.ty == form_type || node.ty.is_absent() {
            node
        } else {
            self.form_of_value(node, span)?
        };
        let of = self.node(
            ExprKind::Array(self.nodes([form])),
            Type::new(TypeKind::Array(1, form_type)),
            span,
        )?;
        self.node(ExprKind::Slice { of, from: None, to: None }, form_type.slice(), span)
    }

    fn form_of_value(&mut self, node: Node<'a>, span: Span) -> Checked<Node<'a>> {
        let (variant, payload) = match node.ty.kind() {
            TypeKind::Int(_) => ("Int", self.node(ExprKind::Convert(node), Type::I64, span)?),
            TypeKind::Float(_) => ("Float", self.node(ExprKind::Convert(node), Type::F64, span)?),
            TypeKind::String => ("Str", node),
            TypeKind::Bool => {
                let yes = self.node(ExprKind::Str(b"true"), Type::STRING, span)?;
                let no = self.node(ExprKind::Str(b"false"), Type::STRING, span)?;
                (
                    "Sym",
                    self.node(
                        ExprKind::If(self.arena.alloc([(node, yes)]), no),
                        Type::STRING,
                        span,
                    )?,
                )
            }
            _ => {
                let hint =
                    "`~` takes a Form, number, bool or string; splice several Forms with `~@`";
                return Err(self.error(span, format!("{} cannot be put in a form", node.ty), hint));
            }
        };
        let origin = if node.ty == Type::U64 { ORIGIN_UNSIGNED } else { 0 };
        let fields = [
            self.prelude_value(self.prelude_type("Syntax", &[]), Some(variant), &[payload], span)?,
            self.node(ExprKind::Zero, Type::U64, span)?,
            self.node(ExprKind::Bits(origin), Type::U64, span)?,
        ];
        self.prelude_value(self.prelude_type("Form", &[]), None, &fields, span)
    }
}

/// Whether the symbol `name`, or a field of it, is anywhere in `form`.
fn has_gensym(form: &Form<'_>, name: &str) -> bool {
    match form.symbol() {
        Some(symbol) => is_gensym(symbol) && symbol.text().split('.').next() == Some(name),
        None => form.items().unwrap_or_default().iter().any(|item| has_gensym(item, name)),
    }
}

/// A string, with a fresh name wherever a placeholder names one of the template's own gensyms.
fn quote_string<'t>(
    text: &str,
    is_own: impl Fn(&str) -> bool,
    position: u64,
    template: &'t mut Template,
) -> &'t mut Template {
    let variables = names_in(text).into_iter().filter_map(|path| path.split('.').next());
    let mut gensyms = variables.filter(|name| is_own(name)).peekable();
    if gensyms.peek().is_none() {
        return template.string(position, text);
    }
    template.open_string(position);
    let mut done = 0;
    for name in gensyms {
        let start = name.as_ptr().addr() - text.as_ptr().addr();
        template.string(position, &text[done..start]);
        done = start + name.len();
        template.gensym(position, name.trim_end_matches('#'));
    }
    template.string(position, &text[done..]).close()
}

/// `t#`, or `t#.x` as `(.x t#)`.
fn quote_gensym(name: Name, position: u64, template: &mut Template) -> &mut Template {
    match name.spelling() {
        Spelling::Member { base, member } => {
            template.open(position, tag::LIST).symbol(position, &format!(".{member}"));
            quote_gensym(base, position, template).close()
        }
        _ => template.gensym(position, name.text().trim_end_matches('#')),
    }
}
