//! Backtraces: the names of the Flan functions on the stack. Nothing here allocates.

use core::ffi::CStr;
use core::fmt::{self, Display};

use super::failure::{Incident, Reason};
use super::faults::Fault;
use super::sys::Symbols;
use super::sys::frames::Trace;
use super::text::Lossy;

/// A longer backtrace shows this many of its innermost and of its outermost frames.
const INNERMOST: usize = 60;
const OUTERMOST: usize = 20;

/// Gives each line of an incident's backtrace, innermost first.
pub fn walk(incident: &Incident<'_>, emit: &mut dyn FnMut(&dyn Display)) {
    let mut symbols = Symbols::default();
    // The runtime finds a misuse or a bad free itself, in a call from a frame that is whole.
    let is_fault = match incident.reason {
        Reason::Fault(fault) => !matches!(fault, Fault::Misuse(_) | Fault::BadFree(_)),
        _ => false,
    };
    let trace = Trace::new(incident.caller, is_fault, &mut symbols);
    let mut count: usize = 0;
    trace.each_address(|_| count += 1);
    let omitted = INNERMOST..count.saturating_sub(OUTERMOST);
    let each_shown = |visit: &mut dyn FnMut(usize, usize)| {
        let mut depth = 0;
        trace.each_address(|after| {
            // A return address is just after its call, which may be its function's last instruction.
            if !omitted.contains(&depth) {
                visit(depth, after.wrapping_sub(1));
            }
            depth += 1;
        });
    };
    each_shown(&mut |_, address| symbols.open(address));

    let mut lines = Lines { emit, name: b"", count: 0, is_part: false };
    if !incident.inlined.is_null() {
        // SAFETY: compiled code gave a C string.
        let names = unsafe { CStr::from_ptr(incident.inlined.cast()) }.to_bytes();
        for name in names.split(|&byte| byte == b'\n').filter(|name| !name.is_empty()) {
            lines.add(name.strip_prefix(b"flan.").unwrap_or(name));
        }
    }
    each_shown(&mut |depth, address| {
        if depth == omitted.end && !omitted.is_empty() {
            lines.flush();
            (lines.emit)(&format_args!("... {} more frames", omitted.len()));
        }
        if let Some(function) = symbols.function(address) {
            lines.add(function.name);
        }
    });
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
