//! Signature help: the call around the cursor, and which of its arguments is being written.

use flan_check::{Declaration, DefKind, Definition, Parameter, Program, Role, Target, Type};
use flan_syntax::{Bump, Form, Name, Position, Reader, Source, Spelling, outline};
use lsp_types::{
    Documentation, MarkupContent, MarkupKind, ParameterInformation, ParameterLabel, SignatureHelp,
    SignatureHelpParams, SignatureInformation,
};

use crate::Answer;
use crate::navigate::Cursor;
use crate::workspace::Workspace;

/// Stands for the cursor, in the text before it.
const CURSOR: &str = "%cursor";

/// A list that is open at the cursor.
struct Call {
    head: Name,
    position: Position,
    /// The index of the argument that the cursor is in or before.
    argument: usize,
    /// How many items the first argument has, if it is a finished vector.
    header_items: Option<usize>,
}

/// One way to write a call.
struct Signature {
    head: String,
    parameters: Vec<String>,
    /// What follows the closing bracket.
    result: String,
    /// Whether the last parameter stands for any number of arguments.
    repeats: bool,
    doc: Option<String>,
}

impl Workspace {
    pub fn signature_help(&self, params: SignatureHelpParams) -> Answer<Option<SignatureHelp>> {
        let at = &params.text_document_position_params;
        let cursor = self.cursor(at)?;
        let calls = open_calls(cursor.source, cursor.position, cursor.lines.offset(at.position));
        Ok(calls.iter().rev().find_map(|call| {
            let signatures = signatures(&cursor, call);
            let takes_it = |it: &&Signature| it.repeats || call.argument < it.parameters.len();
            let has_header = |it: &&Signature| {
                let header = it.parameters.first().and_then(|first| first.strip_prefix('['));
                header.map(|header| words(header.trim_end_matches(']')).len()) == call.header_items
            };
            let fitting = || signatures.iter().filter(takes_it);
            let active = fitting().find(has_header).or(fitting().next()).or(signatures.last())?;
            let index = signatures.iter().position(|it| std::ptr::eq(it, active));
            Some(SignatureHelp {
                active_signature: index.map(|index| index as u32),
                active_parameter: Some(active.parameter_for(call.argument)),
                signatures: signatures.iter().map(|it| it.information(call.argument)).collect(),
            })
        }))
    }
}

/// The lists that are open at `position`, which is `offset` bytes in, outermost first.
fn open_calls(source: &Source, position: Position, offset: usize) -> Vec<Call> {
    let extents = outline(source, &mut Vec::new());
    let Some(&extent) = extents[..extents.partition_point(|it| it.position < position)].last()
    else {
        return Vec::new();
    };
    let before = source.text.get(extent.start as usize..offset).unwrap_or_default();
    // The line break ends a comment, and the quote a string.
    let calls = ["", "\""].into_iter().find_map(|closer| {
        let text = format!("{before}{closer}\n{CURSOR}");
        let (start, end) = (0, text.len() as u32);
        let (source, arena) = (Source::new(String::new(), text, extent.position), Bump::new());
        let form = Reader::new(&source, flan_syntax::Extent { start, end, ..extent }, &arena)
            .unfinished()
            .ok()?;
        let is_in_item =
            !closer.is_empty() || !before.ends_with([' ', '\t', '\n', ',', '(', '[', '{']);
        Some(calls_around_cursor(&form, is_in_item))
    });
    calls.flatten().unwrap_or_default()
}

/// With `is_in_item`, the cursor touches the form before it.
fn calls_around_cursor(mut form: &Form<'_>, is_in_item: bool) -> Option<Vec<Call>> {
    let mut calls = Vec::new();
    while !form.is_symbol(CURSOR) {
        let (last, before) = form.items()?.split_last()?;
        if let (Some(_), [head, arguments @ ..]) = (form.list(), before) {
            let touched = usize::from(is_in_item && last.is_symbol(CURSOR));
            calls.extend(head.symbol().map(|name| Call {
                head: name,
                position: head.span.position,
                argument: arguments.len().saturating_sub(touched),
                header_items: arguments.first().and_then(Form::vector).map(<[_]>::len),
            }));
        }
        form = last;
    }
    // A step of `->` is given its first argument.
    for index in 1..calls.len() {
        let outer = &calls[index - 1];
        calls[index].argument += usize::from(outer.head.text() == "->" && outer.argument > 0);
    }
    Some(calls)
}

fn signatures(cursor: &Cursor<'_>, call: &Call) -> Vec<Signature> {
    let (program, head) = (cursor.program, call.head);
    let end = head.text().chars().count() as u32 + call.position.column();
    let is_in_head = |position: Position| {
        (call.position..Position::new(position.file(), call.position.line(), end))
            .contains(&position)
    };
    let named = cursor.names.iter().rfind(|found| is_in_head(found.position));
    if let Some((parameters, result)) = named.and_then(|found| found.ty?.callable()) {
        return vec![Signature::of_value(head, parameters, result)];
    }
    let definition = match named.map(|found| found.target) {
        Some(Target::Definition(id) | Target::Member(id, _)) => program.get(id),
        _ => program.resolve(cursor.module, head),
    };
    let mut found = Vec::new();
    let method = named.and_then(|found| program.get(found.method?));
    for definition in method.into_iter().chain(definition) {
        found.extend(Signature::of_definition(program, definition, head));
    }
    if definition.is_none() {
        let usages = flan_manual::builtin(head.text()).into_iter().flat_map(|it| it.usages());
        found.extend(usages.filter_map(|usage| Signature::of_usage(usage.form, usage.text)));
    }
    found
}

/// The parts of a text that spaces divide, outside brackets and strings.
fn words(text: &str) -> Vec<&str> {
    let (mut depth, mut is_in_string) = (0, false);
    let divides = |character| {
        match character {
            '"' => is_in_string = !is_in_string,
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
        character == ' ' && depth == 0 && !is_in_string
    };
    text.split(divides).filter(|word| !word.is_empty()).collect()
}

impl Signature {
    fn of_value(head: Name, parameters: &[Type], result: Type) -> Self {
        let parameters = parameters.iter().map(Type::to_string).collect();
        Self {
            head: head.to_string(),
            parameters,
            result: format!(" {result}"),
            repeats: false,
            doc: None,
        }
    }

    fn of_usage(form: &str, text: &str) -> Option<Self> {
        let mut words = words(form.strip_prefix('(')?.strip_suffix(')')?).into_iter();
        let (head, mut parameters) = (words.next()?.to_owned(), Vec::<String>::new());
        for word in words {
            match parameters.last_mut().filter(|_| word == "…") {
                Some(last) => *last += " …",
                None => parameters.push(word.into()),
            }
        }
        let repeats = parameters.last().is_some_and(|last| last.ends_with('…'));
        Some(Self { head, parameters, result: String::new(), repeats, doc: Some(text.into()) })
    }

    fn of_definition(program: &Program, definition: &Definition, head: Name) -> Option<Self> {
        let typed =
            |all: &[Parameter]| all.iter().map(|it| format!("{} {}", it.name, it.ty)).collect();
        let (mut parameters, result, repeats): (Vec<_>, _, _) =
            match program.declaration(definition).ok()? {
                Declaration::Function(signature) if definition.kind == DefKind::Macro => {
                    let names = signature.parameters.iter().map(|it| it.name.to_string());
                    (names.collect(), None, signature.variadic)
                }
                Declaration::Function(signature) | Declaration::Extern(_, signature) => {
                    let mut parameters: Vec<_> = typed(&signature.parameters);
                    parameters.extend(signature.variadic.then(String::new));
                    (parameters, Some(signature.result), signature.variadic)
                }
                Declaration::Struct { members, .. } => {
                    let ty = definition.declared_type().filter(|ty| ty.known().is_none())?;
                    (typed(members), Some(ty), false)
                }
                Declaration::Enum { cases, .. } => {
                    let name = if let Spelling::Member { member, .. } = head.spelling() {
                        member
                    } else {
                        head
                    };
                    let case = cases.iter().find(|case| case.name == name)?;
                    (typed(&case.members), definition.declared_type(), false)
                }
                &(Declaration::Global(ty) | Declaration::CGlobal(_, ty)) => {
                    let (parameters, result) = ty.callable()?;
                    return Some(Self {
                        doc: definition.documentation(),
                        ..Self::of_value(head, parameters, result)
                    });
                }
                Declaration::Alias { .. } | Declaration::Missing(_) => return None,
            };
        parameters.last_mut().filter(|_| repeats).into_iter().for_each(|last| last.push('…'));
        let generic = || match definition.role {
            Role::Method { generic, .. } => {
                program.resolve(definition.module, generic)?.documentation()
            }
            Role::Plain | Role::Generic { .. } | Role::Test => None,
        };
        let result = result.map(|ty| format!(" {ty}")).unwrap_or_default();
        let doc = definition.documentation().or_else(generic);
        Some(Self { head: head.to_string(), parameters, result, repeats, doc })
    }

    /// One past the last, for an argument too many.
    fn parameter_for(&self, argument: usize) -> u32 {
        argument.min(self.parameters.len() - usize::from(self.repeats)) as u32
    }

    fn information(&self, argument: usize) -> SignatureInformation {
        let (mut label, mut parameters) = (format!("({}", self.head), Vec::new());
        for parameter in &self.parameters {
            let start = label.encode_utf16().count() as u32 + 1;
            label.extend([" ", parameter]);
            let offsets = [start, label.encode_utf16().count() as u32];
            parameters.push(ParameterInformation {
                label: ParameterLabel::LabelOffsets(offsets),
                documentation: None,
            });
        }
        let markdown = |value| {
            Documentation::MarkupContent(MarkupContent { kind: MarkupKind::Markdown, value })
        };
        SignatureInformation {
            label: format!("{label}){}", self.result),
            documentation: self.doc.clone().map(markdown),
            parameters: Some(parameters),
            active_parameter: Some(self.parameter_for(argument)),
        }
    }
}
