//! Walking the stack of a thread that a signal has stopped at any instruction.
//!
//! C need not keep frame pointers, so frames are found by their unwind tables. The system's unwinder
//! will not do: it may lock or allocate, and it faults where a table is wrong. Here nothing waits,
//! and each word of the stack is tested before it is read.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, slice};

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow, X86_64,
};

use crate::native::machine::Caller;
use crate::native::sys::frames::Reader;

const WORD: usize = size_of::<usize>();
/// The rules of so many addresses are kept during a walk, since a deep stack repeats a few.
const REMEMBERED: usize = 8;

/// glibc's `struct dl_find_object`.
#[repr(C)]
#[derive(Default)]
struct Object {
    _mapping: [usize; 4],
    /// The address of its `.eh_frame_hdr`, or zero.
    index: usize,
    _reserved: [usize; 7],
}

type FindObject = unsafe extern "C" fn(usize, &mut Object) -> c_int;

/// `_dl_find_object`, which a signal handler may call. Before glibc 2.35 there are only frame pointers.
static FIND_OBJECT: OnceLock<Option<FindObject>> = OnceLock::new();

/// Comes before the first walk, and outside any handler.
pub fn prepare() {
    // SAFETY: the symbol is null, or a function of that type.
    FIND_OBJECT.get_or_init(|| unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr());
        mem::transmute::<*mut c_void, Option<FindObject>>(symbol)
    });
}

/// Fills in an address in the current instruction of each frame, innermost first, and gives their count.
pub fn walk(mut frame: Caller, addresses: &mut [usize]) -> usize {
    let (mut reader, mut known) = (Reader::default(), [(0, Rule::LINKED); REMEMBERED]);
    let mut address = frame.instruction;
    for (depth, entry) in addresses.iter_mut().enumerate() {
        *entry = address;
        let rule = match known.iter().find(|known| known.0 == address) {
            _ if depth == 0 => innermost_rule(frame, &mut reader),
            Some(&(_, rule)) => rule,
            None => {
                known[depth % REMEMBERED] =
                    (address, Rule::in_table(address).unwrap_or(Rule::LINKED));
                known[depth % REMEMBERED].1
            }
        };
        let Some(caller) = rule.caller_of(frame, &mut reader) else { return depth + 1 };
        // A return address is just after its call.
        (frame, address) = (caller, caller.instruction - 1);
    }
    addresses.len()
}

fn innermost_rule(frame: Caller, reader: &mut Reader) -> Rule {
    const RETURN: u8 = 0xC3;
    let code = reader.word(frame.instruction / WORD * WORD);
    // A backend need not describe its epilogues.
    if code.is_some_and(|code| code.to_le_bytes()[frame.instruction % WORD] == RETURN) {
        return Rule::FRAMELESS;
    }
    // A stub that only jumps has no table, and its return address is on top.
    let is_stub = |reader: &mut Reader| reader.word(frame.stack).and_then(Rule::in_table).is_some();
    Rule::in_table(frame.instruction)
        .unwrap_or_else(|| if is_stub(reader) { Rule::FRAMELESS } else { Rule::LINKED })
}

/// How a frame leads to its caller. Its *top* is the stack pointer before the call that made it.
#[derive(Clone, Copy)]
struct Rule {
    /// Whether the top is counted from the frame pointer, or else from the stack pointer.
    is_linked: bool,
    top: i64,
    /// Where the return address is, from the top. A thread's first frame has none.
    return_address: Option<i64>,
    /// Likewise for the caller's frame pointer, unless it is still in its register.
    frame_pointer: Option<i64>,
}

/// Room for the rules of the 16 general registers and the return address, with no allocation.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 17];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

impl Rule {
    const LINKED: Self =
        Self { is_linked: true, top: 16, return_address: Some(-8), frame_pointer: Some(-16) };
    const FRAMELESS: Self =
        Self { is_linked: false, top: 8, return_address: Some(-8), frame_pointer: None };

    /// Nothing if there is no table, or if its rule needs more than those two pointers.
    fn in_table(address: usize) -> Option<Self> {
        let (find, mut object) = ((*FIND_OBJECT.get()?)?, Object::default());
        // SAFETY: it only fills in the object.
        (unsafe { find(address, &mut object) } == 0 && object.index != 0).then_some(())?;
        // SAFETY: the tables are loaded, and are read only as far as their own lengths and offsets lead.
        let table_at =
            |start: u64| unsafe { slice::from_raw_parts(start as *const u8, i32::MAX as usize) };
        let bases = BaseAddresses::default().set_eh_frame_hdr(object.index as u64);
        let index = EhFrameHdr::new(table_at(object.index as u64), LittleEndian)
            .parse(&bases, WORD as u8)
            .ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let (records, bases) =
            (EhFrame::new(table_at(start), LittleEndian), bases.set_eh_frame(start));
        let (table, mut context) = (index.table()?, UnwindContext::<usize, Storage>::new_in());
        let row = table
            .unwind_info_for_address(
                &records,
                &bases,
                &mut context,
                address as u64,
                EhFrame::cie_from_offset,
            )
            .ok()?;
        let &CfaRule::RegisterAndOffset {
            register: base @ (X86_64::RBP | X86_64::RSP),
            offset: top,
        } = row.cfa()
        else {
            return None;
        };
        let saved = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        };
        let (return_address, frame_pointer) = (saved(X86_64::RA), saved(X86_64::RBP));
        Some(Self { is_linked: base == X86_64::RBP, top, return_address, frame_pointer })
    }

    fn caller_of(self, frame: Caller, reader: &mut Reader) -> Option<Caller> {
        let base = if self.is_linked { frame.frame } else { frame.stack };
        let top = base.checked_add_signed(self.top as isize).filter(|&top| top > frame.stack)?;
        let mut saved = |offset: i64| reader.word(top.checked_add_signed(offset as isize)?);
        let instruction = saved(self.return_address?).filter(|&address| address != 0)?;
        Some(Caller {
            instruction,
            stack: top,
            frame: self.frame_pointer.map_or(Some(frame.frame), saved)?,
        })
    }
}
