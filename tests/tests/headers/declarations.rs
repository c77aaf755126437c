//! What each kind of declaration becomes, and what users are told when it cannot be imported.

use flan_tests::{Run, Sandbox};

use crate::{check_everywhere, gcc, run};

const HEADER: &str = r#"#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#define LIMIT (1u << 31)
#define SMALL -3
#define RATIO 0.25f
#define NAME "caf\303\251" " \"1\"\n"
#define LETTER 'x'
#define ORIGIN ((Point){1, 2})
#define NOWHERE ((Visit)-1)
#define sum_all add_up
#define sum_two(a, b) add_up(2, (int)(a), (int)(b))
#define GONE 1
#undef GONE
typedef struct point_tag { int x, y; } Point;
typedef Point Spot;
typedef struct Hidden Hidden;
typedef int (*Visit)(void *, Point *);
typedef enum { OFF, ON = 4 } Mode;
enum wide { HUGE_ONE = 0xffffffffffffffffUL };
struct both { char text[8]; long double odd; struct { int inner; } nested; int tail[]; };
int both(struct both *);
extern int counter;
extern const char version[];
extern Visit visitor;
int add_up(int count, ...);
int renamed(void) __asm__("really");
Hidden *open_hidden(Mode mode, bool loudly);
int visit_all(Point points[], int count, Visit visit, void *data);
char negate(char);
long double too_wide(void);
int in_no_library(void);
extern __thread int own;
static inline void fence(void) { __asm__("nop"); }
static inline void uses_fence(void) { fence(); }
static inline int broken(void) { return undeclared + 1; }
static inline int needs_missing_symbol(void) { return in_no_library(); }
"#;

const LIBRARY: &str = r#"#include <string.h>
int counter = 7; const char version[] = "1.2"; Visit visitor;
int both(struct both *b) { strcpy(b->text, "hello"); return b->nested.inner; }
int add_up(int n, ...) { va_list v; va_start(v, n); int s = 0; while (n--) s += va_arg(v, int); return s; }
int renamed(void) { return 11; }
Hidden *open_hidden(Mode mode, bool loudly) { return (Hidden *)(long)(mode + loudly); }
int visit_all(Point *p, int n, Visit visit, void *data) { while (n--) visit(data, p++); return 0; }
char negate(char c) { return -c; }
"#;

fn library() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("lib.h", HEADER);
    sandbox.write("lib.c", format!("int undeclared;\n#include \"lib.h\"\n{LIBRARY}"));
    gcc(&sandbox, "lib.c -shared -fPIC -o liblib.so");
    sandbox
}

const USES: &str = r#"(link "./liblib.so")
(defn add-x [data (Ptr ()) point (Ptr c/Point)] i32 (+= (deref (cast (Ptr i32) data)) point.x) 0)
(defn main [] ()
  (println c/LIMIT (+ (i8 1) c/SMALL) (* (f32 2) c/RATIO) c/LETTER c/HUGE_ONE (match (u32 4) c/ON "on" _ "off"))
  (print c/NAME (from-c c/NAME))
  (println c/ORIGIN (the c/point_tag (c/Spot 3 4)) (cast u64 c/NOWHERE))
  (+= c/counter 1)
  (println c/counter (from-c c/version) (= c/visitor nil) (c/renamed) (c/negate 5))
  (println (c/sum_all 3 (i32 1) (i32 2) (i32 3)) (c/sum_two 4 5) (cast u64 (c/open_hidden c/ON true)))
  (let [it (zero c/both) points [(c/Point 1 0) (c/Point 20 0)] total (i32 0)]
    (set it.nested.inner 9)
    (println (c/both it) (from-c it.text) (size-of c/struct_both) (offset-of c/both nested.inner))
    (c/visit_all points 2 add-x (addr total))
    (println total)))
"#;

const PRINTED: &str = r#"2147483648 -2 0.5 120 18446744073709551615 on
café "1"
 café "1"
(Point {:x 1 :y 2}) (Point {:x 3 :y 4}) 18446744073709551615
8 1.2 true 11 -5
6 9 5
9 hello 48 32
21
"#;

#[test]
fn every_kind_of_declaration_is_usable() {
    check_everywhere(&library(), &format!("(import-c c \"lib.h\")\n{USES}"), PRINTED);
}

#[test]
fn the_text_of_bindgen_needs_neither_libclang_nor_the_header() {
    let sandbox = library();
    sandbox.write("lib.flan", sandbox.flan().args(["bindgen", "lib.h"]).run().success());
    sandbox.flan().args(["fmt", "--check", "lib.flan"]).run().success();
    sandbox.write("main.flan", format!("(import c \"lib.flan\")\n{USES}"));
    std::fs::remove_file(sandbox.path().join("lib.h")).unwrap();
    let without_libclang = || {
        let mut flan = sandbox.flan();
        flan.env("LIBCLANG_PATH", sandbox.path()).args(["run", "main.flan"]).run()
    };
    assert_eq!(without_libclang().success(), PRINTED);

    sandbox.write("main.flan", "(import-c c \"stdio.h\")");
    assert!(without_libclang().failure(1).contains("libclang1-15"));
}

#[test]
fn what_cannot_be_imported_is_an_error_only_where_it_is_used() {
    let sandbox = library();
    for (code, expected) in [
        (
            "(c/too_wide)",
            "`c/too_wide` cannot be used, because Flan has no type like C's `long double`",
        ),
        ("(c/uses_fence)", "it uses `fence`, which cannot be imported: its definition has C"),
        ("(c/fence)", "does not translate: `asm"),
        ("(c/broken)", "undeclared identifier 'undeclared'"),
        ("c/own", "it is thread-local"),
        ("c/GONE", "unknown name `c/GONE`"),
        ("(c/add_upp 1)", "did you mean `c/add_up`?"),
        ("(zero c/Hidden)", "Hidden has no known size"),
        ("(deref (c/open_hidden 0 false))", "Hidden has no known size"),
        ("(+ (u8 1) c/LIMIT)", "2147483648 does not fit in u8"),
    ] {
        let error =
            run(&sandbox, &format!("(import-c c \"lib.h\")\n(defn main [] ()\n(println {code}))"))
                .failure(1);
        assert!(error.contains(expected) && error.contains("main.flan:3:"), "{error}");
    }
    let error = run(&sandbox, "(import-c c \"lib.h\")\n(defn main [] () (c/needs_missing_symbol))")
        .failure(1);
    assert!(error.contains("no linked library defines `in_no_library`"), "{error}");
}

#[test]
fn a_bad_import_names_its_cause_and_place() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.h", "int fine(void);\nunknown_t worse(void);\n");
    for (import, expected) in [
        (r#""absent.h""#, "'absent.h' file not found"),
        (r#""bad.h""#, "bad.h:2:1: unknown type name 'unknown_t'"),
        (r#""stdio.h" :package "absent""#, r#"there is no package "absent""#),
        (r#""stdio.h" :defines ["A"]"#, "`import-c` has no option `:defines`"),
        (r#""stdio.h" :include [lib]"#, "expected a string, found `lib`"),
        (r#""stdio.h>\n#error x""#, "C cannot include a file that is named"),
    ] {
        let error = run(&sandbox, &format!("(import-c c {import})\n(defn main [] ())")).failure(1);
        assert!(error.contains(expected) && error.contains("main.flan:1:"), "{error}");
    }
}

#[test]
fn options_and_packages_are_followed() {
    let sandbox = Sandbox::new();
    // As people save them: with a byte-order mark, CRLF, and a comment in Latin-1.
    sandbox.write("my include/a.h", b"\xef\xbb\xbf/** caf\xe9 */\r\nint seven(void);\r\n#include <b.h>\r\n#define ALL (GIVEN + \\\r\n B)\r\n");
    sandbox.write("other/b.h", "enum { B = FROM_PACKAGE };");
    sandbox.write("seven.c", "int seven(void) { return 7; }");
    gcc(&sandbox, "seven.c -shared -fPIC -o other/libseven.so");
    sandbox.write("pc/top.pc", "Requires: base >= 1.0\nCflags: -DFROM_PACKAGE=20 # twenty\n");
    sandbox.write(
        "pc/base.pc",
        "root=${pcfiledir}/../other\nCflags: -I${root}\nLibs: -L${root} -lseven\n",
    );
    sandbox.write(
        "src/main.flan",
        r#"(import-c a "a.h" :include ["../my include"] :define ["GIVEN=100"] :package "top" :refer [seven])
           (defn main [] () (println a/ALL (seven)))"#,
    );
    assert_eq!(
        sandbox.flan().env("PKG_CONFIG_PATH", "pc").args(["run", "src/main.flan"]).run().success(),
        "120 7\n"
    );
}

#[test]
fn two_headers_share_the_structs_that_both_declare() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "forward.h",
        "struct tm; static inline struct tm *same(struct tm *it) { return it; }",
    );
    sandbox.write("unlike.h", "struct tm { char other; }; int takes(struct tm *);");
    let imports = r#"(import-c time "time.h") (import-c stat "sys/stat.h") (import-c forward "forward.h")
                     (import-c unlike "unlike.h") (import-c errors "errno.h")"#;
    let program = r#"(defn main [] ()
      (let [status (zero stat/stat) date (time/tm {:tm_year 70 :tm_mday 2})]
        (println (stat/stat "absent" status) errno (= errors/errno errors/ENOENT) (stat/stat "." status))
        (set status.st_mtim (time/timespec 0 1))
        (println (time/nanosleep status.st_mtim nil) (time/timegm (forward/same date)))))"#;
    assert_eq!(run(&sandbox, &format!("{imports}{program}")).success(), "-1 2 true 0\n0 86400\n");
    let error =
        run(&sandbox, &format!("{imports}(defn main [] () (unlike/takes (new (zero time/tm))))"))
            .failure(1);
    assert!(error.contains("expected unlike.h/tm, found time.h/tm"), "{error}");
}
