//! Top-level forms that are not definitions: macro calls that generate some, and expressions.

use std::sync::Arc;

use flan_runtime::abi::{hash_step, type_id};
use flan_syntax::{Bump, Diagnostic, Form, Name, OwnedForm, outline};
use rustc_hash::{FxHashMap, FxHashSet};

use super::declare::Pending;
use super::definition::FormId;
use super::gensyms::with_lasting_names;
use super::{
    Batch, DefId, DefKind, Definition, Dependency, Generated, Importer, Mode, ModuleId, Origin,
    Program,
};
use crate::advice::{closest, did_you_mean, for_top_level};
use crate::checker::{Checked, Checker};

/// How often one batch may expand a call again. Only calls that redefine each other's macros need
/// more than a few times.
const MAX_REPEATS: u32 = 64;

/// What a batch knows of top-level macro calls.
#[derive(Default)]
pub(super) struct Calls {
    /// Those in the declared text, each with its index in [`Batch::forms`].
    sent: FxHashMap<FormId, usize>,
    /// Those whose macro has changed.
    stale: FxHashMap<FormId, Stale>,
    /// How often each has been expanded again.
    repeats: FxHashMap<FormId, u32>,
    /// For each form of the sources that have needed it, how many before it have the same text.
    twins: FxHashMap<FormId, u64>,
}

struct Stale {
    module: ModuleId,
    origin: Origin,
    /// What it had defined, which has been deleted.
    retracted: Vec<DefId>,
}

impl Calls {
    /// Whether `origin` is a call from an earlier change that is being expanded again.
    pub(super) fn is_earlier(&self, origin: &Origin) -> bool {
        self.repeats.contains_key(&origin.identity()) && !self.sent.contains_key(&origin.identity())
    }

    /// A hash that tells a call from every other in its module, and stays the same when the call moves.
    fn seed(&mut self, origin: &Origin) -> u64 {
        if let Some(seed) = origin.generated.as_ref().and_then(|generated| generated.seed) {
            return seed;
        }
        let (identity, text) = (origin.identity(), &origin.source.text);
        if !self.twins.contains_key(&identity) {
            let mut counts = FxHashMap::<&str, u64>::default();
            for extent in outline(&origin.source, &mut Vec::new()) {
                let count = counts.entry(&text[extent.range()]).or_default();
                self.twins.insert((identity.0, extent.start), *count);
                *count += 1;
            }
        }
        hash_step(type_id(&text[origin.extent.range()]), self.twins[&identity])
    }
}

/// The forms that a pending one stands for, or `None` if it holds no definition.
type Expanded = Result<Option<Vec<Part>>, Vec<Diagnostic>>;

enum Part {
    Form(Pending),
    /// A call gave no forms. A stand-in of this name remembers it, in case its macro changes.
    Nothing(Pending, Name),
}

impl Program {
    /// Follows the changes in a batch, and expands top-level macro calls, until nothing is left to
    /// do. One call may need what another generates, so a failure counts only then.
    pub(super) fn settle(&mut self, batch: &mut Batch, importer: &dyn Importer) {
        let unexpanded = loop {
            self.invalidate(batch);
            let Some(unexpanded) = self.expand_pending(batch, importer) else { continue };
            // Stale calls wait until now, since the text that was sent may replace one. Moves are sought
            // in the same turn as modules are dropped, hence the `|`.
            let goes_on = self.queue_stale_calls(batch)
                || self.drop_unimported(batch) | self.adopt_moves(batch, importer)
                || self.verify_deleted(batch)
                || self.follow_openings(batch);
            if !goes_on {
                break unexpanded;
            }
        };
        for (entry, errors) in std::mem::take(&mut batch.pending).into_iter().zip(unexpanded) {
            match errors {
                Some(errors) => batch.errors.extend(errors),
                None => self.leave_expression(entry, batch),
            }
        }
        let is_dropped = |file| self.module_of(file).is_some() && !self.is_in_use(file);
        batch.errors.retain(|error| !is_dropped(error.position.file()));
        // A call that was expanded again has listed its definitions again.
        for &form in batch.calls.sent.values() {
            let mut seen = FxHashSet::default();
            batch.forms[form].definitions.retain(|id| batch.sent.contains(id) && seen.insert(*id));
        }
    }

    /// Expands each pending form once. If none holds a definition they all stay pending, and this
    /// gives the errors of each.
    fn expand_pending(
        &mut self,
        batch: &mut Batch,
        importer: &dyn Importer,
    ) -> Option<Vec<Option<Vec<Diagnostic>>>> {
        let pending = std::mem::take(&mut batch.pending);
        let results: Vec<_> =
            pending.iter().map(|entry| self.expand_entry(entry, &mut batch.calls)).collect();
        if results.iter().all(|result| !matches!(result, Ok(Some(_)))) {
            batch.pending = pending;
            return Some(results.into_iter().map(Result::err).collect());
        }
        for (entry, result) in pending.into_iter().zip(results) {
            let Ok(Some(parts)) = result else {
                batch.pending.push(entry);
                continue;
            };
            batch.calls.sent.extend(entry.form.map(|form| (entry.origin.identity(), form)));
            for part in parts {
                match part {
                    Part::Form(part) => self.enter(part, &Bump::new(), batch, importer),
                    Part::Nothing(part, name) => {
                        let (id, origin) =
                            (self.number(part.module, name, false), part.origin.clone());
                        let stand_in =
                            Definition::new(id, part.module, name, DefKind::Expression, origin);
                        self.insert(stand_in, &Pending { form: None, ..part }, batch);
                    }
                }
            }
        }
        None
    }

    /// Deletes a generated definition, so that its call is expanded again.
    pub(super) fn retract(&mut self, id: DefId, batch: &mut Batch) {
        let Definition { module, origin, .. } = self.definition(id);
        let stale = batch.calls.stale.entry(origin.identity()).or_insert_with(|| Stale {
            module: *module,
            origin: Origin { generated: None, ..origin.clone() },
            retracted: Vec::new(),
        });
        stale.retracted.push(id);
        self.delete(id, batch);
    }

    /// Queues each call whose macro has changed. Returns whether there was one.
    fn queue_stale_calls(&self, batch: &mut Batch) -> bool {
        let mut stale = std::mem::take(&mut batch.calls.stale);
        stale.retain(|_, Stale { module, origin, retracted }| {
            let is_superseded = |&id: &DefId| {
                self.get(id).is_some_and(|now| !Arc::ptr_eq(now.source(), &origin.source))
            };
            self.module(*module).identity.is_loaded && !retracted.iter().all(is_superseded)
        });
        batch.pending.retain(|entry| !stale.contains_key(&entry.origin.identity()));
        let mut stale: Vec<_> = stale.into_values().collect();
        stale.sort_unstable_by_key(|call| call.retracted[0]);
        let is_any = !stale.is_empty();
        for Stale { module, origin, .. } in stale {
            let repeats = batch.calls.repeats.entry(origin.identity()).or_default();
            *repeats += 1;
            if *repeats > MAX_REPEATS {
                let message = "what this macro call defines keeps changing what it expands to";
                let error = Diagnostic::new(origin.extent.position, message)
                    .with_hint("give its definitions names that its macro does not use");
                batch.errors.push(Diagnostic { source: Some(origin.source), ..error });
                continue;
            }
            let form = batch.calls.sent.get(&origin.identity()).copied();
            batch.pending.push(Pending { module, origin, form, generators: Vec::new() });
        }
        is_any
    }

    fn expand_entry(&self, entry: &Pending, calls: &mut Calls) -> Expanded {
        let (arena, definition) = (Bump::new(), entry.as_expression());
        let mut checker = Checker::new(self, &definition, &arena);
        let mut forms = Vec::new();
        let spliced = checker.read().and_then(|form| checker.splice(form, &mut forms));
        if spliced.is_err() {
            return Err(checker.errors);
        }
        if !forms.is_empty() && !forms.iter().any(|form| is_declaration(form)) {
            return Ok(None);
        }
        let (origin, position) = (&entry.origin, entry.origin.extent.position);
        let renamed = with_lasting_names(&forms, || calls.seed(origin), position, &arena);
        let forms = renamed.unwrap_or(forms);

        // A form that is left may call a macro that a sibling defines. It looks that up again itself.
        let left = forms.iter().filter(|form| !is_declaration(form));
        let heads: FxHashSet<_> = left.filter_map(|form| form.head()).collect();
        let looked_up = checker.dependencies.iter().filter(|((_, name), _)| !heads.contains(name));
        let generators = looked_up.map(|&(key, _)| ((key, Dependency::Generator), self.generation));
        let generators: Vec<_> = generators.chain(entry.generators.iter().copied()).collect();

        let (expansions, pass) =
            (checker.all_expansions(), origin.pass().unwrap_or(self.generation));
        let part = |form: &Form<'_>, seed| {
            let (form, expansions) = (OwnedForm::new(form), expansions.clone());
            let generated = Some(Arc::new(Generated { form, expansions, pass, seed }));
            let origin = Origin { generated, ..origin.clone() };
            Pending { origin, generators: generators.clone(), ..*entry }
        };
        if forms.is_empty() && self.mode == Mode::Live {
            let name = Name::new(&format!("call {:016x}", calls.seed(origin)));
            let empty = Form { span: position.into(), kind: flan_syntax::Kind::List(&[]) };
            return Ok(Some(vec![Part::Nothing(part(&empty, None), name)]));
        }
        let parts = forms.into_iter().zip(1..).map(|(form, index)| {
            let seed = (!is_declaration(form)).then(|| hash_step(calls.seed(origin), index));
            Part::Form(part(form, seed))
        });
        Ok(Some(parts.collect()))
    }

    fn leave_expression(&self, entry: Pending, batch: &mut Batch) {
        let expression = entry.as_expression();
        match entry.form {
            Some(form) if self.mode == Mode::Live => match self.with_reinitialising(expression) {
                Ok(expression) => batch.forms[form].expressions.push(expression),
                Err(error) => batch.errors.push(*error),
            },
            // It ran when its call was sent.
            None if expression.is_generated() && !self.is_from_file(&expression) => {}
            _ => batch.errors.push(self.not_a_definition(&expression)),
        }
    }

    /// The error for an expression in a file.
    pub fn not_a_definition(&self, expression: &Definition) -> Diagnostic {
        let arena = Bump::new();
        let mut checker = Checker::new(self, expression, &arena);
        if let Ok(form) = checker.read() {
            let head = form.head();
            let heads = [
                "defn",
                "defmacro",
                "defvar",
                "defconst",
                "defstruct",
                "defenum",
                "deftype",
                "defextern",
            ];
            let meant = || Some(did_you_mean(head?, closest(head?.text(), heads)?));
            let mut hint = for_top_level(form)
                .or_else(meant)
                .unwrap_or_else(|| "move it into a function, such as (defn main [] () ...)".into());
            hint.fixes.retain(|_| !expression.is_generated());
            checker.error(form.span, "only definitions can be at the top level of a file", hint);
        }
        checker.errors.remove(0)
    }
}

pub(crate) fn is_never_a_macro_call(form: &Form<'_>) -> bool {
    is_declaration(form) && !form.head().is_some_and(DefKind::can_be_hidden)
}

fn is_declaration(form: &Form<'_>) -> bool {
    form.head().is_some_and(|head| {
        DefKind::of_head(head).is_some() || matches!(head.text(), "import" | "import-c" | "link")
    })
}

impl<'a> Checker<'a> {
    /// Expands a top-level form and flattens each `do`.
    fn splice(&mut self, form: &'a Form<'a>, into: &mut Vec<&'a Form<'a>>) -> Checked<()> {
        let form = if is_never_a_macro_call(form) { form } else { self.expanded(form)? };
        match form.list() {
            Some([head, parts @ ..]) if head.is_symbol("do") => self.nested(form.span, |checker| {
                parts.iter().try_for_each(|part| checker.splice(part, into))
            }),
            _ => {
                into.push(form);
                Ok(())
            }
        }
    }
}
