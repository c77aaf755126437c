//! What objdump makes of the vector code: that it is short, and in the encoding that was asked for.

use std::process::Command;

use flan_backend_x86::X86;
use flan_plugin_api::conformance::Suite;
use flan_plugin_api::ir::{self, Opcode, Type};
use flan_plugin_api::{Backend, Cpu, Options};

/// Each instruction, in Intel's syntax.
pub fn listing(text: &str, cpu: Cpu) -> Vec<String> {
    let module = ir::parse(text).unwrap();
    ir::verify(&module).unwrap();
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/listing.o");
    let output = crate::alone(|| {
        let object = X86.compile(&module, &Options { cpu, ..Options::default() });
        std::fs::write(path, object.unwrap()).unwrap();
        let arguments = ["-d", "-Mintel", "--no-show-raw-insn", "--no-addresses", path];
        Command::new("objdump").args(arguments).output()
    });
    let output = output.expect("`objdump` is needed: install the package `binutils`");
    let lines = String::from_utf8(output.stdout).unwrap();
    lines.lines().filter_map(|line| Some(line.strip_prefix('\t')?.to_owned())).collect()
}

fn mnemonic(instruction: &str) -> &str {
    instruction.split_whitespace().next().unwrap()
}

/// `body` has the addresses `%p` and `%q`, and makes `%r`, which is stored.
#[track_caller]
fn check(cpu: Cpu, body: &str, expected: &str) {
    let text = format!("function @f(%p: ptr, %q: ptr) {{ {body}  store [%p], %r  return }}");
    let listing = listing(&text, cpu);
    let mnemonics: Vec<_> = listing.iter().map(|it| mnemonic(it)).collect();
    assert_eq!(mnemonics.join(" "), format!("{expected} ret"), "\n{}", listing.join("\n"));
}

#[test]
fn loads_are_operands_where_they_may_be_unaligned() {
    let sum = |ty| format!("%a: {ty} = load [%p]  %b: {ty} = load [%q]  %r = fadd %a, %b");
    check(Cpu::V2, &sum("f32x4"), "movups movups addps movups");
    check(Cpu::V3, &sum("f32x4"), "vmovups vaddps vmovups");
    check(Cpu::V3, &sum("f64x4"), "vmovups vaddpd vmovups vzeroupper");
}

#[test]
fn narrow_lanes_are_widened_straight_from_memory() {
    let part =
        "%a: i32 = load [%q]  %b: i32x4 = splat %a  %c: i8x16 = bitcast %b  %r: i32x4 = zext %c";
    check(Cpu::V2, part, "pmovzxbd movups");
    let upper = "%a: i16x16 = load [%q]  %b = shuffle %a, %a, [8, 9, 10, 11, 12, 13, 14, 15]
                 %r: i32x8 = sext %b";
    check(Cpu::V3, upper, "vpmovsxwd vmovups vzeroupper");
    check(Cpu::V3, "%a: f32 = load [%q]  %r: f32x8 = splat %a", "vpbroadcastd vmovups vzeroupper");
    check(Cpu::V2, "%a: f64 = load [%q]  %r: f64x2 = splat %a", "movddup movups");
}

#[test]
fn lanes_that_are_known_to_fit_are_packed_without_a_mask() {
    let packed = |change: &str| {
        format!(
            "%a: i32x4 = load [%p]  %b: i32x4 = load [%q]  %c = {change} %a, i32x4 16
             %d = {change} %b, i32x4 16  %e: i16x8 = bitcast %c  %f: i16x8 = bitcast %d
             %r = shuffle %e, %f, [0, 2, 4, 6, 8, 10, 12, 14]"
        )
    };
    check(Cpu::V2, &packed("ushr"), "movups movups psrld psrld packusdw movups");
    check(Cpu::V2, &packed("sshr"), "movups movups psrad psrad packssdw movups");
    check(Cpu::V2, &packed("add"), "movups movups paddd paddd pand pand packusdw movups");
}

#[test]
fn clamping_takes_the_place_of_a_conversion_s_checks() {
    let clamped =
        "%a: f32x4 = load [%q]  %low = compare gt %a, f32x4 0  %b = select %low, %a, f32x4 0
                   %c = fmin %b, f32x4 255  %r: i32x4 = float_to_sint %c";
    check(Cpu::V2, clamped, "movups maxps minps cvttps2dq movups");
}

#[test]
fn the_parts_of_a_lane_are_summed_in_one_instruction() {
    let step = |from: &str, to: &str, ty: &str, half: u32| {
        format!(
            "{to}0: {ty} = bitcast {from}  {to}1 = and {to}0, {ty} {}  {to}2 = ushr {to}0, {ty} {half}
             {to} = add {to}1, {to}2 ",
            (1u64 << half) - 1
        )
    };
    let mut suite = Suite::empty();
    let mut body = "%a: i8x16 = load [%q] ".to_owned();
    // The last column is eight bytes of the result, when every byte was 255.
    for (ty, half, from, to, mnemonics, sum) in [
        ("i16x8", 8, "%a", "%b", "pmaddubsw", 0x01FE_01FE_01FE_01FE_u64),
        ("i32x4", 16, "%b", "%c", "pmaddubsw pmaddwd", 0x03FC_0000_03FC),
        ("i64x2", 32, "%c", "%d", "psadbw", 0x07F8),
    ] {
        body += &step(from, to, ty, half);
        let body = format!("{body} %r: i8x16 = bitcast {to}");
        check(Cpu::V2, &body, &format!("movups {mnemonics} movups"));
        let case = format!(
            "function c @f() -> i64 {{ slot $q size 16 align 1  %q = slot_address $q
                 store [%q], i8x16 -1  {body}  store [%q], %r  %sum: i64 = load [%q + 8]  return %sum }}
             ; run: @f() == {sum}"
        );
        suite = suite.with_case(ty, &case);
    }
    crate::assert_passes(suite);
}

#[test]
fn division_by_a_constant_multiplies() {
    check(Cpu::V2, "%a: i16x8 = load [%q]  %r = udiv %a, i16x8 255", "movups pmulhuw psrlw movups");
}

#[test]
fn a_loop_keeps_its_vectors_in_registers_and_clears_only_after_them() {
    let text = "import function @g
        function @f(%p: ptr, %n: i64) {
            call c @g()
            jump again(i64 0, i32x8 0)
        again(%i: i64, %sum: i32x8):
            %at = element %p, %i, 4  %v: i32x8 = load [%at]  %more = add %sum, %v
            %next = add %i, i64 8  %goes_on = compare lt %next, %n
            branch %goes_on, again(%next, %more), done
        done:
            store [%p], %more  call c @g()  call c @g()  return
        }";
    let listing = listing(text, Cpu::V3);
    let mnemonics = listing.iter().map(|it| mnemonic(it)).collect::<Vec<_>>().join(" ");
    assert!(mnemonics.contains("vpaddd add cmp jl vmovups vzeroupper call call"), "{mnemonics}");
    assert_eq!(mnemonics.matches("vzeroupper").count(), 1, "{mnemonics}");
}

/// A function for each arithmetic instruction on each type of up to `bytes`.
fn every_instruction(bytes: u32) -> String {
    let types = || Type::ALL[1..].iter().filter(move |ty| ty.bytes() <= bytes);
    let mut functions = Vec::new();
    for (&from, &to, &opcode) in types().flat_map(|from| {
        types().flat_map(move |to| Opcode::ALL.iter().map(move |it| (from, to, it)))
    }) {
        let operands = if from == to && opcode.combines(to) { "%a, %b" } else { "%a" };
        if operands.len() > 2 || opcode.converts(from, to) {
            let header = format!("function @f{}(%a: {from}, %b: {from}) -> {to}", functions.len());
            functions.push(format!("{header} {{ %r: {to} = {opcode} {operands}  return %r }}"));
        }
    }
    functions.join("\n")
}

#[test]
fn each_processor_gets_one_encoding() {
    for (cpu, bytes) in [(Cpu::V2, 16), (Cpu::V3, 32)] {
        let listing = listing(&every_instruction(bytes), cpu);
        assert!(listing.len() > 2000, "{}", listing.len());
        for instruction in &listing {
            let is_vex = mnemonic(instruction).starts_with('v');
            let is_on_floats = instruction.contains("mm") || instruction.starts_with("vzero");
            assert!(!instruction.contains("bad"), "{instruction}");
            assert_eq!(is_vex, is_on_floats && cpu == Cpu::V3, "{instruction}");
        }
    }
}
