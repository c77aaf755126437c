//! What a long build shows on a terminal.

use std::fs::{self, File};
use std::io::Read;

use flan_tests::terminal::pseudo_terminal;
use flan_tests::{Run, Sandbox};

use crate::HELLO;

#[test]
fn a_long_build_shows_its_progress_and_erases_it() {
    let sandbox = Sandbox::new();
    // The build lasts until its source comes.
    sandbox.tool("mkfifo", "coreutils").arg("main.flan").run().success();
    let (mut screen, path) = pseudo_terminal();
    let device = File::options().write(true).open(path).unwrap();
    let mut build = sandbox
        .flan()
        .args(["build", "main.flan"])
        .env("TERM", "xterm")
        .stderr(device)
        .spawn()
        .unwrap();

    let mut shown = [0; "\r\x1b[Kflan: reading".len()];
    screen.read_exact(&mut shown).unwrap();
    fs::write(sandbox.path().join("main.flan"), HELLO).unwrap();
    assert_eq!(&shown, b"\r\x1b[Kflan: reading");
    // Reading ends with an error when the other side is closed.
    let mut rest = Vec::new();
    screen.read_to_end(&mut rest).ok();
    assert!(build.wait().unwrap().success());
    assert!(rest.ends_with(b"\r\x1b[K") && !rest.contains(&b'\n'), "{}", rest.escape_ascii());
}
