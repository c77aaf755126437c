//! Layout changes over much data, and what a dev build pays for knowing its types.

use flan_tests::Sandbox;
use flan_tests::live::{Client, Resources};

use crate::daemon::start;
use crate::measure::{median_of, seconds, side_by_side};
use crate::report::{Bound, row, target, time};

const FIELDS: &str = "x f32 y f32 speed-x f32 speed-y f32 health i32";

pub fn run() {
    in_a_vec();
    linked_blocks();
    beside_other_data();
    wide_world();
    typed_allocation();
}

/// The median milliseconds, from request to reply, of so many changes that each move every Entity.
fn changes(client: &mut Client, fields: &str, count: usize) -> f64 {
    let mut round = 0;
    1e3 * median_of(count, || {
        round += 1;
        let added = format!("added (Array {} i32)", 1 + round % 2);
        seconds(|| drop(client.value(&format!("(defstruct Entity [{added} {fields}])"))))
    })
}

fn in_a_vec() {
    let sandbox = Sandbox::new();
    let source =
        format!("(defstruct Entity [added (Array 1 i32) {FIELDS}]) (defvar entities (Vec Entity))");
    let (daemon, mut client) = start(&sandbox, &source);
    client.value("(reserve entities 1)");
    let megabytes = || Resources::of(daemon.pid()).megabytes;
    let empty = megabytes();
    client.value("(dotimes [i 1000000] (push entities (Entity {:health (i32 i)})))");
    // A million entities of so many bytes take as many megabytes.
    let one_copy: f64 = client.value("(size-of Entity)").parse().expect("it is a number");
    let time = changes(&mut client, FIELDS, 100);
    assert_eq!(client.value("(.health (at entities 999999))"), "999999");
    target("a million entities in a Vec", time, "ms", Bound::AtMost(20.0));
    let copies = (megabytes() - empty) / one_copy;
    target("memory after 100 migrations, over one copy", copies, "x", Bound::AtMost(2.5));
}

/// Each block points to the one before it, and to one at random.
fn linked_blocks() {
    let fields = format!("{FIELDS} next (Ptr Entity) other (Ptr Entity)");
    let sandbox = Sandbox::new();
    let (_daemon, mut client) =
        start(&sandbox, &format!("(defstruct Entity [{fields}]) (defvar first (Ptr Entity))"));
    client.value(
        "(let [all (alloc (Ptr Entity) 1000000)]
           (each [i _ all]
             (set first (new (Entity {:health (i32 i) :next first})))
             (set (at all i) first))
           (each [i entity all] (set entity.other (at all (% (* i 2654435761) 1000000))))
           (free all))",
    );
    let other = client.value("first.next.other.health");
    let time = changes(&mut client, &fields, 9);
    assert_eq!(client.value("first.next.other.health"), other);
    target("a million blocks with two pointers each", time, "ms", Bound::AtMost(100.0));
}

/// The others are half in linked blocks and half in a Vec, and hang from the same global.
fn beside_other_data() {
    let sandbox = Sandbox::new();
    let (_daemon, mut client) = start(
        &sandbox,
        &format!(
            "(defstruct Entity [{FIELDS}])
             (defstruct Chunk [name string next (Ptr Chunk) cells (Array 29 f64)])
             (defstruct World [entities (Vec (Ptr Entity)) chunks (Ptr Chunk) spare (Vec Chunk)])
             (defvar world World)"
        ),
    );
    client.value(
        "(dotimes [i 100] (push world.entities (new (Entity {:health (i32 i)}))))
         (dotimes [_ 2000000]
           (set world.chunks (new (Chunk {:next world.chunks})))
           (push world.spare (deref world.chunks)))",
    );
    let time = changes(&mut client, FIELDS, 31);
    assert_eq!(client.value("(.health (at world.entities 99))"), "99");
    target("100 values beside 1 GB of others", time, "ms", Bound::AtMost(2.0));
}

/// 5,000 functions that take a pointer to a world of 400 types, each of which points back to it.
fn wide_world() {
    let fields: String = (0..8).map(|field| format!(" field{field} f64")).collect();
    let types = (0..400).map(|n| format!("(defstruct Part{n} [world (Ptr World){fields}])\n"));
    let parts: String = (0..400).map(|n| format!(" parts{n} (Vec Part{n})")).collect();
    let functions = (0..5000).map(|n| format!("(defn f{n} [w (Ptr World)] i64 (+ w.tick {n}))\n"));
    let world = format!("(defstruct World [tick i64{parts}]) (defvar world World)\n");
    let source: String = types.chain([world]).chain(functions).collect();
    let mut megabytes = 0.0;
    let time = median_of(5, || {
        let (sandbox, mut running) = (Sandbox::new(), None);
        let took = seconds(|| {
            let (_, client) = running.insert(start(&sandbox, &source));
            assert_eq!(client.value("(f4999 world)"), "4999");
        });
        megabytes = running.map_or(0.0, |(daemon, _)| Resources::of(daemon.pid()).megabytes);
        took
    });
    target("dev start with a world of 400 types", time, "s", Bound::AtMost(0.3));
    target("memory with a world of 400 types", megabytes, "MB", Bound::AtMost(150.0));
}

/// What typed allocation costs a dev build. It cannot be turned off, so the program is also run with each
/// of the runtime's allocators, typed and untyped, called as a C function. Their difference is the cost.
fn typed_allocation() {
    let sandbox = Sandbox::new();
    let program = |name: &str, allocator: &str| {
        let source = format!(
            "(defstruct Tree [left (Ptr Tree) right (Ptr Tree)]) {allocator}
             (defn grow [depth i64] (Ptr Tree)
               (if (= depth 0) (new (Tree nil nil)) (new (Tree (grow (- depth 1)) (grow (- depth 1))))))
             (defn fell [tree (Ptr Tree)] ()
               (unless (= tree nil) (fell tree.left) (fell tree.right) (free tree)))
             (defn main [] () (dotimes [_ 1000] (fell (grow 14))))"
        );
        let mut command = sandbox.flan();
        command.args(["run", "--dev-build"]).arg(sandbox.write(name, source));
        command
    };
    let through_c = |prefix: &str, element: &str| {
        format!(
            r#"(defextern allocate "{prefix}allocate" [site u64 element u64] (Ptr Tree))
               (defextern release "{prefix}free" [block u64] ())
               (defextern element-of "flan_dev_element" [id u64 size i64] u64)
               (defvar element u64 {element})
               (defmacro new [value] `(let [t ~value p (allocate 0 element)] (set (deref p) t) p))
               (defmacro free [tree] `(release (.bits (Link {{:tree ~tree}}))))
               (defunion Link [tree (Ptr Tree) bits u64])"#
        )
    };
    let [untyped, typed, own] = side_by_side(
        7,
        [
            program("untyped.flan", &through_c("flan_", "16")),
            program("typed.flan", &through_c("flan_dev_", "(element-of 1 16)")),
            program("own.flan", ""),
        ],
    );
    row("33 million blocks", ["untyped, as C", "typed, as C", "dev build"]);
    row("allocated and freed", [untyped, typed, own].map(time));
    let slowdown = 100.0 * (typed - untyped) / (own - (typed - untyped));
    target("a dev build that only allocates, slowed by types", slowdown, "%", Bound::AtMost(10.0));
}
