//! Which library a name means.

use flan_tests::{Run, Sandbox};

use crate::{ar, check_output, gcc, live};

const DICE: &str = "int rand(void) { return 3; } int twice(void) { return rand() + rand(); }
    int daylight = 12; static int first;
    __attribute__((constructor)) static void start(void) { first = rand(); }
    int first_roll(void) { return first; }";
const DECLARATIONS: &str = r#"
    (defextern c-rand "rand" [] i32)
    (defextern twice "twice" [] i32)
    (defextern first-roll "first_roll" [] i32)
    (defextern daylight "daylight" i32)
    (defn rolls [] (Array 4 i32) [(c-rand) (twice) (first-roll) daylight])"#;

#[test]
fn a_library_and_its_users_prefer_its_names_to_the_c_librarys() {
    let sandbox = Sandbox::new();
    sandbox.write("versions", "DICE_1 { global: *; };");
    gcc(&sandbox, DICE, "dice.c -fno-builtin -shared -fPIC -o libplain.so");
    gcc(
        &sandbox,
        DICE,
        "dice.c -fno-builtin -shared -fPIC -Wl,--version-script=versions -o libv.so",
    );
    gcc(&sandbox, DICE, "dice.c -fno-builtin -c -fPIC");
    ar(&sandbox, "rcs libdice.a dice.o");
    for library in ["libplain.so", "libv.so", "libdice.a"] {
        let main =
            "(defmacro early [] `~(i64 (twice))) (defn main [] () (println (rolls) (early)))";
        sandbox.write("main.flan", format!("(link \"./{library}\") {DECLARATIONS} {main}"));
        check_output(&sandbox, "[3 6 3 12] 6\n");
        live(&sandbox, |daemon, client| {
            daemon.wait_for_terminal("[3 6 3 12] 6");
            assert_eq!(client.value("(c-rand)"), "3", "{library}");
            client.value("(defn rolls [] (Array 4 i32) [daylight (first-roll) (twice) (c-rand)])");
            assert_eq!(client.value("(rolls)"), "[12 3 6 3]", "{library}");
        });
    }
}

#[test]
fn a_library_that_is_linked_while_running_binds_the_same() {
    let sandbox = Sandbox::new();
    gcc(&sandbox, DICE, "dice.c -fno-builtin -shared -fPIC -o libdice.so");
    gcc(
        &sandbox,
        "int rand(void) { return 9; } int own(void) { return rand(); }",
        "later.c -c -fPIC",
    );
    ar(&sandbox, "rcs liblater.a later.o");
    sandbox.write("main.flan", "(defn main [] ())");
    live(&sandbox, |_, client| {
        let [dice, later] = ["libdice.so", "liblater.a"].map(|name| sandbox.path().join(name));
        client.value(&format!("(link {dice:?}) {DECLARATIONS}"));
        assert_eq!(client.value("(rolls)"), "[3 6 3 12]");
        client.value(&format!("(link {later:?})"));
        assert_eq!(client.value("(c-rand)"), "3");
    });
}

#[test]
fn the_first_library_wins_whatever_its_kind() {
    let sandbox = Sandbox::new();
    gcc(&sandbox, "int which(void) { return 1; }", "shared.c -shared -fPIC -o libshared.so");
    gcc(&sandbox, "int which(void) { return 2; }", "static.c -c");
    ar(&sandbox, "rcs libstatic.a static.o");
    for (first, second, expected) in
        [("shared.so", "static.a", "1\n"), ("static.a", "shared.so", "2\n")]
    {
        let main = r#"(defextern which "which" [] i32) (defn main [] () (println (which)))"#;
        sandbox
            .write("main.flan", format!(r#"(link "./lib{first}") (link "./lib{second}") {main}"#));
        check_output(&sandbox, expected);
    }
}

#[test]
fn a_shared_library_can_call_a_static_one() {
    let sandbox = Sandbox::new();
    gcc(&sandbox, "int ask(void) { return hook() + 1; }", "ask.c -shared -fPIC -o libask.so");
    gcc(&sandbox, "int hook(void) { return 6; }", "hook.c -c");
    ar(&sandbox, "rcs libhook.a hook.o");
    sandbox.write(
        "main.flan",
        r#"(link "./libask.so") (link "./libhook.a")
           (defextern ask "ask" [] i32) (defn main [] () (println (ask)))"#,
    );
    check_output(&sandbox, "7\n");
}

#[test]
fn a_preloaded_library_comes_first() {
    let sandbox = Sandbox::new();
    gcc(&sandbox, DICE, "dice.c -fno-builtin -shared -fPIC -o libdice.so");
    gcc(&sandbox, "int rand(void) { return 5; }", "loaded.c -shared -fPIC -o libloaded.so");
    let main = "(defn main [] () (println (rolls)))";
    sandbox.write("main.flan", format!("(link \"./libdice.so\") {DECLARATIONS} {main}"));
    sandbox.flan().args(["build", "main.flan"]).run().success();
    let mut run = sandbox.flan();
    run.args(["run", "main.flan"]);
    for mut command in [run, sandbox.command(sandbox.path().join("main"))] {
        command.env("LD_PRELOAD", sandbox.path().join("libloaded.so"));
        assert_eq!(command.run().success(), "[5 10 5 12]\n");
    }
}

#[test]
fn a_replaced_allocator_is_never_given_anothers_block() {
    let sandbox = Sandbox::new();
    let allocator = "static _Alignas(16) char pool[1 << 22], *next = pool;
        void *malloc(unsigned long size) { return (next += (size + 15) & -16) - ((size + 15) & -16); }
        void *calloc(unsigned long count, unsigned long size) { return malloc(count * size); }
        void *realloc(void *old, unsigned long size) {
            return old ? __builtin_memmove(malloc(size), old, size) : malloc(size);
        }
        void free(char *block) { if (block && (block < pool || block > next)) __builtin_trap(); }
        char *strdup(const char *);
        int copies(void) { free(strdup(\"text\")); return 1; }";
    gcc(&sandbox, allocator, "pool.c -fno-builtin -shared -fPIC -o libpool.so");
    gcc(&sandbox, allocator, "pool.c -fno-builtin -c");
    ar(&sandbox, "rcs libpool.a pool.o");
    for library in ["libpool.so", "libpool.a"] {
        let main = r#"(defextern copies "copies" [] i32)
            (defextern strdup "strdup" [text (Ptr u8)] (Ptr u8))
            (defextern c-free "free" [block (Ptr u8)] ())
            (defn main [] () (c-free (strdup "own")) (println (copies)))"#;
        sandbox.write("main.flan", format!("(link \"./{library}\") {main}"));
        check_output(&sandbox, "1\n");
    }
}
