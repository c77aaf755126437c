//! What `/proc` tells of a process.

use std::fs;

/// What a process holds.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    pub mappings: usize,
    pub descriptors: usize,
    /// All that is resident.
    pub megabytes: f64,
    /// The part of that which no file backs, and which the page cache therefore has no say in.
    pub anonymous_megabytes: f64,
}

impl Resources {
    pub fn of(pid: u32) -> Self {
        let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).expect("it is running");
        let status = read("status");
        let megabytes = |key: &str| {
            let figure = status.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"));
            let kibibytes = figure.and_then(|figure| figure.trim().parse::<f64>().ok());
            kibibytes.expect("a running process has that line") * 1024.0 / 1e6
        };
        Self {
            mappings: read("maps").lines().count(),
            descriptors: fs::read_dir(format!("/proc/{pid}/fd")).expect("it is running").count(),
            megabytes: megabytes("VmRSS:"),
            anonymous_megabytes: megabytes("RssAnon:"),
        }
    }
}

/// A zombie has ended, though its parent has not yet waited for it.
pub fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
