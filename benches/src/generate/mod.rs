//! Programs too large to keep in the repository. The same size always gives the same text.

pub mod copies;
pub mod large;
pub mod shapes;
mod twin;

use std::path::Path;
use std::{fs, io};

/// Writes every generated program under `directory`, for profiling.
pub fn write_all(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    for lines in [100_000, 1_000_000] {
        let program = large::program(lines);
        fs::write(directory.join(format!("large-{lines}.flan")), program.flan)?;
        fs::write(directory.join(format!("large-{lines}.c")), program.c)?;
    }
    copies::write(&directory.join("copies"), 100_000)?;
    for shape in shapes::ALL {
        let directory = directory.join(shape.name);
        fs::create_dir_all(&directory)?;
        let program = (shape.generate)(shape.size);
        program.write(&directory)?;
        fs::write(directory.join("expected.txt"), program.output)?;
    }
    Ok(())
}
