//! Whatever a macro does, its caller gets an answer and can go on.

use std::time::Duration;

use flan_runtime::abi::tag;
use flan_syntax::{Bump, Position};

use crate::{BACKENDS, expand, expand_to_text, giving, load, read, uncached};

const IMPORTS: &str = r#"
    import function @abort
    import function @flan_allocate
    import function @flan_bounds_error
    import function @flan_exit
    import function @flan_macro_error
    import function @flan_poll
    import data @flan_poll_flag
    local data @text size 3 align 1 bytes "no\xff"
    local function noinline @recurse() { call @recurse()  return }"#;

#[test]
fn every_way_to_fail_is_reported_every_time() {
    // Forty levels, each of which holds the one below it twice.
    let doubling = format!(
        "jump top(%arguments, i64 0)
        top(%pair: ptr, %level: i64):
            %next: ptr = call c @flan_allocate(i64 0, i64 80)
            zero %next, 80
            store [%next + 0], i32 5  store [%next + 8], %pair  store [%next + 16], i64 2
            %second = element %next, i64 1, 40  copy %second, %next, 40
            %deeper = add %level, i64 1  %more = compare lt %deeper, i64 40
            branch %more, top(%next, %deeper), done
        done: {}",
        giving(tag::LIST, "%next", "i64 2")
    );
    let cyclic = format!(
        "store [%arguments + 0], i32 5  store [%arguments + 8], %arguments
        store [%arguments + 16], i64 1  {}",
        giving(tag::LIST, "%arguments", "i64 1")
    );
    let cases = [
        ("store [ptr 0], i64 1  return".into(), "the macro crashed: bad pointer"),
        ("call @recurse()  return".into(), "the macro crashed: stack overflow"),
        ("call c @abort()  return".into(), "the macro crashed: aborted"),
        ("call c @flan_exit(i64 0, i32 3)  return".into(), "the macro exited with status 3"),
        (
            "call c @flan_bounds_error(i64 0, ptr 0, i64 5, i64 2)  return".into(),
            "error (BoundsError {:index 5 :len 2})",
        ),
        (
            "jump top  top: %p: ptr = call c @flan_allocate(i64 0, i64 100000000)  jump top".into(),
            "OutOfMemory",
        ),
        ("return".into(), "not a valid form"),
        (giving(tag::LIST, "ptr 8", "i64 1"), "the macro crashed: bad pointer"),
        (giving(tag::SYMBOL, "ptr 0", "i64 1"), "the macro crashed: bad pointer"),
        (giving(tag::SYMBOL, "@text", "i64 3"), "not UTF-8"),
        (giving(tag::STRING, "@text", "i64 -1"), "more than 64 MiB of text"),
        (giving(tag::LIST, "%arguments", "i64 -1"), "more than 2000000 forms"),
        (doubling, "more than 2000000 forms"),
        (cyclic, "nested more than 1000 deep"),
    ];
    for backend in BACKENDS {
        for (body, expected) in &cases {
            let module = load(&uncached(backend), IMPORTS, body).unwrap();
            for _ in 0..2 {
                let message = expand_to_text(&module, "1 2").unwrap_err();
                assert!(message.contains(expected), "{backend}: {body}: {message}");
            }
        }
    }
}

#[test]
fn macro_error_blames_a_form_and_names_its_own_site() {
    let body = "call c @flan_macro_error(i64 12, %arguments, @text, i64 2)  return";
    let module = load(&uncached("x86"), IMPORTS, body).unwrap();
    let arena = Bump::new();
    let failure = expand(&module, "  wrong", &arena).unwrap_err();
    assert_eq!(failure.span, Some(read("  wrong", &arena)[0].span));
    assert_eq!((failure.message.as_str(), failure.site), ("no", Some(Position(12))));
}

#[test]
fn an_endless_loop_is_stopped_and_the_next_call_is_not() {
    let body = format!(
        "jump top
        top:
            %flag: i32 = load volatile [@flan_poll_flag]  %stop = compare ne %flag, i32 0
            call_if %stop, @flan_poll(i64 0)
            %loops = compare ne %count, i64 0  branch %loops, top, done
        done: {}",
        giving(tag::INT, "i64 1", "i64 0")
    );
    for backend in BACKENDS {
        let loader = uncached(backend).with_time_limit(Duration::from_millis(100));
        let module = load(&loader, IMPORTS, &body).unwrap();
        for _ in 0..2 {
            let message = expand_to_text(&module, "for-ever").unwrap_err();
            assert_eq!(message, "the macro did not finish (the time limit is 100ms)");
            assert_eq!(expand_to_text(&module, "").unwrap(), "1");
        }
    }
}
