//! Links ELF objects in process.
