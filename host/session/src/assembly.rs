//! Shows any backend's object as assembly.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use iced_x86::{Code, Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter};
use object::read::elf::ElfFile64;
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind, SymbolKind,
};

pub(crate) fn listing(object: &[u8]) -> object::Result<String> {
    let file = ElfFile64::<Endianness>::parse(object)?;
    let mut text = String::new();
    for section in file.sections().filter(|section| section.kind() == SectionKind::Text) {
        let mut targets = BTreeMap::new();
        for (offset, relocation) in section.relocations() {
            if let RelocationTarget::Symbol(index) = relocation.target() {
                let symbol = file.symbol_by_index(index)?;
                let name =
                    match symbol.section_index().filter(|_| symbol.kind() == SymbolKind::Section) {
                        Some(section) => file.section_by_index(section)?.name()?,
                        None => symbol.name()?,
                    };
                targets.insert(offset, name);
            }
        }
        let in_section = file.symbols().filter(|symbol| {
            symbol.kind() == SymbolKind::Text && symbol.section_index() == Some(section.index())
        });
        let functions =
            in_section.map(|symbol| Ok((symbol.address(), (symbol.name()?, symbol.size()))));
        let functions = functions.collect::<object::Result<BTreeMap<_, _>>>()?;
        for (&start, &(name, size)) in &functions {
            let code = section.data_range(start, size)?.unwrap_or_default();
            let instructions: Vec<_> =
                Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().collect();
            let named = |instruction: &Instruction| {
                let relocated = targets
                    .range(instruction.ip()..instruction.next_ip())
                    .next()
                    .map(|(_, name)| *name);
                let called = || {
                    functions
                        .get(&instruction.near_branch_target())
                        .filter(|_| instruction.code() == Code::Call_rel32_64)
                        .map(|(name, _)| *name)
                };
                relocated.or_else(called)
            };
            write_function(&mut text, name, &instructions, named).expect("a String has room");
        }
    }
    Ok(text)
}

fn write_function<'n>(
    text: &mut String,
    name: &str,
    instructions: &[Instruction],
    named: impl Fn(&Instruction) -> Option<&'n str>,
) -> std::fmt::Result {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_space_after_operand_separator(true);
    options.set_rip_relative_addresses(true);
    options.set_first_operand_char_index(8);
    let is_direct =
        |instruction: &Instruction| instruction.op0_kind() == iced_x86::OpKind::NearBranch64;
    let is_local_jump =
        |instruction: &&Instruction| is_direct(instruction) && named(instruction).is_none();
    let labels: BTreeSet<_> =
        instructions.iter().filter(is_local_jump).map(Instruction::near_branch_target).collect();

    writeln!(text, "{name}:")?;
    for instruction in instructions {
        if labels.contains(&instruction.ip()) {
            writeln!(text, ".L{:x}:", instruction.ip())?;
        }
        let mut line = String::new();
        if is_direct(instruction) {
            formatter.format_mnemonic(instruction, &mut line);
            let target = named(instruction)
                .map_or_else(|| format!(".L{:x}", instruction.near_branch_target()), str::to_owned);
            writeln!(text, "    {line:<7} {target}")?;
        } else {
            formatter.format(instruction, &mut line);
            let comment = named(instruction).map(|name| format!("  ; {name}"));
            writeln!(text, "    {line}{}", comment.unwrap_or_default())?;
        }
    }
    writeln!(text)
}
