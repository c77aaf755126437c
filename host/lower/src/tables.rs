//! Data that a live module holds for the agent to find.

use flan_plugin_api::ir::{Data, Relocation, SymbolId, SymbolKind};
use flan_syntax::Name;

use crate::{Content, Key, Lowering};

impl Lowering<'_> {
    pub(crate) fn exported_data(&self, name: &str) -> SymbolId {
        self.symbols.intern(Key::External(Name::new(name), SymbolKind::DATA)).0
    }

    /// These symbols in the order of their names, which no race of threads can change.
    pub(crate) fn by_name(&self, symbols: impl Iterator<Item = SymbolId>) -> Vec<SymbolId> {
        let mut symbols = Vec::from_iter(symbols);
        symbols.sort_by_cached_key(|&symbol| self.name(symbol));
        symbols
    }

    /// Defines a count and then the addresses of the `rows`, unless there are none.
    pub(crate) fn define_table(&self, name: &str, rows: &[SymbolId]) -> Option<SymbolId> {
        (!rows.is_empty()).then(|| {
            let table = self.exported_data(name);
            self.define_addresses(table, &(rows.len() as u64).to_le_bytes(), rows);
            table
        })
    }

    pub(crate) fn define_addresses(&self, symbol: SymbolId, header: &[u8], of: &[SymbolId]) {
        let offsets = (header.len() as u32..).step_by(8);
        let relocation = |(&symbol, offset)| Relocation { offset, symbol, addend: 0 };
        let bytes = [header, &vec![0; 8 * of.len()]].concat();
        let data = Data {
            symbol,
            size: bytes.len() as u32,
            align: 8,
            // Read-only addresses would cost each module another mapping.
            writable: true,
            bytes: bytes.into(),
            relocations: of.iter().zip(offsets).map(relocation).collect(),
        };
        self.symbols.define(symbol, Content::Data(data));
    }
}
