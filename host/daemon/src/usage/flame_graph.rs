//! Draws stacks as SVG: each function is a box, as wide as its time, on top of its caller's.

use flan_runtime::abi::type_id;
use flan_runtime::agent::{Call, Stack};

// All in pixels.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: f64 = 17.0;
const FONT_SIZE: f64 = 12.0;
const CHARACTER_WIDTH: f64 = 0.61 * FONT_SIZE;
const PADDING: f64 = 3.0;
const NARROWEST: f64 = 0.1;

struct Canvas {
    boxes: String,
    all_samples: f64,
    bottom: f64,
}

pub fn draw(title: &str, stacks: &[Stack]) -> String {
    let mut stacks = Vec::from_iter(stacks);
    stacks.sort_by_key(|stack| &stack.calls);
    let depth = stacks.iter().map(|stack| stack.calls.len()).max().unwrap_or(0);
    let height = (depth + 2) as f64 * ROW + 2.0 * MARGIN;
    let mut canvas =
        Canvas { boxes: String::new(), all_samples: samples(&stacks), bottom: height - MARGIN };
    canvas.add_callees(&stacks, 0, MARGIN);
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
         viewBox=\"0 0 {WIDTH} {height}\" font-family=\"monospace\" font-size=\"{FONT_SIZE}\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
         <text x=\"{MARGIN}\" y=\"{}\">{}</text>\n{}</svg>\n",
        MARGIN + FONT_SIZE,
        escaped(title),
        canvas.boxes
    )
}

fn samples(stacks: &[&Stack]) -> f64 {
    stacks.iter().map(|stack| stack.samples).sum()
}

impl Canvas {
    /// The stacks are in order, and alike below `depth`.
    fn add_callees(&mut self, stacks: &[&Stack], depth: usize, mut left: f64) {
        for alike in stacks.chunk_by(|a, b| a.calls.get(depth) == b.calls.get(depth)) {
            let share = samples(alike) / self.all_samples;
            let width = share * (WIDTH - 2.0 * MARGIN);
            if let Some(call) = alike[0].calls.get(depth).filter(|_| width >= NARROWEST) {
                self.add_box(call, share, (left, self.bottom - (depth + 1) as f64 * ROW), width);
                self.add_callees(alike, depth + 1, left);
            }
            left += width;
        }
    }

    fn add_box(&mut self, call: &Call, share: f64, (left, top): (f64, f64), width: f64) {
        let (name, mark) = (&call.function, if call.is_inlined { ", inlined" } else { "" });
        // A function has one colour wherever it is: warm, or green where it is inlined.
        let shade = 130 + type_id(name) % 90;
        let colour =
            if call.is_inlined { format!("{shade},225,150") } else { format!("250,{shade},90") };
        let room = ((width - 2.0 * PADDING) / CHARACTER_WIDTH) as usize;
        let label = match room {
            _ if name.chars().count() <= room => name.clone(),
            0..3 => String::new(),
            _ => name.chars().take(room - 1).chain(['…']).collect(),
        };
        self.boxes += &format!(
            "<g><title>{} ({:.1}%{mark})</title>\
             <rect x=\"{left:.1}\" y=\"{top}\" width=\"{width:.1}\" height=\"{ROW}\" \
             fill=\"rgb({colour})\" stroke=\"white\" stroke-width=\"0.5\"/>\
             <text x=\"{:.1}\" y=\"{}\">{}</text></g>\n",
            escaped(name),
            100.0 * share,
            left + PADDING,
            top + FONT_SIZE,
            escaped(&label)
        );
    }
}

/// As the text of an element. XML has no way to write a control character.
fn escaped(text: &str) -> String {
    let is_unwritable = |it: char| it.is_control() || matches!(it, '\u{FFFE}' | '\u{FFFF}');
    let text = text.replace(is_unwritable, "\u{FFFD}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
