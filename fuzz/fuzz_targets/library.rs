//! Any file is refused as an archive, a shared library or a linker script, or is linked with. The
//! result is not loaded. Members take paths that plain objects do not, such as detours.

#![no_main]

use flan_linker::{Filler, Libraries, forwarding_object, link_executable, link_library};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let [library, output] = ["libfuzzed.a", "output"].map(|name| folder.path().join(name));
    std::fs::write(&library, bytes).unwrap();
    let mut libraries = Libraries::default();
    if libraries.add(library.to_str().unwrap()).is_err() {
        return;
    }
    libraries.check("work").ok();
    // It defines `main`, and calls the seeds' `work`.
    let user = forwarding_object(&["main"], Some(Filler { function: "work", argument: "" }));
    link_library(&[&user], &["main"], &libraries, &output).ok();
    link_executable(&[&user], &libraries, &output).ok();
});
