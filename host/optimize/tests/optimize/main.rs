//! Tests of the optimiser. In a debug build it also verifies its output after every round.

mod cases;
mod generate;
mod kernels;
mod large;
mod outcome;
mod program;
mod random;
mod structs;
mod vectorized;
mod wrapping;
