//! Drives Flan's pipeline, for batch builds and live programs.
