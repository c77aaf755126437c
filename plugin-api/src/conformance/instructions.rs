//! Finds instructions that the processor which was asked for lacks. Running the code would not
//! show them, since this machine is usually a later one.

use iced_x86::{CpuidFeature as Feature, Decoder, DecoderOptions, FlowControl, Mnemonic};
use rustc_hash::FxHashSet;

use crate::Cpu;

/// The levels of the x86-64 System V ABI, section 3.1.1. `CET_IBT` is `endbr64`, a no-op elsewhere.
const V2: &[Feature] = {
    use Feature::*;
    &[
        INTEL8086,
        INTEL186,
        INTEL286,
        INTEL386,
        INTEL486,
        X64,
        CMOV,
        CX8,
        FPU,
        FPU287,
        FPU387,
        FXSR,
        MMX,
        SSE,
        SSE2,
        PAUSE,
        MULTIBYTENOP,
        CET_IBT,
        CMPXCHG16B,
        POPCNT,
        SSE3,
        SSSE3,
        SSE4_1,
        SSE4_2,
    ]
};
const V3: &[Feature] = {
    use Feature::*;
    &[AVX, AVX2, BMI1, BMI2, F16C, FMA, LZCNT, MOVBE, XSAVE]
};

/// The first instruction of a function that `cpu` lacks, in words. It follows branches from the
/// start, since tables and constants may lie among the code.
pub(super) fn first_beyond(cpu: Cpu, code: &[u8]) -> Option<String> {
    let has = |feature: &&Feature| V2.contains(feature) || cpu == Cpu::V3 && V3.contains(feature);
    let (mut waiting, mut seen) = (vec![0], FxHashSet::default());
    while let Some(offset) = waiting.pop() {
        let Some(rest) = code.get(offset as usize..).filter(|_| seen.insert(offset)) else {
            continue;
        };
        let instruction = Decoder::with_ip(64, rest, offset, DecoderOptions::NONE).decode();
        // Without BMI1 `tzcnt` runs as `bsf`, which compilers rely on for operands that are not zero.
        let lacking = instruction.cpuid_features().iter().find(|feature| !has(feature));
        if let Some(feature) = lacking.filter(|_| instruction.mnemonic() != Mnemonic::Tzcnt) {
            let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
            return Some(format!("`{name}` at offset {offset:#x}, which needs {feature:?}"));
        }
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        match instruction.flow_control() {
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => waiting.push(next),
            FlowControl::ConditionalBranch => waiting.extend([target, next]),
            FlowControl::UnconditionalBranch => waiting.push(target),
            FlowControl::IndirectBranch
            | FlowControl::Return
            | FlowControl::Interrupt
            | FlowControl::XbeginXabortXend
            | FlowControl::Exception => {}
        }
    }
    None
}
