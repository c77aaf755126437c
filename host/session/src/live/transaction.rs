//! Builds the modules for one change: its definitions with all that they outdate, and its
//! expressions.

use flan_check::tree::Instance;
use flan_check::{Batch, Declaration, DefId, DefKind, Definition, ModuleId, Type};
use flan_lower::{
    Calls, Deferred, Effort, Inlinees, Installation, Key, LiveTarget, Lowering, Scratch, Target,
};
use flan_plugin_api::Output;
use flan_plugin_api::ir::SymbolId;
use flan_syntax::{Bump, Diagnostic, FileId, Position, Report};
use rustc_hash::FxHashSet;

use super::installed::{Code, Global, Role, Update};
use super::reload::{MANIFEST, Manifest};
use super::stale::holds_pointer;
use super::stored::{Revival, is_same_signature};
use super::waiting::may_wait;
use super::{Change, Live, Sent};
use crate::Timings;
use crate::back::Plan;
use crate::batch::main_of;
use crate::cut::Cut;
use crate::front::{Front, Item, Route};
use crate::libraries::link_shared;

pub(super) struct Transaction {
    pub batch: Batch,
    pub timings: Timings,
    /// Functions that are rebuilt only because their text has moved within its file.
    pub moved: FxHashSet<DefId>,
    /// Those that are rebuilt only to be fast again. They count as moved too.
    pub refreshed: FxHashSet<DefId>,
    /// Whether the change is only for the sake of those.
    pub is_refresh: bool,
    /// The new places of definitions that the change does not send.
    pub anchors: Vec<(DefId, Position)>,
    /// For a `flan reload` module, what to put in it.
    pub manifest: Option<Manifest>,
    /// Whether only its effect on [`Installed`](super::installed::Installed) is wanted, and no code.
    pub plan_only: bool,
    /// Absent until the change is found to leave stored Fns behind.
    pub revival: Option<Revival>,
    /// What its expressions add to the call graph.
    pub evaluated: Calls,
}

impl Transaction {
    pub fn new(batch: Batch, timings: Timings) -> Self {
        Self {
            batch,
            timings,
            moved: FxHashSet::default(),
            refreshed: FxHashSet::default(),
            is_refresh: false,
            anchors: Vec::new(),
            manifest: None,
            plan_only: false,
            revival: None,
            evaluated: Calls::default(),
        }
    }
}

type Compiled<T> = Result<T, Vec<Diagnostic>>;

/// What is lowered but not yet compiled.
struct Unit<'l> {
    lowering: Lowering<'l>,
    roots: Vec<SymbolId>,
}

impl Live {
    pub(super) fn transact(&mut self, mut transaction: Transaction) -> Result<Change, Report> {
        // `main` must not run before its globals have their values.
        let unfinished = self.installed.uninitialised.iter().filter(|_| self.restarts_main);
        let is_global =
            |id: &&DefId| self.program.get(**id).is_some_and(|found| found.kind.is_global());
        transaction.batch.outdated.extend(unfinished.filter(is_global));
        if self.installed.resident.is_some() {
            self.installed.stage_deletions(&self.program);
            transaction.batch.outdated.extend(self.generics_behind_entries());
        }
        self.defers = self.may_defer(&transaction);
        self.add_refreshed(&mut transaction);
        // Code from `flan reload` may be given to a program whose other functions differ.
        self.may_assume = transaction.manifest.is_none();
        self.refreshed.clone_from(&transaction.refreshed);
        transaction.batch.outdated.retain(|&id| !self.awaits_demand(id));
        self.evict_moving_variables();
        self.note_forwarded_types();
        let built = self.build_with_stored_fns(&mut transaction);
        if built.is_err() && transaction.is_refresh {
            self.give_up_refreshing(&transaction);
        }
        let (change, update) = built.map_err(|errors| self.program.report(errors))?;
        self.staged = Some(update);
        let warnings = self.program.report(transaction.batch.warnings);
        Ok(Change { timings: transaction.timings.phases, warnings, ..change })
    }

    /// Whether a definition is a test, or is a header's or an untested one that nothing has used yet.
    fn awaits_demand(&self, id: DefId) -> bool {
        (self.program.is_on_demand(self.program.definition(id)) || self.untested.contains(&id))
            && !self.installed.keys.contains_key(&id)
            && !self.installed.variables.contains_key(&id)
    }

    pub(super) fn lowering(&self) -> Lowering<'_> {
        let live = LiveTarget {
            resident: self.installed.resident.as_ref(),
            fingerprints: &self.fingerprints,
            forwarded: &self.installed.types.forwarded,
            may_assume: self.may_assume,
            refreshed: &self.refreshed,
        };
        Lowering::new(&self.program, Target::Live(live), self.compiler.options.bounds_checks)
            .checking_memory(self.compiler.options.check_memory)
            .for_debugger(self.compiler.options.debug)
            .with_effort(if self.defers {
                Effort::Deferring(Deferred::default())
            } else {
                Effort::Full
            })
            .after_calls(&self.installed.call_graph.calls)
            .with_waiters(self.installed.call_graph.waiters.clone())
    }

    pub(super) fn build(
        &self,
        transaction: &mut Transaction,
        libraries: Compiled<flan_linker::Libraries>,
    ) -> Compiled<(Change, Update)> {
        let program = &self.program;
        let files: Vec<FileId> = program.files().skip(self.installed.known_files).collect();
        let mut update =
            Update { is_program: self.installed.resident.is_none(), ..Update::default() };
        let mut change = Change { forms: self.sent_forms(&transaction.batch), ..Change::default() };
        let mut errors = std::mem::take(&mut transaction.batch.errors);

        let (mut expressions, needed) =
            self.expressions(transaction, &files, &mut errors, &mut change, &mut update);
        let mut definitions =
            self.definitions(transaction, &needed, &files, errors, &mut change, &mut update)?;
        let libraries = if self.has_host { libraries?.with_rest_from_host() } else { libraries? };
        let units = definitions.iter_mut().chain(&mut expressions);
        let mut lowerings = Vec::from_iter(units.map(|unit| &mut unit.lowering));
        update.guarded = self.installed.guarded.revised(transaction, &mut lowerings);
        change.leaves_slow_code = self.installed.guarded.has_slow_code_after(&update.guarded);
        if !update.is_program {
            change.broken_premises =
                update.guarded.broken.iter().map(|premise| premise.0).collect();
        }
        let first = transaction.batch.forms.iter().flat_map(|form| &form.expressions).next();
        let place = first
            .or_else(|| program.get(*transaction.batch.outdated.first()?))
            .map_or(Position::NONE, Definition::start);
        let has_module = definitions.is_some() || expressions.is_some();
        update.known_files = self.installed.known_files + if has_module { files.len() } else { 0 };
        let has_code = !transaction.plan_only && !transaction.must_revive(&change);
        for (unit, image) in
            [(definitions, &mut change.definitions), (expressions, &mut change.expressions)]
        {
            let Some(Unit { mut lowering, roots }) = unit else { continue };
            update.folded.extend(lowering.folded_constants());
            update.types.note(&lowering);
            if has_code {
                let timings = &mut transaction.timings;
                let progress = timings.progress.clone();
                let plan = timings
                    .time("optimize", || Plan::new(&mut lowering, &roots, Cut::BySize, &progress));
                let objects = self.compiler.compile(plan, Output::OBJECT, place, timings)?;
                *image = Some(timings.time("link", || link_shared(program, &objects, &libraries))?);
            }
        }
        change.notes.append(&mut update.notes);
        change.types = self.describe_types(&mut update);
        Ok((change, update))
    }

    fn sent_forms(&self, batch: &Batch) -> Vec<Sent> {
        let (mut forms, mut thunks) = (Vec::new(), 0..);
        for form in &batch.forms {
            let names: Vec<_> = form
                .definitions
                .iter()
                .filter_map(|&id| Some(self.program.get(id)?.written_name()))
                .collect();
            if !names.is_empty() || form.expressions.is_empty() {
                forms.push(Sent::Definition(if names.is_empty() {
                    "()".into()
                } else {
                    names.join(" ")
                }));
            }
            forms.extend(thunks.by_ref().take(form.expressions.len()).map(Sent::Expression));
        }
        forms
    }

    /// Where an instance's code or storage has to come from. `lasting` is the answer for one that the
    /// program lacks and must keep, which an expression's own module cannot hold.
    fn route(&self, instance: Instance, rebuilt: &FxHashSet<DefId>, lasting: Route) -> Route {
        let (definition, installed) =
            (self.program.definition(instance.definition), &self.installed);
        let is_installed = match (definition.module, definition.kind) {
            // Each module has its own copies of the prelude's functions.
            (ModuleId::PRELUDE, DefKind::Function) => return Route::Build,
            (ModuleId::PRELUDE, _) => {
                installed.variables.contains_key(&definition.id)
                    || installed.prelude_constants.contains(&definition.id)
            }
            _ if self.awaits_demand(definition.id) => false,
            _ => {
                instance.arguments.is_empty()
                    || (installed.has_instance(instance) && !rebuilt.contains(&definition.id))
            }
        };
        if is_installed { Route::Have } else { lasting }
    }

    /// Lowers the expressions. Also returns what they need the definitions' module to hold.
    fn expressions(
        &self,
        transaction: &mut Transaction,
        files: &[FileId],
        errors: &mut Vec<Diagnostic>,
        change: &mut Change,
        update: &mut Update,
    ) -> (Option<Unit<'_>>, Vec<Item>) {
        let Transaction { batch, timings, evaluated, .. } = transaction;
        let expressions: Vec<_> = batch.forms.iter().flat_map(|form| &form.expressions).collect();
        if expressions.is_empty() {
            return (None, Vec::new());
        }
        let (lowering, arena, mut scratch, mut uses) =
            (self.lowering(), Bump::new(), Scratch::default(), Vec::new());
        let mut inlinees = Inlinees::new(&arena);
        for (expression, index) in expressions.iter().zip(0..) {
            let analysis = timings.time("check", || self.program.check(expression, &[], &arena));
            errors.extend(analysis.errors);
            if let Some(body) = analysis.body {
                change.value_types.push(self.value_type(body.code.result));
                update.types.named.extend(self.scope.describes_values.then_some(body.code.result));
                evaluated.extend(&Calls::values_made_by(&body, &lowering));
                let lowered = timings.time("lower", || {
                    inlinees.prepare(&lowering, expression, &body, &analysis.uses);
                    lowering.lower_expression(index, expression, &body, &inlinees, &mut scratch)
                });
                errors.extend(lowered.err().map(|error| *error));
            }
            uses.extend(analysis.uses.into_iter().chain(scratch.more_uses()));
        }
        drop(inlinees);
        let rebuilt = batch.outdated.iter().copied().collect();
        let route = |instance| self.route(instance, &rebuilt, Route::Elsewhere);
        let wanted = uses
            .into_iter()
            .filter(|&(used, _)| route(used) != Route::Have)
            .map(|(used, at)| Item::new(used, at));
        let (own, mut needed): (Vec<_>, Vec<_>) =
            wanted.partition(|item| route(item.instance) == Route::Build);
        let front = Front::run(&self.program, Some(&lowering), own, route, timings);
        errors.extend(front.errors());
        needed.extend(front.elsewhere);
        if !errors.is_empty() {
            return (None, needed);
        }
        self.note_entries(&lowering, &expressions, update);
        let roots = lowering.installer(Installation {
            files,
            expressions: expressions.len() as u32,
            ..Installation::default()
        });
        (Some(Unit { lowering, roots }), needed)
    }

    /// Lowers the outdated definitions. `errors` are those found so far.
    fn definitions(
        &self,
        transaction: &mut Transaction,
        needed: &[Item],
        files: &[FileId],
        mut errors: Vec<Diagnostic>,
        change: &mut Change,
        update: &mut Update,
    ) -> Compiled<Option<Unit<'_>>> {
        let other_keys = update.keys.len();
        let (lowering, mut front) = self.lower_outdated(transaction, needed, update);
        for item in &mut front.items {
            item.check_only = self.keeps_value(item.instance.definition);
        }
        for item in front.items.iter_mut().filter(|item| item.check_only && !item.errors.is_empty())
        {
            // A variable keeps its value, so an initialiser that was not sent again need not fit
            // any more.
            let variable = self.program.definition(item.instance.definition);
            let ty = variable.checked_declaration().and_then(Declaration::global_type);
            if ty.is_some_and(Type::is_complete) && !transaction.batch.sent.contains(&variable.id) {
                let why = item.errors.swap_remove(0).message;
                change.notes.push(format!(
                    "`{}` keeps its value, but its initialiser no longer checks: {why}",
                    variable.name
                ));
                item.errors.clear();
            }
        }
        let kept = self.constants_to_keep(&front.items, &transaction.batch);
        for item in &mut front.items {
            item.check_only |= kept.contains(&item.instance.definition);
        }
        errors.extend(front.errors());
        let globals =
            front.initialisation_order_among(&self.installed.uses).unwrap_or_else(|cycles| {
                errors.extend(cycles);
                Vec::new()
            });
        if !errors.is_empty() {
            return Err(errors);
        }
        let Batch { sent, warnings, .. } = &mut transaction.batch;
        let found = front.warnings().into_iter().filter(|(id, _)| sent.contains(id));
        warnings.extend(found.map(|(_, warning)| warning));

        let mut functions: Vec<_> =
            front.built(|kind| kind == DefKind::Function).map(|item| item.instance).collect();
        functions.retain(|instance| {
            self.program.definition(instance.definition).module != ModuleId::PRELUDE
        });
        self.note_storage(&lowering, &globals, update);
        let has_initialiser = |id: &DefId| lowering.symbols.find(&Key::Initialiser(*id)).is_some();
        update.initialised = globals.iter().copied().filter(has_initialiser).collect();
        let mut entries = self.entries_to_renew(&lowering, &functions, update);
        entries.extend(self.entries_for_host(&lowering, &transaction.batch, update)?);
        self.note_entries(&lowering, &[], update);
        let new_first = self.note_cells(&lowering, functions, &transaction.moved, change, update);
        let bodies = front
            .built(|kind| kind == DefKind::Function)
            .map(|item| (item.instance, item.uses.to_vec()));
        update.uses.extend(bodies);
        let anchors = self.anchors(transaction, update.is_program);
        let mut redirects = Vec::new();
        if !update.is_program {
            let deleted =
                self.program.replaced().into_keys().filter(|&id| self.program.get(id).is_none());
            update.touched = transaction.batch.outdated.iter().copied().chain(deleted).collect();
            let revival = transaction.revival.as_ref();
            redirects = self.redirect_stored_fns(&lowering, revival, &mut entries, update);
            change.notes.extend(self.notes_on_globals(&transaction.batch, &kept));
            change.migration = self.migration(&lowering, update)?;
        }
        let manifest = transaction.manifest.as_mut().map(|manifest| {
            self.complete_manifest(manifest, &transaction.batch, update);
            (MANIFEST, manifest.encode())
        });
        let is_empty = update.keys.len() == other_keys && globals.is_empty() && anchors.is_empty();
        if is_empty && manifest.is_none() && !update.is_program {
            return Ok(None);
        }
        let main = main_of(&self.program)
            .filter(|&main| !self.has_host && new_first.contains(&main.into()));
        let files = if manifest.is_some() { &[self.reload_file] } else { files };
        let exports = if update.is_program { lowering.program_exports() } else { Vec::new() };
        let mut roots = lowering.installer(Installation {
            files,
            functions: &new_first,
            entries: &entries,
            redirects: &redirects,
            globals: &globals,
            anchors: &anchors,
            main,
            expressions: 0,
            manifest,
        });
        roots.extend(exports);
        if update.is_program {
            // The program exports every body, those of the prelude that it has inlined too.
            let bodies =
                front.built(|kind| kind == DefKind::Function).map(|item| Key::Body(item.instance));
            roots.extend(bodies.filter_map(|body| lowering.symbols.find(&body)));
        }
        Ok(Some(Unit { lowering, roots }))
    }

    /// Whether a definition is a variable whose initialiser is not to run.
    fn keeps_value(&self, id: DefId) -> bool {
        self.installed.variables.contains_key(&id) && !self.installed.uninitialised.contains(&id)
    }

    /// The places in their files of the definitions whose code counts its lines from there.
    fn anchors(&self, transaction: &Transaction, is_program: bool) -> Vec<(DefId, Position)> {
        let Transaction { batch, anchors, .. } = transaction;
        let placed = batch.outdated.iter().filter(|id| is_program || batch.sent.contains(id));
        let placed = placed.map(|&id| self.program.definition(id));
        let placed = placed.filter(|found| self.program.is_from_file(found));
        let mut all: Vec<_> =
            anchors.iter().copied().chain(placed.map(|it| (it.id, it.start()))).collect();
        let has_code = |kind: DefKind| kind == DefKind::Function || kind.is_global();
        all.retain(|&(id, _)| self.program.get(id).is_some_and(|found| has_code(found.kind)));
        all
    }

    /// For a variable whose new initialiser does not run.
    pub(super) fn kept_value_note(&self, variable: &Definition) -> String {
        let code = self.program.reinitialising_code(variable);
        format!("`{}` keeps its old value; evaluate `{code}` to take the new one", variable.name)
    }

    /// Tells of the variables whose edited initialisers do not run, and of the constants that are computed
    /// again unasked, and so no longer lead to the same memory.
    fn notes_on_globals(&self, batch: &Batch, kept: &FxHashSet<DefId>) -> Vec<String> {
        let (program, replaced) = (&self.program, self.program.replaced());
        let note = |id: &DefId| {
            let (before, now) = ((*replaced.get(id)?)?, program.definition(*id));
            let ty = now.checked_declaration()?.global_type()?;
            if self.keeps_value(*id) {
                now.starts_otherwise_than(before, program).then(|| self.kept_value_note(now))
            } else {
                let is_computed = now.kind == DefKind::Constant && now.checked_value().is_none();
                (is_computed && holds_pointer(ty) && !batch.sent.contains(id)).then(|| {
                    format!(
                        "`{}` is computed again, since what its initialiser uses has changed",
                        now.name
                    )
                })
            }
        };
        batch.outdated.iter().filter(|id| !kept.contains(id)).filter_map(note).collect()
    }

    /// Checks and lowers what is outdated, again each time that proves to outdate more.
    ///
    /// A generic's instances are rebuilt with it. If one no longer checks, that matters only if
    /// something still uses it, so it is dropped and the generic's users are asked again.
    fn lower_outdated(
        &self,
        transaction: &mut Transaction,
        needed: &[Item],
        update: &mut Update,
    ) -> (Lowering<'_>, Front<'_>) {
        let (program, outdated) = (&self.program, &mut transaction.batch.outdated);
        let mut dropped = FxHashSet::default();
        let mut waiters = self.installed.call_graph.waiters.clone();
        // Finding the waiters first takes a quarter of the time that lowering everything twice would.
        let mut is_survey = update.is_program && may_wait(program);
        loop {
            let rebuilt: FxHashSet<_> = outdated
                .iter()
                .copied()
                .filter(|id| self.installed.instances.contains_key(id))
                .collect();
            // An initialiser that is not to run is lowered for the sake of the `fn`s that it made.
            let is_kept = |id: &DefId| {
                let mut keys = self.installed.keys.get(id).into_iter().flatten();
                self.keeps_value(*id) && keys.all(|(_, code)| code.role == Role::Cell)
            };
            let mut roots: Vec<_> = outdated
                .iter()
                .map(|id| Item { check_only: is_kept(id), ..Item::from(*id) })
                .collect();
            roots.extend(needed.iter().map(|item| Item::new(item.instance, item.position)));
            let earlier = outdated.iter().flat_map(|&id| self.earlier_instances(id));
            roots.extend(
                earlier
                    .filter(|instance| !dropped.contains(instance))
                    .map(|instance| Item::new(instance, Position::NONE)),
            );
            // A program's start is a build, and does not wait for warnings.
            for root in roots.iter_mut().filter(|_| !update.is_program) {
                root.is_reviewed = transaction.batch.sent.contains(&root.instance.definition);
            }

            let mut lowering = self.lowering().with_waiters(waiters.clone());
            if is_survey {
                lowering = lowering.with_effort(Effort::CallsOnly);
            }
            let route = |instance| self.route(instance, &rebuilt, Route::Build);
            let front =
                Front::run(program, Some(&lowering), roots, route, &mut transaction.timings);
            if std::mem::take(&mut is_survey) {
                let graph = &self.installed.call_graph;
                waiters = graph.revised(program, &front, &transaction.evaluated).0.waiters;
                continue;
            }
            let origins = front.failures().filter_map(|index| front.ancestry(index).last());
            let unasked = origins.filter(|root| {
                root.position == Position::NONE && !root.instance.arguments.is_empty()
            });
            let unasked: Vec<_> = unasked.map(|root| root.instance).collect();
            if unasked.is_empty() {
                let (graph, callers) =
                    self.installed.call_graph.revised(program, &front, &transaction.evaluated);
                if !callers.is_empty() && graph.waiters != waiters {
                    // A variable's initialiser is lowered again only for the `fn`s that it has made.
                    let is_function = |id: &DefId| {
                        program.get(*id).is_some_and(|it| it.kind == DefKind::Function)
                            || self.keeps_value(*id)
                    };
                    let known = FxHashSet::from_iter(outdated.iter().copied());
                    outdated.extend(
                        callers.into_iter().filter(|id| is_function(id) && !known.contains(id)),
                    );
                    waiters = graph.waiters;
                    continue;
                }
                update.call_graph = Some(graph);
                update.rebuilt_generics = rebuilt.into_iter().collect();
                return (lowering, front);
            }
            let users = unasked
                .iter()
                .flat_map(|instance| program.users_of(program.definition(instance.definition)));
            outdated
                .extend(users.filter(|&user| program.definition(user).kind != DefKind::Expression));
            dropped.extend(unasked);
        }
    }

    /// The instances of a generic that have cells, in today's types and in a fixed order.
    fn earlier_instances(&self, id: DefId) -> Vec<Instance> {
        let Some(all) = self.installed.instances.get(&id) else { return Vec::new() };
        let definition = self.program.definition(id);
        let Ok(Declaration::Function(signature)) = self.program.declaration(definition) else {
            return Vec::new();
        };
        let current = all
            .iter()
            .filter(|arguments| arguments.len() == signature.variables.len())
            .filter_map(|arguments| {
                let types = arguments
                    .iter()
                    .map(|&ty| self.program.current_type(ty))
                    .collect::<Option<Vec<_>>>()?;
                Some(Instance { definition: id, arguments: Type::list(&types) })
            });
        let mut current: Vec<_> = current.collect();
        current.sort_by_cached_key(|instance| format!("{:#?}", instance.arguments));
        current
    }

    fn note_storage(&self, lowering: &Lowering<'_>, globals: &[DefId], update: &mut Update) {
        for &id in globals {
            let (definition, key) = (self.program.definition(id), lowering.global_key(id));
            if definition.kind == DefKind::Variable {
                let name = self.program.qualified_name(definition);
                update.variables.push((id, Global { key, name, ty: lowering.global_type(id) }));
                continue;
            }
            update.keys.push((id, key, Code { role: Role::Cell, assumptions: Box::default() }));
            match definition.module {
                ModuleId::PRELUDE => update.prelude_constants.push(id),
                _ => self.note_constant(lowering, id, update),
            }
        }
    }

    /// Returns the functions with those that have a new cell first: an old one may call them as
    /// soon as it is published.
    fn note_cells(
        &self,
        lowering: &Lowering<'_>,
        functions: Vec<Instance>,
        moved: &FxHashSet<DefId>,
        change: &mut Change,
        update: &mut Update,
    ) -> Vec<Instance> {
        let (replaced, mut new, mut old) = (self.program.replaced(), Vec::new(), Vec::new());
        for instance in functions {
            let (id, key) = (instance.definition, lowering.cell_key(instance));
            let has_cell = self.installed.keys.get(&id).is_some_and(|keys| keys.contains_key(&key));
            if has_cell { &mut old } else { &mut new }.push(instance);
            if !moved.contains(&id) && !update.is_program {
                change.published.push(key.clone());
            }
            if instance.arguments.is_empty() {
                change.notes.extend(
                    replaced.get(&id).copied().flatten().and_then(|before| {
                        signature_note(before, lowering.function_type(instance))
                    }),
                );
            } else {
                update.instances.push(instance);
            }
            let body = lowering.symbols.find(&Key::Body(instance)).expect("it has been lowered");
            let assumptions = lowering.assumptions(body).into();
            update.keys.push((id, key, Code { role: Role::Cell, assumptions }));
        }
        new.extend(old);
        new
    }
}

fn signature_note(before: &Definition, now: Type) -> Option<String> {
    let Declaration::Function(signature) = before.checked_declaration()? else { return None };
    let was = signature.function_type(&[]);
    (!is_same_signature(was, now)).then(|| {
        format!(
            "the signature of `{}` changed from {was} to {now}: its callers are rebuilt, and \
             a stored Fn keeps the old version unless its own type changes to match",
            before.name
        )
    })
}
