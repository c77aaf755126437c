//! What surrounds a call of C, and a call by C, so that C may jump, throw and switch stacks.
//!
//! Unless it does, a call of C costs a few loads and two branches that are not taken.

mod needless;

use flan_check::Type;
use flan_plugin_api::ir::{self, Condition, Op, Opcode, SymbolId, Value};
use flan_runtime::abi::edge::{
    ADOPTED, BEFORE_C, CALLEE, CHAIN, DEPARTURE, IS_CALM, LIGHT, LISTED, ROOT_CHAIN, RUNNING,
    VISIT_CODE, VISIT_OUTER, VISIT_SIZE, WHEREABOUTS,
};
use flan_syntax::Name;

pub(crate) use self::needless::Crossings;
use crate::emit::{Address, Lowerer};
use crate::{Lowering, Target, runtime};

impl Lowering<'_> {
    /// Whether a Fn can be C's, or be called by it. A live program may come to use C at any time.
    fn shares_fns_with_c(&self) -> bool {
        match self.target {
            Target::MacroModule => false,
            Target::Live(_) => true,
            Target::Program => *self.declares_c.get_or_init(|| self.program.crosses_to_c()),
        }
    }
}

impl Lowerer<'_, '_> {
    /// Emits a call of the C function `symbol`, by `call`.
    pub fn around_extern<T>(&mut self, symbol: Name, call: impl FnOnce(&mut Self) -> T) -> T {
        // The prelude's macros put calls of the runtime into the user's code.
        let is_own = self.in_prelude() || symbol.text().starts_with("flan_");
        if is_own || matches!(self.lowering.target, Target::MacroModule) {
            return call(self);
        }
        let before = self.before_c(None);
        let value = call(self);
        self.after_c(before);
        value
    }

    /// Emits a call of the Fn `pointer`, by `call`.
    pub fn around_fn<T>(
        &mut self,
        pointer: Value,
        ty: Type,
        call: impl FnOnce(&mut Self) -> T,
    ) -> T {
        if !self.lowering.shares_fns_with_c() {
            return call(self);
        }
        let next = |lowerer: &Self| lowerer.current.ssa.builder.next_value().0;
        let start = next(self);
        let before = self.before_c(Some(pointer));
        let first = start..next(self);
        let value = call(self);
        let start = next(self);
        self.after_c(before);
        self.note_guarded_call(ty, [first, start..next(self)]);
        value
    }

    /// Emits the work of the Fn's entry `entry`, by `run`.
    pub fn as_visit<T>(&mut self, entry: SymbolId, run: impl FnOnce(&mut Self) -> T) -> T {
        if !self.lowering.shares_fns_with_c() {
            return run(self);
        }
        let thread = self.thread_state();
        let (callee, own) = (self.state_word(thread, CALLEE), self.lasting_address(entry));
        let null = self.null();
        self.store_volatile(thread.plus(CALLEE), null);
        let visit = self.stack(VISIT_SIZE, 8);
        if self.is_live() {
            self.adopt_thread(thread);
            // The agent must know of every fiber, so no visit is light.
            let code = self.symbol_address(entry);
            self.call_unless_equal(callee, own, runtime::flan_visit, [visit.base, code]);
            let value = run(self);
            self.call_unless_equal(callee, own, runtime::flan_visit_end, [visit.base]);
            return value;
        }
        self.when(Condition::NE, callee, own, |lowerer| lowerer.begin_visit(thread, visit, entry));
        let value = run(self);
        self.when(Condition::NE, callee, own, |lowerer| lowerer.end_visit(thread, visit));
        value
    }

    /// A thread of C's has no stack on which to report an overflow, until it first calls a Fn.
    fn adopt_thread(&mut self, thread: Address) {
        self.call_if_zero(thread, ADOPTED, runtime::flan_adopt_thread);
    }

    fn call_if_zero(&mut self, thread: Address, offset: u32, function: runtime::Function<0, ()>) {
        let word = self.state_word(thread, offset);
        let is_zero = self.compare_with(Condition::EQ, word, 0);
        self.call_runtime_if(is_zero, function, []);
    }

    fn begin_visit(&mut self, thread: Address, visit: Address, entry: SymbolId) {
        let (listed, code) = (self.state_word(thread, LISTED), self.symbol_address(entry));
        let null = self.null();
        self.adopt_thread(thread);
        self.call_unless_equal(listed, null, runtime::flan_visit, [visit.base, code]);
        self.when(Condition::EQ, listed, null, |lowerer| {
            let outer = lowerer.state_word(thread, CHAIN);
            lowerer.store_volatile(visit.plus(VISIT_CODE), code);
            lowerer.store_volatile(visit.plus(VISIT_OUTER), outer);
            let root = lowerer.state_word(thread, ROOT_CHAIN);
            let root = lowerer.select_if_light(outer, root, outer);
            lowerer.store_volatile(thread.plus(ROOT_CHAIN), root);
            let light = lowerer.pointer(visit.plus(LIGHT));
            lowerer.store_volatile(thread.plus(CHAIN), light);
        });
    }

    fn end_visit(&mut self, thread: Address, visit: Address) {
        let (chain, light) = (self.state_word(thread, CHAIN), self.pointer(visit.plus(LIGHT)));
        self.call_unless_equal(chain, light, runtime::flan_visit_end, [visit.base]);
        self.when(Condition::EQ, chain, light, |lowerer| {
            // In a fiber, the root's chain may have changed since the visit began.
            let outer = lowerer.state_word(visit, VISIT_OUTER);
            let root = lowerer.state_word(thread, ROOT_CHAIN);
            let restored = lowerer.select_if_light(outer, outer, root);
            lowerer.store_volatile(thread.plus(CHAIN), restored);
        });
    }

    fn select_if_light(&mut self, chain: Value, if_light: Value, otherwise: Value) -> Value {
        let bits = self.bitcast(chain, ir::Type::I64);
        let tag = self.binary_with(Opcode::AND, bits, LIGHT.into());
        let is_light = self.compare_with(Condition::NE, tag, 0);
        self.select(is_light, if_light, otherwise)
    }

    fn when(&mut self, relation: Condition, a: Value, b: Value, emit: impl FnOnce(&mut Self)) {
        let (holds, end) = (self.compare(relation, a, b), self.label());
        if self.unless_jump(holds, end).is_ok() {
            emit(self);
            self.jump(end);
        }
        let _ = self.reach(end);
    }

    /// Gives the thread's state and its chain, for [`Self::after_c`].
    fn before_c(&mut self, callee: Option<Value>) -> (Address, Value) {
        let thread = self.thread_state();
        let (is_asked, null) = (self.state_word(thread, BEFORE_C), self.null());
        self.call_unless_equal(is_asked, null, runtime::flan_before_c, []);
        if self.is_live() {
            let frame = if self.frames.is_empty() { self.stack(8, 8) } else { self.frame() };
            self.store_volatile(thread.plus(DEPARTURE), frame.base);
            self.store_volatile(thread.plus(WHEREABOUTS), frame.base);
        }
        if let Some(callee) = callee {
            self.store_volatile(thread.plus(CALLEE), callee);
        }
        (thread, self.state_word(thread, CHAIN))
    }

    fn after_c(&mut self, (thread, before): (Address, Value)) {
        if self.is_live() {
            let running = self.word(RUNNING as u64);
            self.store_volatile(thread.plus(WHEREABOUTS), running);
        }
        let after = self.state_word(thread, CHAIN);
        self.call_unless_equal(after, before, runtime::flan_after_c, [before]);
        if self.is_live() {
            self.call_if_zero(thread, IS_CALM, runtime::flan_back_from_c);
        }
    }

    fn thread_state(&mut self) -> Address {
        if self.lowering.is_library {
            return self.thread_state_in_library();
        }
        let pointer = self.call_runtime(runtime::flan_thread_pointer, []);
        let offset = self.runtime_address(runtime::flan_thread_offset);
        let offset = self.load(ir::Type::I64, offset.into());
        let state = self.binary(Opcode::ADD, pointer, offset);
        self.bitcast(state, ir::Type::PTR).into()
    }

    fn state_word(&mut self, thread: Address, offset: u32) -> Value {
        let load = Op::Load { address: thread.base, offset: offset as i32, volatile: true };
        self.push(ir::Type::PTR, load)
    }

    fn call_unless_equal<const N: usize>(
        &mut self,
        a: Value,
        b: Value,
        function: runtime::Function<N, ()>,
        arguments: [Value; N],
    ) {
        let differ = self.compare(Condition::NE, a, b);
        self.call_runtime_if(differ, function, arguments);
    }
}
