//! The twin of `programs/threads.flan`. It is a mode of this program because it needs rayon.

use std::hint::black_box;
use std::sync::{Mutex, mpsc};
use std::thread;

use rayon::prelude::*;

static COUNTER: Mutex<i64> = Mutex::new(0);

fn escape_time(index: i64) -> i64 {
    let (a, b) = ((index % 1000) as f64 / 400.0 - 2.0, (index % 997) as f64 / 997.0);
    let (mut x, mut y, mut turns) = (0.0, 0.0, 0);
    while turns < 200 && x * x + y * y < 4.0 {
        (x, y) = (x * x - y * y + a, 2.0 * x * y + b);
        turns += 1;
    }
    turns
}

fn compute(n: i64) -> i64 {
    let mut times = vec![0; n as usize];
    times.par_iter_mut().enumerate().for_each(|(index, time)| *time = escape_time(index as i64));
    times.iter().sum()
}

fn count_up(threads: usize, n: i64) -> i64 {
    let counter = || black_box(&COUNTER).lock().expect("no thread panics");
    let work = || (0..n).for_each(|_| *counter() += 1);
    thread::scope(|scope| {
        (1..threads).for_each(|_| drop(scope.spawn(work)));
        work();
    });
    *counter()
}

fn stream(n: i64) -> i64 {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || (0..n).try_for_each(|i| sender.send(i)));
    receiver.iter().sum()
}

pub fn run(workload: &str, size: &str) {
    let n = size.parse().expect("a size is a number");
    let result = match workload {
        "parallel-for" => compute(n),
        "mutex" => count_up(1, n),
        "mutex-contended" => count_up(2, n),
        "channel" => stream(n),
        other => panic!("there is no workload {other}"),
    };
    println!("{result}");
}
