//! Lets a module's libraries call the C functions that it defines, as an executable's can.
//!
//! The libraries are loaded first. So they are bound to jumps, whose targets are filled in afterwards.

use std::sync::{Mutex, PoisonError};

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, Sym};

use super::{Library, dl};
use crate::error::LoadError;
use crate::library::forwarding::{TABLE, forwarding_object};
use crate::sections::{ABSOLUTE, LIBRARY_LIST};
use crate::symbols::Symbol;
use crate::{Libraries, link_shared};

/// Each name that has been offered, with the address of its jump.
static JUMPS: Mutex<Vec<(&str, usize)>> = Mutex::new(Vec::new());

/// The jumps for a module that is about to be loaded.
pub struct Offer {
    names: Vec<&'static str>,
    table: *mut usize,
}

impl Offer {
    /// None unless `image` lists libraries, and defines functions with names of C's.
    pub fn make(image: &[u8]) -> Result<Option<Self>, LoadError> {
        let names = functions_of(image).unwrap_or_default();
        let names = Vec::from_iter(names.into_iter().map(|name| &*name.to_owned().leak()));
        if names.is_empty() {
            return Ok(None);
        }
        let image = link_shared(&[&forwarding_object(&names, None)], &Libraries::default())?;
        let jumps = Box::leak(Box::new(Library::open(&image, dl::RTLD_LOCAL)?));
        let address = |name| jumps.symbol(name).expect("it was defined").as_ptr();
        let found = names.iter().map(|&name| (name, address(name) as usize));
        JUMPS.lock().unwrap_or_else(PoisonError::into_inner).extend(found);
        Ok(Some(Self { table: address(TABLE).cast(), names }))
    }

    pub fn lead_to(self, module: &Library) {
        for (index, name) in self.names.into_iter().enumerate() {
            let function = module.symbol(name).expect("it was read from the module's symbols");
            // SAFETY: the table has a word for each name, and is never unloaded.
            unsafe { self.table.add(index).write(function.as_ptr() as usize) };
        }
    }
}

/// A definition of each name, for a stand-in to have.
pub fn symbols() -> Vec<Symbol<'static>> {
    let symbol = |&(name, address): &(&'static str, usize)| Symbol {
        binding: elf::STB_WEAK,
        kind: elf::STT_FUNC,
        definition: Some(ABSOLUTE.at(address as u64)),
        ..Symbol::wanted(name.as_bytes())
    };
    JUMPS.lock().unwrap_or_else(PoisonError::into_inner).iter().map(symbol).collect()
}

fn functions_of(image: &[u8]) -> Option<Vec<&str>> {
    let sections = FileHeader64::<LE>::parse(image).ok()?.sections(LE, image).ok()?;
    sections.section_by_name(LE, LIBRARY_LIST.standard_name())?;
    let table = sections.symbols(LE, image, elf::SHT_DYNSYM).ok()?;
    let defined = table.iter().filter(|it| it.st_type() == elf::STT_FUNC && !it.is_undefined(LE));
    let names = defined.filter_map(|it| str::from_utf8(table.symbol_name(LE, it).ok()?).ok());
    let is_flans =
        |name: &str| name == "main" || ["flan.", "flan_"].iter().any(|it| name.starts_with(it));
    Some(names.filter(|name| !is_flans(name)).collect())
}
