//! The open files, each with its program, and their diagnostics.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flan_check::{ModuleId, Program};
use flan_manual::shipped::{self, PRELUDE};
use flan_session::{Analysis, Compiler, Stamp, Unsaved, identity};
use flan_syntax::{Fix, Location, Message, Severity, Source, TextEdit};
use lsp_types::{
    Diagnostic, DiagnosticRelatedInformation, DiagnosticSeverity, DidChangeTextDocumentParams,
    DidCloseTextDocumentParams, DidOpenTextDocumentParams, PublishDiagnosticsParams, Url,
};

use crate::Answer;
use crate::text::Lines;

/// The diagnostics of each file, with their fixes.
type Findings = BTreeMap<Url, Vec<(Diagnostic, Vec<Fix<TextEdit>>)>>;

pub(crate) struct Workspace {
    pub compiler: Compiler,
    /// The folders that the editor has open, as it spells them.
    pub roots: BTreeSet<PathBuf>,
    pub unsaved: Unsaved,
    /// By canonical path.
    documents: BTreeMap<PathBuf, Document>,
    /// Each open document's key in `documents`, which must not change when a link does.
    paths: BTreeMap<Url, PathBuf>,
    /// A file can be open under several paths, and programs see the document that was used last.
    /// These are the others, with their versions and texts.
    eclipsed: BTreeMap<Url, (i32, String)>,
    /// The files whose new texts the programs have not seen.
    changed: BTreeSet<PathBuf>,
    /// The files that the editor was last shown errors in.
    marked: BTreeSet<Url>,
    /// Whether the editor has been sent the diagnostics as they now are.
    is_published: bool,
}

struct Document {
    uri: Url,
    version: i32,
    /// What programs know it by, if it is a file of the prelude or of a `std:` module.
    shipped: Option<String>,
    analysis: Option<Analysis>,
}

impl Workspace {
    pub fn new(compiler: Compiler) -> Self {
        Self {
            compiler,
            roots: BTreeSet::new(),
            unsaved: Unsaved::default(),
            documents: BTreeMap::new(),
            paths: BTreeMap::new(),
            eclipsed: BTreeMap::new(),
            changed: BTreeSet::new(),
            marked: BTreeSet::new(),
            is_published: true,
        }
    }

    /// The canonical path for a document. One that is not a file gets a path where there is none.
    pub fn path_of(&self, uri: &Url) -> PathBuf {
        self.paths.get(uri).cloned().unwrap_or_else(|| {
            identity(&uri.to_file_path().unwrap_or_else(|()| Path::new("/").join(uri.as_str())))
        })
    }

    pub fn open(
        &mut self,
        DidOpenTextDocumentParams { text_document: opened }: DidOpenTextDocumentParams,
    ) {
        self.paths.insert(opened.uri.clone(), self.path_of(&opened.uri));
        self.eclipsed.insert(opened.uri.clone(), (opened.version, opened.text));
        self.focus(&opened.uri);
    }

    /// Makes this document's text the one that programs see for its file.
    pub fn focus(&mut self, uri: &Url) {
        let Some((version, text)) = self.eclipsed.remove(uri) else { return };
        let path = self.path_of(uri);
        let text = self.unsaved.write().expect("editing does not panic").insert(path.clone(), text);
        let shipped =
            shipped::path_of(|file| file.file_name() == path.file_name() && identity(file) == path);
        let document = Document { uri: uri.clone(), version, shipped, analysis: None };
        if let Some((other, text)) = self.documents.insert(path.clone(), document).zip(text)
            && other.uri != *uri
        {
            self.eclipsed.insert(other.uri, (other.version, text));
        }
        self.changed.insert(path);
    }

    pub fn edit(
        &mut self,
        DidChangeTextDocumentParams { text_document, content_changes }: DidChangeTextDocumentParams,
    ) {
        self.focus(&text_document.uri);
        let path = self.path_of(&text_document.uri);
        let mut unsaved = self.unsaved.write().expect("editing does not panic");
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
        let Some(path) = self.paths.remove(&text_document.uri) else { return };
        if self.eclipsed.remove(&text_document.uri).is_some() {
            self.is_published = false;
            return;
        }
        self.unsaved.write().expect("editing does not panic").remove(&path);
        self.documents.remove(&path);
        if let Some(other) = self.eclipsed.keys().find(|other| self.paths[other] == path).cloned() {
            self.focus(&other);
        } else if !path.exists() {
            // It was never saved, so it is the imports of it that are now wrong.
            self.forget_programs();
        }
        self.changed.insert(path);
    }

    pub fn forget_programs(&mut self) {
        self.documents.values_mut().for_each(|document| document.analysis = None);
    }

    /// Brings every program up to date.
    pub fn refresh(&mut self) {
        let changed = std::mem::take(&mut self.changed);
        self.is_published &= changed.is_empty();
        let outdated = self.documents.iter().filter(|(_, document)| {
            document.analysis.as_ref().is_some_and(|analysis| self.differs_from_disk(analysis))
        });
        let outdated: BTreeSet<_> = outdated.map(|(path, _)| path.clone()).collect();
        self.is_published &= outdated.is_empty();
        for (path, document) in &mut self.documents {
            match document.analysis.as_mut().filter(|_| !outdated.contains(path)) {
                Some(analysis) => changed.iter().for_each(|path| analysis.update(path)),
                None => {
                    let main = match &document.shipped {
                        Some(known_as) if known_as.starts_with(PRELUDE) => PRELUDE.as_ref(),
                        Some(known_as) => known_as.as_ref(),
                        None => path.as_path(),
                    };
                    document.analysis =
                        Analysis::new(&self.compiler, main, self.unsaved.clone()).ok()
                }
            }
        }
    }

    /// Whether an import that is not open has been changed, made or removed since it was sought.
    /// Editors do not all tell of that.
    fn differs_from_disk(&self, analysis: &Analysis) -> bool {
        let is_from_editor = |path: &Path| {
            self.is_open(path) && analysis.program().modules().any(|(_, key)| path == key)
        };
        let mut sought = analysis.source_paths().into_iter();
        sought.any(|(path, stamp)| Stamp::of(&path) != stamp && !is_from_editor(&identity(&path)))
    }

    pub fn analyses(&self) -> impl Iterator<Item = &Analysis> {
        self.documents.values().filter_map(|document| document.analysis.as_ref())
    }

    pub fn is_open(&self, path: &Path) -> bool {
        self.documents.contains_key(path)
    }

    pub fn analysis(&self, uri: &Url) -> Answer<&Analysis> {
        let analysis =
            self.documents.get(&self.path_of(uri)).and_then(|document| document.analysis.as_ref());
        analysis.ok_or_else(|| format!("{uri} is not open"))
    }

    /// An open document as its program has it.
    pub fn source(&self, uri: &Url) -> Answer<(&Program, &Arc<Source>)> {
        let (program, shipped) =
            (self.analysis(uri)?.program(), &self.documents[&self.path_of(uri)].shipped);
        let found = program.sources().find(|&(source, module)| match shipped {
            Some(path) => source.path == *path,
            None => module == ModuleId::MAIN,
        });
        Ok((program, found.expect("a program has its main file, and the prelude").0))
    }

    /// The editor's name for a source's path.
    pub fn uri(&self, path: &str) -> Option<Url> {
        let file = shipped::file_of(path).filter(|file| file.exists());
        let path = identity(file.as_deref().unwrap_or(path.as_ref()));
        if let Some(document) = self.documents.get(&path) {
            return Some(document.uri.clone());
        }
        // A folder that the editor reached through a link keeps that name.
        let in_root = |root: &PathBuf| Some(root.join(path.strip_prefix(identity(root)).ok()?));
        Url::from_file_path(self.roots.iter().find_map(in_root).unwrap_or(path)).ok()
    }

    /// The lines of a source, as the editor counts in them. It hides the byte-order mark of a file
    /// that it opens, unless it sent the mark as text.
    pub fn lines<'s>(&self, source: &'s Source) -> Lines<'s> {
        let unsaved = self.unsaved.read().expect("editing does not panic");
        let sent = unsaved.get(&identity(source.path.as_ref()));
        Lines::new(&source.text).after_mark(sent.is_some_and(|text| text.starts_with('\u{feff}')))
    }

    pub fn findings(&self) -> Findings {
        let mut findings = Findings::new();
        for analysis in self.analyses() {
            let mut lines = BTreeMap::new();
            let mut locate = |place: &Location| {
                let (source, _) =
                    analysis.program().sources().find(|(source, _)| source.path == place.file)?;
                let lines = lines.entry(&source.path).or_insert_with(|| self.lines(source));
                let range = lines.range(
                    place.line,
                    place.column,
                    (place.end_column - place.column) as usize,
                );
                Some(lsp_types::Location::new(self.uri(&place.file)?, range))
            };
            for message in analysis.report().messages {
                let Some((uri, diagnostic)) = convert(&message, &mut locate) else { continue };
                // A file that two programs share has its errors once.
                let known = findings.entry(uri).or_default();
                if known.iter().all(|(other, _)| *other != diagnostic) {
                    known.push((diagnostic, message.fixes));
                }
            }
        }
        findings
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
        for (uri, found) in self.findings() {
            by_file.insert(uri, found.into_iter().map(|(diagnostic, _)| diagnostic).collect());
        }
        self.marked = by_file
            .iter()
            .filter(|(_, errors)| !errors.is_empty())
            .map(|(uri, _)| uri.clone())
            .collect();
        let version = |uri: &Url| {
            let document = self.documents.get(self.paths.get(uri)?)?;
            (document.uri == *uri).then_some(document.version)
        };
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
        severity: message.severity.map(|severity| match severity {
            Severity::Error => DiagnosticSeverity::ERROR,
            Severity::Warning => DiagnosticSeverity::WARNING,
        }),
        source: Some("flan".into()),
        message: message.message.clone() + &hint,
        related_information: Some(related.collect()),
        ..Diagnostic::default()
    };
    Some((uri, diagnostic))
}
