//! Random C signatures, called in both directions between Flan and code that gcc compiled.
//!
//! For each signature there is a function in C that Flan calls, and one in Flan that C calls back.
//! Both ends print every scalar that they receive, and the generator knows what was sent.

use std::path::Path;
use std::rc::Rc;

use fastrand::Rng;

use crate::binaries::tool;
use crate::cross::Cross;
use crate::{Backend, Output, Run, Sandbox};

/// A scalar type, as Flan and C spell it.
#[derive(Clone, Copy)]
struct Scalar {
    flan: &'static str,
    c: &'static str,
}

const fn scalar(flan: &'static str, c: &'static str) -> Scalar {
    Scalar { flan, c }
}

const FLOATS: [Scalar; 2] = [scalar("f32", "float"), scalar("f64", "double")];
const INTEGERS: [Scalar; 9] = [
    scalar("bool", "_Bool"),
    scalar("i8", "int8_t"),
    scalar("u8", "uint8_t"),
    scalar("i16", "int16_t"),
    scalar("u16", "uint16_t"),
    scalar("i32", "int32_t"),
    scalar("u32", "uint32_t"),
    scalar("i64", "int64_t"),
    scalar("u64", "uint64_t"),
];

#[derive(Clone)]
enum Type {
    Scalar(Scalar),
    /// Sixteen bytes of them.
    Vector(Scalar, usize),
    /// Only as a field.
    Array(Rc<Type>, usize),
    /// A struct or a union. A union's value is in its member `active`.
    Record {
        name: String,
        fields: Vec<Type>,
        active: Option<usize>,
    },
}

impl Type {
    fn flan(&self) -> String {
        match self {
            Self::Scalar(scalar) => scalar.flan.to_owned(),
            Self::Vector(lane, count) => format!("(Simd {count} {})", lane.flan),
            Self::Array(element, count) => format!("(Array {count} {})", element.flan()),
            Self::Record { name, .. } => name.clone(),
        }
    }

    /// The C declaration of `name`.
    fn c(&self, name: &str) -> String {
        match self {
            Self::Scalar(scalar) => format!("{} {name}", scalar.c),
            Self::Vector(lane, _) => format!("vector_{} {name}", lane.c),
            Self::Array(element, count) => element.c(&format!("{name}[{count}]")),
            Self::Record { name: own, .. } => format!("{own} {name}"),
        }
    }
}

/// A value: how each language makes it and prints it, and what that prints.
#[derive(Default)]
struct Sample {
    flan: String,
    c: String,
    flan_print: String,
    c_print: String,
    printed: String,
}

#[derive(Default)]
struct Generator {
    random: Rng,
    records: usize,
    /// Whether to make vectors, and records whose fields are all alike, which AAPCS64 treats apart.
    has_homogeneous: bool,
    flan: String,
    c: String,
    main: String,
    expected: String,
}

/// Checks `count` signatures from `seed` on each backend, plain and as a dev build.
pub fn check(seed: u64, count: usize, backends: &[Backend]) -> Result<(), String> {
    let (sandbox, peers) = (Sandbox::new(), Generator::run(seed, count, false));
    let c = sandbox.write("peer.c", format!("{C_HEADER}{}", peers.c));
    let library = sandbox.path().join("libpeer.so");
    tool("gcc", "gcc")
        .args(C_OPTIONS)
        .args(["-shared", "-fPIC", "-o"])
        .arg(&library)
        .arg(c)
        .run()
        .success();
    let program = sandbox.write("signatures.flan", peers.program(&library));
    for (backend, dev) in
        backends.iter().flat_map(|&backend| [(backend, None), (backend, Some("--dev-build"))])
    {
        let output = sandbox.flan_on(backend).arg("run").args(dev).arg(&program).run();
        peers.judge(&output, &format!("seed {seed} on {backend} {}", dev.unwrap_or_default()))?;
    }
    Ok(())
}

/// As [`check`], against another target's gcc.
pub fn check_cross(seed: u64, count: usize, target: Cross, backend: Backend) -> Result<(), String> {
    let (sandbox, peers) = (Sandbox::new(), Generator::run(seed, count, true));
    sandbox.write("peer.c", format!("{C_HEADER}{}", peers.c));
    target.tool(&sandbox, "gcc").args(C_OPTIONS).args(["-c", "peer.c"]).run().success();
    target.tool(&sandbox, "ar").args(["rcs", "libpeer.a", "peer.o"]).run().success();
    sandbox.write("signatures.flan", peers.program("./libpeer.a".as_ref()));
    let mut flan = target.flan(&sandbox);
    flan.args(backend.options())
        .args(["build", "signatures.flan", "-o", "main.exe"])
        .run()
        .success();
    peers.judge(
        &target.runner(&sandbox, "main.exe").run(),
        &format!("seed {seed} on {backend} for {target}"),
    )
}

const C_OPTIONS: [&str; 3] = ["-O1", "-w", "-Wno-psabi"];

/// `KEEP` holds six values across a callback: gcc leaves them in the callee-saved registers.
const C_HEADER: &str = "#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
typedef float vector_float __attribute__((vector_size(16)));
typedef double vector_double __attribute__((vector_size(16)));
typedef int32_t vector_int32_t __attribute__((vector_size(16)));
static volatile long source = 1;
#define KEEP(call) long a = source, b = source, c = source, d = source, e = source, f = source; \\
  call; \\
  if (a != 1 || b != 1 || c != 1 || d != 1 || e != 1 || f != 1) \\
    printf(\"a saved register changed\");
";

impl Generator {
    fn run(seed: u64, count: usize, has_homogeneous: bool) -> Self {
        let mut generator =
            Self { random: Rng::with_seed(seed), has_homogeneous, ..Self::default() };
        (0..count).for_each(|index| generator.signature(index));
        generator
    }

    fn program(&self, library: &Path) -> String {
        format!("(link {library:?})\n{}(defn main [] (){})\n", self.flan, self.main)
    }

    /// Shows the first line that is wrong, with its function.
    fn judge(&self, output: &Output, run: &str) -> Result<(), String> {
        let mut actual = output.stdout.lines();
        let wrong = (self.expected.lines().map(|line| (line, actual.next())))
            .find(|(line, actual)| Some(*line) != *actual);
        if wrong.is_none() && output.status.success() {
            return Ok(());
        }
        let (line, actual) = wrong.unwrap_or_default();
        let function = format!(" {} ", line.split(' ').next().unwrap_or_default());
        let definition =
            self.flan.lines().find(|line| line.contains(&function)).unwrap_or_default();
        Err(format!(
            "{run}: {}\nexpected {line:?}\n     got {:?}\n{definition}\n{}",
            output.status,
            actual.unwrap_or_default(),
            output.stderr
        ))
    }

    fn vector(&mut self) -> Type {
        let (lane, count) =
            [(FLOATS[0], 4), (FLOATS[1], 2), (scalar("i32", "int32_t"), 4)][self.random.usize(..3)];
        Type::Vector(lane, count)
    }

    /// Whether to take this chance, of one in `one_in`, of making a vector or such a record.
    fn tries_homogeneous(&mut self, one_in: u32) -> bool {
        self.has_homogeneous && self.random.u32(0..one_in) == 0
    }

    fn scalar(&mut self) -> Scalar {
        let choices: &[Scalar] = if self.random.bool() { &FLOATS } else { &INTEGERS };
        choices[self.random.usize(..choices.len())]
    }

    /// Defines a struct or a union. Most are small enough to travel in registers.
    fn record(&mut self, depth: u32) -> Type {
        let count = [1, 2, 2, 2, 3, 3, 4, 6][self.random.usize(..8)];
        let member = self.tries_homogeneous(3).then(|| match self.random.usize(..=FLOATS.len()) {
            index if index < FLOATS.len() => Type::Scalar(FLOATS[index]),
            _ => self.vector(),
        });
        let fields: Vec<Type> = (0..count)
            .map(|_| match self.random.u32(0..10) {
                0 if let Some(member) = &member => Type::Array(Rc::new(member.clone()), 2),
                _ if let Some(member) = &member => member.clone(),
                2 if self.tries_homogeneous(2) => self.vector(),
                0 if depth > 0 => self.record(depth - 1),
                1 => Type::Array(Rc::new(Type::Scalar(self.scalar())), self.random.usize(1..5)),
                _ => Type::Scalar(self.scalar()),
            })
            .collect();
        let active = (self.random.u32(0..4) == 0).then(|| self.random.usize(..count));
        let (name, keyword) =
            (format!("R{}", self.records), if active.is_some() { "union" } else { "struct" });
        self.records += 1;
        let flan = joined(&fields, " ", |index, field| format!("f{index} {}", field.flan()));
        let c = joined(&fields, " ", |index, field| field.c(&format!("f{index}")) + ";");
        self.flan += &format!("(def{keyword} {name} [{flan}])\n");
        self.c += &format!("typedef {keyword} {{ {c} }} {name};\n");
        Type::Record { name, fields, active }
    }

    fn any_type(&mut self) -> Type {
        if self.tries_homogeneous(10) {
            return self.vector();
        }
        if self.random.bool() { self.record(1) } else { Type::Scalar(self.scalar()) }
    }

    /// A value of type `of`, which the two languages print through these paths.
    fn sample(&mut self, of: &Type, flan: &str, c: &str) -> Sample {
        let parts: Vec<Sample> = match of {
            Type::Scalar(scalar) => return self.scalar_sample(scalar.flan, flan, c),
            &Type::Vector(lane, count) => {
                let lanes = self.sample(&Type::Array(Rc::new(Type::Scalar(lane)), count), flan, c);
                return Sample { flan: format!("(simd {})", lanes.flan), ..lanes };
            }
            Type::Array(element, count) => (0..*count)
                .map(|index| {
                    self.sample(element, &format!("(at {flan} {index})"), &format!("{c}[{index}]"))
                })
                .collect(),
            Type::Record { fields, active, .. } => (fields.iter().enumerate())
                .filter(|(index, _)| active.is_none_or(|active| active == *index))
                .map(|(index, field)| {
                    self.sample(field, &format!("(.f{index} {flan})"), &format!("{c}.f{index}"))
                })
                .collect(),
        };
        let all = together(&parts);
        let (flan, c) = match of {
            Type::Record { name, active: Some(index), .. } => (
                format!("({name} {{:f{index} {}}})", all.flan),
                format!("{{.f{index} = {}}}", all.c),
            ),
            Type::Record { name, .. } => {
                (format!("({name} {})", all.flan), format!("{{{}}}", all.c))
            }
            _ => (format!("[{}]", all.flan), format!("{{{}}}", all.c)),
        };
        Sample { flan, c, ..all }
    }

    fn scalar_sample(&mut self, name: &str, flan: &str, c: &str) -> Sample {
        let spare_bits = 64 - name[1..].parse::<u32>().unwrap_or(1);
        let (text, c_format, c_type) = match &name[..1] {
            "f" => (
                format!("{:.2}", f64::from(self.random.i32(-40_000..40_000)) / 4.0),
                "%.2f",
                "double",
            ),
            "i" => ((self.random.i64(..) >> spare_bits).to_string(), "%lld", "long long"),
            _ => ((self.random.u64(..) >> spare_bits).to_string(), "%llu", "unsigned long long"),
        };
        let (literal, flan_print) = match name {
            "bool" => ((text == "1").to_string(), format!(" (printf \" {{}}\" (u8 {flan}))")),
            "f32" | "f64" => (format!("({name} {text})"), format!(" (printf \" {{:.2}}\" {flan})")),
            _ => (format!("({name} {text})"), format!(" (printf \" {{}}\" {flan})")),
        };
        Sample {
            flan: literal,
            c: format!("({c_type}){text}"),
            flan_print,
            c_print: format!(" printf(\" {c_format}\", ({c_type}){c});"),
            printed: format!(" {text}"),
        }
    }

    /// Writes both functions of one signature, and their calls. Some C functions are variadic.
    fn signature(&mut self, n: usize) {
        let count = [0, 1, 2, 3, 5, 7, 9, 12, 18][self.random.usize(..9)];
        let types: Vec<Type> = (0..count).map(|_| self.any_type()).collect();
        let mut arguments: Vec<Sample> = types
            .iter()
            .enumerate()
            .map(|(index, of)| self.sample(of, &format!("p{index}"), &format!("p{index}")))
            .collect();
        for (argument, of) in arguments.iter_mut().zip(&types) {
            argument.c = format!("({}){}", of.c(""), argument.c);
        }
        let arguments = together(&arguments);
        let result_type = self.any_type();
        let result = self.sample(&result_type, "result", "result");
        let (flan_result, c_result) = (result_type.flan(), result_type.c(""));

        let flan_parameters =
            |types: &[Type]| joined(types, " ", |index, of| format!("p{index} {}", of.flan()));
        let c_parameters =
            |types: &[Type]| joined(types, ", ", |index, of| of.c(&format!("p{index}")));
        let fixed = if count > 1 && self.random.u32(0..4) == 0 {
            self.random.usize(1..count)
        } else {
            count
        };
        let (flan_rest, c_rest, fetch) = if fixed < count {
            (" &", ", ...", fetch(&types, fixed))
        } else {
            ("", "", String::new())
        };
        let flan_types = joined(&types, " ", |_, of| of.flan());

        self.c += &format!(
            "{c_result}in_c{n}({}{c_rest}) {{{fetch} printf(\"in-c{n}\");{} \
             return ({c_result}){}; }}\n",
            c_parameters(&types[..fixed]),
            arguments.c_print,
            result.c,
        );
        self.c += &format!(
            "void call_back{n}({c_result}(*callback)({})) {{ \
             KEEP({c_result}result = callback({})){} }}\n",
            c_parameters(&types),
            arguments.c,
            result.c_print,
        );
        self.flan += &format!(
            "(defextern in-c{n} \"in_c{n}\" [{}{flan_rest}] {flan_result})
(defextern call-back{n} \"call_back{n}\" [callback (Fn [{flan_types}] {flan_result})] ())
(defn in-flan{n} [{}] {flan_result} (print \"in-flan{n}\"){} {})
(defn test{n} [] () (let [result (in-c{n} {})]{}) (println) (call-back{n} in-flan{n}) (println))\n",
            flan_parameters(&types[..fixed]),
            flan_parameters(&types),
            arguments.flan_print,
            result.flan,
            arguments.flan,
            result.flan_print,
        );
        self.main += &format!(" (test{n})");
        for side in ["c", "flan"] {
            self.expected += &format!("in-{side}{n}{}{}\n", arguments.printed, result.printed);
        }
    }
}

/// C that reads the variadic arguments, from `fixed` on, as their promoted types.
fn fetch(types: &[Type], fixed: usize) -> String {
    let reads = joined(&types[fixed..], " ", |index, of| {
        let promoted = match of.flan().as_str() {
            "bool" | "i8" | "u8" | "i16" | "u16" => "int".to_owned(),
            "f32" => "double".to_owned(),
            _ => of.c(""),
        };
        format!("{promoted} p{} = va_arg(rest, {promoted});", fixed + index)
    });
    format!(" va_list rest; va_start(rest, p{}); {reads}", fixed - 1)
}

fn joined<T>(items: &[T], separator: &str, text: impl Fn(usize, &T) -> String) -> String {
    items
        .iter()
        .enumerate()
        .map(|(index, item)| text(index, item))
        .collect::<Vec<_>>()
        .join(separator)
}

/// Several values as a list.
fn together(samples: &[Sample]) -> Sample {
    Sample {
        flan: joined(samples, " ", |_, sample| sample.flan.clone()),
        c: joined(samples, ", ", |_, sample| sample.c.clone()),
        flan_print: joined(samples, "", |_, sample| sample.flan_print.clone()),
        c_print: joined(samples, "", |_, sample| sample.c_print.clone()),
        printed: joined(samples, "", |_, sample| sample.printed.clone()),
    }
}
