//! Opening a file runs its macros, which must not reach outside the server. Every file and socket
//! that they aim at is the test's own.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;

use flan_tests::binaries::flan;
use flan_tests::lsp::LanguageServer;
use flan_tests::{Run, Sandbox};
use serde_json::{Value, json};

const EXTERNS: &str = r#"
(defextern system "system" [command (Ptr u8)] i32)
(defextern unlink "unlink" [path (Ptr u8)] i32)
(defextern c-rename "rename" [from (Ptr u8) to (Ptr u8)] i32)
(defextern mkdir "mkdir" [path (Ptr u8) mode u32] i32)
(defextern c-truncate "truncate" [path (Ptr u8) size i64] i32)
(defextern socket "socket" [domain i32 kind i32 protocol i32] i32)
(defextern connect "connect" [socket i32 address (Ptr (Array 16 u8)) size u32] i32)
(defextern dprintf "dprintf" [descriptor i32 format (Ptr u8) &] i32)
"#;

/// A program whose one macro does `action`.
fn acting(action: &str) -> String {
    format!("{EXTERNS}(defmacro act [] {action} `1)\n(defn f [] i64 (act))")
}

#[track_caller]
fn assert_one_error(errors: &[Value], expected: &str) {
    let says = |error: &Value| error["message"].as_str().unwrap().contains(expected);
    assert!(errors.len() == 1 && says(&errors[0]), "{errors:#?}");
}

#[test]
fn a_macro_cannot_change_files_or_start_processes() {
    let sandbox = Sandbox::new();
    let mut server = LanguageServer::start(&sandbox);
    server.open("main.flan", "");
    for action in [
        r#"(write-file "made" "text")"#,
        r#"(write-file "kept" "other")"#,
        r#"(unlink "kept")"#,
        r#"(c-rename "kept" "made")"#,
        r#"(c-truncate "kept" 0)"#,
        r#"(mkdir "made" 448)"#,
        r#"(system "echo > made")"#,
    ] {
        let (kept, made) = (sandbox.write("kept", "text"), sandbox.path().join("made"));
        let is_untouched = || fs::read(&kept).is_ok_and(|text| text == b"text") && !made.exists();
        assert_one_error(&server.replace("main.flan", &acting(action)), "language server forbids");
        assert!(is_untouched(), "{action}");

        sandbox.write("built.flan", acting(action));
        sandbox.flan().args(["check", "built.flan"]).run().success();
        assert!(!is_untouched(), "{action} does nothing even in a build");
        fs::remove_file(&made).or_else(|_| fs::remove_dir(&made)).ok();
    }
    sandbox.write("kept", "text");
    let reading = acting(r#"(assert (= (len (read-file "kept")) 4))"#);
    assert_eq!(server.replace("main.flan", &reading), [Value::Null; 0]);
}

#[test]
fn a_macro_cannot_connect() {
    let (sandbox, listener) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    listener.set_nonblocking(true).unwrap();
    let [high, low] = listener.local_addr().unwrap().port().to_be_bytes();
    let text = acting(&format!(
        "(let [address (the (Array 16 u8) [2 0 {high} {low} 127 0 0 1 0 0 0 0 0 0 0 0])]
           (connect (socket 2 1 0) (addr address) 16))"
    ));
    let errors = LanguageServer::start(&sandbox).open("main.flan", &text);
    assert_one_error(&errors, "language server forbids");
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    sandbox.write("main.flan", text);
    sandbox.flan().args(["check", "main.flan"]).run().success();
    listener.set_nonblocking(false).unwrap();
    listener.accept().unwrap();
}

#[test]
fn the_constructors_of_a_linked_library_are_confined() {
    let sandbox = Sandbox::new();
    let library = r#"#include <stdio.h>
        __attribute__((constructor)) static void start(void) { fopen("made", "w"); }
        int answer(void) { return 1; }"#;
    sandbox.write("eager.c", library);
    sandbox.gcc("-shared -fPIC eager.c -o libeager.so");
    let text = |padding: &str| {
        let head = r#"(link "./libeager.so") (defextern answer "answer" [] i32)"#;
        format!("{head}{}", acting(&format!("{padding} (answer)")))
    };
    let mut server = LanguageServer::start(&sandbox);
    assert_one_error(&server.open("main.flan", &text("")), "a library that this macro links");
    assert_one_error(&server.replace("main.flan", &text("(answer)")), "a library");
    assert!(!sandbox.path().join("made").exists());

    sandbox.write("main.flan", text(""));
    sandbox.flan().args(["check", "main.flan"]).run().success();
    assert!(sandbox.path().join("made").exists());
}

#[test]
fn a_macro_works_in_a_program_that_links_a_real_library() {
    let sandbox = Sandbox::new();
    let text = format!(r#"(import sdl "std:sdl2") {}"#, acting(""));
    assert_eq!(LanguageServer::start(&sandbox).open("main.flan", &text), [Value::Null; 0]);
}

#[test]
fn a_macro_cannot_write_through_the_editor_or_its_descriptors() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("sh");
    command.args(["-c", r#"exec "$0" lsp 9>inherited"#]).arg(flan());
    let mut server = LanguageServer::spawn(&sandbox, &mut command).initialized();
    let request = json!({ "id": "forged", "method": "workspace/applyEdit" }).to_string();
    let framed = format!("Content-Length: {}\r\n\r\n{request}", request.len());
    let text = acting(&format!("(for [descriptor 3 10] (dprintf (i32 descriptor) {framed:?}))"));
    let document =
        json!({ "uri": server.uri("main.flan"), "languageId": "flan", "version": 1, "text": text });
    server.tell("textDocument/didOpen", json!({ "textDocument": document }));
    let first = server.receive(|_| true);
    assert_eq!(first["params"]["diagnostics"], json!([]), "{first}");
    assert_eq!(fs::read(sandbox.path().join("inherited")).unwrap(), b"");
}

#[test]
fn no_macro_runs_where_the_kernel_cannot_confine_it() {
    let sandbox = Sandbox::new();
    let without_seccomp = r#"#include <errno.h>
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(int count, char **arguments) {
          struct sock_filter steps[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_seccomp, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
          struct sock_fprog filter = {4, steps};
          prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
          return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) || execv(arguments[1], arguments + 1);
        }"#;
    sandbox.write("without-seccomp.c", without_seccomp);
    sandbox.gcc("without-seccomp.c -o without-seccomp");
    let mut command = sandbox.command(sandbox.path().join("without-seccomp"));
    command.arg(flan()).arg("lsp");
    let mut server = LanguageServer::spawn(&sandbox, &mut command).initialized();
    let errors = server.open("main.flan", &acting(r#"(write-file "made" "text")"#));
    assert_one_error(&errors, "cannot confine them");
    assert!(!sandbox.path().join("made").exists());
    assert_one_error(&server.replace("main.flan", "(defn f [] i64 absent)"), "unknown name");
}
