//! Tests of the optimiser. In a debug build it also verifies its output after every round.

mod cases;
mod generate;
mod interpret;
mod kernels;
mod large;
mod program;
mod random;
mod structs;
mod vectorized;
