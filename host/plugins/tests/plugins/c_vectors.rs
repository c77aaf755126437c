//! Vectors in C calls, against gcc. For each of some random signatures, C calls a function in IR,
//! which passes its arguments on to C in the opposite order, and gives back the result.

use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::process::Command;

use flan_plugin_api::ir::{self, Type};
use flan_plugin_api::sysv::{Registers, Stack};
use flan_plugin_api::{Capabilities, Cpu, Options};
use flan_plugins::lower;

use crate::{alone, backend};

const SIGNATURES: u64 = 24;

/// A type of C's, and the IR's for it. With none, it is a struct that is always on the stack.
#[derive(Clone, Copy)]
struct Kind {
    name: &'static str,
    ty: Option<Type>,
    size: u32,
    align: u32,
}

const KINDS: [Kind; 7] = [
    Kind { name: "long", ty: Some(Type::I64), size: 8, align: 8 },
    Kind { name: "double", ty: Some(Type::F64), size: 8, align: 8 },
    Kind { name: "__m128", ty: Some(Type::F32X4), size: 16, align: 16 },
    Kind { name: "struct one", ty: Some(Type::I32X8), size: 32, align: 32 },
    Kind { name: "__m256d", ty: Some(Type::F64X4), size: 32, align: 32 },
    Kind { name: "struct three", ty: None, size: 24, align: 8 },
    Kind { name: "struct two", ty: None, size: 64, align: 32 },
];

const PREAMBLE: &str = r#"
#include <immintrin.h>
#include <stdio.h>
#include <string.h>
struct one { __m256i only; };
struct two { __m256 first, second; };
struct three { long words[3]; };
static unsigned long state;
static int failures;
#define FILL(x) for (unsigned i = 0; i < sizeof x; i++) ((char *)&x)[i] = (state = state * 69069 + 1) >> 40 & 63
#define MIX(x) for (unsigned i = 0; i < sizeof x; i++) state = state * 31 + ((char *)&x)[i]
#define ALIGNED(x) { unsigned long at = (unsigned long)&x; asm("" : "+r"(at)); failures += at % __alignof__(x); }
void clobber(void) { _mm256_zeroall(); }
"#;

/// How each argument is passed: as a value of some type, or else by value after some padding.
fn passing(kinds: impl Iterator<Item = Kind>) -> Vec<Result<Type, u32>> {
    let (mut registers, mut stack) = (Registers::default(), Stack::default());
    let pass = |kind: Kind| match kind.ty {
        Some(ty) if registers.take(&[ty]) => Ok(ty),
        ty => {
            let padding = stack.place(kind.size, kind.align);
            ty.filter(|ty| !ty.is_vector()).ok_or(padding)
        }
    };
    kinds.map(pass).collect()
}

fn write_ir(out: &mut String, n: u64, kinds: &[Kind], result: Type) -> std::fmt::Result {
    let (mut parameters, mut slots, mut before, mut after) = (vec![], vec![], vec![], vec![]);
    for ((kind, passing), i) in kinds.iter().zip(passing(kinds.iter().copied())).zip(0..) {
        slots.push(format!("slot $a{i} size {} align {}", kind.size, kind.align));
        match passing {
            Ok(ty) => {
                parameters.push(format!("%p{i}: {ty}"));
                before.push(format!("store [$a{i}], %p{i}"));
            }
            Err(padding) => {
                parameters
                    .extend((padding != 0).then(|| format!("%pad{i}: ptr by_value {padding}")));
                parameters.push(format!("%p{i}: ptr by_value {}", kind.size));
                before.push(format!("copy $a{i}, %p{i}, {}", kind.size));
            }
        }
    }
    let mut arguments = Vec::new();
    for ((i, kind), passing) in
        kinds.iter().enumerate().rev().zip(passing(kinds.iter().copied().rev()))
    {
        if let Err(padding @ 1..) = passing {
            after.push(format!("%gap{i} = by_value $junk, {padding}"));
            arguments.push(format!("%gap{i}"));
        }
        after.push(match passing {
            Ok(ty) => format!("%v{i}: {ty} = load [$a{i}]"),
            Err(_) => format!("%v{i} = by_value $a{i}, {} align {}", kind.size, kind.align),
        });
        arguments.push(format!("%v{i}"));
    }
    let [slots, before, after] = [slots, before, after].map(|lines| lines.join("\n"));
    writeln!(out, "import function @target{n}")?;
    writeln!(out, "function c @forward{n}({}) -> {result} {{", parameters.join(", "))?;
    writeln!(out, "slot $junk size 24 align 8  {slots}  {before}  call c @clobber()  {after}")?;
    writeln!(out, "%r: {result} = call c @target{n}({})", arguments.join(", "))?;
    writeln!(out, "call c @clobber()  return %r }}")
}

fn write_c(out: &mut String, n: u64, kinds: &[Kind], result: &str) -> std::fmt::Result {
    let each = |write: &dyn Fn(&str, usize) -> String| -> Vec<_> {
        kinds.iter().zip(0..).map(|(kind, i)| write(kind.name, i)).collect()
    };
    let list = |items: Vec<String>| {
        [items.join(", "), items.into_iter().rev().collect::<Vec<_>>().join(", ")]
    };
    let [parameters, reversed_parameters] = list(each(&|ty, i| format!("{ty} a{i}")));
    let [arguments, reversed_arguments] = list(each(&|_, i| format!("a{i}")));
    let (mix, fill) = (
        each(&|_, i| format!("ALIGNED(a{i}) MIX(a{i});")),
        each(&|ty, i| format!("{ty} a{i}; FILL(a{i});")),
    );
    writeln!(out, "{result} forward{n}({parameters});")?;
    writeln!(out, "{result} target{n}({reversed_parameters}) {{")?;
    writeln!(out, "  state = 0; {} {result} r; FILL(r); return r; }}", mix.concat())?;
    writeln!(out, "static void check{n}(void) {{ {}", fill.concat())?;
    writeln!(
        out,
        "  {result} got = forward{n}({arguments}), wanted = target{n}({reversed_arguments});"
    )?;
    writeln!(out, "  if (memcmp(&got, &wanted, sizeof got)) puts(\"forward{n}\"); }}")
}

/// One of the first few kinds, which is always the same for a seed.
fn pick(seed: (u64, u64), choices: u64) -> Kind {
    KINDS[(BuildHasherDefault::<DefaultHasher>::new().hash_one(seed) % choices) as usize]
}

fn sources() -> (String, String) {
    let (mut ir, mut c) = ("import function @clobber\n".to_owned(), PREAMBLE.to_owned());
    for n in 0..SIGNATURES {
        // Some signatures have only the first few kinds, which more backends pass by themselves.
        let choices = [3, 5, 7, 7][n as usize % 4];
        let kinds: Vec<_> = (0..=n).map(|position| pick((n, position), choices)).collect();
        let result = pick((n, u64::MAX), choices.min(5));
        write_ir(&mut ir, n, &kinds, result.ty.unwrap()).unwrap();
        write_c(&mut c, n, &kinds, result.name).unwrap();
    }
    let checks: String = (0..SIGNATURES).map(|n| format!("check{n}();")).collect();
    (ir, c + &format!("int main(void) {{ {checks} printf(\"%d misaligned\\n\", failures); }}"))
}

fn run(command: &mut Command) -> String {
    let output = command.output().expect("`gcc` is needed: install the package `gcc`");
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_backend_agrees_with_gcc() {
    // Without AVX, no C takes a vector of 32 bytes in a register.
    assert_eq!(Cpu::native(), Cpu::V3, "this test needs a processor with AVX2");
    let _turn = alone();
    let ((ir, c), folder) = (sources(), tempfile::tempdir().unwrap());
    let module = ir::parse(&ir).unwrap();
    ir::verify(&module).unwrap();
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    let gcc = |arguments: &[&str]| run(Command::new("gcc").current_dir(&folder).args(arguments));
    write("c.c", c.as_bytes());
    write("runtime.o", flan_runtime::OBJECT);
    gcc(&["-mavx2", "-c", "c.c"]);
    for (name, optimize) in [("x86", false), ("llvm", false), ("llvm", true)] {
        for (has_vectors, cpu) in [(false, Cpu::V2), (true, Cpu::V2), (true, Cpu::V3)] {
            let lowered =
                lower(&module, None, Capabilities::NONE, &Options { cpu, ..Options::default() })
                    .filter(|_| !has_vectors);
            let module = lowered.as_ref().map_or(&module, |lowered| &lowered.module);
            ir::verify(module).unwrap();
            let options = Options { optimize, cpu, ..Options::default() };
            write("ir.o", &backend(name).compile(module, &options).unwrap());
            gcc(&["c.o", "ir.o", "runtime.o", "-lm"]);
            let output = run(&mut Command::new(folder.path().join("a.out")));
            assert_eq!(output, "0 misaligned\n", "{name}, {options:?}, vectors: {has_vectors}");
        }
    }
}
