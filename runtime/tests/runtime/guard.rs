//! Protected calls: how each failure ends one, and what it leaves behind.

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::thread;

use flan_runtime::abi::{ANY_ERROR, Descriptor, Node, Shape, Site, TypeView, type_id};
use flan_runtime::guard::{self, Cause, Fault, Guard, Interrupter, Resolution, StoppedCall};
use flan_syntax::{FileId, Position};

use crate::compiled::*;

fn cause(body: impl FnOnce()) -> Cause {
    protected(Guard::default(), body).expect_err("the body fails").cause
}

fn out_of_bounds() {
    flan_bounds_error(Site(0), 0, 5, 3)
}

fn bad_pointer() {
    // SAFETY: the first page is never mapped, so the store faults and changes nothing.
    unsafe { std::arch::asm!("mov byte ptr [{}], 0", in(reg) 24usize) }
}

fn overflow() {
    if black_box(true) {
        overflow();
    }
    black_box([0u8; 200]);
}

#[test]
fn an_unhandled_error_has_its_condition_position_and_inlined_frames() {
    // SAFETY: it is a string.
    unsafe { flan_register_file(9, "game.flan".as_ptr(), 9) };
    let inlined = c"inner\nouter".as_ptr() as usize;
    let site = Site(Position::new(FileId(9), 4, 2).0);
    let failure = protected(Guard::default(), || flan_bounds_error(site, inlined, 5, 3));
    assert_eq!(
        failure.unwrap_err().to_string(),
        "error: unhandled (BoundsError {:index 5 :len 3})\n  at game.flan:4:2\n\
         backtrace:\n  inner\n  outer\n"
    );
}

#[test]
fn every_failure_runs_the_defers_and_can_happen_again() {
    let failures: [(fn(), Cause); 4] = [
        (bad_pointer, Cause::Fault(Fault::BadPointer(24))),
        (overflow, Cause::Fault(Fault::StackOverflow)),
        (|| std::process::abort(), Cause::Fault(Fault::Abort)),
        (|| flan_exit(Site(0), 3), Cause::Exit(3)),
    ];
    for (fail, expected) in failures.iter().cycle().take(12) {
        let log = RefCell::new(Vec::new());
        let note = |entry| log.borrow_mut().push(entry);
        assert_eq!(
            cause(|| defer(&|| note("outer"), || defer(&|| note("inner"), fail))),
            *expected
        );
        assert_eq!(*log.borrow(), ["inner", "outer"]);
    }
}

#[test]
fn a_defer_that_fails_does_not_stop_the_others() {
    let ran = Cell::new(false);
    let body =
        || defer(&|| ran.set(true), || defer(&overflow, || defer(&bad_pointer, out_of_bounds)));
    assert_eq!(cause(body), Cause::Fault(Fault::StackOverflow));
    assert!(ran.get());
}

#[test]
fn any_number_of_defers_may_fail() {
    fn nest(depth: u32) {
        defer(&bad_pointer, || {
            if depth > 0 {
                nest(depth - 1)
            }
        });
    }
    assert_eq!(cause(|| nest(500)), Cause::Fault(Fault::BadPointer(24)));
    assert_eq!(guard::spare_stacks().count(), 0);
}

#[test]
fn a_protected_call_sees_no_outer_handler_restart_or_arena() {
    let mut arena = 0;
    let restarted = restart_case("outer", &|| {
        on_bounds_error(&|| invoke_restart("outer", 1), || {
            assert!(matches!(cause(out_of_bounds), Cause::Error { .. }));
            assert_eq!(
                cause(|| invoke_restart("outer", 2)),
                unhandled("BadRestart", r#"(BadRestart {:name "outer"})"#)
            );
        });
    });
    assert_eq!(restarted, None);
    with_arena(&mut arena, || protected(Guard::default(), || flan_allocate(Site(0), 8))).unwrap();
    assert_eq!(arena, 0);
}

#[test]
fn a_hook_can_invoke_a_restart_after_a_fault() {
    for fail in [bad_pointer, overflow, out_of_bounds] {
        let unwound = Cell::new(false);
        let mut hook = |stop: &StoppedCall| {
            assert!(!unwound.get());
            assert_eq!(
                stop.restarts.iter().map(|it| &it.name).collect::<Vec<_>>(),
                ["near", "far"]
            );
            assert_eq!(cause(overflow), Cause::Fault(Fault::StackOverflow));
            assert_eq!(stop.restarts[1].with_arguments(&[1]), None);
            Resolution::Transfer(stop.restarts[1].with_arguments(&42i64.to_le_bytes()).unwrap())
        };
        let near = || _ = restart_case("near", &|| defer(&|| unwound.set(true), fail));
        assert_eq!(
            protected(Guard::default().on_failure(&mut hook), || restart_case("far", &near)),
            Ok(Some(42))
        );
        assert!(unwound.get());
    }
}

#[test]
fn a_transfer_to_an_inherited_restart_stops_at_each_protected_call() {
    let mut hook = |_: &StoppedCall| {
        let evaluation =
            protected(Guard::default().inherit_restarts(), || invoke_restart("use", 7));
        match evaluation.unwrap_err().cause {
            Cause::Transfer(transfer) => Resolution::Transfer(transfer),
            _ => Resolution::Unwind,
        }
    };
    let result =
        protected(Guard::default().on_failure(&mut hook), || restart_case("use", &bad_pointer));
    assert_eq!(result, Ok(Some(7)));
}

#[test]
fn an_interrupt_ends_a_sleep_of_its_own_thread_alone() {
    let interrupter = Interrupter::for_this_thread();
    let other = thread::spawn(move || {
        interrupter.interrupt();
        protected(Guard::default(), || flan_sleep(Site(0), 1))
    });
    assert_eq!(cause(|| flan_sleep(Site(0), 600_000)), Cause::Interrupted);
    assert_eq!(other.join().unwrap(), Ok(()));
}

#[test]
fn an_interrupt_can_be_resumed_or_cancelled() {
    let interrupter = Interrupter::for_this_thread();
    let mut stops = 0;
    let mut hook = |_: &StoppedCall| {
        stops += 1;
        Resolution::Resume
    };
    let result = protected(Guard::default().on_failure(&mut hook), || {
        interrupter.interrupt();
        flan_poll(Site(0));
        interrupter.interrupt();
        interrupter.cancel();
        flan_poll(Site(0));
    });
    assert_eq!((result, stops), (Ok(()), 1));
}

#[test]
fn scratch_memory_is_limited_and_released() {
    let scratch = || Guard::default().scratch(1 << 20, 0);
    let greedy = protected(scratch(), || (0..2000).for_each(|_| _ = flan_allocate(Site(0), 1000)));
    assert_eq!(greedy.unwrap_err().cause, unhandled("OutOfMemory", "(OutOfMemory {:bytes 1000})"));

    let mut own_arena = 0;
    protected(scratch(), || with_arena(&mut own_arena, || flan_allocate(Site(0), 8))).unwrap();
    assert_eq!(
        cause(|| flan_check_allocator(Site(0), own_arena)),
        unhandled("ArenaReset", "(ArenaReset {})")
    );
}

#[test]
fn printing_a_value_survives_a_bad_pointer_and_stops_at_its_limit() {
    let nodes = vec![Node { name: "string".into(), size: 16, align: 8, shape: Shape::String }];
    let descriptor = Descriptor { nodes }.encode();
    // SAFETY: reading has no side effect.
    let print = |string: [usize; 2]| unsafe {
        guard::print_value(string.as_ptr().cast(), TypeView::new(&descriptor), 5)
    };
    assert_eq!(print(["abcdefgh".as_ptr() as usize, 8]), "\"abcd...");
    assert_eq!(print([8, 3]), "\"#<unreadable>");
}

#[test]
fn a_long_error_is_cut_between_characters() {
    let encode = |size, shape| {
        Descriptor { nodes: vec![Node { name: String::new(), size, align: 8, shape }] }.encode()
    };
    let string = encode(16, Shape::String);
    let any_error = Shape::Struct { label: ANY_ERROR.into(), fields: Vec::new() };
    let any_error = encode(size_of::<AnyError>() as u32, any_error);
    for lead in ["", "a", "ab"] {
        let text = format!("{lead}{}", "€".repeat(400));
        let condition = [text.as_ptr() as usize, text.len()];
        // SAFETY: the condition is a string, as its descriptor says.
        let fail =
            || unsafe { flan_error(Site(0), 0, 1, condition.as_ptr().cast(), string.as_ptr()) };
        // Only the thread that caught it remembers the whole text.
        let caught = thread::scope(|scope| scope.spawn(|| catch_any(&|| fail())).join());
        let caught = caught.unwrap().expect("it fails");
        // SAFETY: reading has no side effect.
        let shown =
            unsafe { guard::print_value(caught.as_ptr().cast(), TypeView::new(&any_error), 2000) };
        assert!(shown.ends_with("€..."), "{shown}");
    }
}

#[test]
fn an_error_keeps_its_name_when_it_is_caught_and_signalled_again() {
    let caught = catch_any(&out_of_bounds).expect("it fails");
    // SAFETY: an AnyError needs no descriptor.
    let again = || unsafe {
        flan_error(Site(0), 0, type_id(ANY_ERROR), caught.as_ptr().cast(), std::ptr::null())
    };
    assert_eq!(cause(again), unhandled("BoundsError", "(BoundsError {:index 5 :len 3})"));
}
