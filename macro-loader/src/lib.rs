//! Builds, verifies, caches, loads and calls Flan macro modules.
