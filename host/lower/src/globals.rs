//! Globals: their storage, and the code that gives them their first values.

use flan_check::tree::Body;
use flan_check::{Constant, Declaration, DefId, DefKind, Definition, Referent, Type};
use flan_plugin_api::ir::{Convention, Data, Op, Relocation, SymbolId, SymbolKind, Value};

use crate::emit::{Address, Lowerer};
use crate::{Content, Key, Lowering, Target, runtime};

impl Lowering<'_> {
    pub fn global_type(&self, id: DefId) -> Type {
        let declaration = self.program.definition(id).checked_declaration();
        declaration.and_then(Declaration::global_type).expect("a global that is in use has a type")
    }
}

impl<'a> Lowerer<'_, 'a> {
    pub fn global_address(&mut self, id: DefId) -> Value {
        let symbol = self.symbol(Key::Global(id));
        self.lasting_address(symbol)
    }

    pub fn global(&mut self, definition: &Definition, body: &Body<'a>) {
        let (symbol, ty) = (self.symbol(Key::Global(definition.id)), body.code.result);
        let is_constant = definition.kind == DefKind::Constant;
        let is_function =
            |(_, referent): &(u32, Referent)| matches!(referent, Referent::Function(_));
        let (has_storage, value) = match (self.lowering.target, &body.constant) {
            // Each expansion starts afresh, so a variable is set by code.
            (Target::MacroModule, value) => (true, value.as_ref().filter(|_| is_constant)),
            (Target::Live(live), _) if !live.is_program() => (false, None),
            // The address of a live program's Fn is known only to its installer.
            (Target::Live(_), Some(value)) if value.addresses.iter().any(is_function) => {
                (true, None)
            }
            (_, value) => (true, value.as_ref()),
        };
        let is_c = |(_, referent): &(u32, Referent)| matches!(referent, Referent::CFunction(_));
        if value.is_some_and(|value| value.addresses.iter().any(is_c)) {
            self.note_shared(ty);
        }
        if has_storage {
            // A migration must tell a pointer to an empty global from one to the next.
            let size = ty.size().max(self.is_live().into());
            let writable = !is_constant || value.is_none() || self.is_live();
            // C may count on the System V ABI, which aligns a global array of 16 bytes or more to 16.
            let align = if ty.size() >= 16 { ty.align().max(16) } else { ty.align() };
            let blank = Data { symbol, size, align, writable, ..Data::default() };
            let data = value.map_or(blank.clone(), |value| self.filled(blank, value));
            self.lowering.symbols.define(symbol, Content::Data(data));
        }
        if value.is_none() {
            self.initialiser(definition, body, is_constant && !has_storage);
        }
    }

    fn filled(&mut self, blank: Data, value: &Constant) -> Data {
        let relocation = |(offset, referent): &(u32, Referent)| Relocation {
            offset: *offset,
            symbol: self.referent(referent),
            addend: 0,
        };
        let relocations = value.addresses.iter().map(relocation).collect();
        let is_zero = value.addresses.is_empty() && value.bytes.iter().all(|&byte| byte == 0);
        Data { bytes: if is_zero { &[][..] } else { &value.bytes }.into(), relocations, ..blank }
    }

    fn referent(&mut self, referent: &Referent) -> SymbolId {
        match *referent {
            Referent::Text(ref text) => self.lowering.symbols.bytes(&[text, &b"\0"[..]].concat()),
            Referent::CFunction(name) => self.symbol(Key::External(name, SymbolKind::FUNCTION)),
            Referent::Global(id) => self.symbol(Key::Global(id)),
            Referent::Function(instance) => self.entry_of(instance),
        }
    }

    fn write_constant(&mut self, value: &Constant, to: Address, ty: Type) {
        let stored = value.bytes.len() as u32;
        if stored > 0 {
            let from = self.bytes(&value.bytes);
            self.copy(to, from.into(), stored);
        }
        if stored < ty.size() {
            self.clear(to.plus(stored), ty.size() - stored);
        }
        for (offset, referent) in &value.addresses {
            let symbol = self.referent(referent);
            let address = self.lasting_address(symbol);
            self.store(to.plus(*offset), address);
        }
    }

    /// A `republished` constant is computed aside, so that its old value can be put back.
    fn initialiser(&mut self, definition: &Definition, body: &Body<'a>, republished: bool) {
        let (symbol, ty) = (self.symbol(Key::Initialiser(definition.id)), body.code.result);
        self.outermost = symbol;
        self.function(symbol, Convention::PRIVATE, |lowerer| {
            lowerer.start_frame(Type::UNIT, None, definition.position);
            let global = lowerer.global_address(definition.id);
            let to = if republished { lowerer.temporary(ty) } else { global.into() };
            let written = match &body.constant {
                // Such values are set in no order, so the code must not read the constants it names.
                Some(value) if lowerer.is_live() => {
                    lowerer.write_constant(value, to, ty);
                    Ok(())
                }
                _ => lowerer.value_into(body.code.body, to),
            };
            if written.is_ok() {
                if republished {
                    let key = lowerer.lowering.global_key(definition.id);
                    let (size, assumption) =
                        (lowerer.word(ty.size()), lowerer.word(Lowering::key_assumption(&key)));
                    lowerer.call_runtime(
                        runtime::flan_dev_set_constant,
                        [global, to.base, size, assumption],
                    );
                }
                lowerer.leave_frame();
                lowerer.effect(Op::Return(&[]));
            }
            Vec::new()
        });
    }
}
