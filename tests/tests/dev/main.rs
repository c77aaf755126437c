//! The dev loop, through a real daemon's socket and command line.
//!
//! A scenario is a function of a [`Project`]. Most run in every setup, and must see the same there.

mod break_loop;
mod callbacks;
mod casts;
mod clients;
mod coroutines;
mod defaults;
mod definitions;
mod deftest;
mod expressions;
mod frames;
mod history;
mod imports;
mod inlining;
mod layouts;
mod lifecycle;
mod manual;
mod memory;
mod methods;
mod modules;
mod observing;
mod pointers;
mod profiles;
mod project;
mod protocol;
mod queue;
mod renames;
mod reshaping;
mod short_forms;
mod stored;
mod waiting;
mod watching;

use flan_tests::Backend;
use flan_tests::live::Setup;
use libtest_mimic::{Arguments, Trial};

use project::Project;

type Scenario = (&'static str, &'static [Setup], fn(&Project));

const fn setup(backend: Backend, two_process: bool) -> Setup {
    Setup { backend, two_process }
}

const EVERYWHERE: &[Setup] = &[
    setup(Backend::X86, false),
    setup(Backend::X86, true),
    setup(Backend::Llvm, false),
    setup(Backend::Llvm, true),
    setup(Backend::Cranelift, false),
];
/// The Cranelift backend writes no debug information.
const WITH_DEBUG: &[Setup] = &Setup::SHIPPED;
/// For what no backend has a part in.
const BOTH_SHAPES: &[Setup] = &[setup(Backend::X86, false), setup(Backend::X86, true)];
const TWO_PROCESS: &[Setup] = &[setup(Backend::X86, true), setup(Backend::Llvm, true)];
const ONCE: &[Setup] = &[Setup::DEFAULT];

/// Lists a module's scenarios, under the setups that they run in.
#[macro_export]
macro_rules! scenarios {
    ($($setups:ident: [$($scenario:ident),* $(,)?]),* $(,)?) => {
        pub const SCENARIOS: &[$crate::Scenario] = &[$($(
            (concat!(module_path!(), "::", stringify!($scenario)), $crate::$setups, $scenario),
        )*)*];
    };
}

fn main() {
    let modules = [
        break_loop::SCENARIOS,
        callbacks::SCENARIOS,
        casts::SCENARIOS,
        clients::SCENARIOS,
        coroutines::SCENARIOS,
        defaults::SCENARIOS,
        definitions::SCENARIOS,
        deftest::SCENARIOS,
        expressions::SCENARIOS,
        frames::SCENARIOS,
        history::SCENARIOS,
        imports::SCENARIOS,
        inlining::SCENARIOS,
        layouts::SCENARIOS,
        lifecycle::SCENARIOS,
        manual::SCENARIOS,
        memory::SCENARIOS,
        methods::SCENARIOS,
        modules::SCENARIOS,
        observing::SCENARIOS,
        pointers::SCENARIOS,
        profiles::SCENARIOS,
        protocol::SCENARIOS,
        queue::SCENARIOS,
        renames::SCENARIOS,
        reshaping::SCENARIOS,
        short_forms::SCENARIOS,
        stored::SCENARIOS,
        waiting::SCENARIOS,
        watching::SCENARIOS,
    ];
    let trials = modules.into_iter().flatten().flat_map(|&(name, setups, scenario)| {
        setups.iter().map(move |&setup| {
            Trial::test(format!("{}::{setup}", name.trim_start_matches("dev::")), move || {
                scenario(&Project::new(setup));
                Ok(())
            })
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}
