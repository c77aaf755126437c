//! The Flan source that ships with the compiler.

macro_rules! files {
    ($folder:literal: $($name:literal)*) => {
        &[$((
            concat!($name, ".flan"),
            include_str!(concat!("../flan/", $folder, "/", $name, ".flan")),
        )),*]
    };
}

/// The name and text of each file of the prelude. Together they form one module.
pub const PRELUDE: &[(&str, &str)] = files!("prelude":
    "conditions" "option" "coroutine" "tuple" "memory" "vec" "map" "slices" "sort" "strings" "maths" "simd" "system" "forms"
);

const MODULES: &[(&str, &str)] = files!("std": "data" "math" "sdl2" "thread");

/// The text of the module that is imported as `std:NAME`.
pub fn module(name: &str) -> Option<&'static str> {
    modules().find(|&(found, _)| found == name).map(|(_, text)| text)
}

/// The name and text of every `std:` module.
pub fn modules() -> impl Iterator<Item = (&'static str, &'static str)> {
    MODULES.iter().map(|&(file, text)| (file.trim_end_matches(".flan"), text))
}
