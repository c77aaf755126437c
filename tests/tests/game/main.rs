//! `std:sdl2`, and the game that docs/tutorial.md changes while it runs. None needs a display.

mod headers;
mod tutorial;

use flan_tests::{Run, Sandbox, binaries};

#[test]
fn the_module_draws_plays_and_reads_input() {
    let program = binaries::repository().join("tests/tests/game/sdl2-calls.flan");
    let font = "/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf";
    assert!(std::path::Path::new(font).exists(), "install the package `fonts-dejavu-core`");
    let (sandbox, image) = (Sandbox::new(), binaries::repository().join("docs/game.png"));
    let drivers = [("SDL_VIDEODRIVER", "dummy"), ("SDL_AUDIODRIVER", "dummy")];
    let output = sandbox.flan().envs(drivers).arg(program).arg(image).arg(font).run();
    assert_eq!(output.success(), "all is well\n");
}
