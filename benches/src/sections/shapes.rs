//! Each awkward shape at two sizes, to show that no pass is quadratic.

use flan_tests::{Run, Sandbox};

use crate::generate::shapes::{self, Program};
use crate::measure::{self, median_of};
use crate::report::Bound::AtMost;
use crate::report::{ratio, row, target, time};

const GROWTH: usize = 4;

pub fn run() {
    println!(
        "flan run, x86. At {GROWTH} times the size, linear work takes {GROWTH} times as long.\n"
    );
    row("", ["size", "time", "larger", "growth", "dev build", "growth"]);
    let mut worst = 0.0_f64;
    for shape in shapes::ALL {
        let [plain, dev] = time_program(&(shape.generate)(shape.size));
        let [larger, larger_dev] = time_program(&(shape.generate)(shape.size * GROWTH));
        let (growth, dev_growth) = (larger / plain, larger_dev / dev);
        let size = shape.size.to_string();
        row(
            shape.name,
            [size, time(plain), time(larger), ratio(growth), time(dev), ratio(dev_growth)],
        );
        worst = worst.max(growth).max(dev_growth);
    }
    println!();
    target("the worst growth", worst, "x", AtMost(1.5 * GROWTH as f64));
}

/// The time to compile and run it, plain and as a dev build.
fn time_program(program: &Program) -> [f64; 2] {
    let sandbox = Sandbox::new();
    let path = program.write(sandbox.path()).expect("the sandbox is writable");
    [&["run"][..], &["run", "--dev-build"]].map(|arguments| {
        let mut command = sandbox.flan();
        command.args(arguments).arg(&path);
        assert_eq!(command.run().success(), program.output);
        median_of(3, || measure::command(&mut command))
    })
}
