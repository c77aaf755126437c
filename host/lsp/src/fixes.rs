//! Quick fixes: the edits that come with the compiler's hints.

use std::collections::HashMap;

use flan_syntax::Fix;
use lsp_types::{
    CodeAction, CodeActionKind, CodeActionOrCommand, CodeActionParams, CodeActionResponse, Range,
    TextEdit, WorkspaceEdit,
};

use crate::Answer;
use crate::workspace::Workspace;

impl Workspace {
    /// The fixes of the diagnostics that the range touches or, if it touches none, of its lines.
    pub fn code_actions(&self, params: CodeActionParams) -> Answer<Option<CodeActionResponse>> {
        let CodeActionParams { text_document, range, context, .. } = params;
        let uri = text_document.uri;
        let lines = self.lines(self.source(&uri)?.1);
        let is_wanted = |kinds: Vec<CodeActionKind>| {
            kinds.contains(&CodeActionKind::QUICKFIX) || kinds.contains(&CodeActionKind::EMPTY)
        };
        if !context.only.is_none_or(is_wanted) {
            return Ok(Some(Vec::new()));
        }
        let mut found = self.findings().remove(&uri).unwrap_or_default();
        found.retain(|(it, _)| (range.start.line..=range.end.line).contains(&it.range.start.line));
        let touches = |other: Range| other.start <= range.end && range.start <= other.end;
        if found.iter().any(|(it, _)| touches(it.range)) {
            found.retain(|(it, _)| touches(it.range));
        }
        let mut actions = Vec::new();
        for (diagnostic, fixes) in found {
            for (index, Fix { title, edits }) in fixes.into_iter().enumerate() {
                let at = |line, column| lines.range(line, column, 0).start;
                let edits = edits.into_iter().map(|edit| {
                    let (start, end) =
                        (at(edit.line, edit.column), at(edit.end_line, edit.end_column));
                    TextEdit::new(Range::new(start, end), edit.text)
                });
                actions.push(CodeActionOrCommand::CodeAction(CodeAction {
                    title,
                    kind: Some(CodeActionKind::QUICKFIX),
                    diagnostics: Some(vec![diagnostic.clone()]),
                    edit: Some(WorkspaceEdit::new(HashMap::from([(uri.clone(), edits.collect())]))),
                    is_preferred: Some(index == 0),
                    ..CodeAction::default()
                }));
            }
        }
        Ok(Some(actions))
    }
}
