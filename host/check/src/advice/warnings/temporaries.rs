//! A call that changes a copy which has no name, as `(hurt (unwrap (get map key)))` does.

use flan_syntax::Diagnostic;

use super::accesses::Temporary;
use super::{Reviewed, Reviewer, warning};
use crate::advice::{entry_hint, head};
use crate::tree::{Callee, ExprKind, Node};
use crate::{DefKind, ModuleId, Program};

pub(super) fn is_unwrapping(program: &Program, value: Node<'_>) -> bool {
    let ExprKind::Call(Callee::Function(callee), _) = value.kind else { return false };
    let callee = program.definition(callee.definition);
    callee.module == ModuleId::PRELUDE && matches!(callee.name.text(), "unwrap" | "unwrap-or")
}

impl Reviewer<'_> {
    /// Whether `value` is a copy of what is kept elsewhere. What a function makes is there to be changed.
    pub(super) fn is_fetched(&mut self, value: Node<'_>) -> bool {
        let program = self.program;
        match value.root().kind {
            ExprKind::Block(&[.., last]) => self.is_fetched(last),
            ExprKind::Global(id) => program.definition(id).kind == DefKind::Variable,
            ExprKind::Deref(_) | ExprKind::Index(..) => true,
            ExprKind::Call(Callee::Function(callee), arguments) => {
                let definition = program.definition(callee.definition);
                match (definition.module, definition.name.text()) {
                    _ if is_unwrapping(program, value.root()) => self.is_fetched(arguments[0]),
                    (ModuleId::PRELUDE, name) => matches!(name, "get" | "first" | "last"),
                    // One that has an effect may take the value out of where it was kept.
                    _ => {
                        self.is_pure_function(callee)
                            && self.read(callee, |it, body| it.is_fetched(body.code.body))
                                == Some(true)
                    }
                }
            }
            _ => false,
        }
    }
}

pub(super) fn lost_write(
    reviewer: &mut Reviewer<'_>,
    code: &Reviewed<'_>,
    Temporary { callee, parameter, value }: Temporary<'_>,
) -> Option<Diagnostic> {
    if !(reviewer.loan(callee, parameter)?.has_unseen_write() && reviewer.is_fetched(value)) {
        return None;
    }
    let path = code.written(value.position)?.expression()?;
    let call = path.parent().filter(|call| !code.is_macro_call(call.form()))?;
    let hint = entry_hint(path.form())
        .unwrap_or_else(|| "pass the place itself, or get a pointer to it".into());
    let message =
        format!("this gives a copy, so what `{}` changes in it is lost", head(call.form()));
    Some(warning(code.definition, path.position(), message, hint))
}
