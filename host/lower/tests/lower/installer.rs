//! The order of what an installer does, read from its IR.

use flan_check::DefKind;
use flan_check::tree::Instance;
use flan_lower::{Fingerprints, Installation, LiveTarget, Lowering, Scratch, Target};
use flan_syntax::Bump;
use rustc_hash::FxHashSet;

use crate::declared;

/// What the installer of `text`'s definitions calls, in order, in a program that had none of them.
fn installer_calls(text: &str) -> Vec<String> {
    let (program, defined) = declared(text);
    let (no_names, fingerprints) = (FxHashSet::default(), Fingerprints::default());
    let no_keys = FxHashSet::default();
    let target = Target::Live(LiveTarget {
        resident: Some(&no_keys),
        fingerprints: &fingerprints,
        forwarded: &no_names,
        may_assume: true,
        refreshed: &FxHashSet::default(),
    });
    let (lowering, arena) = (Lowering::new(&program, target, true), Bump::new());
    for &id in &defined {
        let body = program.check(program.definition(id), &[], &arena).body.expect("it checks");
        lowering
            .lower(id.into(), &body, &flan_lower::Inlinees::new(&arena), &mut Scratch::default())
            .unwrap();
    }
    let (functions, globals): (Vec<_>, Vec<_>) =
        defined.iter().partition(|&&id| program.definition(id).kind == DefKind::Function);
    let functions: Vec<_> = functions.into_iter().map(Instance::from).collect();
    let roots = lowering.installer(Installation {
        functions: &functions,
        globals: &globals,
        ..Installation::default()
    });

    let installer = lowering.symbols.body(roots[0]).expect("it is a function").lowered();
    assert_eq!(
        installer.blocks.len(),
        1,
        "with no branches, the order of instructions is the order in time"
    );
    let calls =
        installer.insts.iter().filter(|inst| inst.opcode == flan_plugin_api::ir::Opcode::CALL);
    calls.filter_map(|call| lowering.name(call.symbol()?)).collect()
}

#[test]
fn every_lookup_comes_before_any_publish() {
    let calls = installer_calls(
        r#"(defn greet [] string (+= count 1) "hello")
           (defvar count i64 42)
           (defn twice [] string (greet) (greet))
           (defvar hook (Fn [] string) twice)"#,
    );
    let first_publish =
        calls.iter().position(|call| call == "flan_dev_publish").expect("it publishes");
    let (mut lookups, rest) = (calls[..first_publish].to_vec(), &calls[first_publish..]);
    lookups.sort();
    // Two bodies and one Fn entry have cells.
    let expected = ["bytes", "cell", "cell", "cell", "entry", "global", "global"];
    assert_eq!(lookups, expected.map(|name| format!("flan_dev_{name}")));
    let publish = "flan_dev_publish";
    assert_eq!(
        rest,
        [publish, publish, publish, "flan.count#(initialiser)", "flan.hook#(initialiser)"]
    );
}
