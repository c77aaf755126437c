//! The REPL's line editor: history, completion, multi-line input and colour.

use std::env;
use std::path::PathBuf;

use nu_ansi_term::{Color, Style};
use reedline::{
    ColumnarMenu, Completer, CompletionResult, DefaultPrompt, DefaultPromptSegment, Emacs,
    ExternalOutput, FileBackedHistory, Highlighter, KeyCode, KeyModifiers, MenuBuilder, Reedline,
    ReedlineEvent, ReedlineMenu, Signal, Span, StyledText, Suggestion, ValidationResult, Validator,
};

use super::connection::Connection;
use super::tokens::{Token, is_whole, tokens};
use crate::bencode::Message;
use crate::terminal;

const HISTORY_LENGTH: usize = 5000;
const MENU: &str = "completions";

pub struct Editor(Reedline);

impl Editor {
    /// Completions are asked of `connection`. What `printer` gives appears above the prompt.
    pub fn new(connection: Connection, printer: impl ExternalOutput + 'static) -> Self {
        let mut keys = reedline::default_emacs_keybindings();
        let next = vec![ReedlineEvent::Menu(MENU.into()), ReedlineEvent::MenuNext];
        keys.add_binding(KeyModifiers::NONE, KeyCode::Tab, ReedlineEvent::UntilFound(next));
        let menu = Box::new(ColumnarMenu::default().with_name(MENU));
        let mut editor = Reedline::create()
            .with_edit_mode(Box::new(Emacs::new(keys)))
            .with_completer(Box::new(Names(connection)))
            .with_menu(ReedlineMenu::EngineCompleter(menu))
            .with_quick_completions(true)
            .with_partial_completions(true)
            .with_validator(Box::new(Syntax))
            .with_highlighter(Box::new(Syntax))
            .with_ansi_colors(terminal::has_colour())
            .with_external_printer(printer)
            .use_bracketed_paste(true);
        match history_path().map(|path| FileBackedHistory::with_file(HISTORY_LENGTH, path)) {
            Some(Ok(history)) => editor = editor.with_history(Box::new(history)),
            _ => terminal::say("the history file cannot be opened, so history will not be kept"),
        }
        Self(editor)
    }

    /// One whole input, or none at Ctrl-D.
    pub fn read(&mut self, prompt: String) -> std::io::Result<Option<String>> {
        let prompt =
            DefaultPrompt::new(DefaultPromptSegment::Basic(prompt), DefaultPromptSegment::Empty);
        let entered = self.0.read_line(&prompt)?;
        self.0.sync_history().ok();
        Ok(match entered {
            Signal::Success(text) => Some(text),
            Signal::CtrlD => None,
            _ => Some(String::new()),
        })
    }
}

fn history_path() -> Option<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")))?;
    Some(state.join("flan/history"))
}

struct Syntax;

impl Validator for Syntax {
    fn validate(&self, text: &str) -> ValidationResult {
        if is_whole(text) { ValidationResult::Complete } else { ValidationResult::Incomplete }
    }
}

impl Highlighter for Syntax {
    fn highlight(&self, text: &str, _cursor: usize) -> StyledText {
        let (mut styled, mut is_head) = (StyledText::new(), false);
        for (token, text) in tokens(text) {
            let style = match token {
                Token::Comment => Style::new().dimmed(),
                Token::String | Token::UnfinishedString => Color::Green.normal(),
                Token::Number => Color::Cyan.normal(),
                Token::Keyword => Color::Magenta.normal(),
                Token::Symbol if is_head => Color::Blue.bold(),
                _ => Style::new(),
            };
            is_head = text == "(";
            styled.push((style, text.to_owned()));
        }
        styled
    }
}

struct Names(Connection);

impl Completer for Names {
    fn complete(&mut self, text: &str, cursor: usize) -> CompletionResult {
        let last = tokens(&text[..cursor]).last();
        let prefix = last.filter(|&(token, _)| token == Token::Symbol).map_or("", |(_, text)| text);
        let answer = self.0.ask(Message::of("op", "completions").with("prefix", prefix));
        let answer = answer.unwrap_or_default();
        let names = answer.list("completions").iter().filter_map(|completion| {
            Some(Suggestion {
                value: completion.dictionary()?.text("candidate")?.to_owned(),
                span: Span::new(cursor - prefix.len(), cursor),
                ..Suggestion::default()
            })
        });
        CompletionResult::fresh(Vec::from_iter(names))
    }
}
