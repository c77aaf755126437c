//! The Flan way to write what people bring from Clojure, Common Lisp, Scheme and C.

use flan_syntax::{Bump, Edit, Form, Hint, Kind, Name, Piece, Position, Reader, Source, outline};

use super::reshaping::{
    case_as_match, cond_unbracketed, let_in_vector, listed_bindings, try_as_handlers,
};
use super::written::{Path, head, shown};
use crate::DefKind;
use crate::program::is_never_a_macro_call;

/// The names that have it, with spaces between, then the advice, then the rewrites to try in turn.
type Habit = (&'static str, &'static str, &'static [Rewrite]);

/// A pattern for a list's arguments, and what to write in place of the list.
///
/// `$x` stands for any form but a keyword, and `$x...` for one or more. `$name`, `$int` and `$text` fit only a
/// symbol, an integer and a string. A rewrite must keep the meaning that the other language gives.
type Rewrite = (&'static str, &'static str);

pub(super) const COMMENT: &str = "a comment starts with `;`, and `#_` drops the next form";
const DEFINE_GLOBAL: &str =
    "define a global with `defvar` or `defconst`, and a function with `defn`";

#[rustfmt::skip]
const AT_TOP_LEVEL: &[Habit] = &[
    ("def define defparameter defonce", DEFINE_GLOBAL, &[
        ("$name $value", "(defvar $name $value)"),
        ("$name $text $value", "(defvar $name $text $value)"),
    ]),
    ("defconstant", "write (defconst name value)", &[("$name $value", "(defconst $name $value)")]),
    ("defun func", "write (defn name [parameter Type ...] ResultType body...)", &[
        ("$name [] $rest...", "(defn $name [] $rest...)"),
        ("$name [$parameters...] $rest...", "(defn $name [$parameters...] $rest...)"),
        ("main () $body...", "(defn main [] () $body...)"),
    ]),
    ("defrecord defclass struct define-condition", "write (defstruct Name [field Type ...])", &[]),
    ("defmulti defprotocol extend-type extend-protocol", "write (defgeneric name [x $t] Result), and a `defmethod` for each type", &[]),
    ("ns in-package defpackage module", r#"a file is a module, with no name to declare; use another with (import alias "path")"#, &[
        ("$only", ""),
    ]),
    ("require use include load load-file use-package", r#"use another file with (import alias "path")"#, &[]),
    ("declare declaim", "definitions can be in any order, so none needs declaring", &[("$any...", "")]),
];

#[rustfmt::skip]
const IN_CODE: &[Habit] = &[
    ("comment", "leave a form out with `#_` before it", &[("$any...", "#_(comment $any...)")]),
    ("def define defparameter", "bind a local with `let`, or define a global at the top level with `defvar`", &[]),
    ("let* letrec binding", "write (let [name value ...] body...), which binds in turn", &[]),
    ("letfn flet labels", "name a function with (let [f (fn [x i64] ...)] ...); one that calls itself needs `defn`", &[]),
    ("lambda", "write (fn [x i64] body...)", &[
        ("() $body...", "(fn [] $body...)"),
        ("($parameters...) $body...", "(fn [$parameters...] $body...)"),
    ]),
    ("funcall", "call a function value directly, as in (f x)", &[("$call...", "($call...)")]),
    ("apply", "a call has a fixed number of arguments; go through a sequence with `reduce`, `sum` or `each`", &[
        ("+ $xs", "(sum $xs)"),
        ("str $xs", r#"(join $xs "")"#),
    ]),
    ("partial comp complement constantly", "write the function out, as in (fn [x] (f a x))", &[]),
    ("progn begin", "write (do ...)", &[("$body...", "(do $body...)")]),
    ("when-not", "write `unless`", &[("$rest...", "(unless $rest...)")]),
    ("if-not", "write (if (not test) ...)", &[("$test $rest...", "(if (not $test) $rest...)")]),
    ("if-some", "write `if-let`", &[("$rest...", "(if-let $rest...)")]),
    ("when-some", "write `when-let`", &[("$rest...", "(when-let $rest...)")]),
    ("case ecase switch condp", "write (match value pattern result ... _ default)", &[]),
    ("typecase etypecase instance? typep", "tell variants apart with `match`, and types with `type-case`", &[]),
    ("doseq foreach dolist for-each run! mapc", "write (each [x sequence] body...)", &[
        ("[$i (range $n)] $body...", "(dotimes [$i $n] $body...)"),
        ("[$i (range $from $bounds...)] $body...", "(for [$i $from $bounds...] $body...)"),
        ("[$x $xs] $body...", "(each [$x $xs] $body...)"),
        ("[$x $xs :when $test] $body...", "(each [$x $xs] (when $test $body...))"),
        ("[$x $xs $y $ys] $body...", "(doseq [$x $xs] (doseq [$y $ys] $body...))"),
        ("($name $xs) $body...", "(each [$name $xs] $body...)"),
    ]),
    ("range", "count with (dotimes [i n] ...) or (for [i from to] ...)", &[]),
    ("loop recur", "loop with (while true ...) and `break`, or with `dotimes`, `for` or `each`", &[]),
    ("return-from", "leave a function with (return value), and a loop with (break)", &[]),
    ("try catch finally ignore-errors", "write (handler-case form (ConditionType [c] ...)), where `_` takes any error; `defer` runs code however a body is left", &[]),
    ("unwind-protect with-open", "`defer` runs code however a body is left", &[
        ("$form $last...", "(do (defer $last...) $form)"),
    ]),
    ("throw raise", "write (error (Oops ...)), with any struct", &[("$c", "(error $c)")]),
    ("ex-info make-condition", "a condition is a value of any struct: (error (Oops ...))", &[]),
    ("set! setf setq reset! vreset!", "write (set place value)", &[("$place $value", "(set $place $value)")]),
    ("swap! vswap!", "write (update place function arguments...)", &[("$rest...", "(update $rest...)")]),
    ("atom volatile! ref", "any local or `defvar` can be changed with `set`; threads share an Atomic, from std:thread", &[]),
    ("incf inc! ++", "write (+= place 1)", &[("$place", "(+= $place 1)"), ("$place $n", "(+= $place $n)")]),
    ("decf dec! --", "write (-= place 1)", &[("$place", "(-= $place 1)"), ("$place $n", "(-= $place $n)")]),
    ("nth", "write (at sequence index)", &[("$int $xs", "(at $xs $int)"), ("$xs $i", "(at $xs $i)")]),
    ("aref aget elt svref vector-ref char-at", "write (at sequence index)", &[("$xs $indices...", "(at $xs $indices...)")]),
    ("aset vector-set!", "write (set (at sequence index) value)", &[("$xs $i $x", "(set (at $xs $i) $x)")]),
    ("count length size strlen alength", "write (len sequence)", &[("$xs", "(len $xs)")]),
    ("car", "write (at sequence 0), or `first` for an Option", &[("$xs", "(at $xs 0)")]),
    ("second cadr", "write (at sequence 1)", &[("$xs", "(at $xs 1)")]),
    ("rest cdr next", "write (slice sequence 1)", &[("$xs", "(slice $xs 1)")]),
    ("subs subvec subseq substring", "write (slice sequence from to)", &[("$rest...", "(slice $rest...)")]),
    ("take drop", "write (slice sequence from to), whose bounds must be in range", &[]),
    ("list vector", "an Array is written [a b c], and (vec [a b c]) can grow", &[("$items...", "[$items...]")]),
    ("conj cons append into concat", "a Vec is changed in place: add to it with `push` or `extend`; join strings with `str`", &[]),
    ("assoc dissoc assoc-in update-in", "values are changed in place: a Map with `put` and `remove`, and a field with `set`", &[]),
    ("hash-map make-hash-table hash-set", "an empty Map is (zero (Map Key Value))", &[]),
    ("gethash", "write (get map key), which gives an Option", &[("$key $map", "(get $map $key)")]),
    (". ..", "a field is read as x.field or (.field x), and a function is called as (f x)", &[]),
    ("get-in", "a field is read as a.b.c, and an element as (at grid i j)", &[]),
    ("vals", "write `values`", &[("$map", "(values $map)")]),
    ("mapcar mapv", "write `map`", &[("$f $xs", "(map $f $xs)")]),
    ("filterv remove-if-not", "write `filter`", &[("$f $xs", "(filter $f $xs)")]),
    ("every? every", "write (all? sequence test?)", &[("$f $xs", "(all? $xs $f)")]),
    ("some", "write (any? sequence test?); an Option is made with `Some`", &[("$f $xs", "(any? $xs $f)"), ("$x", "(Some $x)")]),
    ("seq not-empty", "write (not (empty? sequence))", &[]),
    ("nil? null null?", "write (= pointer nil), (none? option) or (empty? sequence)", &[]),
    ("== eq eql equal equalp eq? equal? string=", "equality is `=`", &[("$rest...", "(= $rest...)")]),
    ("not= <>", "inequality is `!=`", &[("$rest...", "(!= $rest...)")]),
    ("&&", "write `and`", &[("$rest...", "(and $rest...)")]),
    ("||", "write `or`", &[("$rest...", "(or $rest...)")]),
    ("!", "write `not`", &[("$x", "(not $x)")]),
    ("zerop", "write `zero?`", &[("$x", "(zero? $x)")]),
    ("evenp", "write `even?`", &[("$x", "(even? $x)")]),
    ("oddp", "write `odd?`", &[("$x", "(odd? $x)")]),
    ("quot quotient", "`/` of integers gives the quotient", &[("$a $b", "(/ $a $b)")]),
    ("rem remainder", "the remainder is `%`", &[("$a $b", "(% $a $b)")]),
    ("expt **", "write `pow`, which takes floats", &[("$a $b", "(pow $a $b)")]),
    ("bit-shift-left", "write `<<`", &[("$a $b", "(<< $a $b)")]),
    ("bit-shift-right", "write `>>`", &[("$a $b", "(>> $a $b)")]),
    ("logand", "write `bit-and`", &[("$rest...", "(bit-and $rest...)")]),
    ("logior", "write `bit-or`", &[("$rest...", "(bit-or $rest...)")]),
    ("logxor", "write `bit-xor`", &[("$rest...", "(bit-xor $rest...)")]),
    ("int long truncate", "convert with the name of a type, from i8 to i64 or u8 to u64", &[("$x", "(i64 $x)")]),
    ("float double", "convert with (f64 x) or (f32 x)", &[("$x", "(f64 $x)")]),
    ("rand random", "write (rand-float), or (rand-int below)", &[("", "(rand-float)")]),
    ("prn write-line", "write `println`", &[("$rest...", "(println $rest...)")]),
    ("pr princ display", "write `print`", &[("$rest...", "(print $rest...)")]),
    ("newline terpri", "write (println)", &[("", "(println)")]),
    ("string-append", "write `str`", &[("$rest...", "(str $rest...)")]),
    ("rand-nth", "write (at sequence (rand-int (len sequence)))", &[("$name", "(at $name (rand-int (len $name)))")]),
    ("is check expect should", "a test checks with (assert test)", &[("$test", "(assert $test)"), ("$test $text", "(assert $test $text)")]),
    ("assert-eq assert-equal assert=", "write (assert (= a b)), which shows both values if it fails in a test", &[
        ("$a $b", "(assert (= $a $b))"),
    ]),
    ("testing", "a test has no sections: write another `deftest`, or give `assert` a reason", &[("$text $body...", "(do $body...)")]),
    ("parse-long parse-integer", "write `parse-int`, which gives an Option", &[]),
    ("slurp", "write `read-file`", &[("$path", "(read-file $path)")]),
    ("spit", "write `write-file`", &[("$path $content", "(write-file $path $content)")]),
    ("sizeof", "write (size-of Type)", &[("$type", "(size-of $type)")]),
    ("malloc", "write (new value), or (alloc Type count)", &[]),
    ("calloc make-array make-vector repeat", "an Array of zeros is (zero (Array count Type)), and `fill` gives it another value; a Vec has `resize`", &[]),
    ("realloc", "a Vec grows by itself, with `push` or `resize`", &[]),
    ("memcpy memmove", "write (copy to from), with slices; `set` copies a struct or an Array whole", &[]),
    ("memset", "write (fill sequence value), or (set place (zero Type))", &[]),
    ("strcmp strncmp", "strings compare with `=` and `<`", &[]),
    ("strcat strcpy strdup", "(str a b ...) makes a new string", &[]),
    ("sprintf snprintf", r#"(format "{}" value) makes a new string"#, &[]),
    ("fprintf", "`eprintf` prints to the standard error, and `write-file` to a file", &[]),
    ("puts", "write `println`", &[("$x", "(println $x)")]),
    ("atoi atol strtol", "write `parse-int`, which gives an Option", &[]),
    ("atof strtod parse-double", "write `parse-float`, which gives an Option", &[]),
    ("&", "the bits of both are (bit-and a b), and an address is (addr place)", &[("$place", "(addr $place)"), ("$rest...", "(bit-and $rest...)")]),
    ("|", "write `bit-or`", &[("$rest...", "(bit-or $rest...)")]),
    ("^", "write `bit-xor`, or `pow` for a power", &[]),
    ("goto", "leave a loop with `break` or `continue`, which can name it; `defer` cleans up", &[]),
    ("identity", "write (fn [x] x); the identity matrix is in std:math", &[("$x", "$x")]),
    ("some-> some->>", "take each Option apart with `if-let` or `when-let`", &[]),
    ("cond-> cond->> as-> doto", "name the value with `let`, and change it with `set`; only `->` and `->>` thread one", &[]),
    ("map-indexed keep-indexed", "(each [i x sequence] ...) gives each index too", &[]),
    ("frequencies group-by zipmap distinct", "fill a Map in a loop, with `put` or `entry`", &[]),
    ("multiple-value-bind destructuring-bind", "give a (tuple a b), and take it apart with (let [[a b] value] ...)", &[]),
    ("quote", "a form is quoted with a ` before it", &[]),
];

/// Forms that Flan has, in the shapes that they have elsewhere.
#[rustfmt::skip]
const MISSHAPEN: &[Habit] = &[
    ("let", "a local has its value's type; to state one, write (the Type value)", &[
        ("[$name $type $int] $body...", "(let [$name (the $type $int)] $body...)"),
    ]),
    ("dotimes", "write (dotimes [i count] body...)", &[("($i $n) $body...", "(dotimes [$i $n] $body...)")]),
    ("format", "`format` gives a string, and `printf` prints; neither takes a destination", &[
        ("t $rest...", "(printf $rest...)"),
        ("nil $rest...", "(format $rest...)"),
    ]),
    ("get", "`get` gives an Option, and `unwrap-or` a default for that", &[
        ("$map $key $default", "(unwrap-or (get $map $key) $default)"),
    ]),
    ("for", FOR_COUNTS, &[
        ("[$i (range $n)] $body...", "(dotimes [$i $n] $body...)"),
        ("[$i (range $from $bounds...)] $body...", "(for [$i $from $bounds...] $body...)"),
        ("[$x $xs] $body...", "(each [$x $xs] $body...)"),
    ]),
];

const FOR_COUNTS: &str = "`for` counts, as in (for [i from to] ...); visit elements with `each`, or collect results with `map`";

/// Clojure's `for`, where its value may be used.
const FOR_WITH_VALUE: Habit =
    ("for", FOR_COUNTS, &[("[$name $xs] $body", "(map (fn [$name] $body) $xs)")]);

/// Names for types and for values, each with the advice and the name that Flan has.
type Renaming = (&'static str, &'static str, &'static str);

const TYPES: &[Renaming] = &[
    ("str String", "the type of text is `string`", "string"),
    (
        "int long Int Long Integer integer fixnum",
        "the integer types are i8 to i64 and u8 to u64",
        "i64",
    ),
    ("usize size_t", "lengths and indices are i64", "i64"),
    ("float double Float Double", "the float types are f32 and f64", "f64"),
    ("char byte", "a byte is a u8", "u8"),
    ("boolean Boolean", "the type of `true` and `false` is `bool`", "bool"),
    ("void Void Unit unit", "the type of nothing is ()", "()"),
];

const VALUES: &[Renaming] = &[
    ("null NULL nullptr", "the pointer to nothing is `nil`", "nil"),
    ("True", "the values of a `bool` are `true` and `false`", "true"),
    ("False", "the values of a `bool` are `true` and `false`", "false"),
    ("else", "the last arm of `cond` starts with `:else`", ":else"),
];

const AT_TOP_LEVEL_ONLY: &str = "a definition goes at the top level, as `defn`, `defvar` and their like; is a `)` missing above?";

fn find<'h>(habits: &'h [Habit], name: &str) -> Option<&'h Habit> {
    habits.iter().find(|(names, ..)| names.split(' ').any(|known| known == name))
}

/// What to write in place of a name that other languages have.
pub fn habit_advice(name: &str) -> Option<&'static str> {
    find(AT_TOP_LEVEL, name).or_else(|| find(IN_CODE, name)).map(|habit| habit.1)
}

pub(super) fn for_type(name: Name) -> Option<Hint> {
    renamed(TYPES, name)
}

pub(super) fn for_value(name: Name) -> Option<Hint> {
    // It is as likely to be a variable that was never bound.
    let truth = || "bind it with `let`; the values of a `bool` are `true` and `false`".into();
    renamed(VALUES, name).or_else(|| (name.text() == "t").then(truth))
}

fn renamed(names: &[Renaming], name: Name) -> Option<Hint> {
    let is_it = |(names, ..): &&Renaming| names.split(' ').any(|known| known == name.text());
    let &(_, advice, meant) = names.iter().find(is_it)?;
    let edits = vec![Edit::Respell(name, meant.into())];
    Some(Hint::from(advice).with_fix(format!("Write `{meant}`"), Some(edits)))
}

/// For a top-level form whose head is unknown.
pub(crate) fn for_top_level(form: &Form<'_>) -> Option<Hint> {
    if form.symbol().is_some_and(|it| it.text().starts_with("//") || it.text().starts_with("/*")) {
        return Some(COMMENT.into());
    }
    find(AT_TOP_LEVEL, head(form)).map(|habit| follow(habit, form)).or_else(|| for_list(form))
}

/// For a list that has the wrong shape for its head.
pub(crate) fn for_misshapen(path: &Path<'_>) -> Option<Hint> {
    let form = path.form();
    if head(form) == "for" && !path.is_statement() {
        let binding = form.list()?.get(1).and_then(Form::vector).unwrap_or_default();
        return Some(match binding.iter().any(|it| head(it) == "range") {
            true => "`for` gives no value: count with `dotimes`, and `push` each result onto a Vec"
                .into(),
            false => follow(&FOR_WITH_VALUE, form),
        });
    }
    // With no value left over, nothing would point out the directives later.
    if let ("format", Some([_, destination, text])) = (head(form), form.list())
        && ["t", "nil"].iter().any(|name| destination.is_symbol(name))
        && text.string().is_some_and(|text| text.contains(&b'~'))
    {
        return Some(r"write `print` or `println`, with no destination; \n is ~%".into());
    }
    if head(form) == "cond" {
        let hint =
            Hint::from("the arms of `cond` have no brackets: (cond test result ... :else result)");
        return Some(hint.with_fix(
            "Take the arms out of their brackets",
            Some(cond_unbracketed(form.list()?)?),
        ));
    }
    if let Some(bindings) = listed_bindings(form).filter(|_| head(form) == "let") {
        let hint = Hint::from(
            "a `let` has names and values in one vector, and binds them in turn: (let [x 1 y 2] body...)",
        );
        return Some(hint.with_fix("Write a vector", let_in_vector(form, &bindings)));
    }
    let habits = MISSHAPEN.iter().filter(|habit| habit.0 == head(form));
    habits.map(|habit| follow(habit, form)).find(|hint| !hint.fixes.is_empty())
}

/// For `(:x p)`.
pub(crate) fn for_keyword_call(form: &Form<'_>) -> Option<Hint> {
    let [Form { kind: Kind::Keyword(field), .. }, whole] = form.list()? else { return None };
    Some(field_read(form, whole, *field))
}

/// For Clojure's `(. p x)` and `(. p -x)`.
fn for_dot(form: &Form<'_>) -> Option<Hint> {
    let [_, whole, field] = form.list()? else { return None };
    let field = field.symbol().or(field.keyword())?.text();
    Some(field_read(form, whole, Name::new(field.strip_prefix('-').unwrap_or(field))))
}

/// For a `form` that is meant to read a field of `whole`.
pub(crate) fn field_read(form: &Form<'_>, whole: &Form<'_>, field: Name) -> Hint {
    let written = Piece::Forms(whole.span.position, whole.span.position);
    let (pieces, result) = match whole.symbol() {
        Some(name) => (vec![written, Piece::Text(format!(".{field}"))], format!("{name}.{field}")),
        None => (
            vec![Piece::Text(format!("(.{field} ")), written, Piece::Text(")".into())],
            format!("(.{field} {})", shown(whole)),
        ),
    };
    let edits = vec![Edit::Replace(form.span.position, pieces)];
    let hint = Hint::from(format!("to read a field, write {result}"));
    hint.with_fix(format!("Write {result}"), Some(edits))
}

/// For a list in a body whose head is unknown.
pub(super) fn for_list(form: &Form<'_>) -> Option<Hint> {
    let name = head(form);
    match find(IN_CODE, name) {
        Some(habit) if matches!(name, "case" | "ecase") => {
            Some(Hint::from(habit.1).with_fix("Write `match`", case_as_match(form.list()?)))
        }
        Some(_)
            if name == "."
                && let Some(hint) = for_dot(form) =>
        {
            Some(hint)
        }
        Some(habit) if name == "try" => {
            Some(Hint::from(habit.1).with_fix("Write it the Flan way", try_as_handlers(form)))
        }
        Some(habit) if name == "let*" => {
            let edits = listed_bindings(form).and_then(|bindings| let_in_vector(form, &bindings));
            Some(Hint::from(habit.1).with_fix("Write `let`", edits))
        }
        Some(habit) => Some(follow(habit, form)),
        None if is_never_a_macro_call(form) || DefKind::of_head(Name::new(name)).is_some() => {
            Some(AT_TOP_LEVEL_ONLY.into())
        }
        None => habit_advice(name).map(Hint::from),
    }
}

fn follow(&(_, advice, rewrites): &Habit, form: &Form<'_>) -> Hint {
    let (arena, arguments) = (Bump::new(), &form.list().expect("it has a head")[1..]);
    for &(pattern, replacement) in rewrites {
        let source = Source::new(String::new(), format!("({pattern})"), Position::NONE);
        let extent = outline(&source, &mut Vec::new())[0];
        let pattern = Reader::new(&source, extent, &arena).whole().expect("a pattern reads");
        let mut bound = Vec::new();
        if fits(pattern.list().expect("it was put in brackets"), arguments, &mut bound) {
            let title: String = match replacement.trim_start_matches('(').split([' ', ')']).next() {
                Some("") => "Remove it".into(),
                Some(head) if !head.contains(['$', '#']) => format!("Write `{head}`"),
                _ => "Write it the Flan way".into(),
            };
            return Hint::from(advice)
                .with_fix(title, Some(vec![filled(replacement, &bound, form)]));
        }
    }
    advice.into()
}

type Captures<'a> = Vec<(Name, &'a [Form<'a>])>;

fn fits<'a>(patterns: &[Form<'_>], forms: &'a [Form<'a>], bound: &mut Captures<'a>) -> bool {
    let ([pattern, later_patterns @ ..], [form, later @ ..]) = (patterns, forms) else {
        return patterns.is_empty() && forms.is_empty();
    };
    let is_fit = match (pattern.kind, form.kind) {
        (Kind::Symbol(name), _) if name.text().ends_with("...") => {
            bound.push((name, forms));
            return true;
        }
        (Kind::Symbol(name), kind) if name.text().starts_with('$') => {
            bound.push((name, &forms[..1]));
            match name.text() {
                "$name" => matches!(kind, Kind::Symbol(_)),
                "$int" => matches!(kind, Kind::Int(_)),
                "$text" => matches!(kind, Kind::Str(_)),
                _ => !matches!(kind, Kind::Keyword(_)),
            }
        }
        (Kind::List(patterns), Kind::List(forms))
        | (Kind::Vector(patterns), Kind::Vector(forms)) => fits(patterns, forms, bound),
        _ => pattern.same_as(form),
    };
    is_fit && fits(later_patterns, later, bound)
}

/// Replaces `form` by `template`, with the forms that its variables stand for.
pub(super) fn filled(template: &str, bound: &[(Name, &[Form<'_>])], form: &Form<'_>) -> Edit {
    let position = form.span.position;
    let (mut pieces, mut rest) = (Vec::new(), template);
    while let Some(start) = rest.find('$') {
        let starts_here = bound.iter().filter(|(name, _)| rest[start..].starts_with(name.text()));
        let (name, forms) =
            starts_here.max_by_key(|(name, _)| name.text().len()).expect("the pattern binds it");
        pieces.push(Piece::Text(rest[..start].into()));
        pieces.push(Piece::Forms(forms[0].span.position, forms[forms.len() - 1].span.position));
        rest = &rest[start + name.text().len()..];
    }
    pieces.push(Piece::Text(rest.into()));
    if template.is_empty() {
        Edit::Remove(position, position)
    } else {
        Edit::Replace(position, pieces)
    }
}
