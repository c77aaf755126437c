//! A program of any length, with its C twin (which needs `-fwrapv`).
//!
//! It is a run of units. Each has a struct, an enum, a global array, and seven functions whose
//! bodies are random: integer and float arithmetic, branches, loops, fields, indexing, a `match`
//! and calls into other units. As in a game, `main` is a loop of frames, each of which reaches every
//! function. It then prints one checksum.

use fastrand::Rng;

use super::twin::{Twin, TwinWriter, twin};

const INTEGER_OPERATORS: [(&str, &str); 7] = [
    ("+", "+"),
    ("+", "+"),
    ("-", "-"),
    ("*", "*"),
    ("bit-xor", "^"),
    ("bit-and", "&"),
    ("bit-or", "|"),
];
const FLOAT_OPERATORS: [(&str, &str); 3] = [("+", "+"), ("-", "-"), ("*", "*")];
const COMPARISONS: [(&str, &str); 5] =
    [("<", "<"), (">", ">"), ("<=", "<="), ("=", "=="), ("!=", "!=")];
const UNITS_IN_A_GROUP: usize = 40;
const FRAMES: usize = 10;

/// A program of at least `lines` lines.
pub fn program(lines: usize) -> Twin {
    let mut generator = Generator {
        out: TwinWriter::default(),
        random: Rng::with_seed(1),
        unit: 0,
        scope: Scope::default(),
    };
    generator.out.line(twin!(
        "; A generated program.",
        "int printf(const char *, ...); double sqrt(double);"
    ));
    while generator.out.lines < lines {
        generator.write_unit();
        generator.unit += 1;
    }
    generator.write_main();
    generator.out.text
}

/// What the function being written may use.
#[derive(Default)]
struct Scope {
    values: Vec<Twin>,
    places: Vec<Twin>,
    /// Only leaves are called from random code, which bounds the time that the program runs.
    may_call: bool,
    names: usize,
}

struct Generator {
    out: TwinWriter,
    random: Rng,
    unit: usize,
    scope: Scope,
}

impl Generator {
    fn write_unit(&mut self) {
        let n = self.unit;
        self.out.line(twin!(
            "(defstruct Item{n} [id i64 count i64 kind i32 flags u8 x f64 y f64])",
            "typedef struct {{ long id, count; int kind; unsigned char flags; double x, y; }} Item{n};"
        ));
        self.out.line(twin!(
            "(defenum Event{n} Idle (Move [amount i64]) (Trade [give i64 take i64]))",
            "typedef struct {{ int tag; long first, second; }} Event{n};"
        ));
        self.out.line(twin!("(defvar table{n} (Array 16 i64))", "static long table{n}[16];"));
        self.write_leaf();
        self.write_arithmetic();
        self.write_scan();
        self.write_update();
        self.write_weight();
        self.write_match();
        self.write_entry();
    }

    fn begin(&mut self, header: Twin, parameters: &[&str], may_call: bool) {
        self.out.open(header);
        self.scope = Scope {
            values: parameters.iter().map(Twin::same).collect(),
            may_call,
            ..Scope::default()
        };
    }

    /// Binds `total`, writes statements that change it, and returns it.
    fn body(&mut self, statements: impl FnOnce(&mut Self)) {
        self.bind("total");
        statements(self);
        let Twin { flan, c } = self.expression(1);
        self.out.line(twin!("(+ total {flan})", "return total + {c};"));
        self.out.close();
        self.out.close();
    }

    fn write_leaf(&mut self) {
        let n = self.unit;
        self.begin(
            twin!("(defn mix{n} [a i64 b i64] i64", "static long mix{n}(long a, long b) {{"),
            &["a", "b"],
            false,
        );
        self.body(|this| this.statements(1..3, 0));
    }

    fn write_arithmetic(&mut self) {
        let n = self.unit;
        let header = twin!(
            "(defn compute{n} [a i64 b i64 c i64] i64",
            "static long compute{n}(long a, long b, long c) {{"
        );
        self.begin(header, &["a", "b", "c"], true);
        self.body(|this| this.statements(3..8, 2));
    }

    fn write_scan(&mut self) {
        let n = self.unit;
        let header = twin!(
            "(defn scan{n} [xs [i64] key i64] i64",
            "static long scan{n}(long *xs, long size, long key) {{"
        );
        self.begin(header, &["key"], true);
        self.body(|this| {
            this.out.open(twin!("(dotimes [i (len xs)]", "for (long i = 0; i < size; i++) {{"));
            this.scoped(|this| {
                this.scope.values.push(Twin::same("i"));
                this.add_place(twin!("(at xs i)", "xs[i]"));
                this.statements(2..5, 1);
            });
        });
    }

    fn write_update(&mut self) {
        let n = self.unit;
        let header = twin!(
            "(defn update{n} [item (Ptr Item{n}) step i64] i64",
            "static long update{n}(Item{n} *item, long step) {{"
        );
        self.begin(header, &["step"], true);
        self.add_place(twin!("item.id", "item->id"));
        self.add_place(twin!("item.count", "item->count"));
        self.scope.values.push(twin!("(i64 item.kind)", "(long)item->kind"));
        self.scope.values.push(twin!("(i64 item.flags)", "(long)item->flags"));
        self.body(|this| {
            this.statements(2..6, 1);
            let Twin { flan, c } = this.expression(1);
            this.out.line(twin!("(set item.kind (i32 {flan}))", "item->kind = {c};"));
            this.out.line(twin!("(set item.flags (u8 total))", "item->flags = total;"));
        });
    }

    /// Floats start small and take few steps, so the result always fits an integer.
    fn write_weight(&mut self) {
        let n = self.unit;
        self.out.open(twin!(
            "(defn weight{n} [item Item{n} scale f64] f64",
            "static double weight{n}(Item{n} item, double scale) {{"
        ));
        let Twin { flan, c } = self.float(2);
        self.out.open(twin!("(let [sum {flan}]", "{{ double sum = {c};"));
        for _ in 0..self.random.usize(2..6) {
            let Twin { flan, c } = self.float(2);
            let line = match self.random.u8(0..3) {
                0 => twin!("(when (> sum scale) (-= sum {flan}))", "if (sum > scale) sum -= {c};"),
                _ => twin!("(+= sum {flan})", "sum += {c};"),
            };
            self.out.line(line);
        }
        self.out.line(twin!("(sqrt (+ (* sum sum) 1.0))", "return sqrt(sum * sum + 1.0);"));
        self.out.close();
        self.out.close();
    }

    fn write_match(&mut self) {
        let n = self.unit;
        let header = twin!(
            "(defn react{n} [event Event{n} state i64] i64",
            "static long react{n}(Event{n} event, long state) {{"
        );
        self.begin(header, &["state"], true);
        self.out.open(twin!("(match event", "switch (event.tag) {{"));
        let arms = [
            ("Idle", "case 0", vec![]),
            ("(Move amount)", "case 1", vec![twin!("amount", "event.first")]),
            (
                "(Trade give take)",
                "default",
                vec![twin!("give", "event.first"), twin!("take", "event.second")],
            ),
        ];
        for (pattern, label, fields) in arms {
            self.scope.values.truncate(1);
            self.scope.values.extend(fields);
            let Twin { flan, c } = self.expression(2);
            self.out.line(twin!("{pattern} {flan}", "{label}: return {c};"));
        }
        self.out.close();
        self.out.close();
    }

    fn write_entry(&mut self) {
        let n = self.unit;
        self.out.open(twin!("(defn unit{n} [seed i64] i64", "static long unit{n}(long seed) {{"));
        self.out.open(twin!(
            "(let [item (Item{n} seed 3 7 1 1.5 (f64 (% seed 7))) total (mix{n} seed {n})]",
            "{{ Item{n} item = {{seed, 3, 7, 1, 1.5, seed % 7}}; long total = mix{n}(seed, {n});"
        ));
        for Twin { flan, c } in [
            twin!("(compute{n} seed total 5)", "compute{n}(seed, total, 5)"),
            twin!("(scan{n} table{n} total)", "scan{n}(table{n}, 16, total)"),
            twin!("(update{n} item total)", "update{n}(&item, total)"),
            twin!("(i64 (weight{n} item 0.5))", "(long)weight{n}(item, 0.5)"),
            twin!(
                "(react{n} (Event{n}.Move total) seed)",
                "react{n}((Event{n}){{1, total}}, seed)"
            ),
            twin!(
                "(react{n} (Event{n}.Trade item.id 2) total)",
                "react{n}((Event{n}){{2, item.id, 2}}, total)"
            ),
        ] {
            self.out.line(twin!("(+= total {flan})", "total += {c};"));
        }
        self.out.line(twin!("(bit-xor total item.count)", "return total ^ item.count;"));
        self.out.close();
        self.out.close();
    }

    fn write_main(&mut self) {
        let groups = self.unit.div_ceil(UNITS_IN_A_GROUP);
        self.out.line(twin!("(defvar checksum i64)", "static long checksum;"));
        for group in 0..groups {
            self.out.open(twin!("(defn group{group} [] ()", "static void group{group}(void) {{"));
            for n in (group * UNITS_IN_A_GROUP..self.unit).take(UNITS_IN_A_GROUP) {
                self.out.line(twin!(
                    "(+= checksum (unit{n} checksum))",
                    "checksum += unit{n}(checksum);"
                ));
            }
            self.out.close();
        }
        self.out.open(twin!("(defn main [] ()", "int main(void) {{"));
        self.out.open(twin!("(dotimes [_ {FRAMES}]", "for (int i = 0; i < {FRAMES}; i++) {{"));
        for group in 0..groups {
            self.out.line(twin!("(group{group})", "group{group}();"));
        }
        self.out.close();
        self.out.line(twin!("(println checksum)", "printf(\"%ld\\n\", checksum);"));
        self.out.close();
    }

    fn add_place(&mut self, place: Twin) {
        self.scope.values.push(place.clone());
        self.scope.places.push(place);
    }

    /// Opens a `let`.
    fn bind(&mut self, name: &str) {
        let Twin { flan, c } = self.expression(2);
        self.out.open(twin!("(let [{name} {flan}]", "{{ long {name} = {c};"));
        self.add_place(Twin::same(name));
    }

    /// Writes the rest of an open block, closes it, and forgets the names that it added.
    fn scoped(&mut self, write: impl FnOnce(&mut Self)) {
        let (values, places) = (self.scope.values.len(), self.scope.places.len());
        write(self);
        self.out.close();
        self.scope.values.truncate(values);
        self.scope.places.truncate(places);
    }

    fn statements(&mut self, count: std::ops::Range<usize>, depth: u32) {
        for _ in 0..self.random.usize(count) {
            self.statement(depth);
        }
    }

    fn statement(&mut self, depth: u32) {
        self.scope.names += 1;
        let name = format!("v{}", self.scope.names);
        let kind = self.random.u8(0..if depth == 0 { 6 } else { 11 });
        match kind {
            0..=5 => self.assignment(kind),
            6 | 7 => {
                let Twin { flan, c } = self.condition();
                self.out.open(twin!("(when {flan}", "if {c} {{"));
                self.scoped(|this| this.statements(1..4, depth - 1));
            }
            8 => self.scoped(|this| {
                this.bind(&name);
                this.out.line(twin!("(+= total {name})", "total += {name};"));
                this.statements(1..3, depth - 1);
            }),
            9 => {
                let turns = self.random.u8(2..9);
                self.out.open(twin!(
                    "(dotimes [{name} {turns}]",
                    "for (long {name} = 0; {name} < {turns}; {name}++) {{"
                ));
                self.scoped(|this| {
                    this.scope.values.push(Twin::same(&name));
                    this.statements(1..4, depth - 1);
                });
            }
            _ => {
                let limit = self.random.u32(100..100_000);
                self.out.open(twin!("(while (> total {limit})", "while (total > {limit}) {{"));
                self.out.line(twin!("(set total (>> total 9))", "total >>= 9;"));
                self.out.close();
            }
        }
    }

    fn assignment(&mut self, kind: u8) {
        let Twin { flan: place, c: c_place } =
            self.scope.places[self.random.usize(..self.scope.places.len())].clone();
        let depth = self.random.u32(1..3);
        let Twin { flan, c } = self.expression(depth);
        let line = match kind {
            0 => twin!("(set {place} (bit-xor total {flan}))", "{c_place} = total ^ {c};"),
            1 => twin!("(-= {place} {flan})", "{c_place} -= {c};"),
            // A leaf writes no table, because C may evaluate operands in any order.
            2 if self.scope.may_call => {
                let n = self.unit;
                twin!(
                    "(set (at table{n} (bit-and total 15)) {flan})",
                    "table{n}[total & 15] = {c};"
                )
            }
            _ => twin!("(+= {place} {flan})", "{c_place} += {c};"),
        };
        self.out.line(line);
    }

    fn value(&mut self) -> Twin {
        self.scope.values[self.random.usize(..self.scope.values.len())].clone()
    }

    fn operand(&mut self, depth: u32) -> Twin {
        match self.random.u8(0..5) {
            0 | 1 => Twin::same(self.random.u32(1..1000)),
            _ => self.expression(depth),
        }
    }

    /// An `i64` that is never a bare literal, which C would make an `int`.
    fn expression(&mut self, depth: u32) -> Twin {
        let Some(depth) = depth.checked_sub(1) else { return self.value() };
        let left = if self.random.bool() { self.expression(depth) } else { self.value() };
        match self.random.u8(0..16) {
            0 => left.binary((">>", ">>"), Twin::same(self.random.u8(1..20))),
            1 => left.binary(("%", "%"), Twin::same(self.random.u8(3..100))),
            2 => {
                let (Twin { flan, c }, n) = (left, self.unit);
                twin!("(at table{n} (bit-and {flan} 15))", "table{n}[{c} & 15]")
            }
            3 => {
                let (test, other) = (self.comparison(), self.operand(0));
                Twin {
                    flan: format!("(if {} {} {})", test.flan, left.flan, other.flan),
                    c: format!("({} ? {} : {})", test.c, left.c, other.c),
                }
            }
            4 | 5 if self.scope.may_call && self.unit > 0 => {
                let callee = format!("mix{}", self.random.usize(..self.unit));
                Twin::call(&callee, &[self.value(), self.operand(0)])
            }
            _ => left.binary(
                INTEGER_OPERATORS[self.random.usize(..INTEGER_OPERATORS.len())],
                self.operand(depth),
            ),
        }
    }

    fn comparison(&mut self) -> Twin {
        let (left, mut right) = (self.value(), self.operand(0));
        // A value compared with itself would fold away, and take its branch with it.
        while right.flan == left.flan {
            right = self.operand(0);
        }
        left.binary(COMPARISONS[self.random.usize(..COMPARISONS.len())], right)
    }

    fn condition(&mut self) -> Twin {
        match self.random.u8(0..5) {
            0 => self.comparison().binary(("and", "&&"), self.comparison()),
            1 => self.comparison().binary(("or", "||"), self.comparison()),
            _ => self.comparison(),
        }
    }

    fn float(&mut self, depth: u32) -> Twin {
        if depth > 0 && self.random.u8(0..4) > 0 {
            let operator = FLOAT_OPERATORS[self.random.usize(..FLOAT_OPERATORS.len())];
            return self.float(depth - 1).binary(operator, self.float(depth - 1));
        }
        match self.random.usize(0..4) {
            3 => Twin::same(format!("{}.25", self.random.u8(0..9))),
            index => Twin::same(["item.x", "item.y", "scale"][index]),
        }
    }
}
