//! Any C header is refused, or becomes text that Flan reads and that is as [`Bindings::text`] promises.

#![no_main]

use std::collections::HashSet;

use flan_headers::{Bindings, Request};
use flan_syntax::{Bump, FileId, Position, Reader, Source, outline};

/// The translation recurses as deeply as the header nests, and the compiler gives it as much.
const STACK_BYTES: usize = 256 << 20;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("fuzzed.h"), bytes).unwrap();
    let request = Request {
        header: "fuzzed.h".into(),
        include: vec![folder.path().into()],
        define: Vec::new(),
        packages: Vec::new(),
        cross: None,
    };
    let read = move || match flan_headers::read(&request) {
        Ok(bindings) => check(bindings),
        Err(failure) => {
            assert!(!failure.inputs.is_empty(), "nothing was read: {}", failure.message)
        }
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(read).unwrap().join().unwrap();
});

fn check(Bindings { text, .. }: Bindings) {
    let source = Source::new(String::new(), text, Position::new(FileId(1), 1, 1));
    let (mut errors, mut names, arena) = (Vec::new(), HashSet::new(), Bump::new());
    let extents = outline(&source, &mut errors);
    assert_eq!(extents.len(), source.text.lines().filter(|line| line.starts_with('(')).count());
    for extent in extents {
        match Reader::new(&source, extent, &arena).whole() {
            Ok(form) => {
                let name = form.list().unwrap()[1].symbol().unwrap().text();
                assert!(names.insert(name), "`{name}` is defined twice");
            }
            Err(error) => errors.push(*error),
        }
    }
    // A long chain of operators nests more deeply than Flan allows.
    let mut messages = errors.into_iter().map(|error| error.message);
    assert_eq!(messages.find(|it| !it.starts_with("forms are nested")), None, "{}", source.text);
}
