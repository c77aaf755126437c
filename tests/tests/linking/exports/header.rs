//! The generated header, with gcc, g++ and clang as its judges.

use flan_tests::{Backend, Sandbox};

use super::{build, compile, run};

const SOURCE: &str = r#"
(import-c posix "time.h")
(import-c own "own.h")
(import other "other.flan")

(defenum Color "What it looks like. */ ??/" Red Green (Blue 7))
(defenum Wide u64 Small (Huge 0xFFFFFFFFFFFFFFFF))
(defstruct Circle [radius f32])
(defenum Shape Empty (Circle [circle Circle]) (Box [w i8 h f64]))
(defstruct Packet :packed [version (Bits 4 u8) _ (Bits 2 u8) urgent? (Bits 1 bool) length u32])
(defstruct Flags [a (Bits 30 u32) b (Bits 5 u32) _ (Bits 0 u32) c u8])
(defstruct Aligned :align 32 [class i32 nothing () a-b i8 a_b i8])
(defunion Either [whole u32 parts (Array 4 u8)])
(defstruct (Pair $a $b) [first $a second $b])
(defstruct Node [next (Ptr Node) children [Node] grid (Array 2 (Array 3 i16)) visit (Fn [Node (Ptr u8)] (Fn [] ()))])
(defstruct Point [x i32 y i32])
(defstruct World [points (Vec Point)])
(defstruct- Secret [n i64])
(defstruct Handle [n i64])

(defexport area "area" "Of a shape.
  Zero if it is empty." [shape Shape] f64
  (match shape Empty 0.0 (Circle c) (f64 c.radius) (Box w h) (* (f64 w) h)))
(defexport next-color "next_color" [color Color wide Wide] Color
  (if (and (= color Color.Green) (= wide Wide.Huge)) Color.Blue Color.Red))
(defexport read-bits "read_bits" [packet Packet flags (Ptr Flags)] u32
  (if packet.urgent? (+ (u32 packet.version) packet.length flags.b (u32 flags.c)) 0))
(defexport align "align" [new Aligned either Either] Aligned
  (Aligned {:class (+ new.class (i32 new.a-b) (i32 (at either.parts 1)))}))
(defexport split "split" [values (Array 3 f32) rest (Ptr (Array 2 f32))] (Pair f32 (Option i8))
  (set (at (deref rest) 1) (at values 2))
  (Pair (at values 0) (Some (i8 5))))
(defexport count "count" [node (Ptr Node) bytes [u8] text (Ptr u8)] (Tuple i64 u8)
  (tuple (+ (len node.children) (len bytes) (i64 (at (at node.grid 1) 2))) (deref text)))
(defexport double "twice" [lanes (Simd 4 f32)] (Simd 4 f32) (* lanes 2.0))
(defexport points "points" [a Point b other/Point] i32 (+ a.y (i32 b.z)))
(defexport seconds "seconds" [time posix/timespec _ (Ptr posix/tm) size own/Size] i64 (+ time.tv_sec (i64 size.w)))
(defexport hidden "hidden" [_ (Ptr World) _ (Ptr Secret) _ (Ptr (Vec i32)) made (Ptr (Ptr Handle)) _ (Ptr Handle)] ()
  (set (deref made) (new (Handle 1))))
"#;

const USER: &str = r#"
#include <stdio.h>
#include <string.h>
#include "liba.h"
#include "libb.h"
#include "liba.h"

/* The header has not defined these. */
struct World { int mine; };
struct Secret { int mine; };
struct Handle { int mine; };

#define ZERO(type, name) type name; memset(&name, 0, sizeof name)

int main(void) {
    ZERO(Shape, box); box.tag = Shape_Box; box.as.Box.w = 3; box.as.Box.h = 1.5;
    ZERO(Shape, round); round.tag = Shape_Circle; round.as.Circle_.circle.radius = 2;
    printf("%g %g %d\n", area(box), area(round), next_color(Color_Green, Wide_Huge));
    ZERO(Packet, packet); packet.version = 9; packet.urgent = true; packet.length = 100;
    ZERO(Flags, flags); flags.a = 1; flags.b = 20; flags.c = 3;
    ZERO(Aligned, aligned); aligned.class_ = 1; aligned.a_b = 2; aligned.a_b_2 = 50;
    ZERO(Either, either); either.whole = 0x400;
    printf("%u %d\n", read_bits(packet, &flags), align(aligned, either).class_);
    Array_3_f32 values = {{1, 2, 3}};
    float rest[2];
    Pair_f32_Option_i8 pair = split(values, rest);
    printf("%g %d %d %g\n", pair.first, pair.second.tag == Option_i8_Some, pair.second.as.Some.value, rest[1]);
    ZERO(Node, node); node.children.len = 10; node.grid[1][2] = 200;
    Slice_u8 bytes = {either.parts, 4};
    Tuple_i64_u8 counted = count(&node, bytes, "x");
    Simd_4_f32 lanes = {1, 2, 3, 4};
    Point a = {1, 2};
    Point_2 b = {30};
    struct timespec time = {5, 0};
    Size size = {6};
    Handle *handle = NULL;
    hidden(NULL, NULL, NULL, &handle, NULL);
    printf("%d %c %g %d %d %d %d\n", (int)counted._0, counted._1, twice(lanes)[3], points(a, b),
           (int)seconds(time, NULL, size), handle != NULL, also(a));
}
"#;

#[test]
fn every_kind_of_type_means_the_same_to_c_and_cxx() {
    let sandbox = Sandbox::new();
    sandbox.write("own.h", "#pragma once\ntypedef struct { short w; } Size;\n");
    sandbox.write("other.flan", "(defstruct Point [z i8])");
    sandbox.write("main.c", USER);
    let alike =
        r#"(defstruct Point [x i32 y i32]) (defexport also "also" [point Point] i32 point.x)"#;
    build(&sandbox, Backend::X86, alike, "libb.so");
    let expected = "4.5 2 7\n132 7\n1 1 5 3\n214 x 8 32 11 1 1\n";
    let compilers =
        ["gcc -std=c11", "g++ -std=c++11 -xc++", "clang -std=c11", "clang -std=c++20 -xc++"];
    for (compiler, backend) in compilers.into_iter().zip(Backend::selected().into_iter().cycle()) {
        build(&sandbox, backend, SOURCE, "liba.so");
        let options = "-pedantic -Wno-psabi main.c -xnone ./liba.so ./libb.so -o main";
        compile(&sandbox, &format!("{compiler} {options}"));
        assert_eq!(run(&sandbox, "main").success(), expected, "{compiler} with {backend}");
    }
    let header = std::fs::read_to_string(sandbox.path().join("liba.h")).unwrap();
    let documented =
        "/**\n * Of a shape.\n * Zero if it is empty.\n */\ndouble area(Shape shape);\n";
    assert!(header.contains(documented), "{header}");
    assert!(header.contains("FLAN_ASSERT(offsetof(Shape, as.Box.h) == 16);"), "{header}");
}

#[test]
fn recursive_types_and_names_that_c_has_taken_compile() {
    let sandbox = Sandbox::new();
    sandbox.write("own.h", "typedef struct { int w; } Color; typedef struct { short h; } Size;");
    sandbox.write(
        "main.c",
        r#"#include "liba.h"
           int main(void) {
               Node leaves[4] = {{0, 1}, {0, 2}}, root = {leaves, 0};
               Color_2 color = {3};
               Size size = {4};
               Odd odd = {5, 6, 0};
               return sum(&root, color, size, odd, 0) != 14;
           }"#,
    );
    let source = r#"(import-c own "own.h")
        (defstruct Node [kids (Ptr (Array 4 Node)) value i32])
        (defstruct Outer [inners (Ptr (Array 2 Inner))])
        (defstruct Inner [outer Outer])
        (defstruct Color [r i32])
        (defstruct Odd [NULL i32 int32_t i32 SIZE_MAX i32])
        (defexport sum "sum" [node (Ptr Node) color Color size own/Size odd Odd _ (Ptr Outer)] i32
          (+ (.value (at (deref node.kids) 1)) color.r (i32 size.h) odd.NULL))"#;
    build(&sandbox, Backend::X86, source, "liba.so");
    for compiler in ["gcc", "g++ -xc++"] {
        compile(&sandbox, &format!("{compiler} -I. main.c -xnone ./liba.so -o main"));
        run(&sandbox, "main").success();
    }
}
