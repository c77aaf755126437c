//! Warnings: what checks, and is surely not what was meant.
//!
//! Each kind first looks for suspects in a typed tree, which is one cheap walk. But a tree does not
//! show all that was written: a macro may drop or repeat its arguments, and `type-case` checks one
//! arm. So each suspect is then found in the definition's text, and is let off unless the text bears
//! it out. That also keeps warnings out of the code that macros make. In doubt, nothing is said.

mod accesses;
mod discarded;
mod growth;
mod locals;
mod private;
mod purity;
mod temporaries;

use std::cell::OnceCell;

use flan_syntax::{Bump, Diagnostic, Form, Hint, Position};
use rustc_hash::FxHashMap;

use super::Path;
use crate::checker::Checker;
use crate::tree::{Body, ExprKind, Instance, Node};
use crate::{DefId, DefKind, Definition, ModuleId, Program};

/// How many other functions the warnings for one definition may check again. It keeps the cost of a
/// redefinition in proportion to its size.
const MAX_CALLEES_READ: u32 = 16;

/// Finds the warnings of some definitions, while their program stays the same.
pub struct Reviewer<'p> {
    program: &'p Program,
    is_pure: FxHashMap<Instance, bool>,
    /// What a function does through its parameter with an index.
    loans: FxHashMap<(Instance, usize), Option<accesses::Loan>>,
    callees_left: u32,
    consulted: Vec<DefId>,
}

/// What was found in one instance of a definition.
pub struct Review {
    pub warnings: Vec<Diagnostic>,
    /// The functions whose bodies were read for it, and that this reviewer had not read before.
    pub consulted: Vec<DefId>,
}

/// The definition that is being reviewed.
struct Reviewed<'a> {
    program: &'a Program,
    definition: &'a Definition,
    body: &'a Body<'a>,
    arena: &'a Bump,
    root: OnceCell<Option<&'a Form<'a>>>,
}

impl Program {
    /// Whether a module is the user's to mend. A `std:` module is, when it is checked by itself.
    fn is_reviewed(&self, definition: &Definition) -> bool {
        definition.module == ModuleId::MAIN
            || (!definition.is_shipped() && self.is_always_checked(definition))
    }
}

impl<'p> Reviewer<'p> {
    pub fn new(program: &'p Program) -> Self {
        Self {
            program,
            is_pure: FxHashMap::default(),
            loans: FxHashMap::default(),
            callees_left: 0,
            consulted: Vec::new(),
        }
    }

    /// Looks through one checked instance of a definition. Most have nothing to tell.
    pub fn review(&mut self, definition: &Definition, body: &Body<'_>) -> Option<Review> {
        let program = self.program;
        let is_code = definition.kind != DefKind::Expression;
        if !is_code || definition.is_generated() || !program.is_reviewed(definition) {
            return None;
        }
        self.callees_left = MAX_CALLEES_READ;
        let (arena, mut warnings) = (Bump::new(), Vec::new());
        let reviewed = Reviewed { program, definition, body, arena: &arena, root: OnceCell::new() };
        discarded::find(self, &reviewed, &mut warnings);
        locals::find(self, &reviewed, &mut warnings);
        let consulted = std::mem::take(&mut self.consulted);
        (!warnings.is_empty() || !consulted.is_empty()).then_some(Review { warnings, consulted })
    }

    /// Looks at another function's body, if that can still be afforded.
    fn read<T>(
        &mut self,
        callee: Instance,
        look: impl FnOnce(&mut Self, &Body<'_>) -> T,
    ) -> Option<T> {
        self.callees_left = self.callees_left.checked_sub(1)?;
        self.consulted.push(callee.definition);
        let (program, arena) = (self.program, Bump::new());
        // A hint may itself read other functions, and so come back to this one.
        let checker =
            Checker::new(program, program.get(callee.definition)?, &arena).without_hints();
        Some(look(self, &checker.analyse(callee.arguments).body?))
    }
}

impl<'a> Reviewed<'a> {
    fn root(&self) -> Option<&'a Form<'a>> {
        *self.root.get_or_init(|| self.definition.written(self.arena))
    }

    fn written(&self, position: Position) -> Option<Path<'a>> {
        Path::to(self.root()?, position)
    }

    fn is_macro_call(&self, form: &Form<'_>) -> bool {
        let found = form.head().and_then(|name| self.program.resolve(self.definition.module, name));
        found.is_some_and(|found| found.kind == DefKind::Macro)
    }

    fn is_writable(&self, place: Node<'_>) -> bool {
        match place.root().kind {
            ExprKind::Local(local) => self.body.locals[local.index()].writable,
            _ => place.root().is_writable_outside_frame(self.program),
        }
    }
}

fn warning(within: &Definition, position: Position, message: String, hint: Hint) -> Diagnostic {
    let source = Some(within.source().clone());
    Diagnostic { source, ..Diagnostic::warning(position, message).with_hint(hint) }
}
