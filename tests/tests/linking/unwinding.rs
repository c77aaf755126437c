//! C's unwinders pass through code that was sent to a running program.

use flan_tests::Sandbox;

use crate::{gcc, live};

const LIBRARY: &str = r#"
    #include <execinfo.h>
    #include <pthread.h>
    static int destroyed;
    struct Counted { ~Counted() { destroyed++; } };
    static void *start(void *body) { Counted counted; ((void (*)())body)(); return 0; }
    extern "C" {
        void throw_number(int number) { throw number; }
        int caught(void (*body)()) { try { body(); } catch (int number) { return number; } return 0; }
        int frames() { void *addresses[256]; return backtrace(addresses, 256); }
        void cancel() { pthread_cancel(pthread_self()); pthread_testcancel(); }
        int destroyed_by(void (*body)()) {
            pthread_t thread;
            destroyed = 0;
            pthread_create(&thread, 0, start, (void *)body);
            pthread_join(thread, 0);
            return destroyed;
        }
    }"#;
const PROGRAM: &str = r#"
    (link "./libunwinds.so")
    (defextern throw-number "throw_number" [number i32] ())
    (defextern caught "caught" [body (Fn [] ())] i32)
    (defextern frames "frames" [] i32)
    (defextern cancel "cancel" [] ())
    (defextern destroyed-by "destroyed_by" [body (Fn [] ())] i32)
    (defvar reached i64)
    (defn main [] ())"#;

#[test]
fn exceptions_cancellation_and_backtraces_pass_through_redefined_functions() {
    let sandbox = Sandbox::new();
    sandbox.write("main.flan", PROGRAM);
    // The second has an unwinder of its own, which nothing could be registered with.
    for options in ["", " -static-libgcc -static-libstdc++ -Wl,--exclude-libs,ALL"] {
        gcc(&sandbox, LIBRARY, &format!("unwinds.cc -shared -fPIC -o libunwinds.so{options}"));
        live(&sandbox, |_, client| {
            // Later versions take the pages that earlier ones have left.
            for version in 1..=4 {
                let filler =
                    (0..version * 13).map(|n| format!("(defn filler-{n} [] i64 {version})"));
                client.value(&format!(
                    "{} (defn throws [] () (throw-number {version}) (+= reached 1))
                     (defn deep [n i32] i32 (if (= n 0) (frames) (max {version} (deep (- n 1)))))",
                    filler.collect::<String>()
                ));
                assert_eq!(client.value("(caught throws)"), version.to_string());
                assert_eq!(client.value("(- (deep 7) (deep 0))"), "7");
            }
            if options.is_empty() {
                client.value("(defn cancelled [] () (cancel) (+= reached 1))");
                assert_eq!(client.value("(destroyed-by cancelled)"), "1");
            }
            assert_eq!(client.value("reached"), "0");
        });
    }
}
