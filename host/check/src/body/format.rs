//! Printing, and format strings against their arguments.

use flan_runtime::abi::{Spec, Style};
use flan_syntax::{Form, Name, Span};

use super::Want;
use super::placeholder::{Argument, Placeholder, placeholder};
use crate::Type;
use crate::builtin::Builtin;
use crate::checker::{Checked, Checker};
use crate::tree::{ExprKind, Node, Piece, Sink, Write};

/// The arguments of a format string, and how far it has used them.
struct Arguments<'a> {
    nodes: Vec<Node<'a>>,
    used: Vec<bool>,
    next: usize,
    text: &'a str,
    span: Span,
}

impl<'a> Checker<'a> {
    pub(super) fn print(
        &mut self,
        form: &'a Form<'a>,
        forms: &'a [Form<'a>],
        stderr: bool,
        newline: bool,
    ) -> Checked<Node<'a>> {
        let sink = if stderr { Sink::Stderr } else { Sink::Stdout };
        self.write_all(sink, forms, [" ", if newline { "\n" } else { "" }], form.span)
    }

    /// `str`.
    pub(super) fn concatenation(
        &mut self,
        form: &'a Form<'a>,
        forms: &'a [Form<'a>],
    ) -> Checked<Node<'a>> {
        self.write_all(Sink::NewString, forms, ["", ""], form.span)
    }

    fn write_all(
        &mut self,
        sink: Sink<'a>,
        forms: &'a [Form<'a>],
        [between, after]: [&str; 2],
        span: Span,
    ) -> Checked<Node<'a>> {
        let arguments = self.each_expr(forms, Want::Any);
        let (mut pieces, mut text) = (Vec::new(), Vec::new());
        for (argument, node) in arguments.iter().enumerate() {
            text.extend(between.bytes().filter(|_| argument > 0));
            if let ExprKind::Str(literal) = node.kind
                && node.ty == Type::STRING
            {
                text.extend(literal);
            } else {
                self.flush_text(&mut text, &mut pieces);
                pieces.push(Piece::Value {
                    argument,
                    spec: Spec::default(),
                    width: None,
                    precision: None,
                });
            }
        }
        text.extend(after.bytes());
        self.flush_text(&mut text, &mut pieces);
        self.write_node(sink, arguments, &pieces, span)
    }

    fn flush_text(&self, text: &mut Vec<u8>, pieces: &mut Vec<Piece<'a>>) {
        if !text.is_empty() {
            pieces.push(Piece::Text(self.arena.alloc_slice_copy(text)));
            text.clear();
        }
    }

    fn write_node(
        &mut self,
        sink: Sink<'a>,
        arguments: &'a [Node<'a>],
        pieces: &[Piece<'a>],
        span: Span,
    ) -> Checked<Node<'a>> {
        let write = self.arena.alloc(Write {
            sink,
            arguments,
            pieces: self.arena.alloc_slice_copy(pieces),
        });
        self.node(
            ExprKind::Write(write),
            if let Sink::NewString = sink { Type::STRING } else { Type::UNIT },
            span,
        )
    }

    pub(super) fn formatted(
        &mut self,
        which: Builtin,
        form: &'a Form<'a>,
        forms: &'a [Form<'a>],
    ) -> Checked<Node<'a>> {
        let (sink, template, values) = match (which, forms) {
            (Builtin::FormatTo, [buffer, template, values @ ..]) => {
                let wanted = self.prelude_type("Vec", &[Type::U8]).pointer();
                (Sink::Buffer(self.expr(buffer, Want::exactly(wanted))), template, values)
            }
            (Builtin::FormatTo, _) => {
                return Err(self.malformed(form, r#"(format-to buffer "{}" values...)"#));
            }
            (Builtin::Printf { stderr: true }, [template, values @ ..]) => {
                (Sink::Stderr, template, values)
            }
            (Builtin::Printf { .. }, [template, values @ ..]) => (Sink::Stdout, template, values),
            (_, [template, values @ ..]) => (Sink::NewString, template, values),
            _ => return Err(self.malformed(form, "it with a format string, then its values")),
        };
        let nodes = self.each_expr(values, Want::Any).to_vec();
        let template = self.expanded(template)?;
        let Some(text) = template.string() else {
            let hint = r#"it is checked when compiling; to print a string, write "{}" before it"#;
            let hint = self.misshapen_hint(form).unwrap_or(hint.into());
            return Err(self.error(template.span, "a format string must be a literal", hint));
        };
        let text = str::from_utf8(text)
            .unwrap_or_else(|_| self.arena.alloc_str(&String::from_utf8_lossy(text)));
        let used = vec![false; values.len()];
        let mut arguments = Arguments { nodes, used, next: 0, text, span: template.span };
        let pieces = self.pieces(text, &mut arguments)?;
        if let Some(unused) = arguments.used.iter().position(|used| !used) {
            let hint = self.unused_value_hint(template);
            return Err(self.error(values[unused].span, "no placeholder uses this value", hint));
        }
        self.write_node(sink, self.arena.alloc_slice_copy(&arguments.nodes), &pieces, form.span)
    }

    fn pieces(&mut self, mut rest: &str, arguments: &mut Arguments<'a>) -> Checked<Vec<Piece<'a>>> {
        let (mut pieces, mut text) = (Vec::new(), Vec::new());
        while let Some(brace) = rest.find(['{', '}']) {
            text.extend(&rest.as_bytes()[..brace]);
            rest = &rest[brace..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                text.push(rest.as_bytes()[0]);
                rest = &rest[2..];
                continue;
            }
            let Some((inside, after)) =
                rest.strip_prefix('{').and_then(|open| open.split_once('}'))
            else {
                return Err(self.error(
                    arguments.span,
                    "a brace in this format string has no partner",
                    "write {{ or }} for a brace itself",
                ));
            };
            self.flush_text(&mut text, &mut pieces);
            pieces.push(self.value_piece(inside, arguments)?);
            rest = after;
        }
        text.extend(rest.as_bytes());
        self.flush_text(&mut text, &mut pieces);
        Ok(pieces)
    }

    fn value_piece(&mut self, inside: &str, arguments: &mut Arguments<'a>) -> Checked<Piece<'a>> {
        let span = arguments.span;
        let Some(Placeholder { value, spec, width, precision }) = placeholder(inside) else {
            let hint = "placeholders look like {}, {:.3}, {:>8}, {:08x} and {name}";
            return Err(self.error(span, format!("`{{{inside}}}` is not a placeholder"), hint));
        };
        let mut count = |source: Option<Argument<'_>>| {
            let Some(source) = source else { return Ok(None) };
            let index = self.format_argument(source, arguments)?;
            let node = arguments.nodes[index];
            self.coerce(node, Type::I64, super::Reason::NONE, node.position.into())
                .map(|_| Some(index))
        };
        let (width, precision) = (count(width)?, count(precision)?);
        let argument = self.format_argument(value, arguments)?;
        let node = arguments.nodes[argument];
        let (fits, what) = match spec.style {
            Style::Display | Style::Debug => (true, ""),
            Style::LowerExp | Style::UpperExp => (node.ty.is_float(), "a float"),
            Style::LowerHex | Style::UpperHex | Style::Binary | Style::Octal => {
                (node.ty.integer().is_some(), "an integer")
            }
        };
        if !fits && !node.ty.is_absent() {
            let message = format!("`{{{inside}}}` takes {what}, not {}", node.ty);
            return Err(self.error(
                node.position.into(),
                message,
                "convert the value, or print it with {}",
            ));
        }
        Ok(Piece::Value { argument, spec, width, precision })
    }

    fn format_argument(
        &mut self,
        source: Argument<'_>,
        arguments: &mut Arguments<'a>,
    ) -> Checked<usize> {
        let index = match source {
            Argument::Index(index) => index,
            Argument::Next => {
                arguments.next += 1;
                arguments.next - 1
            }
            Argument::Named(name) => {
                let span = self.span_within(arguments.span, arguments.text, name);
                arguments.nodes.push(self.symbol(Name::new(name), span, Want::Any)?);
                return Ok(arguments.nodes.len() - 1);
            }
        };
        let given = arguments.used.len();
        let Some(used) = arguments.used.get_mut(index) else {
            let message =
                format!("this format string needs more than the {given} value(s) that it is given");
            return Err(self.error(arguments.span, message, "add a value for each placeholder"));
        };
        *used = true;
        Ok(index)
    }
}
