//! Migration of rarer shapes: nested fields, constants, empty structs, and storage that has ended.

use crate::project::{Project, values};

crate::scenarios! {
    EVERYWHERE: [an_empty_struct_gains_a_field],
    BOTH_SHAPES: [constants_keep_their_state_and_their_viewers],
    ONCE: [
        fields_move_into_and_out_of_nested_structs,
        a_moved_field_is_not_guessed_or_lost,
        what_old_code_allocates_after_a_rename_is_migrated,
        references_into_a_reset_arena_are_no_obstacles,
        locals_that_a_restart_ends_are_no_obstacles,
    ],
}

fn fields_move_into_and_out_of_nested_structs(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(
        "(defstruct E [id i64 kills i64 bag (Vec i64)])
         (defvar all (Vec E)) (defvar kills (Ptr i64)) (defvar from-c u64)
         (defn main [] ()
           (push all (E {:id 1 :kills 2})) (push (.bag (at all 0)) 3)
           (set kills (addr (.kills (at all 0)))) (set from-c (cast u64 kills)))",
    );
    for (change, edits, value) in [
        (
            "(defstruct E [id i64 p P]) (defstruct P [(luck i8 7) bag (Vec i64) kills i64])",
            "E: added p.luck, moved kills to p.kills, moved bag to p.bag; 1 value",
            "(E {:id 1 :p (P {:luck 7 :bag [3] :kills 2})})",
        ),
        (
            "(defstruct E [kills i64 p P]) (defstruct P [luck i8 bag (Vec i64) (id i32 9)])",
            "E: moved id to p.id, moved p.kills to kills; 1 value",
            "(E {:kills 2 :p (P {:luck 7 :bag [3] :id 1})})",
        ),
        (
            "(defstruct E [bag (Vec i64) id i32 kills i64])",
            "moved p.bag to bag",
            "(E {:bag [3] :id 1 :kills 2})",
        ),
    ] {
        let note = client.eval(change).success().err();
        assert!(note.contains(edits), "{note}");
        let code = "(at all 0) (deref kills) (= kills (cast (Ptr i64) from-c))";
        assert_eq!(values(&mut client, code), format!("{value} 2 true"));
    }
}

fn a_moved_field_is_not_guessed_or_lost(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(
        "(defstruct V [x i64]) (defstruct Size [x i64]) (defstruct Small [hp u8])
         (defstruct E [hp i64 at V]) (defvar e E) (defvar whole (Ptr V))
         (defn main [] () (set e (E 300 (V 4))) (set whole (addr e.at)))",
    );
    client.eval("(defstruct E [small Small at V])").failure("`e.hp` is 300");
    client.eval("(defstruct E [hp i64 x i64])").failure("`whole` points to a field");
    client.value("(set whole nil)");
    client.value("(defstruct E [hp i64 size Size])");
    assert_eq!(client.value("e"), "(E {:hp 300 :size (Size {:x 0})})");
}

fn what_old_code_allocates_after_a_rename_is_migrated(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct E [hp i64]) (defvar p (Ptr E)) (defvar v (Vec E)) (defvar d i64 1)
         (defn main [] ()
           (while (= d 1) (sleep-ms 1) (frame-boundary))
           (set d (restart-case (/ 1 d) (go-on [] 2)))
           (set p (new (E 7)))
           (push v (E 8)))",
    );
    client.value("(set d 0)");
    client.stopped(1);
    client.value("(defstruct E [life i64])");
    client.restart("go-on");
    client.until("(len v)", "1");
    client.value("(defn main [] ())");
    client.value("(defstruct E [level i64 life i64])");
    assert_eq!(values(&mut client, "p.life (.life (at v 0))"), "7 8");
}

fn constants_keep_their_state_and_their_viewers(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(
        "(defstruct G [score i64])
         (defn start [] (Ptr G) (new (G {:score 1})))
         (defconst game (Ptr G) (start))
         (defconst levels (Array 2 G) [(G {:score 10}) (G {:score 20})])
         (defvar same (Ptr G)) (defvar viewed [G])
         (defn main [] () (set game.score 99) (set same game) (set viewed (slice levels)))",
    );
    let code = "game.score (= same game) (.score (at viewed 1))";
    for fields in ["(lives i64 3) score i64", "score i64", "score i64 name string"] {
        let change = format!("(defstruct G [{fields}]) (defn unrelated [] ())");
        let note = client.eval(&change).success().err();
        assert!(!note.contains("computed again"), "{note}");
        assert_eq!(values(&mut client, code), "99 true 20");
    }
    let change = "(defstruct G [a i8 score i64]) (defn start [] (Ptr G) (new (G {:score 2})))
                  (defconst levels (Array 2 G) [(G 0 11) (G 0 21)])";
    client.eval(&format!("{change} (defvar bad i64 (at [1] same.score))")).failure("BoundsError");
    assert_eq!(values(&mut client, code), "99 true 20");
    let note = client.eval(change).success().err();
    assert!(note.contains("`game` is computed again"), "{note}");
    assert_eq!(values(&mut client, code), "2 false 21");
}

fn references_into_a_reset_arena_are_no_obstacles(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(
        "(defstruct E [hp i64 x f64])
         (defvar scratch Arena) (defvar row [E]) (defvar x (Ptr f64)) (defvar live (Ptr E))
         (defn main [] ()
           (with-arena scratch (set x (addr (.x (new (zero E))))) (set row (alloc E 10)))
           (reset scratch)
           (with-arena scratch (set live (new (E 5 0.0))) (alloc E 2) (alloc i64 3) (alloc E 20)))",
    );
    client.value("(defstruct E [hp i64])");
    assert_eq!(client.value("live.hp"), "5");
}

fn an_empty_struct_gains_a_field(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(
        "(defstruct G []) (defvar a G) (defvar b G) (defvar p (Ptr G)) (defvar q (Ptr G))
         (defvar all (Vec G)) (defvar second (Ptr G))
         (defn main [] ()
           (set p (addr a)) (set q (addr b))
           (push all (G)) (push all (G)) (set second (addr (at all 1))))",
    );
    let change = "(defstruct G [(lives i64 4)])";
    client.eval(change).failure("`second` points to a field or element of no size");
    client.value("(set second nil)");
    client.value(change);
    let code = "(= p (addr a)) (= q (addr b)) (= p q) q.lives (len all)";
    assert_eq!(values(&mut client, code), "true true false 4 2");
}

fn locals_that_a_restart_ends_are_no_obstacles(project: &Project) {
    let main = |fields: &str| {
        format!(
            "(defn main [] ()
               (let [e (E {fields})] (set hero (addr e)) (while true (sleep-ms 1) (frame-boundary))))"
        )
    };
    let (_daemon, mut client) = project.start(&format!(
        "(defstruct E [hp i64 gold i64]) (defvar hero (Ptr E)) (defvar gold (Ptr i64)) {}",
        main("300 1")
    ));
    client.value("(set gold (addr hero.gold))");
    let code = format!("(defstruct E [hp u8]) {}", main("3"));
    client.eval(&code).failure("is 300");
    client.eval_restarting_main(&code).success();
    assert_eq!(client.value("hero.hp"), "3");
}
