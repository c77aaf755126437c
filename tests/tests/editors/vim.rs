//! The files for Vim, in a real one.

use std::fs;

use flan_tests::{Run, Sandbox, binaries};

#[test]
fn detects_and_highlights_flan() {
    let sandbox = Sandbox::new();
    let words = [
        ("defn-", "flanDefine"),
        ("größe", "flanFunction"),
        ("Ptr", "flanType"),
        ("when-let", "flanConditional"),
        ("whenever", ""),
        ("\\\"", "flanCharacter"),
        ("\\;", "flanCharacter"),
        (":key", "flanKeyword"),
        ("-2.5e3", "flanNumber"),
        ("x2", ""),
        ("\"; text\"", "flanString"),
        ("; (let)", "flanComment"),
    ];
    let (mut line, mut columns) = (String::from("("), Vec::new());
    for (word, _) in words {
        columns.push(line.len() + 1);
        line += &format!("{word} ");
    }
    let file = sandbox.write("game.flan", line);
    let ask = format!(
        "call writefile([&filetype] + \
         map({columns:?}, 'synIDattr(synID(1, v:val, 1), \"name\")'), 'seen')"
    );
    let mut vim = sandbox.tool("vim", "vim");
    vim.env("FLAN_VIM", binaries::repository().join("editors/vim"));
    vim.args(["-u", "NONE", "-i", "NONE", "-N", "-n", "-es", "--cmd"]);
    vim.arg("set encoding=utf-8 runtimepath^=$FLAN_VIM | filetype plugin on | syntax on");
    vim.args(["-c", &ask, "-c", "quit"]).arg(file).run().success();

    let seen = fs::read_to_string(sandbox.path().join("seen")).expect("Vim wrote it");
    let expected = ["flan"].into_iter().chain(words.map(|(_, group)| group));
    assert_eq!(Vec::from_iter(seen.lines()), Vec::from_iter(expected));
}
