//! Forms on their way into and out of a macro.

use std::thread;

use flan_runtime::abi::{Template, tag};
use flan_syntax::{Bump, Position, Span};

use crate::{BACKENDS, CALL, EXPANSION, expand, expand_to_text, giving, load, read, uncached};

fn escaped(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect()
}

#[test]
fn every_kind_of_form_comes_back_as_it_went_in() {
    let arguments = r#"größe :k -1 18446744073709551615 2.5 "a\0\n" (a [b {c ()}]) """#;
    for backend in BACKENDS {
        let module =
            load(&uncached(backend), "", &giving(tag::VECTOR, "%arguments", "%count")).unwrap();
        let arena = Bump::new();
        let result = expand(&module, arguments, &arena).unwrap();
        assert_eq!(result.span, CALL);
        assert_eq!(result.to_string(), format!("[{arguments}]"));
        for (returned, given) in result.vector().unwrap().iter().zip(read(arguments, &arena)) {
            assert!(returned.same_as(given) && returned.span == given.span, "{returned:?}");
        }
    }
}

#[test]
fn a_template_belongs_to_its_expansion_and_its_gensyms_to_the_seed() {
    let mut template = Template::default();
    let template = template.open(10, tag::LIST).gensym(11, "t#").hole().close().finish();
    let definitions = format!(
        "import function @flan_quote
        local data @template size {} align 8 bytes \"{}\"",
        template.len(),
        escaped(&template)
    );
    let body = "slot $hole size 16 align 8
        store [$hole + 0], %arguments  store [$hole + 8], %count
        call c @flan_quote(%result, @template, $hole)  return";
    for backend in BACKENDS {
        let module = load(&uncached(backend), &definitions, body).unwrap();
        for _ in 0..2 {
            let arena = Bump::new();
            let result = expand(&module, "x", &arena).unwrap();
            assert_eq!(result.to_string(), "(t__9_0 x)");
            let spans: Vec<_> = result.list().unwrap().iter().map(|item| item.span).collect();
            let from_template = Span { position: Position(11), expansion: EXPANSION };
            assert_eq!(spans, [from_template, read("x", &arena)[0].span]);
        }
    }
}

#[test]
fn a_made_up_name_is_read_as_source_would_be() {
    let body = |tag| {
        let take = "%text: ptr = load [%arguments + 8]  %length: i64 = load [%arguments + 16]";
        format!("{take} {}", giving(tag, "%text", "%length"))
    };
    let [symbol, keyword] =
        [tag::SYMBOL, tag::KEYWORD].map(|tag| load(&uncached("x86"), "", &body(tag)).unwrap());
    assert_eq!(expand_to_text(&symbol, r#""A.b""#).unwrap(), "A.b");
    assert_eq!(expand_to_text(&symbol, r#""0x10""#).unwrap(), "16");
    assert_eq!(expand_to_text(&keyword, r#""k""#).unwrap(), ":k");
    for module in [&symbol, &keyword] {
        for text in [r#""a b""#, r#""""#, r#""(""#] {
            assert!(expand_to_text(module, text).unwrap_err().contains("cannot be read"), "{text}");
        }
    }
}

#[test]
fn a_macro_that_writes_to_its_argument_changes_no_name() {
    let body = "%text: ptr = load [%arguments + 8]  store [%text + 0], i8 0x62
        copy %result, %arguments, 40  return";
    let module = load(&uncached("x86"), "", body).unwrap();
    assert_eq!(expand_to_text(&module, "around").unwrap(), "bround");
    assert_eq!(read("around", &Bump::new())[0].to_string(), "around");
}

#[test]
fn calls_from_several_threads_do_not_meet_in_the_globals() {
    let definitions = "import function @sched_yield
        hidden data @flan.global size 8 align 8 writable";
    let body = format!(
        "%own: i64 = load [%arguments + 8]  store [@flan.global], %own  call c @sched_yield()
        %found: i64 = load [@flan.global]  {}",
        giving(tag::INT, "%found", "i64 0")
    );
    let module = &load(&uncached("x86"), definitions, &body).unwrap();
    thread::scope(|scope| {
        for own in ["1", "2", "3", "4"] {
            scope.spawn(move || {
                (0..200).for_each(|_| assert_eq!(expand_to_text(module, own).unwrap(), own))
            });
        }
    });
}
