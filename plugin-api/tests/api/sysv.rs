use flan_plugin_api::ir::Type;
use flan_plugin_api::sysv::{Class, Registers, Stack, classify};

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

#[test]
fn only_a_vector_that_fills_its_aggregate_has_one_register() {
    check(16, &[(0, Type::F32X4)], &[Type::F32X4]);
    check(32, &[(0, Type::F32X4), (0, Type::I32X8), (4, Type::F32)], &[Type::I32X8]);
    check(16, &[(0, Type::F32X4), (8, Type::F32)], &[SSE, SSE]);
    check(16, &[(0, Type::F32X4), (0, Type::I32)], &[INTEGER, SSE]);
    assert_eq!(classify(32, [(0, Type::F32X4), (16, Type::F32X4)]), Class::Memory);
    assert_eq!(classify(32, [(0, Type::F32X8), (0, Type::I8)]), Class::Memory);
}

#[test]
fn an_aligned_stack_argument_is_padded() {
    let mut stack = Stack::default();
    let padding = [(4, 4), (16, 16), (8, 8), (64, 32), (32, 32)].map(|it| stack.place(it.0, it.1));
    assert_eq!(padding, [0, 8, 0, 24, 0]);
}
