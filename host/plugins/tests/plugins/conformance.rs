//! The suite can fail: a sound backend is given one fault at a time, and each must be found.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use flan_plugin_api::conformance::{Report, Suite};
use flan_plugin_api::ir::{Inst, MarkerUse, Module, Opcode, Visibility};
use flan_plugin_api::{Backend, CompileError, Description, Options};
use flan_plugins::Plugin;
use object::elf::Sym64;
use object::{LittleEndian as LE, Object, ObjectSection};

use crate::{alone, assert_mentions, backend};

/// A plugin as a backend, which may change each module first, and the object afterwards.
pub struct Wrapped {
    plugin: Plugin,
    module: fn(&mut Module),
    object: fn(&mut [u8]),
}

impl Wrapped {
    pub fn sound(plugin: Plugin) -> Self {
        Self { plugin, module: |_| {}, object: |_| {} }
    }

    fn changing(module: fn(&mut Module)) -> Self {
        Self { module, ..Self::sound(backend("x86")) }
    }
}

impl Backend for Wrapped {
    fn describe(&self) -> Description {
        self.plugin.description().clone()
    }

    fn compile(&self, module: &Module, options: &Options) -> Result<Vec<u8>, CompileError> {
        let mut module = module.clone();
        (self.module)(&mut module);
        self.plugin.compile(&module, options).map(|mut object| {
            (self.object)(&mut object);
            object
        })
    }
}

fn insts(module: &mut Module, opcode: Opcode) -> impl Iterator<Item = &mut Inst> {
    let all = module.functions.iter_mut().flat_map(|function| &mut function.insts);
    all.filter(move |inst| inst.opcode == opcode)
}

fn run(cases: &str, fault: fn(&mut Module)) -> Report {
    Suite::standard().only(cases).run(&Wrapped::changing(fault))
}

#[test]
fn a_plugin_is_checked_through_its_table() {
    let _turn = alone();
    let report = backend("x86").check(&Suite::standard());
    assert!(report.passed(), "{report}");
    assert!(report.cases > 250 && report.checks > 100_000, "{report}");
}

#[test]
fn a_failure_shows_the_ir_and_both_results() {
    let _turn = alone();
    let report = run("first", |it| insts(it, Opcode::ADD).for_each(|it| it.opcode = Opcode::SUB));
    let expected = "\
FAILED first: @sum(2, 3)
  expected: 5
  actual:   -1
  | function c @sum(%0: i64, %1: i64) -> i64 {
  |     %2: i64 = add %0, %1
  |     return %2
  | }

x86: 0 cases passed, 1 failed (0 calls checked)
";
    assert_eq!(report.to_string(), expected);
}

#[test]
fn every_arithmetic_opcode_is_told_from_its_neighbour() {
    static FAULT: AtomicU64 = AtomicU64::new(0);
    let _turn = alone();
    let signature = |opcode: Opcode| {
        let types = flan_plugin_api::ir::Type::ALL;
        let pairs = types.iter().flat_map(|&from| types.iter().map(move |&to| (from, to)));
        pairs
            .map(|(from, to)| (opcode.combines(from), opcode.converts(from, to)))
            .collect::<Vec<_>>()
    };
    let arithmetic =
        Opcode::ALL.windows(2).filter(|pair| pair[0].is_binary() || pair[0].is_unary());
    for pair in arithmetic.filter(|pair| signature(pair[0]) == signature(pair[1])) {
        FAULT.store(pair[0].0.into(), Ordering::Relaxed);
        let report = run(&format!("{}/", pair[0]), |module| {
            let opcode = Opcode(FAULT.load(Ordering::Relaxed) as u8);
            insts(module, opcode).for_each(|inst| inst.opcode = Opcode(opcode.0 + 1));
        });
        let own = |case: &str| case.starts_with(&format!("{}/", pair[0]));
        let failed = report.failures.iter().filter(|failure| own(&failure.case)).count();
        assert!(failed >= 2, "{pair:?}: {report}");
    }
}

#[test]
fn faults_of_each_kind_are_found() {
    static COMPILED: AtomicU64 = AtomicU64::new(0);
    let _turn = alone();
    type Fault = fn(&mut Module);
    let faults: [(&str, Fault, &str); 9] = [
        ("copy", |it| insts(it, Opcode::COPY).for_each(|it| it.c += 1), "@memory"),
        ("random/3", |it| insts(it, Opcode::COMPARE).for_each(|it| it.b = it.a), "@main"),
        ("c/arguments", |it| insts(it, Opcode::BY_VALUE).for_each(|it| it.c += 8), "@passes"),
        ("markers", |it| it.marker = MarkerUse::NONE, "flan.abi.x86"),
        ("data", |it| it.data.iter_mut().for_each(|it| it.writable = true), "expected: faults"),
        (
            "first",
            |it| it.symbols.iter_mut().for_each(|it| it.visibility = Visibility::PROTECTED),
            "a default function",
        ),
        (
            "frames",
            |it| {
                it.functions
                    .iter_mut()
                    .flat_map(|it| &mut it.slots)
                    .for_each(|it| it.size = it.size.min(2 << 20))
            },
            "overflows",
        ),
        ("first", |it| assert!(it.functions.is_empty(), "oops"), "oops"),
        (
            "first",
            |it| {
                insts(it, Opcode::CONSTANT)
                    .for_each(|it| it.b = COMPILED.fetch_add(1, Ordering::Relaxed) as u32)
            },
            "the same bytes",
        ),
    ];
    for (cases, fault, expected) in faults {
        assert_mentions(run(cases, fault), &["FAILED", expected]);
    }
}

/// Runs a function whose `mov rax, constant` is replaced by other code of the same length.
fn with_code(patch: fn(&mut [u8])) -> Report {
    let text = "function c @f() -> i64 { return i64 0x1122334455667788 }\n; run: @f() == 1";
    Suite::empty()
        .with_case("patched", text)
        .run(&Wrapped { object: patch, ..Wrapped::changing(|_| {}) })
}

fn patch(object: &mut [u8], code: &[u8]) {
    let constant = 0x1122334455667788_u64.to_le_bytes();
    if let Some(at) = object.windows(8).position(|bytes| bytes == constant) {
        object[at - 2..at + 8].fill(0x90);
        object[at - 2..][..code.len()].copy_from_slice(code);
    }
}

#[test]
fn code_that_misbehaves_is_reported() {
    let _turn = alone();
    assert!(with_code(|it| patch(it, b"\xb8\x01\0\0\0")).passed(), "mov eax, 1");
    assert_mentions(
        with_code(|it| patch(it, b"\xb8\x01\0\0\0\x31\xdb")),
        &["rbx was not preserved"],
    );
    assert_mentions(with_code(|it| patch(it, b"\x31\xc0\x8b\x00")), &["a fault at address 0x0"]);
    assert_mentions(with_code(|it| patch(it, b"\x0f\x0b")), &["an illegal instruction"]);
    assert_mentions(with_code(|it| patch(it, b"\xeb\xfe")), &["it does not end"]);
}

#[test]
fn instructions_that_the_processor_lacks_are_found_though_they_run_here() {
    let _turn = alone();
    assert_mentions(
        with_code(|it| patch(it, b"\xb8\x01\0\0\0\xc5\xf8\x57\xc0")),
        &["expected: the instructions of x86-64-v2", "`vxorps` at offset", "needs AVX"],
    );
    let jumped_over = with_code(|it| patch(it, b"\xb8\x01\0\0\0\xeb\x03\xc5\xf8\x77"));
    assert!(jumped_over.passed(), "data among the code is no instruction: {jumped_over}");
}

/// Where an object has the contents of a section.
fn section(object: &[u8], name: &str) -> Range<usize> {
    let file = object::File::parse(object).unwrap();
    let (start, size) = file.section_by_name(name).and_then(|it| it.file_range()).unwrap_or((0, 0));
    start as usize..(start + size) as usize
}

fn resize_functions(object: &mut [u8], size: u64) {
    let table = section(object, ".symtab");
    let symbols = object::pod::slice_from_all_bytes_mut::<Sym64<LE>>(&mut object[table]).unwrap();
    let functions = symbols.iter_mut().filter(|it| it.st_type() == object::elf::STT_FUNC);
    functions.for_each(|it| it.st_size.set(LE, size));
}

#[test]
fn what_backtraces_and_unwinders_need_is_demanded() {
    /// `DW_CFA_offset` for `rbx`, and for `rcx`, which no caller keeps a value in.
    const SAVES_RBX: u8 = 0x83;
    const SAVES_RCX: u8 = 0x82;
    let _turn = alone();
    type Fault = fn(&mut [u8]);
    let faults: [(Fault, &str); 4] = [
        (|it| resize_functions(it, 0), "a size of 0"),
        (|it| resize_functions(it, 1), "whose size covers the call"),
        (
            |it| {
                let names = section(it, ".shstrtab");
                let names = it[names].split_mut(|&byte| byte == 0);
                names.filter(|name| name.ends_with(b".eh_frame")).for_each(|name| name.fill(b'x'));
            },
            ".eh_frame does not lead to the caller's rsp",
        ),
        (
            |it| {
                let table = section(it, ".eh_frame");
                it[table].iter_mut().filter(|it| **it == SAVES_RBX).for_each(|it| *it = SAVES_RCX);
            },
            ".eh_frame does not lead to the caller's rbx",
        ),
    ];
    for (object, expected) in faults {
        let faulty = Wrapped { object, ..Wrapped::changing(|_| {}) };
        assert_mentions(Suite::basic().only("unwinding").run(&faulty), &["FAILED", expected]);
    }
}

#[test]
fn a_backend_that_crashes_or_hangs_fails_one_case_alone() {
    let _turn = alone();
    let backend =
        Wrapped::changing(|module| match module.symbols.first().map(|it| it.name.as_str()) {
            Some("crash") => std::process::abort(),
            Some("hang") => std::thread::sleep(Duration::MAX),
            _ => {}
        });
    let case = |suite: Suite, name| suite.with_case(name, &format!("import data @{name}"));
    let report = ["crash", "fine"].into_iter().fold(Suite::empty(), case).run(&backend);
    assert_mentions(
        report,
        &["FAILED crash", "SIGABRT", "import data @crash", "1 cases passed, 1 failed"],
    );
    let report =
        case(Suite::empty(), "hang").with_time_limit(Duration::from_millis(50)).run(&backend);
    assert_mentions(report, &["FAILED hang", "no answer in 50ms"]);
}
