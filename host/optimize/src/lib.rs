//! IR passes that every Flan backend gains from.
