//! Finds and loads Flan backend plugins.
