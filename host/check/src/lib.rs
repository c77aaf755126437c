//! Flan's table of definitions, macro expansion and type checker.
