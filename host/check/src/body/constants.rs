//! Where checking needs a value at compile time. The [`Evaluator`] works it out.

use flan_syntax::Form;

use super::Want;
use crate::checker::{Checked, Checker};
use crate::constant::{Evaluator, Unevaluated};
use crate::program::Dependency;
use crate::tree::Node;
use crate::{Constant, DefId, DefKind};

impl<'a> Checker<'a> {
    /// The value of a checked expression, if it is known without running anything.
    pub(crate) fn evaluate(&mut self, node: Node<'a>) -> Checked<Option<Constant>> {
        if !self.errors.is_empty() {
            return Err(self.already_reported());
        }
        self.evaluating(|evaluator| evaluator.constant(node))
    }

    pub(crate) fn constant_integer(&mut self, form: &'a Form<'a>, what: &str) -> Checked<i128> {
        let node = self.infer(form, Want::Any)?;
        if let Some(integer) = node.ty.integer()
            && let Some(bits) = self.evaluating(|evaluator| evaluator.bits(node))?
        {
            return Ok(integer.value(bits));
        }
        let hint = "use integer literals, `defconst` names, `size-of` and arithmetic on them";
        Err(self.error(form.span, format!("{what} must be a constant integer"), hint))
    }

    /// The value of a `defconst`, if it is known without running anything.
    pub(super) fn value_of(&mut self, id: DefId) -> Checked<Option<&'a Constant>> {
        let definition = self.program.definition(id);
        if definition.kind != DefKind::Constant {
            return Ok(None);
        }
        self.depend((definition.module, definition.name), Dependency::Value);
        self.program.value(definition).map_err(|errors| self.inherit(&errors))
    }

    fn evaluating<T>(
        &mut self,
        evaluate: impl FnOnce(&mut Evaluator<'_, 'a>) -> Result<T, Unevaluated>,
    ) -> Checked<Option<T>> {
        let value = evaluate(&mut Evaluator { value_of: &mut |id| self.value_of(id) });
        match value {
            Ok(value) => Ok(Some(value)),
            Err(Unevaluated::Dynamic) => Ok(None),
            Err(Unevaluated::Invalid) => Err(self.already_reported()),
            Err(Unevaluated::Failed(reported)) => Err(reported),
        }
    }
}
