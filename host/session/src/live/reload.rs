//! `flan reload`: a redefinition module that is built apart from the program that will take it.

use std::collections::BTreeMap;
use std::path::Path;

use flan_check::{Batch, Declaration, DefId, DefKind, Definition};
use flan_runtime::abi::{hash_step, type_id};
use flan_syntax::{Position, Report, Source};
use object::{Object, ObjectSection, ObjectSymbol};
use serde::{Deserialize, Serialize};

use super::installed::{Role, Update};
use super::transaction::Transaction;
use super::{Change, Live};
use crate::files::refuse_expressions;
use crate::timings::Phases;
use crate::{Compiler, Timings};

pub(super) const MANIFEST: &str = "flan_reload_manifest";

/// What a module is, and what it takes for granted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The compiler's version: another one lays out its code and keys as it likes.
    compiler: String,
    /// The processor that it is for, on which the way that vectors are passed depends.
    cpu: String,
    path: String,
    text: String,
    /// A hash of each signature, layout, constant and macro that its code depends on, by name.
    assumptions: BTreeMap<String, u64>,
    /// A hash of all that it publishes and creates, and of how it reaches the rest.
    effect: u64,
}

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it is plain data")
    }

    fn read(image: &[u8]) -> Option<Self> {
        let file = object::read::elf::ElfFile64::<object::Endianness>::parse(image).ok()?;
        let symbol = file.dynamic_symbols().find(|symbol| symbol.name() == Ok(MANIFEST))?;
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        serde_json::from_slice(section.data_range(symbol.address(), symbol.size()).ok()??).ok()
    }
}

/// Builds the module that makes `changes` to the program of `file`. Returns it with its timings.
pub fn build_reload(
    compiler: Compiler,
    file: &Path,
    changes: &Path,
) -> Result<(Vec<u8>, Phases), Report> {
    let (mut timings, cpu) = (Timings::default(), compiler.options.cpu.to_string());
    let mut live = timings.time("program", || {
        let (mut live, batch) = Live::read(compiler, Some(file))?;
        live.transact(Transaction {
            plan_only: true,
            ..Transaction::new(batch, Timings::default())
        })?;
        live.commit();
        Ok(live)
    })?;
    let path = changes.to_string_lossy().into_owned();
    let bytes = live.files.read(changes).map_err(Report::plain)?;
    live.program.rename_file(live.reload_file, path.clone());
    let source = live
        .program
        .set_text(live.reload_file, bytes)
        .map_err(|error| live.program.report(vec![*error]))?;
    let manifest = Manifest {
        compiler: env!("CARGO_PKG_VERSION").into(),
        cpu,
        path,
        text: source.text.clone(),
        ..Manifest::default()
    };
    let change = live.stage_manifest(manifest, timings)?;
    Ok((change.definitions.expect("a module is always built"), change.timings))
}

impl Live {
    fn stage_manifest(
        &mut self,
        manifest: Manifest,
        mut timings: Timings,
    ) -> Result<Change, Report> {
        self.program.rename_file(self.reload_file, manifest.path.clone());
        let source = Source::new(
            manifest.path.clone(),
            manifest.text.clone(),
            Position::new(self.reload_file, 1, 1),
        );
        let mut batch = timings.time("read", || self.declare(source));
        refuse_expressions(&self.program, &mut batch);
        self.transact(Transaction { manifest: Some(manifest), ..Transaction::new(batch, timings) })
    }

    pub(super) fn stage_module(
        &mut self,
        image: Vec<u8>,
        timings: Timings,
    ) -> Result<Change, Report> {
        self.compiler.backend.check_marker(&image).map_err(Report::plain)?;
        let manifest = Manifest::read(&image)
            .filter(|manifest| manifest.compiler == env!("CARGO_PKG_VERSION"));
        let manifest = manifest.ok_or_else(|| {
            Report::plain("this module was not built by this version of `flan reload`")
        })?;
        let mut unmet = manifest.assumptions.clone();
        for definition in self.program.definitions() {
            let name = self.program.qualified_name(definition);
            if unmet
                .get(&name)
                .is_some_and(|&assumed| self.assumed_hash(definition) == Some(assumed))
            {
                unmet.remove(&name);
            }
        }
        if !unmet.is_empty() {
            let names: Vec<_> = unmet.keys().map(|name| format!("`{name}`")).collect();
            let names = names.join(", ");
            return Err(Report::plain(format!(
                "this module is stale: the live program differs from the one that it was built \
                 for in {names}; build it again"
            )));
        }
        // The program may have gained what the module would create, or callers that it does not
        // rebuild. Its code is right only if it does just what its definitions now call for.
        let effect = manifest.effect;
        let is_for_this_cpu = manifest.cpu == self.compiler.options.cpu.to_string();
        let mut change = self.stage_manifest(manifest, timings)?;
        // Code from the program's own files counts its lines by numbers that are this process's own.
        let is_portable = self.staged.as_ref().is_some_and(|update| {
            let mut rebuilt = update.keys.iter().filter(|(_, _, code)| code.role != Role::Entry);
            rebuilt.all(|&(id, ..)| {
                id == DefId::EXPRESSION
                    || self.program.get(id).is_some_and(|found| !self.program.is_from_file(found))
            })
        });
        if is_portable
            && is_for_this_cpu
            && change
                .definitions
                .as_deref()
                .and_then(Manifest::read)
                .is_some_and(|own| own.effect == effect)
        {
            change.definitions = Some(image);
        }
        Ok(change)
    }

    /// What other code may depend on in a definition.
    fn assumed_hash(&self, definition: &Definition) -> Option<u64> {
        let (program, of) = (&self.program, |ty| self.fingerprints.of(ty));
        if let DefKind::Import(_) = definition.kind {
            return None;
        }
        Some(match (definition.kind, program.declaration(definition).ok()?) {
            (DefKind::Macro | DefKind::Extern, _) => type_id(definition.text()),
            (DefKind::Constant, Declaration::Global(ty)) => {
                let plain =
                    program.value(definition).ok()?.filter(|value| value.addresses.is_empty());
                let value = plain.map_or_else(
                    || type_id(definition.text()),
                    |value| type_id(&format!("{:?}", value.bytes)),
                );
                hash_step(of(*ty), value)
            }
            (_, Declaration::Global(ty)) => of(*ty),
            (_, Declaration::Alias { ty, .. }) => type_id(&format!("{ty:#}")),
            (_, Declaration::Function(signature)) if signature.variables.is_empty() => {
                of(signature.function_type(&[]))
            }
            (_, Declaration::Function(signature)) => {
                type_id(&format!("{:#}", signature.function_type(&[])))
            }
            _ => of(definition.declared_type()?),
        })
    }

    pub(super) fn complete_manifest(
        &self,
        manifest: &mut Manifest,
        batch: &Batch,
        update: &Update,
    ) {
        let program = &self.program;
        let is_assumed = |definition: &&Definition| {
            !batch.outdated.contains(&definition.id)
                && program.users_of(definition).any(|user| batch.outdated.contains(&user))
        };
        let assumed: Vec<_> = program.definitions().filter(is_assumed).collect();
        let named = assumed
            .iter()
            .filter_map(|found| Some((program.qualified_name(found), self.assumed_hash(found)?)));
        manifest.assumptions = named.collect();

        let resident = self.installed.resident.as_ref().expect("the program has been built");
        let keys_of = |id| {
            self.installed
                .keys
                .get(&id)
                .into_iter()
                .flatten()
                .map(|(key, _)| key)
                .chain(self.installed.variables.get(&id).map(|variable| &variable.key))
        };
        let touched = || assumed.iter().map(|found| found.id).chain(batch.outdated.iter().copied());
        let mut facts: Vec<_> = touched()
            .flat_map(keys_of)
            .filter(|key| resident.contains(*key))
            .map(|key| format!("resident {key}"))
            .collect();
        facts.extend(
            batch.outdated.iter().map(|&id| format!("text {}", program.definition(id).text())),
        );
        facts.extend(update.keys.iter().map(|(_, key, _)| format!("publishes {key}")));
        facts.extend(
            update.variables.iter().map(|(_, variable)| format!("places {}", variable.key)),
        );
        let methods =
            assumed.iter().filter(|found| matches!(found.role, flan_check::Role::Method { .. }));
        facts.extend(methods.map(|method| format!("calls {}", program.qualified_name(method))));
        facts.push(format!("bounds checks {}", self.compiler.options.bounds_checks));
        facts.push(format!("memory checks {}", self.compiler.options.check_memory));
        facts.sort_unstable();
        manifest.effect = type_id(&facts.join("\n"));
    }
}
