//! `write-file`, on each kind of file, when it succeeds and when it fails.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use flan_tests::{Run, Sandbox};

/// A sandbox with `./write PATH COUNT`, which writes that many `x`.
fn with_writer() -> Sandbox {
    let source = r#"(defn main [] ()
  (let [text (alloc u8 (unwrap (parse-int (at (args) 1))))]
    (dotimes [i (len text)] (set (at text i) \x))
    (handler-case (write-file (at (args) 0) (string text)) (FileError [c] (print c.reason)))))"#;
    let sandbox = Sandbox::new();
    sandbox.write("write.flan", source);
    sandbox.flan().args(["build", "write.flan"]).run().success();
    sandbox
}

fn shell(sandbox: &Sandbox, script: &str) -> String {
    sandbox.command("sh").args(["-c", script]).run().success()
}

#[test]
fn a_failed_write_leaves_the_old_content() {
    let sandbox = with_writer();
    for old in ["precious".to_owned(), "precious".repeat(5000)] {
        for name in ["plain", "linked", "target"] {
            sandbox.write(format!("saves/{name}"), &old);
        }
        shell(&sandbox, "cd saves; ln -f linked other; ln -sf target symbolic");
        for name in ["plain", "linked", "symbolic", "new"] {
            let script = format!("trap '' XFSZ; ulimit -f 8; ./write saves/{name} 20000");
            assert_eq!(shell(&sandbox, &script), "File too large");
            let content = fs::read_to_string(sandbox.path().join("saves").join(name)).ok();
            assert!(content == (name != "new").then(|| old.clone()), "{name} has changed");
        }
        assert_eq!(shell(&sandbox, "ls -A saves"), "linked\nother\nplain\nsymbolic\ntarget\n");
        shell(&sandbox, "ulimit -c 0; ulimit -f 8; ! ./write saves/plain 20000 && rm saves/.flan*");
        assert!(fs::read_to_string(sandbox.path().join("saves/plain")).unwrap() == old);
    }
}

#[test]
fn a_written_file_keeps_its_links_and_permissions() {
    let sandbox = with_writer();
    let at = |name: &str| sandbox.path().join(name);
    for name in ["plain", "linked", "target", "closed/file"] {
        fs::set_permissions(sandbox.write(name, "a longer text"), Permissions::from_mode(0o751))
            .unwrap();
    }
    fs::hard_link(at("linked"), at("other")).unwrap();
    symlink("target", at("symbolic")).unwrap();
    symlink("absent", at("dangling")).unwrap();
    let all = "for name in plain linked symbolic dangling closed/file; do ./write $name 3; done";
    assert_eq!(shell(&sandbox, &format!("chmod 555 closed; {all}; chmod 755 closed")), "");
    for name in ["plain", "other", "target", "closed/file", "absent"] {
        assert_eq!(fs::read_to_string(at(name)).unwrap(), "xxx", "{name}");
        assert!(name == "absent" || fs::metadata(at(name)).unwrap().mode() & 0o777 == 0o751);
    }
    assert!(at("symbolic").is_symlink() && at("dangling").is_symlink());
}

#[test]
fn devices_and_pipes_are_written_to() {
    let sandbox = with_writer();
    assert_eq!(shell(&sandbox, "./write /dev/stdout 2 | cat"), "xx");
    assert_eq!(shell(&sandbox, "./write /dev/stdout 3 > out; cat out"), "xxx");
    assert_eq!(shell(&sandbox, "mkfifo pipe; ./write pipe 4 & cat pipe; test -p pipe"), "xxxx");
    assert_eq!(shell(&sandbox, "./write /dev/full 1"), "No space left on device");
    assert_eq!(shell(&sandbox, "./write . 1"), "Is a directory");
}
