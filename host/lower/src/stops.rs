//! Whether a function can be found stopped, which decides what a live build must add to it.

use flan_check::tree::{Binary, Callee, ExprKind, LoopKind, Node};

use crate::scalars::scalar_type;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stops {
    /// It ends at once and cannot fail, so it needs no frame record.
    Never,
    /// It may fail or loop, but cannot recurse, so it needs no poll on entry.
    Inside,
    #[default]
    Anywhere,
}

fn worst<'a>(nodes: impl IntoIterator<Item = Node<'a>>) -> Stops {
    let mut worst = Stops::Never;
    for node in nodes {
        worst = worst.max(stops(node));
        if worst == Stops::Anywhere {
            break;
        }
    }
    worst
}

fn of_operator(operator: Binary, right: Node<'_>) -> Stops {
    let divides = matches!(operator, Binary::Divide | Binary::Remainder) && !right.ty.is_float();
    let is_safe = !divides || matches!(right.kind, ExprKind::Bits(1..));
    if is_safe { Stops::Never } else { Stops::Inside }
}

pub(crate) fn stops(node: Node<'_>) -> Stops {
    use ExprKind as E;
    match node.kind {
        E::Zero
        | E::Bits(_)
        | E::Str(_)
        | E::Local(_)
        | E::Global(_)
        | E::Break(_)
        | E::Continue(_) => Stops::Never,
        E::Field(only, _)
        | E::Unary(_, only)
        | E::Convert(only)
        | E::Reinterpret(only)
        | E::Address(only)
        | E::Implicit(only)
        | E::Let(_, only)
        | E::Return(only) => stops(only),
        E::Set(place, value) => worst([place, value]),
        E::Block(all) | E::And(all) | E::Or(all) | E::Array(all) => worst(all.iter().copied()),
        E::Aggregate { fields, .. } => worst(fields.iter().map(|field| field.1)),
        E::If(arms, otherwise) => {
            worst(arms.iter().flat_map(|&(test, result)| [test, result]).chain([otherwise]))
        }
        E::Binary(operator, all) => {
            let operators = all[1..].iter().map(|right| of_operator(operator, right));
            operators.fold(worst(all.iter().copied()), Stops::max)
        }
        E::Combine(operator, place, value) => {
            of_operator(operator, value).max(worst([place, value]))
        }
        E::Compare(_, all) if scalar_type(all[0].ty).is_some() => worst(all.iter().copied()),

        E::Deref(only) | E::Len(only) => Stops::Inside.max(stops(only)),
        E::Index(sequence, index) => Stops::Inside.max(worst([sequence, index])),
        E::Compare(_, all) | E::Call(Callee::C { .. }, all) => {
            Stops::Inside.max(worst(all.iter().copied()))
        }
        E::Match(subject, arms) => {
            Stops::Inside.max(worst(arms.iter().map(|arm| arm.1).chain([subject])))
        }
        E::Loop(repeated) => Stops::Inside.max(stops(repeated.body)).max(match repeated.kind {
            LoopKind::While(only)
            | LoopKind::Each { sequence: only, .. }
            | LoopKind::Entries { map: only, .. } => stops(only),
            LoopKind::Range { from, to, step, .. } => worst([from, to].into_iter().chain(step)),
        }),
        _ => Stops::Anywhere,
    }
}
