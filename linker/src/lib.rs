//! Links x86-64 ELF objects into a shared object or an executable, and loads shared objects from
//! memory. It runs no other program, and knows nothing of Flan or its backends.
//!
//! Start at `link` below, which lists the passes. It takes what a compiler writes for
//! position-independent code in the small code model, and binds every import at load time. It
//! merges no strings and drops no unused code: a link is one copy and a pass over the relocations.

#![deny(unsafe_code)]

mod bounds;
mod dynamic;
mod error;
mod files;
mod input;
mod layout;
mod libraries;
mod library;
mod load;
mod relocations;
mod sections;
#[cfg(feature = "source")]
pub mod source;
mod startup;
mod symbol_table;
mod symbols;
mod unwind;

use std::path::{Path, PathBuf};

pub use error::{LinkError, LoadError};
pub use files::{replace_file, write_output};
pub use libraries::Libraries;
pub use library::{Filler, forwarding_object, imports_of, link_archive, link_library};
pub use load::{Library, Placed, Scope, profilers, restart_if_short_of_thread_room};

use dynamic::DynamicTables;
use input::Inputs;
use layout::Layout;
use relocations::Relocations;
use symbol_table::SymbolTable;
use unwind::UnwindIndex;

/// What an image is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose<'p> {
    /// Code to load into a process. It holds nothing of the named libraries, and only lists them.
    Module,
    /// A program that is to be written into this directory.
    Executable(&'p Path),
    /// A shared library for other programs, that is to be written into this directory.
    Library(&'p Path),
    /// What the loader links from a module's list, to hold its libraries: see [`load::linked`].
    StandIn,
}

/// Links `objects` into the image of a shared object, for [`Library`] or [`Placed`] to load.
///
/// Its imports must come from `libraries` or, if they are named `flan_*`, from this process.
/// Those named `flan.*` are left for a live program to provide.
pub fn link_shared(objects: &[&[u8]], libraries: &Libraries) -> Result<Vec<u8>, LinkError> {
    link(Inputs::of(objects)?, libraries, Purpose::Module)
}

/// Links `objects`, one of which defines `main`, into a position-independent executable. A
/// failure leaves the old `output` whole.
pub fn link_executable(
    objects: &[&[u8]],
    libraries: &Libraries,
    output: &Path,
) -> Result<(), LinkError> {
    let directory = directory_of(output)?;
    let mut inputs = Inputs::of(objects)?;
    startup::add_entry(&mut inputs)?;
    libraries.add_members(&mut inputs)?;
    libraries.offer_to_shared(&mut inputs);
    let image = link(inputs, libraries, Purpose::Executable(&directory))?;
    write_output(output, &image, 0o777)
}

fn directory_of(output: &Path) -> Result<PathBuf, LinkError> {
    std::path::absolute(output)
        .and_then(|output| output.parent().unwrap_or(&output).canonicalize())
        .map_err(|cause| LinkError::Write { path: output.into(), cause })
}

fn link<'a>(
    mut inputs: Inputs<'a>,
    libraries: &'a Libraries,
    purpose: Purpose<'_>,
) -> Result<Vec<u8>, LinkError> {
    let stays_loaded = startup::add_registration_functions(&mut inputs)?;
    inputs.gather_parts();
    bounds::define(&mut inputs, libraries)?;

    let relocations = Relocations::plan(&mut inputs, libraries, purpose)?;
    let unwind_index = UnwindIndex::plan(&mut inputs);
    let dynamic = DynamicTables::plan(&mut inputs, &relocations, libraries, purpose, stays_loaded);
    let symbol_table = SymbolTable::plan(&mut inputs);
    let layout = Layout::plan(&mut inputs, purpose)?;

    let mut image = layout.write(&inputs.sections, inputs.entry);
    inputs.write(&mut image);
    relocations.write(&inputs, &mut image)?;
    unwind_index.write(&inputs.sections, &mut image);
    dynamic.write(&inputs, &mut image);
    symbol_table.write(&inputs, &mut image);
    Ok(image)
}
