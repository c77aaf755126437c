//! `.symtab`, from which backtraces, debuggers and profilers name functions.

use object::LittleEndian as LE;
use object::elf::{self, Sym64};

use crate::input::Inputs;
use crate::sections::SYMBOLS;
use crate::symbols::Symbol;

pub struct SymbolTable {
    /// Local symbols come first, after the null symbol.
    first_global: usize,
}

fn is_listed(symbol: &Symbol<'_>) -> bool {
    let is_label = symbol.kind == elf::STT_SECTION || symbol.name.starts_with(b".L");
    symbol.definition.is_some() && !is_label || symbol.is_visible()
}

impl SymbolTable {
    pub fn plan(inputs: &mut Inputs<'_>) -> Self {
        let (mut count, mut first_global) = (1, 1);
        for (_, symbol) in inputs.symbols.iter().filter(|(_, symbol)| is_listed(symbol)) {
            count += 1;
            first_global += usize::from(!symbol.is_visible());
        }
        inputs.sections[SYMBOLS].size = 24 * count;
        inputs.sections[SYMBOLS].info = first_global as u32;
        Self { first_global }
    }

    pub fn write(&self, inputs: &Inputs<'_>, image: &mut [u8]) {
        let entries = inputs.sections.table::<Sym64<LE>>(SYMBOLS, image);
        let (mut local, mut global) = (1, self.first_global);
        for (_, symbol) in inputs.symbols.iter().filter(|(_, symbol)| is_listed(symbol)) {
            let next = if symbol.is_visible() { &mut global } else { &mut local };
            entries[*next] = symbol.entry(symbol.name_offset, &inputs.sections);
            *next += 1;
        }
    }
}
