//! A real client, set up as the manual says.

use std::{env, fs};

use flan_tests::manual::{blocks, page};
use flan_tests::{Run, Sandbox, binaries};

/// Neovim sees an error, then renames and formats.
#[test]
fn a_real_client_edits_a_file() {
    let (sandbox, repository) = (Sandbox::new(), binaries::repository());
    sandbox.write("init.lua", blocks(&page("language-server.md"), "lua")[0]);
    let file = sandbox.write(
        "main.flan",
        "(defn größe [] i64 1)\n(defn main [] ()\n(println \"😀\" (größe) nope))\n",
    );

    let mut search = vec![binaries::flan().parent().unwrap().to_owned()];
    search.extend(env::split_paths(&env::var_os("PATH").unwrap()));
    let mut neovim = sandbox.tool("nvim", "neovim");
    neovim.env("PATH", env::join_paths(search).unwrap());
    neovim.args(["--headless", "-n", "-i", "NONE", "-u", "init.lua", "--cmd"]);
    neovim
        .arg(format!("set runtimepath+={}", repository.join("editors/vim").display()))
        .arg("main.flan");
    for step in [
        "lua vim.wait(20000, function() return #vim.diagnostic.get(0) > 0 end)",
        "lua local e = vim.diagnostic.get(0)[1]; \
         io.write(vim.fn.getline(e.lnum + 1):sub(e.col + 1, e.end_col))",
        "%s/ nope// | call cursor(1, 8)",
        "lua vim.wait(20000, function() return #vim.diagnostic.get(0) == 0 end); \
         vim.lsp.buf.rename('size')",
        "lua vim.wait(20000, function() return vim.fn.search('größe', 'n') == 0 end)",
        "lua (vim.lsp.buf.format or vim.lsp.buf.formatting_sync)()",
        "wq",
    ] {
        neovim.args(["-c", step]);
    }
    assert_eq!(neovim.run().success(), "nope");
    assert_eq!(
        fs::read_to_string(file).unwrap(),
        "(defn size [] i64 1)\n(defn main [] ()\n  (println \"😀\" (size)))\n"
    );
}
