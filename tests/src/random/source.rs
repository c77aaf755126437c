//! Writes trees as Flan. Top-level names carry the seed, so many programs can share a file.

use std::collections::BTreeSet;

use super::tree::{Expression, Kind, Name, Program, Type, Value};

const SHARED: &str = "(defstruct Raised [])
(defstruct Noticed [])
(defn run-now [body (Closure [] $t)] $t (body))
";

/// Every error that a program can meet.
const ERRORS: [&str; 4] = ["Raised", "DivideByZero", "BoundsError", "BadRestart"];

/// One file whose `main` runs each program in turn.
pub fn file<'a>(programs: impl IntoIterator<Item = &'a Program>) -> String {
    let (mut text, mut calls) = (SHARED.to_owned(), String::new());
    for program in programs {
        let names = Names(program.seed);
        Writer { program, names, text: &mut text, depth: 0 }.definitions();
        calls += &format!("\n  ({})", names.function(program.functions.len() - 1));
    }
    format!("{text}(defn main [] (){calls})\n")
}

/// The names of the program with this seed.
#[derive(Clone, Copy)]
pub struct Names(pub u64);

impl Names {
    pub fn of_type(self, of: &Type) -> String {
        match of {
            Type::Unit => "()".to_owned(),
            Type::Bool => "bool".to_owned(),
            Type::Integer { bits, signed } => format!("{}{bits}", if *signed { 'i' } else { 'u' }),
            Type::F32 => "f32".to_owned(),
            Type::F64 => "f64".to_owned(),
            Type::Struct(index) => format!("S{index}-{}", self.0),
            Type::Enum(index) => format!("E{index}-{}", self.0),
            Type::Array(element, count) => format!("(Array {count} {})", self.of_type(element)),
            Type::Pointer(target) => format!("(Ptr {})", self.of_type(target)),
            Type::Slice(element) => format!("[{}]", self.of_type(element)),
        }
    }

    fn function(self, index: usize) -> String {
        format!("fn{index}-{}", self.0)
    }

    fn fields(self, types: &[Type]) -> String {
        joined(types.iter().enumerate().map(|(index, of)| format!("f{index} {}", self.of_type(of))))
    }
}

fn joined(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(" ")
}

struct Writer<'a> {
    program: &'a Program,
    names: Names,
    text: &'a mut String,
    depth: usize,
}

impl Writer<'_> {
    /// Writes the types, and whatever else the entry reaches.
    fn definitions(&mut self) {
        let Self { program, names, .. } = *self;
        for (index, fields) in program.structs.iter().enumerate() {
            self.put(&format!(
                "(defstruct {} [{}])\n",
                names.of_type(&Type::Struct(index)),
                names.fields(fields)
            ));
        }
        for (index, variants) in program.enums.iter().enumerate() {
            let variants =
                joined(variants.iter().enumerate().map(|(tag, fields)| match fields.len() {
                    0 => format!("V{tag}"),
                    _ => format!("(V{tag} [{}])", names.fields(fields)),
                }));
            self.put(&format!("(defenum {} {variants})\n", names.of_type(&Type::Enum(index))));
        }
        let mut calls = BTreeSet::from([(program.functions.len() - 1, false)]);
        let mut variables = BTreeSet::new();
        for (index, function) in program.functions.iter().enumerate().rev() {
            let (name, result) = (names.function(index), names.of_type(&function.body.of));
            if calls.contains(&(index, true)) {
                let parameters =
                    joined(function.parameters.iter().map(|(_, of)| names.of_type(of)));
                self.put(&format!("(defvar {name}-value (Fn [{parameters}] {result}) {name})\n"));
            } else if !calls.contains(&(index, false)) {
                continue;
            }
            let parameters = joined(
                function
                    .parameters
                    .iter()
                    .map(|(name, of)| format!("v{name} {}", names.of_type(of))),
            );
            self.form(&format!("defn {name} [{parameters}] {result}"), [], [&function.body]);
            self.put("\n");
            function.body.walk(&mut |expression| match expression.kind {
                Kind::Call { function, indirect } => calls.extend([(function, indirect)]),
                Kind::Variable(name) => variables.extend([name]),
                _ => {}
            });
        }
        for (name, initialiser) in
            program.globals.iter().enumerate().filter(|(name, _)| variables.contains(name))
        {
            self.form(
                &format!("defvar {} {}", self.variable(name), names.of_type(&initialiser.of)),
                [initialiser],
                [],
            );
            self.put("\n");
        }
    }

    fn variable(&self, name: Name) -> String {
        if name < self.program.globals.len() {
            format!("g{name}-{}", self.names.0)
        } else {
            format!("v{name}")
        }
    }

    fn put(&mut self, text: &str) {
        self.text.push_str(text);
    }

    fn inline<'e>(&mut self, expressions: impl IntoIterator<Item = &'e Expression>) {
        for expression in expressions {
            self.put(" ");
            self.expression(expression);
        }
    }

    /// An indented line: `prefix`, then the expression.
    fn line(&mut self, prefix: &str, expression: &Expression) {
        self.depth += 1;
        self.put(&format!("\n{}{prefix}", "  ".repeat(self.depth)));
        self.expression(expression);
        self.depth -= 1;
    }

    /// `(head operands...`, then each of `body` on a line of its own, then `)`.
    fn form<'e>(
        &mut self,
        head: &str,
        operands: impl IntoIterator<Item = &'e Expression>,
        body: impl IntoIterator<Item = &'e Expression>,
    ) {
        self.put("(");
        self.put(head);
        self.inline(operands);
        body.into_iter().for_each(|expression| self.line("", expression));
        self.put(")");
    }

    /// `(head [name operands... suffix] body)`, where the body is the last child.
    fn binding(&mut self, head: &str, name: Name, children: &[Expression], suffix: &str) {
        let (body, operands) = children.split_last().expect("it has a body");
        self.put(&format!("({head} [v{name}"));
        self.inline(operands);
        self.put(&format!("{suffix}]"));
        self.line("", body);
        self.put(")");
    }

    fn arms(&mut self, children: &[Expression], patterns: impl Iterator<Item = String>) {
        self.put("(match");
        self.inline(&children[..1]);
        patterns.zip(&children[1..]).for_each(|(pattern, arm)| self.line(&(pattern + " "), arm));
        self.put(")");
    }

    /// A clause with the same body for each of `heads`.
    fn clauses(&mut self, heads: &[&str], binding: &str, body: &Expression) {
        for head in heads {
            self.line(&format!("({head} {binding} "), body);
            self.put(")");
        }
    }

    fn expression(&mut self, expression: &Expression) {
        let Expression { of, kind, children } = expression;
        let type_name = || self.names.of_type(of);
        match kind {
            Kind::Literal(value) => self.put(&literal(value, &type_name())),
            Kind::Zero if *of == Type::Unit => self.put("()"),
            Kind::Zero => self.put(&format!("(zero {})", type_name())),
            Kind::Variable(name) => self.put(&self.variable(*name)),
            Kind::Field(index) => self.form(&format!(".f{index}"), children, []),
            Kind::Index => self.form("at", children, []),
            Kind::Deref => self.form("deref", children, []),
            Kind::Address => self.form("addr", children, []),
            Kind::View(range) => {
                let bounds = [range.start, range.end]
                    .map(|bound| Expression::integer(&Type::I64, bound as i128));
                self.form("slice", children.iter().chain(&bounds), []);
            }
            Kind::Operator(operator) => self.form(operator, children, []),
            Kind::Construct if matches!(of, Type::Array(..)) => {
                self.put("[");
                self.expression(&children[0]);
                self.inline(&children[1..]);
                self.put("]");
            }
            Kind::Cast | Kind::Construct => self.form(&type_name(), children, []),
            Kind::Variant(tag) if children.is_empty() => {
                self.put(&format!("{}.V{tag}", type_name()))
            }
            Kind::Variant(tag) => self.form(&format!("{}.V{tag}", type_name()), children, []),
            Kind::Call { function, indirect } => {
                self.form(
                    &(self.names.function(*function) + if *indirect { "-value" } else { "" }),
                    children,
                    [],
                );
            }
            Kind::Assign(None) => self.form("set", children, []),
            Kind::Assign(Some(operator)) => self.form(&format!("{operator}="), children, []),
            Kind::Print => self.form("println", children, []),
            Kind::If if *of != Type::Unit => self.form("if", children, []),
            Kind::If if matches!(children[2].kind, Kind::Zero) => {
                self.form("when", &children[..1], &children[1..2])
            }
            Kind::If => self.form("if", &children[..1], &children[1..]),
            Kind::Do => self.form("do", [], children),
            Kind::Let(name) => self.binding("let", *name, children, ""),
            Kind::For { name, step: 1 } => {
                self.binding(&format!("for :l{name}"), *name, children, "")
            }
            Kind::For { name, step } => {
                self.binding(&format!("for :l{name}"), *name, children, &format!(" {step}"))
            }
            Kind::Each(name) => self.binding(&format!("each :l{name}"), *name, children, ""),
            Kind::While(label) => {
                self.form(&format!("while :l{label}"), &children[..1], &children[1..])
            }
            Kind::Match(arms) => {
                let patterns = arms.iter().enumerate().map(|(tag, names)| match names.len() {
                    0 => format!("V{tag}"),
                    _ => {
                        format!("(V{tag} {})", joined(names.iter().map(|name| format!("v{name}"))))
                    }
                });
                self.arms(children, patterns);
            }
            Kind::Switch(keys) => {
                self.arms(children, keys.iter().map(i128::to_string).chain(["_".to_owned()]))
            }
            Kind::Break(label) => self.put(&format!("(break :l{label})")),
            Kind::Continue(label) => self.put(&format!("(continue :l{label})")),
            Kind::Return => self.form("return", children, []),
            Kind::Raise => self.put("(error (Raised))"),
            Kind::Defer => {
                self.put("(do ");
                self.form("defer", &children[..1], []);
                self.line("", &children[1]);
                self.put(")");
            }
            Kind::Try { reports } => {
                let binding = if *reports { "[c] (println c)" } else { "[_]" };
                self.put("(handler-case");
                self.line("", &children[0]);
                self.clauses(&ERRORS, binding, &children[1]);
                self.put(")");
            }
            Kind::Handle { errors } => {
                self.put("(handler-bind [");
                self.clauses(if *errors { &ERRORS } else { &["Noticed"] }, "[_]", &children[1]);
                self.put("]");
                self.line("", &children[0]);
                self.put(")");
            }
            Kind::Signal => self.put("(signal (Noticed))"),
            Kind::Offer => {
                self.put("(restart-case");
                self.line("", &children[0]);
                self.clauses(&["skip"], "[]", &children[1]);
                self.put(")");
            }
            Kind::Restart => self.put("(invoke-restart :skip)"),
            Kind::Boundary => self.put("(frame-boundary)"),
            Kind::Any(name) => {
                let Type::Slice(element) = &children[0].of else { unreachable!("it is a slice") };
                let head = format!("fn [v{name} {}] bool", self.names.of_type(element));
                self.put("(any?");
                self.inline(&children[..1]);
                self.put(" ");
                self.form(&head, [], &children[1..]);
                self.put(")");
            }
            Kind::Closure => {
                let head = format!("fn [] {}", type_name());
                self.put("(run-now ");
                self.form(&head, [], children);
                self.put(")");
            }
        }
    }
}

/// A literal that states its type, so that any expression can stand anywhere.
fn literal(value: &Value, of: &str) -> String {
    let text = match value {
        Value::Bool(value) => return value.to_string(),
        Value::Integer(value) => value.to_string(),
        Value::F32(value) => format!("{value:?}"),
        Value::F64(value) => format!("{value:?}"),
        _ => unreachable!("{value:?} is no literal"),
    };
    match text.as_str() {
        "NaN" => format!("(the {of} nan)"),
        "inf" => format!("(the {of} infinity)"),
        "-inf" => format!("(the {of} (- infinity))"),
        _ => format!("({of} {text})"),
    }
}
