//! The parts that the random programs are made of.

/// Given an argument it prints its report, and otherwise it runs for ever.
pub const MAIN: &str = r#"(import stamp "stamp.flan")
(defstruct Pause [])
(defvar pauses bool)
(defn pause [] () (when pauses (set pauses false) (restart-case (error (Pause)) (go-on [] ()))))
(defn main [] ()
  (when (> (len (args)) 0) (print (report)) (return))
  (while true
    (frame)
    (pause) ; stops here
    (sleep-ms 2)
    (frame-boundary)))"#;

/// Two files with the same names, for one import to be aimed at.
pub const TUNINGS: [(&str, &str); 2] = [
    (
        "easy.flan",
        "(defconst rate i64 2) (defvar level i64 1) (defstruct Odds [a u8]) (defmacro bonus [] `1)",
    ),
    (
        "hard.flan",
        r#"(defconst rate i64 3) (defvar level string "2") (defstruct Odds [a i64]) (defn bonus [] i64 7)"#,
    ),
];

/// The file that `optional` may import, for each of its forms. It is broken while nothing does.
pub const EXTRA: [&str; 2] = ["(defvar value string (", "(defvar value i64 4)"];

/// The slots that stay in the main file.
pub const PINNED: [&str; 4] = ["report", "frame", "state", "optional"];

/// The slots that only a save can change, since it deletes a definition or touches another file.
pub const SAVED_ONLY: [&str; 4] = ["scratch", "optional", "for-p", "for-any"];

/// A variable that comes and goes.
pub const SCRATCH: &[&str] = &[
    "(defn scratch [] i64 0)",
    "(do (defvar kept i64 5) (defn scratch [] i64 kept))",
    r#"(do (defvar kept string "five") (defn scratch [] string kept))"#,
];

/// The names that each slot defines, and the forms that can fill it. The first ones fit together.
/// `@name` is that name in whichever file defines it.
#[rustfmt::skip]
pub const SLOTS: &[(&str, &[&str])] = &[
    // Types and constants that are made from each other.
    ("P", &["(defstruct P [x i64])", "(defstruct P [w f32 x i64])", "(defstruct P [x i32 y tuning/Odds])", "(defstruct P [x @Num both @Two])", "(defstruct P [y i64])"]),
    ("Num", &["(deftype Num i64)", "(deftype Num u16)", "(deftype Num @Two)"]),
    ("Two", &["(deftype Two (Tuple u8 @Num))", "(deftype Two (Tuple u8 @Num (Array @n u8)))", "(deftype Two (Tuple u8 i64 (Ptr @Q)))"]),
    ("Q", &["(defstruct Q [p @P tail (Array @n u8)])", "(defstruct Q [tail (Array @area u8) p @P])", "(defstruct Q [tail (Array @m u8) p @P])"]),
    ("E", &["(defenum E A (B [q @Q]))", "(defenum E (B [q @Q]) C A)", "(defenum E A (B [q @P]))", "(defenum E C)"]),
    ("K", &["(defenum K A B)", "(defenum K Z A B)", "(defenum K A (B @width))"]),
    ("n", &["(defconst n i64 2)", "(defconst n i64 (size-of @P))", "(defconst n i32 3)", "(defconst n 5)", "(defconst n i64 tuning/rate)", "(defconst n i64 @m)"]),
    ("m", &["(defconst m i64 (* 2 (i64 @n)))", "(defconst m i64 7)", "(defconst m i64 (@m-of))"]),
    ("width", &["(defconst width i64 10)", "(defconst width 4)", "(defconst width (+ 1 @area))", "(defconst width i64 (@literal))", "(defconst width i64 (+ 1 tuning/rate))"]),
    ("area", &["(defconst area i64 (* @width 2))", "(defconst area 3)", "(defconst area i64 (+ @width (size-of @K)))"]),
    ("m-of", &["(defn m-of [] i64 (+ 1 (i64 @n)))", "(defn m-of [] i64 (@leaf))", "(defn m-of [] i64 5)", "(defn m-of [] i64 @late)"]),
    ("leaf", &["(defn leaf [] i64 1)", "(defn leaf [] i64 @area)", "(defn leaf [] i64 (i64 (+ (u8 1) @width)))", "(defn leaf [] i64 (len @K))", "(defn leaf [] i64 (size-of @P))", "(defmacro leaf [] `6)"]),
    ("late", &["(defconst late i64 (+ (@m-of) (@leaf)))", "(defconst late i64 ((at @table 0)))", "(defconst late i64 9)"]),
    ("leaf-of", &["(defn leaf-of [] i64 8)", "(defn leaf-of [] i64 (+ @area (@literal)))"]),
    ("table", &["(defconst table (Array 1 (Fn [] i64)) [@leaf-of])", "(defconst table (Array 2 (Fn [] i64)) [(fn [] i64 @width) @leaf-of])"]),
    ("label", &["(defconst label string \"one\")", "(defconst label string (format \"{} {}\" @m @late))", "(defconst label [i64] [1 2])"]),

    // Generics.
    ("make", &["(defn make [] @Q (@Q {:p (@P {:x 4})}))", "(defn make [] (Ptr @Q) (new (@Q {:p (@P {:x 6})})))", "(defn make [] @Q (zero @Q))", "(defn make [] @P (zero @P))"]),
    ("get-x", &["(defn get-x [p $t] i64 (i64 p.x))", "(defn get-x [p $t] i64 (+ (size-of $t) (@literal)))", "(defn get-x [p @P] f64 0.5)", "(defn get-x [p $t] $t p)"]),
    ("through", &["(defn through [p $t] string (format \"{}\" (@get-x p)))", "(defn through [p $t] string (format \"{}\" (Some p)))"]),
    ("call", &["(defn call [f (Fn [@P] string)] string (f (zero @P)))", "(defn call [f (Closure [@P] string)] string (f (@P {:x 9})))"]),

    // Methods, which come and go, and code that follows fields.
    ("weigh", &["(defgeneric weigh [x $t] i64 (size-of $t))", "(defgeneric weigh [x $t] i64 (let [n 1] (type-case $t :struct (each-field [v x] (+= n (weigh v))) _ ()) n))", "(defgeneric weigh [x $t] i64)"]),
    ("for-p", &["(defn for-p [] () ())", "(defmethod @weigh [p @P] i64 100)", "(defmethod @weigh [p @P] i64 (+ @width (@weigh p.x)))", "(defmethod @weigh [n i64] i64 1000)"]),
    ("for-any", &["(defn for-any [] () ())", "(defmethod @weigh [xs (Array $n $t)] i64 $n)", "(defmethod @weigh [xs [u8]] i64 -5)", "(defmethod @weigh [x $t] i64 7)"]),
    ("order", &["(defmethod < [a @P b @P] bool (< a.x b.x))", "(defmethod < [a @P b @P] bool (> (@weigh a) (i64 b.x)))"]),
    ("weights", &["(defn weights [] string (format \"{}\" [(@weigh (zero @Q)) (@weigh (zero @P)) (@weigh (.tail (zero @Q)))]))", "(defmacro weights [] `~(+ (@weigh (zero @Q)) (len (type-fields `@P))))", "(defn weights [] string (let [ps [(@P {:x 2}) (@P {:x 1})]] (sort ps) (format \"{ps}\")))"]),

    // Macros that use functions, types, constants and other macros.
    ("base", &["(defn base [] i64 10)", "(defn base [] i64 (i64 @n))", "(defn base [] f64 1.5)", "(defmacro base [] `20)", "(defn- base [] i64 (tuning/bonus))"]),
    ("literal", &["(defmacro literal [] `3)", "(defmacro literal [] `5)", "(defmacro literal [] `~(size-of @P))"]),
    ("helper", &["(defn helper [] Form `~(@base))", "(defn helper [] Form `(+ 1 (@base)))", "(defn helper [] Form `~(size-of @Q))", "(defn helper [] Form `~(+ 0 @late))", "(defn helper [] Form `nope)"]),
    ("baked", &["(defmacro baked [] (@helper))", "(defmacro baked [] `(len (zero (Array @n u8))))", "(defmacro baked [] `~(+ (@literal) (size-of @Q)))", "(defmacro baked [] `~(i32 @K.B))", "(defn baked [] i64 -1)"]),

    // Generated definitions.
    ("make-total", &["(defmacro make-total [] `(defn total [] string (format \"{}\" ~(@helper))))", "(defmacro make-total [] `(do (defn h# [] i64 ~(@literal)) (defn total [] i64 (h#))))", "(defmacro make-total [] `(do (defn total [] bool true) (defn spare [] i64 1)))", "(defmacro make-total [] `(do))"]),
    ("total", &["(@make-total)", "(do (@make-total))"]),
    ("make-record", &["(defmacro make-record [name] `(defstruct ~name [a (Array ~(@literal) u8)]))", "(defmacro make-record [name] `(defstruct ~name [b @P]))"]),
    ("R", &["(@make-record R)", "(defstruct R [c u16])"]),
    ("make-macro", &["(defmacro make-macro [name] `(defmacro ~name [made] (let [size (size-of @R)] `(defn ~made [] i64 ~size))))", "(defmacro make-macro [name] `(defmacro ~name [made] `(defn ~made [] i64 -2)))"]),
    ("made-macro", &["(@make-macro made-macro)"]),
    ("twice-made", &["(@made-macro twice-made)", "(defn twice-made [] i64 0)"]),
    ("maybe", &["(defmacro maybe [] `(do))", "(defmacro maybe [] `(defn abs [x i64] i64 77))"]),
    ("magnitude", &["(do (@maybe) (defn magnitude [] i64 (abs -4)))"]),
    ("unused", &["(defn unused [] () ())", "(defn unused [] i64 (@base))", "(defn unused [] i64 (spare))"]),
    ("scratch", SCRATCH),
    ("optional", &["(defn optional [] i64 0)", "(do (import extra \"extra.flan\") (defn optional [] i64 extra/value))"]),

    // State, which must outlast every edit.
    ("defcounter", &["(defmacro defcounter [name] `(do (defvar s# i64) (defn ~name [by i64] i64 (+= s# by) s#)))", "(defmacro defcounter [name] `(do (defn ~name [by i64] i64 (add# by)) (defvar t# i64) (defvar s# i64) (defn add# [by i64] i64 (+= t# 1) (+= s# by) s#)))"]),
    ("hits", &["(@defcounter hits)"]),
    ("misses", &["(@defcounter misses)"]),
    ("S", &["(defstruct S [n i64])", "(defstruct S [before u8 n i64])", "(defstruct S [n i64 after (Array @width i16)])"]),
    ("held", &["(defvar held @S)"]),
    ("size", &["(defn size [s (Ptr @S)] i64 (size-of @S))", "(defn size [s (Ptr @S)] i64 (- (size-of @S)))"]),
    ("named", &["(defvar named (Fn [(Ptr @S)] i64) @size)"]),
    ("anonymous", &["(defvar anonymous (Fn [@S] i64) (fn [s @S] i64 (size-of @S)))", "(defvar anonymous (Fn [@S] i64) (fn [s @S] i64 (+ @area (@literal))))"]),
    ("frame", &["(defn frame [] () (+= @held.n 0))", "(defn frame [] () (@size (addr @held)))"]),
    ("state", &["(defn state [] (Array 3 i64) (+= @held.n 1) [@held.n (@hits 2) (@misses 3)])"]),

    ("report", &["(defn report [] string (let [q (@make)]
         (format \"{}|{}|{}|{}|{}|{}|{}|{}|{}|{}|{}|{}|{}|{}|{}|{}|{}|{}|{}|{}\"
           (@weights) @m @label @area @late q.tail (@through q.p) (@baked) (@total) (@call @through) (size-of @E) @E.A
           (size-of @R) (@twice-made) (@magnitude) (@scratch) (@optional) tuning/level
           (@named (addr @held)) (@anonymous @held))))"]),
];
