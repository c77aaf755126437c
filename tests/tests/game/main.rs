//! `std:sdl2`, and the game that docs/tutorial.md changes while it runs. None needs a display.

mod headers;
mod tutorial;

use flan_tests::{Run, Sandbox, binaries};

#[test]
fn the_module_draws_and_reads_input() {
    let program = binaries::repository().join("tests/tests/game/sdl2-calls.flan");
    let output = Sandbox::new().flan().env("SDL_VIDEODRIVER", "dummy").arg(program).run();
    assert_eq!(output.success(), "all is well\n");
}
