//! Flan's x86-64 backend.
