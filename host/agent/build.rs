//! Leaves the symbol table out of the shared library, since `flan` carries a copy of that.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,--strip-all");
    println!("cargo::rerun-if-changed=build.rs");
}
