//! Programs that are large in one way, each with the output that it must print.

use std::path::{Path, PathBuf};
use std::{fs, io};

pub struct Shape {
    pub name: &'static str,
    pub size: usize,
    pub generate: fn(usize) -> Program,
}

pub const ALL: &[Shape] = &[
    Shape { name: "long-function", size: 50_000, generate: long_function },
    Shape { name: "many-locals", size: 10_000, generate: many_locals },
    Shape { name: "integer-match", size: 5_000, generate: integer_match },
    Shape { name: "enum-match", size: 5_000, generate: enum_match },
    Shape { name: "array-literal", size: 1 << 20, generate: array_literal },
    Shape { name: "many-imports", size: 1_000, generate: many_imports },
    Shape { name: "global-chain", size: 5_000, generate: global_chain },
    Shape { name: "call-chain", size: 5_000, generate: call_chain },
    Shape { name: "generic-instances", size: 250, generate: generic_instances },
    Shape { name: "macro-uses", size: 10_000, generate: macro_uses },
];

pub struct Program {
    pub main: String,
    /// The text of `module0.flan`, `module1.flan` and so on.
    modules: Vec<String>,
    pub output: String,
}

impl Program {
    /// A program whose `main` prints `expression`, which may use `seed`: 0, but not to the
    /// optimiser.
    fn new(definitions: String, expression: &str, value: usize) -> Self {
        let main = format!(
            "{definitions}\n(defn main [] ()\n  (let [seed (len (args))]\n    (println {expression})))\n"
        );
        Self { main, modules: Vec::new(), output: format!("{value}\n") }
    }

    /// Writes its files, and returns the path of the main one.
    pub fn write(&self, directory: &Path) -> io::Result<PathBuf> {
        for (index, module) in self.modules.iter().enumerate() {
            fs::write(directory.join(format!("module{index}.flan")), module)?;
        }
        let path = directory.join("main.flan");
        fs::write(&path, &self.main)?;
        Ok(path)
    }
}

fn lines(count: usize, line: impl FnMut(usize) -> String) -> String {
    (0..count).map(line).collect::<Vec<_>>().join("\n")
}

/// The sum of the numbers below `count`.
fn triangle(count: usize) -> usize {
    count * (count - 1) / 2
}

fn long_function(size: usize) -> Program {
    let (mut a, mut b) = (0, 1);
    let body = lines(size, |n| match n % 3 {
        0 => {
            a = (a * 3 + b) & 0xFFFF;
            "(set a (bit-and (+ (* a 3) b) 0xFFFF))".to_owned()
        }
        1 => {
            b += if a > n % 0xFFFF { 1 } else { 0 };
            format!("(when (> a {}) (+= b 1))", n % 0xFFFF)
        }
        _ => {
            b ^= a + n;
            format!("(set b (bit-xor b (+ a {n})))")
        }
    });
    Program::new(
        format!("(defn long [seed i64] i64 (let [a seed b 1]\n{body}\n(+ a b)))"),
        "(long seed)",
        a + b,
    )
}

/// Every local is live across a call and a branch.
fn many_locals(size: usize) -> Program {
    let bindings = lines(size, |n| format!("v{n} (+ (at source 0) {n})"));
    let uses = lines(size, |n| format!("(when (>= v{n} seed) (+= total v{n}))"));
    let function = format!(
        "(defn wide [seed i64] i64 (let [source (alloc i64 1) total 0\n{bindings}]\n(free source)\n{uses}\ntotal))"
    );
    Program::new(function, "(wide seed)", triangle(size))
}

fn integer_match(size: usize) -> Program {
    let arms = lines(size, |n| format!("{} (+ key {n})", n * 3));
    let sum = format!("(let [total seed] (dotimes [i {size}] (+= total (choose (* i 3)))) total)");
    Program::new(
        format!("(defn choose [key i64] i64 (match key\n{arms}\n_ -1))"),
        &sum,
        4 * triangle(size),
    )
}

fn enum_match(size: usize) -> Program {
    let variants = lines(size, |n| format!("(V{n} [value i64])"));
    let arms = lines(size, |n| format!("(V{n} value) (+ value {n})"));
    let definitions =
        format!("(defenum Wide\n{variants})\n(defn choose [wide Wide] i64 (match wide\n{arms}))");
    Program::new(definitions, &format!("(choose (Wide.V{} seed))", size - 1), size - 1)
}

fn array_literal(size: usize) -> Program {
    let byte = |n: usize| n * 7 % 251;
    let rows = lines(size / 32, |row| {
        (0..32).map(|n| byte(row * 32 + n).to_string()).collect::<Vec<_>>().join(" ")
    });
    let sum = "(let [total seed] (each [byte data] (+= total (i64 byte))) total)";
    Program::new(
        format!("(defvar data (Array {size} u8) [\n{rows}])"),
        sum,
        (0..size).map(byte).sum(),
    )
}

fn many_imports(size: usize) -> Program {
    let imports = lines(size, |n| format!("(import m{n} \"module{n}.flan\")"));
    let sum = format!(
        "(let [total 0]\n{}\ntotal)",
        lines(size, |n| format!("(+= total (m{n}/offset seed))"))
    );
    let module = |n| format!("(defn- own [] i64 {n})\n(defn offset [x i64] i64 (+ x (own)))\n");
    Program {
        modules: (0..size).map(module).collect(),
        ..Program::new(imports, &sum, triangle(size))
    }
}

/// Each initialiser needs the global that is written after it.
fn global_chain(size: usize) -> Program {
    let globals = lines(size, |n| format!("(defvar g{n} i64 (+ g{} 1))", n + 1));
    Program::new(format!("{globals}\n(defvar g{size} i64 (len (args)))"), "(+ seed g0)", size)
}

/// Each function is small enough to inline into the one before it.
fn call_chain(size: usize) -> Program {
    let functions = lines(size, |n| format!("(defn f{n} [x i64] i64 (+ (f{} x) 1))", n + 1));
    Program::new(format!("{functions}\n(defn f{size} [x i64] i64 x)"), "(f0 seed)", size)
}

/// Each struct gets its own Vec, Map and generic functions.
fn generic_instances(size: usize) -> Program {
    let shared = "(defstruct (Pair $a $b) [first $a second $b])
(defn flip [pair (Pair $a $b)] (Pair $b $a) (Pair pair.second pair.first))
(defn through-vec [x $t] $t (let [v (zero (Vec $t))] (defer (free v)) (push v x) (unwrap (pop v))))
(defn through-map [x $t] $t (let [m (zero (Map i64 $t))] (defer (free m)) (put m 1 x) (unwrap (get m 1))))";
    let units = lines(size, |n| {
        format!(
            "(defstruct S{n} [id i64 weight f32])
(defn use{n} [seed i64] i64 (.id (through-map (through-vec (.second (flip (Pair (S{n} (+ seed {n}) 1.0) true)))))))"
        )
    });
    let sum =
        format!("(let [total 0]\n{}\ntotal)", lines(size, |n| format!("(+= total (use{n} seed))")));
    Program::new(format!("{shared}\n{units}"), &sum, triangle(size))
}

/// One macro for every 50 uses, of four kinds. A use of macro `n` adds `n` to `total`.
pub fn macro_uses(size: usize) -> Program {
    let count = size / 50;
    let helper = "(defn plus [a Form b i64] Form `(+ ~a ~b))";
    let macros = lines(count, |n| match n % 4 {
        0 => format!("(defmacro m{n} [place x] `(+= ~place (+ ~x {n})))"),
        1 => format!(
            "(defmacro m{n} [place x] `(let [t# ~x] (when (>= t# 0) (+= ~place (+ t# {n})))))"
        ),
        2 => format!("(defmacro m{n} [place & xs] `(set ~place (+ ~place ~@xs {n})))"),
        _ => format!(
            "(defmacro m{n} [place x] (match (view x) (Int _) x _ `(+= ~place ~(plus x {n}))))"
        ),
    });
    let functions = lines(count, |n| {
        let uses = lines(50, |turn| format!("  (m{} total seed)", (n + turn * 7) % count));
        format!("(defn user{n} [seed i64] i64 (let [total 0]\n{uses}\n  total))")
    });
    let sum = format!(
        "(let [total 0]\n{}\ntotal)",
        lines(count, |n| format!("(+= total (user{n} seed))"))
    );
    Program::new(format!("{helper}\n{macros}\n{functions}"), &sum, 50 * triangle(count))
}
