//! The backends alone, in this process: loading one, and compiling the same IR with each.

use std::fs;
use std::path::Path;

use flan_plugin_api::{Options, ir};
use flan_plugins::{Plugin, Search};
use flan_tests::binaries::{cranelift, flan, repository};
use flan_tests::{Backend, Run, Sandbox};

use crate::generate::large;
use crate::measure::{geometric_mean, median_of, seconds};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{ratio, row, target, time};

pub fn run() {
    let sandbox = Sandbox::new();
    let x86 = Search::new([]).with_executable(flan()).find("x86").expect("x86 loads");
    let loading = load_time(&sandbox, &x86);
    let path = cranelift().to_str().expect("the path is UTF-8");
    let cranelift = Plugin::find(path).expect("Cranelift loads");

    let large = sandbox.path().join("100,000 lines.flan");
    fs::write(&large, large::program(100_000).flan).expect("the sandbox is writable");
    let directory =
        repository().join("benches/programs").read_dir().expect("it is in the checkout");
    let mut programs: Vec<_> = directory.flatten().map(|entry| entry.path()).collect();
    programs.retain(|path| path.extension().is_some_and(|extension| extension == "flan"));
    programs.sort();
    programs.push(large);

    println!(
        "One thread. Cranelift's times are multiples of x86's, without and with its optimiser.\n"
    );
    row("", ["instructions", "x86", "cranelift", "optimising"]);
    let mut ratios = Vec::new();
    for program in &programs {
        let module = emit_ir(&sandbox, program);
        let size: usize = module.functions.iter().map(|function| function.insts.len()).sum();
        let [own, plain, optimising] = [(&x86, false), (&cranelift, false), (&cranelift, true)]
            .map(|(plugin, optimize)| {
                let options = Options { optimize, ..Options::default() };
                let compile = || drop(plugin.compile(&module, &options).expect("it compiles"));
                median_of(if size > 100_000 { 3 } else { 21 }, || seconds(compile))
            });
        let name = program.file_stem().unwrap_or_default().to_string_lossy();
        row(&name, [size.to_string(), time(own), ratio(plain / own), ratio(optimising / own)]);
        ratios.push(plain / own);
    }
    println!();
    target("x86's speed of compiling over Cranelift's", geometric_mean(&ratios), "x", AtLeast(5.0));
    target("finding and loading the x86 plugin", loading * 1e3, "ms", AtMost(1.0));
}

/// Each load is of another copy, since a library that is already open costs nothing.
fn load_time(sandbox: &Sandbox, plugin: &Plugin) -> f64 {
    let library = plugin.path().expect("a checkout has the shared object");
    let mut copies = 0;
    median_of(21, || {
        copies += 1;
        let prefix = sandbox.path().join(format!("copy{copies}"));
        let directory = prefix.join("lib/flan");
        fs::create_dir_all(&directory).expect("the sandbox is writable");
        fs::copy(library, directory.join("libflan_backend_x86.so")).expect("it can be copied");
        let find = || Search::new([]).with_executable(&prefix.join("bin/flan")).find("x86");
        seconds(|| drop(find().expect("x86 loads")))
    })
}

fn emit_ir(sandbox: &Sandbox, program: &Path) -> ir::Module {
    let output = sandbox.path().join("program.ir");
    let mut build = sandbox.flan_on(Backend::X86);
    build.args(["build", "--emit=ir"]).arg(program).arg("-o").arg(&output).run().success();
    let text = fs::read_to_string(output).expect("flan wrote it");
    let module = ir::parse(&text).expect("flan's IR parses");
    ir::verify(&module).expect("flan's IR is valid");
    module
}
