//! Lets code that was compiled for an executable use a variable of another module.
//!
//! With `-fPIE`, gcc reads `stderr` as `mov rax, [rip + distance]`, and expects the linker to move
//! the variable into the executable. That cannot be done in a process that is already running,
//! where the variable may be terabytes away. So the instruction is replaced by a jump to a copy of
//! itself that takes the address from the GOT. Executables get the same, so that both behave alike.

use iced_x86::{Code, ConstantOffsets, Decoder, DecoderOptions, Instruction, OpKind, Register};
use object::elf;

use super::{Encoding, Planner};
use crate::input::Piece;
use crate::sections::{DETOURS, Location};
use crate::symbols::SymbolId;

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const NOP: u8 = 0x90;
const LOAD: u8 = 0x8b;
const PUSH: u8 = 0x50;
const POP: u8 = 0x58;
/// `lea rsp, [rsp - 128]` and `lea rsp, [rsp + 128]`, which leave the flags alone.
const SKIP_RED_ZONE: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, 0x80];
const RESTORE_STACK: [u8; 8] = [0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0];

/// Registers that need no prefix, by number and under all their names. An instruction with a
/// memory operand names at most two.
const SPARE_REGISTERS: [(u8, &[Register]); 3] = [
    (6, &[Register::RSI, Register::ESI, Register::SI, Register::SIL]),
    (7, &[Register::RDI, Register::EDI, Register::DI, Register::DIL]),
    (3, &[Register::RBX, Register::EBX, Register::BX, Register::BL, Register::BH]),
];
const STACK_POINTER: [Register; 2] = [Register::RSP, Register::ESP];

/// The code that runs in an instruction's stead. The distance to a GOT entry lies between the two.
struct Detour {
    before: Vec<u8>,
    after: Vec<u8>,
    /// [`CALL`] or [`JUMP`].
    entered_by: u8,
}

impl Planner<'_, '_, '_> {
    /// Handles a 32-bit distance, at `offset` in code, to a symbol that may be out of its reach.
    pub(super) fn reach_far(
        &mut self,
        piece: &Piece<'_>,
        offset: u64,
        id: SymbolId,
        own: Option<Location>,
        addend: i64,
    ) -> Option<()> {
        let (instruction, fields) = self.instruction_around(piece, offset)?;
        let place = piece.location.plus(offset as i64);
        if instruction.op0_kind() == OpKind::NearBranch64 {
            let entry = self.plt_entry(id, own);
            self.fixup(place, Encoding::Relative32, entry.plus(addend));
            return Some(());
        }
        let (start, end) = (instruction.ip(), instruction.next_ip());
        let field = (offset - start) as usize;
        if instruction.memory_base() != Register::RIP || fields.displacement_offset() != field {
            return None;
        }
        let within = i32::try_from(addend.checked_add((end - offset) as i64)?).ok()?;
        let address = self.got_entry(id, own).plus(-4);
        if instruction.code() == Code::Lea_r64_m && within == 0 {
            // The address itself is wanted, and a load from the GOT gives that.
            self.plan.patches.push((place.plus(-2), vec![LOAD]));
            self.fixup(place, Encoding::Relative32, address);
            return Some(());
        }

        let bytes = &piece.bytes[start as usize..end as usize];
        let Detour { before, after, entered_by } = detour(&instruction, bytes, field, within)?;
        let resume = piece.location.plus(end as i64);
        // Five bytes of `jmp` or `call` replace the instruction. The padding goes before them, so that
        // a call keeps its return address.
        let entry = DETOURS.at(self.plan.detours.len() as u64);
        let way_in = [&vec![NOP; bytes.len() - 5][..], &[entered_by]].concat();
        self.plan.patches.push((piece.location.plus(start as i64), way_in));
        self.fixup(resume.plus(-4), Encoding::Relative32, entry.plus(-4));
        self.add_to_detour(&before, address);
        self.add_to_detour(&[&after[..], &[JUMP]].concat(), resume.plus(-4));
        Some(())
    }

    /// Adds code that is followed by the distance to `target`.
    fn add_to_detour(&mut self, code: &[u8], target: Location) {
        self.plan.detours.extend(code);
        self.fixup(DETOURS.at(self.plan.detours.len() as u64), Encoding::Relative32, target);
        self.plan.detours.extend([0; 4]);
    }

    /// Decodes from the start of the function, since x86 code cannot be read backwards.
    fn instruction_around(
        &self,
        piece: &Piece<'_>,
        offset: u64,
    ) -> Option<(Instruction, ConstantOffsets)> {
        let start = self.inputs.symbol_ids[piece.symbols.clone()]
            .iter()
            .map(|&id| &self.inputs.symbols[id])
            .filter(|symbol| symbol.kind == elf::STT_FUNC)
            .filter_map(|symbol| symbol.definition)
            .filter(|function| function.section == piece.location.section)
            .filter_map(|function| function.offset.checked_sub(piece.location.offset))
            .filter(|&start| start <= offset)
            .max()
            .unwrap_or(0);
        let code = &piece.bytes[start as usize..];
        let mut decoder = Decoder::with_ip(64, code, start, DecoderOptions::NONE);
        let instruction = decoder.iter().find(|instruction| instruction.next_ip() > offset)?;
        (!instruction.is_invalid())
            .then(|| (instruction, decoder.get_constant_offsets(&instruction)))
    }
}

/// `field` is where the distance is in `bytes`, and `within` the operand's offset in the variable.
fn detour(instruction: &Instruction, bytes: &[u8], field: usize, within: i32) -> Option<Detour> {
    let within = within.to_le_bytes();
    let names = |registers: &[Register]| {
        (0..instruction.op_count()).any(|at| registers.contains(&instruction.op_register(at)))
    };
    Some(match instruction.code() {
        // `mov r11, [entry]; jmp [r11 + within]`. No call preserves r11.
        code @ (Code::Call_rm64 | Code::Jmp_rm64) => Detour {
            before: vec![0x4c, LOAD, 0x1d],
            after: [&[0x41, 0xff, 0xa3][..], &within].concat(),
            entered_by: if code == Code::Call_rm64 { CALL } else { JUMP },
        },
        // `push rax; push rax; mov rax, [entry]; mov rax, [rax + within]; mov [rsp + 8], rax;
        // pop rax`.
        Code::Push_rm64 => Detour {
            before: vec![PUSH, PUSH, 0x48, LOAD, 0x05],
            after: [&[0x48, LOAD, 0x80][..], &within, &[0x48, 0x89, 0x44, 0x24, 8, POP]].concat(),
            entered_by: JUMP,
        },
        Code::Pop_rm64 => return None,
        _ if names(&STACK_POINTER) => return None,
        // `push spare; mov spare, [entry]`, the instruction on `[spare + within]`, `pop spare`.
        _ => {
            let &(spare, _) = SPARE_REGISTERS.iter().find(|(_, aliases)| !names(aliases))?;
            let mut copy = bytes.to_vec();
            // The ModRM byte keeps its middle digit, and now means a register plus 32 bits.
            let mode = &mut copy[field - 1];
            *mode = 0o200 | *mode & 0o070 | spare;
            copy[field..field + 4].copy_from_slice(&within);
            let load = [PUSH + spare, 0x48, LOAD, spare << 3 | 0b101];
            Detour {
                before: [&SKIP_RED_ZONE[..], &load].concat(),
                after: [&copy[..], &[POP + spare], &RESTORE_STACK].concat(),
                entered_by: JUMP,
            }
        }
    })
}
