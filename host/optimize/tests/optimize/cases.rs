//! The files in `tests/cases` say what the optimiser must and must not do.
//!
//! Comments before a function are about its optimised text. `;= 2 load` means that two of its lines
//! contain `load`, and `;loop 0 mul` that no line in a loop contains `mul`. After `;only hoist`,
//! the claims must hold with that pass alone, and one of them must fail with no pass.

use flan_optimize::{Pass, Passes};
use flan_plugin_api::ir::{self, Function, Module};

use crate::program::optimize_with;

/// The lines of a function, each with whether it is in a loop.
fn lines(module: &Module, function: &Function) -> Vec<(String, bool)> {
    let mut in_loop = vec![false; function.blocks.len()];
    for (index, block) in function.blocks.iter().enumerate() {
        for edge in function.op(block.terminator()).edges() {
            let header = function.target(edge).index().min(index + 1);
            in_loop[header..=index].fill(true);
        }
    }
    let mut block = 0;
    let text = module.display_function(function).to_string();
    let body = text.lines().skip(1).map(|line| {
        block += usize::from(line.ends_with(':'));
        (line.to_owned(), in_loop[block])
    });
    body.collect()
}

/// The first claim that is false of a function, with the function.
fn refute(claims: &[&str], module: &Module, function: usize) -> Option<String> {
    let function = &module.functions[function];
    let lines = lines(module, function);
    claims.iter().find_map(|claim| {
        let [place, count, part] = claim.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("`{claim}` needs a count and a text");
        };
        let found = lines.iter().filter(|line| line.0.contains(part) && (place == ";=" || line.1));
        let found = found.count().to_string();
        (found != count).then(|| format!("{claim}: {found}\n{}", module.display_function(function)))
    })
}

fn check(text: &str, passes: Passes) {
    let module = ir::parse(text).unwrap();
    assert_eq!(ir::verify(&module), Ok(()));
    let optimized = optimize_with(&module, passes);
    let (mut function, mut claims, mut only) = (0, Vec::new(), None);
    for line in text.lines() {
        if line.starts_with(";=") || line.starts_with(";loop") {
            claims.push(line);
        } else if let Some(passes) = line.strip_prefix(";only ") {
            only = Some(optimize_with(&module, passes.parse().unwrap()));
        } else if line.starts_with("function") {
            if let Some(fault) = refute(&claims, only.as_ref().unwrap_or(&optimized), function) {
                panic!("{fault}");
            }
            if only.take().is_some() {
                let without = optimize_with(&module, Passes::NONE);
                assert!(refute(&claims, &without, function).is_some(), "{line} needs no pass");
            }
            claims.clear();
            function += 1;
        }
    }
    assert_eq!(claims, [""; 0], "no function follows");
}

macro_rules! cases {
    ($passes:expr; $($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(include_str!(concat!("../cases/", stringify!($name), ".ir")), $passes);
        }
    )*};
}

// The later passes copy loops, which would only obscure these.
cases!(Passes::up_to(Pass::Hoist); arithmetic atomics branches checks inlining loops memory passes vectors);
cases!(Passes::ALL; versions);
