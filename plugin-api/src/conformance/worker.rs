//! Runs cases in a child process, which reports on each through a socket. After a failure the
//! child is replaced, since wrong code may have overwritten anything.

#![allow(unsafe_code)]

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use super::case::Case;
use super::execute::{self, Executor, Verdict};
use super::machine::Machine;
use super::{Failure, Progress, Report, support};
use crate::ir::Module;
use crate::panic::catch;
use crate::{Backend, Cpu, Options};

type Job<'a> = (&'a Case, Options);

/// A child that was forked while another thread held a lock may never start. The next one will.
const ATTEMPTS_TO_START: usize = 3;
const TIME_TO_START: Duration = Duration::from_secs(15);

pub(super) fn run_all(
    backend: &dyn Backend,
    jobs: &[Job<'_>],
    limit: Duration,
    watcher: &dyn Fn(Progress<'_>),
    report: &mut Report,
) {
    while report.cases < jobs.len() {
        let remaining = &jobs[report.cases..];
        let start = || Worker::start(backend, remaining);
        let mut worker = match (1..ATTEMPTS_TO_START).fold(start(), |it, _| it.or_else(|_| start()))
        {
            Ok(worker) => worker,
            Err(failure) => return report.failures.push(*failure),
        };
        for (case, options) in remaining {
            let (done, failed) = (report.cases, report.failures.len());
            watcher(Progress { case: &case.name, done, failed, total: jobs.len() });
            report.cases += 1;
            match worker.receive(limit) {
                Ok(checks) => report.checks += checks,
                Err(mut failure) => {
                    let mut level = String::from(if options.optimize { ", optimised" } else { "" });
                    if options.cpu != Cpu::default() {
                        level += &format!(", for {}", options.cpu);
                    }
                    failure.case = format!("{}{level}", case.name);
                    if failure.ir.is_empty() {
                        failure.ir = (case.text)();
                    }
                    report.failures.push(*failure);
                    break;
                }
            }
        }
    }
}

struct Worker {
    /// `None` once it has been waited for.
    process: Option<libc::pid_t>,
    socket: UnixStream,
}

impl Worker {
    fn start(backend: &dyn Backend, jobs: &[Job<'_>]) -> Verdict<Self> {
        let failed = |error| Failure::new("starting a process", "a process", error);
        let (socket, mut child_socket) = UnixStream::pair().map_err(failed)?;
        // SAFETY: the child never returns from here. It may find a lock held for ever, which the
        // parent sees as silence; glibc keeps `malloc` usable.
        match unsafe { libc::fork() } {
            ..0 => Err(failed(io::Error::last_os_error())),
            0 => {
                drop(socket);
                // SAFETY: these only make this process die with its parent, and dump no core.
                unsafe {
                    libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                    libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                }
                let failure = match catch(|| serve(backend, jobs, &mut child_socket)) {
                    Ok(served) => served.err(),
                    Err(panic) => Some(Failure::new("running the suite", "no panic", panic)),
                };
                if let Some(failure) = failure {
                    send(&mut child_socket, Err(failure));
                }
                // SAFETY: it ends the process without running the parent's exit handlers.
                unsafe { libc::_exit(0) }
            }
            process => {
                drop(child_socket);
                let mut worker = Self { process: Some(process), socket };
                worker.receive(TIME_TO_START).map(|_| worker)
            }
        }
    }

    fn receive(&mut self, limit: Duration) -> Verdict<usize> {
        let mut read = || -> io::Result<Verdict<usize>> {
            self.socket.set_read_timeout(Some(limit))?;
            let checks = read_text(&mut self.socket)?;
            if let Ok(checks) = checks.parse() {
                return Ok(Ok(checks));
            }
            let mut next = || read_text(&mut self.socket);
            Ok(Err(Failure::new(next()?, next()?, next()?).showing(next()?)))
        };
        read().unwrap_or_else(|error| {
            let status = self.stop();
            let actual = match error.kind() {
                ErrorKind::WouldBlock => format!("no answer in {limit:?}"),
                _ => format!("the process ended ({status})"),
            };
            Err(Failure::new("compiling and running", "that it finishes", actual))
        })
    }

    fn stop(&mut self) -> ExitStatus {
        let mut status = 0;
        if let Some(process) = self.process.take() {
            // SAFETY: it is our child and has not been waited for, so its id is not reused.
            unsafe {
                libc::kill(process, libc::SIGKILL);
                libc::waitpid(process, &mut status, 0);
            }
        }
        ExitStatus::from_raw(status)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The child's work. Its first message says that it has started.
fn serve(backend: &dyn Backend, jobs: &[Job<'_>], socket: &mut UnixStream) -> Verdict {
    let _support = support::load()?;
    execute::compile(backend, &Module::default(), Options::default())?;
    let machine = Machine::new().map_err(|error| Failure::new("mapping", "a stack", error))?;
    let mut executor = Executor { backend, machine };
    send(socket, Ok(0));
    for &(case, options) in jobs {
        send(socket, Ok(executor.execute(case, options)?));
    }
    Ok(())
}

/// Writes a count, or else an empty text and the parts of a failure.
fn send(socket: &mut UnixStream, verdict: Verdict<usize>) {
    let texts = match verdict {
        Ok(checks) => vec![checks.to_string()],
        Err(it) => vec![String::new(), it.action, it.expected, it.actual, it.ir],
    };
    let framed = texts.iter().map(|text| [&text.len().to_le_bytes(), text.as_bytes()].concat());
    // It fails only if the parent has stopped listening, and is about to end this process.
    let _ = socket.write_all(&framed.collect::<Vec<_>>().concat());
}

fn read_text(socket: &mut UnixStream) -> io::Result<String> {
    let mut length = [0; 8];
    socket.read_exact(&mut length)?;
    io::read_to_string(socket.take(u64::from_le_bytes(length)))
}
