use flan_plugin_api::ir::Type;
use flan_plugin_api::sysv::{Class, Registers, classify};

const INTEGER: Type = Type::I64;
const SSE: Type = Type::F64;

#[track_caller]
fn check(size: u32, scalars: &[(u32, Type)], expected: &[Type]) {
    assert_eq!(classify(size, scalars.iter().copied()), Class::Registers(expected.into()));
}

#[test]
fn each_eightbyte_is_classified_alone() {
    check(0, &[], &[]);
    check(3, &[(0, Type::I8), (1, Type::I8), (2, Type::I8)], &[INTEGER]);
    check(12, &[(0, Type::F32), (4, Type::F32), (8, Type::F32)], &[SSE, SSE]);
    check(16, &[(0, Type::F64), (8, Type::PTR)], &[SSE, INTEGER]);
    check(12, &[(0, Type::F32), (4, Type::I8), (8, Type::F32)], &[INTEGER, SSE]);
}

#[test]
fn an_integer_wins_in_a_union() {
    check(8, &[(0, Type::I16), (0, Type::F64)], &[INTEGER]);
    check(8, &[(0, Type::F64), (0, Type::I16)], &[INTEGER]);
}

#[test]
fn large_and_unaligned_aggregates_go_in_memory() {
    assert_eq!(classify(17, std::iter::repeat((0, Type::I8))), Class::Memory);
    assert_eq!(classify(5, [(0, Type::I8), (1, Type::I32)]), Class::Memory);
}

#[test]
fn an_aggregate_takes_all_its_registers_or_none() {
    let mut registers = Registers::default();
    assert!(registers.take(&[INTEGER; 5]));
    assert!(!registers.take(&[INTEGER, INTEGER]));
    assert!(registers.take(&[SSE, INTEGER]));
    assert!(!registers.take(&[SSE, INTEGER]));
    assert!(registers.take(&[SSE; 7]));
    assert!(!registers.take(&[Type::F32]));
}
