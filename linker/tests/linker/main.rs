//! Links what C compilers write, then runs it or reads it back.

mod archives;
mod executables;
mod libraries;
mod loading;
mod refusals;
mod shared;

use std::fs;
use std::path::Path;
use std::process::Command;

use flan_linker::{Libraries, Library, Scope, link_executable, link_shared};

/// Runs an outside program from the Debian package of this name, and gives its output.
fn run(command: &mut Command, package: &str) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{error}: install {package}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn compile_to(compiler: &str, source: &str, options: &[&str], output: &Path) {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("input.c"), source).unwrap();
    let mut command = Command::new(compiler);
    command.current_dir(&directory).args(["-fPIC", "-w", "input.c", "-o"]).arg(output);
    run(command.args(options), compiler);
}

fn compile_with(compiler: &str, source: &str, options: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let object = directory.path().join("output.o");
    compile_to(compiler, source, &[&["-c"], options].concat(), &object);
    fs::read(object).unwrap()
}

fn compile(source: &str) -> Vec<u8> {
    compile_with("gcc", source, &["-O1"])
}

fn link(source: &str) -> Vec<u8> {
    link_shared(&[&compile(source)], &Libraries::default()).unwrap()
}

fn load(image: &[u8]) -> Library {
    Library::load(image, Scope::Local).unwrap()
}

/// Calls an exported `long name(void)`.
fn call(library: &Library, name: &str) -> i64 {
    let address = library.symbol(name).unwrap_or_else(|| panic!("{name} is not exported"));
    // SAFETY: the tests' C sources give these functions this type.
    unsafe { std::mem::transmute::<*mut _, extern "C" fn() -> i64>(address.as_ptr())() }
}

/// The output of the executable that `objects` link to.
fn execute(objects: &[&[u8]], libraries: &Libraries) -> String {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("program");
    link_executable(objects, libraries, &program).unwrap();
    run(Command::new("eu-elflint").arg("--gnu-ld").arg(&program), "elfutils");
    // A child that another test is starting may still hold the file open for writing.
    loop {
        match Command::new(&program).args(["one", "two"]).env("GREETING", "hi").output() {
            Err(error) if error.kind() == std::io::ErrorKind::ExecutableFileBusy => continue,
            output => {
                let output = output.unwrap();
                assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
                return String::from_utf8(output.stdout).unwrap();
            }
        }
    }
}

/// Whether this is a process that runs nothing but the calling test. If it is not, runs the test
/// in such a process, after `prepare`.
fn is_alone(prepare: impl FnOnce(&mut Command)) -> bool {
    if std::env::var_os("FLAN_TEST_ALONE").is_some() {
        return true;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env("FLAN_TEST_ALONE", "1");
    prepare(&mut command);
    assert!(run(&mut command, "the tests").contains("1 passed"));
    false
}
