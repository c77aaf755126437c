//! Which plugin a name selects.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use flan_plugins::{Plugin, Search};
use tempfile::TempDir;

// Linked in, it is also a built-in backend.
use flan_backend_x86 as _;

use crate::{alone, assert_mentions, backend, fixture};

const X86: &str = "libflan_backend_x86.so";

struct Tree(TempDir);

impl Tree {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn copy(&self, from: &Path, directory: &str, name: &str) -> PathBuf {
        fs::create_dir_all(self.path(directory)).unwrap();
        let to = self.path(directory).join(name);
        fs::copy(from, &to).unwrap();
        to
    }

    fn x86(&self, directory: &str) -> PathBuf {
        self.copy(backend("x86").path().unwrap(), directory, X86)
    }

    fn search(&self, directories: &[&str]) -> Search {
        Search::new(directories.iter().map(|directory| self.path(directory)))
    }
}

#[test]
fn a_checkout_loads_the_fresh_library_in_deps() {
    let _turn = alone();
    let tree = Tree::new();
    let (fresh, _stale) = (tree.x86("debug/deps"), tree.x86("debug"));
    let search = Search::new([]).with_executable(&tree.path("debug/flan"));
    assert_eq!(search.find("x86").unwrap().path(), Some(&*fresh));
    assert_eq!(search.list().iter().filter(|listing| listing.name == "x86").count(), 1);
}

#[test]
fn a_release_loads_from_lib_flan() {
    let _turn = alone();
    let tree = Tree::new();
    let installed = tree.x86("lib/flan");
    let plugin = Search::new([]).with_executable(&tree.path("bin/flan")).find("x86").unwrap();
    assert_eq!(plugin.path(), Some(&*installed));
}

#[test]
fn a_built_in_is_used_only_where_there_is_no_file() {
    let _turn = alone();
    let tree = Tree::new();
    let built_in = tree.search(&["empty"]).find("x86").unwrap();
    assert_eq!(built_in.path(), None);
    built_in.check_marker(&crate::compile(&backend("x86"), "marker define", false)).unwrap();

    tree.x86("good");
    for name in [X86, "x86.so"] {
        let broken = tree.copy(&fixture("wrong_version"), name, name);
        let error = tree.search(&[name, "good"]).find("x86").unwrap_err();
        assert_mentions(error, &[broken.to_str().unwrap(), "version 2.0.0"]);
    }
}

#[test]
fn a_plugin_may_have_any_file_name_but_not_a_misleading_one() {
    let _turn = alone();
    let tree = Tree::new();
    let path = tree.copy(&fixture("faulty"), "plugins", "libanything.so");
    tree.copy(&fixture("faulty"), "plugins", "libflan_backend_other.so");
    tree.copy(&fixture("wrong_layout"), "plugins", "libunrelated.so");
    let search = tree.search(&["plugins"]);
    assert_eq!(search.find("faulty").unwrap().path(), Some(&*path));
    assert_mentions(search.find("other").unwrap_err(), &["`other`", "calls itself `faulty`"]);
    assert_mentions(search.find("z80").unwrap_err(), &["no backend named `z80`", "faulty, "]);
}

#[test]
fn plugins_named_for_other_backends_are_not_opened() {
    let _turn = alone();
    let tree = Tree::new();
    let other = tree.copy(&fixture("faulty"), "plugins", "libflan_backend_faulty.so");
    let wanted = tree.x86("plugins");
    tree.search(&["plugins"]).find("x86").unwrap();
    let mapped = fs::read_to_string("/proc/self/maps").unwrap();
    assert!(mapped.contains(wanted.to_str().unwrap()) && !mapped.contains(other.to_str().unwrap()));
}

#[test]
fn duplicate_names() {
    let _turn = alone();
    let tree = Tree::new();
    let first = tree.copy(&fixture("faulty"), "first", "a.so");
    std::os::unix::fs::symlink(&first, tree.path("first/link.so")).unwrap();
    tree.copy(&fixture("faulty"), "second", "b.so");
    tree.copy(&fixture("faulty"), "second", "c.so");
    assert_eq!(tree.search(&["first", "second"]).find("faulty").unwrap().path(), Some(&*first));
    let error = tree.search(&["second", "first"]).find("faulty").unwrap_err();
    assert_mentions(error, &["duplicate name", "`faulty`", "b.so", "c.so"]);
}

#[test]
fn the_listing_gives_each_plugin_or_the_reason_for_its_refusal() {
    let _turn = alone();
    let tree = Tree::new();
    tree.copy(&fixture("faulty"), "p", "a.so");
    tree.copy(&fixture("faulty"), "p", "b.so");
    tree.copy(&fixture("older_minor"), "p", "c.so");
    let mut listings = tree.search(&["p"]).list();
    let built_in = listings.split_off(3);
    assert!(built_in.iter().any(|listing| listing.name == "x86" && listing.path.is_none()));
    let text = flan_plugins::render(&listings).replace(tree.0.path().to_str().unwrap(), "");
    let api = flan_plugin_api::table::API_VERSION;
    let expected = format!(
        "\
NAME     VERSION  API    MARKER            CAPABILITIES  PATH
faulty   0.1.0    {api}  flan.abi.faulty   -             /p/a.so
  unavailable: install libfaulty
b        -        -      -                 -             /p/b.so
  refused: duplicate name: `faulty` is also the plugin /p/a.so
foreign  3.2.1    1.0.0  flan.abi.foreign  backend-ir    /p/c.so
"
    );
    assert_eq!(text, expected);
}

#[test]
fn the_build_id_follows_the_file() {
    let _turn = alone();
    let tree = Tree::new();
    let id = || tree.search(&["p"]).find("x86").unwrap().build_id().to_vec();
    let path = tree.x86("p");
    let before = id();
    assert_eq!(before, id());
    fs::rename(tree.x86("rebuilt"), path).unwrap();
    assert_ne!(before, id());
}

/// The environment is the process's, so this test runs itself again with another.
#[test]
fn the_environment_orders_the_search() {
    if let Some(expected) = std::env::var_os("EXPECTED_PLUGIN") {
        return assert_eq!(Plugin::find("x86").unwrap().path(), Some(expected.as_ref()));
    }
    let _turn = alone();
    let tree = Tree::new();
    tree.x86("working");
    let finds = |expected: &Path, variables: &[(&str, &str)]| {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "search::the_environment_orders_the_search"])
            .current_dir(tree.path("working"))
            .env_remove("FLAN_BACKEND_PATH")
            .env_remove("XDG_DATA_HOME")
            .env("HOME", tree.path("home"))
            .env("EXPECTED_PLUGIN", expected)
            .envs(variables.iter().map(|(name, value)| {
                (name, value.replace("ROOT", tree.0.path().to_str().unwrap()))
            }))
            .output();
        assert_mentions(String::from_utf8(output.unwrap().stdout).unwrap(), &["ok. 1 passed"]);
    };
    finds(backend("x86").path().unwrap(), &[("FLAN_BACKEND_PATH", ":"), ("XDG_DATA_HOME", "")]);
    finds(&tree.x86("home/.local/share/flan/backends"), &[]);
    let data = ("XDG_DATA_HOME", "ROOT/data");
    finds(&tree.x86("data/flan/backends"), &[data]);
    finds(&tree.x86("listed"), &[data, ("FLAN_BACKEND_PATH", "ROOT/none::ROOT/listed")]);
}
