//! The installer of a live program's module. **Every lookup comes before any publish**, so a lookup
//! that fails leaves the program as it was, and no new body can run with a slot still empty.

use flan_check::DefId;
use flan_check::tree::Instance;
use flan_plugin_api::ir::{self, Callee, Convention, Op, SymbolId, SymbolKind, Value};
use flan_syntax::{FileId, Name, Position};

use crate::emit::Lowerer;
use crate::symbols::read_only;
use crate::{Content, Key, Lowering, runtime};

/// What a module does to the program.
#[derive(Default)]
pub struct Installation<'i> {
    /// The files that the runtime does not know yet.
    pub files: &'i [FileId],
    /// The functions whose cells get this module's bodies.
    pub functions: &'i [Instance],
    /// Those of them whose Fn values it must bring up to date, even if it makes none.
    pub entries: &'i [Instance],
    /// The keys of earlier Fn values, each with the function that it is to call from now on.
    pub redirects: &'i [(String, Instance)],
    /// The globals that it creates or sets, in the order of their initialisers.
    pub globals: &'i [DefId],
    /// Where the definitions start that are new to their files, or have moved there.
    pub anchors: &'i [(DefId, Position)],
    pub main: Option<DefId>,
    /// How many thunks it has.
    pub expressions: u32,
    /// Bytes for the host to read back, under the given symbol.
    pub manifest: Option<(&'static str, Vec<u8>)>,
}

impl Lowering<'_> {
    /// Defines a live module's entry points, and returns the roots of the image.
    pub fn installer(&self, installation: Installation<'_>) -> Vec<SymbolId> {
        self.glue(|lowerer| {
            let mut roots = vec![lowerer.entry_point("flan_reload_install")];
            let main = installation.main.map(|main| {
                let entry = lowerer.symbol(Key::Nested(roots[0], 1));
                lowerer.function(entry, Convention::C, |lowerer| lowerer.call_main(main));
                entry
            });
            lowerer.function(roots[0], Convention::C, |lowerer| {
                roots.extend(lowerer.install(&installation, main));
                Vec::new()
            });
            if installation.expressions > 0 {
                roots.push(lowerer.expression_entry(installation.expressions));
            }
            roots.extend(self.versions().into_iter().chain(self.guards()));
            let is_program = self.live().is_program();
            let transient = (!is_program).then(|| ("flan_reload_transient", vec![1]));
            for (name, bytes) in transient.into_iter().chain(installation.manifest) {
                let symbol = lowerer.symbol(Key::External(Name::new(name), SymbolKind::DATA));
                self.symbols.define(symbol, Content::Data(read_only(symbol, bytes)));
                roots.push(symbol);
            }
            if is_program {
                roots.extend(
                    installation
                        .functions
                        .iter()
                        .map(|&instance| lowerer.symbol(Key::Cell(instance))),
                );
            }
            roots
        })
    }
}

impl Lowerer<'_, '_> {
    /// Returns the tables of the module's routines, which it defines on the way.
    fn install(
        &mut self,
        installation: &Installation<'_>,
        main: Option<SymbolId>,
    ) -> Vec<SymbolId> {
        let (lowering, is_program) = (self.lowering, self.lowering.live().is_program());
        let published = if is_program { &[] } else { installation.functions };
        self.register_files(installation.files);
        // Naming these, and defining the helpers, makes the last slots.
        for &instance in published {
            let cell = self.symbol(Key::Cell(instance));
            self.slot_for(cell);
        }
        for &instance in installation.entries {
            let entry = self.entry_of(instance);
            self.slot_for(entry);
        }
        let redirects = installation.redirects.iter();
        let redirects = Vec::from_iter(redirects.map(|(key, to)| (key, self.entry_of(*to))));
        for &id in installation.globals {
            let global = self.symbol(Key::Global(id));
            if is_program {
                let ([key, len], address) =
                    (self.text(&lowering.global_key(id)), self.symbol_address(global));
                self.call_runtime(runtime::flan_dev_adopt, [key, len, address]);
            }
            self.slot_for(global);
        }
        self.define_derived();
        let tables = self.live_routines();
        self.define_derived();

        let slots = lowering.symbols.iter().filter_map(|(slot, symbol)| match symbol.key {
            Key::Slot(of) => Some((lowering.registry_key(of), slot, of)),
            _ => None,
        });
        let mut slots: Vec<_> = slots.collect();
        let bytes = |of: SymbolId| {
            if let Key::Bytes(bytes) = &lowering.symbols.get(of).key { Some(bytes) } else { None }
        };
        slots.sort_unstable_by(|a, b| (&a.0, bytes(a.2)).cmp(&(&b.0, bytes(b.2))));
        let mut entries = Vec::new();
        for (key, slot, of) in slots {
            let address = self.look_up(of, &key.unwrap_or_default(), &mut entries);
            let slot = self.symbol_address(slot);
            self.store(slot.into(), address);
        }
        entries.extend(redirects.into_iter().map(|(key, to)| (self.registered_cell(key), to)));
        entries.extend(main.map(|entry| (self.registered_cell("main"), entry)));

        let publish = |lowerer: &mut Self, cell: Value, code: SymbolId| {
            let code = lowerer.symbol_address(code);
            lowerer.call_runtime(runtime::flan_dev_publish, [cell, code]);
        };
        entries.into_iter().for_each(|(cell, entry)| publish(self, cell, entry));
        for &instance in published {
            let (cell, body) = (self.cell_address(instance), self.symbol(Key::Body(instance)));
            publish(self, cell, body);
        }
        self.place_anchors(installation.anchors);
        if is_program {
            // Changes can come and go while an initialiser is stopped, and must not undo all this.
            self.call_runtime(runtime::flan_dev_commit, []);
        }
        self.initialise_globals(installation.globals);
        self.effect(Op::Return(&[]));
        tables
    }

    fn entry_of(&mut self, instance: Instance) -> SymbolId {
        let body = self.symbol(Key::Body(instance));
        self.symbol(Key::Entry(body, self.lowering.function_type(instance)))
    }

    fn place_anchors(&mut self, anchors: &[(DefId, Position)]) {
        if !anchors.is_empty() {
            let words = anchors.iter().flat_map(|(id, start)| [id.index() as u64, start.0]);
            let bytes: Vec<_> = words.flat_map(u64::to_ne_bytes).collect();
            let arguments = [self.bytes(&bytes), self.word(bytes.len() as u64)];
            self.call_runtime(runtime::flan_dev_anchors, arguments);
        }
    }

    fn registered_cell(&mut self, key: &str) -> Value {
        let key = self.text(key);
        self.call_runtime(runtime::flan_dev_cell, key)
    }

    /// Asks the registry for a symbol's lasting address. A Fn entry's cell is added to `entries`.
    fn look_up(
        &mut self,
        symbol: SymbolId,
        key: &str,
        entries: &mut Vec<(Value, SymbolId)>,
    ) -> Value {
        match &self.lowering.symbols.get(symbol).key {
            Key::Bytes(bytes) => {
                let arguments = [self.symbol_address(symbol), self.word(bytes.len() as u64)];
                self.call_runtime(runtime::flan_dev_bytes, arguments)
            }
            &Key::Global(id) => {
                let (ty, [key, len]) = (self.lowering.global_type(id), self.text(key));
                let arguments = [key, len, self.word(ty.size()), self.word(ty.align())];
                self.call_runtime(runtime::flan_dev_global, arguments)
            }
            &Key::Element(ty) => {
                let id = self.lowering.live().fingerprints.id(ty);
                let arguments = [self.word(id.0), self.word(ty.size())];
                self.call_runtime(runtime::flan_dev_element, arguments)
            }
            Key::Entry(..) => {
                let cell = self.registered_cell(key);
                entries.push((cell, symbol));
                self.call_runtime(runtime::flan_dev_entry, [cell])
            }
            _ => self.registered_cell(key),
        }
    }

    fn expression_entry(&mut self, count: u32) -> SymbolId {
        let entry = self.entry_point("flan_reload_call");
        self.function(entry, Convention::C, |lowerer| {
            let index = lowerer.parameter(ir::Type::I64);
            lowerer.numbered_cases(index, count as usize - 1, |lowerer, case| {
                let thunk = lowerer.symbol(Key::Thunk(case.map_or(0, |index| index as u32 + 1)));
                lowerer.call(Callee::Symbol(thunk), Convention::PRIVATE, &[]);
                lowerer.effect(Op::Return(&[]));
                crate::ssa::Diverged
            });
            Vec::new()
        });
        entry
    }
}
