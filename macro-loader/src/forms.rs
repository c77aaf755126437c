//! Copies forms into the layout that macros use, and checks them on the way back.

#![allow(unsafe_code)]

use std::ptr;

use flan_runtime::abi::{self, ORIGIN_TEMPLATE, ORIGIN_UNSIGNED, tag};
use flan_syntax::{Bump, Form, Integer, Kind, MAX_NESTING, Name, Position, Span, read_atom};

/// The most forms in one expansion. Parts may be shared, so a small result can stand for many.
pub const MAX_FORMS: usize = 2_000_000;
/// The most bytes in all the strings and names of one expansion.
pub const MAX_TEXT: usize = 64 << 20;

/// The macro gets its own copy, texts included, since it can write through any slice.
pub fn copy_in<'s>(forms: &[Form<'_>], scratch: &'s Bump) -> &'s [abi::Form] {
    scratch.alloc_slice_fill_iter(forms.iter().map(|form| {
        let text = |bytes: &[u8]| payload(scratch.alloc_slice_copy(bytes));
        let (tag, payload) = match form.kind {
            Kind::Symbol(name) => (tag::SYMBOL, text(name.text().as_bytes())),
            Kind::Keyword(name) => (tag::KEYWORD, text(name.text().as_bytes())),
            Kind::Int(integer) => (tag::INT, [integer.bits, 0]),
            Kind::Float(number) => (tag::FLOAT, [number.to_bits(), 0]),
            Kind::Str(bytes) => (tag::STRING, text(bytes)),
            Kind::List(items) => (tag::LIST, payload(copy_in(items, scratch))),
            Kind::Vector(items) => (tag::VECTOR, payload(copy_in(items, scratch))),
            Kind::Braces(items) => (tag::BRACES, payload(copy_in(items, scratch))),
        };
        let is_unsigned = matches!(form.kind, Kind::Int(Integer { unsigned: true, .. }));
        let origin = u64::from(form.span.expansion) | if is_unsigned { ORIGIN_UNSIGNED } else { 0 };
        abi::Form { tag, payload, position: form.span.position.0, origin }
    }))
}

fn payload<T>(items: &[T]) -> [u64; 2] {
    [items.as_ptr().expose_provenance() as u64, items.len() as u64]
}

/// The use of a macro that forms are being read for, which decides their spans.
#[derive(Clone, Copy)]
pub struct Expansion {
    pub call: Span,
    pub number: u32,
}

impl Expansion {
    pub fn span(self, position: u64, origin: u64) -> Span {
        if position == 0 {
            return self.call;
        }
        let is_new = origin & ORIGIN_TEMPLATE == ORIGIN_TEMPLATE;
        Span {
            position: Position(position),
            expansion: if is_new { self.number } else { origin as u32 },
        }
    }
}

/// Reads a macro's result, which may hold anything at all.
///
/// A bad pointer faults, and the fault abandons these frames. So they own nothing, and each text
/// is copied before it goes to code that takes a lock.
pub struct ResultReader<'a, 's> {
    arena: &'a Bump,
    scratch: &'s Bump,
    expansion: Expansion,
    forms_left: usize,
    text_left: usize,
}

impl<'a, 's> ResultReader<'a, 's> {
    pub fn new(arena: &'a Bump, scratch: &'s Bump, expansion: Expansion) -> Self {
        Self { arena, scratch, expansion, forms_left: MAX_FORMS, text_left: MAX_TEXT }
    }

    /// # Safety
    /// Faults must be caught.
    pub unsafe fn copy_out(&mut self, form: abi::Form, depth: usize) -> Result<Form<'a>, String> {
        let [first, _] = form.payload;
        // SAFETY: the caller's promise.
        let kind = unsafe {
            match form.tag {
                tag::SYMBOL | tag::KEYWORD => name(self.text(form, self.scratch)?, form)?,
                tag::INT => {
                    let unsigned = form.origin & ORIGIN_UNSIGNED != 0 && first > i64::MAX as u64;
                    Kind::Int(Integer { bits: first, unsigned })
                }
                tag::FLOAT => Kind::Float(f64::from_bits(first)),
                tag::STRING => Kind::Str(self.text(form, self.arena)?),
                tag::LIST => Kind::List(self.items(form, depth)?),
                tag::VECTOR => Kind::Vector(self.items(form, depth)?),
                tag::BRACES => Kind::Braces(self.items(form, depth)?),
                _ => return Err("the macro's result is not a valid form".into()),
            }
        };
        Ok(Form { span: self.expansion.span(form.position, form.origin), kind })
    }

    unsafe fn items(&mut self, form: abi::Form, depth: usize) -> Result<&'a [Form<'a>], String> {
        let [address, count] = form.payload.map(|word| word as usize);
        if depth >= MAX_NESTING {
            return Err(format!("the macro's result is nested more than {MAX_NESTING} deep"));
        }
        let too_many = || format!("the macro's result has more than {MAX_FORMS} forms");
        self.forms_left = self.forms_left.checked_sub(count).ok_or_else(too_many)?;
        let items = self
            .arena
            .alloc_slice_fill_copy(count, Form { span: Span::default(), kind: Kind::List(&[]) });
        for (index, item) in items.iter_mut().enumerate() {
            let mut foreign = abi::Form::default();
            // SAFETY: any bytes are a form, and faults are caught.
            *item = unsafe {
                read(
                    address.wrapping_add(index * size_of::<abi::Form>()),
                    (&raw mut foreign).cast(),
                    size_of::<abi::Form>(),
                );
                self.copy_out(foreign, depth + 1)?
            };
        }
        Ok(items)
    }

    unsafe fn text<'t>(&mut self, form: abi::Form, into: &'t Bump) -> Result<&'t [u8], String> {
        let [address, length] = form.payload.map(|word| word as usize);
        let too_long =
            || format!("the macro's result has more than {} MiB of text", MAX_TEXT >> 20);
        self.text_left = self.text_left.checked_sub(length).ok_or_else(too_long)?;
        let text = into.alloc_slice_fill_copy(length, 0);
        // SAFETY: there is room, and faults are caught.
        unsafe { read(address, text.as_mut_ptr(), length) };
        Ok(text)
    }
}

/// Copies through the C library, of which Rust assumes nothing about a null or wild address.
///
/// # Safety
/// `to` must have room, and faults must be caught.
unsafe fn read(address: usize, to: *mut u8, length: usize) {
    // SAFETY: the caller's promise.
    unsafe { libc::memcpy(to.cast(), ptr::with_exposed_provenance(address), length) };
}

/// A name that the macro made up, rather than one from the source, is read as source would be.
fn name(bytes: &[u8], form: abi::Form) -> Result<Kind<'static>, String> {
    let text =
        str::from_utf8(bytes).map_err(|_| "the macro's result has a name that is not UTF-8")?;
    let unreadable =
        |reason| format!("the macro's result has a name that cannot be read: {reason}");
    match (form.tag, form.position) {
        (tag::SYMBOL, 0) => read_atom(text).map_err(unreadable),
        (tag::SYMBOL, _) => Ok(Kind::Symbol(Name::new(text))),
        (_, 0) => read_atom(&format!(":{text}")).map_err(unreadable),
        _ => Ok(Kind::Keyword(Name::new(text))),
    }
}
