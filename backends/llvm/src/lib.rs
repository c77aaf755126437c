//! Flan's LLVM backend.
