//! Every function and variable of the runtime and of libc that lowering refers to, each declared once.
//!
//! Rust checks the number of a call's arguments against this table, and a debug build their types.
//! `tests/lower/runtime.rs` checks the table against the runtime's definitions. A function here takes only
//! scalars, since C conventions differ in how they pass a struct.

use std::marker::PhantomData;

use flan_plugin_api::ir::{self, Callee, Convention, Op, SymbolId, SymbolKind, Value};
use flan_syntax::{Name, Position};
use smallvec::SmallVec;

use crate::Key;
use crate::emit::Lowerer;

/// A row of [`IMPORTS`].
pub struct Import {
    pub name: &'static str,
    pub kind: ImportKind,
    pub parameters: &'static [ir::Type],
    pub result: Option<ir::Type>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ImportKind {
    Function,
    /// A function that a failed check calls, and that never returns.
    Failure,
    Variable,
}

/// A function of `N` arguments. `R` is [`Value`] if it has a result, and otherwise `()`.
#[derive(Clone, Copy)]
pub(crate) struct Function<const N: usize, R>(Row, PhantomData<R>);

/// Its `N` arguments follow the check's site, and the names of the inlined frames around that.
#[derive(Clone, Copy)]
pub(crate) struct Failure<const N: usize>(Row);

#[derive(Clone, Copy)]
pub(crate) struct Variable(Row);

macro_rules! count {
    ($($name:ident)*) => { <[&str]>::len(&[$(stringify!($name)),*]) };
}

/// The first of the two if there is a result, and otherwise the second.
macro_rules! by_result {
    ([$result:ident] $some:tt $none:tt) => {
        $some
    };
    ([] $some:tt $none:tt) => {
        $none
    };
}

macro_rules! imports {
    (
        functions { $($function:ident($($parameter:ident: $ty:ident),*) $(-> $result:ident)?;)* }
        failures { $($failure:ident($($detail:ident: $detail_ty:ident),*);)* }
        variables { $($variable:ident;)* }
    ) => {
        /// An index into [`IMPORTS`].
        #[derive(Clone, Copy)]
        #[expect(non_camel_case_types)]
        enum Row { $($function,)* $($failure,)* $($variable,)* }

        const ROWS: usize = count!($($function)* $($failure)* $($variable)*);

        pub static IMPORTS: [Import; ROWS] = [
            $(Import {
                name: stringify!($function),
                kind: ImportKind::Function,
                parameters: &[$(ir::Type::$ty),*],
                result: by_result!([$($result)?] { Some($(ir::Type::$result)?) } None),
            },)*
            $(Import {
                name: stringify!($failure),
                kind: ImportKind::Failure,
                parameters: &[ir::Type::I64, ir::Type::PTR, $(ir::Type::$detail_ty),*],
                result: None,
            },)*
            $(Import {
                name: stringify!($variable),
                kind: ImportKind::Variable,
                parameters: &[],
                result: None,
            },)*
        ];

        // Each has its symbol's name, so that one search finds its definition and its uses.
        $(#[allow(non_upper_case_globals)]
        pub(crate) const $function:
            Function<{ count!($($parameter)*) }, by_result!([$($result)?] Value ())> =
            Function(Row::$function, PhantomData);)*
        $(#[allow(non_upper_case_globals)]
        pub(crate) const $failure: Failure<{ count!($($detail)*) }> = Failure(Row::$failure);)*
        $(#[allow(non_upper_case_globals)]
        pub(crate) const $variable: Variable = Variable(Row::$variable);)*
    };
}

imports! {
    functions {
        // libc.
        fmod(left: F64, right: F64) -> F64;
        fmodf(left: F32, right: F32) -> F32;
        memcmp(left: PTR, right: PTR, size: I64) -> I32;

        // Starting.
        flan_run_main(count: I32, arguments: PTR, start: PTR) -> I32;
        flan_library_start(start: PTR);
        flan_require_x86_64_v3();
        flan_register_file(file: I64, path: PTR, len: I64);
        flan_register_anchors(table: PTR);

        // Values and memory.
        flan_allocate(site: I64, size: I64) -> PTR;
        flan_allocate_zeroed(site: I64, count: I64, size: I64) -> PTR;
        flan_free(block: PTR);
        flan_compare_bytes(left: PTR, left_len: I64, right: PTR, right_len: I64) -> I32;
        flan_hash_bytes(bytes: PTR, len: I64) -> I64;
        flan_quote(form: PTR, template: PTR, holes: PTR);

        // Printing.
        flan_write_int(sink: PTR, value: I64, spec: I64);
        flan_write_uint(sink: PTR, value: I64, spec: I64);
        flan_write_f32(sink: PTR, value: F32, spec: I64);
        flan_write_f64(sink: PTR, value: F64, spec: I64);
        flan_write_string(sink: PTR, bytes: PTR, len: I64, spec: I64);
        flan_write_value(sink: PTR, value: PTR, descriptor: PTR, spec: I64);

        // The chain of `defer`s, handlers, restarts and arenas.
        flan_defer_push(record: PTR, action: PTR, environment: PTR);
        flan_arena_push(record: PTR, arena: PTR);
        flan_handler_push(record: PTR, handlers: PTR, count: I64, environment: PTR);
        flan_pop(record: PTR);
        flan_handler_case(body: PTR, environment: PTR, clauses: PTR, count: I64, out: PTR) -> I64;
        flan_restart_case(body: PTR, environment: PTR, clauses: PTR, count: I64, out: PTR) -> I64;
        flan_signal(kind: I64, condition: PTR);
        flan_invoke_restart(
            site: I64, inlined: PTR, name: PTR, name_len: I64, kind: I64, arguments: PTR, size: I64
        );
        flan_poll(site: I64);

        // Calls of C, and by C. The first is the IR's `THREAD_POINTER`.
        flan_thread_pointer() -> I64;
        flan_thread_state(found: PTR);
        flan_adopt_thread();
        flan_before_c();
        flan_after_c(chain: PTR);
        flan_back_from_c();
        flan_visit(visit: PTR, code: PTR);
        flan_visit_end(visit: PTR);

        // Callbacks and coroutines.
        flan_heap_frame(site: I64, routine: PTR) -> PTR;
        flan_heap_frame_for(site: I64, code: PTR, passed: PTR, leads: PTR) -> PTR;
        flan_end_callee(frame: PTR);
        flan_callback(frame: PTR) -> I64;
        flan_coroutine(frame: PTR) -> I64;
        flan_free_callback(site: I64, handle: I64);
        flan_free_coroutine(site: I64, handle: I64);

        // `--check-memory`.
        flan_check_memory();
        flan_checked_allocate(site: I64, size: I64) -> PTR;
        flan_checked_free(site: I64, block: PTR);
        flan_check_value(site: I64, value: PTR, descriptor: PTR);
        flan_note_site(site: I64);

        // A live program: the installer.
        flan_dev_adopt(key: PTR, len: I64, global: PTR);
        flan_dev_cell(key: PTR, len: I64) -> PTR;
        flan_dev_entry(cell: PTR) -> PTR;
        flan_dev_global(key: PTR, len: I64, size: I64, align: I64) -> PTR;
        flan_dev_bytes(start: PTR, len: I64) -> PTR;
        flan_dev_element(ty: I64, size: I64) -> I64;
        flan_dev_anchors(start: PTR, len: I64);
        flan_dev_publish(cell: PTR, code: PTR);
        flan_dev_commit();
        flan_dev_set_constant(to: PTR, from: PTR, size: I64, assumption: I64);
        flan_dev_initialised();

        // Its typed storage.
        flan_dev_allocate(site: I64, element: I64) -> PTR;
        flan_dev_allocate_zeroed(site: I64, count: I64, element: I64) -> PTR;
        flan_dev_free(block: PTR);
        flan_dev_give(address: PTR, size: I64);
        flan_dev_receive(address: PTR, ty: I64) -> PTR;
        flan_dev_receive_at(place: PTR, ty: I64);
        flan_dev_first_address(address: PTR, ty: I64) -> PTR;
        flan_dev_note_cast(address: PTR, ty: I64);

        // Its expressions, Fn entries and heap frames.
        flan_dev_result(value: PTR, descriptor: PTR);
        flan_dev_enter() -> I64;
        flan_dev_result_in_memory(token: I64, size: I64);
        flan_dev_leave(token: I64);
        flan_dev_heap_frame_for(site: I64, code: PTR, passed: PTR) -> PTR;
        flan_dev_keep(word: PTR, element: I64);

        // Its frames that wait.
        flan_dev_frame_boundary();
        flan_dev_wait_in(version: PTR, arguments: PTR);
        flan_dev_local(activation: PTR, key: I64, ty: I64) -> PTR;
        flan_dev_target(activation: PTR) -> I64;
        flan_dev_carried(activation: PTR, local: I64) -> PTR;
        flan_dev_is_new_parameter(activation: PTR, index: I64) -> I8;
        flan_dev_arrive(activation: PTR, frame: PTR) -> I64;
        flan_dev_lost();
    }

    failures {
        // It is libc's, and ignores the site.
        abort();
        flan_error(kind: I64, condition: PTR, descriptor: PTR);
        flan_bounds_error(index: I64, len: I64);
        flan_divide_by_zero();
        flan_nil_call();
        flan_freed_call();
        flan_bad_pointer(pointer: PTR, offset: I64);
        flan_arena_was_reset();
        flan_dead_memory(note: I32);
        flan_stray_yield();
        flan_cancelled();
    }

    variables {
        flan_hash_seed;
        flan_poll_flag;
        flan_thread_offset;
        flan_memory_notes;
        flan_library_first_thread;
        flan_library_has_started;
    }
}

/// The symbol of each import that one thread has used so far.
pub(crate) struct ImportedSymbols([Option<SymbolId>; ROWS]);

impl Default for ImportedSymbols {
    fn default() -> Self {
        Self([None; ROWS])
    }
}

/// What a call of a [`Function`] gives.
pub(crate) trait Returned {
    fn of_last_call(lowerer: &mut Lowerer<'_, '_>, result: Option<ir::Type>) -> Self;
}

impl Returned for () {
    fn of_last_call(_: &mut Lowerer<'_, '_>, _: Option<ir::Type>) {}
}

impl Returned for Value {
    fn of_last_call(lowerer: &mut Lowerer<'_, '_>, result: Option<ir::Type>) -> Self {
        lowerer.push(result.expect("its row has a result"), Op::Result(0))
    }
}

impl Lowerer<'_, '_> {
    fn imported(&mut self, row: Row) -> SymbolId {
        *self.scratch.imported.0[row as usize].get_or_insert_with(|| {
            let import = &IMPORTS[row as usize];
            let kind = match import.kind {
                ImportKind::Function | ImportKind::Failure => SymbolKind::FUNCTION,
                ImportKind::Variable => SymbolKind::DATA,
            };
            self.lowering.symbols.intern(Key::External(Name::new(import.name), kind)).0
        })
    }

    /// The symbol of a function that is about to be given these arguments.
    fn imported_callee(&mut self, row: Row, arguments: &[Value]) -> SymbolId {
        // C passes an address as it does an `i64`.
        let class = |ty: ir::Type| (ty.bytes(), ty.is_float());
        let Import { name, parameters, .. } = &IMPORTS[row as usize];
        debug_assert!(
            arguments.iter().zip(*parameters).all(|(&it, &ty)| class(self.ty(it)) == class(ty)),
            "{name} is given an argument of the wrong type"
        );
        self.imported(row)
    }

    pub fn call_runtime<const N: usize, R: Returned>(
        &mut self,
        Function(row, _): Function<N, R>,
        arguments: [Value; N],
    ) -> R {
        let callee = self.imported_callee(row, &arguments);
        self.call(Callee::Symbol(callee), Convention::C, &arguments);
        R::of_last_call(self, IMPORTS[row as usize].result)
    }

    /// Emits a `call_if`, which ends no block.
    pub fn call_runtime_if<const N: usize>(
        &mut self,
        condition: Value,
        Function(row, _): Function<N, ()>,
        arguments: [Value; N],
    ) {
        let callee = self.imported_callee(row, &arguments);
        self.effect(Op::CallIf { condition, callee, arguments: &arguments });
    }

    /// Fails at `position` if `condition` holds.
    pub fn fail_if<const N: usize>(
        &mut self,
        condition: Value,
        Failure(row): Failure<N>,
        position: Position,
        details: [Value; N],
    ) {
        let mut arguments =
            SmallVec::<[_; 6]>::from_slice(&[self.site(position), self.inlined_frames()]);
        arguments.extend_from_slice(&details);
        let callee = self.imported_callee(row, &arguments);
        self.check(condition, callee, &arguments, position);
    }

    pub fn runtime_address(&mut self, Variable(row): Variable) -> Value {
        let symbol = self.imported(row);
        self.symbol_address(symbol)
    }
}
