//! The flan dev daemon and its clients.
