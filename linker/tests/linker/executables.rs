//! Executables, which are written with no C toolchain.

use std::fs;

use flan_linker::{Libraries, LinkError, link_executable};

use crate::{compile, compile_with, execute};

#[test]
fn a_program_starts_and_ends_as_c_does() {
    let source = r#"
        #include <math.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        extern char **environ;
        static void leave(void) { puts("atexit"); }
        __attribute__((constructor)) static void before(void) { puts("constructor"); }
        __attribute__((destructor)) static void after(void) { puts("destructor"); }
        int main(int count, char **arguments) {
            atexit(leave);
            for (char **entry = environ; *entry; entry++)
                if (!strncmp(*entry, "GREETING=", 9)) fprintf(stdout, "%s\n", *entry);
            printf("%s %.1f %s\n", arguments[2], pow(count, 2.5), realpath("/", 0));
        }"#;
    let output = execute(&[&compile(source)], &Libraries::default());
    assert_eq!(output, "constructor\nGREETING=hi\ntwo 15.6 /\natexit\ndestructor\n");
}

#[test]
fn each_thread_has_its_own_variables_in_every_model() {
    let source = r#"
        #include <pthread.h>
        #include <stdio.h>
        __thread char small = 1;
        _Alignas(64) __thread long first = 40;
        static __thread volatile long zero;
        static void *work(void *unused) {
            printf("%d %ld %ld %ld\n", small++, first++, zero++, (long)&first % 64);
            return 0;
        }
        int main(void) {
            pthread_t thread;
            work(0), work(0);
            pthread_create(&thread, 0, work, 0);
            return pthread_join(thread, 0);
        }"#;
    for model in ["global-dynamic", "local-dynamic", "initial-exec", "local-exec"] {
        let object = compile_with("gcc", source, &["-O1", &format!("-ftls-model={model}")]);
        assert_eq!(execute(&[&object], &Libraries::default()), "1 40 0 0\n2 41 1 0\n1 40 0 0\n");
    }
}

#[test]
fn a_failed_link_leaves_the_old_output_whole() {
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("program");
    fs::write(&output, "old").unwrap();
    let error = link_executable(&[&compile("int other;")], &Libraries::default(), &output);
    assert!(matches!(error, Err(LinkError::Undefined { symbol }) if symbol == "main"));
    assert_eq!(fs::read_to_string(&output).unwrap(), "old");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);

    let object = compile("int main(void) {}");
    let error = link_executable(&[&object], &Libraries::default(), &output.join("below"));
    assert!(error.unwrap_err().to_string().starts_with("cannot write"));
}
