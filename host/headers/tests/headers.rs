//! The text that is written for a header. The end-to-end tests run such text, and compare it with gcc.

use std::fs;

use flan_headers::{Cross, Request};

/// The module for `header`, read with the first of `packages`, which are names and texts.
fn module(header: &str, packages: &[(&str, &str)]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("own.h"), header).unwrap();
    for (name, text) in packages {
        fs::write(folder.path().join(format!("{name}.pc")), text).unwrap();
    }
    let request = Request {
        header: "own.h".into(),
        include: vec![folder.path().into()],
        define: Vec::new(),
        packages: packages.iter().take(1).map(|&(name, _)| name.into()).collect(),
        cross: Some(Cross { flags: Vec::new(), package_folders: vec![folder.path().into()] }),
    };
    flan_headers::read(&request).map(|bindings| bindings.text).map_err(|failure| failure.message)
}

#[test]
fn a_local_type_is_never_taken_for_an_outer_one() {
    let header = "struct S { char bytes[77]; };
        static int declared(void) { struct S { char c; } s; return sizeof s; }
        static int measured(void) { return sizeof(struct S { char c; }); }
        #define MEASURED(n) (n + sizeof(struct S { char c; }))";
    let text = module(header, &[]).unwrap();
    assert!(!text.contains("(u64 77)"), "{text}");
    for name in ["measured", "MEASURED"] {
        assert!(
            text.contains(&format!("(defmissing {name} \"clang cannot print a type")),
            "{text}"
        );
    }
}

#[test]
fn local_types_need_no_tags() {
    let header = "static int sum(void) {
            enum { A = 3, B } e = B;
            struct { struct { int x; } inner; union { int y; }; } one = {{1}, {2}}, two = one;
            struct Alone { int z; };
            struct Alone alone = {3};
            return e + two.inner.x + two.y + alone.z;
        }";
    let text = module(header, &[]).unwrap();
    assert!(text.contains("(defn sum "), "{text}");
}

#[test]
fn a_field_is_not_written_as_a_type_variable() {
    let text = module("struct S { int $first, in$side; };", &[]).unwrap();
    assert!(text.contains("[*Sfirst i32") && text.contains("in$side i32]"), "{text}");
}

#[test]
fn a_required_version_may_touch_its_operator() {
    let packages = [
        ("top", "Requires: one >=1.0, two >= 2 three"),
        ("one", "Cflags: -DONE=100"),
        ("two", "Cflags: -DTWO=20"),
        ("three", "Cflags: -DTHREE=3"),
    ];
    let text = module("#define ALL (ONE + TWO + THREE)", &packages).unwrap();
    assert_eq!(text, "(defconst ALL 123)\n");
}

#[test]
fn a_variable_cannot_grow_without_end() {
    let doubling = format!("a=x\n{}", "a=${a}${a}\n".repeat(64));
    let error = module("", &[("top", &doubling)]).unwrap_err();
    assert_eq!(error, "top.pc has too long a value for `a`");
}
