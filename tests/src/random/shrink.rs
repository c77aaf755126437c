//! Cuts a failing program down, one edit at a time. Every edit keeps it well typed.

use super::tree::{Expression, Kind, Name, Program};

/// The smallest program found for which `fails` still holds.
pub fn shrink(mut program: Program, mut fails: impl FnMut(&Program) -> bool) -> Program {
    loop {
        let mut changed = false;
        // Callers first: a function that is no longer called goes in one step.
        for function in (0..program.functions.len()).rev() {
            changed |= shrink_at(&mut program, function, &mut Vec::new(), false, &mut fails);
        }
        if !changed {
            return program;
        }
    }
}

fn node<'a>(program: &'a mut Program, function: usize, path: &[usize]) -> &'a mut Expression {
    path.iter()
        .fold(&mut program.functions[function].body, |parent, index| &mut parent.children[*index])
}

/// Shrinks the expression at `path`, then its children. One that must stay a place keeps its shape.
fn shrink_at(
    program: &mut Program,
    function: usize,
    path: &mut Vec<usize>,
    is_place: bool,
    fails: &mut impl FnMut(&Program) -> bool,
) -> bool {
    let mut changed = false;
    while !is_place && replace(program, function, path, fails) {
        changed = true;
    }
    let parent = node(program, function, path);
    let first_is_place =
        is_place || matches!(parent.kind, Kind::Assign(_) | Kind::Address | Kind::View(_));
    for index in 0..parent.children.len() {
        path.push(index);
        changed |= shrink_at(program, function, path, first_is_place && index == 0, fails);
        path.pop();
    }
    changed
}

/// Puts the first smaller expression that still fails at `path`, if there is one.
fn replace(
    program: &mut Program,
    function: usize,
    path: &[usize],
    fails: &mut impl FnMut(&Program) -> bool,
) -> bool {
    let original = node(program, function, path).clone();
    for candidate in smaller(&original) {
        *node(program, function, path) = candidate;
        if fails(program) {
            return true;
        }
    }
    *node(program, function, path) = original;
    false
}

/// What could stand in for an expression, boldest first.
fn smaller(expression: &Expression) -> Vec<Expression> {
    let Expression { of, kind, children } = expression;
    if of.is_reference() || matches!(kind, Kind::Zero) {
        return Vec::new();
    }
    let bound: Vec<Name> = match kind {
        Kind::Let(name)
        | Kind::For { name, .. }
        | Kind::Each(name)
        | Kind::While(name)
        | Kind::Any(name) => {
            vec![*name]
        }
        Kind::Match(arms) => arms.concat(),
        _ => Vec::new(),
    };
    let mut candidates = vec![Expression::zero(of.clone())];
    candidates.extend(
        children.iter().filter(|child| child.of == *of && !mentions(child, &bound)).cloned(),
    );
    if matches!(kind, Kind::Do) {
        candidates.extend((1..children.len()).map(|after| {
            let mut shorter = expression.clone();
            shorter.children.remove(after - 1);
            shorter
        }));
    }
    candidates
}

fn mentions(expression: &Expression, names: &[Name]) -> bool {
    let mut found = false;
    expression.walk(&mut |inner| {
        if let Kind::Variable(name) | Kind::Break(name) | Kind::Continue(name) = &inner.kind {
            found |= names.contains(name);
        }
    });
    found
}

#[cfg(test)]
mod tests {
    use super::super::{Case, evaluate};
    use super::*;

    /// A stand-in for a backend that shifts wrongly: the program must keep a `>>` that is reached.
    #[test]
    fn a_failure_shrinks_to_a_few_expressions() {
        let fails = |program: &Program| {
            let mut wrong = program.clone();
            wrong.functions.iter_mut().for_each(|function| turn_shifts(&mut function.body));
            evaluate::output(program)
                .is_some_and(|right| evaluate::output(&wrong).is_some_and(|wrong| wrong != right))
        };
        let size = |program: &Program| {
            let mut count = 0;
            program.functions.iter().for_each(|function| function.body.walk(&mut |_| count += 1));
            count
        };
        let program = (0..)
            .map(|seed| Case::from_seed(seed).program)
            .find(fails)
            .expect("some program shifts");
        let shrunk = shrink(program.clone(), fails);
        assert!(fails(&shrunk));
        assert!(
            size(&shrunk) * 5 < size(&program),
            "{} of {} are left",
            size(&shrunk),
            size(&program)
        );
    }

    fn turn_shifts(expression: &mut Expression) {
        if matches!(expression.kind, Kind::Operator(">>")) {
            expression.kind = Kind::Operator("<<");
        }
        expression.children.iter_mut().for_each(turn_shifts);
    }
}
