//! Objects that cannot be linked.

use flan_linker::{Libraries, link_shared};

use crate::{compile, compile_with};

fn error(objects: &[&[u8]]) -> String {
    link_shared(objects, &Libraries::default()).expect_err("the link fails").to_string()
}

#[test]
fn a_symbol_at_fault_is_named() {
    let reading =
        |declaration: &str| compile(&format!("{declaration}; int get(void) {{ return name; }}"));
    for (object, expected) in [
        (reading("extern int name"), "`name` is not defined"),
        (reading(r#"extern int name __asm__("flan_absent")"#), "`flan_absent` is not defined"),
        (reading(r#"extern int name __asm__("errno")"#), "`errno` is thread-local"),
        (
            reading(r#"extern int name __attribute__((visibility("hidden")))"#),
            "`name` is not defined",
        ),
        (
            compile_with("gcc", "int name; int *get(void) { return &name; }", &["-fno-pic"]),
            "`name` is not position-independent",
        ),
        (compile("char first[3l << 30];"), "more than 2 GiB"),
    ] {
        let message = error(&[&object]);
        assert!(message.contains(expected), "{message}");
    }
    let object = compile("int twice = 1;");
    assert_eq!(error(&[&object, &object]), "`twice` is defined twice");
    assert!(error(&[&object, b"not an object"]).starts_with("object 2 is malformed"));
}

#[test]
fn no_damage_to_an_object_causes_a_panic() {
    let source = r#"
        static __thread int own; const char *const text = "text"; long zeros[4];
        int work(int n) { return puts(text) + own++ + zeros[n] + atexit(0); }"#;
    let object = compile_with("gcc", source, &["-O1", "-g1"]);
    let libraries = Libraries::default();
    for length in 0..object.len() {
        assert!(link_shared(&[&object[..length]], &libraries).is_err());
    }
    let mut refused = 0;
    for position in 0..object.len() {
        for run in [&[0][..], &[1], &[0x80], &[0xff], &[0xff; 8]] {
            let mut damaged = object.clone();
            damaged[position..].iter_mut().zip(run).for_each(|(byte, new)| *byte = *new);
            refused += usize::from(link_shared(&[&damaged], &libraries).is_err());
        }
    }
    assert!(refused > object.len(), "only {refused} were refused");
}
