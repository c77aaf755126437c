//! Tests of the optimiser. In a debug build it also verifies its output after every round.

mod generate;
mod interpret;
mod program;
mod random;
