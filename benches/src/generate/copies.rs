//! A large program that is shaped like real code, since its files are copies of the examples. They have
//! structs, enums, generics, macros, strings, closures, conditions and frame boundaries.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

const EXAMPLES: [&str; 4] = [
    include_str!("../../../examples/colony.flan"),
    include_str!("../../../examples/lisp.flan"),
    include_str!("../../../examples/json.flan"),
    include_str!("../../../examples/cut-scene.flan"),
];

/// Writes at least `lines` lines, and returns the path of the main file. Its `main` reaches every copy, and
/// with no arguments runs none.
pub fn write(directory: &Path, lines: usize) -> io::Result<PathBuf> {
    fs::create_dir_all(directory)?;
    let (mut imports, mut calls, mut written) = (String::new(), String::new(), 0);
    for (text, n) in EXAMPLES.iter().cycle().zip(1..) {
        fs::write(directory.join(format!("copy{n}.flan")), text)?;
        writeln!(imports, "(import copy{n} \"copy{n}.flan\")").expect("a String has room");
        write!(calls, "\n  (when (= (len (args)) {n}) (copy{n}/main))").expect("a String has room");
        written += text.lines().count();
        if written >= lines {
            break;
        }
    }
    let main = directory.join("main.flan");
    fs::write(&main, format!("{imports}(defn main [] (){calls})\n"))?;
    Ok(main)
}
