//! Backtraces: the names of the Flan functions on the `rbp` chain.
//!
//! C code need not keep the chain, and after a fault nothing can be trusted, so each page is tested
//! before it is read. Nothing here allocates.

use core::ffi::CStr;
use core::fmt::{self, Display};

use super::failure::{Incident, Reason};
use super::machine::Caller;
use super::symbols::Symbols;
use super::sys;
use super::text::Lossy;

/// A longer backtrace shows this many of its innermost and of its outermost frames.
const INNERMOST: usize = 60;
const OUTERMOST: usize = 20;

/// Gives each line of an incident's backtrace, innermost first.
pub fn walk(incident: &Incident<'_>, emit: &mut dyn FnMut(&dyn Display)) {
    let mut symbols = Symbols::default();
    let hidden = match incident.reason {
        Reason::Fault(_) => frameless_caller(incident.caller, &mut symbols),
        _ => None,
    };
    let addresses = || {
        let first = [incident.caller.instruction].into_iter().chain(hidden);
        // A return address is just after its call, which may be its function's last instruction.
        first.chain(return_addresses(incident.caller)).map(|address| address.wrapping_sub(1))
    };
    let omitted = INNERMOST..addresses().count().saturating_sub(OUTERMOST);
    let shown = || addresses().enumerate().filter(|(depth, _)| !omitted.contains(depth));
    shown().for_each(|(_, address)| symbols.open(address));

    let mut lines = Lines { emit, name: b"", count: 0, is_part: false };
    if !incident.inlined.is_null() {
        // SAFETY: compiled code gave a C string.
        let names = unsafe { CStr::from_ptr(incident.inlined.cast()) }.to_bytes();
        for name in names.split(|&byte| byte == b'\n').filter(|name| !name.is_empty()) {
            lines.add(name.strip_prefix(b"flan.").unwrap_or(name));
        }
    }
    for (depth, address) in shown() {
        if depth == omitted.end && !omitted.is_empty() {
            lines.flush();
            (lines.emit)(&format_args!("... {} more frames", omitted.len()));
        }
        if let Some(function) = symbols.function(address) {
            lines.add(function.name);
        }
    }
    lines.flush();
}

/// Joins a function's parts, and the frames of a recursion, into one line.
struct Lines<'a, 'b> {
    emit: &'b mut dyn FnMut(&dyn Display),
    name: &'a [u8],
    count: usize,
    /// Whether the last frame was a part of a function, such as the body of its `restart-case`.
    is_part: bool,
}

impl<'a> Lines<'a, '_> {
    fn add(&mut self, symbol: &'a [u8]) {
        let name = symbol.split(|&byte| byte == b'#').next().unwrap_or(symbol);
        if name != self.name {
            self.flush();
        }
        self.count += usize::from(!self.is_part);
        (self.name, self.is_part) = (name, !matches!(&symbol[name.len()..], b"" | b"#(resumable)"));
    }

    fn flush(&mut self) {
        let (name, count) = (Lossy(self.name), self.count);
        if count > 0 {
            (self.emit)(&fmt::from_fn(|f| match count {
                1 => name.fmt(f),
                _ => write!(f, "{name} ({count} frames)"),
            }));
        }
        (self.count, self.is_part) = (0, false);
    }
}

/// Reads words that may not be there.
#[derive(Default)]
struct Reader {
    good_page: Option<usize>,
}

impl Reader {
    fn word(&mut self, address: usize) -> Option<usize> {
        let page = Some(address / sys::PAGE);
        if !address.is_multiple_of(8) || (page != self.good_page && !sys::is_readable(address)) {
            return None;
        }
        self.good_page = page;
        // SAFETY: it is aligned, and its page is readable.
        Some(unsafe { (address as *const usize).read_volatile() })
    }
}

fn return_addresses(start: Caller) -> impl Iterator<Item = usize> {
    let mut reader = Reader::default();
    let (mut floor, mut frame) = (start.stack, start.frame);
    core::iter::from_fn(move || {
        let outer = reader.word(frame).filter(|_| frame >= floor)?;
        let address = reader.word(frame + 8)?;
        (floor, frame) = (frame + 16, outer);
        Some(address)
    })
}

/// A leaf need not make a frame, and then the chain misses its caller, whose return address is
/// just past the registers that the leaf has saved.
fn frameless_caller(fault: Caller, symbols: &mut Symbols) -> Option<usize> {
    const PUSH_RBP_MOV_RBP_RSP: [u8; 4] = [0x55, 0x48, 0x89, 0xE5];
    let instruction = fault.instruction.wrapping_sub(1);
    symbols.open(instruction);
    let start = symbols.function(instruction).map(|function| function.start);
    let has_frame = |start: usize| {
        // SAFETY: the function's code is mapped, and these bytes have run.
        instruction >= start + 4 && unsafe { *(start as *const [u8; 4]) } == PUSH_RBP_MOV_RBP_RSP
    };
    if start.is_some_and(has_frame) {
        return None;
    }
    let mut reader = Reader::default();
    let slots = (fault.stack..).step_by(8).take(8).take_while(|&slot| slot != fault.frame);
    slots.map_while(|slot| reader.word(slot)).find(|&word| {
        symbols.open(word);
        symbols.function(word.wrapping_sub(1)).is_some()
    })
}
