//! Hover, completion, symbols and formatting.

use flan_check::{
    Completion, Declaration, DefKind, Definition, Occurrence, Program, Role, Target, Type,
};
use flan_manual::{Builtin, entry, header};
use flan_syntax::Name;
use lsp_types::{
    CompletionItem, CompletionItemKind, CompletionList, CompletionParams, CompletionResponse,
    DocumentFormattingParams, DocumentSymbolParams, DocumentSymbolResponse, Hover, HoverContents,
    HoverParams, Location, MarkupContent, MarkupKind, Range, SymbolInformation, SymbolKind,
    TextEdit, WorkspaceSymbolParams, WorkspaceSymbolResponse,
};

use crate::Answer;
use crate::navigate::{Cursor, is_shipped};
use crate::text::{Lines, is_delimiter};
use crate::workspace::Workspace;

/// The most completions or workspace symbols in one answer.
const MAX_LISTED: usize = 500;

impl Workspace {
    pub fn hover(&self, params: HoverParams) -> Answer<Option<Hover>> {
        let cursor = self.cursor(&params.text_document_position_params)?;
        let (range, value) = match cursor.name() {
            Some(found) => {
                let range = cursor.lines.name_range(found.position, found.name.text());
                (range, description(cursor.program, found))
            }
            // The checker does not look up the head of a definition.
            None => {
                let (range, symbol) =
                    cursor.lines.symbol_at(params.text_document_position_params.position);
                let is_head = cursor.lines.before(range.start).trim_start() == "(";
                let entry = flan_manual::builtin(symbol).filter(|_| is_head);
                (range, entry.map(Builtin::markdown))
            }
        };
        let markdown = |value| MarkupContent { kind: MarkupKind::Markdown, value };
        Ok(value.map(|value| Hover {
            contents: HoverContents::Markup(markdown(value)),
            range: Some(range),
        }))
    }

    pub fn completion(&self, params: CompletionParams) -> Answer<Option<CompletionResponse>> {
        let (cursor, end) =
            (self.cursor(&params.text_document_position)?, params.text_document_position.position);
        let prefix = cursor.lines.before(end).rsplit(is_delimiter).next().unwrap_or_default();
        let start = lsp_types::Position::new(
            end.line,
            end.character.saturating_sub(prefix.encode_utf16().count() as u32),
        );

        let mut found = match prefix.rsplit_once('.') {
            Some((base, _)) => {
                let fields = type_of(&cursor, Name::new(base))
                    .map(through_pointer)
                    .filter(|ty| ty.known().is_none())
                    .map_or(&[][..], Type::fields);
                fields
                    .iter()
                    .map(|field| {
                        (
                            Completion { name: format!("{base}.{}", field.name), kind: "field" },
                            field.ty.to_string(),
                        )
                    })
                    .collect()
            }
            None => locals(&cursor)
                .map(|(name, ty)| {
                    (Completion { name: name.to_string(), kind: "local" }, ty.to_string())
                })
                .collect::<Vec<_>>(),
        };
        found.retain(|(completion, _)| completion.name.starts_with(prefix));
        let top_level = cursor.program.completions(cursor.module, prefix);
        let is_incomplete = top_level.len() > MAX_LISTED;
        found.extend(top_level.into_iter().take(MAX_LISTED).map(|completion| {
            let definition = cursor.program.resolve(cursor.module, Name::new(&completion.name));
            let built_in = || flan_manual::builtin(&completion.name).map(Builtin::summary);
            let detail = definition.map(|found| cursor.program.summary(found)).or_else(built_in);
            (completion, detail.unwrap_or_default())
        }));
        let mut seen = rustc_hash::FxHashSet::default();
        let items = found
            .into_iter()
            .filter(|(completion, _)| seen.insert(completion.name.clone()))
            .map(|(Completion { name, kind }, detail)| CompletionItem {
                kind: Some(completion_kind(kind)),
                detail: Some(detail),
                text_edit: Some(TextEdit::new(Range::new(start, end), name.clone()).into()),
                label: name,
                ..CompletionItem::default()
            });
        Ok(Some(CompletionResponse::List(CompletionList { is_incomplete, items: items.collect() })))
    }

    pub fn symbols(&self, params: DocumentSymbolParams) -> Answer<Option<DocumentSymbolResponse>> {
        let (program, source) = self.source(&params.text_document.uri)?;
        let is_here = |found: &Definition| found.start().file() == source.start.file();
        Ok(Some(DocumentSymbolResponse::Flat(self.symbols_of(program, is_here))))
    }

    pub fn all_symbols(
        &self,
        params: WorkspaceSymbolParams,
    ) -> Answer<Option<WorkspaceSymbolResponse>> {
        let query = params.query.to_lowercase();
        let matches = |found: &Definition| {
            !is_shipped(found) && found.name.text().to_lowercase().contains(&query)
        };
        let mut symbols = Vec::new();
        for symbol in
            self.analyses().flat_map(|analysis| self.symbols_of(analysis.program(), matches))
        {
            if symbols.len() < MAX_LISTED && !symbols.contains(&symbol) {
                symbols.push(symbol);
            }
        }
        Ok(Some(WorkspaceSymbolResponse::Flat(symbols)))
    }

    fn symbols_of(
        &self,
        program: &Program,
        wanted: impl Fn(&Definition) -> bool,
    ) -> Vec<SymbolInformation> {
        let mut definitions: Vec<_> = program.definitions().filter(|found| wanted(found)).collect();
        definitions.sort_by_key(|found| found.start());
        let mut symbols = Vec::new();
        for group in definitions.chunk_by(|a, b| a.start().file() == b.start().file()) {
            let source = program.source(group[0].start().file()).expect("a definition has a file");
            let (Some(uri), lines) = (self.uri(&source.path), self.lines(source)) else {
                continue;
            };
            symbols.extend(group.iter().map(|found| {
                let start = lines.name_range(found.start(), "").start;
                let end = (lines.offset(start) + found.text().len()).min(source.text.len());
                let location = Location::new(
                    uri.clone(),
                    Range::new(start, lines.at_offset(source.text.floor_char_boundary(end))),
                );
                #[expect(deprecated, reason = "the struct cannot be written without the field")]
                SymbolInformation {
                    name: found.name.to_string(),
                    kind: symbol_kind(found),
                    location,
                    tags: None,
                    deprecated: None,
                    container_name: None,
                }
            }));
        }
        symbols
    }

    pub fn formatting(&self, params: DocumentFormattingParams) -> Answer<Option<Vec<TextEdit>>> {
        let path = &self.source(&params.text_document.uri)?.1.path;
        let unsaved = self.unsaved.read().expect("editing does not panic");
        let text = &unsaved[&self.path_of(&params.text_document.uri)];
        let formatted = flan_format::format(text).map_err(|errors| {
            format!(
                "{path} cannot be formatted: line {}: {}",
                errors[0].position.line(),
                errors[0].message
            )
        })?;
        let whole =
            Range::new(lsp_types::Position::default(), Lines::new(text).at_offset(text.len()));
        Ok(Some(if formatted == *text {
            Vec::new()
        } else {
            vec![TextEdit::new(whole, formatted)]
        }))
    }
}

fn description(program: &Program, found: Occurrence) -> Option<String> {
    let (name, ty) = (found.name, found.ty.map(|ty| ty.to_string()).unwrap_or_default());
    let block = |code: String, prose: &str| format!("```flan\n{code}\n```\n{prose}");
    Some(match found.target {
        target if let Some(method) = found.method.map(|id| program.definition(id)) => {
            let generic = || match target {
                Target::Definition(id) => program.definition(id).documentation(),
                Target::Local(_) | Target::Member(..) | Target::Builtin => None,
            };
            let prose = method.documentation().or_else(generic).unwrap_or_default();
            block(header(program, method), &prose)
        }
        Target::Local(_) => block(format!("{name} {ty}"), ""),
        Target::Member(id, _) if found.ty.is_some() => {
            block(format!("{name} {ty}"), &format!("A field of `{}`.", program.definition(id).name))
        }
        Target::Definition(id) | Target::Member(id, _) => entry(program, program.definition(id)),
        Target::Builtin => flan_manual::builtin(name.text())?.markdown(),
    })
}

/// The locals that are bound before the cursor, latest first.
fn locals(cursor: &Cursor<'_>) -> impl Iterator<Item = (Name, Type)> {
    let bound = cursor.names.iter().rev().filter(|found| {
        found.target == Target::Local(found.position)
            && found.position < cursor.position
            && cursor.lines.holds(found.position, found.name.text())
    });
    bound.filter_map(|found| Some((found.name, found.ty?)))
}

fn through_pointer(ty: Type) -> Type {
    ty.pointee().unwrap_or(ty)
}

/// The type of a local or global, or of a chain of their fields.
fn type_of(cursor: &Cursor<'_>, name: Name) -> Option<Type> {
    if let flan_syntax::Spelling::Member { base, member } = name.spelling() {
        return Some(through_pointer(type_of(cursor, base)?).field(member)?.ty);
    }
    let global = || match cursor.program.resolve(cursor.module, name)?.checked_declaration()? {
        Declaration::Global(ty) | Declaration::CGlobal(_, ty) => Some(*ty),
        _ => None,
    };
    locals(cursor)
        .find(|&(local, _)| local == name)
        .map(|(_, ty)| ty)
        .or_else(global)
        .filter(|ty| ty.is_complete())
}

fn completion_kind(kind: &str) -> CompletionItemKind {
    match kind {
        "field" => CompletionItemKind::FIELD,
        "local" | "global" => CompletionItemKind::VARIABLE,
        "constant" => CompletionItemKind::CONSTANT,
        "struct" | "union" | "type" => CompletionItemKind::STRUCT,
        "enum" => CompletionItemKind::ENUM,
        "variant" => CompletionItemKind::ENUM_MEMBER,
        "import" => CompletionItemKind::MODULE,
        "built-in" | "macro" => CompletionItemKind::KEYWORD,
        _ => CompletionItemKind::FUNCTION,
    }
}

fn symbol_kind(definition: &Definition) -> SymbolKind {
    match definition.kind {
        _ if matches!(definition.role, Role::Method { .. }) => SymbolKind::METHOD,
        DefKind::Variable => SymbolKind::VARIABLE,
        DefKind::Constant => SymbolKind::CONSTANT,
        DefKind::Struct | DefKind::Union | DefKind::Alias => SymbolKind::STRUCT,
        DefKind::Enum => SymbolKind::ENUM,
        DefKind::Import(_) => SymbolKind::MODULE,
        DefKind::Function
        | DefKind::Macro
        | DefKind::Extern
        | DefKind::Missing
        | DefKind::Expression => SymbolKind::FUNCTION,
    }
}
