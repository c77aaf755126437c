//! The installer of a live program's module. **Every lookup comes before any publish**, so a lookup
//! that fails leaves the program as it was, and no new body can run with a slot still empty.

use flan_check::DefId;
use flan_check::tree::Instance;
use flan_plugin_api::ir::{self, Callee, Convention, Op, SymbolId, Value};
use flan_runtime::agent::{EXPRESSIONS_SYMBOL, INSTALLER_SYMBOL, RegistryKey, TRANSIENT_SYMBOL};
use flan_syntax::{FileId, Position};

use crate::emit::Lowerer;
use crate::ssa::Diverged;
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
    pub redirects: &'i [(RegistryKey, Instance)],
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
    pub fn installer(&self, mut installation: Installation<'_>) -> Vec<SymbolId> {
        let manifest = installation.manifest.take();
        self.glue(|lowerer| {
            let install = lowerer.entry_point(INSTALLER_SYMBOL);
            let main = installation.main.map(|main| {
                let entry = lowerer.symbol(Key::Nested(install, 1));
                lowerer.function(entry, Convention::C, |lowerer| lowerer.call_main(main));
                entry
            });
            let mut roots = vec![install];
            lowerer.function(install, Convention::C, |lowerer| {
                let installer =
                    Installer { lowerer, installation: &installation, entries: Vec::new() };
                roots.extend(installer.write(main));
                Vec::new()
            });
            if installation.expressions > 0 {
                roots.push(expression_entry(lowerer, installation.expressions));
            }
            roots.extend(self.versions().into_iter().chain(self.guards()));
            let is_program = self.is_live_program();
            let transient = (!is_program).then(|| (TRANSIENT_SYMBOL, vec![1]));
            for (name, bytes) in transient.into_iter().chain(manifest) {
                let symbol = self.exported_data(name);
                self.symbols.define(symbol, Content::Data(read_only(symbol, bytes)));
                roots.push(symbol);
            }
            if is_program {
                let cells = installation.functions.iter().map(|&instance| Key::Cell(instance));
                roots.extend(cells.map(|cell| lowerer.symbol(cell)));
            }
            roots
        })
    }
}

/// Writes the code of `flan_reload_install`.
struct Installer<'i, 'l, 'a> {
    lowerer: &'i mut Lowerer<'l, 'a>,
    installation: &'i Installation<'i>,
    /// The cell of each Fn entry that has been looked up, and the code that it is to have.
    entries: Vec<(Value, SymbolId)>,
}

impl<'i> Installer<'i, '_, '_> {
    /// Returns the tables of the module's routines, which it defines on the way.
    fn write(mut self, main: Option<SymbolId>) -> Vec<SymbolId> {
        self.lowerer.register_files(self.installation.files);
        let tables = self.name_last_slots();
        self.fill_slots();
        for (key, to) in self.installation.redirects {
            let code = self.lowerer.entry_of(*to);
            self.look_up_entry(&key.to_string(), code);
        }
        if let Some(code) = main {
            self.look_up_entry(&RegistryKey::MAIN.to_string(), code);
        }

        self.publish_all();
        self.place_anchors();
        if self.lowerer.lowering.is_live_program() {
            // Changes can come and go while an initialiser is stopped, and must not undo all this.
            self.lowerer.call_runtime(runtime::flan_dev_commit, []);
        }
        self.lowerer.initialise_globals(self.installation.globals);
        self.lowerer.effect(Op::Return(&[]));
        tables
    }

    /// The functions whose cells it must set. The program's own cells start out with their bodies.
    fn published(&self) -> &'i [Instance] {
        if self.lowerer.lowering.is_live_program() { &[] } else { self.installation.functions }
    }

    /// Names all that the installer itself uses, and defines the last helpers and routines, so that no
    /// slot is made after the slots are filled. Returns the tables of the routines.
    fn name_last_slots(&mut self) -> Vec<SymbolId> {
        let (published, installation) = (self.published(), self.installation);
        let lowerer = &mut *self.lowerer;
        for &instance in published {
            let cell = lowerer.symbol(Key::Cell(instance));
            lowerer.slot_for(cell);
        }
        for &instance in installation.entries {
            let entry = lowerer.entry_of(instance);
            lowerer.slot_for(entry);
        }
        for &(_, to) in installation.redirects {
            lowerer.entry_of(to);
        }
        for &id in installation.globals {
            let global = lowerer.symbol(Key::Global(id));
            if lowerer.lowering.is_live_program() {
                let [key, len] = lowerer.text(&lowerer.lowering.global_key(id).to_string());
                let address = lowerer.symbol_address(global);
                lowerer.call_runtime(runtime::flan_dev_adopt, [key, len, address]);
            }
            lowerer.slot_for(global);
        }
        lowerer.define_derived();
        let tables = lowerer.live_routines();
        lowerer.define_derived();
        tables
    }

    fn fill_slots(&mut self) {
        let lowering = self.lowerer.lowering;
        let slots = lowering.symbols.iter().filter_map(|(slot, symbol)| match symbol.key {
            Key::Slot(of) => Some((lowering.key_text(of), slot, of)),
            _ => None,
        });
        let mut slots: Vec<_> = slots.collect();
        // Literals have no key, and go in the order of their bytes.
        let bytes = |of: SymbolId| {
            if let Key::Bytes(bytes) = &lowering.symbols.get(of).key { Some(bytes) } else { None }
        };
        slots.sort_unstable_by(|a, b| (&a.0, bytes(a.2)).cmp(&(&b.0, bytes(b.2))));
        for (key, slot, of) in slots {
            let address = self.look_up(of, &key.unwrap_or_default());
            let slot = self.lowerer.symbol_address(slot);
            self.lowerer.store(slot.into(), address);
        }
    }

    /// Asks the registry for a symbol's lasting address.
    fn look_up(&mut self, symbol: SymbolId, key: &str) -> Value {
        let (lowering, lowerer) = (self.lowerer.lowering, &mut *self.lowerer);
        match &lowering.symbols.get(symbol).key {
            Key::Bytes(bytes) => {
                let arguments = [lowerer.symbol_address(symbol), lowerer.word(bytes.len() as u64)];
                lowerer.call_runtime(runtime::flan_dev_bytes, arguments)
            }
            &Key::Global(id) => {
                let (ty, [key, len]) = (lowering.global_type(id), lowerer.text(key));
                let arguments = [key, len, lowerer.word(ty.size()), lowerer.word(ty.align())];
                lowerer.call_runtime(runtime::flan_dev_global, arguments)
            }
            &Key::Element(ty) => {
                let id = lowering.live().fingerprints.id(ty);
                let arguments = [lowerer.word(id.0), lowerer.word(ty.size())];
                lowerer.call_runtime(runtime::flan_dev_element, arguments)
            }
            Key::Entry(..) => {
                let cell = self.look_up_entry(key, symbol);
                self.lowerer.call_runtime(runtime::flan_dev_entry, [cell])
            }
            _ => self.look_up_cell(key),
        }
    }

    fn look_up_cell(&mut self, key: &str) -> Value {
        let key = self.lowerer.text(key);
        self.lowerer.call_runtime(runtime::flan_dev_cell, key)
    }

    /// Gives the cell of a Fn entry, and notes that `code` is to be published there.
    fn look_up_entry(&mut self, key: &str, code: SymbolId) -> Value {
        let cell = self.look_up_cell(key);
        self.entries.push((cell, code));
        cell
    }

    fn publish_all(&mut self) {
        for (cell, code) in std::mem::take(&mut self.entries) {
            self.publish(cell, code);
        }
        for &instance in self.published() {
            let cell = self.lowerer.cell_address(instance);
            let body = self.lowerer.symbol(Key::Body(instance));
            self.publish(cell, body);
        }
    }

    fn publish(&mut self, cell: Value, code: SymbolId) {
        let code = self.lowerer.symbol_address(code);
        self.lowerer.call_runtime(runtime::flan_dev_publish, [cell, code]);
    }

    fn place_anchors(&mut self) {
        let anchors = self.installation.anchors;
        if !anchors.is_empty() {
            let words = anchors.iter().flat_map(|(id, start)| [id.index() as u64, start.0]);
            let bytes: Vec<_> = words.flat_map(u64::to_ne_bytes).collect();
            let arguments = [self.lowerer.bytes(&bytes), self.lowerer.word(bytes.len() as u64)];
            self.lowerer.call_runtime(runtime::flan_dev_anchors, arguments);
        }
    }
}

/// Defines `flan_reload_call`, which runs one of `count` thunks by its index.
fn expression_entry(lowerer: &mut Lowerer<'_, '_>, count: u32) -> SymbolId {
    let entry = lowerer.entry_point(EXPRESSIONS_SYMBOL);
    lowerer.function(entry, Convention::C, |lowerer| {
        let index = lowerer.parameter(ir::Type::I64);
        lowerer.numbered_cases(index, count as usize - 1, |lowerer, case| {
            let thunk = lowerer.symbol(Key::Thunk(case.map_or(0, |index| index as u32 + 1)));
            lowerer.call(Callee::Symbol(thunk), Convention::PRIVATE, &[]);
            lowerer.effect(Op::Return(&[]));
            Diverged
        });
        Vec::new()
    });
    entry
}
