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

/// A module that is kept as several files, and is one text to programs.
macro_rules! joined {
    ($module:literal: $first:literal $($part:literal)*) => {
        concat!(
            include_str!(concat!("../flan/std/", $module, "/", $first, ".flan")),
            $("\n", include_str!(concat!("../flan/std/", $module, "/", $part, ".flan"))),*
        )
    };
}

const MODULES: &[(&str, &str)] = &[
    ("data", joined!("data": "format" "write" "release" "read" "tokens")),
    ("math", include_str!("../flan/std/math.flan")),
    ("sdl2", include_str!("../flan/std/sdl2.flan")),
    ("thread", include_str!("../flan/std/thread.flan")),
];

/// The text of the module that is imported as `std:NAME`.
pub fn module(name: &str) -> Option<&'static str> {
    modules().find(|&(found, _)| found == name).map(|(_, text)| text)
}

/// The name and text of every `std:` module.
pub fn modules() -> impl Iterator<Item = (&'static str, &'static str)> {
    MODULES.iter().copied()
}
