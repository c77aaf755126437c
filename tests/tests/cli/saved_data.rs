//! `std:data`'s format. Users have files like `saved-game.txt`, so that one must never be edited.

use std::process::Command;

use flan_tests::{Run, Sandbox};

const SAVED: &str = include_str!("saved-game.txt");
const EDITED: &str = include_str!("saved-game-edited.txt");

/// Builds the program that reads them, and gives a way to run it on a text.
fn reader(sandbox: &Sandbox) -> impl Fn(&[u8]) -> Command {
    sandbox.write("game.flan", include_str!("saved-game.flan"));
    sandbox.flan().args(["build", "game.flan"]).run().success();
    |text| {
        let mut command = Command::new(sandbox.path().join("game"));
        command.arg(sandbox.write("saved", text));
        command
    }
}

#[test]
fn a_saved_game_is_read_as_it_was_written_and_as_it_is_edited() {
    let sandbox = Sandbox::new();
    let read = reader(&sandbox);
    assert_eq!(read(SAVED.as_bytes()).run().success(), SAVED);
    for (mark, end) in [("", "\n"), ("\u{FEFF}", "\r\n"), ("", "\r")] {
        let text = format!("{mark}{}", EDITED.replace('\n', end).replace("    ", "\t"));
        assert_eq!(read(text.as_bytes()).run().success(), SAVED);
        let error = read(text.replace(":speed .1", ":speed fast").as_bytes()).run().failure(1);
        assert!(error.contains(":line 15 ") && error.contains(r#":field "speed""#), "{error}");
    }
    let utf16 =
        Vec::from_iter(format!("\u{FEFF}{SAVED}").encode_utf16().flat_map(u16::to_le_bytes));
    assert!(read(&utf16).run().failure(1).contains("not UTF-16"));
}

#[test]
fn text_that_is_cut_short_anywhere_leaks_nothing() {
    let sandbox = Sandbox::new();
    let pages = reader(&sandbox)(SAVED.as_bytes()).arg("beginnings").run().success();
    // Losing one block at one place in ten would cost 48 pages.
    assert!(pages.trim().parse::<i64>().unwrap() < 16, "{pages}");
}
