//! What the optimiser may know of the rest of the image.

use flan_optimize::{Body, Context, Extent};
use flan_plugin_api::ir::SymbolId;

use crate::{Content, Key, Lowering};

impl Context for Lowering<'_> {
    fn callee(&self, symbol: SymbolId) -> Option<&Body> {
        match self.symbols.get(symbol).content.get()? {
            Content::Function { body, notes: None } => Some(body),
            Content::Function { notes: Some(_), .. } | Content::Data(_) => None,
        }
    }

    fn inlined_frames(&self, inner: Option<SymbolId>, function: SymbolId) -> SymbolId {
        self.symbols.constant(Key::Inlined(inner, function), || {
            let mut names = match inner.and_then(|inner| self.symbols.data(inner)) {
                Some(inner) => [&inner.bytes[..inner.bytes.len() - 1], b"\n"].concat(),
                None => Vec::new(),
            };
            let name = self.name(function).expect("a function has a name");
            names.extend(name.trim_start_matches("flan.").bytes().chain([0]));
            names
        })
    }

    fn extent(&self, symbol: SymbolId) -> Option<Extent> {
        let symbol = self.symbols.get(symbol);
        match (symbol.content.get(), &symbol.key) {
            // Only the installer writes a slot, and it does so before it reads one.
            (Some(Content::Data(data)), Key::Slot(_)) => {
                Some(Extent { size: data.size, writable: false })
            }
            (Some(Content::Data(data)), _) => {
                Some(Extent { size: data.size, writable: data.writable })
            }
            (None, &Key::Global(id)) => {
                Some(Extent { size: self.global_type(id).size(), writable: true })
            }
            _ => None,
        }
    }
}
