//! What a long build shows on a terminal.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use flan_tests::{Run, Sandbox};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

use crate::HELLO;

#[test]
fn a_long_build_shows_its_progress_and_erases_it() {
    let sandbox = Sandbox::new();
    // The build lasts until its source comes.
    sandbox.tool("mkfifo", "coreutils").arg("main.flan").run().success();
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut screen = File::from(openpt(flags).unwrap());
    unlockpt(&screen).unwrap();
    let name = ptsname(&screen, Vec::new()).unwrap();
    let device = File::options().write(true).open(OsStr::from_bytes(name.as_bytes())).unwrap();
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
