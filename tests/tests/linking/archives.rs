//! Static libraries. The linker's own tests have the features of objects one by one.

use flan_tests::Sandbox;

use crate::{ar, check_output, gcc, live};

#[test]
fn debians_own_archives_run() {
    let sandbox = Sandbox::new();
    // From zlib1g-dev, liblua5.4-dev and g++. This Lua reports its errors by C++ exceptions.
    sandbox.write(
        "main.flan",
        r#"(link "libz.a") (link "liblua5.4-c++.a") (link "libstdc++.a")
           (defextern crc32 "crc32" [start u64 bytes (Ptr u8) count u32] u64)
           (defextern new-state "luaL_newstate" [] (Ptr ()))
           (defextern open-libraries "luaL_openlibs" [lua (Ptr ())] ())
           (defextern load-text "luaL_loadstring" [lua (Ptr ()) text (Ptr u8)] i32)
           (defextern call "lua_pcallk" [lua (Ptr ()) a i32 r i32 h i32 c i64 k (Ptr ())] i32)
           (defn run-lua [] i32
             (let [lua (new-state)]
               (open-libraries lua)
               (load-text lua "print(select(2, pcall(error, 6 * 7))) error()")
               (call lua 0 0 0 0 nil)))
           (defn main [] () (println (crc32 0 "123456789" 9)))"#,
    );
    check_output(&sandbox, "3421780262\n");
    live(&sandbox, |_, client| assert_eq!(client.value("(run-lua)"), "2"));

    let source = std::fs::read_to_string(sandbox.path().join("main.flan")).unwrap();
    sandbox.write("main.flan", source.replace(r#"(println (crc32 0 "123456789" 9))"#, "(run-lua)"));
    check_output(&sandbox, "42\n");
}

#[test]
fn members_that_are_linked_later_share_the_state_of_earlier_ones() {
    let sandbox = Sandbox::new();
    let header = r#"#include <stdexcept>
        inline long &calls() { static long count; return count; }
        extern __attribute__((visibility("hidden"))) long total;
        extern __thread long own;
        struct Refusal { long code; };
        extern "C" long first(), second(), third();"#;
    for (name, body) in [
        (
            "first",
            "long total = 100; __thread long own = 1000; long first() { return ++calls() + ++total + ++own; }",
        ),
        ("second", "long second() { total += 10; own += 10; throw Refusal{++calls()}; }"),
        (
            "third",
            "long third() { try { second(); } catch (Refusal r) { return r.code + total + own; } return 0; }",
        ),
    ] {
        gcc(&sandbox, &format!("{header}\n{body}"), &format!("{name}.cc -c -g"));
    }
    ar(&sandbox, "rcs libparts.a first.o second.o third.o");
    sandbox.write(
        "main.flan",
        r#"(link "./libparts.a") (link "stdc++")
           (defextern one "first" [] i64)
           (defn main [] () (println (one)))"#,
    );
    live(&sandbox, |daemon, client| {
        daemon.wait_for_terminal("1103");
        client.value(r#"(defextern three "third" [] i64)"#);
        assert_eq!(client.value("(three)"), (2 + 111 + 1011).to_string());
        assert_eq!(client.value("(one)"), (3 + 112 + 1012).to_string());
    });
}

#[test]
fn a_member_that_cannot_be_linked_leaves_the_live_program_whole() {
    let sandbox = Sandbox::new();
    gcc(&sandbox, "int count(void) { static int n; return ++n; }", "count.c -c");
    gcc(&sandbox, "int more(void) { return count() + absent(); }", "more.c -c");
    gcc(&sandbox, "int absent(void) { return 40; }", "absent.c -shared -fPIC -o libabsent.so");
    ar(&sandbox, "rcs libcount.a count.o more.o");
    sandbox.write(
        "main.flan",
        r#"(link "./libcount.a")
           (defextern c-count "count" [] i32) (defextern more "more" [] i32)
           (defn main [] () (println "counted" (c-count)))"#,
    );
    live(&sandbox, |daemon, client| {
        daemon.wait_for_terminal("counted 1");
        let refusal = client.eval("(defn again [] i32 (more))").err();
        assert!(refusal.contains("libcount.a(more.o): it uses `absent`"), "{refusal}");
        client.value(&format!("(link {:?})", sandbox.path().join("libabsent.so")));
        client.value("(defn again [] i32 (more))");
        assert_eq!(client.value("(again)"), "42");
    });
}

#[test]
fn constructors_run_on_the_thread_that_runs_main() {
    let sandbox = Sandbox::new();
    let source = "static __thread int ready;
        __attribute__((constructor)) static void start(void) { ready = 1; }
        int is_ready(void) { return ready; }";
    gcc(&sandbox, source, "ready.c -c");
    ar(&sandbox, "rcs libready.a ready.o");
    sandbox.write(
        "main.flan",
        r#"(link "./libready.a") (defextern ready "is_ready" [] i32)
           (defn main [] () (println "ready" (ready)))"#,
    );
    check_output(&sandbox, "ready 1\n");
    live(&sandbox, |daemon, _| daemon.wait_for_terminal("ready 1"));
}

#[test]
fn there_is_room_for_large_thread_local_variables() {
    let sandbox = Sandbox::new();
    let source = "__thread char buffer[100000] = {[99999] = 41};
        int bump(void) { return ++buffer[99999]; }";
    gcc(&sandbox, source, "large.c -c");
    gcc(&sandbox, source, "large.c -shared -fPIC -ftls-model=initial-exec -o liblarge.so");
    ar(&sandbox, "rcs liblarge.a large.o");
    for library in ["liblarge.a", "liblarge.so"] {
        let main = r#"(defextern bump "bump" [] i32) (defn main [] () (println "got" (bump)))"#;
        sandbox.write("main.flan", format!("(link \"./{library}\") {main}"));
        check_output(&sandbox, "got 42\n");
        let unused = main.replace(r#"(println "got" (bump))"#, "");
        sandbox.write("main.flan", format!("(link \"./{library}\") {unused}"));
        live(&sandbox, |_, client| assert_eq!(client.value("(bump)"), "42"));
    }
}
