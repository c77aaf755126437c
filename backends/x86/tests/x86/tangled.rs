//! Random functions whose loops are left and restarted from any depth, and whose values die at
//! odd times. They reach the allocator's revisions of loop headers, which tidy loops do not.
//!
//! A function is a tree of statements. Running the tree gives the expected result.

use std::collections::BTreeSet;
use std::fmt::Write;

use fastrand::Rng;

/// Variable 0 counts down the turns that all the loops together may still make.
const FUEL: usize = 0;
const TURNS: i64 = 40;
type Operation = fn(i64, i64) -> i64;
const OPERATIONS: [(&str, Operation); 6] = [
    ("add", i64::wrapping_add),
    ("sub", i64::wrapping_sub),
    ("xor", |left, right| left ^ right),
    ("mul", i64::wrapping_mul),
    ("rotl", |left, right| left.rotate_left(right as u32)),
    ("sdiv", |left, right| left.wrapping_div(right | 1)),
];

/// Every third variable is held as an `f64` with the same bits, to fill those registers too.
fn is_float(variable: usize) -> bool {
    variable % 3 == 2
}

type Pair = [usize; 2];

enum Statement {
    Compute {
        to: usize,
        operation: usize,
        from: Pair,
    },
    Copy {
        to: usize,
        from: usize,
    },
    Constant {
        to: usize,
        value: i64,
    },
    Call(usize),
    If {
        less: Pair,
        cold: bool,
        arms: [Vec<Statement>; 2],
    },
    Loop(Vec<Statement>),
    Break {
        less: Pair,
        level: usize,
    },
    /// Taken while there is fuel and, if there is a pair, the first is less.
    Continue {
        less: Option<Pair>,
        level: usize,
    },
    Return {
        less: Pair,
        result: usize,
    },
}

fn statements(random: &mut Rng, variables: usize, loops: usize, depth: u32) -> Vec<Statement> {
    // Each list favours a few variables, so that the others pass through it unused.
    let (first, span) = (random.usize(..variables), random.usize(2..=variables));
    let variable = move |random: &mut Rng| 1 + (first + random.usize(..span)) % (variables - 1);
    let calls = random.bool();
    let statement = |random: &mut Rng| {
        let (to, from) = (variable(random), [variable(random), variable(random)]);
        match random.u8(..24) {
            0..=2 if depth < 4 => {
                let mut body = statements(random, variables, loops + 1, depth + 1);
                body.push(Statement::Continue {
                    less: random.bool().then_some(from),
                    level: loops,
                });
                Statement::Loop(body)
            }
            3..=5 if depth < 4 => {
                let arms = [(); 2].map(|()| statements(random, variables, loops, depth + 1));
                Statement::If { less: from, cold: random.u8(..4) == 0, arms }
            }
            6 if loops != 0 => Statement::Break { less: from, level: random.usize(..loops) },
            7 if loops != 0 => {
                Statement::Continue { less: Some(from), level: random.usize(..loops) }
            }
            8 if depth > 2 || loops == 0 => Statement::Return { less: from, result: to },
            9 | 10 if calls => Statement::Call(to),
            11..=13 => Statement::Copy { to, from: from[0] },
            14 | 15 => Statement::Constant { to, value: random.i64(..) >> random.u32(..64) },
            _ => Statement::Compute { to, operation: random.usize(..OPERATIONS.len()), from },
        }
    };
    let count = if depth == 0 { 12 } else { random.usize(..10 - depth as usize) };
    (0..count).map(|_| statement(random)).collect()
}

enum Leave {
    Break(usize),
    Continue(usize),
    Return(i64),
}

fn run(list: &[Statement], values: &mut [i64], loops: usize) -> Result<(), Leave> {
    for statement in list {
        let holds = |[left, right]: Pair| values[left] < values[right];
        match *statement {
            Statement::Compute { to, operation, from: [left, right] } => {
                values[to] = OPERATIONS[operation].1(values[left], values[right]);
            }
            Statement::Copy { to, from } => values[to] = values[from],
            Statement::Constant { to, value } => {
                values[to] = if is_float(to) { (value as f64).to_bits() as i64 } else { value };
            }
            Statement::Call(to) => values[to] = !values[to],
            Statement::If { less, ref arms, .. } => {
                run(&arms[usize::from(!holds(less))], values, loops)?
            }
            Statement::Loop(ref body) => loop {
                match run(body, values, loops + 1) {
                    Err(Leave::Continue(level)) if level == loops => {}
                    Err(Leave::Break(level)) if level == loops => break,
                    finished => break finished?,
                }
            },
            Statement::Break { less, level } if holds(less) => return Err(Leave::Break(level)),
            Statement::Return { less, result } if holds(less) => {
                return Err(Leave::Return(values[result]));
            }
            Statement::Continue { less, level } => {
                let wanted = less.is_none_or(holds);
                values[FUEL] -= 1;
                if wanted && values[FUEL] > 0 {
                    return Err(Leave::Continue(level));
                }
            }
            Statement::Break { .. } | Statement::Return { .. } => {}
        }
    }
    Ok(())
}

fn assigned<'a>(list: impl IntoIterator<Item = &'a Statement>) -> BTreeSet<usize> {
    let of_one = |statement: &Statement| match statement {
        Statement::Compute { to, .. }
        | Statement::Copy { to, .. }
        | Statement::Constant { to, .. }
        | Statement::Call(to) => BTreeSet::from([*to]),
        Statement::If { arms, .. } => assigned(arms.iter().flatten()),
        Statement::Loop(body) => assigned(body),
        Statement::Continue { .. } => BTreeSet::from([FUEL]),
        Statement::Break { .. } | Statement::Return { .. } => BTreeSet::new(),
    };
    list.into_iter().flat_map(of_one).collect()
}

#[derive(Default)]
struct Writer {
    text: String,
    names: usize,
    /// The value that each variable has now.
    values: Vec<String>,
    /// Each open loop's name, and the variables that its edges carry.
    loops: Vec<(String, BTreeSet<usize>)>,
}

impl Writer {
    fn line(&mut self, line: String) {
        writeln!(self.text, "{line}").expect("a string has room");
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn value(&mut self, ty: &str, instruction: String) -> String {
        let name = self.fresh("%");
        self.line(format!("{name}: {ty} = {instruction}"));
        name
    }

    fn get(&mut self, variable: usize) -> String {
        let value = self.values[variable].clone();
        if is_float(variable) { self.value("i64", format!("bitcast {value}")) } else { value }
    }

    fn set(&mut self, variable: usize, instruction: String) {
        let value = self.value("i64", instruction);
        self.values[variable] =
            if is_float(variable) { self.value("f64", format!("bitcast {value}")) } else { value };
    }

    fn less(&mut self, pair: Pair) -> String {
        let [left, right] = pair.map(|variable| self.get(variable));
        self.value("i8", format!("compare lt {left}, {right}"))
    }

    fn edge(&self, label: &str, carried: &BTreeSet<usize>) -> String {
        let arguments: Vec<&str> = carried.iter().map(|&it| self.values[it].as_str()).collect();
        format!("{label}({})", arguments.join(", "))
    }

    fn block(&mut self, label: &str, carried: &BTreeSet<usize>) {
        let parameter = |&variable: &usize| {
            self.values[variable] = self.fresh("%");
            format!("{}: {}", self.values[variable], if is_float(variable) { "f64" } else { "i64" })
        };
        let parameters: Vec<String> = carried.iter().map(parameter).collect();
        self.line(format!("{label}({}):", parameters.join(", ")));
    }

    /// Goes to a loop's header or its end, or else on.
    fn branch(&mut self, condition: String, level: usize, suffix: &str) {
        let next = self.fresh("next");
        let (label, carried) = &self.loops[level];
        let edge = self.edge(&format!("{label}{suffix}"), carried);
        self.line(format!("branch {condition}, {edge}, {next} {next}:"));
    }

    fn statement(&mut self, statement: &Statement) {
        match *statement {
            Statement::Compute { to, operation, from } => {
                let ([left, mut right], name) =
                    (from.map(|it| self.get(it)), OPERATIONS[operation].0);
                if name == "sdiv" {
                    right = self.value("i64", format!("or {right}, i64 1"));
                }
                self.set(to, format!("{name} {left}, {right}"));
            }
            Statement::Copy { to, from } if is_float(to) == is_float(from) => {
                self.values[to] = self.values[from].clone();
            }
            Statement::Copy { to, from } => {
                let ty = if is_float(to) { "f64" } else { "i64" };
                self.values[to] = self.value(ty, format!("bitcast {}", self.values[from]));
            }

            Statement::Constant { to, value } if is_float(to) => {
                self.values[to] = self.value("f64", format!("constant {:?}", value as f64));
            }
            Statement::Constant { to, value } => self.set(to, format!("constant {value}")),
            Statement::Call(to) => {
                let argument = self.get(to);
                self.set(to, format!("call @complement({argument})"));
            }
            Statement::If { less, cold, ref arms } => self.choice(less, cold, arms),
            Statement::Loop(ref body) => {
                let (label, carried) = (self.fresh("loop"), assigned(body));
                self.line(format!("jump {}", self.edge(&label, &carried)));
                self.block(&label, &carried);
                self.loops.push((label.clone(), carried.clone()));
                body.iter().for_each(|statement| self.statement(statement));
                self.loops.pop();
                self.line(format!("jump {}", self.edge(&format!("{label}_end"), &carried)));
                self.block(&format!("{label}_end"), &carried);
            }
            Statement::Break { less, level } => {
                let condition = self.less(less);
                self.branch(condition, level, "_end");
            }
            Statement::Continue { less, level } => {
                self.set(FUEL, format!("sub {}, i64 1", self.values[FUEL]));
                let mut condition =
                    self.value("i8", format!("compare gt {}, i64 0", self.values[FUEL]));
                if let Some(less) = less.map(|less| self.less(less)) {
                    condition = self.value("i8", format!("and {condition}, {less}"));
                }
                self.branch(condition, level, "");
            }
            Statement::Return { less, result } => {
                let (condition, label) = (self.less(less), self.fresh("leave"));
                self.line(format!("branch {condition}, {label}, {label}_not {label}:"));
                let result = self.get(result);
                self.line(format!("return {result} {label}_not:"));
            }
        }
    }

    /// An empty second arm is an edge straight to the join.
    fn choice(&mut self, less: Pair, cold: bool, arms: &[Vec<Statement>; 2]) {
        let (condition, label) = (self.less(less), self.fresh("join"));
        let (carried, before) = (assigned(arms.iter().flatten()), self.values.clone());
        let (second, arms) = match arms[1].is_empty() {
            true => (self.edge(&label, &carried), &arms[..1]),
            false => (format!("{label}_1"), &arms[..]),
        };
        self.line(format!("branch {condition}, {label}_0, {second}"));
        for (index, arm) in arms.iter().enumerate() {
            self.line(format!("{}{label}_{index}:", if cold && index == 0 { "cold " } else { "" }));
            arm.iter().for_each(|statement| self.statement(statement));
            self.line(format!("jump {}", self.edge(&label, &carried)));
            self.values.clone_from(&before);
        }
        self.block(&label, &carried);
    }
}

/// A conformance case. The spy overwrites every register that a callee may.
const PREAMBLE: &str = "
import function @flan.test.spy
local function @complement(%x: i64) -> i64 { call c @flan.test.spy(%x) %y = not %x return %y }
function c @main(%seed: i64) -> i64 {";

pub fn case(seed: u64) -> String {
    let mut random = Rng::with_seed(seed);
    let count = [3, 6, 12, 20, 28, 48, 120][seed as usize % 7];
    let factors: Vec<i64> = (0..count).map(|_| random.i64(..)).collect();
    let body = statements(&mut random, count, 0, 0);
    let kept: Vec<usize> = (0..count).filter(|_| random.u64(..4) <= seed % 4).collect();

    let mut writer = Writer { values: vec![String::new(); count], ..Writer::default() };
    writer.line(PREAMBLE.into());
    writer.set(FUEL, format!("constant {TURNS}"));
    (1..count)
        .for_each(|variable| writer.set(variable, format!("mul %seed, i64 {}", factors[variable])));
    body.iter().for_each(|statement| writer.statement(statement));
    let sum = kept.iter().fold("i64 0".into(), |sum: String, &variable| {
        let (tripled, value) =
            (writer.value("i64", format!("mul {sum}, i64 3")), writer.get(variable));
        writer.value("i64", format!("add {tripled}, {value}"))
    });
    writer.line(format!("return {sum} }}"));

    for _ in 0..16 {
        let argument = random.i64(..);
        let mut values: Vec<i64> = factors.iter().map(|it| it.wrapping_mul(argument)).collect();
        values[FUEL] = TURNS;
        let expected = match run(&body, &mut values, 0) {
            Err(Leave::Return(result)) => result,
            _ => kept.iter().fold(0i64, |sum, &it| sum.wrapping_mul(3).wrapping_add(values[it])),
        };
        writer.line(format!("; run: @main({argument}) == {expected}"));
    }
    writer.text
}
