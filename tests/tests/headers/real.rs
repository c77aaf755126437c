//! Debian's headers: every size, alignment, offset and constant, and the share that is imported.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;
use std::fs;

use flan_syntax::{Bump, FileId, Form, Kind, Position, Reader, Source, outline};
use flan_tests::{Run, Sandbox, fixes};

use crate::{assert_same_lines, gcc, output_of_c, run};

struct Library {
    /// What to install.
    debian: &'static str,
    headers: &'static [&'static str],
    /// Its name for pkg-config, or else `-l` and its name for the linker.
    package: &'static str,
    /// Part of the path of each of its own headers.
    own: &'static str,
}

macro_rules! libraries {
    ($($name:ident: $debian:literal, $package:literal, $own:literal, $headers:expr;)*) => {$(
        #[test]
        fn $name() {
            check(&Library { debian: $debian, headers: &$headers, package: $package, own: $own });
        }
    )*};
}

libraries! {
    sdl2: "libsdl2-dev", "sdl2", "/SDL2/", ["SDL.h"];
    opengl: "libgl-dev", "gl", "/GL/", ["GL/gl.h"];
    glfw: "libglfw3-dev", "glfw3", "/GLFW/", ["GLFW/glfw3.h"];
    sqlite: "libsqlite3-dev", "sqlite3", "/sqlite3", ["sqlite3.h"];
    zlib: "zlib1g-dev", "zlib", "/zlib", ["zlib.h"];
    lua: "liblua5.4-dev", "lua5.4", "/lua5.4/", ["lua.h", "lauxlib.h", "lualib.h"];
    chipmunk: "libchipmunk-dev", "-lchipmunk", "/chipmunk/", ["chipmunk/chipmunk.h", "chipmunk/chipmunk_structs.h"];
    stb: "libstb-dev", "-lstb", "/stb/", ["stb/stb_image.h", "stb/stb_image_write.h", "stb/stb_truetype.h"];
    curl: "libcurl4-openssl-dev", "libcurl", "/curl/", ["curl/curl.h"];
    sockets: "libc6-dev", "-lm", "/usr/include/", ["sys/socket.h", "sys/un.h", "sys/epoll.h", "netinet/in.h",
        "netinet/ip.h", "netinet/tcp.h", "arpa/inet.h", "netdb.h", "poll.h", "unistd.h"];
}

/// Two programs that print the same facts.
#[derive(Default)]
struct Facts {
    flan: String,
    c: String,
    count: usize,
}

impl Facts {
    fn add(&mut self, flan: &str, format: &str, c: &str) {
        writeln!(self.flan, "(println {c:?} {flan})").unwrap();
        writeln!(self.c, "printf(\"%s {format}\\n\", {c:?}, {c});").unwrap();
        self.count += 1;
    }

    fn constant(&mut self, name: &str, value: &Form) {
        match value.kind {
            Kind::Int(it) if it.value() < 0 => {
                self.add(&format!("(the i64 c/{name})"), "%ld", &format!("(long)({name})"))
            }
            Kind::Int(_) => {
                self.add(&format!("(the u64 c/{name})"), "%lu", &format!("(unsigned long)({name})"))
            }
            Kind::Float(_) => {
                self.add(&format!("(bit-cast u64 c/{name})"), "%lu", &format!("bits({name})"))
            }
            Kind::Str(_) => self.add(&format!("c/{name}"), "%s", name),
            _ => {}
        }
    }

    fn record(&mut self, name: &str, c_name: &str, fields: &[Form]) {
        self.add(&format!("(size-of c/{name})"), "%zu", &format!("sizeof({c_name})"));
        self.add(&format!("(align-of c/{name})"), "%zu", &format!("_Alignof({c_name})"));
        for [field, ty] in fields.as_chunks().0.iter().filter(|_| name != "max_align_t") {
            match ty.list().and_then(<[_]>::first).map(Form::to_string).as_deref() {
                Some("Inline") => {}
                Some("Bits") if field.is_symbol("_") => {}
                // Its place shows in the bytes of a struct in which it alone is 1.
                Some("Bits") => self.add(
                    &format!("(first-bit (c/{name} {{:{field} 1}}))"),
                    "%ld",
                    &format!("first_bit(&({c_name}){{.{field} = 1}})"),
                ),
                _ => self.add(
                    &format!("(offset-of c/{name} {field})"),
                    "%zu",
                    &format!("offsetof({c_name}, {field})"),
                ),
            }
        }
    }
}

const FLAN_HELPERS: &str = "(defn first-bit [record $t] i64
  (let [copy record bytes (cast (Ptr u8) (addr copy)) bit 0]
    (while (= 0 (bit-and 1 (>> (deref (ptr-add bytes (/ bit 8))) (% bit 8)))) (+= bit 1))
    bit))";

const C_HELPERS: &str = "#include <stddef.h>
int printf(const char *, ...);
static unsigned long bits(double x) { return (union { double x; unsigned long bits; }){x}.bits; }
static long first_bit(void *record) {
  long bit = 0;
  while (!(((unsigned char *)record)[bit / 8] >> bit % 8 & 1)) bit++;
  return bit;
}";

fn check(library: &Library) {
    let sandbox = Sandbox::new();
    sandbox.write(
        "all.h",
        String::from_iter(library.headers.iter().map(|name| format!("#include <{name}>\n"))),
    );
    let (package, link) = match library.package.strip_prefix("-l") {
        Some(name) => (None, format!("(link {name:?})")),
        None => (Some(library.package), String::new()),
    };
    let bindgen = sandbox
        .flan()
        .args(["bindgen", "all.h"])
        .args(package.map(|it| format!("--package={it}")))
        .run();
    assert!(
        bindgen.status.success(),
        "install `libclang1-15` and `{}`: {}",
        library.debian,
        bindgen.stderr
    );
    // Here every definition is checked, and not only those that are used.
    sandbox.write("bindings.flan", format!("{link}\n{}", bindgen.stdout));
    let mut errors = fixes::check(&sandbox, "bindings.flan");
    errors.retain(|it| it.severity == "error" && !it.message.contains("no linked library"));
    assert!(errors.is_empty(), "{errors:#?}");

    let source = Source::new(String::new(), bindgen.stdout, Position::new(FileId(1), 1, 1));
    let (arena, mut facts, mut imported) = (Bump::new(), Facts::default(), HashSet::new());
    for extent in outline(&source, &mut Vec::new()) {
        let form = Reader::new(&source, extent, &arena).whole().expect("it has been checked");
        let [head, name, rest @ ..] = form.list().expect("it is a definition") else { continue };
        let name = name.to_string();
        let rest = if let [Form { kind: Kind::Str(_), .. }, rest @ ..] = rest
            && !rest.is_empty()
        {
            rest
        } else {
            rest
        };
        match (head.to_string().as_str(), rest) {
            ("defmissing", _) => continue,
            // These tell which compiler it is, or have no name in C.
            _ if name.starts_with("__") || name.contains('-') => {}
            ("defconst", [value]) => facts.constant(&name, value),
            (
                "defstruct" | "defunion",
                [_, c_name, .., Form { kind: Kind::Vector(fields), .. }],
            ) => {
                facts.record(&name, c_name.to_string().trim_matches('"'), fields);
            }
            _ => {}
        }
        imported.insert(name);
    }
    let options = package.map_or(String::new(), |it| format!(":package {it:?}"));
    let program = format!(
        "(import-c c \"all.h\" {options})\n{FLAN_HELPERS}\n(defn main [] ()\n{})",
        facts.flan
    );
    let flags = package.map_or(String::new(), |it| {
        sandbox.tool("pkg-config", "pkg-config").args(["--cflags", it]).run().success()
    });
    let twin = format!(
        "#define SDL_DISABLE_IMMINTRIN_H\n#include \"all.h\"\n{C_HELPERS}\nint main(void) {{\n{}}}",
        facts.c
    );
    assert_same_lines(
        &run(&sandbox, &program).success(),
        &output_of_c(&sandbox, &twin, &flags),
        library.debian,
    );

    let functions = functions(&sandbox, &flags, library.own);
    let missing: Vec<_> = functions.iter().filter(|name| !imported.contains(*name)).collect();
    println!(
        "{}: {} facts; {} functions, without {missing:?}",
        library.debian,
        facts.count,
        functions.len()
    );
    assert!(
        !functions.is_empty() && missing.len() * 100 <= functions.len(),
        "{missing:?} of {}",
        functions.len()
    );
}

/// The functions that gcc finds in a library's own headers.
fn functions(sandbox: &Sandbox, flags: &str, own: &str) -> BTreeSet<String> {
    gcc(
        sandbox,
        &format!(
            "-xc all.h -fsyntax-only -DSDL_DISABLE_IMMINTRIN_H -DCURL_DISABLE_TYPECHECK -aux-info functions.txt {flags}"
        ),
    );
    let listing = fs::read_to_string(sandbox.path().join("functions.txt")).unwrap();
    let name = |line: &str| {
        let (_, declaration) = line.split_once("*/").filter(|(place, _)| place.contains(own))?;
        let end = declaration
            .match_indices(" (")
            .find(|(at, _)| !declaration[at + 2..].starts_with('*'))?
            .0;
        declaration[..end].rsplit([' ', '*']).next().map(str::to_owned)
    };
    listing.lines().filter_map(name).collect()
}
