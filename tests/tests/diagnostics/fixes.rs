//! Hints, tested by following them: each program is mended by its first fix, again and again, until
//! nothing is reported. It must then print what its author meant.

use flan_tests::fixes::check;
use flan_tests::{Run, Sandbox};

/// What every program here may use.
const SHARED: &str = "(defstruct Ball [x i64 speed i64])
(defenum Job (Idle [count i64]) Done)
(defstruct Oops [code i64])
(defn step [ball (Ptr Ball)] () (+= ball.x 1))
";

const MAX_ROUNDS: usize = 8;

fn mended(sandbox: &Sandbox, broken: &str) -> String {
    let mut text = broken.to_owned();
    for round in 0..MAX_ROUNDS {
        sandbox.write("main.flan", &text);
        let Some(first) = check(sandbox, "main.flan").into_iter().next() else {
            assert!(round > 0, "nothing is wrong with:\n{text}");
            return text;
        };
        let fix = first.fixes.first().unwrap_or_else(|| panic!("no fix: {first:#?}\n{text}"));
        text = fix.applied_to(&text);
    }
    panic!("the fixes never end:\n{broken}\nhas become:\n{text}")
}

/// Each case is the body of `main`, or else whole definitions, with its output once mended.
pub(crate) fn assert_mended(cases: &[(&str, &str)]) {
    let sandbox = Sandbox::new();
    for (code, expected) in cases {
        let program = match code.contains(" main ") {
            true => format!("{SHARED}{code}\n"),
            false => format!("{SHARED}(defn main [] ()\n  {code})\n"),
        };
        let text = mended(&sandbox, &program);
        let output = sandbox.flan().arg("main.flan").run().success();
        assert_eq!(output.trim_end(), *expected, "{code}\nwas mended as:\n{text}");
    }
}

#[test]
fn a_conversion_loses_nothing() {
    assert_mended(&[
        ("(let [n 3 x 1.5] (println (* n x)))", "4.5"),
        ("(let [n 3 x 1.5] (println (* x n) (< n x)))", "4.5 false"),
        ("(let [a (u8 200) b 300] (println (+ a b)))", "500"),
        ("(let [a (u8 200) b (i8 -100)] (println (- b a)))", "-300"),
        ("(let [b (Ball 3 0)] (println (* (.x b) (sqrt 0.25))))", "1.5"),
        ("(let [n 1 x 2.5] (println (if (> n 1) n x) [n x]))", "2.5 [1.0 2.5]"),
        ("(let [total 0 x 0.75] (+= total x) (+= total x) (println total))", "1.5"),
        ("(let [n 3 x 2.0] (println (* x (/ n 2))))", "3.0"),
        ("(let [n 3 x 2.0] (println (* (/ n 2) x)))", "3.0"),
        ("(let [h (u64 -1) xs [4 5]] (println (at xs (% h (len xs))) (< (len xs) h)))", "5 true"),
        ("(let [x (f32 0.1) by 3.0] (println (* x by)))", "0.3"),
        ("(let [n 9] (println (sqrt n)))", "3.0"),
        ("(let [n 3 x 0.5] (println (* x (-> n (+ 1)))))", "2.0"),
        ("(let [größe 3 x 0.5] (println \"ö😀\" (* größe\n x)))", "ö😀 1.5"),
    ]);
}

#[test]
fn a_value_is_put_in_or_taken_out() {
    assert_mended(&[
        (r#"(println (+ 1 (parse-int "1")))"#, "2"),
        (r#"(let [n 1] (println (+ n (parse-int "2")) (< (first [1]) (last [2]))))"#, "3 true"),
        ("(println (the (Option i64) 4) (the (Option i64) nil))", "(Some 4) None"),
        (r#"(let [n 2] (when (and n (find "ab" "b") (new 1)) (println "yes")))"#, "yes"),
        (r#"(println (+ "a" "b") (to-upper 12))"#, "ab 12"),
        ("(let [p (new 2)] (println (* p 3) (the i64 p)))", "6 2"),
        ("(let [v [1 2 3]] (push v 4) (println v))", "[1 2 3 4]"),
        ("(let [v [1 2 3]] (push (addr v) 4) (println v))", "[1 2 3 4]"),
        (r#"(let [s (trim " a")] (println (from-c s) (len (the [u8] s))))"#, "a 1"),
        ("(let [n 1] (println ((the (Callback [] i64) (fn [] i64 n)))))", "1"),
        (
            "(defn bump [n (Ptr i64)] () (+= (deref n) 1))
             (defstruct Holder [n (Ptr i64)])
             (defn hold [] Holder (let [n 7] (Holder n)))
             (defn main [] () (let [n 1 held (hold)] (bump n) (println n (deref held.n))))",
            "2 7",
        ),
    ]);
}

#[test]
fn a_write_to_what_is_read_only_reaches_the_original() {
    assert_mended(&[
        (
            "(let [balls [(Ball 0 0)]] (each [ball balls] (step ball)) (println (.x (at balls 0))))",
            "1",
        ),
        (
            "(let [balls [(Ball 0 2)]]
               (each [i ball balls] (+= ball.x ball.speed) (println i ball))
               (println (.x (at balls 0))))",
            "0 (Ball {:x 2 :speed 2})\n2",
        ),
        ("(let [ns [1 2]] (each [n ns] (set n (* n n 2))) (println ns))", "[2 8]"),
        (
            "(defn wait [job (Ptr Job)] () (match job (Idle count) (-= count 1) Done ()))
             (defn main [] () (let [job (Job.Idle 3)] (wait job) (println job)))",
            "(Job.Idle 2)",
        ),
        (
            "(let [job (Job.Idle 3)]
               (match job (Idle count) (let [p (addr count)] (-= (deref p) 1)) Done ())
               (println job))",
            "(Job.Idle 2)",
        ),
        ("(let [m (zero (Map i64 i64))] (+= (get m 1) 2) (println m))", "{1 2}"),
        (
            "(let [m (zero (Map i64 Ball))]
               (put m 1 (Ball 0 0))
               (set (.x (get m 1)) 5)
               (step (unwrap (get m 1)))
               (println (.x (get m 1))))",
            "6",
        ),
        ("(let [o (Some 1)] (when-let [n o] (+= n 1)) (println o))", "(Some 2)"),
        (
            "(defn stop [ball Ball] () (set ball.speed 0))
             (defn add [v (Vec i64)] () (push v (len v)))
             (defn main [] ()
               (let [b (Ball 1 1) v (vec [7])] (stop b) (add v) (println b.speed v)))",
            "0 [7 1]",
        ),
        (
            "(defn digits [n i64] i64 (let [count 0] (while (> n 0) (/= n 10) (+= count 1)) count))
             (defn main [] () (let [n 120] (println (digits n) n)))",
            "3 120",
        ),
    ]);
}

#[test]
fn a_name_is_spelt_again() {
    assert_mended(&[
        ("(let [count 1] (printn cuont))", "1"),
        ("(let [b (Ball {:sped 2})] (println b.sped (.sped b)))", "2 2"),
        (r#"(let [ball (Ball 1 2)] (printf "{bal.x} {ball.sped:>2}"))"#, "1  2"),
        ("(println (match (Job.Idel 1) (Idel n) n Don 0))", "1"),
        ("(defn f [n int s str] void (println n s)) (defn main [] () (f 1 \"a\"))", "1 a"),
        ("(println (cond false 1 else 2))", "2"),
        ("(println (math/dot (math/V2 1 2) (V2 3 4)))", "11.0"),
    ]);
}

#[test]
fn habits_from_clojure() {
    assert_mended(&[
        (
            "(ns app.core)\n(declare f)\n(comment (foo))\n(def x 1)\n(def y \"Doc.\" 2)
             (defn main [] () (println x y))",
            "1 2",
        ),
        ("(doseq [x [1 2]] ; Each one.\n (print x)) (doseq [i (range 2)] (print i))", "1201"),
        ("(doseq [i (range 3 9 2)] (print i)) (for [x [8]] (print x))", "3578"),
        (r#"(each [n [1 3 9]] (print (case n 1 "a" (2 3) "b" "c")))"#, "abc"),
        ("(println (try (throw (Oops 4)) (catch Oops e e.code)))", "4"),
        (r#"(try (println (/ 1 (len (args)))) (catch Exception e (println "no")))"#, "no"),
        ("(try (print 1) (finally (print 2)))", "12"),
        (
            "(try (print 1) (throw (Oops 2)) (catch Oops e (print e.code)) (finally (print 3)))",
            "123",
        ),
        ("(each [n [2 4 5]] (case n (1 2) (print 1) (3 4) (print 2) (print 3)))", "123"),
        ("(doseq [x [1 2] :when (> x 1)] (print x))", "2"),
        ("(let [b (Ball 1 2)] (println (get b :x) (-> b :speed) (map :x [b])))", "1 2 [1]"),
        (r#"(testing "it" (is (= 1 1)) (assert-eq 2 2) (print 3))"#, "3"),
        ("(let [b (Ball 1 2)] (println (. b x) (. (Ball 3 4) -speed)))", "1 4"),
        ("(let [b (Ball 1 2)] (println (:x b) (:speed (Ball 3 4))))", "1 4"),
        (
            "(println (->Ball 1 2) (.x (Ball. 3 4)) (.x (map->Ball {:x 5})))",
            "(Ball {:x 1 :speed 2}) 3 5",
        ),
        (r#"(let [v [4 5]] (println (v 1) (str/join v "+") (Math/sqrt 4.0)))"#, "5 4+5 2.0"),
        (r#"(println (match Job.Done :done (= (at "a" 0) "a") _ false))"#, "true"),
        ("(defn main [] (let [x u8 5] (println x)))", "5"),
        ("(let [i 0] (inc i) (swap! i * 5) (dec i) (println i))", "4"),
        ("(let [xs [4 5]] (println (count xs) (nth xs 1) (rest xs) (apply + xs)))", "2 5 [5] 9"),
        (
            r#"(when-not (not= 1 1) (prn (subs "abc" 1) (every? even? [2]) (quot 7 2)))"#,
            "bc true 3",
        ),
    ]);
}

#[test]
fn habits_from_common_lisp() {
    assert_mended(&[
        ("(defconstant limit 3) (defun main () (dotimes (i limit) (princ i)))", "012"),
        ("(let ((x 1) (y 2)) (incf x) (setf y 5) (decf y 2) (println x y))", "2 3"),
        ("(let* ((xs [1 2])) (dolist (x xs) (print x)) (print (nth 0 xs) (length xs)))", "121 2"),
        (r#"(each [n [1 3 9]] (print (case n (1 "a") ((2 3) "b") (t "c"))))"#, "abc"),
        ("(each [n [1 2]] (case n (1 (print 1) (print 2)) (t (print 3))))", "123"),
        ("(let ((a 1) (b 2) (c 3) (i 0)) (let* ((xs [a b c]) (n (nth i xs))) (print n)))", "1"),
        ("(let [n 1] (cond ((> n 1) (print 1)) (t (print 2) (print 3))))", "23"),
        ("(println (cond ((> 1 2) 1) ((> 2 1) 2) (t 3)))", "2"),
        ("(println (Ball-speed (make-Ball :x 1 :speed 2)))", "2"),
        ("(println (mapcar (lambda (x) (* x x)) [2 3]))", "[4 9]"),
        ("(unwind-protect (progn (print 1) (print 2)) (print 3))", "123"),
        ("(let [n 2] (when (/= n 3) (println n)))", "2"),
    ]);
}

#[test]
fn habits_from_c() {
    assert_mended(&[
        (r#"(printf "%d%% of %s is %.2f\n" 5 "ten" 0.5)"#, "5% of ten is 0.50"),
        ("(let [b (Ball 1 2) p (new 3) q (new b)] (step &b) (println *p q->x b.x))", "3 1 2"),
        ("(let [i 0] (while 1 i++ (when (i > 2) (break))) (i--) (puts (& i 6)))", "2"),
        (
            "(defn f [int n f64 x] -> f64 (x * (f64 n))) (defn main [] () (println (f 2 1.5)))",
            "3.0",
        ),
    ]);
}

#[test]
fn a_call_is_given_the_shape_that_it_has_here() {
    assert_mended(&[
        (r#"(let [v (vec [1])] (push 2 v) (println (join "+" v) (contains? 2 v)))"#, "1+2 true"),
        (r#"(format t "~a-~d~%" (format nil "~a" 1) 2)"#, "1-2"),
        (r#"(println (or (parse-int "x") 7) (get (zero (Map i64 i64)) 1 8))"#, "7 8"),
        ("(println (for [x [2 3]] (* x x)) (cond false 1 :default 2))", "[4 9] 2"),
        (r#"(let [b (Ball 1 2)] (println (b :speed) (str/upper-case "a")))"#, "2 A"),
    ]);
}

#[test]
fn a_habit_that_has_no_fix_gets_advice() {
    let sandbox = Sandbox::new();
    for (code, advice) in [
        ("(defmacro m [x] `(+ ,x 1)) (defn f [] i64 (m 2))", "unquote with ~x"),
        ("(defn f [x i64] i64 x-1)", "(- x 1)"),
        ("(defn f [x i64] i64 x++)", "(+= x 1)"),
        ("(defn f [x i64] () (x = 1))", "(set x ...)"),
        ("(defn f [x y] () ())", "followed by its type"),
        ("(defn f [& xs] () ())", "take a slice"),
        ("(defn f [] () (inc 1))", "use its value"),
        ("(defn f [] () (println (when true 1)))", "both branches"),
        ("(defn f [b bool] () (println (cond b 1)))", ":else"),
        ("(defn f [x i64] () (let ((x 2) (y x)) (println x y)))", "in turn"),
        ("(defn f [] () (some-> 1 inc))", "if-let"),
        ("(defn f [] () (map #(* % 2) [1]))", "(fn [x]"),
        ("(defenum Colour :red)", "bare names"),
        ("// Note", "starts with `;`"),
        ("#include <math.h>", "import-c"),
    ] {
        sandbox.write("main.flan", code);
        let first = check(&sandbox, "main.flan").swap_remove(0);
        assert!(first.hint.contains(advice) && first.fixes.is_empty(), "{code}\n{first:#?}");
    }
}

/// An edit there would change every use of the macro, or every instance of the generic.
#[test]
fn no_fix_is_offered_where_it_could_be_wrong() {
    let sandbox = Sandbox::new();
    for code in [
        "(defmacro half [x] `(* ~x (sqrt 0.25))) (defn f [n i64] f64 (half n))",
        "(defmacro show [x] `(printn ~x)) (defn f [] () (show 1))",
        "(defn half [x $t y f64] f64 (* y x)) (defn f [] f64 (half 1 0.5))",
        "(defn f [n i64 m (Map i64 Ball)] () (when-let [ball (get m n)] (set ball.x 1)))",
        "(defn f [ns (Array 2 i64)] () (each [n ns] (+= n 1)))",
        r#"(defn f [ns [i64]] () (each [n ns] (+= n 1) (printf "{n}")))"#,
        "(defn f [ns [i64]] () (each [n ns] (+= n 1) (dotimes [n 2] (print n))))",
        "(defn f [p (Ptr i64)] (Ptr Ball) p)",
    ] {
        sandbox.write("main.flan", format!("{SHARED}{code}"));
        let found = check(&sandbox, "main.flan");
        assert!(
            !found.is_empty() && found.iter().all(|it| it.fixes.is_empty()),
            "{code}\n{found:#?}"
        );
    }
}

#[test]
fn no_fix_loses_a_write_or_leaves_a_stale_pointer() {
    assert_mended(&[
        (
            "(defn add [v (Vec i64)] i64 (push v 5) (len v))
             (defn main [] () (let [v (vec [1 2 3 4])] (add v) (println v)))",
            "[1 2 3 4 5]",
        ),
        (
            "(defn hurt [b Ball] bool (-= b.x 1) (= b.x 0))
             (defn main [] () (let [b (Ball 2 0)] (hurt b) (println (hurt b))))",
            "true",
        ),
        ("(doseq [i (range 2) j [7]] (print i j \"\"))", "0 7 1 7"),
    ]);
    let sandbox = Sandbox::new();
    for (code, advice) in [
        ("(let [v (vec [(Ball 1 0)])] (each [b v] (push v b) (+= b.x 1)))", "change (at v i)"),
        (r#"(format t "hello~%")"#, "is ~%"),
        ("(println (for [i (range 3)] i))", "`push` each result"),
    ] {
        sandbox.write("main.flan", format!("{SHARED}(defn main [] () {code})"));
        let first = check(&sandbox, "main.flan").remove(0);
        assert!(first.hint.contains(advice) && first.fixes.is_empty(), "{first:#?}");
    }
}

#[test]
fn a_pointer_is_offered_only_if_its_element_stays_put() {
    const GROWERS: &str = "(defvar balls (Vec Ball))
        (defvar spare (Vec Ball))
        (defvar jobs (Vec Job))
        (defvar named (Map i64 Ball))
        (defn spawn [] () (push balls (Ball 0 0)))
        (defn spawn-later [] () (spawn))
        (defn add [to (Ptr (Vec Ball))] () (push to (Ball 0 0)))
        (defn set-aside [b Ball] () (push spare b))
        (defn make [] i64 (let [own (zero (Vec Ball))] (push own (Ball 0 0)) (len own)))";
    let sandbox = Sandbox::new();
    for (code, stays) in [
        ("(each [b balls] (spawn-later) (+= b.x 1))", false),
        ("(each [b balls] (add balls) (step b))", false),
        ("(each [b balls] (hook) (+= b.x 1))", false),
        ("(each [b balls] (f hook) (+= b.x 1))", false),
        ("(each [k b named] (put named (+ k 1) b) (+= b.x 1))", false),
        ("(when-let [(Idle n) (at jobs 0)] (push jobs Job.Done) (+= n 1))", false),
        ("(each [b balls] (let [b b] (spawn) (+= b.x 1)))", false),
        ("(let [b (at balls 0)] (spawn) (+= b.x 1))", false),
        ("(let [v (vec [(Ball 1 0)]) b (at v 0)] (push v (Ball 0 0)) (+= b.x 1))", false),
        ("(each [b balls] (set-aside b) (make) (step b))", true),
        ("(each [b balls] (push spare b) (+= b.x (len balls)))", true),
        ("(each [k b named] (+= b.x (.x (unwrap (get named k)))))", true),
        ("(spawn) (let [b (at balls 0)] (set-aside (Ball 0 0)) (+= b.x 1)) (spawn)", true),
    ] {
        sandbox
            .write("main.flan", format!("{SHARED}{GROWERS}(defn f [hook (Fn [] ())] () {code})"));
        let first = check(&sandbox, "main.flan").remove(0);
        let offered = (!first.fixes.is_empty(), !first.hint.contains("grow"));
        assert_eq!(offered, (stays, stays), "{code}\n{first:#?}");
    }
}

#[test]
fn a_variant_is_given_brackets_for_its_fields() {
    assert_mended(&[(
        "(defenum Move (Back f32) (By x i64 y i64) (Hit Ball))
         (defenum (Maybe $t) (Just $t))
         (defn main [] () (println (Move.Back 1) (Move.By 2 3) (Maybe.Just 4)))",
        "(Move.Back 1.0) (Move.By 2 3) (Maybe.Just 4)",
    )]);
}

#[test]
fn a_test_that_forgets_to_assert_is_told_so() {
    let sandbox = Sandbox::new();
    let forgetful = "(deftest sum (let [a 1] (println a) (= a 9)))";
    sandbox.write("main.flan", forgetful);
    let output = sandbox.flan().args(["test", "main.flan"]).run();
    assert!(output.stderr.contains("gives to `assert`"), "{}", output.stderr);
    assert!(mended(&sandbox, forgetful).contains("(assert (= a 9))"));
}

#[test]
fn a_globals_value_that_is_read_as_its_type_is_explained() {
    let sandbox = Sandbox::new();
    let errors = |global: &str| {
        sandbox.write("main.flan", format!("(defstruct (Pair $a $b) [a $a b $b]) {global}"));
        sandbox.flan().args(["check", "main.flan"]).run().failure(1)
    };
    assert!(errors("(defvar p (Pair 1 2))").contains("put its type before it"));
    assert!(!errors("(defvar p (Pair 1 2) (Pair 1 2))").contains("put its type before it"));
    assert!(!errors("(defvar p (Array 2 Nothing))").contains("put its type before it"));
}
