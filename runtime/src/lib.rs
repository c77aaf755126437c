//! What a running Flan program needs.
