//! Loading from memory: names, descriptors and mappings.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::process::Command;
use std::{fs, io};

use flan_linker::{Library, LoadError, Placed, Scope};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::{call, is_alone, link, load};

fn returning(value: i64) -> Vec<u8> {
    link(&format!("static volatile long state = {value}; long value(void) {{ return state; }}"))
}

/// What another process reads from the file that `dladdr` names.
fn contents_by_name(library: &Library) -> io::Result<Vec<u8>> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the address is in a loaded library, whose name lives as long as it does.
    let name = unsafe {
        assert_ne!(libc::dladdr(library.address_range().start as _, info.as_mut_ptr()), 0);
        CStr::from_ptr(info.assume_init().dli_fname)
    };
    Ok(Command::new("cat").arg(name.to_str().unwrap()).output()?.stdout)
}

fn descriptors_and_mappings() -> (usize, usize) {
    let tables = fs::read_dir("/proc/self/task").unwrap().flatten();
    let descriptors = tables.map(|task| fs::read_dir(task.path().join("fd")).unwrap().count());
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    (descriptors.sum(), maps.lines().filter(|line| line.contains("flan-module")).count())
}

#[test]
fn unloading_leaves_nothing_behind() {
    if !is_alone(|_| ()) {
        return;
    }
    let images = [returning(0), returning(1)];
    let before = descriptors_and_mappings();
    for turn in 0..2000 {
        assert_eq!(call(&load(&images[turn % 2]), "value"), turn as i64 % 2);
    }
    assert_eq!(descriptors_and_mappings(), before);
}

#[test]
fn more_modules_than_descriptors_stay_loaded_and_named() {
    if !is_alone(|_| ()) {
        return;
    }
    let images = [returning(0), returning(1)];
    setrlimit(Resource::Nofile, Rlimit { current: Some(100), maximum: Some(100) }).unwrap();
    for round in 0..2 {
        let libraries: Vec<_> = (0..1000).map(|index| load(&images[(index + round) % 2])).collect();
        assert_eq!(descriptors_and_mappings().1, 2 * libraries.len());
        for (index, library) in libraries.iter().enumerate() {
            assert_eq!(call(library, "value"), (index + round) as i64 % 2);
            if index % 111 == 0 {
                assert!(contents_by_name(library).unwrap() == images[(index + round) % 2]);
            }
        }
    }
    assert_eq!(descriptors_and_mappings().1, 0);
}

#[test]
fn a_module_that_outlives_its_handle_is_not_mistaken_for_the_next() {
    if !is_alone(|_| ()) {
        return;
    }
    let provider =
        link(r#"long provided __asm__("flan.provided") = 7; long value(void) { return 1; }"#);
    let user = link(
        r#"extern long provided __asm__("flan.provided"); long used(void) { return provided; }"#,
    );
    let registers = link("void leave(void) {} long value(void) { return atexit(leave); }");
    let next = returning(2);
    let before = descriptors_and_mappings();

    let provider = Library::load(&provider, Scope::Global).unwrap();
    let user = load(&user);
    drop(provider);
    assert_eq!(call(&load(&next), "value"), 2);
    assert_eq!(call(&user, "used"), 7);
    drop(user);
    assert_eq!(descriptors_and_mappings(), before);

    // Its handler runs when this process ends.
    assert_eq!(call(&load(&registers), "value"), 0);
    assert_eq!(call(&load(&next), "value"), 2);
}

#[test]
fn the_unwinder_knows_a_placed_module_for_as_long_as_it_is_loaded() {
    unsafe extern "C" {
        fn _Unwind_FindEnclosingFunction(return_address: usize) -> usize;
    }
    // SAFETY: it only reads tables.
    let enclosing = |function: usize| unsafe { _Unwind_FindEnclosingFunction(function + 1) };
    // The second has more functions than its pages have entries in the index.
    let modules = [1, 300, 2].map(|count| {
        let names: Vec<_> = (0..count).map(|n| format!("flan_reload_{n}")).collect();
        let source: String = names.iter().map(|name| format!("void {name}(void) {{}}")).collect();
        let placed = Placed::load(&link(&source)).unwrap();
        (names.iter().map(|name| placed.symbol(name).unwrap()).collect::<Vec<_>>(), placed)
    });
    for (functions, placed) in modules {
        assert!(functions.iter().all(|&function| enclosing(function) == function));
        drop(placed);
        assert!(functions.iter().all(|&function| enclosing(function) == 0));
    }
}

#[test]
fn a_missing_marker_or_a_damaged_image_is_refused() {
    let image = link(r#"extern char marker __asm__("flan.abi.other"); char *required = &marker;"#);
    let error = Library::load(&image, Scope::Local).err().unwrap();
    assert_eq!(error.to_string(), "cannot load the module: undefined symbol: flan.abi.other");
    for length in [0, 63, 800, image.len() - 1] {
        let error = Library::load(&image[..length], Scope::Local).err().unwrap();
        assert!(matches!(error, LoadError::Malformed { .. }), "{error}");
    }
}
