//! `flan lsp`: the Language Server Protocol, on the compiler's own front end.
//!
//! Each open file is the main file of a program that is kept checked. Checking runs macros, so it is
//! done by a confined process, behind `relay`. There [`serve_confined`] reads messages, `workspace`
//! keeps the programs current, and the other modules answer questions.

#![forbid(unsafe_code)]

mod describe;
mod fixes;
mod navigate;
mod relay;
mod signature;
mod text;
mod transport;
mod workspace;

use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use flan_session::Compiler;
use lsp_server::{ErrorCode, Message, Notification, Request, Response};
use lsp_types::notification::{self as notice, Notification as _};
use lsp_types::request::{self as ask, Request as _};
use lsp_types::{
    CodeActionKind, CodeActionOptions, CodeActionProviderCapability, CompletionOptions, OneOf,
    RenameOptions, ServerCapabilities, SignatureHelpOptions, TextDocumentSyncKind,
    TextDocumentSyncOptions, Url, WorkspaceFoldersServerCapabilities, WorkspaceServerCapabilities,
};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::Value;

pub use relay::serve;
use workspace::Workspace;

/// Why a request was refused, as a sentence for the user.
type Answer<T> = Result<T, String>;

/// How often an idle server looks whether an import has changed on disk.
const DISK_INTERVAL: Duration = Duration::from_millis(500);

/// How far the client has got in the protocol's life cycle.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Uninitialized,
    Serving,
    ShutDown,
}

/// Confines this process, and serves [`serve`] on the standard streams. Call it on a thread with
/// the compiler's stack.
pub fn serve_confined(compiler: Compiler) -> io::Result<ExitCode> {
    // A macro that is stuck in C would keep this process from ever seeing the end of its input.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    flan_macro_loader::confine();
    // A macro may print or read, and must not do so in the protocol's streams.
    let mut input = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let mut output = BufWriter::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(io::stderr())?;

    let (sender, bodies) = mpsc::channel();
    std::thread::spawn(move || {
        std::iter::from_fn(|| transport::read_body(&mut input).transpose())
            .try_for_each(|body| sender.send(body))
    });
    let (mut workspace, mut stage) = (Workspace::new(compiler), Stage::Uninitialized);
    loop {
        // Edits that have already arrived are all taken before anything is checked.
        let waiting = bodies.try_recv().ok();
        if waiting.is_none() && stage == Stage::Serving {
            for published in guarded(&mut workspace, Workspace::diagnostics).unwrap_or_default() {
                let method = notice::PublishDiagnostics::METHOD.into();
                Message::from(Notification::new(method, published)).write(&mut output)?;
            }
        }
        let body = match waiting.map_or_else(|| bodies.recv_timeout(DISK_INTERVAL), Ok) {
            Ok(body) => body?,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => break,
        };
        match transport::decode(&body) {
            Ok(Message::Request(request)) => {
                let response = match advance(&mut stage, &request.method) {
                    Ok(()) => respond(&mut workspace, request),
                    Err((code, why)) => Response::new_err(request.id, code as i32, why.into()),
                };
                Message::from(response).write(&mut output)?;
            }
            Ok(Message::Notification(told)) if told.method == notice::Exit::METHOD => break,
            Ok(Message::Notification(told)) if stage == Stage::Serving => {
                guarded(&mut workspace, |workspace| take_notice(workspace, told));
            }
            Ok(Message::Notification(_) | Message::Response(_)) => {}
            Err(refusal) => transport::write_body(&mut output, refusal.to_string().as_bytes())?,
        }
    }
    Ok(if stage == Stage::ShutDown { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Moves to the stage that a request leads to, or says why it is out of turn.
fn advance(stage: &mut Stage, method: &str) -> Result<(), (ErrorCode, &'static str)> {
    *stage = match (*stage, method) {
        (Stage::Uninitialized, ask::Initialize::METHOD) => Stage::Serving,
        (Stage::Uninitialized, _) => {
            return Err((ErrorCode::ServerNotInitialized, "`initialize` must come first"));
        }
        (Stage::Serving, ask::Initialize::METHOD) => {
            return Err((ErrorCode::InvalidRequest, "the server is already initialized"));
        }
        (Stage::Serving, ask::Shutdown::METHOD) => Stage::ShutDown,
        (Stage::Serving, _) => Stage::Serving,
        (Stage::ShutDown, _) => return Err((ErrorCode::InvalidRequest, "the server is shut down")),
    };
    Ok(())
}

/// After a fault in the compiler, every program is checked afresh and the editor keeps its server.
fn guarded<T>(workspace: &mut Workspace, work: impl FnOnce(&mut Workspace) -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(|| work(workspace)))
        .inspect_err(|_| workspace.forget_programs())
        .ok()
}

fn take_notice(
    workspace: &mut Workspace,
    Notification { method, params }: Notification,
) -> serde_json::Result<()> {
    match method.as_str() {
        notice::DidOpenTextDocument::METHOD => workspace.open(serde_json::from_value(params)?),
        notice::DidChangeTextDocument::METHOD => workspace.edit(serde_json::from_value(params)?),
        notice::DidCloseTextDocument::METHOD => workspace.close(serde_json::from_value(params)?),
        notice::DidChangeWorkspaceFolders::METHOD => {
            let removed = Vec::from_iter(folders(&params["event"]["removed"]));
            workspace.roots.retain(|root| !removed.contains(root));
            workspace.roots.extend(folders(&params["event"]["added"]));
        }
        _ => {}
    }
    Ok(())
}

fn respond(workspace: &mut Workspace, Request { id, method, params }: Request) -> Response {
    let answer = guarded(workspace, |workspace| {
        // Of two documents that are one file, the one that is asked about counts.
        if let Ok(uri) = Url::parse(params["textDocument"]["uri"].as_str().unwrap_or_default()) {
            workspace.focus(&uri);
        }
        workspace.refresh();
        match method.as_str() {
            ask::Initialize::METHOD => Ok(initialize(workspace, &params)),
            ask::Shutdown::METHOD => Ok(Value::Null),
            ask::HoverRequest::METHOD => {
                handle::<ask::HoverRequest>(workspace, params, Workspace::hover)
            }
            ask::SignatureHelpRequest::METHOD => {
                handle::<ask::SignatureHelpRequest>(workspace, params, Workspace::signature_help)
            }
            ask::CodeActionRequest::METHOD => {
                handle::<ask::CodeActionRequest>(workspace, params, Workspace::code_actions)
            }
            ask::Completion::METHOD => {
                handle::<ask::Completion>(workspace, params, Workspace::completion)
            }
            ask::DocumentSymbolRequest::METHOD => {
                handle::<ask::DocumentSymbolRequest>(workspace, params, Workspace::symbols)
            }
            ask::WorkspaceSymbolRequest::METHOD => {
                handle::<ask::WorkspaceSymbolRequest>(workspace, params, Workspace::all_symbols)
            }
            ask::Formatting::METHOD => {
                handle::<ask::Formatting>(workspace, params, Workspace::formatting)
            }
            ask::GotoDefinition::METHOD => {
                handle::<ask::GotoDefinition>(workspace, params, Workspace::definition)
            }
            ask::References::METHOD => {
                handle::<ask::References>(workspace, params, Workspace::references)
            }
            ask::PrepareRenameRequest::METHOD => {
                handle::<ask::PrepareRenameRequest>(workspace, params, Workspace::prepare_rename)
            }
            ask::Rename::METHOD => handle::<ask::Rename>(workspace, params, Workspace::rename),
            _ => Err((ErrorCode::MethodNotFound, format!("`{method}` is not supported"))),
        }
    });
    match answer
        .unwrap_or_else(|| Err((ErrorCode::InternalError, "this request met a bug in Flan".into())))
    {
        Ok(result) => Response::new_ok(id, result),
        Err((code, message)) => Response::new_err(id, code as i32, message),
    }
}

fn handle<R: ask::Request>(
    workspace: &Workspace,
    params: Value,
    answer: fn(&Workspace, R::Params) -> Answer<R::Result>,
) -> Result<Value, (ErrorCode, String)> {
    let params = serde_json::from_value(params)
        .map_err(|error| (ErrorCode::InvalidParams, error.to_string()))?;
    let result = answer(workspace, params).map_err(|why| (ErrorCode::RequestFailed, why))?;
    Ok(serde_json::to_value(result).expect("it is plain data"))
}

fn folder(uri: &Value) -> Option<PathBuf> {
    Url::parse(uri.as_str()?).ok()?.to_file_path().ok()
}

fn folders(list: &Value) -> impl Iterator<Item = PathBuf> {
    list.as_array().into_iter().flatten().filter_map(|listed| folder(&listed["uri"]))
}

fn initialize(workspace: &mut Workspace, params: &Value) -> Value {
    workspace.roots =
        folders(&params["workspaceFolders"]).chain(folder(&params["rootUri"])).collect();
    let sync = TextDocumentSyncOptions {
        open_close: Some(true),
        change: Some(TextDocumentSyncKind::INCREMENTAL),
        save: Some(true.into()),
        ..TextDocumentSyncOptions::default()
    };
    let capabilities = ServerCapabilities {
        text_document_sync: Some(sync.into()),
        hover_provider: Some(true.into()),
        completion_provider: Some(CompletionOptions {
            trigger_characters: Some(vec![".".into(), "/".into()]),
            ..CompletionOptions::default()
        }),
        signature_help_provider: Some(SignatureHelpOptions {
            trigger_characters: Some(vec![" ".into()]),
            retrigger_characters: Some(vec![")".into()]),
            ..SignatureHelpOptions::default()
        }),
        code_action_provider: Some(CodeActionProviderCapability::Options(CodeActionOptions {
            code_action_kinds: Some(vec![CodeActionKind::QUICKFIX]),
            ..CodeActionOptions::default()
        })),
        definition_provider: Some(OneOf::Left(true)),
        references_provider: Some(OneOf::Left(true)),
        document_symbol_provider: Some(OneOf::Left(true)),
        workspace_symbol_provider: Some(OneOf::Left(true)),
        document_formatting_provider: Some(OneOf::Left(true)),
        rename_provider: Some(OneOf::Right(RenameOptions {
            prepare_provider: Some(true),
            work_done_progress_options: Default::default(),
        })),
        workspace: Some(WorkspaceServerCapabilities {
            workspace_folders: Some(WorkspaceFoldersServerCapabilities {
                supported: Some(true),
                change_notifications: Some(OneOf::Left(true)),
            }),
            file_operations: None,
        }),
        ..ServerCapabilities::default()
    };
    let server = serde_json::json!({ "name": "flan", "version": env!("CARGO_PKG_VERSION") });
    serde_json::json!({ "capabilities": capabilities, "serverInfo": server })
}
