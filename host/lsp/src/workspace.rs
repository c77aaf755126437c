//! The open files, each with its program, and their diagnostics.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use flan_session::{Analysis, Compiler, Unsaved};
use flan_syntax::{Location, Message};
use lsp_types::{
    Diagnostic, DiagnosticRelatedInformation, DiagnosticSeverity, DidChangeTextDocumentParams,
    DidCloseTextDocumentParams, DidOpenTextDocumentParams, PublishDiagnosticsParams, Url,
};

use crate::Answer;
use crate::text::Lines;

pub(crate) struct Workspace {
    pub compiler: Compiler,
    pub root: Option<PathBuf>,
    pub unsaved: Unsaved,
    /// By canonical path.
    documents: BTreeMap<PathBuf, Document>,
    /// The files whose new texts the programs have not seen.
    changed: BTreeSet<PathBuf>,
    /// The files that the editor was last shown errors in.
    marked: BTreeSet<Url>,
    is_published: bool,
}

struct Document {
    uri: Url,
    version: i32,
    analysis: Option<Analysis>,
}

/// The canonical path for a document. One that is not a file gets a path where there is none.
pub(crate) fn path_of(uri: &Url) -> PathBuf {
    let path = uri.to_file_path().unwrap_or_else(|()| Path::new("/").join(uri.as_str()));
    path.canonicalize().unwrap_or(path)
}

impl Workspace {
    pub fn new(compiler: Compiler) -> Self {
        let (root, unsaved, documents, changed, marked) = Default::default();
        Self { compiler, root, unsaved, documents, changed, marked, is_published: true }
    }

    pub fn open(
        &mut self,
        DidOpenTextDocumentParams { text_document: opened }: DidOpenTextDocumentParams,
    ) {
        let path = path_of(&opened.uri);
        self.unsaved.write().expect("editing does not panic").insert(path.clone(), opened.text);
        self.documents.insert(
            path.clone(),
            Document { uri: opened.uri, version: opened.version, analysis: None },
        );
        self.changed.insert(path);
    }

    pub fn edit(
        &mut self,
        DidChangeTextDocumentParams { text_document, content_changes }: DidChangeTextDocumentParams,
    ) {
        let (path, mut unsaved) =
            (path_of(&text_document.uri), self.unsaved.write().expect("editing does not panic"));
        let (Some(document), Some(text)) = (self.documents.get_mut(&path), unsaved.get_mut(&path))
        else {
            return;
        };
        for change in content_changes {
            let replaced = change.range.map_or(0..text.len(), |range| {
                let lines = Lines::new(text);
                lines.offset(range.start.min(range.end))..lines.offset(range.end)
            });
            text.replace_range(replaced, &change.text);
        }
        document.version = text_document.version;
        self.changed.insert(path);
    }

    pub fn close(
        &mut self,
        DidCloseTextDocumentParams { text_document }: DidCloseTextDocumentParams,
    ) {
        let path = path_of(&text_document.uri);
        self.unsaved.write().expect("editing does not panic").remove(&path);
        self.documents.remove(&path);
        self.changed.insert(path);
    }

    /// Any import that is not open may have changed.
    pub fn notice_disk(&mut self) {
        let sources = self.analyses().flat_map(|analysis| analysis.program().sources());
        let paths: Vec<_> =
            sources.filter_map(|(source, _)| Path::new(&source.path).canonicalize().ok()).collect();
        self.changed.extend(paths);
    }

    pub fn forget_programs(&mut self) {
        self.documents.values_mut().for_each(|document| document.analysis = None);
    }

    /// Brings every program up to date.
    pub fn refresh(&mut self) {
        let changed = std::mem::take(&mut self.changed);
        self.is_published &= changed.is_empty();
        for (path, document) in &mut self.documents {
            match &mut document.analysis {
                Some(analysis) => changed.iter().for_each(|path| analysis.update(path)),
                None => {
                    document.analysis =
                        Analysis::new(&self.compiler, path, self.unsaved.clone()).ok()
                }
            }
        }
    }

    pub fn analyses(&self) -> impl Iterator<Item = &Analysis> {
        self.documents.values().filter_map(|document| document.analysis.as_ref())
    }

    pub fn is_open(&self, path: &Path) -> bool {
        self.documents.contains_key(path)
    }

    pub fn analysis(&self, uri: &Url) -> Answer<&Analysis> {
        let analysis =
            self.documents.get(&path_of(uri)).and_then(|document| document.analysis.as_ref());
        analysis.ok_or_else(|| format!("{uri} is not open"))
    }

    /// The editor's name for a source's path. The prelude has none.
    pub fn uri(&self, path: &str) -> Option<Url> {
        let path = Path::new(path).canonicalize().unwrap_or_else(|_| path.into());
        self.documents
            .get(&path)
            .map(|document| document.uri.clone())
            .or_else(|| Url::from_file_path(path).ok())
    }

    /// What to tell the editor, if anything has changed.
    pub fn diagnostics(&mut self) -> Vec<PublishDiagnosticsParams> {
        self.refresh();
        if std::mem::replace(&mut self.is_published, true) {
            return Vec::new();
        }
        let cleared =
            self.marked.iter().chain(self.documents.values().map(|document| &document.uri));
        let mut by_file: BTreeMap<_, Vec<_>> =
            cleared.map(|uri| (uri.clone(), Vec::new())).collect();
        for analysis in self.analyses() {
            let mut lines = BTreeMap::new();
            let mut locate = |place: &Location| {
                let (source, _) =
                    analysis.program().sources().find(|(source, _)| source.path == place.file)?;
                let lines = lines.entry(&source.path).or_insert_with(|| Lines::new(&source.text));
                let range = lines.range(
                    place.line,
                    place.column,
                    (place.end_column - place.column) as usize,
                );
                Some(lsp_types::Location::new(self.uri(&place.file)?, range))
            };
            for (uri, diagnostic) in analysis
                .report()
                .messages
                .iter()
                .filter_map(|message| convert(message, &mut locate))
            {
                // A file that two programs share has its errors once.
                let known = by_file.entry(uri).or_default();
                if !known.contains(&diagnostic) {
                    known.push(diagnostic);
                }
            }
        }
        self.marked = by_file
            .iter()
            .filter(|(_, errors)| !errors.is_empty())
            .map(|(uri, _)| uri.clone())
            .collect();
        let version =
            |uri: &Url| self.documents.get(&path_of(uri)).map(|document| document.version);
        by_file
            .into_iter()
            .map(|(uri, diagnostics)| PublishDiagnosticsParams {
                version: version(&uri),
                uri,
                diagnostics,
            })
            .collect()
    }
}

fn convert(
    message: &Message,
    locate: &mut impl FnMut(&Location) -> Option<lsp_types::Location>,
) -> Option<(Url, Diagnostic)> {
    let lsp_types::Location { uri, range } = locate(message.location.as_ref()?)?;
    let related = message.notes.iter().filter_map(|note| {
        Some(DiagnosticRelatedInformation {
            location: locate(note.location.as_ref()?)?,
            message: note.message.clone(),
        })
    });
    let hint = message.hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
    let diagnostic = Diagnostic {
        range,
        severity: Some(DiagnosticSeverity::ERROR),
        source: Some("flan".into()),
        message: message.message.clone() + &hint,
        related_information: Some(related.collect()),
        ..Diagnostic::default()
    };
    Some((uri, diagnostic))
}
