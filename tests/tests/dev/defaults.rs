//! What a migration gives a field that is new, or that has another type.

use crate::project::Project;

crate::scenarios! {
    EVERYWHERE: [a_new_field_takes_its_default],
    ONCE: [a_field_of_another_type_converts_or_takes_its_default, a_new_default_reaches_only_new_values],
}

const HERD: &str = "
(defstruct E [hp i64 tag string])
(defvar herd (Vec E)) (defvar boss (Ptr E) (new (E {:hp 300 :tag \"boss\"})))
(defn heal [hp i64] i64 (+ hp 1))
(defn main [] () (push herd (E {:hp 1})) (push herd (E {:hp 2})))";

fn a_new_field_takes_its_default(project: &Project) {
    let (_daemon, mut client) = project.start(HERD);
    let change = r#"(defstruct E [(speed f32 2.5) hp i64 tag string (name string "orc") hits i32
                                  (cure (Fn [i64] i64) heal)])"#;
    let note = client.eval(change).success().err();
    assert!(
        note.contains("E: added speed, added name, added hits, added cure; 3 values"),
        "{note}"
    );
    client.value("(defn heal [hp i64] i64 (+ hp 10))");
    let reply =
        client.eval("boss.speed (.name (at herd 1)) boss.hits (boss.cure boss.hp) (.speed (E {}))");
    assert_eq!(reply.success().values(), ["2.5", "\"orc\"", "0", "310", "2.5"]);
}

fn a_field_of_another_type_converts_or_takes_its_default(project: &Project) {
    let (_daemon, mut client) = project.start(HERD);
    client.value("(defn main [] ()) (defvar boss (Ptr E))");
    let mut change = |fields: &str| {
        let note = client.eval(&format!("(defstruct E [{fields}])")).err();
        (note, client.value("(deref boss)"), client.value("(.hp (at herd 0))"))
    };
    let (note, boss, hp) = change("(hp f32 9.0) tag string");
    assert!(note.contains("E: changed hp from i64 to f32; 3 values"), "{note}");
    assert_eq!([boss, hp], ["(E {:hp 300.0 :tag \"boss\"})", "1.0"]);
    let (note, ..) = change("hp u8 tag i64");
    assert!(
        note.contains("`boss.hp` is 300.0") && note.contains("`boss.tag` holds a value"),
        "{note}"
    );
    let (note, boss, hp) = change("(hp u8 9) (tag i64 -1)");
    assert!(note.contains("E: reset hp to its default, reset tag to its default"), "{note}");
    assert_eq!([boss, hp], ["(E {:hp 9 :tag -1})", "9"]);
}

fn a_new_default_reaches_only_new_values(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defconst full i64 5) (defstruct E [(hp i64 full)]) (defn spawn [] E (E {})) (defvar old E (spawn))",
    );
    assert_eq!(client.value("(defconst full i64 6) (spawn)"), "(E {:hp 6})");
    assert_eq!(client.value("(defstruct E [(hp i64 7)]) (spawn)"), "(E {:hp 7})");
    assert_eq!(client.value("old"), "(E {:hp 5})");
}
