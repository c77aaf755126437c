//! Lowers checked Flan to IR.
