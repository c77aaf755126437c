//! Map's hash differs from run to run, and nothing that a program sees does.

use flan_tests::{Run, Sandbox};

#[test]
fn each_process_has_its_own_seed_and_the_same_order() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.flan",
        r#"(defextern seed "flan_hash_seed" u64)
(defn main [] ()
  (let [m (zero (Map string i64))]
    (each [word (words "a b c d e")] (put m word 0))
    (remove m "b")
    (println seed (keys m))))"#,
    );
    let [first, second] = [(); 2].map(|()| {
        let output = sandbox.flan().args(["run", "main.flan"]).run().success();
        let (seed, keys) = output.split_once(' ').expect("it prints both");
        assert_eq!(keys, "[\"a\" \"e\" \"c\" \"d\"]\n");
        seed.to_owned()
    });
    assert_ne!(first, second);
}
