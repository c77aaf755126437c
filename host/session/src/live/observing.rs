//! Requests that look at the program and leave its definitions as they are: running tests, and tracing.

use std::collections::BTreeSet;
use std::path::Path;

use flan_check::tree::Instance;
use flan_check::{Batch, DefId, DefKind, Definition, ModuleId, Reviewer, Role, TopLevel};
use flan_syntax::{Bump, Diagnostic, Name, Report};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Change, Live};
use crate::front::{Front, Item, Route};
use crate::{Compiler, Timings};

/// Which tests to run.
#[derive(Clone, Default)]
pub struct TestChoice {
    /// Those whose names, with their modules, contain this.
    pub filter: String,
    /// Only the one of exactly that name in its module.
    pub name: Option<String>,
    /// Only those of this file's module.
    pub file: Option<String>,
}

#[derive(Clone)]
pub struct Test {
    /// With its module.
    pub name: String,
    pub file: String,
    pub line: u32,
    pub column: u32,
}

#[derive(Clone)]
pub struct Tracing {
    /// Functions, as code in `file` names them.
    pub names: Vec<String>,
    pub file: Option<String>,
    /// Otherwise they stop being traced, or all do if none is named.
    pub starts: bool,
}

impl Live {
    /// As [`Self::start`], for a program that is only to run those tests. Each test's process loads it
    /// afresh, so it has only the functions that they and the globals reach.
    pub fn start_for_tests(
        compiler: Compiler,
        file: &Path,
        choice: &TestChoice,
    ) -> Result<(Self, Change), Report> {
        let (mut live, batch) = Self::read(compiler, Some(file))?;
        live.program.is_for_tests = true;
        // The start reports errors, and so must be given all that has any.
        if batch.errors.is_empty() {
            live.untested = live.functions_beyond(&batch, choice).unwrap_or_default();
        }
        let change = live.start_program(batch, Timings::default())?;
        Ok((live, change))
    }

    /// The functions that neither the chosen tests nor any other kind of definition can reach. None if
    /// anything has an error.
    fn functions_beyond(&self, batch: &Batch, choice: &TestChoice) -> Option<FxHashSet<DefId>> {
        let program = &self.program;
        let own = batch.outdated.iter().map(|&id| program.definition(id));
        let own = Vec::from_iter(own.filter(|it| !program.is_on_demand(it)));
        let tests = self.chosen_tests(choice).ok()?;
        let roots = own.iter().chain(&tests).map(|it| Item::from(it.id)).collect();
        let route = |instance| Route::in_batch(program, instance);
        let front = Front::run(program, None, roots, route, &mut Timings::default());
        front.succeeded().ok()?;

        let mut uses = FxHashMap::from_iter(front.items.iter().map(|it| (it.instance, &it.uses)));
        let (functions, others): (Vec<&Definition>, Vec<_>) =
            own.iter().partition(|it| it.kind == DefKind::Function && it.export.is_none());
        let mut beyond = FxHashSet::from_iter(functions.iter().map(|it| it.id));
        let mut waiting =
            Vec::from_iter(others.iter().chain(&tests).map(|it| Instance::from(it.id)));
        while let Some(instance) = waiting.pop() {
            beyond.remove(&instance.definition);
            waiting.extend(uses.remove(&instance).into_iter().flatten());
        }
        Some(beyond)
    }

    fn chosen_tests(&self, choice: &TestChoice) -> Result<Vec<&Definition>, Report> {
        let module = choice.file.as_deref().map(|file| self.module_for(Some(file)));
        let mut chosen = self.program.tests();
        chosen.retain(|test| {
            self.program.test_name(test).contains(&choice.filter)
                && module.is_none_or(|module| module == test.module)
                && choice.name.as_ref().is_none_or(|name| name == test.written_name())
        });
        // A misspelt filter must not pass for success.
        let sought = choice.name.as_ref().unwrap_or(&choice.filter);
        if chosen.is_empty() && !sought.is_empty() {
            return Err(Report::plain(format!("no test's name matches `{sought}`")));
        }
        Ok(chosen)
    }

    /// Makes an expression of each test that is chosen.
    pub(super) fn add_tests(
        &self,
        choice: &TestChoice,
        batch: &mut Batch,
    ) -> Result<Vec<Test>, Report> {
        let chosen = self.chosen_tests(choice)?;
        let form = |test: &&Definition| TopLevel {
            definitions: Vec::new(),
            expressions: vec![test.as_test_expression()],
        };
        batch.forms = chosen.iter().map(form).collect();
        // Their errors are found as they are compiled.
        batch.warnings.extend(chosen.iter().flat_map(|test| self.check_test(test).1));
        let describe = |test: &Definition| Test {
            name: self.program.test_name(test),
            file: test.source().path.clone(),
            line: test.start().line(),
            column: test.start().column(),
        };
        Ok(chosen.into_iter().map(describe).collect())
    }

    pub(super) fn global_sizes(&self) -> Vec<(String, usize)> {
        let globals = self.installed.variables.values().chain(self.installed.constants.values());
        globals.map(|global| (global.key.to_string(), global.ty.size() as usize)).collect()
    }

    /// Adds the errors of the tests that a request defines. A test is no part of the running program, so
    /// one that a later change breaks does not hold that change up.
    pub(super) fn check_sent_tests(&self, batch: &mut Batch) {
        let sent = batch.forms.iter().flat_map(|form| &form.definitions);
        for test in sent.filter_map(|&id| self.program.get(id)).filter(|it| it.role == Role::Test) {
            let (errors, warnings) = self.check_test(test);
            batch.warnings.extend(warnings);
            batch.errors.extend(errors);
        }
    }

    /// Its errors, and its warnings.
    fn check_test(&self, test: &Definition) -> (Vec<Diagnostic>, Vec<Diagnostic>) {
        let (expression, arena) = (test.as_test_expression(), Bump::new());
        let checked = self.program.check(&expression, &[], &arena);
        let review = checked.body.and_then(|it| Reviewer::new(&self.program).review(test, &it));
        (checked.errors, review.map(|review| review.warnings).unwrap_or_default())
    }

    /// Has the functions whose tracing changes rebuilt. That also sets the guards of those that had
    /// inlined them. Gives the names of those that are then traced.
    pub(super) fn change_tracing(
        &mut self,
        tracing: &Tracing,
        batch: &mut Batch,
    ) -> Result<Vec<String>, Report> {
        let module = self.module_for(tracing.file.as_deref());
        let named = tracing.names.iter().map(|name| self.traceable(name, module));
        let named = named.collect::<Result<BTreeSet<_>, _>>()?;
        let traced = match tracing.starts {
            true => self.program.traced() | &named,
            false if named.is_empty() => BTreeSet::new(),
            false => self.program.traced() - &named,
        };
        batch.outdated.extend(self.program.set_traced(traced));
        Ok(self.traced_names())
    }

    /// A function is named as code would name it, or as a backtrace does. So it may be private.
    fn traceable(&self, name: &str, module: ModuleId) -> Result<DefId, Report> {
        let as_shown =
            || self.program.definitions().find(|it| self.program.qualified_name(it) == name);
        let why = match self.program.resolve(module, Name::new(name)).or_else(as_shown) {
            Some(found) if found.module == ModuleId::PRELUDE => "it is the prelude's".into(),
            Some(found) if found.kind == DefKind::Function => return Ok(found.id),
            Some(found) => format!("it is a {}", found.kind.noun()),
            None => "the program has no function of that name".into(),
        };
        Err(Report::plain(format!("`{name}` cannot be traced: {why}")))
    }

    /// The names of the functions that are traced, in order.
    fn traced_names(&self) -> Vec<String> {
        let traced = self.program.traced().iter().filter_map(|&id| self.program.get(id));
        let mut names = Vec::from_iter(traced.map(|it| self.program.qualified_name(it)));
        names.sort();
        names
    }
}
