//! A header is read once, and again when anything that it came from has changed.

use flan_tests::{Run, Sandbox};

#[test]
fn it_goes_stale_with_any_input() {
    let sandbox = Sandbox::new();
    sandbox.write("outer.h", "#include <inner.h>\n#define VALUE (INNER + EXTRA)\n");
    sandbox.write("late/inner.h", "#define INNER 1\n");
    sandbox.write("pc/extra.pc", "Cflags: -DEXTRA=10\n");
    sandbox.write(
        "main.flan",
        r#"(import-c c "outer.h" :include ["early" "late"] :package "extra") (defn main [] () (print c/VALUE))"#,
    );
    let check = |expected: &str| {
        let mut flan = sandbox.flan();
        flan.env("PKG_CONFIG_PATH", "pc").args(["run", "main.flan"]);
        assert_eq!(flan.run().success(), expected);
        assert_eq!(
            flan.env("LIBCLANG_PATH", sandbox.path()).run().success(),
            expected,
            "from the cache"
        );
    };
    check("11");
    sandbox.write("late/inner.h", "#define INNER 2\n");
    check("12");
    sandbox.write("early/inner.h", "#define INNER 3\n");
    check("13");
    sandbox.write("pc/extra.pc", "Cflags: -DEXTRA=20\n");
    check("23");
    std::fs::remove_file(sandbox.path().join("early/inner.h")).unwrap();
    check("22");
    sandbox.write("pc/extra.pc", "Cflags: -DEXTRA=20 -I${pcfiledir}/one -I${pcfiledir}/two\n");
    sandbox.write("pc/two/far.h", "#define VALUE 1\n");
    sandbox.write(
        "outer.h",
        "#if __has_include(\"mine.h\")\n#define VALUE 3\n#else\n#include <far.h>\n#endif\n",
    );
    check("1");
    sandbox.write("pc/one/far.h", "#define VALUE 2\n");
    check("2");
    sandbox.write("mine.h", "");
    check("3");
}
