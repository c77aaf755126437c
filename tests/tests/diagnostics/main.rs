//! What compile errors look like. Review a change with `cargo insta review`.

mod fixes;
mod warnings;

use flan_tests::{Run, Sandbox};

/// Checks `source`, which must be refused, and compares the errors with the test's snapshot.
macro_rules! refused {
    ($($name:ident: $source:expr;)*) => {$(
        #[test]
        fn $name() {
            insta::assert_snapshot!(stringify!($name), errors($source), "");
        }
    )*};
}

const LIBRARY: &str = "(defn- secret [] i64 1)\n(defn area [w i64 h i64] i64 (* w h))\n";

fn errors(source: impl AsRef<[u8]>) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("main.flan", source);
    sandbox.write("geometry.flan", LIBRARY);
    sandbox.write("circular.flan", "(import top \"main.flan\")\n(defconst size i64 top/size)\n");
    let errors = sandbox.flan().args(["check", "main.flan"]).run().failure(1);
    // Notes that point into shipped code should not fail a test when its lines move.
    let is_shipped =
        |group: &str| group.lines().nth(1).is_some_and(|line| line.contains("--> std:"));
    let notes = errors.split("\nnote: ").map(|group| match group.split_once('\n') {
        Some((title, rest)) if is_shipped(group) => {
            let after: Vec<_> = rest
                .lines()
                .skip_while(|line| !line.contains("= hint"))
                .map(str::trim_start)
                .collect();
            format!("{title} (in the prelude)\n{}", after.join("\n"))
        }
        _ => group.to_owned(),
    });
    notes.collect::<Vec<_>>().join("\nnote: ")
}

refused! {
    arm_is_never_reached: r#"(defvar limit i64 10)
(defn size [n i64] string (match n limit "full" _ "other"))
(defn twice [n i64] i64 (match n (or 1 2) 0 2 1 _ 2))
"#;

    address_of_a_local_is_stored: r#"(defstruct Entity [hp i64])
(defstruct Holder [who (Ptr Entity) scores [i64]])
(defn hold [] Holder
  (let [e (Entity 3) scores [1 2]]
    (Holder e scores)))
"#;

    misspelt_names: r#"(import geo "geometry.flan")
(defstruct Ball [x f64 speed f64])
(defenum Shape (Circle [r f64]) Empty)
(defn step [ball Bal] () ())
(defn main [] ()
  (let [counter 1 ball (Ball {:sped 1.0})]
    (printn countr)
    (println countr (.sped (Ball 1.0 2.0)) Shape.Empyt (geo/arae 1 2) (area 1 2) Empty)
    (set! counter 2)))
"#;

    mismatch_shows_where_the_expectation_came_from: r#"(defstruct Point [x f64 y f64])
(defn scale [p Point by f64] Point p)
(defn half [n i64] f64
  (/ n 2))
(defn main [] ()
  (let [n 3 p (Point 1.0 "two")]
    (scale (Point 1.0 2.0) n)
    (set n 1.5)
    (println (if (> n 0) n "none"))
    (when n (println (the u8 300)))))
"#;

    generic_shows_the_instantiating_calls: r#"(defn double [x $t] $t (+ x x))
(defn quadruple [x $t] $t (double (double x)))
(defn main [] ()
  (println (quadruple 1) (quadruple "a")))
"#;

    prelude_generic_blames_the_call: r#"(defn main [] ()
  (let [seen (zero (Map f64 bool))]
    (put seen 1.5 true)))
"#;

    unknown_type_argument: "(defn main [] () (let [nothing None] (println nothing)))\n";

    missing_bracket: r#"(defn first-one [] ()
  (let [x 1]
    (when (> x 0)
      (println x)
    (println "done")))

(defn second-one [] i64 "still checked")
"#;

    extra_bracket: r#"(defn main [] ()
  (println "one"))
  (println "two"))
"#;

    wrong_bracket: "(defn main [] () (let [x 1) x))\n";

    unclosed_string: "(defn main [] () (println \"hello))\n";

    missing_result_type: "(defn main []\n  (println \"hello\"))\n";

    expanded_code_shows_call_and_macro: r#"(defmacro twice [x]
  `(+ ~x (len 2)))
(defn main [] ()
  (println (twice 4)))
"#;

    macro_blames_a_form: r#"(defmacro only-symbols [x]
  (match (view x)
    (Sym _) x
    _ (macro-error x "expected a symbol")))
(defn main [] () (println (only-symbols 42)))
"#;

    macro_uses_itself: "(defmacro again [x] (again x))\n(defn main [] () (again 1))\n";

    match_is_not_exhaustive: r#"(defenum Shape (Circle [r f64]) (Rect [w f64 h f64]) Empty)
(defn area [s (Option Shape)] f64
  (match s
    (Some (Circle r)) r
    (Some Empty) 0.0
    None 0.0))
(defn name [n i64] string (match n 1 "one"))
"#;

    read_only_places: r#"(defconst limit i64 3)
(defn grow [xs (Vec i64) n i64] ()
  (push xs 1)
  (set n 2)
  (set (at "text" 0) 65))
"#;

    closure_escapes: r#"(defn adder [n i64] (Fn [i64] i64)
  (fn [x i64] i64 (+ x n)))
(defn keep [f (Closure [] ())] () (let [g [f]] ()))
"#;

    imports: r#"(import geo "geometry.flan")
(import gone "missing.flan")
(import loop "circular.flan")
(defconst size i64 loop/size)
(defn main [] () (println (geo/secret)))
"#;

    initialiser_cycle: r#"(defvar a i64 (read-b))
(defvar b i64 (+ a 1))
(defn read-b [] i64 b)
"#;

    format_strings: r#"(defn main [] ()
  (printf "{} {}\n" 1)
  (printf "{}\n" 1 2)
  (printf "{:x}\n" 1.5))
"#;

    top_level: "(defun main [] () ())\n(println 1)\n(defvar x i64)\n(defvar x i64)\n";

    methods: "(defstruct Ship [hp i64 name string])
(defgeneric hit [a $a b $b] ())
(defmethod hit [a Ship b $b] () ())
(defmethod hit [a $a b Ship] () ())
(defn main [] ()
  (let [ship (zero Ship)]
    (hit ship ship)
    (each-field [value ship] (+= value 1))))
";

    a_pointer_cannot_be_saved: "(import data \"std:data\")
(defstruct Node [next (Ptr Node)])
(defn main [] () (println (data/write (zero Node))))
";

    type_contains_itself: "(defstruct Node [value i64 next Node])\n";

    generic_grows_for_ever: "(defn grow [x $t] () (grow (Some x)))\n(defn main [] () (grow 1))\n";

    typography: "(defn main [] () (println “hello”))\n(defn other [] ()\u{a0}())\n";

    columns_count_characters: "(defn größe [] i64\n\t(let [ä \"äö\"] (+ 1 ä)))\n";

    latin_1: b"(defn main [] ()\n  (println \"gr\xf6\xdfe\"))\n";

    utf_16: b"\xff\xfe(\0)\0";
}
