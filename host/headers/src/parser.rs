//! Parses one header with its options, alone or followed by more C.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use clang_sys::*;

use crate::Request;
use crate::clang::{Index, Location, Unit};

/// Where the files that exist only in memory seem to be.
const OWN_FOLDER: &str = "/flan-import-c";
const MAIN_FILE: &str = "/flan-import-c/main.c";
/// It includes the header, and comes before the main file, whose offsets are thus its text's own.
const FIRST_FILE: &str = "/flan-import-c/first.h";

/// The headers that come with a C compiler, and not with libclang.
const COMPILER_HEADERS: [(&str, &str); 13] = [
    ("cpuid.h", ""),
    ("mm_malloc.h", ""),
    ("mm3dnow.h", ""),
    ("float.h", include_str!("../include/float.h")),
    ("iso646.h", include_str!("../include/iso646.h")),
    ("limits.h", include_str!("../include/limits.h")),
    ("stdalign.h", include_str!("../include/stdalign.h")),
    ("stdarg.h", include_str!("../include/stdarg.h")),
    ("stdatomic.h", include_str!("../include/stdatomic.h")),
    ("stdbool.h", include_str!("../include/stdbool.h")),
    ("stddef.h", include_str!("../include/stddef.h")),
    ("stdnoreturn.h", include_str!("../include/stdnoreturn.h")),
    ("flan-intrinsics.h", include_str!("../include/intrinsics.h")),
];

/// These get only the vector types. Flan cannot call their thousands of functions, which would take
/// most of the time that reading SDL takes.
const INTRINSICS: [&str; 10] =
    ["mm", "xmm", "emm", "pmm", "tmm", "smm", "nmm", "wmm", "imm", "x86"];

const OPTIONS: &[&str] = &[
    "-xc",
    "-std=gnu17",
    "-w",
    "-ferror-limit=0",
    "-fno-spell-checking",
    "-fparse-all-comments",
    "-fretain-comments-from-system-headers",
    // Newer versions refuse these, which old headers do, and so does the probing of macros.
    "-Wno-int-conversion",
    "-Wno-incompatible-pointer-types",
    "-Wno-implicit-int",
    "-isystem",
    OWN_FOLDER,
    "-include",
    FIRST_FILE,
];

pub struct Parser {
    index: Index,
    arguments: Vec<CString>,
    first_file: String,
    /// The include directories in which a new file could come before one that was found.
    directories: Vec<PathBuf>,
}

pub fn is_own(path: &Path) -> bool {
    path.starts_with(OWN_FOLDER)
}

/// Whether a path is among the system's headers and libraries, which nobody edits.
pub fn is_installed(path: &Path) -> bool {
    let inside = path.strip_prefix("/usr/local").or_else(|_| path.strip_prefix("/usr"));
    inside
        .is_ok_and(|it| ["include", "lib", "lib64", "share"].iter().any(|top| it.starts_with(top)))
}

/// The names that a file asks about with `__has_include`, of which libclang keeps no record.
fn names_asked_about(file: &Path) -> Vec<String> {
    let text = String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
    let name = |rest: &str| {
        let quoted = rest.trim_start().strip_prefix('(')?.trim_start().strip_prefix(['"', '<'])?;
        Some(quoted.split_once(['"', '>'])?.0.to_owned())
    };
    text.split("__has_include").skip(1).filter_map(name).collect()
}

/// Whether a location is in the text that was given to [`Parser::parse`].
pub fn is_appended(location: Location<'_>) -> bool {
    location.file.is_some_and(|file| file.path() == Path::new(MAIN_FILE))
}

fn c_string(text: impl Into<Vec<u8>>) -> Result<CString, String> {
    CString::new(text).map_err(|_| "an option of `import-c` cannot hold a NUL".into())
}

impl Parser {
    pub fn new(request: &Request, package_flags: &[String]) -> Result<Self, String> {
        if request.header.contains(['>', '\n', '\r', '\0']) {
            return Err(format!("C cannot include a file that is named {:?}", request.header));
        }
        let index = Index::new().map_err(|_| {
            "cannot find libclang, which reads C headers: install version 15 or later (on Debian, a \
             package such as libclang1-15), or set LIBCLANG_PATH to its path"
        })?;
        let mut arguments = Vec::new();
        for directory in &request.include {
            arguments.push(c_string([b"-I", directory.as_os_str().as_bytes()].concat())?);
        }
        let defines = request.define.iter().map(|definition| format!("-D{definition}"));
        let fixed = OPTIONS.iter().map(|&option| option.to_owned());
        let cross = request.cross.iter().flat_map(|cross| &cross.flags);
        for argument in cross.chain(package_flags).cloned().chain(defines).chain(fixed) {
            arguments.push(c_string(argument)?);
        }
        let first_file = format!("#include <{}>\n", request.header);
        let of_packages = package_flags.iter().map(|flag| {
            PathBuf::from(flag.strip_prefix("-I").or(flag.strip_prefix("-isystem")).unwrap_or(flag))
        });
        let lists = ["CPATH", "C_INCLUDE_PATH"].into_iter().filter_map(env::var_os);
        let listed = lists.flat_map(|list| Vec::from_iter(env::split_paths(&list)));
        let directories = (of_packages.filter(|path| path.is_absolute() && !is_installed(path)))
            .chain(listed)
            .chain(request.include.iter().cloned())
            .chain(["/usr/local/include".into()])
            .collect();
        Ok(Self { index, arguments, first_file, directories })
    }

    /// The header with its macros and includes, but without the bodies of its functions.
    pub fn parse_declarations(&self) -> Result<Unit<'_>, String> {
        self.run(
            "",
            CXTranslationUnit_DetailedPreprocessingRecord | CXTranslationUnit_SkipFunctionBodies,
        )
    }

    /// The header, and then `text`.
    pub fn parse(&self, text: &str) -> Result<Unit<'_>, String> {
        self.run(text, CXTranslationUnit_None)
    }

    fn run(&self, text: &str, options: CXTranslationUnit_Flags) -> Result<Unit<'_>, String> {
        let mut files =
            vec![(c_string(MAIN_FILE)?, text), (c_string(FIRST_FILE)?, &self.first_file)];
        for (name, text) in COMPILER_HEADERS {
            files.push((c_string(format!("{OWN_FOLDER}/{name}"))?, text));
        }
        for prefix in INTRINSICS {
            files.push((
                c_string(format!("{OWN_FOLDER}/{prefix}intrin.h"))?,
                "#include <flan-intrinsics.h>",
            ));
        }
        self.index
            .parse(&files, &self.arguments, options)
            .ok_or_else(|| "libclang refused the header's options".into())
    }

    pub fn first_error(&self, unit: &Unit<'_>) -> Option<String> {
        let (location, message) = unit.errors().into_iter().next()?;
        Some(match location.file.map(|file| file.path()).filter(|path| !is_own(path)) {
            Some(path) => {
                format!("{}:{}:{}: {message}", path.display(), location.line, location.column)
            }
            None => format!("cannot read the header: {message}"),
        })
    }

    /// The files that were included, and the user's paths at which they were or could be looked for.
    pub fn inputs(&self, unit: &Unit<'_>) -> Vec<PathBuf> {
        let mut inputs = BTreeSet::new();
        for directive in unit.top_level() {
            if directive.kind() != CXCursor_InclusionDirective {
                continue;
            }
            let name = directive.name();
            inputs.extend(directive.included_file().map(|file| file.path()));
            inputs.extend(self.directories.iter().map(|directory| directory.join(&name)));
            let includer = directive.location().file.filter(|_| !directive.is_in_system_header());
            inputs.extend(includer.map(|file| file.path().with_file_name(&name)));
        }
        for file in Vec::from_iter(inputs.iter().filter(|path| !is_installed(path)).cloned()) {
            for name in names_asked_about(&file) {
                inputs.extend(self.directories.iter().map(|directory| directory.join(&name)));
                inputs.extend([file.with_file_name(&name), Path::new("/usr/include").join(&name)]);
            }
        }
        inputs.into_iter().filter(|path| !is_own(path)).collect()
    }
}
