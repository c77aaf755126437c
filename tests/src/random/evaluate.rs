//! Walks a tree to find what its program prints.

use std::collections::HashMap;

use super::arithmetic;
use super::source::Names;
use super::tree::{Expression, Kind, Location, Name, Program, Type, Value};

/// How many expressions a program may evaluate.
const FUEL: usize = 100_000;
/// How deep its calls may go. Shrinking can take away a base case.
const DEPTH: usize = 20;

/// What the program prints; nothing if it runs too long, or leaves an error unhandled.
pub fn output(program: &Program) -> Option<String> {
    let mut machine = Machine {
        program,
        memory: Vec::new(),
        cells: HashMap::new(),
        output: String::new(),
        fuel: FUEL,
        depth: 0,
        handlers: Vec::new(),
        offers: 0,
    };
    for (name, initialiser) in program.globals.iter().enumerate() {
        let value = machine.evaluate(initialiser).ok()?;
        machine.bind(name, value);
    }
    machine.call(program.functions.len() - 1, Vec::new()).ok()?;
    Some(machine.output)
}

/// Why an expression gave no value.
enum Exit {
    Break(Name),
    Continue(Name),
    Return(Value),
    /// An error, as it prints, on its way to the `Try` at this place among the handlers.
    Caught(usize, String),
    Restart,
    Unhandled,
    OutOfFuel,
}

#[derive(Clone)]
enum Handler<'a> {
    Try,
    /// A `handler-bind`. Its body runs on the variables of the call that bound it.
    Bound {
        errors: bool,
        body: &'a Expression,
        cells: HashMap<Name, usize>,
    },
}

type Outcome<T = Value> = Result<T, Exit>;

struct Machine<'a> {
    program: &'a Program,
    memory: Vec<Value>,
    /// Each variable's cell in the running call. Names are unique, so scopes need no undoing.
    cells: HashMap<Name, usize>,
    output: String,
    fuel: usize,
    depth: usize,
    handlers: Vec<Handler<'a>>,
    /// How many restarts are on offer.
    offers: usize,
}

impl<'a> Machine<'a> {
    fn bind(&mut self, name: Name, value: Value) {
        self.cells.insert(name, self.memory.len());
        self.memory.push(value);
    }

    fn call(&mut self, function: usize, arguments: Vec<Value>) -> Outcome {
        if self.depth == DEPTH {
            return Err(Exit::OutOfFuel);
        }
        let (function, callers_cells) = (&self.program.functions[function], self.cells.clone());
        for ((name, _), value) in function.parameters.iter().zip(arguments) {
            self.bind(*name, value);
        }
        self.depth += 1;
        let outcome = self.evaluate(&function.body);
        self.depth -= 1;
        self.cells = callers_cells;
        match outcome {
            Err(Exit::Return(value)) => Ok(value),
            outcome => outcome,
        }
    }

    fn all(&mut self, expressions: &'a [Expression]) -> Outcome<Vec<Value>> {
        expressions.iter().map(|expression| self.evaluate(expression)).collect()
    }

    fn test(&mut self, expression: &'a Expression) -> Outcome<bool> {
        Ok(self.evaluate(expression)? == Value::Bool(true))
    }

    fn integer(&mut self, expression: &'a Expression) -> Outcome<i128> {
        match self.evaluate(expression)? {
            Value::Integer(value) => Ok(value),
            other => unreachable!("{other:?} is no integer"),
        }
    }

    fn evaluate(&mut self, expression: &'a Expression) -> Outcome {
        self.fuel = self.fuel.checked_sub(1).ok_or(Exit::OutOfFuel)?;
        let Expression { of, kind, children } = expression;
        Ok(match kind {
            Kind::Literal(value) => value.clone(),
            Kind::Zero => self.zero(of),
            Kind::Variable(_) | Kind::Field(_) | Kind::Index | Kind::Deref => {
                let place = self.operands(expression)?;
                let location = self.locate(place)?;
                self.at(&location).clone()
            }
            Kind::Address | Kind::View(_) => {
                let place = self.operands(&children[0])?;
                let location = self.locate(place)?;
                match kind {
                    Kind::View(range) => Value::Slice(location, range.clone()),
                    _ => Value::Pointer(location),
                }
            }
            Kind::Operator("and") => {
                Value::Bool(self.test(&children[0])? && self.test(&children[1])?)
            }
            Kind::Operator("or") => {
                Value::Bool(self.test(&children[0])? || self.test(&children[1])?)
            }
            Kind::Operator("len") => {
                let sequence = self.evaluate(&children[0])?;
                Value::Integer(length(&sequence) as i128)
            }
            Kind::Operator(operator) => {
                let operands = self.all(children)?;
                self.apply(operator, &operands, of)?
            }
            Kind::Cast => arithmetic::cast(&self.evaluate(&children[0])?, of),
            Kind::Construct => Value::Parts(self.all(children)?),
            Kind::Variant(tag) => Value::Variant(*tag, self.all(children)?),
            Kind::Call { function, .. } => {
                let arguments = self.all(children)?;
                self.call(*function, arguments)?
            }
            Kind::Assign(operator) => self.assign(*operator, &children[0], &children[1])?,
            Kind::Print => {
                let value = self.evaluate(&children[0])?;
                self.output += &(self.show(&value, &children[0].of) + "\n");
                Value::Unit
            }
            Kind::If => {
                let branch = if self.test(&children[0])? { 1 } else { 2 };
                self.evaluate(&children[branch])?
            }
            Kind::Do => self.all(children)?.pop().unwrap_or(Value::Unit),
            Kind::Let(name) => {
                let value = self.evaluate(&children[0])?;
                self.bind(*name, value);
                self.evaluate(&children[1])?
            }
            Kind::For { .. } | Kind::Each(_) | Kind::While(_) => self.run_loop(kind, children)?,
            Kind::Match(arms) => {
                let Value::Variant(tag, fields) = self.evaluate(&children[0])? else {
                    unreachable!("it is an enum")
                };
                for (name, value) in arms[tag].iter().zip(fields) {
                    self.bind(*name, value);
                }
                self.evaluate(&children[1 + tag])?
            }
            Kind::Switch(keys) => {
                let subject = self.integer(&children[0])?;
                self.evaluate(
                    &children
                        [1 + keys.iter().position(|key| *key == subject).unwrap_or(keys.len())],
                )?
            }
            Kind::Break(label) => return Err(Exit::Break(*label)),
            Kind::Continue(label) => return Err(Exit::Continue(*label)),
            Kind::Return => return Err(Exit::Return(self.evaluate(&children[0])?)),
            Kind::Raise => return Err(self.fail("(Raised {})".to_owned())),
            Kind::Defer => {
                let outcome = self.evaluate(&children[1]);
                self.evaluate(&children[0])?;
                outcome?
            }
            Kind::Try { reports } => match self.under(Handler::Try, &children[0]) {
                Err(Exit::Caught(place, error)) if place == self.handlers.len() => {
                    if *reports {
                        self.output += &(error + "\n");
                    }
                    self.evaluate(&children[1])?
                }
                outcome => outcome?,
            },
            Kind::Handle { errors } => {
                let (errors, cells) = (*errors, self.cells.clone());
                self.under(Handler::Bound { errors, body: &children[1], cells }, &children[0])?
            }
            Kind::Signal => self.signal(None)?,
            Kind::Offer => {
                self.offers += 1;
                let outcome = self.evaluate(&children[0]);
                self.offers -= 1;
                match outcome {
                    Err(Exit::Restart) => self.evaluate(&children[1])?,
                    outcome => outcome?,
                }
            }
            Kind::Restart if self.offers > 0 => return Err(Exit::Restart),
            Kind::Restart => return Err(self.fail("(BadRestart {:name \"skip\"})".to_owned())),
            Kind::Closure => self.evaluate(&children[0])?,
            Kind::Any(name) => {
                let Value::Slice(array, range) = self.evaluate(&children[0])? else {
                    unreachable!("it is a slice")
                };
                for index in range {
                    let element = part(self.at(&array), index).clone();
                    self.bind(*name, element);
                    if self.test(&children[1])? {
                        return Ok(Value::Bool(true));
                    }
                }
                Value::Bool(false)
            }
            Kind::Boundary => Value::Unit,
        })
    }

    fn apply(&mut self, operator: &str, operands: &[Value], of: &Type) -> Outcome {
        arithmetic::apply(operator, operands, of)
            .ok_or_else(|| self.fail("(DivideByZero {})".to_owned()))
    }

    fn under(&mut self, handler: Handler<'a>, body: &'a Expression) -> Outcome {
        self.handlers.push(handler);
        let outcome = self.evaluate(body);
        self.handlers.pop();
        outcome
    }

    fn fail(&mut self, error: String) -> Exit {
        self.signal(Some(error)).err().unwrap_or(Exit::Unhandled)
    }

    /// Offers an error, or a plain signal, to the handlers. Each runs with only those outside it.
    fn signal(&mut self, error: Option<String>) -> Outcome {
        for place in (0..self.handlers.len()).rev() {
            match (self.handlers[place].clone(), &error) {
                (Handler::Try, Some(error)) => return Err(Exit::Caught(place, error.clone())),
                (Handler::Bound { errors, body, cells }, _) if errors == error.is_some() => {
                    let inner = self.handlers.split_off(place);
                    let signallers_cells = std::mem::replace(&mut self.cells, cells);
                    let outcome = self.evaluate(body);
                    self.cells = signallers_cells;
                    self.handlers.extend(inner);
                    outcome?;
                }
                _ => {}
            }
        }
        Ok(Value::Unit)
    }

    fn run_loop(&mut self, kind: &Kind, children: &'a [Expression]) -> Outcome {
        match *kind {
            Kind::For { name, step } => {
                let (mut counter, end) = (self.integer(&children[0])?, self.integer(&children[1])?);
                while (end - counter) * step > 0 {
                    self.bind(name, Value::Integer(counter));
                    if !self.turn(name, &children[2])? {
                        break;
                    }
                    counter += step;
                }
            }
            Kind::Each(name) => {
                let Value::Slice(array, range) = self.evaluate(&children[0])? else {
                    unreachable!("it is a slice")
                };
                for index in range {
                    let element = part(self.at(&array), index).clone();
                    self.bind(name, element);
                    if !self.turn(name, &children[1])? {
                        break;
                    }
                }
            }
            Kind::While(label) => {
                while self.test(&children[0])? && self.turn(label, &children[1])? {}
            }
            _ => unreachable!("{kind:?} is no loop"),
        }
        Ok(Value::Unit)
    }

    /// Runs a loop's body once, and says whether the loop goes on.
    fn turn(&mut self, label: Name, body: &'a Expression) -> Outcome<bool> {
        match self.evaluate(body) {
            Err(Exit::Break(target)) if target == label => Ok(false),
            Err(Exit::Continue(target)) if target == label => Ok(true),
            outcome => outcome.map(|_| true),
        }
    }

    fn assign(
        &mut self,
        operator: Option<&str>,
        place: &'a Expression,
        value: &'a Expression,
    ) -> Outcome {
        let operands = self.operands(place)?;
        let mut value = self.evaluate(value)?;
        let location = self.locate(operands)?;
        if let Some(operator) = operator {
            let operands = [self.at(&location).clone(), value];
            value = self.apply(operator, &operands, &place.of)?;
        }
        *self.at(&location) = value;
        Ok(Value::Unit)
    }

    /// Evaluates a place's operands, and checks nothing yet: a root, and the indices to follow.
    /// What is not a place gets a cell of its own.
    fn operands(&mut self, place: &'a Expression) -> Outcome<(Location, Vec<i128>)> {
        let cell = match place.kind {
            Kind::Field(_) | Kind::Index => {
                let (root, mut steps) = self.operands(&place.children[0])?;
                steps.push(match place.kind {
                    Kind::Field(index) => index as i128,
                    _ => self.integer(&place.children[1])?,
                });
                return Ok((root, steps));
            }
            Kind::Deref => {
                let Value::Pointer(target) = self.evaluate(&place.children[0])? else {
                    unreachable!("it is a pointer")
                };
                return Ok((target, Vec::new()));
            }
            Kind::Variable(name) => self.cells[&name],
            _ => {
                let value = self.evaluate(place)?;
                self.memory.push(value);
                self.memory.len() - 1
            }
        };
        Ok((Location { cell, path: Vec::new() }, Vec::new()))
    }

    fn locate(&mut self, (mut location, steps): (Location, Vec<i128>)) -> Outcome<Location> {
        for step in steps {
            let count = length(self.at(&location));
            let mut index =
                usize::try_from(step).ok().filter(|index| *index < count).ok_or_else(|| {
                    self.fail(format!("(BoundsError {{:index {step} :len {count}}})"))
                })?;
            if let Value::Slice(array, range) = self.at(&location) {
                index += range.start;
                location = array.clone();
            }
            location.path.push(index);
        }
        Ok(location)
    }

    fn at(&mut self, location: &Location) -> &mut Value {
        location
            .path
            .iter()
            .fold(&mut self.memory[location.cell], |whole, index| part(whole, *index))
    }

    fn zero(&self, of: &Type) -> Value {
        let zeros = |types: &[Type]| types.iter().map(|field| self.zero(field)).collect();
        match of {
            Type::Unit => Value::Unit,
            Type::Bool => Value::Bool(false),
            Type::Integer { .. } => Value::Integer(0),
            Type::F32 => Value::F32(0.0),
            Type::F64 => Value::F64(0.0),
            Type::Struct(index) => Value::Parts(zeros(&self.program.structs[*index])),
            Type::Enum(index) => Value::Variant(0, zeros(&self.program.enums[*index][0])),
            Type::Array(element, count) => Value::Parts(vec![self.zero(element); *count]),
            Type::Pointer(_) | Type::Slice(_) => {
                unreachable!("references always point to something")
            }
        }
    }

    /// As `println` shows it.
    fn show(&self, value: &Value, of: &Type) -> String {
        let names = Names(self.program.seed);
        match (value, of) {
            (Value::Bool(value), _) => value.to_string(),
            (Value::Integer(value), _) => value.to_string(),
            (Value::F32(value), _) => format!("{value:?}"),
            (Value::F64(value), _) => format!("{value:?}"),
            (Value::Parts(parts), Type::Array(element, _)) => {
                format!(
                    "[{}]",
                    parts.iter().map(|part| self.show(part, element)).collect::<Vec<_>>().join(" ")
                )
            }
            (Value::Parts(parts), Type::Struct(index)) => {
                let fields = parts.iter().zip(&self.program.structs[*index]).enumerate();
                let fields: Vec<_> = fields
                    .map(|(index, (part, of))| format!(":f{index} {}", self.show(part, of)))
                    .collect();
                format!("({} {{{}}})", names.of_type(of), fields.join(" "))
            }
            (Value::Variant(tag, parts), _) if parts.is_empty() => {
                format!("{}.V{tag}", names.of_type(of))
            }
            (Value::Variant(tag, parts), Type::Enum(index)) => {
                let fields = parts.iter().zip(&self.program.enums[*index][*tag]);
                let fields: Vec<_> = fields.map(|(part, of)| self.show(part, of)).collect();
                format!("({}.V{tag} {})", names.of_type(of), fields.join(" "))
            }
            _ => unreachable!("{value:?} is never printed"),
        }
    }
}

fn length(sequence: &Value) -> usize {
    match sequence {
        Value::Parts(parts) => parts.len(),
        Value::Slice(_, range) => range.len(),
        other => unreachable!("{other:?} has no parts"),
    }
}

fn part(whole: &mut Value, index: usize) -> &mut Value {
    match whole {
        Value::Parts(parts) => &mut parts[index],
        other => unreachable!("{other:?} has no parts"),
    }
}
