//! The library that cases import from. Each name starts with `flan.test.`:
//!
//! | name | what it is |
//! |---|---|
//! | `answer()`, `number` | a function that gives 42, and writable data that holds it |
//! | `fail(a, ...)` | never returns; see `fails` in [`case`](super::case) |
//! | `depth()`, `store_depth(address)`, `fail_with_depth()` | count the frames of the `rbp` chain |
//! | `unwind()`, `unwind_and_fail()` | walk the stack by `.eh_frame`, which must lead to the caller's registers |
//! | `set_later(address)` | another thread soon stores the `i32` 1 there |
//! | `spy(...)` | notes its arguments, and overwrites every register that it may |
//! | `spied()` | the address of those notes |

#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::thread;
use std::time::Duration;

use flan_linker::{Libraries, Library, Scope, link_shared};
use object::write::{Object, StandardSection, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SymbolFlags, SymbolKind, SymbolScope};

use super::Failure;
use super::execute::Verdict;
use super::machine::{depth, fail, gate, unwind};

/// The spy's notes are words: six integer registers, eight float registers, `rax`, the stack.
pub(super) const SPIED_FLOATS: usize = 6;
pub(super) const SPIED_RAX: usize = 14;
pub(super) const SPIED_STACK: usize = 15;
const SPIED_STACK_WORDS: usize = 400;

/// What the spy leaves in `rax` and `rdx`, and in `xmm0` and `xmm1`.
pub(super) const SPY_INTEGERS: [u64; 2] = [0x8182_8384_8586_8788, 0x1112_1314_1516_1718];
pub(super) const SPY_FLOATS: [u64; 2] = [0x4045_0000_4228_0000, 0xC01C_0000_C0E0_0000];

static mut SPIED: [u64; SPIED_STACK + SPIED_STACK_WORDS] = [0; _];
/// Whether the spy can overwrite the upper halves of the vector registers.
static HAS_AVX: AtomicBool = AtomicBool::new(false);

/// Loads the library, so that all that is loaded after it can see it.
pub(super) fn load() -> Verdict<Library> {
    HAS_AVX.store(std::arch::is_x86_feature_detected!("avx"), Ordering::Relaxed);
    let functions = [
        ("answer", answer as *const ()),
        ("fail", fail as _),
        ("depth", depth as _),
        ("store_depth", store_depth as _),
        ("fail_with_depth", fail_with_depth as _),
        ("unwind", unwind as _),
        ("unwind_and_fail", unwind_and_fail as _),
        ("set_later", set_later as _),
        ("spy", spy as _),
        ("spied", spied as _),
    ];
    let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let mut define = |name: &str, kind, section, bytes: &[u8]| {
        let symbol = object.add_symbol(Symbol {
            name: format!("flan.test.{name}").into(),
            value: 0,
            size: 0,
            kind,
            scope: SymbolScope::Dynamic,
            weak: false,
            section: SymbolSection::Undefined,
            flags: SymbolFlags::None,
        });
        let section = object.section_id(section);
        object.add_symbol_data(symbol, section, bytes, 16);
    };
    define("number", SymbolKind::Data, StandardSection::Data, &42u64.to_le_bytes());
    for (name, address) in functions {
        let (address, gate) = (address as u64, gate as *const () as u64);
        // mov r11, address; mov r10, gate; jmp r10
        let code: [&[u8]; 5] = [
            b"\x49\xbb",
            &address.to_le_bytes(),
            b"\x49\xba",
            &gate.to_le_bytes(),
            b"\x41\xff\xe2",
        ];
        define(name, SymbolKind::Text, StandardSection::Text, &code.concat());
    }
    let failed = |error: &dyn std::error::Error| {
        Failure::new("building the support library", "a library", error)
    };
    let object = object.write().map_err(|error| failed(&error))?;
    let image = link_shared(&[&object], &Libraries::default()).map_err(|error| failed(&error))?;
    Library::load(&image, Scope::Global).map_err(|error| failed(&error))
}

extern "C" fn answer() -> i64 {
    42
}

unsafe extern "C" fn store_depth(to: &mut i64) {
    // SAFETY: only compiled code calls this.
    *to = unsafe { depth() };
}

unsafe extern "C" fn fail_with_depth() -> ! {
    // SAFETY: only compiled code calls this.
    unsafe { fail(depth() as u64, 0, 0, 0, 0, 0) }
}

unsafe extern "C" fn unwind_and_fail() -> ! {
    unwind();
    // SAFETY: only compiled code calls this.
    unsafe { fail(0, 0, 0, 0, 0, 0) }
}

extern "C" fn set_later(flag: &'static AtomicI32) {
    thread::spawn(|| {
        thread::sleep(Duration::from_millis(2));
        flag.store(1, Ordering::SeqCst);
    });
}

extern "C" fn spied() -> *const u64 {
    (&raw const SPIED).cast()
}

#[unsafe(naked)]
unsafe extern "C" fn spy() {
    naked_asm!(
        "lea r11, [rip + {spied}]",
        "mov [r11], rdi; mov [r11 + 8], rsi; mov [r11 + 16], rdx",
        "mov [r11 + 24], rcx; mov [r11 + 32], r8; mov [r11 + 40], r9",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movq [r11 + 8 * ({floats} + \\n)], xmm\\n",
        ".endr",
        "mov [r11 + 8 * {spied_rax}], rax",
        "lea rsi, [rsp + 8]; lea rdi, [r11 + 8 * {stack}]; mov ecx, {words}; rep movsq",
        ".irp register, rcx, rsi, rdi, r8, r9, r10, r11",
        "mov \\register, -0x5A5A5A5B",
        ".endr",
        ".irp n, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movq xmm\\n, rcx",
        ".endr",
        "movabs rax, {first_float}; movq xmm0, rax; movabs rax, {second_float}; movq xmm1, rax",
        "movabs rax, {first}; movabs rdx, {second}",
        "cmp byte ptr [rip + {has_avx}], 0; je 2f; vzeroupper",
        "2: ret",
        has_avx = sym HAS_AVX,
        spied = sym SPIED,
        floats = const SPIED_FLOATS,
        spied_rax = const SPIED_RAX,
        stack = const SPIED_STACK,
        words = const SPIED_STACK_WORDS,
        first = const SPY_INTEGERS[0] as i64,
        second = const SPY_INTEGERS[1] as i64,
        first_float = const SPY_FLOATS[0] as i64,
        second_float = const SPY_FLOATS[1] as i64,
    )
}
