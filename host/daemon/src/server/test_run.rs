//! `flan test`: the program is compiled once, and each test runs in a child process of its own. So no test
//! sees another's globals, and nothing that one does can end the run.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use flan_runtime::agent::{
    self, Command, Ending, Event, Manner, Problem, RequestId, Sighting, Stream, Task, TestResult,
    remote,
};
use flan_session::{Change, Compiler, Live, Request, TestChoice};
use flan_syntax::Report;

use super::child::{self, Child};
use super::{spawn, with_compiler_stack};
use crate::client::run_live_tests;
use crate::tally::Tally;
use crate::{describe, terminal};

const START: RequestId = 1;
const TEST: RequestId = 2;
const INTERRUPT: RequestId = 3;
/// How long a test that has run out of time is given to say where it is. One that is inside C never does.
const TIME_TO_HALT: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub struct TestArgs {
    /// The file whose tests, and whose imports' tests, are run. It needs no `main`. `--live` takes none
    #[arg(required_unless_present = "live")]
    file: Option<PathBuf>,
    /// Run only the tests whose names contain this
    #[arg(value_name = "FILTER")]
    wanted: Option<String>,
    /// The same as FILTER
    #[arg(long, value_name = "TEXT", conflicts_with = "wanted")]
    filter: Option<String>,
    /// Fail a test that leaks memory, rather than only report it
    #[arg(long)]
    deny_leaks: bool,
    /// Fail a test that runs for longer than this
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Run the tests of the live program, in that program
    #[arg(long, conflicts_with_all = ["wanted", "deny_leaks", "timeout"])]
    live: bool,
    /// The daemon's socket [default: the one in the nearest .flan-dev]
    #[arg(long, value_name = "PATH", requires = "live")]
    socket: Option<PathBuf>,
}

/// Exits 1 if any test fails.
pub fn test(args: TestArgs, compiler: impl FnOnce() -> Result<Compiler, Report>) -> ExitCode {
    let filter = args.wanted.clone().or(args.filter.clone()).unwrap_or_default();
    terminal::conclude(match &args.file {
        Some(file) if !args.live => {
            compiler().and_then(|compiler| run_all(compiler, file, filter, &args))
        }
        Some(word) if args.filter.is_some() || word.extension().is_some_and(|it| it == "flan") => {
            Err(Report::plain("`--live` takes no file: it runs the live program's tests"))
        }
        // With no file, the first word is the filter.
        Some(word) => run_live_tests(args.socket.as_deref(), word.to_string_lossy().into()),
        None => run_live_tests(args.socket.as_deref(), filter),
    })
}

fn run_all(
    compiler: Compiler,
    file: &Path,
    filter: String,
    args: &TestArgs,
) -> Result<ExitCode, Report> {
    let settings = agent::Settings { arguments: vec![file.into()], debug: compiler.debug() };
    let (program, tests) = with_compiler_stack(|| {
        let choice = TestChoice { filter, ..TestChoice::default() };
        let (mut live, program) = Live::start_for_tests(compiler.checking_memory(), file, &choice)?;
        Ok((program, live.stage(&[], Request::Tests(choice), false)?))
    })?;
    if !tests.warnings.messages.is_empty() {
        terminal::write_error(&(tests.warnings.render(terminal::has_colour()) + "\n"));
    }
    // It is the same for each test, and may be many megabytes.
    let (start, mut tally) = (encoded(START, &program, Manner::Print), Tally::default());
    for (index, test) in tests.tests.iter().enumerate() {
        let patience = Duration::from_secs(args.timeout.into());
        let mut result = Run::start(&settings, patience)?.test(&start, &tests, index)?;
        if args.deny_leaks && !result.leaks.is_empty() {
            result.failure.get_or_insert_with(|| Problem::new("Leak", "it leaks memory"));
        }
        terminal::write_output(&tally.count(test, &result));
    }
    terminal::write_output(&tally.summary());
    Ok(if tally.failed > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The command to apply a change, as a child reads it.
fn encoded(id: RequestId, change: &Change, manner: Manner) -> Vec<u8> {
    let change = agent::Change {
        definitions: change.definitions.clone(),
        expressions: change.expressions.clone(),
        types: change.types.clone(),
        broken_premises: change.broken_premises.clone(),
        capture: true,
        manner,
        ..agent::Change::default()
    };
    remote::encode(&Command::Task(id, Task::Apply(Box::new(change))))
}

/// One child, which ends when this is dropped.
struct Run {
    child: Child,
    events: Receiver<Event>,
    patience: Duration,
}

impl Drop for Run {
    fn drop(&mut self) {
        child::kill();
    }
}

impl Run {
    fn start(settings: &agent::Settings, patience: Duration) -> Result<Self, Report> {
        let child = Child::spawn(settings)?;
        let socket = child.socket.clone();
        let (sender, events) = mpsc::channel();
        spawn("flan-child", move || {
            let mut input = BufReader::new(&*socket);
            while let Some(events) = remote::receive::<Vec<Event>>(&mut input) {
                events.into_iter().for_each(|event| _ = sender.send(event));
            }
        })?;
        Ok(Self { child, events, patience })
    }

    /// It is an error if the program's own initialisers fail, since every test would.
    fn test(&self, start: &[u8], tests: &Change, index: usize) -> Result<TestResult, Report> {
        // What the initialisers print is the same for every test, so it is shown only if they fail.
        let mut printed = String::new();
        if let Err(problem) = self.apply(start, |_, text| printed += text) {
            terminal::write_output(&printed);
            let why = describe::problem(&problem);
            return Err(Report::plain(format!(
                "the program's globals cannot be initialised: {why}"
            )));
        }
        let manner = Manner::Test { chosen: vec![index], globals: tests.globals.clone() };
        let mut is_mid_line = false;
        let result = self.apply(&encoded(TEST, tests, manner), |stream, text| match stream {
            Stream::Out => {
                is_mid_line = !text.ends_with('\n');
                terminal::write_output(text);
            }
            Stream::Err => terminal::write_error(text),
        });
        terminal::write_output(if is_mid_line { "\n" } else { "" });
        let failed = |problem| TestResult { index, failure: Some(problem), leaks: Vec::new() };
        Ok(result.map_or_else(failed, |result| result.expect("a test that has run is reported")))
    }

    /// Has the child apply an [`encoded`] change, and waits until it has.
    fn apply(
        &self,
        command: &[u8],
        mut print: impl FnMut(Stream, &str),
    ) -> Result<Option<TestResult>, Problem> {
        self.child.socket.send(command);
        let (deadline, mut result) = (Instant::now() + self.patience, None);
        loop {
            match self.next_event(deadline)? {
                Event::Output(_, stream, text) => print(stream, &text),
                Event::NeedInput(_) => self.child.send(&Command::Input(Vec::new())),
                Event::Seen(_, sighting) => {
                    if let Sighting::Tested(tested) = *sighting {
                        result = Some(tested);
                    }
                }
                // An initialiser has failed, or another thread has.
                Event::Stopped(stop) => return Err(stop.problem),
                Event::Finished(_, Ending::Done, _) => return Ok(result),
                Event::Finished(_, Ending::Failed(problem), _) => return Err(problem),
                Event::Finished(..) => return Err(Problem::new("Interrupted", "it was unwound")),
                _ => {}
            }
        }
    }

    fn event_before(&self, deadline: Instant) -> Result<Event, RecvTimeoutError> {
        let left = deadline.checked_duration_since(Instant::now()).ok_or(RecvTimeoutError::Timeout);
        self.events.recv_timeout(left?)
    }

    /// Interrupts the child, to learn where it is.
    fn timed_out(&self) -> Problem {
        let seconds = self.patience.as_secs();
        let why = format!("it was still running after {seconds} s; see --timeout");
        let mut problem = Problem::new("Timeout", why);
        self.child.send(&Command::Interrupt(INTERRUPT));
        let deadline = Instant::now() + TIME_TO_HALT;
        while let Ok(event) = self.event_before(deadline) {
            match event {
                Event::Seen(_, ref sighting) if let Sighting::Halted(at) = &**sighting => {
                    (problem.place, problem.backtrace) = (at.place.clone(), at.backtrace.clone());
                    problem.omitted_frames = at.omitted_frames;
                }
                // Its other threads stop in the break loop.
                Event::Stopped(stop) => {
                    for thread in stop.threads.iter().filter(|it| it.frame.is_some()) {
                        let (number, what) = (thread.number, describe::thread(thread));
                        problem.message += &format!("\n  thread {number}: {what}");
                    }
                    break;
                }
                _ => {}
            }
        }
        problem
    }

    fn next_event(&self, deadline: Instant) -> Result<Event, Problem> {
        self.event_before(deadline).map_err(|error| match error {
            RecvTimeoutError::Timeout => self.timed_out(),
            RecvTimeoutError::Disconnected => Problem::new(
                "ProgramDied",
                child::kill()
                    .map(|status| child::describe_death("the program's process", status))
                    .unwrap_or_default(),
            ),
        })
    }
}
