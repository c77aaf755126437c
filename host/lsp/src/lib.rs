//! `flan lsp`: the Language Server Protocol, on the compiler's own front end.
//!
//! Each open file is the main file of a program that is kept checked. [`serve`] reads messages,
//! `workspace` keeps the programs current, and `navigate` and `describe` answer questions.

#![forbid(unsafe_code)]

mod describe;
mod navigate;
mod text;
mod workspace;

use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::mpsc;

use flan_session::Compiler;
use lsp_server::{ErrorCode, Message, Notification, Request, Response};
use lsp_types::notification::{self as notice, Notification as _};
use lsp_types::request::{self as ask, Request as _};
use lsp_types::{
    CompletionOptions, OneOf, RenameOptions, ServerCapabilities, TextDocumentSyncKind,
    TextDocumentSyncOptions,
};
use serde_json::Value;

use workspace::Workspace;

/// Why a request was refused, as a sentence for the user.
type Answer<T> = Result<T, String>;

/// Serves one client on the standard streams. Call it on a thread with the compiler's stack.
pub fn serve(compiler: Compiler) -> io::Result<ExitCode> {
    // A macro may print or read, and must not do so in the protocol's streams.
    let mut input = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let mut output = BufWriter::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(io::stderr())?;

    let (sender, messages) = mpsc::channel();
    std::thread::spawn(move || {
        std::iter::from_fn(|| Message::read(&mut input).transpose())
            .try_for_each(|message| sender.send(message))
    });
    let (mut workspace, mut is_shut_down) = (Workspace::new(compiler), false);
    loop {
        // Edits that have already arrived are all taken before anything is checked.
        let waiting = match messages.try_recv() {
            Ok(message) => Some(message),
            Err(_) => {
                for published in guarded(&mut workspace, Workspace::diagnostics).unwrap_or_default()
                {
                    Message::from(Notification::new(
                        notice::PublishDiagnostics::METHOD.into(),
                        published,
                    ))
                    .write(&mut output)?;
                }
                messages.recv().ok()
            }
        };
        match waiting.transpose()? {
            Some(Message::Request(request)) => {
                is_shut_down |= request.method == ask::Shutdown::METHOD;
                Message::from(respond(&mut workspace, request)).write(&mut output)?;
            }
            Some(Message::Notification(told)) if told.method != notice::Exit::METHOD => {
                guarded(&mut workspace, |workspace| take_notice(workspace, told));
            }
            Some(Message::Response(_)) => {}
            _ => return Ok(if is_shut_down { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        }
    }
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
        notice::DidSaveTextDocument::METHOD | notice::DidChangeWatchedFiles::METHOD => {
            workspace.notice_disk()
        }
        _ => {}
    }
    Ok(())
}

fn respond(workspace: &mut Workspace, Request { id, method, params }: Request) -> Response {
    let answer = guarded(workspace, |workspace| {
        workspace.refresh();
        match method.as_str() {
            ask::Initialize::METHOD => Ok(initialize(workspace, &params)),
            ask::Shutdown::METHOD => Ok(Value::Null),
            ask::HoverRequest::METHOD => {
                handle::<ask::HoverRequest>(workspace, params, Workspace::hover)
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

fn initialize(workspace: &mut Workspace, params: &Value) -> Value {
    let root = params["rootUri"].as_str().or(params["workspaceFolders"][0]["uri"].as_str());
    workspace.root = root.and_then(|uri| lsp_types::Url::parse(uri).ok()?.to_file_path().ok());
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
        definition_provider: Some(OneOf::Left(true)),
        references_provider: Some(OneOf::Left(true)),
        document_symbol_provider: Some(OneOf::Left(true)),
        workspace_symbol_provider: Some(OneOf::Left(true)),
        document_formatting_provider: Some(OneOf::Left(true)),
        rename_provider: Some(OneOf::Right(RenameOptions {
            prepare_provider: Some(true),
            work_done_progress_options: Default::default(),
        })),
        ..ServerCapabilities::default()
    };
    let server = serde_json::json!({ "name": "flan", "version": env!("CARGO_PKG_VERSION") });
    serde_json::json!({ "capabilities": capabilities, "serverInfo": server })
}
