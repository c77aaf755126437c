//! Making and calling Callbacks, and making Coroutines. Each is a handle that leads to a heap frame.

use flan_check::Type;
use flan_check::tree::{Callback, Node};
use flan_plugin_api::ir::{self, Callee, Condition, Convention, Op, Opcode, SymbolId, Value};
use flan_runtime::abi::resumable::{
    FRAME_CALLEE, FRAME_ROUTINE, GENERATION_BITS, HANDED_OVER, HOLDER_ALIGNMENT_BITS, HOLDER_FRAME,
    HOLDER_HANDLE, NOWHERE, PASSED_FRAME, ROUTINE_CODE,
};
use flan_syntax::Position;

use super::homes::Room;
use crate::calls::Operands;
use crate::emit::{Address, Lowerer, Operand};
use crate::places::Place;
use crate::ssa::Flow;
use crate::{Key, runtime};

/// The function of a coroutine that has not started, and then its arguments.
pub(super) fn starting_values(function: Type) -> Vec<Type> {
    let (parameters, _) = function.callable().expect("a coroutine runs a function");
    [&[function], parameters].concat()
}

impl<'a> Lowerer<'_, 'a> {
    /// The offsets of values that are side by side in a frame, and the frame's size.
    pub(super) fn lay_out_values(&self, types: &[Type]) -> (Vec<u32>, u32) {
        let mut room = Room::new(self.is_live());
        (types.iter().map(|&ty| room.add(ty)).collect(), room.size())
    }

    pub(super) fn captured_types(&self, callback: &Callback<'_>) -> Vec<Type> {
        callback.captures.iter().map(|id| self.locals[id.index()].ty).collect()
    }

    /// A new frame for `code`, which holds these values.
    fn frame_with(
        &mut self,
        code: SymbolId,
        types: &[Type],
        values: &[Operand],
        position: Position,
    ) -> Value {
        self.mark(position);
        let (frame, (offsets, _)) =
            (self.new_heap_frame(code, position), self.lay_out_values(types));
        for ((&ty, value), offset) in types.iter().zip(values).zip(offsets) {
            let room = self.room_at(frame, offset, ty);
            self.store_value(room.into(), ty, value);
        }
        frame.base
    }

    pub fn callback(&mut self, callback: &'a Callback<'a>, node: Node<'a>) -> Operand {
        let code = self.stored_code(callback.code, |lowerer| lowerer.callback_code(callback, node));
        let types = self.captured_types(callback);
        let values = Vec::from_iter(callback.captures.iter().zip(&types).map(|(&id, &ty)| {
            let place = self.local_place(id);
            self.read(&place, ty)
        }));
        let frame = self.frame_with(code, &types, &values, node.position);
        self.call_runtime(runtime::flan_callback, [frame]).into()
    }

    fn callback_code(&mut self, callback: &'a Callback<'a>, node: Node<'a>) -> SymbolId {
        let symbol = self.nested_symbol();
        // Its body binds these locals anew, to its own copies.
        let originals = Vec::from_iter(callback.captures.iter().map(|id| self.homes[id.index()]));
        self.function(symbol, Convention::PRIVATE, |lowerer| {
            let frame = lowerer.parameter(ir::Type::PTR);
            let parameters = lowerer.parameters_of(callback.code);
            lowerer.enter_callback(callback, frame);
            lowerer.run(callback.code, parameters, None, node.position);
            lowerer.private_results(callback.code.result)
        });
        for (id, home) in callback.captures.iter().zip(originals) {
            self.homes[id.index()] = home;
        }
        self.note_anonymous(symbol, node);
        self.define_callback_routine(symbol, callback);
        symbol
    }

    /// Says that the current function is a callback's, whose copies are in `frame`.
    pub(super) fn enter_callback(&mut self, callback: &Callback<'_>, frame: Value) {
        let (offsets, _) = self.lay_out_values(&self.captured_types(callback));
        self.current.heap_entry.captures = Some((frame, offsets));
        self.current.heap_entry.label = Some("callback");
    }

    /// The address of one of the current callback's copies.
    pub fn captured(&mut self, index: u32) -> Value {
        let (frame, offsets) = self.current.heap_entry.captures.as_ref().expect("it is a callback");
        let (frame, offset) = (Address::from(*frame), offsets[index as usize]);
        self.held_at(frame, offset)
    }

    pub fn call_callback(
        &mut self,
        handle: Value,
        operands: &[Operand],
        result: Type,
        position: Position,
        destination: Option<Address>,
    ) -> Operand {
        let is_nil = self.compare_with(Condition::EQ, handle, 0);
        self.fail_if(is_nil, runtime::flan_nil_call, position, []);
        let number = self.binary_with(Opcode::USHR, handle, GENERATION_BITS.into());
        let address = self.binary_with(Opcode::SHL, number, HOLDER_ALIGNMENT_BITS.into());
        let holder = Address::from(self.bitcast(address, ir::Type::PTR));
        let living = self.load(ir::Type::I64, holder.plus(HOLDER_HANDLE));
        let is_freed = self.compare(Condition::NE, living, handle);
        self.fail_if(is_freed, runtime::flan_freed_call, position, []);
        // A change may give it another frame at any time, so the code comes from the one that was read.
        let frame = self.pointer(holder.plus(HOLDER_FRAME));
        let frame = Address::from(self.load_volatile(ir::Type::PTR, frame));
        let routine = Address::from(self.load(ir::Type::PTR, frame.plus(FRAME_ROUTINE)));
        let code = Callee::Address(self.load(ir::Type::PTR, routine.plus(ROUTINE_CODE)));
        self.mark(position);
        self.call_private(code, Some(frame.base), operands, &[], result, destination)
    }

    /// `free` of a Callback or a Coroutine.
    pub fn free_handle(&mut self, handle: Node<'a>, position: Position) -> Flow<()> {
        let free = if handle.ty.is_callback() {
            runtime::flan_free_callback
        } else {
            runtime::flan_free_coroutine
        };
        let handle = self.value(handle)?.scalars()[0];
        self.mark(position);
        let site = self.site(position);
        self.call_runtime(free, [site, handle]);
        Ok(())
    }

    pub fn coroutine(
        &mut self,
        function: Node<'a>,
        arguments: &[Node<'a>],
        position: Position,
    ) -> Flow<Operand> {
        let mut values = Operands::from_iter([self.value(function)?]);
        values.extend(self.arguments(arguments, false)?);
        let code = self.symbol(Key::Starter(function.ty));
        let frame = self.frame_with(code, &starting_values(function.ty), &values, position);
        Ok(self.call_runtime(runtime::flan_coroutine, [frame]).into())
    }

    /// The code of a coroutine's first frame, which calls a function of this type with the arguments that
    /// it holds. If that yields, its frame takes this one's place.
    pub fn define_starter(&mut self, symbol: SymbolId, function: Type) {
        let types = starting_values(function);
        self.function(symbol, Convention::C, |lowerer| {
            let passed = Address::from(lowerer.parameter(ir::Type::PTR));
            let frame = Address::from(lowerer.load(ir::Type::PTR, passed.plus(PASSED_FRAME)));
            let (offsets, _) = lowerer.lay_out_values(&types);
            let values = Vec::from_iter(types.iter().zip(offsets).map(|(&ty, offset)| {
                let address = lowerer.held_at(frame, offset);
                lowerer.read(&Place::Memory(address.into()), ty)
            }));
            let unwanted = lowerer.null();
            let passing = lowerer.passing(&types[1..], unwanted);
            let callee = lowerer.frame_for_value(&values[0], function, &passing, Position::NONE);
            let (can_yield, usual) =
                (lowerer.compare_with(Condition::NE, callee, 0), lowerer.label());
            if lowerer.unless_jump(can_yield, usual).is_ok() {
                lowerer.store(frame.plus(FRAME_CALLEE), callee);
                for (index, (&ty, value)) in types.iter().zip(&values).skip(1).enumerate() {
                    lowerer.pass(&passing, index, ty, value);
                }
                let has_yielded = lowerer.run_callee(frame, &passing, None);
                let [yielded, returned] =
                    [HANDED_OVER, NOWHERE].map(|it| lowerer.constant(ir::Type::I32, it.into()));
                let place = lowerer.select(has_yielded, yielded, returned);
                lowerer.store(frame.plus(flan_runtime::abi::resumable::FRAME_PLACE), place);
                lowerer.effect(Op::Return(&[]));
            }
            if lowerer.reach(usual).is_ok() {
                lowerer.call_value(&values[0], function, &values[1..], Position::NONE, None);
                lowerer.effect(Op::Return(&[]));
            }
            Vec::new()
        });
        self.define_starter_routine(symbol, function);
    }
}
