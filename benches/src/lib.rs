//! Measures Flan beside its peers.
