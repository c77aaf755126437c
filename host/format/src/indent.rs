//! Where a line starts. Only the lines above decide that, so an editor can agree as one types.

use flan_syntax::Form;
use rustc_hash::FxHashSet;

/// No line is indented further, so the output's size stays in proportion to the input's.
const MAX_INDENT: usize = 200;

/// The macros of one file whose parameters end in `& body`.
#[derive(Default)]
pub struct BodyMacros(FxHashSet<&'static str>);

impl BodyMacros {
    pub fn learn(&mut self, top_level: &Form<'_>) {
        if let Some([head, name, rest @ ..]) = top_level.list()
            && (head.is_symbol("defmacro") || head.is_symbol("defmacro-"))
            && let Some(name) = name.symbol()
            && let Some([.., marker, last]) = rest.iter().take(2).find_map(Form::vector)
            && marker.is_symbol("&")
            && last.is_symbol("body")
        {
            self.0.insert(name.text());
        }
    }

    fn style_of(&self, head: &str) -> Style {
        const BODY_PREFIXES: [&str; 7] =
            ["with-", "when-", "while-", "if-", "do-", "for-", "each-"];
        let name = head.split_once('/').map_or(head, |(_module, name)| name);
        match name {
            "do" | "cond" | "defer" => Style::Aligned { after: 1 },
            "if" | "if-let" => Style::Aligned { after: 2 },
            "handler-case" | "restart-case" => Style::Clauses,
            "handler-bind" => Style::HandlerBind,
            "let" | "fn" | "when" | "unless" | "match" | "while" | "dotimes" | "for" | "each"
            | "parallel-for" | "type-case" | "callback" => Style::Body,
            _ if name.starts_with("def") && !name.starts_with("default") => Style::Body,
            _ if BODY_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => Style::Body,
            _ if self.0.contains(head) => Style::Body,
            _ => Style::CALL,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// A vector or braces: lines start just inside the bracket.
    Data,
    /// Lines start under the first argument if this many follow the head without a line break,
    /// and are otherwise as a body's.
    Aligned { after: usize },
    /// Lines start two columns in.
    Body,
    /// A body whose forms after the first are clauses, which have bodies of their own.
    Clauses,
    /// A body that starts with [`Self::Handlers`].
    HandlerBind,
    /// A vector of clauses.
    Handlers,
}

impl Style {
    const CALL: Self = Self::Aligned { after: 1 };
}

/// A bracket that is open, and what has been seen inside it.
pub struct Bracket {
    column: usize,
    style: Style,
    items: usize,
    first_argument_column: usize,
    /// Where its lines start. The first line break after its head settles that.
    indent: Option<usize>,
}

impl Bracket {
    /// `parent` has already counted this bracket among its items.
    pub fn open(bracket: &str, column: usize, parent: Option<&Self>) -> Self {
        let style = match (bracket, parent.map(|parent| (parent.style, parent.items))) {
            ("(", Some((Style::Clauses, 3..) | (Style::Handlers, _))) => Style::Body,
            ("(", _) => Style::CALL,
            ("[", Some((Style::HandlerBind, 2))) => Style::Handlers,
            _ => Style::Data,
        };
        Self { column, style, items: 0, first_argument_column: 0, indent: None }
    }

    /// Counts an item, given its first token.
    pub fn add_item(&mut self, token: &str, column: usize, macros: &BodyMacros) {
        match self.items {
            0 if self.style == Style::CALL => self.style = macros.style_of(token),
            1 => self.first_argument_column = column,
            _ => {}
        }
        self.items += 1;
    }

    /// The column of a line that starts directly inside this bracket.
    pub fn break_line(&mut self) -> usize {
        let indent = self.indent.unwrap_or(match self.style {
            Style::Data | Style::Handlers => self.column + 1,
            _ if self.items == 0 => self.column + 1,
            Style::Aligned { after } if self.items > after => self.first_argument_column,
            _ => self.column + 2,
        });
        self.indent = (self.items > 0).then_some(indent);
        indent.min(MAX_INDENT)
    }
}
