//! Signalling conditions, and invoking restarts.

use core::cell::Cell;
use core::fmt::{self, Write};
use core::ptr;

use super::any_error::{self, AnyError};
use super::chain::{self, Exit, Record, RecordKind};
use super::failure::{CONDITION_LIMIT, Incident, Reason};
use super::faults::Fault;
use super::machine::Caller;
use super::memory::{Slice, borrow, bytes_of};
use super::print;
use super::text::Text;
use super::threading::errors::Catcher;
use crate::abi::{Site, TypeView, type_id};

/// A clause of a `handler-bind`.
#[repr(C)]
pub struct Handler {
    pub kind: u64,
    /// A `fn(environment, condition)`.
    pub run: usize,
}

/// A clause of a `handler-case`.
#[repr(C)]
pub struct Clause {
    pub kind: u64,
    pub size: usize,
}

/// A clause of a `restart-case`.
#[repr(C)]
pub struct RestartClause {
    pub name: Slice<u8>,
    pub signature: u64,
    /// Describes a struct of the parameters.
    pub descriptor: *const u8,
}

/// One clause of a `restart-case` that is on the chain.
#[derive(Clone, Copy)]
pub struct ActiveRestart {
    pub record: &'static Record,
    pub index: usize,
    pub restart: &'static RestartClause,
    exit: &'static Exit,
    /// Whether the start of a protected call lies on the way there.
    beyond_protection: bool,
}

/// The restarts that can be invoked, innermost first.
pub fn restarts() -> impl Iterator<Item = ActiveRestart> {
    let mut beyond_protection = false;
    let visible = chain::records().map_while(move |record| {
        if let RecordKind::Protected(protection) = record.kind {
            beyond_protection = true;
            protection.inherits_restarts.then_some(())?;
        }
        Catcher::of(record).is_none().then_some((record, beyond_protection))
    });
    visible.flat_map(|(record, beyond_protection)| {
        let case = match record.kind {
            RecordKind::RestartCase { restarts, exit } => Some((restarts, exit)),
            _ => None,
        };
        case.into_iter().flat_map(move |(restarts, exit)| {
            let target = move |(index, restart)| ActiveRestart {
                record,
                index,
                restart,
                exit,
                beyond_protection,
            };
            restarts.iter().enumerate().map(target)
        })
    })
}

impl ActiveRestart {
    /// Unwinds to the restart, or as far as the innermost protected call.
    ///
    /// # Safety
    /// `arguments` are what it takes, and no Rust frame on the way needs its destructors.
    pub unsafe fn invoke(self, arguments: &[u8], caller: Caller) -> ! {
        if self.beyond_protection {
            let reason = Reason::Transfer { target: self, arguments };
            Incident { reason, site: Site(0), inlined: ptr::null(), caller }.fail();
        }
        // SAFETY: as the caller promises.
        unsafe { self.exit.transfer(self.index as i64 + 1, arguments, caller) }
    }
}

/// A condition that is signalled as an error, and so may be caught as an `AnyError`, or reported.
#[derive(Clone, Copy)]
pub struct Error<'a> {
    pub kind: u64,
    pub condition: &'a [u8],
    /// The name of its type, without a module or type arguments.
    pub name: &'a [u8],
    /// Prints it.
    pub describe: &'a dyn Fn(&mut Text) -> fmt::Result,
}

impl Error<'_> {
    /// The condition as a report shows it.
    pub fn text(&self) -> Text {
        let mut text = Text::with_limit(CONDITION_LIMIT);
        text.write_or_elide(self.describe);
        text
    }

    /// Calls `take` with the address of the error as an `AnyError`, which is too large for every frame.
    #[inline(never)]
    fn as_any(&self, take: &dyn Fn(*const u8)) {
        take(AnyError::new(self).bytes().as_ptr());
    }
}

/// Runs the handlers for a condition, until one transfers or all have declined.
///
/// # Safety
/// `condition` points to a condition of this kind.
unsafe fn signal(kind: u64, condition: *const u8, error: Option<&Error<'_>>, caller: Caller) {
    let fits = |wanted: u64| wanted == kind || wanted == any_error::KIND && error.is_some();
    let give = |wanted: u64, take: &dyn Fn(*const u8)| match error.filter(|_| wanted != kind) {
        Some(error) => error.as_any(take),
        None => take(condition),
    };
    let mut next = chain::innermost();
    while let Some(record) = next {
        let mut last_seen = record;
        match record.kind {
            RecordKind::Protected(_) => return,
            RecordKind::HandlerCase { .. } if Catcher::of(record).is_some() => return,
            // SAFETY: that record is further out, so it is still linked.
            RecordKind::Running { record } => last_seen = unsafe { &*record },
            RecordKind::Handlers { handlers, environment } => {
                for handler in handlers.iter().filter(|handler| fits(handler.kind)) {
                    give(handler.kind, &|condition| {
                        // SAFETY: the handler takes its environment and a condition of this kind.
                        chain::with(RecordKind::Running { record }, || unsafe {
                            caller.call(
                                handler.run,
                                [environment, condition as usize],
                                &Cell::new(0),
                            )
                        });
                    });
                }
            }
            RecordKind::HandlerCase { clauses, exit } => {
                if let Some(index) = clauses.iter().position(|clause| fits(clause.kind)) {
                    // SAFETY: the clause gives the size of a condition of this kind.
                    give(clauses[index].kind, &|condition| unsafe {
                        let payload = borrow(condition, clauses[index].size);
                        exit.transfer(index as i64 + 1, payload, caller)
                    });
                }
            }
            RecordKind::Defer { .. }
            | RecordKind::Arena { .. }
            | RecordKind::RestartCase { .. }
            | RecordKind::Visit => {}
        }
        next = last_seen.outer();
    }
}

/// Signals an error, and fails if no handler takes it.
///
/// # Safety
/// Its condition is of its kind.
pub(super) unsafe fn error(site: Site, inlined: *const u8, error: &Error<'_>) -> ! {
    let caller = Caller::of_entry();
    // SAFETY: as the caller promises.
    unsafe { signal(error.kind, error.condition.as_ptr(), Some(error), caller) };
    if let Some(catcher) = Catcher::innermost() {
        // SAFETY: it was just found on the chain.
        unsafe { catcher.catch(site, inlined, error, caller) }
    }
    Incident { reason: Reason::Error(error), site, inlined, caller }.fail()
}

/// Signals a condition of the prelude's. `write_fields` prints what goes between its braces.
///
/// # Safety
/// `condition` is the bytes of the struct with that qualified name.
unsafe fn prelude_error(
    site: Site,
    inlined: *const u8,
    qualified: &str,
    condition: &[u8],
    write_fields: &dyn Fn(&mut Text) -> fmt::Result,
) -> ! {
    let (kind, name) = (type_id(qualified), qualified.trim_start_matches("std/"));
    let describe = &|text: &mut Text| {
        write!(text, "({name} {{")?;
        write_fields(text)?;
        text.write_str("})")
    };
    // SAFETY: as the caller promises.
    unsafe { error(site, inlined, &Error { kind, condition, name: name.as_bytes(), describe }) }
}

/// Signals a condition of the prelude's whose fields are all `i64`.
#[cold]
pub(super) fn builtin_error<const N: usize>(
    site: Site,
    inlined: *const u8,
    name: &str,
    fields: [(&str, i64); N],
) -> ! {
    let write_fields = |text: &mut Text| {
        for (index, (field, value)) in fields.iter().enumerate() {
            write!(text, "{}:{field} {value}", if index == 0 { "" } else { " " })?;
        }
        Ok(())
    };
    let condition = fields.map(|(_, value)| value);
    // SAFETY: the prelude defines the struct with these fields, and integers have no padding.
    unsafe { prelude_error(site, inlined, name, bytes_of(&condition), &write_fields) }
}

/// Signals a condition of the prelude's whose one field is a string.
#[cold]
pub(super) fn builtin_string_error(
    site: Site,
    inlined: *const u8,
    name: &str,
    (field, string): (&str, Slice<u8>),
) -> ! {
    let write_fields = |text: &mut Text| {
        write!(text, ":{field} ")?;
        print::string_literal(text, &string)
    };
    // SAFETY: the prelude defines the struct with this field, and a string has no padding.
    unsafe { prelude_error(site, inlined, name, bytes_of(&string), &write_fields) }
}

pub fn out_of_memory(site: Site, bytes: i64) -> ! {
    builtin_error(site, ptr::null(), "std/OutOfMemory", [("bytes", bytes)])
}

pub fn arena_reset(site: Site) -> ! {
    builtin_error(site, ptr::null(), "std/ArenaReset", [])
}

entry! {
    /// `signal`.
    unsafe fn flan_signal(kind: u64, condition: *const u8) {
        let caller = Caller::of_entry();
        // SAFETY: the condition is of this kind.
        unsafe {
            if kind != any_error::KIND {
                return signal(kind, condition, None, caller);
            }
            let any = &*condition.cast::<AnyError>();
            any.with_original(|it| signal(it.kind, it.condition.as_ptr(), Some(it), caller));
        }
    }
}

entry! {
    /// `error`.
    unsafe fn flan_error(
        site: Site,
        inlined: *const u8,
        kind: u64,
        condition: *const u8,
        descriptor: *const u8,
    ) -> ! {
        if kind == any_error::KIND {
            // SAFETY: the condition is of this kind, and what it holds is of the kind that it gives.
            unsafe {
                let any = &*condition.cast::<AnyError>();
                any.with_original(|original| error(site, inlined, original))
            }
        }
        // SAFETY: the condition is of this kind, and the descriptor is its type's.
        unsafe {
            let ty = TypeView::from_raw(descriptor);
            let name = print::type_label(ty);
            let describe = &|text: &mut Text| print::quoted(text, condition, ty);
            let condition = borrow(condition, ty.size());
            error(site, inlined, &Error { kind, condition, name: name.as_bytes(), describe })
        }
    }
}

entry! {
    /// A failed bounds check.
    unsafe fn flan_bounds_error(site: Site, inlined: *const u8, index: i64, len: i64) -> ! {
        builtin_error(site, inlined, "std/BoundsError", [("index", index), ("len", len)])
    }
}

entry! {
    /// An integer division by zero.
    unsafe fn flan_divide_by_zero(site: Site, inlined: *const u8) -> ! {
        builtin_error(site, inlined, "std/DivideByZero", [])
    }
}

entry! {
    /// A dev build's use of a collection whose arena has been reset.
    unsafe fn flan_arena_was_reset(site: Site, inlined: *const u8) -> ! {
        builtin_error(site, inlined, "std/ArenaReset", [])
    }
}

entry! {
    /// A dev build's loop has found that using a pointer, `offset` bytes on, would be a fault.
    unsafe fn flan_bad_pointer(site: Site, inlined: *const u8, pointer: usize, offset: usize) -> ! {
        let reason = Reason::Fault(Fault::BadPointer(pointer.wrapping_add(offset)));
        Incident { inlined, ..Incident::here(reason, site) }.fail()
    }
}

entry! {
    /// A call of a nil Fn.
    unsafe fn flan_nil_call(site: Site, inlined: *const u8) -> ! {
        builtin_error(site, inlined, "std/NilCall", [])
    }
}

entry! {
    /// `handler-case`: 0 if the body returned, else 1 + the clause, with the condition in `out`.
    unsafe fn flan_handler_case(
        body: usize,
        environment: usize,
        clauses: *const Clause,
        count: usize,
        out: *mut u8,
    ) -> i64 {
        let exit = Exit::new(out);
        // SAFETY: the clauses and the exit outlive the record.
        unsafe {
            let (clauses, exit) = (borrow(clauses, count), &*ptr::from_ref(&exit));
            exit.run(RecordKind::HandlerCase { clauses, exit }, Caller::of_entry(), body, environment)
        }
    }
}

entry! {
    /// `restart-case`: 0 if the body returned, else 1 + the restart, with its arguments in `out`.
    unsafe fn flan_restart_case(
        body: usize,
        environment: usize,
        restarts: *const RestartClause,
        count: usize,
        out: *mut u8,
    ) -> i64 {
        let exit = Exit::new(out);
        // SAFETY: the restarts and the exit outlive the record.
        unsafe {
            let (restarts, exit) = (borrow(restarts, count), &*ptr::from_ref(&exit));
            exit.run(RecordKind::RestartCase { restarts, exit }, Caller::of_entry(), body, environment)
        }
    }
}

entry! {
    /// `invoke-restart`.
    unsafe fn flan_invoke_restart(
        site: Site,
        inlined: *const u8,
        name: *const u8,
        name_len: usize,
        signature: u64,
        arguments: *const u8,
        size: usize,
    ) -> ! {
        // SAFETY: compiled code gives a string literal, which lasts.
        let name = Slice::new(unsafe { borrow(name, name_len) });
        let found = restarts().find(|target| *target.restart.name == *name);
        if let Some(target) = found.filter(|target| target.restart.signature == signature) {
            // SAFETY: equal signatures mean equal parameter types.
            unsafe { target.invoke(borrow(arguments, size), Caller::of_entry()) }
        }
        builtin_string_error(site, inlined, "std/BadRestart", ("name", name))
    }
}
