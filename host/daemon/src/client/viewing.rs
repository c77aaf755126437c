//! The REPL's commands for looking at values, and what they remember: the frame, and the inspector's place.

use super::values::inspection;
use crate::bencode::{Message, Value};

#[derive(Default)]
pub struct Viewing {
    /// The frame whose locals expressions can use, while the program is stopped.
    frame: Option<i64>,
    frame_count: i64,
    /// What the inspector last showed, and what it has been asked to show next.
    shown: Option<Inspected>,
    asked: Option<Inspected>,
}

#[derive(Clone)]
struct Inspected {
    code: String,
    frame: Option<i64>,
    path: Vec<String>,
    /// The first part to list. Once they are shown, it is the first of the next page.
    start: u32,
}

impl Viewing {
    pub fn frame(&self) -> Option<i64> {
        self.frame
    }

    /// Keeps track of the break loop and of the inspector.
    pub fn note(&mut self, message: &Message) {
        if message.get("parts").is_some() {
            let listed = message.list("parts").len() as u32;
            self.shown = self.asked.take().map(|it| Inspected { start: it.start + listed, ..it });
        }
        // A message with an id only repeats the state, and must not undo the user's choice of frame.
        let is_news = message.get("id").is_none() || self.frame.is_none();
        if message.get("stopped").is_some() && is_news {
            let frames = message.list("backtrace");
            let is_programs = |frame: &Value| {
                let file = frame.dictionary().and_then(|frame| frame.text("file"));
                !file.is_some_and(flan_session::is_shipped)
            };
            self.frame = frames.iter().position(is_programs).map(|index| index as i64);
            self.frame_count = frames.len() as i64;
        }
    }

    /// A request about `code`, in the chosen frame. A definition is sent with no frame, since it may
    /// have to wait until that frame has gone.
    pub fn about(&self, op: &str, code: &str) -> Message {
        let defines = code.starts_with('(') && flan_session::may_define(code);
        Message::of("op", op).with("code", code).with_some("frame", self.frame.filter(|_| !defines))
    }

    /// The request for one of its commands, or else what to say instead. None for any other `word`.
    pub fn command(&mut self, word: &str, rest: &str) -> Option<Result<Message, String>> {
        let op = Message::of("op", word.trim_start_matches(':'));
        let given = Some(rest).filter(|rest| !rest.is_empty());
        Some(match word {
            ":type" => Ok(self.about("type-of", rest)),
            ":frame" => Ok(self.choose_frame(given)),
            ":inspect" => {
                let code = given.unwrap_or("*1").into();
                Ok(self.inspect(Inspected { code, frame: self.frame, path: Vec::new(), start: 0 }))
            }
            ":in" | ":out" | ":more" => self.move_inspector(word, rest),
            ":trace" | ":untrace" => Ok(op.with("names", rest)),
            ":watch" => Ok(op.with("code", rest)),
            ":unwatch" => Ok(op.with_some("watch", given)),
            ":test" => Ok(op.with("filter", rest)),
            _ => return None,
        })
    }

    /// Gives the request for its locals.
    fn choose_frame(&mut self, number: Option<&str>) -> Message {
        let request = Message::of("op", "locals");
        let Some(number) = number else { return request.with_some("frame", self.frame) };
        let chosen = number.parse().ok().filter(|number| (0..self.frame_count).contains(number));
        self.frame = chosen.or(self.frame);
        request.with("frame", number)
    }

    fn move_inspector(&mut self, word: &str, steps: &str) -> Result<Message, String> {
        let mut next =
            self.shown.clone().ok_or("nothing is inspected: start with `:inspect FORM`\n")?;
        match word {
            ":in" => next.path.extend(steps.split_whitespace().map(str::to_owned)),
            ":out" => _ = next.path.pop(),
            _ => return Ok(self.inspect(next)),
        }
        Ok(self.inspect(Inspected { start: 0, ..next }))
    }

    fn inspect(&mut self, next: Inspected) -> Message {
        let Inspected { code, frame, path, start } = self.asked.insert(next);
        inspection(code, path, *start).with_some("frame", *frame)
    }
}
