//! `.symtab`, from which backtraces, debuggers and profilers name functions.

use object::LittleEndian as LE;
use object::elf::{self, Sym64};

use crate::input::Inputs;
use crate::sections::{ABSOLUTE, SYMBOLS, Sections};
use crate::symbols::Symbol;

pub struct SymbolTable {
    /// Local symbols come first, after the null symbol.
    first_global: usize,
    /// A debugger would otherwise take `main` to mean C's entry as well as the source's function.
    hides_main: bool,
}

fn is_listed(symbol: &Symbol<'_>, sections: &Sections<'_>, hides_main: bool) -> bool {
    let has_no_section = symbol
        .definition
        .is_some_and(|at| at.section != ABSOLUTE && sections[at.section].size == 0);
    if hides_main && symbol.name == b"main" || has_no_section || symbol.name.is_empty() {
        return false;
    }
    let is_label = symbol.kind == elf::STT_SECTION || symbol.name.starts_with(b".L");
    symbol.definition.is_some() && !is_label || symbol.is_visible()
}

impl SymbolTable {
    pub fn plan(inputs: &mut Inputs<'_>) -> Self {
        let hides_main = inputs.sections.has_debugging()
            && inputs.symbols.iter().any(|(_, symbol)| symbol.name == b"flan.main");
        let (mut count, mut first_global) = (1, 1);
        for (_, symbol) in inputs
            .symbols
            .iter()
            .filter(|(_, symbol)| is_listed(symbol, &inputs.sections, hides_main))
        {
            count += 1;
            first_global += usize::from(!symbol.is_visible());
        }
        inputs.sections[SYMBOLS].size = SYMBOLS.table_size(count);
        inputs.sections[SYMBOLS].info = first_global as u32;
        Self { first_global, hides_main }
    }

    pub fn write(&self, inputs: &Inputs<'_>, image: &mut [u8]) {
        let entries = inputs.sections.table::<Sym64<LE>>(SYMBOLS, image);
        let (mut local, mut global) = (1, self.first_global);
        for (_, symbol) in inputs
            .symbols
            .iter()
            .filter(|(_, symbol)| is_listed(symbol, &inputs.sections, self.hides_main))
        {
            let next = if symbol.is_visible() { &mut global } else { &mut local };
            entries[*next] = symbol.entry(symbol.name_offset, &inputs.sections);
            *next += 1;
        }
    }
}
