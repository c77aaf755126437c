//! Functions that a header defines give what gcc's code gives.

use std::fmt::Write;

use flan_tests::Sandbox;

use crate::{check_everywhere, output_of_c};

const HEADER: &str = include_str!("inline.h");
const INPUTS: [i64; 9] = [0, 1, 2, 3, 7, -1, -130, 70_000, 0x1234_5678_9abc];

#[test]
fn inline_functions_agree_with_gcc() {
    let sandbox = Sandbox::new();
    sandbox.write("inline.h", HEADER);
    let names = HEADER.lines().filter_map(|line| line.strip_prefix("CASE(")?.split(')').next());
    let (mut flan, mut c) = (String::new(), String::new());
    for name in names {
        writeln!(flan, "(each [a inputs] (each [b inputs] (println {name:?} a b (c/{name} a b))))")
            .unwrap();
        writeln!(c, "EACH(a) EACH(b) printf(\"{name} %ld %ld %ld\\n\", *a, *b, {name}(*a, *b));")
            .unwrap();
    }
    let inputs = INPUTS.map(|input| input.to_string()).join(", ");
    let twin = format!(
        "#include <stdio.h>\n#include \"inline.h\"\nlong inputs[] = {{{inputs}}};
         #define EACH(x) for (long *x = inputs; x < inputs + {}; x++)\nint main(void) {{ {c} }}",
        INPUTS.len()
    );
    let program =
        format!("(import-c c \"inline.h\")\n(defn main [] ()\n(let [inputs [{inputs}]]\n{flan}))");
    check_everywhere(&sandbox, &program, &output_of_c(&sandbox, &twin, "-lm"));
}
