//! What a shared object holds, and how its symbols bind.

use std::fs;
use std::process::Command;

use flan_linker::{Libraries, Library, Scope, link_shared};
use object::elf;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSymbol};

use crate::{call, compile, compile_with, link, load, run};

const FIRST: &str = r#"
    #include <math.h>
    #include <string.h>
    extern long counter, bump(long);
    __attribute__((visibility("hidden"))) extern long concealed(void);
    __attribute__((weak)) long chosen(void) { return 1; }
    __attribute__((weak)) extern long absent(void);
    static const char *const words[] = {"one", "three", "seven"};
    static long zeros[100000], started;
    static __thread long own = 5;
    __thread long shared_local;
    _Alignas(64) char aligned[3];
    long *inside = &zeros[7];
    volatile double angle;
    __attribute__((constructor)) static void start(void) { started = 1000; }
    static long pick(long n) {
        switch (n) { case 0: return bump(1); case 1: return strlen(words[counter % 3]);
                     case 2: return cos(angle); case 3: return own++; case 4: return chosen();
                     case 5: return own + ++shared_local; default: return concealed(); }
    }
    long total(void) {
        long sum = started + (absent != 0) + (long)aligned % 64;
        *inside = 100;
        for (volatile long n = 0; n < 7; n++) sum += pick(n);
        return sum + zeros[7] + zeros[99999];
    }"#;
const SECOND: &str = r#"
    long counter = 9;
    long bump(long by) { return counter += by; }
    long chosen(void) { return 20; }
    __attribute__((visibility("hidden"))) long concealed(void) { return 300; }"#;

#[test]
fn objects_run_whatever_compiled_them() {
    for (compiler, options) in [
        ("gcc", &["-O0", "-g"][..]),
        ("gcc", &["-O2", "-ffunction-sections", "-fdata-sections", "-fno-plt"]),
        ("gcc", &["-O2", "-ftls-model=initial-exec"]),
        ("clang", &["-O2", "-g"]),
    ] {
        let objects = [FIRST, SECOND].map(|source| compile_with(compiler, source, options));
        let link = || link_shared(&[&objects[0], &objects[1]], &Libraries::default()).unwrap();
        let library = load(&link());
        assert_eq!(call(&library, "total"), 1000 + 100 + 10 + 5 + 1 + 5 + 20 + 7 + 300);
        assert!(library.symbol("concealed").is_none() && library.symbol("strlen").is_none());
        assert!(link() == link(), "the output is deterministic");
    }
}

#[test]
fn only_default_symbols_are_interposed() {
    let source = |visibility, value| {
        format!(
            r#"#pragma GCC visibility push({visibility})
            long rival_data = {value};
            __attribute__((noinline)) long rival_code(void) {{ return 10 * {value}; }}
            long (*volatile rival_pointer_{value})(void) = rival_code;
            #pragma GCC visibility pop
            long sum_{value}(void) {{ return rival_data + rival_code() + 10 * rival_pointer_{value}(); }}"#
        )
    };
    let _first = Library::load(&link(&source("default", 1)), Scope::Global).unwrap();
    assert_eq!(call(&load(&link(&source("default", 2))), "sum_2"), 111);
    assert_eq!(call(&load(&link(&source("hidden", 3))), "sum_3"), 333);
    assert_eq!(call(&load(&link(&source("protected", 4))), "sum_4"), 444);
}

#[test]
fn imports_get_their_default_versions() {
    // The oldest `realpath` refuses a null buffer.
    let source = r#"#include <stdlib.h>
        long resolves(void) { char *path = realpath("/", 0); return path ? *path : 0; }"#;
    assert_eq!(call(&load(&link(source)), "resolves"), i64::from(b'/'));
}

#[test]
fn constants_and_the_stack_are_protected() {
    let image =
        link(r#"const long plain = 1; const char *const relocated = "x"; long variable = 1;"#);
    let library = load(&image);
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let permissions = |name| {
        let address = library.symbol(name).unwrap().addr().get();
        assert!(library.address_range().contains(&address));
        let line = maps.lines().find(|line| {
            let end = line.split([' ', '-']).nth(1).unwrap();
            address < usize::from_str_radix(end, 16).unwrap()
        });
        line.unwrap().split(' ').nth(1).unwrap()
    };
    assert_eq!(["plain", "relocated", "variable"].map(permissions), ["r-xp", "r--p", "rw-p"]);

    let file = ElfFile64::<LE>::parse(&*image).unwrap();
    let stack =
        file.elf_program_headers().iter().find(|header| header.p_type(LE) == elf::PT_GNU_STACK);
    assert_eq!(stack.unwrap().p_flags(LE), elf::PF_R | elf::PF_W);
}

#[test]
fn every_one_of_many_exports_is_found() {
    let source: String = (0..3000).map(|n| format!("long value_{n} = {n};")).collect();
    let library = load(&link(&source));
    for n in 0..3000 {
        let address = library.symbol(&format!("value_{n}")).unwrap();
        // SAFETY: each is a `long`.
        assert_eq!(unsafe { address.cast::<i64>().read() }, n);
    }
    assert!(library.symbol("value_3000").is_none());
}

#[test]
fn unwinding_passes_through_frames_without_frame_pointers() {
    let inner = "#include <execinfo.h>
        long depth(void) { void *frames[200]; return backtrace(frames, 200); }";
    let outer = "long depth(void); volatile long sink;
        long one(void) { return depth() + sink; }
        long two(void) { return one() + sink; }
        long difference(void) { return two() - depth(); }";
    let image = link_shared(&[&compile(outer), &compile(inner)], &Libraries::default()).unwrap();
    assert_eq!(call(&load(&image), "difference"), 2);
}

#[test]
fn debugging_information_and_local_names_are_carried_through() {
    let objects = [FIRST, SECOND].map(|source| compile_with("gcc", source, &["-g"]));
    let image = link_shared(&[&objects[0], &objects[1]], &Libraries::default()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &image).unwrap();
    run(Command::new("llvm-dwarfdump").arg("--verify").arg(file.path()), "llvm");

    let parsed = ElfFile64::<LE>::parse(&*image).unwrap();
    for (name, line) in [("pick", 16), ("concealed", 5)] {
        let address = format!("{:#x}", parsed.symbol_by_name(name).unwrap().address());
        let place =
            run(Command::new("addr2line").arg("-fse").arg(file.path()).arg(address), "binutils");
        assert_eq!(place, format!("{name}\ninput.c:{line}\n"));
    }
}
