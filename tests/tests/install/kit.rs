//! What an author of a backend starts with.

use std::fs;

use flan_tests::{Run, Sandbox, binaries};

#[test]
fn this_flan_writes_a_crate_that_builds_alone() {
    let sandbox = Sandbox::new();
    let backends = |words: &[&str]| sandbox.flan().arg("backends").args(words).run();
    assert!(backends(&["new", "my work/flan-backend-tiny-vm"]).success().contains("`tiny-vm`"));
    let folder = sandbox.path().join("my work/flan-backend-tiny-vm");
    let plugin = binaries::plugin_of_crate(&folder, "tiny_vm");

    let checked = backends(&["check", plugin.to_str().unwrap(), "first"]);
    assert!(!checked.status.success());
    assert!(checked.stdout.contains("Value(1)) is still to do"), "{}", checked.stdout);
    assert!(checked.stdout.ends_with("tiny-vm: 0 cases passed, 1 failed (0 calls checked)\n"));
}

#[test]
fn a_new_crate_overwrites_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("mine/Cargo.toml", "kept");
    let refusal = |words: &[&str]| {
        let outcome = sandbox.flan().args(["backends", "new"]).args(words).run();
        assert_eq!(outcome.status.code(), Some(1));
        outcome.stderr
    };
    assert!(refusal(&["mine"]).contains("mine is not empty"));
    assert_eq!(fs::read_to_string(sandbox.path().join("mine/Cargo.toml")).unwrap(), "kept");
    assert!(refusal(&["other", "--name", "a\"b"]).contains("cannot name a backend"));
    assert!(!sandbox.path().join("other").exists());
}

#[test]
fn a_filter_that_fits_no_case_fails() {
    let check = |filter| Sandbox::new().flan().args(["backends", "check", "x86", filter]).run();
    assert!(check("first").success().starts_with("x86: 1 cases passed, 0 failed"));
    let none = check("no such case");
    assert!(!none.status.success() && none.stdout.contains("no case"), "{}", none.stdout);
}
