//! `flan run`, from the command line to the program's end, where compiling is all the work.

use flan_tests::binaries::tool;
use flan_tests::{Backend, Run, Sandbox};

use crate::generate::shapes;
use crate::measure::{self, median_of};
use crate::report::Bound::AtMost;
use crate::report::{row, target, time};

const HELLO: &str = r#"(defn main [] () (println "Hello, world"))"#;
const HELLO_TWIN: &str = "#include <stdio.h>\nint main(void) { puts(\"Hello, world\"); }\n";

const BY_HAND: &str = r#"(link "SDL2") (link "GL")
(defextern platform "SDL_GetPlatform" [] (Ptr u8))
(defextern gl-error "glGetError" [] u32)
(defn main [] () (println (from-c (platform)) (gl-error)))"#;
const IMPORTED: &str = r#"(import-c sdl "SDL.h" :package "sdl2")
(import-c gl "GL/gl.h" :package "gl" :define ["GL_GLEXT_PROTOTYPES"])
(defn main [] () (println (from-c (sdl/SDL_GetPlatform)) (gl/glGetError)))"#;

pub fn run() {
    row("", ["empty cache", "full cache"]);
    let hello = cold_and_warm("hello, x86", Backend::X86, HELLO, "Hello, world\n");
    cold_and_warm("hello, llvm", Backend::Llvm, HELLO, "Hello, world\n");

    let sandbox = Sandbox::new();
    let mut tcc = tool("tcc", "tcc");
    tcc.arg("-run").arg(sandbox.write("hello.c", HELLO_TWIN));
    row("hello, tcc -run", [time(median_of(21, || measure::command(&mut tcc)))]);

    let program = shapes::macro_uses(10_000);
    let macros =
        cold_and_warm("200 macros, 10,000 uses", Backend::X86, &program.main, &program.output);
    let by_hand = cold_and_warm("SDL2 and OpenGL, by hand", Backend::X86, BY_HAND, "Linux 0\n");
    let imported = cold_and_warm("SDL2 and OpenGL, imported", Backend::X86, IMPORTED, "Linux 0\n");
    println!();
    target("importing them, empty cache", imported.cold, "s", AtMost(1.0));
    target("what that adds, full cache", (imported.warm - by_hand.warm) * 1e3, "ms", AtMost(10.0));
    target("flan run of hello, empty cache", hello.cold * 1e3, "ms", AtMost(5.0));
    target("200 macros with 10,000 uses, empty cache", macros.cold * 1e3, "ms", AtMost(100.0));
}

/// The time with an empty cache, and with a full one.
struct Times {
    cold: f64,
    warm: f64,
}

fn cold_and_warm(label: &str, backend: Backend, source: &str, output: &str) -> Times {
    let prepare = || {
        let sandbox = Sandbox::new();
        let mut command = sandbox.flan_on(backend);
        command.arg("run").arg(sandbox.write("main.flan", source));
        (sandbox, command)
    };
    let (_sandbox, mut command) = prepare();
    assert_eq!(command.run().success(), output, "{label}");
    let warm = median_of(21, || measure::command(&mut command));
    let cold = median_of(21, || measure::command(&mut prepare().1));
    row(label, [time(cold), time(warm)]);
    Times { cold, warm }
}
