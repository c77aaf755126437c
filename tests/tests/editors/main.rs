//! The tools for writing Flan: the formatter, and the packages for Emacs and Vim.

mod emacs;
mod fmt;
mod vim;
