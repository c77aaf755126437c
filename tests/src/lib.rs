//! Flan's end-to-end tests.
