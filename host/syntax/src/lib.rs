//! Reads Flan source text into forms, and draws diagnostics.
