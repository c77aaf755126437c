//! Random structs and unions with bit-fields, packing and alignment, shared with gcc's code by
//! address and by value.

use std::fmt::Write;

use fastrand::Rng;
use flan_tests::Sandbox;

use crate::{check_everywhere, gcc, output_of_c};

/// Each with its Flan type and its bits.
const NUMBERS: [(&str, &str, u32); 10] = [
    ("signed char", "i8", 8),
    ("unsigned char", "u8", 8),
    ("short", "i16", 16),
    ("unsigned short", "u16", 16),
    ("int", "i32", 32),
    ("unsigned", "u32", 32),
    ("long", "i64", 64),
    ("unsigned long", "u64", 64),
    ("float", "f32", 32),
    ("double", "f64", 64),
];
/// How many of [`NUMBERS`], from the first, are integers.
const INTEGERS: usize = 8;

/// A field's name, its Flan type, and a value that it can hold.
type Field = (String, &'static str, i64);

/// Writes the inside of a struct. Of a union, only the last field is given a value.
fn members(
    random: &mut Rng,
    text: &mut String,
    fields: &mut Vec<Field>,
    depth: u32,
    is_union: bool,
) {
    let first = fields.len();
    for _ in 0..random.usize(1..6) {
        if is_union {
            fields.truncate(first);
        }
        let (kind, name) = (random.usize(..NUMBERS.len()), format!("f{}", text.len()));
        let (c, flan, mut bits) = NUMBERS[kind];
        match random.u32(0..14) {
            0..=5 if kind < INTEGERS => {
                // gcc and clang disagree on how to pass a struct with a gap of some width.
                if random.u32(0..8) == 0 && !is_union {
                    write!(text, "{c} : 0; ").unwrap();
                }
                bits = random.u32(1..=bits);
                write!(text, "{c} {name} : {bits}; ").unwrap();
            }
            6 => write!(text, "{c} {name} __attribute__((aligned({}))); ", 1 << random.u32(0..5))
                .unwrap(),
            7 => write!(text, "{c} {name} __attribute__((packed)); ").unwrap(),
            8 if depth == 0 => {
                let is_union = random.bool();
                text.push_str(if is_union { "union { " } else { "struct { " });
                members(random, text, fields, depth + 1, is_union);
                text.push_str("}; ");
                continue;
            }
            _ => write!(text, "{c} {name}; ").unwrap(),
        }
        let value = match flan.as_bytes()[0] {
            b'f' => random.i64(-1000..1000),
            b'i' => random.i64(..) >> (64 - bits),
            _ => (random.u64(..) >> (64 - bits.min(63))) as i64,
        };
        fields.push((name, flan, value));
    }
}

#[test]
fn random_records_agree_with_gcc() {
    let seeds = std::env::var("FLAN_LAYOUT_SEEDS").map_or(1, |count| count.parse().unwrap());
    (0..seeds).for_each(check_seed);
}

fn check_seed(seed: u64) {
    let (sandbox, random) = (Sandbox::new(), &mut Rng::with_seed(seed));
    let (mut header, mut library, mut flan, mut twin) =
        (String::new(), String::new(), String::new(), String::new());
    for number in 0..80 {
        let (name, mut inside, mut fields) = (format!("R{number}"), String::new(), Vec::new());
        let is_union = random.u32(0..8) == 0;
        members(random, &mut inside, &mut fields, 0, is_union);
        let (pragma, attribute) = match random.u32(0..10) {
            0 | 1 => (String::new(), "packed".to_owned()),
            2 => (String::new(), format!("aligned({})", 1 << random.u32(0..6))),
            3 => ((1 << random.u32(0..3)).to_string(), String::new()),
            _ => (String::new(), String::new()),
        };
        let keyword = if is_union { "union" } else { "struct" };
        writeln!(header, "#pragma pack({pragma})\ntypedef {keyword} __attribute__(({attribute})) {{ {inside}}} {name};").unwrap();
        writeln!(header, "{name} make_{name}(void); void show_{name}(int before, {name} r, double between, int after);").unwrap();

        let join = |part: &dyn Fn(&Field) -> String| String::from_iter(fields.iter().map(part));
        let initialiser = join(&|(field, _, value)| format!(".{field} = {value}L, "));
        let shown = join(&|(field, ..)| format!("printf(\" %ld\", (long)r.{field}); "));
        writeln!(library, "{name} make_{name}(void) {{ return ({name}){{ {initialiser} }}; }}")
            .unwrap();
        writeln!(library, "void show_{name}(int before, {name} r, double between, int after) {{ printf(\"{name} %d %g %d\", before, between, after); {shown} puts(\"\"); }}").unwrap();

        let read = join(&|(field, ..)| format!(" (i64 made.{field})"));
        let literal = join(&|(field, _, value)| format!(" :{field} {value}"));
        let stores = String::from_iter(
            fields
                .iter()
                .rev()
                .map(|(field, ty, value)| format!(" (set r.{field} ({ty} {value}))")),
        );
        writeln!(flan, "(let [made (c/make_{name}) r (zero c/{name})]
  (println \"{name} 1 2 3\"{read})
  (c/show_{name} 1 (c/{name} {{{literal}}}) 2 3){stores}
  (c/show_{name} 1 r 2 3)
  (println (size-of c/{name}) (align-of c/{name}) (% (cast u64 (addr r)) (u64 (align-of c/{name})))))").unwrap();
        writeln!(twin, "for (int i = 0; i < 3; i++) show_{name}(1, make_{name}(), 2, 3); printf(\"%zu %zu 0\\n\", sizeof({name}), _Alignof({name}));").unwrap();
    }
    sandbox.write("records.h", header + "#pragma pack()\n");
    let includes = "#include <stdio.h>\n#include \"records.h\"\n";
    sandbox.write("records.c", format!("{includes}{library}"));
    gcc(&sandbox, "records.c -shared -fPIC -o librecords.so");
    let expected =
        output_of_c(&sandbox, &format!("{includes}int main(void) {{ {twin} }}"), "records.c");
    let program = format!(
        "(import-c c \"records.h\")\n(link \"./librecords.so\")\n(defn main [] ()\n{flan})"
    );
    check_everywhere(&sandbox, &program, &expected);
}
