//! Migration where the types alone do not tell: casts, and addresses that C keeps in memory.

use crate::project::{Project, values};

crate::scenarios! {
    EVERYWHERE: [an_old_address_in_memory_of_c_is_forwarded],
    BOTH_SHAPES: [values_that_only_a_cast_leads_to_are_obstacles],
    ONCE: [pointers_behind_user_data_follow, user_data_follows_a_type_that_is_renamed_and_edited],
}

const GROWN: &str = "(defstruct E [level i64 hp i64])";

fn an_old_address_in_memory_of_c_is_forwarded(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(
        r#"(defstruct E [hp i64]) (defstruct Body [next (Ptr Body) user (Ptr E)])
           (defextern make-body "calloc" [count i64 size i64] (Ptr Body))
           (defextern body-at "memmove" [to u64 from u64 size i64] (Ptr Body))
           (defvar e (Ptr E)) (defvar first u64)
           (defn user [] (Ptr E) (let [body (body-at first first 0)] body.next.user))
           (defn main [] ()
             (set e (new (E 1000)))
             (let [body (make-body 1 16)]
               (set body.next (make-body 1 16))
               (set body.next.user e)
               (set first (cast u64 body))))"#,
    );
    for change in [GROWN, "(defstruct E [a i64 b i64 hp i64])"] {
        client.value(change);
        assert_eq!(values(&mut client, "(.hp (user)) (= (user) e)"), "1000 true");
    }
}

fn values_that_only_a_cast_leads_to_are_obstacles(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(r#"(defstruct E [hp i64])
           (defextern calloc "calloc" [count i64 size i64] (Ptr ()))
           (defvar user (Ptr ())) (defvar window (Ptr ())) (defvar pool [u8]) (defvar page (Array 64 u8))
           (defvar own (Ptr ()))
           (defn slot [bytes [u8] i i64] (Ptr E) (cast (Ptr E) (addr (at bytes (* i (size-of E))))))
           (defn main [] ()
             (set user (calloc 1 8)) (set window (calloc 1 8)) (set pool (alloc u8 640))
             (set own (cast (Ptr ()) (new (E 4))))
             (set (.hp (cast (Ptr E) user)) 9)
             (set (.hp (slot pool 1)) 9)
             (set (.hp (slot (slice page) 2)) 9))"#,
    );
    client.value("(defstruct E [life i64]) (defstruct Unrelated [a i64])");
    let refusal = client.eval("(defstruct E [level i64 life i64])").failure("cannot change").err;
    for obstacle in ["`user` is cast to a (Ptr E) into storage that C", "`page[16]` is cast to E"] {
        assert!(refusal.contains(obstacle), "{refusal}");
    }
    assert!(!refusal.contains("window") && !refusal.contains("own"), "{refusal}");
    client.value("(do (set user nil) (set (at page 16) 0))");
    client.eval("(defstruct E [level i64 life i64])").failure("`pool[8]` is cast to E");
    client.value("(free pool)");
    let note = client.eval("(defstruct E [level i64 life i64])").success().err();
    assert!(note.contains("E: casts have led to storage that C allocated"), "{note}");
    assert_eq!(client.value("(.life (cast (Ptr E) own))"), "4");
}

fn pointers_behind_user_data_follow(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(r#"(defstruct E [hp i64]) (defstruct Context [e (Ptr E)])
           (defextern calloc "calloc" [count i64 size i64] (Ptr ()))
           (defvar user (Ptr ()))
           (defn main [] () (set user (calloc 1 8)) (set (.e (cast (Ptr Context) user)) (new (E 5))))"#,
    );
    client.value(GROWN);
    assert_eq!(client.value("(.hp (.e (cast (Ptr Context) user)))"), "5");
}

fn user_data_follows_a_type_that_is_renamed_and_edited(project: &Project) {
    let source = |name: &str, fields: &str| {
        format!(
            "(defstruct {name} [{fields}]) (defvar user (Ptr ()))
             (defn main [] () (set user (cast (Ptr ()) (new ({name} {{:x 2}})))))"
        )
    };
    let (daemon, mut client) = project.start(&source("Dot", "x i64"));
    project.write("main.flan", source("Point", "y i64 x i64"));
    daemon.wait_for_terminal("Point: renamed from Dot, added y; 1 value");
    assert_eq!(client.value("(deref (cast (Ptr Point) user))"), "(Point {:y 0 :x 2})");
}
