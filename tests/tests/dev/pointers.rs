//! Migration through pointers: on the heap, in arenas, and to and from C.

use flan_tests::live::Resources;

use crate::project::{Project, values};

crate::scenarios! {
    EVERYWHERE: [
        every_pointer_follows_what_it_points_to,
        addresses_that_come_back_from_c_are_forwarded,
    ],
    BOTH_SHAPES: [
        a_change_that_moves_no_byte_is_never_refused,
        dangling_pointers_and_leaks_are_no_obstacles,
        all_obstacles_are_named_at_once,
        storage_that_flan_did_not_allocate_is_an_obstacle,
        a_failed_initialiser_restores_what_pointers_lead_to,
    ],
    ONCE: [
        a_renamed_type_keeps_its_values,
        slices_and_vecs_take_another_element_type,
        pointers_in_storage_that_c_allocated_follow,
        an_untyped_pointer_tells_a_struct_from_its_first_field,
        old_storage_is_freed,
    ],
}

const ENTITY: &str = "(defstruct Entity [hp i64 gold i64 next (Ptr Entity)])";
const GROWN: &str = "(defstruct Entity [hits i32 hp i64 coins i64 next (Ptr Entity)])";

fn every_pointer_follows_what_it_points_to(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(&format!(
        "{ENTITY}
         (defstruct World [arena Arena ring (Ptr Entity) row [Entity] all (Vec Entity) end (Ptr Entity)])
         (defvar world (Ptr World) (new (zero World)))
         (defvar hero Entity (Entity 1 10 nil))
         (defvar kept [Entity] [(Entity 2 20 nil) (Entity 3 30 (addr hero))])
         (defvar purse (Ptr i64) (addr hero.gold))
         (defvar ranks (Map (Ptr Entity) i64))
         (defvar copy (Vec Entity)) (defvar middle [Entity]) (defvar last (Ptr Entity))
         (defn main [] ()
           (with-arena world.arena
             (set world.ring (new (Entity 4 40 nil)))
             (set world.ring.next (new (Entity 5 50 world.ring)))
             (set world.row (alloc Entity 3)))
           (dotimes [i 1200] (push world.all (Entity i (* 2 i) world.ring)))
           (set copy world.all)
           (set middle (slice world.all 7 9))
           (set last (addr (at world.row 2)))
           (set world.end (ptr-add last 1))
           (each [i _ world.all] (put ranks (addr (at world.all i)) i))
           (put ranks (addr hero) -1))"
    ));
    let note = client.eval(GROWN).success().err();
    assert!(note.contains("Entity: added hits, renamed gold to coins; 1,208 values"), "{note}");
    for _ in 0..2 {
        let facts = "(= purse (addr hero.coins)) (= world.ring world.ring.next.next)
            (= (.next (at kept 1)) (addr hero)) (= world.end (ptr-add (addr (at world.row 2)) 1))
            (= (addr (at copy 5)) (addr (at world.all 5))) (= (.next (at middle 1)) world.ring)";
        assert_eq!(values(&mut client, facts), ["true"; 6].join(" "));
        let numbers = "(deref purse) world.ring.next.coins (.coins (at middle 1)) (.hp (at kept 0))
            (get ranks (addr hero)) (get ranks (addr (at world.all 999)))";
        assert_eq!(values(&mut client, numbers), "10 50 16 2 (Some -1) (Some 999)");
        client.value("(defstruct Entity [next (Ptr Entity) coins i64 hp i16])");
    }
    client.value("(free world.ring) (reset world.arena) (free world.all) (free ranks)");
}

fn addresses_that_come_back_from_c_are_forwarded(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(&format!(
            r#"{ENTITY}
        (defextern make-key "pthread_key_create" [key (Ptr u32) destructor (Ptr ())] i32)
        (defextern keep "pthread_setspecific" [key u32 value (Ptr Entity)] i32)
        (defextern kept "pthread_getspecific" [key u32] (Ptr Entity))
        (defextern kept-bits "pthread_getspecific" [key u32] u64)
        (defextern search "bsearch" [key u64 base u64 count i64 size i64 compare (Fn [(Ptr Entity) u64] i32)] u64)
        (defextern copy-out "memcpy" [to (Ptr (Ptr Entity)) from (Ptr u64) size i64] u64)
        (defvar key u32) (defvar handle (Ptr ())) (defvar number u64) (defvar inside u64)
        (defvar seen i64) (defvar hero Entity (Entity 9 90 nil)) (defvar old-hero u64)
        (defn note [e (Ptr Entity) _ u64] i32 (set seen (i64 e.hp)) 0)
        (defn main [] ()
          (make-key (addr key) nil)
          (keep key (new (Entity 1 10 (new (Entity 2 20 nil)))))
          (set handle (cast (Ptr ()) (new (Entity 3 30 nil))))
          (set old-hero (cast u64 (addr hero)))
          (let [e (new (Entity 4 40 nil))] (set inside (cast u64 (addr e.hp)))))"#
        ),
    );
    for change in [GROWN, "(defstruct Entity [next (Ptr Entity) coins i64 hp i64])"] {
        client.value(change);
        let code =
            "(.coins (kept key)) (.coins (.next (kept key))) (.coins (cast (Ptr Entity) handle))
            (deref (cast (Ptr i64) inside)) (= (cast (Ptr Entity) old-hero) (addr hero))
            (do (search (kept-bits key) 8 1 1 note) seen)
            (let [out (zero (Ptr Entity))] (copy-out (addr out) (addr old-hero) 8) out.coins)";
        assert_eq!(values(&mut client, code), "10 20 30 4 true 1 90");
    }
    // C is the only way to it, but the value would still be lost.
    client.value("(set (.hp (kept key)) 300)");
    client.eval("(defstruct Entity [next (Ptr Entity) coins i64 hp u8])").failure("that C holds");
}

fn a_change_that_moves_no_byte_is_never_refused(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(defenum Tile Grass Wall) (defstruct E [hp i32])
           (defextern malloc "calloc" [count i64 size i64] (Ptr E))
           (defvar tiles [Tile] (alloc Tile 4)) (defvar player (Ptr E) (new (E 3)))
           (defvar from-c (Ptr E) (malloc 1 4))"#,
    );
    let before = values(&mut client, "(set (at tiles 1) Tile.Wall) player from-c");
    let note =
        client.eval("(defenum Tile Grass Stone Lava) (defstruct E [health i32])").success().err();
    assert!(note.contains("Tile: added Lava, renamed Wall to Stone; 4 values"), "{note}");
    assert!(note.contains("E: renamed hp to health; 2 values"), "{note}");
    assert_eq!(values(&mut client, "() player from-c"), before);
    assert_eq!(values(&mut client, "(at tiles 1) player.health"), "Tile.Stone 3");
    client.value("(set from-c nil)");
    client.value("(defstruct E [level i64 health i32])");
    assert_eq!(values(&mut client, "(deref player)"), "(E {:level 0 :health 3})");
}

fn dangling_pointers_and_leaks_are_no_obstacles(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(&format!(
        "{ENTITY}
         (defvar freed (Ptr i64)) (defvar outgrown (Ptr Entity)) (defvar was-reset (Ptr Entity))
         (defvar returned (Ptr Entity)) (defvar all (Vec Entity)) (defvar others (Vec Entity))
         (defvar arena Arena) (defvar live (Ptr Entity))
         (defn visit [] () (let [e (zero Entity)] (set returned (addr e))))
         (defn main [] ()
           (let [e (new (Entity 1000 1 nil))] (set freed (addr e.gold)) (free e))
           (set live (new (Entity 5 6 nil)))
           (new (Entity 1000 1 nil))
           (dotimes [i 9000] (push all (Entity 7 0 nil)) (push others (Entity 8 0 nil))
             (when (= i 3000) (set outgrown (addr (at all 5)))))
           (push all (Entity 1000 1 nil))
           (pop all)
           (with-arena arena (set was-reset (new (Entity 1000 1 nil))))
           (reset arena)
           (with-arena arena (alloc f64 9))
           (visit))"
    ));
    client.value("(defstruct Entity [hp u8 next (Ptr Entity)])");
    assert_eq!(values(&mut client, "live.hp (len all) (.hp (at all 8999))"), "5 9000 7");
}

fn all_obstacles_are_named_at_once(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(&format!(
        "{ENTITY} (defenum Mood Calm Cross Glad) (defunion Either [e (Ptr Entity) n u64])
         (defstruct World [all (Vec (Ptr Entity)) moods (Map i64 Mood) purse (Ptr i64)])
         (defvar world World) (defvar either Either)
         (defn main [] ()
           (dotimes [i 5] (push world.all (new (Entity (* i 100) 0 nil))))
           (put world.moods 1 Mood.Cross)
           (set world.purse (addr (.gold (at world.all 0))))
           (set either (Either {{:e (at world.all 1)}})))"
    ));
    let change = "(defstruct Entity [hp u8 next (Ptr Entity)]) (defenum Mood Calm Glad)";
    let refusal = client.eval(change).failure("the layout cannot change").err;
    for obstacle in [
        "`world.all[3].hp` is 300, which would be lost as u8 (and 1 more like it)",
        "`world.moods[0].value` holds the variant Mood.Cross, which would be lost",
        "`world.purse` points to a field or element that would be deleted",
        "`either` is the union Either, which may point into storage that would move",
    ] {
        assert!(refusal.contains(obstacle), "{refusal}");
    }
    assert_eq!(
        values(&mut client, "(.hp (at world.all 4)) (= either.e (at world.all 1))"),
        "400 true"
    );
}

fn storage_that_flan_did_not_allocate_is_an_obstacle(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(&format!(
        r#"{ENTITY} (defextern calloc "calloc" [count i64 size i64] (Ptr ()))
           (defvar from-c (Ptr Entity) (cast (Ptr Entity) (calloc 1 24)))
           (defvar pool [u8] (alloc u8 100))
           (defvar pooled (Ptr Entity) (cast (Ptr Entity) (addr (at pool 16))))"#
    ));
    let refusal =
        client.eval(GROWN).failure("`from-c` is a (Ptr Entity) into storage that C allocated");
    assert!(
        refusal
            .err
            .contains("`pooled` is a (Ptr Entity) into storage that was allocated as another")
    );
    client.value("(set from-c nil) (set pooled nil)");
    client.value(GROWN);
}

fn a_failed_initialiser_restores_what_pointers_lead_to(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(&format!(
        "{ENTITY} (defstruct Level [arena Arena all (Vec (Ptr Entity)) name string count (Ptr i64)])
         (defvar level (Ptr Level) (new (zero Level)))
         (defn main [] ()
           (set level.count (new 7))
           (with-arena level.arena
             (set level.name (format \"cave {{}}\" 1))
             (dotimes [i 3] (push level.all (new (Entity i (+ i 10) nil))))))
         (defn wreck [] ()
           (set (deref level.count) 8) (free level.count)
           (set (.hp (at level.all 1)) 99)
           (set (at level.all 0) (new (zero Entity)))
           (reset level.arena)
           (with-arena level.arena (dotimes [i 99] (format \"{{}}\" 123456789) (new (zero Entity)))))"
    ));
    let state = "(deref level.count) level.name (deref (at level.all 1)) (at level.all 0)";
    let before = values(&mut client, state);
    client
        .eval(&format!("{GROWN} (defvar bad i64 (do (wreck) (at [1] (len level.name))))"))
        .failure("BoundsError");
    assert_eq!(values(&mut client, state), before);
    assert_eq!(values(&mut client, &format!("{GROWN} (.coins (at level.all 2))")), "Entity 12");
}

fn a_renamed_type_keeps_its_values(project: &Project) {
    let source = |name: &str, field: &str| {
        format!(
            "(defstruct {name} [hp i64 next (Ptr {name})]) (defstruct World [{field} (Vec (Ptr {name}))])
             (defvar world World)
             (defn main [] () (push world.{field} (new ({name} 1 (new ({name} 2 nil))))))"
        )
    };
    let (daemon, mut client) = project.start(&source("Enemy", "enemies"));
    let address = client.value("(at world.enemies 0)");
    project.write("main.flan", source("Foe", "foes"));
    daemon.wait_for_terminal("Foe: renamed from Enemy; 2 values");
    assert_eq!(client.value("(at world.foes 0)"), address);
    client.value("(defstruct Foe [mana f32 hp i64 next (Ptr Foe)]) (defn main [] ())");
    assert_eq!(
        client.value("(deref (.next (at world.foes 0)))"),
        "(Foe {:mana 0.0 :hp 2 :next nil})"
    );
}

fn slices_and_vecs_take_another_element_type(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(r#"(defstruct Grid [cells [u8] rows (Vec (Vec i32)) text (Vec u8)])
           (defvar grid (Ptr Grid) (new (Grid {:cells (alloc u8 3)}))) (defvar other [u8] (alloc u8 2))
           (defvar view [u8])
           (defn main [] ()
             (set (at grid.cells 1) 200) (set view (slice grid.cells 1 2))
             (resize grid.rows 2) (push (at grid.rows 1) -5) (format-to grid.text "{}" 12))"#,
    );
    let change = "(defstruct Grid [cells [u16] rows (Vec (Vec f64)) text (Vec i32)])";
    client
        .eval(change)
        .failure("`view` would be a [u8], but what it points to would have another type");
    client.value(&format!("{change} (defvar view [u16])"));
    let expected = "(Grid {:cells [0 200 0] :rows [[] [-5.0]] :text [49 50]}) [200] [0 0]";
    assert_eq!(values(&mut client, "(deref grid) view other"), expected);
}

fn pointers_in_storage_that_c_allocated_follow(project: &Project) {
    let (_daemon, mut client) = project.built_by_main(&format!(
        r#"{ENTITY} (defstruct Node [e (Ptr Entity) next (Ptr Node)])
           (defextern calloc "calloc" [count i64 size i64] (Ptr Node))
           (defvar list (Ptr Node) (calloc 1 16))
           (defn main [] () (set list.next (calloc 1 16))
             (set (deref list.next) (Node (new (Entity 1 10 nil)) list)))"#
    ));
    assert_eq!(values(&mut client, &format!("{GROWN} list.next.e.coins")), "Entity 10");
}

fn an_untyped_pointer_tells_a_struct_from_its_first_field(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct E [hp i32 gold i32])
         (defn untyped [pointer (Ptr $t)] (Ptr ()) (cast (Ptr ()) pointer))
         (defvar one (Ptr E) (new (E {:hp 1}))) (defvar two (Ptr E) (new (E {:hp 2})))
         (defvar both (Ptr E) (new (E {:hp 3}))) (defvar global E (E {:hp 4}))
         (defvar wholes (Array 3 (Ptr ())) [(untyped one) (untyped both) (untyped (addr global))])
         (defvar fields (Array 3 (Ptr ()))
           [(untyped (addr two.hp)) (untyped (addr both.hp)) (untyped (addr global.hp))])",
    );
    for fields in ["hp i32 gold i32 last i64", "first i64 hp i32", "second f64 first i64 hp i32"] {
        client.value(&format!("(defstruct E [{fields}])"));
        let code = "(each [p wholes] (print (.hp (cast (Ptr E) p))))
            (each [p fields] (print (deref (cast (Ptr i32) p))))
            (print (= (at wholes 0) (untyped one)) (= (at fields 0) (untyped (addr two.hp))))";
        assert_eq!(client.eval(code).success().out(), "134234true true");
    }
}

fn old_storage_is_freed(project: &Project) {
    let fields = "a f64 b f64 c f64 d f64 e f64 f f64 next (Ptr E)";
    let (_daemon, mut client) = project.built_by_main(&format!(
        "(defstruct E [{fields}]) (defvar all (Vec E)) (defvar arena Arena) (defvar table (Array 50000 E))
         (defn main [] ()
           (dotimes [i 50000]
             (push all (E {{:a 1.0 :next (new (E {{:next (with-arena arena (new (E {{:a 2.0}})))}}))}}))))"
    ));
    let pid = client.program_pid();
    let mut megabytes_after = |changes: std::ops::Range<usize>| {
        changes.for_each(|k| {
            _ = client.value(&format!("(defstruct E [{fields} z (Array {} u8)])", k % 7 + 1))
        });
        Resources::of(pid).megabytes
    };
    let (early, late) = (megabytes_after(0..3), megabytes_after(3..15));
    // Each copy is 13 MB.
    assert!(late < early + 20.0, "{early} MB, then {late} MB");
    assert_eq!(client.value("(.a (.next (.next (at all 49999))))"), "2.0");
}
