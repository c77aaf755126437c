//! The prelude's `AnyError`: what a catch-all handler is given.
//!
//! It holds the condition's bytes, and its text as it printed before anything was unwound. Both are in
//! the value itself, so it can be copied and kept, and needs no `free`. One that is too large for that
//! keeps only the start of its text, and its thread remembers the rest for a while.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::chain::{self, RecordKind};
use super::conditions::Error;
use super::memory::bytes_of;
use super::text::{Text, whole_characters};
use super::threading::belongings;
use crate::abi::{ANY_ERROR, type_id};

pub const KIND: u64 = type_id(ANY_ERROR);

/// The bytes that it has for a condition and its text.
const ROOM: usize = 992;
/// How many errors that needed more a thread remembers.
const REMEMBERED: usize = 16;
const ELLIPSIS: &[u8] = b"...";

/// Counts the layout changes of a live program. Bytes from before one are no longer a condition.
pub static LAYOUT_CHANGES: AtomicU64 = AtomicU64::new(0);
static LAST_SERIAL: AtomicU64 = AtomicU64::new(0);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct AnyError {
    /// The condition, then the text.
    content: [u8; ROOM],
    kind: u64,
    layout_changes: u64,
    /// Which [`Overflow`] has its content, or 0.
    serial: u64,
    condition_size: u16,
    text_size: u16,
    /// A struct prints as `(Name {...})`, so the name is kept as that part of the text. 0 if it is not there.
    name_size: u32,
}

/// What a thread remembers of the errors that did not fit, latest first.
#[derive(Default)]
pub struct LargeErrors {
    all: Vec<Overflow>,
    /// How many are being signalled again. None is forgotten meanwhile.
    in_use: u32,
}

struct Overflow {
    serial: u64,
    condition: Vec<u8>,
    text: Vec<u8>,
}

impl AnyError {
    pub fn new(error: &Error<'_>) -> Self {
        let &Error { kind, condition, name, .. } = error;
        let text = error.text();
        let (serial, parts) = if condition.len() + text.len() <= ROOM {
            (0, [condition, &text[..]])
        } else {
            let serial = LAST_SERIAL.fetch_add(1, Relaxed) + 1;
            let overflow = Overflow { serial, condition: condition.to_vec(), text: text.to_vec() };
            belongings::with(|own| {
                let LargeErrors { all, in_use } = &mut own.large_errors;
                if *in_use == 0 {
                    all.truncate(REMEMBERED - 1);
                }
                all.insert(0, overflow);
            });
            match text.len() {
                ..=ROOM => (serial, [&text[..], &[][..]]),
                _ => (serial, [whole_characters(&text, ROOM - ELLIPSIS.len()), ELLIPSIS]),
            }
        };
        let (mut content, used) = ([0; ROOM], parts[0].len() + parts[1].len());
        content.iter_mut().zip(parts.into_iter().flatten()).for_each(|(to, from)| *to = *from);
        let condition_size = if serial == 0 { condition.len() } else { 0 };
        Self {
            content,
            kind,
            layout_changes: LAYOUT_CHANGES.load(Relaxed),
            serial,
            condition_size: condition_size as u16,
            text_size: (used - condition_size) as u16,
            name_size: if text.get(1..=name.len()) == Some(name) { name.len() as u32 } else { 0 },
        }
    }

    /// The condition and its text, if this thread has them. They last until it catches another.
    fn overflow(&self) -> Option<(&[u8], &[u8])> {
        let found = belongings::if_any(|own| {
            let found = own.large_errors.all.iter().find(|it| it.serial == self.serial)?;
            Some((&raw const found.condition[..], &raw const found.text[..]))
        });
        // SAFETY: only `new` frees them, and callers that could reach it go through `with_original`.
        found.flatten().map(|(condition, text)| unsafe { (&*condition, &*text) })
    }

    pub fn text(&self) -> &[u8] {
        let own = self.content.get(self.condition_size as usize..);
        let own = own.and_then(|rest| rest.get(..self.text_size as usize));
        let own = own.filter(|text| !text.is_empty()).unwrap_or(b"#<AnyError>");
        self.overflow().map_or(own, |(_, text)| text)
    }

    fn name(&self) -> &[u8] {
        let name = self.text().get(1..=self.name_size as usize);
        name.filter(|name| !name.is_empty()).unwrap_or(b"AnyError")
    }

    /// Calls `signal` with the error that it holds. If only the text of that is left, the condition is
    /// this value itself.
    pub fn with_original<R>(&self, signal: impl FnOnce(&Error<'_>) -> R) -> R {
        extern "C" fn release(_: usize) {
            belongings::with(|own| own.large_errors.in_use -= 1);
        }
        let describe = &|text: &mut Text| text.write(self.text());
        let signal = |kind, condition: &[u8]| {
            signal(&Error { kind, condition, name: self.name(), describe })
        };
        let is_current = self.layout_changes == LAYOUT_CHANGES.load(Relaxed);
        match (self.content.get(..self.condition_size as usize), self.overflow()) {
            (_, Some((condition, _))) if is_current => {
                belongings::with(|own| own.large_errors.in_use += 1);
                let action = release as *const () as usize;
                let pending = RecordKind::Defer { action, environment: 0 };
                let result = chain::with(pending, || signal(self.kind, condition));
                release(0);
                result
            }
            (Some(condition), _) if is_current && self.serial == 0 => signal(self.kind, condition),
            _ => signal(KIND, self.bytes()),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `ROOM` is a multiple of 8, so its fields leave no padding.
        unsafe { bytes_of(self) }
    }
}
