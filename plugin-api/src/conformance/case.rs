//! A case is IR text. Its directives are comments, each on a line of its own:
//!
//! | directive | meaning |
//! |---|---|
//! | `; run: @f(1, 2) == 3, 4` | calls an exported C function; `NaN` matches any NaN |
//! | `; run: @f() fails 1, 2` | it calls `flan.test.fail` with these first arguments |
//! | `; run: @f() faults` | it touches memory that it may not |
//! | `; run: @f() overflows` | it touches the stack's guard page, and nothing beyond |
//! | `; imports: sin` | the object still refers to this symbol |
//! | `; next object` | what follows is another module, linked with this one |
//! | `; next library` | what follows is loaded afterwards, and sees this one's exports |

use super::Failure;
use super::execute::Verdict;
use crate::Capabilities;
use crate::ir::{self, Convention, Function, Literal, Module, Op, Type};

pub(super) struct Case {
    pub(super) name: String,
    /// Generated text is large, so it is made only when the case is run.
    pub(super) text: Box<dyn Fn() -> String>,
    /// Whether to check that compiling it again gives the same bytes.
    pub(super) compile_twice: bool,
    /// A backend that lacks any of these is not given the case.
    pub(super) needs: Capabilities,
}

impl Case {
    pub(super) fn new(name: String, text: impl Fn() -> String + 'static) -> Self {
        Self { name, text: Box::new(text), compile_twice: false, needs: Capabilities::NONE }
    }
}

/// One module, with its directives.
pub(super) struct Unit<'a> {
    pub(super) module: Module,
    pub(super) imports: Vec<&'a str>,
    pub(super) runs: Vec<Run<'a>>,
}

pub(super) struct Run<'a> {
    /// The call, as written.
    pub(super) call: &'a str,
    /// What must come of it, as written.
    pub(super) expected_text: &'a str,
    /// An index into the module's functions.
    pub(super) function: usize,
    pub(super) arguments: Vec<Argument>,
    pub(super) expected: Expected,
}

#[derive(Clone, Copy)]
pub(super) enum Argument {
    Scalar(Literal),
    /// A `by_value` parameter that is given the number n gets the words n, n + 1, and so on.
    Words {
        first: u64,
        count: u64,
    },
}

pub(super) enum Expected {
    /// `None` stands for any NaN.
    Results(Vec<Option<u64>>),
    Fails(Vec<u64>),
    Faults,
    Overflows,
}

/// Whether a call gave the [`Expected::Results`].
pub(super) fn results_match(expected: &[Option<u64>], actual: &[Literal]) -> bool {
    let is_right = |(expected, actual): (&Option<u64>, &Literal)| {
        expected.map_or(actual.is_nan(), |bits| bits == actual.bits)
    };
    expected.len() == actual.len() && expected.iter().zip(actual).all(is_right)
}

/// Reads a case as a list of libraries, each a list of modules.
pub(super) fn parse(text: &str) -> Verdict<Vec<Vec<Unit<'_>>>> {
    text.split("\n; next library\n")
        .map(|library| library.split("\n; next object\n").map(parse_unit).collect())
        .collect::<Result<_, String>>()
        .map_err(|error| Failure::new("reading the case", "valid IR", error).showing(text))
}

fn parse_unit(text: &str) -> Result<Unit<'_>, String> {
    let module = ir::parse(text).map_err(|error| error.to_string())?;
    ir::verify(&module).map_err(|error| error.to_string())?;
    let directives = |name| text.lines().filter_map(move |line| line.trim().strip_prefix(name));
    let runs = directives("; run:")
        .map(|run| parse_run(&module, run.trim()).ok_or_else(|| format!("cannot read `{run}`")))
        .collect::<Result<_, _>>()?;
    let imports = directives("; imports:").flat_map(str::split_whitespace).collect();
    Ok(Unit { module, imports, runs })
}

fn parse_run<'a>(module: &Module, text: &'a str) -> Option<Run<'a>> {
    let (call, expectation) = text.split_at(text.find(')')? + 1);
    let (name, arguments) = call.strip_prefix('@')?.strip_suffix(')')?.split_once('(')?;
    let index = module.functions.iter().position(|it| module.symbol(it.symbol).name == name)?;
    let function = Some(&module.functions[index]).filter(|it| it.convention == Convention::C)?;
    let expected_text = expectation.trim_start_matches([' ', '=']);
    let expected = match expected_text {
        "faults" => Expected::Faults,
        "overflows" => Expected::Overflows,
        _ if let Some(arguments) = expected_text.strip_prefix("fails") => Expected::Fails(
            list(arguments)
                .map(|text| Some(Literal::parse(Type::I64, text)?.bits))
                .collect::<Option<_>>()?,
        ),
        _ if list(expected_text).count() != function.results.len() => return None,
        _ => Expected::Results(
            list(expected_text)
                .zip(&function.results)
                .map(|(text, &ty)| {
                    Some(Some(Literal::parse(ty, text)?.bits).filter(|_| text != "NaN"))
                })
                .collect::<Option<_>>()?,
        ),
    };
    let types = function.parameters().map(|parameter| function.ty(parameter));
    let bits: Vec<u64> = list(arguments)
        .zip(types.chain([Type::VOID]))
        .map(|(text, ty)| Some(Literal::parse(ty, text)?.bits))
        .collect::<Option<_>>()?;
    (bits.len() == function.parameters().len()).then(|| Run {
        call,
        expected_text,
        function: index,
        arguments: arguments_for(function, &bits),
        expected,
    })
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(super) fn arguments_for(function: &Function, bits: &[u64]) -> Vec<Argument> {
    let argument = |(parameter, &bits)| match function.op(parameter) {
        Op::Parameter { by_value: size @ 1.. } => {
            Argument::Words { first: bits, count: u64::from(size / 8) }
        }
        _ => Argument::Scalar(Literal { ty: function.ty(parameter), bits }),
    };
    function.parameters().zip(bits).map(argument).collect()
}
