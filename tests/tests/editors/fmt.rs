//! What `flan fmt` does to files. Its layout is tested in host/format.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use flan_tests::{Run, Sandbox};

const UNTIDY: &str = "(defn f [] i64\n1 )";
const TIDY: &str = "(defn f [] i64\n  1)\n";

fn text(path: &Path) -> String {
    fs::read_to_string(path).expect("it is there")
}

fn metadata(path: &Path) -> fs::Metadata {
    fs::metadata(path).expect("it is there")
}

#[test]
fn replaces_a_file_whole_through_a_link_and_keeps_its_permissions() {
    let sandbox = Sandbox::new();
    let (file, link) = (sandbox.write("real/a b.flan", UNTIDY), sandbox.path().join("link.flan"));
    fs::set_permissions(&file, Permissions::from_mode(0o751)).expect("it is ours");
    symlink("real/a b.flan", &link).expect("the name is free");
    let reader = fs::File::open(&file).expect("it is there");

    assert_eq!(sandbox.flan().args(["fmt", "link.flan"]).run().success(), "");
    assert_eq!(text(&file), TIDY);
    assert!(link.is_symlink());
    assert_eq!(metadata(&file).mode() & 0o7777, 0o751);
    assert_eq!(std::io::read_to_string(reader).expect("it is open"), UNTIDY);
    assert_eq!(fs::read_dir(sandbox.path().join("real")).expect("it is there").count(), 1);
}

#[test]
fn does_not_rewrite_a_tidy_file() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("a.flan", format!("\u{feff}{}", TIDY.replace('\n', "\r\n")));
    let inode = metadata(&file).ino();
    sandbox.flan().args(["fmt", "a.flan"]).run().success();
    assert_eq!(metadata(&file).ino(), inode);
}

#[test]
fn check_lists_what_would_change() {
    let sandbox = Sandbox::new();
    let untidy = sandbox.write("untidy.flan", UNTIDY);
    sandbox.write("tidy.flan", TIDY);
    assert_eq!(sandbox.flan().args(["fmt", "--check", "tidy.flan"]).run().success(), "");
    let output = sandbox.flan().args(["fmt", "--check", "untidy.flan", "tidy.flan"]).run();
    assert_eq!((output.code(), &*output.stdout), (Some(1), "untidy.flan:2: not formatted\n"));
    assert_eq!(text(&untidy), UNTIDY);
}

#[test]
fn is_a_filter() {
    let output = Sandbox::new().flan().args(["fmt", "-"]).run_with_input(UNTIDY.as_bytes());
    assert_eq!(output.success(), TIDY);
}

#[test]
fn leaves_what_it_cannot_read_or_write_and_goes_on() {
    let sandbox = Sandbox::new();
    let refused: [(&str, &[u8], &str); 4] = [
        ("open.flan", b"(f  1)\n(g  2", "open.flan:2:1"),
        ("latin.flan", b"(f  \"\xE9\")", "not UTF-8"),
        ("deep.flan", &[b'['; 100_000], "nested more than"),
        ("locked.flan", UNTIDY.as_bytes(), "cannot write locked.flan: it is read-only"),
    ];
    for (name, bytes, _) in refused {
        sandbox.write(name, bytes);
    }
    fs::set_permissions(sandbox.path().join("locked.flan"), Permissions::from_mode(0o444))
        .expect("it is ours");
    let last = sandbox.write("last.flan", UNTIDY);

    let mut command = sandbox.flan();
    command.arg("fmt").args(refused.map(|(name, ..)| name)).args(["absent.flan", "last.flan"]);
    let errors = command.run().failure(1);
    for (name, bytes, reason) in refused {
        assert!(errors.contains(reason), "{errors}");
        assert_eq!(fs::read(sandbox.path().join(name)).expect("it is there"), bytes);
    }
    assert!(errors.contains("cannot read absent.flan"), "{errors}");
    assert_eq!(text(&last), TIDY);
}
