//! Tries a library's `.eh_frame` and symbol table with the unwinder that C++ exceptions, debuggers
//! and profilers use. The calls are those of the Itanium C++ ABI, as libgcc has them.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;

use flan_linker::Library;
use object::{Object, ObjectSymbol, SymbolKind};

use super::Failure;
use super::execute::Verdict;

type Context = *mut c_void;

#[expect(improper_ctypes, reason = "the unwinder only hands the `Walk` back")]
unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(Context, &mut Walk) -> c_int, walk: &mut Walk);
    fn _Unwind_GetIP(context: Context) -> usize;
    fn _Unwind_GetCFA(context: Context) -> u64;
    fn _Unwind_GetGR(context: Context, register: c_int) -> u64;
    fn _Unwind_FindEnclosingFunction(return_address: usize) -> usize;
}

/// DWARF's numbers for `rbx`, `r12` to `r15` and `rbp`.
const CALLEE_SAVED: [c_int; 6] = [3, 12, 13, 14, 15, 6];
/// More frames than any case has. Wrong tables can lead in a circle.
const MAX_FRAMES: usize = 1000;

/// What the unwinder found on its way up the stack.
#[derive(Default)]
pub(super) struct Walk {
    pub return_addresses: Vec<usize>,
    /// The callee-saved registers and the stack pointer, in the last frame that it came to.
    pub registers: [u64; 7],
}

/// Walks from the caller as far as there are tables.
pub(super) fn walk() -> Walk {
    extern "C" fn visit(context: Context, walk: &mut Walk) -> c_int {
        // SAFETY: the unwinder has made the context, and knows where those registers are.
        unsafe {
            walk.return_addresses.push(_Unwind_GetIP(context));
            let [saved @ .., stack] = &mut walk.registers;
            *saved = CALLEE_SAVED.map(|register| _Unwind_GetGR(context, register));
            *stack = _Unwind_GetCFA(context);
        }
        (walk.return_addresses.len() > MAX_FRAMES).into()
    }
    let mut walk = Walk::default();
    // SAFETY: `visit` takes what it is given. Wrong tables may make it fault, which fails the case.
    unsafe { _Unwind_Backtrace(visit, &mut walk) };
    walk
}

/// Checks that each function of a library has an unwind table, and that a symbol covers each of the
/// `return_addresses` that lie in it.
pub(super) fn check(library: &Library, image: &[u8], return_addresses: &[usize]) -> Verdict {
    let (file, loaded) = (object::File::parse(image).expect("it loaded"), library.address_range());
    let mut functions = Vec::<Range<usize>>::new();
    for symbol in file.symbols().filter(|it| it.kind() == SymbolKind::Text && it.is_definition()) {
        let start = loaded.start + symbol.address() as usize;
        // SAFETY: it only looks up the byte before that address.
        if unsafe { _Unwind_FindEnclosingFunction(start + 1) } == 0 {
            let action = format!("unwinding from {:?}", symbol.name().unwrap_or_default());
            return Err(Failure::new(action, "an entry in .eh_frame", "none"));
        }
        functions.push(start..start + symbol.size() as usize);
    }
    let is_named = |address: &usize| functions.iter().any(|it| it.contains(&(address - 1)));
    match return_addresses.iter().find(|it| loaded.contains(it) && !is_named(it)) {
        Some(address) => Err(Failure::new(
            format!("naming the frame that returns to {:#x}", address - loaded.start),
            "a function symbol, local or not, whose size covers the call",
            "none",
        )),
        None => Ok(()),
    }
}
