//! What compiled code would declare, and safe ways to call some of it.

use flan_runtime::abi::{
    ANY_ERROR, Descriptor, Element, Field, Node, RECORD_SIZE, Shape, Site, type_id,
};
use flan_runtime::guard::{Cause, Failure, Guard};
use flan_runtime::storage::TypeId;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct VecHeader {
    pub items: usize,
    pub len: usize,
    pub capacity: usize,
    pub allocator: u64,
}

type Record = [u64; RECORD_SIZE as usize / 8];
type Body<'a> = &'a dyn Fn();
type Callback = extern "C" fn(&Body);

#[repr(C)]
struct Handler(u64, Callback);

/// The kind of a condition, and its size.
#[repr(C)]
struct Clause(u64, usize);

pub type AnyError = [u64; 128];

pub fn unhandled(name: &str, text: &str) -> Cause {
    Cause::Error { name: name.into(), text: text.into() }
}

#[repr(C)]
struct Restart(*const u8, usize, u64, *const u8);

#[allow(improper_ctypes, reason = "the runtime passes environments back without reading them")]
unsafe extern "C" {
    pub safe fn flan_allocate(site: Site, size: usize) -> *mut u8;
    pub safe fn flan_allocate_zeroed(site: Site, count: i64, size: usize) -> *mut u8;
    pub fn flan_free(block: *const u8);
    pub safe fn flan_arena_reset(arena: &mut u64);
    pub safe fn flan_vec_reserve(site: Site, vec: &mut VecHeader, more: i64, element: Element);
    pub safe fn flan_map_grow(site: Site, map: &mut [usize; 6], entry: Element);
    pub safe fn flan_dev_allocate(site: Site, element: Element) -> usize;
    pub safe fn flan_dev_allocate_zeroed(site: Site, count: usize, element: Element) -> usize;
    pub fn flan_dev_free(block: usize);
    pub safe fn flan_dev_give(address: usize, size: usize);
    pub safe fn flan_dev_receive(address: usize, wanted: TypeId) -> usize;
    pub safe fn flan_check_allocator(site: Site, allocator: u64);
    pub safe fn flan_write_int(sink: &mut VecHeader, value: i64, spec: u64);
    pub safe fn flan_write_uint(sink: &mut VecHeader, value: u64, spec: u64);
    pub safe fn flan_write_f64(sink: &mut VecHeader, value: f64, spec: u64);
    pub safe fn flan_write_f32(sink: &mut VecHeader, value: f32, spec: u64);
    pub fn flan_write_string(sink: &mut VecHeader, bytes: *const u8, len: usize, spec: u64);
    pub safe static flan_hash_seed: std::sync::atomic::AtomicU64;
    pub fn flan_hash_bytes(bytes: *const u8, len: usize) -> u64;
    pub fn flan_register_file(file: u64, path: *const u8, len: usize);
    pub safe fn flan_bounds_error(site: Site, inlined: usize, index: i64, len: i64) -> !;
    pub fn flan_error(site: Site, inlined: usize, kind: u64, value: *const u8, ty: *const u8) -> !;
    pub safe fn flan_exit(site: Site, status: i32) -> !;
    pub safe fn flan_sleep(site: Site, milliseconds: i64);
    pub safe fn flan_poll(site: Site);

    fn flan_pop(record: *mut Record);
    fn flan_arena_push(record: *mut Record, arena: *mut u64);
    fn flan_defer_push(record: *mut Record, action: Callback, environment: &Body);
    fn flan_handler_push(record: *mut Record, handlers: &Handler, count: usize, environment: &Body);
    fn flan_handler_case(
        run: Callback,
        body: &Body,
        all: &Clause,
        count: usize,
        out: &mut AnyError,
    ) -> i64;
    fn flan_restart_case(
        run: Callback,
        body: &Body,
        all: &Restart,
        count: usize,
        out: *mut i64,
    ) -> i64;
    fn flan_invoke_restart(
        site: Site,
        inlined: usize,
        name: *const u8,
        len: usize,
        signature: u64,
        arguments: &i64,
        size: usize,
    ) -> !;
}

extern "C" fn call(body: &Body) {
    body();
}

pub fn protected<T>(guard: Guard<'_>, body: impl FnOnce() -> T) -> Result<T, Failure> {
    // SAFETY: these tests hold nothing inside a protected call that must be dropped.
    unsafe { guard.run(body) }
}

fn linked<T>(push: impl FnOnce(*mut Record), body: impl FnOnce() -> T) -> T {
    let mut record = Record::default();
    let record = &raw mut record;
    push(record);
    let result = body();
    // SAFETY: it is the innermost record.
    unsafe { flan_pop(record) };
    result
}

pub fn with_arena<T>(arena: &mut u64, body: impl FnOnce() -> T) -> T {
    // SAFETY: the record and the arena outlast the body.
    linked(|record| unsafe { flan_arena_push(record, arena) }, body)
}

pub fn defer<T>(action: Body, body: impl FnOnce() -> T) -> T {
    // SAFETY: the record and the action outlast the body.
    let result = linked(|record| unsafe { flan_defer_push(record, call, &action) }, body);
    action();
    result
}

pub fn on_bounds_error<T>(action: Body, body: impl FnOnce() -> T) -> T {
    let handler = Handler(type_id("std/BoundsError"), call);
    // SAFETY: the record and the handler outlast the body.
    linked(|record| unsafe { flan_handler_push(record, &handler, 1, &action) }, body)
}

/// A `handler-case` that takes any error.
pub fn catch_any(body: Body) -> Option<AnyError> {
    let (clause, mut caught) = (Clause(type_id(ANY_ERROR), size_of::<AnyError>()), [0; _]);
    // SAFETY: all outlast the call, and `caught` has the size that the clause gives.
    (unsafe { flan_handler_case(call, &body, &clause, 1, &mut caught) } == 1).then_some(caught)
}

/// A `restart-case` with one restart that takes an `i64`, which it gives if it is invoked.
pub fn restart_case(name: &str, body: Body) -> Option<i64> {
    let fields = vec![Field { bits: None, name: "value".into(), offset: 0, node: 1 }];
    let node = |name: &str, shape| Node { name: name.into(), size: 8, align: 8, shape };
    let nodes =
        vec![node("", Shape::Struct { label: String::new(), fields }), node("i64", Shape::Signed)];
    let descriptor = Descriptor { nodes }.encode();
    let restart = Restart(name.as_ptr(), name.len(), 1, descriptor.as_ptr());
    let mut value = 0;
    // SAFETY: all outlast the call.
    (unsafe { flan_restart_case(call, &body, &restart, 1, &mut value) } == 1).then_some(value)
}

pub fn invoke_restart(name: &str, value: i64) -> ! {
    // SAFETY: the argument is what `restart_case` expects.
    unsafe { flan_invoke_restart(Site(0), 0, name.as_ptr(), name.len(), 1, &value, 8) }
}
