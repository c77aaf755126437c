//! `flan reload`: modules built without the daemon, and those that do not fit it.

use flan_tests::{Backend, Output, Run};

use crate::project::{LOOPING, Project};

crate::scenarios! {
    EVERYWHERE: [a_module_is_built_and_installed, a_module_of_another_backend_is_refused],
    BOTH_SHAPES: [a_stale_module_is_refused],
    ONCE: [bad_input_is_explained, a_module_for_another_processor_passes_vectors_rightly],
}

fn build(project: &Project, backend: Backend, changes: &str) -> Output {
    project.write("changes.flan", changes);
    project.flan_on(backend).args(["reload", "main.flan", "changes.flan", "-o", "module.so"]).run()
}

fn hand_over(project: &Project) -> Output {
    project.flan().args(["reload", "--module", "module.so"]).run()
}

fn a_module_is_built_and_installed(project: &Project) {
    let (_daemon, mut client) = project.start(LOOPING);
    let changes = "(defvar added i64 42) (defn helper [] i64 added) (defn step [] i64 (helper))";
    let timings = build(project, project.setup.backend, changes).success();
    for phase in ["check", "link", "total"] {
        assert!(timings.lines().any(|line| line.starts_with(phase)), "{timings}");
    }
    hand_over(project).success();
    client.until("latest", "42");
    client.value("(set added 43)");
    hand_over(project).success();
    assert_eq!(client.value("(helper)"), "43");
}

fn a_module_of_another_backend_is_refused(project: &Project) {
    let (_daemon, mut client) = project.start(LOOPING);
    let own = project.setup.backend;
    let other = if own == Backend::X86 { Backend::Llvm } else { Backend::X86 };
    build(project, other, "(defvar ran i64 (do (set entries 9) 1)) (defn step [] i64 2)").success();
    let refusal = hand_over(project).failure(1);
    assert!(
        refusal.contains(&own.to_string()) && refusal.contains(&other.to_string()),
        "{refusal}"
    );
    assert_eq!(client.eval("(step) entries").success().values(), ["1", "1"]);
}

/// A vector of 32 bytes is passed in one register with AVX2, and otherwise in two.
fn a_module_for_another_processor_passes_vectors_rightly(project: &Project) {
    let (_daemon, mut client) =
        project.start(&format!("{LOOPING}(defn total [v (Simd 4 i64)] i64 (sum v))"));
    project.write("changes.flan", "(defn step [] i64 (total (simd [1 20 300 4000])))");
    let arguments = ["reload", "--cpu=x86-64-v2", "main.flan", "changes.flan", "-o", "module.so"];
    project.flan_on(project.setup.backend).args(arguments).run().success();
    hand_over(project).success();
    assert_eq!(client.value("(step)"), "4321");
}

fn a_stale_module_is_refused(project: &Project) {
    let assumed = "(defstruct Point [x i64 y i64]) (defvar origin Point)
                   (defn scale [n i64] i64 n) (defconst size i64 2) (defvar row (Array size i64))";
    let (_daemon, mut client) = project.start(&format!("{LOOPING}{assumed}"));
    let changes = "(defn step [] i64 (+ (scale 1) origin.y (len row)))";
    build(project, project.setup.backend, changes).success();
    for (change, name) in [
        ("(defn scale [n i32] i64 0)", "scale"),
        ("(defstruct Point [y i64 x i64])", "origin"),
        ("(defconst size i64 3)", "row"),
    ] {
        client.value(change);
        let refusal = hand_over(project).failure(1);
        assert!(refusal.contains(name), "{refusal}");
        assert_eq!(client.value("(step)"), "1");
        client.value(assumed);
    }
    hand_over(project).success();
    client.until("latest", "3");
}

fn bad_input_is_explained(project: &Project) {
    let (_daemon, _) = project.start(LOOPING);
    assert!(hand_over(project).failure(1).contains("module.so"));
    let refusal = build(project, Backend::X86, "(defn step [] i64 (absent))").failure(1);
    assert!(refusal.contains("changes.flan:1:20"), "{refusal}");
    let onto_source =
        project.flan().args(["reload", "main.flan", "changes.flan", "-o", "main.flan"]).run();
    assert!(onto_source.failure(1).contains("source"));
    project.flan().args(["reload", "main.flan"]).run().failure(2);

    build(project, Backend::X86, "(defn step [] i64 2)").success();
    let module = std::fs::read(project.path().join("module.so")).unwrap();
    project.write("module.so", &module[..module.len() / 2]);
    hand_over(project).failure(1);
    assert_eq!(project.flan().args(["eval", "(step)"]).run().success(), "1\n");
}
